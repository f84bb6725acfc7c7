//! The signed part of an extract.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
};

use cedulon_core::{
    format::{
        Lookahead, json,
        json::{Fragment, Stream},
    },
    parallel,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::error::ExtractError;
use crate::{
    settlement::{MAX_ROW_BYTES, Settlement},
    spool::Spool,
};

const ROWS_MEMBER: &str = "settlements";
const BATCH_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 1 << 16;
/// Each other member is parsed into a tree, which is many times larger than its text.
const MAX_OTHER_MEMBERS: usize = 256;

/// The account, rail and time window that an extract covers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtractScope {
    /// The account whose payments the extract lists.
    pub account_id: String,
    /// The rail that settled the payments.
    pub rail_id: String,
    /// The first instant of the window, in POSIX milliseconds.
    pub window_start_ms: u64,
    /// The exclusive end of the window. The window is the requested one, never the span of the
    /// rows.
    pub window_end_ms: u64,
    /// The maximum skew between the rail's clock and the issuer's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_skew_ms: Option<u64>,
}

/// A body in canonical JSON. It is encoded in batches of rows, and is never in memory as one tree.
#[derive(Debug)]
pub(super) struct Body {
    pub(super) scope: ExtractScope,
    pub(super) decimals: BTreeMap<String, u8>,
    /// The bytes before the first row.
    head: Vec<u8>,
    /// The rows, with a line feed in place of each comma between them. Canonical JSON has no other.
    rows: Spool,
    row_count: usize,
    /// The bytes after the last row.
    tail: Vec<u8>,
}

impl Body {
    /// `body` is dropped before its text is read, so that the two are never in memory together.
    pub(super) fn from_serializable(body: impl Serialize) -> Result<Self, ExtractError> {
        let mut text = BufWriter::with_capacity(BUFFER_BYTES, Spool::new_spilling());
        serde_json::to_writer(&mut text, &body).map_err(io::Error::from)?;
        drop(body);
        let text = text.into_inner().map_err(io::Error::from)?;
        Self::read(&mut Stream::new(Lookahead::new(text.reader())))
    }

    pub(super) fn read(stream: &mut Stream<'_>) -> Result<Self, ExtractError> {
        let (mut rows, mut row_count, mut others) = (Spool::new_spilling(), None, Map::new());
        stream.for_each_member(|stream, name| {
            match name {
                ROWS_MEMBER => row_count = Some(read_rows(stream, &mut rows)?),
                _ if others.len() == MAX_OTHER_MEMBERS => {
                    return Err(create_member_error(
                        "malformed",
                        "body",
                        "at most 256 members",
                    ));
                }
                _ => _ = others.insert(name.into(), stream.read_value(MAX_ROW_BYTES)?.parse()?),
            }
            Ok::<_, ExtractError>(())
        })?;
        let scope = parse_scope(&others)?;
        // A rail may mean something else by this member, so one of another shape is ignored.
        let decimals = others
            .get("decimals")
            .and_then(|stated| BTreeMap::deserialize(stated).ok());
        let row_count =
            row_count.ok_or_else(|| create_member_error("missing", ROWS_MEMBER, "an array"))?;

        // `railId` sorts before the rows and `windowEndMs` after, so neither side is empty.
        let (before, after): (Map<_, _>, Map<_, _>) = others
            .into_iter()
            .partition(|(name, _)| json::compare_member_names(name, ROWS_MEMBER).is_lt());
        let mut head = json::encode_canonical(&before.into());
        head.pop();
        head.extend(format!(",\"{ROWS_MEMBER}\":[").bytes());
        Ok(Self {
            scope,
            decimals: decimals.unwrap_or_default(),
            head,
            rows,
            row_count,
            tail: [b"],", &json::encode_canonical(&after.into())[1..]].concat(),
        })
    }

    /// Writes the bytes that a signature covers.
    pub(super) fn write_canonical(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&self.head)?;
        let (mut rows, mut buffer) = (self.rows.reader(), vec![0; BUFFER_BYTES]);
        while let len @ 1.. = rows.read(&mut buffer)? {
            for byte in &mut buffer[..len] {
                *byte = if *byte == b'\n' { b',' } else { *byte };
            }
            out.write_all(&buffer[..len])?;
        }
        out.write_all(&self.tail)
    }

    /// Calls `sign` with the canonical bytes, which a signer needs in one buffer. That buffer then
    /// stores the rows, so that writing a body that was signed here cannot fail on a temporary
    /// file.
    pub(super) fn sign<T>(&mut self, sign: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.head.len() + self.rows.len() as usize + self.tail.len())?;
        self.write_canonical(&mut bytes)?;
        let signature = sign(&bytes);
        bytes.truncate(self.rows.len() as usize);
        self.rows.read_at(0, &mut bytes)?;
        self.rows.replace(bytes);
        Ok(signature)
    }

    /// Returns the canonical JSON of each row.
    pub(super) fn rows(&self) -> impl ExactSizeIterator<Item = io::Result<Vec<u8>>> {
        let mut lines = BufReader::with_capacity(BUFFER_BYTES, self.rows.reader()).split(b'\n');
        let missing = || Err(io::ErrorKind::UnexpectedEof.into());
        (0..self.row_count).map(move |_| lines.next().unwrap_or_else(missing))
    }
}

/// Writes the rows of an array to `out`, and returns their number.
fn read_rows(stream: &mut Stream<'_>, out: &mut Spool) -> Result<usize, ExtractError> {
    let mut row_count = 0;
    stream.expect(b'[')?;
    let mut has_next = stream.has_next(b']', true)?;
    while has_next {
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        while has_next && batch_bytes < BATCH_BYTES {
            let row = stream.read_value(MAX_ROW_BYTES)?;
            batch_bytes += row.text.len();
            batch.push(row);
            has_next = stream.has_next(b']', false)?;
        }
        let encode = |rows: &[Fragment]| rows.iter().map(encode_row).collect::<Vec<_>>();
        for row in parallel::map_chunks(&batch, 256, encode)
            .into_iter()
            .flatten()
        {
            if row_count > 0 {
                out.write_all(b"\n")?;
            }
            out.write_all(&row?)?;
            row_count += 1;
        }
    }
    Ok(row_count)
}

fn encode_row(fragment: &Fragment) -> Result<Vec<u8>, ExtractError> {
    let (row, line) = (fragment.parse()?, fragment.line);
    Settlement::check_shape(&row).map_err(|error| ExtractError::Row { line, fault: error })?;
    let mut canonical = Vec::with_capacity(fragment.text.len());
    json::write_canonical(&row, &mut canonical);
    Ok(canonical)
}

fn parse_scope(members: &Map<String, Value>) -> Result<ExtractScope, ExtractError> {
    let text = |name: &'static str| {
        let text = members.get(name).and_then(Value::as_str);
        text.ok_or_else(|| create_member_error("missing", name, "text"))
    };
    let integer = |name: &'static str| {
        let value = members.get(name);
        let kind = value.map_or("missing", |_| "malformed");
        let integer = value.and_then(json::as_safe_integer);
        integer.ok_or_else(|| create_member_error(kind, name, "a whole number from 0 to 2^53 - 1"))
    };
    let skew = members.get("clockSkewMs");
    let scope = ExtractScope {
        account_id: text("accountId")?.into(),
        rail_id: text("railId")?.into(),
        window_start_ms: integer("windowStartMs")?,
        window_end_ms: integer("windowEndMs")?,
        clock_skew_ms: skew.map(|_| integer("clockSkewMs")).transpose()?,
    };
    match scope.window_start_ms < scope.window_end_ms {
        true => Ok(scope),
        false => Err(create_member_error(
            "malformed",
            "window",
            "over after it starts",
        )),
    }
}

fn create_member_error(kind: &'static str, name: &'static str, rule: &'static str) -> ExtractError {
    ExtractError::Member {
        fault: kind,
        name,
        rule,
    }
}
