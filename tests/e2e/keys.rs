use std::{fs, os::unix::fs::PermissionsExt};

use cedulon_core::format::{SecretKey, Signer};

use crate::support::run_witness;

#[test]
fn keygen_writes_a_private_file_once() {
    let dir = tempfile::tempdir().unwrap();
    let run = run_witness(dir.path(), ["keygen", "--out", "a.key"]).assert_exit_status(0);
    let path = dir.path().join("a.key");
    let pem = fs::read_to_string(&path).unwrap();
    assert_eq!(
        run.stdout.trim(),
        SecretKey::from_pem(&pem).unwrap().public_key().to_string()
    );
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );

    run_witness(dir.path(), ["keygen", "--out", "a.key"])
        .assert_exit_status(2)
        .assert_output_contains("never overwritten");
    assert_eq!(fs::read_to_string(&path).unwrap(), pem);
}
