//! `gate pause` and `gate resume`.

use serde_json::json;

use super::flags::Connection;
use crate::{ExitStatus, output::OutputFormat};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this agent [default: the whole gate]
    agent: Option<String>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(clap::Args)]
pub(super) struct ResumeArgs {
    #[command(flatten)]
    args: Args,
    /// How many payments you have seen leave the wallet without the gate, while it was paused
    #[arg(long, value_name = "COUNT", conflicts_with = "agent")]
    accept: Option<usize>,
}

impl ResumeArgs {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        self.args.set_paused(false, self.accept)
    }
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        self.set_paused(true, None)
    }

    fn set_paused(self, paused: bool, accepted_count: Option<usize>) -> anyhow::Result<ExitStatus> {
        let mut controls = self.connection.open_controls()?;
        let restore = match (&self.agent, paused) {
            (None, false) => controls.get_restore_status()?,
            _ => None,
        };
        let accepted = controls.set_paused(self.agent.as_deref(), paused, accepted_count)?;
        let report = json!({"agent": self.agent, "paused": paused, "accepted": accepted, "restore": restore});
        self.format.print_outcome(true, &report, |out| {
            let verb = if paused { "Paused" } else { "Resumed" };
            out.write_line(format_args!(
                "{verb} {}.",
                self.agent.as_deref().unwrap_or("the gate")
            ))?;
            if let Some(restore) = &restore {
                out.write_line(format_args!(
                    "  Its books were restored: {}.",
                    restore.summary()
                ))?;
            }
            out.write_list(&accepted, |payment| {
                format!(
                    "  It left without the gate, and an audit will fail on it: {}",
                    payment.detail
                )
            })
        })
    }
}
