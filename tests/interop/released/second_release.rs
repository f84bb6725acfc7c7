//! The formats that 6ab713f added: the state directory, teams, receipt proofs, plan evidence and
//! follower state.

use std::{fs, path::Path};

use cedulon_core::clock::now_ms;
use cedulon_x402::evm::Address;
use serde_json::{Value, json};

use super::{SECOND_RELEASE, WITNESS_KEY, WITNESS_URL, run_command};
use crate::support::{
    build_witness_command,
    chain::MockChain,
    derive_test_key,
    gate::{ServedGate, build_order_json, edit_file, wait_until},
    read_json, run_witness,
    witness::{Service, Witness, sign_test_envelope},
};

/// Moves the gate in `name` to the default location `gate-data`, and sets its witness URL to that
/// of `log`.
fn select_gate(directory: &Path, name: &str, log: &Witness) {
    fs::remove_dir_all(directory.join("gate-data")).unwrap();
    fs::rename(directory.join(name), directory.join("gate-data")).unwrap();
    edit_file(
        &directory.join("gate-data/gate.toml"),
        &[(WITNESS_URL, &log.url)],
    );
}

#[test]
fn the_state_directory_still_detects_an_old_copy_of_the_log() {
    let directory = SECOND_RELEASE.unpack();
    let directory = directory.path();
    let log = Witness::start_with_command(build_witness_command(directory), directory, &[]);
    assert_eq!(
        log.post(sign_test_envelope(&derive_test_key(1), 0).bytes())
            .status(),
        201
    );
    log.stop();

    let old_copy = SECOND_RELEASE.unpack();
    let serve = ["serve", "--listen", "127.0.0.1:0", "--data"].map(Into::into);
    let data = old_copy.path().join("witness-data").into_os_string();
    run_witness(directory, serve.into_iter().chain([data]))
        .assert_exit_status(2)
        .assert_output_contains(&(SECOND_RELEASE.entry_count + 1).to_string());
}

#[test]
fn released_team_state_survives_the_upgrade() {
    let directory = SECOND_RELEASE.unpack();
    let directory = directory.path();
    let log = Witness::start_with_command(build_witness_command(directory), directory, &[]);
    let period = read_json(&directory.join("team-period.json"));
    let arguments = period["auditArgs"].as_array().unwrap().iter();
    let arguments = arguments.map(|value| value.as_str().unwrap().replace(WITNESS_URL, &log.url));
    run_witness(directory, ["audit".into()].into_iter().chain(arguments))
        .assert_exit_status(0)
        .assert_output_contains("ruled-out");

    select_gate(directory, "team-gate", &log);
    let gate = ServedGate::start(directory);
    let (_, repeated) = gate.call("research", "/spend", &build_order_json("team-1", 120));
    assert_eq!(
        repeated["receipt"],
        read_json(&directory.join("team-receipt.json"))
    );
    let spend =
        |agent| gate.call_for_outcome(agent, "/spend", &build_order_json("after-the-upgrade", 7));
    assert_eq!(spend("research"), "settled");
    assert_eq!(spend("intern"), "paused");
    assert_eq!(gate.call("tester", "/budget", &Value::Null).0, 401);

    // The released request for approval expires a day after it was made.
    let is_unexpired = now_ms() < 1_799_410_559_216 + 24 * 3_600_000;
    let approvals = gate.get_status()["approvals"].to_string();
    assert_eq!(
        approvals.contains("15cf681dfb397fc0c10dd76f272c72f2"),
        is_unexpired
    );

    gate.run("rotate").assert_exit_status(0);
    assert_eq!(gate.close_and_audit()["suppression"], "ruled-out");
}

#[test]
fn receipt_proofs_verify() {
    let directory = SECOND_RELEASE.unpack();
    for (proof, issuer_key) in [
        ("receipt.proof", "issuer.pub"),
        ("gate-receipt.proof", "gate-data/issuer.pub"),
    ] {
        let arguments = format!("verify {proof} {WITNESS_KEY} --issuer-key {issuer_key}");
        run_command(directory.path(), &arguments)
            .assert_exit_status(0)
            .assert_output_contains("PROVEN");
    }
}

#[test]
fn a_plan_continues_from_its_released_evidence() {
    let directory = SECOND_RELEASE.unpack();
    let directory = directory.path();
    let log = Witness::start_with_command(build_witness_command(directory), directory, &[]);
    edit_file(&directory.join("audit.toml"), &[(WITNESS_URL, &log.url)]);
    let period = fs::read_to_string(directory.join("next-period.txt")).unwrap();
    let arguments = format!("audit --plan audit.toml --json {}", period.trim());
    let report = run_command(directory, &arguments)
        .assert_exit_status(0)
        .parse_json();
    assert_eq!(report["accounts"][0]["report"]["suppression"], "ruled-out");
    let next = "evidence/2027-01-08T090000Z_2027-01-08T100000Z/agent/carried-out.json";
    assert!(directory.join(next).exists());
}

#[test]
fn a_follower_and_a_wallet_watch_resume_at_their_released_blocks() {
    let directory = SECOND_RELEASE.unpack();
    let directory = directory.path();
    let log = Witness::start_with_command(build_witness_command(directory), directory, &[]);
    select_gate(directory, "x402-gate", &log);

    // The released follower stopped at block 13, and the wallet watch at block 16. Without their
    // state, both would start at the chain's head and miss the transfer in block 18.
    let released_seconds = 1_799_410_570;
    let wallet: Address = "0x6EbFD26290cA3c0DD9e21EA281a0bE3F2801E6fe"
        .parse()
        .unwrap();
    let chain = MockChain::start(released_seconds);
    {
        let mut ledger = chain.ledger();
        ledger.transfer(0, (Address::ZERO, wallet), 1 << 30, None);
        while ledger.mine_block(released_seconds) < 17 {}
        ledger.transfer(released_seconds + 60, (wallet, Address::ZERO), 4321, None);
        while ledger.mine_block(now_ms() / 1000) < 30 {}
    }
    let gate = ServedGate::start_with(directory, &["--rpc", &chain.url]);
    wait_until(|| {
        gate.get_status()["unreceipted"]
            .to_string()
            .contains("0.004321 USDC")
    });

    edit_file(
        &directory.join("follow.toml"),
        &[
            (WITNESS_URL, &log.url),
            ("http://127.0.0.1:27106", &gate.service.url),
            ("http://127.0.0.1:27104", &chain.url),
            ("x402-gate", "gate-data"),
        ],
    );
    let alerts_path = directory.join("alerts");
    let _follower = Service::start(
        build_witness_command(directory)
            .args("audit --plan follow.toml --follow --listen 127.0.0.1:0".split(' '))
            .stdout(fs::File::create(&alerts_path).unwrap()),
    );
    wait_until(|| {
        let alerts = fs::read_to_string(&alerts_path).unwrap();
        alerts
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .any(|alert| alert["code"] == json!("settlement-without-receipt"))
    });
}
