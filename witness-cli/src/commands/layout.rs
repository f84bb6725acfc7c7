//! The flags that describe the format of a rail's export.

use cedulon_books::export::{Amounts, DateOrder, DecimalMark, Encoding, Field, Layout, Sign};
use jiff::tz::TimeZone;

#[derive(clap::Args)]
#[command(next_help_heading = "How an export is written")]
pub(super) struct LayoutFlags {
    /// The column of ref, amount, debit, credit, currency, time or beneficiary. Repeat it
    #[arg(long, value_name = "FIELD=TITLE", value_parser = parse_column)]
    column: Vec<(Field, String)>,
    /// Whether 12.50 USD is written as 1250 or as 12.50
    #[arg(long, value_name = "minor|decimal")]
    amounts: Option<Amounts>,
    /// The decimal mark, where an amount such as 1.234 does not show it
    #[arg(long, value_name = "point|comma")]
    decimal_mark: Option<DecimalMark>,
    /// The sign of a payment out of the account. Other rows are listed, and match nothing
    #[arg(long, value_name = "positive|negative")]
    outgoing: Option<Sign>,
    /// Instead of a sign: the value that a column has in payments out of the account
    #[arg(long, value_name = "TITLE=VALUE", value_parser = parse_pair, conflicts_with = "outgoing")]
    outgoing_if: Option<(String, String)>,
    /// The currency of rows that specify none
    #[arg(long, value_name = "CODE")]
    currency: Option<String>,
    /// The decimals of a token, to read and show its amounts. ISO 4217 and USDC are known
    #[arg(long, value_name = "CURRENCY=N", value_parser = parse_decimals)]
    decimals: Vec<(String, u8)>,
    /// The zone of times that specify none, such as UTC or Europe/Berlin
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    time_zone: Option<TimeZone>,
    /// How to read a date such as 03/04/2027
    #[arg(long, value_name = "dmy|mdy")]
    date_order: Option<DateOrder>,
    /// The encoding of a file that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "LABEL")]
    encoding: Option<Encoding>,
}

impl LayoutFlags {
    pub(super) fn to_layout(&self) -> Layout {
        Layout {
            columns: self.column.iter().cloned().collect(),
            amounts: self.amounts,
            decimal_mark: self.decimal_mark,
            outgoing: self.outgoing,
            outgoing_if: self.outgoing_if.clone(),
            currency: self.currency.clone(),
            decimals: self.decimals.iter().cloned().collect(),
            time_zone: self.time_zone.clone(),
            date_order: self.date_order,
            encoding: self.encoding,
        }
    }
}

pub(super) fn parse_pair(arg: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = arg
        .split_once('=')
        .ok_or(anyhow::anyhow!("expected NAME=VALUE, but found no `=`"))?;
    Ok((name.into(), value.into()))
}

fn parse_column(arg: &str) -> anyhow::Result<(Field, String)> {
    let (field, title) = parse_pair(arg)?;
    Ok((field.parse()?, title))
}

fn parse_decimals(arg: &str) -> anyhow::Result<(String, u8)> {
    let (currency, decimals) = parse_pair(arg)?;
    Ok((currency, decimals.parse()?))
}
