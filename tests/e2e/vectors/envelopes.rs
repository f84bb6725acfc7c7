//! Hash envelopes.

use cedulon_core::{
    format::{Hash, cbor::Value, cose::label},
    scitt::Statement,
};

use super::{
    Case, ISSUER,
    statements::{
        build_invalid_statement_case, build_valid_statement_case, with_header, with_payload,
    },
};
use crate::support::derive_test_key;

pub(super) fn build_hash_envelope_cases() -> Vec<Case> {
    let digest = Hash::of(b"invoice");
    let sign_envelope = |media_type| {
        Statement::sign_hash_envelope(digest, media_type, &derive_test_key(ISSUER)).unwrap()
    };
    let (bare, subject) = (sign_envelope(None), digest.to_string());
    let accept_case = |name, statement: &[u8]| {
        build_valid_statement_case(name, statement, &subject, "hash envelope")
    };
    vec![
        accept_case("A SHA-256 digest", bare.bytes()),
        accept_case(
            "With a media type",
            sign_envelope(Some("application/pdf")).bytes(),
        ),
        accept_case(
            "Algorithm -8",
            &with_header(&bare, label::ALG, Value::Negative(-8)),
        ),
        build_invalid_statement_case(
            "ES256 from an Ed25519 key",
            with_header(&bare, label::ALG, Value::Negative(-7)),
            "alg must be",
        ),
        build_invalid_statement_case(
            "A digest of 31 bytes",
            with_payload(&bare, vec![0; 31], ISSUER),
            "digest of that length",
        ),
        build_invalid_statement_case(
            "A content type in header 3",
            with_header(&bare, label::CONTENT_TYPE, "text/plain".into()),
            "no header 3",
        ),
    ]
}
