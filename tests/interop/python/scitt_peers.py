"""Runs scitt-cose and cwt on files, for tests/interop/scitt.rs."""

import sys
from pathlib import Path

import cwt
from scitt_cose import build_signed_statement


def verify_statement(statement: str, public_key: str, kid: str) -> None:
    key = cwt.COSEKey.from_pem(
        Path(public_key).read_text(), alg="Ed25519", kid=bytes.fromhex(kid)
    )
    payload = cwt.COSE.new().decode(Path(statement).read_bytes(), key)
    print(payload.hex())


def build_statement(statement: str, private_key: str, issuer: str, alg: str) -> None:
    built = build_signed_statement(
        b'{"order": 1}',
        alg=alg,
        private_key_pem=Path(private_key).read_bytes(),
        issuer=issuer,
        subject="order-1",
        content_type="application/json",
        kid=b"1",
    )
    Path(statement).write_bytes(built)


if __name__ == "__main__":
    if sys.argv[1] == "verify":
        verify_statement(*sys.argv[2:])
    else:
        build_statement(*sys.argv[2:])
