//! Formats the URL and the body of a purchase for its approver.
//!
//! The preview is stored with the approval request and posted in its alert, so credentials are
//! redacted by field name and by value format. All other values are retained, since they may be all
//! that distinguishes two purchases.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::LazyLock,
};

use cedulon_core::format::json;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::secrets::{FieldKind, classify_field, find_card_number, resembles_token};

const REDACTED: &str = "REDACTED";
const MAX_BODY_CHARS: usize = 8192;
/// The limit for one JSON string, form value or multipart part, so that it cannot displace the
/// others.
const MAX_VALUE_CHARS: usize = 1000;
const MAX_PARSED_BYTES: usize = 1 << 20;
const MAX_SCANNED_BYTES: usize = 8 * MAX_BODY_CHARS;

/// Returns `url` without the credentials in its query.
pub(super) fn format_url(url: &Url) -> String {
    match url.as_str().split_once('?') {
        Some((base, query)) => format!("{base}?{}", redact_query(query, usize::MAX)),
        None => url.to_string(),
    }
}

/// Returns `body` as text, without its credentials and truncated. Returns `None` if it is empty.
pub(super) fn format_body(body: &[u8], content_type: &str) -> Option<String> {
    if body.is_empty() {
        return None;
    }
    let content_type = content_type.to_ascii_lowercase();
    let parsed_bytes = Some(body).filter(|body| body.len() <= MAX_PARSED_BYTES);
    let text = if let Some(mut value) = parsed_bytes.and_then(|body| json::parse(body).ok()) {
        redact_json(FieldKind::Other, &mut value);
        value.to_string()
    } else if content_type.starts_with("multipart/") {
        redact_multipart(body)
    } else if content_type.starts_with("application/x-www-form-urlencoded")
        && let Some(form) = parsed_bytes.and_then(|body| str::from_utf8(body).ok())
        && !form.contains(['"', '<', '\n'])
    {
        redact_query(form, MAX_VALUE_CHARS)
    } else {
        redact_bytes(body)
    };
    Some(truncate_text(text, MAX_BODY_CHARS))
}

fn redact_query(query: &str, max_value_chars: usize) -> String {
    let redact_pair = |pair: &str| {
        let (name, raw_value) = pair.split_once('=').unwrap_or(("", pair));
        let value = decode_component(raw_value);
        let redacted = redact_field(classify_field(&decode_component(name)), &value);
        let encoded_value = match redacted == value {
            true => raw_value.into(),
            false => form_urlencoded::byte_serialize(redacted.as_bytes()).collect(),
        };
        // Base64 with padding and no name looks like a name with no value.
        let prefix = redact_text(&pair[..pair.len() - raw_value.len()], true);
        prefix + &truncate_text(encoded_value, max_value_chars)
    };
    Vec::from_iter(query.split('&').map(redact_pair)).join("&")
}

fn decode_component(component: &str) -> String {
    let pair = format!("={component}");
    form_urlencoded::parse(pair.as_bytes())
        .map(|(_, value)| value)
        .collect()
}

/// Redacts `value` in place. `kind` classifies the nearest member that contains `value`. The
/// members of a credential are credentials too, unless they are identifiers.
fn redact_json(kind: FieldKind, value: &mut Value) {
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Number(number) => {
            let digits = number.to_string();
            let redacted = redact_field(kind, &digits);
            if redacted != digits {
                *value = redacted.into();
            }
        }
        Value::String(text) => *text = truncate_text(redact_field(kind, text), MAX_VALUE_CHARS),
        Value::Array(items) => items.iter_mut().for_each(|item| redact_json(kind, item)),
        Value::Object(members) => {
            let is_credential = kind == FieldKind::Credential;
            for (name, mut member) in std::mem::take(members) {
                let member_kind = match classify_field(&name) {
                    FieldKind::Other if is_credential => kind,
                    own_kind => own_kind,
                };
                redact_json(member_kind, &mut member);
                members.insert(redact_text(&name, is_credential), member);
            }
        }
    }
}

/// Truncates each part separately, so that the fields after a file are shown.
fn redact_multipart(body: &[u8]) -> String {
    let mut lines = body.split_inclusive(|byte| *byte == b'\n');
    let first_line = lines.next().unwrap_or_default();
    let delimiter = first_line.trim_ascii_end();
    if !delimiter.starts_with(b"--") {
        return redact_bytes(body);
    }
    let (mut text, mut part_start, mut offset) =
        (String::new(), first_line.len(), first_line.len());
    for line in lines {
        if line.starts_with(delimiter) && text.len() < MAX_SCANNED_BYTES {
            text += &truncate_text(redact_bytes(&body[part_start..offset]), MAX_VALUE_CHARS);
            part_start = offset + line.len();
        }
        offset += line.len();
    }
    text + &redact_bytes(&body[part_start..])
}

fn redact_bytes(bytes: &[u8]) -> String {
    let scanned = &bytes[..bytes.len().min(MAX_SCANNED_BYTES)];
    let text = redact_field(FieldKind::Other, &String::from_utf8_lossy(scanned));
    match bytes.len() - scanned.len() {
        0 => text,
        omitted_count => format!(
            "{text}[{omitted_count} more bytes {}]",
            compute_fingerprint(bytes)
        ),
    }
}

fn redact_field(kind: FieldKind, value: &str) -> String {
    let has_url = value.contains("://");
    match kind {
        FieldKind::Credential if !value.is_empty() => format_placeholder(value),
        FieldKind::NumericIdentifier if !has_url => redact_text(value, false),
        _ => redact_text(
            &redact_card_numbers(value),
            kind != FieldKind::Identifier || has_url,
        ),
    }
}

fn redact_card_numbers(mut text: &str) -> String {
    let mut output = String::new();
    while let Some(range) = find_card_number(text) {
        output += &text[..range.start];
        output += &format_placeholder(&text[range.clone()]);
        text = &text[range.end..];
    }
    output + text
}

/// Removes the password in a URL, the value after a credential's name and, with `redacts_tokens`,
/// each word that resembles a token.
fn redact_text(text: &str, redacts_tokens: bool) -> String {
    let is_word_char = |character: char| character.is_alphanumeric() || "_-+".contains(character);
    let (mut output, mut rest, has_url) = (String::new(), text, text.contains("://"));
    while let Some(word_start) = rest.find(is_word_char) {
        let (separator, tail) = rest.split_at(word_start);
        let (word, tail) =
            tail.split_at(tail.find(|next| !is_word_char(next)).unwrap_or(tail.len()));
        output += separator;
        rest = tail;
        let precedes_host = rest.starts_with('@');
        if precedes_host && has_url && separator == ":"
            || redacts_tokens && (!precedes_host || separator == "://") && resembles_token(word)
        {
            output += &format_placeholder(word);
        } else {
            output += word;
        }
        if classify_field(word) == FieldKind::Credential {
            let value = rest.trim_start_matches(['"', '\'', ':', '=', '>', ' ', '\t', '\r', '\n']);
            let assignment = &rest[..rest.len() - value.len()];
            let value_length = value
                .find(['"', '&', '<', '\r', '\n'])
                .unwrap_or(value.len());
            // In a multipart body, an empty line is between a field's name and its value.
            if value_length > 0
                && (assignment.contains([':', '=', '>']) || assignment.starts_with("\"\r\n"))
            {
                output += assignment;
                output += &format_placeholder(&value[..value_length]);
                rest = &value[value_length..];
            }
        }
    }
    output + rest
}

fn format_placeholder(secret: &str) -> String {
    format!("{REDACTED}-{}", compute_fingerprint(secret))
}

/// Returns a short hash that distinguishes two redacted values. The hash key is random and never
/// stored, so the hash cannot confirm a guessed value.
fn compute_fingerprint(value: impl Hash) -> String {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    format!("{:06x}", HASHER.hash_one(value) >> 40)
}

fn truncate_text(text: String, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((index, _)) => format!(
            "{}[truncated {}]",
            &text[..index],
            compute_fingerprint(&text)
        ),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORM: &str = "application/x-www-form-urlencoded";

    #[test]
    fn long_query_values_that_are_not_credentials_are_shown() {
        let url = format!(
            "https://s.example/gift?to=alice.smith1990%40example.com&note=Happy+birthday+Alice\
             &passenger=Alexandra&iban=DE89370400440532013000&of=0x{}&at=2027-01-08T14:00&n=4915112345678",
            "ab".repeat(20)
        );
        assert_eq!(format_url(&url.parse().unwrap()), url);
    }

    #[test]
    fn credentials_are_removed_from_a_query() {
        for query in [
            "api_key=hunter2",
            "X-Amz-Signature=hunter2",
            "accessToken=hunter2",
            "api%5Fkey=hunter2",
            "code=hunter2",
            "appid=hunter2hunter2",
            "hunter2hunter2",
            "hunter2hunter2==",
            "to=https%3A%2F%2Fhook.example%2F%3Ftoken%3Dhunter2",
            "next=https://user:hunter2@hook.example/",
        ] {
            let preview = format_url(&format!("https://s.example/?{query}").parse().unwrap());
            assert!(
                !preview.contains("hunter2") && preview.contains(REDACTED),
                "{preview}"
            );
        }
    }

    #[test]
    fn a_body_shows_its_recipient_and_no_credential_in_each_format() {
        let padding = "x ".repeat(50_000);
        let multipart = format!(
            "--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\nhunter2 hunter2\r\n\
             --b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n{padding}\r\n\
             --b\r\nContent-Disposition: form-data; name=\"to\"\r\n\r\nbob@example.com\r\n--b--\r\n"
        );
        let padded =
            format!(r#"{{"a":"{padding}","auth":{{"user":"hunter2"}},"to":["bob@example.com"]}}"#);
        for (content_type, body) in [
            (
                "application/json",
                r#"{"to":"bob@example.com","card":{"apiKey":"hunter2"},"x":"sk-hunter2hunter2"}"#,
            ),
            (
                "application/json",
                r#"{"to":"bob@example.com","to":"other","secret":"hunter2"}"#,
            ),
            ("application/json", &padded),
            (FORM, "client_secret=hunter2&to=bob@example.com"),
            (
                FORM,
                r#"{'x': 1, "password": "hunter2", "to": "bob@example.com"}"#,
            ),
            (
                "text/xml",
                "<a><password>hunter2</password><to>bob@example.com</to></a>",
            ),
            ("multipart/form-data; boundary=b", &multipart),
        ] {
            let preview = format_body(body.as_bytes(), content_type).unwrap();
            assert!(
                preview.contains("bob@example.com") && !preview.contains("hunter2"),
                "{preview}"
            );
        }
    }

    #[test]
    fn different_tokens_have_different_placeholders() {
        let [first, second] =
            ["a1b2c3d4e5f6", "f6e5d4c3b2a1"].map(|id| redact_field(FieldKind::Other, id));
        assert!(first.starts_with(REDACTED) && first != second);
    }

    #[test]
    fn a_large_binary_body_is_truncated_and_marked() {
        let mut rng = fastrand::Rng::with_seed(1);
        let body = Vec::from_iter((0..2 << 20).map(|_| rng.u8(..)));
        let preview = format_body(&body, "image/png").unwrap();
        assert!(preview.contains("[truncated ") && preview.chars().count() < MAX_BODY_CHARS + 20);
    }
}
