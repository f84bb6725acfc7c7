//! Successions, revocations, and the rotation of the witness's own key.

use std::fs;

use cedulon_core::{
    format::{PublicKey, SecretKey, Signer},
    scitt::{ReceiptVerifier, Statement, content_type},
};
use cedulon_log::{Log, rotate_key};

use super::{create_options, open_test_log, register_batch, sign_envelopes};
use crate::support::{
    derive_test_key, run_witness,
    witness::{Witness, sign_anchor_chain, sign_test_envelope},
    write_key,
};

#[test]
fn a_revoked_predecessor_cannot_register_new_statements() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let (service, old_signer, new_signer) = (
        Witness::start(dir, &[]),
        write_key(dir, "old", 1),
        write_key(dir, "new", 2),
    );
    let (client, chain) = (service.client(), sign_anchor_chain(&old_signer, 1, &[1, 2]));
    let run = |args: &[&str]| run_witness(dir, service.append_witness_flags(args));
    client.register(&chain[0]).unwrap();
    run(&["key", "succeed", "--key", "old", "--new-key", "new"]).assert_exit_status(0);
    run(&["key", "revoke", "--key", "old"]).assert_exit_status(0);

    assert_eq!(
        client
            .fetch_history(&new_signer.public_key(), 0)
            .unwrap()
            .predecessor,
        Some(old_signer.public_key())
    );
    run(&["history", "old.pub"])
        .assert_exit_status(0)
        .assert_output_contains("revoked")
        .assert_output_contains(&new_signer.public_key().to_string());
    for later in [&chain[1], &sign_test_envelope(&old_signer, 0)] {
        assert!(
            client
                .register(later)
                .unwrap_err()
                .to_string()
                .contains("this key is revoked")
        );
    }
    assert_eq!(
        client.register(&chain[0]).unwrap().inclusion.index,
        1,
        "an entry registered before the revocation remains valid"
    );
    run(&["key", "succeed", "--key", "new", "--new-key", "old"]).assert_exit_status(1);
    client
        .register(&sign_anchor_chain(&new_signer, 1, &[1])[0])
        .unwrap();
}

#[test]
fn successions_form_one_chain_signed_by_both_keys() {
    let dir = tempfile::tempdir().unwrap();
    let log = open_test_log(dir.path());
    let succession = |old, new| {
        Statement::sign_succession(&derive_test_key(old), &derive_test_key(new)).unwrap()
    };
    let offered = [
        succession(1, 2),
        succession(1, 3),
        succession(3, 2),
        succession(2, 1),
        succession(2, 3),
    ];
    let outcomes = log.register_all(&offered.each_ref().map(Statement::bytes));
    assert_eq!(
        outcomes.iter().map(Result::is_ok).collect::<Vec<_>>(),
        [true, false, false, false, true]
    );

    let replayed_consent = Statement::sign(
        content_type::SUCCESSION,
        offered[0].subject(),
        offered[0].payload().to_vec(),
        &derive_test_key(4),
    );
    assert!(replayed_consent.is_err());
    let witness_secret =
        SecretKey::from_pem(&fs::read_to_string(dir.path().join("witness.key")).unwrap()).unwrap();
    assert!(
        log.register(
            Statement::sign_succession(&witness_secret, &derive_test_key(5))
                .unwrap()
                .bytes()
        )
        .is_err()
    );
}

#[test]
fn a_rotation_preserves_existing_receipts() {
    let temporary = tempfile::tempdir().unwrap();
    let (dir, data) = (temporary.path(), temporary.path().join("witness-data"));
    let (log, statement) = (open_test_log(&data), sign_envelopes(0..1).remove(0));
    let (old_key, before) = (
        log.key(),
        register_batch(&log, std::slice::from_ref(&statement)).remove(0),
    );
    let old_receipt = log.read_receipt(&statement.id()).unwrap().unwrap();
    drop(log);
    let old_file = fs::read(data.join("witness.key")).unwrap();
    let new_key = rotate_key(&data, &create_options(&data), &[]).unwrap()[1];

    // Simulate a crash before the rotation renamed the new key file.
    fs::rename(data.join("witness.key"), data.join("witness.key.next")).unwrap();
    fs::write(data.join("witness.key"), &old_file).unwrap();
    let service = Witness::start(dir, &[]);
    assert_eq!(service.key, new_key);
    ReceiptVerifier::new(old_key)
        .verify_inclusion(&old_receipt, &statement.id())
        .unwrap();
    assert_eq!(
        service
            .client()
            .verify_consistency(2, before.tree.root, 3)
            .unwrap()
            .origin,
        before.tree.origin
    );
    assert_eq!(
        service
            .client()
            .fetch_history(&new_key, 0)
            .unwrap()
            .predecessor,
        Some(old_key)
    );
    let keys =
        cedulon_core::format::cbor::Value::array([&new_key, &old_key].map(PublicKey::to_cose_key));
    assert_eq!(
        *service.get("/.well-known/scitt-keys").body(),
        keys.encode()
    );
    service.stop();

    fs::write(data.join("witness.key"), old_file).unwrap();
    assert!(
        Log::open(&data, create_options(&data))
            .err()
            .unwrap()
            .to_string()
            .contains("belongs to the key")
    );
}
