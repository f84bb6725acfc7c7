//! The official Python MCP client spends through `witness gate mcp`.

use std::process::Command;

use serde_json::json;

use crate::support::{
    ProcessOutput,
    gate::{ServedGate, init_gate},
    repository_path,
};

#[test]
fn the_official_python_client_spends_through_the_gate() {
    let (dir, agent_home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    init_gate(dir.path(), &[], &[]);
    let gate = ServedGate::start(dir.path());
    std::fs::write(agent_home.path().join("token"), gate.read_token("agent")).unwrap();
    let run = ProcessOutput::capture(
        Command::new(repository_path("target/interop/python/bin/python"))
            .arg(repository_path("tests/interop/python/mcp_agent.py"))
            .args([
                env!("CARGO_BIN_EXE_witness"),
                "gate",
                "mcp",
                "--token-file",
                "token",
                "--url",
                &gate.service.url,
            ])
            .current_dir(agent_home.path()),
    );
    let run = run.assert_exit_status(0);
    let results = run.parse_json();
    for tool in ["budget", "receipt", "spend"] {
        assert!(
            results["tools"].as_array().unwrap().contains(&json!(tool)),
            "{results}"
        );
    }
    assert_eq!(results["spend"]["content"]["state"], "settled");
    assert_eq!(results["spend"]["isError"], false);
    for (call, text) in [
        ("spend", "SETTLED: 2.50 USD"),
        ("budget", "17.50 USD left"),
        ("tooMuch", "5.01 USD"),
    ] {
        assert!(
            results[call]["text"].to_string().contains(text),
            "{results}"
        );
    }
    assert_eq!(
        (&results["repeat"], &results["receipt"]),
        (&results["spend"], &results["spend"])
    );
    assert_eq!(
        results["budget"]["content"]["currencies"]["USD"]["left"],
        "1750"
    );
    assert_eq!(
        (
            &results["tooMuch"]["isError"],
            &results["tooMuch"]["content"]["code"]
        ),
        (&json!(true), &json!("limit-amount"))
    );
    assert_eq!(results["otherPath"]["content"]["code"], "malformed-request");
    assert!(!run.stdout.contains(&gate.read_token("agent")));
    assert_eq!(gate.close_and_audit()["counts"]["matched"], 1);
}
