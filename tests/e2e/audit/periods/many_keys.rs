//! An audit's time is linear in its pinned keys and in the size of its policies.

use std::time::{Duration, Instant};

use cedulon_core::format::{Hash, SecretKey, Signer};
use cedulon_verifier::audit::{Carried, Evidence};
use serde_json::{Map, Value};

use super::{carry_forward, create_policy, hash_policy, parse_policies};
use crate::support::books::*;

/// Returns two hours of books for each of `key_count` keys, with one payment in each hour. Each key
/// has its own policy version, and the first version has rules for ten agents a key.
fn create_books(key_count: u64) -> (AuditCase, Vec<Value>) {
    let (mut case, mut policies) = (
        AuditCase::from_spends(&issuer_secret_key(), Vec::new(), 2),
        Vec::new(),
    );
    for index in 0..key_count {
        let mut policy = create_policy(u64::MAX, DAY);
        policy["salt"] = index.to_string().into();
        if index == 0 {
            let agents = (0..10 * key_count).map(|agent| (agent.to_string(), Map::new().into()));
            policy["agents"] = Value::Object(agents.collect());
        }
        let mut receipts = vec![
            build_spend_receipt(2 * index, START + index),
            build_spend_receipt(2 * index + 1, START + HOUR + index),
        ];
        for receipt in &mut receipts {
            receipt.policy_hash = hash_policy(&policy);
        }
        let signer = SecretKey::from_seed(Hash::of(&index.to_be_bytes()).0);
        let mut books = AuditCase::from_spends(&signer, receipts, 2);
        case.rows_mut().append(books.rows_mut());
        case.receipts.append(&mut books.receipts);
        case.checkpoints.append(&mut books.checkpoints);
        case.terms.issuer_keys.push(signer.public_key().into());
        policies.push(policy);
    }
    (case, policies)
}

/// Returns the shortest time that an audit of the second hour takes, of `attempt_count`.
fn measure_second_period(key_count: u64, attempt_count: usize) -> Duration {
    let (case, policies) = create_books(key_count);
    let policies = parse_policies(&policies);
    let audit_hour = |hour: u64, carried: Option<Carried>| {
        let mut case = case.clone();
        case.retain_hours(hour..hour + 1);
        let evidence = Evidence {
            carried,
            policies: policies.clone(),
            ..case.build_evidence()
        };
        let start = Instant::now();
        let report = case.audit_with(evidence);
        assert!(report.ok && report.counts.matched as u64 == key_count);
        (start.elapsed(), report)
    };
    let carried = carry_forward(Some(&audit_hour(0, None).1));
    let durations = (0..attempt_count).map(|_| audit_hour(1, carried.clone()).0);
    durations.min().unwrap()
}

#[test]
fn an_audit_is_not_quadratic_in_its_keys_or_policies() {
    let (small, large) = (measure_second_period(50, 1), measure_second_period(1600, 2));
    // Linear growth gives a factor of 32, and quadratic growth one of 1024.
    assert!(
        large < small * 200,
        "50 keys took {small:?}, and 1600 took {large:?}"
    );
}
