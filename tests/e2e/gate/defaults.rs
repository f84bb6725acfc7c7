//! The gate's secure defaults.

use std::{io::ErrorKind, net::TcpListener};

use crate::support::{
    gate::{ServedGate, build_order_json, init_gate},
    run_witness,
};

#[test]
fn an_agent_cannot_put_simulated_receipts_in_real_books() {
    let dir = tempfile::tempdir().unwrap();
    run_witness(dir.path(), ["gate", "init"]).assert_exit_status(0);
    let gate = ServedGate::start(dir.path());
    let (status, response) = gate.call("agent", "/spend", &build_order_json(1, 1));
    assert_eq!(
        (status, response["title"].as_str()),
        (403, Some("rail-refused"))
    );
    assert_eq!(
        gate.call("adapter", "/decisions", &build_order_json(1, 1))
            .0,
        200
    );
}

#[test]
fn a_request_without_a_token_gets_a_bearer_challenge() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    let gate = ServedGate::start(dir.path());
    let request = ureq::get(format!("{}/budget", gate.service.url));
    let response = request
        .config()
        .http_status_as_error(false)
        .build()
        .call()
        .unwrap();
    assert_eq!(response.status(), 401);
    assert_eq!(
        response.headers()["www-authenticate"],
        r#"Bearer realm="gate""#
    );
}

#[test]
fn no_token_is_sent_to_the_address_of_a_killed_gate() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    let gate = ServedGate::start(dir.path());
    run_witness(dir.path(), ["gate", "status"]).assert_exit_status(0);
    let url = gate.service.url.clone();
    drop(gate);
    let listener = TcpListener::bind(url.trim_start_matches("http://")).unwrap();
    run_witness(dir.path(), ["gate", "status"])
        .assert_exit_status(2)
        .assert_output_contains("no gate is running");
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
