//! One anchor per epoch proves the inclusion of each receipt in that epoch.

use std::{fs, path::Path};

use cedulon_core::{
    format::{Hash, Signer},
    scitt::{EpochClaim, Statement},
};

use crate::support::{
    ProcessOutput,
    books::{AuditCase, issuer_secret_key},
    run_witness,
    witness::{Witness, sign_checkpoint_chain},
};

fn run_command(dir: &Path, arguments: &str) -> ProcessOutput {
    run_witness(dir, arguments.split(' '))
}

fn run_verify(dir: &Path, file: &str, issuer: &str) -> ProcessOutput {
    run_command(
        dir,
        &format!("verify {file} --witness-key witness-data/witness.pub --issuer-key {issuer}"),
    )
}

#[test]
fn an_issuer_without_a_gate_proves_a_receipt_from_its_books() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, log, case) = (
        dir.path(),
        Witness::start(dir.path(), &[]),
        AuditCase::honest(),
    );
    fs::write(dir.join("issuer.key"), issuer_secret_key().to_pem()).unwrap();
    let write = |name: &str, receipts: &[usize]| {
        let receipts = receipts.iter().map(|index| case.receipts[*index].bytes());
        let objects = receipts.chain(case.checkpoints.iter().map(|checkpoint| checkpoint.bytes()));
        fs::write(dir.join(name), Vec::from_iter(objects).concat()).unwrap();
    };
    // One receipt of the first epoch is missing when that epoch is anchored.
    write("partial", &[5, 4, 3, 2, 1]);
    write("books", &[0, 1, 2, 3, 4, 5]);
    run_witness(
        dir,
        log.append_witness_flags(&[
            "anchor",
            "partial",
            "--key",
            "issuer.key",
            "--out",
            "anchors",
        ]),
    )
    .assert_exit_status(0);

    let prove = |index: usize, books: &str| {
        let nonce = &case.receipts[index].claims().nonce;
        run_command(
            dir,
            &format!("prove {nonce} {books} --anchors anchors --out proof-{index}"),
        )
    };
    prove(3, "books").assert_exit_status(0);
    run_verify(
        dir,
        "proof-3",
        &issuer_secret_key().public_key().to_string(),
    )
    .assert_exit_status(0)
    .assert_output_contains("1.03 USD");
    prove(0, "partial")
        .assert_exit_status(2)
        .assert_output_contains("no receipt with this nonce");
    prove(1, "partial")
        .assert_exit_status(2)
        .assert_output_contains("all of that epoch's receipts");
    prove(1, "books")
        .assert_exit_status(2)
        .assert_output_contains("epoch 1 was anchored without the root");
}

#[test]
fn a_second_receipts_root_for_an_epoch_is_equivocation() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, log) = (dir.path(), Witness::start(dir.path(), &[]));
    let chain = sign_checkpoint_chain(&issuer_secret_key(), 1, &[1, 2, 3, 4]);
    let anchor = |index: usize, root: Option<u8>| -> Statement {
        let claim = EpochClaim::from_checkpoint(&chain[index]).unwrap();
        claim
            .sign_with_root(root.map(|byte| Hash([byte; 32])), &issuer_secret_key())
            .unwrap()
    };
    for (index, root, status) in [
        (0, None, 201),
        (0, Some(1), 400),
        (1, Some(1), 201),
        (2, Some(1), 201),
        (3, Some(1), 201),
        (1, None, 201),
        (1, Some(1), 201),
        (1, Some(2), 409),
        (3, Some(2), 409),
    ] {
        assert_eq!(
            log.post(anchor(index, root).bytes()).status(),
            status,
            "{index} {root:?}"
        );
    }
    let key = issuer_secret_key().public_key().to_string();
    let history = run_witness(dir, log.append_witness_flags(&["history", &key, "--json"]))
        .assert_exit_status(1)
        .parse_json();
    let accused = history["evidence"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(accused.map(|fork| fork["held"]["epoch"].clone())),
        [2, 4]
    );
    run_witness(dir, log.append_witness_flags(&["history", &key]))
        .assert_output_contains("commit to different receipts");
    run_command(
        dir,
        &format!("monitor {} --witness-key {}", log.url, log.key),
    )
    .assert_exit_status(0);
}
