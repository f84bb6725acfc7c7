//! Two consecutive periods, where the second audit continues from the state of the first.

use cedulon_verifier::audit::{Carried, Evidence, Report};

use crate::support::books::*;

const BOUNDARY: u64 = START + 2 * HOUR;
const MINUTE: u64 = 60_000;

/// Audits `hours` of `case` using only the books and rows of those hours.
fn audit_period(
    case: &AuditCase,
    hours: std::ops::Range<u64>,
    previous: Option<&Report>,
) -> Report {
    let mut case = case.clone();
    case.retain_hours(hours);
    // Round-trip the state through JSON, as between two runs.
    let carried: Option<Carried> = serde_json::from_value(serde_json::json!(
        previous.map(|previous| previous.to_carried().unwrap())
    ))
    .unwrap();
    case.audit_with(Evidence {
        carried,
        ..case.build_evidence()
    })
}

/// Returns two four-hour cases with one payment: one with a booking lag of 20 minutes, and one with
/// a clock skew of 5 minutes. Each is paired with its expected warning code.
fn create_cases(receipt_ms: Option<u64>, rows_ms: &[u64]) -> [(AuditCase, &'static str); 2] {
    let mut case = AuditCase::from_spends(
        &issuer_secret_key(),
        receipt_ms
            .map(|ms| build_spend_receipt(0, ms))
            .into_iter()
            .collect(),
        4,
    );
    *case.rows_mut() = rows_ms
        .iter()
        .filter_map(|ms| build_settlement_row(&build_spend_receipt(0, *ms)))
        .collect();
    let (mut lagged, mut skewed) = (case.clone(), case);
    lagged.terms.booking_lag_ms = Some(20 * MINUTE);
    skewed.terms.clock_skew_ms = Some(5 * MINUTE);
    [(lagged, "in-transit"), (skewed, "boundary-deferred")]
}

#[test]
fn an_in_transit_payment_is_resolved_in_the_next_period() {
    let (before, after) = (BOUNDARY - MINUTE, BOUNDARY + MINUTE);
    for (receipt_ms, rows_ms, findings) in [
        (Some(before), &[after][..], &[][..]),
        (Some(after), &[before], &[]),
        (
            Some(before),
            &[],
            &["receipt-without-settlement tx-0: the last audit"],
        ),
        (None, &[before], &["settlement-without-receipt tx-0"]),
    ] {
        for (case, undecided) in create_cases(receipt_ms, rows_ms) {
            let first = audit_period(&case, 0..2, None);
            assert_findings(&first, &[], &[undecided]);
            assert_findings(&audit_period(&case, 2..4, Some(&first)), findings, &[]);
        }
    }
}

#[test]
fn a_receipt_matched_in_the_previous_period_does_not_match_again() {
    for (case, _) in create_cases(
        Some(BOUNDARY - MINUTE),
        &[BOUNDARY - 2 * MINUTE, BOUNDARY + MINUTE],
    ) {
        let first = audit_period(&case, 0..2, None);
        assert_findings(&first, &[], &[]);
        let findings = [
            "settlement-without-receipt tx-0: 1.00 USD is unaccounted",
            "duplicate-ref tx-0",
        ];
        assert_findings(&audit_period(&case, 2..4, Some(&first)), &findings, &[]);
    }
}

#[test]
fn carried_state_detects_discontinuous_books_without_a_witness() {
    let (honest, mut rewritten) = (
        AuditCase::honest(),
        AuditCase::with_receipts(|spends| spends[0].amount = "1".into()),
    );
    let first = audit_period(&honest, 0..1, None);
    assert_findings(&audit_period(&honest, 1..2, Some(&first)), &[], &[]);

    let mut skipping = honest.clone();
    skipping.later_checkpoints = vec![honest.checkpoints[1].clone()];
    assert_findings(
        &audit_period(&skipping, 2..3, Some(&first)),
        &[],
        &["period-skipped"],
    );

    rewritten.later_checkpoints = vec![rewritten.checkpoints[0].clone()];
    let report = audit_period(&rewritten, 1..2, Some(&first));
    assert_findings(&report, &["equivocation: the last audit"], &[]);
    assert_eq!(report.forks.len(), 1);
}

#[test]
fn a_skipped_period_with_undecided_payments_warns_in_every_later_report() {
    let [_, (case, undecided)] = create_cases(None, &[START + HOUR - MINUTE]);
    let mut report = audit_period(&case, 0..1, None);
    assert_findings(&report, &[], &[undecided]);
    for hour in [2, 3] {
        let mut case = case.clone();
        case.later_checkpoints = vec![case.checkpoints[hour as usize - 1].clone()];
        report = audit_period(&case, hour..hour + 1, Some(&report));
        assert_findings(
            &report,
            &[],
            &["period-skipped period: leaves 1 payment undecided"],
        );
    }
}
