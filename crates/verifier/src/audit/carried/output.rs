//! Builds the state for the next audit. It grows with the number of payments, so it is built only
//! on request.

use std::{collections::BTreeSet, fmt, io, ops::Range, sync::Arc};

use cedulon_core::format::PublicKey;
use foldhash::HashSet;
use itertools::Itertools;

use super::{AuditedPayments, Carried, CarriedCheckpoint, CarriedInput, EvidenceStart};
use crate::audit::{
    code::Code,
    error::AuditError,
    findings::Findings,
    period::Period,
    records::{Attribution, Link, Payment, Records},
    report::Report,
};

/// The part of a finished audit from which its [`Carried`] is built.
pub(in crate::audit) struct CarriedOutput {
    pub(in crate::audit) input: CarriedInput,
    pub(in crate::audit) records: Arc<Records>,
    pub(in crate::audit) period: Period,
    /// How far apart a row and its receipt may lie across the end of `period`.
    pub(in crate::audit) tolerance_ms: u64,
    pub(in crate::audit) evidence_start: EvidenceStart,
    pub(in crate::audit) checkpoints: Vec<CarriedCheckpoint>,
    /// Each issuer key, with the indexes of its receipts.
    pub(in crate::audit) receipts_by_key: Vec<(PublicKey, Range<usize>)>,
    /// The indexes of the receipts that count towards no window of the policy.
    pub(in crate::audit) withdrawals: HashSet<usize>,
}

impl fmt::Debug for CarriedOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CarriedOutput").finish_non_exhaustive()
    }
}

impl Report {
    /// Returns the state that the audit of the next period needs, as its
    /// [`Evidence::carried`](crate::audit::Evidence::carried).
    ///
    /// # Errors
    ///
    /// Fails if the audit's temporary files cannot be read.
    pub fn to_carried(&self) -> Result<Carried, AuditError> {
        Ok(self.carried_output.build(&self.findings, &self.warnings)?)
    }

    /// Adds this audit's payments to `audited`, except for late ones, which format version 1 did
    /// not evaluate. The audit must have received `audited` as part of its carried state.
    pub fn migrate_payments(&self) -> Result<AuditedPayments, AuditError> {
        Ok(self.carried_output.collect_payments(false)?)
    }
}

impl CarriedOutput {
    fn build(&self, findings: &Findings, warnings: &Findings) -> io::Result<Carried> {
        let (records, end_ms) = (&*self.records, self.period.end_ms);
        let undecided = collect_ids(warnings, [Code::BoundaryDeferred, Code::InTransit])?;
        let unmatched_codes = [
            Code::SettlementWithoutReceipt,
            Code::ReceiptWithoutSettlement,
        ];
        let mut unmatched = collect_ids(findings, unmatched_codes)?;
        let previous = self.input.adjacent.iter();
        unmatched.extend(previous.flat_map(|carried| carried.unmatched.iter().cloned()));
        unmatched.extend(undecided.iter().cloned());

        // A row can share a receipt with one of the next period from twice as far.
        let boundary_start_ms = end_ms.saturating_sub(self.tolerance_ms.saturating_mul(2));
        let is_needed = |payment: &Payment| {
            payment.time_ms >= boundary_start_ms || unmatched.contains(payment.reference())
        };
        let rows = records.rows.iter().map_ok(|(_, row)| row);
        let rows: Vec<_> = rows.filter_ok(is_needed).try_collect()?;
        let carried_receipts = records
            .receipts
            .range_with_attribution(Attribution::Carried);
        let receipts: Vec<_> = (records.receipts.attested())
            .chain(records.receipts.range(carried_receipts))
            .map_ok(|(_, receipt)| receipt)
            .filter_ok(|receipt| receipt.settled && receipt.has_ref)
            .filter_ok(|receipt| receipt.payment.time_ms < end_ms && is_needed(&receipt.payment))
            .try_collect()?;

        // The next audit cannot decide a payment whose counterpart may precede the evidence.
        let decidable = Period::new(end_ms.saturating_sub(self.tolerance_ms), end_ms);
        let open: BTreeSet<_> = (rows.iter())
            .chain(receipts.iter().map(|receipt| &receipt.payment))
            .filter(|payment| decidable.contains(payment.time_ms))
            .map(Payment::reference)
            .filter(|reference| undecided.contains(*reference))
            .map(String::from)
            .collect();
        unmatched.retain(|reference| !open.contains(reference));

        let find_last_receipt = |checkpoint: &CarriedCheckpoint| {
            let link = (checkpoint.last_receipt).filter(|link| *link != Link::Malformed)?;
            Some((checkpoint.signed.hash(), link.hash()))
        };
        Ok(Carried {
            end_ms,
            open,
            unmatched,
            rows: (rows.iter().map(|row| records.to_settlement(row)))
                .chain(self.input.future_rows.iter().cloned())
                .collect(),
            receipts: (receipts.iter())
                .map(|receipt| (receipt.hash, records.to_settlement(&receipt.payment)))
                .collect(),
            checkpoints: (self.checkpoints.iter())
                .map(|checkpoint| const_hex::encode(checkpoint.signed.bytes()))
                .collect(),
            last_receipts: (self.checkpoints.iter().filter_map(find_last_receipt)).collect(),
            evidence_start: self.evidence_start,
            audited: Some(self.collect_payments(true)?),
            migration_error: None,
            skipped: self.input.skipped,
        })
    }

    /// Returns the previous audits' payments with this audit's new ones, up to the period's end.
    fn collect_payments(&self, include_late: bool) -> io::Result<AuditedPayments> {
        let (input, records, end_ms) = (&self.input, &*self.records, self.period.end_ms);
        let mut audited = input.audited.clone();
        audited.add_period(self.period);

        let rows = records.rows.iter().filter_ok(|(index, row)| {
            row.time_ms < end_ms
                && input.is_new_row(*index, row)
                && (include_late || !input.is_late_row(*index, row))
        });
        (rows.map_ok(|(_, row)| records.to_settlement(&row)))
            .process_results(|rows| audited.add_rows(rows))?;

        let receipts = self.receipts_by_key.iter().flat_map(|(key, indexes)| {
            (records.receipts.range(indexes.clone()))
                .filter_ok(|(index, receipt)| {
                    let time_ms = receipt.payment.time_ms;
                    time_ms < end_ms
                        && input.is_new_receipt(*index, time_ms)
                        && (include_late || !input.is_late_receipt(*index, time_ms))
                })
                .map_ok(|(index, receipt)| {
                    let is_spend = receipt.settled && !self.withdrawals.contains(&index);
                    (*key, receipt, is_spend)
                })
        });
        receipts.process_results(|receipts| audited.add_receipts(receipts, &records.names))?;
        Ok(audited)
    }
}

fn collect_ids(findings: &Findings, codes: [Code; 2]) -> io::Result<BTreeSet<String>> {
    (codes
        .into_iter()
        .flat_map(|code| findings.read_descriptions(code)))
    .map_ok(|description| description.id)
    .collect()
}
