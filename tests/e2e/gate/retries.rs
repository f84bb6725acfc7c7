//! When an identical request is a retry, and when it is a new purchase.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use cedulon_core::clock::now_ms;
use serde_json::{Value, json};

use super::{
    content::start_settling_seller,
    via::{format_via_path, get_header, post_via, read_response, send_via},
};
use crate::support::{
    gate::{edit_file, wait_until},
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_paid_response},
};

/// Restarts the gate with an uptime record that makes every current retry period count as elapsed.
pub(super) fn end_retry_periods(gate: &mut PayingGate) {
    gate.crash();
    let uptime = json!({"version": 1, "record": [now_ms() + 1]});
    fs::write(
        gate.path().join("gate-data/uptime.json"),
        uptime.to_string(),
    )
    .unwrap();
    gate.crash_and_restart();
}

fn expire_content(gate: &mut PayingGate) {
    let config_path = gate.path().join("gate-data/gate.toml");
    edit_file(&config_path, &[("\"24h\"", "\"1ms\"")]);
    gate.crash_and_restart();
}

#[test]
fn a_retry_of_a_multipart_upload_with_a_new_boundary_does_not_pay_again() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for key_header in [None, Some(("idempotency-key", "upload-1"))] {
        let (chain, send_count) = (chain.clone(), AtomicUsize::new(0));
        let seller = MockSeller::start_with_default_terms(move |_, payment| {
            Some(match send_count.fetch_add(1, SeqCst) {
                0 => MockResponse {
                    status: 500,
                    ..build_paid_response(payment.settle(&chain), Value::Null)
                },
                1 => MockResponse::new(500, "worker restarted"),
                _ => MockResponse::new(200, "high tide"),
            })
        });
        let upload = |boundary: &str| {
            let content_type = format!("multipart/form-data; boundary={boundary}");
            let body = format!(
                "--{boundary}\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nm\r\n--{boundary}--\r\n"
            );
            let headers = Vec::from_iter(
                (key_header.into_iter()).chain([("content-type", content_type.as_str())]),
            );
            read_response(send_via(
                &gate,
                "POST",
                &seller.url,
                &headers,
                body.as_bytes(),
            ))
        };
        assert_eq!([upload("a1").0, upload("b22").0], [500, 500]);
        assert_eq!(upload("c333"), (200, "high tide".into(), true));
        let payments = seller.received_payments();
        assert!(payments.iter().all(|payment| *payment == payments[0]));
    }
}

#[test]
fn a_crash_with_the_last_chunk_in_the_gates_buffer_does_not_pay_again() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    // The first round measures what the socket buffers accept from a client that does not read. The
    // others buy slightly more than that.
    let mut body_size = 16 << 20;
    for receipt_count in 1..=3 {
        let seller = start_settling_seller(&chain, move |response| MockResponse {
            body: vec![b'x'; body_size],
            ..response
        });
        let address = gate.served().service.url.trim_start_matches("http://");
        let mut socket = TcpStream::connect(address).unwrap();
        let (path, token) = (
            format_via_path(&seller.url),
            gate.served().read_token("agent"),
        );
        write!(socket, "POST {path} HTTP/1.1\r\nhost: gate\r\nauthorization: Bearer {token}\r\ncontent-length: 6\r\n\r\nprompt").unwrap();
        wait_until(|| gate.served().get_status()["receipts"] == receipt_count);
        gate.crash_and_restart();
        let mut response = Vec::new();
        socket.read_to_end(&mut response).unwrap();
        let received_size = (response.iter().rev())
            .take_while(|byte| **byte == b'x')
            .count();
        if received_size < body_size {
            let retry = post_via(&gate, &seller.url, &[]);
            assert!(get_header(&retry, "gate-repeated").is_some());
            assert_eq!(seller.received_payments().len(), 1);
        }
        assert!(received_size < 16 << 20);
        body_size = received_size + 1000;
    }
}

#[test]
fn a_response_without_a_body_ends_the_retry_period_of_via() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for (method, status) in [("POST", 200), ("POST", 204), ("HEAD", 200)] {
        let seller = start_settling_seller(&chain, move |response| MockResponse {
            status,
            body: Vec::new(),
            ..response
        });
        for _ in 0..2 {
            let response = send_via(&gate, method, &seller.url, &[], b"");
            let attempt_path = format!(
                "/attempts/{}",
                get_header(&response, "gate-attempt").unwrap()
            );
            assert_eq!(read_response(response), (status, String::new(), false));
            wait_until(|| gate.get(&attempt_path)["state"] == "settled");
        }
    }
}

#[test]
fn a_keyless_purchase_after_the_retry_period_is_a_new_purchase() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = start_settling_seller(&chain, |response| response);
    for purchase_index in 0..3 {
        for is_repeated in [false, true] {
            let (_, purchase) = gate.pay(json!({"url": seller.url}));
            assert_eq!(
                json!([purchase["repeated"], purchase["content"]["text"]]),
                json!([is_repeated, "the goods"])
            );
        }
        assert_eq!(seller.received_payments().len(), purchase_index + 1);
        end_retry_periods(&mut gate);
    }
}

#[test]
fn a_failed_via_purchase_is_bought_again_only_after_the_retry_period() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = start_settling_seller(&chain, |response| MockResponse {
        status: 404,
        ..response
    });
    for receipt_count in 1..=2 {
        let repeats = [(); 2].map(|()| read_response(post_via(&gate, &seller.url, &[])).2);
        assert_eq!(repeats, [false, true]);
        wait_until(|| gate.served().get_status()["receipts"] == receipt_count);
        end_retry_periods(&mut gate);
    }
}

#[test]
fn the_retry_period_starts_when_the_gate_learns_the_outcome() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    let seller =
        MockSeller::start_with_default_terms(|_, _| Some(MockResponse::new(200, "the goods")));
    let (_, pending) = gate.pay(json!({"url": seller.url}));
    gate.crash();
    seller.received_payments()[0].settle(&chain);
    end_retry_periods(&mut gate);
    assert_eq!(gate.wait_for_outcome(&pending)["state"], "settled");
    assert_eq!(gate.pay(json!({"url": seller.url})).1["repeated"], true);
}

#[test]
fn a_repeated_key_whose_content_has_expired_is_an_explicit_error() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    // The seller rejects an authorization that it has already settled.
    let send_count = AtomicUsize::new(0);
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        Some(match send_count.fetch_add(1, SeqCst) {
            0 => build_paid_response(payment.settle(&chain), Value::Null),
            _ => MockResponse::new(402, "{}"),
        })
    });
    let purchase = json!({"url": seller.url, "idempotencyKey": "order-1"});
    let (_, first) = gate.pay(purchase.clone());
    expire_content(&mut gate);
    end_retry_periods(&mut gate);

    let (status, problem) = gate.pay(purchase);
    assert_eq!(
        json!([status, problem["title"], problem["receipt"]]),
        json!([410, "content-unavailable", first["receipt"]])
    );
    let response = send_via(
        &gate,
        "GET",
        &seller.url,
        &[("idempotency-key", "order-1")],
        b"",
    );
    assert_eq!(
        (
            response.status().as_u16(),
            get_header(&response, "gate-error")
        ),
        (410, Some("content-unavailable"))
    );
    gate.run(&format!(
        "gate pay {} --idempotency-key order-1",
        seller.url
    ))
    .assert_exit_status(1)
    .assert_output_contains("NOT DELIVERED, content-unavailable");
    assert_eq!(gate.served().get_status()["receipts"], 1);
}
