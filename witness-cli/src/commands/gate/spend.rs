use std::path::PathBuf;

use anyhow::Context;
use cedulon_issuer::{Order, State, Units};
use cedulon_storage::{disk, disk::Access};

use super::{
    attempt,
    flags::{Connection, PaymentFlags},
};
use crate::{ExitStatus, commands::out_file, output::OutputFormat};

/// Spend as the agent does, over the simulated rail
///
/// Exits with 0 if the payment settled, and with 1 if it was denied, aborted or is pending.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  witness gate spend 250 USD example-shop --idempotency-key order-1"
)]
pub(super) struct Args {
    /// In minor units: 250 is 2.50 USD
    amount: Units,
    /// As the policy spells it
    currency: String,
    /// As the policy spells it
    payee: String,
    /// Your name for this purchase. Repeating it gives the first result and never pays twice
    #[arg(long, value_name = "TEXT")]
    idempotency_key: String,
    #[command(flatten)]
    purpose: PaymentFlags,
    /// Save the Spend Receipt in this new file, as JSON
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        self.out
            .iter()
            .try_for_each(|path| out_file::check_creatable(path))?;
        let manifest = self.purpose.read_manifest_hex()?;
        let gate = self.purpose.create_client(&self.connection)?;
        let order = Order {
            manifest,
            idempotency_key: self.idempotency_key,
            amount: self.amount,
            currency: self.currency,
            payee: self.payee,
            tool: self.purpose.tool,
            ..Order::default()
        };
        let attempt = match gate.spend(&order) {
            Ok(attempt) => attempt,
            Err(error) => return attempt::report_denial(error, self.format),
        };
        if let Some((path, receipt)) = self.out.zip(attempt.presented_receipt()) {
            disk::create(&path, format!("{receipt:#}\n").as_bytes(), Access::Private)
                .context("the spend is done and its receipt not saved; repeat it with the same --idempotency-key")?;
        }
        let is_settled = attempt.state == State::Settled;
        self.format.print_outcome(is_settled, &attempt, |out| {
            attempt::print_attempt(out, &attempt)
        })
    }
}
