//! Suppression verdicts, forks and missing epochs in audits with a witness.

use cedulon_verifier::audit::{EpochState, Report, Suppression};

use super::log::{WitnessFixture, create_forked_case};
use crate::support::books::*;

fn list_epoch_states(report: &Report) -> Vec<EpochState> {
    report.issuers[0]
        .epochs
        .iter()
        .map(|epoch| epoch.state)
        .collect()
}

#[test]
fn only_a_witness_rules_out_suppression() {
    let mut case = AuditCase::honest();
    assert_eq!(case.audit().suppression, Suppression::Unchecked);
    let log = WitnessFixture::with_checkpoints(&case.checkpoints[..2]);
    assert_findings(
        &log.audit(&mut case, Suppression::Unchecked),
        &[],
        &["checkpoint-not-anchored epoch-3"],
    );
    log.post_checkpoint(&case.checkpoints[2]);
    let report = log.audit(&mut case, Suppression::RuledOut);
    assert_findings(&report, &[], &[]);
    assert_eq!(
        report.issuers[0]
            .witness
            .as_ref()
            .unwrap()
            .genesis
            .unwrap()
            .epoch,
        1
    );
}

#[test]
fn witnessed_books_that_end_before_the_period_pass_conditionally() {
    let mut case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    (case.terms.to_ms, case.extracts[0].scope) = (
        Some(START + 4 * HOUR),
        build_extract_scope(START, START + 4 * HOUR),
    );
    assert_findings(
        &log.audit(&mut case, Suppression::Unchecked),
        &[],
        &["period-not-covered"],
    );
}

#[test]
fn a_booking_lag_also_requires_the_epochs_adjacent_to_the_period() {
    let mut case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    case.retain_hours(0..2);
    case.terms.booking_lag_ms = Some(HOUR / 2);
    // No receipt precedes a witnessed genesis, so this row is not in transit.
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(9, START)));
    let findings = [
        "checkpoint-withheld epoch-3",
        "settlement-without-receipt tx-9",
    ];
    assert_findings(&log.audit(&mut case, Suppression::Detected), &findings, &[]);
    case.terms.witness_key = None;
    assert_findings(&case.audit(), &[], &["in-transit tx-9"]);
}

#[test]
fn books_that_differ_from_the_witnessed_ones_are_an_equivocation() {
    let (log, mut case) = (
        WitnessFixture::with_checkpoints(&AuditCase::honest().checkpoints),
        create_forked_case(),
    );
    assert_findings(&case.audit(), &[], &[]);
    let report = log.audit(&mut case, Suppression::Detected);
    assert_findings(
        &report,
        &["equivocation epoch-3"],
        &["checkpoint-not-anchored epoch-3"],
    );
    assert_eq!(
        list_epoch_states(&report)[1..],
        [EpochState::Witnessed, EpochState::Forked]
    );
    // The witness would reject this checkpoint, so the report must not advise anchoring it.
    assert!(!report.to_html().contains("witness anchor"));
}

#[test]
fn the_after_checkpoint_is_compared_with_the_history() {
    let log = WitnessFixture::with_checkpoints(&AuditCase::honest().checkpoints[..2]);
    let mut case = AuditCase::with_receipts(|spends| spends[3].amount = "1".into());
    case.later_checkpoints = vec![case.checkpoints[1].clone()];
    case.retain_hours(2..3);
    let findings = ["equivocation epoch-3", "equivocation epoch-2"];
    assert_findings(
        &log.audit(&mut case, Suppression::Detected),
        &findings,
        &["checkpoint-not-anchored"],
    );
}

#[test]
fn a_new_genesis_is_prefix_deletion() {
    let log = WitnessFixture::with_checkpoints(&AuditCase::honest().checkpoints[..2]);
    let mut case = AuditCase::with_receipts(|spends| drop(spends.drain(..4)));
    case.retain_hours(2..3);
    case.edit_checkpoint(0, |genesis| genesis.prev_checkpoint_hash = None);
    assert_findings(&case.audit(), &[], &[]);
    let report = log.audit(&mut case, Suppression::Detected);
    assert_findings(
        &report,
        &["prefix-deleted epoch-3: a genesis"],
        &["checkpoint-not-anchored"],
    );
    assert_eq!(report.forks.len(), 1);
}

#[test]
fn a_witnessed_epoch_is_required_only_if_it_overlaps_the_period() {
    let (complete, mut case) = (AuditCase::honest(), AuditCase::honest());
    let log = WitnessFixture::with_checkpoints(&complete.checkpoints);
    case.retain_hours(1..2);
    case.later_checkpoints = vec![complete.checkpoints[0].clone()];
    assert_findings(&log.audit(&mut case, Suppression::RuledOut), &[], &[]);

    (case.terms.from_ms, case.terms.to_ms) = (complete.terms.from_ms, complete.terms.to_ms);
    case.extracts[0].scope = complete.extracts[0].scope.clone();
    let report = log.audit(&mut case, Suppression::Detected);
    assert_findings(
        &report,
        &["prefix-deleted epoch-1", "checkpoint-withheld epoch-3"],
        &[],
    );
    assert_eq!(
        list_epoch_states(&report),
        [
            EpochState::Missing,
            EpochState::Witnessed,
            EpochState::Missing
        ]
    );
}

#[test]
fn books_that_end_before_an_open_period_report_withheld_checkpoints() {
    let mut case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    case.retain_hours(0..1);
    case.extracts.clear();
    (case.terms.from_ms, case.terms.to_ms) = (Some(START + 2 * HOUR), None);
    let report = log.audit(&mut case, Suppression::Detected);
    assert_eq!(
        format_findings(&report.findings),
        ["checkpoint-withheld epoch-3"]
    );
}

#[test]
fn fork_evidence_fails_an_audit_only_inside_the_period() {
    let mut case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    assert_eq!(
        log.post_checkpoint(&create_forked_case().checkpoints[2]),
        409
    );
    assert_findings(
        &log.audit(&mut case, Suppression::Detected),
        &["equivocation epoch-3"],
        &[],
    );
    case.retain_hours(0..2);
    assert_findings(
        &log.audit(&mut case, Suppression::RuledOut),
        &[],
        &["equivocation epoch-3: outside"],
    );
}
