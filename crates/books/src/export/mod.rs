//! Unsigned exports of settlements, as a bank, a processor or a spreadsheet saves them.

mod amount;
mod csv;
mod error;
mod json;
mod layout;
mod row;
mod status;
mod time;

use std::io::Read;

use cedulon_core::format::{
    Lookahead,
    json::{MAX_SAFE_INTEGER, Stream},
};
use encoding_rs_io::DecodeReaderBytesBuilder;
pub use error::{ExportRowError, SettlementExportError};
pub use layout::{
    Amounts, DateOrder, DecimalMark, Encoding, Field, Layout, ParseSettingError, Sign,
};
use row::Payment;
use serde::Serialize;
use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

use crate::{
    bounded::BoundedReader,
    settlement::{MAX_ROW_BYTES, Settlement},
};

const MAX_EXPORT_BYTES: u64 = 1 << 30;

/// Opens the export file at `path`.
///
/// # Errors
///
/// Fails if the file cannot be opened or is larger than 1 GiB.
#[cfg(feature = "os")]
pub fn open(path: &std::path::Path) -> Result<std::fs::File, SettlementExportError> {
    Ok(super::bounded::open(path, MAX_EXPORT_BYTES)?)
}

/// The payments that an export lists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SettlementExport<Row = Settlement> {
    /// Payments out of the account, which need receipts.
    pub outgoing: Vec<Row>,
    /// Refunds and deposits.
    pub incoming: Vec<Settlement>,
}

impl SettlementExport {
    /// Returns the payments in `file`: CSV with a header row, a JSON array, JSON Lines, or an
    /// object with `settlements`.
    ///
    /// # Errors
    ///
    /// Fails if `file` cannot be read, its format is not recognized, or a row is invalid or
    /// ambiguous under `layout`.
    pub fn read(file: impl Read + Send, layout: &Layout) -> Result<Self, SettlementExportError> {
        Self::read_as(file, layout, |row, _| Ok(row))
    }
}

impl SettlementExport<Box<RawValue>> {
    /// Returns the payments in `file` for a rail to sign. A JSON row retains the members that the
    /// rail added.
    ///
    /// # Errors
    ///
    /// Fails if `file` cannot be read, a row is invalid or ambiguous under `layout`, or a number
    /// exceeds 2^53 - 1.
    pub fn read_to_sign(
        file: impl Read + Send,
        layout: &Layout,
    ) -> Result<Self, SettlementExportError> {
        #[derive(Serialize)]
        struct CompleteRow {
            #[serde(flatten)]
            row: Settlement,
            #[serde(flatten)]
            others: Map<String, Value>,
        }
        /// Canonical JSON represents every number as a double.
        fn is_exact(value: &Value) -> bool {
            match value {
                Value::Array(items) => items.iter().all(is_exact),
                Value::Object(members) => members.values().all(is_exact),
                _ => (value.as_f64()).is_none_or(|number| number.abs() <= MAX_SAFE_INTEGER as f64),
            }
        }
        Self::read_as(file, layout, |row, others| {
            match others.values().all(is_exact) {
                true => Ok(to_raw_value(&CompleteRow { row, others })?),
                false => Err(ExportRowError::UnsafeInteger),
            }
        })
    }
}

impl<Row> SettlementExport<Row> {
    fn read_as(
        file: impl Read + Send,
        layout: &Layout,
        convert: impl Fn(Settlement, Map<String, Value>) -> Result<Row, ExportRowError>,
    ) -> Result<Self, SettlementExportError> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(layout.encoding.map(|encoding| encoding.0));
        decoder
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true);
        let mut input = Lookahead::new(decoder.build(BoundedReader::new(file, MAX_EXPORT_BYTES)));

        let (mut outgoing, mut incoming) = (Vec::new(), Vec::new());
        let mut on_payment = |line, payment, others| {
            match payment {
                Payment::Outgoing(row) => {
                    outgoing.push(convert(row, others).map_err(|error| error.with_line(line))?)
                }
                Payment::Incoming(row) => incoming.push(row),
            }
            Ok(())
        };
        match input.peek(MAX_ROW_BYTES)?.trim_ascii_start().first() {
            Some(b'[' | b'{') => json::read_json(Stream::new(input), layout, on_payment)?,
            _ => csv::read_csv(input, layout, |line, payment| {
                on_payment(line, payment, Map::new())
            })?,
        }
        Ok(Self { outgoing, incoming })
    }
}
