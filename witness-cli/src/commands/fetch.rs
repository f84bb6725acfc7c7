use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use cedulon_client::Client;
use cedulon_core::{clock::display_ms, format::Hash, scitt::Issuer, tlog::TrustPolicy};
use cedulon_storage::pkcs11;
use cedulon_verifier::{
    anchoring::{FetchReport, ProofFolder},
    subject,
    subject::Subject,
    verify,
    verify::VerifyError,
};
use serde_json::json;

use crate::{
    ExitStatus,
    args::{self, PinnedWitness},
    cosigning,
    output::{self, OutputFormat, Terminal},
};

/// Fetch the proof of something that was anchored
///
/// Anyone may anchor a hash. Without --issuer-key this selects the first statement by the object's
/// own signer, or else the first by any issuer. With --renew it renews existing proofs, so that
/// they remain valid if Ed25519 is broken.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  witness fetch invoice.pdf --witness http://127.0.0.1:8930 --witness-key witness.pub
  witness fetch $HASH --witness http://127.0.0.1:8930 --witness-key witness.pub --out proofs
  witness fetch --renew trust.txt proofs/*.scitt --witness http://127.0.0.1:8930 \\
    --witness-key witness.pub")]
pub(crate) struct Args {
    /// Files or directories as for `anchor`, hashes of objects, or entry ids
    #[arg(required = true, value_name = "FILE|HASH")]
    targets: Vec<PathBuf>,
    #[command(flatten)]
    witness: PinnedWitness,
    /// Accept only a statement of this key, or of this enrolled name, such as a did:x509
    #[arg(long, value_name = "KEY")]
    issuer_key: Option<String>,
    /// Where to save each proof, as <hash>.scitt
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Also fetch each receipt of books, which `anchor --each-receipt` registered
    #[arg(long)]
    each_receipt: bool,
    /// Treat each FILE as a proof, and save beside it a tree head that the quorum of this trust
    /// policy has cosigned under ML-DSA-44. Previous ones are retained
    #[arg(long, value_name = "POLICY", conflicts_with_all = ["issuer_key", "out", "each_receipt"])]
    renew: Option<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let client = self.witness.create_client()?;
        if let Some(policy) = &self.renew {
            return self.renew_all(&client, &cosigning::read_quorum(policy)?);
        }
        let issuer = match self.issuer_key.as_deref().and_then(parse_enrolled_name) {
            None => args::load_optional_key("--issuer-key", &self.issuer_key)?.map(Issuer::Key),
            name => name,
        };
        let (files, hash_args): (Vec<_>, Vec<_>) =
            self.targets.iter().partition(|path| path.exists());
        let hash_args = hash_args
            .iter()
            .map(|text| parse_hash_arg(text).map(Subject::from));
        let mut subjects = hash_args.collect::<Result<Vec<_>, _>>()?;
        subjects.extend(subject::read_all(&files)?);
        let output_directory = ProofFolder::create(&self.out, client)?
            .on_progress(output::create_count_callback("fetching"));
        let report = match self.each_receipt {
            true => output_directory.fetch_each_receipt(subjects, issuer.as_ref())?,
            false => output_directory.fetch(subjects, issuer.as_ref())?,
        };
        self.format
            .print_report(&report, |out| print_report(&report, out))?;
        Ok(ExitStatus::from_passed(report.ok))
    }

    fn renew_all(&self, client: &Client, policy: &TrustPolicy) -> anyhow::Result<ExitStatus> {
        let (mut renewed, mut rejected) = (Vec::new(), Vec::new());
        let progress = output::create_progress_bar("renewing", self.targets.len() as u64);
        for path in progress.wrap_iter(self.targets.iter()) {
            match verify::renew_proof(path, client, policy) {
                Ok(proof) => renewed.push(proof),
                Err(VerifyError::Refuted(cause)) => {
                    rejected.push(format!("{}: {cause}", path.display()))
                }
                Err(error) => return Err(error.into()),
            }
        }
        let report = json!({"renewed": renewed, "refused": rejected});
        self.format
            .print_outcome(rejected.is_empty(), &report, |out| {
                out.write_list(&renewed, |proof| {
                    let (origin, time) = (&proof.origin, display_ms(proof.cosigned_ms));
                    format!("in {origin} by {time}: {}", proof.file.display())
                })?;
                out.write_list(&rejected, |cause| format!("not renewed: {cause}"))?;
                out.write_line(format_args!(
                    "{} renewed, {} not",
                    renewed.len(),
                    rejected.len()
                ))
            })
    }
}

/// Parses `arg` as an enrolled name instead of a KEY. A name must contain a colon, so that a
/// mistyped file name is not parsed as one.
pub(super) fn parse_enrolled_name(arg: &str) -> Option<Issuer> {
    // Exclude PKCS#11 URIs: a URI may contain a PIN, and a name is sent to the witness.
    let is_name = arg.contains(':') && !Path::new(arg).exists() && !pkcs11::is_uri(arg);
    let issuer = arg.trim().parse::<Issuer>().ok();
    issuer.filter(|issuer| is_name && issuer.key().is_none())
}

fn parse_hash_arg(text: &Path) -> anyhow::Result<Hash> {
    let digits = text.to_string_lossy().trim().to_ascii_lowercase();
    let hash = digits.trim_start_matches("0x").parse().ok();
    hash.with_context(|| {
        format!(
            "{}: no such file, and not a hash of 64 hex digits",
            text.display()
        )
    })
}

fn print_report(report: &FetchReport, out: &mut Terminal) -> io::Result<()> {
    out.write_list(&report.fetched, |proof| {
        let (index, kind, issuer) = (proof.index, proof.kind, &proof.issuer);
        format!(
            "entry {index}, {kind} by {issuer}: {}",
            proof.file.display()
        )
    })?;
    out.write_list(&report.missing, |missing| {
        format!("not in the log: {}", missing.source)
    })?;
    if let count @ 1.. = report.receipts_skipped {
        out.write_line(format_args!(
            "Receipts of books that were not requested (see --each-receipt): {count}"
        ))?;
    }
    out.warn_if_not_persisted(report.remembers)?;
    let (fetched, missing) = (report.fetched.len(), report.missing.len());
    out.write_line(format_args!("{fetched} fetched, {missing} not in the log"))
}
