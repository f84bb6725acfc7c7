use cedulon_core::clock::display_ms;
use cedulon_issuer::{GateRole, Units};
use cedulon_witness::x402::pay::PurchaseClient;

use super::{attempt, flags::Connection};
use crate::{ExitStatus, output::OutputFormat};

/// Take your own money out of the wallet, with a receipt
///
/// The wallet holds no ether, so this prints a transaction for any account with gas to send. The
/// gate signs the receipt once the chain shows it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness gate withdraw 20000000 USDC 0x2096...287C")]
pub(super) struct Args {
    /// In atomic units: 20000000 is 20 USDC
    amount: Units,
    /// As the policy spells it
    currency: String,
    /// One of the policy's withdraw_to
    address: String,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let gate = self.connection.create_client(GateRole::Operator)?;
        let withdrawal = match gate.withdraw(self.amount, &self.currency, &self.address) {
            Err(error) if error.denial().is_some() => {
                return attempt::report_denial(error, self.format);
            }
            withdrawal => withdrawal?,
        };
        self.format.print_outcome(true, &withdrawal, |out| {
            attempt::print_attempt(out, &withdrawal.attempt)?;
            withdrawal.transaction.iter().try_for_each(|transaction| {
                out.write_line(format_args!("Send this transaction from any account before {}, as with `cast send TO DATA`:", display_ms(transaction.expires_ms)))?;
                out.write_field("to", &transaction.to)?;
                out.write_field("data", &transaction.data)
            })
        })
    }
}
