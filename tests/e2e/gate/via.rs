//! `/via`, tested with a standard HTTP client.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};
use ureq::{Body, http::Response};

use super::content::{Latch, build_http_client, start_settling_seller};
use crate::support::{
    gate::wait_until,
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_paid_response},
};

pub(super) fn format_via_path(url: &str) -> String {
    format!("/via/{}", url.replacen("://", "/", 1))
}

pub(super) fn send_via(
    gate: &PayingGate,
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Response<Body> {
    let served = gate.served();
    let request = ureq::http::Request::builder()
        .method(method)
        .uri(format!("{}{}", served.service.url, format_via_path(url)))
        .header(
            "authorization",
            format!("Bearer {}", served.read_token("agent")),
        );
    let request = (headers.iter()).fold(request, |request, (name, value)| {
        request.header(*name, *value)
    });
    build_http_client(None)
        .run(request.body(body).unwrap())
        .unwrap()
}

pub(super) fn post_via(gate: &PayingGate, url: &str, headers: &[(&str, &str)]) -> Response<Body> {
    send_via(gate, "POST", url, headers, b"prompt")
}

pub(super) fn get_header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response
        .headers()
        .get(name)
        .map(|value| value.to_str().unwrap())
}

/// Returns the status, the body, and whether the response is marked as a repeat.
pub(super) fn read_response(mut response: Response<Body>) -> (u16, String, bool) {
    let text = response.body_mut().read_to_string().unwrap();
    (
        response.status().as_u16(),
        text,
        get_header(&response, "gate-repeated").is_some(),
    )
}

#[test]
fn a_request_is_forwarded_unchanged_except_for_the_gates_credentials() {
    let ((gate, chain), recorded) = (
        PayingGate::start_on_chain(&[]),
        Arc::new(Mutex::new(Value::Null)),
    );
    let seller_record = recorded.clone();
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        *seller_record.lock().unwrap() =
            json!([request.method, request.path, request.body, request.headers]);
        let reply =
            build_paid_response(payment.settle(&chain), Value::Null).with_header("x-usage", "7");
        Some(MockResponse {
            status: 201,
            body: vec![0, 255, 10],
            ..reply
        })
    });
    let token = gate.served().read_token("agent");
    let headers = [
        ("x-api-key", &*token),
        ("cookie", "gate=1"),
        ("x-model", "large"),
        ("gate-tool", "search"),
    ];
    let url = format!("{}/a%2Fb?q=%20x&q=2", seller.url);
    let mut response = send_via(&gate, "PUT", &url, &headers, &[255, 0]);
    assert_eq!(response.body_mut().read_to_vec().unwrap(), [0, 255, 10]);
    assert_eq!(
        (
            response.status().as_u16(),
            get_header(&response, "x-usage"),
            get_header(&response, "gate-error")
        ),
        (201, Some("7"), None)
    );
    let recorded = recorded.lock().unwrap().clone();
    assert_eq!(
        json!([
            recorded[0],
            recorded[1],
            recorded[2],
            recorded[3]["x-model"]
        ]),
        json!(["PUT", "/goods/a%2Fb?q=%20x&q=2", [255, 0], "large"])
    );
    assert!(
        !recorded.to_string().contains(&token)
            && !recorded.to_string().contains("gate=1")
            && recorded[3].get("gate-tool").is_none()
    );
    let attempt = format!(
        "/attempts/{}",
        get_header(&response, "gate-attempt").unwrap()
    );
    wait_until(|| gate.get(&attempt)["state"] == "settled");
    assert_eq!(gate.get(&attempt)["request"]["tool"], "search");

    for (url, body) in [
        (format!("{}?key={token}", seller.url), ""),
        (seller.url.clone(), &*token),
    ] {
        let rejection = send_via(&gate, "POST", &url, &[], body.as_bytes());
        assert_eq!(
            get_header(&rejection, "gate-error"),
            Some("malformed-request")
        );
    }
    assert_eq!(seller.received_payments().len(), 1);
}

#[test]
fn only_the_gates_own_errors_have_the_gate_error_header() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let paid = start_settling_seller(&chain, |response| response);
    let private = paid.url.replace("http://127.0.0.1", "https://localhost");
    for (url, headers, status, code) in [
        (
            &*paid.url,
            &[("gate-max-amount", "999")][..],
            403,
            "limit-amount",
        ),
        (&private, &[], 403, "url-refused"),
        ("ftp://seller.invalid/", &[], 400, "malformed-request"),
    ] {
        let response = post_via(&gate, url, headers);
        assert_eq!(
            (
                response.status().as_u16(),
                get_header(&response, "gate-error")
            ),
            (status, Some(code))
        );
    }
    let unauthenticated = build_http_client(None)
        .get(format!(
            "{}{}",
            gate.served().service.url,
            format_via_path(&paid.url)
        ))
        .call();
    assert_eq!(
        get_header(&unauthenticated.unwrap(), "gate-error"),
        Some("unauthorized")
    );
    assert!(paid.received_payments().is_empty());

    let failing = MockSeller::start(|_| MockResponse::new(404, "no such thing"), |_, _| None);
    let response = post_via(&gate, &failing.url, &[]);
    assert_eq!(
        (
            get_header(&response, "gate-error"),
            get_header(&response, "gate-attempt")
        ),
        (None, None)
    );
    assert_eq!(
        read_response(response),
        (404, "no such thing".into(), false)
    );
}

#[test]
fn a_sellers_control_headers_do_not_reach_the_client() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let names = [
        "set-cookie",
        "gate-error",
        "refresh",
        "location",
        "access-control-allow-origin",
        "content-security-policy",
    ];
    for status in [200, 307] {
        let add_control_headers = move |reply| {
            (names.iter()).fold(MockResponse { status, ..reply }, |reply, name| {
                reply.with_header(name, "/injected")
            })
        };
        for seller in [
            start_settling_seller(&chain, add_control_headers),
            MockSeller::start(
                move |_| add_control_headers(MockResponse::new(200, "")),
                |_, _| None,
            ),
        ] {
            let response = post_via(&gate, &seller.url, &[]);
            assert!(
                names
                    .iter()
                    .all(|name| get_header(&response, name) != Some("/injected"))
            );
            assert_eq!(get_header(&response, "gate-location"), Some("/injected"));
            match status {
                200 => assert!(
                    get_header(&response, "content-security-policy")
                        .unwrap()
                        .contains("sandbox")
                ),
                _ => assert_eq!(
                    (
                        response.status().as_u16(),
                        get_header(&response, "gate-error")
                    ),
                    (424, Some("seller-redirect"))
                ),
            }
        }
    }
}

#[test]
fn events_are_streamed_without_blocking_other_purchases() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let quick = start_settling_seller(&chain, |response| response);
    for is_paid in [true, false] {
        let latch = Latch::default();
        let seller_latch = latch.clone();
        let events = move |reply: MockResponse| {
            let seller_latch = seller_latch.clone();
            reply.with_stream(move |send| {
                (
                    send(b"data: one\n"),
                    seller_latch.wait(),
                    send(b"data: two\n"),
                    true,
                )
                    .3
            })
        };
        let slow = match is_paid {
            true => start_settling_seller(&chain, events),
            false => MockSeller::start(move |_| events(MockResponse::new(200, "")), |_, _| None),
        };
        let mut lines =
            BufReader::new(post_via(&gate, &slow.url, &[]).into_body().into_reader()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "data: one");
        assert_eq!(
            read_response(post_via(&gate, &quick.url, &[])),
            (200, "the goods".into(), false)
        );
        latch.open();
        assert_eq!(lines.map(Result::unwrap).collect::<Vec<_>>(), ["data: two"]);
    }
}

#[test]
fn repeating_a_completed_request_is_a_new_purchase_unless_it_has_the_same_key() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for is_streamed in [false, true] {
        let seller = start_settling_seller(&chain, move |response| match is_streamed {
            true => response.with_stream(|send| (send(b"the goods"), true).1),
            false => response,
        });
        for payment_count in 1..=3 {
            assert_eq!(
                read_response(post_via(&gate, &seller.url, &[])),
                (200, "the goods".into(), false)
            );
            assert_eq!(seller.received_payments().len(), payment_count);
        }
        let key = [("idempotency-key", &*seller.url)];
        for is_repeat in [false, true, true] {
            assert_eq!(
                read_response(post_via(&gate, &seller.url, &key)),
                (200, "the goods".into(), is_repeat)
            );
        }
        let other = send_via(&gate, "POST", &seller.url, &key, b"another prompt");
        assert_eq!(
            (
                get_header(&other, "gate-error"),
                seller.received_payments().len()
            ),
            (Some("idempotency-conflict"), 4)
        );
    }
}

#[test]
fn a_retry_after_a_timeout_or_a_500_does_not_pay_again_even_across_a_crash() {
    let ((mut gate, chain), latch) = (PayingGate::start_on_chain(&[]), Latch::default());
    let seller_latch = latch.clone();
    let slow = start_settling_seller(&chain, move |response| (seller_latch.wait(), response).1);
    let mut socket =
        TcpStream::connect(gate.served().service.url.trim_start_matches("http://")).unwrap();
    let (path, token) = (
        format_via_path(&slow.url),
        gate.served().read_token("agent"),
    );
    write!(socket, "POST {path} HTTP/1.1\r\nhost: gate\r\nauthorization: Bearer {token}\r\ncontent-length: 6\r\n\r\nprompt").unwrap();
    wait_until(|| slow.received_payments().len() == 1);
    drop(socket);
    latch.open();
    wait_until(|| gate.served().get_status()["receipts"] == 1);

    let failing = start_settling_seller(&chain, |response| MockResponse {
        status: 500,
        ..response
    });
    assert_eq!(read_response(post_via(&gate, &failing.url, &[])).0, 500);
    wait_until(|| gate.served().get_status()["receipts"] == 2);
    gate.crash_and_restart();
    let retry = [("x-stainless-retry-count", "1"), ("user-agent", "another")];
    assert_eq!(
        read_response(post_via(&gate, &slow.url, &retry)),
        (200, "the goods".into(), true)
    );
    assert_eq!(
        read_response(post_via(&gate, &failing.url, &retry)),
        (500, "the goods".into(), true)
    );
    let sent = failing.received_payments();
    assert!(slow.received_payments().len() == 1 && sent.len() == 2 && sent[0] == sent[1]);
    assert_eq!(
        read_response(post_via(&gate, &slow.url, &retry)),
        (200, "the goods".into(), false)
    );
}

#[test]
fn concurrent_identical_requests_share_one_purchase() {
    let ((gate, chain), latch) = (PayingGate::start_on_chain(&[]), Latch::default());
    let seller_latch = latch.clone();
    let seller = start_settling_seller(&chain, move |response| {
        let seller_latch = seller_latch.clone();
        response
            .with_stream(move |send| (send(b"the "), seller_latch.wait(), send(b"goods"), true).3)
    });
    let responses: Vec<_> = thread::scope(|scope| {
        let callers: Vec<_> = (0..16)
            .map(|_| scope.spawn(|| post_via(&gate, &seller.url, &[])))
            .collect();
        callers
            .into_iter()
            .map(|caller| caller.join().unwrap())
            .collect()
    });
    latch.open();
    let results: Vec<_> = responses.into_iter().map(read_response).collect();
    assert!(results.iter().all(|(_, text, _)| text == "the goods"));
    assert_eq!(
        (
            results.iter().filter(|(.., is_repeat)| !is_repeat).count(),
            seller.received_payments().len()
        ),
        (1, 1)
    );
}

#[test]
fn a_truncated_response_is_a_read_error_for_the_client() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let truncate = |reply: MockResponse| reply.with_stream(|send| (send(b"the go"), false).1);
    for seller in [
        start_settling_seller(&chain, truncate),
        MockSeller::start(move |_| truncate(MockResponse::new(200, "")), |_, _| None),
    ] {
        let mut body = Vec::new();
        let mut reader = post_via(&gate, &seller.url, &[]).into_body().into_reader();
        assert!(std::io::Read::read_to_end(&mut reader, &mut body).is_err());
        assert_eq!(body, b"the go");
    }
}

#[test]
fn a_response_that_its_client_did_not_read_is_not_bought_again() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = start_settling_seller(&chain, |response| MockResponse {
        body: vec![b'x'; 50_000],
        ..response
    });
    let mut socket =
        TcpStream::connect(gate.served().service.url.trim_start_matches("http://")).unwrap();
    let (path, token) = (
        format_via_path(&seller.url),
        gate.served().read_token("agent"),
    );
    write!(socket, "POST {path} HTTP/1.1\r\nhost: gate\r\nauthorization: Bearer {token}\r\ncontent-length: 6\r\n\r\nprompt").unwrap();
    wait_until(|| socket.peek(&mut [0; 60_000]).unwrap() > 50_000);
    drop(socket);
    wait_until(|| gate.served().get_status()["receipts"] == 1);
    let (_, text, is_repeat) = read_response(post_via(&gate, &seller.url, &[]));
    assert_eq!(
        (text.len(), is_repeat, seller.received_payments().len()),
        (50_000, true, 1)
    );
}

#[test]
fn pay_rejects_a_purchase_that_contains_the_token() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = start_settling_seller(&chain, |response| response);
    let purchase_with_token =
        json!({"url": seller.url, "headers": {"x-key": gate.served().read_token("agent")}});
    assert_eq!(
        (
            gate.pay(purchase_with_token).0,
            seller.received_payments().len()
        ),
        (400, 0)
    );
}

#[test]
fn a_request_is_resent_to_a_seller_that_settled_but_failed() {
    let ((gate, chain), is_first_request) = (PayingGate::start_on_chain(&[]), Mutex::new(true));
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        Some(
            match std::mem::take(&mut *is_first_request.lock().unwrap()) {
                true => MockResponse {
                    status: 500,
                    ..build_paid_response(payment.settle(&chain), Value::Null)
                },
                false => MockResponse::new(200, "at last"),
            },
        )
    });
    assert_eq!(
        gate.pay(json!({"url": seller.url})).1["content"]["status"],
        500
    );
    assert_eq!(
        gate.pay(json!({"url": seller.url})).1["content"]["text"],
        "at last"
    );
    assert_eq!(seller.received_payments()[0], seller.received_payments()[1]);
}
