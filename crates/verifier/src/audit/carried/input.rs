//! Applies the previous audit's state to the records of this one.

use std::io;

use cedulon_books::Settlement;
use cedulon_core::{format::PublicKey, objects::parse_amount};
use foldhash::{HashMap, HashSet};

use super::{
    AuditedPayments, Carried, CarriedCheckpoint, Skipped,
    audited::{StoredSpend, compute_nonce_digest, compute_payment_ref_digest, compute_row_digest},
    digests::{Digest, truncate_hash},
};
use crate::audit::{
    findings::Collector,
    policy::Spend,
    records::{Name, Payment, Receipt, Records},
    terms::Terms,
};

/// What the previous audits know about this audit's records. The default has no previous audit.
#[derive(Default)]
pub(in crate::audit) struct CarriedInput {
    /// The previous audit's state, if that audit ended where this one starts.
    pub(in crate::audit) adjacent: Option<Carried>,
    pub(in crate::audit) checkpoints: Vec<CarriedCheckpoint>,
    pub(super) skipped: Option<Skipped>,
    pub(super) audited: AuditedPayments,
    /// Carried rows that are dated beyond this audit's range, and that its evidence omits.
    pub(super) future_rows: Vec<Settlement>,
    /// The end of the time that `audited` describes.
    audited_end_ms: u64,
    /// The indexes of the records that are dated before `audited_end_ms` and are not in `audited`.
    unseen_rows: HashSet<usize>,
    unseen_receipts: HashSet<usize>,
    spend_attributes: Vec<[Name; 4]>,
}

impl CarriedInput {
    /// Adds to `records` the carried rows and receipts that this audit's evidence does not repeat.
    pub(in crate::audit) fn new(
        carried: Option<Carried>,
        terms: &Terms,
        records: &mut Records,
        out: &mut Collector,
    ) -> io::Result<Self> {
        let mut input = Self::default();
        let Some(mut carried) = carried.filter(|carried| !carried.is_initial()) else {
            return Ok(input);
        };
        input.skipped = carried.check_gaps(terms.from_ms, out);
        input.checkpoints = carried.decode_checkpoints();
        if Some(carried.end_ms) <= terms.from_ms {
            input.audited_end_ms = carried.end_ms;
            input.audited = carried.audited.take().unwrap_or_default();
            input.spend_attributes = input.audited.intern_spend_attributes(&mut records.names);
        }
        if carried.ends_at(terms.from_ms) {
            let lag_ms = terms.booking_lag_ms.unwrap_or(0);
            let range_end_ms = terms.to_ms.unwrap_or(u64::MAX).saturating_add(lag_ms);
            input.future_rows = add_carried_rows(&carried, range_end_ms, records)?;
            add_carried_receipts(&carried, records)?;
            input.adjacent = Some(carried);
        }
        input.find_unseen_records(records)?;
        Ok(input)
    }

    fn find_unseen_records(&mut self, records: &Records) -> io::Result<()> {
        let mut occurrences = HashMap::<Digest, usize>::default();
        for entry in records.rows.iter() {
            let (index, row) = entry?;
            if row.time_ms < self.audited_end_ms {
                let digest = compute_row_digest(&records.to_settlement(&row));
                let occurrence = occurrences.entry(digest).or_default();
                *occurrence += 1;
                if *occurrence > self.audited.rows.count_occurrences(&digest) {
                    self.unseen_rows.insert(index);
                }
            }
        }
        let receipts = &records.receipts;
        for index in receipts.attested_range() {
            if receipts.times_ms()[index] < self.audited_end_ms
                && !(self.audited.receipts).contains(&truncate_hash(receipts.get(index)?.hash))
            {
                self.unseen_receipts.insert(index);
            }
        }
        Ok(())
    }

    /// Whether no previous audit recorded the row at `index`.
    pub(in crate::audit) fn is_new_row(&self, index: usize, row: &Payment) -> bool {
        row.time_ms >= self.audited_end_ms || self.unseen_rows.contains(&index)
    }

    /// Whether no previous audit recorded the receipt at `index`, which is dated `time_ms`.
    pub(in crate::audit) fn is_new_receipt(&self, index: usize, time_ms: u64) -> bool {
        time_ms >= self.audited_end_ms || self.unseen_receipts.contains(&index)
    }

    /// Whether the row at `index` is dated in a previous period whose audit did not see it.
    pub(in crate::audit) fn is_late_row(&self, index: usize, row: &Payment) -> bool {
        self.unseen_rows.contains(&index) && self.audited.is_in_audited_period(row.time_ms)
    }

    /// Whether the receipt at `index` is dated in a previous period whose audit did not see it.
    pub(in crate::audit) fn is_late_receipt(&self, index: usize, time_ms: u64) -> bool {
        self.unseen_receipts.contains(&index) && self.audited.is_in_audited_period(time_ms)
    }

    /// Whether a previous audit recorded a row with the ref of `payment`.
    pub(in crate::audit) fn has_row_with_ref(&self, payment: &Payment) -> bool {
        self.audited_end_ms > 0
            && compute_payment_ref_digest(payment)
                .is_some_and(|digest| self.audited.row_refs.contains(&digest))
    }

    /// Whether a previous audit recorded a settled receipt with the ref of `payment`.
    pub(in crate::audit) fn has_receipt_with_ref(&self, payment: &Payment) -> bool {
        self.audited_end_ms > 0
            && compute_payment_ref_digest(payment)
                .is_some_and(|digest| self.audited.receipt_refs.contains(&digest))
    }

    /// Whether a previous audit recorded another receipt of `key` with the nonce of `receipt`.
    pub(in crate::audit) fn repeats_nonce(
        &self,
        key: PublicKey,
        index: usize,
        receipt: &Receipt,
    ) -> bool {
        self.audited_end_ms > 0
            && self.is_new_receipt(index, receipt.payment.time_ms)
            && (self.audited.nonces).contains(&compute_nonce_digest(key, receipt))
    }

    /// Returns the start of the first audited period, if there is one.
    pub(in crate::audit) fn get_series_start_ms(&self) -> Option<u64> {
        self.audited.periods.first().map(|period| period.start_ms)
    }

    /// Returns the settled receipts that previous audits recorded, by time.
    pub(in crate::audit) fn iter_spends(&self) -> impl Iterator<Item = Spend> {
        (self.audited.spends.iter()).filter_map(|StoredSpend(time_ms, amount, index)| {
            let [payer, payee, currency, policy] = *self.spend_attributes.get(*index)?;
            Some(Spend {
                time_ms: *time_ms,
                amount: parse_amount(amount).unwrap_or_default(),
                payer,
                payee,
                currency,
                policy,
            })
        })
    }
}

/// Adds the rows that `records` does not contain. Returns those at or after `range_end_ms` instead.
fn add_carried_rows(
    carried: &Carried,
    range_end_ms: u64,
    records: &mut Records,
) -> io::Result<Vec<Settlement>> {
    let carried_times: HashSet<_> = carried.rows.iter().map(|row| row.timestamp_ms).collect();
    let mut presented_counts = HashMap::<Digest, usize>::default();
    for entry in records.rows.iter() {
        let (_, row) = entry?;
        if carried_times.contains(&row.time_ms) {
            let digest = compute_row_digest(&records.to_settlement(&row));
            *presented_counts.entry(digest).or_default() += 1;
        }
    }
    let mut future_rows = Vec::new();
    for row in &carried.rows {
        match presented_counts.get_mut(&compute_row_digest(row)) {
            Some(count) if *count > 0 => *count -= 1,
            _ if row.timestamp_ms >= range_end_ms => future_rows.push(row.clone()),
            _ => records.rows.push(Payment::new(row, &mut records.names))?,
        }
    }
    Ok(future_rows)
}

fn add_carried_receipts(carried: &Carried, records: &mut Records) -> io::Result<()> {
    let receipts = &records.receipts;
    let presented_hashes: HashSet<_> = (receipts.attested_range())
        .filter(|index| receipts.times_ms()[*index] < carried.end_ms)
        .map(|index| receipts.get(index).map(|receipt| receipt.hash))
        .collect::<io::Result<_>>()?;
    for (hash, payment) in &carried.receipts {
        if !presented_hashes.contains(hash) {
            let source = "from the last audit";
            let receipt =
                Receipt::from_verified_payment(*hash, payment, source, &mut records.names);
            records.receipts.push(receipt)?;
        }
    }
    Ok(())
}
