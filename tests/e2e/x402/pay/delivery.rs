//! Paid responses that need polling, retries or decoding.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::create_settling_handler;
use crate::support::{
    chain::MockChain,
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_paid_response, default_payment_terms},
};

/// Starts a seller that settles the first paid request and sends `replies` in order. The last repeats.
fn start_scripted_seller(chain: &MockChain, replies: Vec<MockResponse>) -> MockSeller {
    let (chain, request_count) = (chain.clone(), AtomicUsize::new(0));
    MockSeller::start_with_default_terms(move |_, payment| {
        let index = request_count.fetch_add(1, Relaxed);
        if index == 0 {
            payment.settle(&chain);
        }
        Some(replies[index.min(replies.len() - 1)].clone())
    })
}

fn create_job_reply() -> MockResponse {
    MockResponse::new(202, json!({"statusUrl": "/jobs/17"}))
}

fn create_encoded_reply(status: u16, coding: &str, hex: &str) -> MockResponse {
    let byte_offsets = (0..hex.len()).step_by(2);
    let body = byte_offsets.map(|offset| u8::from_str_radix(&hex[offset..][..2], 16).unwrap());
    MockResponse {
        body: body.collect(),
        ..MockResponse::new(status, "").with_header("content-encoding", coding)
    }
}

#[track_caller]
fn assert_delivered(result: &Value, expected_text: &str) {
    assert_eq!(
        json!([result["delivered"], result["content"]["text"]]),
        json!([true, expected_text]),
        "{result}"
    );
}

#[test]
fn a_job_whose_status_url_returns_200_is_polled_until_it_finishes() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let final_status = r#"{"state": "succeeded", "response": "high tide"}"#;
    let replies = vec![
        create_job_reply(),
        MockResponse::new(200, json!({"state": "processing"})),
        MockResponse::new(200, r#"{"status": "IN_PROGRESS", "prompt": "\ud83c"}"#),
        MockResponse::new(200, final_status),
    ];
    let seller = start_scripted_seller(&chain, replies);
    assert_delivered(&gate.pay(json!({"url": seller.url})).1, final_status);
}

#[test]
fn a_failed_job_is_not_delivered() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let failure = MockResponse::new(200, json!({"status": "FAILED"}));
    let seller = start_scripted_seller(&chain, vec![create_job_reply(), failure]);
    gate.run(&format!("gate pay {}", seller.url))
        .assert_exit_status(1)
        .assert_output_contains("job ended in the state \"failed\"");
}

#[test]
fn a_job_that_redirects_to_its_result_is_delivered() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let redirect = MockResponse::new(303, "").with_header("location", "17/result");
    let seller =
        MockSeller::start_with_default_terms(move |request, payment| match &*request.path {
            "/goods" => Some(create_job_reply()),
            "/jobs/17" => Some(redirect.clone()),
            "/jobs/17/result" => Some(build_paid_response(payment.settle(&chain), json!({}))),
            _ => Some(MockResponse::new(404, "")),
        });
    assert_delivered(&gate.pay(json!({"url": seller.url})).1, "the goods");
}

#[test]
fn content_with_a_status_member_is_not_a_job() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let content = r#"{"status": "pending"}"#;
    let seller = start_scripted_seller(&chain, vec![MockResponse::new(200, content)]);
    assert_delivered(&gate.pay(json!({"url": seller.url})).1, content);
}

#[test]
fn a_deferred_paid_request_is_retried_with_the_same_authorization() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for status in [429, 503] {
        let deferral = MockResponse::new(status, "").with_header("retry-after", 0);
        let seller =
            start_scripted_seller(&chain, vec![deferral, MockResponse::new(200, "high tide")]);
        assert_delivered(&gate.pay(json!({"url": seller.url})).1, "high tide");
        assert_eq!(
            seller.received_payments(),
            vec![seller.received_payments()[0].clone(); 2]
        );
    }
}

#[test]
fn brotli_and_deflate_are_decoded() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for (coding, hex) in [
        ("br", "80001068696768207469646503"),
        ("deflate", "789ccbc84ccf5028c94c49050011120367"),
    ] {
        let seller = start_scripted_seller(&chain, vec![create_encoded_reply(200, coding, hex)]);
        assert_delivered(&gate.pay(json!({"url": seller.url})).1, "high tide");
    }
}

#[test]
fn an_unsupported_coding_is_named_in_the_result() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = start_scripted_seller(&chain, vec![create_encoded_reply(200, "zstd", "28b52ffd")]);
    let result = gate.pay(json!({"url": seller.url})).1;
    assert_eq!(result["content"]["contentEncoding"], "zstd", "{result}");
}

#[test]
fn a_range_refers_to_the_uncompressed_body() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        payment.settle(&chain);
        Some(match request.headers["accept-encoding"].contains("gzip") {
            true => create_encoded_reply(206, "gzip", "1f8b0800"),
            false => MockResponse::new(206, "high"),
        })
    });
    let purchase = json!({"url": seller.url, "headers": {"range": "bytes=0-3"}});
    assert_delivered(&gate.pay(purchase).1, "high");
}

#[test]
fn a_402_with_a_lone_surrogate_is_paid() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let json = format!(
        r#"{{"x402Version": 2, "resource": {{"description": "Surf \ud83c"}}, "accepts": [{}]}}"#,
        default_payment_terms()
    );
    for reply in [
        MockResponse::new(402, "").with_header("payment-required", STANDARD.encode(&json)),
        MockResponse::new(402, &json),
    ] {
        let seller = MockSeller::start(move |_| reply.clone(), create_settling_handler(&chain));
        assert_delivered(&gate.pay(json!({"url": seller.url})).1, "the goods");
    }
}

#[test]
fn a_402_of_another_protocol_is_rejected_by_name() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for (challenge, expected) in [
        (r#"Payment id="c1", method="tempo""#, "(MPP)"),
        (r#"Bearer realm="api", payment id="c1""#, "(MPP)"),
        (r#"L402 macaroon="AA", invoice="lnbc1""#, "L402"),
        (r#"Bearer realm="api""#, "no valid x402 terms"),
    ] {
        let reply = MockResponse::new(402, json!({"status": 402}))
            .with_header("www-authenticate", challenge);
        let seller = MockSeller::start(move |_| reply.clone(), create_settling_handler(&chain));
        gate.run(&format!("gate pay {}", seller.url))
            .assert_exit_status(1)
            .assert_output_contains(expected);
    }
}

#[test]
fn a_url_whose_secrets_match_their_replacement_is_recorded_in_linear_space() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(create_settling_handler(&chain));
    let query = ["key=R", "%52%45%44%41%43"].repeat(300).join("&");
    let result = gate
        .pay(json!({"url": format!("{}?{query}", seller.url)}))
        .1;
    assert_delivered(&result, "the goods");
    let redacted_query = ["key=REDACTED", "REDACTED"].repeat(300).join("&");
    assert_eq!(
        result["evidence"]["request"]["url"],
        format!("{}?{redacted_query}", seller.url)
    );
}

#[test]
fn an_oversized_402_does_not_displace_the_evidence() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    // Each `1e15` is stored as 18 digits, and each offer gets a check.
    let mut entry = default_payment_terms();
    entry["extra"]["padding"] = "PADDING".into();
    let offers = json!({"offer-receipt": {"info": {"offers": vec![json!({}); 10_000]}}});
    let body = json!({"x402Version": 2, "accepts": [entry], "extensions": offers}).to_string();
    let body = body.replace("\"PADDING\"", &format!("[{}]", ["1e15"; 40_000].join(",")));
    let seller = MockSeller::start(
        move |_| MockResponse::new(402, &body),
        create_settling_handler(&chain),
    );
    let result = gate.pay(json!({"url": seller.url})).1;
    let evidence = &result["evidence"];
    assert_eq!(
        evidence["paymentRequiredTruncated"], true,
        "{}",
        result["detail"]
    );
    assert_eq!(evidence["paymentPayload"]["accepted"]["amount"], "1000");
    assert!(evidence["delivery"].is_object());
}

#[test]
fn a_repeat_after_a_long_rate_limit_sends_the_same_authorization() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let (deliver, request_count) = (create_settling_handler(&chain), AtomicUsize::new(0));
    let seller = MockSeller::start_with_default_terms(move |request, payment| match request_count
        .fetch_add(1, Relaxed)
    {
        0 => Some(MockResponse::new(429, "").with_header("retry-after", 45)),
        _ => deliver(request, payment),
    });
    let first_result = gate.pay(json!({"url": seller.url})).1;
    assert_eq!(first_result["content"]["status"], 429);
    assert_delivered(&gate.pay(json!({"url": seller.url})).1, "the goods");
    assert_eq!(
        seller.received_payments(),
        vec![seller.received_payments()[0].clone(); 2]
    );
}

const TOOL_CALL: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call"}"#;

/// Returns a JSON-RPC response with `members`, as JSON and as a stream of server-sent events.
fn create_mcp_replies(mut members: Value) -> [MockResponse; 2] {
    members["jsonrpc"] = "2.0".into();
    let events = format!("id: 0\r\ndata:\r\n\r\nevent: message\r\ndata: {members}\r\n\r\n");
    [
        MockResponse::new(200, members).with_header("content-type", "application/json"),
        MockResponse::new(200, events).with_header("content-type", "text/event-stream"),
    ]
}

#[test]
fn a_paid_mcp_tool_is_rejected_by_name() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let required = json!({"x402Version": 2, "accepts": [default_payment_terms()]});
    let text_content = json!([{"type": "text", "text": required.to_string()}]);
    let challenges = json!({"challenges": [{"method": "tempo"}]});
    let mpp_metadata = json!({"org.paymentauth/payment-required": challenges});
    for (members, expected) in [
        (
            json!({"result": {"isError": true, "structuredContent": required}}),
            "paid MCP tool",
        ),
        (
            json!({"result": {"isError": true, "content": text_content}}),
            "paid MCP tool",
        ),
        (
            json!({"error": {"code": 402, "data": required}}),
            "paid MCP tool",
        ),
        (
            json!({"error": {"code": -32042, "data": challenges}}),
            "(MPP)",
        ),
        (
            json!({"result": {"isError": true, "_meta": mpp_metadata}}),
            "(MPP)",
        ),
    ] {
        for reply in create_mcp_replies(members) {
            let seller = MockSeller::start(move |_| reply.clone(), create_settling_handler(&chain));
            gate.run(&format!("gate pay {} --body {TOOL_CALL}", seller.url))
                .assert_exit_status(1)
                .assert_output_contains(expected);
        }
    }
}

#[test]
fn an_mcp_response_that_requests_no_payment_is_forwarded_unchanged() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for members in [
        json!({"result": {"structuredContent": {"x402Version": 2, "accepts": []}}}),
        json!({"error": {"code": -32042, "data": {"elicitations": []}}}),
    ] {
        for reply in create_mcp_replies(members) {
            let expected = String::from_utf8(reply.body.clone()).unwrap();
            let seller = MockSeller::start(move |_| reply.clone(), create_settling_handler(&chain));
            assert_delivered(
                &gate.pay(json!({"url": seller.url, "body": TOOL_CALL})).1,
                &expected,
            );
        }
    }
}
