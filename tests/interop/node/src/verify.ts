// Checks a JSON Lines file of offers or receipts with the published SDK.
// Usage: verify.js offer|receipt FILE
// Prints the distinct signers, the last payload, and the CPU time per check.
import { readFileSync } from "node:fs";
import {
  extractJWSHeader,
  type SignedOffer,
  type SignedReceipt,
  verifyOfferSignatureEIP712,
  verifyOfferSignatureJWS,
  verifyReceiptSignatureEIP712,
  verifyReceiptSignatureJWS,
} from "@x402/extensions/offer-receipt";

interface Verified {
  signer: string;
  payload: unknown;
}

/** The SDK takes a JWS's key from its kid, so the kid must be a did:key or a did:jwk. */
function extractKid(jws: string): string {
  const { kid } = extractJWSHeader(jws);
  if (!kid?.match(/^did:(key|jwk):/)) throw new Error(`${kid} requires DID resolution`);
  return kid;
}

async function verifyOffer(offer: SignedOffer): Promise<Verified> {
  if (offer.format === "eip712") return verifyOfferSignatureEIP712(offer);
  return { signer: extractKid(offer.signature), payload: await verifyOfferSignatureJWS(offer) };
}

async function verifyReceipt(receipt: SignedReceipt): Promise<Verified> {
  if (receipt.format === "eip712") return verifyReceiptSignatureEIP712(receipt);
  return {
    signer: extractKid(receipt.signature),
    payload: await verifyReceiptSignatureJWS(receipt),
  };
}

const [kind, file] = process.argv.slice(2);
if (file === undefined) throw new Error("usage: verify.js offer|receipt FILE");
const verify = kind === "offer" ? verifyOffer : verifyReceipt;
const lines = readFileSync(file, "utf8").trim().split("\n");

// The first tenth warms up the JIT compiler, and is not timed.
const warmUp = Math.floor(lines.length / 10);
const signers = new Set<string>();
let payload: unknown;
let start = process.cpuUsage();
for (const [index, line] of lines.entries()) {
  if (index === warmUp) start = process.cpuUsage();
  const verified = await verify(JSON.parse(line));
  signers.add(verified.signer);
  payload = verified.payload;
}
const { user, system } = process.cpuUsage(start);
const microsEach = (user + system) / (lines.length - warmUp);
console.log(JSON.stringify({ signers: [...signers], payload, microsEach }));
