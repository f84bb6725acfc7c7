// The functions of the smaller WebAssembly module. Each throws if its check fails.
import { callWasm, encodeOptions, fromHex } from "./native.js";
import type * as types from "./types.js";
import type { Bytes, Text } from "./types.js";
import * as wasm from "./witness_wasm_offline.js";

/**
 * Checks that the issuer committed to a receipt in its only chain in this log.
 * The receipt may be for another payment, or aborted: compare its claims with your order.
 */
export function verifyReceiptProof(
  proof: Bytes,
  keys: { witnessKey: Text; issuerKey: Text },
): types.ReceiptProof {
  return call("verifyReceiptProof", { ...keys, proof });
}

/** Checks one Spend Receipt, as COSE, hex or JSON. Does not prove that any books contain it. */
export function verifyReceipt(receipt: Text, keys: { issuerKey: Text }): types.VerifiedReceipt {
  return call("verifyReceipt", { ...keys, receipt });
}

/**
 * Checks a statement's own signature, which does not show that a log contains it.
 * `admittedBy` is a witness's policy entry, and `opening` opens one commitment.
 */
export function verifyStatement(
  statement: Bytes,
  options: { admittedBy?: Bytes; opening?: Record<string, string> } = {},
): types.Statement {
  return call("verifyStatement", { ...options, statement });
}

/** Checks a witness's response to a registration. */
export function verifyInclusion(
  receipt: Bytes,
  options: { entryId: string; witnessKey: Text },
): types.Inclusion {
  return call("verifyInclusion", { ...options, receipt });
}

/** Checks that a signed tree extends an older one. */
export function verifyConsistency(
  receipt: Bytes,
  options: { oldSize: number; oldRoot: string; witnessKey: Text },
): types.Tree {
  return call("verifyConsistency", { ...options, receipt });
}

/** Checks that `pages` are a key's complete history, in response to `nonce`. */
export function verifyHistory(
  pages: Bytes[],
  options: { nonce: Bytes; issuerKey: Text; witnessKey: Text },
): types.History {
  return call("verifyHistory", { ...options, pages });
}

/** Generates an Ed25519 private key, in PEM. */
export function newKey(): string {
  return call("newKey", { seed: crypto.getRandomValues(new Uint8Array(32)) });
}

/** Returns the did:key of a private key. */
export function publicKey(key: Text): string {
  return call("publicKey", { key });
}

/** Validates `claims` and signs them with `key`. */
export function signReceipt(claims: types.Receipt, key: Text): types.Signed {
  return signClaims("signReceipt", claims, key);
}

/** Validates `claims` and signs them with `key`. */
export function signCheckpoint(claims: types.Checkpoint, key: Text): types.Signed {
  return signClaims("signCheckpoint", claims, key);
}

function signClaims(name: string, claims: object, key: Text): types.Signed {
  const { hash, bytes } = call<{ hash: string; bytes: string }>(name, { claims, key });
  return { hash, bytes: fromHex(bytes) };
}

function call<T>(name: string, options: object): T {
  const input = encodeOptions(options);
  return JSON.parse(callWasm(wasm, () => wasm.call(name, ...input)));
}
