use std::{io, path::PathBuf};

use anyhow::Context;
use cedulon_issuer::{AgentState, AgentStatus};
use cedulon_storage::{disk, disk::Access};
use serde_json::json;

use super::flags::Connection;
use crate::{
    ExitStatus,
    commands::out_file,
    output::{OutputFormat, Terminal},
};

/// Add, revoke and list the gate's agents
///
/// Each takes effect at once, and works on a stopped gate's data directory too.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add an agent, or give a revoked one a new token
    ///
    /// Its limits are those of [agents.NAME] in the policy, or else of [agents."*"], inside the gate's.
    #[command(after_help = "Example:\n  witness gate agent add research --out research.token")]
    Add {
        /// Letters, digits, hyphens and underscores. Its receipts name it as their payer
        name: String,
        /// A new file for its token. The gate stores only the token's hash
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        gate: Target,
    },
    /// Revoke an agent's token. An in-flight payment still gets its receipt
    #[command(after_help = "Example:\n  witness gate agent revoke research")]
    Revoke {
        /// The agent's name, as `gate agent list` shows it
        name: String,
        #[command(flatten)]
        gate: Target,
    },
    /// Show each agent, and what it may still spend
    #[command(after_help = "Example:\n  witness gate agent list")]
    List(Target),
}

#[derive(clap::Args)]
struct Target {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        match self.action {
            Action::Add {
                name,
                out: file,
                gate,
            } => {
                out_file::check_creatable(&file)?;
                let mut controls = gate.connection.open_controls()?;
                let token = controls.add_agent(&name)? + "\n";
                disk::create(&file, token.as_bytes(), Access::Private).context(
                    "the agent is added and its token is lost; revoke it, and add it again",
                )?;
                let added = controls
                    .list_agents()?
                    .into_iter()
                    .find(|agent| agent.name == name);
                gate.format.print_outcome(
                    true,
                    &json!({"agent": added, "tokenFile": file}),
                    |out| {
                        out.write_line(format_args!(
                            "Added {name}. Give it {}, which is the only copy of its token.",
                            file.display()
                        ))?;
                        print_agents(out, added.as_slice())
                    },
                )
            }
            Action::Revoke { name, gate } => {
                gate.connection.open_controls()?.revoke_agent(&name)?;
                (gate.format).print_outcome(true, &json!({"name": name}), |out| {
                    out.write_line(format_args!("Revoked {name}."))
                })
            }
            Action::List(gate) => {
                let agents = gate.connection.open_controls()?.list_agents()?;
                (gate.format).print_outcome(true, &json!({"agents": agents}), |out| {
                    print_agents(out, &agents)
                })
            }
        }
    }
}

pub(super) fn print_agents(out: &mut Terminal, agents: &[AgentStatus]) -> io::Result<()> {
    out.write_list(agents, |agent| {
        let (name, state, budget) = (&agent.name, agent.state.as_str(), &agent.budget);
        if agent.state == AgentState::Revoked {
            return format!("  {name:<12} {state}");
        }
        let left = budget.currencies.iter().map(|(currency, limits)| {
            let [left, limit] =
                [limits.left, limits.per_window].map(|units| budget.money(units, currency));
            format!("{left} left of {limit}")
        });
        let table = (agent.table.as_ref()).map_or("no table of its own".into(), |table_name| {
            format!("[agents.{table_name:?}]")
        });
        format!(
            "  {name:<12} {state:<7} {}; {table}",
            Vec::from_iter(left).join(", ")
        )
    })
}
