//! Audits of a key that succeeded another key, or was revoked.

use cedulon_core::{
    format::{KeyError, Signer},
    objects::{Checkpoint, Signed, SpendReceipt},
    scitt::Statement,
};
use cedulon_verifier::audit::{Guarantee, Pin, Suppression};

use super::log::WitnessFixture;
use crate::support::{books::*, derive_test_key};

fn register_statement(log: &WitnessFixture, statement: &Statement) {
    assert_eq!(log.witness.post(statement.bytes()).status().as_u16(), 201);
}

fn revoke_issuer(log: &WitnessFixture) {
    register_statement(
        log,
        &Statement::sign_revocation(&issuer_secret_key()).unwrap(),
    );
}

#[test]
fn an_unpinned_predecessor_is_reported() {
    let (mut case, old) = (AuditCase::honest(), derive_test_key(7).public_key());
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    register_statement(
        &log,
        &Statement::sign_succession(&derive_test_key(7), &issuer_secret_key()).unwrap(),
    );
    let warning = format!("predecessor-not-pinned {old}");
    assert_findings(
        &log.audit(&mut case, Suppression::RuledOut),
        &[],
        &[&warning],
    );

    // The predecessor may have signed books for the time before the successor's first epoch.
    let mut extended_case = case.clone();
    extended_case.terms.from_ms = Some(START - 1);
    log.audit(&mut extended_case, Suppression::Unchecked);

    // Until the old key is revoked, it can still sign books for the period.
    case.terms.issuer_keys.push(old.into());
    assert_findings(
        &log.audit(&mut case, Suppression::Unchecked),
        &[],
        &[&format!("period-not-covered {old}")],
    );
    register_statement(
        &log,
        &Statement::sign_revocation(&derive_test_key(7)).unwrap(),
    );
    assert_findings(&log.audit(&mut case, Suppression::RuledOut), &[], &[]);
}

#[test]
fn a_revoked_key_is_valid_only_for_epochs_registered_before_the_revocation() {
    let mut case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints[..2]);
    revoke_issuer(&log);
    let report = log.audit(&mut case, Suppression::Unchecked);
    let findings = [
        "key-revoked epoch-3",
        "key-revoked tx-4",
        "key-revoked tx-5",
    ];
    assert_findings(&report, &findings, &["checkpoint-not-anchored epoch-3"]);

    case.retain_hours(0..2);
    assert_findings(&log.audit(&mut case, Suppression::RuledOut), &[], &[]);

    // An attacker with the key backdates a receipt into a witnessed epoch.
    let mut forged =
        AuditCase::with_receipts(|spends| spends[4].timestamp_ms = START + 2 * HOUR - 1);
    forged.retain_hours(0..2);
    forged.checkpoints = case.checkpoints;
    let findings = [
        "checkpoint-total-mismatch epoch-2",
        "checkpoint-total-mismatch epoch-2",
        "checkpoint-head-mismatch epoch-2",
    ];
    assert_findings(
        &log.audit(&mut forged, Suppression::RuledOut),
        &findings,
        &[],
    );
}

#[test]
fn an_epoch_that_a_witness_registered_after_the_revocation_does_not_count() {
    let mut case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    revoke_issuer(&log);
    case.terms.max_delay_ms = Some(ANY_DELAY_MS);
    let report = log.audit_with_edited_histories(&mut case, |histories| {
        histories[0].epochs[2].index = histories[0].revoked_index.unwrap() + 1;
    });
    assert_findings(&report, &["key-revoked"; 3], &[]);
    assert_eq!(report.guarantee, Guarantee::Conditional);
}

#[test]
fn a_witness_clock_regression_before_a_revocation_fails_no_epoch() {
    let mut case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    revoke_issuer(&log);
    case.terms.max_delay_ms = Some(ANY_DELAY_MS);
    let report = log.audit_with_edited_histories(&mut case, |histories| {
        histories[0].revoked_ms = Some(histories[0].epochs[0].registered_ms - 2000);
    });
    assert_findings(&report, &[], &[]);
}

#[test]
fn one_unreadable_issuer_key_leaves_suppression_unchecked() {
    let (mut case, next) = (
        AuditCase::honest(),
        AuditCase::from_spends(&derive_test_key(7), vec![build_spend_receipt(7, START)], 1),
    );
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    case.extra_objects = next.encode_objects();
    case.rows_mut().extend(next.extracts[0].settlements.clone());
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(9, START)));
    let unreadable = Pin::Unreadable(KeyError::NotPublic);
    case.terms.issuer_keys.push(unreadable);
    assert_findings(
        &log.audit(&mut case, Suppression::Unchecked),
        &["trust-key-unreadable", "settlement-without-receipt tx-9"],
        &["settlement-comparison-skipped issuer-key"],
    );
}

/// Returns the honest books plus a fourth hour signed by key 7, and that key's genesis checkpoint.
/// The new receipt links to the receipt at index `linked_index`.
fn create_rotated_case(linked_index: usize) -> (AuditCase, Signed<Checkpoint>) {
    let mut case = AuditCase::honest();
    let receipt = SpendReceipt {
        prev_receipt_hash: Some(case.receipts[linked_index].hash().to_string()),
        ..build_spend_receipt(6, START + 3 * HOUR)
    };
    case.rows_mut().extend(build_settlement_row(&receipt));
    let receipt = [Signed::sign(receipt, &derive_test_key(7)).unwrap()];
    let genesis = Signed::sign(
        build_hourly_checkpoint(4, &receipt, None),
        &derive_test_key(7),
    )
    .unwrap();
    case.extra_objects = vec![receipt[0].bytes().to_vec(), genesis.bytes().to_vec()];
    (case.terms.to_ms, case.extracts[0].scope) = (
        Some(START + 4 * HOUR),
        build_extract_scope(START, START + 4 * HOUR),
    );
    case.terms
        .issuer_keys
        .push(derive_test_key(7).public_key().into());
    (case, genesis)
}

#[test]
fn a_receipt_chain_may_continue_under_a_new_key() {
    let (mut case, genesis) = create_rotated_case(5);
    assert_findings(&case.audit(), &[], &[]);
    case.terms.issuer_keys.reverse();
    assert_findings(&case.audit(), &[], &[]);
    assert_findings(
        &create_rotated_case(4).0.audit(),
        &["receipt-chain-break tx-6"],
        &[],
    );

    // In later drafts, the checkpoint chain continues across the key change too.
    let linked = Checkpoint {
        prev_checkpoint_hash: Some(case.checkpoints[2].hash().to_string()),
        ..genesis.claims().clone()
    };
    case.extra_objects[1] = Signed::sign(linked, &derive_test_key(7))
        .unwrap()
        .bytes()
        .to_vec();
    assert_findings(&case.audit(), &[], &[]);
}

#[test]
fn a_key_change_needs_both_a_succession_and_a_revocation() {
    let (mut case, genesis) = create_rotated_case(5);
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    register_statement(
        &log,
        &Statement::sign_checkpoint_anchor(&genesis, &derive_test_key(7)).unwrap(),
    );
    let mut assert_missing = |statement_kind: &str| {
        let unproven = format!(
            "succession-unproven {}: no {statement_kind}",
            derive_test_key(7).public_key()
        );
        assert_findings(
            &log.audit(&mut case, Suppression::Unchecked),
            &[],
            &["period-not-covered", &unproven],
        );
    };
    assert_missing("succession");
    register_statement(
        &log,
        &Statement::sign_succession(&issuer_secret_key(), &derive_test_key(7)).unwrap(),
    );
    assert_missing("revocation");
    revoke_issuer(&log);
    assert_findings(&log.audit(&mut case, Suppression::RuledOut), &[], &[]);

    // The next period starts after the old key's last checkpoint.
    case.later_checkpoints = vec![case.checkpoints[2].clone()];
    case.retain_hours(3..4);
    assert_findings(&log.audit(&mut case, Suppression::RuledOut), &[], &[]);
}

#[test]
fn a_new_key_cannot_drop_the_old_keys_last_witnessed_receipts() {
    let (mut case, genesis) = create_rotated_case(3);
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    register_statement(
        &log,
        &Statement::sign_checkpoint_anchor(&genesis, &derive_test_key(7)).unwrap(),
    );
    register_statement(
        &log,
        &Statement::sign_succession(&issuer_secret_key(), &derive_test_key(7)).unwrap(),
    );
    revoke_issuer(&log);
    case.later_checkpoints = vec![case.checkpoints[1].clone()];
    case.retain_hours(3..4);
    assert_findings(
        &log.audit(&mut case, Suppression::Unchecked),
        &[],
        &["succession-unproven"],
    );
}
