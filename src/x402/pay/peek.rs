//! Reads JSON from the start of a response's body without consuming it.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use cedulon_x402::{
    artifacts::parse_unsigned_json,
    fetch::{
        StreamedResponse,
        http::{HeaderMap, Response, header::CONTENT_TYPE},
    },
};
use serde_json::Value;

/// The maximum number of bytes read from a body that contains payment terms or a job's status.
pub(super) const MAX_JSON_BYTES: u64 = 256 << 10;

/// Returns whether `headers` announce server-sent events.
pub(super) fn is_event_stream(headers: &HeaderMap) -> bool {
    (headers.get(CONTENT_TYPE)).is_some_and(|value| {
        (value.as_bytes().to_ascii_lowercase()).starts_with(b"text/event-stream")
    })
}

/// Returns whether `headers` announce one JSON document.
pub(super) fn is_json(headers: &HeaderMap) -> bool {
    let content_type = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    let media_type = content_type.unwrap_or_default().split(';').next();
    let media_type = media_type.unwrap_or_default().trim().to_ascii_lowercase();
    media_type == "application/json" || media_type.ends_with("+json")
}

/// Like [`peek_json`], but does not wait for the rest of a body that starts with no object, such as
/// a streamed array.
pub(super) fn peek_json_object(response: StreamedResponse) -> (StreamedResponse, Value) {
    peek_with(response, |body, prefix| {
        let first_byte = body.fill_buf()?.trim_ascii_start().first();
        if first_byte.is_some_and(|byte| *byte != b'{') {
            return Ok(Value::Null);
        }
        body.read_to_end(prefix)?;
        Ok(parse_unsigned_json(prefix))
    })
}

/// Returns `response` and its body's JSON, which is null if invalid or over [`MAX_JSON_BYTES`].
pub(super) fn peek_json(response: StreamedResponse) -> (StreamedResponse, Value) {
    peek_with(response, |body, prefix| {
        body.read_to_end(prefix)?;
        Ok(parse_unsigned_json(prefix))
    })
}

/// Returns `response` and the JSON of its first server-sent event that has data.
pub(super) fn peek_first_event(response: StreamedResponse) -> (StreamedResponse, Value) {
    peek_with(response, |body, prefix| {
        let mut data = Vec::new();
        loop {
            let line_start = prefix.len();
            let is_end = body.read_until(b'\n', prefix)? == 0;
            let line = prefix[line_start..].trim_ascii_end();
            data.extend_from_slice(line.strip_prefix(b"data:").unwrap_or_default());
            if is_end || line.is_empty() && !data.is_empty() {
                return Ok(parse_unsigned_json(&data));
            }
        }
    })
}

/// Calls `read_prefix`, which must append all that it reads from the body to its second argument.
fn peek_with(
    response: StreamedResponse,
    read_prefix: impl FnOnce(&mut dyn BufRead, &mut Vec<u8>) -> io::Result<Value>,
) -> (StreamedResponse, Value) {
    let (head, body) = response.into_parts();
    let (mut body, mut prefix) = (BufReader::new(body).take(MAX_JSON_BYTES), Vec::new());
    let (json, rest): (_, Box<dyn Read + Send>) = match read_prefix(&mut body, &mut prefix) {
        Ok(json) => (json, Box::new(body.into_inner())),
        Err(error) => (Value::Null, Box::new(FailingReader(error))),
    };
    let body = Box::new(Cursor::new(prefix).chain(rest));
    (Response::from_parts(head, body), json)
}

/// The remainder of a body whose read has failed.
struct FailingReader(io::Error);

impl Read for FailingReader {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::new(self.0.kind(), self.0.to_string()))
    }
}
