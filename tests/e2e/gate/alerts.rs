//! Alerts, health and metrics.

use std::{
    fs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use crate::support::{
    gate::{ServedGate, add_agents, build_order_json, extend_policy, init_gate, wait_until},
    http::{self, MockResponse, Request},
    paying::{MockSeller, PayingGate},
};

/// A webhook that responds with 503 until `is_up` is set.
struct MockWebhook {
    url: String,
    accepted_requests: Arc<Mutex<Vec<Request>>>,
    is_up: Arc<AtomicBool>,
}

impl MockWebhook {
    fn start(is_up: bool) -> Self {
        let (accepted_requests, is_up) = (
            Arc::<Mutex<Vec<_>>>::default(),
            Arc::new(AtomicBool::new(is_up)),
        );
        let (server_requests, server_is_up) = (accepted_requests.clone(), is_up.clone());
        let host = http::serve(move |request| {
            let is_accepted = server_is_up.load(SeqCst);
            server_requests
                .lock()
                .unwrap()
                .extend(is_accepted.then_some(request));
            Some(MockResponse::new(if is_accepted { 200 } else { 503 }, ""))
        });
        let url = format!("http://{host}/services/hunter2hunter2");
        Self {
            url,
            accepted_requests,
            is_up,
        }
    }

    /// Waits for at least `count` alerts, and returns all that were accepted.
    fn wait_for_alerts(&self, count: usize) -> Vec<Value> {
        wait_until(|| self.accepted_requests.lock().unwrap().len() >= count);
        let accepted_requests = self.accepted_requests.lock().unwrap();
        accepted_requests
            .iter()
            .map(|request| serde_json::from_slice(&request.body).unwrap())
            .collect()
    }
}

#[test]
fn a_signed_alert_is_delivered_once_after_an_outage_and_a_crash() {
    let (dir, webhook) = (tempfile::tempdir().unwrap(), MockWebhook::start(false));
    init_gate(dir.path(), &[], &[]);
    add_agents(dir.path(), &["a"]);
    let start = || ServedGate::start_with(dir.path(), &["--webhook", &webhook.url]);
    let gate = start();
    gate.call("a", "/spend", &build_order_json(1, 400));
    gate.service.wait_for_log("the webhook returned status 503");
    assert!(!gate.service.log().contains("hunter2"));
    drop(gate);

    let gate = start();
    webhook.is_up.store(true, SeqCst);
    let mut to_new_payee = build_order_json(2, 1);
    to_new_payee["payee"] = json!("<!channel> & <https://evil.example|click>");
    gate.call("a", "/spend", &to_new_payee);
    let alerts = webhook.wait_for_alerts(2);
    assert_eq!(
        Vec::from_iter(alerts.iter().map(|alert| &alert["code"])),
        ["budget-low", "approval-waiting"]
    );
    assert_eq!(
        alerts[0]["text"],
        "Gate: a has used 80% of its 5.00 USD in 1d"
    );
    assert!(
        alerts[1]["text"]
            .as_str()
            .unwrap()
            .contains("&lt;!channel&gt; &amp; &lt;https")
    );

    let secret = fs::read_to_string(dir.path().join("gate-data/webhook.secret")).unwrap();
    let key = STANDARD
        .decode(secret.trim().strip_prefix("whsec_").unwrap())
        .unwrap();
    for Request { headers, body, .. } in webhook.accepted_requests.lock().unwrap().iter() {
        let signature = STANDARD.decode(headers["webhook-signature"].strip_prefix("v1,").unwrap());
        let signed = format!(
            "{}.{}.",
            headers["webhook-id"], headers["webhook-timestamp"]
        );
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&key).unwrap();
        mac.chain_update(signed)
            .chain_update(body)
            .verify_slice(&signature.unwrap())
            .unwrap();
    }
}

#[test]
fn a_paid_but_undelivered_purchase_raises_an_alert() {
    let ((mut gate, chain), webhook) = (PayingGate::start_on_chain(&[]), MockWebhook::start(true));
    gate.env.push(("WITNESS_WEBHOOK", webhook.url.clone()));
    gate.crash_and_restart();
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        payment.settle(&chain);
        Some(MockResponse::new(
            if request.path.ends_with("broken") {
                500
            } else {
                200
            },
            "x",
        ))
    });
    for path in ["valid", "broken"] {
        assert_eq!(
            gate.pay(json!({"url": format!("{}/{path}", seller.url)})).1["state"],
            "settled"
        );
    }
    let alert = webhook.wait_for_alerts(1).remove(0);
    assert_eq!(alert["code"], "not-delivered");
    assert!(
        alert["detail"].as_str().unwrap().contains("/goods/broken"),
        "{alert}"
    );
}

#[test]
fn per_agent_metrics_require_a_token() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    add_agents(dir.path(), &["research"]);
    let gate = ServedGate::start(dir.path());
    (1..=2).for_each(|key| drop(gate.call("research", "/spend", &build_order_json(key, 400))));
    let get_metrics = |role: Option<&str>| {
        let request = ureq::get(format!("{}/metrics", gate.service.url));
        let request = role.into_iter().fold(request, |request, role| {
            request.header("authorization", format!("Bearer {}", gate.read_token(role)))
        });
        request
            .call()
            .map(|mut response| response.body_mut().read_to_string().unwrap())
    };
    let (public_metrics, agent_metrics) = (
        get_metrics(None).unwrap(),
        get_metrics(Some("auditor")).unwrap(),
    );
    assert!(
        public_metrics.contains("witness_gate_denials_total{reason=\"limit-cumulative\"} 1\n")
            && !public_metrics.contains("research")
    );
    assert!(
        agent_metrics.contains(
            "witness_gate_agent_attempts_total{agent=\"research\",outcome=\"settled\"} 1\n"
        )
    );
    assert!(matches!(
        get_metrics(Some("research")),
        Err(ureq::Error::StatusCode(403))
    ));
}

#[test]
fn an_alert_that_the_webhook_rejects_blocks_no_other() {
    let (dir, is_delivered) = (
        tempfile::tempdir().unwrap(),
        Arc::new(AtomicBool::new(false)),
    );
    let server_flag = is_delivered.clone();
    let host = http::serve(move |request| {
        let is_accepted = String::from_utf8_lossy(&request.body).contains("budget-low");
        server_flag.fetch_or(is_accepted, SeqCst);
        Some(MockResponse::new(if is_accepted { 200 } else { 400 }, ""))
    });
    init_gate(dir.path(), &[], &[]);
    add_agents(dir.path(), &["a"]);
    let gate = ServedGate::start_with(dir.path(), &["--webhook", &format!("http://{host}/")]);
    let mut to_new_payee = build_order_json(1, 1);
    to_new_payee["payee"] = json!("new");
    gate.call("a", "/spend", &to_new_payee);
    gate.service.wait_for_log("the webhook returned status 400");
    gate.call("a", "/spend", &build_order_json(2, 400));
    wait_until(|| is_delivered.load(SeqCst));
}

#[test]
fn a_table_that_names_no_agent_is_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    add_agents(dir.path(), &["research"]);
    let gate = ServedGate::start(dir.path());
    extend_policy(dir.path(), "[agents.Research]\n[agents.research]\n");
    gate.run("reload")
        .assert_exit_status(0)
        .assert_output_contains("limits for \"Research\"");
    assert_eq!(gate.get_status()["unusedTables"], json!(["Research"]));
}
