use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_books::{Extract, Settlement, SignedExtract};
use cedulon_core::format::{KeyError, Signer};
use cedulon_verifier::audit::{Evidence, Guarantee, Pin, Report};

use crate::support::{books::*, derive_test_key};

#[track_caller]
fn assert_conditional(report: &Report, findings: &[&str], warnings: &[&str]) {
    assert_findings(report, findings, warnings);
    assert_eq!(report.guarantee, Guarantee::Conditional);
}

fn audit_with_settlements(case: &AuditCase, settlements: Vec<Settlement>) -> Report {
    case.audit_with(Evidence {
        settlements: Some(settlements),
        ..case.build_evidence()
    })
}

#[test]
fn without_a_rail_key_the_result_is_conditional() {
    let mut case = AuditCase::honest();
    case.terms.rail_key = None;
    assert_conditional(&case.audit(), &[], &["unauthenticated-extract extract"]);
    case.rows_mut().pop();
    assert_conditional(
        &case.audit(),
        &["receipt-without-settlement tx-5"],
        &["unauthenticated-extract"],
    );
}

#[test]
fn an_extract_signed_by_an_unpinned_key_is_not_reconciled() {
    let mut case = AuditCase::honest();
    case.terms.rail_key = Some(derive_test_key(9).public_key().into());
    case.rows_mut().extend(
        [
            build_spend_receipt(8, START),
            build_spend_receipt(9, START - 1),
        ]
        .iter()
        .filter_map(build_settlement_row),
    );
    let report = case.audit();
    let findings = [
        "extract-key-mismatch extract: it is signed by did:key",
        "extract-scope-mismatch tx-9",
    ];
    assert_conditional(&report, &findings, &["settlement-comparison-skipped"]);
    assert_eq!(
        (report.counts.unreconciled, report.counts.settlements),
        (6, 0)
    );
}

#[test]
fn an_extract_without_a_signature_fails_a_pin() {
    let case = AuditCase::honest();
    let unsigned = serde_json::json!({"body": case.extracts[0]}).to_string();
    let extracts = vec![(
        "x".into(),
        SignedExtract::read(unsigned.as_bytes()).unwrap(),
    )];
    let report = case.audit_with(Evidence {
        extracts,
        ..Evidence::default()
    });
    assert_conditional(
        &report,
        &["extract-key-mismatch x: unsigned"],
        &["settlement-comparison-skipped"],
    );
}

#[test]
fn rail_keys_are_compared_as_bytes() {
    let mut case = AuditCase::honest();
    let der = [
        &const_hex::decode("302a300506032b6570032100").unwrap(),
        rail_secret_key().public_key().as_bytes(),
    ]
    .concat();
    case.terms.rail_key = Some(Pin::Key(STANDARD.encode(der).parse().unwrap()));
    assert_findings(&case.audit(), &[], &[]);
}

#[test]
fn an_unreadable_rail_key_skips_the_settlement_comparison() {
    let mut case = AuditCase::honest();
    case.terms.rail_key = Some(Pin::Unreadable(KeyError::NotPublic));
    assert_conditional(
        &case.audit(),
        &["trust-key-unreadable rail-key"],
        &["settlement-comparison-skipped"],
    );
}

#[test]
fn an_audit_accepts_multiple_rail_keys() {
    let mut case = AuditCase::honest();
    split_extract(&mut case, START + HOUR);
    let audit = |case: &AuditCase| {
        let mut evidence = case.build_evidence();
        evidence.extracts[0].1 =
            SignedExtract::sign(&case.extracts[0], &derive_test_key(9)).unwrap();
        case.audit_with(evidence)
    };
    assert!(!audit(&case).ok);
    case.terms.other_rail_keys = vec![derive_test_key(9).public_key().into()];
    assert_findings(&audit(&case), &[], &[]);
}

#[test]
fn a_row_outside_its_window_is_reported_with_or_without_a_pin() {
    let mut case = AuditCase::honest();
    case.rows_mut()[0].timestamp_ms = START;
    case.rows_mut()[5].timestamp_ms = START + 3 * HOUR;
    assert_conditional(&case.audit(), &["extract-scope-mismatch tx-5"], &[]);
    case.terms.rail_key = None;
    assert_conditional(
        &case.audit(),
        &["extract-scope-mismatch tx-5"],
        &["unauthenticated-extract"],
    );
}

#[test]
fn an_extract_must_cover_the_stated_account_rail_and_period() {
    type Change = fn(&mut AuditCase);
    let changes: [(Change, _); 4] = [
        (|case| case.terms.account = Some("other".into()), "account"),
        (|case| case.terms.rail = Some("other".into()), "rail"),
        (|case| case.terms.from_ms = Some(START - 1), "period"),
        (
            |case| case.terms.to_ms = Some(START + 3 * HOUR + 1),
            "period",
        ),
    ];
    for (change, field_name) in changes {
        let mut case = AuditCase::honest();
        change(&mut case);
        assert_conditional(
            &case.audit(),
            &[&format!("extract-scope-mismatch extract: {field_name}")],
            &["period-not-covered"].repeat(usize::from(case.terms.to_ms > Some(START + 3 * HOUR))),
        );
    }
}

#[test]
fn an_unstated_window_or_scope_makes_the_result_conditional() {
    let mut case = AuditCase::honest();
    case.terms.to_ms = None;
    assert_conditional(&case.audit(), &[], &["unstated-audit-window"]);
    (case.terms.from_ms, case.terms.rail) = (None, None);
    let report = case.audit();
    assert_conditional(
        &report,
        &[],
        &["unstated-audit-window", "unstated-audit-scope rail"],
    );
    assert_eq!(report.scope.period.unwrap().end_ms, START + 3 * HOUR);
}

#[test]
fn a_settlement_list_never_overrides_the_extract() {
    let mut case = AuditCase::honest();
    let mut settlements = case.rows_mut().clone();
    settlements.reverse();
    assert_findings(
        &audit_with_settlements(&case, settlements.clone()),
        &[],
        &[],
    );
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(9, START)));
    settlements.extend(build_settlement_row(&build_spend_receipt(8, START + 1)));
    let findings = [
        "extract-settlement-mismatch tx-9: not on the list",
        "extract-settlement-mismatch tx-8: not on the extract",
        "settlement-without-receipt tx-9",
    ];
    assert_conditional(&audit_with_settlements(&case, settlements), &findings, &[]);
}

#[test]
fn a_plain_export_or_no_extract_gives_a_conditional_result() {
    let mut case = AuditCase::honest();
    let mut settlements = case.extracts.pop().unwrap().settlements;
    assert_conditional(
        &case.audit(),
        &[],
        &["unauthenticated-extract", "settlement-comparison-skipped"],
    );
    assert_conditional(
        &audit_with_settlements(&case, settlements.clone()),
        &[],
        &["unauthenticated-extract settlements"],
    );
    settlements.remove(0);
    assert_conditional(
        &audit_with_settlements(&case, settlements),
        &["receipt-without-settlement tx-0"],
        &["unauthenticated-extract"],
    );
}

/// Splits the extract of `case` into two extracts at `boundary_ms`.
pub(super) fn split_extract(case: &mut AuditCase, boundary_ms: u64) {
    let Extract {
        scope: full_scope,
        settlements,
    } = case.extracts.pop().unwrap();
    let (before, after) = settlements
        .into_iter()
        .partition(|row| row.timestamp_ms < boundary_ms);
    case.extracts = vec![
        Extract {
            scope: build_extract_scope(boundary_ms, full_scope.window_end_ms),
            settlements: after,
        },
        Extract {
            scope: build_extract_scope(full_scope.window_start_ms, boundary_ms),
            settlements: before,
        },
    ];
}

#[test]
fn multiple_extracts_must_be_contiguous() {
    let mut case = AuditCase::honest();
    split_extract(&mut case, START + HOUR);
    assert_findings(&case.audit(), &[], &[]);
    for start in [START + HOUR + 1, START + HOUR - 1] {
        case.extracts[0].scope.window_start_ms = start;
        assert_conditional(
            &case.audit(),
            &["extract-scope-mismatch extract: the extract before it"],
            &[],
        );
    }
}
