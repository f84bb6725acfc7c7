//! A blocking client for a gate's HTTP API.

mod operator;

use std::{
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use cedulon_client::net;
use cedulon_core::scitt::{MAX_PROOF_BYTES, ReceiptProof, ReceiptProofError, wire::Problem};
use cedulon_storage::{disk, disk::DiskError};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use ureq::{Agent, Body, RequestBuilder, http::Response};
use zeroize::Zeroizing;

use super::{
    approvals::ApprovalRequest,
    attempt::{Attempt, PaymentReport},
    budget::Budget,
    gate::ProofState,
    request::{Order, is_url_safe},
};

const MAX_TOKEN_FILE_BYTES: u64 = 4096;
/// Fits the largest content that a policy can inline, even if JSON escapes every byte.
const MAX_RESPONSE_BYTES: u64 = 400 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(300);

/// A client for a running gate, authenticated with one [role's](super::GateRole) token.
#[derive(Clone)]
pub struct GateClient {
    agent: Agent,
    url: String,
    authorization: Zeroizing<String>,
    approval_wait: Duration,
}

/// An error from a gate request. Unless it is a [denial](Self::denial), a payment may have been
/// made: retry with the same idempotency key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GateClientError {
    /// The gate, or this client's own validation, rejected the request. The `title` is the code.
    #[error(transparent)]
    Rejected(#[from] Problem),
    /// No complete response arrived.
    #[error("no response from the gate at {url}: {source}")]
    Unreachable {
        /// The gate's URL.
        url: String,
        /// The transport error.
        source: Box<ureq::Error>,
    },
    /// A server other than a gate responded with this status.
    #[error("the response has the status {0} and no problem details; is this a gate?")]
    UnexpectedStatus(u16),
    /// The response is not the JSON that a gate sends.
    #[error("failed to parse the gate's response: {0}")]
    Malformed(#[from] serde_json::Error),
    /// The response is not a receipt proof.
    #[error("the gate's response is not a receipt proof: {0}")]
    InvalidProof(#[from] ReceiptProofError),
    /// The token file cannot be read.
    #[error(transparent)]
    TokenFile(#[from] DiskError),
    /// The token file does not contain a valid token.
    #[error("{}: a token file must contain the token alone, on one line", .0.display())]
    InvalidTokenFile(PathBuf),
}

impl GateClientError {
    /// Returns the gate's rejection, if it proves that nothing was paid. An overloaded gate has not
    /// looked up the idempotency key, so a previous request may have paid. A 410 is for a paid
    /// purchase.
    pub fn denial(&self) -> Option<&Problem> {
        match self {
            Self::Rejected(problem)
                if problem.status < 500 && !matches!(problem.status, 410 | 429) =>
            {
                Some(problem)
            }
            _ => None,
        }
    }
}

impl GateClient {
    /// Creates a client for the gate at `url`.
    pub fn new(url: &str, token: &str) -> Self {
        // The token reaches no third party: a proxy only tunnels https, and no redirect is followed.
        let config = net::build_config(RESPONSE_TIMEOUT)
            .timeout_global(None)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        Self {
            agent: config.build().into(),
            url: url.trim().trim_end_matches('/').into(),
            authorization: format!("Bearer {}", token.trim()).into(),
            approval_wait: Duration::ZERO,
        }
    }

    /// Makes payments wait up to `timeout` for approval, instead of being denied immediately. The
    /// gate waits at most one hour.
    pub fn with_approval_timeout(self, timeout: Duration) -> Self {
        Self {
            approval_wait: timeout,
            ..self
        }
    }

    /// Returns a client like [`Self::new`], with the token from a file such as `agent.token`.
    ///
    /// # Errors
    ///
    /// Fails if `path` is unreadable or does not contain exactly one token.
    pub fn with_token_file(url: &str, path: &Path) -> Result<Self, GateClientError> {
        let text = Zeroizing::new(disk::read_text(path, MAX_TOKEN_FILE_BYTES)?);
        let token = text.trim();
        match !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(Self::new(url, token)),
            false => Err(GateClientError::InvalidTokenFile(path.into())),
        }
    }

    /// Pays `order` over the gate's simulated rail, as the agent. Returns the attempt, which may be
    /// settled, pending or aborted.
    ///
    /// # Errors
    ///
    /// Fails if the gate denies `order` or the request fails; see [`GateClientError::denial`].
    pub fn spend(&self, order: &Order) -> Result<Attempt, GateClientError> {
        self.post("/spend", order)
    }

    /// Returns the attempt with `nonce`.
    ///
    /// # Errors
    ///
    /// Fails if `nonce` is unknown or the request fails.
    pub fn get_attempt(&self, nonce: &str) -> Result<Attempt, GateClientError> {
        self.get(&(build_resource_path("attempts", nonce)? + "?inline=0"))
    }

    /// Returns the proof that the attempt's receipt is in the anchored books, or when it is due.
    /// Check it with `cedulon_verifier::verify::verify`.
    ///
    /// # Errors
    ///
    /// Fails if the gate has no such receipt, the request fails or the proof is malformed.
    pub fn get_proof(&self, nonce: &str) -> Result<ProofState, GateClientError> {
        let mut body = self
            .extract_body(self.send_get(&(build_resource_path("attempts", nonce)? + "/proof")))?;
        if body.mime_type() == Some("application/json") {
            return self.read_json(body).map(ProofState::Due);
        }
        let bytes = body.with_config().limit(MAX_PROOF_BYTES).read_to_vec();
        Ok(ProofState::Ready(ReceiptProof::parse(
            &bytes.map_err(|error| self.unreachable_error(error))?,
        )?))
    }

    /// Returns approval request `id`, once it is decided or this client's
    /// [timeout](Self::with_approval_timeout) has elapsed.
    ///
    /// # Errors
    ///
    /// Fails if `id` is unknown or the request fails.
    pub fn get_approval(&self, id: &str) -> Result<ApprovalRequest, GateClientError> {
        self.get(&build_resource_path("approvals", id)?)
    }

    /// Returns the remaining budget: for an agent, its own.
    ///
    /// # Errors
    ///
    /// Fails if the request fails or is rejected.
    pub fn get_budget(&self) -> Result<Budget, GateClientError> {
        self.get("/budget")
    }

    /// Returns the ids of the rails that the agent can pay over.
    ///
    /// # Errors
    ///
    /// Fails if the request fails or is rejected.
    pub fn list_rails(&self) -> Result<Vec<String>, GateClientError> {
        self.get("/rails")
    }

    /// Reports an outcome as the adapter, and returns the ended attempt; see
    /// [`Gate::resolve`](super::Gate::resolve).
    ///
    /// # Errors
    ///
    /// Fails if the gate rejects `report` or the request fails.
    pub fn report_outcome(
        &self,
        nonce: &str,
        report: &PaymentReport,
    ) -> Result<Attempt, GateClientError> {
        self.post(
            &(build_resource_path("attempts", nonce)? + "/outcome"),
            report,
        )
    }

    /// Sends a GET request for `path`, and returns the decoded JSON response.
    ///
    /// # Errors
    ///
    /// Returns a [`GateClientError`] if the request fails or the response is malformed.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, GateClientError> {
        self.read_json(self.extract_body(self.send_get(path))?)
    }

    /// Posts `body` as JSON to `path`, and returns the decoded JSON response.
    ///
    /// # Errors
    ///
    /// Returns a [`GateClientError`] if the request fails or the response is malformed.
    pub fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, GateClientError> {
        self.post_with_timeout(path, body, Some(RESPONSE_TIMEOUT))
    }

    /// Sends a POST request. If `timeout` is `None`, waits as long as the connection stays open.
    pub fn post_with_timeout<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
        timeout: Option<Duration>,
    ) -> Result<T, GateClientError> {
        let request = self.agent.post(format!("{}{path}", self.url));
        let response = (self.prepare_request(request, timeout))
            .content_type("application/json")
            .send(serde_json::to_vec(body)?);
        self.read_json(self.extract_body(response)?)
    }

    /// Sends a GET request for `path`, and returns a reader of the response body.
    ///
    /// # Errors
    ///
    /// Returns a [`GateClientError`] if the request fails.
    pub fn download(&self, path: &str) -> Result<impl Read + Send + use<>, GateClientError> {
        Ok(self.extract_body(self.send_get(path))?.into_reader())
    }

    fn send_get(&self, path: &str) -> Result<Response<Body>, ureq::Error> {
        let request = self.agent.get(format!("{}{path}", self.url));
        self.prepare_request(request, Some(RESPONSE_TIMEOUT)).call()
    }

    fn prepare_request<B>(
        &self,
        request: RequestBuilder<B>,
        timeout: Option<Duration>,
    ) -> RequestBuilder<B> {
        let timeout = timeout.map(|timeout| timeout.saturating_add(self.approval_wait));
        (request.config().timeout_recv_response(timeout).build())
            .header("authorization", &*self.authorization)
            .header("gate-wait", self.approval_wait.as_secs())
    }

    fn extract_body(
        &self,
        response: Result<Response<Body>, ureq::Error>,
    ) -> Result<Body, GateClientError> {
        let (head, body) = response
            .map_err(|error| self.unreachable_error(error))?
            .into_parts();
        let status = head.status.as_u16();
        match body.mime_type() {
            Some("application/problem+json") => {
                let problem: Value = self.read_json(body)?;
                let text = |name| problem[name].as_str().unwrap_or_default();
                Err(GateClientError::Rejected(Problem {
                    retry_after: problem["retryAfter"].as_u64(),
                    approval: problem["approval"].as_str().map(Into::into),
                    ..Problem::new(status, text("title"), text("detail"))
                }))
            }
            // An aborted spend has an attempt as its body.
            _ if head.status.is_success() || status == 422 => Ok(body),
            _ => Err(GateClientError::UnexpectedStatus(status)),
        }
    }

    fn read_json<T: DeserializeOwned>(&self, mut body: Body) -> Result<T, GateClientError> {
        let bytes = body.with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        Ok(serde_json::from_slice(
            &bytes.map_err(|error| self.unreachable_error(error))?,
        )?)
    }

    fn unreachable_error(&self, error: ureq::Error) -> GateClientError {
        GateClientError::Unreachable {
            url: self.url.clone(),
            source: Box::new(error),
        }
    }
}

/// Returns the URL path of `id` in `collection`. `id` may come from a model, so it must not be able
/// to address another endpoint.
pub fn build_resource_path(collection: &str, id: &str) -> Result<String, Problem> {
    let detail = "a nonce or an id has only letters, digits, hyphens and underscores";
    match is_url_safe(id) {
        true => Ok(format!("/{collection}/{id}")),
        false => Err(Problem::new(400, "malformed-request", detail)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overload_response_is_not_a_denial() {
        let is_denial = |status| {
            GateClientError::from(Problem::new(status, "code", ""))
                .denial()
                .is_some()
        };
        assert_eq!(
            [403, 409, 429, 503].map(is_denial),
            [true, true, false, false]
        );
    }
}
