use cedulon_witness::x402::pay;
use serde_json::{Value, json};

use super::flags::Data;
use crate::{ExitStatus, output::OutputFormat};

/// Check the policy and the settings, and print the policy's hash
///
/// With --json it also prints the document that is hashed, salt included, for an auditor.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness gate check --data /srv/gate")]
pub(super) struct Args {
    #[command(flatten)]
    data: Data,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let directory = self.data.directory();
        let (config, policy) = (directory.config()?, directory.read_policy()?);
        directory.settings(&config)?;
        directory.load_credentials()?;
        let wallet = pay::check_setup(&directory, &policy)?;
        let document: Value = serde_json::from_slice(policy.canonical())?;
        self.format.print_outcome(
            true,
            &json!({"policyHash": policy.hash(), "policy": document, "wallet": wallet}),
            |out| {
                out.write_line(
                    "The policy and the settings are valid. `witness gate reload` applies the policy to a running gate.",
                )?;
                wallet
                    .iter()
                    .try_for_each(|wallet| out.write_field("wallet", wallet))?;
                out.write_field("policy hash", policy.hash())
            },
        )
    }
}
