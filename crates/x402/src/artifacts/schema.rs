//! Reads JSON into the formats' types, and writes the canonical bytes that are hashed.

use cedulon_core::format::{
    KeyError, TextDecodeError, json,
    json::{JsonError, MAX_SAFE_INTEGER},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::evm::EvmError;

/// An artifact, message, key or key directory that violates its format.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// The input is not in any x402 format.
    #[error("not an x402 artifact, payment header or saved response")]
    NotX402,
    /// The input is not text.
    #[error(transparent)]
    NotText(#[from] TextDecodeError),
    /// The input is invalid or ambiguous JSON.
    #[error("{}", .0.cause)]
    Json(#[source] JsonError),
    /// A member is missing or has the wrong type.
    #[error(transparent)]
    Member(#[from] serde_path_to_error::Error<serde_json::Error>),
    /// The input is not base64.
    #[error(transparent)]
    Base64(#[from] base64::DecodeError),
    /// An address, a word or a signature is not well formed.
    #[error(transparent)]
    Evm(#[from] EvmError),
    /// A key cannot be used.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The input violates the rule that the message states.
    #[error("{0}")]
    Rule(String),
    /// The error is inside a named part, such as a header.
    #[error("{part}: {cause}")]
    Within {
        /// The part.
        part: String,
        /// The underlying error.
        #[source]
        cause: Box<Malformed>,
    },
}

impl Malformed {
    pub(super) fn new(rule: impl Into<String>) -> Self {
        Self::Rule(rule.into())
    }

    pub(super) fn with_context(self, part: impl Into<String>) -> Self {
        let (part, cause) = (part.into(), self.into());
        Self::Within { part, cause }
    }
}

pub(super) fn require(condition: bool, message: &str) -> Result<(), Malformed> {
    condition
        .then_some(())
        .ok_or_else(|| Malformed::new(message))
}

pub(super) fn parse_json(bytes: &[u8]) -> Result<Value, Malformed> {
    json::parse(bytes).map_err(Malformed::Json)
}

pub(super) fn deserialize_object<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, Malformed> {
    require(value.is_object(), "expected a JSON object")?;
    Ok(serde_path_to_error::deserialize(value)?)
}

/// Deserializes a type that serializes back to exactly `value`, so that both have the same hash.
pub(super) fn deserialize_exact<'a, T>(value: &'a Value) -> Result<T, Malformed>
where
    T: Deserialize<'a> + Serialize,
{
    let typed = deserialize_object(value)?;
    let round_trips = to_json(&typed) == *value;
    require(round_trips, "a member is not in its canonical encoding")?;
    require(
        has_only_safe_integers(value),
        "a number is not an integer below 2^53",
    )?;
    Ok(typed)
}

/// Converts `typed` to JSON. Cannot fail for this module's types, whose member names are all
/// strings.
pub(super) fn to_json(typed: &impl Serialize) -> Value {
    serde_json::to_value(typed).unwrap_or_default()
}

/// Returns the RFC 8785 serialization of `typed`.
pub(super) fn to_canonical_bytes(typed: &impl Serialize) -> Vec<u8> {
    json::encode_canonical(&to_json(typed))
}

/// Returns a new object with only the members of `object` that are in `names`.
pub(super) fn select_members(object: &Value, names: &[&str]) -> Value {
    let members = names.iter();
    members
        .filter_map(|&name| Some((name, object.get(name)?.clone())))
        .collect()
}

fn has_only_safe_integers(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_u64().is_some_and(|n| n <= MAX_SAFE_INTEGER),
        Value::Array(items) => items.iter().all(has_only_safe_integers),
        Value::Object(members) => members.values().all(has_only_safe_integers),
        _ => true,
    }
}
