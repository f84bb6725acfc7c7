//! The gate distinguishes a job's status from its result.

use serde_json::{Value, json};

use crate::support::{
    chain::MockChain,
    http::MockResponse,
    paying::{MockSeller, PayingGate},
};

fn create_json_reply(status: u16, body: &Value) -> MockResponse {
    MockResponse::new(status, body).with_header("content-type", "application/json; charset=utf-8")
}

/// Buys from a seller that sends `replies` in order, and asserts that the last is delivered.
#[track_caller]
fn assert_last_reply_delivered(gate: &PayingGate, chain: &MockChain, replies: &[MockResponse]) {
    let expected_text = String::from_utf8(replies.last().unwrap().body.clone()).unwrap();
    let (chain, reply_count) = (chain.clone(), replies.len());
    let remaining = std::sync::Mutex::new(Vec::from(replies).into_iter());
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        let mut remaining = remaining.lock().unwrap();
        if remaining.len() == reply_count {
            payment.settle(&chain);
        }
        remaining
            .next()
            .or_else(|| Some(MockResponse::new(404, "")))
    });
    let result = gate.pay(json!({"url": seller.url})).1;
    assert_eq!(
        json!([result["delivered"], result["content"]["text"]]),
        json!([true, expected_text])
    );
}

#[test]
fn a_paid_200_or_201_with_a_status_url_is_polled() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for (status, state) in [(200, "IN_QUEUE"), (201, "starting"), (200, "rendering")] {
        let job = create_json_reply(status, &json!({"status": state, "status_url": "/jobs/1"}));
        assert_last_reply_delivered(&gate, &chain, &[job, MockResponse::new(200, "result")]);
    }
}

#[test]
fn a_paid_200_that_names_no_running_job_is_the_result() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for body in [
        json!({"status": "pending"}),
        json!({"status": "completed", "status_url": "/jobs/1"}),
        json!({"answer": 42, "status_url": "/jobs/1"}),
        json!([{"status": "pending"}]),
    ] {
        assert_last_reply_delivered(&gate, &chain, &[create_json_reply(200, &body)]);
    }
}

#[test]
fn a_poll_with_an_unknown_running_state_is_not_the_result() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let replies = [
        (202, json!({"poll_url": "/jobs/1"})),
        (200, json!({"status": "rendering", "progress": 40})),
        (
            200,
            json!({"state": "upscale", "progress": 0.5, "prompt": "cat"}),
        ),
        (200, json!({"status": "on_hold", "id": 1})),
        (200, json!({"city": "Cody", "state": "Wyoming"})),
    ];
    let replies = replies.map(|(status, body)| create_json_reply(status, &body));
    assert_last_reply_delivered(&gate, &chain, &replies);
}

#[test]
fn the_status_member_of_a_redirects_target_is_not_a_job_state() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    for (status, state) in [(303, "cancelled"), (303, "scheduled"), (302, "boarding")] {
        let replies = [
            MockResponse::new(202, "").with_header("location", "/jobs/1"),
            MockResponse::new(status, "").with_header("location", "/flight"),
            create_json_reply(200, &json!({"flight": "LH400", "status": state})),
        ];
        assert_last_reply_delivered(&gate, &chain, &replies);
    }
}
