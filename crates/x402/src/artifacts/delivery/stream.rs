//! Hashes of delivered content: a complete body, or a stream of server-sent events.

use std::{io, mem};

use cedulon_core::format::Hash;
use sha2::{Digest, Sha256};

use super::{ContentDigest, Framing};

/// The type of a stream's last event, which contains the receipt.
pub(crate) const TERMINAL_EVENT: &str = "x402-delivery-receipt";

/// A body with a longer event is not treated as an event stream, so that memory is bounded.
const MAX_EVENT_BYTES: usize = 16 << 20;

/// The running digest of a stream's frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamDigest {
    frame_count: u64,
    digest: Hash,
}

impl Default for StreamDigest {
    fn default() -> Self {
        Self {
            frame_count: 0,
            digest: Hash::of(b"x402-delivery-stream/1"),
        }
    }
}

impl StreamDigest {
    /// Adds one event's data, as the client will see it: with CR and CRLF as LF.
    pub fn add(&mut self, data: &str) {
        let frame = data.replace("\r\n", "\n").replace('\r', "\n");
        let length = (frame.len() as u64).to_be_bytes();
        self.digest = Hash::of_parts(&[&self.digest.0, &length, frame.as_bytes()]);
        self.frame_count += 1;
    }

    /// Returns the commitment to the frames added so far.
    pub fn content(&self) -> ContentDigest {
        ContentDigest::Stream {
            framing: Framing::Sse,
            frame_count: self.frame_count,
            digest: self.digest,
        }
    }
}

/// Incrementally computes the digests that a delivery receipt can sign for a body of any size.
#[derive(Debug, Clone, Default)]
pub struct BodyDigest {
    hasher: Sha256,
    events: EventStream,
}

impl BodyDigest {
    /// Returns the digest of an in-memory `body`.
    pub fn from_bytes(body: &[u8]) -> Self {
        let mut digest = Self::default();
        digest.update(body);
        digest
    }

    /// Adds the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.events.update(bytes);
    }

    /// Returns the SHA-256 of the bytes added so far.
    pub fn sha256(&self) -> Hash {
        Hash(self.hasher.clone().finalize().into())
    }

    /// Returns the body parsed as server-sent events, or `None` if one exceeds `MAX_EVENT_BYTES`.
    pub(crate) fn events(&self) -> Option<&EventStream> {
        (!self.events.is_oversized).then_some(&self.events)
    }
}

impl io::Write for BodyDigest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Parses server-sent events as an `EventSource` does.
#[derive(Debug, Clone, Default)]
pub(crate) struct EventStream {
    pub frames: StreamDigest,
    /// The terminal event's data.
    pub terminal: Option<String>,
    pub continues_after_terminal: bool,
    line: Vec<u8>,
    /// The current event's `data` lines, each followed by a line feed.
    data: Vec<u8>,
    is_terminal_event: bool,
    is_past_first_line: bool,
    is_after_cr: bool,
    is_oversized: bool,
}

impl EventStream {
    fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.is_oversized {
            if mem::take(&mut self.is_after_cr) {
                bytes = bytes.strip_prefix(b"\n").unwrap_or(bytes);
            }
            let end = memchr::memchr2(b'\r', b'\n', bytes);
            let (text, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            self.is_oversized = self.data.len() + self.line.len() + text.len() > MAX_EVENT_BYTES;
            if !self.is_oversized {
                self.line.extend_from_slice(text);
            }
            let Some((&line_end, rest)) = rest.split_first() else {
                return;
            };
            (self.is_after_cr, bytes) = (line_end == b'\r', rest);
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        let mut line = &self.line[..];
        if !mem::replace(&mut self.is_past_first_line, true) {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let (field, value) = (parts.next(), parts.next().unwrap_or_default());
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            Some(b"event") => self.is_terminal_event = value == TERMINAL_EVENT.as_bytes(),
            Some(b"data") => self.data.extend(value.iter().chain(b"\n")),
            _ if line.is_empty() => self.end_event(),
            _ => {}
        }
        self.line.clear();
    }

    fn end_event(&mut self) {
        let is_terminal = mem::take(&mut self.is_terminal_event);
        if self.data.pop().is_some() {
            let data = String::from_utf8_lossy(&self.data);
            match self.terminal {
                Some(_) => self.continues_after_terminal = true,
                None if is_terminal => self.terminal = Some(data.into_owned()),
                None => self.frames.add(&data),
            }
            self.data.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_match_event_source_dispatch() {
        let mut expected = StreamDigest::default();
        for frame in ["a\r\nb", "", " c"] {
            expected.add(frame);
        }
        let body = "\u{feff}data:a\nid: 1\ndata: b\n\n: comment\n\nevent: e\n\ndata\n\n\
            event: e\ndata:  c\n\ndata: unterminated\n";
        for line_end in ["\n", "\r", "\r\n"] {
            let body = body.replace('\n', line_end);
            for chunk_len in [1, 2, 7, body.len()] {
                let mut stream = EventStream::default();
                (body.as_bytes().chunks(chunk_len)).for_each(|chunk| stream.update(chunk));
                assert_eq!((stream.frames, stream.terminal), (expected, None));
            }
        }
    }
}
