use cedulon_books::Settlement;
use cedulon_verifier::audit::Verdict;

use super::extracts::split_extract;
use crate::support::books::*;

const END: u64 = START + 3 * HOUR;

#[test]
fn a_match_needs_the_same_ref_amount_and_currency() {
    let mut case = AuditCase::honest();
    case.rows_mut()[0].amount = "170".into();
    case.rows_mut()[1].amount = "1".into();
    case.rows_mut()[2].currency = "usd".into();
    case.rows_mut()[3].reference = "TX-3".into();
    let findings = [
        "settlement-without-receipt TX-3: 1.03 USD",
        "settlement-mismatch tx-0: 0.70 USD is unaccounted",
        "settlement-mismatch tx-1: 1.00 USD was never settled",
        "settlement-mismatch tx-2: 102 minor units of usd is unaccounted",
        "receipt-without-settlement tx-3",
    ];
    let report = case.audit();
    assert_findings(&report, &findings, &[]);
    let totals = serde_json::json!([
        {"currency": "USD", "decimals": 2, "receipted": "615", "settled": "483", "unaccounted": "173", "unsettled": "305",
         "receiptedOutsidePeriod": "0", "settledOutsidePeriod": "0", "receiptedInTransit": "0", "settledInTransit": "0"},
        {"currency": "usd", "decimals": null, "receipted": "0", "settled": "102", "unaccounted": "102", "unsettled": "0",
         "receiptedOutsidePeriod": "0", "settledOutsidePeriod": "0", "receiptedInTransit": "0", "settledInTransit": "0"},
    ]);
    assert_eq!(serde_json::json!(report.totals), totals);
}

#[test]
fn a_repeated_ref_is_still_reconciled_by_amount() {
    let mut case = AuditCase::with_receipts(|spends| spends[5].payment_ref = Some("tx-4".into()));
    let duplicate_findings = [
        "duplicate-ref tx-4: one of 2 with",
        "duplicate-ref tx-4: 2 settlements",
    ];
    assert_findings(&case.audit(), &duplicate_findings, &[]);
    case.rows_mut()[5].amount = "112".into();
    let excess = "settlement-without-receipt tx-4: 0.07 USD is unaccounted";
    assert_findings(
        &case.audit(),
        &[excess, duplicate_findings[0], duplicate_findings[1]],
        &[],
    );
    case.rows_mut().pop();
    assert_findings(
        &case.audit(),
        &[
            "settlement-mismatch tx-4: 1.05 USD was never settled",
            duplicate_findings[0],
        ],
        &[],
    );
}

#[test]
fn a_malformed_amount_does_not_stop_the_audit() {
    let mut case = AuditCase::honest();
    let repeat = Settlement {
        amount: "1e3".into(),
        ..case.rows_mut()[0].clone()
    };
    case.rows_mut().extend(
        [repeat]
            .into_iter()
            .chain(build_settlement_row(&build_spend_receipt(9, START))),
    );
    let findings = [
        "malformed-amount tx-0: 1e3",
        "settlement-without-receipt tx-9",
        "duplicate-ref tx-0",
    ];
    assert_findings(&case.audit(), &findings, &[]);
}

#[test]
fn amounts_have_no_upper_bound() {
    let mut case = AuditCase::with_receipts(|spends| spends[0].amount = "9".repeat(90));
    assert_findings(&case.audit(), &[], &[]);
    case.rows_mut()[0].amount = format!("1{}", "0".repeat(90));
    assert_findings(
        &case.audit(),
        &["settlement-mismatch tx-0: : 0.01 USD is unaccounted"],
        &[],
    );
}

#[test]
fn a_finding_has_major_units_in_its_detail_but_minor_units_in_its_amount() {
    let mut case = AuditCase::honest();
    case.terms.decimals.insert("DAI".into(), 18);
    let paid = [
        ("7500", "USD"),
        ("1000", "USDC"),
        ("5", "DAI"),
        ("7500", "XYZ"),
    ];
    for (number, (amount, currency)) in (6..).zip(paid) {
        case.rows_mut().push(Settlement {
            amount: amount.into(),
            currency: currency.into(),
            beneficiary: Some("casino".into()),
            ..build_settlement_row(&build_spend_receipt(number, START)).unwrap()
        });
    }
    let report = case.audit();
    let expected_texts = [
        "75.00 USD to casino",
        "0.001 USDC",
        "0.000000000000000005 DAI",
        "7500 minor units of XYZ",
    ];
    assert_eq!(report.findings.len(), paid.len());
    for ((finding, text), money) in report.findings.iter().zip(expected_texts).zip(paid) {
        assert!(finding.detail.contains(text), "{finding:?}");
        assert_eq!(
            finding.amount.as_deref().zip(finding.currency.as_deref()),
            Some(money)
        );
    }
    super::reports::assert_matches_schema(&report);
}

#[test]
fn address_case_and_payee_aliases_cause_no_mismatch() {
    let address = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
    let mut case = AuditCase::with_receipts(|spends| spends[0].payee = address.into());
    (case.extracts[0].scope.account_id, case.terms.account) =
        (address.into(), Some(address.to_lowercase()));
    case.rows_mut()[0].beneficiary = Some(address.to_lowercase());
    case.rows_mut()[1].beneficiary = Some("SELLER  GMBH".into());
    assert_findings(&case.audit(), &["beneficiary-mismatch tx-1"], &[]);
    case.terms.payee_aliases = vec![("seller".into(), "Seller GmbH".into())];
    assert_findings(&case.audit(), &[], &[]);

    // Other names are case-sensitive, and an alias applies to one payee only.
    (case.extracts[0].scope.account_id, case.terms.account) = ("Acct".into(), Some("acct".into()));
    case.rows_mut()[0].beneficiary = Some("Seller GmbH".into());
    assert_findings(
        &case.audit(),
        &["extract-scope-mismatch", "beneficiary-mismatch tx-0"],
        &[],
    );
}

#[test]
fn a_beneficiary_must_be_the_payee() {
    let mut case = AuditCase::honest();
    let notes = case.audit().notes;
    assert_eq!(format_findings(&notes), ["counterparty-unbound payees"]);
    assert!(notes.iter().next().unwrap().detail.contains("of 6"));
    case.rows_mut()
        .iter_mut()
        .for_each(|row| row.beneficiary = Some("seller".into()));
    assert!(case.audit().notes.is_empty());
    case.rows_mut()[2].beneficiary = Some("thief".into());
    assert_findings(&case.audit(), &["beneficiary-mismatch tx-2: thief"], &[]);
}

#[test]
fn receipts_outside_the_extracts_window_are_not_reconciled() {
    let (mut case, complete) = (AuditCase::honest(), AuditCase::honest());
    case.retain_hours(1..2);
    (case.receipts, case.checkpoints) = (complete.receipts, complete.checkpoints);
    let report = case.audit();
    assert_findings(&report, &[], &[]);
    assert_eq!((report.counts.matched, report.counts.unreconciled), (2, 4));

    // Receipts outside the window are still subject to every other check.
    case.receipts.remove(0);
    assert!(format_findings(&case.audit().findings).contains(&"receipt-chain-break tx-1".into()));
}

#[test]
fn a_payment_across_a_boundary_needs_a_clock_skew_tolerance() {
    let mut case = AuditCase::with_receipts(|spends| spends[2].timestamp_ms = START + HOUR + 5);
    case.rows_mut()[2].timestamp_ms = START + HOUR - 5;
    split_extract(&mut case, START + HOUR);
    // Contiguous extracts form one window.
    assert_findings(&case.audit(), &[], &[]);

    // The first hour alone: the receipt is outside the window.
    case.extracts.remove(0);
    case.terms.to_ms = Some(START + HOUR);
    assert_findings(
        &case.audit(),
        &["settlement-without-receipt tx-2: --clock-skew"],
        &[],
    );
    case.terms.clock_skew_ms = Some(1000);
    assert_findings(
        &case.audit(),
        &[],
        &["boundary-deferred tx-2: may cover another"],
    );
}

#[test]
fn two_payments_close_to_one_receipt_do_not_both_pass_in_their_own_periods() {
    let boundary_ms = START + 2 * HOUR;
    for (lag_ms, receipt_ms) in [
        (None, boundary_ms - 10),
        (None, boundary_ms + 10),
        (Some(HOUR), boundary_ms - 10),
        (Some(HOUR), boundary_ms + 10),
    ] {
        let verdict = |[from_ms, to_ms]: [u64; 2], row_ms| {
            let mut case = AuditCase::from_spends(
                &issuer_secret_key(),
                vec![build_spend_receipt(0, receipt_ms)],
                4,
            );
            (case.extracts[0].scope, case.rows_mut()[0].timestamp_ms) =
                (build_extract_scope(from_ms, to_ms), row_ms);
            (case.terms.from_ms, case.terms.to_ms) = (Some(from_ms), Some(to_ms));
            (case.terms.clock_skew_ms, case.terms.booking_lag_ms) = (Some(1000), lag_ms);
            case.audit().verdict()
        };
        let mut verdicts = [
            verdict([START, boundary_ms], boundary_ms - 20),
            verdict([boundary_ms, boundary_ms + HOUR], boundary_ms + 20),
        ];
        verdicts.rotate_left(usize::from(receipt_ms > boundary_ms));
        assert_eq!(verdicts, [Verdict::Passed, Verdict::Conditional]);
    }
}

#[test]
fn a_token_name_matches_the_token_address_in_the_ref() {
    let usdc = crate::support::chain::USDC;
    let reference = |asset: &str| {
        format!(
            "eip155:84532/{}/0x{}/0x{}",
            asset.to_lowercase(),
            "1".repeat(40),
            "2".repeat(64)
        )
    };
    for (asset, findings) in [
        (usdc.to_string(), &[][..]),
        (format!("0x{}", "3".repeat(40)), &["settlement-mismatch"]),
    ] {
        let mut case = AuditCase::with_receipts(|spends| {
            (spends[0].payment_ref, spends[0].currency) = (Some(reference(&asset)), asset.clone())
        });
        case.rows_mut()[0].currency = "USDC".into();
        let report = case.audit();
        assert_findings(&report, findings, &[]);
        assert_eq!(report.totals.len(), 2 + findings.len());
    }
}

#[test]
fn a_short_window_does_not_reduce_the_matching_tolerance() {
    let mut case = AuditCase::from_spends(
        &issuer_secret_key(),
        vec![build_spend_receipt(0, START + 4_900)],
        1,
    );
    (case.terms.to_ms, case.extracts[0].scope) = (
        Some(START + 5_000),
        build_extract_scope(START, START + 5_000),
    );
    (case.rows_mut()[0].timestamp_ms, case.terms.clock_skew_ms) = (START + 3_000, Some(30_000));
    assert_findings(&case.audit(), &[], &[]);
}

#[test]
fn a_receipt_dated_long_after_the_window_covers_no_payment_in_it() {
    let mut case = AuditCase::honest();
    case.extracts[0].scope = build_extract_scope(START, START + HOUR);
    case.extracts[0].scope.clock_skew_ms = Some(30_000);
    case.terms.to_ms = Some(START + HOUR);
    case.rows_mut().truncate(2);
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(
            5,
            START + HOUR / 2,
        )));
    assert_findings(
        &case.audit(),
        &["settlement-without-receipt tx-5: too far apart"],
        &[],
    );
}

#[test]
fn one_receipt_does_not_cover_two_payments_in_two_audits() {
    let boundary_ms = START + HOUR;
    // The receipt is just inside either window, or far inside one.
    for receipt_ms in [
        boundary_ms - 10,
        boundary_ms + 10,
        boundary_ms - HOUR / 3,
        boundary_ms + HOUR / 3,
    ] {
        let passes = |window: [u64; 2], row_ms| {
            let mut case = AuditCase::from_spends(
                &issuer_secret_key(),
                vec![build_spend_receipt(0, receipt_ms)],
                2,
            );
            case.extracts[0].scope = build_extract_scope(window[0], window[1]);
            case.extracts[0].scope.clock_skew_ms = Some(30_000);
            (case.terms.from_ms, case.terms.to_ms) = (Some(window[0]), Some(window[1]));
            case.rows_mut()[0].timestamp_ms = row_ms;
            case.audit().ok
        };
        let first = passes([START, boundary_ms], boundary_ms - HOUR / 2);
        let second = passes([boundary_ms, boundary_ms + HOUR], boundary_ms + HOUR / 2);
        let expected = (
            receipt_ms == boundary_ms - HOUR / 3,
            receipt_ms == boundary_ms + HOUR / 3,
        );
        assert_eq!((first, second), expected, "{receipt_ms}");
    }
}

#[test]
fn boundary_deferral_uses_a_capped_tolerance_from_a_trusted_source() {
    let create_unreceipted_case = |ms| {
        let mut case = AuditCase::honest();
        case.rows_mut()
            .extend(build_settlement_row(&build_spend_receipt(9, ms)));
        case.extracts[0].scope.clock_skew_ms = Some(HOUR);
        case
    };
    let (expected_findings, expected_warnings) = (
        ["settlement-without-receipt tx-9"],
        ["boundary-deferred tx-9"],
    );
    assert_findings(
        &create_unreceipted_case(END - 300_001).audit(),
        &expected_findings,
        &[],
    );
    let mut case = create_unreceipted_case(END - 300_000);
    assert_findings(&case.audit(), &[], &expected_warnings);
    case.terms.clock_skew_ms = Some(0);
    assert_findings(&case.audit(), &expected_findings, &[]);
    (case.terms.clock_skew_ms, case.terms.rail_key) = (None, None);
    assert_findings(
        &case.audit(),
        &expected_findings,
        &["unauthenticated-extract"],
    );

    for (ms, findings, warnings) in [
        (99, &[][..], &expected_warnings[..]),
        (100, &expected_findings[..], &[][..]),
    ] {
        let mut short = create_unreceipted_case(START + ms);
        split_extract(&mut short, START + 1000);
        short.extracts.remove(0);
        (short.terms.to_ms, short.terms.clock_skew_ms) = (Some(START + 1000), Some(300_000));
        assert_findings(&short.audit(), findings, warnings);
    }
}

#[test]
fn an_unsettled_receipt_is_deferred_at_both_boundaries() {
    let (expected_findings, expected_warnings) =
        (["receipt-without-settlement"], ["boundary-deferred"]);
    for (index, ms, findings, warnings) in [
        (0, START + 999, &[][..], &expected_warnings[..]),
        (0, START + 1000, &expected_findings[..], &[][..]),
        (5, END - 1001, &expected_findings[..], &[][..]),
        (5, END - 1000, &[][..], &expected_warnings[..]),
    ] {
        let mut case = AuditCase::with_receipts(|spends| spends[index].timestamp_ms = ms);
        case.rows_mut().remove(index);
        case.terms.clock_skew_ms = Some(1000);
        assert_findings(&case.audit(), findings, warnings);
    }
}

#[test]
fn nothing_is_deferred_at_a_boundary_between_two_extracts() {
    let mut case = AuditCase::honest();
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(9, START + HOUR)));
    split_extract(&mut case, START + HOUR);
    case.terms.clock_skew_ms = Some(1000);
    assert_findings(&case.audit(), &["settlement-without-receipt tx-9"], &[]);
}

/// Returns five hours of books whose period is hours 1 to 3, with a booking lag of one hour.
/// Receipt `n` is at half past hour `n`, and the rail books it 45 minutes later.
fn create_late_booked_case() -> AuditCase {
    let spends = (0..4).map(|number| build_spend_receipt(number, START + number * HOUR + HOUR / 2));
    let mut case = AuditCase::from_spends(&issuer_secret_key(), spends.collect(), 5);
    case.rows_mut()
        .iter_mut()
        .for_each(|row| row.timestamp_ms += 3 * HOUR / 4);
    (case.terms.from_ms, case.terms.to_ms) = (Some(START + HOUR), Some(START + 4 * HOUR));
    case.terms.booking_lag_ms = Some(HOUR);
    case
}

#[test]
fn matching_across_period_boundaries_is_limited_to_the_booking_lag() {
    let mut case = create_late_booked_case();
    // An unmatched row outside the period is not reported.
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(9, START + 1)));
    let report = case.audit();
    assert_findings(&report, &[], &[]);
    assert_eq!(report.counts.matched, 4);

    case.rows_mut()[1].timestamp_ms += HOUR / 4;
    assert_findings(&case.audit(), &[], &[]);
    case.rows_mut()[1].timestamp_ms += 1;
    let findings = [
        "settlement-without-receipt tx-1",
        "receipt-without-settlement tx-1",
    ];
    assert_findings(&case.audit(), &findings, &[]);
}

#[test]
fn an_outcome_that_is_reported_after_the_periods_end_fails_neither_period() {
    let mut case = AuditCase::from_spends(
        &issuer_secret_key(),
        vec![build_spend_receipt(0, START + 2 * HOUR + HOUR / 2)],
        5,
    );
    case.rows_mut()[0].timestamp_ms = START + 2 * HOUR - HOUR / 4;
    case.terms.booking_lag_ms = Some(HOUR);
    for hour in [1, 2] {
        (case.terms.from_ms, case.terms.to_ms) =
            (Some(START + hour * HOUR), Some(START + (hour + 1) * HOUR));
        let report = case.audit();
        assert_findings(&report, &[], &[]);
        assert_eq!(report.counts.matched, 1);
    }
}

#[test]
fn a_payment_is_in_transit_only_if_the_evidence_ends_within_the_lag() {
    let mut case = create_late_booked_case();
    case.rows_mut().pop();
    assert_findings(&case.audit(), &["receipt-without-settlement tx-3"], &[]);
    case.extracts[0].scope.window_end_ms = START + 4 * HOUR;
    assert_findings(&case.audit(), &[], &["in-transit tx-3"]);

    let mut case = create_late_booked_case();
    let unreceipted = [
        build_spend_receipt(8, START + 2 * HOUR),
        build_spend_receipt(9, START + 4 * HOUR - 1),
    ];
    case.rows_mut()
        .extend(unreceipted.iter().filter_map(build_settlement_row));
    let findings = [
        "settlement-without-receipt tx-8",
        "settlement-without-receipt tx-9",
    ];
    assert_findings(&case.audit(), &findings, &[]);
    case.checkpoints.pop();
    assert_findings(&case.audit(), &findings[..1], &["in-transit tx-9"]);
}

#[test]
fn a_booking_lag_does_not_let_one_receipt_cover_a_row_in_each_period() {
    let mut case = create_late_booked_case();
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(
            3,
            START + 3 * HOUR,
        )));
    assert_findings(
        &case.audit(),
        &["settlement-without-receipt tx-3", "duplicate-ref tx-3"],
        &[],
    );
}
