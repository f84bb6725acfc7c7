//! Five agents on one wallet, with an operator at the console in Chromium.

use std::{fs, process::Command, thread};

use serde_json::{Value, json};

use super::MarketFixture;
use crate::support::{
    ProcessOutput,
    gate::{add_agents, extend_policy, wait_for_value, wait_until},
    http::MockResponse,
    paying::{MockSeller, default_payment_terms},
    repository_path,
    x402::encode_header_value,
};

const LIMITS: &str = r#"
[agents.intern.currencies.USDC]
per_window = "0.002 USDC"
[agents.buyer.currencies.USDC]
ask_above = "0.0005 USDC"
"#;

/// A default anvil account, which has gas and whose transactions anvil signs.
const TREASURY: &str = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266";

#[test]
fn five_agents_on_one_wallet_pass_a_single_audit() {
    let market = MarketFixture::start();
    let (gate, served) = (&market.gate, market.gate.served());
    add_agents(
        gate.path(),
        &["research", "support", "buyer", "intern", "tester"],
    );
    extend_policy(gate.path(), LIMITS);
    gate.edit_policy("withdraw_to = []", &format!("withdraw_to = ['{TREASURY}']"));
    gate.run("gate reload").assert_exit_status(0);
    let order = |path: &str, key: u8| json!({"url": format!("{}{path}", market.seller_url), "idempotencyKey": key.to_string()});
    let buy = |agent, key| served.call_for_outcome(agent, "/pay", &order("/weather", key));

    assert_eq!(
        [1, 2, 3].map(|key| buy("intern", key)),
        ["settled", "settled", "limit-cumulative"]
    );
    assert_eq!(
        ["research", "support"].map(|agent| buy(agent, 1)),
        ["settled"; 2]
    );

    let slow = "/failure/slow-settle";
    thread::scope(|scope| {
        scope.spawn(|| served.call("tester", "/pay", &order(slow, 1)));
        wait_for_value(|| market.fetch_payment_headers(slow).pop());
        gate.run("gate agent revoke tester").assert_exit_status(0);
    });
    assert_eq!(served.call("tester", "/pay", &order("/weather", 2)).0, 401);

    let markup_seller = MockSeller::start(
        |_| {
            let description = "<img src=x onerror=alert(1)>\u{202e}".to_owned() + &"W".repeat(150);
            let challenge = json!({"x402Version": 2, "resource": {"url": "/", "description": description}, "accepts": [default_payment_terms()]});
            MockResponse::new(402, "{}")
                .with_header("payment-required", encode_header_value(&challenge))
        },
        |_, _| None,
    );
    let screenshots = repository_path("target/interop/screenshots/console");
    fs::create_dir_all(&screenshots).unwrap();
    thread::scope(|scope| {
        let waiting = [order("/weather", 1), json!({"url": markup_seller.url})].map(|order| {
            scope.spawn(move || served.call_with_approval_wait("buyer", "/pay", &order).1)
        });
        wait_until(|| served.get_status()["approvals"].as_array().unwrap().len() == 2);
        ProcessOutput::capture(
            Command::new(repository_path("target/interop/python/bin/python"))
                .arg(repository_path("tests/interop/python/console.py"))
                .args([&served.service.url, &market.seller_url])
                .arg(screenshots)
                .current_dir(gate.path()),
        )
        .assert_exit_status(0);
        let [approved, rejected] = waiting.map(|handle| handle.join().unwrap());
        assert_eq!(
            [&approved["state"], &rejected["title"]],
            ["settled", "approval-refused"]
        );
    });
    assert!(markup_seller.received_payments().is_empty());
    assert_eq!(
        [buy("support", 2), buy("research", 2)],
        ["paused", "unauthorized"]
    );

    let withdrawal = gate.run(&format!("gate withdraw 5000 USDC {TREASURY} --json"));
    let transaction = &withdrawal.assert_exit_status(0).parse_json()["transaction"];
    let call = json!({"from": TREASURY, "to": transaction["to"], "data": transaction["data"]});
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "eth_sendTransaction", "params": [call]});
    let mut response = ureq::post(&market.rpc)
        .content_type("application/json")
        .send(call.to_string())
        .unwrap();
    let response: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
    assert!(response["result"].is_string(), "{response}");
    wait_until(|| served.get_status()["openAttempts"] == json!([]));
    market.assert_unconditional_pass(7);
}
