//! `gate approve` and `gate refuse`.

use cedulon_issuer::GateRole;
use serde_json::json;

use super::flags::Connection;
use crate::{ExitStatus, output::OutputFormat};

/// Approve a new payee or a pending approval request
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").required(true),
    after_help = "Examples:\n  witness gate approve new-shop\n  witness gate approve --request $ID"
)]
pub(super) struct Args {
    /// As `gate status` shows it. The address of an x402 seller may also be in lowercase
    #[arg(group = "what")]
    payee: Option<String>,
    /// The id of a request, as `gate status` shows it
    #[arg(long, value_name = "ID", group = "what")]
    request: Option<String>,
    /// Withdraw the payee's approval instead
    #[arg(long, conflicts_with = "request")]
    revoke: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

/// Reject an approval request. Its retries are denied until it expires
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness gate refuse --request $ID")]
pub(super) struct RefuseArgs {
    /// The id of the request, as `gate status` shows it
    #[arg(long, value_name = "ID")]
    request: String,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let Some(payee) = self.payee else {
            return submit_decision(
                &self.request.unwrap_or_default(),
                true,
                &self.connection,
                self.format,
            );
        };
        let (gate, approved) = (
            self.connection.create_client(GateRole::Operator)?,
            !self.revoke,
        );
        let payee = gate.set_approval(&payee, approved)?;
        let adverb = if approved { "now" } else { "no longer" };
        let mut waiting = gate.get_status()?.approvals;
        waiting.retain(|request| approved && request.payee == payee);
        let report = json!({"payee": payee, "approved": approved, "waiting": waiting});
        (self.format).print_outcome(true, &report, |out| {
            out.write_line(format_args!("{payee:?} is {adverb} approved."))?;
            if !waiting.is_empty() {
                out.write_line("Each of these still needs `witness gate approve --request ID`, or `gate refuse`")?;
            }
            out.write_list(&waiting, |request| format!("  {}  {}.", request.id, request.summary()))
        })
    }
}

impl RefuseArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        submit_decision(&self.request, false, &self.connection, self.format)
    }
}

fn submit_decision(
    id: &str,
    approved: bool,
    connection: &Connection,
    format: OutputFormat,
) -> anyhow::Result<ExitStatus> {
    let request = connection
        .create_client(GateRole::Operator)?
        .decide_approval(id, approved)?;
    let verdict = if approved { "Approved" } else { "Refused" };
    format.print_outcome(true, &request, |out| {
        out.write_line(format_args!("{verdict}: {}.", request.summary()))
    })
}
