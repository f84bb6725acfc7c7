//! A monitor of a real witness over time: growth, alerts, a restore from backup, and a rotation.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use cedulon_core::{
    clock,
    format::Signer,
    scitt::{Policy, Statement},
    tlog::{KeyRole, NoteKey, SignedHead},
};

use super::{
    assert_misbehaviour,
    dishonest::{self, MockLogServer},
    run_monitor, run_verify,
};
use crate::support::{
    build_witness_command, derive_test_key, read_json,
    tlog::copy_witness_data,
    witness::{Witness, sign_anchor_chain, sign_test_envelope},
};

const WITH_STATE: [&str; 3] = ["--state", "state", "--json"];

#[test]
fn an_honest_log_reports_each_new_entry_of_a_watched_key_once() {
    let (dir, owner) = (tempfile::tempdir().unwrap(), derive_test_key(2));
    let (dir, did) = (dir.path(), owner.public_key().to_string());
    let witness = Witness::start(dir, &[]);
    let check = || {
        let flags = [&WITH_STATE[..], &["--issuer", &did]].concat();
        let report = run_monitor(dir, &witness.url, witness.key, &flags)
            .assert_exit_status(0)
            .parse_json();
        let kinds = report["alerts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|alert| alert["kind"].as_str().unwrap());
        (
            report["replayed"].as_u64().unwrap(),
            Vec::from_iter(kinds).join(", "),
        )
    };
    assert_eq!(check(), (1, "".into()));
    witness.register_envelopes(0..2100);
    witness.register(&sign_anchor_chain(&owner, 1, &[1]));
    assert_eq!(check(), (2101, "checkpoint anchor".into()));
    assert_eq!(check(), (0, "".into()));
    witness.post(sign_anchor_chain(&owner, 1, &[9])[0].bytes());
    witness.register(&[
        Statement::sign_succession(&derive_test_key(3), &owner).unwrap(),
        sign_test_envelope(&owner, 0),
    ]);
    assert_eq!(check(), (3, "evidence, succession, hash envelope".into()));
    assert!(fs::metadata(dir.join("state")).unwrap().len() < 2500);

    let wrong_key = derive_test_key(9).public_key();
    run_monitor(dir, &witness.url, wrong_key, &[])
        .assert_exit_status(1)
        .assert_output_contains("not signed by");
    run_monitor(dir, &witness.url, wrong_key, &WITH_STATE)
        .assert_exit_status(1)
        .assert_output_contains("not signed by");
    let state = read_json(&dir.join("state"));
    for (member, value, cause) in [
        ("version", 4.into(), "newer release"),
        ("peaks", serde_json::json!([]), "does not match"),
    ] {
        let mut edited = state.clone();
        edited[member] = value;
        fs::write(dir.join("state"), edited.to_string()).unwrap();
        run_monitor(dir, &witness.url, witness.key, &WITH_STATE)
            .assert_exit_status(2)
            .assert_output_contains(cause);
    }
}

#[test]
fn a_restored_backup_is_detected_as_a_rollback_then_as_a_fork() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, backup) = (dir.path(), dir.path().join("backup"));
    let witness = Witness::start(dir, &[]);
    witness.register_envelopes(0..3);
    witness.stop();
    copy_witness_data(dir, &backup);
    let witness = Witness::start(dir, &[]);
    witness.register_envelopes(3..7);
    run_monitor(dir, &witness.url, witness.key, &WITH_STATE).assert_exit_status(0);

    let restored = Witness::start(&backup, &[]);
    let run = || run_monitor(dir, &restored.url, witness.key, &WITH_STATE);
    assert_misbehaviour(dir, run(), witness.key, "rollback", false);
    restored.register_envelopes(100..104);
    assert_misbehaviour(dir, run(), witness.key, "fork", true);
    restored.register_envelopes(104..400);
    let misbehaviour = assert_misbehaviour(dir, run(), witness.key, "fork", true);

    // Two heads of the same log with a valid path do not prove a fork.
    let mut proof = read_json(&dir.join(misbehaviour["proof"].as_str().unwrap()));
    proof["smaller"] = proof["larger"].clone();
    proof["path"] = serde_json::json!([]);
    for root in [
        proof["prefixRoot"].clone(),
        restored.wait_for_tree_head(0).root().to_string().into(),
    ] {
        proof["prefixRoot"] = root;
        fs::write(dir.join("edited"), proof.to_string()).unwrap();
        run_verify(dir, "edited", witness.key, &[])
            .assert_exit_status(1)
            .assert_output_contains("does not support");
    }
    run_monitor(dir, &witness.url, witness.key, &WITH_STATE).assert_exit_status(0);
}

#[test]
fn a_monitor_detects_a_fork_of_its_stored_head_by_default() {
    let (dir, server) = (tempfile::tempdir().unwrap(), MockLogServer::start());
    let (dir, public) = (dir.path(), dishonest::derive_public_key());
    let run = |totals: &[u64]| {
        server.publish(
            &dishonest::build_log(&sign_anchor_chain(&derive_test_key(1), 1, totals)),
            &dishonest::create_secret_key(),
        );
        run_monitor(dir, &server.url, public, &["--json"])
    };
    for totals in [&[1][..], &[1, 2], &[1]] {
        let report = run(totals).assert_exit_status(0).parse_json();
        assert_eq!(
            (&report["replayed"], &report["remembers"]),
            (&(totals.len() + 1).into(), &true.into())
        );
    }
    for _ in 0..2 {
        assert_misbehaviour(dir, run(&[1, 9, 3]), public, "fork", true);
    }
    run(&[1, 2, 3]).assert_exit_status(0);
}

#[test]
fn a_stale_cosignature_is_rejected_by_default() {
    let (dir, server) = (tempfile::tempdir().unwrap(), MockLogServer::start());
    let (dir, public) = (dir.path(), dishonest::derive_public_key());
    let root = server.publish(&dishonest::build_log(&[]), &dishonest::create_secret_key());
    let head =
        SignedHead::sign(dishonest::ORIGIN, 1, root, &dishonest::create_secret_key()).unwrap();
    let an_hour_ago = clock::now_ms() / 1000 - 3600;
    let line = head
        .cosign("other.example", an_hour_ago, &derive_test_key(8))
        .unwrap();
    server.set_response("checkpoint", 200, format!("{head}{line}").as_bytes());
    let log = NoteKey::new(dishonest::ORIGIN, KeyRole::Log, public);
    let cosigner = NoteKey::new(
        "other.example",
        KeyRole::Cosigner,
        derive_test_key(8).public_key(),
    );
    let trust = format!("log {log}\nwitness other {cosigner}\nquorum other\n");
    fs::write(dir.join("trust"), trust).unwrap();
    run_monitor(dir, &server.url, public, &["--quorum", "trust"])
        .assert_exit_status(1)
        .assert_output_contains("too old");
    run_monitor(
        dir,
        &server.url,
        public,
        &["--quorum", "trust", "--max-age", "2h"],
    )
    .assert_exit_status(0);
}

#[test]
fn a_cached_older_head_is_accepted_only_if_it_is_consistent() {
    let (dir, server) = (tempfile::tempdir().unwrap(), MockLogServer::start());
    let (dir, secret, public) = (
        dir.path(),
        dishonest::create_secret_key(),
        dishonest::derive_public_key(),
    );
    let log = dishonest::build_log(&sign_anchor_chain(&derive_test_key(1), 1, &[1, 2, 3, 4]));
    let run = |log: &[Vec<u8>]| {
        server.publish(log, &secret);
        run_monitor(dir, &server.url, public, &WITH_STATE)
    };
    run(&log).assert_exit_status(0);
    assert_eq!(
        run(&log[..3]).assert_exit_status(0).parse_json()["stale"],
        true
    );
    assert_eq!(run(&log).assert_exit_status(0).parse_json()["replayed"], 0);
    let other = dishonest::build_log(&sign_anchor_chain(&derive_test_key(1), 1, &[1, 9]));
    assert_misbehaviour(dir, run(&other), public, "fork", true);
}

#[test]
fn a_monitor_tracks_one_tree_across_a_key_rotation() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, backup) = (dir.path(), dir.path().join("backup"));
    let rotate_and_start = |dir| {
        crate::support::run_witness(dir, ["key", "rotate", "--data", "witness-data"])
            .assert_exit_status(0);
        Witness::start(dir, &[])
    };
    Witness::start(dir, &[]).stop();
    copy_witness_data(dir, &backup);
    let witness = Witness::start(dir, &[]);
    let old_key = witness.key;
    witness.register_envelopes(0..1);
    run_monitor(dir, &witness.url, old_key, &WITH_STATE).assert_exit_status(0);
    witness.stop();
    assert_misbehaviour(
        dir,
        run_monitor(dir, &rotate_and_start(&backup).url, old_key, &WITH_STATE),
        old_key,
        "fork",
        true,
    );

    let witness = rotate_and_start(dir);
    witness.register_envelopes(1..2);
    for (pinned, flags, rotated_to) in [
        (old_key, &["--json"][..], Some(witness.key)),
        (witness.key, &WITH_STATE, None),
        (old_key, &WITH_STATE, Some(witness.key)),
    ] {
        let report = run_monitor(dir, &witness.url, pinned, flags)
            .assert_exit_status(0)
            .parse_json();
        assert_eq!(report["rotatedTo"], serde_json::json!(rotated_to));
    }
}

#[test]
fn only_the_new_key_may_sign_for_the_log_after_a_rotation() {
    let (dir, server) = (tempfile::tempdir().unwrap(), MockLogServer::start());
    let (dir, old_key, new_key) = (
        dir.path(),
        dishonest::create_secret_key(),
        derive_test_key(201),
    );
    let policy = |signer| {
        Policy::default()
            .to_statement(2, dishonest::ORIGIN, signer)
            .unwrap()
    };
    let rotation = Statement::sign_succession(&old_key, &new_key).unwrap();
    let run = |statement, signer, pinned| {
        server.publish(
            &dishonest::build_log(&[rotation.clone(), statement]),
            signer,
        );
        run_monitor(
            tempfile::tempdir_in(dir).unwrap().path(),
            &server.url,
            pinned,
            &[],
        )
    };
    run(policy(&new_key), &new_key, new_key.public_key()).assert_exit_status(0);
    run(policy(&old_key), &new_key, new_key.public_key())
        .assert_exit_status(1)
        .assert_output_contains("only the witness writes");
    run(policy(&new_key), &old_key, old_key.public_key())
        .assert_exit_status(2)
        .assert_output_contains("do not match the key and origin");
}

#[test]
fn follow_continues_through_an_outage_until_a_fork() {
    let (dir, server, owner) = (
        tempfile::tempdir().unwrap(),
        MockLogServer::start(),
        derive_test_key(1),
    );
    let publish = |totals| {
        server.publish(
            &dishonest::build_log(&sign_anchor_chain(&owner, 1, totals)),
            &dishonest::create_secret_key(),
        )
    };
    publish(&[]);
    let mut child = build_witness_command(dir.path())
        .args(["monitor", &server.url, "--follow", "--interval", "20ms"])
        .args(["--witness-key", &dishonest::derive_public_key().to_string()])
        .args(["--issuer", &owner.public_key().to_string()])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let mut wait_for_output = |text| assert!(lines.any(|line| line.contains(text)), "no {text}");
    wait_for_output("PASSED");
    publish(&[1]);
    wait_for_output("entry 1, checkpoint anchor");
    server.set_response("checkpoint", 500, b"");
    wait_for_output("NOT CHECKED");
    publish(&[1, 2]);
    wait_for_output("entry 2, checkpoint anchor");
    publish(&[1, 9]);
    wait_for_output("roots are inconsistent");
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn follow_exits_after_the_maximum_outage() {
    let (dir, server) = (tempfile::tempdir().unwrap(), MockLogServer::start());
    let log = dishonest::build_log(&[]);
    let return_error: &dyn Fn() = &|| server.set_response("checkpoint", 500, b"");
    let other_key: &dyn Fn() = &|| _ = server.publish(&log, &derive_test_key(9));
    for (fail, status) in [(return_error, 2), (other_key, 1)] {
        server.publish(&log, &dishonest::create_secret_key());
        let mut child = build_witness_command(dir.path())
            .args(["monitor", &server.url, "--follow", "--json"])
            .args(["--interval", "20ms", "--max-outage", "100ms"])
            .args(["--witness-key", &dishonest::derive_public_key().to_string()])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut events =
            lines.map(|line| serde_json::from_str::<serde_json::Value>(&line.unwrap()).unwrap());
        assert_eq!(events.next().unwrap()["ok"], true);
        fail();
        assert!(events.all(|event| event["ok"] == false));
        assert_eq!(child.wait().unwrap().code(), Some(status));
    }
}
