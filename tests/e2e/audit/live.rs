//! Compares the incremental reconciliation of `--follow` with the batch audit.

use std::collections::BTreeSet;

use cedulon_core::objects::Outcome;
use cedulon_verifier::audit::{Finding, LiveReconciliation, RailProgress, Terms};
use fastrand::Rng;

use crate::support::books::*;

const TOLERANCE_MS: u64 = 30_000;

/// Generates an hour of payments, some with errors, whose rows differ from their receipts by up to
/// 10 s.
fn generate_case_with_errors(rng: &mut Rng) -> AuditCase {
    let mut times: Vec<_> = (0..40)
        .map(|_| START + rng.u64(100_000..HOUR - 100_000))
        .collect();
    times.sort_unstable();
    let mut spends: Vec<_> = (0..)
        .zip(times)
        .map(|(number, ms)| build_spend_receipt(number, ms))
        .collect();
    let mut rows = Vec::new();
    for spend in &mut spends {
        let mut row = build_settlement_row(spend).unwrap();
        row.timestamp_ms = row.timestamp_ms + rng.u64(..20_000) - 10_000;
        match rng.u8(..16) {
            0 => continue,
            1 => spend.outcome = Outcome::Aborted,
            2 => row.amount.push('0'),
            3 => row.currency = "EUR".into(),
            4 => row.beneficiary = Some("thief".into()),
            5 => rows.push(row.clone()),
            6 => row.reference.push('x'),
            // The receipt is dated 60 s after the row, which exceeds the tolerance.
            7 => row.timestamp_ms -= 60_000,
            _ => {}
        }
        rows.push(row);
    }
    let mut case = AuditCase::from_spends(&issuer_secret_key(), spends, 1);
    (*case.rows_mut(), case.terms.clock_skew_ms) = (rows, Some(TOLERANCE_MS));
    case
}

fn get_finding_key(finding: &Finding) -> (String, String, Option<String>) {
    (
        finding.code.to_string(),
        finding.id.clone(),
        finding.amount.clone(),
    )
}

#[test]
fn live_findings_equal_batch_findings_for_any_arrival_order() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut case = generate_case_with_errors(&mut rng);
        let batch: BTreeSet<_> = case
            .audit()
            .findings
            .iter()
            .map(|finding| get_finding_key(&finding))
            .collect();
        assert!(!batch.is_empty());

        let (mut live, mut open) = (LiveReconciliation::new(START), BTreeSet::new());
        let (mut now_ms, mut final_ms, rows) = (START, START, case.rows_mut().clone());
        while final_ms < START + 2 * HOUR {
            let (previous_ms, previous_final_ms) = (now_ms, final_ms);
            now_ms += rng.u64(1..60_000);
            final_ms = final_ms.max(now_ms - rng.u64(..300_000));
            let receipts = case.receipts.iter().map(|receipt| receipt.claims());
            receipts
                .filter(|receipt| (previous_ms..now_ms).contains(&receipt.timestamp_ms))
                .for_each(|receipt| live.add_receipt(receipt));
            let rows_between = |from, to| {
                rows.iter()
                    .filter(move |row| (from..to).contains(&row.timestamp_ms))
                    .cloned()
            };
            rows_between(previous_final_ms, final_ms).for_each(|row| live.add_row(row));
            let mut provisional: Vec<_> = rows_between(final_ms, now_ms).collect();
            // A provisional row that a reorganization removes.
            provisional.extend(
                build_settlement_row(&build_spend_receipt(99, final_ms))
                    .filter(|_| now_ms < START + HOUR && rng.bool()),
            );
            // Simulate a restart with a round trip through JSON.
            live = serde_json::from_value(serde_json::json!(live)).unwrap();
            let rail = RailProgress {
                provisional: &provisional,
                final_ms,
                now_ms,
                clock_tolerance_ms: TOLERANCE_MS,
            };
            open = live
                .check(&case.terms, rail)
                .unwrap()
                .findings
                .iter()
                .map(|(finding, _)| get_finding_key(finding))
                .collect();
        }
        assert_eq!(open, batch, "seed {seed}");
    }
}

#[test]
fn the_pending_payment_count_is_bounded() {
    let (mut live, mut max_pending, mut expired) = (LiveReconciliation::new(START), 0, 0);
    for number in 0..2000 {
        let now_ms = START + number * HOUR / 4;
        let receipt = build_spend_receipt(number, now_ms);
        live.add_row(build_settlement_row(&receipt).unwrap());
        if number % 50 != 0 {
            live.add_receipt(&receipt);
        }
        let rail = RailProgress {
            provisional: &[],
            final_ms: now_ms + 1,
            now_ms: now_ms + 1,
            clock_tolerance_ms: TOLERANCE_MS,
        };
        expired += live.check(&Terms::default(), rail).unwrap().expired.len();
        max_pending = max_pending.max(live.pending_count());
    }
    assert_eq!((max_pending, expired), (4, 39));
}
