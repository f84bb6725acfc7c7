//! What `anchor` publishes of books, and what `fetch` requests.

use std::fs;

use serde_json::Value;

use super::{AnchorFixture, sign_receipt};
use crate::support::{
    books::{self, AuditCase},
    derive_test_key,
};

/// Returns a fixture whose file `issuer` is the key of the returned books.
fn create_fixture() -> (AnchorFixture, AuditCase) {
    let fixture = AnchorFixture::new();
    fs::write(
        fixture.dir.path().join("issuer"),
        books::issuer_secret_key().to_pem(),
    )
    .unwrap();
    (fixture, AuditCase::honest())
}

fn count_entries(report: &Value, member: &str) -> usize {
    report[member].as_array().unwrap().len()
}

#[test]
fn anchoring_books_does_not_publish_the_payment_count() {
    let (fixture, books) = create_fixture();
    let report = fixture.anchor(&books.encode_objects().concat(), &["--json"]);
    let report = report.assert_exit_status(0).parse_json();
    assert_eq!(count_entries(&report, "anchored"), books.checkpoints.len());
    assert_eq!(report["receiptsSkipped"], books.receipts.len());
    for proof in report["anchored"].as_array().unwrap() {
        let statement = fixture.read_statement(proof["file"].as_str().unwrap());
        assert!(statement.receipts_root().is_some());
    }
    for receipt in &books.receipts {
        fixture
            .run(&["fetch", &receipt.hash().to_string()])
            .assert_exit_status(1);
    }
}

#[test]
fn receipts_in_their_own_file_belong_to_the_books_of_their_key() {
    let (fixture, books) = create_fixture();
    let write_file = |name: &str, bytes: &[u8]| fs::write(fixture.dir.path().join(name), bytes);
    let receipts = Vec::from_iter(books.receipts.iter().map(|receipt| receipt.bytes()));
    write_file("receipts", &receipts.concat()).unwrap();
    write_file("foreign", sign_receipt(&derive_test_key(99)).bytes()).unwrap();
    let checkpoints = super::concat_reversed(&books.checkpoints);
    let report = fixture.anchor(&checkpoints, &["receipts", "foreign", "--json"]);
    let report = report.assert_exit_status(0).parse_json();
    assert_eq!(
        count_entries(&report, "anchored"),
        books.checkpoints.len() + 1
    );
}

#[test]
fn books_anchored_with_the_wrong_key_publish_nothing() {
    let (fixture, books) = create_fixture();
    fs::write(
        fixture.dir.path().join("issuer"),
        derive_test_key(99).to_pem(),
    )
    .unwrap();
    let run = fixture.anchor(&books.encode_objects().concat(), &[]);
    run.assert_exit_status(1)
        .assert_output_contains("0 anchored")
        .assert_output_contains("--each-receipt");
}

#[test]
fn each_receipt_and_the_flags_that_imply_it_add_an_entry_for_each_receipt() {
    let (fixture, books) = create_fixture();
    for flag in ["--each-receipt", "--commit", "--with-claims"] {
        let report = fixture.anchor(&books.encode_objects().concat(), &[flag, "--json"]);
        assert_eq!(
            count_entries(&report.assert_exit_status(0).parse_json(), "anchored"),
            books.checkpoints.len() + books.receipts.len()
        );
    }
}

#[test]
fn fetch_requests_the_same_entries_that_anchor_registers() {
    let (fixture, books) = create_fixture();
    let fetch_books = |flags: &[&str]| {
        fixture.run(&[&["fetch", "input", "--out", "fetched", "--json"], flags].concat())
    };
    fixture
        .anchor(&books.encode_objects().concat(), &[])
        .assert_exit_status(0);
    let report = fetch_books(&[]).assert_exit_status(0).parse_json();
    assert_eq!(count_entries(&report, "fetched"), books.checkpoints.len());
    let report = fetch_books(&["--each-receipt"])
        .assert_exit_status(1)
        .parse_json();
    assert_eq!(count_entries(&report, "missing"), books.receipts.len());

    let run = fixture.anchor(&books.encode_objects().concat(), &["--each-receipt"]);
    run.assert_exit_status(0);
    fetch_books(&["--each-receipt"]).assert_exit_status(0);
}
