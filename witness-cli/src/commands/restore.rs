use std::path::PathBuf;

use cedulon_core::tlog::format_entry_count;
use cedulon_log::{Options, StoreStatusError};
use serde_json::json;

use crate::{ExitStatus, output::OutputFormat};

/// Restore a backup as the live log
///
/// A log that continued from a stale backup would fork, so the backup is checked against the tree
/// head in the state directory. The log is read-only unless that head, the file that `serve
/// --tree-head` wrote or a quorum of cosigners confirms it, or --assume-complete is given.
#[derive(clap::Args)]
#[command(after_help = "Example:
  witness restore /mnt/backup/witness --data /var/lib/witness --key witness.key")]
pub(crate) struct Args {
    /// The backup directory
    backup: PathBuf,
    /// The new data directory
    #[arg(long, value_name = "DIR", default_value = "./witness-data")]
    data: PathBuf,
    /// The witness's private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The file that `serve --tree-head` wrote. A saved /checkpoint is checked too, but confirms
    /// nothing
    #[arg(long, value_name = "FILE")]
    tree_head: Option<PathBuf>,
    /// Make the log writable without confirmation, because the backup was made after the witness last ran
    #[arg(long)]
    assume_complete: bool,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let options = Options {
            tree_head_file: self.tree_head,
            ..Options::default()
        };
        let restored = cedulon_log::restore(
            &self.backup,
            &self.data,
            &self.key,
            &options,
            self.assume_complete,
        )?;
        let tree_size = restored.entry_count;
        self.format.print_report(
            &json!({"ok": true, "treeSize": tree_size, "readOnly": restored.is_read_only}),
            |out| {
                out.write_line(format_args!(
                    "Restored {} to {}",
                    format_entry_count(tree_size),
                    self.data.display()
                ))?;
                match restored.is_read_only {
                    true => {
                        out.write_line(format_args!("Warning: {}", StoreStatusError::Unconfirmed))
                    }
                    false => Ok(()),
                }
            },
        )?;
        Ok(ExitStatus::Passed)
    }
}
