//! `witness inspect` on each file type that verifiers and operators use.

use std::fs;

use cedulon_core::format::Signer;

use crate::support::{
    books::AuditCase,
    derive_test_key,
    witness::{Witness, sign_anchor_chain},
};

#[test]
fn inspect_identifies_each_file_type() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, mut case) = (dir.path(), AuditCase::honest());
    case.extracts[0].scope.clock_skew_ms = Some(1000);
    let inspect = |file| crate::support::run_witness(dir, ["inspect", file, "--json"]);
    let witness = Witness::start(dir, &[]);
    witness.register(&sign_anchor_chain(&derive_test_key(1), 1, &[1, 2]));
    let history = witness
        .client()
        .fetch_history(&derive_test_key(1).public_key(), 0)
        .unwrap();
    fs::write(dir.join("history"), history.pages.concat().repeat(2)).unwrap();
    fs::write(dir.join("head"), witness.get("/checkpoint").body()).unwrap();
    case.write_files(dir);

    for (file, count, kind) in [
        ("extract.json", 1, "extract"),
        ("history", 2, "history"),
        ("head", 1, "tree head"),
        ("witness-data/witness.vkey", 1, "verifier key"),
    ] {
        let report = inspect(file).assert_exit_status(0).parse_json();
        let items = report["items"].as_array().unwrap();
        assert_eq!((items.len(), &items[0]["kind"]), (count, &kind.into()));
    }
    assert_eq!(
        inspect("history").parse_json()["items"][0]["claims"]["held"]["last"],
        2
    );

    crate::support::run_witness(dir, ["inspect", "extract.json"])
        .assert_output_contains("clockSkewMs: 1000\n");
}

#[test]
fn inspect_fails_on_truncated_books() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, case) = (dir.path(), AuditCase::honest());
    let inspect = |file| crate::support::run_witness(dir, ["inspect", file, "--json"]);
    case.write_files(dir);
    assert_eq!(
        inspect("books.cbor").assert_exit_status(0).parse_json()["ok"],
        true
    );
    let books = case.encode_objects().concat();
    fs::write(dir.join("cut"), &books[..books.len() - 1]).unwrap();
    let report = inspect("cut")
        .assert_exit_status(1)
        .assert_output_contains("damaged object")
        .parse_json();
    assert_eq!(report["ok"], false);
    assert_eq!(
        report["items"].as_array().unwrap().len(),
        case.encode_objects().len()
    );
}
