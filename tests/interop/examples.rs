//! The programs in `examples/`, against a real gate and witness.

use std::{path::PathBuf, process::Command};

use cedulon_core::{
    format::{Hash, Signer},
    scitt::Kind,
};

use crate::support::{
    ProcessOutput, derive_test_key,
    gate::{ServedGate, init_gate},
    repository_path,
    witness::Witness,
    write_key,
};

fn check_example(interpreter: PathBuf, program: &str) {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    init_gate(dir.path(), &witness.append_witness_flags(&[]), &[]);
    let gate = ServedGate::start(dir.path());
    let agent = write_key(dir.path(), "agent.key", 1).public_key();
    let run = |order: &str, amount: &str| {
        ProcessOutput::capture(
            Command::new(&interpreter)
                .arg(repository_path(program))
                .args([order, amount])
                .envs([
                    ("GATE_URL", &gate.service.url),
                    ("WITNESS_URL", &witness.url),
                ])
                .current_dir(dir.path()),
        )
    };

    let paid = run("order-1", "250").assert_exit_status(0).parse_json();
    let id: Hash = paid["entryId"].as_str().unwrap().parse().unwrap();
    let (_, proven) = witness.client().fetch_statement(&id).unwrap();
    let statement = proven.statement.unwrap();
    assert!(matches!(statement.kind(), Kind::ReceiptAnchor(_)));
    assert_eq!(paid["receiptHash"], statement.subject());
    assert_eq!(paid["index"], proven.inclusion.index);
    assert_eq!(proven.issuer, agent);
    let proof = format!("{}.scitt", statement.subject());
    crate::support::run_witness(
        dir.path(),
        ["verify", &proof, "--witness-key", &witness.key.to_string()],
    )
    .assert_exit_status(0);

    // Each order changes the shape of the Merkle tree.
    for order in 2..6 {
        run(&format!("order-{order}"), "1").assert_exit_status(0);
        assert_eq!(
            run("order-1", "250").assert_exit_status(0).parse_json(),
            paid
        );
    }
    run("order-6", "99999")
        .assert_exit_status(1)
        .assert_output_contains("limit-amount");
    std::fs::write(
        witness.data_directory.join("witness.pub"),
        derive_test_key(2).public_key().to_pem(),
    )
    .unwrap();
    run("order-1", "250")
        .assert_exit_status(1)
        .assert_output_contains("not signed by the pinned witness key");
    assert_eq!(gate.close_and_audit()["counts"]["matched"], 5);
}

#[test]
fn python_example_anchors_an_idempotent_payment() {
    check_example(
        repository_path("target/interop/python/bin/python"),
        "examples/python/pay_and_anchor.py",
    );
}

#[test]
fn typescript_example_anchors_an_idempotent_payment() {
    check_example(
        "node".into(),
        "target/interop/typescript/dist/pay-and-anchor.js",
    );
}
