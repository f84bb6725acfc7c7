use std::{fmt, str::FromStr};

use cedulon_core::objects::is_amount;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Minor units of some currency. As text it is `0|[1-9][0-9]*`, of at most 30 digits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Units(pub(super) u128);

/// An error from parsing an amount.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("an amount is {EXPECTED}")]
pub struct UnitsError;

/// A `u128` can store the sum of 300 million amounts of this length.
const MAX_DIGITS: usize = 30;
const EXPECTED: &str = "a whole number of minor units, such as 1250 for 12.50 USD: at most 30 digits, with no sign, separator or leading zero";

impl Units {
    /// The largest amount.
    pub const MAX: Self = Self(10_u128.pow(MAX_DIGITS as u32) - 1);
}

impl From<u64> for Units {
    fn from(units: u64) -> Self {
        Self(units.into())
    }
}

impl From<Units> for u128 {
    fn from(amount: Units) -> Self {
        amount.0
    }
}

impl FromStr for Units {
    type Err = UnitsError;

    fn from_str(text: &str) -> Result<Self, UnitsError> {
        let well_formed = text.len() <= MAX_DIGITS && is_amount(text);
        let units = text.parse().ok().filter(|_| well_formed);
        units.map(Self).ok_or(UnitsError)
    }
}

impl fmt::Display for Units {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Units {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Accepts a string or an integer. A fraction is rejected, since its unit would be ambiguous.
impl<'de> Deserialize<'de> for Units {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

impl<C> Encode<C> for Units {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        ((self.0 >> 64) as u64, self.0 as u64).encode(encoder, context)
    }
}

impl<'b, C> Decode<'b, C> for Units {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        let (high, low) = <(u64, u64)>::decode(decoder, context)?;
        Ok(Self(u128::from(high) << 64 | u128::from(low)))
    }
}

struct Visitor;

impl de::Visitor<'_> for Visitor {
    type Value = Units;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Units, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, units: u64) -> Result<Units, E> {
        Ok(units.into())
    }

    fn visit_i64<E: de::Error>(self, units: i64) -> Result<Units, E> {
        self.visit_i128(units.into())
    }

    fn visit_i128<E: de::Error>(self, units: i128) -> Result<Units, E> {
        self.visit_str(&units.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_integer_minor_units_are_valid_amounts() {
        let parse = |json: &str| serde_json::from_str::<Units>(json).ok();
        assert_eq!(parse("1250"), Some(1250.into()));
        assert_eq!(parse("\"1250\""), Some(1250.into()));
        assert!(parse(&format!("\"{}\"", "9".repeat(30))).is_some());
        let too_long = format!("\"{}\"", "9".repeat(31));
        for json in [
            "12.5",
            "12.0",
            "-1",
            "\"+1\"",
            "\"01\"",
            "\"1,250\"",
            "\"\"",
            &too_long,
        ] {
            assert_eq!(parse(json), None, "{json}");
        }
    }
}
