use std::time::Duration;

use cedulon_issuer::GateRole;
use serde_json::json;

use super::flags::Connection;
use crate::{ExitStatus, output::OutputFormat};

const WITNESS_TIMEOUT: Duration = Duration::from_secs(20);

/// Give the running gate a new issuer key, and retire the old one at every witness
///
/// Agents, budgets and idempotency keys are unchanged. Exits with 1 if a witness has not yet
/// accepted the rotation; the gate then retries, and running this command again only waits for
/// that.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness gate rotate")]
pub(super) struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let status = self
            .connection
            .create_client(GateRole::Operator)?
            .rotate_key(WITNESS_TIMEOUT)?;
        let report = json!({"issuer": status.issuer, "retiredIssuers": status.retired_issuers, "handingOver": status.handing_over});
        self.format.print_outcome(!status.handing_over, &report, |out| {
            out.write_line("The gate has a new key. Give it to your auditors, who pin it beside the retired ones, and back up the data directory again.")?;
            out.write_field("issuer", status.issuer)?;
            (status.retired_issuers.iter()).try_for_each(|key| out.write_field("retired", key))?;
            match status.anchoring.as_ref().filter(|_| status.handing_over) {
                Some(anchoring) => out.write_field("NOT FINISHED", format_args!("a witness has yet to retire the old key, and the gate keeps trying: {}", anchoring.summary())),
                None => Ok(()),
            }
        })
    }
}
