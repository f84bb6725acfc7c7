//! Selection of a subset of a history's epochs.

use std::ops::{Range, RangeInclusive};

use super::History;

/// The epochs to fetch from a history. The genesis, all evidence and all key events are always
/// included.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EpochSelection {
    /// A range of epoch numbers, which is clamped to the logged range.
    pub epochs: Option<RangeInclusive<u64>>,
    /// A time range in POSIX milliseconds, which selects the epochs that overlap it.
    pub time_ms: Option<Range<u64>>,
}

impl EpochSelection {
    /// Returns whether `history` contains every selected epoch.
    pub fn is_covered_by(&self, history: &History) -> bool {
        let (Some(stream), Some(last)) = (history.stream, history.epochs.last()) else {
            return history.stream.is_none();
        };
        let adjacent_claims = history
            .epochs
            .windows(2)
            .map(|pair| (pair[0].claim, pair[1].claim));
        let gaps =
            adjacent_claims.map(|(previous, next)| (previous, next.epoch - 1, next.start_ms));
        let mut gaps = gaps.chain([(last.claim, stream.last, u64::MAX)]);
        let epoch_range = self.clamp_epochs(history);
        history.epochs[0].claim.epoch == stream.first
            && !gaps.any(|(previous, gap_end_epoch, end_ms)| {
                let by_number = epoch_range.as_ref().is_some_and(|range| {
                    previous.epoch < *range.end() && *range.start() <= gap_end_epoch
                });
                let by_time = self
                    .time_ms
                    .as_ref()
                    .is_some_and(|range| previous.end_ms < range.end && range.start < end_ms);
                previous.epoch < gap_end_epoch && (by_number || by_time)
            })
    }

    /// Returns [`Self::epochs`], clamped to the logged range.
    pub fn clamp_epochs(&self, history: &History) -> Option<RangeInclusive<u64>> {
        let (requested, logged) = (self.epochs.as_ref()?, history.stream?);
        let clamp_epoch = |epoch: &u64| *epoch.clamp(&logged.first, &logged.last);
        Some(clamp_epoch(requested.start())..=clamp_epoch(requested.end()))
    }
}
