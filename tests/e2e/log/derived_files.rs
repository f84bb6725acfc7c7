//! Derived files that are corrupt, or come from a diverged copy of the log.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use cedulon_core::{
    format::{Hash, SecretKey},
    scitt::{Statement, Violation},
};
use cedulon_log::{Log, Options, RegistrationError};

use super::{create_options, register_batch, sign_envelopes};
use crate::support::{
    ProcessOutput, derive_test_key, run_witness,
    witness::{sign_anchor_chain, sign_test_envelope},
};

/// Opens the log with a short replay, so that the start depends on the index file.
fn open_log(data: &Path) -> Log {
    let options = Options {
        rechecked_entries: 32,
        ..create_options(data)
    };
    Log::open(data, options).unwrap()
}

fn replace_path(source: &Path, target: &Path) {
    ProcessOutput::capture(Command::new("rm").arg("-rf").arg(target)).assert_exit_status(0);
    ProcessOutput::capture(Command::new("cp").arg("-R").arg(source).arg(target))
        .assert_exit_status(0);
}

/// Creates two copies of one log under `root`, each with its own state directory, and returns their
/// data directories. Only the first has a genesis of key 2 and a revocation of key 3.
fn create_diverged_copies(root: &Path) -> [PathBuf; 2] {
    let [original, diverged] = ["original", "diverged"].map(|name| {
        fs::create_dir(root.join(name)).unwrap();
        root.join(name).join("witness-data")
    });
    drop(open_log(&original));
    replace_path(&original, &diverged);
    crate::support::tlog::remove_state_directory_list(&diverged);
    let revoke = |key_number| Statement::sign_revocation(&derive_test_key(key_number)).unwrap();
    for (data, first_statements) in [
        (
            &original,
            [
                sign_anchor_chain(&derive_test_key(2), 1, &[1]).remove(0),
                revoke(3),
            ],
        ),
        (
            &diverged,
            [sign_test_envelope(&derive_test_key(4), 0), revoke(4)],
        ),
    ] {
        let log = open_log(data);
        register_batch(&log, &first_statements);
        for batch in sign_envelopes(0..200).chunks(25) {
            register_batch(&log, batch);
        }
        register_batch(&log, &[revoke(5)]);
    }
    [original, diverged]
}

#[track_caller]
fn assert_rules_are_enforced(data: &Path) {
    let log = open_log(data);
    let second_genesis = log.register(sign_anchor_chain(&derive_test_key(2), 1, &[9])[0].bytes());
    assert!(matches!(
        second_genesis,
        Err(RegistrationError::Fork { .. })
    ));
    let revoked = log.register(sign_test_envelope(&derive_test_key(3), 0).bytes());
    assert!(matches!(
        revoked,
        Err(RegistrationError::Rejected(Violation::KeyEvent(..)))
    ));
}

fn assert_diverged_files_are_rebuilt(names: &[&str]) {
    let root = tempfile::tempdir().unwrap();
    let [original, diverged] = create_diverged_copies(root.path());
    for name in names {
        replace_path(&diverged.join(name), &original.join(name));
    }
    let run_fsck = || run_witness(original.parent().unwrap(), ["fsck", "--json"]);
    assert_eq!(
        run_fsck().assert_exit_status(1).parse_json()["fault"]["rebuildable"],
        true
    );
    assert_rules_are_enforced(&original);
    run_fsck().assert_exit_status(0);
}

#[test]
fn lookup_segments_of_a_diverged_copy_are_rebuilt() {
    assert_diverged_files_are_rebuilt(&["lookup"]);
}

#[test]
fn marks_of_a_diverged_copy_are_rebuilt() {
    assert_diverged_files_are_rebuilt(&["marks"]);
}

#[test]
fn an_index_of_a_diverged_copy_is_rebuilt() {
    assert_diverged_files_are_rebuilt(&["index"]);
}

#[test]
fn indexes_of_a_diverged_copy_that_agree_with_each_other_are_rebuilt() {
    assert_diverged_files_are_rebuilt(&["index", "lookup", "marks"]);
}

#[test]
fn a_corrupt_marks_database_is_rebuilt() {
    let root = tempfile::tempdir().unwrap();
    let [original, data] = create_diverged_copies(root.path());
    let intact = fs::read(original.join("marks/db")).unwrap();
    let used_length = intact.iter().rposition(|byte| *byte != 0).unwrap();
    let mut rng = fastrand::Rng::with_seed(24);
    for round in 0..24 {
        let mut bytes = intact.clone();
        let offset = rng.usize(..used_length);
        match round % 4 {
            0 => bytes[offset] ^= 1 << rng.u8(..8),
            1 => bytes.truncate(offset),
            2 => bytes[offset..used_length.min(offset + 64)].fill(0),
            _ => rng.fill(&mut bytes[offset..used_length.min(offset + 64)]),
        }
        replace_path(&original, &data);
        fs::remove_dir_all(crate::support::state_directory_in(data.parent().unwrap())).unwrap();
        fs::write(data.join("marks/db"), bytes).unwrap();
        assert_rules_are_enforced(&data);
    }
}

#[test]
fn corruption_in_an_old_part_of_a_large_marks_database_loses_no_revocation() {
    let root = tempfile::tempdir().unwrap();
    let data = root.path().join("witness-data");
    let keys = Vec::from_iter(
        (0..6000u64).map(|seed| SecretKey::from_seed(Hash::of(&seed.to_le_bytes()).0)),
    );
    let open_large_log = || {
        let options = Options {
            segment_entries: 4096,
            ..create_options(&data)
        };
        Log::open(&data, options).unwrap()
    };
    for chunk in keys.chunks(3000) {
        let revocations = chunk
            .iter()
            .map(|key| Statement::sign_revocation(key).unwrap());
        register_batch(&open_large_log(), &Vec::from_iter(revocations));
    }
    // This start saves sled's snapshot, so that the next reads old pages only on demand.
    drop(open_large_log());
    let path = data.join("marks/db");
    let mut bytes = fs::read(&path).unwrap();
    for byte in bytes.iter_mut().skip(1000).step_by(20_000) {
        *byte ^= 1;
    }
    fs::write(&path, bytes).unwrap();
    let statements = Vec::from_iter(
        keys.iter()
            .map(|key| sign_test_envelope(key, 0).bytes().to_vec()),
    );
    for result in open_large_log().register_all(&statements) {
        assert!(matches!(
            result,
            Err(RegistrationError::Rejected(Violation::KeyEvent(..)))
        ));
    }
}
