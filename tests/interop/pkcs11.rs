//! Keys on a SoftHSM token.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use cedulon_core::{
    format::{PublicKey, Signer},
    scitt::{EpochClaim, Policy, Statement, wire::SearchPage},
};
use cedulon_storage::{disk, disk::Access, pkcs11::open_key_file};

use crate::{
    support,
    support::{
        ProcessOutput,
        gate::{ServedGate, build_order_json},
        tlog::poll_until_some,
        witness::{Witness, sign_anchor_chain, sign_checkpoint_chain, sign_test_envelope},
        write_key,
    },
};

const PIN: &str = "test-pin-8421";

struct Token(PathBuf);

impl Token {
    fn new(dir: &Path) -> Self {
        fs::create_dir(dir.join("tokens")).unwrap();
        let settings = format!("directories.tokendir = {}/tokens\n", dir.display());
        fs::write(dir.join("softhsm2.conf"), settings).unwrap();
        let token = Self(dir.into());
        token.run_softhsm_util(&[
            "--init-token",
            "--free",
            "--label",
            "test token",
            "--so-pin",
            "0000",
        ]);
        token
    }

    fn run_softhsm_util(&self, args: &[&str]) {
        let mut command = Command::new("softhsm2-util");
        command
            .current_dir(&self.0)
            .env("SOFTHSM2_CONF", self.0.join("softhsm2.conf"));
        ProcessOutput::capture(command.args(args).args(["--pin", PIN])).assert_exit_status(0);
    }

    /// Imports test key `number` into the token, and writes its URI to `file`.
    fn import_key(&self, number: u8, file: &str) -> PublicKey {
        let (key, label) = (
            write_key(&self.0, "imported", number),
            format!("key{number}"),
        );
        self.run_softhsm_util(&[
            "--import",
            "imported",
            "--token",
            "test token",
            "--label",
            &label,
            "--id",
            &format!("{number:02x}"),
        ]);
        fs::remove_file(self.0.join("imported")).unwrap();
        fs::write(self.0.join("pin"), format!("{PIN}\n")).unwrap();
        let uri = format!(
            "pkcs11:token=test%20token;object={label}?module-path=/usr/lib/softhsm/libsofthsm2.so&pin-source={}/pin\n",
            self.0.display()
        );
        disk::create(&self.0.join(file), uri.as_bytes(), Access::Private).unwrap();
        key.public_key()
    }

    fn while_unavailable(&self, run: impl FnOnce()) {
        fs::rename(self.0.join("tokens"), self.0.join("removed-tokens")).unwrap();
        run();
        fs::rename(self.0.join("removed-tokens"), self.0.join("tokens")).unwrap();
    }

    fn witness_command(&self) -> Command {
        let mut command = support::build_witness_command(&self.0);
        command.env("SOFTHSM2_CONF", self.0.join("softhsm2.conf"));
        command
    }
}

#[test]
fn two_keys_on_one_module_keep_their_own_handles_after_an_outage() {
    // SoftHSM reads its settings from the environment, so the test reruns itself with them.
    const DIRECTORY_VARIABLE: &str = "TEST_TOKEN_DIRECTORY";
    let Some(directory) = std::env::var_os(DIRECTORY_VARIABLE) else {
        let directory = tempfile::tempdir().unwrap();
        let token = Token::new(directory.path());
        token.import_key(1, "1.key");
        token.import_key(2, "2.key");
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args(["--exact", std::thread::current().name().unwrap()])
            .env(DIRECTORY_VARIABLE, directory.path())
            .env("SOFTHSM2_CONF", directory.path().join("softhsm2.conf"));
        ProcessOutput::capture(&mut test)
            .assert_exit_status(0)
            .assert_output_contains("1 passed");
        return;
    };
    let token = Token(directory.into());
    let keys = ["1.key", "2.key"].map(|file| open_key_file(&token.0.join(file)).unwrap());
    for first_index in [1, 0, 1] {
        token.while_unavailable(|| assert!(keys[first_index].sign(b"outage").is_err()));
        for index in [first_index, 1 - first_index, first_index] {
            let expected = support::derive_test_key(index as u8 + 1)
                .sign(b"message")
                .unwrap();
            assert_eq!(keys[index].sign(b"message").unwrap(), expected);
        }
    }
}

#[test]
fn token_uri_errors_name_their_cause_without_revealing_the_pin() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, token) = (dir.path(), Token::new(dir.path()));
    let (key, log) = (token.import_key(1, "my.key"), Witness::start(dir, &[]));
    let anchor = || {
        ProcessOutput::capture(token.witness_command().args(log.append_witness_flags(&[
            "anchor",
            "softhsm2.conf",
            "--key",
            "my.key",
            "--json",
        ])))
    };
    assert_eq!(
        anchor().assert_exit_status(0).parse_json()["issuer"],
        key.to_string()
    );

    let uri = fs::read_to_string(dir.join("my.key")).unwrap();
    let (without_pin, _) = uri.split_once("&pin-source").unwrap();
    for (invalid_uri, cause) in [
        (uri.replace("key1", "key2"), "no Ed25519 key pair"),
        (uri.replace("test%20token", "other"), "no token"),
        (uri.replace("libsofthsm2", "missing"), "library"),
        (
            format!("{without_pin}&pin-value={PIN}0"),
            "rejected the PIN",
        ),
    ] {
        fs::write(dir.join("my.key"), invalid_uri).unwrap();
        let run = anchor()
            .assert_exit_status(2)
            .assert_output_contains("my.key")
            .assert_output_contains(cause);
        assert!(!format!("{run:?}").contains(PIN));
    }
}

#[test]
fn gate_recovers_from_a_token_outage_with_complete_books() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, token) = (dir.path(), Token::new(dir.path()));
    fs::create_dir(dir.join("gate-data")).unwrap();
    let key = token.import_key(1, "gate-data/issuer.key.unused");
    let log = Witness::start(dir, &[]);
    ProcessOutput::capture(token.witness_command().args(log.append_witness_flags(&[
        "gate",
        "init",
        "--simulated-rail",
    ])))
    .assert_exit_status(0)
    .assert_output_contains(&key.to_string());
    let gate = ServedGate::start_with_command(token.witness_command(), dir, &[]);
    let spend = |number: u8| gate.call("agent", "/spend", &build_order_json(number, 1));
    assert_eq!(spend(1).0, 200);
    token.while_unavailable(|| assert_eq!(spend(2).0, 503));
    poll_until_some(|| (spend(2).1["state"] == "settled").then_some(()));
    assert_eq!(gate.get_status()["receipts"], 2);
    assert_eq!(gate.close_and_audit()["ok"], true);
}

#[test]
fn witness_log_stays_consistent_through_a_token_outage_and_key_rotation() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, token) = (dir.path(), Token::new(dir.path()));
    fs::create_dir(dir.join("witness-data")).unwrap();
    let first_key = token.import_key(1, "witness-data/witness.key.unused");
    let log = Witness::start_with_command(token.witness_command(), dir, &[]);
    let monitor = |log: &Witness| {
        let args = [
            "monitor",
            &log.url,
            "--witness-key",
            &first_key.to_string(),
            "--state",
            "seen",
        ];
        support::run_witness(dir, args).assert_exit_status(0)
    };
    log.register_envelopes(0..3);
    monitor(&log);
    let post = |number| {
        log.post(sign_test_envelope(&support::derive_test_key(9), number).bytes())
            .status()
    };
    token.while_unavailable(|| assert_eq!([post(1), post(2)], [503, 503]));
    assert_eq!([post(2), post(1)], [201, 201]);
    monitor(&log);
    log.stop();

    let rotate = || ProcessOutput::capture(token.witness_command().args(["key", "rotate"]));
    rotate()
        .assert_exit_status(2)
        .assert_output_contains("witness.key.next");
    let next_key_path = dir.join("witness-data/witness.key.next");
    fs::copy(dir.join("witness-data/witness.key"), &next_key_path).unwrap();
    rotate()
        .assert_exit_status(2)
        .assert_output_contains("has used before");
    fs::remove_file(&next_key_path).unwrap();
    let second_key = token.import_key(2, "witness-data/witness.key.next");
    rotate()
        .assert_exit_status(0)
        .assert_output_contains(&second_key.to_string());
    monitor(&Witness::start_with_command(
        token.witness_command(),
        dir,
        &[],
    ));
}

/// Starts a witness whose key is on `token`, and whose policy enrols `issuer_count` keys.
fn start_witness_on_token(token: &Token, issuer_count: u8) -> Witness {
    fs::create_dir(token.0.join("witness-data")).unwrap();
    token.import_key(1, "witness-data/witness.key.unused");
    let enrolments = (100..100 + issuer_count).map(|number| {
        format!(
            "[enrolled.\"{}\"]\n",
            support::derive_test_key(number).public_key()
        )
    });
    let policy = format!("[open]\n{}", String::from_iter(enrolments));
    fs::write(token.0.join("policy.toml"), policy).unwrap();
    Witness::start_with_command(
        token.witness_command(),
        &token.0,
        &["--policy", "policy.toml"],
    )
}

#[test]
fn prehashed_history_requires_protocol_version_3() {
    let directory = tempfile::tempdir().unwrap();
    let log = start_witness_on_token(&Token::new(directory.path()), 0);
    let issuer = support::derive_test_key(2);
    let path = format!("/issuers/{}/history?nonce=00", issuer.public_key());
    assert_eq!(log.get(&path).status(), 200);
    for anchor in sign_anchor_chain(&issuer, 0, &[1; 10]) {
        assert_eq!(log.post(anchor.bytes()).status(), 201);
    }
    let page = Statement::verify(log.get(&format!("{path}&version=3")).body()).unwrap();
    assert!(page.is_prehashed());
    let history = log.client().fetch_history(&issuer.public_key(), 0).unwrap();
    assert_eq!(history.epochs.len(), 10);

    let response = log.get(&path);
    assert_eq!(response.status(), 400);
    assert!(String::from_utf8_lossy(response.body()).contains("upgrade the client"));
}

#[test]
fn prehashed_entries_follow_a_directly_signed_policy_of_version_3() {
    // With no enrolment the evidence is the first prehashed entry; with many, the policy is.
    for issuer_count in [0, 30] {
        let directory = tempfile::tempdir().unwrap();
        let log = start_witness_on_token(&Token::new(directory.path()), issuer_count);
        // Receipts roots make the evidence exceed 1 KiB.
        let issuer = support::derive_test_key(2);
        let forked_chains =
            [[1, 1], [1, 2]].map(|totals| sign_checkpoint_chain(&issuer, 0, &totals));
        let statuses = forked_chains.iter().flatten().map(|checkpoint| {
            let claim = EpochClaim::from_checkpoint(checkpoint).unwrap();
            let anchor = claim.sign_with_root(Some(claim.hash), &issuer).unwrap();
            log.post(anchor.bytes()).status().as_u16()
        });
        assert_eq!(Vec::from_iter(statuses), [201, 201, 201, 409]);
        let key = log.key.to_string();
        let monitor = support::run_witness(
            directory.path(),
            ["monitor", &log.url, "--witness-key", &key],
        );
        monitor.assert_exit_status(0);
        let search: SearchPage =
            serde_json::from_slice(log.get(&format!("/entries?issuer={key}")).body()).unwrap();
        let entries = Vec::from_iter(search.entries.iter().map(|entry| {
            Statement::verify(log.get(&format!("/entries/{}/statement", entry.id)).body()).unwrap()
        }));
        assert!(entries.last().unwrap().is_prehashed());
        let first_index = entries.iter().position(Statement::is_prehashed).unwrap();
        assert_eq!(Policy::parse_version(&entries[first_index - 1]).unwrap(), 3);
    }
}
