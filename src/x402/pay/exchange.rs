//! Sends a paid request, polls a job until it has a result, and streams the response.

use std::{
    io::{self, Read},
    thread,
    time::{Duration, Instant},
};

use backon::{BlockingRetryable, ExponentialBuilder};
use cedulon_client::net::parse_retry_after;
use cedulon_core::clock::now_ms;
use cedulon_x402::{
    artifacts::delivery::BodyDigest,
    fetch::{
        FetchError, Fetcher, StreamedResponse,
        http::{HeaderMap, StatusCode, header::CONTENT_LENGTH},
    },
};
use serde_json::Value;

use super::{
    SellerRequest, challenge,
    job::{JobStatus, RequestKind, read_job_status},
    peek::MAX_JSON_BYTES,
};

const SETTLE_HEADERS: [&str; 2] = ["payment-response", "x-payment-response"];
/// The maximum number of immediate resends when the connection fails before a response.
const MAX_RESENDS: usize = 3;
/// The longest total delay for a seller that defers the paid request. After a longer one, the
/// caller gets the seller's response, and a repeat sends the authorization again.
const MAX_DEFERRAL: Duration = Duration::from_secs(30);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_POLL_DELAY: Duration = Duration::from_secs(30);
const JOB_TIMEOUT: Duration = Duration::from_secs(20 * 60);
const MAX_FAILED_POLLS: u32 = 8;

/// Receives a seller's response to a payment as it arrives. No method is called if there is no
/// response.
pub(super) trait ResponseSink: Send {
    /// Called when the seller returns a job to poll. Store `url` for
    /// [`resend`](super::Buyer::resend), since after a crash it may be the only source of the
    /// content.
    fn record_job_url(&mut self, url: &str);

    /// Called once with the final response's status and headers, which describe the body that
    /// follows.
    fn start(&mut self, status: u16, headers: &HeaderMap) -> io::Result<()>;

    /// Called with each chunk of the body. After an error, no more is read.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Called as soon as the body ends. `error` is set if the response is incomplete.
    fn finish(&mut self, error: Option<&str>);
}

/// The reason why a response is missing or incomplete.
#[derive(Debug, thiserror::Error)]
pub(super) enum DeliveryError {
    #[error(transparent)]
    NoResponse(#[from] FetchError),
    #[error("the response body is incomplete: {0}")]
    Truncated(#[source] io::Error),
    #[error("failed to store the response: {0}")]
    Storage(#[source] io::Error),
    #[error(
        "the seller responded with a job to poll on another host, which the payment is never sent to"
    )]
    JobOnOtherHost,
    #[error("the seller's job did not finish")]
    JobUnfinished,
    #[error("the seller's job ended in the state {0:?}")]
    JobFailed(&'static str),
}

/// The response to a payment. This is only evidence: the chain determines the outcome.
#[derive(Default)]
pub(super) struct Delivery {
    pub status: Option<u16>,
    pub headers: HeaderMap,
    /// The digest and length of the body, if it is complete.
    pub body: Option<(BodyDigest, u64)>,
    /// The start of the body of a 402.
    pub rejection_body: Vec<u8>,
    pub error: Option<DeliveryError>,
}

impl Delivery {
    /// Returns the seller's unsigned settlement response, or null.
    pub(super) fn parse_settle_response(&self) -> Value {
        let mut headers = SETTLE_HEADERS.iter();
        headers
            .find_map(|name| challenge::parse_json_header(&self.headers, name))
            .unwrap_or_default()
    }
}

/// A request with its signed payment. The token contract accepts the payment once, however often it
/// is sent.
pub(super) struct PaidRequest<'a> {
    pub fetcher: &'a Fetcher,
    pub request: &'a SellerRequest,
    /// A job that the seller returned for a previous send, to poll instead of `request`.
    pub job: Option<SellerRequest>,
    pub header: (&'static str, String),
    pub expiry_ms: u64,
}

impl PaidRequest<'_> {
    /// Sends the request, and writes the response to `sink`. An error means that the signature was
    /// never transmitted.
    pub(super) fn deliver(&self, sink: &mut dyn ResponseSink) -> Result<Delivery, FetchError> {
        let mut may_have_been_sent = false;
        // After a timeout the seller is probably still processing, so only a connection failure is
        // retried.
        let should_resend = |error: &FetchError| {
            may_have_been_sent |= matches!(error, FetchError::NoResponse(_));
            let is_connection_failure = matches!(error, FetchError::NoResponse(cause) if !matches!(cause, ureq::Error::Timeout(_)));
            is_connection_failure && now_ms() < self.expiry_ms
        };
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_factor(3.0)
            .with_max_times(MAX_RESENDS);
        let request = self.job.as_ref().unwrap_or(self.request);
        let result = (|| self.send(request))
            .retry(backoff)
            .sleep(thread::sleep)
            .when(should_resend)
            .call();
        match result {
            Ok(response) => {
                let response = self.retry_while_deferred(request, response);
                let (response, job_error) = self.follow_job(response, sink);
                Ok(stream_response(response, job_error, sink))
            }
            Err(error) if may_have_been_sent => Ok(Delivery {
                error: Some(error.into()),
                ..Delivery::default()
            }),
            Err(error) => Err(error),
        }
    }

    fn send(&self, request: &SellerRequest) -> Result<StreamedResponse, FetchError> {
        let payment = Some((self.header.0, self.header.1.as_str()));
        self.fetcher
            .send(request.to_http(payment).ok_or(FetchError::BadUrl)?)
    }

    /// Sends `request` again, with the same authorization, while the seller defers it. Returns the
    /// last response.
    fn retry_while_deferred(
        &self,
        request: &SellerRequest,
        mut response: StreamedResponse,
    ) -> StreamedResponse {
        let (mut remaining, mut backoff) = (MAX_DEFERRAL, MIN_RETRY_DELAY);
        for _ in 0..MAX_RESENDS {
            let retry_after = parse_retry_after(response.headers());
            let is_deferred = is_retryable_status(response.status().as_u16())
                || response.status() == StatusCode::SERVICE_UNAVAILABLE && retry_after.is_some();
            let delay = retry_after.unwrap_or_default().max(backoff);
            let validity = Duration::from_millis(self.expiry_ms.saturating_sub(now_ms()));
            // A job's URL needs no valid authorization.
            if !is_deferred || delay > remaining || delay >= validity && self.job.is_none() {
                break;
            }
            thread::sleep(delay);
            (remaining, backoff) = (remaining - delay, backoff * 3);
            match self.send(request) {
                Ok(next) => response = inherit_settlement(&response, next),
                Err(_) => break,
            }
        }
        response
    }

    /// Polls while the response reports a pending job. If the job yields no result, returns the
    /// last status response with the error.
    fn follow_job(
        &self,
        mut response: StreamedResponse,
        sink: &mut dyn ResponseSink,
    ) -> (StreamedResponse, Option<DeliveryError>) {
        let (deadline, mut job) = (Instant::now() + JOB_TIMEOUT, self.job.clone());
        let mut interval = MIN_RETRY_DELAY;
        let mut kind = match job {
            Some(_) => RequestKind::Poll,
            None => RequestKind::Purchase,
        };
        loop {
            let status;
            (response, status) = read_job_status(response, kind);
            let is_redirect = response.status().is_redirection();
            let (location, body_delay) = match status {
                JobStatus::Finished => return (response, None),
                JobStatus::Failed(state) => {
                    return (response, Some(DeliveryError::JobFailed(state)));
                }
                JobStatus::Pending { location, delay } => (location, delay),
            };
            if let Some(location) = location {
                let base = job.as_ref().unwrap_or(self.request);
                let Some(next_request) = base.build_follow_up(&location) else {
                    // The caller gets a redirect intact, since its target needs no payment.
                    return (
                        response,
                        (!is_redirect).then_some(DeliveryError::JobOnOtherHost),
                    );
                };
                // A repeat polls the stored URL, so it must be a status URL and not a result's.
                if !is_redirect && job.as_ref().is_none_or(|job| job.url != next_request.url) {
                    sink.record_job_url(next_request.url.as_str());
                }
                job = Some(next_request);
            }
            let Some(job) = &job else {
                return (response, None);
            };
            kind = match is_redirect {
                true => RequestKind::Redirect,
                false => RequestKind::Poll,
            };
            let delay = parse_retry_after(response.headers()).or(body_delay);
            match self.poll_job(job, delay, &mut interval, deadline) {
                Some(next) => response = inherit_settlement(&response, next),
                None => return (response, Some(DeliveryError::JobUnfinished)),
            }
        }
    }

    /// Requests `job` after `requested_delay`, or at least `interval`, which grows. Transient
    /// failures are retried. Returns `None` after `deadline` or [`MAX_FAILED_POLLS`] failures.
    fn poll_job(
        &self,
        job: &SellerRequest,
        mut requested_delay: Option<Duration>,
        interval: &mut Duration,
        deadline: Instant,
    ) -> Option<StreamedResponse> {
        for _ in (0..MAX_FAILED_POLLS).take_while(|_| Instant::now() < deadline) {
            thread::sleep(
                requested_delay
                    .unwrap_or_default()
                    .clamp(*interval, MAX_POLL_DELAY),
            );
            *interval = (*interval * 3 / 2).min(Duration::from_secs(5));
            let Ok(response) = self.send(job) else {
                continue;
            };
            let status = response.status();
            if !status.is_server_error() && !is_retryable_status(status.as_u16()) {
                return Some(response);
            }
            requested_delay = parse_retry_after(response.headers()).or(requested_delay);
        }
        None
    }
}

/// Returns whether `status` says that the seller did not process the request, and will later.
pub(super) fn is_retryable_status(status: u16) -> bool {
    matches!(status, 408 | 425 | 429)
}

/// Copies the settlement headers that `next` is missing from `previous`, since a seller reports a
/// settlement only once.
fn inherit_settlement(previous: &StreamedResponse, mut next: StreamedResponse) -> StreamedResponse {
    for name in SETTLE_HEADERS {
        if let Some(value) = previous.headers().get(name) {
            next.headers_mut().entry(name).or_insert(value.clone());
        }
    }
    next
}

pub(super) fn stream_response(
    response: StreamedResponse,
    job_error: Option<DeliveryError>,
    sink: &mut dyn ResponseSink,
) -> Delivery {
    let (mut head, mut body) = response.into_parts();
    if job_error.is_some() {
        // A body that reaches its declared length counts as complete, and a job's status must not.
        head.headers.remove(CONTENT_LENGTH);
    }
    let (mut digest, mut len, mut rejection_body) = (BodyDigest::default(), 0, Vec::new());
    let mut copy = || {
        sink.start(head.status.as_u16(), &head.headers)
            .map_err(DeliveryError::Storage)?;
        let mut buffer = vec![0; 128 << 10];
        loop {
            let chunk = match body.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(byte_count) => &buffer[..byte_count],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(DeliveryError::Truncated(error)),
            };
            sink.write(chunk).map_err(DeliveryError::Storage)?;
            digest.update(chunk);
            if head.status == StatusCode::PAYMENT_REQUIRED && len < MAX_JSON_BYTES {
                rejection_body.extend_from_slice(chunk);
            }
            len += chunk.len() as u64;
        }
    };
    let error = copy().err().or(job_error);
    sink.finish(error.as_ref().map(ToString::to_string).as_deref());
    Delivery {
        status: Some(head.status.as_u16()),
        headers: head.headers,
        body: error.is_none().then_some((digest, len)),
        rejection_body,
        error,
    }
}
