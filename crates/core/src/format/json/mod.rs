//! Unambiguous JSON parsing (I-JSON, RFC 7493) and canonical encoding (RFC 8785).

mod canonical;
mod stream;
mod strict;
mod versioned;

pub use canonical::{compare_member_names, encode_canonical, write_canonical};
use serde_json::Value;
pub use stream::{Fragment, Stream, StreamError};
pub use versioned::{VersionedError, parse_versioned};

/// The largest integer that every JSON parser represents exactly, 2^53 - 1.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// An error from parsing I-JSON.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct JsonError {
    /// The 1-based line number.
    pub line: u64,
    /// A description of the error.
    pub cause: String,
}

impl JsonError {
    /// Converts `error` from a fragment that starts at `first_line` of its file.
    fn from_fragment_error(first_line: u64, error: &serde_json::Error) -> Self {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map(|(cause, _)| cause);
        let prefix = if error.is_data() { "" } else { "not JSON: " };
        Self {
            line: first_line + (error.line() as u64).saturating_sub(1),
            cause: format!("{prefix}{}", cause.unwrap_or(&message)),
        }
    }
}

/// Parses UTF-8 `text` as I-JSON.
///
/// # Errors
///
/// Fails on invalid JSON, a duplicate member name at any depth, a lone surrogate, a non-finite
/// number, or more than 127 levels of nesting.
pub fn parse(text: impl AsRef<[u8]>) -> Result<Value, JsonError> {
    strict::parse(text.as_ref()).map_err(|error| JsonError::from_fragment_error(1, &error))
}

/// Returns `value` if it is an integer from 0 to [`MAX_SAFE_INTEGER`], in any JSON number notation.
pub fn as_safe_integer(value: &Value) -> Option<u64> {
    let is_integer = |number: &f64| number.fract() == 0.0;
    let is_in_range = |number: &f64| (0.0..=MAX_SAFE_INTEGER as f64).contains(number);
    let number = value.as_f64().filter(is_integer).filter(is_in_range)?;
    Some(number as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ambiguous_json_is_rejected() {
        let too_deep = "[".repeat(200) + &"]".repeat(200);
        for (text, line, cause) in [
            ("[{\"a\":1,\n\"\\u0061\":2}]", 2, "json-duplicate-key"),
            (r#""\ud800""#, 1, "hex escape"),
            ("1e999", 1, "out of range"),
            ("{} {}", 1, "trailing"),
            (&too_deep, 1, "recursion limit"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.line == line && error.cause.contains(cause), "{error}");
        }
    }

    #[test]
    fn canonical_encoding_follows_rfc_8785() {
        let value = parse(r#"{"\ufb33":1.0, "😀":[1e21,-0.0,9007199254740993], "\n":"\u001f/"}"#);
        assert_eq!(
            String::from_utf8(encode_canonical(&value.unwrap())).unwrap(),
            "{\"\\n\":\"\\u001f/\",\"😀\":[1e+21,0,9007199254740992],\"\u{fb33}\":1}"
        );
    }

    fn random_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let random_text = |rng: &mut fastrand::Rng| -> String {
            let max_char = ['\x7f', '\u{ffff}', char::MAX][rng.usize(..3)];
            (0..rng.u8(..4)).map(|_| rng.char(..=max_char)).collect()
        };
        match rng.u8(..if depth == 0 { 4 } else { 6 }) {
            0 => json!(rng.bool()),
            1 => json!(rng.i64(..) >> rng.u32(..64)),
            2 => json!(f64::from_bits(rng.u64(..))),
            3 => json!(random_text(rng)),
            4 => (0..3).map(|_| random_value(rng, depth - 1)).collect(),
            _ => (0..4)
                .map(|_| (random_text(rng), random_value(rng, depth - 1)))
                .collect(),
        }
    }

    #[test]
    fn canonical_encoding_matches_serde_json_canonicalizer() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let value = random_value(&mut rng, 3);
            let actual = encode_canonical(&parse(format!("{value:#}")).unwrap());
            assert_eq!(actual, serde_json_canonicalizer::to_vec(&value).unwrap());
        }
    }
}
