use std::path::PathBuf;

use serde_json::json;

use crate::{ExitStatus, output::OutputFormat};

/// Copy a data directory's journal, whether or not the witness is running
///
/// Running it again extends the same backup. The backup contains no key: store witness.key
/// separately.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  witness backup --data /var/lib/witness --out /mnt/backup/witness"
)]
pub(crate) struct Args {
    /// The data directory
    #[arg(long, value_name = "DIR", default_value = "./witness-data")]
    data: PathBuf,
    /// The backup directory
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let bytes_added = cedulon_log::backup(&self.data, &self.out)?;
        self.format
            .print_report(&json!({"ok": true, "bytesAdded": bytes_added}), |out| {
                out.write_line(format_args!(
                    "Added {bytes_added} bytes to the backup in {}",
                    self.out.display()
                ))
            })?;
        Ok(ExitStatus::Passed)
    }
}
