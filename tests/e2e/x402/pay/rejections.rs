//! The URLs, payment terms and configurations that the gate rejects.

use std::{thread, time::Duration};

use serde_json::json;

use super::create_settling_handler;
use crate::support::{
    chain::{MockChain, rpc_error},
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_402_response, default_payment_terms},
    x402::payee_address,
};

#[test]
fn unsupported_or_over_limit_terms_are_rejected_by_name() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for (member, value, cause) in [
        (
            "scheme",
            json!("upto"),
            "terms-refused: the scheme \"upto\"",
        ),
        (
            "network",
            json!("eip155:8453"),
            "the network \"eip155:8453\"",
        ),
        ("asset", json!(payee_address()), "is not among the policy's"),
        (
            "extra",
            json!({"assetTransferMethod": "permit2"}),
            "the transfer method \"permit2\"",
        ),
        (
            "extra",
            json!({"name": "USD Coin"}),
            "name as \"USD Coin\", but it is \"USDC\"",
        ),
        (
            "extra",
            json!({"paymentFlow": "escrow"}),
            "the paymentFlow \"escrow\"",
        ),
        (
            "extra",
            json!({"name": "GatewayWalletBatched"}),
            "Circle Gateway",
        ),
        ("amount", json!(0.5), "atomic units"),
        ("payTo", json!("shop"), "payTo, \"shop\""),
        ("amount", json!("0.01"), "atomic units"),
        ("maxTimeoutSeconds", json!(-1), "maxTimeoutSeconds"),
        ("amount", json!("100001"), "over the limit of 0.10 USDC"),
        (
            "amount",
            json!("100000"),
            "0.10 USDC, is over the request's maxAmount",
        ),
    ] {
        let max_amount = if value == "100000" { 99_999 } else { 200_000 };
        let mut entry = default_payment_terms();
        entry[member] = value;
        let seller = MockSeller::start(
            move |_| build_402_response(json!([entry])),
            create_settling_handler(&chain),
        );
        gate.run(&format!(
            "gate pay {} --max-amount {max_amount}",
            seller.url
        ))
        .assert_exit_status(1)
        .assert_output_contains(cause);
        assert!(seller.received_payments().is_empty());
    }
    for (body, cause) in [
        ("<html>", "no valid x402 terms"),
        (r#"{"x402Version": 3}"#, "version 3"),
    ] {
        let seller = MockSeller::start(
            move |_| MockResponse::new(402, body),
            create_settling_handler(&chain),
        );
        gate.run(&format!("gate pay {}", seller.url))
            .assert_exit_status(1)
            .assert_output_contains(cause);
    }
}

#[test]
fn a_host_that_the_policy_does_not_allow_gets_no_request() {
    let (gate, _chain) = PayingGate::start_on_chain(&[("[\"127.0.0.1\"]", "[]")]);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap();
    for (purchase, code, cause) in [
        (
            json!({"url": format!("http://{host}/")}),
            "url-refused",
            "not https",
        ),
        (
            json!({"url": format!("https://{host}/")}),
            "url-refused",
            "not public",
        ),
        (
            json!({"url": format!("ftp://{host}/")}),
            "malformed-request",
            "http or https",
        ),
        (
            json!({"url": format!("https://me:secret@{host}/")}),
            "malformed-request",
            "in a header",
        ),
        (
            json!({"url": format!("https://{host}/"), "headers": {"Host": "other"}}),
            "malformed-request",
            "host itself",
        ),
        (
            json!({"url": format!("https://{host}/"), "headers": {"a": "b\r\nc: d"}}),
            "malformed-request",
            "control characters",
        ),
    ] {
        let (_, problem) = gate.pay(purchase);
        assert!(
            problem["title"] == code && problem["detail"].to_string().contains(cause),
            "{problem}"
        );
    }
    listener.set_nonblocking(true).unwrap();
    assert!(
        listener.accept().is_err(),
        "the gate connected to a disallowed host"
    );
}

#[test]
fn no_redirect_is_followed_with_a_payment_or_without() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let redirect_target = MockSeller::start_with_default_terms(create_settling_handler(&chain));
    let redirect = MockResponse::new(307, "").with_header("location", &redirect_target.url);
    let (unpaid_redirect, paid_redirect) = (redirect.clone(), redirect);
    let unpaid = MockSeller::start(
        move |_| unpaid_redirect.clone(),
        create_settling_handler(&chain),
    );
    gate.run(&format!("gate pay {}", unpaid.url))
        .assert_exit_status(1)
        .assert_output_contains("NOT PAID")
        .assert_output_contains(&format!("it redirects to {}", redirect_target.url));
    let paid = MockSeller::start_with_default_terms(move |_, _| Some(paid_redirect.clone()));
    gate.run(&format!("gate pay {}", paid.url))
        .assert_exit_status(1)
        .assert_output_contains("PENDING")
        .assert_output_contains("HTTP 307");
    assert!(redirect_target.received_payments().is_empty());
}

#[test]
fn the_timeout_limits_idle_time_rather_than_total_response_time() {
    let (gate, chain) = PayingGate::start_on_chain(&[("timeout = \"5m\"", "timeout = \"2s\"")]);
    let deliver = create_settling_handler(&chain);
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        let reply = deliver(request, payment)?;
        if request.path.ends_with("silent") {
            thread::sleep(Duration::from_secs(30));
        }
        Some(reply.with_stream(|send| {
            for _ in 0..15 {
                thread::sleep(Duration::from_millis(200));
                send(b"x");
            }
            true
        }))
    });
    gate.run(&format!("gate pay {}?slow", seller.url))
        .assert_exit_status(0)
        .assert_output_contains(&"x".repeat(15));
    gate.run(&format!("gate pay {}?silent", seller.url))
        .assert_exit_status(1)
        .assert_output_contains("SETTLED")
        .assert_output_contains("not delivered")
        .assert_output_contains("timeout");
}

#[test]
fn nothing_is_signed_until_the_nodes_network_is_verified() {
    let (mut gate, chain) = (PayingGate::init(&[]), MockChain::start(0));
    chain.ledger().provider_hook = Box::new(|_, _| rpc_error(401, 0, "no such project"));
    gate.start(&chain.url);
    let seller = MockSeller::start_with_default_terms(create_settling_handler(&chain));
    let (status, problem) = gate.pay(json!({"url": seller.url}));
    assert_eq!(
        (status, &problem["title"]),
        (424, &json!("node-unavailable"))
    );
    assert!(seller.received_payments().is_empty());

    gate.crash();
    chain.ledger().provider_hook =
        Box::new(|_, _| Some(MockResponse::new(200, r#"{"result": "0x2105"}"#)));
    gate.run("gate serve --listen 127.0.0.1:0")
        .assert_exit_status(2)
        .assert_output_contains("serves eip155:8453, not eip155:84532");
}

#[test]
fn a_policy_with_an_invalid_or_ineffective_setting_is_rejected() {
    let lowercase = format!("payees = [\"{:#x}\"]", payee_address());
    for (from, to, cause) in [
        (
            "payees = []",
            &*lowercase,
            &*format!("as {}", payee_address()),
        ),
        (
            "payees = []",
            "payees = [\"0x12ab\"]",
            "0x12ab: an address is",
        ),
        (
            "currencies.USDC",
            "currencies.usdc",
            "none of its currencies",
        ),
        (
            "max_validity",
            "max_valid",
            "line 33: unknown field `max_valid`",
        ),
        (
            "[\"127.0.0.1\"]",
            "[\"http://localhost\"]",
            "is not one host",
        ),
        (
            "timeout = \"5m\"",
            "timeout = \"1h\"",
            "timeout is at most 30m",
        ),
    ] {
        let gate = PayingGate::init(&[]);
        gate.edit_policy(from, to);
        gate.run("gate check")
            .assert_exit_status(2)
            .assert_output_contains("policy.toml: ")
            .assert_output_contains(cause);
    }
}

#[test]
fn approve_normalizes_only_valid_addresses() {
    let (gate, chain) =
        PayingGate::start_on_chain(&[("new_payees = \"allow\"", "new_payees = \"ask\"")]);
    let seller = MockSeller::start_with_default_terms(create_settling_handler(&chain));
    let pay = |key| gate.run(&format!("gate pay {} --idempotency-key {key}", seller.url));
    let (checksummed, lowercase) = (
        payee_address().to_string(),
        format!("{:#x}", payee_address()),
    );
    let mistyped = format!("0x{}", checksummed[2..].chars().rev().collect::<String>());
    for (text, cause) in [
        (&*mistyped, "mistyped"),
        (&lowercase[..41], "40 hex digits"),
    ] {
        gate.run(&format!("gate approve {text}"))
            .assert_exit_status(2)
            .assert_output_contains(cause);
    }
    gate.run(&format!("gate approve {lowercase}"))
        .assert_exit_status(0)
        .assert_output_contains(&checksummed);
    pay(1).assert_exit_status(0);
    gate.run(&format!("gate approve {lowercase} --revoke"))
        .assert_exit_status(0);
    pay(2)
        .assert_exit_status(1)
        .assert_output_contains("approval-required");
}
