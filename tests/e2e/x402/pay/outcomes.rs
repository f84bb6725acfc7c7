//! Once an authorization has been sent, only the chain determines the attempt's outcome.

use std::{
    process::Stdio,
    sync::{Mutex, mpsc},
};

use cedulon_core::clock::now_ms;
use serde_json::{Value, json};

use super::create_settling_handler;
use crate::support::{
    chain::{API_KEY, rpc_error},
    gate::{edit_file, wait_for_value, wait_until},
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_paid_response},
    x402::word_from_u64,
};

/// A policy edit that limits the budget to one payment.
const ONE_PAYMENT_BUDGET: (&str, &str) = ("per_window = 1_000_000", "per_window = 1500");

/// Restarts the gate, and returns the attempt once the gate has queried the chain for it.
fn restart_and_get_attempt(gate: &mut PayingGate, seller: &MockSeller) -> Value {
    gate.crash_and_restart();
    let attempt = || gate.pay(json!({"url": seller.url})).1;
    wait_for_value(|| {
        Some(attempt()).filter(|attempt| !attempt["reason"].to_string().contains("restarted"))
    })
}

#[test]
fn a_rejected_payment_reserves_its_budget_until_a_final_block_reaches_its_expiry() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[ONE_PAYMENT_BUDGET]);
    let seller = MockSeller::start_with_default_terms(|_, _| {
        Some(MockResponse::new(402, r#"{"error": "try again"}"#))
    });
    let (status, purchase) = gate.pay(json!({"url": seller.url}));
    assert_eq!((status, &purchase["receipt"]), (202, &Value::Null));
    assert_eq!(
        purchase["evidence"]["delivery"]["error"],
        "the seller says \"try again\""
    );
    let another = json!({"url": seller.url, "idempotencyKey": "another"});
    assert_eq!(gate.pay(another.clone()).1["title"], "limit-cumulative");

    let valid_before: u64 = seller.received_payments()[0].parse_authorization_field("validBefore");
    chain.ledger().unfinalized_block_count = 1;
    chain.ledger().mine_block(valid_before - 1);
    chain.ledger().mine_block(valid_before);
    assert_eq!(
        restart_and_get_attempt(&mut gate, &seller)["state"],
        "pending"
    );
    chain.ledger().unfinalized_block_count = 0;
    assert_eq!(
        gate.wait_for_outcome(&purchase)["reason"],
        "the authorization expired unused"
    );
    assert_eq!(seller.received_payments().len(), 1);
    gate.pay(another);
    assert_eq!(seller.received_payments().len(), 2);
}

#[test]
fn a_sellers_unconfirmed_success_claim_leaves_the_epoch_open() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    edit_file(
        &gate.path().join("gate-data/gate.toml"),
        &[("\"1h\"", "\"1s\"")],
    );
    gate.crash_and_restart();
    // A real transaction of the same wallet and amount, under another nonce.
    let seller_chain = chain.clone();
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        let parties = (
            payment.parse_authorization_field("from"),
            payment.parse_authorization_field("to"),
        );
        Some(build_paid_response(
            seller_chain
                .ledger()
                .transfer(0, parties, 1000, Some(word_from_u64(1))),
            json!({}),
        ))
    });
    let (status, purchase) = gate.pay(json!({"url": seller.url}));
    assert_eq!(
        (status, &purchase["content"]["text"]),
        (202, &json!("the goods"))
    );
    let get_closed_until_ms = || {
        let export = gate.run(&format!("gate export --out {}.cbor --json", now_ms()));
        (export.status == Some(0)).then(|| export.parse_json()["endMs"].as_u64().unwrap())
    };
    assert!(get_closed_until_ms() <= purchase["openedMs"].as_u64());

    chain.ledger().mine_block(now_ms() / 1000 + 3600);
    assert_eq!(
        gate.wait_for_outcome(&purchase)["receipt"]["claims"]["outcome"],
        "aborted"
    );
    wait_until(|| get_closed_until_ms() > purchase["openedMs"].as_u64());
}

#[test]
fn a_spent_nonce_is_resolved_only_by_its_log() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    chain.ledger().has_log_timestamps = false;
    let (late, cancelled) = (
        MockSeller::start_with_default_terms(|_, _| None),
        MockSeller::start_with_default_terms(|_, _| None),
    );
    let purchase = [&late, &cancelled].map(|seller| gate.pay(json!({"url": seller.url})).1);
    {
        // Both nonces are spent and expired, but the node omits one log and the other is not final.
        let (payment, ledger) = (&late.received_payments()[0], &mut chain.ledger());
        ledger.omitted_block = Some(ledger.block_times.len() as u64);
        ledger.transfer(
            now_ms() / 1000,
            (gate.wallet, payment.parse_authorization_field("to")),
            1000,
            Some(payment.parse_authorization_field("nonce")),
        );
        ledger.mine_block(now_ms() / 1000 + 3600);
        ledger.cancel_authorization(
            0,
            gate.wallet,
            cancelled.received_payments()[0].parse_authorization_field("nonce"),
        );
        ledger.unfinalized_block_count = 1;
    }
    assert_eq!(
        restart_and_get_attempt(&mut gate, &late)["reason"],
        "the nonce is spent, but the node does not show its log yet"
    );
    assert_eq!(
        restart_and_get_attempt(&mut gate, &cancelled)["state"],
        "pending"
    );
    chain.ledger().omitted_block = None;
    chain.ledger().unfinalized_block_count = 0;
    assert_eq!(
        gate.wait_for_outcome(&purchase[0])["evidence"]["chain"],
        json!({"transaction": word_from_u64(2), "blockNumber": 2})
    );
    assert_eq!(gate.wait_for_outcome(&purchase[0])["state"], "settled");
    assert_eq!(
        gate.wait_for_outcome(&purchase[1])["reason"],
        "the authorization was cancelled"
    );
}

#[test]
fn a_node_that_fails_delays_the_receipt_but_not_the_content() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let (deliver, seller_chain) = (create_settling_handler(&chain), chain.clone());
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        seller_chain.ledger().provider_hook =
            Box::new(|_, _| rpc_error(401, -32000, &format!("bad key {API_KEY}")));
        deliver(request, payment)
    });
    let (status, purchase) = gate.pay(json!({"url": seller.url}));
    assert_eq!((status, &purchase["delivered"]), (202, &json!(true)));
    assert_eq!(
        purchase["reason"],
        "the node rejected eth_getBlockByNumber: bad key …"
    );
    chain.ledger().provider_hook = Box::new(|_, _| None);
    assert_eq!(gate.wait_for_outcome(&purchase)["state"], "settled");
}

#[test]
fn a_payment_interrupted_by_sigkill_is_resolved_after_the_restart() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[ONE_PAYMENT_BUDGET]);
    let (release_sender, release_receiver) = mpsc::channel::<()>();
    let release_receiver = Mutex::new(Some(release_receiver));
    // The seller never responds to the first request, and rejects the same authorization
    // afterwards.
    let seller = MockSeller::start_with_default_terms(move |_, _| {
        let first = release_receiver.lock().unwrap().take();
        first.map_or(Some(MockResponse::new(402, "{}")), |release_receiver| {
            release_receiver.recv().ok().and(None)
        })
    });
    let mut agent = gate
        .build_command(&format!("gate pay {}", seller.url))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let payment = wait_for_value(|| seller.received_payments().pop());
    let pending = restart_and_get_attempt(&mut gate, &seller);
    assert_eq!(
        (agent.wait().unwrap().code(), &pending["state"]),
        (Some(2), &json!("pending"))
    );
    assert_eq!(
        gate.pay(json!({"url": seller.url, "idempotencyKey": "another"}))
            .1["title"],
        "limit-cumulative"
    );
    payment.settle(&chain);
    drop(release_sender);
    assert_eq!(gate.wait_for_outcome(&pending)["state"], "settled");
    assert_eq!(seller.received_payments(), [payment.clone(), payment]);
}

#[test]
fn a_seller_cannot_make_the_evidence_unreadable_by_nesting() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        let nested = (0..126).fold(Value::Null, |inner, _| json!([inner]));
        Some(build_paid_response(payment.settle(&chain), nested))
    });
    let purchase = gate.pay(json!({"url": seller.url})).1;
    assert_eq!(
        gate.wait_for_outcome(&purchase)["evidence"]["delivery"]["status"],
        200
    );
}
