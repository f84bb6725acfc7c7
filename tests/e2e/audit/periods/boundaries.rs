//! Findings that depend on payments in more than one period, or under more than one key.

use std::ops::Range;

use cedulon_books::Settlement;
use cedulon_core::{
    format::{Hash, Signer},
    objects::SpendReceipt,
};
use cedulon_verifier::audit::{Evidence, Report};
use serde_json::{Value, json};

use super::{MINUTE, carry_forward, create_policy, hash_policy, parse_policies};
use crate::support::{books::*, derive_test_key};

const BOUNDARY: u64 = START + 2 * HOUR;

fn audit_hours(
    case: &AuditCase,
    hours: Range<u64>,
    previous: Option<&Report>,
    policies: &[Value],
) -> Report {
    let mut case = case.clone();
    case.retain_hours(hours);
    case.audit_with(Evidence {
        carried: carry_forward(previous),
        policies: parse_policies(policies),
        ..case.build_evidence()
    })
}

/// Audits `hours` against an unsigned export of `rows`, which may be dated at any time.
fn audit_export(
    case: &AuditCase,
    hours: Range<u64>,
    previous: Option<&Report>,
    rows: &[Settlement],
) -> Report {
    let mut case = case.clone();
    case.retain_hours(hours);
    case.audit_with(Evidence {
        carried: carry_forward(previous),
        settlements: Some(rows.to_vec()),
        ..Evidence::default()
    })
}

/// Returns a receipt for 20 USD under `policy`.
fn create_receipt(number: u64, time_ms: u64, policy: &Value) -> SpendReceipt {
    SpendReceipt {
        amount: "2000".into(),
        policy_hash: hash_policy(policy),
        ..build_spend_receipt(number, time_ms)
    }
}

fn add_key(case: &mut AuditCase, receipts: Vec<SpendReceipt>) {
    let mut other = AuditCase::from_spends(&derive_test_key(7), receipts, 4);
    case.rows_mut().append(other.rows_mut());
    case.receipts.append(&mut other.receipts);
    case.checkpoints.append(&mut other.checkpoints);
    case.terms
        .issuer_keys
        .push(derive_test_key(7).public_key().into());
}

#[test]
fn a_daily_limit_applies_across_a_period_boundary() {
    let policies = [create_policy(2000, DAY)];
    let receipts = [(0, BOUNDARY - MINUTE), (1, BOUNDARY + MINUTE)]
        .map(|(number, time_ms)| create_receipt(number, time_ms, &policies[0]));
    let case = AuditCase::from_spends(&issuer_secret_key(), receipts.into(), 4);
    let first = audit_hours(&case, 0..2, None, &policies);
    assert_findings(&first, &[], &[]);
    let second = audit_hours(&case, 2..4, Some(&first), &policies);
    assert_findings(&second, &["policy-breach tx-1: to 40.00 USD"], &[]);
}

#[test]
fn a_longer_window_in_a_later_policy_counts_previous_periods() {
    let policies = [create_policy(2000, MINUTE), create_policy(2000, DAY)];
    let receipts = vec![
        create_receipt(0, START, &policies[0]),
        create_receipt(1, START + 3 * HOUR, &policies[1]),
    ];
    let case = AuditCase::from_spends(&issuer_secret_key(), receipts, 4);
    let first = audit_hours(&case, 0..2, None, &policies[..1]);
    let second = audit_hours(&case, 2..4, Some(&first), &policies[1..]);
    assert_findings(&second, &["policy-breach tx-1: to 40.00 USD"], &[]);
}

#[test]
fn a_withdrawal_counts_towards_no_window_of_the_next_period() {
    let mut policies = [create_policy(2000, DAY), create_policy(2000, DAY)];
    policies[0]["withdrawals"] = json!({"payer": "agent", "payees": ["seller"]});
    let receipts = vec![
        create_receipt(0, START, &policies[0]),
        create_receipt(1, BOUNDARY, &policies[1]),
    ];
    let case = AuditCase::from_spends(&issuer_secret_key(), receipts, 4);
    for first_policies in [&policies[..1], &[]] {
        let first = audit_hours(&case, 0..2, None, first_policies);
        let second_policies = &policies[first_policies.len()..];
        assert_findings(
            &audit_hours(&case, 2..4, Some(&first), second_policies),
            &[],
            &[],
        );
    }
}

#[test]
fn keys_share_policy_windows_whatever_their_times_and_salts() {
    let mut policies = [create_policy(2000, DAY), create_policy(2000, DAY)];
    policies[1]["salt"] = "01".into();
    for new_policy in &policies {
        let mut case = AuditCase::from_spends(
            &issuer_secret_key(),
            vec![create_receipt(0, BOUNDARY, &policies[0])],
            4,
        );
        add_key(&mut case, vec![create_receipt(1, BOUNDARY - 1, new_policy)]);
        let report = audit_hours(&case, 0..4, None, &policies);
        assert_findings(&report, &["policy-breach tx-0: to 40.00 USD"], &[]);
    }
}

#[test]
fn a_new_key_that_backdates_a_receipt_into_an_audited_period_breaks_the_limit() {
    let policies = [create_policy(2000, DAY)];
    let mut case = AuditCase::from_spends(
        &issuer_secret_key(),
        vec![create_receipt(0, BOUNDARY - 1, &policies[0])],
        4,
    );
    case.terms.clock_skew_ms = Some(MINUTE);
    let first = audit_hours(&case, 0..2, None, &policies);
    case.retain_hours(2..4);
    add_key(
        &mut case,
        vec![create_receipt(1, BOUNDARY - 2, &policies[0])],
    );
    case.rows_mut()[0].timestamp_ms = BOUNDARY;
    let second = case.audit_with(Evidence {
        carried: carry_forward(Some(&first)),
        policies: parse_policies(&policies),
        ..case.build_evidence()
    });
    assert_findings(&second, &["policy-breach tx-1: to 40.00 USD"], &[]);
}

#[test]
fn a_late_row_in_an_overlapping_extract_is_evaluated_once() {
    let mut case = AuditCase::honest();
    let first = audit_hours(&case, 0..1, None, &[]);
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(
            9,
            START + HOUR / 2,
        )));
    let mut previous = first;
    for (hour, findings) in [(1, &["settlement-without-receipt tx-9"][..]), (2, &[])] {
        let mut period = case.clone();
        period.retain_hours(hour..hour + 1);
        period.extracts[0].scope.window_start_ms = START;
        *period.rows_mut() = case.rows_mut().clone();
        period
            .rows_mut()
            .retain(|row| row.timestamp_ms < START + (hour + 1) * HOUR);
        previous = period.audit_with(Evidence {
            carried: carry_forward(Some(&previous)),
            ..period.build_evidence()
        });
        assert_findings(&previous, findings, &[]);
    }
}

#[test]
fn a_late_row_matches_the_receipt_that_failed_without_it() {
    let mut case = AuditCase::honest();
    let rows = case.rows_mut().clone();
    let first = audit_export(&case, 0..1, None, &rows[1..2]);
    assert_findings(
        &first,
        &["receipt-without-settlement tx-0"],
        &["unauthenticated-extract"],
    );
    let second = audit_export(&case, 1..2, Some(&first), &rows[..4]);
    assert_findings(&second, &[], &["unauthenticated-extract"]);
}

#[test]
fn a_row_that_only_the_previous_export_contains_is_evaluated_in_its_own_period() {
    let case = AuditCase::from_spends(&issuer_secret_key(), Vec::new(), 3);
    let rows = Vec::from_iter(build_settlement_row(&build_spend_receipt(
        9,
        BOUNDARY + MINUTE,
    )));
    let first = audit_export(&case, 0..1, None, &rows);
    let second = audit_export(&case, 1..2, Some(&first), &[]);
    assert!(first.ok && second.ok);
    let third = audit_export(&case, 2..3, Some(&second), &[]);
    assert_findings(
        &third,
        &["settlement-without-receipt tx-9"],
        &["unauthenticated-extract"],
    );
}

#[test]
fn a_ref_or_a_nonce_that_repeats_two_periods_later_is_a_duplicate() {
    let reused_ref = AuditCase::with_receipts(|receipts| {
        receipts[5].payment_ref = receipts[0].payment_ref.clone()
    });
    let reused_nonce =
        AuditCase::with_receipts(|receipts| receipts[5].nonce = receipts[0].nonce.clone());
    let duplicate_refs = [
        "duplicate-ref tx-0: a receipt in a previous",
        "duplicate-ref tx-0: a settlement in a previous",
    ];
    for (case, findings) in [
        (reused_ref, &duplicate_refs[..]),
        (reused_nonce, &["duplicate-nonce tx-5"]),
    ] {
        let first = audit_hours(&case, 0..1, None, &[]);
        let second = audit_hours(&case, 1..2, Some(&first), &[]);
        assert!(first.ok && second.ok);
        assert_findings(&audit_hours(&case, 2..3, Some(&second), &[]), findings, &[]);
    }
}

#[test]
fn a_broken_link_is_found_after_a_period_that_ends_with_an_empty_epoch() {
    let mut receipts = vec![
        build_spend_receipt(0, START),
        build_spend_receipt(1, BOUNDARY),
    ];
    receipts[1].prev_receipt_hash = Some(Hash::of(b"omitted").to_string());
    let case = AuditCase::from_spends(&issuer_secret_key(), receipts, 4);
    let first = audit_hours(&case, 0..2, None, &[]);
    assert_findings(
        &audit_hours(&case, 2..4, Some(&first), &[]),
        &["receipt-chain-break tx-1"],
        &[],
    );
}

#[test]
fn a_payment_across_a_boundary_counts_in_one_periods_totals() {
    let mut case = AuditCase::from_spends(
        &issuer_secret_key(),
        vec![build_spend_receipt(0, BOUNDARY - MINUTE)],
        4,
    );
    case.rows_mut()[0].timestamp_ms = BOUNDARY + MINUTE;
    case.terms.booking_lag_ms = Some(HOUR);
    let list_amounts = |report: &Report| {
        let Value::Object(mut total) = json!(report.totals[0]) else {
            unreachable!()
        };
        total.retain(|name, amount| *amount != "0" && name != "currency" && name != "decimals");
        Value::Object(total)
    };
    let first = audit_hours(&case, 0..2, None, &[]);
    assert_eq!(
        list_amounts(&first),
        json!({"receipted": "100", "receiptedInTransit": "100"})
    );
    let second = audit_hours(&case, 2..4, Some(&first), &[]);
    assert_eq!(
        list_amounts(&second),
        json!({"settled": "100", "receiptedOutsidePeriod": "100"})
    );
    assert!(second.to_html().contains("Receipted outside the period"));

    // An audit that sees both halves, and is not part of a series.
    case.terms.to_ms = Some(BOUNDARY);
    assert_eq!(
        list_amounts(&case.audit()),
        json!({"receipted": "100", "settledOutsidePeriod": "100"})
    );
}
