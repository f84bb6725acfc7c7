//! Checkpoint anchors, full checkpoints and receipt anchors.

use cedulon_core::{
    format::{
        Hash,
        cbor::{DecodeMode, Value},
        cose::{Sign1, label},
    },
    scitt::{Commitments, CommittedField, Opening, ReceiptAnchor, Statement, content_type},
};
use serde_json::json;

use super::{
    Case, ISSUER, OTHER, corrupt_signature, encode_hex,
    statements::{
        build_invalid_statement_case, build_valid_statement_case, with_claim, with_header,
        with_payload, with_subject,
    },
};
use crate::support::{
    derive_test_key,
    witness::{self, sign_checkpoint_chain},
};

pub(super) fn create_openings() -> [Opening; 3] {
    let opening = |salt, field| Opening {
        receipt_hash: Hash::of(b"receipt"),
        field,
        salt: Hash([salt; 32]),
    };
    [
        opening(
            1,
            CommittedField::Payer {
                payer: "agent-1".into(),
            },
        ),
        opening(
            2,
            CommittedField::Payee {
                payee: "café".into(),
            },
        ),
        opening(
            3,
            CommittedField::Amount {
                amount: "250".into(),
                currency: "USD".into(),
            },
        ),
    ]
}

pub(super) fn sign_receipt_anchor(openings: &[Opening]) -> Statement {
    let anchor = ReceiptAnchor {
        hash: Hash::of(b"receipt"),
        policy_hash: Some(Hash::of(b"policy").to_string()),
        manifest_hash: Some(None),
        timestamp_ms: Some(1_700_000_000_000),
        commitments: Commitments::from_openings(openings),
        amount_digits: Some(3),
    };
    anchor.sign(&derive_test_key(ISSUER)).unwrap()
}

pub(super) fn sign_full_checkpoint() -> Statement {
    let checkpoint = sign_checkpoint_chain(&derive_test_key(ISSUER), 1, &[1]).remove(0);
    let (subject, payload) = (checkpoint.hash().to_string(), checkpoint.bytes().to_vec());
    Statement::sign(
        content_type::WHOLE_CHECKPOINT,
        &subject,
        payload,
        &derive_test_key(ISSUER),
    )
    .unwrap()
}

pub(super) fn build_anchor_cases() -> Vec<Case> {
    let chain = witness::sign_anchor_chain(&derive_test_key(ISSUER), 1, &[1, 2]);
    let hashes = Vec::from_iter(
        sign_checkpoint_chain(&derive_test_key(ISSUER), 1, &[1, 2])
            .iter()
            .map(|checkpoint| checkpoint.hash().to_string()),
    );
    let (anchor, receipt, full_checkpoint) = (
        &chain[1],
        sign_receipt_anchor(&create_openings()),
        sign_full_checkpoint(),
    );
    let (receipt_hash, payload) = (Hash::of(b"receipt").to_string(), anchor.payload());
    let minimal = ReceiptAnchor::from_hash(Hash::of(b"receipt"))
        .sign(&derive_test_key(ISSUER))
        .unwrap();
    let with_unprotected_header = Sign1::parse(anchor.bytes(), DecodeMode::Lenient)
        .unwrap()
        .encode_tagged(&Value::from_labelled([(99, "note".into())]));
    vec![
        build_valid_statement_case(
            "A checkpoint anchor of a genesis",
            chain[0].bytes(),
            &hashes[0],
            "checkpoint anchor",
        ),
        build_valid_statement_case(
            "A checkpoint anchor with a link",
            anchor.bytes(),
            &hashes[1],
            "checkpoint anchor",
        ),
        Case {
            input: json!({"statement": encode_hex(with_unprotected_header)}),
            ..build_valid_statement_case(
                "An unprotected header is no part of the entry",
                anchor.bytes(),
                &hashes[1],
                "checkpoint anchor",
            )
        },
        build_valid_statement_case(
            "A whole checkpoint",
            full_checkpoint.bytes(),
            &hashes[0],
            "whole checkpoint",
        ),
        build_valid_statement_case(
            "A receipt anchor with every claim",
            receipt.bytes(),
            &receipt_hash,
            "receipt anchor",
        ),
        build_valid_statement_case(
            "A receipt anchor with no claim",
            minimal.bytes(),
            &receipt_hash,
            "receipt anchor",
        ),
        build_invalid_statement_case(
            "A changed signature",
            corrupt_signature(anchor.bytes()),
            "does not verify",
        ),
        build_invalid_statement_case(
            "Signed by another key than iss",
            with_payload(anchor, payload.to_vec(), OTHER),
            "does not verify",
        ),
        build_invalid_statement_case("No tag 18", anchor.bytes()[1..].to_vec(), "tag 18"),
        build_invalid_statement_case(
            "A byte after the end",
            [anchor.bytes(), &[0]].concat(),
            "trailing",
        ),
        build_invalid_statement_case(
            "Algorithm -8",
            with_header(anchor, label::ALG, Value::Negative(-8)),
            "alg -19",
        ),
        build_invalid_statement_case(
            "Another kid",
            with_header(anchor, label::KID, vec![0_u8; 8].into()),
            "Cedulon kid",
        ),
        build_invalid_statement_case(
            "A further protected header",
            with_header(anchor, 99, "note".into()),
            "only headers",
        ),
        build_invalid_statement_case(
            "An uppercase sub",
            with_subject(anchor, &hashes[1].to_uppercase()),
            "lowercase hex",
        ),
        build_invalid_statement_case(
            "A map head that is longer than need be",
            with_payload(anchor, [&[0xb8, 4], &payload[1..]].concat(), ISSUER),
            "deterministic",
        ),
        build_invalid_statement_case(
            "A checkpoint anchor without its link",
            with_claim(anchor, -70107, None),
            "exactly epoch",
        ),
        build_invalid_statement_case(
            "A checkpoint anchor with a further claim",
            with_claim(anchor, -70104, Some(Value::Uint(7))),
            "exactly epoch",
        ),
        build_invalid_statement_case(
            "A short link",
            with_claim(anchor, -70107, Some("aa".into())),
            "prevCheckpointHash",
        ),
        build_invalid_statement_case(
            "A whole checkpoint under another hash",
            with_subject(&full_checkpoint, &hashes[1]),
            "sub",
        ),
        build_invalid_statement_case(
            "A receipt anchor that names the payer",
            with_claim(&receipt, -70001, Some("agent-1".into())),
            "holds only",
        ),
        build_invalid_statement_case(
            "A policy hash that is free text",
            with_claim(&receipt, -70005, Some("hello".into())),
            "policyHash",
        ),
        build_invalid_statement_case(
            "A commitment of 31 bytes",
            with_claim(&receipt, -71001, Some(vec![0_u8; 31].into())),
            "32 bytes",
        ),
    ]
}
