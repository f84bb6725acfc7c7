//! Detects x402 artifacts in a file that is to be anchored, and computes their digests.

use std::borrow::Cow;

use cedulon_core::format::{Hash, decode_text};

use super::{InputError, Parts, parts::InputFormat, response::has_payment_header};
use crate::artifacts::{ArtifactKind, Malformed, delivery::TERMINAL_EVENT};

/// Sets of tokens. A JSON text that contains every token of one set is an x402 artifact or message.
const X402_TOKEN_SETS: [&[&str]; 9] = [
    &["\"x402Version\""],
    &["\"offer-receipt\""],
    &["\"delivery-receipt\""],
    &["\"decisionDerived\""],
    &["\"eip712\"", "\"resourceUrl\""],
    &["\"format\"", "\"jws\"", "\"eyJ"],
    &["\"resourceUrl\"", "\"payer\""],
    &["\"receiptId\"", "\"receiptUrl\"", "\"digest\""],
    &["\"sellerAddress\"", "\"buyerAddress\"", "\"assetType\""],
];

/// The base64 prefixes of payment headers: `{"x402Version` and `{"success"`.
const HEADER_PREFIXES: [&str; 2] = ["eyJ4NDAyVmVyc2lv", "eyJzdWNjZXNzI"];

/// A file to anchor, which may contain x402 artifacts.
#[derive(Debug)]
pub struct AnchorInput<'a>(Cow<'a, [u8]>);

impl<'a> AnchorInput<'a> {
    /// Returns `bytes` as an input, decoded to UTF-8 unless they are a saved response.
    ///
    /// # Errors
    ///
    /// Returns [`InputError`] if `bytes` are neither text nor a saved response.
    pub fn new(bytes: &'a [u8]) -> Result<Self, InputError> {
        if InputFormat::detect(bytes) == InputFormat::Responses {
            return Ok(Self(bytes.into()));
        }
        Ok(Self(
            match decode_text(bytes).map_err(|cause| InputError::at_line(1, cause))? {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            },
        ))
    }

    /// Returns the line, kind and [digest](super::Artifact::digest) of each artifact. The result is
    /// empty for a file that is not x402.
    ///
    /// # Errors
    ///
    /// Returns [`InputError`] if an x402 file is truncated or malformed anywhere.
    pub fn compute_digests(&self) -> Result<Vec<(u64, ArtifactKind, Hash)>, InputError> {
        let (mut digests, mut errors) = (Vec::new(), ParseErrors::default());
        for part in Parts::new(&self.0[..])? {
            let Ok(part) = part.map_err(|error| errors.add(error)) else {
                break;
            };
            let (line, message) = (
                part.fragment.line,
                part.parse().map_err(|error| errors.add(error)),
            );
            // The file is plain text, even if a later line quotes a header.
            if message.is_err() && digests.is_empty() && part.format == InputFormat::Line {
                break;
            }
            for artifact in message.unwrap_or_default().artifacts {
                let Some(kind) = artifact.kind else { continue };
                match artifact.digest() {
                    Ok(digest) => digests.push((line, kind, digest)),
                    Err(cause) => errors.add(InputError::at_line(
                        line,
                        cause.with_context(format!("not a well-formed {kind}")),
                    )),
                }
            }
        }
        match errors.first {
            Some(error) if !digests.is_empty() || (errors.is_corrupt && self.resembles_x402()) => {
                Err(error)
            }
            _ => Ok(digests),
        }
    }

    /// Returns `true` if the input appears to be x402, by member and header names only. A prefix of
    /// the file is sufficient.
    pub fn resembles_x402(&self) -> bool {
        let contains_text = |text: &&str| memchr::memmem::find(&self.0, text.as_bytes()).is_some();
        match InputFormat::detect(&self.0) {
            InputFormat::Json => X402_TOKEN_SETS
                .iter()
                .any(|names| names.iter().all(contains_text)),
            InputFormat::Responses => has_payment_header(&self.0),
            InputFormat::Events => contains_text(&TERMINAL_EVENT),
            InputFormat::Line => {
                let first = Parts::new(&self.0[..])
                    .ok()
                    .and_then(|mut parts| parts.next()?.ok());
                first.is_some_and(|part| {
                    let line = part.fragment.text.trim_ascii();
                    has_payment_header(line)
                        || HEADER_PREFIXES
                            .iter()
                            .any(|start| line.starts_with(start.as_bytes()))
                })
            }
        }
    }
}

#[derive(Default)]
struct ParseErrors {
    first: Option<InputError>,
    /// Whether any error is other than a well-formed value that is not x402.
    is_corrupt: bool,
}

impl ParseErrors {
    fn add(&mut self, error: InputError) {
        self.is_corrupt |= !matches!(
            error,
            InputError::Malformed {
                cause: Malformed::NotX402,
                ..
            }
        );
        self.first.get_or_insert(error);
    }
}
