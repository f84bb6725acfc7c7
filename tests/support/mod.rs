//! Helpers shared by the test suites and benchmarks.
#![allow(dead_code, reason = "each suite uses a subset of the helpers")]

pub(crate) mod books;
pub(crate) mod chain;
pub(crate) mod gate;
pub(crate) mod http;
pub(crate) mod paying;
pub(crate) mod postgres;
pub(crate) mod tlog;
pub(crate) mod tls;
pub(crate) mod witness;
pub(crate) mod x402;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use cedulon_core::format::{SecretKey, Signer};

/// Returns a command that runs the `witness` binary in `dir`.
pub(crate) fn build_witness_command(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_witness"));
    command
        .current_dir(dir)
        .env("WITNESS_STATE", state_directory_in(dir))
        .env_remove("WITNESS_URL")
        .env_remove("WITNESS_KEY");
    command
}

/// Returns the state directory of the commands that run in `dir`.
pub(crate) fn state_directory_in(dir: &Path) -> PathBuf {
    dir.join(".witness-state")
}

/// Runs `witness` with `args` in `dir`, and waits for it to exit.
pub(crate) fn run_witness<S: AsRef<std::ffi::OsStr>>(
    dir: &Path,
    args: impl IntoIterator<Item = S>,
) -> ProcessOutput {
    ProcessOutput::capture(build_witness_command(dir).args(args))
}

/// The exit status and output of a finished process.
#[derive(Debug)]
pub(crate) struct ProcessOutput {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl ProcessOutput {
    pub(crate) fn capture(command: &mut Command) -> Self {
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let decode = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: decode(&output.stdout),
            stderr: decode(&output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn assert_exit_status(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "\nstdout: {}\nstderr: {}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that stdout or stderr contains `text`.
    #[track_caller]
    pub(crate) fn assert_output_contains(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "{text:?} not found in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn parse_json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Returns a deterministic test key whose seed bytes all equal `number`.
pub(crate) fn derive_test_key(number: u8) -> SecretKey {
    SecretKey::from_seed([number; 32])
}

/// Writes test key `number` to `dir/name`, and its public key to `dir/name.pub`.
pub(crate) fn write_key(dir: &Path, name: &str, number: u8) -> SecretKey {
    let key = derive_test_key(number);
    std::fs::write(dir.join(name), key.to_pem()).unwrap();
    std::fs::write(dir.join(format!("{name}.pub")), key.public_key().to_pem()).unwrap();
    key
}

/// Asserts that no file under `path` contains any of `secrets`.
pub(crate) fn assert_no_file_contains(path: &Path, secrets: &[&str]) {
    if path.is_dir() {
        return std::fs::read_dir(path)
            .unwrap()
            .for_each(|entry| assert_no_file_contains(&entry.unwrap().path(), secrets));
    }
    let text = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
    for secret in secrets {
        assert!(
            !text.contains(secret),
            "{} contains {secret:?}",
            path.display()
        );
    }
}

/// Resolves `path` relative to the repository root.
pub(crate) fn repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Resolves `path` in the `shared` directory next to the repository. Panics if it does not exist.
pub(crate) fn shared_path(path: &str) -> PathBuf {
    let path = repository_path("../shared").join(path);
    path.canonicalize()
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

pub(crate) fn read_json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}
