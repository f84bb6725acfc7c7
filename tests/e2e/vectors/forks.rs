//! Forks, bare and inside evidence entries.

use cedulon_core::{
    format::{Signer, cbor::Value},
    scitt::{EpochClaim, Statement, content_type},
};
use serde_json::json;

use super::{
    Case, ISSUER, OTHER, WITNESS, build_invalid_case, build_valid_case, corrupt_signature,
    encode_hex,
};
use crate::support::{
    derive_test_key,
    witness::{sign_anchor_chain, sign_checkpoint_chain, sign_test_envelope},
};

/// Returns the last anchor of the issuer's chain with `totals`.
fn sign_last_anchor(first_epoch: u64, totals: &[u64]) -> Vec<u8> {
    sign_anchor_chain(&derive_test_key(ISSUER), first_epoch, totals)
        .pop()
        .unwrap()
        .bytes()
        .to_vec()
}

fn encode_fork(registered: &[u8], offered: &[u8]) -> Vec<u8> {
    let accused = derive_test_key(ISSUER).public_key().to_string();
    Value::from_labelled([
        (1, accused.into()),
        (2, registered.into()),
        (3, offered.into()),
    ])
    .encode()
}

fn build_expected_result(kind: &str) -> serde_json::Value {
    json!({"accused": derive_test_key(ISSUER).public_key(), "kind": kind})
}

/// Builds cases that each pair one statement with epoch 2 of the same chain.
pub(super) fn build_fork_cases() -> Vec<Case> {
    let (registered, conflicting) = (sign_last_anchor(1, &[1, 2]), sign_last_anchor(1, &[1, 9]));
    let input = |offered: &[u8]| json!({"fork": encode_hex(encode_fork(&registered, offered))});
    let accept_case = |name, offered: &[u8], kind| {
        build_valid_case(name, input(offered), build_expected_result(kind))
    };
    let reject_case = |name, offered: &[u8], cause| build_invalid_case(name, input(offered), cause);
    let bare = |totals| {
        sign_checkpoint_chain(&derive_test_key(ISSUER), 1, totals)
            .pop()
            .unwrap()
    };
    let claim = EpochClaim::from_checkpoint(&bare(&[1, 2])).unwrap();
    let longer = EpochClaim {
        end_ms: claim.end_ms + 1,
        ..claim
    }
    .sign(&derive_test_key(ISSUER))
    .unwrap();
    vec![
        accept_case(
            "Two checkpoints for one epoch",
            &conflicting,
            "equivocation",
        ),
        accept_case(
            "An anchor against a bare checkpoint",
            bare(&[1, 9]).bytes(),
            "equivocation",
        ),
        accept_case("One hash with two windows", longer.bytes(), "equivocation"),
        accept_case(
            "The next epoch links elsewhere",
            &sign_last_anchor(1, &[1, 9, 3]),
            "equivocation",
        ),
        accept_case(
            "The previous epoch is not the one linked to",
            &sign_last_anchor(1, &[9]),
            "equivocation",
        ),
        accept_case(
            "A later genesis",
            &sign_last_anchor(5, &[1]),
            "prefix-deletion",
        ),
        reject_case("The same statement twice", &registered, "do not contradict"),
        reject_case(
            "An anchor and its own checkpoint",
            bare(&[1, 2]).bytes(),
            "do not contradict",
        ),
        reject_case(
            "The honest next epoch",
            &sign_last_anchor(1, &[1, 2, 3]),
            "do not contradict",
        ),
        reject_case(
            "Two epochs apart, where these two alone prove nothing",
            &sign_last_anchor(1, &[1, 9, 3, 4]),
            "do not contradict",
        ),
        reject_case(
            "A rival by another key",
            sign_anchor_chain(&derive_test_key(OTHER), 1, &[1, 9])[1].bytes(),
            "another issuer",
        ),
        reject_case(
            "A rival with a changed signature",
            &corrupt_signature(&conflicting),
            "does not verify",
        ),
        reject_case(
            "A hash envelope",
            sign_test_envelope(&derive_test_key(ISSUER), 0).bytes(),
            "another issuer or kind",
        ),
    ]
}

pub(super) fn build_evidence_cases() -> Vec<Case> {
    let input = |content_type, accused, offered: Vec<u8>| {
        let (subject, payload) = (
            derive_test_key(accused).public_key().to_string(),
            encode_fork(&sign_last_anchor(1, &[1, 2]), &offered),
        );
        json!({"statement": encode_hex(Statement::sign(content_type, &subject, payload, &derive_test_key(WITNESS)).unwrap().bytes())})
    };
    let (evidence, conflicting) = (content_type::EVIDENCE, || sign_last_anchor(1, &[1, 9]));
    vec![
        build_valid_case(
            "An equivocation",
            input(evidence, ISSUER, conflicting()),
            build_expected_result("equivocation"),
        ),
        build_valid_case(
            "A prefix deletion",
            input(evidence, ISSUER, sign_last_anchor(5, &[1])),
            build_expected_result("prefix-deletion"),
        ),
        build_invalid_case(
            "The witness accuses an honest chain",
            input(evidence, ISSUER, sign_last_anchor(1, &[1, 2, 3])),
            "do not contradict",
        ),
        build_invalid_case(
            "Its sub is not the accused",
            input(evidence, OTHER, conflicting()),
            "sub is the accused",
        ),
        build_invalid_case(
            "Another content type",
            input("application/cbor", ISSUER, conflicting()),
            "must be evidence",
        ),
    ]
}
