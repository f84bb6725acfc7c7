use cedulon_core::format::Hash;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{
    denial::{Denial, Reason},
    units::Units,
};

/// A caller's payment request. It has no free text, so nothing in it can influence the policy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Order {
    /// The caller's identifier for this purchase. A retry with the same key returns the first
    /// result.
    pub idempotency_key: String,
    /// The amount, in minor units.
    pub amount: Units,
    /// An ISO 4217 code or a token identifier.
    pub currency: String,
    /// The payee.
    pub payee: String,
    /// The requesting tool.
    pub tool: Option<String>,
    /// The nonce, if the caller wants to choose it.
    pub nonce: Option<String>,
    /// The COSE bytes of a Trade Manifest, in hex.
    pub manifest: Option<String>,
    /// The spending agent; by default, the gate's first. Over HTTP, an agent's token identifies it,
    /// and only an adapter may set this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The [hash of the bearer token](super::Caller::token_hash) that made the request. If it is
    /// set, the order is denied unless it is the agent's current token. Never read from JSON.
    #[serde(skip)]
    pub token_hash: Option<Hash>,
    /// Additional input for [`Rail::prepare`](super::Rail::prepare). Never read from JSON.
    #[serde(skip)]
    pub rail_terms: Vec<u8>,
    /// The nonce of the latest attempt under `idempotency_key`, to request a new attempt under that
    /// key. Unless that attempt is still the latest and has ended, the order is an ordinary retry.
    /// Never read from JSON.
    #[serde(skip)]
    pub supersedes: Option<String>,
    /// Whether the policy's rules for the rail allow this payee, so that it need be neither
    /// listed nor approved. Never read from JSON.
    #[serde(skip)]
    pub payee_vouched: bool,
    /// The purchased resource, for display in an approval request. Never read from JSON.
    #[serde(skip)]
    pub goods: Option<PurchaseDetails>,
    /// Whether the rail already shows the payment, so that the attempt only records it. Never read
    /// from JSON.
    #[serde(skip)]
    pub already_paid: bool,
}

/// The resource that an [`Order`] buys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PurchaseDetails {
    /// The HTTP method of the request.
    pub method: String,
    /// The URL, without secrets.
    pub url: String,
    /// The request's body, with no credential in it, and truncated if it is long.
    pub body: Option<String>,
    /// The seller's description.
    pub description: Option<String>,
    /// Equal for identical requests, so that an approval for one buys no other.
    pub request_hash: Hash,
}

/// The six fields that a decision is bound to.
// The members are in the order of RFC 8785, which `hash` relies on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    /// The amount, in minor units.
    #[n(0)]
    pub amount: Units,
    /// The currency code.
    #[n(1)]
    pub currency: String,
    /// The hash of the Trade Manifest, if there is one.
    #[n(2)]
    pub manifest_hash: Option<Hash>,
    /// The attempt's identifier, unique among the issuer's attempts.
    #[n(3)]
    pub nonce: String,
    /// The payee.
    #[n(4)]
    pub payee: String,
    /// The requesting tool.
    #[n(5)]
    pub tool: Option<String>,
}

const MAX_TEXT_BYTES: usize = 512;
/// Fewer URL-safe characters cannot encode 128 bits.
const MIN_NONCE_BYTES: usize = 22;

impl Request {
    /// Returns the `requestHash`: SHA-256 of the canonical JSON of the six fields.
    pub fn hash(&self) -> Hash {
        Hash::of(&serde_json::to_vec(self).unwrap_or_default())
    }
}

pub(super) fn check_text(name: &str, text: &str) -> Result<(), Denial> {
    let is_valid = (1..=MAX_TEXT_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    Reason::MalformedRequest.deny_unless(is_valid, || {
        format!("{name} must be from 1 to {MAX_TEXT_BYTES} bytes, without control characters")
    })
}

pub(super) fn check_nonce(nonce: &str) -> Result<(), Denial> {
    Reason::NonceTooShort.deny_unless(
        nonce.len() >= MIN_NONCE_BYTES,
        || "a nonce needs 128 random bits, such as 32 hex digits; omit it to have one generated",
    )?;
    Reason::MalformedRequest.deny_unless(
        nonce.len() <= 128 && is_url_safe(nonce),
        || "a nonce is at most 128 letters, digits, hyphens and underscores",
    )
}

/// Returns whether `text` can be used unescaped in a URL path and in a file name.
pub(crate) fn is_url_safe(text: &str) -> bool {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    !text.is_empty() && text.bytes().all(is_safe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_request_hash_is_that_of_the_canonical_json() {
        let mut request = Request {
            amount: 1.into(),
            currency: "USD".into(),
            manifest_hash: None,
            nonce: "n0--------------".into(),
            payee: "payee".into(),
            tool: Some("spend".into()),
        };
        let preimage = r#"{"amount":"1","currency":"USD","manifestHash":null,"nonce":"n0--------------","payee":"payee","tool":"spend"}"#;
        assert_eq!(request.hash(), Hash::of(preimage.as_bytes()));

        request.payee = (0..0x300)
            .chain([0x2028, 0x1f600])
            .filter_map(char::from_u32)
            .collect();
        (request.tool, request.manifest_hash) = (None, Some(Hash::of(b"")));
        let canonical = cedulon_core::format::json::encode_canonical(&serde_json::json!(request));
        assert_eq!(request.hash(), Hash::of(&canonical));
    }
}
