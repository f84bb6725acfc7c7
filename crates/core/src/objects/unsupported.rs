//! Recognizes Cedulon formats that this release does not read, so that they are not reported as
//! corruption.

use super::{
    Checkpoint, Claims, Countersignature, DecisionToken, Manifest, Object, PresentedError,
    SpendReceipt,
};
use crate::format::{
    cbor,
    cbor::{DecodeMode, Fields},
    cose::{Sign1, label},
};

const SUPPORTED_CONTENT_TYPES: [&str; 5] = [
    SpendReceipt::CONTENT_TYPE,
    Checkpoint::CONTENT_TYPE,
    Manifest::CONTENT_TYPE,
    DecisionToken::CONTENT_TYPE,
    Countersignature::CONTENT_TYPE,
];
/// The COSE header `typ`, from RFC 9596.
const TYPE_LABEL: i64 = 16;
const ML_DSA_ALGORITHMS: std::ops::RangeInclusive<i64> = -50..=-48;
const SHA512_HEX_LENGTH: usize = 128;

impl Object {
    /// [`Self::decode`], which returns [`PresentedError::Unsupported`] for a later Cedulon format.
    pub fn decode_supported(bytes: &[u8]) -> Result<Self, PresentedError> {
        match Self::decode(bytes) {
            Ok(object) if object.has_sha512_link() => Err(PresentedError::Unsupported(
                "the object links to others by SHA-512, and only SHA-256 is read".into(),
            )),
            Ok(object) => Ok(object),
            Err(error) => Err(describe_unsupported_header(bytes)
                .map_or(error.into(), PresentedError::Unsupported)),
        }
    }

    fn has_sha512_link(&self) -> bool {
        let is_sha512 = |link: &Option<String>| {
            link.as_ref().is_some_and(|hash| {
                hash.len() == SHA512_HEX_LENGTH && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
            })
        };
        match self {
            Self::Receipt(signed) => is_sha512(&signed.claims().prev_receipt_hash),
            Self::Checkpoint(signed) => {
                let claims = signed.claims();
                is_sha512(&claims.chain_head_hash) || is_sha512(&claims.prev_checkpoint_hash)
            }
            _ => false,
        }
    }
}

fn describe_unsupported_header(bytes: &[u8]) -> Option<String> {
    let message = Sign1::parse(bytes, DecodeMode::Lenient).ok()?;
    let protected = cbor::decode(message.protected, DecodeMode::Lenient).ok()?;
    let header = Fields::from_value(&protected, "the protected header").ok()?;
    let content_type = header.get(label::CONTENT_TYPE).or(header.get(TYPE_LABEL));
    let content_type = content_type?.as_text()?;
    if !content_type.starts_with("application/cedulon-") {
        return None;
    }
    if !SUPPORTED_CONTENT_TYPES.contains(&content_type) {
        return Some(format!("the content type {content_type:?} is not read"));
    }
    let algorithm = header.get(label::ALG)?.as_int()?;
    (ML_DSA_ALGORITHMS.contains(&algorithm))
        .then(|| format!("the object is signed with ML-DSA (alg {algorithm}) instead of Ed25519"))
}
