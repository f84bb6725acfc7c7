//! Posts alerts to a webhook, with Standard Webhooks signatures and a Slack-compatible payload. A
//! gate and `audit --follow` share the queue and retry logic.

use std::{
    collections::VecDeque,
    fmt::Display,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::{
    clock::now_ms,
    format::{Hash, SignError, random_bytes},
    html::escape_invisible,
};
use cedulon_storage::{
    disk,
    disk::{Access, DiskError},
};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::Sha256;
use url::Url;
use zeroize::Zeroizing;

use crate::net;

const TIMEOUT: Duration = Duration::from_secs(5);
const SECRET_PREFIX: &str = "whsec_";
const MIN_SECRET_BYTES: usize = 24;
/// Slack rejects a section of over 3,000 characters.
const MAX_TEXT_CHARS: usize = 3000;
const MAX_SECRET_FILE_BYTES: u64 = 1 << 16;
/// Bounds the stored state while the webhook is down.
const MAX_QUEUED_ALERTS: usize = 10_000;
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();
/// Bounds how long one response can suspend delivery.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// An error in configuring a webhook or delivering an alert. No message includes the URL, which is
/// often the webhook's only secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WebhookError {
    /// The URL is not an HTTP or HTTPS URL.
    #[error("the webhook must be an http or https address")]
    NotHttp,
    /// The secret file cannot be read or created.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// No secret can be generated.
    #[error(transparent)]
    Random(#[from] SignError),
    /// Every user has access to the secret file.
    #[error("{}: any user may read or change this secret; run `chmod 600` on it", .0.display())]
    ExposedSecret(PathBuf),
    /// The secret file has an invalid format.
    #[error("{}: expected {SECRET_PREFIX} and at least {MIN_SECRET_BYTES} bytes in base64", .0.display())]
    InvalidSecret(PathBuf),
    /// No response was received.
    #[error("the webhook does not respond")]
    Unreachable,
    /// The webhook returned this error status.
    #[error("the webhook returned status {0}")]
    Rejected(u16),
}

/// The undelivered alerts, stored as a JSON array.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AlertQueue<A>(VecDeque<QueuedAlert<A>>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
struct QueuedAlert<A> {
    alert: A,
    #[serde(skip)]
    was_rejected: bool,
}

impl<A> Default for AlertQueue<A> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<A: Clone + PartialEq> AlertQueue<A> {
    /// Appends `alert`, and drops the first one if the queue is full.
    pub fn push(&mut self, alert: A) {
        if self.0.len() >= MAX_QUEUED_ALERTS {
            tracing::warn!("the webhook queue has {MAX_QUEUED_ALERTS} alerts; dropping the first");
            self.0.pop_front();
        }
        self.0.push_back(QueuedAlert {
            alert,
            was_rejected: false,
        });
    }

    /// Returns the number of queued alerts.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns whether the queue contains no alerts.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the first alert that was never rejected, or else the first one.
    fn peek_next(&self) -> Option<QueuedAlert<A>> {
        let never_rejected = self.0.iter().find(|queued| !queued.was_rejected);
        never_rejected.or(self.0.front()).cloned()
    }

    fn remove(&mut self, target: &QueuedAlert<A>) -> Option<QueuedAlert<A>> {
        let index = self.0.iter().position(|queued| queued == target)?;
        self.0.remove(index)
    }

    fn requeue_rejected(&mut self, target: &QueuedAlert<A>) {
        if let Some(mut queued) = self.remove(target) {
            queued.was_rejected = true;
            self.0.push_back(queued);
        }
    }
}

/// The time of the next attempt and the delays after it; `None` after a success.
#[derive(Default)]
struct RetryTimer(Option<(Instant, ExponentialBackoff)>);

impl RetryTimer {
    fn is_due(&self) -> bool {
        (self.0.as_ref()).is_none_or(|(deadline, _)| Instant::now() >= *deadline)
    }

    fn schedule_retry(&mut self, min_delay: Duration) {
        let mut delays = (self.0.take()).map_or(BACKOFF.build(), |(_, delays)| delays);
        let delay = delays.next().unwrap_or_default().max(min_delay);
        self.0 = Some((Instant::now() + delay, delays));
    }
}

#[derive(Default)]
struct RetrySchedule {
    /// Delays every alert, after an outage or a rate limit.
    endpoint: RetryTimer,
    /// Delays only the alerts that were rejected.
    rejected_alerts: RetryTimer,
}

struct PostFailure {
    error: WebhookError,
    retry_after: Option<Duration>,
}

impl PostFailure {
    /// Returns whether another alert may be accepted. A content filter can reject an agent's text.
    fn is_payload_rejection(&self) -> bool {
        matches!(self.error, WebhookError::Rejected(status @ 400..500) if ![408, 429].contains(&status))
            && self.retry_after.is_none()
    }
}

/// One endpoint. All queues that are delivered through it share its retry schedule.
pub struct Webhook {
    agent: ureq::Agent,
    url: Url,
    key: Hmac<Sha256>,
    schedule: Mutex<RetrySchedule>,
}

impl Webhook {
    /// Creates a webhook that signs with the secret in `secret_file`, which is generated if it is
    /// missing.
    pub fn new(url: &str, secret_file: &Path) -> Result<Self, WebhookError> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self {
            agent: net::build_agent(net::build_config(TIMEOUT)),
            url: url.ok_or(WebhookError::NotHttp)?,
            key: read_or_create_key(secret_file)?,
            schedule: Mutex::default(),
        })
    }

    /// Posts the alerts that are due from the queue in `state`, in order, and calls `save_state`
    /// after each delivery. `state` is not locked during a request.
    ///
    /// A failed post is logged, and retried by a later call. A rejected alert moves to the end of
    /// the queue, so that it delays no other.
    pub fn deliver_queued<S, A: Clone + PartialEq + Serialize + Display, E>(
        &self,
        state: &Mutex<S>,
        get_queue: impl Fn(&mut S) -> &mut AlertQueue<A>,
        save_state: impl Fn(&S) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut schedule = self.schedule.lock();
        while schedule.endpoint.is_due() {
            let next = get_queue(&mut state.lock()).peek_next();
            let Some(queued) =
                next.filter(|queued| !queued.was_rejected || schedule.rejected_alerts.is_due())
            else {
                break;
            };
            let Err(failure) = self.post_alert(&queued.alert) else {
                schedule.endpoint = RetryTimer::default();
                if queued.was_rejected {
                    schedule.rejected_alerts = RetryTimer::default();
                }
                let mut state = state.lock();
                get_queue(&mut state).remove(&queued);
                save_state(&state)?;
                continue;
            };
            tracing::warn!(error = %failure.error, "failed to post an alert; it will be retried");
            if failure.is_payload_rejection() {
                get_queue(&mut state.lock()).requeue_rejected(&queued);
                if schedule.rejected_alerts.is_due() {
                    schedule.rejected_alerts.schedule_retry(Duration::ZERO);
                }
            } else {
                let retry_after = failure.retry_after.unwrap_or_default();
                (schedule.endpoint).schedule_retry(retry_after.min(MAX_RETRY_AFTER));
            }
        }
        Ok(())
    }

    /// Posts the fields of `alert` with its text for a chat client. The message id is a hash of the
    /// body.
    fn post_alert(&self, alert: &(impl Serialize + Display)) -> Result<(), PostFailure> {
        let text = escape_for_slack(&alert.to_string());
        let mut body = json!(alert);
        body["blocks"] = json!([{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}}]);
        (body["text"], body["mrkdwn"], body["unfurl_links"]) =
            (text.into(), false.into(), false.into());
        let body = body.to_string();
        let (id, seconds) = (
            format!("msg_{}", Hash::of(body.as_bytes())),
            now_ms() / 1000,
        );
        let signature = self
            .key
            .clone()
            .chain_update(format!("{id}.{seconds}.{body}"))
            .finalize();
        let result = (self
            .agent
            .post(self.url.as_str())
            .content_type("application/json"))
        .header("webhook-id", id)
        .header("webhook-timestamp", seconds)
        .header(
            "webhook-signature",
            format!("v1,{}", STANDARD.encode(signature.into_bytes())),
        )
        .send(body);
        match result {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(PostFailure {
                error: WebhookError::Rejected(response.status().as_u16()),
                retry_after: net::parse_retry_after(response.headers()),
            }),
            Err(_) => Err(PostFailure {
                error: WebhookError::Unreachable,
                retry_after: None,
            }),
        }
    }
}

fn read_or_create_key(path: &Path) -> Result<Hmac<Sha256>, WebhookError> {
    if !path.exists() {
        let secret = STANDARD.encode(random_bytes::<32>()?);
        let line = Zeroizing::new(format!("{SECRET_PREFIX}{secret}\n"));
        disk::create(path, line.as_bytes(), Access::Private)?;
    }
    let permissions = path
        .metadata()
        .map_err(disk::with_path_context(path))?
        .permissions();
    if permissions.mode() & 0o007 != 0 {
        return Err(WebhookError::ExposedSecret(path.into()));
    }
    let text = Zeroizing::new(disk::read_text(path, MAX_SECRET_FILE_BYTES)?);
    (text.trim().strip_prefix(SECRET_PREFIX))
        .and_then(|encoded| STANDARD.decode(encoded).ok().map(Zeroizing::new))
        .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
        .and_then(|secret| Hmac::new_from_slice(&secret).ok())
        .ok_or_else(|| WebhookError::InvalidSecret(path.into()))
}

/// Escapes and truncates `text`. Slack parses `<…>` as a link or a mention.
fn escape_for_slack(text: &str) -> String {
    let escaped = escape_invisible(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    escaped.chars().take(MAX_TEXT_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_is_stored_as_an_array_of_alerts_as_in_previous_releases() {
        let stored = json!([{"code": "first"}, {"code": "second"}]);
        let mut queue: AlertQueue<serde_json::Value> =
            serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(queue), stored);
        queue.requeue_rejected(&queue.peek_next().unwrap());
        assert_eq!(json!(queue), json!([stored[1], stored[0]]));
    }

    #[test]
    fn a_new_alert_precedes_a_rejected_one() {
        let mut queue = AlertQueue::default();
        queue.push("rejected");
        queue.requeue_rejected(&queue.peek_next().unwrap());
        queue.push("new");
        assert_eq!(queue.peek_next().unwrap().alert, "new");
    }

    #[test]
    fn a_full_queue_drops_its_first_alert() {
        let mut queue = AlertQueue::default();
        (0..=MAX_QUEUED_ALERTS).for_each(|index| queue.push(index));
        assert_eq!(queue.len(), MAX_QUEUED_ALERTS);
        assert_eq!(queue.peek_next().unwrap().alert, 1);
    }
}
