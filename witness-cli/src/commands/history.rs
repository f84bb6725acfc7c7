use std::path::PathBuf;

use cedulon_client::ClientError;
use cedulon_core::{clock::display_ms, scitt::History, tlog::format_entry_count};
use cedulon_verifier::audit::SavedFolder;

use crate::{
    ExitStatus,
    args::{self, PinnedWitness},
    describe,
    output::OutputFormat,
};

/// Query a witness for the checkpoints that a key has registered, and any evidence against it
///
/// The response is verified from the key's own signatures. If there is evidence, the exit status is
/// 1.
#[derive(clap::Args)]
#[command(after_help = "Example:
  witness history issuer.pub --witness http://127.0.0.1:8930 --witness-key witness.pub")]
pub(crate) struct Args {
    /// The issuer's public key
    key: String,
    #[command(flatten)]
    witness: PinnedWitness,
    /// Save the signed response, for `monitor --history` or `audit --history`, and each fork's
    /// proof
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(serde::Serialize)]
struct HistoryReport<'a> {
    #[serde(flatten)]
    history: &'a History,
    remembers: bool,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let issuer = args::load_public_key("KEY", &self.key)?;
        let client = self.witness.create_client()?;
        let response = client.fetch_history(&issuer, 0);
        let save_directory = self.save.as_ref().map(SavedFolder::new);
        if let (Some(directory), Err(ClientError::History(error))) = (&save_directory, &response) {
            directory.save_history(&issuer, Err(error))?;
        }
        let history = response?;
        if let Some(directory) = &save_directory {
            directory.save_history(&issuer, Ok(&history))?;
            let forks: Vec<_> = history
                .evidence
                .iter()
                .map(|evidence| evidence.fork.clone())
                .collect();
            forks
                .iter()
                .try_for_each(|fork| directory.save_fork(fork))?;
            super::audit::print_fork_hint(directory, &forks);
        }
        let remembers = client.persists_heads();
        let report = HistoryReport {
            history: &history,
            remembers,
        };
        self.format
            .print_outcome(history.evidence.is_empty(), &report, |out| {
                out.write_line(match history.stream {
                    Some(stream) => format!(
                        "The witness holds epochs {} to {} of {}",
                        stream.first, stream.last, history.issuer
                    ),
                    None => format!("The witness holds no checkpoint of {}", history.issuer),
                })?;
                out.write_field(
                    "as of",
                    format_args!(
                        "{}, at {}",
                        display_ms(history.time_ms),
                        format_entry_count(history.tree_size)
                    ),
                )?;
                history
                    .predecessor
                    .iter()
                    .try_for_each(|key| out.write_field("succeeds", key))?;
                history
                    .successor
                    .iter()
                    .try_for_each(|key| out.write_field("succeeded by", key))?;
                history
                    .revoked_ms
                    .iter()
                    .try_for_each(|ms| out.write_field("revoked", display_ms(*ms)))?;
                for epoch in &history.epochs {
                    let (window, registered) = (
                        describe::format_window(&epoch.claim),
                        display_ms(epoch.registered_ms),
                    );
                    out.write_field(
                        &format!("epoch {}", epoch.claim.epoch),
                        format_args!("{window}, registered {registered}, {}", epoch.claim.hash),
                    )?;
                }
                for evidence in &history.evidence {
                    describe::print_fork(out, &evidence.fork)?;
                    out.write_field(
                        "evidence",
                        format_args!("{}; `witness fetch` takes this id", evidence.id),
                    )?;
                }
                out.warn_if_not_persisted(remembers)
            })
    }
}
