//! The auditor's settings for the parts of an export's format that the file does not state.

use std::{collections::BTreeMap, fmt, str::FromStr};

use jiff::tz::TimeZone;

/// The format of a rail's export. The default reads this project's own column titles.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// The title of each column that differs from the default.
    pub columns: BTreeMap<Field, String>,
    /// The unit of the amounts.
    pub amounts: Option<Amounts>,
    /// The decimal mark, for amounts such as `1.234` that do not show it.
    pub decimal_mark: Option<DecimalMark>,
    /// The sign of a payment out of the account. It is needed only if an amount is negative.
    pub outgoing: Option<Sign>,
    /// A column's title, and the value that it has in outgoing payments alone.
    pub outgoing_if: Option<(String, String)>,
    /// The currency of rows that name none.
    pub currency: Option<String>,
    /// The decimals of currencies that ISO 4217 does not list.
    pub decimals: BTreeMap<String, u8>,
    /// The zone of times that name none.
    pub time_zone: Option<TimeZone>,
    /// How to read a date such as `03/04/2027`.
    pub date_order: Option<DateOrder>,
    /// The encoding of a file that is not UTF-8 and has no byte-order mark.
    pub encoding: Option<Encoding>,
}

/// A string that is not one of a setting's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it must be one of: {0}")]
pub struct ParseSettingError(&'static str);

/// Defines an enum that is parsed from, and displayed as, the given strings.
macro_rules! setting {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($(#[$about])* $variant,)*
        }

        impl FromStr for $name {
            type Err = ParseSettingError;

            fn from_str(word: &str) -> Result<Self, ParseSettingError> {
                match word {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(ParseSettingError(concat!($($word, " "),*).trim_ascii_end())),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

setting! {
    /// The content of a column.
    Field {
        /// The reference that the receipt repeats.
        Ref = "ref",
        /// The amount.
        Amount = "amount",
        /// Instead of the amount: money that left the account.
        Debit = "debit",
        /// Beside the debit: money that came in.
        Credit = "credit",
        /// The currency.
        Currency = "currency",
        /// The date, or the date and time.
        Time = "time",
        /// Who was paid.
        Beneficiary = "beneficiary",
    }
}

setting! {
    /// The unit of an export's amounts.
    Amounts {
        /// 12.50 USD is `1250`.
        Minor = "minor",
        /// 12.50 USD is `12.50`.
        Decimal = "decimal",
    }
}

setting! {
    /// The separator between the integer part and the decimals.
    DecimalMark {
        /// `1,234.50`.
        Point = "point",
        /// `1.234,50`.
        Comma = "comma",
    }
}

setting! {
    /// The sign of an amount.
    Sign {
        /// None, or a plus.
        Positive = "positive",
        /// A minus, or brackets.
        Negative = "negative",
    }
}

setting! {
    /// The order of a date whose year is last.
    DateOrder {
        /// Day, month, year.
        DayFirst = "dmy",
        /// Month, day, year.
        MonthFirst = "mdy",
    }
}

/// A text encoding, read from a label such as `windows-1252`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Encoding(pub(super) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = ParseSettingError;

    fn from_str(label: &str) -> Result<Self, ParseSettingError> {
        let known = "the WHATWG labels, such as windows-1252, iso-8859-2 or shift_jis";
        let encoding = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        encoding.map(Self).ok_or(ParseSettingError(known))
    }
}

impl Layout {
    /// Returns the fields that a column or a JSON member with `title` contains.
    pub(super) fn find_fields(&self, title: &str) -> impl Iterator<Item = Field> {
        let defaults = [
            (Field::Ref, "ref"),
            (Field::Amount, "amount"),
            (Field::Currency, "currency"),
            (Field::Time, "timestampMs"),
            (Field::Time, "timestamp"),
            (Field::Beneficiary, "beneficiary"),
        ];
        let is_replaced = |field| {
            self.columns.contains_key(&field) || field == Field::Amount && self.has_debit_column()
        };
        let defaults = defaults
            .into_iter()
            .filter(move |(field, _)| !is_replaced(*field));
        let named = self.columns.iter().map(|(field, title)| (*field, &**title));
        let matching = defaults
            .chain(named)
            .filter(move |(_, known)| is_same_title(known, title));
        matching.map(|(field, _)| field)
    }

    /// Returns the fields that every export must have a column for.
    pub(super) fn required_fields(&self) -> impl Iterator<Item = Field> {
        let always = [Field::Ref, Field::Time].into_iter();
        let amount = (!self.has_debit_column()).then_some(Field::Amount);
        let currency = self.currency.is_none().then_some(Field::Currency);
        let usual = always.chain(amount).chain(currency);
        let usual = usual.filter(|field| !self.columns.contains_key(field));
        usual.chain(self.columns.keys().copied())
    }

    pub(super) fn has_debit_column(&self) -> bool {
        self.columns.contains_key(&Field::Debit)
    }
}

/// Compares two titles, ignoring case, spaces and punctuation.
pub(super) fn is_same_title(first: &str, second: &str) -> bool {
    fn letters(title: &str) -> impl Iterator<Item = char> {
        let letters = title.chars().filter(|letter| letter.is_alphanumeric());
        letters.flat_map(char::to_lowercase)
    }
    letters(first).eq(letters(second))
}
