//! Reloading the policy of a running gate.

use cedulon_books::Reader;
use cedulon_core::objects::{Signed, SpendReceipt};
use cedulon_verifier::audit::{Evidence, PolicyDocument, Terms, audit};
use serde_json::{Value, json};

use super::fixture::{self, GateFixture};
use crate::support::{
    gate::{ServedGate, build_order_json, edit_file, extend_policy, init_gate},
    paying::{MockSeller, PayingGate, build_paid_response},
    run_witness,
};

#[test]
fn a_reload_applies_only_a_valid_policy() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[("\"24h\"", "\"1ms\"")]);
    let (gate, policy) = (
        ServedGate::start(dir.path()),
        dir.path().join("gate-data/policy.toml"),
    );
    (0..3).for_each(|key| {
        assert_eq!(
            gate.call_for_outcome("agent", "/spend", &build_order_json(key, 500)),
            "settled"
        )
    });
    let initial_hash = gate.get_status()["policyHash"].clone();

    edit_file(&policy, &[("= 2000", "= '16 EUR'"), ("\"1ms\"", "\"24h\"")]);
    gate.run("reload")
        .assert_exit_status(2)
        .assert_output_contains("remains in force")
        .assert_output_contains("policy.toml: line 28");
    gate.service.send_signal("HUP");
    gate.service
        .wait_for_log("the previous policy remains in force");
    assert_eq!(gate.get_status()["policyHash"], initial_hash);

    edit_file(&policy, &[("16 EUR", "16.00 USD")]);
    gate.service.send_signal("HUP");
    gate.service.wait_for_log("reloaded the policy");
    assert_eq!(
        gate.call_for_outcome("agent", "/spend", &build_order_json(3, 101)),
        "limit-cumulative"
    );
    let receipt = gate.call("agent", "/spend", &build_order_json(3, 100)).1["receipt"].clone();
    assert!(
        receipt["claims"]["policyHash"] == gate.get_status()["policyHash"]
            && receipt["claims"]["policyHash"] != initial_hash
    );
    assert_eq!(
        gate.call("auditor", "/policies", &Value::Null)
            .1
            .as_array()
            .unwrap()
            .len(),
        2
    );

    extend_policy(dir.path(), "[rails.x402]\nnetwork = 'base'\n");
    gate.run("reload")
        .assert_exit_status(2)
        .assert_output_contains("takes a restart");
}

#[test]
fn a_reload_updates_the_rails_settings_except_its_network() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        Some(build_paid_response(payment.settle(&chain), json!({})))
    });
    let buy = |key| {
        gate.served().call_for_outcome(
            "agent",
            "/pay",
            &json!({"url": seller.url, "idempotencyKey": key}),
        )
    };
    gate.edit_policy("[\"127.0.0.1\"]", "[]");
    gate.edit_policy("eip155:84532", "base");
    gate.run("gate reload")
        .assert_exit_status(2)
        .assert_output_contains("another network");
    assert_eq!(buy("before"), "settled");
    gate.edit_policy("\"base\"", "\"base-sepolia\"");
    gate.run("gate reload").assert_exit_status(0);
    assert_eq!(buy("after"), "url-refused");
}

#[test]
fn a_policy_file_that_reload_rejected_does_not_block_the_next_start() {
    let directory = tempfile::tempdir().unwrap();
    init_gate(directory.path(), &[], &[]);
    let policy_path = directory.path().join("gate-data/policy.toml");
    let gate = ServedGate::start(directory.path());
    let policy_hash = gate.get_status()["policyHash"].clone();
    edit_file(&policy_path, &[("= 2000", "= '16 EUR'")]);
    gate.run("reload").assert_exit_status(2);
    gate.run("status")
        .assert_output_contains("the previous policy is in force");
    gate.run("check")
        .assert_exit_status(2)
        .assert_output_contains("policy.toml: line 28");

    drop(gate);
    run_witness(directory.path(), ["gate", "agent", "list"]).assert_exit_status(0);
    // The second start must find the fallback too.
    drop(ServedGate::start(directory.path()));
    let gate = ServedGate::start(directory.path());
    assert_eq!(gate.get_status()["policyHash"], policy_hash);
    gate.run("status")
        .assert_output_contains("policy.toml: line 28");
    assert_eq!(
        gate.call_for_outcome("agent", "/spend", &build_order_json(1, 500)),
        "settled"
    );

    edit_file(&policy_path, &[("16 EUR", "16 USD")]);
    gate.run("reload").assert_exit_status(0);
    assert_eq!(gate.get_status()["policyError"], Value::Null);
}

#[test]
fn an_invalid_policy_file_that_no_reload_rejected_stops_the_start() {
    let directory = tempfile::tempdir().unwrap();
    init_gate(directory.path(), &[], &[]);
    let policy_path = directory.path().join("gate-data/policy.toml");
    let gate = ServedGate::start(directory.path());
    edit_file(&policy_path, &[("= 2000", "= '16 EUR'")]);
    gate.run("reload").assert_exit_status(2);
    drop(gate);
    edit_file(&policy_path, &[("16 EUR", "1 EUR")]);
    run_witness(
        directory.path(),
        ["gate", "serve", "--listen", "127.0.0.1:0"],
    )
    .assert_exit_status(2)
    .assert_output_contains("policy.toml: line 28");
}

#[test]
fn a_rail_table_that_reload_rejected_does_not_block_the_next_start() {
    let directory = tempfile::tempdir().unwrap();
    init_gate(directory.path(), &[], &[]);
    let gate = ServedGate::start(directory.path());
    let policy_hash = gate.get_status()["policyHash"].clone();
    extend_policy(
        directory.path(),
        "[rails.x402]\nnetwork = 'base'\nmisspelled = 1\n",
    );
    gate.run("reload").assert_exit_status(2);
    drop(gate);
    let status = ServedGate::start(directory.path()).get_status();
    assert_eq!(status["policyHash"], policy_hash);
    assert!(
        status["policyError"]
            .as_str()
            .unwrap()
            .contains("misspelled")
    );
}

#[test]
fn an_audit_applies_the_inherited_payees_of_a_version_2_policy() {
    let payees = Vec::from_iter((0..400).map(|index| format!("'{index:0500}'"))).join(",");
    let agents = String::from_iter((0..400).map(|index| format!("[agents.a{index}]\n")));
    let mut fixture = GateFixture::new(&[]);
    fixture.policy +=
        &format!("[agents.'*']\npayees = ['shop', {payees}]\n[agents.agent]\n{agents}");
    let gate = fixture.start();
    let receipt = fixture::spend(&gate, fixture::build_order(1, 1))
        .unwrap()
        .receipt
        .unwrap();
    let document = String::from_utf8(gate.policy().canonical().into()).unwrap();
    assert!(document.ends_with(r#""version":2}"#));

    let has_agent_breach = |payee: &str| {
        let claims = SpendReceipt {
            payee: payee.into(),
            ..receipt.claims().clone()
        };
        let books = Signed::sign(claims, &fixture.key).unwrap();
        let terms = Terms {
            issuer_keys: vec![gate.issuer().into()],
            ..Terms::default()
        };
        let policies = PolicyDocument::read_all(&document).unwrap();
        let evidence = Evidence {
            policies,
            ..Evidence::default()
        };
        let report = audit(
            &terms,
            Reader::new("books", books.bytes()).unwrap(),
            evidence,
        )
        .unwrap();
        json!(report)
            .to_string()
            .contains(r#"\"agent\": its payee is not on the list"#)
    };
    assert!(!has_agent_breach("shop") && has_agent_breach("unlisted"));
}
