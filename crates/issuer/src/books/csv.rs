//! CSV export of a period's attempts.

use std::{ops::Range, sync::Arc};

use cedulon_core::{
    clock::display_ms,
    money::Money,
    objects::{Signed, SpendReceipt},
};
use cedulon_storage::journal::Journal;

use super::{
    Books,
    error::GateBooksError,
    export::ExportPeriod,
    record::{self, parse_evidence},
};
use crate::{attempt::get_request_url, policy::Policy, rail::Evidence};

/// Without its byte order mark, Excel does not read a CSV file as UTF-8.
const HEADER: &str = "\u{feff}time,agent,payee,host,amount,currency,outcome,ref,receipt\r\n";

/// A row for each attempt of a period, with open attempts last. Can be read while the gate is
/// running.
pub struct CsvExport {
    journal: Journal,
    policy: Arc<Policy>,
    offsets: Range<u64>,
    time_ms: Range<u64>,
    open_rows: Vec<Vec<u8>>,
}

struct Row<'a> {
    time_ms: u64,
    agent: &'a str,
    payee: &'a str,
    evidence: &'a Evidence,
    amount: &'a str,
    currency: &'a str,
    outcome: &'a str,
    payment_ref: Option<&'a str>,
    receipt: String,
}

impl Books {
    /// Exports the attempts whose receipts are dated in `period`, and the open ones that began in
    /// it.
    pub fn export_csv(&self, period: ExportPeriod) -> CsvExport {
        let time_ms = period.from_ms.unwrap_or(0)..period.to_ms.unwrap_or(u64::MAX);
        let (mut offsets, epochs) = (
            Journal::START..self.ledger.position.last.offset + 1,
            self.ledger.epochs(),
        );
        for (epoch, _) in epochs {
            if epoch.end_ms <= time_ms.start {
                offsets.start = epoch.offset;
            } else if epoch.end_ms >= time_ms.end {
                offsets.end = offsets.end.min(epoch.offset);
            }
        }
        let open = self
            .ledger
            .open_attempts
            .values()
            .map(|open| self.build_open_attempt(open));
        let open_rows = open
            .filter(|attempt| time_ms.contains(&attempt.opened_ms))
            .map(|attempt| {
                let row = Row {
                    time_ms: attempt.opened_ms,
                    agent: &attempt.agent,
                    payee: &attempt.request.payee,
                    evidence: &attempt.evidence,
                    amount: &attempt.request.amount.to_string(),
                    currency: &attempt.request.currency,
                    outcome: attempt.state.as_str(),
                    payment_ref: attempt.payment_ref.as_deref(),
                    receipt: String::new(),
                };
                row.encode(&self.policy)
            });
        CsvExport {
            journal: self.journal.clone(),
            policy: self.policy.clone(),
            open_rows: open_rows.collect(),
            offsets,
            time_ms,
        }
    }
}

impl CsvExport {
    /// Returns the lines of the CSV file, starting with the header.
    pub fn lines(self) -> impl Iterator<Item = Result<Vec<u8>, GateBooksError>> + Send {
        let Self {
            journal,
            policy,
            offsets,
            time_ms,
            open_rows,
        } = self;
        let ended = record::scan_closed_records(&journal, offsets).filter(move |result| {
            result
                .as_ref()
                .map_or(true, |(_, closed)| time_ms.contains(&closed.receipt_ms))
        });
        let ended = ended.map(move |result| {
            let (offset, closed) = result?;
            let signed = Signed::<SpendReceipt>::decode(&closed.receipt)
                .map_err(|_| GateBooksError::Record { offset })?;
            let receipt = signed.claims();
            let row = Row {
                time_ms: receipt.timestamp_ms,
                agent: &receipt.payer,
                payee: &receipt.payee,
                evidence: &parse_evidence(closed.evidence.as_deref()),
                amount: &receipt.amount,
                currency: &receipt.currency,
                outcome: if closed.settled { "settled" } else { "aborted" },
                payment_ref: receipt.payment_ref.as_deref(),
                receipt: signed.hash().to_string(),
            };
            Ok(row.encode(&policy))
        });
        [Ok(HEADER.into())]
            .into_iter()
            .chain(ended)
            .chain(open_rows.into_iter().map(Ok))
    }
}

impl Row<'_> {
    fn encode(&self, policy: &Policy) -> Vec<u8> {
        let money =
            Money::new(self.amount, self.currency).with_decimals(policy.decimals(self.currency));
        let (amount, currency) = match money.to_decimal_string() {
            Some(number) => (number, self.currency.into()),
            None => (
                self.amount.into(),
                format!("minor units of {}", self.currency),
            ),
        };
        let url = get_request_url(self.evidence).and_then(|url| url::Url::parse(url).ok());
        let host = url
            .as_ref()
            .and_then(url::Url::host_str)
            .unwrap_or_default();
        let cells = [
            &display_ms(self.time_ms),
            self.agent,
            self.payee,
            host,
            &amount,
            &currency,
            self.outcome,
            self.payment_ref.unwrap_or_default(),
            &self.receipt,
        ];
        let mut line = (csv::WriterBuilder::new().terminator(csv::Terminator::CRLF))
            .buffer_capacity(512)
            .from_writer(Vec::new());
        // Writing to a `Vec` cannot fail.
        let _ = line.write_record(cells.map(escape_formulas));
        line.into_inner().unwrap_or_default()
    }
}

/// Escapes spreadsheet formulas in `cell` with a leading apostrophe. In locales whose list
/// separator is a semicolon, each semicolon also starts a cell.
fn escape_formulas(cell: &str) -> String {
    let escape_part = |part: &str| {
        let start = part
            .trim_start_matches(|character: char| character.is_whitespace() || character == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    cell.split_inclusive(';').map(escape_part).collect()
}
