//! A restored gate with several tokens waits for earlier authorizations to expire.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use cedulon_x402::evm::Address;
use serde_json::{Value, json};

use crate::support::{
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_402_response, default_payment_terms},
    x402::word_from_u64,
};

/// Moves the stored restore back by the default `max_validity` and the clock allowance.
fn expire_restore_delay(gate: &mut PayingGate) {
    let path = gate.path().join("gate-data/restore.json");
    let mut delay: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    delay["record"]["restoredMs"] =
        json!(delay["record"]["restoredMs"].as_u64().unwrap() - 330_000);
    fs::write(path, delay.to_string()).unwrap();
    gate.crash_and_restart();
}

#[test]
fn a_restored_gate_signs_no_second_token_while_an_earlier_authorization_can_settle() {
    let token = Address::repeat_byte(0xcd);
    let token_tables = format!(
        "[currencies.{token}]\nper_payment = 1000\nper_window = 1000\nwindow = \"24h\"\n\n\
         [rails.x402.tokens.{token}]\nname = \"Tea\"\nversion = \"1\""
    );
    let (mut gate, chain) =
        PayingGate::start_on_chain(&[("# [rails.x402.tokens.ADDRESS]", &token_tables)]);
    // The second token has a large balance and no used nonce.
    chain.ledger().provider_hook = Box::new(move |method, params| {
        (method == "eth_call" && params[0]["to"] == format!("{token:#x}")).then(|| {
            let is_balance = params[0]["data"].to_string().contains("0x70a08231");
            let result = word_from_u64(u64::from(is_balance) << 40);
            MockResponse::new(200, json!({"id": 1, "result": result}))
        })
    });
    gate.crash();
    let mut restored = gate.copy_to_new_machine();
    gate.start(&chain.url);
    let quote_count = AtomicUsize::new(0);
    let seller = MockSeller::start(
        move |_| {
            let mut entry = default_payment_terms();
            if quote_count.fetch_add(1, SeqCst) > 0 {
                entry["asset"] = json!(token);
                entry["extra"] = json!({"name": "Tea", "version": "1"});
            }
            build_402_response(json!([entry]))
        },
        |_, _| Some(MockResponse::new(402, "{}")),
    );
    let pay_with_key = |gate: &PayingGate, key| {
        gate.pay(json!({"url": seller.url, "idempotencyKey": key}))
            .1
    };
    assert_eq!(pay_with_key(&gate, "first")["state"], "pending");
    gate.crash();

    restored.start(&chain.url);
    for _ in 0..2 {
        let denial = pay_with_key(&restored, "first").to_string();
        assert!(denial.contains("several tokens"), "{denial}");
        restored.crash_and_restart();
    }
    seller.received_payments()[0].settle(&chain);
    expire_restore_delay(&mut restored);
    let denial = pay_with_key(&restored, "first").to_string();
    assert!(denial.contains("already paid"), "{denial}");
    assert_eq!(seller.received_payments().len(), 1);

    crate::support::gate::wait_until(|| {
        restored.run("gate resume").assert_exit_status(0);
        pay_with_key(&restored, "second")["state"] == "pending"
    });
}
