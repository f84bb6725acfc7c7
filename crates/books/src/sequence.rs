//! A sequence of concatenated COSE objects, as bytes or in hex.

use std::{
    borrow::Cow,
    io::{self, Read},
};

use cedulon_core::{
    format::{Lookahead, cbor},
    objects::{MAX_OBJECT_BYTES, Object},
};
use memchr::memmem;

use super::entry::{Content, FilePosition};

/// The prefix of every content type, which is at offset 9 of an object.
const CONTENT_TYPE_PREFIX: &[u8] = b"application/cedulon-";
const MAGIC_BYTES: usize = 9 + CONTENT_TYPE_PREFIX.len();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SequenceEncoding {
    Binary,
    Hex,
}

impl SequenceEncoding {
    /// Detects the encoding of a file that begins with `head`, even if its first object is corrupt.
    pub(super) fn detect(head: &[u8]) -> Option<Self> {
        let digits = head.iter().filter(|byte| !byte.is_ascii_whitespace());
        if Self::Binary.is_books_prefix(head) {
            return Some(Self::Binary);
        }
        let first = digits.clone().take(32);
        let mostly_hex = first.filter(|b| b.is_ascii_hexdigit()).count() >= 30;
        (mostly_hex && Self::Hex.is_books_prefix(&digits.copied().collect::<Vec<_>>()))
            .then_some(Self::Hex)
    }

    fn is_books_prefix(self, head: &[u8]) -> bool {
        let first = self.decode(head, MAGIC_BYTES + 4);
        let has_content_type =
            memmem::find(&first, CONTENT_TYPE_PREFIX).is_some_and(|offset| offset >= 8);
        match *first {
            // Tag 18 with more than three headers is a SCITT statement, which may contain an
            // object.
            [0xd2, ..] => self.starts_object(&head[self.width()..]),
            [0x84, ..] if has_content_type => true,
            _ if has_content_type && !first.is_ascii() => true,
            [0x84, ..] => self.find_next_object(head).is_some(),
            _ => self == Self::Hex && self.find_next_object(head).is_some(),
        }
    }

    /// Returns the number of input bytes per decoded byte.
    fn width(self) -> usize {
        match self {
            Self::Binary => 1,
            Self::Hex => 2,
        }
    }

    /// Decodes up to `len` bytes from the start of `input`, stopping at the first invalid hex
    /// digit.
    fn decode(self, input: &[u8], len: usize) -> Cow<'_, [u8]> {
        let input = &input[..input.len().min(len * self.width())];
        if self == Self::Binary {
            return input.into();
        }
        let digits = input.iter().take_while(|b| b.is_ascii_hexdigit()).count();
        let bytes = const_hex::decode(&input[..digits & !1]);
        bytes.unwrap_or_default().into()
    }

    fn starts_object(self, input: &[u8]) -> bool {
        let magic = self.decode(input, MAGIC_BYTES);
        matches!(&*magic, [0x84, 0x58, _, 0xa3, 0x01, 0x32, 0x03, 0x78, _, rest @ ..] if rest == CONTENT_TYPE_PREFIX)
    }

    /// Returns the offset of the first object that begins after the start of `input`.
    fn find_next_object(self, input: &[u8]) -> Option<usize> {
        let opening: &[u8] = match self {
            Self::Binary => b"\x84\x58",
            Self::Hex => b"8458",
        };
        memmem::find_iter(input, opening)
            .find(|offset| *offset > 0 && self.starts_object(&input[*offset..]))
    }

    /// Returns the length of the first entry. Corruption may have changed a length field, so an
    /// invalid entry extends to the next object.
    fn measure_entry(self, input: &[u8]) -> Option<usize> {
        let measure_valid_object = |limit| {
            let bytes = self.decode(input, limit);
            // Measure only an array of four items, so that invalid input cannot make this
            // quadratic.
            let len = cbor::item_len(bytes.strip_prefix(&[0x84]).map(|_| &*bytes)?).ok()?;
            let rest = &input[len * self.width()..];
            let is_aligned =
                self.starts_object(input) && (rest.is_empty() || self.starts_object(rest));
            (is_aligned || Object::decode(&bytes[..len]).is_ok()).then_some(len * self.width())
        };
        measure_valid_object(768)
            .or_else(|| measure_valid_object(MAX_OBJECT_BYTES))
            .or_else(|| self.find_next_object(input))
    }
}

pub(super) struct Sequence<'a> {
    input: Lookahead<'a>,
    encoding: SequenceEncoding,
    object_count: u32,
}

impl<'a> Sequence<'a> {
    pub(super) fn new(input: Lookahead<'a>, encoding: SequenceEncoding) -> Self {
        let input = match encoding {
            SequenceEncoding::Binary => input,
            SequenceEncoding::Hex => Lookahead::new(WhitespaceFilter(input.into_reader())),
        };
        Self {
            input,
            encoding,
            object_count: 0,
        }
    }

    pub(super) fn next_entry(&mut self) -> io::Result<Option<(FilePosition, Content)>> {
        let (encoding, offset) = (self.encoding, self.input.offset());
        let magic = MAGIC_BYTES * encoding.width();
        let span = MAX_OBJECT_BYTES * encoding.width() + 2 * magic;
        let mut entry = None;
        // Invalid bytes of any length are one entry, which retains only their beginning.
        loop {
            let ahead = self.input.peek(span)?;
            let end = match entry {
                None => encoding.measure_entry(ahead),
                Some(_) => encoding.find_next_object(ahead),
            };
            let end = end.or((ahead.len() < span).then_some(ahead.len()));
            let consumed = self.input.advance(end.unwrap_or(span - magic));
            entry.get_or_insert_with(|| consumed.to_vec());
            if end.is_some() {
                break;
            }
        }
        self.object_count = self.object_count.saturating_add(1);
        let entry = entry.filter(|entry| !entry.is_empty());
        Ok(entry.map(|entry| match encoding {
            SequenceEncoding::Binary => (FilePosition::Byte(offset), Content::Cose(entry)),
            SequenceEncoding::Hex => (FilePosition::Object(self.object_count), Content::Hex(entry)),
        }))
    }
}

/// Removes whitespace, since hex may be wrapped, indented or one object per line.
struct WhitespaceFilter<R>(R);

impl<R: Read> Read for WhitespaceFilter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (len, mut output_len) = (self.0.read(buffer)?, 0);
            for offset in 0..len {
                buffer[output_len] = buffer[offset];
                output_len += usize::from(!buffer[offset].is_ascii_whitespace());
            }
            if output_len > 0 || len == 0 {
                return Ok(output_len);
            }
        }
    }
}
