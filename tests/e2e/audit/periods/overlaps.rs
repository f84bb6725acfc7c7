//! Plan audits whose period overlaps the first audited period.

use cedulon_core::clock::display_ms;

use super::{
    MINUTE,
    plans::{TABLE, audit_hours},
};
use crate::{audit::command::CaseDirectory, support::books::*};

/// Audits the hours 0 and 1, which end with an in-transit row that has no receipt.
fn audit_first_period() -> (CaseDirectory, AuditCase, String) {
    let mut case = AuditCase::honest();
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(
            9,
            START + 2 * HOUR - MINUTE,
        )));
    let (directory, plan) = (
        CaseDirectory::from_case(&case),
        format!("no_witness = true{TABLE}"),
    );
    audit_hours(&directory, &case, &plan, 0..2)
        .assert_exit_status(3)
        .assert_output_contains("in-transit");
    (directory, case, plan)
}

#[test]
fn a_period_that_starts_inside_the_first_is_rejected_with_the_start_to_use() {
    let (directory, case, plan) = audit_first_period();
    audit_hours(&directory, &case, &plan, 1..3)
        .assert_exit_status(2)
        .assert_output_contains(&format!("--from {}", display_ms(START + 2 * HOUR)));
    audit_hours(&directory, &case, &plan, 2..3)
        .assert_exit_status(1)
        .assert_output_contains("settlement-without-receipt");
}

#[test]
fn a_longer_period_with_the_same_start_as_the_first_is_audited() {
    let (directory, case, plan) = audit_first_period();
    audit_hours(&directory, &case, &plan, 0..3)
        .assert_exit_status(1)
        .assert_output_contains("settlement-without-receipt");
}
