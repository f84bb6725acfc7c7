//! scitt-cose and cwt against the real service.

use std::{fs, path::Path, process::Command};

use cedulon_core::{
    format::{Hash, PublicKey, SecretKey, Signer},
    scitt::{ReceiptAnchor, Statement},
};
use p256::pkcs8::{EncodePrivateKey, LineEnding};

use crate::support::{
    ProcessOutput, repository_path,
    witness::{Witness, sign_anchor_chain, sign_test_envelope},
    write_key,
};

fn run_scitt_peers(dir: &Path, args: &[&str]) -> ProcessOutput {
    let python = repository_path("target/interop/python/bin/python");
    ProcessOutput::capture(
        Command::new(python)
            .arg(repository_path("tests/interop/python/scitt_peers.py"))
            .args(args)
            .current_dir(dir),
    )
}

fn scitt_cose_accepts(dir: &Path, receipt: &[u8], entry: Hash) -> bool {
    fs::write(dir.join("receipt"), receipt).unwrap();
    let args = [
        "--receipt",
        "receipt",
        "--receipt-log-pubkey",
        "witness-data/witness.pub",
        "--leaf-entry-hex",
        &entry.to_string(),
        "--json",
    ];
    ProcessOutput::capture(
        Command::new(repository_path("target/interop/python/bin/scitt-cose"))
            .args(args)
            .current_dir(dir),
    )
    .status
        == Some(0)
}

/// Signs two checkpoint anchors, a receipt anchor and a hash envelope with `issuer`.
fn build_statements(issuer: &SecretKey) -> Vec<Statement> {
    let receipt_anchor = ReceiptAnchor::from_hash(Hash::default())
        .sign(issuer)
        .unwrap();
    [
        sign_anchor_chain(issuer, 1, &[1, 2]),
        vec![receipt_anchor, sign_test_envelope(issuer, 0)],
    ]
    .concat()
}

#[test]
fn scitt_cose_verifies_our_receipts() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let witness = Witness::start(dir, &[]);
    let statements = build_statements(&write_key(dir, "issuer", 1));
    for statement in &statements {
        let response = witness.post(statement.bytes());
        assert!(scitt_cose_accepts(dir, response.body(), statement.id()));
    }

    let fetched = witness.get(&format!("/entries/{}", statements[0].id()));
    assert!(scitt_cose_accepts(dir, fetched.body(), statements[0].id()));
    assert!(!scitt_cose_accepts(dir, fetched.body(), statements[1].id()));
}

#[test]
fn cwt_verifies_our_statements() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let issuer = write_key(dir, "issuer", 1);
    let statements = build_statements(&issuer);
    let kid = const_hex::encode(issuer.public_key().kid());
    let verify_with_cwt = |bytes: &[u8]| {
        fs::write(dir.join("statement"), bytes).unwrap();
        run_scitt_peers(dir, &["verify", "statement", "issuer.pub", &kid])
    };
    for statement in &statements {
        assert_eq!(
            verify_with_cwt(statement.bytes())
                .assert_exit_status(0)
                .stdout
                .trim(),
            const_hex::encode(statement.payload())
        );
    }

    let mut forged = statements[0].bytes().to_vec();
    *forged.last_mut().unwrap() ^= 1;
    verify_with_cwt(&forged)
        .assert_exit_status(1)
        .assert_output_contains("VerifyError");
}

#[test]
fn a_statement_that_scitt_cose_built_registers_for_an_enrolled_key() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let ecdsa = p256::ecdsa::SigningKey::from_slice(&[3; 32]).unwrap();
    fs::write(
        dir.join("ES256"),
        ecdsa.to_pkcs8_pem(LineEnding::LF).unwrap(),
    )
    .unwrap();
    let ecdsa = PublicKey::P256(
        ecdsa
            .verifying_key()
            .to_sec1_point(true)
            .as_bytes()
            .try_into()
            .unwrap(),
    );
    let issuers = [
        ("EdDSA", write_key(dir, "EdDSA", 1).public_key()),
        ("ES256", ecdsa),
    ];
    let statements = issuers.map(|(alg, key)| {
        run_scitt_peers(dir, &["build", "statement", alg, &key.to_string(), alg])
            .assert_exit_status(0);
        fs::read(dir.join("statement")).unwrap()
    });
    let witness = Witness::start(dir, &[]);
    assert_eq!(witness.post(&statements[0]).status(), 400);
    witness.stop();

    let policy = issuers
        .map(|(_, key)| format!("[enrolled.\"{key}\"]\ncontent_types = [\"application/json\"]\n"));
    fs::write(dir.join("policy.toml"), policy.concat()).unwrap();
    let witness = Witness::start(dir, &["--policy", "policy.toml"]);
    for statement in statements {
        let response = witness.post(&statement);
        assert_eq!(response.status(), 201);
        assert_eq!(
            Statement::verify(&statement).unwrap().id(),
            Hash::of(&statement)
        );
        assert!(scitt_cose_accepts(
            dir,
            response.body(),
            Hash::of(&statement)
        ));
    }
}
