use std::{
    fmt::Display,
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::bail;
use cedulon_core::format::Signer;
use cedulon_x402::{
    chain::{ChainExtract, ChainExtractError, ExtractRequest, Node},
    evm::{Address, Network, parse_address},
};

use super::ExtractReport;
use crate::{
    ExitStatus, args,
    commands::out_file,
    output::{self, OutputFormat},
};

const EXAMPLES: &str = "\
An interrupted download resumes from FILE.partial when the command is run again.

Examples:
  export WITNESS_RPC_URL=https://…
  witness extract evm --asset USDC --account 0x… --from 2027-01-01 --to 2027-02-01 \\
    --key auditor.key --out january.json
  witness extract evm --logs logs.json --network base --asset USDC --account 0x… \\
    --from 2027-01-01 --to 2027-02-01 --key auditor.key --out january.json";
const NOTE_INTERVAL: Duration = Duration::from_secs(10);

/// List every payment that a wallet made on an EVM chain in a window, and sign the list
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The node's JSON-RPC address. The variable keeps an API key out of the process list
    #[arg(
        long,
        value_name = "URL",
        env = "WITNESS_RPC_URL",
        hide_env_values = true
    )]
    rpc: Option<String>,
    /// Read saved eth_getLogs responses and block headers instead of querying a node
    #[arg(long, value_name = "FILE", num_args = 1..)]
    logs: Vec<PathBuf>,
    /// A name such as base, or eip155:CHAIN-ID [default: the one that the node or the logs name]
    #[arg(long)]
    network: Option<Network>,
    /// The token: its address, or USDC. Repeat it for several
    #[arg(long, value_name = "TOKEN", required = true)]
    asset: Vec<String>,
    /// The wallet that paid
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    account: Address,
    /// The start of the window, inclusive
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms)]
    from: u64,
    /// The end of the window, exclusive
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms)]
    to: u64,
    /// Your private key. An audit pins its public key with --rail-key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Where to write the extract. An existing file is never overwritten
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Trust the node to omit no logs. By default the logs must explain the wallet's balance
    #[arg(long, conflicts_with = "logs")]
    no_balance_check: bool,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let key = args::load_signer(&self.key)?;
        out_file::check_creatable(&self.out)?;
        let request = ExtractRequest {
            network: self.network,
            assets: self.asset.clone(),
            account: self.account,
            window_ms: self.from..self.to,
        };
        let extract = match (&self.logs[..], &self.rpc) {
            ([], None) => {
                bail!("name a node with --rpc or WITNESS_RPC_URL, or saved logs with --logs")
            }
            ([], Some(url)) => self.download(&request, url),
            (files, _) => ChainExtract::from_saved_logs(&request, files),
        };
        let extract = match extract {
            Err(error @ ChainExtractError::NoNetwork) => bail!("{error}; give --network"),
            Err(error @ ChainExtractError::NoHistoricalState(_)) => {
                bail!("{error}; use an archive node, or give --no-balance-check")
            }
            Err(error @ ChainExtractError::Rpc(_)) if self.resume_file().exists() => {
                bail!("{error}; run the command again to resume")
            }
            extract => extract?,
        };
        let rows = extract.counts();
        let report = ExtractReport {
            scope: &extract.save(&key, &self.out)?,
            file: &self.out,
            signer: key.public_key(),
            settlements: rows.authorized + rows.plain_transfers,
            found: Some(rows),
        };
        report.print(self.format)
    }

    fn resume_file(&self) -> PathBuf {
        self.out.with_added_extension("partial")
    }

    fn download(
        &self,
        request: &ExtractRequest,
        url: &str,
    ) -> Result<ChainExtract, ChainExtractError> {
        let progress_bar = output::create_progress_bar("Reading logs", 0);
        let (retry_progress_bar, retry_notes, progress_notes) = (
            progress_bar.clone(),
            ThrottledNotes::default(),
            ThrottledNotes::from_now(),
        );
        let node = Node::new(url)?.on_retry(move |error| {
            retry_progress_bar
                .suspend(|| retry_notes.write_if_due(format_args!("{error}; trying again")));
        });
        let progress = |completed_steps: u64, total_steps: u64| {
            progress_bar.set_length(total_steps);
            progress_bar.set_position(completed_steps);
            if progress_bar.is_hidden() {
                progress_notes.write_if_due(format_args!(
                    "Reading logs: {}%",
                    completed_steps * 100 / total_steps.max(1)
                ));
            }
        };
        ChainExtract::download(
            request,
            &node,
            !self.no_balance_check,
            &self.resume_file(),
            progress,
        )
    }
}

/// Writes at most one note to standard error per [`NOTE_INTERVAL`].
#[derive(Default)]
struct ThrottledNotes(Mutex<Option<Instant>>);

impl ThrottledNotes {
    fn from_now() -> Self {
        Self(Mutex::new(Some(Instant::now())))
    }

    fn write_if_due(&self, text: impl Display) {
        if let Ok(mut last) = self.0.lock()
            && last.is_none_or(|last| last.elapsed() > NOTE_INTERVAL)
        {
            output::print_note(text);
            *last = Some(Instant::now());
        }
    }
}
