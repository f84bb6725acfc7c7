//! Successions and revocations.

use cedulon_core::scitt::Statement;

use super::{
    Case, ISSUER, OTHER,
    statements::{
        build_invalid_statement_case, build_valid_statement_case, format_did, with_claim,
        with_payload, with_subject,
    },
};
use crate::support::derive_test_key;

pub(super) fn build_key_event_cases() -> Vec<Case> {
    let succession = |predecessor, successor| {
        Statement::sign_succession(&derive_test_key(predecessor), &derive_test_key(successor))
            .unwrap()
    };
    let (succession_statement, revocation) = (
        succession(ISSUER, OTHER),
        Statement::sign_revocation(&derive_test_key(ISSUER)).unwrap(),
    );
    let replayed_consent = with_payload(
        &succession_statement,
        succession(3, OTHER).payload().to_vec(),
        ISSUER,
    );
    vec![
        build_valid_statement_case(
            "A succession",
            succession_statement.bytes(),
            &format_did(OTHER),
            "succession",
        ),
        build_valid_statement_case(
            "A revocation",
            revocation.bytes(),
            &format_did(ISSUER),
            "revocation",
        ),
        build_invalid_statement_case(
            "A successor that did not sign",
            with_subject(&succession_statement, &format_did(3)),
            "successor's signature",
        ),
        build_invalid_statement_case(
            "The successor accepted another predecessor",
            replayed_consent,
            "successor's signature",
        ),
        build_invalid_statement_case(
            "A succession with a further member",
            with_claim(&succession_statement, 2, Some("note".into())),
            "nothing else",
        ),
        build_invalid_statement_case(
            "A key that succeeds itself",
            with_subject(&succession_statement, &format_did(ISSUER)),
            "another Ed25519",
        ),
        build_invalid_statement_case(
            "A revocation of another key",
            with_subject(&revocation, &format_did(OTHER)),
            "its own key",
        ),
        build_invalid_statement_case(
            "A revocation with a payload",
            with_payload(&revocation, vec![0], ISSUER),
            "empty payload",
        ),
    ]
}
