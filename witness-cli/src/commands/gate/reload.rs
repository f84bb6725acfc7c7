use anyhow::Context;
use cedulon_issuer::GateRole;
use serde_json::json;

use super::{flags::Connection, status::format_warning};
use crate::{ExitStatus, output::OutputFormat};

/// Reload the policy file in the running gate, between two spends
///
/// An invalid policy changes nothing. Previous spending counts in the new windows.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness gate reload")]
pub(super) struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let gate = self.connection.create_client(GateRole::Operator)?;
        let hash = match gate.reload_policy() {
            Err(error) if error.denial().is_some() => {
                Err(error).context("the previous policy remains in force")?
            }
            reloaded => reloaded?,
        };
        let warnings = gate.get_status()?.warnings();
        self.format
            .print_outcome(true, &json!({"policyHash": hash}), |out| {
                out.write_line("The policy is in force.")?;
                out.write_field("policy hash", hash)?;
                out.write_list(&warnings, format_warning)
            })
    }
}
