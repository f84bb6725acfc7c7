use std::path::PathBuf;

use cedulon_client::ClientError;
use cedulon_core::{format::Hash, scitt::Statement};
use cedulon_log::Options;
use cedulon_verifier::anchoring::{AnchorError, ProofFolder, SavedProof};
use serde_json::json;

use crate::{
    ExitStatus,
    args::{self, PinnedWitness},
    output::OutputFormat,
};

/// Register the successor of an issuer key, revoke one, or rotate the witness's key
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    event: KeyCommand,
}

#[derive(clap::Subcommand)]
enum KeyCommand {
    /// Register a new key as the successor of an old one. Both sign, and both histories show it
    #[command(after_help = "Example:
  witness key succeed --key old.key --new-key new.key \\
    --witness http://127.0.0.1:8930 --witness-key witness.pub")]
    Succeed {
        /// The new private key
        #[arg(long, value_name = "FILE")]
        new_key: PathBuf,
        #[command(flatten)]
        registration: RegistrationArgs,
    },
    /// Register that a key is revoked. The witness then permanently rejects new statements from it
    #[command(after_help = "Example:
  witness key revoke --key old.key --witness http://127.0.0.1:8930 --witness-key witness.pub")]
    Revoke(RegistrationArgs),
    /// Give a stopped witness a new key, and destroy the old one. Old receipts still verify under the old public key
    #[command(after_help = "Example:\n  witness key rotate --data /var/lib/witness")]
    Rotate {
        #[command(flatten)]
        storage: args::StorageFlags,
        /// The file that `serve --tree-head` writes
        #[arg(long, value_name = "FILE")]
        tree_head: Option<PathBuf>,
        /// After key theft: the root of a tree head that the witness received but never signed. May
        /// be repeated
        #[arg(long, value_name = "ROOT")]
        disown: Vec<Hash>,
        #[command(flatten)]
        format: OutputFormat,
    },
}

#[derive(clap::Args)]
struct RegistrationArgs {
    /// The private key to replace or revoke
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    witness: PinnedWitness,
    /// Where to save the proof, as <entry id>.scitt
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        match self.event {
            KeyCommand::Succeed {
                new_key,
                registration,
            } => registration.register_statement(&Statement::sign_succession(
                &args::load_signer(&registration.key)?,
                &args::load_signer(&new_key)?,
            )?),
            KeyCommand::Revoke(registration) => registration.register_statement(
                &Statement::sign_revocation(&args::load_signer(&registration.key)?)?,
            ),
            KeyCommand::Rotate {
                storage,
                tree_head,
                disown,
                format,
            } => {
                let options = Options {
                    database: storage.database,
                    tree_head_file: tree_head,
                    ..Options::default()
                };
                let mut retired = cedulon_log::rotate_key(&storage.data, &options, &disown)?;
                let key = retired.pop();
                retired.reverse();
                format.print_report(&json!({"ok": true, "key": key, "retired": retired}), |out| {
                    out.write_line("The witness has a new key. Give it to your users, and back up witness.key again.")?;
                    key.iter().try_for_each(|key| out.write_field("key", key))?;
                    retired.iter().try_for_each(|key| out.write_field("retired", key))
                })?;
                Ok(ExitStatus::Passed)
            }
        }
    }
}

impl RegistrationArgs {
    fn register_statement(&self, statement: &Statement) -> anyhow::Result<ExitStatus> {
        let directory = ProofFolder::create(&self.out, self.witness.create_client()?)?;
        let SavedProof {
            kind,
            id,
            index,
            file,
            ..
        } = match directory.register(statement) {
            Err(AnchorError::Client(ClientError::Rejected(problem))) if problem.status < 500 => {
                self.format.print_report(
                    &json!({"ok": false, "error": problem.detail, "refused": problem}),
                    |out| out.write_line(format_args!("refused: {}", problem.detail)),
                )?;
                return Ok(ExitStatus::Failed);
            }
            result => result?,
        };
        self.format.print_report(
            &json!({"ok": true, "kind": kind, "id": id, "index": index, "file": file}),
            |out| out.write_line(format_args!("entry {index}, {kind}: {}", file.display())),
        )?;
        Ok(ExitStatus::Passed)
    }
}
