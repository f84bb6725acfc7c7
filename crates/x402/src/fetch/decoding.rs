//! Removes the content codings that ureq does not: Brotli, deflate, and lists of codings.

use std::io::{self, Cursor, Read};

use brotli_decompressor::Decompressor;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::{
    StreamedResponse,
    http::{
        HeaderMap, Method, Response, StatusCode,
        header::{CONTENT_ENCODING, CONTENT_LENGTH},
    },
};

/// Each decoder allocates a window of up to 16 MiB.
const MAX_CODING_COUNT: usize = 3;
const BROTLI_BUFFER_BYTES: usize = 16 << 10;
/// The first seven bits of a large-window Brotli stream, which RFC 7932 forbids. Its decoder would
/// allocate up to 1 GiB.
const BROTLI_LARGE_WINDOW: u8 = 0x11;
/// Headers that describe the encoded bytes.
const ENCODED_BODY_HEADERS: [&str; 6] = [
    "content-encoding",
    "content-length",
    "content-digest",
    "repr-digest",
    "digest",
    "content-md5",
];

type Body = Box<dyn Read + Send>;

#[derive(Clone, Copy)]
enum Coding {
    Gzip,
    Deflate,
    Brotli,
}

/// Decodes the body of `response` to a `method` request. A partial body or an unknown coding cannot
/// be decoded, so that response is returned unchanged, with its `Content-Encoding`.
pub(super) fn decode_response(method: &Method, response: StreamedResponse) -> StreamedResponse {
    let has_complete_body = method != Method::HEAD
        && !matches!(
            response.status(),
            StatusCode::NO_CONTENT | StatusCode::PARTIAL_CONTENT | StatusCode::NOT_MODIFIED
        )
        && (response.headers().get(CONTENT_LENGTH)).is_none_or(|length| length != "0");
    let codings = parse_codings(response.headers());
    let Some(codings) = codings.filter(|codings| has_complete_body && !codings.is_empty()) else {
        return response;
    };
    let (mut head, body) = response.into_parts();
    for name in ENCODED_BODY_HEADERS {
        head.headers.remove(name);
    }
    let body = codings.into_iter().rfold(body, |body, coding| {
        let pending_coding = Some(coding);
        Box::new(LazyDecoder {
            body,
            pending_coding,
        })
    });
    Response::from_parts(head, body)
}

/// Returns the codings in the order of their application, or `None` if they are unsupported.
fn parse_codings(headers: &HeaderMap) -> Option<Vec<Coding>> {
    let mut codings = Vec::new();
    for value in headers.get_all(CONTENT_ENCODING) {
        for name in value.to_str().ok()?.to_ascii_lowercase().split(',') {
            match name.trim() {
                "" | "identity" => {}
                "gzip" | "x-gzip" => codings.push(Coding::Gzip),
                "deflate" => codings.push(Coding::Deflate),
                "br" => codings.push(Coding::Brotli),
                _ => return None,
            }
        }
    }
    (codings.len() <= MAX_CODING_COUNT).then_some(codings)
}

/// Creates its decoder at the first read, so that a response's head does not wait for its body.
struct LazyDecoder {
    body: Body,
    pending_coding: Option<Coding>,
}

impl Read for LazyDecoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(coding) = self.pending_coding.take() {
            let encoded = std::mem::replace(&mut self.body, Box::new(io::empty()));
            self.body = create_decoder(coding, encoded)?;
        }
        self.body.read(buffer)
    }
}

fn create_decoder(coding: Coding, mut encoded: Body) -> io::Result<Body> {
    let mut prefix = Vec::new();
    encoded.by_ref().take(2).read_to_end(&mut prefix)?;
    let encoded = Cursor::new(prefix.clone()).chain(encoded);
    Ok(match (coding, &prefix[..]) {
        (_, []) => Box::new(io::empty()),
        (Coding::Gzip, _) => Box::new(MultiGzDecoder::new(encoded)),
        (Coding::Deflate, &[method, flags]) if is_zlib_header(method, flags) => {
            Box::new(ZlibDecoder::new(encoded))
        }
        // Some servers omit the zlib wrapper (RFC 9110, section 8.4.1.2).
        (Coding::Deflate, _) => Box::new(DeflateDecoder::new(encoded)),
        (Coding::Brotli, [first, ..]) if first & 0x7f == BROTLI_LARGE_WINDOW => {
            let message = "the Brotli stream's window size is invalid under RFC 7932";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        (Coding::Brotli, _) => Box::new(Decompressor::new(encoded, BROTLI_BUFFER_BYTES)),
    })
}

/// Checks the compression method and the header checksum of RFC 1950.
fn is_zlib_header(method: u8, flags: u8) -> bool {
    method & 0x0f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31)
}

#[cfg(test)]
mod tests {
    use flate2::{
        Compression,
        read::{DeflateEncoder, GzEncoder, ZlibEncoder},
    };

    use super::*;

    const TEXT: &[u8] = b"high tide high tide high tide";

    fn read_bytes(mut reader: impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map(|_| bytes)
    }

    /// Returns a Brotli stream with one uncompressed meta-block.
    fn encode_brotli(bytes: &[u8]) -> Vec<u8> {
        let header = ((bytes.len() as u32 - 1) << 4) | (1 << 20);
        [&header.to_le_bytes()[..3], bytes, &[3]].concat()
    }

    fn encode_samples() -> [(&'static str, Vec<u8>); 4] {
        let level = Compression::default();
        let gzip = read_bytes(GzEncoder::new(TEXT, level)).unwrap();
        [
            ("br", encode_brotli(TEXT)),
            (
                "Deflate",
                read_bytes(ZlibEncoder::new(TEXT, level)).unwrap(),
            ),
            (
                "deflate",
                read_bytes(DeflateEncoder::new(TEXT, level)).unwrap(),
            ),
            ("gzip, identity, br", encode_brotli(&gzip)),
        ]
    }

    fn decode_body(status: u16, coding: &str, body: &[u8]) -> StreamedResponse {
        let response = Response::builder()
            .status(status)
            .header(CONTENT_ENCODING, coding)
            .header(CONTENT_LENGTH, body.len())
            .header("content-digest", "sha-256=::")
            .body(Box::new(Cursor::new(body.to_vec())) as Body);
        decode_response(&Method::GET, response.unwrap())
    }

    #[test]
    fn supported_codings_are_removed_with_their_headers() {
        for (coding, encoded) in encode_samples() {
            let response = decode_body(200, coding, &encoded);
            assert!(response.headers().is_empty(), "{coding}");
            assert_eq!(read_bytes(response.into_body()).unwrap(), TEXT, "{coding}");
        }
    }

    #[test]
    fn a_truncated_stream_is_an_error() {
        for (coding, encoded) in encode_samples() {
            let response = decode_body(200, coding, &encoded[..encoded.len() / 2]);
            assert!(read_bytes(response.into_body()).is_err(), "{coding}");
        }
    }

    #[test]
    fn a_large_window_brotli_stream_is_rejected() {
        let error = read_bytes(decode_body(200, "br", &[0x11, 0x1e, 0]).into_body()).unwrap_err();
        assert!(error.to_string().contains("window size"), "{error}");
    }

    #[test]
    fn an_undecodable_body_retains_its_content_encoding() {
        for (status, coding) in [(206, "br"), (200, "zstd"), (200, "br, br, br, br")] {
            let response = decode_body(status, coding, TEXT);
            assert_eq!(response.headers()[CONTENT_ENCODING], coding);
            assert_eq!(read_bytes(response.into_body()).unwrap(), TEXT);
        }
    }
}
