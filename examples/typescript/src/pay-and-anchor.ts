// Pays through the gate, anchors the receipt's hash at a witness, and checks the proof.
// See ../../README.md for the setup.

import * as crypto from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import bs58 from "bs58";
import { decode, encode, Tag } from "cbor2";

const GATE = process.env.GATE_URL ?? "http://127.0.0.1:8931";
const WITNESS = process.env.WITNESS_URL ?? "http://127.0.0.1:8930";

// COSE and CWT labels.
const [ALG, CONTENT_TYPE, KID, CWT_CLAIMS, RECEIPTS, PROOFS] = [1, 3, 4, 15, 394, 396];
const [ISS, SUB, TREE_SIZE, INCLUSION, ED25519, SIGN1] = [1, 2, -71010, -1, -19, 18];

type Header = Map<number, unknown>;
type Sign1 = [Uint8Array, Header, Uint8Array | null, Uint8Array];

function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

// The CBOR library writes a Uint8Array as a byte string, but not a Buffer.
function sha256(...parts: Uint8Array[]): Uint8Array {
  return new Uint8Array(crypto.createHash("sha256").update(Buffer.concat(parts)).digest());
}

async function post(
  url: string,
  body: string | Uint8Array,
  headers: Record<string, string>,
): Promise<Response> {
  const response = await fetch(url, {
    method: "POST",
    body: typeof body === "string" ? body : new Uint8Array(body),
    headers: { accept: "application/problem+json", ...headers },
    signal: AbortSignal.timeout(30_000),
  });
  return response.ok ? response : fail(`${url}: ${response.status} ${await response.text()}`);
}

/** Returns the receipt's hash. The same order id never pays twice. */
async function spend(orderId: string, cents: string, token: string): Promise<string> {
  const order = { idempotencyKey: orderId, amount: cents, currency: "USD", payee: "example-shop" };
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await post(`${GATE}/spend`, JSON.stringify(order), headers);
  const attempt = (await response.json()) as { state: string; receiptHash: string };
  if (attempt.state !== "settled") {
    fail(`the payment is ${attempt.state}; retry with the same order id`);
  }
  return attempt.receiptHash;
}

function toBeSigned(protectedHeader: Uint8Array, payload: Uint8Array): Uint8Array {
  return encode(["Signature1", protectedHeader, new Uint8Array(), payload]);
}

/** Signs a receipt anchor that publishes only `receiptHash`. */
function signAnchor(receiptHash: string, key: crypto.KeyObject): Sign1 {
  const spki = crypto.createPublicKey(key).export({ type: "spki", format: "der" });
  const did = `did:key:z${bs58.encode([0xed, 0x01, ...spki.subarray(-32)])}`;
  const claims: Header = new Map().set(ISS, did).set(SUB, receiptHash);
  const header: Header = new Map()
    .set(ALG, ED25519)
    .set(CONTENT_TYPE, "application/cedulon-receipt-anchor+cbor")
    .set(KID, sha256(spki).slice(0, 8))
    .set(CWT_CLAIMS, claims);
  const [protectedHeader, payload] = [encode(header, { cde: true }), encode(new Map())];
  const signature = crypto.sign(null, toBeSigned(protectedHeader, payload), key);
  return [protectedHeader, new Map(), payload, new Uint8Array(signature)];
}

/** RFC 9162's tree splits at the greatest power of two below its size. */
function computeMerkleRoot(
  entry: Uint8Array,
  index: number,
  size: number,
  path: Uint8Array[],
): Uint8Array {
  const [subpath, sibling] = [path.slice(0, -1), path.at(-1)];
  if (!(index >= 0 && index < size) || (size === 1) !== (sibling === undefined)) {
    fail("the receipt's inclusion path does not match its index and tree size");
  }
  if (sibling === undefined) {
    return sha256(Uint8Array.of(0), entry);
  }
  const split = 2 ** ((size - 1).toString(2).length - 1);
  return index < split
    ? sha256(Uint8Array.of(1), computeMerkleRoot(entry, index, split, subpath), sibling)
    : sha256(
        Uint8Array.of(1),
        sibling,
        computeMerkleRoot(entry, index - split, size - split, subpath),
      );
}

/** Returns the entry's index in a tree that the witness signed. */
function verify(receipt: Uint8Array, entry: Uint8Array, witness: crypto.KeyObject): number {
  const [protectedHeader, unprotected, , signature] = decode<Tag>(receipt).contents as Sign1;
  const proofs = unprotected.get(PROOFS) as Map<number, Uint8Array[]>;
  const proof = proofs.get(INCLUSION)?.[0] ?? fail("the receipt has no inclusion proof");
  const [size, index, path] = decode<[number, number, Uint8Array[]]>(proof);
  if (size !== decode<Header>(protectedHeader).get(TREE_SIZE)) {
    fail("the receipt's proof is not for the signed tree size");
  }
  const root = computeMerkleRoot(entry, index, size, path);
  if (!crypto.verify(null, toBeSigned(protectedHeader, root), witness, signature)) {
    fail("the receipt is not signed by the pinned witness key");
  }
  return index;
}

const [orderId, cents] = process.argv.slice(2);
if (orderId === undefined || cents === undefined) {
  fail("Usage: node pay-and-anchor.js ORDER_ID CENTS");
}
const token = readFileSync("gate-data/agent.token", "utf8").trim();
const key = crypto.createPrivateKey(readFileSync("agent.key"));
const witness = crypto.createPublicKey(readFileSync("witness-data/witness.pub"));

const receiptHash = await spend(orderId, cents, token);
const parts = signAnchor(receiptHash, key);
const statement = encode(new Tag(SIGN1, parts));
const response = await post(`${WITNESS}/entries`, statement, {
  "content-type": "application/cose",
});
const proof = new Uint8Array(await response.arrayBuffer());
const entry = sha256(statement);
const index = verify(proof, entry, witness);

// With the receipt in its unprotected header, the statement verifies offline.
parts[1].set(RECEIPTS, [proof]);
writeFileSync(`${receiptHash}.scitt`, encode(new Tag(SIGN1, parts)));
console.log(JSON.stringify({ receiptHash, entryId: Buffer.from(entry).toString("hex"), index }));
