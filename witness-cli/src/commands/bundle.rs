use std::{io, path::PathBuf};

use anyhow::Context;
use cedulon_core::money::Money;
use cedulon_issuer::{Bundle, BundleError, BundleKeys};
use cedulon_storage::{disk, disk::Access};
use cedulon_verifier::subject;
use clap::Subcommand;
use serde_json::json;

use crate::{
    ExitStatus, args,
    output::{OutputFormat, Terminal},
};

pub(super) const MAX_BUNDLE_BYTES: u64 = 4 << 20;

/// Make or check a Dispute Evidence Bundle: the terms, the receipt and the delivery
///
/// A bundle is evidence for a later human or legal process, and decides nothing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  witness bundle make --manifest manifest.json --receipt receipt.json --delivery received.pdf \\
    --issuer-key issuer.pub --manifest-key shop.pub --out dispute.json
  witness bundle check dispute.json --issuer-key issuer.pub --manifest-key shop.pub")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check the parts, and write them as one file
    Make(MakeArgs),
    /// Verify a bundle's signatures, and print what it shows
    ///
    /// Exits with 0 if the bundle is valid, whether or not the delivery matches.
    Check(CheckArgs),
}

#[derive(clap::Args)]
struct MakeArgs {
    /// The seller's Trade Manifest
    #[arg(long, value_name = "FILE")]
    manifest: PathBuf,
    /// The Spend Receipt, or books that contain it
    #[arg(long, value_name = "FILE")]
    receipt: PathBuf,
    /// The nonce that selects one of several receipts
    #[arg(long)]
    nonce: Option<String>,
    /// The delivered file. Only its hash goes into the bundle
    #[arg(long, value_name = "FILE")]
    delivery: PathBuf,
    /// The payee's countersignature
    #[arg(long, value_name = "FILE")]
    countersignature: Option<PathBuf>,
    /// The output file. An existing file is never overwritten
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    pins: KeyFlags,
}

#[derive(clap::Args)]
struct CheckArgs {
    /// The bundle
    file: PathBuf,
    /// Also check that its delivery hash is this file's
    #[arg(long, value_name = "FILE")]
    delivery: Option<PathBuf>,
    #[command(flatten)]
    pins: KeyFlags,
}

#[derive(clap::Args)]
struct KeyFlags {
    /// The key of the receipt's issuer
    #[arg(long, value_name = "KEY")]
    issuer_key: String,
    /// The key of the manifest's publisher
    #[arg(long, value_name = "KEY")]
    manifest_key: String,
    /// The key of the countersignature [default: the publisher's]
    #[arg(long, value_name = "KEY")]
    payee_key: Option<String>,
    #[command(flatten)]
    format: OutputFormat,
}

/// The result of verifying a bundle. An invalid bundle is a verdict, not an error of the command.
enum BundleVerdict {
    Valid(Box<Bundle>),
    Invalid(BundleError),
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let (verdict, format) = match &self.command {
            Command::Make(make) => (make.run()?, make.pins.format),
            Command::Check(check) => (check.run()?, check.pins.format),
        };
        match &verdict {
            BundleVerdict::Valid(bundle) => {
                let report = json!({
                    "ok": true,
                    "manifest": bundle.manifest.claims(),
                    "receipt": bundle.receipt.claims(),
                    "deliveryHash": bundle.delivery_hash,
                    "matchesAcceptance": bundle.matches_acceptance(),
                    "countersigned": bundle.countersignature.is_some(),
                    "deliverySigned": bundle.delivery_is_signed(),
                });
                format.print_report(&report, |out| print_bundle(out, bundle))
            }
            BundleVerdict::Invalid(cause) => format
                .print_report(&json!({"ok": false, "error": cause.to_string()}), |out| {
                    out.write_line(format_args!("NOT EVIDENCE: {cause}"))
                }),
        }?;
        Ok(ExitStatus::from_passed(matches!(
            verdict,
            BundleVerdict::Valid(_)
        )))
    }
}

impl MakeArgs {
    fn run(&self) -> anyhow::Result<BundleVerdict> {
        let keys = self.pins.load_keys()?;
        let bundle = Bundle {
            manifest: cedulon_books::read_manifest(&self.manifest)?,
            receipt: cedulon_books::read_receipt(&self.receipt, self.nonce.as_deref())?,
            countersignature: self
                .countersignature
                .as_deref()
                .map(cedulon_books::read_countersignature)
                .transpose()?,
            delivery_hash: subject::hash_file(&self.delivery)?,
        };
        if let Err(cause) = bundle.verify(&keys) {
            return Ok(BundleVerdict::Invalid(cause));
        }
        disk::create(
            &self.out,
            format!("{:#}\n", bundle.to_json(&keys)).as_bytes(),
            Access::Private,
        )?;
        Ok(BundleVerdict::Valid(Box::new(bundle)))
    }
}

impl CheckArgs {
    fn run(&self) -> anyhow::Result<BundleVerdict> {
        let keys = self.pins.load_keys()?;
        let digest = self
            .delivery
            .as_deref()
            .map(subject::hash_file)
            .transpose()?;
        let bundle = match Bundle::from_json(&args::read_text(&self.file, MAX_BUNDLE_BYTES)?) {
            Err(error @ BundleError::Malformed(_)) => {
                return Err(error).with_context(|| self.file.display().to_string());
            }
            Err(cause) => return Ok(BundleVerdict::Invalid(cause)),
            Ok(bundle) => bundle,
        };
        let verification = bundle
            .verify(&keys)
            .and_then(|()| digest.map_or(Ok(()), |digest| bundle.verify_delivery(digest)));
        Ok(match verification {
            Ok(()) => BundleVerdict::Valid(Box::new(bundle)),
            Err(cause) => BundleVerdict::Invalid(cause),
        })
    }
}

impl KeyFlags {
    fn load_keys(&self) -> anyhow::Result<BundleKeys> {
        let publisher = args::load_public_key("--manifest-key", &self.manifest_key)?;
        let payee = self
            .payee_key
            .as_ref()
            .map(|key| args::load_public_key("--payee-key", key));
        Ok(BundleKeys {
            issuer: args::load_public_key("--issuer-key", &self.issuer_key)?,
            payee: payee.transpose()?.unwrap_or(publisher),
            publisher,
        })
    }
}

fn print_bundle(out: &mut Terminal, bundle: &Bundle) -> io::Result<()> {
    let (terms, receipt) = (bundle.manifest.claims(), bundle.receipt.claims());
    let matches = if bundle.matches_acceptance() {
        "matches"
    } else {
        "DOES NOT MATCH"
    };
    out.write_line(format_args!(
        "The signatures are valid, and the delivery {matches} what was promised."
    ))?;
    out.write_field(
        "offered",
        format_args!(
            "{:?} for {}",
            terms.description,
            Money::new(&terms.amount, &terms.currency)
        ),
    )?;
    out.write_field(
        receipt.outcome.as_str(),
        format_args!(
            "{} from {} to {}",
            Money::new(&receipt.amount, &receipt.currency),
            receipt.payer,
            receipt.payee
        ),
    )?;
    out.write_field("promised", &terms.acceptance_criteria_hash)?;
    out.write_field("delivered", bundle.delivery_hash)?;
    out.write_line(match (&bundle.countersignature, bundle.delivery_is_signed()) {
        (_, true) => "The payee signed the receipt and the delivery's hash.",
        (Some(_), false) => "The payee signed the receipt. The delivery's hash is only the word of the bundle's maker.",
        (None, false) => "The delivery's hash is only the word of the bundle's maker.",
    })?;
    out.write_line("This is evidence, and decides nothing.")
}
