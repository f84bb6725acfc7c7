//! Purchased content is stored, and a repeated request or a poll retrieves it.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::support::{
    chain::MockChain,
    gate::{edit_file, wait_until},
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_paid_response},
};

/// A one-shot latch that blocks a seller until the test opens it.
#[derive(Clone, Default)]
pub(super) struct Latch(Arc<AtomicBool>);

impl Latch {
    pub(super) fn open(&self) {
        self.0.store(true, SeqCst);
    }

    pub(super) fn wait(&self) {
        wait_until(|| self.0.load(SeqCst));
    }
}

/// Starts a seller that settles each payment, and responds with `transform` applied to the paid
/// response.
pub(super) fn start_settling_seller(
    chain: &MockChain,
    transform: impl Fn(MockResponse) -> MockResponse + Send + Sync + 'static,
) -> MockSeller {
    let chain = chain.clone();
    MockSeller::start_with_default_terms(move |_, payment| {
        Some(transform(build_paid_response(
            payment.settle(&chain),
            Value::Null,
        )))
    })
}

pub(super) fn build_http_client(timeout: Option<Duration>) -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false);
    config
        .max_redirects(0)
        .proxy(None)
        .timeout_global(timeout)
        .build()
        .into()
}

fn download_content(gate: &PayingGate, role: &str, path: &Value) -> (u16, Vec<u8>) {
    let served = gate.served();
    let request =
        build_http_client(None).get(format!("{}{}", served.service.url, path.as_str().unwrap()));
    let mut response = request
        .header(
            "authorization",
            format!("Bearer {}", served.read_token(role)),
        )
        .call()
        .unwrap();
    (
        response.status().as_u16(),
        response
            .body_mut()
            .with_config()
            .limit(1 << 30)
            .read_to_vec()
            .unwrap(),
    )
}

/// Sends a purchase, and disconnects once the seller has received the payment.
fn pay_and_disconnect(gate: &PayingGate, seller: &MockSeller) {
    use std::io::Write;
    let (served, body) = (gate.served(), json!({"url": seller.url}).to_string());
    let mut socket =
        std::net::TcpStream::connect(served.service.url.trim_start_matches("http://")).unwrap();
    let (token, length) = (served.read_token("agent"), body.len());
    write!(socket, "POST /pay HTTP/1.1\r\nhost: gate\r\nauthorization: Bearer {token}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}").unwrap();
    wait_until(|| seller.received_payments().len() == 1);
}

fn format_attempt_path(purchase: &Value) -> String {
    format!(
        "/attempts/{}",
        purchase["request"]["nonce"].as_str().unwrap()
    )
}

#[test]
fn a_timed_out_caller_retrieves_its_content_even_after_a_crash() {
    let ((mut gate, chain), latch) = (PayingGate::start_on_chain(&[]), Latch::default());
    let seller_latch = latch.clone();
    let seller = start_settling_seller(&chain, move |response| (seller_latch.wait(), response).1);
    pay_and_disconnect(&gate, &seller);
    latch.open();
    let (status, repeat) = gate.pay(json!({"url": seller.url}));
    assert_eq!(
        json!([
            status,
            repeat["repeated"],
            repeat["delivered"],
            repeat["content"]["text"]
        ]),
        json!([200, true, true, "the goods"])
    );
    assert!(repeat["content"]["receivedMs"].as_u64() >= repeat["openedMs"].as_u64());

    gate.crash_and_restart();
    assert_eq!(gate.pay(json!({"url": seller.url})).1, repeat);
    assert_eq!(gate.get(&format_attempt_path(&repeat)), repeat);
    assert_eq!(seller.received_payments().len(), 1);

    let (_, for_adapter) =
        gate.served()
            .call("adapter", &format_attempt_path(&repeat), &Value::Null);
    assert_eq!(
        (&for_adapter["state"], for_adapter.get("content")),
        (&json!("settled"), None)
    );
    assert_eq!(
        download_content(&gate, "adapter", &repeat["content"]["url"]).0,
        403
    );
    let file = gate
        .path()
        .join("gate-data/content")
        .join(repeat["content"]["id"].as_str().unwrap());
    assert_eq!(
        fs::metadata(file).unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn shutdown_drains_a_slow_paid_request_whose_caller_disconnected() {
    let ((mut gate, chain), latch) = (PayingGate::start_on_chain(&[]), Latch::default());
    let seller_latch = latch.clone();
    let seller = start_settling_seller(&chain, move |response| (seller_latch.wait(), response).1);
    pay_and_disconnect(&gate, &seller);
    gate.served().service.send_signal("TERM");
    gate.served().service.wait_for_log("stopping");
    // Exceed the 5 s shutdown timeout of the other services.
    thread::sleep(Duration::from_secs(7));
    latch.open();
    wait_until(|| !gate.path().join("gate-data/gate.url").exists());
    gate.crash_and_restart();
    let (status, repeat) = gate.pay(json!({"url": seller.url}));
    assert_eq!(
        (
            status,
            &repeat["content"]["text"],
            seller.received_payments().len()
        ),
        (200, &json!("the goods"), 1)
    );
}

#[test]
fn a_response_too_large_to_inline_is_returned_by_url() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let body: Vec<u8> = (0..11 << 20).map(|n: u32| (n % 251) as u8).collect();
    let (paid_body, free_body) = (body.clone(), body.clone());
    let paid = start_settling_seller(&chain, move |response| MockResponse {
        body: paid_body.clone(),
        ..response
    });
    let free = MockSeller::start(
        move |_| MockResponse {
            body: free_body.clone(),
            ..MockResponse::new(200, "")
        },
        |_, _| None,
    );
    for (name, seller) in [("paid", &paid), ("free", &free)] {
        let (_, purchase) = gate.pay(json!({"url": seller.url}));
        let content = &purchase["content"];
        assert_eq!(
            json!([
                purchase["delivered"],
                content["bytes"],
                content.get("base64")
            ]),
            json!([true, body.len(), null])
        );
        assert!(download_content(&gate, "agent", &content["url"]) == (200, body.clone()));
        let range_url = json!(format!(
            "{}?offset=300000&limit=5",
            content["url"].as_str().unwrap()
        ));
        assert_eq!(
            download_content(&gate, "agent", &range_url).1,
            body[300_000..300_005]
        );
        gate.run(&format!("gate pay {}", seller.url))
            .assert_exit_status(0)
            .assert_output_contains("--out FILE");
        gate.run(&format!("gate pay {} --out {name}", seller.url))
            .assert_exit_status(0);
        assert!(fs::read(gate.path().join(name)).unwrap() == body);
    }
    assert_eq!(paid.received_payments().len(), 1);
    assert_eq!(
        download_content(&gate, "agent", &json!("/content/..%2Fissuer.key")).0,
        404
    );
}

#[test]
fn a_truncated_response_is_stored_as_partial_until_a_retry_completes_it() {
    let ((gate, chain), retry_status) = (
        PayingGate::start_on_chain(&[]),
        Arc::new(std::sync::atomic::AtomicU16::new(0)),
    );
    let status = retry_status.clone();
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        Some(match status.load(SeqCst) {
            0 => build_paid_response(payment.settle(&chain), Value::Null)
                .with_stream(|send| (send(b"the go"), false).1),
            status => MockResponse::new(status, "the goods"),
        })
    });
    let summarize = |purchase: &Value| {
        json!([
            purchase["state"],
            purchase["delivered"],
            purchase["content"]["partial"],
            purchase["content"]["text"]
        ])
    };
    let partial = json!(["settled", false, true, "the go"]);
    let (_, first) = gate.pay(json!({"url": seller.url}));
    assert_eq!(
        (
            summarize(&first),
            summarize(&gate.get(&format_attempt_path(&first)))
        ),
        (partial.clone(), partial.clone())
    );
    retry_status.store(402, SeqCst);
    assert_eq!(summarize(&gate.pay(json!({"url": seller.url})).1), partial);
    retry_status.store(200, SeqCst);
    for _ in 0..2 {
        assert_eq!(
            summarize(&gate.pay(json!({"url": seller.url})).1),
            json!(["settled", true, false, "the goods"])
        );
    }
    let received = seller.received_payments();
    assert!(received.len() == 3 && received.iter().all(|payment| *payment == received[0]));
}

#[test]
fn a_purchase_interrupted_by_a_crash_resumes_with_the_same_authorization() {
    let ((mut gate, chain), restarted) = (
        PayingGate::start_on_chain(&[]),
        Arc::new(AtomicBool::new(false)),
    );
    let has_restarted = restarted.clone();
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        let is_retry = has_restarted.load(SeqCst);
        wait_until(|| has_restarted.load(SeqCst));
        is_retry.then(|| build_paid_response(payment.settle(&chain), Value::Null))
    });
    pay_and_disconnect(&gate, &seller);
    gate.crash_and_restart();
    restarted.store(true, SeqCst);
    let (status, repeat) = gate.pay(json!({"url": seller.url}));
    assert_eq!(
        (status, &repeat["content"]["text"]),
        (200, &json!("the goods"))
    );
    let received = seller.received_payments();
    assert!(received.len() == 2 && received[0] == received[1]);
}

#[test]
fn a_full_content_quota_rejects_purchases_until_content_expires() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    let settings = gate.path().join("gate-data/gate.toml");
    edit_file(
        &settings,
        &[(
            "content_quota_bytes = 4_294_967_296",
            "content_quota_bytes = 100_000",
        )],
    );
    gate.crash_and_restart();
    let seller = start_settling_seller(&chain, |response| MockResponse {
        body: vec![b'x'; 90_000],
        ..response
    });
    let buy =
        |gate: &PayingGate, key: &str| gate.pay(json!({"url": seller.url, "idempotencyKey": key}));
    assert_eq!(buy(&gate, "a").1["delivered"], true);
    let (status, rejection) = buy(&gate, "b");
    assert_eq!(
        (
            status,
            &rejection["title"],
            seller.received_payments().len()
        ),
        (403, &json!("no-room"), 1)
    );
    assert!(rejection["retryAfter"].as_u64() > Some(86_000));

    edit_file(
        &settings,
        &[("keep_content = \"24h\"", "keep_content = \"1ms\"")],
    );
    gate.crash_and_restart();
    let (status, second) = buy(&gate, "b");
    assert_eq!(status, 200);
    wait_until(|| gate.get(&format_attempt_path(&second))["content"].is_null());
}

#[test]
fn an_aborted_attempt_is_retried_with_the_same_nonce() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let (ledger, is_healthy) = (chain.clone(), Arc::new(AtomicBool::new(false)));
    let seller_is_healthy = is_healthy.clone();
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        Some(match seller_is_healthy.load(SeqCst) {
            true => build_paid_response(payment.settle(&ledger), Value::Null),
            false => MockResponse::new(500, "boom"),
        })
    });
    let (status, first) = gate.pay(json!({"url": seller.url}));
    let nonce = first["request"]["nonce"].as_str().unwrap();
    assert_eq!(
        (
            status,
            gate.pay(json!({"url": seller.url})).0,
            seller.received_payments().len()
        ),
        (202, 202, 1)
    );
    let abort_command = format!("gate resolve {nonce} --aborted stuck");
    gate.run(&abort_command)
        .assert_exit_status(2)
        .assert_output_contains("but it can be used until");
    chain.ledger().mine_block(
        seller.received_payments()[0].parse_authorization_field::<u64>("validBefore") + 1,
    );
    gate.run(&abort_command)
        .assert_exit_status(0)
        .assert_output_contains("ABORTED");

    is_healthy.store(true, SeqCst);
    for is_repeat in [false, true] {
        let (status, second) = gate.pay(json!({"url": seller.url}));
        assert_eq!(
            json!([
                status,
                second["abortedTries"],
                second["repeated"],
                second["delivered"]
            ]),
            json!([200, 1, is_repeat, true])
        );
    }
    let nonces: Vec<String> = seller
        .received_payments()
        .iter()
        .map(|payment| payment.parse_authorization_field("nonce"))
        .collect();
    assert!(nonces.len() == 2 && nonces[0] == nonces[1]);
}
