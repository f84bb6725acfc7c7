use coset::iana::Algorithm as Iana;
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::{StatementError, require};
use crate::format::{
    cbor::{Fields, Value},
    cose,
    cose::label,
};

/// A statement whose payload is the digest of content that the witness never receives.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HashEnvelope {
    /// A SHA-256, SHA-384 or SHA-512 digest. The length identifies the algorithm.
    pub digest: Vec<u8>,
    /// The media type of the hashed content.
    pub media_type: Option<String>,
}

const DIGEST_BYTES: [(Iana, usize); 3] = [
    (Iana::SHA_256, 32),
    (Iana::SHA_384, 48),
    (Iana::SHA_512, 64),
];

impl HashEnvelope {
    /// Returns whether the digest matches `content`.
    pub fn matches_content(&self, content: &[u8]) -> bool {
        match self.digest.len() {
            32 => self.digest == Sha256::digest(content)[..],
            48 => self.digest == Sha384::digest(content)[..],
            _ => self.digest == Sha512::digest(content)[..],
        }
    }

    pub(super) fn parse(header: Fields<'_, '_>, payload: &[u8]) -> Result<Self, StatementError> {
        require(
            header.get(label::CONTENT_TYPE).is_none(),
            "a hash envelope has no header 3; its content type goes in 259",
        )?;
        let algorithm = header.get(label::PAYLOAD_HASH_ALG).and_then(Value::as_int);
        let is_valid_digest = DIGEST_BYTES
            .iter()
            .any(|&(supported, len)| algorithm == Some(supported as i64) && payload.len() == len);
        require(
            is_valid_digest,
            "header 258 must be -16, -43 or -44, and the payload a digest of that length",
        )?;
        header.get_optional(
            label::PAYLOAD_LOCATION,
            "header 260",
            "text",
            Value::as_text,
        )?;
        let media_type = header.get_optional(
            label::PREIMAGE_CONTENT_TYPE,
            "header 259",
            "text or a number",
            cose::parse_media_type,
        )?;
        Ok(Self {
            digest: payload.to_vec(),
            media_type: media_type.map(Into::into),
        })
    }

    /// Returns whether `subject` is the digest in hex, and the media type has no parameters.
    pub(super) fn is_plain(&self, subject: &str) -> bool {
        // RFC 6838's restricted-name.
        let is_name = |name: &str| {
            name.len() <= 127
                && name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"!#$&-^_.+".contains(&byte))
        };
        let is_bare = |media_type: &str| match media_type.split_once('/') {
            Some((kind, subtype)) => is_name(kind) && is_name(subtype),
            None => media_type.len() <= 5 && media_type.parse::<u16>().is_ok(),
        };
        subject == const_hex::encode(&self.digest) && self.media_type.as_deref().is_none_or(is_bare)
    }
}
