//! Parses amounts in the formats that bank statements use.

use cedulon_core::money;

use super::{
    error::ExportRowError,
    layout::{Amounts, DecimalMark, Field, Layout, Sign},
};

/// Returns the sign of `cell`, and its magnitude in minor units of `currency`.
pub(super) fn parse_amount_cell(
    cell: &str,
    currency: &str,
    layout: &Layout,
) -> Result<(Sign, String), ExportRowError> {
    let (sign, number) = split_sign(cell, currency);
    let (integer_part, fraction) = split_at_decimal_mark(number, layout.decimal_mark)?;
    let is_named = layout.has_debit_column() || layout.columns.contains_key(&Field::Amount);
    let is_zero = integer_part
        .bytes()
        .chain(fraction.bytes())
        .all(|digit| digit == b'0');
    let decimals = match layout.amounts {
        _ if is_zero => return Ok((Sign::Positive, "0".into())),
        Some(Amounts::Minor) => Some(0),
        // The title `amount` implies minor units. Under another title, only a fraction shows the
        // unit.
        None if !is_named && fraction.is_empty() => Some(0),
        None if !is_named || fraction.is_empty() => {
            return Err(ExportRowError::AmbiguousUnit(cell.into()));
        }
        _ => {
            (layout.decimals.get(currency).copied()).or_else(|| money::currency_decimals(currency))
        }
    };
    let decimals = decimals.ok_or_else(|| ExportRowError::UnknownDecimals(currency.into()))?;
    let units = money::parse_minor_units(&format!("0{integer_part}.{fraction}"), decimals);
    Ok((
        sign,
        units.ok_or_else(|| ExportRowError::TooPrecise(cell.into()))?,
    ))
}

/// Returns the sign of `cell`, and its text without the sign and the currency's code or symbol.
fn split_sign<'a>(cell: &'a str, currency: &str) -> (Sign, &'a str) {
    if cell.bytes().all(|byte| byte.is_ascii_digit()) {
        return (Sign::Positive, cell);
    }
    let symbol = iso_currency::Currency::from_code(currency).map(|known| known.symbol().symbol);
    let strip_currency = |text: &'a str| {
        let names = symbol.as_deref().into_iter().chain([currency]);
        let mut stripped =
            names.filter_map(|name| text.strip_prefix(name).or(text.strip_suffix(name)));
        stripped.next().unwrap_or(text).trim()
    };
    let (text, minus) = (strip_currency(cell), ['-', '\u{2212}']);
    let bracketed = text
        .strip_prefix('(')
        .and_then(|text| text.strip_suffix(')'));
    match (text.strip_prefix(minus).or(text.strip_suffix(minus))).or(bracketed) {
        Some(number) => (Sign::Negative, strip_currency(number.trim())),
        None => (
            Sign::Positive,
            strip_currency(text.strip_prefix('+').unwrap_or(text).trim()),
        ),
    }
}

/// Returns the digits before and after the decimal mark.
fn split_at_decimal_mark(
    number: &str,
    stated: Option<DecimalMark>,
) -> Result<(String, &str), ExportRowError> {
    let mark = match (stated, number.rfind(['.', ','])) {
        (Some(DecimalMark::Point), _) | (None, None) => '.',
        (Some(DecimalMark::Comma), _) => ',',
        (None, Some(offset)) => {
            let (before, last) = (&number[..offset], char::from(number.as_bytes()[offset]));
            let may_be_thousands = (1..=3).contains(&before.len())
                && !before.starts_with('0')
                && number.len() - offset == 4;
            match last {
                _ if may_be_thousands => return Err(ExportRowError::AmbiguousMark(number.into())),
                // A repeated mark is a thousands separator.
                '.' if before.contains('.') => ',',
                ',' if before.contains(',') => '.',
                last => last,
            }
        }
    };
    let (integer_part, fraction) = number.split_once(mark).unwrap_or((number, ""));
    let groups: Vec<_> = integer_part
        .split(['.', ',', '\'', '’', ' ', '\u{a0}', '\u{202f}'])
        .collect();
    // Groups have three digits, or in India two before the last.
    let is_grouped = match groups[..] {
        [first, ref middle @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3
        }
        _ => true,
    };
    let integer_part = groups.concat();
    let is_digits = integer_part
        .bytes()
        .chain(fraction.bytes())
        .all(|byte| byte.is_ascii_digit());
    match is_grouped && is_digits && integer_part.len() + fraction.len() > 0 {
        true => Ok((integer_part, fraction)),
        false => Err(ExportRowError::NotANumber(number.into())),
    }
}
