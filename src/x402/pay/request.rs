//! The HTTP request of a purchase, and the hash that identifies duplicates.

use std::{collections::BTreeMap, io, ops::Deref, sync::Arc};

use cedulon_core::format::Hash;
use cedulon_issuer::{Denial, Evidence, Reason, Units};
use cedulon_x402::fetch::{
    http::{HeaderMap, HeaderName, HeaderValue, Method, Request, header::CONTENT_TYPE},
    is_allowed_host,
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;
use sha2::{Digest, Sha256};
use url::Url;

use super::multipart::MultipartDigest;

/// The member of an attempt's evidence that contains [`SellerRequest::hash`].
pub(super) const REQUEST_HASH: &str = "requestHash";
const MAX_URL_BYTES: usize = 8192;
/// Only the gate pays, and only its HTTP client frames and routes a request.
const RESERVED_HEADERS: [&str; 14] = [
    "payment-signature",
    "x-payment",
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "expect",
    "accept-encoding",
    "keep-alive",
    "te",
    "trailer",
    "proxy-connection",
    "proxy-authorization",
];
/// A header whose name contains one of these words or word pairs carries a credential or a trace
/// id. It may differ in a retry, and does not select the content.
const VOLATILE_WORDS: &str = "authorization auth cookie jwt dpop apikey api-key access-key subscription-key \
    api-token access-token id-token session-token security-token csrf xsrf client-secret api-secret \
    idempotency trace-id traceid traceparent tracestate sentry-trace cloud-trace baggage b3 datadog \
    newrelic request-id requestid correlation-id invocation-id retry-count user-agent stainless \
    amz-sdk forwarded request-start";
/// Like `VOLATILE_WORDS`, but matched against the entire name without any `x-` prefix. Inside a
/// longer name these may select the content, as in `x-page-token` or `x-start-date`.
const VOLATILE_NAMES: &str = "token secret signature nonce date amz-date ms-date goog-date request-date \
    timestamp request-timestamp trace retry attempt timeout";
/// Headers that change with a multipart body's boundary.
const BOUNDARY_DEPENDENT_HEADERS: [&str; 6] = [
    "content-type",
    "content-digest",
    "content-md5",
    "digest",
    "repr-digest",
    "x-amz-content-sha256",
];

/// An agent's HTTP request, which the gate pays for if the seller requires it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Purchase {
    /// The URL to fetch.
    pub url: String,
    /// `GET` by default, or `POST` if there is a body.
    pub method: Option<String>,
    /// Headers for the seller. They are not stored.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The body for the seller. It is stored only in an approval request, with credentials
    /// redacted.
    pub body: Option<String>,
    /// The caller's name for this purchase. Repeating it gives the first result. Without one, an
    /// [identical](SellerRequest::hash) request is a retry until ten minutes after the first has ended.
    pub idempotency_key: Option<String>,
    /// The most that the caller will pay, in atomic units, whatever the policy allows.
    pub max_amount: Option<Units>,
    /// The name of the requesting tool.
    pub tool: Option<String>,
    /// The COSE bytes of a Trade Manifest, in hex.
    pub manifest: Option<String>,
    /// The agent that buys; by default, the gate's first. Never read from JSON.
    #[serde(skip)]
    pub agent: Option<String>,
    /// See [`Order::token_hash`](cedulon_issuer::Order::token_hash). Never read from JSON.
    #[serde(skip)]
    pub token_hash: Option<Hash>,
}

/// A well-formed request to a seller.
#[derive(Clone)]
pub struct SellerRequest {
    pub(super) url: Url,
    pub(super) method: Method,
    pub(super) headers: HeaderMap,
    pub(super) body: RequestBody,
    body_hash: Hash,
    multipart: Option<MultipartDigest>,
}

/// The body of a [`SellerRequest`]. Clones share its memory.
#[derive(Clone)]
pub struct RequestBody(pub(super) Arc<dyn AsRef<[u8]> + Send + Sync>);

impl Deref for RequestBody {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

struct HashWriter(Sha256);

impl io::Write for HashWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SellerRequest {
    /// Returns a request to forward, with any body. Hop-by-hop and payment headers are dropped.
    ///
    /// # Errors
    ///
    /// Returns `malformed-request` if `method` is `CONNECT`, or if `url` is invalid or contains
    /// credentials.
    pub fn new(
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<Self, Denial> {
        Self::from_parts(method, url, headers, RequestBody(Arc::new(body)))
    }

    pub(super) fn from_parts(
        method: Method,
        url: &str,
        mut headers: HeaderMap,
        body: RequestBody,
    ) -> Result<Self, Denial> {
        let url = Url::parse(url).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https") && url.as_str().len() <= MAX_URL_BYTES
        });
        let mut url = url.ok_or_else(|| {
            malformed_request("url must be an http or https URL of at most 8192 bytes")
        })?;
        url.set_fragment(None);
        if !url.username().is_empty() || url.password().is_some() {
            return Err(malformed_request(
                "the url is stored in the books, so put credentials in a header",
            ));
        }
        if method == Method::CONNECT {
            return Err(malformed_request("the method CONNECT is not forwarded"));
        }
        for name in RESERVED_HEADERS {
            headers.remove(name);
        }
        let content_type = (headers.get(CONTENT_TYPE)).and_then(|value| value.to_str().ok());
        Ok(Self {
            multipart: content_type.and_then(|value| MultipartDigest::new(value, &body)),
            body_hash: Hash::of(&body),
            url,
            method,
            headers,
            body,
        })
    }

    /// Returns the request's URL.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Returns the request that `purchase` describes. A JSON body gets a default `Content-Type`.
    ///
    /// # Errors
    ///
    /// Returns `malformed-request` if the method, the URL or a header is invalid or reserved.
    pub fn from_purchase(purchase: &Purchase) -> Result<Self, Denial> {
        let method = match (&purchase.method, &purchase.body) {
            (None, None) => Method::GET,
            (None, Some(_)) => Method::POST,
            (Some(name), _) => (name.to_uppercase().parse())
                .map_err(|_| malformed_request("method is not an HTTP method"))?,
        };
        let mut headers = HeaderMap::new();
        for (name, value) in &purchase.headers {
            let name = HeaderName::try_from(name)
                .map_err(|_| malformed_request("a header's name is not valid HTTP"))?;
            if RESERVED_HEADERS.contains(&name.as_str()) {
                return Err(malformed_request(&format!(
                    "the gate sets the header {name} itself"
                )));
            }
            let value = value.try_into().map_err(|_| {
                malformed_request(&format!("the header {name} has control characters"))
            })?;
            headers
                .try_append(name, value)
                .map_err(|_| malformed_request("there are too many headers"))?;
        }
        let body = purchase.body.clone().unwrap_or_default();
        if body.trim_start().starts_with(['{', '['])
            && serde_json::from_str::<IgnoredAny>(&body).is_ok()
        {
            let entry = headers.try_entry(CONTENT_TYPE).ok();
            let added = entry.and_then(|entry| {
                entry
                    .or_try_insert(HeaderValue::from_static("application/json"))
                    .ok()
            });
            added.ok_or_else(|| malformed_request("there are too many headers"))?;
        }
        Self::new(method, &purchase.url, headers, body.into())
    }

    /// Returns a hash that is equal for identical requests. It covers the method, the URL, the body
    /// and the headers that select the content. A multipart body is hashed by its parts, without
    /// its boundary.
    pub fn hash(&self) -> Hash {
        self.compute_hash(self.multipart.as_ref())
    }

    /// Returns the hash that books of format 2 may have for a multipart body, which covers the
    /// boundary. For any other body it equals [`Self::hash`].
    pub(super) fn compute_verbatim_hash(&self) -> Hash {
        self.compute_hash(None)
    }

    fn compute_hash(&self, multipart: Option<&MultipartDigest>) -> Hash {
        let mut headers: Vec<_> = (self.headers.iter())
            .filter(|(name, value)| selects_content(name.as_str(), value))
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
            .filter(|(name, _)| multipart.is_none() || !BOUNDARY_DEPENDENT_HEADERS.contains(name))
            .collect();
        headers.sort_by_key(|(name, _)| *name);
        let body = multipart.map_or(json!(self.body_hash), |multipart| {
            json!([multipart.content_type, multipart.parts_hash])
        });
        let parts = json!([self.method.as_str(), self.url.as_str(), headers, body]);
        Hash::of(parts.to_string().as_bytes())
    }

    /// Returns the hash in books of format 1, which covers no header.
    pub fn compute_format_1_hash(&self) -> Hash {
        let parts = (
            self.method.as_str(),
            self.url.as_str(),
            str::from_utf8(&self.body).ok(),
        );
        // The JSON is streamed, since escapes can make it six times the size of the body.
        let mut writer = HashWriter(Sha256::new());
        // Neither the writer nor the serialization of strings can fail.
        let _ = serde_json::to_writer(&mut writer, &parts);
        Hash(writer.0.finalize().into())
    }

    /// Returns whether `evidence` belongs to an attempt for an identical request.
    pub fn matches_evidence(&self, evidence: &Evidence) -> bool {
        let hash_functions = [
            Self::hash,
            Self::compute_verbatim_hash,
            Self::compute_format_1_hash,
        ];
        evidence.get(REQUEST_HASH).is_some_and(|stored_hash| {
            (hash_functions.iter()).any(|compute_hash| *stored_hash == json!(compute_hash(self)))
        })
    }

    pub(super) fn matches_any_host(&self, hosts: &[String]) -> bool {
        let (host, port) = self.host_and_port();
        is_allowed_host(host, port, hosts)
    }

    pub(super) fn host_and_port(&self) -> (&str, u16) {
        (
            self.url.host_str().unwrap_or_default(),
            self.url.port_or_known_default().unwrap_or_default(),
        )
    }

    /// Returns a `GET` of `location` with the same headers, or `None` if it has another origin.
    pub(super) fn build_follow_up(&self, location: &str) -> Option<Self> {
        let url = self
            .url
            .join(location)
            .ok()
            .filter(|url| url.origin() == self.url.origin())?;
        let mut headers = self.headers.clone();
        headers.remove(CONTENT_TYPE);
        headers.remove("content-encoding");
        Self::new(Method::GET, url.as_str(), headers, Vec::new()).ok()
    }

    /// Returns the HTTP request, with the header `payment` if given.
    pub(super) fn to_http(&self, payment: Option<(&str, &str)>) -> Option<Request<&[u8]>> {
        let mut request = Request::builder()
            .method(&self.method)
            .uri(self.url.as_str());
        request.headers_mut()?.clone_from(&self.headers);
        let request = payment.into_iter().fold(request, |request, (name, value)| {
            request.header(name, value)
        });
        request.body(&self.body[..]).ok()
    }
}

fn selects_content(name: &str, value: &HeaderValue) -> bool {
    let name = name.replace('_', "-");
    let (words, unprefixed_name) = (
        format!("-{name}-"),
        name.strip_prefix("x-").unwrap_or(&name),
    );
    let is_volatile = VOLATILE_NAMES
        .split(' ')
        .any(|volatile| volatile == unprefixed_name)
        || VOLATILE_WORDS
            .split(' ')
            .any(|word| words.contains(&format!("-{word}-")));
    // `Accept: */*` is equivalent to no `Accept` header.
    !(is_volatile || name == "accept" && value == "*/*")
}

fn malformed_request(detail: &str) -> Denial {
    Reason::MalformedRequest.with_detail(detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multipart_request_matches_the_hash_that_an_earlier_release_stored() {
        let (content_type, body) = ("multipart/mixed; boundary=b", "--b\r\n\r\none\r\n--b--");
        let request = SellerRequest::from_purchase(&Purchase {
            url: "https://seller.example/".into(),
            headers: [("content-type".into(), content_type.into())].into(),
            body: Some(body.into()),
            ..Purchase::default()
        });
        let (request, url) = (request.unwrap(), "https://seller.example/");
        let headers = [("content-type", content_type.as_bytes())];
        for preimage in [
            json!(["POST", url, body]),
            json!(["POST", url, headers, Hash::of(body.as_bytes())]),
        ] {
            let stored_hash = Hash::of(preimage.to_string().as_bytes());
            let evidence = Evidence::from_iter([(REQUEST_HASH.into(), json!(stored_hash))]);
            assert!(request.matches_evidence(&evidence), "{preimage}");
        }
    }

    #[test]
    fn the_hash_covers_only_headers_that_select_the_content() {
        let hash = |headers: &[(&str, &str)]| {
            let headers = headers
                .iter()
                .map(|&(name, value)| (name.into(), value.into()));
            let purchase = Purchase {
                url: "https://seller.example/".into(),
                headers: headers.collect(),
                ..Purchase::default()
            };
            SellerRequest::from_purchase(&purchase).unwrap().hash()
        };
        for name in
            "Accept Accept-Language Range Content-Type anthropic-version x-model x-page-token x-start-date"
                .split(' ')
        {
            assert_ne!(hash(&[(name, "a")]), hash(&[(name, "b")]), "{name}");
        }
        let volatile = "Authorization Cookie X-Api-Key X-Auth-Token Date X-Amz-Date traceparent X-B3-TraceId \
            sentry-trace X-Request-Id X-Correlation-ID User-Agent x-stainless-retry-count Idempotency-Key";
        for name in volatile.split_whitespace() {
            assert_eq!(hash(&[(name, "a")]), hash(&[]), "{name}");
        }
    }
}
