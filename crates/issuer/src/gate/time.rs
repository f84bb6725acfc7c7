//! The gate's trusted time.
//!
//! A time that is too late expires the sliding windows, and once it is in a receipt, no later
//! receipt can be dated before it. So the gate follows a step of its clock only if the step is
//! small, or the witness confirms it. Until then it extrapolates with a monotonic clock.
//!
//! After a reboot, a clock that is ahead looks like downtime. So a gate with a witness also tracks
//! a *confirmed* time: the latest that a witness has confirmed, plus what the monotonic clock has
//! measured since. A payment counts from the trusted time, and expires by the confirmed time, so it
//! counts for at least a full window whichever of them is right.

use std::cell::Cell;

use cedulon_core::clock::Clock;

use super::settings::Settings;

/// The largest step that is trusted without confirmation. A witness accepts a checkpoint this far
/// ahead.
pub(super) const MAX_STEP_MS: u64 = 5 * 60_000;
const DAY_MS: u64 = 86_400_000;
/// After a reboot, a wrong clock is indistinguishable from downtime. This much is trusted without
/// confirmation.
const MAX_DOWNTIME_MS: u64 = 3 * DAY_MS;
/// The same for a gate without a witness, where only the operator can confirm more.
const MAX_DOWNTIME_WITHOUT_WITNESS_MS: u64 = 90 * DAY_MS;

pub(super) struct GateClock {
    clock: Clock,
    steady_clock: Clock,
    /// The largest offset of any trusted time from the steady clock.
    offset_ms: Cell<i128>,
    /// The largest step that is currently trusted. Includes downtime until the first trusted
    /// reading.
    max_step_ms: Cell<u64>,
    /// The offset of the confirmed time from the steady clock; `None` for a gate without a witness.
    confirmed_offset_ms: Cell<Option<i128>>,
}

#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    /// The clock's time, excluding any unconfirmed jump.
    pub time_ms: u64,
    /// How far the clock is ahead of that; normally 0.
    pub jump_ms: u64,
    /// The latest trusted time, plus the time elapsed since.
    steady_ms: u64,
    /// The confirmed time; `u64::MAX` for a gate without a witness.
    pub confirmed_ms: u64,
}

impl ClockReading {
    /// Returns the time from which a payment counts in the windows, which is at least the books'
    /// `latest_ms`. If the clock is slightly behind the books, this stalls until it catches up. If
    /// it is far behind, as after a wrong clock is corrected, this advances by the steady clock,
    /// since otherwise no budget would be freed for that long.
    pub(super) fn window_ms(self, latest_ms: u64) -> u64 {
        match latest_ms.saturating_sub(self.time_ms) {
            0..=MAX_STEP_MS => self.get_corrected_ms().max(latest_ms),
            _ => self.steady_ms.max(latest_ms),
        }
    }

    /// Returns the clock's time, or the confirmed time if the clock has been set far behind that.
    /// A period that started at the earlier time would end early once the clock is corrected.
    pub(super) fn get_corrected_ms(self) -> u64 {
        let is_set_back = self.confirmed_ms != u64::MAX
            && self.confirmed_ms.saturating_sub(self.time_ms) > MAX_STEP_MS;
        if is_set_back {
            self.confirmed_ms
        } else {
            self.time_ms
        }
    }

    /// Returns the time by which the budgets' windows slide.
    pub(super) fn get_confirmed_window_ms(self, latest_ms: u64) -> u64 {
        self.window_ms(latest_ms).min(self.confirmed_ms)
    }

    /// Returns the confirmed time if it is before [`Self::window_ms`], for a record.
    pub(super) fn get_lagging_confirmed_ms(self, latest_ms: u64) -> Option<u64> {
        (self.confirmed_ms < self.window_ms(latest_ms)).then_some(self.confirmed_ms)
    }
}

impl GateClock {
    /// Creates the clock. `last_ms` is the latest time in the books, which an idle gate advances
    /// only once per epoch. `confirmed_ms` is the latest confirmed time in the books. `step_ms` is
    /// the known forward step of the clock since the gate last ran.
    pub(super) fn new(settings: &Settings, last_ms: u64, confirmed_ms: u64, step_ms: u64) -> Self {
        let downtime_ms = match settings.anchoring {
            _ if settings.trust_clock => u64::MAX,
            Some(_) => MAX_DOWNTIME_MS,
            None => MAX_DOWNTIME_WITHOUT_WITNESS_MS,
        };
        let clock = Self {
            clock: settings.clock.clone(),
            steady_clock: settings.steady_clock.clone(),
            offset_ms: Cell::new(i128::MIN),
            max_step_ms: Cell::new(downtime_ms.saturating_add(settings.epoch_ms)),
            confirmed_offset_ms: Cell::new(settings.anchoring.as_ref().map(|_| i128::MIN)),
        };
        clock.advance_confirmed_time(confirmed_ms);
        if settings.trust_clock {
            clock.advance_confirmed_time((clock.clock)());
        }
        clock.trust_up_to(last_ms);
        if step_ms > MAX_STEP_MS && !settings.trust_clock {
            clock.trust_up_to((clock.clock)().saturating_sub(step_ms));
            clock.max_step_ms.set(MAX_STEP_MS);
        }
        clock.read();
        clock
    }

    pub(super) fn read(&self) -> ClockReading {
        let (clock_ms, steady_ms) = ((self.clock)(), i128::from((self.steady_clock)()));
        let expected_ms =
            u64::try_from((steady_ms + self.offset_ms.get()).max(0)).unwrap_or(u64::MAX);
        let confirmed_ms = self
            .confirmed_offset_ms
            .get()
            .map_or(u64::MAX, |offset_ms| {
                u64::try_from((steady_ms + offset_ms).max(0)).unwrap_or(u64::MAX)
            });
        let jump_ms = clock_ms.saturating_sub(expected_ms);
        if jump_ms > self.max_step_ms.get() {
            return ClockReading {
                time_ms: expected_ms,
                jump_ms,
                steady_ms: expected_ms,
                confirmed_ms,
            };
        }
        self.max_step_ms.set(MAX_STEP_MS);
        self.raise_offset(i128::from(clock_ms) - steady_ms);
        ClockReading {
            time_ms: clock_ms,
            jump_ms: 0,
            confirmed_ms,
            steady_ms: expected_ms,
        }
    }

    /// Trusts the clock up to `witness_ms`. Never moves the time beyond the clock's.
    pub(super) fn confirm(&self, witness_ms: u64) {
        self.trust_up_to(witness_ms);
        self.max_step_ms.set(MAX_STEP_MS);
        // As at startup, a witness confirms a clock that is at most `MAX_STEP_MS` ahead of its own.
        let clock_ms = (self.clock)();
        let is_clock_confirmed = clock_ms <= witness_ms.saturating_add(MAX_STEP_MS);
        self.advance_confirmed_time(if is_clock_confirmed {
            clock_ms
        } else {
            witness_ms
        });
    }

    fn advance_confirmed_time(&self, confirmed_ms: u64) {
        let offset_ms = i128::from(confirmed_ms) - i128::from((self.steady_clock)());
        let previous_offset_ms = self.confirmed_offset_ms.get();
        self.confirmed_offset_ms
            .set(previous_offset_ms.map(|previous| previous.max(offset_ms)));
    }

    fn trust_up_to(&self, now_ms: u64) {
        self.raise_offset(i128::from(now_ms) - i128::from((self.steady_clock)()));
    }

    fn raise_offset(&self, offset_ms: i128) {
        self.offset_ms.set(self.offset_ms.get().max(offset_ms));
    }
}
