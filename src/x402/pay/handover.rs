//! Records that a paid response has been written to a client's socket, which ends its retry period.

use std::{sync::Arc, time::Duration};

use cedulon_issuer::Content;
use parking_lot::{Condvar, Mutex};

/// How long a request waits for a [`PendingFlush`] before it counts as a retry.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The nonces of the attempts that have a [`PendingFlush`].
///
/// A client can receive the last byte and send its next request before the server has recorded the
/// write, so that request waits for the record.
#[derive(Default)]
pub(super) struct PendingFlushes {
    nonces: Mutex<Vec<String>>,
    changed: Condvar,
}

/// The transfer of a paid response to one client.
#[derive(Clone)]
pub struct Handover {
    pub(super) nonce: String,
    pub(super) content: Content,
    pub(super) flushes: Arc<PendingFlushes>,
}

/// A response whose last byte is in the server's buffer. Dropping it records nothing.
pub struct PendingFlush {
    handover: Handover,
    body_bytes: u64,
}

impl PendingFlushes {
    /// Blocks until the attempt `nonce` has no pending flush, or for [`FLUSH_TIMEOUT`].
    pub(super) fn wait_for_flush(&self, nonce: &str) {
        let is_pending = |nonces: &mut Vec<String>| nonces.iter().any(|pending| pending == nonce);
        self.changed
            .wait_while_for(&mut self.nonces.lock(), is_pending, FLUSH_TIMEOUT);
    }
}

impl Handover {
    /// Returns the response.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// Restarts the retry period, so that it cannot end during a slow client's download.
    pub fn record_progress(&self) {
        // Retries of an error response must not extend the period indefinitely.
        if self.content.is_delivered() {
            self.content.update_modified_time();
        }
    }

    /// Call this when the server has buffered the end of a response whose body has `body_bytes`.
    pub fn begin_flush(&self, body_bytes: u64) -> PendingFlush {
        self.flushes.nonces.lock().push(self.nonce.clone());
        PendingFlush {
            handover: self.clone(),
            body_bytes,
        }
    }
}

impl PendingFlush {
    /// Records that the socket has accepted the entire response.
    pub fn complete(self) {
        self.handover.content.record_sent_bytes(self.body_bytes);
    }
}

impl Drop for PendingFlush {
    fn drop(&mut self) {
        let Handover { nonce, flushes, .. } = &self.handover;
        let mut nonces = flushes.nonces.lock();
        if let Some(index) = nonces.iter().position(|pending| pending == nonce) {
            nonces.swap_remove(index);
        }
        flushes.changed.notify_all();
    }
}
