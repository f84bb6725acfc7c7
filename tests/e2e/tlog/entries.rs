//! Entries that a witness should have rejected, and tiles that do not match its signed tree head.

use std::fs;

use cedulon_core::{
    format::{Hash, Signer, cbor::Value, cose},
    scitt::{EpochClaim, Fork, Policy, Statement, TransparentStatement, content_type},
};
use serde_json::json;

use super::{
    assert_misbehaviour,
    dishonest::{MockLogServer, ORIGIN, build_log, create_secret_key, derive_public_key},
    run_monitor, run_verify,
};
use crate::support::{
    derive_test_key, read_json,
    witness::{Witness, sign_anchor_chain, sign_checkpoint_chain, sign_test_envelope},
};

#[test]
fn the_monitor_detects_each_inadmissible_entry() {
    let (dir, server, issuer) = (
        tempfile::tempdir().unwrap(),
        MockLogServer::start(),
        derive_test_key(1),
    );
    let dir = dir.path();
    let chain = sign_anchor_chain(&issuer, 1, &[1, 2, 3, 4, 5]);
    let fourth = *chain[3].epoch_claim().unwrap();
    let bytes = |statement: &Statement| statement.bytes().to_vec();
    let claim = |claim: EpochClaim| bytes(&claim.sign(&issuer).unwrap());
    let mut forged = bytes(&sign_test_envelope(&issuer, 0));
    *forged.last_mut().unwrap() ^= 1;
    let text = |signer| {
        Statement::sign("text/plain", "note", b"hi".into(), &derive_test_key(signer)).unwrap()
    };
    let succession = |old, new| {
        Statement::sign_succession(&derive_test_key(old), &derive_test_key(new)).unwrap()
    };
    let fork = Fork::prove(
        issuer.public_key(),
        chain[0].bytes(),
        sign_anchor_chain(&issuer, 1, &[9])[0].bytes(),
    )
    .unwrap();
    let false_evidence = Statement::sign(
        content_type::EVIDENCE,
        "x",
        fork.bytes().into(),
        &create_secret_key(),
    );
    let policy = |toml: &str, index| {
        Policy::from_toml(toml)
            .unwrap()
            .to_statement(index, ORIGIN, &create_secret_key())
            .unwrap()
    };
    let format_enrolment = |signer| {
        format!(
            "[enrolled.\"{}\"]\ncontent_types = [\"text/plain\"]",
            derive_test_key(signer).public_key()
        )
    };
    let honest = [
        &chain[..3],
        &[
            policy(&format_enrolment(5), 4),
            text(5),
            policy(&format_enrolment(6), 6),
            succession(2, 3),
            Statement::sign_revocation(&derive_test_key(2)).unwrap(),
            fork.to_evidence(&create_secret_key()).unwrap(),
        ],
    ];
    let honest = build_log(&honest.concat());
    server.publish(&honest, &create_secret_key());
    run_monitor(dir, &server.url, derive_public_key(), &["--state", "state"]).assert_exit_status(0);
    let state = fs::read(dir.join("state")).unwrap();

    for (reason, self_contained, entry) in [
        ("signature does not verify", true, forged),
        ("cbor-", true, b"junk".into()),
        (
            "not in the canonical encoding",
            true,
            TransparentStatement::parse(text(6).bytes())
                .unwrap()
                .with_receipt(b""),
        ),
        (
            "exceeds 1048576 bytes",
            true,
            bytes(
                &Statement::sign("text/plain", "", vec![0; 1 << 20], &derive_test_key(6)).unwrap(),
            ),
        ),
        ("false evidence", true, bytes(&false_evidence.unwrap())),
        (
            "equivocation: it contradicts epoch 2",
            true,
            bytes(&sign_anchor_chain(&issuer, 1, &[1, 9])[1]),
        ),
        (
            "equivocation: it contradicts epoch 3",
            true,
            claim(EpochClaim {
                prev: Some(Hash::default()),
                ..fourth
            }),
        ),
        (
            "prefix deletion",
            true,
            bytes(&sign_anchor_chain(&issuer, 4, &[4])[0]),
        ),
        (
            "before the end of the previous epoch",
            true,
            claim(EpochClaim {
                start_ms: 1,
                ..fourth
            }),
        ),
        (
            "endMs must be after startMs",
            true,
            claim(EpochClaim {
                end_ms: fourth.start_ms,
                ..fourth
            }),
        ),
        (
            "this key is revoked",
            true,
            bytes(&sign_test_envelope(&derive_test_key(2), 0)),
        ),
        ("already succeeds another", true, bytes(&succession(4, 3))),
        ("register epoch 4 first", false, bytes(&chain[4])),
        (
            "genesis checkpoint first",
            false,
            bytes(&sign_anchor_chain(&derive_test_key(7), 1, &[1, 2])[1]),
        ),
        (
            "ahead of the clock",
            false,
            claim(EpochClaim {
                end_ms: 1 << 50,
                ..fourth
            }),
        ),
        (
            "does not enrol it",
            false,
            bytes(&Statement::sign("text/plain", "later", vec![], &derive_test_key(5)).unwrap()),
        ),
        (
            "only the witness writes",
            false,
            bytes(&fork.to_evidence(&derive_test_key(6)).unwrap()),
        ),
        (
            "only the witness writes",
            false,
            bytes(
                &Policy::default()
                    .to_statement(10, ORIGIN, &derive_test_key(6))
                    .unwrap(),
            ),
        ),
        (
            "only by rotation",
            false,
            bytes(&Statement::sign_revocation(&create_secret_key()).unwrap()),
        ),
    ] {
        server.publish(
            &[&honest[..], &[entry, bytes(&text(6))]].concat(),
            &create_secret_key(),
        );
        let initial_run = run_monitor(dir, &server.url, derive_public_key(), &["--json"]);
        let misbehaviour = assert_misbehaviour(
            dir,
            initial_run,
            derive_public_key(),
            "bad-entry",
            self_contained,
        );
        let detail = misbehaviour["detail"].as_str().unwrap();
        assert!(
            detail.starts_with("Entry 10 ") && detail.contains(reason),
            "{detail}"
        );
        let resumed = run_monitor(dir, &server.url, derive_public_key(), &["--state", "state"]);
        resumed.assert_exit_status(1).assert_output_contains(detail);
        assert_eq!(fs::read(dir.join("state")).unwrap(), state);
    }
}

#[test]
fn the_monitor_accepts_a_restated_old_epoch() {
    let (dir, server, issuer) = (
        tempfile::tempdir().unwrap(),
        MockLogServer::start(),
        derive_test_key(1),
    );
    let enrolled = format!(
        "[enrolled.\"{}\"]\ncontent_types = [\"{}\"]",
        issuer.public_key(),
        content_type::WHOLE_CHECKPOINT
    );
    let policy =
        Policy::from_toml(&enrolled)
            .unwrap()
            .to_statement(1, ORIGIN, &create_secret_key());
    let books = sign_checkpoint_chain(&issuer, 1, &[7; 300]);
    let sign_full_checkpoint = |index: usize| {
        let (hash, bytes) = (books[index].hash().to_string(), books[index].bytes().into());
        Statement::sign(content_type::WHOLE_CHECKPOINT, &hash, bytes, &issuer).unwrap()
    };
    let log = [
        vec![policy.unwrap()],
        sign_anchor_chain(&issuer, 1, &[7; 300]),
        [290, 5, 299, 0].map(sign_full_checkpoint).into(),
    ];
    server.publish(&build_log(&log.concat()), &create_secret_key());
    run_monitor(dir.path(), &server.url, derive_public_key(), &[])
        .assert_exit_status(0)
        .assert_output_contains("306 entries");
}

#[test]
fn a_modified_tile_is_detected_without_a_self_contained_proof() {
    let (dir, server) = (tempfile::tempdir().unwrap(), MockLogServer::start());
    let signer = derive_test_key(1);
    let log = build_log(&Vec::from_iter(
        (1..260).map(|number| sign_test_envelope(&signer, number)),
    ));
    let run = || run_monitor(dir.path(), &server.url, derive_public_key(), &["--json"]);
    for path in ["statements/000", "entries/000", "0/001.p/4", "1/000.p/1"] {
        server.publish(&log, &create_secret_key());
        server.flip_last_bit(&format!("tile/{path}"));
        assert_misbehaviour(dir.path(), run(), derive_public_key(), "bad-tiles", false);
    }

    // A cache serves another tree, with or without an invalid entry, under the authentic head.
    let root = server.publish(&log[..3], &create_secret_key());
    let head = cedulon_core::tlog::SignedHead::sign(ORIGIN, 3, root, &create_secret_key()).unwrap();
    for other in [log[5].clone(), b"junk".into()] {
        server.publish(
            &[log[0].clone(), other, log[2].clone()],
            &create_secret_key(),
        );
        server.set_response("checkpoint", 200, head.to_string().as_bytes());
        assert_misbehaviour(dir.path(), run(), derive_public_key(), "bad-tiles", false);
    }
}

#[test]
fn an_edited_misbehaviour_proof_proves_nothing_new() {
    let (dir, server) = (tempfile::tempdir().unwrap(), MockLogServer::start());
    let dir = dir.path();
    let chain = sign_anchor_chain(&derive_test_key(1), 1, &[1, 2]);
    let conflicting = sign_anchor_chain(&derive_test_key(1), 1, &[9]);
    server.publish(
        &build_log(&[chain, conflicting].concat()),
        &create_secret_key(),
    );
    let misbehaviour = assert_misbehaviour(
        dir,
        run_monitor(dir, &server.url, derive_public_key(), &["--json"]),
        derive_public_key(),
        "bad-entry",
        true,
    );
    let path = misbehaviour["proof"].as_str().unwrap();
    run_verify(dir, path, derive_test_key(9).public_key(), &[])
        .assert_exit_status(1)
        .assert_output_contains("this witness key");

    let proof = read_json(&dir.join(path));
    for (member, value, expected_error) in [
        ("/entry/index", json!(2), "does not support"),
        (
            "/entry/statement",
            proof["earlier"]["statement"].clone(),
            "does not support",
        ),
        (
            "/earlier/statement",
            proof["entry"]["statement"].clone(),
            "does not support",
        ),
        ("/earlier", proof["entry"].clone(), "does not support"),
        ("/earlier", json!(null), "cannot be verified offline"),
        ("/version", json!(2), "newer release"),
    ] {
        let mut edited = proof.clone();
        *edited.pointer_mut(member).unwrap() = value;
        fs::write(dir.join("edited"), edited.to_string()).unwrap();
        run_verify(dir, "edited", derive_public_key(), &[])
            .assert_exit_status(1)
            .assert_output_contains(expected_error);
    }
    let mut false_reason_proof = proof;
    false_reason_proof["reason"] = "it stole the money".into();
    fs::write(dir.join("edited"), false_reason_proof.to_string()).unwrap();
    assert!(
        !run_verify(dir, "edited", derive_public_key(), &[])
            .assert_exit_status(0)
            .stdout
            .contains("stole")
    );
}

#[test]
fn a_receipts_root_requires_a_version_2_policy() {
    let (dir, issuer) = (tempfile::tempdir().unwrap(), derive_test_key(1));
    let (dir, chain) = (dir.path(), sign_anchor_chain(&issuer, 1, &[1, 2, 3]));
    let sign_with_root = |index: usize| {
        let claim = chain[index].epoch_claim().unwrap();
        claim
            .sign_with_root(Some(Hash::default()), &issuer)
            .unwrap()
    };
    let log = Witness::start(dir, &[]);
    let version = |log: &Witness| {
        Policy::parse_version(&Statement::parse(log.get("/policy").body()).unwrap()).unwrap()
    };
    log.register(&chain[..1]);
    assert_eq!(version(&log), 1);
    // The first entry that contains a receipts root is the evidence of a fork.
    let other = *sign_anchor_chain(&issuer, 1, &[9])[0]
        .epoch_claim()
        .unwrap();
    let fork = other
        .sign_with_root(Some(Hash::default()), &issuer)
        .unwrap();
    assert_eq!(
        (log.post(fork.bytes()).status().as_u16(), version(&log)),
        (409, 2)
    );
    log.register(&[sign_with_root(1)]);
    log.stop();
    fs::write(dir.join("policy"), "max_statement_bytes = 9000").unwrap();
    let log = Witness::start(dir, &["--policy", "policy"]);
    log.register(&[sign_with_root(2)]);
    assert_eq!((log.wait_for_tree_head(1).size(), version(&log)), (7, 2));
    for _ in 0..2 {
        run_monitor(dir, &log.url, log.key, &["--state", "state"]).assert_exit_status(0);
    }
    assert_eq!(read_json(&dir.join("state"))["version"], 2);

    let server = MockLogServer::start();
    server.publish(&build_log(&[sign_with_root(0)]), &create_secret_key());
    let run = run_monitor(dir, &server.url, derive_public_key(), &["--json"])
        .assert_output_contains("needs version 2");
    assert_misbehaviour(dir, run, derive_public_key(), "bad-entry", false);
}

#[test]
fn the_monitor_detects_a_named_issuer_statement_with_an_unenrolled_key() {
    let (dir, server, name) = (
        tempfile::tempdir().unwrap(),
        MockLogServer::start(),
        "did:web:bakery.example",
    );
    let policy = format!(
        "[enrolled.\"{name}\"]\nkeys = [\"{}\"]",
        derive_test_key(1).public_key()
    );
    let policy = Policy::from_toml(&policy)
        .unwrap()
        .to_statement(1, ORIGIN, &create_secret_key());
    let claims = Value::from_labelled([(1, name.into()), (2, "batch".into())]);
    let header = Value::from_labelled([(1, (-8i64).into()), (4, vec![0].into()), (15, claims)]);
    let mut log = build_log(&[policy.unwrap()]);
    let mut check = |signer| {
        log.push(cose::sign_tagged(&header, Vec::new(), &derive_test_key(signer)).unwrap());
        server.publish(&log, &create_secret_key());
        run_monitor(dir.path(), &server.url, derive_public_key(), &["--json"])
    };
    check(1).assert_exit_status(0);
    assert_misbehaviour(
        dir.path(),
        check(2).assert_output_contains("does not verify"),
        derive_public_key(),
        "bad-entry",
        false,
    );
}
