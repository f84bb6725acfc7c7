use cedulon_core::tlog::format_entry_count;
use cedulon_log::FsckError;
use serde_json::json;

use crate::{
    ExitStatus, args,
    output::{self, OutputFormat},
};

/// Verify every stored byte, signature and rule of a log, and report the first invalid entry
///
/// A data directory must not be in use; to check a running witness, check its backup. A database
/// may be in use, except with --rebuild.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  witness fsck --data /var/lib/witness\n  witness fsck --data /var/lib/witness --rebuild"
)]
pub(crate) struct Args {
    #[command(flatten)]
    storage: args::StorageFlags,
    /// If the statements are valid, rebuild all derived state
    #[arg(long)]
    rebuild: bool,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let result = cedulon_log::fsck(
            &self.storage.data,
            self.storage.database.as_deref(),
            self.rebuild,
            output::create_percentage_callback("checking"),
        );
        match result {
            Ok(summary) => {
                let report = json!({"ok": true, "treeSize": summary.entries, "root": summary.root, "key": summary.key, "rebuilt": self.rebuild});
                self.format.print_report(&report, |out| {
                    out.write_line(format_args!(
                        "SOUND: {}{}",
                        format_entry_count(summary.entries),
                        if self.rebuild {
                            ", and derived state rebuilt"
                        } else {
                            ""
                        }
                    ))?;
                    out.write_field("root", summary.root)?;
                    out.write_field("key", summary.key)
                })?;
                Ok(ExitStatus::Passed)
            }
            Err(FsckError::Inconsistent(corruption)) => {
                self.format
                    .print_report(&json!({"ok": false, "error": corruption.to_string(), "fault": corruption}), |out| {
                        out.write_line(format_args!("DAMAGED: {corruption}"))?;
                        out.write_line(match corruption.rebuildable {
                            true => "The statements are valid. Run this again with --rebuild.",
                            false => "A rebuild cannot repair this. Read the runbook before you restore anything.",
                        })
                    })?;
                Ok(ExitStatus::Failed)
            }
            Err(FsckError::Log(error)) => Err(error.into()),
        }
    }
}
