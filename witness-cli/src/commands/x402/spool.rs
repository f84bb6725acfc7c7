//! A list of results that may be too large to buffer in memory until it is printed.

use std::{
    cell::RefCell,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
};

use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeSeq},
};
use serde_json::value::RawValue;
use tempfile::SpooledTempFile;

use crate::output::{OutputFormat, Terminal};

const IN_MEMORY_BYTES: usize = 8 << 20;
const MAX_PRINTED_LINES: usize = 50;

/// With `--json`, stores every item, spilling to a private temporary file above `IN_MEMORY_BYTES`.
/// For text output, stores the first lines and counts the rest.
pub(super) struct Spool {
    json: Option<RefCell<BufWriter<SpooledTempFile>>>,
    lines: Vec<String>,
    pub len: usize,
}

impl Spool {
    pub(super) fn new(format: OutputFormat) -> Self {
        let file = || BufWriter::new(tempfile::spooled_tempfile(IN_MEMORY_BYTES)).into();
        Self {
            json: format.json.then(file),
            lines: Vec::new(),
            len: 0,
        }
    }

    pub(super) fn push(
        &mut self,
        item: &impl Serialize,
        line: impl FnOnce() -> String,
    ) -> io::Result<()> {
        self.len += 1;
        if let Some(file) = &mut self.json {
            serde_json::to_writer(file.get_mut(), item)?;
            file.get_mut().write_all(b"\n")?;
        } else if self.len <= MAX_PRINTED_LINES {
            self.lines.push(line());
        }
        Ok(())
    }

    pub(super) fn print(&self, out: &mut Terminal) -> io::Result<()> {
        self.lines
            .iter()
            .try_for_each(|line| out.write_line(line))?;
        match self.len - self.lines.len() {
            0 => Ok(()),
            omitted_count => out.write_line(format_args!(
                "and {omitted_count} more; --json lists them all"
            )),
        }
    }
}

impl Serialize for Spool {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut items = serializer.serialize_seq(Some(self.len))?;
        if let Some(file) = &self.json {
            let mut file = file.borrow_mut();
            file.rewind().map_err(S::Error::custom)?;
            for line in BufReader::new(file.get_mut()).lines() {
                let item = RawValue::from_string(line.map_err(S::Error::custom)?);
                items.serialize_element(&item.map_err(S::Error::custom)?)?;
            }
        }
        items.end()
    }
}
