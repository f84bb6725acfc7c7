// Prints the microseconds of CPU that a check takes, for benches/packages.
// Usage: bench.js x402|cedulon|node FILE SIGNER, where FILE has a receipt on each line.
import { createPublicKey, verify } from "node:crypto";
import { readFileSync } from "node:fs";
import { Decoder, Encoder } from "cbor-x";
import { verifyReceipt, verifyX402 } from "cedulon-witness";

const [mode, file = "", signer = ""] = process.argv.slice(2);
const lines = readFileSync(file, "utf8").trim().split("\n");

async function measureCpuMicros<T>(items: T[], check: (item: T) => unknown): Promise<number> {
  // The first tenth warms up the JIT compiler, and is not timed.
  const timed = items.splice(Math.floor(items.length / 10));
  for (const item of items) await check(item);
  const start = process.cpuUsage();
  for (const item of timed) await check(item);
  const { user, system } = process.cpuUsage(start);
  return (user + system) / timed.length;
}

/** Returns a minimal verifier that uses Node's Ed25519 and checks no header or claim. */
function createBaselineVerifier(): (receipt: Buffer) => unknown {
  const [key, encoder] = [createPublicKey(signer), new Encoder({ tagUint8Array: false })];
  const decoder = new Decoder({ mapsAsObjects: false });
  return (receipt) => {
    const message = decoder.decode(receipt);
    const [header, , payload, signature] = message.value ?? message;
    const signed = encoder.encode(["Signature1", header, Buffer.alloc(0), payload]);
    if (!verify(null, signed, key, signature)) throw new Error("invalid signature");
    return decoder.decode(payload);
  };
}

if (mode === "x402") {
  console.log(
    await measureCpuMicros(lines, (line) =>
      verifyX402(line, { kind: "receipt", signers: [signer] }),
    ),
  );
} else {
  const receipts = lines.map((line) => Buffer.from(line, "hex"));
  const verifyWithPackage = (receipt: Buffer) => verifyReceipt(receipt, { issuerKey: signer });
  console.log(
    await measureCpuMicros(
      receipts,
      mode === "node" ? createBaselineVerifier() : verifyWithPackage,
    ),
  );
}
