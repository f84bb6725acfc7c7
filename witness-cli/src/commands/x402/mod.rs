//! `witness x402`: verifies and counts sellers' artifacts.

mod census;
mod count;
mod spool;
mod trust;
mod verify;

use anyhow::anyhow;
use cedulon_x402::{FileError, SettlementsError};

use crate::{ExitStatus, VerificationFailure};

/// Verify and count x402 offers and receipts
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Verify(Box<verify::Args>),
    Count(Box<count::Args>),
    Census(census::Args),
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        match self.command {
            Command::Verify(args) => args.run(),
            Command::Count(args) => args.run(),
            Command::Census(args) => args.run(),
        }
    }
}

/// Adds the flag that fixes `error` to its message, or attaches its exit status.
fn add_error_context(error: FileError) -> anyhow::Error {
    match error {
        FileError::Settlements(SettlementsError::NoNetwork) => {
            anyhow!("{error}; give --network, such as base or eip155:1")
        }
        FileError::UnsignedExtract(_) => anyhow!(error).context(VerificationFailure(
            "an extract's signature does not verify",
        )),
        error => error.into(),
    }
}
