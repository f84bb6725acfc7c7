// The functions of the larger WebAssembly module, which is loaded on first use.
import { WitnessError } from "./error.js";
import { fromHex } from "./native.js";
import { runSession } from "./session.js";
import type {
  AnchorOptions,
  AnchorReport,
  AuditOptions,
  AuditReport,
  Bytes,
  Text,
  Verified,
  VerifyOptions,
  X402Options,
  X402Report,
} from "./types.js";

/** Checks any proof offline, as `witness verify` does. */
export function verify(proof: Bytes, options: VerifyOptions = {}): Promise<Verified> {
  return runSession("verify", { ...options, proof });
}

/** Checks each artifact of one kind in JSON, a payment header or a saved response. */
export function verifyX402(message: Text, options: X402Options): Promise<X402Report[]> {
  return runSession("verifyX402", { ...options, atMs: options.atMs ?? Date.now(), message });
}

/** Audits books, as `witness audit` does. A failed or conditional audit throws its report. */
export function audit(books: Bytes[], options: AuditOptions): Promise<AuditReport> {
  return runSession("audit", { ...options, books });
}

/**
 * Registers receipts, checkpoints or any files, as `witness anchor` does.
 *
 * Nothing is sent if a checkpoint contradicts the key's own chain, or if the witness's log does not
 * extend the tree head stored on this machine. The call is idempotent.
 */
export async function anchor(files: Bytes[], options: AnchorOptions): Promise<AnchorReport> {
  try {
    return decodeProofs(await runSession("anchor", { ...options, files }));
  } catch (error) {
    if (error instanceof WitnessError && error.code === "not-anchored") decodeProofs(error.report);
    throw error;
  }
}

function decodeProofs(report: unknown): AnchorReport {
  for (const entry of (report as { anchored: { proof: unknown }[] }).anchored) {
    entry.proof = fromHex(entry.proof as string);
  }
  return report as AnchorReport;
}
