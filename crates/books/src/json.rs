//! Presented JSON: one object, an array, JSON Lines, or a bundle with `receipts` and `checkpoints`.

use std::{collections::BTreeSet, io, mem};

use cedulon_core::format::{
    Lookahead, json,
    json::{Fragment, Stream, StreamError},
};
use memchr::memmem;
use serde_json::{Value, json};

use super::{
    entry::{Content, FilePosition},
    presented::{COSE_HEX, LIST_MEMBERS, OBJECT_WITH_LIST_MESSAGE, consume_value, find_objects},
};

const MAX_JSON_OBJECT_BYTES: usize = 1 << 20;
const MAX_IGNORED_BYTES: usize = 1 << 27;

pub(super) struct JsonBooks<'a> {
    stream: Stream<'a>,
    /// The closing brackets of the bundle and the list that the stream is inside.
    closing_brackets: Vec<u8>,
    just_opened: bool,
    /// The member names of the bundle so far.
    names: BTreeSet<String>,
    /// Set after a syntax error. The brackets are then unreliable, so the parser scans for objects
    /// anywhere.
    is_recovering: bool,
    object_count: u32,
}

impl<'a> JsonBooks<'a> {
    pub(super) fn recognizes(head: &[u8]) -> bool {
        let is_empty =
            |books: Value| books["receipts"] == json!([]) && books["checkpoints"] == json!([]);
        matches!(head.trim_ascii_start().first(), Some(b'{' | b'['))
            && (memmem::find(head, COSE_HEX).is_some()
                || json::parse(head).is_ok_and(|books| books == json!([]) || is_empty(books)))
    }

    pub(super) fn new(input: Lookahead<'a>) -> Self {
        Self {
            stream: Stream::new(input),
            closing_brackets: Vec::new(),
            just_opened: false,
            names: BTreeSet::new(),
            is_recovering: false,
            object_count: 0,
        }
    }

    pub(super) fn next_entry(&mut self) -> io::Result<Option<(FilePosition, Content)>> {
        let next = match self.is_recovering {
            true => self.recover_next_object(),
            false => self.next_object(),
        };
        let (line, content) = match next {
            Ok(None) => return Ok(None),
            Ok(Some(entry)) => entry,
            Err(StreamError::Io(error)) => return Err(error),
            Err(StreamError::Json(error)) => {
                self.is_recovering = true;
                (error.line, Content::InvalidJson(error))
            }
        };
        self.object_count = self.object_count.saturating_add(1);
        let line = line.try_into().unwrap_or(u32::MAX);
        Ok(Some((FilePosition::Line(line, self.object_count), content)))
    }

    /// Returns the line and the JSON of the next object. A valid JSON member in an unsupported
    /// layout is [`Content::Unsupported`], so parsing continues after it.
    fn next_object(&mut self) -> Result<Option<(u64, Content)>, StreamError> {
        loop {
            let first = mem::take(&mut self.just_opened);
            match self.closing_brackets.last().copied() {
                Some(close) if !self.stream.has_next(close, first)? => {
                    _ = self.closing_brackets.pop()
                }
                Some(b']') => break,
                Some(_) => {
                    let name = self.stream.read_member_name(&mut self.names)?;
                    if name == "coseHex" {
                        return Err(self.stream.error(OBJECT_WITH_LIST_MESSAGE));
                    }
                    let is_list = LIST_MEMBERS.contains(&name.as_str());
                    if !is_list || self.stream.peek()? == Some(b'n') {
                        let Fragment { line, text } = self.stream.read_value(MAX_IGNORED_BYTES)?;
                        if find_objects(&text).next().is_some() {
                            let lists = LIST_MEMBERS.join(", ");
                            let cause = format!(
                                "line {line}: the member {name:?} holds Cedulon objects, which are read only under {lists}"
                            );
                            return Ok(Some((line, Content::Unsupported(cause))));
                        }
                    } else if !self.enter_container(b'[', b']')? {
                        break;
                    }
                }
                None if self.stream.peek()?.is_none() => return Ok(None),
                None if self.is_at_bundle()? => {
                    self.names.clear();
                    self.enter_container(b'{', b'}')?;
                }
                None if self.enter_container(b'[', b']')? => {}
                None => break,
            }
        }
        let fragment = self.stream.read_value(MAX_JSON_OBJECT_BYTES)?;
        Ok(Some((fragment.line, Content::Json(fragment))))
    }

    fn enter_container(&mut self, opening: u8, closing: u8) -> io::Result<bool> {
        self.just_opened = self.stream.consume_if(opening)?;
        self.closing_brackets
            .extend(self.just_opened.then_some(closing));
        Ok(self.just_opened)
    }

    /// Whether the next object has a list member before any member of a presented object.
    fn is_at_bundle(&mut self) -> io::Result<bool> {
        let Some(mut rest) = self
            .stream
            .peek_bytes(MAX_JSON_OBJECT_BYTES)?
            .strip_prefix(b"{")
        else {
            return Ok(false);
        };
        while let Some(name) = consume_value::<String>(&mut rest, b':') {
            let is_list = LIST_MEMBERS.contains(&name.as_str());
            if is_list || ["claims", "coseHex"].contains(&name.as_str()) {
                return Ok(is_list);
            }
            if consume_value::<serde::de::IgnoredAny>(&mut rest, b',').is_none() {
                break;
            }
        }
        Ok(false)
    }

    fn recover_next_object(&mut self) -> Result<Option<(u64, Content)>, StreamError> {
        while self.stream.skip_to(|byte| byte == b'{')?.is_some() {
            let fragment = self.stream.read_value(MAX_JSON_OBJECT_BYTES)?;
            if memmem::find(&fragment.text, COSE_HEX).is_some() {
                return Ok(Some((fragment.line, Content::Json(fragment))));
            }
        }
        Ok(None)
    }
}
