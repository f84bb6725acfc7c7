use cedulon_core::{clock::display_ms, money::Money, objects::Checkpoint};
use cedulon_issuer::GateRole;
use serde::Deserialize;

use super::flags::Connection;
use crate::{ExitStatus, output::OutputFormat};

/// Close the open epoch now, so that it can be exported
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness gate close")]
pub(super) struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let gate = self.connection.create_client(GateRole::Operator)?;
        let (budget, checkpoint) = (gate.get_budget()?, gate.close_epoch()?);
        let claims = Checkpoint::deserialize(&checkpoint["claims"])?;
        self.format.print_outcome(true, &checkpoint, |out| {
            let Checkpoint {
                epoch,
                receipt_count,
                start_ms,
                end_ms,
                ..
            } = claims;
            out.write_line(format_args!("Closed epoch {epoch}."))?;
            out.write_field(
                "span",
                format_args!("{} to {}", display_ms(start_ms), display_ms(end_ms)),
            )?;
            out.write_field("receipts", receipt_count)?;
            (claims.totals.iter().flatten()).try_for_each(|(currency, total)| {
                let decimals = budget
                    .currencies
                    .get(currency)
                    .and_then(|limits| limits.decimals);
                out.write_field(
                    "settled",
                    Money::new(total, currency).with_decimals(decimals),
                )
            })
        })
    }
}
