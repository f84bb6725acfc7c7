//! The result of `POST /pay`, and the client methods that return it.

use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_issuer::{Attempt, BodyProgress, Content, ContentHead};
use serde::{Deserialize, Serialize};

/// The result of a [`Purchase`](super::Purchase).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PurchaseResult {
    /// The payment, or `None` if the seller required none.
    #[serde(flatten)]
    pub attempt: Option<Attempt>,
    /// Whether `content` is a complete response with a 2xx status.
    #[serde(default)]
    pub delivered: bool,
    /// Whether `attempt` belongs to a previous call, so that this call paid nothing.
    #[serde(default)]
    pub repeated: bool,
    /// The seller's response, with any status. `None` if none was received or it has expired.
    pub content: Option<PurchasedContent>,
}

/// A seller's response.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PurchasedContent {
    /// The HTTP status.
    pub status: u16,
    /// The `Content-Type`.
    pub content_type: Option<String>,
    /// The `Content-Encoding` that the body still has, because the gate cannot decode it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_encoding: Option<String>,
    /// Where a redirect points. The gate never follows one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// When the response head was received.
    pub received_ms: u64,
    /// The size of the decoded body.
    pub bytes: u64,
    /// Whether the body was truncated or is still being received.
    pub partial: bool,
    /// The id of the stored body, for `GET /content/{id}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The URL path of the stored body on the gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The body, if it is small enough to inline, and is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The body, if it is small enough to inline, and is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
}

impl PurchaseResult {
    pub(super) fn new(
        attempt: Option<Attempt>,
        content: Option<PurchasedContent>,
        repeated: bool,
    ) -> Self {
        let delivered = (content.as_ref())
            .is_some_and(|content| (200..300).contains(&content.status) && !content.partial);
        Self {
            attempt,
            delivered,
            repeated,
            content,
        }
    }
}

impl PurchasedContent {
    /// Describes the stored response `id`, with its body if that is at most `inline_bytes`.
    pub(super) fn from_stored(id: &str, content: &Content, inline_bytes: u64) -> Self {
        let extent = content.progress();
        let bytes = extent.bytes();
        let body = (bytes <= inline_bytes).then(|| content.read(0, bytes).ok());
        Self {
            id: Some(id.into()),
            url: Some(format!("/content/{id}")),
            ..Self::new(
                content.head(),
                body.flatten(),
                bytes,
                matches!(extent, BodyProgress::Complete(_)),
            )
        }
    }

    /// Describes a response that is not stored.
    pub(super) fn from_body(head: &ContentHead, body: Vec<u8>, is_complete: bool) -> Self {
        let bytes = body.len() as u64;
        Self::new(head, Some(body), bytes, is_complete)
    }

    fn new(head: &ContentHead, body: Option<Vec<u8>>, bytes: u64, is_complete: bool) -> Self {
        let (text, base64) = match body.map(String::from_utf8) {
            Some(Err(binary)) => (None, Some(STANDARD.encode(binary.as_bytes()))),
            text => (text.and_then(Result::ok), None),
        };
        Self {
            status: head.status,
            content_type: head.header("content-type").map(Into::into),
            content_encoding: head.header("content-encoding").map(Into::into),
            location: head.header("location").map(Into::into),
            received_ms: head.received_ms,
            bytes,
            partial: !is_complete,
            id: None,
            url: None,
            text,
            base64,
        }
    }

    /// Returns the body, if it is inlined.
    pub fn body(&self) -> Option<Vec<u8>> {
        let decoded = || STANDARD.decode(self.base64.as_ref()?).ok();
        self.text.clone().map(String::into_bytes).or_else(decoded)
    }
}
