use std::path::PathBuf;

use cedulon_core::tlog::format_entry_count;
use cedulon_log::{Destination, Options};
use serde_json::json;

use crate::{
    ExitStatus, args,
    output::{self, OutputFormat},
};

/// Move a log between its data directory and a database
///
/// The root stays the same, and old receipts still verify. The source is retained, but can no
/// longer be served. If the migration is interrupted, run the same command again.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  witness migrate --data /var/lib/witness --database postgres://witness@db/witness --to database"
)]
pub(crate) struct Args {
    #[command(flatten)]
    storage: args::StorageFlags,
    /// The destination
    #[arg(long, value_name = "STORE")]
    to: DestinationArg,
    /// The file that `serve --tree-head` writes
    #[arg(long, value_name = "FILE")]
    tree_head: Option<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DestinationArg {
    Database,
    Folder,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let options = Options {
            database: self.storage.database,
            tree_head_file: self.tree_head,
            ..Options::default()
        };
        let destination = match self.to {
            DestinationArg::Database => Destination::Database,
            DestinationArg::Folder => Destination::Directory,
        };
        let tree = cedulon_log::migrate(
            &self.storage.data,
            &options,
            destination,
            output::create_percentage_callback("moving"),
        )?;
        self.format.print_report(
            &json!({"ok": true, "treeSize": tree.size, "root": tree.root}),
            |out| {
                out.write_line(format_args!(
                    "Moved {}, with root {}",
                    format_entry_count(tree.size),
                    tree.root
                ))
            },
        )?;
        Ok(ExitStatus::Passed)
    }
}
