//! `witness gate`: one module for each of its subcommands.

mod agent;
mod approve;
mod attempt;
mod check;
mod close;
mod export;
mod flags;
mod init;
mod mcp;
mod pause;
mod pay;
mod prove;
mod reload;
mod resolve;
mod rotate;
mod serve;
mod spend;
mod status;
mod withdraw;

use clap::Subcommand;

use crate::ExitStatus;

/// Let agents spend within a policy, and keep the books
#[derive(clap::Args)]
#[command(after_help = "Example:
  witness gate init --simulated-rail
  witness gate serve &
  witness gate spend 250 USD example-shop --idempotency-key order-1
  witness gate close
  witness gate export --out books.cbor --extract extract.json")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Args),
    Check(check::Args),
    Serve(serve::Args),
    Mcp(mcp::Args),
    Spend(spend::Args),
    Pay(pay::Args),
    Prove(prove::Args),
    Status(status::Args),
    Agent(agent::Args),
    Reload(reload::Args),
    /// Stop all spending, or one agent's, until it is resumed
    #[command(after_help = "Examples:\n  witness gate pause\n  witness gate pause research")]
    Pause(pause::Args),
    /// Resume spending after a pause, or after a payment that bypassed the gate
    #[command(after_help = "Examples:\n  witness gate resume\n  witness gate resume research")]
    Resume(pause::ResumeArgs),
    Approve(approve::Args),
    Refuse(approve::RefuseArgs),
    Withdraw(withdraw::Args),
    Rotate(rotate::Args),
    Resolve(resolve::Args),
    Close(close::Args),
    Export(export::Args),
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        match self.command {
            Command::Init(args) => args.run(),
            Command::Check(args) => args.run(),
            Command::Serve(args) => args.run(),
            Command::Mcp(args) => args.run(),
            Command::Spend(args) => args.run(),
            Command::Pay(args) => args.run(),
            Command::Prove(args) => args.run(),
            Command::Status(args) => args.run(),
            Command::Agent(args) => args.run(),
            Command::Reload(args) => args.run(),
            Command::Pause(args) => args.run(),
            Command::Resume(args) => args.run(),
            Command::Approve(args) => args.run(),
            Command::Refuse(args) => args.run(),
            Command::Withdraw(args) => args.run(),
            Command::Rotate(args) => args.run(),
            Command::Resolve(args) => args.run(),
            Command::Close(args) => args.run(),
            Command::Export(args) => args.run(),
        }
    }
}
