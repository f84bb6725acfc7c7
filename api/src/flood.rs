//! Limits rejected requests and concurrent batches per client address.
//!
//! An invalid signature can name any issuer, so a per-key limit would let an unauthenticated client
//! lock a key out.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use actix_web::HttpRequest;
use cedulon_log::{Registration, RegistrationError};

use crate::{
    connection::{BUCKETS, ClientBucket, ConcurrencyLimiter, Permit, identify_client},
    failure::HttpError,
};

/// The penalty for each rejected statement or token. It allows 1,000 rejections per second.
const PENALTY_MS_PER_REJECTION: u64 = 1;
const PENALTY_TOLERANCE_MS: u64 = 2000;
const MAX_BATCHES_PER_CLIENT: usize = 4;
/// Bounds the memory of batch bodies.
const MAX_BATCHES: usize = 64;

pub(crate) struct FloodGuard {
    start: Instant,
    /// For each client, the time at which its penalty expires, in milliseconds from `start`.
    penalty_expiry_ms: Box<[AtomicU64]>,
    /// One bucket per client, and a final bucket for the total.
    batches: ConcurrencyLimiter,
}

impl Default for FloodGuard {
    fn default() -> Self {
        Self {
            start: Instant::now(),
            penalty_expiry_ms: std::iter::repeat_with(AtomicU64::default)
                .take(BUCKETS)
                .collect(),
            batches: ConcurrencyLimiter::new(BUCKETS + 1),
        }
    }
}

impl FloodGuard {
    /// Returns the client that sent `request`, or a 429 error if its penalty exceeds the tolerance.
    /// Call this before reading the body.
    pub(crate) fn admit(&self, request: &HttpRequest) -> Result<Option<ClientBucket>, HttpError> {
        let client = identify_client(request);
        let penalty_ms = client.map_or(0, |client| {
            self.penalty_expiry_ms[client.0]
                .load(Relaxed)
                .saturating_sub(self.now_ms())
        });
        match penalty_ms.saturating_sub(PENALTY_TOLERANCE_MS) {
            0 => Ok(client),
            wait_ms => Err(too_many_requests(
                "too many requests from this address were rejected",
                wait_ms.div_ceil(1000),
            )),
        }
    }

    pub(crate) fn record_rejections(
        &self,
        client: Option<ClientBucket>,
        outcomes: &[Registration],
    ) {
        let is_rejected = |outcome: &&Registration| {
            !matches!(
                outcome,
                Ok(_) | Err(RegistrationError::Failed(_) | RegistrationError::Busy)
            )
        };
        self.add_penalty(client, outcomes.iter().filter(is_rejected).count() as u64);
    }

    /// Penalises `client` for `failed_checks` failed signature or token checks.
    pub(crate) fn add_penalty(&self, client: Option<ClientBucket>, failed_checks: u64) {
        let Some(client) = client.filter(|_| failed_checks > 0) else {
            return;
        };
        let now_ms = self.now_ms();
        let _ = self.penalty_expiry_ms[client.0].try_update(Relaxed, Relaxed, |expiry_ms| {
            Some(expiry_ms.max(now_ms) + failed_checks * PENALTY_MS_PER_REJECTION)
        });
    }

    /// Acquires the global and per-client permits for one batch.
    pub(crate) fn acquire_batch_permits(
        &self,
        client: Option<ClientBucket>,
    ) -> Result<(Permit, Option<Permit>), HttpError> {
        let limit_error = || too_many_requests("too many batches are in progress", 1);
        let client_permit = client
            .map(|client| {
                self.batches
                    .try_acquire(client.0, MAX_BATCHES_PER_CLIENT)
                    .ok_or_else(limit_error)
            })
            .transpose()?;
        Ok((
            self.batches
                .try_acquire(BUCKETS, MAX_BATCHES)
                .ok_or_else(limit_error)?,
            client_permit,
        ))
    }

    fn now_ms(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }
}

fn too_many_requests(detail: &str, seconds: u64) -> HttpError {
    HttpError::with_retry_after(429, "Too Many Requests", detail, seconds)
}
