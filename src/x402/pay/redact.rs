//! Keeps the secrets in a URL's query out of the books.
//!
//! Sellers echo the URL in their 402s, offers and receipts, so all evidence passes through here.

use std::{collections::BTreeMap, ops::Range};

use aho_corasick::AhoCorasick;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::evidence_limits::TERM_MEMBERS;

const REDACTED: &str = "REDACTED";
/// A value of this length could be a key, whatever its parameter is called.
const LONG_VALUE_BYTES: usize = 12;
const SECRET_NAMES: [&str; 9] = [
    "key",
    "token",
    "secret",
    "auth",
    "pass",
    "pwd",
    "sig",
    "credential",
    "code",
];

/// Replaces the secrets of one URL.
pub(super) struct Redactor {
    /// `None` if it could not be built, in which case all text is redacted.
    matcher: Option<AhoCorasick>,
    /// For each pattern, the length of its `name=` prefix, which is retained.
    prefix_lengths: Vec<usize>,
    /// Values of the accepted terms. A string that equals one is retained.
    public_terms: Vec<String>,
}

impl Redactor {
    /// `terms` is the accepted entry of `accepts`, which must stay readable.
    pub(super) fn for_url(url: &Url, terms: &Value) -> Self {
        let members = TERM_MEMBERS.map(|name| &terms[name]);
        let extra = ["name", "version", "paymentFlow", "assetTransferMethod"]
            .map(|name| &terms["extra"][name]);
        let public_terms: Vec<_> = members
            .iter()
            .chain(&extra)
            .filter_map(|member| Some(member.as_str()?.to_owned()))
            .collect();
        let mut patterns = BTreeMap::new();
        for pair in url.query().unwrap_or_default().split('&') {
            let (name, value) = pair.split_once('=').unwrap_or(("", pair));
            let is_named_secret = SECRET_NAMES
                .iter()
                .any(|word| name.to_lowercase().contains(word));
            if value.is_empty() || !is_named_secret && value.len() < LONG_VALUE_BYTES {
                continue;
            }
            // A seller may decode the value, or encode it again.
            let decoded: String = form_urlencoded::parse(format!("={value}").as_bytes())
                .map(|(_, value)| value)
                .collect();
            let encoded = form_urlencoded::byte_serialize(decoded.as_bytes()).collect();
            // A short value or an address may also occur in the terms, where it must stay.
            let only_after_name = value.len() < LONG_VALUE_BYTES
                || is_address(value)
                || public_terms.iter().any(|term| term.contains(&decoded));
            let prefix = &pair[..if only_after_name {
                pair.len() - value.len()
            } else {
                0
            }];
            for encoding in [value.to_owned(), decoded, encoded] {
                patterns.insert(format!("{prefix}{encoding}"), prefix.len());
            }
        }
        Self {
            matcher: AhoCorasick::new(patterns.keys()).ok(),
            prefix_lengths: patterns.into_values().collect(),
            public_terms,
        }
    }

    /// Redacts every string in `json`. A JWS that contains a secret is replaced entirely.
    pub(super) fn redact(&self, json: &mut Value) {
        match json {
            _ if self.prefix_lengths.is_empty() => {}
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact(item)),
            Value::Object(members) => members.values_mut().for_each(|member| self.redact(member)),
            Value::String(text) if !self.public_terms.contains(text) => {
                *text = match &self.matcher {
                    Some(matcher) if !is_in_jws(matcher, text) => {
                        self.replace_secrets(matcher, text)
                    }
                    _ => REDACTED.into(),
                };
            }
            _ => {}
        }
    }

    /// Searches only the original `text`, never a replacement, so the output's length is linear in
    /// the input's. Overlapping secrets share one replacement.
    fn replace_secrets(&self, matcher: &AhoCorasick, text: &str) -> String {
        let mut secrets: Vec<Range<usize>> = Vec::new();
        // Matches arrive in the order of their end offsets.
        for secret_match in matcher.find_overlapping_iter(text) {
            let mut start =
                secret_match.start() + self.prefix_lengths[secret_match.pattern().as_usize()];
            while let Some(previous) = secrets.pop_if(|previous| previous.end > start) {
                start = start.min(previous.start);
            }
            secrets.push(start..secret_match.end());
        }
        let (mut output, mut offset) = (String::new(), 0);
        for secret in secrets {
            output.extend([&text[offset..secret.start], REDACTED]);
            offset = secret.end;
        }
        output + &text[offset..]
    }
}

fn is_in_jws(matcher: &AhoCorasick, text: &str) -> bool {
    text.strip_prefix("ey")
        .and_then(|text| URL_SAFE_NO_PAD.decode(text.split('.').nth(1)?).ok())
        .is_some_and(|payload| matcher.is_match(&payload))
}

fn is_address(value: &str) -> bool {
    value.len() == 42 && value.starts_with("0x")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redact_text(query: &str, text: &str) -> Value {
        let url = format!("https://s.example/?{query}").parse().unwrap();
        let mut json = json!(text);
        Redactor::for_url(&url, &json!({"network": "eip155:84532"})).redact(&mut json);
        json
    }

    #[test]
    fn a_replacement_is_never_searched_again() {
        let query = ["key=R", "%52%45%44%41%43"].repeat(100).join("&");
        let expected = ["key=REDACTED", "REDACTED"].repeat(100).join("&");
        assert_eq!(redact_text(&query, &query), expected);
    }

    #[test]
    fn overlapping_secrets_leave_no_remainder() {
        let query = "key=1&key=123&a=abcdefghijkl&b=abcdefghijkl-SUFFIX&c=ghijkl-SUFFIX-end";
        let text = "key=123 abcdefghijkl-SUFFIX-end é";
        assert_eq!(redact_text(query, text), "key=REDACTED REDACTED é");
    }

    #[test]
    fn a_parameter_without_a_name_does_not_redact_the_terms() {
        assert_eq!(redact_text("eip155:84532", "eip155:84532"), "eip155:84532");
    }

    #[test]
    fn only_secret_parameters_are_redacted_in_every_encoding() {
        let address = format!("0x{}", "ab".repeat(20));
        let url = format!(
            "https://s.example/?city=Porto&key=1&k=a%2Fvery%2Flong%2Fkey&of={address}&net=eip155:84532"
        );
        let jws = format!("eyJ.{}.c2ln", URL_SAFE_NO_PAD.encode(&url));
        let mut json =
            json!([url, {"error": "bad a/very/long/key"}, jws, "1000", "eip155:84532", address]);
        Redactor::for_url(&url.parse().unwrap(), &json!({"network": "eip155:84532"}))
            .redact(&mut json);
        let redacted =
            "https://s.example/?city=Porto&key=REDACTED&k=REDACTED&of=REDACTED&net=REDACTED";
        assert_eq!(
            json,
            json!([redacted, {"error": "bad REDACTED"}, "REDACTED", "1000", "eip155:84532", address])
        );
    }
}
