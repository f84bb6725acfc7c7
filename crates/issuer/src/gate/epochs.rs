//! The schedule for closing epochs.

use std::time::{Duration, Instant};

use super::settings::Settings;
use crate::books::{ledger::Ledger, record::AttemptNumber};

const SIGNER_RETRY_DELAY: Duration = Duration::from_secs(5);

pub(super) struct EpochTimer {
    epoch_ms: u64,
    grace: Duration,
    /// Set after the signer has failed.
    not_before: Option<Instant>,
    /// The epoch whose close is waiting for open attempts, and the start of the wait.
    waiting: Option<(u64, Instant)>,
    /// Attempts below this number have exceeded a full grace period, and delay no further close.
    overdue_below: AttemptNumber,
}

impl EpochTimer {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            epoch_ms: settings.epoch_ms.max(1),
            grace: Duration::from_millis(settings.epoch_grace_ms),
            not_before: None,
            waiting: None,
            overdue_below: 0,
        }
    }

    /// Returns the first multiple of the epoch length after the open epoch's start.
    pub(super) fn due_ms(&self, ledger: &Ledger) -> u64 {
        self.last_boundary(ledger.chain.start_ms)
            .saturating_add(self.epoch_ms)
    }

    /// Returns the end time of the open epoch, if it is due to close. After downtime, one long
    /// epoch covers the gap. `is_unknown` identifies attempts whose rail could not determine the
    /// outcome.
    pub(super) fn poll(
        &mut self,
        ledger: &Ledger,
        is_unknown: impl Fn(AttemptNumber) -> bool,
        clock_ms: u64,
        now: Instant,
    ) -> Option<u64> {
        let (boundary_ms, epoch) = (
            self.last_boundary(clock_ms),
            ledger.chain.open_epoch_number(),
        );
        if boundary_ms <= ledger.chain.start_ms
            || self.not_before.is_some_and(|retry_time| now < retry_time)
        {
            self.waiting = None;
            return None;
        }
        // Wait for attempts that may have paid in this epoch, or their receipts would fall in the
        // next. Those that began after the boundary and are still being paid do not count, or a
        // busy gate would never close.
        let end_ms = ledger.chain.clamp_epoch_end(boundary_ms);
        let last_blocking_attempt =
            ledger
                .open_attempts
                .range(self.overdue_below..)
                .rfind(|(number, open)| {
                    let before_ms = if is_unknown(**number) {
                        end_ms
                    } else {
                        boundary_ms
                    };
                    open.may_have_paid && open.opened.at_ms < before_ms
                });
        if let Some((last, _)) = last_blocking_attempt {
            self.waiting.take_if(|(waiting, _)| *waiting != epoch);
            if now - self.waiting.get_or_insert((epoch, now)).1 < self.grace {
                return None;
            }
            tracing::warn!("closing an epoch despite attempts that are still open");
            self.overdue_below = last.saturating_add(1);
        }
        Some(boundary_ms)
    }

    pub(super) fn schedule_signer_retry(&mut self, now: Instant) {
        self.not_before = Some(now + SIGNER_RETRY_DELAY);
    }

    fn last_boundary(&self, at_ms: u64) -> u64 {
        at_ms - at_ms % self.epoch_ms
    }
}
