use std::path::PathBuf;

use anyhow::Context;
use cedulon_core::{
    clock,
    format::{Hash, Signer},
    objects::{Claims, Countersignature, Manifest, Signed},
};
use cedulon_issuer::Units;
use cedulon_storage::{disk, disk::Access};
use cedulon_verifier::subject;
use clap::Subcommand;
use serde_json::json;

use crate::{ExitStatus, args, output::OutputFormat};

/// Sign as a seller: a Trade Manifest before payment, or a countersignature after it
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Manifest(ManifestArgs),
    Countersignature(CountersignatureArgs),
}

/// Sign the terms of a sale, and write them as JSON
#[derive(clap::Args)]
#[command(after_help = "Example:
  witness sign manifest --description 'Q1 report' --amount 250 --currency USD --payee example-shop \\
    --deliverable report.pdf --expires 2030-01-01 --key shop.key --out manifest.json")]
struct ManifestArgs {
    /// The goods or service
    #[arg(long, value_name = "TEXT")]
    description: String,
    /// The price in minor units: 250 is 2.50 USD
    #[arg(long)]
    amount: Units,
    /// An ISO 4217 code or a token identifier
    #[arg(long)]
    currency: String,
    /// The payee that must be paid
    #[arg(long)]
    payee: Option<String>,
    /// The exact bytes that will be delivered
    #[arg(long, value_name = "FILE", required_unless_present = "acceptance_hash")]
    deliverable: Option<PathBuf>,
    /// The SHA-256 of those bytes, instead of --deliverable
    #[arg(long, value_name = "HASH", conflicts_with = "deliverable")]
    acceptance_hash: Option<Hash>,
    /// The agreed cancellation terms
    #[arg(long, value_name = "TEXT", default_value = "none")]
    cancel_condition: String,
    /// The last instant at which the terms are valid
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms)]
    expires: u64,
    /// The hash of the AP2 mandate, if there is one
    #[arg(long, value_name = "HASH")]
    ap2_mandate_hash: Option<Hash>,
    #[command(flatten)]
    signing: SigningFlags,
}

/// Countersign a Spend Receipt as its payee, and write that as COSE
#[derive(clap::Args)]
#[command(after_help = "Example:
  witness sign countersignature receipt.json --issuer-key issuer.pub --delivery report.pdf \\
    --key shop.key --out countersignature.cbor")]
struct CountersignatureArgs {
    /// The receipt, or books that contain it
    receipt: PathBuf,
    /// The nonce that selects one of several receipts
    #[arg(long)]
    nonce: Option<String>,
    /// The key under which the receipt must verify
    #[arg(long, value_name = "KEY")]
    issuer_key: String,
    /// The delivered file, to sign its hash too
    #[arg(long, value_name = "FILE")]
    delivery: Option<PathBuf>,
    #[command(flatten)]
    signing: SigningFlags,
}

#[derive(clap::Args)]
struct SigningFlags {
    /// The seller's private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The output file. An existing file is never overwritten
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        match self.command {
            Command::Manifest(arguments) => arguments.sign(),
            Command::Countersignature(arguments) => arguments.sign(),
        }
    }
}

impl ManifestArgs {
    fn sign(self) -> anyhow::Result<ExitStatus> {
        let digest = self
            .deliverable
            .as_deref()
            .map(subject::hash_file)
            .transpose()?;
        let manifest = Manifest {
            description: self.description,
            amount: self.amount.to_string(),
            currency: self.currency,
            acceptance_criteria_hash: digest
                .or(self.acceptance_hash)
                .context("give --deliverable")?
                .to_string(),
            cancel_condition: self.cancel_condition,
            expires_at_ms: self.expires,
            ap2_mandate_hash: self.ap2_mandate_hash.map(|hash| hash.to_string()),
            payee: self.payee,
        };
        let manifest = manifest
            .require_unexpired(clock::now_ms())
            .context("--expires")?;
        // A manifest is public, so the file is not restricted to its owner.
        self.signing
            .sign_and_write("manifest", manifest, Access::Shared, |signed, key| {
                format!("{:#}\n", signed.present(&key.public_key())).into()
            })
    }
}

impl CountersignatureArgs {
    fn sign(self) -> anyhow::Result<ExitStatus> {
        let receipt = cedulon_books::read_receipt(&self.receipt, self.nonce.as_deref())?;
        let issuer = args::load_public_key("--issuer-key", &self.issuer_key)?;
        let delivery_hash = self.delivery.as_deref().map(subject::hash_file);
        let countersignature =
            match Countersignature::from_receipt(&receipt, &issuer, delivery_hash.transpose()?) {
                Ok(countersignature) => countersignature,
                Err(cause) => {
                    let error = format!("the receipt is not the issuer's: {cause}");
                    return (self.signing.format).print_outcome(
                        false,
                        &json!({"error": error}),
                        |out| out.write_line(format_args!("NOT SIGNED: {error}")),
                    );
                }
            };
        self.signing.sign_and_write(
            "countersignature",
            countersignature,
            Access::Private,
            |signed, _| signed.bytes().to_vec(),
        )
    }
}

impl SigningFlags {
    fn sign_and_write<T: Claims>(
        &self,
        object_name: &str,
        claims: T,
        access: Access,
        encode: impl FnOnce(&Signed<T>, &dyn Signer) -> Vec<u8>,
    ) -> anyhow::Result<ExitStatus> {
        let key = args::load_signer(&self.key)?;
        let signed = Signed::sign(claims, &key)?;
        disk::create(&self.out, &encode(&signed, &key), access)?;
        let report = json!({"hash": signed.hash(), "signer": key.public_key(), "file": self.out});
        self.format.print_outcome(true, &report, |out| {
            out.write_line(format_args!(
                "Wrote the {object_name} to {}.",
                self.out.display()
            ))?;
            out.write_field("hash", signed.hash())?;
            out.write_field("signed by", key.public_key())
        })
    }
}
