//! Stale or duplicate copies of a log never sign, with the default flags.

use std::{fs, path::Path, process::Command};

use cedulon_core::{
    format::{Hash, SecretKey, Signer, merkle::Frontier},
    scitt::{Inclusion, ReceiptVerifier, SignedTree, TreeHead, wire},
};
use cedulon_log::{Log, LogError, Options, rotate_key};
use cedulon_storage::state::StateDirectory;

use super::{create_options, open_test_log, register_batch, sign_envelopes};
use crate::support::{
    ProcessOutput, build_witness_command, derive_test_key, run_witness, state_directory_in,
    tlog::copy_witness_data,
    witness::{Witness, sign_test_envelope},
};

const SERVE_ARGUMENTS: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];
const FORK_MESSAGE: &str = "Continuing would fork the log";

fn run_serve(dir: &Path, flags: &[&str]) -> ProcessOutput {
    run_witness(dir, [&SERVE_ARGUMENTS[..], flags].concat())
}

/// Copies `dir/witness-data` to `dir/name`.
fn create_snapshot(dir: &Path, name: &str) {
    let copy = ["-a", "witness-data", name];
    ProcessOutput::capture(Command::new("cp").args(copy).current_dir(dir)).assert_exit_status(0);
}

/// Registers envelope `number`, and returns the signed tree head of its receipt.
fn register_for_tree_head(service: &Witness, number: u64) -> SignedTree {
    let statement = sign_test_envelope(&derive_test_key(1), number);
    let receipt = service.post(statement.bytes()).into_body();
    let inclusion = ReceiptVerifier::new(service.key).verify_inclusion(&receipt, &statement.id());
    SignedTree::from_receipt(&receipt, &inclusion.unwrap().tree, &service.key).unwrap()
}

/// Returns a tree head over one fabricated entry, signed by `signer`.
fn forge_tree_head(signer: &dyn Signer) -> SignedTree {
    let (id, mut frontier) = (Hash::of(b"made up"), Frontier::default());
    frontier.push(cedulon_core::format::merkle::leaf_hash(&id.0), |_, _| {});
    let head = TreeHead::sign(frontier.to_tree(), 0, "thief.example", signer).unwrap();
    let (receipt, key) = (head.inclusion_receipt(0, Vec::new()), signer.public_key());
    let Inclusion { tree, .. } = ReceiptVerifier::new(key)
        .verify_inclusion(&receipt, &id)
        .unwrap();
    SignedTree::from_receipt(&receipt, &tree, &key).unwrap()
}

fn post_tree_head(service: &Witness, head: &[u8]) -> u16 {
    let response = service.request("POST", "/tree-head", &[("content-type", wire::COSE)], head);
    response.status().as_u16()
}

#[track_caller]
fn assert_halted(service: &Witness) {
    let history = format!(
        "/issuers/{}/history?nonce=00",
        derive_test_key(1).public_key()
    );
    let reads = ["/checkpoint", "/healthz", "/policy", &history].map(|path| service.get(path));
    let write = service.post(sign_test_envelope(&derive_test_key(1), 999).bytes());
    for response in reads.into_iter().chain([write]) {
        assert_eq!(response.status(), 503);
        assert!(!response.headers().contains_key("retry-after"));
        assert!(String::from_utf8_lossy(response.body()).contains("Halted"));
    }
}

#[test]
fn a_stale_copy_is_rejected_until_its_journal_is_current() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    Witness::start(dir, &[]).stop();
    create_snapshot(dir, "yesterday");
    // The witness is killed, so only the state that it wrote before its response persists.
    register_for_tree_head(&Witness::start(dir, &[]), 0);

    let key_before = fs::read(dir.join("yesterday/witness.key")).unwrap();
    for command in [&SERVE_ARGUMENTS[..], &["key", "rotate"]] {
        run_witness(dir, [command, &["--data", "yesterday"]].concat())
            .assert_exit_status(2)
            .assert_output_contains("it shows 2 entries, and the log has 1")
            .assert_output_contains(FORK_MESSAGE);
    }
    assert_eq!(
        fs::read(dir.join("yesterday/witness.key")).unwrap(),
        key_before
    );

    fs::copy(
        dir.join("witness-data/journal"),
        dir.join("yesterday/journal"),
    )
    .unwrap();
    let repaired = Witness::start(dir, &["--data", "yesterday"]);
    assert_eq!(register_for_tree_head(&repaired, 1).size(), 3);
    assert!(!repaired.service.log().contains("has no stored tree head"));
}

#[test]
fn the_library_rejects_a_stale_or_duplicate_copy() {
    let temporary = tempfile::tempdir().unwrap();
    let [data, copy] = ["witness-data", "copy"].map(|name| temporary.path().join(name));
    drop(open_test_log(&data));
    create_snapshot(temporary.path(), "copy");
    let log = open_test_log(&data);
    let open_copy = || Log::open(&copy, create_options(&copy)).err().unwrap();
    assert!(matches!(open_copy(), LogError::AlreadyRunning(_)));
    register_batch(&log, &sign_envelopes(0..1));
    drop(log);
    assert!(matches!(open_copy(), LogError::Stale(_)));
    let rotated = rotate_key(&copy, &create_options(&copy), &[]);
    assert!(matches!(rotated, Err(LogError::Stale(_))));
}

#[test]
fn a_duplicate_copy_is_rejected_even_with_another_environment() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let first = Witness::start(dir, &[]);
    create_snapshot(dir, "twin");
    let mut manual_command = build_witness_command(dir);
    manual_command
        .env_remove("WITNESS_STATE")
        .env("HOME", dir.join("home"));
    ProcessOutput::capture(
        manual_command
            .args(SERVE_ARGUMENTS)
            .args(["--data", "twin"]),
    )
    .assert_exit_status(2)
    .assert_output_contains("another copy of this log is running");
    run_witness(dir, ["key", "rotate", "--data", "twin"])
        .assert_exit_status(2)
        .assert_output_contains("another copy");
    register_for_tree_head(&first, 0);
}

#[test]
fn a_copy_from_before_a_rotation_is_stale() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    Witness::start(dir, &[]).stop();
    create_snapshot(dir, "before");
    run_witness(dir, ["key", "rotate"]).assert_exit_status(0);
    run_serve(dir, &["--data", "before"])
        .assert_exit_status(2)
        .assert_output_contains(FORK_MESSAGE);

    create_snapshot(dir, "after");
    let service = Witness::start(dir, &[]);
    assert!(!service.service.log().contains("has no stored tree head"));
    register_for_tree_head(&service, 0);
    service.stop();
    run_serve(dir, &["--data", "after"])
        .assert_exit_status(2)
        .assert_output_contains(FORK_MESSAGE);
}

#[test]
fn a_restore_requires_proof_that_the_backup_is_current() {
    let [temporary, other_machine] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let dir = temporary.path();
    let (backup, key) = (dir.join("backup"), dir.join("witness-data/witness.key"));
    let restore = |machine: &Path, flags: &[&str]| {
        let mut restore = build_witness_command(machine);
        restore.arg("restore").arg(&backup).arg("--key").arg(&key);
        ProcessOutput::capture(restore.args(["--data", "restored"]).args(flags))
    };
    let service = Witness::start(dir, &[]);
    run_witness(dir, ["backup", "--out", "backup"]).assert_exit_status(0);
    register_for_tree_head(&service, 0);
    service.stop();
    for flags in [&[][..], &["--assume-complete"]] {
        restore(dir, flags)
            .assert_exit_status(2)
            .assert_output_contains(FORK_MESSAGE);
    }
    run_witness(dir, ["backup", "--out", "backup"]).assert_exit_status(0);
    restore(dir, &[]).assert_exit_status(0);

    restore(other_machine.path(), &[])
        .assert_exit_status(0)
        .assert_output_contains("--assume-complete");
    restore(other_machine.path(), &["--assume-complete"]).assert_exit_status(0);
}

#[test]
fn a_stale_copy_halts_permanently_after_receiving_a_later_head() {
    let temporary = tempfile::tempdir().unwrap();
    let (dir, machine) = (temporary.path(), temporary.path().join("machine"));
    let service = Witness::start(dir, &[]);
    let early = register_for_tree_head(&service, 0);
    copy_witness_data(dir, &machine);
    let late = register_for_tree_head(&service, 1);
    service.stop();
    create_snapshot(&machine, "pristine");

    let stale = Witness::start(&machine, &[]);
    assert!(stale.service.log().contains("has no stored tree head"));
    let mut altered = late.bytes().to_vec();
    *altered.last_mut().unwrap() ^= 1;
    let policy = stale.get("/policy").into_body();
    for invalid_head in [
        forge_tree_head(&derive_test_key(5)).bytes(),
        &altered,
        &policy,
        b"junk",
    ] {
        assert_eq!(post_tree_head(&stale, invalid_head), 400);
    }
    assert_eq!(post_tree_head(&stale, early.bytes()), 204);
    assert_eq!(stale.get("/healthz").status(), 200);
    assert_eq!(post_tree_head(&stale, late.bytes()), 409);
    assert_halted(&stale);
    drop(stale);
    for data in ["witness-data", "pristine"] {
        run_serve(&machine, &["--data", data])
            .assert_exit_status(2)
            .assert_output_contains("was shown");
    }

    let journal = "witness-data/journal";
    fs::copy(dir.join(journal), machine.join(journal)).unwrap();
    assert_eq!(
        register_for_tree_head(&Witness::start(&machine, &[]), 2).size(),
        4
    );
}

#[test]
fn a_rotation_after_key_theft_must_disown_the_forged_head() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    Witness::start(dir, &[]).stop();
    create_snapshot(dir, "old");
    let service = Witness::start(dir, &[]);
    let own = register_for_tree_head(&service, 0);
    let stolen = fs::read_to_string(service.data_directory.join("witness.key")).unwrap();
    let forged_head = forge_tree_head(&SecretKey::from_pem(&stolen).unwrap());
    assert_eq!(post_tree_head(&service, forged_head.bytes()), 409);
    assert_halted(&service);
    service.stop();

    let (forged_root, own) = (forged_head.root().to_string(), own.root().to_string());
    let rotate = |flags: &[&str]| run_witness(dir, [&["key", "rotate"], flags].concat());
    rotate(&[])
        .assert_exit_status(2)
        .assert_output_contains(&format!("--disown {forged_root}"));
    rotate(&["--disown", &own])
        .assert_exit_status(2)
        .assert_output_contains("was shown");
    // The witness's own head cannot be disowned.
    rotate(&["--data", "old", "--disown", &forged_root, "--disown", &own])
        .assert_exit_status(2)
        .assert_output_contains(FORK_MESSAGE);
    rotate(&["--disown", &forged_root]).assert_exit_status(0);

    let service = Witness::start(dir, &[]);
    assert_eq!(post_tree_head(&service, forged_head.bytes()), 400);
    assert_eq!(register_for_tree_head(&service, 1).size(), 4);
}

#[test]
fn a_witness_without_a_usable_state_directory_requires_a_tree_head_file() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    fs::write(dir.join("file"), "").unwrap();
    let with_state = |state: &str| {
        let mut command = build_witness_command(dir);
        command.env("WITNESS_STATE", state);
        command
    };
    for state in ["file/state", "witness-data/state"] {
        for flags in [&[][..], &["--tree-head", "witness-data/inside.head"]] {
            ProcessOutput::capture(with_state(state).args(SERVE_ARGUMENTS).args(flags))
                .assert_exit_status(2)
                .assert_output_contains("set WITNESS_STATE");
        }
    }
    let flags = ["--tree-head", "outside.head"];
    let service = Witness::start_with_command(with_state("file/state"), dir, &flags);
    create_snapshot(dir, "old");
    register_for_tree_head(&service, 0);
    service.stop();
    ProcessOutput::capture(
        with_state("file/state")
            .args(SERVE_ARGUMENTS)
            .args(flags)
            .args(["--data", "old"]),
    )
    .assert_exit_status(2)
    .assert_output_contains(FORK_MESSAGE);
}

#[test]
fn a_corrupt_or_newer_stored_head_prevents_startup() {
    let temporary = tempfile::tempdir().unwrap();
    let (dir, data) = (temporary.path(), temporary.path().join("witness-data"));
    let key = open_test_log(&data).key();
    let state = StateDirectory::new(state_directory_in(dir));
    let file = state
        .ensure_dir(cedulon_storage::state::StateRole::Witness, &key)
        .unwrap()
        .join("head-0");
    let text = fs::read_to_string(&file).unwrap();
    for (changed, cause) in [
        (text.replace("version 1", "version 2"), "version 2"),
        (text[..30].into(), "not a tree head"),
    ] {
        fs::write(&file, changed).unwrap();
        run_serve(dir, &[])
            .assert_exit_status(2)
            .assert_output_contains("head-0")
            .assert_output_contains(cause);
    }
    // The `--tree-head` file may have a BOM and CRLF line endings.
    fs::write(&file, &text).unwrap();
    let saved = dir.join("saved.head");
    fs::write(&saved, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    let with_file = || Options {
        tree_head_file: Some(saved.clone()),
        ..create_options(&data)
    };
    drop(Log::open(&data, with_file()).unwrap());
    fs::File::create(&saved).unwrap().set_len(2 << 30).unwrap();
    let message = Log::open(&data, with_file()).err().unwrap().to_string();
    assert!(message.contains("larger than the limit"), "{message}");
}

#[test]
fn a_stale_copy_does_not_start_with_another_state_directory() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    Witness::start(dir, &[]).stop();
    create_snapshot(dir, "old");
    let serve_old_copy = || {
        let mut serve = build_witness_command(dir);
        serve
            .env("WITNESS_STATE", "other-state")
            .args(SERVE_ARGUMENTS);
        ProcessOutput::capture(serve.args(["--data", "old"])).assert_exit_status(2)
    };
    let original = Witness::start(dir, &[]);
    // The copy is not stale yet, so only the original's lock rejects it.
    serve_old_copy();
    register_for_tree_head(&original, 0);
    original.stop();
    serve_old_copy().assert_output_contains(FORK_MESSAGE);
}
