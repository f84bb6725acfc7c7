// Converts a verification result to the text that the page shows.
import type { Verified } from "../src/types.js";

export interface Verdict {
  tone: "good" | "warn" | "bad" | "plain";
  title: string;
  rows?: [name: string, value: unknown][];
  notes: string[];
}

export function describeProof(verified: Verified, hasIssuerKey: boolean): Verdict {
  const { receipt, fork, misbehaviour, inclusion, object } = verified;
  const entry = inclusion && `entry ${inclusion.index} of the log ${inclusion.origin ?? ""}`;
  if (misbehaviour) {
    return { tone: "warn", title: "Proven: the witness misbehaved", notes: [misbehaviour] };
  }
  if (fork) {
    return {
      tone: "warn",
      title: "Proven: this key signed two checkpoints that contradict each other",
      rows: [
        ["Accused", fork.accused],
        ["Kind", fork.kind],
      ],
      notes: ["This rests on the accused's own signatures."],
    };
  }
  if (receipt) {
    const isSettled = receipt.outcome === "settled";
    return {
      tone: isSettled ? "good" : "warn",
      title: `Proven: this ${receipt.outcome} receipt is in its issuer's anchored books`,
      rows: [
        ["Outcome", isSettled ? "settled" : "aborted: the issuer says that nothing was paid"],
        ["Amount", receipt.money],
        ["Payer", receipt.payer],
        ["Payee", receipt.payee],
        ["Time", new Date(receipt.timestampMs).toJSON()],
        ["Rail's ref", receipt.x402PaymentRef],
        ["Receipt", receipt.hash],
        ["Issuer", verified.issuer],
        ["Epoch", verified.claims?.epoch],
        ["Anchor", entry],
      ],
      notes: [
        "The issuer committed to it in its only chain in this log, so any audit of that epoch fails if the books omit it.",
        "Not proven: that the books balance, which takes an audit, or that the payment was made, which takes the rail.",
      ],
    };
  }
  const notes = [
    verified.unique && "It is unique: this log holds no other checkpoint of this key and epoch.",
    !hasIssuerKey && "Not checked: whose key signed it. Anyone can register a statement.",
    !object && "Not checked: which object it is about.",
    object && !object.wholeFile && "It covers nothing else in that file.",
    object?.signedByIssuer === false && "It shows that the object existed, not who made it.",
  ];
  return {
    tone: "good",
    title: `Proven: this ${verified.kind} is ${entry ?? "in the ledger"}`,
    rows: [
      ["Signed by", verified.issuer],
      ["Subject", verified.subject],
      ["About", object?.place],
      ["Entry id", verified.id],
      ...Object.entries(verified.claims ?? {}),
    ],
    notes: notes.filter((note) => typeof note === "string"),
  };
}
