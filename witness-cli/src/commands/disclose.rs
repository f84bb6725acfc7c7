use std::path::PathBuf;

use anyhow::Context;
use cedulon_core::{
    money::Money,
    scitt::{CommittedField, MAX_PROOF_BYTES, Opening},
};
use cedulon_storage::{disk, disk::Access};
use cedulon_verifier::{
    anchoring::read_salts,
    verify::{VerifyError, verify},
};
use clap::Subcommand;
use serde_json::json;

use crate::{
    ExitStatus, args,
    output::{OutputFormat, Terminal},
};

/// Open one field of a receipt that was anchored with --commit, or check such an opening
#[derive(clap::Args)]
#[command(after_help = "Examples:
  witness disclose open $HASH.salts.json --field amount --out opening.json
  witness disclose check opening.json --anchor $HASH.scitt --witness-key witness.pub \\
    --issuer-key issuer.pub")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Open(OpenArgs),
    Check(CheckArgs),
}

/// Write the opening of one field. The file reveals that field and no other
#[derive(clap::Args)]
struct OpenArgs {
    /// The salts that `anchor --commit` saved
    salts: PathBuf,
    /// The field to open. The amount comes with its currency
    #[arg(long, value_parser = ["payer", "payee", "amount"])]
    field: String,
    /// Where to write the opening. An existing file is never overwritten
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    format: OutputFormat,
}

/// Check an opening against the anchor in the log, offline
#[derive(clap::Args)]
struct CheckArgs {
    /// The opening
    opening: PathBuf,
    /// The receipt's anchor, as `anchor` or `fetch` saved it
    #[arg(long, value_name = "FILE")]
    anchor: PathBuf,
    /// The witness's public key
    #[arg(long, value_name = "KEY", env = "WITNESS_KEY", hide_env_values = true)]
    witness_key: String,
    /// The key that must have signed the anchor. Anyone can anchor any receipt, with any commitments
    #[arg(long, value_name = "KEY")]
    issuer_key: String,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        match self.command {
            Command::Open(open) => open.run(),
            Command::Check(check) => check.run(),
        }
    }
}

impl OpenArgs {
    fn run(self) -> anyhow::Result<ExitStatus> {
        let (salts, field, file) = (self.salts.display(), &self.field, self.out.display());
        let opened = read_salts(&self.salts)?.select_field(field);
        let opened =
            opened.with_context(|| format!("{salts}: the file has no salt for the {field}"))?;
        disk::create(&self.out, opened.to_json().as_bytes(), Access::Private)?;
        let hash = opened.openings.first().map(|opening| opening.receipt_hash);
        let report = json!({"receiptHash": hash, "field": field, "file": self.out});
        self.format.print_outcome(true, &report, |out| {
            out.write_line(format_args!("Wrote {file}, which reveals only this:"))?;
            print_openings(&opened.openings, out)
        })
    }
}

impl CheckArgs {
    fn run(self) -> anyhow::Result<ExitStatus> {
        let witness = args::load_public_key("--witness-key", &self.witness_key)?;
        let issuer = args::load_public_key("--issuer-key", &self.issuer_key)?;
        let openings = read_salts(&self.opening)?.openings;
        let proof = disk::read(&self.anchor, MAX_PROOF_BYTES)?;
        let anchor = verify(&proof, Some(&witness.into()), Some(&issuer.into()));
        let anchor = match anchor.and_then(|anchor| anchor.check_openings(&openings)) {
            Err(VerifyError::Refuted(cause)) => {
                return self.format.print_not_proven(&self.anchor, &cause);
            }
            anchor => anchor?,
        };
        let index = anchor.inclusion.map_or(0, |inclusion| inclusion.index);
        let fields: Vec<_> = openings.iter().map(|opening| &opening.field).collect();
        let report = json!({"issuer": issuer, "index": index, "receiptHash": anchor.subject, "fields": fields});
        self.format.print_outcome(true, &report, |out| {
            out.write_line(format_args!("PROVEN: in entry {index} of the log, {issuer} committed to this:"))?;
            print_openings(&openings, out)?;
            out.write_line("That binds the key to its word. Only the receipt itself can show that it says the same.")
        })
    }
}

fn print_openings(openings: &[Opening], out: &mut Terminal) -> std::io::Result<()> {
    if let Some(opening) = openings.first() {
        out.write_field("receipt", opening.receipt_hash)?;
    }
    openings
        .iter()
        .try_for_each(|Opening { field, .. }| match field {
            CommittedField::Payer { payer: name } | CommittedField::Payee { payee: name } => {
                out.write_field(field.name(), name)
            }
            CommittedField::Amount { amount, currency } => {
                out.write_field(field.name(), Money::new(amount, currency))
            }
        })
}
