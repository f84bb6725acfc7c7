use std::{io, path::PathBuf};

use anyhow::ensure;
use cedulon_client::Client;
use cedulon_verifier::{
    anchoring::{
        AnchorReport, ProofFolder, Publish, RejectedSubject, WitnessOutcome, anchor_at_each,
    },
    subject,
};

use crate::{
    ExitStatus, args,
    output::{self, OutputFormat, Terminal},
};

/// Register files with a witness, and save the proofs
///
/// Books get one entry for each checkpoint: its hash, epoch, window, link and receipts root. A
/// receipt without books, or any other file, is registered by its hash. Only the signer's own
/// checkpoints are registered, and none if they conflict with the key's history at the witness.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  witness anchor books.cbor --key issuer.key --witness http://127.0.0.1:8930 \\
    --witness-key witness.pub
  witness anchor invoice.pdf --key my.key --witness http://127.0.0.1:8930 --out proofs")]
pub(crate) struct Args {
    /// Files or directories
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The private key that signs the statements
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The witness's address. Repeat it to anchor at several, of which a majority must respond
    #[arg(
        long,
        value_name = "URL",
        env = "WITNESS_URL",
        hide_env_values = true,
        required = true
    )]
    witness: Vec<String>,
    /// The witness's public key, or one for each in the same order [default: the one it presented first]
    #[arg(long, value_name = "KEY", env = "WITNESS_KEY", hide_env_values = true)]
    witness_key: Vec<String>,
    /// Where to save each proof, as <hash>.scitt
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Also register each receipt of books, which publishes the number of payments. --commit and
    /// --with-claims imply it
    #[arg(long)]
    each_receipt: bool,
    /// Add a receipt's time, policy hash and manifest hash, which can be matched against a public
    /// chain or manifest
    #[arg(long)]
    with_claims: bool,
    /// Add salted commitments to payer, payee and amount, and save the salts beside the proof
    #[arg(long)]
    commit: bool,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let key = args::load_signer(&self.key)?;
        let subjects = subject::read_all(&self.files)?;
        let publish = Publish {
            each_receipt: self.each_receipt,
            claims: self.with_claims,
            commitments: self.commit,
        };
        let directories = self.create_proof_directories()?;
        if let [directory] = &directories[..] {
            let report = directory.anchor(subjects, &key, publish)?;
            self.format
                .print_report(&report, |out| self.print_report(&report, out))?;
            return Ok(ExitStatus::from_passed(report.ok));
        }
        let report = anchor_at_each(&directories, subjects, &key, publish)?;
        self.format.print_report(&report, |out| {
            for (url, outcome) in self.witness.iter().zip(&report.witnesses) {
                out.write_line(format_args!("At {url}:"))?;
                match outcome {
                    WitnessOutcome::Answered(report) => self.print_report(report, out)?,
                    WitnessOutcome::Failed { error } => out.write_line(error)?,
                }
            }
            out.write_line(match report.ok {
                true => "More than half of the witnesses accepted every statement.",
                false => "No more than half of the witnesses accepted every statement.",
            })
        })?;
        Ok(ExitStatus::from_passed(report.ok))
    }

    fn create_proof_directories(&self) -> anyhow::Result<Vec<ProofFolder>> {
        let clients = match (&self.witness[..], &self.witness_key[..]) {
            ([url], []) => vec![Client::unpinned(url)?],
            (urls, keys) => {
                ensure!(
                    urls.len() == keys.len(),
                    "give one --witness-key for each --witness, in the same order"
                );
                let create_pinned_client = |(url, key): (&String, &String)| {
                    Ok(Client::new(
                        url,
                        args::load_public_key("--witness-key", key)?,
                    )?)
                };
                urls.iter()
                    .zip(keys)
                    .map(create_pinned_client)
                    .collect::<anyhow::Result<_>>()?
            }
        };
        let create_directory = |client| {
            Ok(ProofFolder::create(&self.out, client)?
                .on_progress(output::create_count_callback("anchoring")))
        };
        clients.into_iter().map(create_directory).collect()
    }

    fn print_report(&self, report: &AnchorReport, out: &mut Terminal) -> io::Result<()> {
        out.write_list(&report.anchored, |proof| {
            format!(
                "entry {}, {}: {}",
                proof.index,
                proof.kind,
                proof.file.display()
            )
        })?;
        out.write_list(&report.refused, |rejection: &RejectedSubject| {
            let (source, problem) = (&rejection.source, &rejection.problem);
            format!("refused {source}: {}: {}", problem.title, problem.detail)
        })?;
        if let count @ 1.. = report.skipped.len() {
            out.write_line(format_args!(
                "Checkpoints skipped because another key signed them: {count}"
            ))?;
        }
        if let count @ 1.. = report.companions_skipped {
            out.write_line(format_args!(
                "Manifests, tokens and countersignatures skipped: {count}"
            ))?;
        }
        if let count @ 1.. = report.receipts_skipped {
            out.write_line(format_args!(
                "Receipts of books without an entry of their own (see --each-receipt): {count}"
            ))?;
        }
        if self.witness_key.is_empty() {
            let key = report.witness_key;
            out.write_line(format_args!(
                "The witness's key was not pinned. It presented {key}"
            ))?;
        }
        out.warn_if_not_persisted(report.remembers)?;
        let (anchored, refused) = (report.anchored.len(), report.refused.len());
        out.write_line(format_args!("{anchored} anchored, {refused} refused"))
    }
}
