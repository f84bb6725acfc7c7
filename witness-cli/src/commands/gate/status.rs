use std::io;

use cedulon_core::clock::display_ms;
use cedulon_issuer::{AnchoringStatus, Budget, GateRole, OpenAttemptStatus, Request, Warning};

use super::{agent, flags::Connection};
use crate::{
    ExitStatus,
    output::{OutputFormat, Terminal},
};

/// Show budgets, agents, what waits for approval, open attempts and anchoring
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness gate status --json")]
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
            .get_status()?;
        self.format
            .print_outcome(true, &status, |out| print_status(out, &status))
    }
}

fn print_status(out: &mut Terminal, status: &cedulon_issuer::Status) -> io::Result<()> {
    out.write_line(format_args!("The gate of {}", status.payer))?;
    out.write_field("issuer", status.issuer)?;
    (status.retired_issuers.iter()).try_for_each(|key| out.write_field("retired", key))?;
    out.write_field("policy hash", status.policy_hash)?;
    out.write_field("receipts", status.receipts)?;
    out.write_field(
        "open epoch",
        format_args!(
            "{}, due at {}",
            status.open_epoch,
            display_ms(status.epoch_due_ms)
        ),
    )?;
    out.write_field(
        "anchoring",
        status
            .anchoring
            .as_ref()
            .map_or("no witness is configured".into(), AnchoringStatus::summary),
    )?;
    for (currency, balance) in status.wallet.iter().flat_map(|wallet| &wallet.balances) {
        out.write_field("balance", status.budget.money(*balance, currency))?;
    }
    if status.paused {
        out.write_field("PAUSED", "nothing is spent until `witness gate resume`")?;
    }
    out.write_list(&status.warnings(), format_warning)?;
    out.write_line("Budget")?;
    out.write_list(&status.budget.summary(), |line| format!("  {line}"))?;
    out.write_line("Agents")?;
    agent::print_agents(out, &status.agents)?;
    out.write_line(format_args!(
        "Open attempts: {}",
        status.open_attempts.len()
    ))?;
    out.write_list(&status.open_attempts, |attempt| {
        format_open_attempt(attempt, &status.budget)
    })?;
    if !status.approvals.is_empty() {
        out.write_line(
            "Requests that await `witness gate approve --request ID`, or `gate refuse`",
        )?;
        out.write_list(&status.approvals, |request| {
            format!(
                "  {}  {}. {}",
                request.id,
                request.summary(),
                request.scope()
            )
        })?;
    }
    Ok(())
}

fn format_open_attempt(attempt: &OpenAttemptStatus, budget: &Budget) -> String {
    let Request {
        nonce,
        amount,
        currency,
        payee,
        ..
    } = &attempt.request;
    let rail = attempt.rail.as_deref().unwrap_or("an adapter");
    let reason = attempt
        .reason
        .as_ref()
        .map(|reason| format!(": {reason}"))
        .unwrap_or_default();
    let (state, since) = (attempt.state.as_str(), display_ms(attempt.opened_ms));
    let money = budget.money(*amount, currency);
    let agent = &attempt.agent;
    format!("  {nonce}  {money} from {agent} to {payee:?} by {rail}, {state} since {since}{reason}")
}

pub(super) fn format_warning(warning: &Warning) -> String {
    format!("  {:<12} {}", "WARNING", warning.detail)
}
