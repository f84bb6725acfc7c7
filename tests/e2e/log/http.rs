//! HTTP service and client behaviour that the contract test does not cover.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use cedulon_client::{Client, ClientError};
use cedulon_core::{
    format::{Hash, Signer},
    scitt::{wire, wire::Problem},
};
use cedulon_storage::state::StateDirectory;

use super::{open_test_log, register_batch, sign_envelopes};
use crate::support::{
    derive_test_key, run_witness,
    witness::{Witness, sign_anchor_chain, sign_test_envelope},
};

#[test]
fn the_frameworks_own_errors_are_problem_details() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    for (method, path, status) in [
        ("GET", "/nowhere", 404),
        ("DELETE", "/entries", 405),
        ("GET", "/consistency", 400),
    ] {
        let response = witness.request(method, path, &[], b"");
        assert_eq!(
            (
                response.status().as_u16(),
                response.headers()["content-type"].to_str().unwrap()
            ),
            (status, wire::CONCISE_PROBLEM)
        );
        assert!(Problem::from_concise(status, response.body()).is_some());
    }
    let scitt = [("content-type", "application/scitt-statement+cose")];
    assert_eq!(
        witness
            .request(
                "POST",
                "/entries?api-version=1",
                &scitt,
                sign_envelopes(0..1)[0].bytes()
            )
            .status(),
        201
    );
    let metrics = String::from_utf8(witness.get("/metrics").into_body()).unwrap();
    for line in [
        "witness_tree_size 2",
        "witness_statements_total{outcome=\"registered\"} 1",
        "witness_http_responses_total{status=\"405\"} 1",
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
}

#[test]
fn shutdown_finishes_a_request_in_progress() {
    let dir = tempfile::tempdir().unwrap();
    let (witness, statement) = (
        Witness::start(dir.path(), &[]),
        sign_envelopes(0..1).remove(0),
    );
    let mut stream = TcpStream::connect(witness.url.trim_start_matches("http://")).unwrap();
    let length = statement.bytes().len();
    write!(stream, "POST /entries HTTP/1.1\r\nhost: x\r\nconnection: close\r\nexpect: 100-continue\r\ncontent-type: application/cose\r\ncontent-length: {length}\r\n\r\n").unwrap();
    stream
        .read_exact(&mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()])
        .unwrap();
    witness.service.send_signal("INT");
    witness.service.wait_for_log("stopping");
    stream.write_all(statement.bytes()).unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 201");
}

#[test]
fn serve_rejects_unsafe_or_invalid_settings() {
    let dir = tempfile::tempdir().unwrap();
    run_witness(dir.path(), ["serve", "--listen", "0.0.0.0:0"])
        .assert_exit_status(2)
        .assert_output_contains("needs --policy");
    fs::write(
        dir.path().join("policy.toml"),
        "\u{feff}[open]\r\nrates = 5\r\n",
    )
    .unwrap();
    run_witness(dir.path(), ["serve", "--policy", "policy.toml"])
        .assert_exit_status(2)
        .assert_output_contains("policy.toml: line 2: unknown field `rates`");
    fs::write(dir.path().join("policy.toml"), "").unwrap();
    run_witness(dir.path(), ["serve", "--policy", "policy.toml"])
        .assert_exit_status(2)
        .assert_output_contains("the file is empty");
    run_witness(
        dir.path(),
        ["serve", "--listen", "127.0.0.1:0", "--origin", "my log"],
    )
    .assert_exit_status(2)
    .assert_output_contains("without a space");
    assert!(!dir.path().join("witness-data").exists());
}

#[test]
fn the_client_preserves_order_when_retrying_after_a_rate_limit() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("policy.toml"), "[open]\nrate = 3").unwrap();
    let witness = Witness::start(dir.path(), &["--policy", "policy.toml"]);
    let results = witness
        .client()
        .register_all(&sign_anchor_chain(&derive_test_key(1), 1, &[0; 5]))
        .unwrap();
    assert_eq!(
        results
            .into_iter()
            .map(|result| result.unwrap().inclusion.index)
            .collect::<Vec<_>>(),
        [1, 2, 3, 4, 5]
    );
}

#[test]
fn alerting_counters_are_exported_at_zero() {
    let dir = tempfile::tempdir().unwrap();
    let metrics = Witness::start(dir.path(), &[]).get_text("/metrics");
    let outcomes = [
        "registered",
        "invalid",
        "rejected",
        "fork",
        "deferred",
        "failed",
    ];
    let outcomes =
        outcomes.map(|outcome| format!("witness_statements_total{{outcome=\"{outcome}\"}} 0"));
    let statuses = [429, 500, 503]
        .map(|status| format!("witness_http_responses_total{{status=\"{status}\"}} 0"));
    for line in outcomes.iter().chain(&statuses) {
        assert!(metrics.contains(line), "no {line} in {metrics}");
    }
}

#[test]
fn the_client_trusts_only_the_pinned_key() {
    let dir = tempfile::tempdir().unwrap();
    let (witness, statement) = (
        Witness::start(dir.path(), &[]),
        sign_envelopes(0..1).remove(0),
    );
    assert_eq!(
        Client::fetch_presented_key(&witness.url).unwrap(),
        witness.key
    );
    let client = Client::new(&witness.url, derive_test_key(7).public_key()).unwrap();
    let client = client.with_state(StateDirectory::new(dir.path().join("state")));
    assert!(matches!(
        client.register(&statement),
        Err(ClientError::TreeHead(_))
    ));
    assert!(matches!(
        client.fetch_statement(&statement.id()),
        Err(ClientError::TreeHead(_))
    ));
    witness.client().register(&statement).unwrap();
    assert!(matches!(
        client.fetch_history(statement.issuer(), 0),
        Err(ClientError::History(_))
    ));
    assert!(matches!(
        witness.client().verify_consistency(1, Hash::default(), 2),
        Err(ClientError::Receipt(_))
    ));
}

#[test]
fn search_returns_every_issuer_of_a_subject_with_many_entries() {
    let dir = tempfile::tempdir().unwrap();
    let statements: Vec<_> = (0..300u64)
        .map(|seed| {
            sign_test_envelope(
                &cedulon_core::format::SecretKey::from_seed(Hash::of(&seed.to_le_bytes()).0),
                0,
            )
        })
        .collect();
    register_batch(
        &open_test_log(&dir.path().join("witness-data")),
        &statements,
    );
    let witness = Witness::start(dir.path(), &[]);
    let (client, subject) = (witness.client(), statements[0].subject().parse().unwrap());
    let ids = |issuer| {
        client
            .search(&subject, issuer)
            .map(|entry| entry.unwrap().id)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        ids(None),
        statements
            .iter()
            .map(|statement| statement.id())
            .collect::<Vec<_>>()
    );
    assert_eq!(ids(Some(statements[299].iss())), [statements[299].id()]);
}
