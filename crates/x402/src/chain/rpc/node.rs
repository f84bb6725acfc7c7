//! JSON-RPC over HTTP.

use std::{fmt, sync::Arc, time::Duration};

use backon::{BlockingRetryable, ExponentialBuilder};
use cedulon_client::net;
use serde::{Deserialize, de};
use serde_json::{Value, json, value::RawValue};
use ureq::{Agent, http::StatusCode};
use url::Url;

use super::RpcError;
use crate::{
    chain::{Event, Logs, LogsError, read::Quantity},
    evm::{Address, Network, Word, keccak},
};

/// A longer response is rejected, which makes a log query retry with fewer blocks.
const MAX_RESPONSE_BYTES: u64 = 12 << 20;
const MAX_MESSAGE_BYTES: usize = 300;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// Providers use one error code both for too many requests and for too large a one.
const RATE_LIMIT_PATTERNS: [&str; 6] = [
    "rate limit",
    "rate-limit",
    "request rate",
    "too many requests",
    "per second",
    "throughput",
];

/// JSON-RPC's code for a failure inside the server.
const INTERNAL_ERROR: i64 = -32603;
/// Providers also report an overloaded or lagging server under other codes.
const TRANSIENT_PATTERNS: [&str; 7] = [
    "internal",
    "try again",
    "try later",
    "timeout",
    "timed out",
    "unavailable",
    "header not found",
];

/// JSON-RPC's codes for unparsable JSON and an unknown method, and Ethereum's for a reverted call.
const PERMANENT_CODES: [i64; 3] = [-32700, -32601, 3];
/// JSON-RPC's codes for an invalid request and invalid parameters.
const INVALID_REQUEST_CODES: [i64; 2] = [-32600, -32602];
/// A reverted call, and state that the node has pruned.
const PERMANENT_PATTERNS: [&str; 6] = [
    "revert",
    "invalid opcode",
    "missing trie node",
    "pruned",
    "historical state",
    "archive",
];
/// A malformed response is most often from a URL that is not a node's, so it gets fewer retries.
const MAX_MALFORMED_RETRIES: usize = 3;

/// A blocking client for one node. The URL often contains an API key, so it is redacted from every
/// message, including those from the node.
#[derive(Clone)]
pub struct Node {
    agent: Agent,
    url: Url,
    max_retries: usize,
    max_retry_delay: Duration,
    pub(super) on_retry: Arc<dyn Fn(&RpcError) + Send + Sync>,
}

#[derive(Deserialize)]
struct RpcResponse {
    result: Option<Box<RawValue>>,
    error: Option<Value>,
}

impl Node {
    /// Returns a client for long jobs, which retries rate limits and outages for about two minutes.
    ///
    /// # Errors
    ///
    /// Returns [`RpcError::BadUrl`] if `url` is not an http or https URL.
    pub fn new(url: &str) -> Result<Self, RpcError> {
        Self::with_retry_policy(url, Duration::from_secs(30), 10, MAX_RETRY_DELAY)
    }

    /// Returns a client that fails within seconds, for interactive callers.
    pub fn with_short_timeouts(url: &str) -> Result<Self, RpcError> {
        Self::with_retry_policy(url, Duration::from_secs(3), 2, Duration::from_secs(1))
    }

    fn with_retry_policy(
        url: &str,
        timeout: Duration,
        max_retries: usize,
        max_retry_delay: Duration,
    ) -> Result<Self, RpcError> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(RpcError::BadUrl)?;
        Ok(Self {
            agent: net::build_agent(net::build_config(timeout).max_idle_connections_per_host(8)),
            url,
            max_retries,
            max_retry_delay,
            on_retry: Arc::new(|_| {}),
        })
    }

    /// Sets a function to call before each wait for an outage or a rate limit.
    pub fn on_retry(self, notify: impl Fn(&RpcError) + Send + Sync + 'static) -> Self {
        let on_retry = Arc::new(notify);
        Self { on_retry, ..self }
    }

    /// Returns the node's network.
    ///
    /// # Errors
    ///
    /// Returns [`RpcError`] if the request fails, or if `expected` is set and differs from the
    /// result.
    pub fn fetch_network(&self, expected: Option<Network>) -> Result<Network, RpcError> {
        let actual = Network(self.call::<Quantity>("eth_chainId", json!([]))?.0);
        match expected {
            Some(expected) if expected != actual => {
                Err(RpcError::OtherNetwork { actual, expected })
            }
            _ => Ok(actual),
        }
    }

    /// Calls a view function of `contract` at `block`. Returns `None` if no contract is deployed.
    pub fn call_view(
        &self,
        contract: Address,
        data: &str,
        block: &str,
    ) -> Result<Option<Word>, RpcError> {
        let call = json!([{"to": format!("{contract:#x}"), "data": data}, block]);
        self.retry(|| {
            let word: String = self.call_and_parse("eth_call", &call)?;
            let word = (word != "0x").then(|| word.parse()).transpose();
            word.map_err(|cause| self.malformed_error("eth_call", cause))
        })
    }

    /// Calls `method`, and retries unless the error is known to be permanent.
    pub fn call<T: de::DeserializeOwned>(
        &self,
        method: &'static str,
        params: Value,
    ) -> Result<T, RpcError> {
        self.retry(|| self.call_and_parse(method, &params))
    }

    pub(super) fn call_and_parse<T: de::DeserializeOwned>(
        &self,
        method: &'static str,
        params: &Value,
    ) -> Result<T, RpcError> {
        let result = self.call_once(method, params)?;
        serde_json::from_str(result.get()).map_err(|cause| self.malformed_error(method, cause))
    }

    /// Parses the events in a response that contains logs.
    pub fn parse_events(&self, json: &RawValue) -> Result<Vec<Event>, RpcError> {
        let mut logs = Logs::default();
        let events = logs
            .read(json.get().as_bytes())
            .and_then(|()| logs.events());
        Ok(events
            .map_err(|cause| self.malformed_logs_error(cause))?
            .collect())
    }

    /// Retries `attempt` with backoff, unless its error is known to be permanent.
    pub(super) fn retry<T>(
        &self,
        attempt: impl FnMut() -> Result<T, RpcError>,
    ) -> Result<T, RpcError> {
        self.retry_unless(|_| false, attempt)
    }

    /// Like [`Self::retry`], but also returns at once an error for which `is_handled` is true.
    pub(super) fn retry_unless<T>(
        &self,
        is_handled: impl Fn(&RpcError) -> bool,
        attempt: impl FnMut() -> Result<T, RpcError>,
    ) -> Result<T, RpcError> {
        let mut malformed_count = 0;
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(200))
            .with_max_delay(self.max_retry_delay)
            .with_max_times(self.max_retries);
        let requested_delay = |error: &RpcError| match error {
            RpcError::RateLimited { retry_after, .. } => retry_after.unwrap_or_default(),
            _ => Duration::ZERO,
        };
        attempt
            .retry(backoff)
            .sleep(std::thread::sleep)
            .when(|error| {
                malformed_count += usize::from(matches!(error, RpcError::Malformed { .. }));
                !error.is_permanent()
                    && !is_handled(error)
                    && malformed_count <= MAX_MALFORMED_RETRIES
            })
            .notify(|error, delay| {
                (self.on_retry)(error);
                std::thread::sleep(
                    requested_delay(error)
                        .min(self.max_retry_delay)
                        .saturating_sub(delay),
                );
            })
            .call()
    }

    pub(super) fn call_once(
        &self,
        method: &'static str,
        params: &Value,
    ) -> Result<Box<RawValue>, RpcError> {
        let request =
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        let unavailable = |cause: ureq::Error| RpcError::Unavailable(self.redact(cause));
        let post = self
            .agent
            .post(self.url.as_str())
            .content_type("application/json");
        let (head, body) = post.send(request).map_err(unavailable)?.into_parts();
        let body = body
            .into_with_config()
            .limit(MAX_RESPONSE_BYTES)
            .read_to_vec();
        // Providers send JSON-RPC errors with various HTTP statuses.
        let mut code = None;
        let error_text = match serde_json::from_slice(&body.map_err(unavailable)?) {
            Ok(RpcResponse {
                error: Some(error), ..
            }) => {
                code = error["code"].as_i64();
                error["message"]
                    .as_str()
                    .map_or_else(|| error.to_string(), str::to_owned)
            }
            Ok(RpcResponse { result, .. }) if head.status.is_success() => {
                return Ok(result.unwrap_or_else(|| RawValue::NULL.to_owned()));
            }
            Err(cause) if head.status.is_success() => {
                return Err(self.malformed_error(method, cause));
            }
            _ => format!("HTTP {}", head.status),
        };
        let is_transient = head.status.is_server_error() || code == Some(INTERNAL_ERROR);
        let (message, error_text) = (self.redact(&error_text), error_text.to_lowercase());
        Err(
            if head.status == 429
                || RATE_LIMIT_PATTERNS
                    .iter()
                    .any(|pattern| error_text.contains(pattern))
            {
                RpcError::RateLimited {
                    message,
                    retry_after: net::parse_retry_after(&head.headers),
                }
            } else if is_transient
                || TRANSIENT_PATTERNS
                    .iter()
                    .any(|pattern| error_text.contains(pattern))
            {
                RpcError::Unavailable(message)
            } else {
                RpcError::Rejected {
                    method,
                    message,
                    is_permanent: is_permanent_error(head.status, code, &error_text),
                }
            },
        )
    }

    /// Returns the error for a malformed response to `method`, with secrets redacted from `cause`.
    pub fn malformed_error(&self, method: &'static str, cause: impl ToString) -> RpcError {
        RpcError::Malformed {
            method,
            cause: self.redact(cause),
        }
    }

    pub(crate) fn malformed_logs_error(&self, cause: LogsError) -> RpcError {
        self.malformed_error("a request for logs", cause)
    }

    /// Returns `text`, truncated, with every URL segment that could be a key removed.
    fn redact(&self, text: impl ToString) -> String {
        let url = self.url.as_str();
        let segments = url.split(|character: char| !character.is_ascii_alphanumeric());
        let url_and_password = [url, self.url.password().unwrap_or_default()];
        let path_and_query = url.split(['/', '?', '&', '=']).skip(3);
        let secrets = url_and_password
            .into_iter()
            .filter(|secret| !secret.is_empty());
        let secrets = secrets.chain(
            path_and_query
                .chain(segments)
                .filter(|segment| segment.len() >= 8),
        );
        let mut text = secrets.fold(text.to_string(), |text, secret| text.replace(secret, "…"));
        text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
        text
    }
}

/// Returns whether an error with this HTTP `status`, JSON-RPC `code` and lowercase `message` is
/// known to recur.
fn is_permanent_error(status: StatusCode, code: Option<i64>, message: &str) -> bool {
    // A node that lags behind its load balancer's others may report a block as an invalid parameter.
    let may_be_lagging = message.contains("block") || message.contains("header");
    match (status.as_u16(), code) {
        // The URL or its API key is invalid.
        (401..=403, _) | (300..=399 | 404 | 405, None) => true,
        (_, Some(code)) if PERMANENT_CODES.contains(&code) => true,
        (_, Some(code)) if INVALID_REQUEST_CODES.contains(&code) && !may_be_lagging => true,
        _ => PERMANENT_PATTERNS
            .iter()
            .any(|pattern| message.contains(pattern)),
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").finish_non_exhaustive()
    }
}

/// Encodes the call data of a function whose arguments are each one word.
pub fn encode_call_data(signature: &str, arguments: &[Word]) -> String {
    let selector = const_hex::encode_prefixed(&keccak(signature.as_bytes()).0[..4]);
    arguments
        .iter()
        .fold(selector, |data, word| data + &const_hex::encode(word.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn api_keys_are_redacted_from_every_url_component() {
        for (url, key) in [
            ("https://rpc.example/v2/ab-cd_ef-gh_ij", "ab-cd_ef-gh_ij"),
            (
                "https://rpc.example/?network=base&dkey=0123456789",
                "0123456789",
            ),
            ("https://0123456789abcdef.rpc.example/", "0123456789abcdef"),
            ("https://user:hunter2@rpc.example/", "hunter2"),
        ] {
            let node = Node::new(url).unwrap();
            assert_eq!(
                node.redact(format!("bad key {key} in {url}")),
                "bad key … in …"
            );
            assert!(!format!("{node:?}").contains(key));
        }
    }
}
