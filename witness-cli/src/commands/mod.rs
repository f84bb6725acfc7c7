//! One module for each subcommand.

mod anchor;
mod audit;
mod backup;
mod bundle;
mod completions;
mod demo;
mod disclose;
mod extract;
mod fetch;
mod fsck;
mod gate;
mod history;
mod inspect;
mod key;
mod keygen;
mod layout;
mod migrate;
mod monitor;
mod out_file;
mod prove;
mod restore;
mod serve;
mod sign;
mod verify;
mod x402;

use clap::Subcommand;

use crate::ExitStatus;

#[derive(Subcommand)]
pub(crate) enum Command {
    Serve(serve::Args),
    Demo(demo::Args),
    Keygen(keygen::Args),
    Anchor(anchor::Args),
    Fetch(fetch::Args),
    History(history::Args),
    Prove(prove::Args),
    Verify(verify::Args),
    Monitor(monitor::Args),
    Inspect(inspect::Args),
    Key(key::Args),
    Fsck(fsck::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Migrate(migrate::Args),
    Audit(Box<audit::Args>),
    Extract(extract::Args),
    Gate(gate::Args),
    Sign(sign::Args),
    Bundle(bundle::Args),
    Disclose(disclose::Args),
    X402(x402::Args),
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        match self {
            Self::Serve(args) => args.run(),
            Self::Demo(args) => args.run(),
            Self::Keygen(args) => args.run(),
            Self::Anchor(args) => args.run(),
            Self::Fetch(args) => args.run(),
            Self::History(args) => args.run(),
            Self::Prove(args) => args.run(),
            Self::Verify(args) => args.run(),
            Self::Monitor(args) => args.run(),
            Self::Inspect(args) => args.run(),
            Self::Key(args) => args.run(),
            Self::Fsck(args) => args.run(),
            Self::Backup(args) => args.run(),
            Self::Restore(args) => args.run(),
            Self::Migrate(args) => args.run(),
            Self::Audit(args) => args.run(),
            Self::Extract(args) => args.run(),
            Self::Gate(args) => args.run(),
            Self::Sign(args) => args.run(),
            Self::Bundle(args) => args.run(),
            Self::Disclose(args) => args.run(),
            Self::X402(args) => args.run(),
            Self::Completions(args) => args.run(),
        }
    }
}
