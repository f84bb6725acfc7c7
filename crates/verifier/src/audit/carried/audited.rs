//! The rows and receipts of all previous periods, reduced to what later audits compare.

use cedulon_books::Settlement;
use cedulon_core::format::{Hash, PublicKey};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::digests::{Digest, DigestMultiset, truncate_hash};
use crate::audit::{
    period::Period,
    records::{Name, Names, Payment, Receipt},
};

/// Every row and attested receipt that previous audits read and that is dated before their end.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditedPayments {
    /// The audited periods in order, with adjacent ones joined.
    pub(super) periods: Vec<Period>,
    pub(super) rows: DigestMultiset,
    pub(super) row_refs: DigestMultiset,
    pub(super) receipts: DigestMultiset,
    /// The refs of the settled receipts.
    pub(super) receipt_refs: DigestMultiset,
    pub(super) nonces: DigestMultiset,
    /// The settled receipts, by time. None expires, since a later policy may have a longer window.
    pub(super) spends: Vec<StoredSpend>,
    /// Each distinct payer, payee, currency and policy hash, in that order.
    spend_attributes: Vec<[String; 4]>,
}

/// A time in POSIX milliseconds, an amount in minor units, and an index into `spend_attributes`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StoredSpend(pub(super) u64, pub(super) Box<str>, pub(super) usize);

impl AuditedPayments {
    pub(super) fn is_in_audited_period(&self, time_ms: u64) -> bool {
        let index = (self.periods).partition_point(|period| period.end_ms <= time_ms);
        (self.periods.get(index)).is_some_and(|period| period.contains(time_ms))
    }

    pub(super) fn add_period(&mut self, period: Period) {
        match self.periods.last_mut() {
            Some(last) if last.end_ms == period.start_ms => last.end_ms = period.end_ms,
            _ => self.periods.push(period),
        }
    }

    pub(super) fn add_rows(&mut self, rows: impl Iterator<Item = Settlement>) {
        let (mut digests, mut refs) = (Vec::new(), Vec::new());
        for row in rows {
            digests.push(compute_row_digest(&row));
            refs.extend(filter_rail_ref(&row.reference).map(compute_ref_digest));
        }
        self.rows.extend(digests);
        self.row_refs.extend(refs);
    }

    /// Adds receipts, each with its issuer key and whether it counts towards the policy's windows.
    pub(super) fn add_receipts(
        &mut self,
        receipts: impl Iterator<Item = (PublicKey, Receipt, bool)>,
        names: &Names,
    ) {
        let (mut digests, mut refs, mut nonces) = (Vec::new(), Vec::new(), Vec::new());
        let mut attribute_indexes: HashMap<_, _> =
            (self.spend_attributes.iter().cloned().zip(0..)).collect();
        for (key, receipt, is_spend) in receipts {
            let payment = &receipt.payment;
            digests.push(truncate_hash(receipt.hash));
            nonces.push(compute_nonce_digest(key, &receipt));
            if receipt.settled && receipt.has_ref {
                refs.push(compute_ref_digest(payment.reference()));
            }
            if is_spend {
                let attributes = [
                    names.get(receipt.payer),
                    names.get_party(payment),
                    names.get(payment.currency),
                    names.get(receipt.policy),
                ];
                let entry = attribute_indexes.entry(attributes.map(String::from));
                let index = *entry.or_insert_with_key(|attributes| {
                    self.spend_attributes.push(attributes.clone());
                    self.spend_attributes.len() - 1
                });
                let amount = payment.amount_text().into();
                (self.spends).push(StoredSpend(payment.time_ms, amount, index));
            }
        }
        self.receipts.extend(digests);
        self.receipt_refs.extend(refs);
        self.nonces.extend(nonces);
        self.spends.sort_by_key(|spend| spend.0);
    }

    pub(super) fn intern_spend_attributes(&self, names: &mut Names) -> Vec<[Name; 4]> {
        (self.spend_attributes.iter())
            .map(|attributes| attributes.each_ref().map(|text| names.intern(text)))
            .collect()
    }
}

/// Returns `None` for a row that has no ref. Format version 1 gave such a row a placeholder with
/// its line number, which differs between exports.
pub(super) fn filter_rail_ref(reference: &str) -> Option<&str> {
    (!Settlement::is_missing_ref(reference)).then_some(reference)
}

pub(super) fn compute_ref_digest(reference: &str) -> Digest {
    truncate_hash(Hash::of(reference.as_bytes()))
}

/// Nonces are unique per issuer key.
pub(super) fn compute_nonce_digest(key: PublicKey, receipt: &Receipt) -> Digest {
    truncate_hash(Hash::of_parts(&[&key.kid(), &receipt.nonce]))
}

/// Identifies a row across files by its time, ref, amount and case-insensitive currency.
pub(super) fn compute_row_digest(row: &Settlement) -> Digest {
    let reference = filter_rail_ref(&row.reference).unwrap_or_default();
    truncate_hash(Hash::of_parts(&[
        &row.timestamp_ms.to_be_bytes(),
        &(reference.len() as u64).to_be_bytes(),
        &(row.amount.len() as u64).to_be_bytes(),
        reference.as_bytes(),
        row.amount.as_bytes(),
        row.currency.to_uppercase().as_bytes(),
    ]))
}

/// Returns the digest of a row's or a settled receipt's ref, if it has one.
pub(super) fn compute_payment_ref_digest(payment: &Payment) -> Option<Digest> {
    filter_rail_ref(payment.reference()).map(compute_ref_digest)
}
