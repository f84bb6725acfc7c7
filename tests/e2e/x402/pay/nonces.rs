//! A purchase's nonce is derived, so the chain prevents a second payment for the same idempotency
//! key.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use cedulon_core::clock::now_ms;
use cedulon_x402::evm::Address;
use serde_json::json;

use super::create_settling_handler;
use crate::support::{
    chain::{parse_hex_quantity, rpc_error},
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_402_response, default_payment_terms},
    x402::payee_address,
};

#[test]
fn a_gate_restored_on_another_machine_records_the_old_payment_without_signing() {
    for has_old_state in [true, false] {
        let (mut gate, chain) = PayingGate::start_on_chain(&[]);
        gate.crash();
        let mut restored = gate.copy_to_new_machine();
        gate.start(&chain.url);
        // The price and the payee change after the first quote.
        let quote_count = AtomicU64::new(0);
        let seller = MockSeller::start(
            move |_| {
                let mut entry = default_payment_terms();
                if quote_count.fetch_add(1, Relaxed) > 0 {
                    (entry["amount"], entry["payTo"]) =
                        (json!("2000"), json!(Address::repeat_byte(7)));
                }
                build_402_response(json!([entry]))
            },
            create_settling_handler(&chain),
        );
        let purchase = json!({"url": seller.url, "idempotencyKey": "order-1"});
        let first = gate.pay(purchase.clone()).1;
        gate.crash();

        // The payment is now 1500 blocks old, and the node limits `eth_getLogs` to ten blocks.
        (0..1500).for_each(|_| _ = chain.ledger().mine_block(now_ms() / 1000));
        chain.ledger().provider_hook = Box::new(move |method, params| match method {
            "eth_getLogs"
                if parse_hex_quantity(&params[0]["toBlock"])
                    - parse_hex_quantity(&params[0]["fromBlock"])
                    >= 10 =>
            {
                rpc_error(400, -32600, "up to a 10 block range")
            }
            "eth_call"
                if !has_old_state
                    && params[1] != "latest"
                    && parse_hex_quantity(&params[1]) < 1400 =>
            {
                rpc_error(200, -32000, "missing trie node")
            }
            _ => None,
        });
        restored.start(&chain.url);
        let repeat = restored.wait_for_outcome(&restored.pay(purchase).1);
        let claims = &repeat["receipt"]["claims"];
        assert_eq!(
            json!([
                repeat["state"],
                repeat["ref"],
                claims["amount"],
                claims["payee"]
            ]),
            json!(["settled", first["ref"], "1000", payee_address().to_string()])
        );
        assert_eq!(seller.received_payments().len(), 1);
    }
}

#[test]
fn a_payment_that_the_seller_does_not_name_is_found_in_one_page_on_a_ten_block_node() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    (0..1800).for_each(|block| {
        _ = chain
            .ledger()
            .mine_block(now_ms() / 1000 - 3600 + 2 * block)
    });
    let page_count = Arc::new(AtomicU64::new(0));
    let hook_page_count = page_count.clone();
    chain.ledger().provider_hook = Box::new(move |method, params| {
        let span = (method == "eth_getLogs").then(|| {
            parse_hex_quantity(&params[0]["toBlock"]) - parse_hex_quantity(&params[0]["fromBlock"])
        })?;
        // Count only queries by nonce, since the wallet watch also reads logs at any time.
        hook_page_count.fetch_add(params[0]["topics"][2].is_string().into(), Relaxed);
        rpc_error(400, -32600, "up to a 10 block range").filter(|_| span >= 10)
    });
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        payment.settle(&chain);
        Some(MockResponse::new(200, "the goods"))
    });
    assert_eq!(gate.pay(json!({"url": seller.url})).1["state"], "settled");
    assert_eq!(page_count.load(Relaxed), 1);
}

#[test]
fn nothing_is_signed_while_the_nonce_state_is_unavailable() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(create_settling_handler(&chain));
    chain.ledger().provider_hook =
        Box::new(|method, _| (method == "eth_call").then(|| MockResponse::new(429, "")));
    let (status, problem) = gate.pay(json!({"url": seller.url}));
    assert_eq!(
        json!([status, problem["title"]]),
        json!([424, "node-unavailable"])
    );
    assert!(seller.received_payments().is_empty());
}
