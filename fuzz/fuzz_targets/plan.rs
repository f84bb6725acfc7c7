//! An audit plan. The plan is only opened, so no request is sent to its URLs.
#![no_main]

use std::{fs, sync::LazyLock};

use cedulon_core::format::{SecretKey, Signer};
use cedulon_witness::audit::Plan;
use tempfile::TempDir;

/// A directory with the only key file that a plan can reference.
static PLAN_DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| {
    let (directory, key) = (TempDir::new().unwrap(), SecretKey::from_seed([1; 32]));
    fs::write(directory.path().join("key.pub"), key.public_key().to_pem()).unwrap();
    directory
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Without a slash, or an escape that could encode one, the plan's paths stay in that directory.
    if !bytes.iter().any(|byte| b"/\\".contains(byte)) {
        let path = PLAN_DIRECTORY.path().join("audit.toml");
        fs::write(&path, bytes).unwrap();
        let _ = Plan::open(&path).map_err(|error| error.to_string());
    }
});
