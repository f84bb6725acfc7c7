//! The period in which an identical request without an idempotency key is a retry.
//!
//! It lasts ten minutes of uptime. The gate samples the wall clock at fixed intervals of monotonic
//! time and retains the last ten minutes of samples, so the oldest sample is the wall time ten
//! minutes of uptime ago. Neither downtime nor a step of the clock shortens the period.

use std::{collections::VecDeque, path::PathBuf, time::Duration};

use cedulon_storage::{stored, stored::StoredError};
use parking_lot::Mutex;

const PERIOD_MS: u64 = 600_000;
const SAMPLE_INTERVAL_MS: u64 = 10_000;
const MAX_SAMPLE_COUNT: usize = (PERIOD_MS / SAMPLE_INTERVAL_MS) as usize + 1;
/// The minimum time between calls of [`RetryPeriod::record_sample`].
pub(super) const SAMPLE_INTERVAL: Duration = Duration::from_millis(SAMPLE_INTERVAL_MS);

pub(super) struct RetryPeriod {
    path: PathBuf,
    /// In POSIX milliseconds, oldest first.
    samples: Mutex<VecDeque<u64>>,
}

impl RetryPeriod {
    /// Reads the samples at `path`. Without that file, as after an upgrade or a failover, the gate
    /// is assumed to have been down since the time that `get_last_activity_ms` returns.
    pub(super) fn open(
        path: PathBuf,
        get_last_activity_ms: impl FnOnce() -> u64,
    ) -> Result<Self, StoredError> {
        let samples = stored::read_record(&path)?
            .filter(|samples: &VecDeque<u64>| !samples.is_empty())
            .unwrap_or_else(|| [get_last_activity_ms().saturating_sub(PERIOD_MS)].into());
        Ok(Self {
            path,
            samples: samples.into(),
        })
    }

    /// Returns the earliest end time of a purchase that is still in its retry period.
    pub(super) fn get_start_ms(&self, now_ms: u64) -> u64 {
        let samples = self.samples.lock();
        (samples.iter().copied()).fold(compute_sample(&samples, now_ms), u64::min)
    }

    /// Counts one [`SAMPLE_INTERVAL`] of uptime. A lost write only lengthens the period.
    pub(super) fn record_sample(&self, now_ms: u64) -> Result<(), StoredError> {
        let snapshot = {
            let mut samples = self.samples.lock();
            let sample = compute_sample(&samples, now_ms);
            samples.push_back(sample);
            if samples.len() > MAX_SAMPLE_COUNT {
                samples.pop_front();
            }
            samples.clone()
        };
        stored::write_record(&self.path, &snapshot)
    }
}

/// After a backward step of the clock, the sample must precede every purchase that ended since the step.
fn compute_sample(samples: &VecDeque<u64>, now_ms: u64) -> u64 {
    match samples.back() {
        Some(&previous_ms) if now_ms < previous_ms => now_ms.saturating_sub(2 * SAMPLE_INTERVAL_MS),
        _ => now_ms,
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    const DAY_MS: u64 = 86_400_000;
    const ENDED_MS: u64 = 1000 * DAY_MS;

    fn open_period(directory: &Path) -> RetryPeriod {
        RetryPeriod::open(directory.join("uptime.json"), || ENDED_MS).unwrap()
    }

    /// Records samples for `uptime_ms` from the wall time `start_ms`, and returns the period's start.
    fn run_for(period: &RetryPeriod, start_ms: u64, uptime_ms: u64) -> u64 {
        for index in 1..=uptime_ms / SAMPLE_INTERVAL_MS {
            let now_ms = start_ms + index * SAMPLE_INTERVAL_MS;
            period.record_sample(now_ms).unwrap();
        }
        period.get_start_ms(start_ms + uptime_ms)
    }

    #[test]
    fn the_period_lasts_ten_minutes_of_uptime_across_downtime() {
        let directory = tempfile::tempdir().unwrap();
        run_for(&open_period(directory.path()), ENDED_MS, 240_000);
        let (period, restart_ms) = (open_period(directory.path()), ENDED_MS + 30 * DAY_MS);
        assert!(run_for(&period, restart_ms, 360_000) <= ENDED_MS);
        assert!(run_for(&period, restart_ms + 360_000, 10_000) > ENDED_MS);
        // A restart does not reopen it.
        assert!(open_period(directory.path()).get_start_ms(restart_ms + DAY_MS) > ENDED_MS);
    }

    #[test]
    fn a_step_of_the_clock_does_not_shorten_the_period() {
        for stepped_ms in [ENDED_MS + 2 * DAY_MS, ENDED_MS - 2 * DAY_MS] {
            let directory = tempfile::tempdir().unwrap();
            let period = open_period(directory.path());
            run_for(&period, ENDED_MS - 20_000, 20_000);
            // One purchase ends just before the step, and one just after it.
            let earliest_ms = ENDED_MS.min(stepped_ms);
            assert!(period.get_start_ms(stepped_ms + 5000) <= earliest_ms);
            assert!(run_for(&period, stepped_ms, PERIOD_MS) <= earliest_ms);
        }
    }
}
