//! Policy entries, and what they admit.

use cedulon_core::{
    format::cose::label,
    scitt::{Policy, Statement, content_type},
};
use serde_json::json;

use super::{
    Case, ISSUER, ORIGIN, OTHER, WITNESS,
    anchors::{sign_full_checkpoint, sign_receipt_anchor},
    build_invalid_case, build_valid_case, corrupt_signature, encode_hex,
    statements::{build_invalid_statement_case, format_did, with_header, with_subject},
};
use crate::support::{derive_test_key, witness::sign_test_envelope};

fn sign_policy_entry(payload: &str) -> Statement {
    Statement::sign(
        content_type::POLICY,
        ORIGIN,
        payload.into(),
        &derive_test_key(WITNESS),
    )
    .unwrap()
}

fn sign_closed_policy() -> Statement {
    let text = format!(
        "[open]\nadmit = false\n[enrolled.\"{}\"]\nrate = 10\ncontent_types = [\"{}\"]",
        format_did(ISSUER),
        content_type::WHOLE_CHECKPOINT
    );
    Policy::from_toml(&text)
        .unwrap()
        .to_statement(7, ORIGIN, &derive_test_key(WITNESS))
        .unwrap()
}

pub(super) fn sign_default_policy() -> Statement {
    Policy::default()
        .to_statement(0, ORIGIN, &derive_test_key(WITNESS))
        .unwrap()
}

pub(super) fn build_policy_cases() -> Vec<Case> {
    let input = |entry: Statement| json!({"statement": encode_hex(entry.bytes())});
    let invalid_payload_case =
        |name, payload, cause| build_invalid_case(name, input(sign_policy_entry(payload)), cause);
    let enrolled = json!({format_did(ISSUER): {"content_types": [content_type::WHOLE_CHECKPOINT], "rate": 10}});
    vec![
        build_valid_case(
            "The default",
            input(sign_default_policy()),
            json!({"open": {"admit": true, "rate": null}, "enrolled": {}}),
        ),
        build_valid_case(
            "One enrolled key, and no others",
            input(sign_closed_policy()),
            json!({"open": {"admit": false, "rate": null}, "enrolled": enrolled}),
        ),
        build_invalid_statement_case(
            "A changed signature",
            corrupt_signature(sign_default_policy().bytes()),
            "does not verify",
        ),
        invalid_payload_case(
            "A newer version",
            r#"{"version":4,"index":0,"policy":{}}"#,
            "version is 4",
        ),
        invalid_payload_case("No index", r#"{"version":1,"policy":{}}"#, "index"),
        invalid_payload_case(
            "An unknown setting",
            r#"{"version":1,"index":0,"policy":{"closed":true}}"#,
            "unknown field",
        ),
        invalid_payload_case(
            "A rate of zero",
            r#"{"version":1,"index":0,"policy":{"open":{"rate":0}}}"#,
            "nonzero",
        ),
    ]
}

pub(super) fn build_admission_cases() -> Vec<Case> {
    let input_for_policy = |policy: Statement| move |statement: &[u8]| json!({"policy": encode_hex(policy.bytes()), "statement": encode_hex(statement)});
    let (open, closed) = (
        input_for_policy(sign_default_policy()),
        input_for_policy(sign_closed_policy()),
    );
    let (plain, full_checkpoint) = (
        sign_test_envelope(&derive_test_key(ISSUER), 0),
        sign_full_checkpoint(),
    );
    let located = with_header(
        &plain,
        label::PAYLOAD_LOCATION,
        "https://shop.example/invoice".into(),
    );
    vec![
        build_valid_case(
            "By default, a receipt anchor",
            open(sign_receipt_anchor(&[]).bytes()),
            json!({}),
        ),
        build_valid_case(
            "By default, a plain hash envelope",
            open(plain.bytes()),
            json!({}),
        ),
        build_valid_case(
            "A whole checkpoint from a key enrolled for it",
            closed(full_checkpoint.bytes()),
            json!({}),
        ),
        build_invalid_case(
            "By default, a whole checkpoint",
            open(full_checkpoint.bytes()),
            "does not enrol",
        ),
        build_invalid_case(
            "By default, an envelope with a location",
            open(&located),
            "a hash envelope needs",
        ),
        build_invalid_case(
            "By default, an envelope with text as sub",
            open(&with_subject(&plain, "invoice 7")),
            "a hash envelope needs",
        ),
        build_invalid_case(
            "A policy entry from outside",
            open(sign_closed_policy().bytes()),
            "only the witness",
        ),
        build_invalid_case(
            "A key that is not enrolled",
            closed(sign_test_envelope(&derive_test_key(OTHER), 0).bytes()),
            "enrolled keys only",
        ),
    ]
}
