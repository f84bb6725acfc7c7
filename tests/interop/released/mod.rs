//! Everything that a release stored still opens, complete, and accepts new writes.

mod every_release;
mod second_release;

use std::{fs, path::Path, process::Command};

use tempfile::TempDir;

use crate::support::{ProcessOutput, run_witness, shared_path, state_directory_in};

const WITNESS_URL: &str = "http://127.0.0.1:27101";
const WITNESS_KEY: &str = "--witness-key witness-data/witness.pub";

/// An archive of the files that one release wrote, and the values that it contains.
struct Release {
    commit: &'static str,
    entry_count: u64,
    proof_count: usize,
    disclosed_amount: &'static str,
    /// The flags that repeat the anchor in `committed`.
    commit_flags: &'static str,
}

const FIRST_RELEASE: Release = Release {
    commit: "3d6fd8a",
    entry_count: 612,
    proof_count: 12,
    disclosed_amount: "0.52 USD",
    commit_flags: "--commit --with-claims",
};

const SECOND_RELEASE: Release = Release {
    commit: "6ab713f",
    entry_count: 621,
    proof_count: 18,
    disclosed_amount: "0.23 USD",
    commit_flags: "--commit",
};

impl Release {
    /// Extracts the archive. Its state directory, if any, becomes that of the test's commands.
    fn unpack(&self) -> TempDir {
        let directory = tempfile::tempdir().unwrap();
        let archive = shared_path(&format!("released/{}.tar.gz", self.commit));
        let mut tar = Command::new("tar");
        tar.current_dir(directory.path())
            .args(["--no-same-owner", "-xzf"]);
        ProcessOutput::capture(tar.arg(archive)).assert_exit_status(0);
        let released_state = directory.path().join("state/witness");
        if released_state.exists() {
            fs::rename(released_state, state_directory_in(directory.path())).unwrap();
        }
        directory
    }
}

/// Runs `witness` in `directory` with space-separated `arguments`.
fn run_command(directory: &Path, arguments: &str) -> ProcessOutput {
    run_witness(directory, arguments.split(' '))
}
