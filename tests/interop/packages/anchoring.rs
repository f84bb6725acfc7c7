//! Both packages anchor with the same checks as the command, and share its stored tree heads.

use std::{fs, path::Path, process::Command};

use cedulon_core::{
    format::{Hash, Signer},
    scitt::EpochClaim,
};
use serde_json::{Value, json};

use super::{PACKAGES, Package, bytes_argument, file_argument, hex_argument};
use crate::support::{
    ProcessOutput,
    books::{AuditCase, issuer_secret_key},
    build_witness_command, derive_test_key, run_witness, state_directory_in,
    witness::{Witness, sign_checkpoint_chain, sign_test_envelope},
};

fn build_anchor_call(log: &Witness, files: impl IntoIterator<Item = Value>) -> Value {
    let options =
        json!({"key": *issuer_secret_key().to_pem(), "witness": log.url, "witnessKey": log.key});
    json!(["anchor", [Value::from_iter(files)], options])
}

fn fetch_tree_size(log: &Witness) -> u64 {
    let history = log
        .client()
        .fetch_history(&derive_test_key(7).public_key(), 0);
    history.unwrap().tree_size
}

#[test]
fn anchored_books_rule_out_suppression() {
    for package in PACKAGES {
        let (dir, case) = (tempfile::tempdir().unwrap(), AuditCase::honest());
        let (dir, log) = (dir.path(), Witness::start(dir.path(), &[]));
        case.write_files(dir);
        // More than one batch.
        let others = (0..1500).map(|number| bytes_argument(format!("invoice {number}").as_bytes()));
        let report = package.expect_result(
            dir,
            build_anchor_call(&log, others.chain([file_argument("books.cbor")])),
        );
        assert_eq!(report["anchored"].as_array().unwrap().len(), 1503);
        assert_eq!(report["receiptsSkipped"], 6);
        let mut with_receipts = build_anchor_call(&log, [file_argument("books.cbor")]);
        with_receipts[2]["eachReceipt"] = true.into();
        let anchored = package.expect_result(dir, with_receipts)["anchored"].take();
        assert_eq!(anchored.as_array().unwrap().len(), 9);
        assert_eq!(report["remembers"], true);

        let proof = hex_argument(&report["anchored"][0]["proof"]);
        let verify = |object| json!(["verify", [proof], {"witnessKey": log.key, "object": object}]);
        let verified = package.expect_result(dir, verify(file_argument("books.cbor")));
        assert_eq!(verified["unique"], true);
        package.expect_error(dir, verify(bytes_argument(b"invoice 1")), "not-proven");
        let keys = json!({"witnessKey": log.key, "issuerKey": issuer_secret_key().public_key()});
        package.expect_error(
            dir,
            json!(["verifyReceiptProof", [proof], keys]),
            "not-proven",
        );

        let audit = json!(["audit", [[file_argument("books.cbor")]], {
            "issuerKeys": [file_argument("issuer.pub")], "railKeys": [file_argument("rail.pub")],
            "extracts": [file_argument("extract.json")], "account": "acct", "rail": "bank",
            "fromMs": case.terms.from_ms, "toMs": case.terms.to_ms,
            "witness": log.url, "witnessKey": log.key, "maxDelayMs": 1u64 << 45,
        }]);
        assert_eq!(
            package.expect_result(dir, audit)["suppression"],
            "ruled-out"
        );
    }
}

#[test]
fn books_restored_from_a_backup_are_not_sent() {
    for package in PACKAGES {
        let dir = tempfile::tempdir().unwrap();
        let log = Witness::start(dir.path(), &[]);
        let chain = |totals| {
            sign_checkpoint_chain(&issuer_secret_key(), 1, totals)
                .into_iter()
                .map(|checkpoint| bytes_argument(checkpoint.bytes()))
        };
        package.expect_result(dir.path(), build_anchor_call(&log, chain(&[1, 2, 3])));
        let initial_size = fetch_tree_size(&log);
        let error = package.expect_error(
            dir.path(),
            build_anchor_call(&log, chain(&[1, 9, 9, 9])),
            "not-anchored",
        );
        assert_eq!(error["report"]["refused"][0]["title"], "Equivocation");
        assert_eq!(fetch_tree_size(&log), initial_size);
    }
}

#[test]
fn reanchoring_an_epoch_fails_only_if_the_logged_root_differs() {
    for package in PACKAGES {
        let (dir, case) = (tempfile::tempdir().unwrap(), AuditCase::honest());
        let (dir, log) = (dir.path(), Witness::start(dir.path(), &[]));
        case.write_files(dir);
        let [first, second, third] = &case.checkpoints[..] else {
            panic!()
        };
        let first_report = package.expect_result(
            dir,
            build_anchor_call(&log, [bytes_argument(first.bytes())]),
        );
        let books = case
            .receipts
            .iter()
            .map(|receipt| receipt.bytes())
            .chain([first.bytes(), second.bytes()]);
        let second_report =
            package.expect_result(dir, build_anchor_call(&log, books.map(bytes_argument)));
        assert_eq!(
            second_report["anchored"][0]["id"],
            first_report["anchored"][0]["id"]
        );
        let proof = hex_argument(&second_report["anchored"][1]["proof"]);
        let verified =
            package.expect_result(dir, json!(["verify", [proof], {"witnessKey": log.key}]));
        assert!(verified["claims"]["receiptsRoot"].is_string());

        let claim = EpochClaim::from_checkpoint(third).unwrap();
        let conflicting = claim.sign_with_root(Some(Hash::of(b"other")), &issuer_secret_key());
        assert_eq!(log.post(conflicting.unwrap().bytes()).status(), 201);
        let initial_size = fetch_tree_size(&log);
        package.expect_error(
            dir,
            build_anchor_call(&log, [file_argument("books.cbor")]),
            "not-anchored",
        );
        assert_eq!(fetch_tree_size(&log), initial_size);
    }
}

/// Starts a witness in `original_directory`, and a copy of it with separate state in
/// `copy_directory`.
fn start_with_copy(original_directory: &Path, copy_directory: &Path) -> [Witness; 2] {
    let start = |dir| Witness::start_with_command(build_witness_command(dir), dir, &[]);
    start(original_directory).stop();
    ProcessOutput::capture(
        Command::new("cp")
            .arg("-R")
            .arg(original_directory.join("witness-data"))
            .arg(copy_directory),
    )
    .assert_exit_status(0);
    crate::support::tlog::remove_state_directory_list(&copy_directory.join("witness-data"));
    [start(original_directory), start(copy_directory)]
}

#[test]
fn stale_witness_copy_is_rejected_whichever_client_stored_the_newer_head() {
    for (package, package_saw_more) in PACKAGES
        .into_iter()
        .flat_map(|package| [(package, true), (package, false)])
    {
        let dirs = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let [original_directory, copy_directory, user] = dirs.each_ref().map(|dir| dir.path());
        let [live, stale] = start_with_copy(original_directory, copy_directory);
        let history = ["history", &issuer_secret_key().public_key().to_string()];
        if package_saw_more {
            package.expect_result(user, build_anchor_call(&live, [bytes_argument(b"first")]));
            (run_witness(user, stale.append_witness_flags(&history)).assert_exit_status(2))
                .assert_output_contains("an old copy");
        } else {
            assert_eq!(
                live.post(sign_test_envelope(&derive_test_key(9), 1).bytes())
                    .status(),
                201
            );
            run_witness(user, live.append_witness_flags(&history));
            package.expect_error(
                user,
                build_anchor_call(&stale, [bytes_argument(b"second")]),
                "witness-inconsistent",
            );
        }
        // The stale copy has received a newer head of its own log, so it stops signing.
        assert_eq!(
            stale
                .post(sign_test_envelope(&derive_test_key(9), 2).bytes())
                .status(),
            503
        );
    }
}

#[test]
fn witness_fork_is_reported_with_a_proof() {
    for package in PACKAGES {
        let dirs = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let [original_directory, copy_directory, user] = dirs.each_ref().map(|dir| dir.path());
        let [live, forked] = start_with_copy(original_directory, copy_directory);
        package.expect_result(user, build_anchor_call(&live, [bytes_argument(b"first")]));
        assert_eq!(
            forked
                .post(sign_test_envelope(&derive_test_key(9), 1).bytes())
                .status(),
            201
        );

        let error = package.expect_error(
            user,
            build_anchor_call(&forked, [bytes_argument(b"second")]),
            "witness-fork",
        );
        let proof = bytes_argument(error["report"].to_string().as_bytes());
        let verified =
            package.expect_result(user, json!(["verify", [proof], {"witnessKey": live.key}]));
        assert_eq!(verified["kind"], "misbehaviour");
    }
}

#[test]
fn unwritable_state_directory_is_reported() {
    for package in PACKAGES {
        let [dir, user] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (log, user) = (Witness::start(dir.path(), &[]), user.path());
        fs::write(state_directory_in(user), "not a directory").unwrap();
        let call = build_anchor_call(&log, [bytes_argument(b"invoice")]);
        assert_eq!(package.expect_result(user, call)["remembers"], false);
    }
}

#[test]
fn wrong_witness_key_is_reported_as_witness_invalid() {
    for package in PACKAGES {
        let [dir, user] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let log = Witness::start(dir.path(), &[]);
        let mut call = build_anchor_call(&log, [bytes_argument(b"invoice")]);
        call[2]["witnessKey"] = json!(derive_test_key(5).public_key());
        package.expect_error(user.path(), call, "witness-invalid");
    }
}

#[test]
fn stopped_witness_is_reported_as_witness_unavailable() {
    for package in PACKAGES {
        let [dir, user] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let log = Witness::start(dir.path(), &[]);
        let call = build_anchor_call(&log, [bytes_argument(b"invoice")]);
        log.stop();
        package.expect_error(user.path(), call, "witness-unavailable");
    }
}

#[test]
fn node_package_recovers_after_its_module_aborts_a_call() {
    let dir = tempfile::tempdir().unwrap();
    let log = Witness::start(dir.path(), &[]);
    let mut program = Package::Node.program_command(dir.path(), "survives");
    ProcessOutput::capture(program.args([&log.url, &log.key.to_string()])).assert_exit_status(0);
}
