//! Reconciles an account incrementally. Runs the audit's matching over the payments that are not
//! finally matched, so it needs no closed epoch and little memory.

use std::{collections::BTreeSet, io, sync::Arc};

use cedulon_books::Settlement;
use cedulon_core::{
    format::Hash,
    objects::{Outcome, SpendReceipt},
};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    carried::CarriedInput,
    error::AuditError,
    findings::{Collector, Finding},
    period::Period,
    reconcile::{self, Timing},
    records::{Payment, Receipt, Records},
    report::{Counts, Window},
    terms::Terms,
    trade::SellerObjects,
};

/// How long a payment with a finding is retained, so that a late receipt can still clear the
/// finding.
const FINDING_RETENTION_MS: u64 = 24 * 60 * 60 * 1000;

/// The rows and receipts of one account that are not finally matched.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LiveReconciliation {
    /// The start of the evaluated time. Payments before it serve only as matches for later ones.
    from_ms: u64,
    /// Rows that are final.
    rows: Vec<Settlement>,
    receipts: Vec<Settlement>,
}

/// The progress of reading the rail's rows.
#[derive(Debug, Clone, Copy)]
pub struct RailProgress<'a> {
    /// All rows that are not final. They replace those of the last call.
    pub provisional: &'a [Settlement],
    /// The rows before this time are final.
    pub final_ms: u64,
    /// The rows before this time are known, and receipts have had until then to arrive.
    pub now_ms: u64,
    /// The maximum skew between the rail's clock and the issuer's.
    pub clock_tolerance_ms: u64,
}

/// The result of [`LiveReconciliation::check`].
#[derive(Debug, Clone, Default)]
pub struct LiveFindings {
    /// Every current finding, and whether it depends only on final rows.
    pub findings: Vec<(Finding, bool)>,
    /// The refs whose findings are a day old. Those findings remain valid, but are not returned
    /// again.
    pub expired: BTreeSet<String>,
}

/// What is known about one ref.
#[derive(Default)]
struct RefState {
    latest_ms: u64,
    has_final_row: bool,
    has_provisional_row: bool,
    has_finding: bool,
}

impl LiveReconciliation {
    /// Creates a reconciliation that evaluates payments from `from_ms`.
    pub fn new(from_ms: u64) -> Self {
        Self {
            from_ms,
            ..Self::default()
        }
    }

    /// Returns the start of the evaluated time.
    pub fn start_ms(&self) -> u64 {
        self.from_ms
    }

    /// Adds `receipt`, which the caller must have verified and must add only once.
    pub fn add_receipt(&mut self, receipt: &SpendReceipt) {
        if let (Outcome::Settled, Some(reference)) = (receipt.outcome, &receipt.payment_ref) {
            self.receipts.push(Settlement {
                reference: reference.clone(),
                amount: receipt.amount.clone(),
                currency: receipt.currency.clone(),
                timestamp_ms: receipt.timestamp_ms,
                beneficiary: Some(receipt.payee.clone()),
            });
        }
    }

    /// Adds a final `row`, which the caller must add only once.
    pub fn add_row(&mut self, row: Settlement) {
        self.rows.push(row);
    }

    /// Returns the number of retained rows and receipts.
    pub fn pending_count(&self) -> usize {
        self.rows.len() + self.receipts.len()
    }

    /// Matches the retained payments, drops those that are finally matched, and returns the
    /// findings.
    ///
    /// # Errors
    ///
    /// Returns [`AuditError::Records`] if the payments do not fit in memory.
    pub fn check(
        &mut self,
        terms: &Terms,
        rail: RailProgress<'_>,
    ) -> Result<LiveFindings, AuditError> {
        let findings = self.compute_findings(terms, rail)?;
        let mut refs = HashMap::<String, RefState>::default();
        let sides = [
            (&self.rows[..], true, false),
            (rail.provisional, false, true),
            (&self.receipts, false, false),
        ];
        for (payments, is_final_row, is_provisional_row) in sides {
            for payment in payments {
                let state = refs.entry(payment.reference.clone()).or_default();
                state.latest_ms = state.latest_ms.max(payment.timestamp_ms);
                state.has_final_row |= is_final_row;
                state.has_provisional_row |= is_provisional_row;
            }
        }

        let mut result = LiveFindings::default();
        let is_past = |state: &RefState, wait_ms: u64| {
            let due_ms = state.latest_ms.saturating_add(wait_ms);
            !state.has_provisional_row && due_ms < rail.final_ms.min(rail.now_ms)
        };
        for finding in findings {
            let state = refs.get_mut(&finding.id);
            if let Some(state) = state.filter(|state| state.latest_ms >= self.from_ms) {
                state.has_finding = true;
                let is_final = state.has_final_row && !state.has_provisional_row
                    || is_past(state, rail.clock_tolerance_ms);
                result.findings.push((finding, is_final));
            }
        }
        refs.retain(|reference, state| {
            let is_done = is_past(
                state,
                if state.has_finding {
                    FINDING_RETENTION_MS
                } else {
                    rail.clock_tolerance_ms
                },
            );
            if is_done && state.has_finding {
                result.expired.insert(reference.clone());
            }
            !is_done
        });
        self.rows.retain(|row| refs.contains_key(&row.reference));
        self.receipts
            .retain(|receipt| refs.contains_key(&receipt.reference));
        Ok(result)
    }

    /// Returns the audit's findings for a window that ends at `rail.now_ms`. A payment near that
    /// end is not yet a finding.
    fn compute_findings(&self, terms: &Terms, rail: RailProgress<'_>) -> io::Result<Vec<Finding>> {
        let mut records = Records {
            decimals: terms.decimals.clone(),
            ..Records::default()
        };
        let rows = self.rows.iter().chain(rail.provisional);
        for row in rows.filter(|row| row.timestamp_ms < rail.now_ms) {
            records.rows.push(Payment::new(row, &mut records.names))?;
        }
        let source = Arc::from("from the gate");
        for receipt in &self.receipts {
            let receipt = Receipt::from_verified_payment(
                Hash::default(),
                receipt,
                &source,
                &mut records.names,
            );
            records.receipts.push(receipt)?;
        }
        let window = Window {
            file: None,
            period: Some(Period::new(0, rail.now_ms)),
            authenticated: false,
            signer: None,
            allowance_ms: rail.clock_tolerance_ms,
            rows: records.rows.len(),
        };
        let carried = CarriedInput::default();
        let (timing, mut out) = (
            Timing::new(&[window], None, None, &carried),
            Collector::default(),
        );
        reconcile::reconcile_payments(
            terms,
            &timing,
            &SellerObjects::default(),
            &records,
            &mut Counts::default(),
            &mut out,
        )?;
        let failures = out.failures.finish(&Arc::new(records));
        Ok(failures.iter().collect())
    }
}
