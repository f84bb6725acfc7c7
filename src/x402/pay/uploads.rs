//! Limits the memory used by the request bodies of purchases.

use std::{collections::HashMap, sync::Arc, time::Duration};

use cedulon_issuer::GateError;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::request::RequestBody;

/// The largest request body that `/via` accepts.
pub const MAX_UPLOAD_BYTES: usize = 32 << 20;
const MAX_TOTAL_BYTES: usize = 8 * MAX_UPLOAD_BYTES;
/// Less than the total, so that one agent's slow sellers cannot block another agent's uploads.
const MAX_AGENT_BYTES: usize = 4 * MAX_UPLOAD_BYTES;
/// A body of at most this size never waits. The limit on connections bounds their number.
const MAX_EXEMPT_BYTES: usize = 64 << 10;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(60);

/// One permit is one byte.
pub(super) struct UploadLimiter {
    total: Arc<Semaphore>,
    by_agent: Mutex<HashMap<String, Arc<Semaphore>>>,
}

/// Memory that is reserved for one request body.
pub struct UploadPermit(Vec<OwnedSemaphorePermit>);

struct Upload<T> {
    body: T,
    _permit: UploadPermit,
}

impl UploadLimiter {
    pub(super) fn new() -> Self {
        Self {
            total: Semaphore::new(MAX_TOTAL_BYTES).into(),
            by_agent: Mutex::default(),
        }
    }

    pub(super) async fn reserve(
        &self,
        agent: &str,
        size: usize,
    ) -> Result<UploadPermit, GateError> {
        if size <= MAX_EXEMPT_BYTES {
            return Ok(UploadPermit(Vec::new()));
        }
        let agent_semaphore = (self.by_agent.lock())
            .entry(agent.into())
            .or_insert_with(|| Semaphore::new(MAX_AGENT_BYTES).into())
            .clone();
        let acquire_permits = async {
            let (mut permits, permit_count) = (Vec::new(), size.min(MAX_UPLOAD_BYTES) as u32);
            for semaphore in [agent_semaphore, self.total.clone()] {
                permits.push(semaphore.acquire_many_owned(permit_count).await.ok()?);
            }
            Some(UploadPermit(permits))
        };
        let permit = timeout(QUEUE_TIMEOUT, acquire_permits).await;
        permit.ok().flatten().ok_or(GateError::Busy)
    }
}

impl UploadPermit {
    /// Shrinks the reservation to the size of `body`, and holds it until the last clone of the
    /// returned body is dropped.
    pub fn attach(mut self, body: impl AsRef<[u8]> + Send + Sync + 'static) -> RequestBody {
        let body_size = body.as_ref().len();
        for permit in &mut self.0 {
            drop(permit.split(permit.num_permits().saturating_sub(body_size)));
        }
        RequestBody(Arc::new(Upload {
            body,
            _permit: self,
        }))
    }
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Upload<T> {
    fn as_ref(&self) -> &[u8] {
        self.body.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn try_reserve(limiter: &UploadLimiter, agent: &str) -> Option<UploadPermit> {
        let reservation = limiter.reserve(agent, MAX_UPLOAD_BYTES);
        timeout(Duration::ZERO, reservation).await.ok()?.ok()
    }

    #[tokio::test]
    async fn memory_limits_block_only_large_uploads() {
        let (limiter, mut permits) = (UploadLimiter::new(), Vec::new());
        for (agent, expected_count) in [("first", 4), ("second", 8), ("third", 8)] {
            while let Some(permit) = try_reserve(&limiter, agent).await {
                permits.push(permit);
            }
            assert_eq!(permits.len(), expected_count);
        }
        assert!(limiter.reserve("first", MAX_EXEMPT_BYTES).await.is_ok());
    }

    #[tokio::test]
    async fn a_reservation_has_the_size_and_the_lifetime_of_its_body() {
        let limiter = UploadLimiter::new();
        let permit = try_reserve(&limiter, "agent").await.unwrap();
        let body = permit.attach([0; 100]);
        assert_eq!(limiter.total.available_permits(), MAX_TOTAL_BYTES - 100);
        drop(body);
        assert_eq!(limiter.total.available_permits(), MAX_TOTAL_BYTES);
    }
}
