//! The style sheet and formatting helpers shared by the audit report and the witness's pages.

use jiff::Timestamp;
use maud::{Html, html};

use crate::clock::display_ms;

/// The style sheet.
pub const STYLE: &str = include_str!("html.css");

/// Escapes invisible characters in `text`, such as a bidirectional override. maud escapes only
/// markup.
pub fn escape_invisible(text: &str) -> String {
    let chunks = text.split_inclusive(['"', '\'', '\\']).map(|chunk| {
        let (plain, quote) = chunk.split_at(chunk.trim_end_matches(['"', '\'', '\\']).len());
        format!("{}{quote}", plain.escape_debug())
    });
    chunks.collect()
}

/// Formats POSIX milliseconds in UTC, without the time zone name.
pub fn format_date(ms: u64) -> String {
    let time = i64::try_from(ms)
        .ok()
        .and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.map_or_else(
        || display_ms(ms),
        |time| time.strftime("%-d %b %Y, %H:%M:%S%.f").to_string(),
    )
}

/// Renders the time range from `start_ms` to `end_ms`.
pub fn render_time_range(start_ms: u64, end_ms: u64) -> Html {
    html! { span.date { (format_date(start_ms)) } " to " span.date { (format_date(end_ms)) " UTC" } }
}

/// Formats `count` with `noun`, pluralized unless `count` is 1.
pub fn format_count(count: usize, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        group_digits(count),
        if count == 1 { "" } else { "s" }
    )
}

/// Formats `number` with a narrow space as thousands separator, since a comma or point could be
/// misread as a decimal mark.
pub fn group_digits(number: impl ToString) -> String {
    let digits = number.to_string();
    let groups = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join("\u{202f}")
}
