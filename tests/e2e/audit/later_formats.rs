//! Books in the formats of later Cedulon releases.

use cedulon_core::format::{cbor::Value as Cbor, cose, cose::label};
use cedulon_verifier::audit::{Code, Verdict};
use serde_json::{Value, json};

use super::command::CaseDirectory;
use crate::support::books::*;

fn wrap_as_hybrid(case: &AuditCase) -> Value {
    let mut books = case.to_presented_json();
    for (list, member) in [("receipts", "receipt"), ("checkpoints", "checkpoint")] {
        for object in books[list].as_array_mut().unwrap() {
            *object = json!({"hybrid": 1, member: object.take(), "pqCoseHex": "00"});
        }
    }
    books
}

#[test]
fn hybrid_books_pass_with_a_note_that_ml_dsa_is_unchecked() {
    let case = AuditCase::honest();
    let bundle = wrap_as_hybrid(&case);
    let objects = ["receipts", "checkpoints"].map(|list| bundle[list].as_array().unwrap());
    let json_lines: String = (objects.into_iter().flatten().map(Value::to_string))
        .map(|line| line + "\n")
        .collect();
    for file in [bundle.to_string(), json_lines] {
        let report = case.audit_file(file);
        assert_eq!(report.verdict(), Verdict::Passed, "{report:#?}");
        let note = report.notes.with_code(Code::PqSignatureUnchecked).next();
        assert!(note.unwrap().detail.contains("9 hybrid objects"));
    }
}

#[test]
fn a_hybrid_extract_passes_with_a_note_that_ml_dsa_is_unchecked() {
    let case = AuditCase::honest();
    let mut extract: Value =
        serde_json::from_slice(&case.build_evidence().extracts[0].1.to_json()).unwrap();
    extract["pqCoseHex"] = "00".into();
    let fixture = CaseDirectory::from_case(&case);
    fixture.write_file("extract.json", extract.to_string());
    fixture
        .audit("")
        .assert_exit_status(0)
        .assert_output_contains("pq-signature-unchecked");
}

#[test]
fn an_invalid_ed25519_half_fails_hybrid_books() {
    let case = AuditCase::honest();
    let mut books = wrap_as_hybrid(&case);
    let mut bytes = case.receipts[5].bytes().to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    books["receipts"][5]["receipt"]["coseHex"] = const_hex::encode(bytes).into();
    let report = case.audit_file(books);
    assert!(
        report
            .findings
            .codes()
            .any(|code| code == Code::ReceiptChainBreak)
    );
}

#[test]
fn an_unsupported_format_exits_2() {
    let case = AuditCase::honest();
    let receipt = case.to_presented_json()["receipts"][0].take();
    let sign_with_header = |algorithm: i64, type_label: i64, content_type: &str| {
        let header = Cbor::from_labelled([
            (label::ALG, algorithm.into()),
            (type_label, content_type.into()),
        ]);
        let bytes = cose::sign(&header, vec![0xa0], &issuer_secret_key()).unwrap();
        json!({"coseHex": const_hex::encode(bytes)})
    };
    let mut sha512_case = AuditCase::honest();
    sha512_case.edit_checkpoint(2, |claims| claims.chain_head_hash = Some("ab".repeat(64)));
    let fixture = CaseDirectory::from_case(&case);
    for (object, cause) in [
        (
            json!({"hybrid": 2, "receipt": receipt}),
            "\"hybrid\" is not 1",
        ),
        (json!({"hybrid": 1, "pqCoseHex": "00"}), "no Ed25519 half"),
        (json!({"version": 3, "inner": receipt}), "\"inner\""),
        (json!({"receipts": [], "archive": [receipt]}), "\"archive\""),
        (
            sign_with_header(-19, 16, "application/cedulon-receipt+sd-cwt"),
            "sd-cwt",
        ),
        (
            sign_with_header(-50, 3, "application/cedulon-receipt+cbor"),
            "ML-DSA",
        ),
        (
            sha512_case.to_presented_json()["checkpoints"][2].take(),
            "SHA-512",
        ),
    ] {
        fixture.write_file(
            "books.cbor",
            format!("{}\n{object}", case.to_presented_json()),
        );
        let run = fixture.audit("").assert_exit_status(2);
        run.assert_output_contains("books.cbor, line 2")
            .assert_output_contains("unsupported format")
            .assert_output_contains(cause);
    }
}
