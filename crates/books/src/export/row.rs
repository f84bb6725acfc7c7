//! Converts the cells of one row to a settlement.

use std::collections::BTreeMap;

use cedulon_core::money;

use super::{
    amount,
    error::ExportRowError,
    layout::{Field, Layout, Sign},
    time,
};
use crate::settlement::Settlement;

/// The cells of one row that are not empty.
#[derive(Default)]
pub(super) struct Cells<'a> {
    /// Each cell with the title of its column.
    pub(super) fields: BTreeMap<Field, (&'a str, &'a str)>,
    /// The cell in the column of [`Layout::outgoing_if`].
    pub(super) direction: Option<&'a str>,
    /// The title of a column that has a time of day, and from which no field is read.
    pub(super) time_of_day_title: Option<&'a str>,
    /// Whether the amount is in the protocol's own format, which an audit evaluates verbatim.
    pub(super) amount_is_exact: bool,
}

pub(super) enum Payment {
    Outgoing(Settlement),
    Incoming(Settlement),
}

impl Cells<'_> {
    fn get(&self, field: Field) -> Option<&str> {
        self.fields.get(&field).map(|(cell, _)| *cell)
    }

    /// Whether the row is a line such as a balance or a footer: no date, and no ref or no amount.
    pub(super) fn is_non_payment(&self) -> bool {
        let has_date = (self.get(Field::Time)).is_some_and(|time| time.contains(char::is_numeric));
        let amounts = [Field::Amount, Field::Debit, Field::Credit];
        let has_amount = amounts.iter().any(|field| self.fields.contains_key(field));
        !(has_date || has_amount && self.fields.contains_key(&Field::Ref))
    }

    pub(super) fn parse_payment(&self, layout: &Layout) -> Result<Payment, ExportRowError> {
        let currency = self.get(Field::Currency).or(layout.currency.as_deref());
        let currency = normalize_currency(
            currency.ok_or(ExportRowError::Missing(Field::Currency))?,
            layout,
        );
        let (time, title) = self
            .fields
            .get(&Field::Time)
            .ok_or(ExportRowError::Missing(Field::Time))?;
        let (is_outgoing, amount) = self.parse_amount(&currency, layout)?;
        let timestamp_ms = time::parse_time_cell(time, title, layout)?;
        if let Some(time_title) = self.time_of_day_title.filter(|_| time::is_date_only(time)) {
            return Err(ExportRowError::SeparateTimeColumn {
                date_title: (*title).into(),
                time_title: time_title.into(),
            });
        }
        let row = Settlement {
            // A bank's fee has no ref. It is still money that left without a receipt.
            reference: self.get(Field::Ref).unwrap_or_default().into(),
            amount,
            currency,
            timestamp_ms,
            beneficiary: self
                .get(Field::Beneficiary)
                .filter(|_| is_outgoing)
                .map(Into::into),
        };
        Ok(if is_outgoing {
            Payment::Outgoing(row)
        } else {
            Payment::Incoming(row)
        })
    }

    /// Returns whether the money left the account, and the amount in minor units.
    fn parse_amount(
        &self,
        currency: &str,
        layout: &Layout,
    ) -> Result<(bool, String), ExportRowError> {
        let read = |cell| amount::parse_amount_cell(cell, currency, layout);
        let cell = self.get(Field::Amount).or(self.get(Field::Debit));
        if let Some(exact) = cell.filter(|_| self.amount_is_exact) {
            return Ok((true, exact.into()));
        }
        let credit = self.get(Field::Credit).map(read).transpose()?;
        let (sign, amount) = match (cell.map(read).transpose()?, credit) {
            (None, None) => return Err(ExportRowError::Missing(Field::Amount)),
            (Some(debit), None) => debit,
            (Some(debit), Some((_, credit))) if credit == "0" => debit,
            (debit, Some((sign, credit))) => {
                let is_credit =
                    sign == Sign::Positive && debit.is_none_or(|(_, debit)| debit == "0");
                return is_credit
                    .then_some((false, credit))
                    .ok_or(ExportRowError::DebitAndCredit);
            }
        };
        let is_outgoing = match (&layout.outgoing_if, layout.outgoing) {
            (Some((title, value)), _) => {
                let direction = self
                    .direction
                    .ok_or_else(|| ExportRowError::NoDirection(title.clone()))?;
                direction.to_lowercase() == value.to_lowercase()
            }
            (None, Some(outgoing)) => sign == outgoing,
            (None, None) if sign == Sign::Positive => true,
            (None, None) => return Err(ExportRowError::Negative(cell.unwrap_or_default().into())),
        };
        Ok((is_outgoing, amount))
    }
}

/// Returns a known currency's code in its canonical case, and any other `currency` unchanged.
fn normalize_currency(currency: &str, layout: &Layout) -> String {
    let stated = layout
        .decimals
        .keys()
        .find(|known| known.eq_ignore_ascii_case(currency));
    let upper =
        || Some(currency.to_uppercase()).filter(|code| money::currency_decimals(code).is_some());
    stated
        .cloned()
        .or_else(upper)
        .unwrap_or_else(|| currency.into())
}
