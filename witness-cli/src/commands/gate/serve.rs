use cedulon_witness::issuer::GateOptions;
use witness_api::gate::Options;

use super::flags::Data;
use crate::{ExitStatus, args, output};

/// Run the gate
///
/// Exits with 2 if the books cannot be written, or are an old copy. Shutdown waits for in-flight
/// payments. SIGHUP reloads the policy and the certificate. The operator's console is at /console.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness gate serve --data /srv/gate --listen 127.0.0.1:9000")]
pub(super) struct Args {
    #[command(flatten)]
    data: Data,
    /// Where to listen. Any address but loopback needs --tls-cert or --behind-proxy
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8931")]
    listen: String,
    #[command(flatten)]
    transport: args::TransportFlags,
    /// Post each alert to this address, signed with DIR/webhook.secret
    #[arg(
        long,
        value_name = "URL",
        env = "WITNESS_WEBHOOK",
        hide_env_values = true
    )]
    webhook: Option<String>,
    /// The node that x402 payments are checked against. The variable keeps an API key out of the
    /// process list
    #[arg(
        long,
        value_name = "URL",
        env = "WITNESS_RPC_URL",
        hide_env_values = true
    )]
    rpc: Option<String>,
    /// Confirm that the system clock is correct, after a long downtime when no witness can confirm
    /// it
    #[arg(long)]
    trust_clock: bool,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        output::enable_service_logging();
        let options = Options {
            listen: self.transport.into_listen_config(self.listen),
            gate: GateOptions {
                webhook: self.webhook,
                rpc_url: self.rpc,
                trust_clock: self.trust_clock,
                rails: Vec::new(),
            },
        };
        witness_api::gate::run(&self.data.directory(), options)?;
        Ok(ExitStatus::Passed)
    }
}
