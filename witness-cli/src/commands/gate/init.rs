use cedulon_issuer::{GateRole, WitnessConfig};
use cedulon_witness::x402::pay;
use cedulon_x402::evm::Network;
use serde_json::json;

use super::flags::Data;
use crate::{ExitStatus, args, output::OutputFormat};

/// Create a gate: its key, a commented policy, and a token for each role
#[derive(clap::Args)]
#[command(after_help = "Examples:
  witness gate init --simulated-rail
  witness gate init --payer research-agent --witness http://127.0.0.1:8930 \\
    --witness-key witness-data/witness.pub
  witness gate init --x402 base-sepolia")]
pub(super) struct Args {
    #[command(flatten)]
    data: Data,
    /// The name of the first agent, which its receipts give as their payer
    #[arg(long, value_name = "NAME", default_value = "agent")]
    payer: String,
    /// Pay x402 sellers from a new wallet, on base, base-sepolia or eip155:CHAIN-ID
    #[arg(long, value_name = "NETWORK", conflicts_with = "payer")]
    x402: Option<Network>,
    /// The witness at which to anchor checkpoints
    #[arg(
        long,
        value_name = "URL",
        env = "WITNESS_URL",
        hide_env_values = true,
        requires = "witness_key"
    )]
    witness: Option<String>,
    /// That witness's public key
    #[arg(
        long,
        value_name = "KEY",
        env = "WITNESS_KEY",
        hide_env_values = true,
        requires = "witness"
    )]
    witness_key: Option<String>,
    /// Create a gate for trials, where spends go over a rail that moves no money
    #[arg(long, conflicts_with = "x402")]
    simulated_rail: bool,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let key = self
            .witness_key
            .map(|key| args::load_public_key("--witness-key", &key))
            .transpose()?;
        let witness = self
            .witness
            .zip(key)
            .map(|(url, key)| WitnessConfig { url, key });
        let directory = self.data.directory();
        let (issuer, wallet) = match self.x402 {
            Some(network) => pay::init(&directory, network, witness.as_ref())
                .map(|(issuer, wallet)| (issuer, Some(wallet)))?,
            None if self.simulated_rail => (
                directory.init_simulated(&self.payer, witness.as_ref())?,
                None,
            ),
            None => (directory.init(&self.payer, witness.as_ref())?, None),
        };
        self.format.print_outcome(
            true,
            &json!({"issuer": issuer, "wallet": wallet, "data": self.data.dir}),
            |out| {
                out.write_line(format_args!(
                    "Made a gate in {}. Agents must not have access to that directory.",
                    self.data.dir.display()
                ))?;
                out.write_field("issuer", format_args!("{issuer} (auditors pin this key)"))?;
                wallet
                    .iter()
                    .try_for_each(|wallet| out.write_field("wallet", wallet))?;
                out.write_field("policy", directory.path("policy.toml").display())?;
                out.write_field("settings", directory.path("gate.toml").display())?;
                out.write_field(
                    "agent token",
                    directory.token_path(GateRole::Agent).display(),
                )?;
                let url = witness.as_ref().map(|witness| witness.url.as_str());
                out.write_field(
                    "witness",
                    url.unwrap_or("none yet; name one in the settings"),
                )?;
                if wallet.is_none() && !self.simulated_rail {
                    out.write_field(
                        "rail",
                        "your adapter's; for a trial, make a gate with --simulated-rail",
                    )?;
                }
                out.write_line("Edit the policy, and then run `witness gate serve`.")
            },
        )
    }
}
