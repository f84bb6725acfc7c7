//! Payments that require an operator's approval.

use std::thread;

use cedulon_issuer::{GateError, Order, Reason};
use serde_json::{Value, json};

use super::fixture::{self, GateFixture, HOUR, denial_reason, spend};
use crate::support::{
    gate::{ServedGate, add_agents, build_order_json, init_gate, wait_for_value},
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_paid_response, default_payment_terms},
    x402::encode_header_value,
};

const ASK_ABOVE: (&str, &str) = ("# ask_above", "ask_above");

fn wait_for_approval_request(gate: &ServedGate) -> Value {
    wait_for_value(|| gate.get_status()["approvals"].get(0).cloned())
}

#[test]
fn an_approval_after_a_crash_allows_only_the_requested_payment() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[ASK_ABOVE]);
    add_agents(dir.path(), &["other"]);
    let gate = ServedGate::start(dir.path());
    assert_eq!(
        gate.call_for_outcome("agent", "/spend", &build_order_json(0, 250)),
        "settled"
    );
    let id = gate.call("agent", "/spend", &build_order_json(1, 300)).1["approval"].clone();
    drop(gate);

    let gate = ServedGate::start(dir.path());
    let id = id.as_str().unwrap();
    gate.run("status")
        .assert_exit_status(0)
        .assert_output_contains(id)
        .assert_output_contains("agent asks to pay 3.00 USD to \"example-shop\"");
    let path = format!("/approvals/{id}");
    assert_eq!(
        ["agent", "other"].map(|agent| gate.call_for_outcome(agent, &path, &Value::Null)),
        ["waiting", "unknown-approval"]
    );
    gate.run(&format!("approve --request {id}"))
        .assert_exit_status(0);
    for (agent, other_order) in [
        ("agent", build_order_json(1, 301)),
        ("agent", build_order_json(2, 300)),
        ("other", build_order_json(1, 300)),
    ] {
        assert_eq!(
            gate.call_for_outcome(agent, "/spend", &other_order),
            "approval-required"
        );
    }
    assert_eq!(
        gate.call_for_outcome("adapter", "/decisions", &build_order_json(1, 300)),
        "approval-required"
    );
    assert_eq!(
        gate.call_for_outcome("agent", "/spend", &build_order_json(1, 300)),
        "settled"
    );
    assert_eq!(
        gate.call_for_outcome("agent", &path, &Value::Null),
        "unknown-approval"
    );
}

#[test]
fn an_approval_request_lasts_until_expiry_despite_another_agents_flood() {
    let fixture = GateFixture::new(&[("per_payment = 100", "per_payment = 100, ask_above = 10")]);
    let gate = fixture.start();
    gate.add_agent("runaway").wait().unwrap();
    let list_pending = || gate.get_status().wait().unwrap().approvals;
    let retry_order = || denial_reason(spend(&gate, fixture::build_order("mine", 11)));
    assert_eq!(retry_order(), Some(Reason::ApprovalRequired));
    for key in 0..200 {
        let agent = Some("runaway".into());
        assert_eq!(
            denial_reason(spend(
                &gate,
                Order {
                    agent,
                    ..fixture::build_order(key, 11)
                }
            )),
            Some(Reason::ApprovalRequired)
        );
    }
    let id = list_pending()
        .into_iter()
        .find(|request| request.agent == "agent")
        .unwrap()
        .id;
    assert_eq!(list_pending().len(), 21);

    fixture.advance_time(12 * HOUR);
    gate.decide_approval(&id, false).wait().unwrap();
    fixture.advance_time(12 * HOUR);
    assert_eq!(
        (list_pending().len(), retry_order()),
        (0, Some(Reason::ApprovalRefused))
    );
    fixture.advance_time(12 * HOUR);
    assert!(matches!(
        gate.decide_approval(&id, true).wait(),
        Err(GateError::UnknownApproval)
    ));
    assert_eq!(retry_order(), Some(Reason::ApprovalRequired));
    gate.decide_approval(&id, true).wait().unwrap();
    fixture.advance_time(24 * HOUR);
    assert_eq!(
        (retry_order(), fixture.count_payments()),
        (Some(Reason::ApprovalRequired), 0)
    );
}

#[test]
fn a_purchase_waits_for_the_decision_on_its_approval_request() {
    let (gate, chain) = PayingGate::start_on_chain(&[
        ("new_payees = \"allow\"", "new_payees = \"ask\""),
        ("# ask_above = \"0.05 USDC\"", "ask_above = 999"),
    ]);
    let required = json!({"x402Version": 2, "accepts": [default_payment_terms()], "resource": {"description": "Tide tables"}});
    let seller = MockSeller::start(
        move |_| {
            MockResponse::new(402, "{}")
                .with_header("payment-required", encode_header_value(&required))
        },
        move |_, payment| Some(build_paid_response(payment.settle(&chain), json!({}))),
    );
    let gate = gate.served();
    for (verb, member, outcome) in [
        ("refuse", "title", "approval-refused"),
        ("approve", "state", "settled"),
    ] {
        let purchase = json!({"url": format!("{}?api_key=hunter2hunter2", seller.url), "idempotencyKey": verb});
        thread::scope(|scope| {
            let caller = scope.spawn(|| gate.call_with_approval_wait("agent", "/pay", &purchase));
            let request = wait_for_approval_request(gate);
            let (redacted_url, _fingerprint) =
                request["url"].as_str().unwrap().rsplit_once('-').unwrap();
            assert_eq!(redacted_url, format!("{}?api_key=REDACTED", seller.url));
            assert_eq!(
                [&request["description"], &request["amount"]],
                ["Tide tables", "1000"]
            );
            assert_eq!(seller.received_payments(), []);
            gate.run(&format!(
                "{verb} --request {}",
                request["id"].as_str().unwrap()
            ))
            .assert_exit_status(0);
            assert_eq!(caller.join().unwrap().1[member], outcome);
        });
    }

    let purchase =
        |path| json!({"url": format!("{}/{path}", seller.url), "idempotencyKey": "swapped"});
    let id = gate.call("agent", "/pay", &purchase("shown")).1["approval"].clone();
    gate.run(&format!("approve --request {}", id.as_str().unwrap()))
        .assert_exit_status(0);
    assert_eq!(
        gate.call_for_outcome("agent", "/pay", &purchase("other")),
        "approval-required"
    );
}

#[test]
fn shutdown_does_not_wait_for_an_approval() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[ASK_ABOVE]);
    let gate = ServedGate::start(dir.path());
    thread::scope(|scope| {
        let caller =
            scope.spawn(|| gate.run("spend 300 USD example-shop --idempotency-key a --wait 10m"));
        wait_for_approval_request(&gate);
        gate.service.send_signal("TERM");
        caller
            .join()
            .unwrap()
            .assert_exit_status(1)
            .assert_output_contains("approval-required");
    });
}
