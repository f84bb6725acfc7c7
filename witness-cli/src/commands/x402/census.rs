use std::{io, path::PathBuf};

use anyhow::ensure;
use cedulon_core::{clock::display_ms, html::format_count};
use cedulon_x402::{Census, SettlementFiles, evm::Network};

use super::add_error_context;
use crate::{
    ExitStatus, args,
    output::{OutputFormat, Terminal},
};

/// Count the settlements that a receipt cannot distinguish by payer, payee and amount
#[derive(clap::Args)]
#[command(after_help = "Example:
  witness x402 census logs.json --from 2026-10-17T08:00:00Z --to 2026-10-17T09:00:00Z")]
pub(super) struct Args {
    /// Saved eth_getLogs responses, rail extracts, or JSON lists of settlements
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A name such as base, or eip155:CHAIN-ID, for logs of a token other than USDC
    #[arg(long)]
    network: Option<Network>,
    /// Exclude settlements before this time
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms)]
    from: Option<u64>,
    /// Exclude settlements at or after this time
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms)]
    to: Option<u64>,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let (from, to) = (self.from.unwrap_or(0), self.to.unwrap_or(u64::MAX));
        ensure!(from < to, "--from must be before --to");
        let files = SettlementFiles {
            paths: self.files,
            network: self.network,
            rail_key: None,
        };
        let census = files
            .census(self.from.or(self.to).map(|_| from..to))
            .map_err(add_error_context)?;
        self.format
            .print_outcome(true, &census, |out| print_census(&census, out))
    }
}

fn print_census(census: &Census, out: &mut Terminal) -> io::Result<()> {
    out.write_line(format_count(census.settlements, "settlement"))?;
    if let Some((first, last)) = census.first_ms.zip(census.last_ms) {
        out.write_field(
            "period",
            format_args!("{} to {}", display_ms(first), display_ms(last)),
        )?;
    }
    let activity = format!(
        "the busiest made {}, the median {}",
        census.busiest_payer, census.median_payer
    );
    out.write_field("payers", format_args!("{} ({activity})", census.payers))?;
    out.write_field("payees", census.payees)?;
    if census.incomplete > 0 {
        out.write_field(
            "incomplete",
            format_args!("{} without a known payee or amount", census.incomplete),
        )?;
    }
    out.write_line("With a twin (the same payer, payee, asset and amount)")?;
    for (label, duplicates) in [
        ("in period", &census.twin_in_period),
        ("in block", &census.twin_in_block),
    ] {
        out.write_field(
            label,
            format_args!(
                "{} ({:.1}%); payers {}, groups {}, largest group {}",
                duplicates.settlements,
                duplicates.share * 100.0,
                duplicates.payers,
                duplicates.groups,
                duplicates.largest_group
            ),
        )?;
    }
    Ok(())
}
