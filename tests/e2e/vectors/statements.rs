//! Builders for single-statement cases, and for edits that invalidate a statement.

use cedulon_core::{
    format::{
        Hash, Signer, cbor,
        cbor::{DecodeMode, Value},
        cose,
        cose::{Sign1, label},
    },
    scitt::Statement,
};
use serde_json::json;

use super::{Case, ISSUER, build_invalid_case, build_valid_case, encode_hex};
use crate::support::derive_test_key;

pub(super) fn format_did(number: u8) -> String {
    derive_test_key(number).public_key().to_string()
}

pub(super) fn build_valid_statement_case(
    name: &str,
    statement: &[u8],
    subject: &str,
    kind: &str,
) -> Case {
    let result = json!({"entryId": Hash::of(statement), "iss": format_did(ISSUER), "sub": subject, "kind": kind});
    build_valid_case(name, json!({"statement": encode_hex(statement)}), result)
}

pub(super) fn build_invalid_statement_case(
    name: &str,
    statement: Vec<u8>,
    cause: &'static str,
) -> Case {
    build_invalid_case(name, json!({"statement": encode_hex(statement)}), cause)
}

/// Decodes `map` and sets `label` to `value`, or removes `label` if `value` is `None`.
fn set_member<'a>(map: &'a [u8], label: i64, value: Option<Value<'a>>) -> Value<'a> {
    let Value::Map(members) = cbor::decode(map, DecodeMode::Deterministic).unwrap() else {
        panic!("not a map");
    };
    let members = members
        .into_iter()
        .map(|(name, value)| (name.as_int().unwrap(), value));
    Value::from_labelled(
        members
            .filter(|(name, _)| *name != label)
            .chain(value.map(|value| (label, value))),
    )
}

/// Returns `statement` with the protected header `label` set to `value`, re-signed by the issuer.
pub(super) fn with_header(statement: &Statement, label: i64, value: Value<'_>) -> Vec<u8> {
    let message = Sign1::parse(statement.bytes(), DecodeMode::Lenient).unwrap();
    let header = set_member(message.protected, label, Some(value));
    cose::sign_tagged(
        &header,
        statement.payload().to_vec(),
        &derive_test_key(ISSUER),
    )
    .unwrap()
}

pub(super) fn with_subject(statement: &Statement, subject: &str) -> Vec<u8> {
    let claims = [
        (label::ISS, format_did(ISSUER).into()),
        (label::SUB, subject.into()),
    ];
    with_header(statement, label::CWT_CLAIMS, Value::from_labelled(claims))
}

pub(super) fn with_payload(statement: &Statement, payload: Vec<u8>, signer: u8) -> Vec<u8> {
    let message = Sign1::parse(statement.bytes(), DecodeMode::Lenient).unwrap();
    let header = cbor::decode(message.protected, DecodeMode::Deterministic).unwrap();
    cose::sign_tagged(&header, payload, &derive_test_key(signer)).unwrap()
}

pub(super) fn with_claim(statement: &Statement, label: i64, value: Option<Value<'_>>) -> Vec<u8> {
    with_payload(
        statement,
        set_member(statement.payload(), label, value).encode(),
        ISSUER,
    )
}
