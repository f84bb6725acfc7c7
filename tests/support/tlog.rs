//! Helpers for cosigning witnesses and for copies of their data directories.

use std::{
    fs,
    ops::Range,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use cedulon_core::{scitt::Statement, tlog::SignedHead};

use super::{
    ProcessOutput, derive_test_key,
    witness::{Witness, sign_test_envelope},
};

/// Polls until `poll` returns `Some`, and returns the value. Panics after 30 s.
#[track_caller]
pub(crate) fn poll_until_some<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match poll() {
            Some(value) => return value,
            None => assert!(
                start.elapsed() < Duration::from_secs(30),
                "timed out after 30 s waiting for a value"
            ),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Copies the data directory in `from` into the new directory `to`, without its state directory.
pub(crate) fn copy_witness_data(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    ProcessOutput::capture(
        Command::new("cp")
            .arg("-R")
            .arg(from.join("witness-data"))
            .arg(to),
    )
    .assert_exit_status(0);
    remove_state_directory_list(&to.join("witness-data"));
}

/// Removes the list of state directories from the copy `data`, to simulate a machine on which they
/// do not exist.
pub(crate) fn remove_state_directory_list(data: &Path) {
    let _ = fs::remove_file(data.join("state-folder"));
}

impl Witness {
    /// Reads the verifier key from `witness.vkey` or `cosigner.vkey`.
    pub(crate) fn read_vkey(&self, role: &str) -> String {
        let line = fs::read_to_string(self.data_directory.join(format!("{role}.vkey")));
        line.unwrap().trim().into()
    }

    pub(crate) fn get_text(&self, path: &str) -> String {
        String::from_utf8_lossy(self.get(path).body()).into()
    }

    /// Waits until the witness serves a tree head with at least `size` entries, and returns it.
    pub(crate) fn wait_for_tree_head(&self, size: u64) -> SignedHead {
        let get_head = || self.get_text("/checkpoint").parse::<SignedHead>().ok();
        poll_until_some(|| get_head().filter(|head| head.size() >= size))
    }

    pub(crate) fn register(&self, statements: &[Statement]) {
        for result in self.client().register_all(statements).unwrap() {
            result.unwrap();
        }
    }

    pub(crate) fn register_envelopes(&self, numbers: Range<u64>) {
        let signer = derive_test_key(1);
        self.register(&Vec::from_iter(
            numbers.map(|number| sign_test_envelope(&signer, number)),
        ));
    }
}
