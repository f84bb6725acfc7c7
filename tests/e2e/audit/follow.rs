//! `witness audit --follow`, with a real gate and witness and a mock node.

use std::{
    fs::{self, File},
    path::Path,
    sync::{Arc, Mutex},
};

use cedulon_core::{
    clock::now_ms,
    format::SecretKey,
    objects::{Checkpoint, Signed},
    scitt::Statement,
};
use cedulon_x402::evm::Address;
use serde_json::{Value, json};

use super::plan::{format_witness_table, make_purchase, start_funded_gate, start_honest_seller};
use crate::support::{
    build_witness_command,
    chain::MockChain,
    gate::{wait_for_value, wait_until},
    http::{self, MockResponse},
    witness::{Service, Witness},
};

/// Starts `audit --follow` with `flags`, appending its alerts to the file `dir/alerts`.
fn start_follower(dir: &Path, flags: &[&str]) -> Service {
    let alerts = File::options()
        .create(true)
        .append(true)
        .open(dir.join("alerts"))
        .unwrap();
    let arguments = [
        "audit",
        "--plan",
        "audit.toml",
        "--follow",
        "--listen",
        "127.0.0.1:0",
    ];
    Service::start(
        build_witness_command(dir)
            .args(arguments)
            .args(flags)
            .stdout(alerts),
    )
}

fn read_alerts(dir: &Path) -> Vec<Value> {
    let text = fs::read_to_string(dir.join("alerts")).unwrap();
    text.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

#[track_caller]
fn wait_for_alert(dir: &Path, expected: Value) -> Value {
    let is_match = |alert: &Value| {
        expected
            .as_object()
            .unwrap()
            .iter()
            .all(|(name, value)| alert[name] == *value)
    };
    wait_for_value(|| read_alerts(dir).into_iter().find(is_match))
}

#[test]
fn alerts_for_a_direct_transfer_track_a_reorganization_across_a_crash() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, chain) = (dir.path(), MockChain::start(now_ms() / 1000 - 3600));
    let log = Witness::start(dir, &[]);
    let (gate, table) = start_funded_gate("agent", &chain, &log);
    fs::write(
        dir.join("audit.toml"),
        format!("{}{table}clock_skew = \"3s\"\n", format_witness_table(&log)),
    )
    .unwrap();
    let posted = Arc::new(Mutex::new(Vec::<Value>::new()));
    let (received, rejections) = (posted.clone(), Mutex::new(0..1));
    let webhook = http::serve(move |request| {
        let is_busy = rejections.lock().unwrap().next().is_some();
        received.lock().unwrap().extend(
            serde_json::from_slice(&request.body)
                .ok()
                .filter(|_| !is_busy),
        );
        Some(MockResponse::new(if is_busy { 503 } else { 200 }, ""))
    });
    let (webhook, from) = (format!("http://{webhook}/"), (now_ms() - 2000).to_string());
    let flags = ["--webhook", &webhook, "--from", &from];
    let follower = start_follower(dir, &flags);
    let transfer_without_receipt = |value| {
        let mut ledger = chain.ledger();
        ledger.unfinalized_block_count += 1;
        ledger.transfer(
            now_ms() / 1000,
            (gate.wallet, Address::default()),
            value,
            None,
        );
    };

    make_purchase(&gate, &start_honest_seller(&chain), "honest");
    transfer_without_receipt(7000);
    let raised = wait_for_alert(
        dir,
        json!({"event": "raised", "amount": "7000", "final": false, "account": "agent"}),
    );
    assert_eq!(raised["code"], "settlement-without-receipt");
    assert!(
        raised["detail"]
            .as_str()
            .unwrap()
            .contains("0.007 USDC to 0x0000")
    );
    let metrics = ureq::get(format!("{}/metrics", follower.url))
        .call()
        .unwrap()
        .body_mut()
        .read_to_string();
    assert!(
        metrics
            .unwrap()
            .contains("witness_audit_open_alerts{account=\"agent\"} 1")
    );
    wait_until(|| posted.lock().unwrap().len() == 1);
    let body = posted.lock().unwrap()[0].clone();
    assert!((raised.as_object().unwrap().iter()).all(|(name, value)| body[name] == *value));
    assert!(
        body["text"]
            .as_str()
            .unwrap()
            .contains("settlement-without-receipt")
    );

    // While the follower is stopped, a block with another transfer replaces that block.
    drop(follower);
    chain.ledger().logs.pop();
    transfer_without_receipt(9000);
    gate.run("gate close").assert_exit_status(0);
    let _follower = start_follower(dir, &flags);
    wait_for_alert(dir, json!({"event": "withdrawn", "amount": "7000"}));
    wait_for_alert(dir, json!({"event": "raised", "amount": "9000"}));
    chain.ledger().unfinalized_block_count = 0;
    wait_for_alert(
        dir,
        json!({"event": "confirmed", "amount": "9000", "final": true}),
    );
    assert_eq!(read_alerts(dir).len(), 4, "{:#?}", read_alerts(dir));
}

#[test]
fn a_fork_stalled_anchoring_and_an_unreachable_gate_each_raise_an_alert() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, chain) = (dir.path(), MockChain::start(now_ms() / 1000 - 3600));
    let log = Witness::start(dir, &[]);
    let (mut gate, table) = start_funded_gate("agent", &chain, &log);
    let plan = format!(
        "max_delay = \"2s\"\n{}{table}clock_skew = \"1s\"\n",
        format_witness_table(&log)
    );
    fs::write(dir.join("audit.toml"), plan).unwrap();
    let _follower = start_follower(dir, &[]);

    let close = || gate.served().call("operator", "/checkpoints", &json!({})).1;
    let first: Checkpoint = serde_json::from_value(close()["claims"].take()).unwrap();
    wait_until(|| gate.served().get_status()["anchoring"]["waitingEpochs"] == 0);
    let key =
        SecretKey::from_pem(&fs::read_to_string(gate.path().join("gate-data/issuer.key")).unwrap())
            .unwrap();
    let conflicting = Signed::sign(
        Checkpoint {
            totals: None,
            ..first
        },
        &key,
    )
    .unwrap();
    assert_eq!(
        log.post(
            Statement::sign_checkpoint_anchor(&conflicting, &key)
                .unwrap()
                .bytes()
        )
        .status(),
        409
    );
    wait_for_alert(
        dir,
        json!({"event": "raised", "code": "equivocation", "id": "epoch-1"}),
    );
    assert_eq!(
        fs::read_dir(dir.join("evidence/follow/agent.proofs"))
            .unwrap()
            .count(),
        1
    );

    drop(log);
    close();
    wait_for_alert(
        dir,
        json!({"event": "raised", "code": "checkpoint-not-anchored", "id": "epoch-2"}),
    );

    // Transfers are still checked while the gate is unreachable.
    gate.crash();
    chain
        .ledger()
        .transfer(now_ms() / 1000, (gate.wallet, Address::default()), 5, None);
    wait_for_alert(
        dir,
        json!({"event": "raised", "code": "source-unreachable", "id": "gate"}),
    );
    wait_for_alert(
        dir,
        json!({"event": "raised", "code": "settlement-without-receipt", "amount": "5"}),
    );
    let is_withdrawn =
        |alert: &Value| alert["code"] == "equivocation" && alert["event"] != "raised";
    assert!(!read_alerts(dir).iter().any(is_withdrawn));
}

#[test]
fn pinning_a_gates_new_key_withdraws_the_rotation_alerts() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, chain) = (dir.path(), MockChain::start(now_ms() / 1000 - 3600));
    let (log, seller) = (Witness::start(dir, &[]), start_honest_seller(&chain));
    let (gate, table) = start_funded_gate("agent", &chain, &log);
    let old_key = gate.served().get_status()["issuer"].to_string();
    let plan = format!("{}{table}clock_skew = \"1s\"\n", format_witness_table(&log));
    fs::write(dir.join("audit.toml"), &plan).unwrap();
    let follower = start_follower(dir, &["--from", &(now_ms() - 2000).to_string()]);
    make_purchase(&gate, &seller, "before");
    gate.run("gate rotate").assert_exit_status(0);
    make_purchase(&gate, &seller, "after");
    let codes = [
        "key-revoked",
        "settlement-without-receipt",
        "issuer-key-mismatch",
    ];
    let [revoked, ..] =
        codes.map(|code| wait_for_alert(dir, json!({"event": "raised", "code": code})));
    let new_key = gate.served().get_status()["issuer"].clone();
    assert!(
        revoked["detail"]
            .as_str()
            .unwrap()
            .contains(new_key.as_str().unwrap())
    );
    drop(follower);

    let plan_with_both_keys =
        plan.replace("issuer_keys = [", &format!("issuer_keys = [{old_key}, "));
    fs::write(dir.join("audit.toml"), plan_with_both_keys).unwrap();
    let _follower = start_follower(dir, &[]);
    for code in codes {
        wait_for_alert(dir, json!({"event": "withdrawn", "code": code}));
    }
    assert!(
        read_alerts(dir)
            .iter()
            .all(|alert| codes.iter().any(|code| alert["code"] == *code))
    );
}
