//! Generates books, rows, policies and key changes, and audits any range of their hours.

use std::ops::Range;

use cedulon_books::{Extract, Settlement};
use cedulon_core::{
    format::{Hash, Signer},
    objects::{Checkpoint, Signed, SpendReceipt},
};
use cedulon_verifier::audit::{Carried, Evidence, Report};
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use super::{MINUTE, create_policy, hash_policy, parse_policies};
use crate::support::{books::*, derive_test_key};

pub(super) const HOUR_COUNT: u64 = 6;
/// The hour at which a second key replaces the first.
const ROTATION_HOUR: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum InjectedError {
    MissingRow,
    MissingReceipt,
    WrongAmount,
    WrongBeneficiary,
    BrokenLink,
    /// The payment reuses the nonce of the first payment.
    ReusedNonce,
    /// The row and the receipt reuse the ref of the first payment.
    ReusedRef,
    /// The receipt reuses the ref of the first payment, and there is no row.
    ReusedRefWithoutRow,
    /// The rail pays again, this many minutes later.
    RepeatedRow(u64),
    /// Only the export of the next period contains the row.
    LateRow,
    /// As `LateRow`, and there is no receipt.
    LateRowWithoutReceipt,
    /// Only the export of the previous period contains the row, and there is no receipt.
    EarlyRowWithoutReceipt,
}

#[derive(Debug, Clone)]
pub(super) struct Payment {
    hour: u64,
    offset_ms: u64,
    amount: u64,
    /// The row's time minus the receipt's, as a percentage of the tolerance.
    delay_percent: i64,
    is_second_key: bool,
    is_second_agent: bool,
    pub injected_error: Option<InjectedError>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Keys {
    Single,
    /// The second key's first receipt links to the first key's last.
    Rotated,
    Concurrent,
    /// The second key is pinned from `ROTATION_HOUR` on, and its books start an hour before.
    Backdated,
}

#[derive(Debug, Clone, Copy)]
enum Tolerance {
    ClockSkew(u64),
    BookingLag(u64),
}

#[derive(Debug, Clone)]
pub(super) struct Scenario {
    pub payments: Vec<Payment>,
    pub keys: Keys,
    /// For each hour but the first, whether a period starts there.
    starts_period: Vec<bool>,
    tolerance: Tolerance,
    /// `None` for signed extracts, or else how far each export overlaps the adjacent periods.
    export_overlap_ms: Option<u64>,
    /// Whether each period's books start at the genesis.
    has_cumulative_books: bool,
    pub window_limit: Option<u64>,
}

fn generate_payment(error_probability: f64) -> impl Strategy<Value = Payment> {
    let errors = vec![
        InjectedError::MissingRow,
        InjectedError::MissingReceipt,
        InjectedError::WrongAmount,
        InjectedError::WrongBeneficiary,
        InjectedError::BrokenLink,
        InjectedError::ReusedNonce,
        InjectedError::ReusedRef,
        InjectedError::ReusedRefWithoutRow,
        InjectedError::RepeatedRow(2),
        InjectedError::RepeatedRow(130),
        InjectedError::LateRow,
        InjectedError::LateRowWithoutReceipt,
        InjectedError::EarlyRowWithoutReceipt,
    ];
    let offsets_ms = vec![30 * MINUTE, 0, MINUTE, HOUR - MINUTE, HOUR - 1];
    (
        (
            0..HOUR_COUNT,
            prop_oneof![select(offsets_ms), 0..HOUR],
            1..=100_u64,
        ),
        select(vec![0, 50, 100, -50, -100]),
        any::<(bool, bool)>(),
        prop::option::weighted(error_probability, select(errors)),
    )
        .prop_map(
            |(
                (hour, offset_ms, amount),
                delay_percent,
                (is_second_key, is_second_agent),
                injected_error,
            )| {
                Payment {
                    hour,
                    offset_ms,
                    amount,
                    delay_percent,
                    is_second_key,
                    is_second_agent,
                    injected_error,
                }
            },
        )
}

pub(super) fn generate_scenario() -> impl Strategy<Value = Scenario> {
    let tolerances = vec![
        Tolerance::ClockSkew(0),
        Tolerance::ClockSkew(5 * MINUTE),
        Tolerance::BookingLag(20 * MINUTE),
        Tolerance::BookingLag(90 * MINUTE),
    ];
    (
        prop_oneof![
            vec(generate_payment(0.05), 0..8),
            vec(generate_payment(0.5), 0..8)
        ],
        select(vec![
            Keys::Single,
            Keys::Rotated,
            Keys::Concurrent,
            Keys::Backdated,
        ]),
        vec(any::<bool>(), HOUR_COUNT as usize - 1),
        select(tolerances),
        select(vec![None, Some(0), Some(10 * MINUTE), Some(2 * HOUR)]),
        any::<bool>(),
        prop::option::weighted(0.7, 100..200_u64),
    )
        .prop_map(
            |(
                payments,
                keys,
                starts_period,
                tolerance,
                export_overlap_ms,
                has_cumulative_books,
                window_limit,
            )| Scenario {
                payments,
                keys,
                starts_period,
                tolerance,
                export_overlap_ms,
                has_cumulative_books,
                window_limit,
            },
        )
}

/// One key's signed books.
struct KeyBooks {
    receipts: Vec<Signed<SpendReceipt>>,
    checkpoints: Vec<Signed<Checkpoint>>,
}

/// A scenario with its books signed.
pub(super) struct SignedScenario<'a> {
    scenario: &'a Scenario,
    books: Vec<KeyBooks>,
    /// Each row, with an optional time that overrides which period's export contains it.
    rows: Vec<(Settlement, Option<u64>)>,
}

impl Scenario {
    /// Returns the hours of each period.
    pub(super) fn list_periods(&self) -> Vec<Range<u64>> {
        let starts = (1..)
            .zip(&self.starts_period)
            .filter(|(_, is_start)| **is_start);
        let boundaries: Vec<_> = ([0].into_iter())
            .chain(starts.map(|(hour, _)| hour))
            .chain([HOUR_COUNT])
            .collect();
        boundaries.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    fn create_policy(&self) -> Option<Value> {
        let mut policy = create_policy(self.window_limit?, 2 * HOUR);
        policy["velocity"] = json!({"payments": 3, "windowMs": 2 * HOUR});
        policy["agents"] = json!({"second": create_policy(100, 3 * HOUR)});
        Some(policy)
    }

    /// Returns the hours that each key's checkpoints cover.
    fn list_key_hours(&self) -> Vec<Range<u64>> {
        let mut key_hours = match self.keys {
            Keys::Single | Keys::Concurrent => vec![0..HOUR_COUNT, 0..HOUR_COUNT],
            Keys::Rotated => vec![0..ROTATION_HOUR, ROTATION_HOUR..HOUR_COUNT],
            Keys::Backdated => vec![0..ROTATION_HOUR, ROTATION_HOUR - 1..HOUR_COUNT],
        };
        key_hours.truncate(if self.keys == Keys::Single { 1 } else { 2 });
        key_hours
    }

    fn create_receipt(&self, index: usize) -> SpendReceipt {
        let payment = &self.payments[index];
        let mut receipt = build_spend_receipt(
            index as u64,
            START + payment.hour * HOUR + payment.offset_ms,
        );
        receipt.amount = payment.amount.to_string();
        if payment.is_second_agent {
            receipt.payer = "second".into();
        }
        if let Some(policy) = self.create_policy() {
            receipt.policy_hash = hash_policy(&policy);
        }
        match payment.injected_error {
            Some(InjectedError::ReusedNonce) => receipt.nonce = build_spend_receipt(0, 0).nonce,
            Some(InjectedError::ReusedRef | InjectedError::ReusedRefWithoutRow) => {
                receipt.payment_ref = build_spend_receipt(0, 0).payment_ref
            }
            Some(InjectedError::BrokenLink) => {
                receipt.prev_receipt_hash = Some(Hash::of(b"none").to_string())
            }
            _ => {}
        }
        receipt
    }

    fn create_rows(&self, index: usize) -> Vec<(Settlement, Option<u64>)> {
        let (Tolerance::ClockSkew(tolerance_ms) | Tolerance::BookingLag(tolerance_ms)) =
            self.tolerance;
        let clamp_time = |time_ms: u64| time_ms.clamp(START, START + HOUR_COUNT * HOUR - 1);
        let payment = &self.payments[index];
        let mut row = build_settlement_row(&self.create_receipt(index)).unwrap();
        let delay_ms = tolerance_ms as i64 * payment.delay_percent / 100;
        row.timestamp_ms = clamp_time(row.timestamp_ms.saturating_add_signed(delay_ms));
        let row_hour = (row.timestamp_ms - START) / HOUR;
        let periods = self.list_periods();
        let period = periods
            .iter()
            .find(|hours| hours.contains(&row_hour))
            .unwrap();
        let mut export_time_ms = None;
        match payment.injected_error {
            Some(InjectedError::MissingRow | InjectedError::ReusedRefWithoutRow) => {
                return Vec::new();
            }
            Some(InjectedError::WrongAmount) => row.amount.push('0'),
            Some(InjectedError::WrongBeneficiary) => row.beneficiary = Some("other".into()),
            Some(InjectedError::RepeatedRow(minutes)) => {
                let timestamp_ms = clamp_time(row.timestamp_ms + minutes * MINUTE);
                return vec![
                    (
                        Settlement {
                            timestamp_ms,
                            ..row.clone()
                        },
                        None,
                    ),
                    (row, None),
                ];
            }
            Some(InjectedError::LateRow | InjectedError::LateRowWithoutReceipt) => {
                export_time_ms = Some(clamp_time(START + period.end * HOUR));
            }
            Some(InjectedError::EarlyRowWithoutReceipt) => {
                export_time_ms = Some(clamp_time(START + period.start * HOUR - 1));
            }
            _ => {}
        }
        vec![(row, export_time_ms)]
    }

    pub(super) fn sign_books(&self) -> SignedScenario<'_> {
        let key_hours = self.list_key_hours();
        let mut receipts_by_key = vec![Vec::new(); key_hours.len()];
        for (index, payment) in self.payments.iter().enumerate() {
            let mut key_indexes = (0..key_hours.len())
                .filter(|candidate| key_hours[*candidate].contains(&payment.hour));
            let key_index = match payment.is_second_key {
                true => key_indexes.next_back(),
                false => key_indexes.next(),
            };
            if !matches!(
                payment.injected_error,
                Some(
                    InjectedError::MissingReceipt
                        | InjectedError::LateRowWithoutReceipt
                        | InjectedError::EarlyRowWithoutReceipt
                )
            ) {
                receipts_by_key[key_index.unwrap()].push(self.create_receipt(index));
            }
        }

        let (mut books, mut last_hash) = (Vec::new(), None);
        for ((mut claims, hours), key_index) in receipts_by_key.into_iter().zip(key_hours).zip(0..)
        {
            let signer = derive_test_key(10 + key_index);
            let (mut receipts, mut checkpoints) = (Vec::new(), Vec::new());
            last_hash = last_hash.filter(|_| self.keys == Keys::Rotated);
            claims.sort_by_key(|receipt| receipt.timestamp_ms);
            for mut receipt in claims {
                receipt.prev_receipt_hash = receipt.prev_receipt_hash.or(last_hash);
                let signed = Signed::sign(receipt, &signer).unwrap();
                last_hash = Some(signed.hash().to_string());
                receipts.push(signed);
            }
            for hour in hours {
                let checkpoint = build_hourly_checkpoint(hour + 1, &receipts, checkpoints.last());
                checkpoints.push(Signed::sign(checkpoint, &signer).unwrap());
            }
            books.push(KeyBooks {
                receipts,
                checkpoints,
            });
        }
        let rows = (0..self.payments.len()).flat_map(|index| self.create_rows(index));
        SignedScenario {
            scenario: self,
            books,
            rows: rows.collect(),
        }
    }
}

impl SignedScenario<'_> {
    /// Audits `hours` from the files that the issuer and the rail deliver for them.
    pub(super) fn audit_hours(&self, hours: Range<u64>, carried: Option<Carried>) -> Report {
        let scenario = self.scenario;
        let period = START + hours.start * HOUR..START + hours.end * HOUR;
        let mut case = AuditCase::from_spends(&issuer_secret_key(), Vec::new(), 0);
        (case.terms.from_ms, case.terms.to_ms) = (Some(period.start), Some(period.end));
        match scenario.tolerance {
            Tolerance::ClockSkew(ms) => case.terms.clock_skew_ms = Some(ms),
            Tolerance::BookingLag(ms) => case.terms.booking_lag_ms = Some(ms),
        }

        case.terms.issuer_keys.clear();
        for (books, key_index) in self.books.iter().zip(0..) {
            let is_backdated = scenario.keys == Keys::Backdated && key_index == 1;
            if is_backdated && hours.end <= ROTATION_HOUR {
                continue;
            }
            let starts_at_genesis =
                scenario.has_cumulative_books || is_backdated && hours.start <= ROTATION_HOUR;
            let range = if starts_at_genesis {
                START
            } else {
                period.start
            }..period.end;
            case.terms
                .issuer_keys
                .push(derive_test_key(10 + key_index).public_key().into());
            let receipts = books
                .receipts
                .iter()
                .filter(|receipt| range.contains(&receipt.claims().timestamp_ms));
            case.receipts.extend(receipts.cloned());
            let checkpoints = books
                .checkpoints
                .iter()
                .filter(|checkpoint| range.contains(&checkpoint.claims().start_ms));
            case.checkpoints.extend(checkpoints.cloned());
        }

        let overlap_ms = scenario.export_overlap_ms;
        let rows =
            self.rows
                .iter()
                .filter(|(row, export_time_ms)| match (overlap_ms, export_time_ms) {
                    (None, _) => period.contains(&row.timestamp_ms),
                    (Some(_), Some(time_ms)) => period.contains(time_ms),
                    (Some(ms), None) => {
                        (period.start - ms..period.end + ms).contains(&row.timestamp_ms)
                    }
                });
        let rows: Vec<_> = rows.map(|(row, _)| row.clone()).collect();
        let settlements = overlap_ms.map(|_| rows.clone());
        let extract = Extract {
            scope: build_extract_scope(period.start, period.end),
            settlements: rows,
        };
        case.extracts = Vec::from_iter(overlap_ms.is_none().then_some(extract));
        case.audit_with(Evidence {
            carried,
            settlements,
            policies: parse_policies(scenario.create_policy().as_slice()),
            ..case.build_evidence()
        })
    }
}
