//! Version 3 of the policy: inherited enrolments and local rates.

use std::{fs, path::Path, sync::Arc};

use cedulon_core::{
    format::Signer,
    scitt::{Policy, Statement},
};
use cedulon_log::{Log, Options, RegistrationError};

use super::{create_options, register_batch};
use crate::support::{
    derive_test_key,
    gate::{ServedGate, init_gate},
    read_json, run_witness,
    witness::{Witness, sign_test_envelope},
};

fn format_closed_policy(key_number: u8, settings: &str) -> String {
    let enrolled_key = derive_test_key(key_number).public_key();
    format!("[open]\nadmit = false\n[enrolled.\"{enrolled_key}\"]\n{settings}")
}

fn open_with_policy(directory: &Path, policy_text: &str) -> Log {
    let options = Options {
        policy: Some(Policy::from_toml(policy_text).unwrap()),
        clock: Arc::new(|| 1_800_000_000_000),
        ..create_options(directory)
    };
    Log::open(directory, options).unwrap()
}

fn sign_succession(predecessor: u8, successor: u8) -> Statement {
    Statement::sign_succession(&derive_test_key(predecessor), &derive_test_key(successor)).unwrap()
}

fn is_admitted(log: &Log, key_number: u8, number: u64) -> bool {
    log.register(sign_test_envelope(&derive_test_key(key_number), number).bytes())
        .is_ok()
}

fn get_policy_version(log: &Log) -> u32 {
    Policy::parse_version(&Statement::parse(&log.read_policy().unwrap()).unwrap()).unwrap()
}

#[test]
fn an_enrolment_passes_along_successions_in_one_batch_and_across_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let policy_text = format_closed_policy(1, "");
    let log = open_with_policy(directory.path(), &policy_text);
    assert!(!is_admitted(&log, 2, 0));
    let revocation = Statement::sign_revocation(&derive_test_key(1)).unwrap();
    let (first, second) = (sign_succession(1, 2), sign_succession(2, 3));
    register_batch(
        &log,
        &[
            first,
            revocation,
            second,
            sign_test_envelope(&derive_test_key(3), 0),
        ],
    );
    assert!(is_admitted(&log, 3, 1));
    drop(log);
    let log = open_with_policy(directory.path(), &policy_text);
    let admitted = [1, 3, 4].map(|key_number| is_admitted(&log, key_number, 2));
    assert_eq!(admitted, [false, true, false]);
}

#[test]
fn removing_an_enrolment_removes_it_from_the_successors() {
    let directory = tempfile::tempdir().unwrap();
    let log = open_with_policy(directory.path(), &format_closed_policy(1, ""));
    register_batch(
        &log,
        &[
            sign_succession(1, 2),
            sign_test_envelope(&derive_test_key(2), 0),
        ],
    );
    let replacement = Policy::from_toml(&format_closed_policy(5, "")).unwrap();
    assert!(log.set_policy(&replacement).unwrap());
    assert!(!is_admitted(&log, 2, 1));
}

#[test]
fn version_3_is_logged_only_before_an_entry_that_needs_it() {
    let directory = tempfile::tempdir().unwrap();
    let policy_text = format_closed_policy(1, "content_types = [\"text/plain\"]");
    let log = open_with_policy(directory.path(), &policy_text.replace("false", "true"));
    register_batch(
        &log,
        &[
            sign_succession(1, 2),
            sign_test_envelope(&derive_test_key(2), 0),
        ],
    );
    assert_eq!(get_policy_version(&log), 1);
    let text = Statement::sign("text/plain", "subject", Vec::new(), &derive_test_key(2)).unwrap();
    assert_eq!(register_batch(&log, &[text])[0].index, 4);
    assert_eq!(get_policy_version(&log), 3);
}

#[test]
fn a_successor_shares_its_predecessors_rate() {
    let directory = tempfile::tempdir().unwrap();
    let log = open_with_policy(directory.path(), &format_closed_policy(1, "rate = 2"));
    register_batch(
        &log,
        &[
            sign_succession(1, 2),
            sign_test_envelope(&derive_test_key(2), 0),
        ],
    );
    let result = log.register(sign_test_envelope(&derive_test_key(2), 1).bytes());
    assert!(matches!(result, Err(RegistrationError::RateLimited)));
    register_batch(
        &log,
        &[Statement::sign_revocation(&derive_test_key(2)).unwrap()],
    );
}

#[test]
fn rates_apply_without_being_logged() {
    let directory = tempfile::tempdir().unwrap();
    let log = open_with_policy(directory.path(), &format_closed_policy(1, "rate = 1"));
    let logged = Policy::from_statement(&Statement::parse(&log.read_policy().unwrap()).unwrap());
    let expected = Policy::from_toml(&format_closed_policy(1, "")).unwrap();
    assert_eq!(logged.unwrap(), expected);
    assert!(is_admitted(&log, 1, 0) && !is_admitted(&log, 1, 1));
    assert!(!log.set_policy(&expected).unwrap());
    assert!(is_admitted(&log, 1, 1));
}

#[test]
fn a_resumed_monitor_and_fsck_accept_an_inherited_enrolment() {
    let temporary = tempfile::tempdir().unwrap();
    let directory = temporary.path();
    fs::write(directory.join("policy"), format_closed_policy(1, "")).unwrap();
    let service = Witness::start(directory, &["--policy", "policy"]);
    let (url, witness_key) = (service.url.clone(), service.key.to_string());
    let run_monitor = || {
        let arguments = [
            "monitor",
            &url,
            "--witness-key",
            &witness_key,
            "--state",
            "state",
        ];
        run_witness(directory, arguments).assert_exit_status(0);
        read_json(&directory.join("state"))["version"].take()
    };
    service.register(&[sign_succession(1, 2)]);
    assert_eq!(run_monitor(), 1);
    service.register(&[
        sign_succession(2, 3),
        sign_test_envelope(&derive_test_key(3), 0),
    ]);
    assert_eq!(run_monitor(), 3);
    service.register(&[sign_test_envelope(&derive_test_key(3), 1)]);
    assert_eq!(run_monitor(), 3);
    service.stop();
    let database =
        crate::support::postgres::create_test_database_url(&directory.join("witness-data"));
    let database_arguments = database.iter().flat_map(|url| ["--database", url]);
    run_witness(directory, ["fsck"].into_iter().chain(database_arguments)).assert_exit_status(0);
}

#[test]
fn an_enrolled_gate_still_anchors_after_gate_rotate() {
    let temporary = tempfile::tempdir().unwrap();
    let directory = temporary.path();
    fs::write(directory.join("policy"), "[open]").unwrap();
    let service = Witness::start(directory, &["--policy", "policy"]);
    init_gate(directory, &service.append_witness_flags(&[]), &[]);
    let gate = ServedGate::start(directory);
    let policy_text = format!(
        "[open]\nadmit = false\n[enrolled.{}]",
        gate.get_status()["issuer"]
    );
    fs::write(directory.join("policy"), policy_text).unwrap();
    service.service.send_signal("HUP");
    service.service.wait_for_log("a new policy is in force");
    gate.run("rotate").assert_exit_status(0);
    assert_eq!(gate.close_and_audit()["suppression"], "ruled-out");
}
