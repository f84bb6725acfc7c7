//! Signatures over a statement's SHA-256, for a witness whose key signs only short messages.

use super::content_type;
use crate::format::{
    Hash, cbor,
    cbor::{DecodeMode, Fields, Value},
    cose,
    cose::label,
};

/// The private-use `alg` of a prehashed statement.
pub(super) const PREHASH_ALGORITHM: i64 = -71040;
/// The longest `Sig_structure` that a signer with a message limit signs directly.
pub(super) const MAX_DIRECT_MESSAGE_BYTES: usize = 1024;
/// The content types that may be prehashed, which only the witness writes. A specification fixes
/// the format of any other statement.
pub(super) const PREHASH_CONTENT_TYPES: [&str; 4] = [
    content_type::POLICY,
    content_type::EVIDENCE,
    content_type::CERTIFICATES,
    content_type::HISTORY,
];
const CONTEXT: &str = "cedulon-prehash/1";

/// Returns whether the protected `header` has [`PREHASH_ALGORITHM`] and a content type that permits it.
pub(super) fn is_prehash_header(header: Fields<'_, '_>) -> bool {
    header.get(label::ALG).and_then(Value::as_int) == Some(PREHASH_ALGORITHM)
        && (header.get(label::CONTENT_TYPE).and_then(Value::as_text))
            .is_some_and(|name| PREHASH_CONTENT_TYPES.contains(&name))
}

/// Returns the message that a prehashed statement's signature covers.
pub(super) fn encode_prehash_message(protected: &[u8], payload: &[u8]) -> Vec<u8> {
    let digest = Hash::of(&cose::encode_sig_structure(protected, payload));
    Value::Array(vec![CONTEXT.into(), (&digest).into()]).encode()
}

/// Returns the message that the signature covers, whether or not the statement is prehashed.
pub(in crate::scitt) fn encode_signed_message(protected: &[u8], payload: &[u8]) -> Vec<u8> {
    let is_prehashed = cbor::decode(protected, DecodeMode::Lenient)
        .is_ok_and(|header| Fields::from_value(&header, "").is_ok_and(is_prehash_header));
    match is_prehashed {
        true => encode_prehash_message(protected, payload),
        false => cose::encode_sig_structure(protected, payload),
    }
}
