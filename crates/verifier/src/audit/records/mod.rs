//! The receipts and rows of an audit, stored in tables that can spill to disk.

mod encoding;
mod first_by_key;
mod names;
mod record;
mod sorter;
mod table;

use std::{collections::BTreeMap, fmt, io, ops::Range};

use cedulon_books::{ObjectLocation, Settlement};
use cedulon_core::{clock::display_ms, money::Money, objects::is_amount};

pub use self::names::normalize_party;
pub(super) use self::{
    first_by_key::FirstByKey,
    names::{Name, Names, is_same_party},
    record::{Attribution, Link, Payment, Receipt},
    sorter::Sorter,
    table::Table,
};

#[derive(Default)]
pub(super) struct Records {
    pub(super) names: Names,
    pub(super) receipts: Receipts,
    /// The rows that are reconciled.
    pub(super) rows: Table<Payment>,
    /// Rows that are not reconciled, and that findings describe.
    pub(super) other_rows: Table<Payment>,
    /// The decimals of tokens, for showing their amounts.
    pub(super) decimals: BTreeMap<String, u8>,
}

impl Records {
    pub(super) fn get_location(&self, receipt: &Receipt) -> ObjectLocation {
        ObjectLocation {
            file: self.names.get(receipt.file).into(),
            position: receipt.position,
        }
    }

    /// Formats `amount`, which is in minor units, for display.
    pub(super) fn format_money(&self, amount: impl fmt::Display, currency: &str) -> String {
        let amount = amount.to_string();
        let decimals = self.decimals.get(currency).copied();
        match is_amount(&amount) {
            true => Money::new(amount, currency)
                .with_decimals(decimals)
                .to_string(),
            false => format!("{amount:?} {currency}"),
        }
    }

    pub(super) fn to_settlement(&self, payment: &Payment) -> Settlement {
        Settlement {
            reference: payment.reference().into(),
            amount: payment.amount_text().into(),
            currency: self.names.get(payment.currency).into(),
            timestamp_ms: payment.time_ms,
            beneficiary: payment.party.map(|party| self.names.get(party).into()),
        }
    }

    /// Formats `payment`, for example as `7.00 USD to seller at 2027-01-31T09:00:00Z`.
    pub(super) fn format_payment(&self, payment: &Payment) -> String {
        let money = self.format_money(payment.amount_text(), self.names.get(payment.currency));
        let to = (payment.party).map(|party| format!(" to {}", self.names.get(party)));
        let (to, time) = (to.unwrap_or_default(), display_ms(payment.time_ms));
        format!("{money}{to} at {time}")
    }

    /// Returns a description of the receipt at `index`, followed by `problem`.
    pub(super) fn describe_receipt(&self, index: usize, problem: &str) -> io::Result<Description> {
        let receipt = self.receipts.get(index)?;
        let (payment, location) = (
            self.format_payment(&receipt.payment),
            self.get_location(&receipt),
        );
        let detail = format!("the receipt for {payment} ({location}) {problem}");
        Ok(self.describe_payment(&receipt.payment, detail))
    }

    /// Returns a description of the row at `index` in `rows`, followed by `problem`.
    pub(super) fn describe_row(
        &self,
        rows: &Table<Payment>,
        index: usize,
        problem: &str,
    ) -> io::Result<Description> {
        let row = rows.get(index)?;
        let detail = format!("the settlement of {} {problem}", self.format_payment(&row));
        Ok(self.describe_payment(&row, detail))
    }

    pub(super) fn describe_payment(&self, payment: &Payment, detail: String) -> Description {
        let currency = self.names.get(payment.currency);
        let id = Some(payment.reference()).filter(|reference| !reference.trim().is_empty());
        Description::new(id.unwrap_or("(no ref)"), detail)
            .with_money(payment.amount_text(), currency)
    }
}

/// Receipts, sorted by attribution and time. Only their timestamps must stay in memory.
#[derive(Default)]
pub(super) struct Receipts {
    table: Table<Receipt>,
    times_ms: Vec<u64>,
    /// Each attribution that occurs, and the index of its first receipt.
    attributions: Vec<(Attribution, usize)>,
}

impl Receipts {
    pub(super) fn new(sorted: Table<Receipt>) -> io::Result<Self> {
        let mut receipts = Self::default();
        receipts.times_ms.reserve_exact(sorted.len());
        for entry in sorted.iter() {
            receipts.add_to_index(&entry?.1);
        }
        receipts.table = sorted;
        Ok(receipts)
    }

    /// Appends `receipt`, whose attribution must be no less than the last receipt's.
    pub(super) fn push(&mut self, receipt: Receipt) -> io::Result<()> {
        self.add_to_index(&receipt);
        self.table.push(receipt)
    }

    fn add_to_index(&mut self, receipt: &Receipt) {
        if (self.attributions.last()).is_none_or(|(last, _)| *last != receipt.attribution) {
            self.attributions
                .push((receipt.attribution, self.times_ms.len()));
        }
        self.times_ms.push(receipt.payment.time_ms);
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn get(&self, index: usize) -> io::Result<Receipt> {
        self.table.get(index)
    }

    /// Returns the receipts in `range`, with their indexes.
    pub(super) fn range(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = io::Result<(usize, Receipt)>> {
        self.table.range(range)
    }

    pub(super) fn times_ms(&self) -> &[u64] {
        &self.times_ms
    }

    /// Returns the indexes of the receipts with `attribution`.
    pub(super) fn range_with_attribution(&self, attribution: Attribution) -> Range<usize> {
        self.count_while(|other| other < attribution)
            ..self.count_while(|other| other <= attribution)
    }

    /// Returns the indexes of the receipts that verify under a pinned key.
    pub(super) fn attested_range(&self) -> Range<usize> {
        0..self.count_while(|attribution| matches!(attribution, Attribution::Verified(_)))
    }

    /// Returns the receipts that verify under a pinned key, with their indexes.
    pub(super) fn attested(&self) -> impl Iterator<Item = io::Result<(usize, Receipt)>> {
        self.range(self.attested_range())
    }

    fn count_while(&self, predicate: impl Fn(Attribution) -> bool) -> usize {
        let index = self
            .attributions
            .partition_point(|(attribution, _)| predicate(*attribution));
        let other = self.attributions.get(index);
        other.map_or(self.len(), |(_, first)| *first)
    }
}

/// The parts of a finding that differ from one to the next.
#[derive(Clone)]
pub(super) struct Description {
    pub(super) id: String,
    pub(super) detail: String,
    /// Minor units and their currency.
    pub(super) money: Option<(String, String)>,
}

impl Description {
    pub(super) fn new(id: impl fmt::Display, detail: impl Into<String>) -> Self {
        let (id, detail) = (id.to_string(), detail.into());
        Self {
            id,
            detail,
            money: None,
        }
    }

    /// Sets the amount. A malformed `amount` is omitted, so that a program can parse every amount
    /// in a report.
    pub(super) fn with_money(self, amount: impl fmt::Display, currency: &str) -> Self {
        let amount = Some(amount.to_string()).filter(|amount| is_amount(amount));
        let money = amount.map(|amount| (amount, currency.into()));
        Self { money, ..self }
    }
}
