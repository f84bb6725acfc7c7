mod evm;
mod sign;

use std::path::Path;

use cedulon_books::ExtractScope;
use cedulon_core::{clock::display_ms, format::PublicKey};
use cedulon_x402::chain::RowCounts;
use serde::Serialize;

use crate::{ExitStatus, output::OutputFormat};

/// Make a rail's signed extract
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Evm(evm::Args),
    Sign(sign::Args),
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        match self.command {
            Command::Evm(args) => args.run(),
            Command::Sign(args) => args.run(),
        }
    }
}

#[derive(Serialize)]
struct ExtractReport<'a> {
    file: &'a Path,
    signer: PublicKey,
    settlements: u64,
    /// The row counts, for an extract from a chain's logs.
    #[serde(skip_serializing_if = "Option::is_none")]
    found: Option<RowCounts>,
    scope: &'a ExtractScope,
}

impl ExtractReport<'_> {
    fn print(&self, format: OutputFormat) -> anyhow::Result<ExitStatus> {
        let scope = self.scope;
        let [from, to] = [scope.window_start_ms, scope.window_end_ms].map(display_ms);
        format.print_outcome(true, self, |out| {
            out.write_line(format_args!(
                "Wrote the extract to {}.",
                self.file.display()
            ))?;
            out.write_field("account", &scope.account_id)?;
            out.write_field("rail", &scope.rail_id)?;
            out.write_field("window", format_args!("{from} to {to}"))?;
            out.write_field("settlements", self.settlements)?;
            if let Some(row_counts) = &self.found {
                out.write_field(
                    "of which",
                    format_args!("{} are plain transfers", row_counts.plain_transfers),
                )?;
            }
            out.write_field("signed by", self.signer)
        })
    }
}
