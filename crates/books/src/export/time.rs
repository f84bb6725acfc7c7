//! Parses dates and times in the formats that bank statements use.

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    tz::{Offset, TimeZone},
};

use super::{
    error::ExportRowError,
    layout::{DateOrder, Layout, is_same_title},
};

/// The years 2000 to 2100, in POSIX milliseconds. No audit would evaluate a row outside them.
const VALID_RANGE_MS: std::ops::Range<u64> = 946_684_800_000..4_133_980_800_000;
/// The start of the year 2034, in POSIX seconds.
const FIRST_AMBIGUOUS_SECOND: u64 = 2_019_686_400;

/// Returns the POSIX milliseconds of `cell`, in the column `title`. A date without a time is the
/// start of that day.
pub(super) fn parse_time_cell(
    cell: &str,
    title: &str,
    layout: &Layout,
) -> Result<u64, ExportRowError> {
    let is_in_ms = || is_same_title(title, "timestampMs");
    let time_ms = match cell.parse::<u64>() {
        Ok(seconds) if VALID_RANGE_MS.contains(&seconds.saturating_mul(1000)) => match is_in_ms() {
            true => return Err(ExportRowError::TimeInSeconds(cell.into())),
            false if seconds >= FIRST_AMBIGUOUS_SECOND && may_be_compact_time(cell, title) => {
                return Err(ExportRowError::AmbiguousNumericTime(cell.into()));
            }
            false => Some(seconds * 1000),
        },
        // Eight digits are a date, such as 20261205.
        Ok(ms) if cell.len() > 8 || is_in_ms() => Some(ms),
        _ => u64::try_from(parse_text(cell, title, layout)?.as_millisecond()).ok(),
    };
    let time_ms = time_ms.filter(|ms| VALID_RANGE_MS.contains(ms));
    time_ms.ok_or_else(|| ExportRowError::TimeOutOfRange {
        title: title.into(),
        value: cell.into(),
    })
}

/// Returns whether the ten digits of `cell` are also a date and time, and `title` allows that.
fn may_be_compact_time(cell: &str, title: &str) -> bool {
    let title = title.to_lowercase();
    let is_posix_title = ["unix", "posix", "epoch"]
        .iter()
        .any(|word| title.contains(word));
    let formats = ["%Y%m%d%H", "%y%m%d%H%M", "%d%m%y%H%M"];
    !is_posix_title
        && formats
            .iter()
            .any(|format| DateTime::strptime(format, cell).is_ok())
}

/// Returns whether `cell` starts with a time of day, such as `8:10 PM` or `20:10:00`, or has one
/// under the title `Time`.
pub(super) fn has_time_of_day(cell: &str, title: &str) -> bool {
    let Some((hours, remainder)) = cell.split_once(':') else {
        return false;
    };
    let minutes = remainder
        .split(|character: char| !character.is_ascii_digit())
        .next();
    is_same_title(title, "time")
        || hours.parse::<u8>().is_ok_and(|hours| hours < 24)
            && minutes.is_some_and(|minutes| minutes.len() == 2 && minutes < "60")
}

/// Returns whether `cell`, which [`parse_time_cell`] accepts, has no time of day.
pub(super) fn is_date_only(cell: &str) -> bool {
    let is_posix_time = cell.len() > 8 && cell.parse::<u64>().is_ok();
    !cell.contains(':') && !is_posix_time && cell.parse::<Timestamp>().is_err()
}

/// Applies the offset in `cell`, else the offset in `title`, else the layout's time zone.
fn parse_text(cell: &str, title: &str, layout: &Layout) -> Result<Timestamp, ExportRowError> {
    if let Ok(timestamp) = cell.parse() {
        return Ok(timestamp);
    }
    let not_a_time = || ExportRowError::NotATime(cell.into());
    let (date, time, cell_offset) = split_datetime(cell).ok_or_else(not_a_time)?;
    let date = self::parse_date(date, layout.date_order)?.ok_or_else(not_a_time)?;
    let to_timestamp =
        |zone: &TimeZone| (zone.to_timestamp(date.to_datetime(time))).map_err(|_| not_a_time());
    if let Some(offset) = cell_offset {
        return to_timestamp(&TimeZone::fixed(offset));
    }
    let Some(offset) = parse_title_offset(title)? else {
        let zone = layout.time_zone.as_ref();
        return to_timestamp(zone.ok_or_else(|| ExportRowError::NoZone(cell.into()))?);
    };
    let timestamp = to_timestamp(&TimeZone::fixed(offset))?;
    match &layout.time_zone {
        Some(zone) if zone.to_offset(timestamp) != offset => Err(ExportRowError::ZoneConflict {
            title: title.into(),
            value: cell.into(),
        }),
        _ => Ok(timestamp),
    }
}

/// Returns the offset in a title such as `created_utc`, `Date(UTC+1)` or `Time (+05:30)`.
fn parse_title_offset(title: &str) -> Result<Option<Offset>, ExportRowError> {
    let text = title.to_ascii_uppercase();
    let is_word = |&(index, name): &(usize, &str)| {
        !text[..index].ends_with(char::is_alphabetic)
            && !text[index + name.len()..].starts_with(char::is_alphabetic)
    };
    let mut names = text.match_indices("UTC").chain(text.match_indices("GMT"));
    let offset_text = match names.find(is_word) {
        Some((index, name)) => &text[index + name.len()..],
        None => match text.split_once('(').map(|(_, rest)| rest) {
            Some(rest) if rest.starts_with(['+', '-', '\u{2212}']) => rest,
            _ => return Ok(None),
        },
    };
    if !offset_text.contains(|character: char| character.is_ascii_digit()) {
        return Ok(Some(Offset::UTC));
    }
    let offset = parse_offset(offset_text.trim_matches([' ', '_', '(', ')', '[', ']']));
    (offset.map(Some)).ok_or_else(|| ExportRowError::InvalidTitleOffset(title.into()))
}

/// Parses `+1`, `-08`, `+0530` or `+5:30`.
fn parse_offset(text: &str) -> Option<Offset> {
    let (sign, digits) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(digits) => (-1, digits.trim()),
        None => (1, text.strip_prefix('+')?.trim()),
    };
    let (hours, minutes) = match digits.split_once(':') {
        Some(hours_and_minutes) => hours_and_minutes,
        None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
        None => (digits, "0"),
    };
    let hours = hours.parse::<u8>().ok().filter(|hours| *hours <= 14)?;
    let minutes = minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?;
    Offset::from_seconds(sign * (i32::from(hours) * 3600 + i32::from(minutes) * 60)).ok()
}

/// Returns the text of the date, the time of day, and the offset if `cell` has one.
fn split_datetime(cell: &str) -> Option<(&str, Time, Option<Offset>)> {
    let utc = ["UTC", "GMT", "Z"]
        .iter()
        .find_map(|name| cell.strip_suffix(name));
    let (cell, offset) = (utc.unwrap_or(cell).trim_end(), utc.map(|_| Offset::UTC));
    let Some(colon) = cell.find(':') else {
        return Some((cell, Time::midnight(), offset));
    };
    let (date, time) = cell.split_at(cell[..colon].rfind([' ', 'T'])?);
    let (time, offset) = match time.find(['+', '-']) {
        Some(index) => {
            let mut parsed = ["%:z", "%z"]
                .iter()
                .filter_map(|format| jiff::fmt::strtime::parse(format, &time[index..]).ok());
            (&time[1..index], Some(parsed.next()?.offset()?))
        }
        None => (&time[1..], offset),
    };
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    let time = formats
        .iter()
        .find_map(|format| Time::strptime(format, time.trim()).ok())?;
    Some((date.trim_end_matches([',', ' ']), time, offset))
}

fn parse_date(text: &str, order: Option<DateOrder>) -> Result<Option<Date>, ExportRowError> {
    let components: Vec<_> = (text
        .split(['-', '/', '.', ',', ' '])
        .filter(|component| !component.is_empty()))
    .collect();
    let [first, second, last] = components[..] else {
        // The parser would also accept `20261205T143000`, and discard its time of day.
        return Ok(text.parse().ok().filter(|_| text.len() == 8));
    };
    let build_date = |year: &str, month: &str, day: &str| {
        let century = match year.len() {
            2 => "20",
            4 => "",
            _ => return None,
        };
        let text = format!("{century}{year} {month} {day}");
        ["%Y %m %d", "%Y %b %d", "%Y %B %d"]
            .iter()
            .find_map(|format| Date::strptime(format, &text).ok())
    };
    if first.len() == 4 && first.parse::<u16>().is_ok() {
        return Ok(build_date(first, second, last));
    }
    let names_month = text.contains(char::is_alphabetic);
    let year_last = match (
        build_date(last, second, first),
        build_date(last, first, second),
        order,
    ) {
        (day_first, month_first, _) if names_month => day_first.or(month_first),
        (date, _, Some(DateOrder::DayFirst)) | (_, date, Some(DateOrder::MonthFirst)) => date,
        // Where dates have dots, the day is first.
        (date, _, None) if text.contains('.') => date,
        (Some(day_first), Some(month_first), None) if day_first != month_first => {
            return Err(ExportRowError::AmbiguousDate(text.into()));
        }
        (day_first, month_first, None) => day_first.or(month_first),
    };
    match (year_last, build_date(first, second, last), order) {
        (Some(year_last), Some(year_first), None) if year_last != year_first => {
            Err(ExportRowError::AmbiguousYear(text.into()))
        }
        _ => Ok(year_last),
    }
}
