//! The host's boot time, by its own wall clock.
//!
//! That time changes only when the clock is set. Within one boot, it therefore tells a restarting
//! gate exactly how much of the gap since its last run is a clock step rather than downtime.

use std::fs;

use cedulon_core::clock::now_ms;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BootRecord {
    id: String,
    at_ms: i64,
}

impl BootRecord {
    /// Returns the current boot, or `None` without Linux's `/proc`. The uptime includes suspend
    /// time.
    pub(super) fn read_current() -> Option<Self> {
        let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let uptime = fs::read_to_string("/proc/uptime").ok()?;
        let seconds: f64 = uptime.split(' ').next()?.parse().ok()?;
        Some(Self {
            id: id.trim().into(),
            at_ms: now_ms().cast_signed() - (seconds * 1000.0) as i64,
        })
    }

    /// Returns the clock step since `previous`, if it is from the same boot.
    pub(super) fn clock_step_since(&self, previous: &Self) -> Option<i64> {
        (self.id == previous.id).then(|| self.at_ms.saturating_sub(previous.at_ms))
    }
}
