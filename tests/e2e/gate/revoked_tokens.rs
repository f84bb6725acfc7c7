//! Requests that were authenticated before their token was revoked.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::{Arc, Barrier, Once},
    thread,
};

use cedulon_core::format::Hash;
use cedulon_issuer::{Order, Reason};
use serde_json::json;

use super::fixture::{GateFixture, build_order, denial_reason, spend};
use crate::support::{
    gate::add_agents,
    paying::{MockSeller, PayingGate, build_402_response, default_payment_terms},
};

#[test]
fn a_revoked_tokens_order_is_denied_after_its_agent_is_added_again() {
    let fixture = GateFixture::new(&[]);
    let gate = fixture.start();
    let old_token = gate.add_agent("a").wait().unwrap();
    gate.revoke_agent("a").wait().unwrap();
    let new_token = gate.add_agent("a").wait().unwrap();
    let spend_with = |token: &str| {
        let order = Order {
            agent: Some("a".into()),
            token_hash: Some(Hash::of(token.as_bytes())),
            ..build_order("key", 1)
        };
        denial_reason(spend(&gate, order))
    };
    // The last order repeats the new token's idempotency key.
    assert_eq!(
        [&old_token, &new_token, &old_token].map(|token| spend_with(token)),
        [Some(Reason::AgentRevoked), None, Some(Reason::AgentRevoked)]
    );
    assert_eq!(fixture.count_payments(), 1);
}

#[test]
fn a_revoked_tokens_waiting_duplicate_does_not_pay_after_its_agent_is_added_again() {
    let (gate, _chain) = PayingGate::start_on_chain(&[]);
    add_agents(gate.path(), &["a"]);
    let (barrier, first_request) = (Arc::new(Barrier::new(2)), Once::new());
    let seller_barrier = barrier.clone();
    let seller = MockSeller::start(
        move |_| {
            first_request.call_once(|| {
                seller_barrier.wait();
                seller_barrier.wait();
            });
            build_402_response(json!([default_payment_terms()]))
        },
        |_, _| None,
    );
    let (served, purchase) = (gate.served(), json!({"url": seller.url}));
    thread::scope(|scope| {
        let original = scope.spawn(|| served.call_for_outcome("a", "/pay", &purchase));
        barrier.wait();
        let (address, body) = (
            served.service.url.trim_start_matches("http://"),
            purchase.to_string(),
        );
        let mut duplicate = TcpStream::connect(address).unwrap();
        let request = format!(
            "POST /pay HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {}\r\nConnection: close\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            served.read_token("a"),
            body.len()
        );
        duplicate.write_all(request.as_bytes()).unwrap();
        gate.run("gate agent revoke a").assert_exit_status(0);
        gate.run("gate agent add a --out new.token")
            .assert_exit_status(0);
        barrier.wait();
        assert_eq!(original.join().unwrap(), "agent-revoked");
        let mut response = String::new();
        duplicate.read_to_string(&mut response).unwrap();
        assert!(response.contains("revoked"), "{response}");
    });
    assert_eq!(seller.received_payments(), []);
}
