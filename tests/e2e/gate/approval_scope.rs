//! An approval releases only the request that it names, and a rejection applies until it expires.

use cedulon_issuer::{Gate, GateError, Order, Policy, Reason};
use serde_json::json;

use super::fixture::{self, GateFixture, HOUR, denial_reason, spend};
use crate::support::paying::{MockSeller, PayingGate};

const REQUIRED: Option<Reason> = Some(Reason::ApprovalRequired);
const REJECTED: Option<Reason> = Some(Reason::ApprovalRefused);

fn create_fixture() -> (GateFixture, Gate) {
    let fixture = GateFixture::new(&[("payees", "new_payees = 'ask'\npayees")]);
    let gate = fixture.start();
    gate.add_agent("other").wait().unwrap();
    (fixture, gate)
}

fn build_new_payee_order(agent: &str, key: &str) -> Order {
    Order {
        agent: Some(agent.into()),
        payee: "newcomer".into(),
        ..fixture::build_order(key, 5)
    }
}

fn try_spend(gate: &Gate, agent: &str, key: &str) -> Option<Reason> {
    denial_reason(spend(gate, build_new_payee_order(agent, key)))
}

/// Submits an order that needs approval, and returns the approval request's id.
fn request_approval(gate: &Gate, agent: &str, key: &str) -> String {
    match spend(gate, build_new_payee_order(agent, key)) {
        Err(GateError::Denied(denial)) => denial.approval.unwrap(),
        result => panic!("expected a denial, got {result:?}"),
    }
}

#[test]
fn approving_one_new_payee_request_releases_no_other() {
    let (fixture, gate) = create_fixture();
    let orders = [
        ("agent", "a"),
        ("agent", "b"),
        ("other", "c"),
        ("other", "d"),
    ];
    let ids = orders.map(|(agent, key)| request_approval(&gate, agent, key));
    assert_eq!(gate.get_status().wait().unwrap().approvals.len(), 4);
    gate.decide_approval(&ids[3], false).wait().unwrap();
    gate.decide_approval(&ids[0], true).wait().unwrap();
    drop(gate);

    let gate = fixture.start();
    assert_eq!(
        orders.map(|(agent, key)| try_spend(&gate, agent, key)),
        [None, REQUIRED, REQUIRED, REJECTED]
    );
    gate.decide_approval(&ids[2], true).wait().unwrap();
    assert_eq!(try_spend(&gate, "other", "c"), None);
    assert_eq!(try_spend(&gate, "agent", "later"), None);
}

#[test]
fn approving_a_payee_by_name_releases_none_of_several_requests() {
    let (_fixture, gate) = create_fixture();
    for key in ["a", "b"] {
        request_approval(&gate, "agent", key);
    }
    gate.set_approval("newcomer", true).wait().unwrap();
    assert_eq!(
        ["a", "b", "later"].map(|key| try_spend(&gate, "agent", key)),
        [REQUIRED, REQUIRED, None]
    );
}

#[test]
fn a_rejection_applies_until_it_expires() {
    let (fixture, gate) = create_fixture();
    let id = request_approval(&gate, "other", "a");
    gate.decide_approval(&id, false).wait().unwrap();
    gate.set_approval("newcomer", true).wait().unwrap();
    assert_eq!(try_spend(&gate, "other", "a"), REJECTED);
    assert_eq!(try_spend(&gate, "other", "another-key"), REQUIRED);

    gate.revoke_agent("other").wait().unwrap();
    gate.add_agent("other").wait().unwrap();
    let policy: Policy = fixture.policy.replace("'ask'", "'allow'").parse().unwrap();
    gate.set_policy(policy).wait().unwrap();
    fixture.advance_time(24 * HOUR - 1);
    assert_eq!(try_spend(&gate, "other", "a"), REJECTED);
    fixture.advance_time(1);
    assert_eq!(try_spend(&gate, "other", "a"), None);
}

#[test]
fn the_approver_sees_each_gift_cards_recipient_and_no_credential() {
    let (gate, _chain) =
        PayingGate::start_on_chain(&[("new_payees = \"allow\"", "new_payees = \"ask\"")]);
    let (seller, served) = (
        MockSeller::start_with_default_terms(|_, _| None),
        gate.served(),
    );
    for name in ["alice", "mallory"] {
        let purchase = json!({
            "url": format!("{}?greeting=Happy+birthday+{name}&api_key=hunter2", seller.url),
            "headers": {"Authorization": "Bearer hunter2"},
            "body": json!({"recipient": format!("{name}@example.com"), "password": "hunter2"}).to_string(),
        });
        assert_eq!(
            served.call_for_outcome("agent", "/pay", &purchase),
            "approval-required"
        );
    }
    served.service.wait_for_log("mallory@example.com");
    let outputs = [
        served.get_status().to_string(),
        served.run("status").assert_exit_status(0).stdout,
        served.service.log(),
        String::from_utf8_lossy(
            &std::fs::read(gate.path().join("gate-data/books.journal")).unwrap(),
        )
        .into(),
    ];
    for output in outputs {
        for expected in [
            "alice@example.com",
            "mallory@example.com",
            "Happy+birthday+mallory",
        ] {
            assert!(
                output.contains(expected),
                "{expected} is missing from {output}"
            );
        }
        assert!(!output.contains("hunter2"), "{output}");
    }
}
