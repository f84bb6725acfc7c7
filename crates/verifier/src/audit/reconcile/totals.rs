//! The receipted, settled and unmatched totals of each currency.

use std::cmp::Ordering;

use cedulon_core::{money, objects::Amount};
use foldhash::HashMap;

use crate::audit::{
    period::Period,
    records::{Name, Payment, Records},
    report::CurrencyTotal,
};

pub(super) struct Totals {
    by_currency: HashMap<Name, CurrencyTotal>,
    /// The stated period. Payments that are dated outside it have their own totals.
    period: Period,
}

impl Totals {
    pub(super) fn new(period: Period) -> Self {
        Self {
            by_currency: HashMap::default(),
            period,
        }
    }

    pub(super) fn get_mut(&mut self, currency: Name) -> &mut CurrencyTotal {
        self.by_currency.entry(currency).or_default()
    }

    pub(super) fn add_row(&mut self, row: &Payment) {
        match self.is_in_period(row) {
            true => self.get_mut(row.currency).settled += row.amount(),
            false => self.get_mut(row.currency).settled_outside_period += row.amount(),
        }
    }

    /// Adds `receipt` under `currency`, which is the rail's name for the receipt's currency.
    pub(super) fn add_receipt(&mut self, receipt: &Payment, currency: Name) {
        match self.is_in_period(receipt) {
            true => self.get_mut(currency).receipted += receipt.amount(),
            false => self.get_mut(currency).receipted_outside_period += receipt.amount(),
        }
    }

    fn is_in_period(&self, payment: &Payment) -> bool {
        self.period == Period::ALL_TIME || self.period.contains(payment.time_ms)
    }

    /// Adds the difference between a row and its receipt.
    pub(super) fn add_mismatch(&mut self, row: &Payment, receipt: &Payment) {
        if row.currency == receipt.currency {
            self.add_difference(row.currency, row.amount(), receipt.amount());
        } else {
            self.get_mut(row.currency).unaccounted += row.amount();
            self.get_mut(receipt.currency).unsettled += receipt.amount();
        }
    }

    /// Adds the difference between two sums of one ref, and returns `settled.cmp(&receipted)`.
    pub(super) fn add_difference(
        &mut self,
        currency: Name,
        settled: Amount,
        receipted: Amount,
    ) -> Ordering {
        let (order, total) = (settled.cmp(&receipted), self.get_mut(currency));
        let (remainder, difference) = match order {
            Ordering::Greater => (&mut total.unaccounted, settled - receipted),
            _ => (&mut total.unsettled, receipted - settled),
        };
        *remainder += difference;
        order
    }

    pub(super) fn finish(self, records: &Records) -> Vec<CurrencyTotal> {
        let add_currency = |(name, total)| {
            let currency = records.names.get(name);
            let stated = records.decimals.get(currency).copied();
            CurrencyTotal {
                currency: currency.into(),
                decimals: stated.or(money::currency_decimals(currency)),
                ..total
            }
        };
        let mut totals: Vec<_> = self.by_currency.into_iter().map(add_currency).collect();
        totals.sort_unstable_by(|a, b| a.currency.cmp(&b.currency));
        totals
    }
}
