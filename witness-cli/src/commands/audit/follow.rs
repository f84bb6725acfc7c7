//! `--follow`: audits the payments of the plan's wallets as they arrive.

use std::{
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use cedulon_witness::audit::{Alert, Follower, Plan, PlanError};

use crate::{
    ExitStatus,
    output::{self, OutputFormat},
};

type PollTask = fn(&Follower) -> Result<(), PlanError>;

/// The tasks that run for each account, with their poll intervals.
const POLL_TASKS: [(PollTask, Duration); 3] = [
    (
        |follower| follower.check_payments(&print_alert),
        Duration::from_secs(2),
    ),
    (
        |follower| follower.check_witnesses(&print_alert),
        Duration::from_secs(3),
    ),
    (Follower::post_alerts, Duration::from_secs(1)),
];

#[derive(clap::Args)]
#[command(next_help_heading = "A plan")]
pub(super) struct FollowFlags {
    /// Watch the plan's wallets from now on, or from --from, and print each alert as a JSON line
    #[arg(long, requires = "plan", conflicts_with_all = ["to", "month"])]
    pub follow: bool,
    /// With --follow, also post each alert to this address
    #[arg(
        long,
        value_name = "URL",
        env = "WITNESS_WEBHOOK",
        hide_env_values = true
    )]
    webhook: Option<String>,
    /// With --follow, serve Prometheus metrics at this address
    #[arg(long, value_name = "ADDR", requires = "follow")]
    listen: Option<String>,
}

impl FollowFlags {
    /// Runs until the process is killed, which is safe at any time, or until the state cannot be
    /// persisted.
    pub(super) fn run(&self, plan: &Path, from_ms: Option<u64>) -> anyhow::Result<ExitStatus> {
        output::enable_service_logging();
        let followers: Arc<[_]> =
            Follower::from_plan(&Plan::open(plan)?, from_ms, self.webhook.as_deref())?.into();
        let listener = self
            .listen
            .as_deref()
            .map(|address| witness_api::ListenConfig::from_address(address).bind());
        let metrics = (listener
            .transpose()?
            .map(|listener| witness_api::follow::serve(followers.clone(), listener)))
        .transpose()?;

        let (error_sender, error_receiver) = mpsc::channel();
        for (index, (task, interval)) in
            (0..followers.len()).flat_map(|index| POLL_TASKS.map(|task| (index, task)))
        {
            let (followers, error_sender) = (followers.clone(), error_sender.clone());
            thread::Builder::new().spawn(move || {
                // A panic in a task must end the command, or its alerts would stop silently.
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    loop {
                        if let Err(error) = task(&followers[index]) {
                            return anyhow::Error::from(error);
                        }
                        thread::sleep(interval);
                    }
                }));
                error_sender
                    .send(outcome.unwrap_or_else(|_| anyhow::anyhow!("a check has panicked")))
            })?;
        }
        let accounts = followers.len();
        match &metrics {
            Some(metrics) => tracing::info!(url = metrics.url(), accounts, "listening"),
            None => tracing::info!(accounts, "following"),
        }
        Err(error_receiver.recv()?)
    }
}

fn print_alert(alert: &Alert) {
    if let Err(error) = (OutputFormat { json: true }).print_event(alert, |_| Ok(())) {
        tracing::error!(%error, "failed to print an alert");
    }
}
