use std::{collections::BTreeSet, io};

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::{JsonError, strict};
use crate::format::Lookahead;

/// A streaming parser that traverses the outer arrays and objects of a document and extracts their
/// values as fragments.
pub struct Stream<'a> {
    input: Lookahead<'a>,
    line: u64,
}

/// The text of one value, which any thread can parse.
pub struct Fragment {
    pub line: u64,
    pub text: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] JsonError),
}

impl Fragment {
    pub fn parse(&self) -> Result<Value, JsonError> {
        strict::parse(&self.text).map_err(|error| JsonError::from_fragment_error(self.line, &error))
    }
}

impl<'a> Stream<'a> {
    pub fn new(input: Lookahead<'a>) -> Self {
        Self { input, line: 1 }
    }

    /// Skips whitespace and returns the next byte without consuming it.
    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        self.skip_to(|byte| !matches!(byte, b' ' | b'\t' | b'\r' | b'\n'))
    }

    /// Skips to the next byte that satisfies `predicate`, and returns that byte without consuming
    /// it.
    pub fn skip_to(&mut self, predicate: impl Fn(u8) -> bool) -> io::Result<Option<u8>> {
        loop {
            let buffered = self.input.peek(4096)?;
            let len = buffered
                .iter()
                .take_while(|byte| !predicate(**byte))
                .count();
            let matching_byte = buffered.get(len).copied();
            self.advance(len);
            if matching_byte.is_some() || len == 0 {
                return Ok(matching_byte);
            }
        }
    }

    /// Consumes `punctuation` if it is the next token, and returns whether it was.
    pub fn consume_if(&mut self, punctuation: u8) -> io::Result<bool> {
        let is_next = self.peek()? == Some(punctuation);
        self.advance(is_next.into());
        Ok(is_next)
    }

    pub fn expect(&mut self, punctuation: u8) -> Result<(), StreamError> {
        match self.consume_if(punctuation)? {
            true => Ok(()),
            false if self.peek()?.is_none() => Err(self.error("the file ends early")),
            false => Err(self.error(format!("expected `{}`", char::from(punctuation)))),
        }
    }

    pub fn expect_end(&mut self) -> Result<(), StreamError> {
        match self.peek()? {
            Some(_) => Err(self.error("trailing characters")),
            None => Ok(()),
        }
    }

    /// Returns whether the current array or object has another item, and consumes `close`
    /// otherwise.
    pub fn has_next(&mut self, close: u8, is_first: bool) -> Result<bool, StreamError> {
        if self.consume_if(close)? {
            return Ok(false);
        }
        if !is_first {
            self.expect(b',')?;
        }
        Ok(true)
    }

    /// Reads a member name and its colon. Fails if the name is already in `seen`.
    pub fn read_member_name(&mut self, seen: &mut BTreeSet<String>) -> Result<String, StreamError> {
        let Value::String(name) = self.read_value(1 << 16)?.parse()? else {
            return Err(self.error("expected a member name"));
        };
        if !seen.insert(name.clone()) {
            return Err(self.error(strict::format_duplicate_key_error(&name)));
        }
        self.expect(b':')?;
        Ok(name)
    }

    /// Calls `visit_member` with the stream positioned at each value of the next object. Rejects
    /// duplicate names.
    pub fn for_each_member<E: From<StreamError>>(
        &mut self,
        mut visit_member: impl FnMut(&mut Self, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut seen = BTreeSet::new();
        self.expect(b'{')?;
        while self.has_next(b'}', seen.is_empty())? {
            let name = self.read_member_name(&mut seen)?;
            visit_member(self, &name)?;
        }
        Ok(())
    }

    /// Reads the next value, of at most `limit` bytes. After an error, the stream is at the error's
    /// offset.
    pub fn read_value(&mut self, limit: usize) -> Result<Fragment, StreamError> {
        self.peek()?;
        let line = self.line;
        let mut window_len = limit.min(1 << 16);
        loop {
            let buffered = self.input.peek(window_len + 1)?;
            let mut values = Deserializer::from_slice(buffered).into_iter::<IgnoredAny>();
            let (parsed, len, has_more_input) = (
                values.next(),
                values.byte_offset(),
                buffered.len() > window_len,
            );
            match parsed {
                Some(Ok(_)) if len <= window_len => {
                    let text = self.advance(len).to_vec();
                    return Ok(Fragment { line, text });
                }
                Some(Err(error)) if !(error.is_eof() && has_more_input) => {
                    let lines = buffered.split_inclusive(|byte| *byte == b'\n');
                    let preceding_lines = lines.take(error.line().saturating_sub(1));
                    let error_offset =
                        preceding_lines.map(<[u8]>::len).sum::<usize>() + error.column();
                    let len = error_offset.saturating_sub(1).max(1).min(buffered.len());
                    self.advance(len);
                    return Err(JsonError::from_fragment_error(line, &error).into());
                }
                None => return Err(self.error("the file ends early")),
                _ if window_len < limit => window_len = limit.min(window_len * 4),
                _ => {
                    let error = self.error(format!("a value is over the limit of {limit} bytes"));
                    self.advance(window_len);
                    return Err(error);
                }
            }
        }
    }

    /// Returns up to `len` bytes without consuming them.
    pub fn peek_bytes(&mut self, len: usize) -> io::Result<&[u8]> {
        self.input.peek(len)
    }

    pub fn error(&self, cause: impl Into<String>) -> StreamError {
        StreamError::Json(JsonError {
            line: self.line,
            cause: cause.into(),
        })
    }

    fn advance(&mut self, len: usize) -> &[u8] {
        let consumed = self.input.advance(len);
        self.line += memchr::memchr_iter(b'\n', consumed).count() as u64;
        consumed
    }
}
