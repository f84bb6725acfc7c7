use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

/// An error from decoding bytes as text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("not text: save the file as UTF-8")]
pub struct TextDecodeError;

/// Decodes `bytes` as UTF-8, or in the encoding of a byte-order mark, which is removed.
///
/// # Errors
///
/// Fails if `bytes` is invalid in that encoding.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, TextDecodeError> {
    match Encoding::decode(UTF_8, bytes) {
        (text, _, false) => Ok(text),
        _ => Err(TextDecodeError),
    }
}
