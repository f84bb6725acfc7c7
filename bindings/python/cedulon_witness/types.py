"""Argument and result types. Member names match the `witness` command's JSON."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, NotRequired, TypedDict

File = bytes | bytearray | memoryview | PathLike[str]
"""A file's bytes, or its `pathlib.Path`."""

Text = str | File
"""Text, such as a key as a did:key or in PEM, or a file that contains it. A `str` is never a path."""

X402Kind = Literal[
    "offer", "receipt", "delivery-receipt", "delivery-claim", "settlement-binding"
]


class Receipt(TypedDict):
    """The claims of a Spend Receipt. `amount` is in minor units."""

    payer: str
    payee: str
    amount: str
    currency: str
    policyHash: str
    manifestHash: str | None
    noManifest: bool
    x402PaymentRef: str | None
    timestampMs: int
    nonce: str
    prevReceiptHash: str | None
    outcome: Literal["settled", "aborted"]


class Checkpoint(TypedDict):
    """The claims of a checkpoint."""

    epoch: int
    startMs: int
    endMs: int
    receiptCount: int
    chainHeadHash: str | None
    totals: dict[str, str] | None
    prevCheckpointHash: str | None


class Signed(TypedDict):
    """An object as COSE, and the hash by which the next one links to it."""

    hash: str
    bytes: bytes


class VerifiedReceipt(TypedDict):
    hash: str
    claims: Receipt


class Tree(TypedDict):
    """A tree that a witness signed."""

    origin: str | None
    treeSize: int
    root: str
    timeMs: int | None


class Inclusion(Tree):
    index: int


class Verified(TypedDict):
    """A verification result. Check `kind` first: a fork proof also verifies."""

    kind: str
    id: str | None
    issuer: str | None
    subject: str | None
    claims: dict[str, Any] | None
    inclusion: Inclusion | None
    unique: bool
    object: dict[str, Any] | None
    cosigned: list[dict[str, Any]] | None
    fork: dict[str, Any] | None
    misbehaviour: str | None


class ProvenReceipt(Receipt):
    hash: str
    money: str
    """The formatted amount, such as `2.50 USD`."""


class ReceiptProof(Verified):
    receipt: ProvenReceipt


class Statement(TypedDict):
    kind: str
    id: str
    issuer: str
    subject: str
    claims: dict[str, Any] | None
    fork: NotRequired[dict[str, Any]]
    policy: NotRequired[dict[str, Any]]
    commitment: NotRequired[str]


class History(TypedDict):
    witness: str
    issuer: str
    treeSize: int
    root: str
    timeMs: int
    epochs: list[dict[str, Any]]
    evidence: list[dict[str, Any]]
    predecessor: str | None
    successor: str | None
    revokedMs: int | None
    revokedIndex: int | None


class Check(TypedDict):
    outcome: Literal["passed", "not-checked", "failed"]
    detail: str


class X402Report(TypedDict):
    ok: bool
    kind: X402Kind | None
    digest: str | None
    signer: str | None
    signature: Check
    authorization: Check
    settlement: Check
    delivery: Check
    checks: dict[str, Check]
    notBound: list[str]
    statement: dict[str, Any]


class Layout(TypedDict, total=False):
    """The format of a rail's export. Members correspond to `witness audit` flags."""

    columns: Mapping[str, str]
    amounts: Literal["minor", "decimal"]
    decimalMark: Literal["point", "comma"]
    outgoing: Literal["positive", "negative"]
    outgoingIf: tuple[str, str]
    currency: str
    decimals: Mapping[str, int]
    timeZone: str
    dateOrder: Literal["dmy", "mdy"]
    encoding: str


class Finding(TypedDict):
    code: str
    id: str
    detail: str
    amount: NotRequired[str]
    currency: NotRequired[str]


class AuditReport(TypedDict):
    ok: bool
    guarantee: Literal["unconditional", "conditional"]
    suppression: str
    findings: list[Finding]
    warnings: list[Finding]
    notes: list[Finding]
    scope: dict[str, Any]
    counts: dict[str, int]
    totals: list[dict[str, Any]]
    issuers: list[dict[str, Any]]


class Anchored(TypedDict):
    source: str
    kind: str
    subject: str
    id: str
    index: int
    proof: bytes


class AnchorReport(TypedDict):
    remembers: bool
    anchored: list[Anchored]
    refused: list[dict[str, Any]]
    skipped: list[str]
    receiptsSkipped: int
