//! An existing gate whose policy has an unsupported token still starts.

use cedulon_core::clock::now_ms;
use cedulon_x402::evm::{Address, Network};
use serde_json::json;

use crate::support::{
    chain::MockChain,
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_402_response, default_payment_terms},
    x402::payee_address,
};

/// Starts a gate with USDC on `network`, and adds a `withdraw_to` with a reload.
fn start_gate_on(network: Network) -> (PayingGate, MockChain) {
    let (mut gate, chain) = (
        PayingGate::init(&[]),
        MockChain::start(now_ms() / 1000 - 3600),
    );
    chain.ledger().token = network.usdc().unwrap().address;
    chain.ledger().provider_hook = Box::new(move |method, _| {
        let response = json!({"id": 1, "result": format!("{:#x}", network.0)});
        (method == "eth_chainId").then(|| MockResponse::new(200, response))
    });
    (chain.ledger()).transfer(0, (Address::default(), gate.wallet), 1 << 40, None);
    gate.edit_policy("eip155:84532", &network.to_string());
    gate.start(&chain.url);
    gate.edit_policy(
        "withdraw_to = []",
        &format!("withdraw_to = [\"{}\"]", payee_address()),
    );
    gate.run("gate reload").assert_exit_status(0);
    (gate, chain)
}

fn request_withdrawal(gate: &PayingGate) -> serde_json::Value {
    let withdrawal =
        json!({"amount": "1000", "currency": "USDC", "to": payee_address().to_string()});
    gate.served()
        .call("operator", "/withdrawals", &withdrawal)
        .1
}

#[test]
fn an_existing_gate_on_arc_denies_purchases_but_closes_its_epoch_and_withdraws() {
    let (gate, chain) = start_gate_on(Network(5042));
    let mut entry = default_payment_terms();
    entry["network"] = json!("eip155:5042");
    entry["asset"] = json!(chain.ledger().token);
    let seller = MockSeller::start(move |_| build_402_response(json!([entry])), |_, _| None);
    gate.run(&format!("gate pay {}", seller.url))
        .assert_exit_status(1)
        .assert_output_contains("USDC on Arc (eip155:5042) is not supported");
    assert!(seller.received_payments().is_empty());
    gate.run("gate close").assert_exit_status(0);
    let withdrawal = request_withdrawal(&gate);
    assert!(
        withdrawal["transaction"]["data"].is_string(),
        "{withdrawal}"
    );
    let status = gate.served().get_status().to_string();
    assert!(!status.contains("is not supported"), "{status}");
}

#[test]
fn a_withdrawal_of_a_token_without_eip3009_is_denied_by_name() {
    let (gate, _chain) = start_gate_on(Network(38833));
    let denial = request_withdrawal(&gate).to_string();
    assert!(denial.contains("USDC on Igra"), "{denial}");
}
