use std::{io, path::PathBuf, time::Duration};

use cedulon_client::{
    Client,
    monitor::{FollowOptions, MonitorError, MonitorOptions, MonitorReport, monitor},
};
use cedulon_core::tlog::format_entry_count;
use cedulon_verifier::audit::SavedFolder;
use serde_json::json;

use crate::{
    ExitStatus, args, cosigning, describe,
    output::{self, OutputFormat, Terminal},
};

/// Replay a witness's log from its tiles, and write a proof of any misbehaviour
///
/// Verifies the root, every signature, the policy in force and the rules of streams and keys.
/// Stores the last tree head that passed, to detect a rollback or a fork of it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  witness monitor https://witness.example --witness-key witness.pub --state monitor.json
  witness monitor https://witness.example --witness-key witness.pub --state monitor.json \\
    --issuer issuer.pub --follow
  witness monitor https://witness.example --witness-key witness.pub --history proofs/")]
pub(crate) struct Args {
    /// The witness's address, or that of a cache in front of it
    #[arg(env = "WITNESS_URL", hide_env_values = true)]
    url: String,
    /// The witness's public key. Its successors are followed
    #[arg(long, value_name = "KEY", env = "WITNESS_KEY", hide_env_values = true)]
    witness_key: String,
    /// A file from which the next run resumes, so that it reads only new entries
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Check signed histories for omissions: the directory that `audit` or `history` wrote with
    /// --save, or one file. May be repeated
    #[arg(long, value_name = "DIR|FILE")]
    history: Vec<PathBuf>,
    /// Report each new entry of this key or enrolled name, and evidence against it. May be repeated
    #[arg(long, value_name = "KEY")]
    issuer: Vec<String>,
    /// Require the quorum of cosigners in this trust policy (c2sp.org/tlog-policy)
    #[arg(long, value_name = "FILE")]
    quorum: Option<PathBuf>,
    /// Count only cosignatures younger than this, so that the log cannot show a frozen view
    #[arg(long, value_name = "DURATION", value_parser = args::parse_duration_ms, default_value = "10m", requires = "quorum")]
    max_age: u64,
    /// Repeat the check until misbehaviour is detected or no check passes for --max-outage
    #[arg(long)]
    follow: bool,
    /// The delay between checks
    #[arg(long, value_name = "DURATION", value_parser = args::parse_duration_ms, default_value = "5s", requires = "follow")]
    interval: u64,
    /// Exit with an error when no check has passed for this long
    #[arg(long, value_name = "DURATION", value_parser = args::parse_duration_ms, default_value = "10m", requires = "follow")]
    max_outage: u64,
    /// The output directory for a proof
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let key = args::load_public_key("--witness-key", &self.witness_key)?;
        let bar = output::create_progress_bar("Replaying", 0);
        let progress_bar = bar.clone();
        let mut options = MonitorOptions {
            quorum: (self.quorum.as_deref().map(cosigning::read_quorum)).transpose()?,
            max_age: Duration::from_millis(self.max_age),
            resume_file: self.state.clone(),
            proof_directory: self.out.clone(),
            follow: self.follow.then_some(FollowOptions {
                interval: Duration::from_millis(self.interval),
                max_outage: Duration::from_millis(self.max_outage),
            }),
            progress: Box::new(move |done, total| {
                bar.set_length(total);
                bar.set_position(done);
            }),
            ..MonitorOptions::default()
        };
        for arg in &self.issuer {
            options
                .issuers
                .insert(match super::fetch::parse_enrolled_name(arg) {
                    Some(name) => name,
                    None => args::load_public_key("--issuer", arg)?.into(),
                });
        }
        for saved in &self.history {
            (options.histories).extend(SavedFolder::new(saved).read_signed_pages(&key)?);
        }

        let on_update = |update: Result<&_, &_>| {
            progress_bar.finish_and_clear();
            self.print_update(update)
        };
        match monitor(Client::new(&self.url, key)?, options, on_update) {
            Ok(report) => Ok(ExitStatus::from_passed(report.misbehaviour.is_none())),
            Err(error) => match error.downcast_ref::<MonitorError>() {
                Some(failure) if failure.is_verification_failure() => {
                    self.print_update(Err(failure)).map(|()| ExitStatus::Failed)
                }
                _ => Err(error),
            },
        }
    }

    fn print_update(&self, update: Result<&MonitorReport, &MonitorError>) -> anyhow::Result<()> {
        let mut json = match update {
            Ok(report) => serde_json::to_value(report)?,
            Err(error) => json!({"error": error.to_string()}),
        };
        json["ok"] = update
            .is_ok_and(|report| report.misbehaviour.is_none())
            .into();
        let write_text = |out: &mut Terminal| match update {
            Ok(report) => describe_check(report, out),
            Err(error) => out.write_line(format_args!("NOT CHECKED: {error}")),
        };
        match self.follow {
            true => self.format.print_event(&json, write_text),
            false => self.format.print_report(&json, write_text),
        }
    }
}

fn describe_check(report: &MonitorReport, out: &mut Terminal) -> io::Result<()> {
    let MonitorReport {
        origin,
        tree_size,
        root,
        replayed,
        ..
    } = report;
    match &report.misbehaviour {
        None => out.write_line(format_args!(
            "PASSED: the log {origin}, at {}.",
            format_entry_count(*tree_size)
        ))?,
        Some(misbehaviour) => {
            out.write_line(format_args!(
                "MISBEHAVIOUR of the log {origin}: {}",
                misbehaviour.detail
            ))?;
            let proof_hint = match misbehaviour.self_contained {
                true => "`witness verify` checks it offline",
                false => "it is a record only; others must run the monitor to see this",
            };
            out.write_field(
                "proof",
                format_args!("{}; {proof_hint}", misbehaviour.proof.display()),
            )?;
        }
    }
    out.write_field("root", root)?;
    out.write_field("replayed", format_entry_count(*replayed))?;
    describe::print_cosigners(out, &report.cosigned)?;
    if let Some(key) = report.rotated_to {
        out.write_line(format_args!("The witness's key was rotated to {key}. Confirm that with its operator: an attacker with the old key could sign a succession too."))?;
    }
    if report.stale {
        out.write_line("This tree head is older than one seen before, as from a cache. The log still serves the later one's tiles.")?;
    }
    if let later_count @ 1.. = report.after_histories {
        out.write_line(format_args!(
            "{} that a history would show came after its tree.",
            format_entry_count(later_count)
        ))?;
    }
    out.warn_if_not_persisted(report.remembers)?;
    for alert in &report.alerts {
        let epoch = alert.checkpoint.map(|claim| {
            format!(
                ", epoch {}, {}",
                claim.epoch,
                describe::format_window(&claim)
            )
        });
        out.write_line(format_args!(
            "ALERT for {}: entry {}, {} about {}{}; id {}",
            alert.key,
            alert.index,
            alert.kind,
            alert.subject,
            epoch.unwrap_or_default(),
            alert.id
        ))?;
    }
    Ok(())
}
