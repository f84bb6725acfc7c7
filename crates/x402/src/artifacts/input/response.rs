//! Parses HTTP messages: saved by `curl -i`, saved as JSON, or received directly.

use std::sync::Arc;

use serde_json::Value;

use super::{Artifact, Message, message::decode_token, terms, unsigned_json::parse_sellers_json};
use crate::artifacts::{
    ArtifactKind, Malformed,
    delivery::{BodyDigest, TERMINAL_EVENT},
    schema,
    schema::require,
};

const PAYMENT_HEADERS: [&str; 5] = [
    "payment-required",
    "payment-signature",
    "payment-response",
    "x-payment",
    "x-payment-response",
];

const MAX_402_BYTES: usize = 1 << 20;
const CONCATENATED_RESPONSES_ERROR: &str = "another response seems to follow a body whose end no Content-Length \
    marks; save each response in a file of its own";

type Header<'a> = (&'a str, &'a str);

impl Message {
    /// Adds a header value, or a complete header line.
    pub(super) fn add_line(&mut self, line: &str) -> Result<(), Malformed> {
        let value = parse_header(line).map_or(line, |(_, value)| value);
        self.add_value(decode_token(value)?, &Artifact::default())
    }

    /// Adds one or more concatenated responses.
    pub(super) fn add_saved_responses(&mut self, mut rest: &[u8]) -> Result<(), Malformed> {
        while !rest.is_empty() {
            let mut head = Vec::new();
            for line in rest.split_inclusive(|&byte| byte == b'\n') {
                rest = &rest[line.len()..];
                match line.trim_ascii() {
                    [] => break,
                    line if line.contains(&b'\r') => {
                        return Err(Malformed::new(
                            "a response's lines must end in CRLF or LF, not in CR",
                        ));
                    }
                    line => head.push(str::from_utf8(line).unwrap_or_default()),
                }
            }
            let status = head
                .first()
                .and_then(|line| line.split(' ').nth(1)?.parse().ok());
            let status =
                status.ok_or_else(|| Malformed::new("a response's status line has no status"))?;
            let headers: Vec<_> = head.into_iter().skip(1).filter_map(parse_header).collect();

            // A client may have decoded the body, so `Content-Length` is used only to locate the
            // next response.
            let length = find_header_values(&headers, "content-length")
                .next()
                .and_then(|length| length.parse().ok());
            let is_response_start = |offset: &usize| {
                let next = rest.get(*offset..).unwrap_or_default();
                is_status_line(next.trim_ascii_start())
            };
            let end = match status {
                200..300 => Some(length.unwrap_or(0)).filter(is_response_start),
                _ => find_status_line(rest),
            };
            let (body, next) = rest.split_at(end.unwrap_or(rest.len()));
            require(
                length == Some(body.len()) || !contains_paid_response(body),
                CONCATENATED_RESPONSES_ERROR,
            )?;
            let has_body = !body.is_empty() || length == Some(0);
            self.add_saved_response(Some(status), &headers, has_body.then_some(body))?;
            rest = next.trim_ascii_start();
        }
        Ok(())
    }

    /// Adds `{"status", "headers": {name: value}, "body"}`, or a request with `url` and `method`.
    pub(super) fn add_json_message(&mut self, message: &Value) -> Result<(), Malformed> {
        if let Some(url) = terms::read_bounded_string(&message["url"]) {
            let method = terms::read_bounded_string(&message["method"]);
            self.request = Some((url, method.map(|method| method.to_uppercase())));
        }
        let headers = message["headers"].as_object().into_iter().flatten();
        let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
        let status = message["status"]
            .as_u64()
            .and_then(|status| status.try_into().ok());
        let body = message["body"].as_str().map(str::as_bytes);
        self.add_saved_response(status, &headers.collect::<Vec<_>>(), body)
    }

    pub(super) fn add_saved_response(
        &mut self,
        status: Option<u16>,
        headers: &[Header<'_>],
        body: Option<&[u8]>,
    ) -> Result<(), Malformed> {
        self.add_response(status, headers, body.map(BodyDigest::from_bytes))?;
        // Version 1 has its terms in the body.
        let has_terms = status == Some(402)
            && find_header_values(headers, "payment-required")
                .next()
                .is_none();
        match body.filter(|body| has_terms && body.len() <= MAX_402_BYTES) {
            Some(body) => self.add_challenge(&parse_sellers_json(body).unwrap_or_default()),
            None => Ok(()),
        }
    }

    /// Adds the artifacts in a response's headers and in the terminal event of its body.
    pub(crate) fn add_response(
        &mut self,
        status: Option<u16>,
        headers: &[Header<'_>],
        body: Option<BodyDigest>,
    ) -> Result<(), Malformed> {
        let previous_count = self.artifacts.len();
        let mut context = Artifact {
            status,
            ..Artifact::default()
        };
        for name in PAYMENT_HEADERS {
            let mut values = find_header_values(headers, name);
            let Some(value) = values.next() else { continue };
            if values.next().is_some() {
                return Err(Malformed::new(format!("header {name} is repeated")));
            }
            let json = decode_token(value)
                .map_err(|cause| cause.with_context(format!("header {name}")))?;
            if name.ends_with("response") {
                context.settle = Some(Arc::new(json.clone()));
                self.add_settle_response(json, &context);
            } else {
                self.add_value(json, &context)?;
            }
        }
        let media_type = find_header_values(headers, "content-type").next();
        if media_type.is_none_or(|name| name.to_ascii_lowercase().starts_with("text/event-stream"))
            && let Some(terminal) = body
                .as_ref()
                .and_then(|body| body.events()?.terminal.as_ref())
        {
            let terminal = schema::parse_json(terminal.as_bytes())
                .map_err(|cause| cause.with_context(format!("the {TERMINAL_EVENT} event")))?;
            let receipt = terminal.get("receipt").unwrap_or(&terminal["reference"]);
            self.artifacts
                .push(context.with_content(ArtifactKind::DeliveryReceipt, receipt.clone()));
        }
        let body = body.map(Arc::new);
        for artifact in &mut self.artifacts[previous_count..] {
            artifact.body.clone_from(&body);
        }
        Ok(())
    }
}

/// Returns `false` for non-x402 headers and for the other lines that `curl -v` prints.
pub(super) fn may_contain_artifact(line: &str) -> bool {
    match parse_header(line) {
        Some((name, _)) => is_payment_header(name),
        None => !line.is_empty() && !line.starts_with(['<', '>', '*']),
    }
}

/// Returns `true` if any line of `text` is an x402 header.
pub(super) fn has_payment_header(text: &[u8]) -> bool {
    let lines = text.split(|&byte| byte == b'\n');
    let mut headers = lines.filter_map(|line| parse_header(str::from_utf8(line).ok()?));
    headers.any(|(name, _)| is_payment_header(name))
}

fn contains_paid_response(body: &[u8]) -> bool {
    find_status_line(body).is_some_and(|offset| has_payment_header(&body[offset..]))
}

fn find_status_line(text: &[u8]) -> Option<usize> {
    memchr::memmem::find_iter(text, b"HTTP/").find(|&offset| is_status_line(&text[offset..]))
}

fn parse_header(line: &str) -> Option<Header<'_>> {
    let (name, value) = line.split_once(':')?;
    // `curl -v` marks each header with its direction.
    let name = name.trim_start_matches(['<', '>', ' ']);
    let is_name = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_name.then_some((name, value.trim()))
}

fn is_status_line(text: &[u8]) -> bool {
    matches!(
        text.strip_prefix(b"HTTP/"),
        Some([b'1', b'.', _, b' ', b'1'..=b'5', ..] | [b'2' | b'3', b' ', b'1'..=b'5', ..])
    )
}

fn is_payment_header(name: &str) -> bool {
    PAYMENT_HEADERS
        .iter()
        .any(|known| known.eq_ignore_ascii_case(name))
}

fn find_header_values<'a>(
    headers: &[Header<'a>],
    header_name: &str,
) -> impl Iterator<Item = &'a str> {
    let matching = headers
        .iter()
        .filter(move |(name, _)| name.eq_ignore_ascii_case(header_name));
    matching.map(|&(_, value)| value)
}
