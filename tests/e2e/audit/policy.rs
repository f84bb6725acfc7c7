//! Checks of receipts against the policy documents that they reference.

use cedulon_core::{
    format::{Hash, Signer, json},
    objects::{Outcome, SpendReceipt},
};
use cedulon_verifier::audit::{Evidence, PolicyDocument, Report};
use serde_json::{Value, json};

use crate::support::books::*;

fn create_policy() -> Value {
    json!({
        "salt": "00", "payees": ["seller"], "newPayees": "deny",
        "velocity": {"payments": 2, "windowMs": HOUR},
        "currencies": {"USD": {"perPayment": "105", "perWindow": "209", "windowMs": HOUR}},
        "manifests": {"required": false},
    })
}

/// Applies `change` to the six default payments, which are exactly at the limits of the default
/// policy, and audits them under `policy`.
fn audit_under_policy(policy: &Value, change: impl FnOnce(&mut Vec<SpendReceipt>)) -> Report {
    let case = AuditCase::with_receipts(|spends| {
        for spend in spends.iter_mut() {
            spend.policy_hash = Hash::of(&json::encode_canonical(policy)).to_string();
        }
        change(spends);
    });
    let policies = PolicyDocument::read_all(&format!("{policy:#}")).unwrap();
    case.audit_with(Evidence {
        policies,
        ..case.build_evidence()
    })
}

#[test]
fn each_policy_breach_is_reported() {
    assert_findings(&audit_under_policy(&create_policy(), |_| {}), &[], &[]);
    type Change = fn(&mut Vec<SpendReceipt>);
    let changes: [(Change, _); 4] = [
        (
            |spends| spends[0].amount = "106".into(),
            "tx-0: one payment may be 1.05 USD",
        ),
        (
            |spends| spends[4].amount = "105".into(),
            "tx-5: in 1h to 2.10 USD, and the limit is 2.09 USD",
        ),
        (
            |spends| spends[2].payee = "casino".into(),
            "tx-2: payee is not on the list",
        ),
        (
            |spends| spends[2].currency = "EUR".into(),
            "tx-2: currency is not allowed",
        ),
    ];
    for (change, breach) in changes {
        assert_findings(
            &audit_under_policy(&create_policy(), change),
            &[&format!("policy-breach {breach}")],
            &[],
        );
    }
    let aborted = |spends: &mut Vec<SpendReceipt>| {
        (spends[0].amount, spends[0].outcome) = ("999".into(), Outcome::Aborted)
    };
    assert_findings(&audit_under_policy(&create_policy(), aborted), &[], &[]);

    let too_frequent = |spends: &mut Vec<SpendReceipt>| {
        (spends[1].amount, spends[2].timestamp_ms) = ("1".into(), spends[1].timestamp_ms + 1);
    };
    assert_findings(
        &audit_under_policy(&create_policy(), too_frequent),
        &[],
        &["velocity-exceeded tx-2: payment 3 in 1h"],
    );
}

#[test]
fn only_the_agents_own_rule_is_breached_when_a_new_payee_is_approved() {
    let mut policy = create_policy();
    policy["newPayees"] = "ask".into();
    policy["agents"] = json!({"intern": {"currencies": {"USD": {"perPayment": "100", "perWindow": "100", "windowMs": HOUR}}}});
    let report = audit_under_policy(&policy, |spends| {
        spends[2].payee = "approved".into();
        (spends[0].payer, spends[4].payer) = ("intern".into(), "intern".into());
    });
    assert_findings(
        &report,
        &["policy-breach tx-4: the policy for \"intern\""],
        &[],
    );
}

#[test]
fn a_receipt_with_an_unknown_policy_hash_warns() {
    let report = audit_under_policy(&create_policy(), |spends| {
        spends[1].policy_hash = "ab".repeat(32)
    });
    assert_findings(&report, &[], &["policy-missing"]);
}

#[test]
fn json_that_is_not_a_policy_is_rejected() {
    assert!(PolicyDocument::read_all("{\"receipts\": []}").is_err());
}

#[test]
fn an_agent_without_its_own_rules_uses_the_wildcard_rules() {
    let mut policy = create_policy();
    let limits = |per_payment: &str| json!({"currencies": {"USD": {"perPayment": per_payment, "perWindow": "209", "windowMs": HOUR}}});
    policy["agents"] = json!({"*": limits("100"), "usual": limits("105")});
    let report = audit_under_policy(&policy, |spends| {
        spends
            .iter_mut()
            .for_each(|receipt| receipt.payer = "usual".into());
        spends[4].payer = "intern".into();
    });
    assert_findings(
        &report,
        &["policy-breach tx-4: the policy for \"intern\""],
        &[],
    );
}

#[test]
fn a_withdrawal_is_exempt_from_limits_only_for_a_listed_payee() {
    let mut policy = create_policy();
    policy["withdrawals"] = json!({"payer": "(operator)", "payees": ["treasury"]});
    let audit_payment = |payer: &str, payee: &str| {
        audit_under_policy(&policy, |spends| {
            (spends[1].payer, spends[1].payee) = (payer.into(), payee.into());
            spends[1].amount = "5000".into();
        })
    };
    let report = audit_payment("(operator)", "treasury");
    assert_findings(&report, &[], &[]);
    assert!(
        (report.notes.iter()).any(|note| note.code.name() == "withdrawal" && note.id == "tx-1")
    );
    for (payer, payee) in [("(operator)", "casino"), ("intern", "treasury")] {
        let breaches = [
            "policy-breach tx-1: payee is not on the list",
            "policy-breach tx-2: to 51.02 USD",
        ];
        assert_findings(&audit_payment(payer, payee), &breaches, &[]);
    }
}

#[test]
fn a_limit_window_continues_across_a_key_rotation() {
    let policy = create_policy();
    let case = |signer: &dyn Signer, number, ms| {
        let mut spend = build_spend_receipt(number, ms);
        (spend.amount, spend.policy_hash) = (
            "105".into(),
            Hash::of(&json::encode_canonical(&policy)).to_string(),
        );
        AuditCase::from_spends(signer, vec![spend], 1)
    };
    let next_key = crate::support::derive_test_key(7);
    let (mut combined, mut next) = (
        case(&issuer_secret_key(), 0, START + 1),
        case(&next_key, 1, START + 2),
    );
    combined.rows_mut().append(next.rows_mut());
    combined.receipts.append(&mut next.receipts);
    combined.checkpoints.append(&mut next.checkpoints);
    combined
        .terms
        .issuer_keys
        .push(next_key.public_key().into());
    let report = combined.audit_with(Evidence {
        policies: PolicyDocument::read_all(&policy.to_string()).unwrap(),
        ..combined.build_evidence()
    });
    assert_findings(&report, &["policy-breach tx-1: to 2.10 USD"], &[]);
}
