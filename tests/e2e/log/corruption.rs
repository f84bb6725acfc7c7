//! Corruption and operator errors that have caused other transparency logs to fail.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    sync::{Barrier, Mutex},
    thread,
    time::Instant,
};

use cedulon_core::scitt::{ReceiptVerifier, Statement};
use cedulon_log::{Log, Options, Query, RegistrationError};

use super::{
    assert_still_included, create_options, flip_bit, get_open_error, open_test_log, register_batch,
    sign_envelopes,
};
use crate::support::{
    derive_test_key, run_witness,
    witness::{Witness, sign_anchor_chain},
};

fn flip_in_journal(dir: &Path, statement: &Statement) {
    let journal = dir.join("journal");
    let offset = fs::read(&journal)
        .unwrap()
        .windows(statement.bytes().len())
        .position(|bytes| bytes == statement.bytes());
    flip_bit(&journal, offset.unwrap() + 40);
}

fn remove_derived_files(dir: &Path) {
    fs::remove_dir_all(dir.join("marks")).unwrap();
    fs::remove_dir_all(dir.join("lookup")).unwrap();
    ["index", "head", "witness.pub"]
        .iter()
        .for_each(|name| fs::remove_file(dir.join(name)).unwrap());
}

#[test]
fn a_flipped_journal_bit_is_reported_as_corruption() {
    let dir = tempfile::tempdir().unwrap();
    let (log, statements) = (open_test_log(dir.path()), sign_envelopes(0..3));
    register_batch(&log, &statements);
    flip_in_journal(dir.path(), &statements[2]);
    assert!(
        log.read_transparent_statement(&statements[2].id())
            .unwrap_err()
            .to_string()
            .contains("corrupt at byte")
    );
    assert!(
        log.read_transparent_statement(&statements[1].id())
            .unwrap()
            .is_some()
    );
    drop(log);

    remove_derived_files(dir.path());
    let corrupted = fs::read(dir.path().join("journal")).unwrap();
    assert!(get_open_error(dir.path()).contains("journal: acknowledged data is corrupt at byte"));
    assert_eq!(fs::read(dir.path().join("journal")).unwrap(), corrupted);
}

#[test]
fn a_corrupt_index_rejects_requests_until_it_is_rebuilt() {
    let dir = tempfile::tempdir().unwrap();
    let (log, statements) = (open_test_log(dir.path()), sign_envelopes(0..70));
    let inclusions = register_batch(&log, &statements);
    flip_bit(&dir.path().join("index"), 900);
    assert!(log.read_receipt(&statements[3].id()).is_err());
    assert!(
        matches!(
            log.register(statements[3].bytes()),
            Err(RegistrationError::Failed(_))
        ),
        "the statement must not be logged twice"
    );
    drop(log);
    assert_still_included(&open_test_log(dir.path()), &statements[3], &inclusions[3]);
}

#[test]
fn all_derived_files_are_rebuilt_from_the_journal_and_the_key() {
    let dir = tempfile::tempdir().unwrap();
    let log = open_test_log(dir.path());
    let statements = [
        sign_anchor_chain(&derive_test_key(2), 1, &[1, 2, 3]),
        sign_envelopes(0..30),
    ]
    .concat();
    let inclusions = register_batch(&log, &statements);
    let fork = sign_anchor_chain(&derive_test_key(2), 1, &[1, 9]).remove(1);
    let get_evidence = |log: &Log| {
        log.register(fork.bytes())
            .unwrap_err()
            .to_problem()
            .evidence
            .unwrap()
    };
    let query = Query {
        issuer: Some(fork.iss().clone()),
        subject: None,
    };
    let before = (
        get_evidence(&log),
        log.search(&query, 0).unwrap(),
        log.read_policy().unwrap(),
    );
    drop(log);

    remove_derived_files(dir.path());
    let log = open_test_log(dir.path());
    assert_eq!(
        (
            get_evidence(&log),
            log.search(&query, 0).unwrap(),
            log.read_policy().unwrap()
        ),
        before
    );
    statements
        .iter()
        .zip(&inclusions)
        .for_each(|(statement, inclusion)| assert_still_included(&log, statement, inclusion));
    assert_eq!(
        fs::read_to_string(dir.path().join("witness.pub")).unwrap(),
        log.key().to_pem()
    );
    drop(log);

    fs::write(dir.path().join("marks/db"), [0x55; 4096]).unwrap();
    assert_eq!(get_evidence(&open_test_log(dir.path())), before.0);
}

#[test]
fn a_journal_restored_from_a_stale_backup_signs_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (log, journal) = (open_test_log(dir.path()), dir.path().join("journal"));
    register_batch(&log, &sign_envelopes(0..2));
    let backup = fs::read(&journal).unwrap();
    register_batch(&log, &sign_envelopes(2..3));
    drop(log);
    fs::write(&journal, backup).unwrap();
    assert!(get_open_error(dir.path()).contains("only 3 of the 4 entries"));
}

#[test]
fn a_key_never_serves_a_second_log() {
    let [first, second, third] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    drop((open_test_log(first.path()), open_test_log(second.path())));
    let copy_key =
        |to: &Path| fs::copy(first.path().join("witness.key"), to.join("witness.key")).unwrap();
    copy_key(second.path());
    assert!(get_open_error(second.path()).contains("this log belongs to the key"));
    copy_key(third.path());
    assert!(get_open_error(third.path()).contains("key but no log"));
    fs::write(third.path().join("journal"), "").unwrap();
    assert!(get_open_error(third.path()).contains("not a journal"));

    let renamed = Log::open(
        first.path(),
        Options {
            origin: Some("example.com/other".into()),
            ..create_options(first.path())
        },
    );
    assert!(
        renamed
            .err()
            .unwrap()
            .to_string()
            .contains("an origin never changes")
    );
    fs::remove_file(first.path().join("witness.key")).unwrap();
    assert!(get_open_error(first.path()).contains("witness.key is missing"));
}

#[test]
fn a_second_sequencer_is_rejected() {
    let dir = tempfile::tempdir().unwrap();
    let first = Witness::start(dir.path(), &[]);
    run_witness(dir.path(), ["serve", "--listen", "127.0.0.1:0"])
        .assert_exit_status(2)
        .assert_output_contains("witness-data: another process is using this data directory");
    first.client().register(&sign_envelopes(0..1)[0]).unwrap();
    first.stop();
}

#[test]
fn concurrent_opens_initialise_the_log_once() {
    let (dir, start) = (tempfile::tempdir().unwrap(), Barrier::new(8));
    let opened: Vec<_> = thread::scope(|scope| {
        let starter = || {
            start.wait();
            Log::open(dir.path(), create_options(dir.path())).ok()
        };
        [(); 8]
            .map(|()| scope.spawn(starter))
            .into_iter()
            .filter_map(|starter| starter.join().unwrap())
            .collect()
    });
    assert_eq!(opened.len(), 1);
    let (key, root) = (
        opened[0].key(),
        opened[0].read_head().unwrap().tree().root(),
    );
    drop(opened);
    let log = open_test_log(dir.path());
    assert_eq!(
        (log.key(), log.read_head().unwrap().tree().root()),
        (key, root)
    );
}

#[test]
fn a_proof_never_mixes_two_sizes() {
    let dir = tempfile::tempdir().unwrap();
    let (log, statements) = (open_test_log(dir.path()), sign_envelopes(0..200));
    register_batch(&log, &statements[..1]);
    let sizes_proven = Mutex::new(BTreeSet::new());
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for batch in statements.chunks(3) {
                register_batch(&log, batch);
                // Every size is proven at least once, and the next commit races with more proofs.
                let start = Instant::now();
                while !sizes_proven.lock().unwrap().contains(&log.size()) {
                    assert!(start.elapsed().as_secs() < 30);
                    thread::yield_now();
                }
            }
        });
        let mut verifier = ReceiptVerifier::new(log.key());
        while !writer.is_finished() {
            let latest = statements[log.size() as usize - 2].id();
            let receipt = log.read_receipt(&latest).unwrap().unwrap();
            let inclusion = verifier.verify_inclusion(&receipt, &latest).unwrap();
            sizes_proven
                .lock()
                .unwrap()
                .insert(inclusion.tree.tree_size);
        }
    });
    assert!(sizes_proven.into_inner().unwrap().len() >= 67);
}

#[test]
fn proofs_at_tile_boundary_sizes_survive_a_reopen() {
    let dir = tempfile::tempdir().unwrap();
    let log = open_test_log(dir.path());
    let policy = Statement::verify(&log.read_policy().unwrap()).unwrap();
    let mut registered = vec![(policy.clone(), register_batch(&log, &[policy]).remove(0))];
    assert_eq!(registered[0].1.tree.tree_size, 1);
    drop(log);
    for size in [2, 15, 16, 17, 63, 64, 65, 255, 256, 257] {
        let log = open_test_log(dir.path());
        let mut statements = sign_envelopes(log.size()..size);
        let inclusion = register_batch(&log, &statements).pop().unwrap();
        assert_eq!(inclusion.tree.tree_size, size);
        registered.push((statements.pop().unwrap(), inclusion));
        registered
            .iter()
            .for_each(|(statement, inclusion)| assert_still_included(&log, statement, inclusion));
    }
    let (log, [(_, old), (_, new)]) = (open_test_log(dir.path()), [&registered[2], &registered[8]]);
    let receipt = log.prove_consistency(15, 255).unwrap().unwrap();
    assert_eq!(
        ReceiptVerifier::new(log.key())
            .verify_consistency(&receipt, 15, old.tree.root)
            .unwrap(),
        new.tree
    );
}

#[test]
fn a_start_from_the_index_equals_a_start_from_the_journal() {
    let dir = tempfile::tempdir().unwrap();
    let statements = [
        sign_anchor_chain(&derive_test_key(2), 1, &[1]),
        sign_envelopes(0..200),
    ]
    .concat();
    let log = open_test_log(dir.path());
    let inclusions: Vec<_> = statements
        .chunks(7)
        .flat_map(|batch| register_batch(&log, batch))
        .collect();
    register_batch(&log, &sign_anchor_chain(&derive_test_key(2), 1, &[1, 2]));
    // A key event also records the index up to which the lookup keys are complete.
    register_batch(
        &log,
        &[Statement::sign_revocation(&derive_test_key(3)).unwrap()],
    );
    drop(log);

    // Corruption before the rechecked entries is detected only when that entry is read.
    flip_in_journal(dir.path(), &statements[5]);
    let log = Log::open(
        dir.path(),
        Options {
            rechecked_entries: 32,
            ..create_options(dir.path())
        },
    )
    .unwrap();
    assert!(log.read_transparent_statement(&statements[5].id()).is_err());
    statements
        .iter()
        .zip(&inclusions)
        .for_each(|(statement, inclusion)| assert_still_included(&log, statement, inclusion));
    let query = Query {
        subject: Some(statements[20].subject().into()),
        issuer: None,
    };
    assert_eq!(log.search(&query, 0).unwrap().entries[0].index, 21);
    assert!(matches!(
        log.register(sign_anchor_chain(&derive_test_key(2), 1, &[9])[0].bytes()),
        Err(RegistrationError::Fork { .. })
    ));
}

#[test]
fn a_new_log_does_not_overwrite_existing_files() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("marks")).unwrap();
    fs::write(dir.path().join("marks/grades.csv"), "mine").unwrap();
    assert!(get_open_error(dir.path()).contains("an entry named marks"));
    fs::remove_file(dir.path().join(".lock")).unwrap();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}
