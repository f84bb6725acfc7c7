//! The webhook queue that a gate and `audit --follow` share.

use std::{
    sync::{Mutex, mpsc},
    time::{Duration, Instant},
};

use cedulon_x402::evm::Address;

use super::create_follower;
use crate::support::{
    gate::{ServedGate, add_agents, build_order_json, init_gate, wait_for_value},
    http::{self, MockResponse},
    paying::PayingGate,
};

/// Longer than the first backoff delay plus the polling interval.
const RETRY_AFTER: Duration = Duration::from_secs(3);

/// Returns the URL of a webhook that rate limits its first request, and each request's time.
fn start_rate_limited_webhook() -> (String, mpsc::Receiver<Instant>) {
    let (time_sender, time_receiver) = mpsc::channel();
    let rate_limit = MockResponse::new(429, "").with_header("retry-after", RETRY_AFTER.as_secs());
    let rate_limit = Mutex::new(Some(rate_limit));
    let host = http::serve(move |_| {
        time_sender.send(Instant::now()).ok()?;
        let reply = rate_limit.lock().unwrap().take();
        reply.or_else(|| Some(MockResponse::new(200, "")))
    });
    (format!("http://{host}/"), time_receiver)
}

#[test]
fn a_gates_webhook_honours_retry_after() {
    let (dir, (url, request_times)) = (tempfile::tempdir().unwrap(), start_rate_limited_webhook());
    init_gate(dir.path(), &[], &[]);
    add_agents(dir.path(), &["a"]);
    let gate = ServedGate::start_with(dir.path(), &["--webhook", &url]);
    gate.call("a", "/spend", &build_order_json(1, 400));
    let [first, second] = [(); 2].map(|()| wait_for_value(|| request_times.try_recv().ok()));
    assert!(second - first >= RETRY_AFTER);
}

#[test]
fn a_followers_webhook_honours_retry_after() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let (url, request_times) = start_rate_limited_webhook();
    let follower = create_follower(&gate, &chain, Some(&url));
    let parties = (gate.wallet, Address::default());
    chain.ledger().transfer(0, parties, 7000, None);
    follower.check_payments(&|_| {}).unwrap();
    let [first, second] = [(); 2].map(|()| {
        wait_for_value(|| {
            follower.post_alerts().unwrap();
            request_times.try_recv().ok()
        })
    });
    assert!(second - first >= RETRY_AFTER);
    assert_eq!(follower.get_status().unposted_count, 0);
}
