//! Detection of stale, truncated and duplicated copies of a gate's data directory.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use cedulon_issuer::{Gate, GateError, GateStateError};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{anchoring::restart_witness, commands::run_command_line, fixture::GateFixture};
use crate::support::{
    ProcessOutput, build_witness_command,
    gate::{ServedGate, build_order_json, init_gate, wait_until},
    state_directory_in,
    witness::Witness,
};

const JOURNAL_PATH: &str = "gate-data/books.journal";

fn assert_serve_fails(dir: &Path) -> ProcessOutput {
    run_command_line(dir, "gate serve --listen 127.0.0.1:0").assert_exit_status(2)
}

fn pay(gate: &ServedGate, key: &str) -> Value {
    let (status, attempt) = gate.call("agent", "/spend", &build_order_json(key, 100));
    assert_eq!(status, 200, "{attempt}");
    attempt
}

fn close_and_anchor(gate: &ServedGate) {
    assert_eq!(gate.call("operator", "/checkpoints", &json!({})).0, 200);
    wait_until(|| gate.get_status()["anchoring"]["waitingEpochs"] == 0);
}

fn copy_recursively(from: &Path, to: &Path) {
    ProcessOutput::capture(Command::new("cp").arg("-a").args([from, to])).assert_exit_status(0);
}

/// Copies the gate in `dir` to a simulated machine with an empty state directory.
pub(super) fn copy_gate_to_new_machine(dir: &Path) -> TempDir {
    let machine = tempfile::tempdir().unwrap();
    copy_recursively(&dir.join("gate-data"), machine.path());
    // The new machine has no directory at the path that this file names.
    let _ = fs::remove_file(machine.path().join("gate-data/state-folder"));
    machine
}

/// Starts a witness, and initializes a gate that uses it.
fn init_gate_with_witness() -> (TempDir, Witness) {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    init_gate(dir.path(), &witness.append_witness_flags(&[]), &[]);
    (dir, witness)
}

#[test]
fn a_stale_or_truncated_journal_pays_no_key_again_within_an_open_epoch() {
    let temp_dir = tempfile::tempdir().unwrap();
    let (dir, books) = (temp_dir.path(), temp_dir.path().join(JOURNAL_PATH));
    init_gate(dir, &[], &[]);
    let gate = ServedGate::start(dir);
    pay(&gate, "a");
    let old = fs::read(&books).unwrap();
    let second = pay(&gate, "b");
    drop(gate);
    let latest = fs::read(&books).unwrap();

    for stale in [
        &old[..],
        &latest[..old.len() + 20],
        &latest[..latest.len() - 20],
    ] {
        fs::write(&books, stale).unwrap();
        let output = assert_serve_fails(dir)
            .assert_output_contains("an old or shortened copy")
            .assert_output_contains("Restore the latest books");
        assert!(!output.stderr.contains("delete") && !output.stderr.contains("remove"));
        assert_eq!(
            fs::read(&books).unwrap(),
            stale,
            "a rejected start must not modify the journal"
        );
    }
    fs::write(&books, latest).unwrap();
    let gate = ServedGate::start(dir);
    assert_eq!(pay(&gate, "b"), second);
    assert_eq!(
        gate.get_status()["budget"]["currencies"]["USD"]["left"],
        "1800"
    );
}

#[test]
fn a_longer_diverged_journal_is_rejected() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    let other_machine = copy_gate_to_new_machine(dir.path());
    for (dir, key) in [(dir.path(), "a"), (other_machine.path(), "b")] {
        let gate = ServedGate::start(dir);
        pay(&gate, key);
        run_command_line(dir, "gate approve newcomer").assert_exit_status(0);
    }
    pay(&ServedGate::start(other_machine.path()), "c");
    fs::copy(
        other_machine.path().join(JOURNAL_PATH),
        dir.path().join(JOURNAL_PATH),
    )
    .unwrap();
    assert_serve_fails(dir.path()).assert_output_contains("an old or shortened copy");
}

#[test]
fn a_stale_journal_pays_nothing_while_the_witness_hangs_at_startup() {
    let (dir, witness) = init_gate_with_witness();
    let old = copy_gate_to_new_machine(dir.path());
    let gate = ServedGate::start(dir.path());
    pay(&gate, "a");
    close_and_anchor(&gate);
    drop(gate);

    witness.service.send_signal("STOP");
    fs::copy(old.path().join(JOURNAL_PATH), dir.path().join(JOURNAL_PATH)).unwrap();
    assert_serve_fails(dir.path()).assert_output_contains("an old or shortened copy");
    let stale = ServedGate::start(old.path());
    let (status, response) = stale.call("agent", "/spend", &build_order_json("a", 100));
    assert_eq!(
        (status, &response["title"]),
        (503, &json!("books-unconfirmed"))
    );
    witness.service.send_signal("CONT");
    stale.service.wait_for_log("has an epoch 1");
}

#[test]
fn newer_anchors_reject_a_stale_journal_without_stored_state_or_a_witness() {
    let (dir, witness) = init_gate_with_witness();
    let old = fs::read(dir.path().join(JOURNAL_PATH)).unwrap();
    close_and_anchor(&ServedGate::start(dir.path()));
    drop(witness);
    let restored = copy_gate_to_new_machine(dir.path());
    fs::write(restored.path().join(JOURNAL_PATH), old).unwrap();
    assert_serve_fails(restored.path())
        .assert_output_contains("an old or shortened copy")
        .assert_output_contains("anchors/");
}

#[test]
fn two_copies_of_one_gate_never_both_spend() {
    let (dir, witness) = init_gate_with_witness();
    let (dir, serve_duplicate) = (
        dir.path(),
        "gate serve --data duplicate --listen 127.0.0.1:0",
    );
    let gate = ServedGate::start(dir);
    copy_recursively(&dir.join("gate-data"), &dir.join("duplicate"));
    run_command_line(dir, serve_duplicate)
        .assert_exit_status(2)
        .assert_output_contains("another process is running a gate with this key");
    pay(&gate, "a");
    close_and_anchor(&gate);
    drop(gate);
    run_command_line(dir, serve_duplicate)
        .assert_exit_status(2)
        .assert_output_contains("an old or shortened copy");
    let issuer = fs::read_to_string(dir.join("duplicate/issuer.pub")).unwrap();
    let history = witness
        .client()
        .fetch_history(&issuer.parse().unwrap(), 0)
        .unwrap();
    assert_eq!((history.epochs.len(), history.evidence.len()), (1, 0));
}

#[test]
fn the_library_starts_no_second_gate_on_the_same_books() {
    let fixture = GateFixture::new(&[]);
    let gate = fixture.start();
    let second = Gate::start(fixture.books.clone(), fixture.build_settings());
    assert!(matches!(
        second,
        Err(GateError::StateFile(GateStateError::InUse(_)))
    ));
    drop(gate);
    fixture.start();
}

#[test]
fn a_moved_gate_requires_its_witness_only_for_the_first_confirmation() {
    let (dir, witness) = init_gate_with_witness();
    let (gate, url) = (ServedGate::start(dir.path()), witness.url.clone());
    let first = pay(&gate, "a");
    close_and_anchor(&gate);
    drop((gate, witness));
    let moved = copy_gate_to_new_machine(dir.path());

    // A start without the witness must not make the books trusted for the next one.
    drop(ServedGate::start(moved.path()));
    let gate = ServedGate::start(moved.path());
    assert!(gate.service.log().contains("has no record of this gate"));
    run_command_line(moved.path(), "gate status")
        .assert_exit_status(0)
        .assert_output_contains("until the witness confirms");
    let request_start = Instant::now();
    assert_eq!(
        gate.call("agent", "/spend", &build_order_json("b", 100)).0,
        503
    );
    assert!(request_start.elapsed() >= Duration::from_secs(5));

    let witness = restart_witness(dir.path(), &url);
    gate.run("resume").assert_exit_status(0);
    wait_until(|| gate.call("agent", "/spend", &build_order_json("b", 100)).0 == 200);
    drop((gate, witness));
    let gate = ServedGate::start(moved.path());
    assert_eq!(pay(&gate, "a"), first);
    pay(&gate, "c");
}

#[test]
fn an_unusable_state_directory_fails_startup_with_a_hint() {
    let temp_dir = tempfile::tempdir().unwrap();
    let dir = temp_dir.path();
    init_gate(dir, &[], &[]);
    fs::write(dir.join("file"), "").unwrap();
    for state_path in ["file/state", "gate-data/state", ""] {
        let mut serve = build_witness_command(dir);
        serve
            .args(["gate", "serve", "--listen", "127.0.0.1:0"])
            .env_clear();
        ProcessOutput::capture(serve.env("WITNESS_STATE", state_path))
            .assert_exit_status(2)
            .assert_output_contains("set WITNESS_STATE");
    }
}

#[test]
fn a_corrupt_or_newer_state_record_is_not_treated_as_missing() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    drop(ServedGate::start(dir.path()));
    let mut gates = fs::read_dir(state_directory_in(dir.path()).join("gate")).unwrap();
    let record_path = gates.next().unwrap().unwrap().path().join("books.json");
    for (text, cause) in [("", "is corrupt"), (r#"{"version": 2}"#, "upgrade")] {
        fs::write(&record_path, text).unwrap();
        assert_serve_fails(dir.path()).assert_output_contains(cause);
    }
}

#[test]
fn a_key_revoked_at_the_witness_stops_spending_after_a_close_or_a_start() {
    for is_detected_at_close in [true, false] {
        let (dir, witness) = init_gate_with_witness();
        let mut gate = ServedGate::start(dir.path());
        pay(&gate, "a");
        let revoke =
            witness.append_witness_flags(&["key", "revoke", "--key", "gate-data/issuer.key"]);
        crate::support::run_witness(dir.path(), revoke).assert_exit_status(0);
        if is_detected_at_close {
            run_command_line(dir.path(), "gate close").assert_exit_status(0);
            wait_until(|| gate.get_status()["anchoring"]["keyRevoked"] == true);
        } else {
            drop(gate);
            gate = ServedGate::start(dir.path());
            wait_until(|| gate.get_status()["anchoring"]["keyRevoked"] == true);
        }
        assert_eq!(
            gate.call("agent", "/spend", &build_order_json("b", 1)).1["title"],
            "key-revoked"
        );
        drop((gate, witness));
        let gate = ServedGate::start(dir.path());
        assert_eq!(
            gate.call("agent", "/spend", &build_order_json("b", 1)).1["title"],
            "key-revoked"
        );
        run_command_line(dir.path(), "gate status").assert_output_contains("revoked");
    }
}

#[test]
fn saved_receipts_and_exports_are_private() {
    let (temp_dir, _witness) = init_gate_with_witness();
    let dir = temp_dir.path();
    let gate = ServedGate::start(dir);
    let end = run_command_line(dir, "gate close --json")
        .assert_exit_status(0)
        .parse_json()["claims"]["endMs"]
        .clone();
    run_command_line(
        dir,
        "gate spend 1 USD example-shop --idempotency-key a --out receipt",
    )
    .assert_exit_status(0);
    close_and_anchor(&gate);
    let export = |name| {
        run_command_line(
            dir,
            &format!("gate export --from {end} --out {name} --extract {name}.extract"),
        )
        .assert_exit_status(0)
    };
    export("served");
    drop(gate);
    export("stopped");
    for name in [
        "receipt",
        "served",
        "served.after",
        "served.extract",
        "stopped",
        "stopped.after",
        "stopped.extract",
    ] {
        let mode = fs::metadata(dir.join(name)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }
}
