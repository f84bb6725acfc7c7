use std::io;

use cedulon_core::format::json::{JsonError, StreamError};

use super::layout::Field;
use crate::settlement::ShapeError;

/// An error in reading an export.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SettlementExportError {
    /// The file cannot be read, or is too large.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is not I-JSON.
    #[error(transparent)]
    Json(#[from] JsonError),
    /// The file is one JSON object without rows.
    #[error(
        "a JSON object must list its rows under `settlements`; a signed extract goes to --extract"
    )]
    NoSettlements,
    /// No line has all the required titles.
    #[error(
        "neither JSON, nor CSV with a header row: no column is titled as {missing}. \
         Name the columns with --column FIELD=TITLE, or give --currency if no column has it"
    )]
    NoHeader {
        /// The titles that are missing from the closest candidate for the header.
        missing: String,
    },
    /// A row is invalid.
    #[error("line {line}: {fault}")]
    Row {
        /// The 1-based line on which the row starts.
        line: u64,
        /// The row's error.
        #[source]
        fault: ExportRowError,
    },
}

impl From<StreamError> for SettlementExportError {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::Io(error) => error.into(),
            StreamError::Json(error) => error.into(),
        }
    }
}

/// An error in one row of an export. The strings are the cell's text.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum ExportRowError {
    #[error("it is not UTF-8; give the file's encoding, such as --encoding windows-1252")]
    NotText,
    #[error("the row is over the limit of 64 KiB; a quotation mark may not be closed")]
    TooLong,
    #[error("a cell runs on over the next row; a quotation mark may not be closed")]
    UnclosedQuote,
    #[error(
        "more cells than the header has; a decimal or thousands comma may have split an amount"
    )]
    ExtraCells,
    #[error("two columns could be the {0}; keep one")]
    DuplicateColumn(Field),
    #[error("a payment stands above the header; move or remove it")]
    AboveHeader,
    #[error("no {0}; remove a row that is not a payment")]
    Missing(Field),
    #[error("nothing in the column {0:?} says whether the money went out")]
    NoDirection(String),
    #[error("the amount {0:?} is not a number")]
    NotANumber(String),
    #[error(
        "the amount {0:?} may be in minor or in ordinary units; give --amounts minor or --amounts decimal"
    )]
    AmbiguousUnit(String),
    #[error(
        "the mark in the amount {0:?} may separate decimals or thousands; give --decimal-mark point or --decimal-mark comma"
    )]
    AmbiguousMark(String),
    #[error("the amount {0:?} is not a whole number of its currency's minor units")]
    TooPrecise(String),
    #[error("the decimals of {0:?} are not known; give --decimals CURRENCY=N")]
    UnknownDecimals(String),
    #[error(
        "the amount {0:?} is negative; say which sign a payment has, with --outgoing positive or --outgoing negative"
    )]
    Negative(String),
    #[error("it has both a debit and a credit, or a negative credit")]
    DebitAndCredit,
    #[error("the time {0:?} is not a date, a date and time, or POSIX milliseconds")]
    NotATime(String),
    #[error(
        "the time {value:?} in the column {title:?} is outside the years 2000 to 2100. A number is read as POSIX seconds or milliseconds; write any other time in the form 2026-12-05 14:30:00"
    )]
    TimeOutOfRange { title: String, value: String },
    #[error("the UTC offset in the column title {0:?} is invalid; write it in the form UTC+05:30")]
    InvalidTitleOffset(String),
    #[error(
        "the UTC offset in the column title {title:?} contradicts --time-zone at {value:?}; omit --time-zone, or correct the title"
    )]
    ZoneConflict { title: String, value: String },
    #[error(
        "the column {date_title:?} has only the date, so the time of day in the column {time_title:?} would be ignored; merge the two columns, or remove {time_title:?}"
    )]
    SeparateTimeColumn {
        date_title: String,
        time_title: String,
    },
    #[error(
        "the time {0:?} may be a compact date and time, or POSIX seconds; write it in the form 2026-12-05 14:30:00, or add \"unix\" to the column title if it is POSIX seconds"
    )]
    AmbiguousNumericTime(String),
    #[error(
        "the column {title:?} has the value {value:?}, which does not show that the payment completed; remove the rows that moved no money, and remove that column if all the others did"
    )]
    NotCompleted { title: String, value: String },
    #[error(
        "the date {0:?} may have the year first or last; write the year with four digits, or give --date-order dmy or --date-order mdy if it is last"
    )]
    AmbiguousYear(String),
    #[error("the time {0:?} looks like seconds; give milliseconds")]
    TimeInSeconds(String),
    #[error(
        "the time {0:?} does not name its zone; give --time-zone, such as UTC or Europe/Berlin"
    )]
    NoZone(String),
    #[error(
        "the date {0:?} may have the day or the month first; give --date-order dmy or --date-order mdy"
    )]
    AmbiguousDate(String),
    #[error("it has a number past 2^53, which signing would round; give that as text")]
    UnsafeInteger,
    #[error(transparent)]
    Shape(#[from] ShapeError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl ExportRowError {
    pub(super) fn with_line(self, line: u64) -> SettlementExportError {
        SettlementExportError::Row { line, fault: self }
    }
}
