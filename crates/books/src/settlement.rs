use cedulon_core::format::json;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// The largest row of an extract or an export.
pub(super) const MAX_ROW_BYTES: usize = 65_536;

/// One payment, as the rail recorded it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settlement {
    /// The rail's reference, which the receipt repeats. It is empty if the rail gives none, and an
    /// audit then matches the row with no receipt.
    #[serde(rename = "ref")]
    pub reference: String,
    /// Minor units, in decimal. A row that was read may contain any text here, which an audit
    /// reports.
    #[serde(deserialize_with = "any_amount")]
    pub amount: String,
    /// An ISO 4217 code or a token identifier.
    pub currency: String,
    /// The rail's time, in POSIX milliseconds.
    pub timestamp_ms: u64,
    /// The recipient, if the rail states one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub beneficiary: Option<String>,
}

/// An error in the shape of a JSON row. The message starts with the protocol's name for the error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ShapeError {
    /// This member is missing.
    #[error("renamed-settlement-{0}: a row must have `{0}`")]
    Missing(&'static str),
    /// This member is not a string.
    #[error("malformed-settlement-{0}: it must be text")]
    NotText(&'static str),
    /// The time is not an integer that JSON represents exactly.
    #[error("malformed-settlement-timestampMs: it must be a whole number from 0 to 2^53 - 1")]
    InvalidTime,
}

impl Settlement {
    /// Returns whether a row's `reference` identifies no payment: it is blank, or it is the
    /// placeholder that an earlier release signed into extracts.
    pub fn is_missing_ref(reference: &str) -> bool {
        let line =
            (reference.strip_prefix("line ")).and_then(|rest| rest.strip_suffix(", with no ref"));
        reference.trim().is_empty() || line.is_some_and(|line| line.parse::<u64>().is_ok())
    }

    /// The names of a row's members. All but the last are required.
    pub(super) const MEMBERS: [&str; 5] =
        ["ref", "amount", "currency", "timestampMs", "beneficiary"];

    /// Rejects a row that would not deserialize.
    pub(super) fn check_shape(row: &Value) -> Result<(), ShapeError> {
        Self::check_members(row.as_object().ok_or(ShapeError::Missing("ref"))?)?;
        json::as_safe_integer(&row["timestampMs"])
            .map(drop)
            .ok_or(ShapeError::InvalidTime)
    }

    /// Like [`Self::check_shape`], but does not check the type of `timestampMs`.
    pub(super) fn check_members(row: &Map<String, Value>) -> Result<(), ShapeError> {
        for name in &Self::MEMBERS[..4] {
            row.get(*name).ok_or(ShapeError::Missing(name))?;
        }
        let is_not_text = |name: &&str| row.get(*name).is_some_and(|text| !text.is_string());
        let not_text = ["ref", "currency", "beneficiary"]
            .into_iter()
            .find(is_not_text);
        not_text.map_or(Ok(()), |name| Err(ShapeError::NotText(name)))
    }
}

/// Deserializes any JSON value as text, so that the audit reports an invalid amount for its own
/// row.
fn any_amount<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        other => format!("{other} (not a JSON string)"),
    })
}
