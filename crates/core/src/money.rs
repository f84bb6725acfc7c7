//! Display formatting of monetary amounts. Signed data, JSON and arguments use minor units.

use std::fmt;

/// USDC has six decimals on every chain that Circle issues it on.
const USDC_DECIMALS: u8 = 6;

/// An amount that displays in major units: `75.00 USD` or `0.001 USDC`. If the currency's decimals
/// are unknown, it displays as `7500 minor units of XYZ`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Money<'a> {
    minor_units: String,
    currency: &'a str,
    decimals: Option<u8>,
}

impl<'a> Money<'a> {
    /// Creates an amount of `minor_units` of `currency`, an ISO 4217 code or a token name.
    pub fn new(minor_units: impl fmt::Display, currency: &'a str) -> Self {
        Self {
            minor_units: minor_units.to_string(),
            currency,
            decimals: currency_decimals(currency),
        }
    }

    /// Overrides the number of decimals with a token's configured `decimals`, if set.
    pub fn with_decimals(self, decimals: Option<u8>) -> Self {
        Self {
            decimals: decimals.or(self.decimals),
            ..self
        }
    }

    /// Returns the amount in major units, such as `75.00`, if the decimals are known.
    pub fn to_decimal_string(&self) -> Option<String> {
        let decimals = usize::from(self.decimals?);
        let digits = self.minor_units.strip_prefix('-');
        let (sign, digits) = digits.map_or(("", &*self.minor_units), |digits| ("-", digits));
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let padded = format!("{digits:0>width$}", width = decimals + 1);
        let (integer_part, fraction) = padded.split_at(padded.len() - decimals);
        // An ISO 4217 currency shows all decimals. A token omits trailing zeros after the second.
        let fraction_len = match iso_currency::Currency::from_code(self.currency) {
            Some(_) => decimals,
            None => fraction.trim_end_matches('0').len().max(decimals.min(2)),
        };
        let separator = if fraction_len == 0 { "" } else { "." };
        Some(format!(
            "{sign}{integer_part}{separator}{}",
            &fraction[..fraction_len]
        ))
    }
}

impl fmt::Display for Money<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_decimal_string() {
            Some(number) => write!(f, "{number} {}", self.currency),
            None => write!(f, "{} minor units of {}", self.minor_units, self.currency),
        }
    }
}

/// Returns the number of decimals of an ISO 4217 currency or of USDC.
pub fn currency_decimals(currency: &str) -> Option<u8> {
    match currency {
        "USDC" => Some(USDC_DECIMALS),
        code => iso_currency::Currency::from_code(code)?
            .exponent()?
            .try_into()
            .ok(),
    }
}

/// Converts the decimal `number`, such as `20.5`, to minor units. Returns `None` if it has a sign,
/// a group separator, or more than `decimals` significant fractional digits.
pub fn parse_minor_units(number: &str, decimals: u8) -> Option<String> {
    let (integer_part, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (fraction, width) = (fraction.trim_end_matches('0'), usize::from(decimals));
    let digits = format!("{integer_part}{fraction:0<width$}");
    let is_number = !integer_part.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    (is_number && fraction.len() <= width)
        .then(|| format!("{:0>1}", digits.trim_start_matches('0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_display_in_major_units_if_decimals_are_known() {
        for (minor_units, currency, decimals, text) in [
            ("7500", "USD", None, "75.00 USD"),
            ("5", "EUR", None, "0.05 EUR"),
            ("-5", "EUR", None, "-0.05 EUR"),
            ("7500", "JPY", None, "7500 JPY"),
            ("7500", "KWD", None, "7.500 KWD"),
            ("1000", "USDC", None, "0.001 USDC"),
            ("4000000", "USDC", None, "4.00 USDC"),
            ("0", "USDC", None, "0.00 USDC"),
            ("1", "DAI", Some(18), "0.000000000000000001 DAI"),
            ("12", "POINTS", Some(0), "12 POINTS"),
            ("7500", "XYZ", None, "7500 minor units of XYZ"),
            ("7500", "XAU", None, "7500 minor units of XAU"),
            ("é5", "USD", None, "é5 minor units of USD"),
        ] {
            let money = Money::new(minor_units, currency).with_decimals(decimals);
            assert_eq!(money.to_string(), text);
        }
    }
}
