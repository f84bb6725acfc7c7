//! JSON that a seller writes and does not sign, in which encoding errors are tolerated.

use std::borrow::Cow;

use serde_json::Value;

use crate::artifacts::{Malformed, schema};

const REPLACEMENT_ESCAPE: &str = r"\ufffd";
const ESCAPE_LENGTH: usize = REPLACEMENT_ESCAPE.len();

/// Parses an x402 message. In a 402, a lone surrogate outside the signed offers becomes U+FFFD:
/// JavaScript produces one when it truncates a description inside an emoji.
pub fn parse_sellers_json(bytes: &[u8]) -> Result<Value, Malformed> {
    let text = decode_text(bytes);
    schema::parse_json(text.as_bytes()).or_else(|error| {
        let parse_with =
            |escape| schema::parse_json(replace_lone_surrogates(&text, escape).as_bytes());
        // The offers contain a lone surrogate if they depend on its replacement.
        const OFFERS: &str = "/extensions/offer-receipt";
        match (parse_with(REPLACEMENT_ESCAPE), parse_with(r"\u0020")) {
            (Ok(json), Ok(variant))
                if json["accepts"].is_array()
                    && json.pointer(OFFERS) == variant.pointer(OFFERS) =>
            {
                Ok(json)
            }
            _ => Err(error),
        }
    })
}

/// Parses JSON that contains nothing signed, such as a job's status. Returns null if it is invalid.
pub fn parse_unsigned_json(bytes: &[u8]) -> Value {
    let text = replace_lone_surrogates(&decode_text(bytes), REPLACEMENT_ESCAPE);
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

/// Decodes UTF-8, or else Latin-1, which JavaScript's `btoa` produces for text such as "café".
fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| encoding_rs::mem::decode_latin1(bytes), Cow::Borrowed)
}

/// Replaces each `\u` escape of an unpaired surrogate in the JSON `text` with `replacement`.
fn replace_lone_surrogates(text: &str, replacement: &str) -> String {
    let (mut output, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(offset) = rest.find('\\') {
        output.push_str(&rest[..offset]);
        rest = &rest[offset..];
        let next_unit = || parse_escape(rest.get(ESCAPE_LENGTH..)?);
        let (length, is_lone) = match parse_escape(rest) {
            Some(0xd800..0xdc00) if matches!(next_unit(), Some(0xdc00..0xe000)) => {
                (2 * ESCAPE_LENGTH, false)
            }
            Some(0xd800..0xe000) => (ESCAPE_LENGTH, true),
            _ if rest.starts_with(r"\\") => (2, false),
            _ => (1, false),
        };
        output.push_str(if is_lone {
            replacement
        } else {
            &rest[..length]
        });
        rest = &rest[length..];
    }
    output + rest
}

/// Returns the code unit of the `\u` escape at the start of `text`.
fn parse_escape(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix(r"\u")?.get(..4)?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_surrogate_in_a_402_is_replaced() {
        for (escaped, expected) in [
            (r"Surf \ud83c", "Surf \u{fffd}"),
            (r"\uDF0A\ud83c\ud83c\udf0aé", "\u{fffd}\u{fffd}🌊é"),
            (r"\\ud83c\\\ud83c\n", "\\ud83c\\\u{fffd}\n"),
        ] {
            let text = format!(r#"{{"accepts": [], "error": "{escaped}"}}"#);
            assert_eq!(
                parse_sellers_json(text.as_bytes()).unwrap()["error"],
                expected
            );
        }
    }

    #[test]
    fn a_lone_surrogate_in_signed_data_is_rejected() {
        for text in [
            r#"{"accepts": [], "extensions": {"offer-receipt": {"info": "\ud83c"}}}"#,
            r#"{"payload": {"issuer": "\ud83c"}, "signatures": []}"#,
        ] {
            assert!(parse_sellers_json(text.as_bytes()).is_err(), "{text}");
        }
    }
}
