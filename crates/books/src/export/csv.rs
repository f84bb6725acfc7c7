//! Reads CSV with a header row, which may follow title lines.

use std::io::{self, Read};

use cedulon_core::format::Lookahead;
use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::{
    error::{ExportRowError, SettlementExportError},
    layout::{Field, Layout, is_same_title},
    row::{Cells, Payment},
    status::StatusColumn,
    time::has_time_of_day,
};
use crate::{bounded::BoundedReader, settlement::MAX_ROW_BYTES};

/// The parser reads this far ahead.
const BUFFER_BYTES: usize = 8192;

/// Calls `on_payment` with each payment and its line number.
pub(super) fn read_csv(
    mut input: Lookahead<'_>,
    layout: &Layout,
    mut on_payment: impl FnMut(u64, Payment) -> Result<(), SettlementExportError>,
) -> Result<(), SettlementExportError> {
    let header = Header::find(input.peek(MAX_ROW_BYTES)?, layout)?;
    let mut is_after_header = false;
    for record in read_records(input.into_reader(), header.delimiter) {
        let (line, record) = record?;
        if record == header.titles {
            is_after_header = true;
            continue;
        }
        let cells = header.select_cells(&record);
        if !is_after_header {
            match cells.parse_payment(layout).is_ok() && cells.fields.contains_key(&Field::Ref) {
                true => return Err(ExportRowError::AboveHeader.with_line(line)),
                false => continue,
            }
        }
        header
            .check_alignment(&record)
            .map_err(|error| error.with_line(line))?;
        if !cells.is_non_payment() {
            let payment =
                (header.check_statuses(&record)).and_then(|()| cells.parse_payment(layout));
            on_payment(line, payment.map_err(|error| error.with_line(line))?)?;
        }
    }
    Ok(())
}

struct Header {
    delimiter: u8,
    titles: StringRecord,
    /// Each field with its column index.
    columns: Vec<(Field, usize)>,
    direction: Option<usize>,
    /// Each status column with its index.
    statuses: Vec<(usize, StatusColumn)>,
}

impl Header {
    /// Returns the first line of `head` that has every required title, trying each common
    /// delimiter.
    fn find(head: &[u8], layout: &Layout) -> Result<Self, SettlementExportError> {
        let mut fewest_missing =
            Self::new(b',', StringRecord::new(), layout).find_missing_titles(layout);
        let mut read_error = None;
        for delimiter in *b",;\t|" {
            for record in read_records(head, delimiter) {
                let (line, titles) = match record {
                    Ok(record) => record,
                    Err(error) => {
                        read_error.get_or_insert(error);
                        break;
                    }
                };
                let header = Self::new(delimiter, titles, layout);
                let missing = header.find_missing_titles(layout);
                if missing.is_empty() {
                    return match header
                        .columns
                        .windows(2)
                        .find(|pair| pair[0].0 == pair[1].0)
                    {
                        Some(pair) => {
                            Err(ExportRowError::DuplicateColumn(pair[0].0).with_line(line))
                        }
                        None => Ok(header),
                    };
                }
                fewest_missing = std::cmp::min_by_key(fewest_missing, missing, Vec::len);
            }
        }
        let missing = fewest_missing.join(", ");
        Err(read_error.unwrap_or(SettlementExportError::NoHeader { missing }))
    }

    fn new(delimiter: u8, titles: StringRecord, layout: &Layout) -> Self {
        let fields = |(index, title)| layout.find_fields(title).map(move |field| (field, index));
        let mut columns: Vec<_> = titles.iter().enumerate().flat_map(fields).collect();
        columns.sort_unstable();
        let direction = (layout.outgoing_if.as_ref()).and_then(|(expected, _)| {
            titles
                .iter()
                .position(|title| is_same_title(title, expected))
        });
        let classify = |(index, title)| Some((index, StatusColumn::from_title(title, layout)?));
        Self {
            statuses: titles.iter().enumerate().filter_map(classify).collect(),
            delimiter,
            titles,
            columns,
            direction,
        }
    }

    /// Returns the required titles that the header does not have.
    fn find_missing_titles(&self, layout: &Layout) -> Vec<String> {
        let is_missing = |field: &Field| self.columns.iter().all(|(known, _)| known != field);
        let title = |field| match (layout.columns.get(&field), field) {
            (Some(title), _) => format!("{title:?}"),
            (None, Field::Time) => "timestamp".into(),
            (None, field) => field.to_string(),
        };
        let direction = layout
            .outgoing_if
            .iter()
            .filter(|_| self.direction.is_none());
        let direction = direction.map(|(title, _)| format!("{title:?}"));
        layout
            .required_fields()
            .filter(is_missing)
            .map(title)
            .chain(direction)
            .collect()
    }

    fn select_cells<'a>(&'a self, record: &'a StringRecord) -> Cells<'a> {
        let get_nonempty_cell = |index| record.get(index).filter(|cell| !cell.is_empty());
        let field =
            |&(field, index)| Some((field, (get_nonempty_cell(index)?, &self.titles[index])));
        let is_unused = |index| self.columns.iter().all(|(_, column)| *column != index);
        let time_of_day_title = (self.titles.iter().zip(record).enumerate())
            .find(|&(index, (title, cell))| has_time_of_day(cell, title) && is_unused(index))
            .map(|(_, (title, _))| title);
        Cells {
            fields: self.columns.iter().filter_map(field).collect(),
            direction: self.direction.and_then(get_nonempty_cell),
            time_of_day_title,
            amount_is_exact: false,
        }
    }

    fn check_statuses(&self, record: &StringRecord) -> Result<(), ExportRowError> {
        self.statuses.iter().try_for_each(|&(index, column)| {
            column.check_value(&self.titles[index], record.get(index).unwrap_or_default())
        })
    }

    /// Rejects a record that is valid CSV, but whose cells are evidently misaligned.
    fn check_alignment(&self, record: &StringRecord) -> Result<(), ExportRowError> {
        let width = self.titles.len();
        let may_be_split_amount = |&(field, index): &(Field, usize)| {
            let is_amount = matches!(field, Field::Amount | Field::Debit | Field::Credit);
            is_amount && record[index + 1].len() <= 3 && record[index + 1].parse::<u16>().is_ok()
        };
        // Empty cells past the header's width are harmless, unless a split amount shifted them
        // there.
        if record.iter().skip(width).any(|cell| !cell.is_empty())
            || record.len() > width && self.columns.iter().any(may_be_split_amount)
        {
            return Err(ExportRowError::ExtraCells);
        }
        let is_row = |line: &str| line.split(char::from(self.delimiter)).count() >= width;
        match record.iter().any(|cell| cell.lines().skip(1).any(is_row)) {
            true => Err(ExportRowError::UnclosedQuote),
            false => Ok(()),
        }
    }
}

/// Returns each record with its cells trimmed, and the line on which it starts.
fn read_records(
    text: impl Read,
    delimiter: u8,
) -> impl Iterator<Item = Result<(u64, StringRecord), SettlementExportError>> {
    let text = NewlineNormalizer {
        inner: text,
        after_cr: false,
    }
    .chain(&b"\n"[..]);
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(BUFFER_BYTES)
        .from_reader(BoundedReader::new(
            text,
            (MAX_ROW_BYTES + BUFFER_BYTES) as u64,
        ));
    std::iter::from_fn(move || {
        let (previous_line, mut record) = (reader.position().line(), ByteRecord::new());
        reader.get_mut().reset();
        match reader
            .read_byte_record(&mut record)
            .map_err(csv::Error::into_kind)
        {
            Ok(true) => {}
            Ok(false) => return None,
            Err(csv::ErrorKind::Io(error)) if error.kind() != io::ErrorKind::FileTooLarge => {
                return Some(Err(error.into()));
            }
            Err(_) => return Some(Err(ExportRowError::TooLong.with_line(previous_line))),
        }
        // The parser's own start of a record is before any blank lines, so count back from its end.
        let inner_lines = memchr::memchr_iter(b'\n', record.as_slice()).count() as u64;
        let line = previous_line.max(reader.position().line().saturating_sub(inner_lines + 1));
        let mut record = match StringRecord::from_byte_record(record) {
            Ok(record) => record,
            Err(_) => return Some(Err(ExportRowError::NotText.with_line(line))),
        };
        record.trim();
        Some(Ok((line, record)))
    })
}

/// Converts CRLF and CR to LF, the only line ending that the parser counts.
struct NewlineNormalizer<R> {
    inner: R,
    after_cr: bool,
}

impl<R: Read> Read for NewlineNormalizer<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (len, mut output_len) = (self.inner.read(buffer)?, 0);
            for index in 0..len {
                let byte = buffer[index];
                buffer[output_len] = if byte == b'\r' { b'\n' } else { byte };
                output_len += usize::from(!(self.after_cr && byte == b'\n'));
                self.after_cr = byte == b'\r';
            }
            if output_len > 0 || len == 0 {
                return Ok(output_len);
            }
        }
    }
}
