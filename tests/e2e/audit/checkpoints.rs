use cedulon_core::{
    objects::{Checkpoint, Signed},
    scitt::Fork,
};
use cedulon_verifier::audit::Suppression;

use crate::support::{books::*, derive_test_key};

#[track_caller]
fn assert_audit_after_change(
    change: impl FnOnce(&mut Checkpoint),
    findings: &[&str],
    warnings: &[&str],
) {
    let mut case = AuditCase::honest();
    case.edit_checkpoint(2, change);
    assert_findings(&case.audit(), findings, warnings);
}

#[test]
fn a_checkpoint_must_agree_with_its_receipts() {
    let total = |name: &str, sum: &str| {
        let entry = (name.to_owned(), sum.to_owned());
        |checkpoint: &mut Checkpoint| checkpoint.totals.as_mut().unwrap().extend([entry])
    };
    let format_mismatch = |detail| format!("checkpoint-total-mismatch epoch-3: {detail}");
    assert_audit_after_change(
        total("USD", "200"),
        &[&format_mismatch(
            "its receipts 2.09 USD, which is 0.09 USD more",
        )],
        &[],
    );
    assert_audit_after_change(
        total("USD", "0209"),
        &[&format_mismatch("\"0209\" USD")],
        &[],
    );
    assert_audit_after_change(total("EUR", "1"), &[&format_mismatch("0.01 EUR")], &[]);
    assert_audit_after_change(total("EUR", "0"), &[], &[]);
    assert_audit_after_change(
        |checkpoint| checkpoint.receipt_count = 3,
        &[&format_mismatch("counts 3")],
        &[],
    );
    assert_audit_after_change(
        |checkpoint| checkpoint.chain_head_hash = None,
        &["checkpoint-head-mismatch epoch-3"],
        &[],
    );
}

#[test]
fn null_totals_do_not_disable_the_receipt_count_check() {
    let warnings = ["checkpoint-totals-redacted epoch-3"];
    assert_audit_after_change(|checkpoint| checkpoint.totals = None, &[], &warnings);
    assert_audit_after_change(
        |checkpoint| (checkpoint.totals, checkpoint.receipt_count) = (None, 0),
        &["checkpoint-total-mismatch"],
        &warnings,
    );
}

#[test]
fn a_checkpoint_with_an_invalid_signature_covers_no_receipt() {
    let mut case = AuditCase::honest();
    let mut bytes = case.checkpoints.pop().unwrap().bytes().to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    case.extra_objects.push(bytes);
    let findings = [
        "checkpoint-total-mismatch epoch-3: signature",
        "window-coverage tx-4",
        "window-coverage tx-5",
    ];
    assert_findings(&case.audit(), &findings, &[]);
}

#[test]
fn a_broken_checkpoint_chain_fails() {
    let broken = ["checkpoint-total-mismatch epoch-3: prevCheckpointHash"];
    assert_audit_after_change(
        |checkpoint| checkpoint.prev_checkpoint_hash = None,
        &broken,
        &[],
    );
    let first = AuditCase::honest().checkpoints[0].hash().to_string();
    assert_audit_after_change(
        |checkpoint| checkpoint.prev_checkpoint_hash = Some(first),
        &broken,
        &[],
    );

    let mut case = AuditCase::honest();
    case.edit_checkpoint(0, |genesis| {
        genesis.prev_checkpoint_hash = Some("0".repeat(64))
    });
    assert_findings(
        &case.audit(),
        &["checkpoint-total-mismatch epoch-1: not a genesis"],
        &[],
    );
}

#[test]
fn checkpoints_must_form_a_contiguous_sequence() {
    assert_audit_after_change(
        |checkpoint| checkpoint.epoch = 4,
        &["window-coverage epoch-4: after epoch 2"],
        &[],
    );
    assert_audit_after_change(
        |checkpoint| checkpoint.start_ms += 1,
        &["window-coverage epoch-3: starts at"],
        &[],
    );
    assert_audit_after_change(
        |checkpoint| checkpoint.start_ms -= 1,
        &["window-coverage epoch-3: starts at"],
        &[],
    );

    let mut case = AuditCase::with_receipts(|spends| spends.truncate(4));
    case.edit_checkpoint(2, |last| last.end_ms = last.start_ms);
    assert_findings(&case.audit(), &["window-coverage epoch-3: empty"], &[]);
    case.checkpoints[2] = case.checkpoints[1].clone();
    assert_findings(&case.audit(), &["window-coverage epoch-2: twice"], &[]);
}

#[test]
fn every_receipt_falls_in_one_half_open_window() {
    let on_boundary = AuditCase::with_receipts(|spends| spends[2].timestamp_ms = START + HOUR);
    assert_findings(&on_boundary.audit(), &[], &[]);
    let mut open_epoch =
        AuditCase::with_receipts(|spends| spends[5].timestamp_ms = START + 3 * HOUR);
    open_epoch.rows_mut().pop();
    assert_findings(&open_epoch.audit(), &["window-coverage tx-5"], &[]);
    let mut no_checkpoints = AuditCase::honest();
    no_checkpoints.checkpoints.clear();
    assert_findings(&no_checkpoints.audit(), &["window-coverage"; 6], &[]);
}

#[test]
fn two_checkpoints_for_one_epoch_are_a_proven_fork() {
    let (mut case, mut other) = (AuditCase::honest(), AuditCase::honest());
    other.edit_checkpoint(2, |last| last.end_ms += 1);
    case.checkpoints.extend(other.checkpoints.pop());
    let report = case.audit();
    assert_findings(&report, &["equivocation epoch-3"], &[]);
    assert_eq!(report.suppression, Suppression::Detected);
    assert_eq!(
        Fork::verify(report.forks[0].bytes()).unwrap().held().epoch,
        3
    );
}

#[test]
fn an_audit_after_the_genesis_requires_the_preceding_checkpoint() {
    let (complete, mut case) = (AuditCase::honest(), AuditCase::honest());
    case.retain_hours(2..3);
    let unanchored = [
        "receipt-chain-break tx-4",
        "checkpoint-total-mismatch epoch-3: --after",
    ];
    assert_findings(&case.audit(), &unanchored, &[]);
    case.later_checkpoints = vec![complete.checkpoints[1].clone()];
    assert_findings(&case.audit(), &[], &[]);

    case.later_checkpoints = vec![
        Signed::sign(
            complete.checkpoints[1].claims().clone(),
            &derive_test_key(9),
        )
        .unwrap(),
    ];
    assert_findings(
        &case.audit(),
        &[&["issuer-key-mismatch anchor"], &unanchored[..]].concat(),
        &[],
    );
    case.later_checkpoints = vec![complete.checkpoints[0].clone()];
    assert_findings(
        &case.audit(),
        &[&unanchored[..], &["window-coverage anchor"; 3]].concat(),
        &[],
    );
}

#[test]
fn the_after_checkpoint_can_be_one_side_of_a_fork() {
    let (mut case, mut other) = (AuditCase::honest(), AuditCase::honest());
    other.edit_checkpoint(0, |first| first.start_ms -= 1);
    case.later_checkpoints = vec![other.checkpoints[0].clone()];
    let report = case.audit();
    let findings = [
        &["equivocation epoch-1"][..],
        &["window-coverage anchor"; 3],
    ];
    assert_findings(&report, &findings.concat(), &[]);
    assert_eq!(report.suppression, Suppression::Detected);
    Fork::verify(report.forks[0].bytes()).unwrap();

    case.later_checkpoints = vec![case.checkpoints[0].clone()];
    assert_findings(&case.audit(), findings[1], &[]);
}

#[test]
fn the_first_link_after_an_empty_epoch_is_not_checked() {
    let mut case = AuditCase::with_receipts(|spends| drop(spends.drain(2..4)));
    case.later_checkpoints = vec![case.checkpoints[1].clone()];
    case.retain_hours(2..3);
    assert_findings(&case.audit(), &[], &[]);
}
