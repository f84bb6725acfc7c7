use std::{io, path::PathBuf};

use anyhow::ensure;
use cedulon_core::clock::display_ms;
use cedulon_issuer::{ExportFiles, ExportFormat, ExportPeriod, ExportSummary, GateRole};
use serde::Serialize;
use serde_json::json;

use super::flags::Connection;
use crate::{
    ExitStatus, args,
    commands::out_file,
    output::{OutputFormat, Terminal},
};

/// Write the closed epochs that overlap a period, ready for `witness audit`
///
/// Queries the running gate, or reads the data directory if no gate is running. With --format csv,
/// writes one row for each attempt in the period instead, for a spreadsheet.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  witness gate export --out books.cbor --extract extract.json
  witness gate export --from 2027-01-01 --to 2027-02-01 --format json --out january.jsonl
  witness gate export --from 2027-01-01 --to 2027-02-01 --format csv --out january.csv")]
pub(super) struct Args {
    /// A new file for the books. If earlier epochs are left out, the last of those goes to FILE.after
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The start of the period, inclusive [default: the start of the books]
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms)]
    from: Option<u64>,
    /// The end of the period, exclusive [default: the end of the last closed epoch; for csv, now]
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms)]
    to: Option<u64>,
    /// A sequence of COSE objects, the presented JSON with one object a line, or a table
    #[arg(long = "format", value_name = "FORMAT", default_value = "cose", value_parser = ["cose", "json", "csv"])]
    form: String,
    /// Also write the simulated rail's signed extract for the period
    #[arg(long, value_name = "FILE")]
    extract: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExportOutput {
    #[serde(flatten)]
    summary: ExportSummary,
    /// The arguments of `witness audit` that the export itself can supply.
    audit_args: Vec<String>,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        if self.form == "csv" {
            return self.write_csv();
        }
        let files = ExportFiles {
            books: self.out.clone(),
            format: if self.form == "json" {
                ExportFormat::Json
            } else {
                ExportFormat::Cose
            },
            extract: self.extract.clone(),
        };
        (files
            .extract
            .iter()
            .chain([&files.books, &files.previous_checkpoint_path()]))
        .try_for_each(|path| out_file::check_creatable(path))?;
        let directory = (self.connection.url.is_none()).then(|| self.connection.data.directory());
        let local_result = match &directory {
            Some(directory) => files.save_from_directory(directory, self.period())?,
            None => None,
        };
        let summary = match local_result {
            Some(summary) => summary,
            None => files.save_from_gate(
                &self.connection.create_client(GateRole::Operator)?,
                self.period(),
            )?,
        };
        let report = ExportOutput {
            audit_args: files.build_audit_args(&summary, self.period(), directory.as_ref()),
            summary,
        };
        self.format
            .print_outcome(true, &report, |out| self.print_report(out, &report))
    }

    fn write_csv(&self) -> anyhow::Result<ExitStatus> {
        ensure!(
            self.extract.is_none(),
            "--extract goes with books for an audit, not with --format csv"
        );
        out_file::check_creatable(&self.out)?;
        let local_result = (self.connection.url.is_none()).then(|| {
            ExportFiles::save_csv_from_directory(
                &self.out,
                &self.connection.data.directory(),
                self.period(),
            )
        });
        if local_result.transpose()?.flatten().is_none() {
            ExportFiles::save_csv_from_gate(
                &self.out,
                &self.connection.create_client(GateRole::Operator)?,
                self.period(),
            )?;
        }
        self.format
            .print_outcome(true, &json!({"file": self.out}), |out| {
                out.write_line(format_args!(
                    "Wrote a row for each attempt to {}.",
                    self.out.display()
                ))
            })
    }

    fn period(&self) -> ExportPeriod {
        ExportPeriod {
            from_ms: self.from,
            to_ms: self.to,
        }
    }

    fn print_report(
        &self,
        out: &mut Terminal,
        ExportOutput {
            summary,
            audit_args,
        }: &ExportOutput,
    ) -> io::Result<()> {
        out.write_line(format_args!(
            "Wrote epochs {} to {} to {}.",
            summary.first_epoch,
            summary.last_epoch,
            self.out.display()
        ))?;
        out.write_field(
            "span",
            format_args!(
                "{} to {}",
                display_ms(summary.start_ms),
                display_ms(summary.end_ms)
            ),
        )?;
        if summary.open_attempts > 0 {
            out.write_field(
                "WARNING",
                format_args!(
                    "{} attempts are still open, and an audit fails on any that paid",
                    summary.open_attempts
                ),
            )?;
        }
        if summary.unanchored_epochs > 0 {
            out.write_field(
                "not anchored",
                format_args!("{} of the epochs", summary.unanchored_epochs),
            )?;
        }
        out.write_line(match self.extract {
            Some(_) => "Audit them with:",
            None => {
                "Audit them with this, and the rail's --extract, --rail-key, --account and --rail:"
            }
        })?;
        let quoted_args =
            shlex::try_join(audit_args.iter().map(String::as_str)).map_err(io::Error::other)?;
        out.write_line(format_args!("  witness audit {quoted_args}"))
    }
}
