use std::collections::VecDeque;

use minicbor::{Decode, Encode};

use crate::units::Units;

/// The time at which an amount is added to a window.
#[derive(Debug, Clone, Copy)]
pub(crate) struct EntryTime {
    /// The amount counts for a full window from this time.
    pub at_ms: u64,
    /// Previous amounts expire only up to this time, which is at most `at_ms`.
    pub confirmed_ms: u64,
}

/// A sliding sum over the last `length_ms`. Only `add` drops expired entries, so reading at a wrong
/// time frees no budget.
#[derive(Encode, Decode)]
pub(super) struct Window {
    #[n(0)]
    pub length_ms: u64,
    /// The expiry time of each entry, and the running total before it.
    #[n(1)]
    entries: VecDeque<(u64, Units)>,
    /// The running total. May wrap, since only differences are used.
    #[n(2)]
    total: Units,
    /// Below this entry count, the window is exact to the millisecond. Above it, the window is
    /// divided into this many steps, and each amount expires at the end of its step. That bounds
    /// memory, and frees budget slightly late, never early.
    #[n(3)]
    exact_entries: usize,
}

impl Window {
    pub(super) fn new(length_ms: u64, exact_entries: usize) -> Self {
        Self {
            length_ms,
            entries: VecDeque::new(),
            total: Units(0),
            exact_entries,
        }
    }

    /// Adds `value`. `time.at_ms` must not decrease between calls.
    pub(super) fn add(&mut self, value: u128, time: EntryTime) {
        let EntryTime {
            at_ms,
            confirmed_ms,
        } = time;
        while self
            .entries
            .pop_front_if(|(expiry_ms, _)| *expiry_ms <= confirmed_ms)
            .is_some()
        {}
        let mut expiry_ms = at_ms.saturating_add(self.length_ms);
        if self.entries.len() >= self.exact_entries {
            let step_ms = self.length_ms.div_ceil(self.exact_entries as u64);
            expiry_ms = expiry_ms
                .checked_next_multiple_of(step_ms)
                .unwrap_or(u64::MAX);
        }
        if (self.entries.back()).is_none_or(|(last_ms, _)| *last_ms < expiry_ms) {
            self.entries.push_back((expiry_ms, self.total));
        }
        self.total.0 = self.total.0.wrapping_add(value);
    }

    pub(super) fn sum(&self, now_ms: u64) -> u128 {
        let expired_count = self
            .entries
            .partition_point(|(expiry_ms, _)| *expiry_ms <= now_ms);
        self.entries
            .get(expired_count)
            .map_or(0, |(_, before)| self.total.0.wrapping_sub(before.0))
    }

    /// Returns the milliseconds from `now_ms` until the sum is at most `max_sum`.
    pub(super) fn compute_delay_ms(&self, max_sum: u128, now_ms: u64) -> u64 {
        let excess_count = self
            .entries
            .partition_point(|(_, before)| self.total.0.wrapping_sub(before.0) > max_sum);
        let last = excess_count
            .checked_sub(1)
            .and_then(|last| self.entries.get(last));
        last.map_or(0, |(expiry_ms, _)| expiry_ms.saturating_sub(now_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXACT_ENTRIES: usize = 8192;

    #[test]
    fn a_window_matches_a_naive_sum() {
        let mut rng = fastrand::Rng::with_seed(4);
        let (mut window, mut added, mut now) = (Window::new(100, EXACT_ENTRIES), Vec::new(), 0);
        window.total.0 = u128::MAX - 1000;
        for _ in 0..500 {
            now += rng.u64(..40) / 10 * rng.u64(..20);
            let value = rng.u128(1..50);
            window.add(
                value,
                EntryTime {
                    at_ms: now,
                    confirmed_ms: now,
                },
            );
            added.push((now, value));
            let sum_at = |time_ms: u64| -> u128 {
                added
                    .iter()
                    .filter(|(ms, _)| ms + 100 > time_ms)
                    .map(|(_, value)| value)
                    .sum()
            };
            let (later, max_sum) = (now + rng.u64(..120), rng.u128(..200));
            assert_eq!(window.sum(later), sum_at(later));
            let wait = (0..).find(|wait| sum_at(later + wait) <= max_sum);
            assert_eq!(Some(window.compute_delay_ms(max_sum, later)), wait);
        }
        assert!(window.entries.len() <= 100);
    }

    #[test]
    fn a_saturated_window_overestimates_by_at_most_one_step_in_bounded_memory() {
        let (length_ms, step_ms, interval_ms) = (100 * EXACT_ENTRIES as u64, 100, 7);
        let mut window = Window::new(length_ms, EXACT_ENTRIES);
        for number in 1..=400_000 {
            let now_ms = number * interval_ms;
            window.add(
                1,
                EntryTime {
                    at_ms: now_ms,
                    confirmed_ms: now_ms,
                },
            );
            let exact = u128::from(number.min(length_ms.div_ceil(interval_ms)));
            let late = u128::from(step_ms / interval_ms + 1);
            assert!((exact..=exact + late).contains(&window.sum(now_ms)));
            assert!(window.entries.len() <= 2 * EXACT_ENTRIES + 1);
        }
    }
}
