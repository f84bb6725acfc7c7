//! Pagination of long lists.

use std::ops::Range;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::error::LogError;

/// Selects a page of a list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PagePosition {
    /// The page that starts at this index or epoch.
    From(u64),
    /// The page that ends at this index or epoch.
    Until(u64),
    /// The page at this time, in POSIX milliseconds.
    At(u64),
}

impl PagePosition {
    /// Parses an ISO 8601 date or time. A value without an offset is in UTC.
    pub fn parse_time(text: &str) -> Option<Self> {
        let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
        let time = text.parse::<Timestamp>().or_else(in_utc).ok()?;
        Some(Self::At(time.as_millisecond().try_into().unwrap_or(0)))
    }
}

/// The positions of further pages, in one direction.
#[derive(Debug, Clone, Copy)]
pub struct PageLinks {
    /// The adjacent page.
    pub nearest: PagePosition,
    /// The page at the end of the list.
    pub furthest: PagePosition,
}

/// One page of a list.
#[derive(Debug, Clone)]
pub struct ListPage<T> {
    /// The items on this page.
    pub items: Vec<T>,
    /// The older pages, if any.
    pub older: Option<PageLinks>,
    /// The newer pages, if any.
    pub newer: Option<PageLinks>,
}

/// Returns the first number in `range` for which `is_reached` is true, or `range.end`, by binary
/// search. `is_reached` must be monotonic.
pub(super) fn binary_search_first(
    mut range: Range<u64>,
    mut is_reached: impl FnMut(u64) -> Result<bool, LogError>,
) -> Result<u64, LogError> {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        match is_reached(middle)? {
            true => range.end = middle,
            false => range.start = middle + 1,
        }
    }
    Ok(range.start)
}
