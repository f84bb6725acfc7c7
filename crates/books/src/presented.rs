//! Rejects presented JSON in which an object would be silently skipped.

use cedulon_core::{
    format::json::{Fragment, JsonError},
    objects::Object,
};
use memchr::memmem;
use serde_json::Value;

/// The members of a bundle that contain objects. Other members, such as keys and periods, are
/// ignored.
pub(super) const LIST_MEMBERS: [&str; 6] = [
    "receipts",
    "checkpoints",
    "manifests",
    "manifest",
    "countersignatures",
    "tokens",
];
pub(super) const COSE_HEX: &[u8] = b"\"coseHex\"";
pub(super) const OBJECT_WITH_LIST_MESSAGE: &str =
    "an object has both a coseHex and a list such as receipts, so one of them would go unread";
const NESTED_OBJECT_MESSAGE: &str =
    "an object holds another in one of its members, where it would go unread";

/// Parses `fragment`, which must contain at most one presented object.
pub(super) fn parse_object(fragment: &Fragment) -> Result<Value, JsonError> {
    let value = fragment.parse()?;
    let contains_objects = |list: &&str| value[*list].is_array() || value[*list].is_object();
    let has_several = || memmem::find_iter(&fragment.text, COSE_HEX).nth(1).is_some();
    let cause = match value.get("coseHex").or(value.get("hybrid")) {
        Some(_) if LIST_MEMBERS.iter().any(contains_objects) => OBJECT_WITH_LIST_MESSAGE,
        Some(_) if has_several() && find_objects(&fragment.text).nth(1).is_some() => {
            NESTED_OBJECT_MESSAGE
        }
        _ => return Ok(value),
    };
    let (line, cause) = (fragment.line, cause.into());
    Err(JsonError { line, cause })
}

/// Returns the Cedulon objects that are presented anywhere in `text`.
pub(super) fn find_objects(text: &[u8]) -> impl Iterator<Item = Object> {
    memmem::find_iter(text, COSE_HEX).filter_map(|offset| {
        let mut rest = &text[offset..];
        consume_value::<String>(&mut rest, b':')?;
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<String>();
        Object::decode(&const_hex::decode(values.next()?.ok()?).ok()?).ok()
    })
}

/// Parses one JSON value followed by `punctuation`, and advances `rest` past both.
pub(super) fn consume_value<T: serde::de::DeserializeOwned>(
    rest: &mut &[u8],
    punctuation: u8,
) -> Option<T> {
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
    let value = values.next()?.ok()?;
    let after = rest[values.byte_offset()..].trim_ascii_start();
    *rest = after.strip_prefix(&[punctuation])?;
    Some(value)
}
