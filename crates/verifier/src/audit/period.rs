use std::fmt;

use cedulon_books::ExtractScope;
use cedulon_core::{clock::display_ms, objects::Checkpoint, scitt::EpochClaim};
use jiff::{Span, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};

/// A half-open span of POSIX milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    /// The inclusive start.
    pub start_ms: u64,
    /// The exclusive end.
    pub end_ms: u64,
}

impl Period {
    /// The period from 0 to `u64::MAX`.
    pub const ALL_TIME: Self = Self::new(0, u64::MAX);

    /// Creates the period from `start_ms`, inclusive, to `end_ms`, exclusive.
    pub const fn new(start_ms: u64, end_ms: u64) -> Self {
        Self { start_ms, end_ms }
    }

    /// Parses a calendar month in UTC, such as `2027-01`.
    pub fn parse_month(text: &str) -> Option<Self> {
        let first_day: Date = format!("{text}-01").parse().ok()?;
        let to_ms = |day: Date| {
            TimeZone::UTC
                .to_timestamp(day.into())
                .ok()?
                .as_millisecond()
                .try_into()
                .ok()
        };
        Some(Self::new(
            to_ms(first_day)?,
            to_ms(first_day.checked_add(Span::new().months(1)).ok()?)?,
        ))
    }

    /// Returns a label for file names: `2027-01` for a calendar month, or else the start and end
    /// times.
    pub fn label(self) -> String {
        let [start, end] = [self.start_ms, self.end_ms].map(display_ms);
        match start
            .get(..7)
            .filter(|month| Self::parse_month(month) == Some(self))
        {
            Some(month) => month.into(),
            None => format!("{start}_{end}").replace(':', ""),
        }
    }

    /// Returns the period of one millisecond that starts at `ms`.
    pub fn instant(ms: u64) -> Self {
        Self::new(ms, ms.saturating_add(1))
    }

    /// Returns the shortest period that contains all of `periods`.
    pub(super) fn hull(periods: impl IntoIterator<Item = Self>) -> Option<Self> {
        periods.into_iter().reduce(Self::join)
    }

    /// Returns the shortest period that contains `self` and `other`.
    pub(super) fn join(self, other: Self) -> Self {
        let start_ms = self.start_ms.min(other.start_ms);
        Self::new(start_ms, self.end_ms.max(other.end_ms))
    }

    /// Returns this period extended by `ms` on each side.
    pub fn widened(self, ms: u64) -> Self {
        let start_ms = self.start_ms.saturating_sub(ms);
        Self::new(start_ms, self.end_ms.saturating_add(ms))
    }

    pub(super) fn contains(self, ms: u64) -> bool {
        (self.start_ms..self.end_ms).contains(&ms)
    }

    pub(super) fn includes(self, other: Self) -> bool {
        self.join(other) == self
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.start_ms < other.end_ms && other.start_ms < self.end_ms
    }
}

impl From<&Checkpoint> for Period {
    fn from(checkpoint: &Checkpoint) -> Self {
        Self::new(checkpoint.start_ms, checkpoint.end_ms)
    }
}

impl From<&EpochClaim> for Period {
    fn from(claim: &EpochClaim) -> Self {
        Self::new(claim.start_ms, claim.end_ms)
    }
}

impl From<&ExtractScope> for Period {
    fn from(scope: &ExtractScope) -> Self {
        Self::new(scope.window_start_ms, scope.window_end_ms)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, end) = (display_ms(self.start_ms), display_ms(self.end_ms));
        write!(f, "{start} to {end}")
    }
}
