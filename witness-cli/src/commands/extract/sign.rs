use std::path::PathBuf;

use anyhow::Context;
use cedulon_books::{Extract, ExtractScope, SignedExtract, export, export::SettlementExport};
use cedulon_core::{clock::now_ms, format::Signer};

use super::ExtractReport;
use crate::{
    ExitStatus, args,
    commands::layout::LayoutFlags,
    output::{self, OutputFormat},
};

const EXAMPLE: &str = "\
Each row has a ref, an amount, a currency and a time, and may have a beneficiary. Other members of
a JSON row are signed too. Other CSV columns, refunds and deposits are omitted.

Example:
  witness extract sign january.csv --key rail.key --account acct-1 --rail bank \\
    --from 2027-01-01 --to 2027-02-01 --out january.json";

/// Sign an export of settlements, as the rail's statement that it lists every payment in a window
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub(super) struct Args {
    /// The settlements, as CSV, a JSON array or JSON Lines
    file: PathBuf,
    /// The rail's private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The account that paid
    #[arg(long, value_name = "ID")]
    account: String,
    /// The rail that settled
    #[arg(long, value_name = "ID")]
    rail: String,
    /// The start of the window, inclusive
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms)]
    from: u64,
    /// The end of the window, exclusive
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms)]
    to: u64,
    /// The maximum difference between the rail's clock and the issuer's: at most 5m
    #[arg(long, value_name = "DURATION", value_parser = args::parse_duration_ms)]
    clock_skew: Option<u64>,
    /// Where to write the extract. An existing file is never overwritten
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    format: OutputFormat,
    #[command(flatten)]
    layout: LayoutFlags,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let key = args::load_signer(&self.key)?;
        let file_name = || self.file.display().to_string();
        let export = export::open(&self.file)
            .and_then(|file| SettlementExport::read_to_sign(file, &self.layout.to_layout()))
            .with_context(file_name)?;
        let body = Extract {
            settlements: export.outgoing,
            scope: ExtractScope {
                account_id: self.account,
                rail_id: self.rail,
                window_start_ms: self.from,
                window_end_ms: self.to,
                clock_skew_ms: self.clock_skew,
            },
        };
        let signed =
            SignedExtract::sign_completed_window(&body, now_ms(), &key).with_context(file_name)?;
        let row_count = body.settlements.len();
        drop(body);
        signed.save(&self.out)?;
        if let count @ 1.. = export.incoming.len() {
            output::print_note(format_args!(
                "Refunds and deposits that are left out: {count}"
            ));
        }

        let report = ExtractReport {
            file: &self.out,
            signer: key.public_key(),
            settlements: row_count as u64,
            found: None,
            scope: signed.scope(),
        };
        report.print(self.format)
    }
}
