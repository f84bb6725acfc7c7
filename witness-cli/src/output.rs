//! Command output. Control characters from users' files are always escaped before they reach a
//! terminal.

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, StdoutLock, Write},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use cedulon_verifier::verify::Refutation;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tracing::Level;
use tracing_subscriber::{
    filter::{Targets, dynamic_filter_fn},
    fmt::format::debug_fn,
    prelude::*,
};

use crate::ExitStatus;

static IS_SERVICE: AtomicBool = AtomicBool::new(false);
static HAS_REPORTED: AtomicBool = AtomicBool::new(false);

/// The `--json` flag of every command that reports.
#[derive(clap::Args, Clone, Copy)]
pub(crate) struct OutputFormat {
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

impl OutputFormat {
    /// Prints `report` as JSON with `--json`, and otherwise calls `write_text`.
    pub(crate) fn print_report(
        self,
        report: &impl Serialize,
        write_text: impl FnOnce(&mut Terminal) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.print(|out| serde_json::to_writer_pretty(out, report), write_text)
    }

    /// Like [`Self::print_report`], but adds `ok` to the JSON object and returns the matching exit
    /// status.
    pub(crate) fn print_outcome(
        self,
        ok: bool,
        report: &impl Serialize,
        write_text: impl FnOnce(&mut Terminal) -> io::Result<()>,
    ) -> anyhow::Result<ExitStatus> {
        #[derive(Serialize)]
        struct ReportWithStatus<T> {
            ok: bool,
            #[serde(flatten)]
            report: T,
        }
        self.print_report(&ReportWithStatus { ok, report }, write_text)?;
        Ok(ExitStatus::from_passed(ok))
    }

    /// Like [`Self::print_report`], for one event of a stream: the JSON is a single line.
    pub(crate) fn print_event(
        self,
        report: &impl Serialize,
        write_text: impl FnOnce(&mut Terminal) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.print(|out| serde_json::to_writer(out, report), write_text)
    }

    /// Reports that the proof in `file` is invalid.
    pub(crate) fn print_not_proven(
        self,
        file: &Path,
        cause: &Refutation,
    ) -> anyhow::Result<ExitStatus> {
        let report = serde_json::json!({"error": cause.to_string()});
        self.print_outcome(false, &report, |out| {
            out.write_line(format_args!("NOT PROVEN: {}: {cause}", file.display()))
        })
    }

    /// Prints the error that ended a command. With `--json`, also prints it as the report if there
    /// was none.
    pub(crate) fn print_error(self, error: &anyhow::Error) {
        let message = format_error_chain(error);
        print_note(format_args!("error: {message}"));
        if self.json && !HAS_REPORTED.load(Relaxed) {
            let report = serde_json::json!({"error": message});
            let _ = self.print_outcome(false, &report, |_| Ok(()));
        }
    }

    fn print(
        self,
        write_json: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> serde_json::Result<()>,
        write_text: impl FnOnce(&mut Terminal) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        HAS_REPORTED.store(true, Relaxed);
        let mut terminal = Terminal(BufWriter::new(io::stdout().lock()));
        let result = match self.json {
            true => write_json(&mut terminal.0)
                .map_err(io::Error::from)
                .and_then(|()| terminal.write_line("")),
            false => write_text(&mut terminal),
        };
        match result.and_then(|()| terminal.0.flush()) {
            // A reader such as `head` may close the pipe early, which must not change the exit
            // status.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Formats `error` and its causes on one line, omitting any cause that the message already
/// includes.
fn format_error_chain(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

/// A line-oriented writer to standard output.
pub(crate) struct Terminal(BufWriter<StdoutLock<'static>>);

impl Terminal {
    /// Writes one line. Line breaks and other control characters in `text` are escaped.
    pub(crate) fn write_line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.0, "{}", escape_control_characters(&text.to_string()))
    }

    /// Writes a line for each of the first 50 `items`, and the count of the remainder.
    pub(crate) fn write_list<T>(
        &mut self,
        items: &[T],
        format_item: impl Fn(&T) -> String,
    ) -> io::Result<()> {
        const MAX_ITEMS: usize = 50;
        items
            .iter()
            .take(MAX_ITEMS)
            .try_for_each(|item| self.write_line(format_item(item)))?;
        match items.len().saturating_sub(MAX_ITEMS) {
            0 => Ok(()),
            omitted_count => self.write_line(format_args!(
                "and {omitted_count} more; --json lists them all"
            )),
        }
    }

    /// Writes a warning if the witness's tree head could not be persisted.
    pub(crate) fn warn_if_not_persisted(&mut self, is_persisted: bool) -> io::Result<()> {
        match is_persisted {
            true => Ok(()),
            false => self.write_line("This machine remembers nothing of the witness, so it would not notice an old copy of the log. Set WITNESS_STATE to a writable directory."),
        }
    }

    /// Writes an indented name and value.
    pub(crate) fn write_field(&mut self, name: &str, value: impl Display) -> io::Result<()> {
        self.write_line(format_args!("  {name:<12} {value}"))
    }
}

/// Writes one line to standard error, escaped like [`Terminal::write_line`].
pub(crate) fn print_note(text: impl Display) {
    let _ = writeln!(
        io::stderr(),
        "{}",
        escape_control_characters(&text.to_string())
    );
}

/// Installs the tracing subscriber, which sends the library's warnings, such as a slow witness, to
/// standard error.
pub(crate) fn init_tracing() {
    let is_service = || IS_SERVICE.load(Relaxed);
    let stderr = || {
        let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr);
        layer.with_target(false).log_internal_errors(false)
    };
    let warnings = tracing_subscriber::fmt::layer()
        .fmt_fields(debug_fn(|out, _, value| {
            write!(out, "{}", escape_control_characters(&format!("{value:?}")))
        }))
        .with_writer(io::stderr)
        .with_target(false)
        .with_level(false)
        .without_time()
        .with_filter(Targets::new().with_targets([
            ("cedulon_client", Level::WARN),
            ("cedulon_books", Level::WARN),
            ("cedulon_verifier::audit", Level::WARN),
            ("cedulon_witness::audit", Level::WARN),
        ]))
        .with_filter(dynamic_filter_fn(move |_, _| !is_service()));
    let log = match io::stderr().is_terminal() {
        true => stderr().boxed(),
        false => stderr().json().flatten_event(true).boxed(),
    };
    let levels = Targets::new()
        .with_default(Level::INFO)
        .with_targets([("actix_server", Level::WARN), ("sled", Level::ERROR)]);
    tracing_subscriber::registry()
        .with(log.with_filter(dynamic_filter_fn(move |_, _| is_service())))
        .with(warnings)
        .with(levels)
        .init();
}

/// Enables the full service log on standard error: as text on a terminal, and as JSON otherwise.
pub(crate) fn enable_service_logging() {
    IS_SERVICE.store(true, Relaxed);
}

/// Returns a progress bar on standard error, which is drawn only on a terminal.
pub(crate) fn create_progress_bar(label: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} {eta}");
    ProgressBar::new(total)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(label)
        .with_finish(ProgressFinish::AndClear)
}

/// Returns a progress callback that displays the completed and total counts.
pub(crate) fn create_count_callback(label: &'static str) -> impl Fn(u64, u64) + Send + Sync {
    let bar = create_progress_bar(label, 0);
    move |done, total| {
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        })
    }
}

/// Returns a progress callback that displays a percentage, for work whose units mean nothing to
/// users.
pub(crate) fn create_percentage_callback(label: &'static str) -> impl FnMut(u64, u64) {
    let bar = create_progress_bar(label, 100);
    move |done, total| bar.set_position(done.saturating_mul(100) / total.max(1))
}

fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let affects_layout = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character.is_control() || affects_layout {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(
            super::escape_control_characters("é\x1b[2J\nPASSED\u{202e}"),
            r"é\u{1b}[2J\nPASSED\u{202e}"
        );
    }
}
