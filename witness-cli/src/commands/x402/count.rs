use std::{io, path::PathBuf};

use cedulon_x402::{CountSummary, ReceiptProblem, count_files};
use serde::Serialize;

use super::{add_error_context, spool::Spool, trust};
use crate::{
    ExitStatus,
    output::{self, OutputFormat, Terminal},
};

/// Count the payments that receipts prove, counting each settlement once
#[derive(clap::Args)]
#[command(after_help = "Example:
  witness x402 count receipts/ --signer seller.jwk --settlements logs.json --pay-to $PAYEE")]
pub(super) struct Args {
    /// Receipts, payment headers or saved responses: files, JSON Lines or directories
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
    #[command(flatten)]
    trust: trust::Args,
}

#[derive(Serialize)]
struct CountOutput {
    #[serde(flatten)]
    summary: CountSummary,
    ambiguous: Spool,
    rejected: Spool,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let (mut ambiguous, mut rejected) = (Spool::new(self.format), Spool::new(self.format));
        let on_problem = |problem: ReceiptProblem| {
            let list = if problem.is_rejected {
                &mut rejected
            } else {
                &mut ambiguous
            };
            list.push(&problem, || {
                format!("    {}  {}", problem.position, problem.detail)
            })
        };
        let trust = self.trust.into_files()?;
        let summary = count_files(
            &self.files,
            &trust,
            output::create_percentage_callback("Reading"),
            on_problem,
        )
        .map_err(add_error_context)?;
        let output = CountOutput {
            summary,
            ambiguous,
            rejected,
        };
        self.format.print_report(&output, |out| output.print(out))?;
        Ok(ExitStatus::from_passed(output.summary.ok))
    }
}

impl CountOutput {
    fn print(&self, out: &mut Terminal) -> io::Result<()> {
        let CountSummary {
            count,
            receipts,
            ignored,
            notes,
            ..
        } = &self.summary;
        out.write_line(format_args!(
            "{} proven, {} possible",
            count.proven, count.possible
        ))?;
        out.write_field("receipts", receipts)?;
        if *ignored > 0 {
            out.write_field(
                "ignored",
                format_args!("{ignored} (offers, claims, and messages without a receipt)"),
            )?;
        }
        for (heading, list) in [("ambiguous", &self.ambiguous), ("rejected", &self.rejected)] {
            out.write_field(heading, list.len)?;
            list.print(out)?;
        }
        notes
            .iter()
            .try_for_each(|note| out.write_line(format_args!("note: {note}")))
    }
}
