//! Time sources and formatting. Callers inject a [`Clock`], so that validation logic stays pure and
//! tests can advance time.

use std::sync::Arc;
#[cfg(feature = "os")]
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// A source of POSIX milliseconds.
pub type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

/// Returns a clock that reads the system time.
#[cfg(feature = "os")]
pub fn system_clock() -> Clock {
    Arc::new(now_ms)
}

/// Returns a monotonic clock of the milliseconds since this call. The clock may pause while the
/// machine is suspended.
#[cfg(feature = "os")]
pub fn monotonic_clock() -> Clock {
    let start = Instant::now();
    Arc::new(move || start.elapsed().as_millis() as u64)
}

/// Returns the system time in POSIX milliseconds.
#[cfg(feature = "os")]
pub fn now_ms() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// Formats POSIX milliseconds as RFC 3339 in UTC, or as a number if `ms` is out of the date range.
pub fn display_ms(ms: u64) -> String {
    let time = i64::try_from(ms)
        .ok()
        .and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    time.map_or_else(|| format!("{ms} ms"), |time| time.to_string())
}

/// Parses a duration such as `500ms`, `30s`, `1h30m` or `7d` into milliseconds.
pub fn parse_duration(text: &str) -> Option<u64> {
    let span: Span = text.parse().ok()?;
    let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    duration.as_millis().try_into().ok()
}

/// Formats `ms` as a duration such as `1h 30m` or `7d`.
pub fn display_duration(ms: u64) -> String {
    const DAY_MS: u64 = 86_400_000;
    let remainder = SignedDuration::from_millis((ms % DAY_MS).cast_signed());
    match ms / DAY_MS {
        0 => format!("{remainder:#}"),
        days if remainder.is_zero() => format!("{days}d"),
        days => format!("{days}d {remainder:#}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_trip_through_text() {
        for text in ["500ms", "1h 30m", "7d", "1d 30m"] {
            assert_eq!(parse_duration(text).map(display_duration).unwrap(), text);
        }
    }
}
