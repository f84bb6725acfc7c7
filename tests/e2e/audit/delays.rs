//! Epochs that are registered late.

use cedulon_verifier::audit::{Report, Suppression};

use super::log::WitnessFixture;
use crate::support::{books::*, run_witness};

#[test]
fn unanchored_or_late_anchored_books_do_not_exit_0() {
    let (log, case) = (WitnessFixture::with_checkpoints(&[]), AuditCase::honest());
    let dir = log.dir.path();
    let arguments = format!(
        "{} --witness {} --witness-key {}",
        case.write_files(dir),
        log.witness.url,
        log.witness.key
    );
    let audit = |extra_arguments: &str| {
        run_witness(
            dir,
            format!("{arguments} {extra_arguments}").split_whitespace(),
        )
    };
    audit("")
        .assert_exit_status(3)
        .assert_output_contains("3 checkpoint-not-anchored");
    case.checkpoints
        .iter()
        .for_each(|checkpoint| assert_eq!(log.post_checkpoint(checkpoint), 201));
    audit("")
        .assert_exit_status(3)
        .assert_output_contains("3 anchored-late")
        .assert_output_contains("suppression unchecked");
    audit(ANY_DELAY)
        .assert_exit_status(0)
        .assert_output_contains("suppression ruled-out");
}

/// Audits `case` with each epoch's registration time set to `delay_ms` after its end.
fn audit_with_registration_delay(
    log: &WitnessFixture,
    case: &mut AuditCase,
    delay_ms: u64,
) -> Report {
    log.audit_with_edited_histories(case, |histories| {
        for epoch in &mut histories[0].epochs {
            epoch.registered_ms = epoch.claim.end_ms + delay_ms;
        }
    })
}

#[test]
fn the_default_maximum_delay_is_one_day() {
    let mut case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    assert_eq!(
        audit_with_registration_delay(&log, &mut case, DAY).suppression,
        Suppression::RuledOut
    );
    let late = audit_with_registration_delay(&log, &mut case, DAY + 1);
    assert_findings(&late, &[], &["anchored-late"; 3]);
    assert_eq!(late.suppression, Suppression::Unchecked);
}

#[test]
fn a_long_epoch_does_not_extend_the_maximum_delay() {
    let end = START + 96 * DAY;
    // If the issuer postdates the receipt too, the delay is measured from the rail's row.
    for (receipt_ms, row_ms, is_late) in [
        (START, START, true),
        (end - 1, START, true),
        (end - 2 * DAY - 1, end - 1, true),
        (end - 2 * DAY, end - 2 * DAY, false),
    ] {
        let mut case = AuditCase::from_spends(
            &issuer_secret_key(),
            vec![build_spend_receipt(0, receipt_ms)],
            1,
        );
        let hash = case.receipts[0].hash().to_string();
        case.edit_checkpoint(0, |checkpoint| {
            (
                checkpoint.end_ms,
                checkpoint.receipt_count,
                checkpoint.chain_head_hash,
            ) = (end, 1, Some(hash));
            checkpoint.totals = Some([("USD".into(), "100".into())].into());
        });
        (case.terms.to_ms, case.extracts[0].scope) = (Some(end), build_extract_scope(START, end));
        case.rows_mut()[0].timestamp_ms = row_ms;
        let report = audit_with_registration_delay(
            &WitnessFixture::with_checkpoints(&case.checkpoints),
            &mut case,
            0,
        );
        assert_findings(
            &report,
            &[],
            &["anchored-late epoch-1: a payment of"].repeat(is_late.into()),
        );
        assert_eq!(report.suppression == Suppression::Unchecked, is_late);
    }
}
