use cedulon_issuer::{GateRole, PaymentReport};

use super::{attempt, flags::Connection};
use crate::{ExitStatus, args, output::OutputFormat};

/// End an attempt that is stuck
///
/// For an adapter's attempt, look the payment up on the rail first: the gate signs a receipt for
/// the outcome that you report. For an x402 payment the gate queries the chain, and accepts only
/// the outcome that the chain shows.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("outcome").required(true),
    after_help = "Examples:
  witness gate resolve $NONCE --settled tx-4711 --at 2027-01-31T09:00:05Z
  witness gate resolve $NONCE --aborted 'the bank has no such transfer'"
)]
pub(super) struct Args {
    /// The attempt's nonce, as `gate status` shows it
    nonce: String,
    /// Money moved, under this ref of the rail's or, for x402, in this transaction
    #[arg(long, value_name = "REF", group = "outcome")]
    settled: Option<String>,
    /// The settlement time, as in the rail's extract
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms, conflicts_with = "aborted")]
    at: Option<u64>,
    /// Money did not move, and no longer can
    #[arg(long, value_name = "REASON", group = "outcome")]
    aborted: Option<String>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let report = match self.settled {
            Some(payment_ref) => PaymentReport::Settled {
                payment_ref,
                at_ms: self.at,
            },
            None => PaymentReport::Aborted {
                reason: self.aborted,
            },
        };
        let gate = self.connection.create_client(GateRole::Adapter)?;
        let attempt = gate.report_outcome(&self.nonce, &report)?;
        self.format
            .print_outcome(true, &attempt, |out| attempt::print_attempt(out, &attempt))
    }
}
