//! Requests to one witness: timeouts, retries, and its problem details as errors.

use std::{cell::Cell, sync::Arc, time::Duration};

use backon::{BlockingRetryable, ExponentialBuilder};
use cedulon_core::scitt::wire::Problem;
use http::StatusCode;
use url::Url;

use super::{ClientError, Host, HttpRequest};

#[derive(Clone)]
pub(super) struct HttpClient {
    pub host: Arc<dyn Host>,
    base: Url,
}

/// The response timeout of the first attempt. Short, so that an unresponsive witness is reported
/// soon.
const FIRST_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
/// The response timeout of retries. Exceeds the 15 s after which a witness with a hung disk returns
/// 503.
const RETRY_TIMEOUT: Duration = Duration::from_secs(16);
/// No retry starts after this duration, except after status 429.
const RETRY_DEADLINE: Duration = Duration::from_secs(15);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

impl HttpClient {
    pub(crate) fn new(url: &str, host: Arc<dyn Host>) -> Result<Self, ClientError> {
        let base = Url::parse(&format!("{}/", url.trim().trim_end_matches('/'))).ok();
        let base = base.filter(|base| {
            matches!(base.scheme(), "http" | "https")
                && base.path().ends_with('/')
                && base.query().is_none()
        });
        let base = base.ok_or(ClientError::InvalidUrl)?;
        Ok(Self { host, base })
    }

    /// Returns the base URL without its user name and password.
    #[cfg(feature = "http")]
    pub(crate) fn format_url_without_credentials(&self) -> String {
        self.base.origin().ascii_serialization() + self.base.path()
    }

    pub(crate) fn get(&self, path: &str) -> Result<Vec<u8>, ClientError> {
        self.send_with_retries(|timeout| self.send(path, None, timeout))
    }

    /// Posts `body`, and retries while the request or `parse_response` fails with a transient
    /// error.
    pub(crate) fn post<T>(
        &self,
        path: &str,
        content_type: &str,
        body: &[u8],
        parse_response: impl Fn(Vec<u8>) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        self.send_with_retries(|timeout| {
            parse_response(self.send(path, Some((content_type, body)), timeout)?)
        })
    }

    pub(crate) fn post_once(
        &self,
        path: &str,
        content_type: &str,
        body: &[u8],
    ) -> Result<Vec<u8>, ClientError> {
        self.send(path, Some((content_type, body)), FIRST_ATTEMPT_TIMEOUT)
    }

    fn send_with_retries<T>(
        &self,
        request: impl Fn(Duration) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let (start, timeout) = (self.host.elapsed(), Cell::new(FIRST_ATTEMPT_TIMEOUT));
        let (host, elapsed) = (self.host.clone(), || {
            self.host.elapsed().saturating_sub(start)
        });
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_times(4)
            .with_jitter();
        let mut has_warned = false;
        (|| request(timeout.replace(RETRY_TIMEOUT)))
            .retry(backoff)
            .sleep(move |delay| host.sleep(delay))
            .when(|error| match error {
                ClientError::Rejected(problem) if problem.status == 429 => true,
                ClientError::Rejected(problem) if !is_transient(problem) => false,
                ClientError::Rejected(_) | ClientError::Unreachable { .. } => {
                    elapsed() < RETRY_DEADLINE
                }
                _ => false,
            })
            .notify(|error, delay| {
                let retry_after = match error {
                    ClientError::Rejected(problem) => problem.retry_after.unwrap_or(0),
                    _ => 0,
                };
                let retry_after = Duration::from_secs(retry_after).min(MAX_RETRY_DELAY);
                if !has_warned && elapsed() + retry_after >= FIRST_ATTEMPT_TIMEOUT {
                    tracing::warn!("{error}; trying again");
                    has_warned = true;
                }
                self.host.sleep(retry_after.saturating_sub(delay));
            })
            .call()
    }

    fn send(
        &self,
        path: &str,
        body: Option<(&str, &[u8])>,
        timeout: Duration,
    ) -> Result<Vec<u8>, ClientError> {
        let url = &format!("{}{path}", self.base);
        let response = self.host.send(&HttpRequest {
            url,
            body,
            response_timeout: timeout,
        });
        let response = response.map_err(|cause| ClientError::Unreachable {
            // The origin leaves out any password in the URL.
            address: self.base.origin().ascii_serialization(),
            cause,
        })?;
        if (200..300).contains(&response.status) {
            return Ok(response.body);
        }
        let problem = Problem::from_concise(response.status, &response.body).unwrap_or_else(|| {
            let status = StatusCode::from_u16(response.status).ok();
            Problem::new(
                response.status,
                (status.and_then(|status| status.canonical_reason())).unwrap_or_default(),
                "the response has no problem details; is this a witness?",
            )
        });
        Err(ClientError::Rejected(Problem {
            evidence: (response.location)
                .and_then(|location| location.rsplit('/').next()?.parse().ok()),
            retry_after: response
                .retry_after
                .and_then(|seconds| seconds.parse().ok()),
            ..problem
        }))
    }
}

/// Returns whether a retry may succeed. "Halted" is permanent until the operator intervenes.
pub(super) fn is_transient(problem: &Problem) -> bool {
    matches!(problem.status, 408 | 429 | 502..=504) && problem.title != "Halted"
}
