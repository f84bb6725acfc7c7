use std::path::PathBuf;

use cedulon_issuer::{GateRole, ProofState};

use super::flags::Connection;
use crate::{ExitStatus, commands::prove, output::OutputFormat};

/// Write the proof that one receipt is in the anchored books
///
/// The proof reveals that receipt, and no other receipt or total. Until the receipt's epoch is
/// anchored, prints when that is due and exits with 1.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness gate prove $NONCE --out receipt.proof")]
pub(super) struct Args {
    /// The attempt's nonce
    nonce: String,
    /// Where to write the proof. An existing file is never overwritten
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        match self
            .connection
            .create_client(GateRole::Operator)?
            .get_proof(&self.nonce)?
        {
            ProofState::Ready(proof) => prove::save_proof(&proof, &self.out, self.format),
            ProofState::Due(due) => (self.format).print_outcome(false, &due, |out| {
                out.write_line(format_args!("No proof yet: {}.", due.detail))
            }),
        }
    }
}
