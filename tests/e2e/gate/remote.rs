//! A gate that serves remote clients.

use crate::support::{
    ProcessOutput, build_witness_command,
    gate::{ServedGate, call_concurrently, init_gate},
    run_witness,
    tls::write_certificates,
    witness::Service,
};

#[test]
fn a_gate_on_a_non_loopback_address_serves_only_over_tls() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    write_certificates(dir.path());
    let serve = ["gate", "serve", "--listen", "0.0.0.0:0"];
    run_witness(dir.path(), serve)
        .assert_exit_status(2)
        .assert_output_contains("--tls-cert");
    let gate = Service::start(build_witness_command(dir.path()).args(serve).args([
        "--tls-cert",
        "tls.crt",
        "--tls-key",
        "tls.key",
    ]));
    let url = gate.url.replace("https://0.0.0.0", "https://127.0.0.1");
    let spend = [
        "gate",
        "spend",
        "1",
        "USD",
        "example-shop",
        "--idempotency-key",
        "a",
        "--url",
        &url,
    ];
    run_witness(dir.path(), spend)
        .assert_exit_status(2)
        .assert_output_contains("certificate");
    ProcessOutput::capture(
        build_witness_command(dir.path())
            .args(spend)
            .env("SSL_CERT_FILE", "ca.pem"),
    )
    .assert_exit_status(0);
    assert_eq!(
        run_witness(dir.path(), ["gate", "status", "--json"])
            .assert_exit_status(0)
            .parse_json()["receipts"],
        1
    );
}

#[test]
fn rate_limiting_of_invalid_tokens_does_not_affect_valid_ones() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    let gate = ServedGate::start_with(dir.path(), &["--behind-proxy"]);
    let client = || {
        ureq::Agent::from(
            ureq::Agent::config_builder()
                .http_status_as_error(false)
                .build(),
        )
    };
    let get_status = |client: &ureq::Agent, token: &str| {
        let request = client
            .get(format!("{}/rails", gate.service.url))
            .header("x-forwarded-for", "192.0.2.1");
        let mut response = request
            .header("authorization", format!("Bearer {token}"))
            .call()
            .unwrap();
        response.body_mut().read_to_vec().unwrap();
        response.status()
    };
    let was_rate_limited = call_concurrently(|_| {
        let client = client();
        (0..1000).any(|_| get_status(&client, "wrong") == 429)
    });
    assert!(was_rate_limited.contains(&true));
    assert_eq!(get_status(&client(), &gate.read_token("agent")), 200);
}
