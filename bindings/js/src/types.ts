// Argument and result types. Member names match the JSON output of the `witness` command.

/** A file's bytes, optionally with the name to use in reports. */
export type Bytes = Uint8Array | ArrayBuffer | { name: string; bytes: Uint8Array };
/** Text, such as a key as a did:key or in PEM, or the bytes of a file that contains it. */
export type Text = string | Bytes;
type Members = Record<string, unknown>;

export type ErrorCode =
  | "invalid-argument"
  | "unreadable"
  | "not-proven"
  | "audit-failed"
  | "audit-conditional"
  | "not-anchored"
  | "witness-unavailable"
  | "witness-invalid"
  | "witness-inconsistent"
  | "witness-fork"
  | "state-unreadable"
  | "internal";

/** The claims of a Spend Receipt. */
export interface Receipt {
  payer: string;
  payee: string;
  /** In minor units. */
  amount: string;
  currency: string;
  policyHash: string;
  manifestHash: string | null;
  noManifest: boolean;
  x402PaymentRef: string | null;
  timestampMs: number;
  nonce: string;
  prevReceiptHash: string | null;
  outcome: "settled" | "aborted";
}

/** The claims of a checkpoint. */
export interface Checkpoint {
  epoch: number;
  startMs: number;
  endMs: number;
  receiptCount: number;
  chainHeadHash: string | null;
  totals: Record<string, string> | null;
  prevCheckpointHash: string | null;
}

/** An object as COSE, and the hash by which the next one links to it. */
export interface Signed {
  hash: string;
  bytes: Uint8Array;
}

export interface VerifiedReceipt {
  hash: string;
  claims: Receipt;
}

/** A tree that a witness signed. */
export interface Tree {
  origin: string | null;
  treeSize: number;
  root: string;
  timeMs: number | null;
}

export interface Inclusion extends Tree {
  index: number;
}

export interface VerifyOptions {
  /** Required, except for a bare fork proof. */
  witnessKey?: Text;
  /** This key or did:x509 must have signed the statement, or be the accused. */
  issuerKey?: Text;
  /** The proof must be about this file, or about an object in it. */
  object?: Bytes;
  /** The output of `witness disclose`. */
  opening?: Text;
  /** A trust policy, whose quorum must have signed `cosigned`. */
  quorum?: Text;
  /** The proof's .tlog-proof file. */
  cosigned?: Text;
}

/** The result of verifying a proof. Check `kind` first: a fork proof also verifies. */
export interface Verified {
  kind: string;
  id: string | null;
  issuer: string | null;
  subject: string | null;
  claims: Members | null;
  inclusion: Inclusion | null;
  unique: boolean;
  object: { place: string; wholeFile: boolean; signedByIssuer: boolean } | null;
  cosigned: { name: string; timeMs: number }[] | null;
  fork: { accused: string; kind: string } | null;
  misbehaviour: string | null;
  receipt: ProvenReceipt | null;
}

export interface ProvenReceipt extends Receipt {
  hash: string;
  /** The formatted amount, such as `2.50 USD`. */
  money: string;
}

export interface ReceiptProof extends Verified {
  receipt: ProvenReceipt;
}

export interface Statement {
  kind: string;
  id: string;
  issuer: string;
  subject: string;
  claims: Members | null;
  fork?: { accused: string; kind: string };
  policy?: Members;
  commitment?: string;
}

export interface History {
  witness: string;
  issuer: string;
  treeSize: number;
  root: string;
  timeMs: number;
  epochs: Members[];
  evidence: Members[];
  predecessor: string | null;
  successor: string | null;
  revokedMs: number | null;
  revokedIndex: number | null;
}

export type X402Kind =
  "offer" | "receipt" | "delivery-receipt" | "delivery-claim" | "settlement-binding";

export interface X402Options {
  kind: X402Kind;
  /** Addresses, DIDs or keys that may sign for any resource. */
  signers?: Text[];
  /** 402 responses from the seller. Their payee's key may sign for their resource. */
  terms?: Text[];
  /** The output of `witness x402 verify --save-lookups`. */
  savedLookups?: Text;
  /** Key directories that you trust for delivery receipts. */
  pins?: Text[];
  /** The authorizationSalt of a version 2 receipt. */
  salt?: string;
  /** The content that a delivery receipt should bind. */
  body?: Bytes;
  /** Pass a delivery receipt although its settlement or its content is unavailable. */
  thirdParty?: boolean;
  /** The evaluation time. Defaults to the current time. */
  atMs?: number;
}

export interface Check {
  outcome: "passed" | "not-checked" | "failed";
  detail: string;
}

export interface X402Report {
  ok: boolean;
  kind: X402Kind | null;
  digest: string | null;
  signer: string | null;
  signature: Check;
  authorization: Check;
  settlement: Check;
  delivery: Check;
  checks: Record<string, Check>;
  notBound: string[];
  statement: Members;
}

/** The format of a rail's export. Members correspond to the flags of `witness audit`. */
export interface Layout {
  columns?: Record<string, string>;
  amounts?: "minor" | "decimal";
  decimalMark?: "point" | "comma";
  outgoing?: "positive" | "negative";
  outgoingIf?: [title: string, value: string];
  currency?: string;
  decimals?: Record<string, number>;
  timeZone?: string;
  dateOrder?: "dmy" | "mdy";
  encoding?: string;
}

export interface AuditOptions {
  issuerKeys: Text[];
  /** For each key whose books start mid-chain, the preceding checkpoint. */
  after?: Bytes[];
  extracts?: Bytes[];
  railKeys?: Text[];
  /** Unsigned rows, as CSV or JSON. */
  settlements?: Bytes;
  layout?: Layout;
  account?: string;
  rail?: string;
  fromMs?: number;
  toMs?: number;
  /** The witness's URL. Requires `witnessKey`. */
  witness?: string;
  witnessKey?: Text;
  /** Accept that no witness is given. Otherwise a pass without one is conditional. */
  noWitness?: boolean;
  payeeKeys?: Record<string, Text>;
  manifestKeys?: Text[];
  clockSkewMs?: number;
  bookingLagMs?: number;
  maxDelayMs?: number;
  /** Return the report of a conditional pass, instead of throwing it. */
  allowConditional?: boolean;
}

export interface Finding {
  code: string;
  id: string;
  detail: string;
  amount?: string;
  currency?: string;
}

export interface AuditReport {
  ok: boolean;
  guarantee: "unconditional" | "conditional";
  suppression: string;
  findings: Finding[];
  warnings: Finding[];
  notes: Finding[];
  scope: Members;
  counts: Record<string, number>;
  totals: Members[];
  issuers: Members[];
}

export interface AnchorOptions {
  /** The private key that signs the statements. */
  key: Text;
  /** The witness's URL. */
  witness: string;
  witnessKey: Text;
  /** Also publish each receipt's time, policy hash and manifest hash. */
  withClaims?: boolean;
  /** Also register each receipt of books, which publishes their count. `withClaims` implies it. */
  eachReceipt?: boolean;
}

export interface Anchored {
  source: string;
  kind: string;
  subject: string;
  id: string;
  index: number;
  /** The Transparent Statement: the proof to store. */
  proof: Uint8Array;
}

export interface AnchorReport {
  /** Whether the witness's tree head could be stored. */
  remembers: boolean;
  anchored: Anchored[];
  refused: { source: string; subject: string; status: number; title: string; detail: string }[];
  /** Checkpoints that another key signed. */
  skipped: string[];
  /** The number of receipts that got no entry, because they belong to books. */
  receiptsSkipped: number;
}
