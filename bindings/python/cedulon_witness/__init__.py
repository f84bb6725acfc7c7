"""Verify proofs of agent payments, audit books, and sign and anchor receipts.

A function returns only if its check passed, and otherwise raises `WitnessError`.
Each releases the GIL while it runs.
"""

import os
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

from . import _native, types
from ._call import WitnessError, run
from .types import File, Text

__all__ = [
    "WitnessError",
    "anchor",
    "audit",
    "new_key",
    "public_key",
    "sign_checkpoint",
    "sign_receipt",
    "types",
    "verify",
    "verify_consistency",
    "verify_history",
    "verify_inclusion",
    "verify_receipt",
    "verify_receipt_proof",
    "verify_statement",
    "verify_x402",
]


def verify_receipt_proof(
    proof: File, *, witness_key: Text, issuer_key: Text
) -> types.ReceiptProof:
    """Checks that the issuer committed to a receipt in its only chain in this log.

    The receipt may be for another payment, or aborted: compare its claims with your
    order.
    """
    return cast(types.ReceiptProof, run(_native.call, "verifyReceiptProof", **locals()))


def verify(
    proof: File,
    *,
    witness_key: Text | None = None,
    issuer_key: Text | None = None,
    object: File | None = None,
    opening: Text | None = None,
    quorum: Text | None = None,
    cosigned: Text | None = None,
) -> types.Verified:
    """Checks any proof offline, as `witness verify` does.

    `opening` is the output of `witness disclose`. `quorum` is a trust policy, and
    `cosigned` the proof's .tlog-proof file.
    """
    return cast(types.Verified, run(_native.ask, "verify", **locals()))


def verify_receipt(receipt: Text, *, issuer_key: Text) -> types.VerifiedReceipt:
    """Checks one Spend Receipt, as COSE, hex or JSON.

    Does not prove that any books contain it.
    """
    return cast(types.VerifiedReceipt, run(_native.call, "verifyReceipt", **locals()))


def verify_x402(
    message: Text,
    *,
    kind: types.X402Kind,
    signers: Sequence[Text] = (),
    terms: Sequence[Text] = (),
    saved_lookups: Text | None = None,
    pins: Sequence[Text] = (),
    salt: str | None = None,
    body: File | None = None,
    third_party: bool = False,
    at_ms: int | None = None,
) -> list[types.X402Report]:
    """Checks each artifact of `kind` in JSON, a payment header or a saved response."""
    at_ms = time.time_ns() // 1_000_000 if at_ms is None else at_ms
    return cast(list[types.X402Report], run(_native.ask, "verifyX402", **locals()))


def verify_statement(
    statement: File,
    *,
    admitted_by: File | None = None,
    opening: Mapping[str, str] | None = None,
) -> types.Statement:
    """Checks a statement's own signature, which does not show that a log contains it.

    `admitted_by` is a witness's policy entry, and `opening` opens one commitment.
    """
    return cast(types.Statement, run(_native.call, "verifyStatement", **locals()))


def verify_inclusion(
    receipt: File, *, entry_id: str, witness_key: Text
) -> types.Inclusion:
    """Checks a witness's response to a registration."""
    return cast(types.Inclusion, run(_native.call, "verifyInclusion", **locals()))


def verify_consistency(
    receipt: File, *, old_size: int, old_root: str, witness_key: Text
) -> types.Tree:
    """Checks that a signed tree extends an older one."""
    return cast(types.Tree, run(_native.call, "verifyConsistency", **locals()))


def verify_history(
    pages: Sequence[File], *, nonce: bytes, issuer_key: Text, witness_key: Text
) -> types.History:
    """Checks that `pages` are a key's complete history, in response to `nonce`."""
    return cast(types.History, run(_native.call, "verifyHistory", **locals()))


def audit(
    books: Sequence[os.PathLike[str]],
    *,
    issuer_keys: Sequence[Text],
    after: Sequence[os.PathLike[str]] = (),
    extracts: Sequence[os.PathLike[str]] = (),
    rail_keys: Sequence[Text] = (),
    settlements: os.PathLike[str] | None = None,
    layout: types.Layout | None = None,
    account: str | None = None,
    rail: str | None = None,
    from_ms: int | None = None,
    to_ms: int | None = None,
    witness: str | None = None,
    witness_key: Text | None = None,
    no_witness: bool = False,
    payee_keys: Mapping[str, Text] | None = None,
    manifest_keys: Sequence[Text] = (),
    clock_skew_ms: int | None = None,
    booking_lag_ms: int | None = None,
    max_delay_ms: int | None = None,
    allow_conditional: bool = False,
) -> types.AuditReport:
    """Audits files or directories of books, as `witness audit` does.

    Without `witness`, a pass is conditional unless `no_witness` accepts that.
    """
    options = dict(locals())
    # The library streams these files, so pass their paths instead of their contents.
    for name in ("books", "after", "extracts"):
        if isinstance(options[name], str | bytes | os.PathLike):
            raise TypeError(f"{name} must be a list of paths")
        options[name] = [os.fspath(path) for path in options[name]]
    options["settlements"] = settlements and os.fspath(settlements)
    return cast(types.AuditReport, run(_native.ask, "auditFiles", **options))


def new_key() -> str:
    """Generates an Ed25519 private key, in PEM."""
    return cast(str, run(_native.call, "newKey", seed=secrets.token_bytes(32)))


def public_key(key: Text) -> str:
    """Returns the did:key of a private key."""
    return cast(str, run(_native.call, "publicKey", key=key))


def sign_receipt(claims: types.Receipt, key: Text) -> types.Signed:
    """Validates `claims` and signs them with `key`."""
    return _decode_signed(run(_native.call, "signReceipt", claims=claims, key=key))


def sign_checkpoint(claims: types.Checkpoint, key: Text) -> types.Signed:
    """Validates `claims` and signs them with `key`."""
    return _decode_signed(run(_native.call, "signCheckpoint", claims=claims, key=key))


def anchor(
    files: Sequence[File],
    *,
    key: Text,
    witness: str,
    witness_key: Text,
    with_claims: bool = False,
    each_receipt: bool = False,
) -> types.AnchorReport:
    """Registers receipts, checkpoints or any files, as `witness anchor` does.

    Books get one entry for each checkpoint. `each_receipt` adds one for each receipt,
    which publishes their count; `with_claims` implies it.

    Nothing is sent if a checkpoint contradicts the key's own chain, or if the witness's
    log does not extend the tree head stored on this machine. The call is idempotent.
    """
    try:
        return _decode_proofs(run(_native.ask, "anchor", **locals()))
    except WitnessError as error:
        if error.code == "not-anchored":
            _decode_proofs(error.report)
        raise


def _decode_signed(result: Any) -> types.Signed:
    return {"hash": result["hash"], "bytes": bytes.fromhex(result["bytes"])}


def _decode_proofs(report: Any) -> types.AnchorReport:
    for entry in report["anchored"]:
        entry["proof"] = bytes.fromhex(entry["proof"])
    return cast(types.AnchorReport, report)
