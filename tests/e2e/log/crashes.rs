//! Every entry with a receipt survives a crash.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use cedulon_core::{
    format::{Hash, SecretKey, Signer},
    scitt::{Inclusion, ReceiptVerifier, Statement},
};
use cedulon_log::{Log, LogError, Options, RegistrationError};
use cedulon_storage::journal::SimulatedDisk;

use super::{assert_still_included, create_options, open_test_log, register_batch, sign_envelopes};
use crate::support::{
    derive_test_key,
    tlog::poll_until_some,
    witness::{Witness, sign_anchor_chain, sign_test_envelope},
};

fn open_on_disk(dir: &Path, disk: &Arc<SimulatedDisk>) -> Result<Log, LogError> {
    Log::open(
        dir,
        Options {
            journal_backend: Some(disk.clone()),
            // Makes startup resume from the index and the marks, as it does for a large log.
            rechecked_entries: 0,
            ..create_options(dir)
        },
    )
}

/// Registers `batches` until the disk fails, and returns the acknowledged statements.
fn register_until_failure(log: &Log, batches: &[Vec<Statement>]) -> Vec<(Statement, Inclusion)> {
    let mut verifier = ReceiptVerifier::new(log.key());
    let mut durable = Vec::new();
    for batch in batches {
        let outcomes = log.register_all(&batch.iter().map(Statement::bytes).collect::<Vec<_>>());
        for (statement, outcome) in batch.iter().zip(outcomes) {
            match outcome {
                Ok(registered) => durable.push((
                    statement.clone(),
                    verifier
                        .verify_inclusion(&registered.receipt, &statement.id())
                        .unwrap(),
                )),
                Err(rejection) => {
                    assert!(
                        matches!(rejection, RegistrationError::Failed(_))
                            && log.halt_reason().is_some()
                    )
                }
            }
        }
    }
    durable
}

#[test]
fn an_io_failure_at_any_step_followed_by_power_loss_loses_no_receipt() {
    let batches = [
        sign_anchor_chain(&derive_test_key(2), 1, &[1, 2]),
        sign_envelopes(0..150),
        sign_anchor_chain(&derive_test_key(3), 1, &[1]),
    ];
    // The number of receipts issued before each failure.
    let mut counts = BTreeSet::new();
    for step in 0.. {
        let mut reached_the_end = false;
        for seed in [0, 4, 7] {
            let (dir, disk) = (
                tempfile::tempdir().unwrap(),
                Arc::new(SimulatedDisk::default()),
            );
            disk.fail_after(step);
            let durable = open_on_disk(dir.path(), &disk)
                .map(|log| register_until_failure(&log, &batches))
                .unwrap_or_default();
            counts.insert(durable.len());
            reached_the_end = !disk.has_failed();
            // The derived files are not synced, so a power loss may truncate them too.
            for (name, retained_length) in [
                ("index", 5000),
                ("lookup/0-64", 900),
                ("head", 20),
                ("marks/db", 200),
            ]
            .into_iter()
            .filter(|_| seed == 4)
            {
                let _ = fs::File::options()
                    .write(true)
                    .open(dir.path().join(name))
                    .and_then(|file| file.set_len(retained_length.min(file.metadata()?.len())));
            }

            let log = open_on_disk(dir.path(), &disk.after_power_cut(seed))
                .unwrap_or_else(|error| panic!("step {step}: {error}"));
            durable.iter().for_each(|(statement, inclusion)| {
                assert_still_included(&log, statement, inclusion)
            });
            assert_eq!(register_until_failure(&log, &batches).len(), 153);
            assert_eq!(log.size(), 154, "a retry must not log anything twice");
        }
        if reached_the_end {
            assert!(step >= 9, "each batch has three steps");
            assert_eq!(counts, [0, 2, 152, 153].into());
            break;
        }
    }
}

#[test]
fn pages_cached_after_a_failed_sync_are_written_again_before_they_are_signed() {
    let (dir, disk) = (
        tempfile::tempdir().unwrap(),
        Arc::new(SimulatedDisk::default()),
    );
    let log = open_on_disk(dir.path(), &disk).unwrap();
    disk.fail_after(1);
    assert!(register_until_failure(&log, &[sign_envelopes(0..3)]).is_empty());
    drop(log);

    let restarted = disk.after_restart();
    let log = open_on_disk(dir.path(), &restarted).unwrap();
    assert_eq!(log.size(), 4);
    let durable = register_until_failure(&log, &[sign_envelopes(0..3)]);
    assert_eq!(durable.len(), 3);
    drop(log);
    let log = open_on_disk(dir.path(), &restarted.after_power_cut(0)).unwrap();
    durable
        .iter()
        .for_each(|(statement, inclusion)| assert_still_included(&log, statement, inclusion));
}

#[test]
fn an_uncertain_write_stops_writing_but_not_reading() {
    let (dir, disk) = (
        tempfile::tempdir().unwrap(),
        Arc::new(SimulatedDisk::default()),
    );
    let log = open_on_disk(dir.path(), &disk).unwrap();
    let durable = register_until_failure(&log, &[sign_envelopes(0..1)]);
    disk.fail_after(0);
    assert!(register_until_failure(&log, &[sign_envelopes(1..2)]).is_empty());
    disk.fail_after(u64::MAX);
    assert!(register_until_failure(&log, &[sign_envelopes(1..3)]).is_empty());
    assert_eq!(log.size(), 2);
    assert_still_included(&log, &durable[0].0, &durable[0].1);
}

#[test]
fn after_a_panic_of_the_sequencer_healthz_is_503() {
    let dir = tempfile::tempdir().unwrap();
    let log = Arc::new(open_test_log(dir.path()));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let running = witness_api::witness::serve(log.clone(), listener).unwrap();
    let check_health = || {
        ureq::get(format!("{}/healthz", running.url()))
            .call()
            .map(drop)
    };
    assert!(check_health().is_ok());
    log.submit(&[sign_envelopes(0..1)[0].bytes()], |_| {
        panic!("injected panic")
    });
    let error = poll_until_some(|| check_health().err());
    assert!(matches!(error, ureq::Error::StatusCode(503)));
    let error = log.register(sign_envelopes(1..2)[0].bytes()).unwrap_err();
    assert_eq!(error.to_problem().title, "Halted");
}

#[test]
fn a_torn_tail_is_truncated() {
    let dir = tempfile::tempdir().unwrap();
    let statements = sign_envelopes(0..3);
    let inclusions = register_batch(&open_test_log(dir.path()), &statements);
    let path = dir.path().join("journal");
    let intact = fs::read(&path).unwrap();
    fs::File::options()
        .append(true)
        .open(&path)
        .unwrap()
        .write_all(&intact[32..132])
        .unwrap();
    assert_still_included(&open_test_log(dir.path()), &statements[2], &inclusions[2]);
    assert_eq!(fs::read(&path).unwrap(), intact);
}

#[test]
fn kill_9_under_load_loses_no_receipt() {
    run_kill_9_rounds(4);
}

#[test]
#[ignore = "takes minutes; the full check runs it by name"]
fn two_hundred_rounds_of_kill_9_lose_no_receipt() {
    run_kill_9_rounds(200);
}

/// Derives the key of one writer in one round from `number`.
fn derive_writer_key(number: usize) -> SecretKey {
    SecretKey::from_seed(Hash::of(&number.to_le_bytes()).0)
}

fn run_kill_9_rounds(round_count: usize) {
    let dir = tempfile::tempdir().unwrap();
    let mut durable = Vec::new();
    for round in 0..round_count {
        let witness = Witness::start(dir.path(), &[]);
        let response_count = AtomicUsize::new(0);
        thread::scope(|scope| {
            let (url, witness_key, response_count) = (
                format!("{}/entries", witness.url),
                witness.key,
                &response_count,
            );
            let writers = (0..6).map(|writer| {
                let (url, signer) = (url.clone(), derive_writer_key(6 * round + writer));
                scope.spawn(move || {
                    let (agent, mut verifier) = (ureq::agent(), ReceiptVerifier::new(witness_key));
                    let statements = sign_anchor_chain(&signer, 1, &[0; 2])
                        .into_iter()
                        .chain((0..10_000).map(|number| sign_test_envelope(&signer, number)));
                    let register = |statement: Statement| {
                        let mut response = agent
                            .post(&url)
                            .content_type("application/cose")
                            .send(statement.bytes())
                            .ok()?;
                        let inclusion = verifier
                            .verify_inclusion(
                                &response.body_mut().read_to_vec().ok()?,
                                &statement.id(),
                            )
                            .unwrap();
                        response_count.fetch_add(1, Relaxed);
                        Some((statement, inclusion))
                    };
                    statements.map_while(register).collect::<Vec<_>>()
                })
            });
            let writers: Vec<_> = writers.collect();
            while response_count.load(Relaxed) < 8 + round * 7 % 23
                && !writers.iter().all(|writer| writer.is_finished())
            {
                thread::sleep(Duration::from_millis(1));
            }
            drop(witness);
            durable.extend(
                writers
                    .into_iter()
                    .flat_map(|writer| writer.join().unwrap()),
            );
        });
    }
    crate::support::run_witness(dir.path(), ["fsck"]).assert_exit_status(0);
    let log = open_test_log(&dir.path().join("witness-data"));
    assert!(durable.len() >= 8 * round_count);
    durable
        .iter()
        .for_each(|(statement, inclusion)| assert_still_included(&log, statement, inclusion));
    let (anchor, _) = durable
        .iter()
        .find(|(statement, _)| statement.epoch_claim().is_some())
        .unwrap();
    let signer = (0..6 * round_count)
        .map(derive_writer_key)
        .find(|signer| signer.public_key() == *anchor.issuer())
        .unwrap();
    assert!(
        matches!(
            log.register(sign_anchor_chain(&signer, 1, &[1])[0].bytes()),
            Err(RegistrationError::Fork { .. })
        ),
        "checkpoint streams must survive the crashes"
    );
}
