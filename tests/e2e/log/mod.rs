mod admission;
mod contract;
mod copies;
mod corruption;
mod crashes;
mod derived_files;
mod flood;
mod http;
mod issuers;
mod key_events;
mod known_keys;
mod operations;
mod pages;
mod policy_versions;
mod replacement;
mod stale_confirmations;
mod streams;

use std::{fs, path::Path};

use cedulon_core::scitt::{Inclusion, ReceiptVerifier, Statement};
use cedulon_log::{Log, Options};
use cedulon_storage::state::StateDirectory;

use crate::support::{derive_test_key, state_directory_in, witness::sign_test_envelope};

/// Returns the default options, for the storage backend that the suite runs against.
fn create_options(dir: &Path) -> Options {
    // A data directory inside a temporary directory shares its state with the commands that run
    // there.
    let state_root = dir
        .parent()
        .filter(|parent| *parent != std::env::temp_dir());
    let state_root = state_root.unwrap_or(env!("CARGO_TARGET_TMPDIR").as_ref());
    Options {
        state: Some(StateDirectory::new(state_directory_in(state_root))),
        // A small segment size makes small logs create and merge segments.
        segment_entries: 16,
        database: crate::support::postgres::create_test_database_url(dir),
        ..Options::default()
    }
}

fn open_test_log(dir: &Path) -> Log {
    Log::open(dir, create_options(dir)).unwrap()
}

fn get_open_error(dir: &Path) -> String {
    Log::open(dir, create_options(dir))
        .err()
        .expect("opening the log should fail")
        .to_string()
}

fn flip_bit(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 4;
    fs::write(path, bytes).unwrap();
}

fn sign_envelopes(numbers: std::ops::Range<u64>) -> Vec<Statement> {
    let signer = derive_test_key(1);
    numbers
        .map(|number| sign_test_envelope(&signer, number))
        .collect()
}

/// Registers `statements` in one batch, and checks each receipt.
fn register_batch(log: &Log, statements: &[Statement]) -> Vec<Inclusion> {
    let outcomes = log.register_all(&statements.iter().map(Statement::bytes).collect::<Vec<_>>());
    let mut verifier = ReceiptVerifier::new(log.key());
    let pairs = outcomes.into_iter().zip(statements);
    pairs
        .map(|(outcome, statement)| {
            verifier
                .verify_inclusion(&outcome.unwrap().receipt, &statement.id())
                .unwrap()
        })
        .collect()
}

/// Asserts that `log` contains `statement` at the index of `previous`, in a tree that is consistent
/// with the tree of `previous`.
#[track_caller]
fn assert_still_included(log: &Log, statement: &Statement, previous: &Inclusion) {
    let mut verifier = ReceiptVerifier::new(log.key());
    let receipt = log
        .read_receipt(&statement.id())
        .unwrap()
        .expect("an acknowledged entry is lost");
    let current = verifier
        .verify_inclusion(&receipt, &statement.id())
        .unwrap();
    assert_eq!(current.index, previous.index);
    let root = match log
        .prove_consistency(previous.tree.tree_size, current.tree.tree_size)
        .unwrap()
    {
        Some(receipt) => {
            verifier
                .verify_consistency(&receipt, previous.tree.tree_size, previous.tree.root)
                .unwrap()
                .root
        }
        None => previous.tree.root,
    };
    assert_eq!(root, current.tree.root);
}
