//! A gate that is restored from an old backup cannot pay a purchase a second time.

use std::{
    collections::HashSet,
    fs,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use cedulon_core::{clock::now_ms, format::Hash};
use cedulon_x402::evm::{Address, Word};
use serde_json::{Value, json};

use super::{
    content::start_settling_seller,
    retries::end_retry_periods,
    via::{get_header, post_via, read_response},
};
use crate::support::{
    chain::MockChain,
    gate::wait_until,
    http::MockResponse,
    paying::{
        MockSeller, PayingGate, build_402_response, build_paid_response, default_payment_terms,
    },
    x402::{payee_address, word_from_u64},
};

/// Returns a running gate, a backup from before its first purchase, and their chain.
fn start_with_backup(policy_edits: &[(&str, &str)]) -> (PayingGate, PayingGate, MockChain) {
    let (mut gate, chain) = PayingGate::start_on_chain(policy_edits);
    gate.crash();
    let backup = gate.copy_to_new_machine();
    gate.start(&chain.url);
    (gate, backup, chain)
}

/// Returns a seller that rejects `rejection_count` payments, and settles the later ones.
fn start_rejecting_seller(chain: &MockChain, rejection_count: usize) -> MockSeller {
    let (chain, payment_count) = (chain.clone(), AtomicUsize::new(0));
    MockSeller::start_with_default_terms(move |_, payment| {
        Some(match payment_count.fetch_add(1, SeqCst) < rejection_count {
            true => MockResponse::new(402, "{}"),
            false => build_paid_response(payment.settle(&chain), Value::Null),
        })
    })
}

fn pay_with_key(gate: &PayingGate, seller: &MockSeller) -> Value {
    let purchase = json!({"url": seller.url, "idempotencyKey": "order-1"});
    gate.pay(purchase).1
}

fn collect_nonces(seller: &MockSeller) -> HashSet<Word> {
    let payments = seller.received_payments().into_iter();
    payments
        .map(|payment| payment.parse_authorization_field("nonce"))
        .collect()
}

#[test]
fn a_restored_gate_does_not_pay_a_key_that_settled_on_its_fourth_try() {
    let (gate, mut backup, chain) = start_with_backup(&[]);
    // Every unused authorization has expired by this block's time.
    chain.ledger().mine_block(now_ms() / 1000 + 3600);
    let seller = start_rejecting_seller(&chain, 3);
    let tries = [(); 4].map(|()| pay_with_key(&gate, &seller));
    assert_eq!(
        json!([tries[3]["state"], tries[3]["abortedTries"]]),
        json!(["settled", 3])
    );
    backup.start(&chain.url);
    let repeat = pay_with_key(&backup, &seller);
    assert_eq!(
        json!([
            repeat["title"],
            repeat["ref"],
            seller.received_payments().len()
        ]),
        json!(["content-unavailable", tries[3]["ref"], 4])
    );
}

#[test]
fn a_restored_gate_signs_the_nonce_of_an_unsettled_second_try() {
    let (gate, mut backup, chain) = start_with_backup(&[]);
    let quote_count = AtomicUsize::new(0);
    let seller = MockSeller::start(
        move |_| {
            let mut entry = default_payment_terms();
            entry["maxTimeoutSeconds"] = json!(60 * (1 + quote_count.fetch_add(1, SeqCst)));
            build_402_response(json!([entry]))
        },
        |_, _| Some(MockResponse::new(402, "{}")),
    );
    let first_try = pay_with_key(&gate, &seller);
    let expiry_seconds = seller.received_payments()[0].parse_authorization_field("validBefore");
    chain.ledger().mine_block(expiry_seconds);
    assert_eq!(gate.wait_for_outcome(&first_try)["state"], "aborted");
    assert_eq!(pay_with_key(&gate, &seller)["state"], "pending");

    backup.start(&chain.url);
    pay_with_key(&backup, &seller);
    assert_eq!(
        (
            seller.received_payments().len(),
            collect_nonces(&seller).len()
        ),
        (3, 1)
    );
}

#[test]
fn a_key_whose_nonce_was_cancelled_is_paid_once_with_the_next_nonce() {
    let (gate, mut backup, chain) = start_with_backup(&[]);
    let seller = start_rejecting_seller(&chain, 1);
    let first_try = pay_with_key(&gate, &seller);
    let nonce = seller.received_payments()[0].parse_authorization_field("nonce");
    chain
        .ledger()
        .cancel_authorization(now_ms() / 1000, gate.wallet, nonce);
    assert_eq!(gate.wait_for_outcome(&first_try)["state"], "aborted");
    let second_try = pay_with_key(&gate, &seller);
    assert_eq!(second_try["delivered"], true);

    backup.start(&chain.url);
    assert_eq!(pay_with_key(&backup, &seller)["ref"], second_try["ref"]);
    assert_eq!(seller.received_payments().len(), 2);
}

#[test]
fn a_key_that_an_earlier_release_paid_on_its_third_try_is_not_paid_again() {
    let (_, mut backup, chain) = start_with_backup(&[]);
    let wallet_key = fs::read_to_string(backup.path().join("gate-data/wallet.key")).unwrap();
    let secret: Word = wallet_key.trim().parse().unwrap();
    let legacy_nonce = Hash::of_parts(&[
        b"cedulon-witness x402 nonce 1",
        &secret.0,
        &Hash::of(b"").0,
        &Hash::of(b"order-1").0,
        &2_u32.to_be_bytes(),
    ]);
    let (parties, nonce) = ((backup.wallet, payee_address()), Word::from(legacy_nonce.0));
    (chain.ledger()).transfer(now_ms() / 1000, parties, 1000, Some(nonce));
    backup.start(&chain.url);
    let seller = start_settling_seller(&chain, |response| response);
    assert_eq!(pay_with_key(&backup, &seller)["state"], "settled");
    assert!(seller.received_payments().is_empty());
}

#[test]
fn a_restored_gate_does_not_pay_a_key_again_in_another_token() {
    let token = Address::repeat_byte(0xcd);
    let token_tables = format!(
        "[currencies.{token}]\nper_payment = 1000\nper_window = 1000\nwindow = \"24h\"\n\n\
         [rails.x402.tokens.{token}]\nname = \"Tea\"\nversion = \"1\""
    );
    let (gate, mut backup, chain) =
        start_with_backup(&[("# [rails.x402.tokens.ADDRESS]", &token_tables)]);
    // The second token has a large balance and no used nonce.
    chain.ledger().provider_hook = Box::new(move |method, params| {
        (method == "eth_call" && params[0]["to"] == format!("{token:#x}")).then(|| {
            let is_balance = params[0]["data"].to_string().contains("0x70a08231");
            let result = word_from_u64(u64::from(is_balance) << 40);
            MockResponse::new(200, json!({"id": 1, "result": result}))
        })
    });
    let (quote_count, seller_chain) = (AtomicUsize::new(0), chain.clone());
    let seller = MockSeller::start(
        move |_| {
            let mut entry = default_payment_terms();
            if quote_count.fetch_add(1, SeqCst) > 0 {
                entry["asset"] = json!(token);
                entry["extra"] = json!({"name": "Tea", "version": "1"});
            }
            build_402_response(json!([entry]))
        },
        move |_, payment| {
            Some(build_paid_response(
                payment.settle(&seller_chain),
                Value::Null,
            ))
        },
    );
    assert_eq!(pay_with_key(&gate, &seller)["state"], "settled");
    backup.start(&chain.url);
    let denial = pay_with_key(&backup, &seller);
    assert!(
        denial["detail"].to_string().contains("already paid"),
        "{denial}"
    );
    assert_eq!(seller.received_payments().len(), 1);
}

#[test]
fn a_restored_gate_treats_a_keyless_request_as_a_retry_of_the_last_purchase_on_chain() {
    let (gate, mut backup, chain) = start_with_backup(&[]);
    let seller = start_settling_seller(&chain, |response| response);
    for _ in 0..6 {
        assert!(!read_response(post_via(&gate, &seller.url, &[])).2);
    }
    backup.start(&chain.url);
    let retry = post_via(&backup, &seller.url, &[]);
    assert_eq!(
        get_header(&retry, "gate-error"),
        Some("content-unavailable")
    );
    assert_eq!(seller.received_payments().len(), 6);

    end_retry_periods(&mut backup);
    wait_until(|| {
        backup.run("gate resume").assert_exit_status(0);
        post_via(&backup, &seller.url, &[]).status() == 200
    });
    assert_eq!(collect_nonces(&seller).len(), 7);
}
