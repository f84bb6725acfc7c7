use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// A buffered reader with arbitrary lookahead, for reading a file of any size in bounded memory.
pub struct Lookahead<'a> {
    source: Box<dyn Read + Send + 'a>,
    buffer: Vec<u8>,
    start: usize,
    offset: u64,
    is_eof: bool,
}

impl<'a> Lookahead<'a> {
    /// Creates a reader that passes the bytes of `source` through unchanged.
    pub fn new(source: impl Read + Send + 'a) -> Self {
        Self {
            source: Box::new(source),
            buffer: Vec::new(),
            start: 0,
            offset: 0,
            is_eof: false,
        }
    }

    /// Creates a reader that transcodes `source` to UTF-8 if it has a byte-order mark.
    pub fn with_bom_detection(source: impl Read + Send + 'a) -> Self {
        let mut decoder = DecodeReaderBytesBuilder::new();
        Self::new(decoder.utf8_passthru(true).strip_bom(true).build(source))
    }

    /// Returns the next `len` bytes without consuming them, or fewer at the end of the stream.
    pub fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        if !self.is_eof && self.buffer.len() - self.start < len {
            self.buffer.drain(..self.start);
            self.start = 0;
            let read_len = 2 * len.max(1 << 17);
            let mut limited_source = self.source.by_ref().take(read_len as u64);
            self.is_eof = limited_source.read_to_end(&mut self.buffer)? < read_len;
        }
        let buffered = &self.buffer[self.start..];
        Ok(&buffered[..len.min(buffered.len())])
    }

    /// Consumes and returns `len` bytes, which [`Self::peek`] must have buffered.
    pub fn advance(&mut self, len: usize) -> &[u8] {
        self.start += len;
        self.offset += len as u64;
        &self.buffer[self.start - len..self.start]
    }

    /// Returns the number of bytes consumed.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns a reader of the unconsumed bytes.
    pub fn into_reader(mut self) -> impl Read + Send + 'a {
        self.buffer.drain(..self.start);
        io::Cursor::new(self.buffer).chain(self.source)
    }
}
