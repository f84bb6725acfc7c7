//! Deserializers that the policy and the gate's settings share.

use cedulon_core::clock::parse_duration;
use serde::{Deserialize, Deserializer, de};

/// Deserializes a duration above zero, such as `"30s"`, as milliseconds.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let ms = String::deserialize(deserializer)
        .ok()
        .and_then(|text| parse_duration(&text));
    ms.filter(|ms| *ms > 0).ok_or_else(|| {
        de::Error::custom(
            r#"expected a duration above zero with its unit, such as "30s", "1h30m" or "7d""#,
        )
    })
}
