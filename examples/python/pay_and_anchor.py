"""Pays through the gate, anchors the receipt's hash at a witness, and checks the proof.

Usage: python pay_and_anchor.py ORDER_ID CENTS. See ../README.md for the setup.
"""

import json
import os
import sys
from hashlib import sha256
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import base58
import cbor2
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

GATE = os.environ.get("GATE_URL", "http://127.0.0.1:8931")
WITNESS = os.environ.get("WITNESS_URL", "http://127.0.0.1:8930")

# COSE and CWT labels.
ALG, CONTENT_TYPE, KID, CWT_CLAIMS, RECEIPTS, PROOFS = 1, 3, 4, 15, 394, 396
ISS, SUB, TREE_SIZE, INCLUSION, ED25519, SIGN1 = 1, 2, -71010, -1, -19, 18


def post(url: str, body: bytes, headers: dict[str, str]) -> bytes:
    request = Request(url, body, {"Accept": "application/problem+json", **headers})
    try:
        with urlopen(request, timeout=30) as response:
            return bytes(response.read())
    except HTTPError as error:
        sys.exit(f"{url}: {error.code} {error.read().decode()}")


def spend(order_id: str, cents: str, token: str) -> str:
    """Returns the receipt's hash. The same order id never pays twice."""
    order = {
        "idempotencyKey": order_id,
        "amount": cents,
        "currency": "USD",
        "payee": "example-shop",
    }
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    attempt = json.loads(post(f"{GATE}/spend", json.dumps(order).encode(), headers))
    if attempt["state"] != "settled":
        sys.exit(f"the payment is {attempt['state']}; retry with the same order id")
    return str(attempt["receiptHash"])


def to_be_signed(protected: bytes, payload: bytes) -> bytes:
    return cbor2.dumps(["Signature1", protected, b"", payload])


def sign_anchor(receipt_hash: str, key: ed25519.Ed25519PrivateKey) -> list[object]:
    """Returns the COSE_Sign1 array of an anchor that publishes only `receipt_hash`."""
    public = key.public_key()
    spki = public.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    did = "did:key:z" + base58.b58encode(b"\xed\x01" + spki[-32:]).decode()
    header = {
        ALG: ED25519,
        CONTENT_TYPE: "application/cedulon-receipt-anchor+cbor",
        KID: sha256(spki).digest()[:8],
        CWT_CLAIMS: {ISS: did, SUB: receipt_hash},
    }
    protected, payload = cbor2.dumps(header, canonical=True), cbor2.dumps({})
    return [protected, {}, payload, key.sign(to_be_signed(protected, payload))]


def compute_merkle_root(
    entry: bytes, index: int, size: int, path: list[bytes]
) -> bytes:
    """RFC 9162's tree splits at the greatest power of two below its size."""
    if not 0 <= index < size or (size == 1) != (not path):
        sys.exit("the receipt's inclusion path does not match its index and tree size")
    if size == 1:
        return sha256(b"\x00" + entry).digest()
    split, (*subpath, sibling) = 1 << (size - 1).bit_length() - 1, path
    if index < split:
        children = compute_merkle_root(entry, index, split, subpath) + sibling
    else:
        children = sibling + compute_merkle_root(
            entry, index - split, size - split, subpath
        )
    return sha256(b"\x01" + children).digest()


def verify(receipt: bytes, entry: bytes, witness: ed25519.Ed25519PublicKey) -> int:
    """Returns the entry's index in a tree that the witness signed."""
    protected, unprotected, _, signature = cbor2.loads(receipt).value
    size, index, path = cbor2.loads(unprotected[PROOFS][INCLUSION][0])
    if size != cbor2.loads(protected)[TREE_SIZE]:
        sys.exit("the receipt's proof is not for the signed tree size")
    root = compute_merkle_root(entry, index, size, path)
    try:
        witness.verify(signature, to_be_signed(protected, root))
    except InvalidSignature:
        sys.exit("the receipt is not signed by the pinned witness key")
    return int(index)


def main(order_id: str, cents: str) -> None:
    token = Path("gate-data/agent.token").read_text().strip()
    key = serialization.load_pem_private_key(Path("agent.key").read_bytes(), None)
    witness = serialization.load_pem_public_key(
        Path("witness-data/witness.pub").read_bytes()
    )
    assert isinstance(key, ed25519.Ed25519PrivateKey)
    assert isinstance(witness, ed25519.Ed25519PublicKey)

    receipt_hash = spend(order_id, cents, token)
    parts = sign_anchor(receipt_hash, key)
    statement = cbor2.dumps(cbor2.CBORTag(SIGN1, parts))
    proof = post(f"{WITNESS}/entries", statement, {"Content-Type": "application/cose"})
    entry = sha256(statement).digest()
    index = verify(proof, entry, witness)

    # With the receipt in its unprotected header, the statement verifies offline.
    parts[1] = {RECEIPTS: [proof]}
    Path(f"{receipt_hash}.scitt").write_bytes(cbor2.dumps(cbor2.CBORTag(SIGN1, parts)))
    result = {"receiptHash": receipt_hash, "entryId": entry.hex(), "index": index}
    print(json.dumps(result))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
