//! Generated scenarios are audited as one span and as consecutive periods, and the findings agree.

use std::collections::BTreeSet;

use cedulon_core::objects::Amount;
use cedulon_verifier::audit::{Code, CurrencyTotal, Report};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{
    carry_forward,
    scenario::{HOUR_COUNT, InjectedError, Keys, Scenario, generate_scenario},
};

type FindingSet = BTreeSet<(Code, String)>;

const RECONCILIATION_CODES: [Code; 5] = [
    Code::SettlementWithoutReceipt,
    Code::SettlementMismatch,
    Code::BeneficiaryMismatch,
    Code::ReceiptWithoutSettlement,
    Code::DuplicateRef,
];
const POLICY_CODES: [Code; 2] = [Code::PolicyBreach, Code::VelocityExceeded];

fn collect_findings(reports: &[Report]) -> FindingSet {
    let findings = reports.iter().flat_map(|report| {
        (report.findings.iter()).chain(report.warnings.with_code(Code::VelocityExceeded))
    });
    findings.map(|finding| (finding.code, finding.id)).collect()
}

fn sum_totals(reports: &[Report], get_amount: fn(&CurrencyTotal) -> &Amount) -> Amount {
    let totals = reports.iter().flat_map(|report| &report.totals);
    totals.map(get_amount).sum()
}

/// Returns whether each period's files contain every payment dated in that period, and each ref
/// identifies one payment. Otherwise a period's audit may fail on a payment that later files
/// explain.
fn has_complete_periods(scenario: &Scenario) -> bool {
    let mut errors = scenario
        .payments
        .iter()
        .filter_map(|payment| payment.injected_error);
    scenario.keys != Keys::Backdated
        && !errors.any(|error| {
            matches!(
                error,
                InjectedError::ReusedRef
                    | InjectedError::ReusedRefWithoutRow
                    | InjectedError::RepeatedRow(_)
                    | InjectedError::LateRow
                    | InjectedError::LateRowWithoutReceipt
                    | InjectedError::EarlyRowWithoutReceipt
            )
        })
}

/// Returns whether `split` contains the single audit's finding with `code` and `id`.
fn is_reported(scenario: &Scenario, split: &FindingSet, (code, id): &(Code, String)) -> bool {
    let has_code = |code: Code| split.contains(&(code, id.clone()));
    // A repeated ref is compared by its sums, which depend on the period that has each payment.
    let is_repeated_ref = has_code(Code::DuplicateRef) && RECONCILIATION_CODES.contains(code);
    // A window that a backdated receipt overfills is reported for that receipt.
    let is_backdated_excess = scenario.keys == Keys::Backdated
        && POLICY_CODES.contains(code)
        && split.iter().any(|(other, _)| other == code);
    has_code(*code) || is_repeated_ref || is_backdated_excess
}

proptest! {
    #![proptest_config(Config {
        cases: 600,
        rng_seed: RngSeed::Fixed(24),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn splitting_a_span_into_periods_hides_no_finding(scenario in generate_scenario()) {
        let signed = scenario.sign_books();
        let single = [signed.audit_hours(0..HOUR_COUNT, None)];
        let mut series: Vec<Report> = Vec::new();
        for hours in scenario.list_periods() {
            series.push(signed.audit_hours(hours, carry_forward(series.last())));
        }
        let (expected, actual) = (collect_findings(&single), collect_findings(&series));

        for finding in &expected {
            prop_assert!(is_reported(&scenario, &actual, finding), "{finding:?} is not in {actual:?}");
        }
        if has_complete_periods(&scenario) {
            prop_assert_eq!(&actual, &expected);
            prop_assert_eq!(sum_totals(&series, |total| &total.settled), sum_totals(&single, |total| &total.settled));
            prop_assert_eq!(sum_totals(&series, |total| &total.receipted), sum_totals(&single, |total| &total.receipted));
        }
        if scenario.payments.iter().all(|payment| payment.injected_error.is_none()) {
            prop_assert!(expected.iter().all(|(code, _)| POLICY_CODES.contains(code)), "{expected:?}");
            prop_assert!(scenario.window_limit.is_some() || expected.is_empty());
        }
        for total in series.iter().chain(&single).flat_map(|report| &report.totals) {
            prop_assert_eq!(
                &total.settled + &total.settled_outside_period + &total.receipted_in_transit + &total.unsettled,
                &total.receipted + &total.receipted_outside_period + &total.settled_in_transit + &total.unaccounted
            );
        }
    }
}
