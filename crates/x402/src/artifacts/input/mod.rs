//! Extracts artifacts and terms from every supported file format.

mod artifact;
mod digests;
mod message;
mod parts;
mod response;
mod terms;
mod unsigned_json;

use std::io;

pub use artifact::Artifact;
use cedulon_core::format::json::{JsonError, StreamError};
pub use digests::AnchorInput;
pub use message::Message;
pub use message::decode_header;
#[cfg(feature = "http")]
pub(super) use parts::Part;
pub(super) use parts::Parts;
pub use terms::PaymentTerms;
pub use unsigned_json::parse_sellers_json;
pub use unsigned_json::parse_unsigned_json;

use super::Malformed;

/// A file that cannot be read as x402 messages.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A value, a line or a saved response is malformed.
    #[error("line {line}: {cause}")]
    Malformed {
        /// The line of the error, or the first line of the part that contains it.
        line: u64,
        /// The parse error.
        #[source]
        cause: Malformed,
    },
}

impl InputError {
    fn at_line(line: u64, cause: impl Into<Malformed>) -> Self {
        let cause = cause.into();
        Self::Malformed { line, cause }
    }
}

impl From<JsonError> for InputError {
    fn from(error: JsonError) -> Self {
        Self::at_line(error.line, Malformed::Json(error))
    }
}

impl From<StreamError> for InputError {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::Io(error) => error.into(),
            StreamError::Json(error) => error.into(),
        }
    }
}

impl Message {
    /// Returns all artifacts and terms in a saved file. The file may contain JSON (one value, an
    /// array, or JSON Lines); lines of header values, complete headers or compact JWSs; responses
    /// as `curl -i` saves them; or a stream of server-sent events.
    ///
    /// # Errors
    ///
    /// Returns [`InputError`] if `bytes` are empty or any part is malformed.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, InputError> {
        let mut combined = Self::default();
        for part in Parts::new(bytes)? {
            let message = part?.parse()?;
            combined.artifacts.extend(message.artifacts);
            combined.terms.extend(message.terms);
        }
        Ok(combined)
    }
}
