use std::path::{Path, PathBuf};

use anyhow::Context;
use cedulon_books::Reader;
use cedulon_core::{
    format::Hash,
    scitt::{MAX_PROOF_BYTES, ReceiptProof},
};
use cedulon_storage::{disk, disk::Access};
use serde_json::json;

use crate::{ExitStatus, output::OutputFormat};

/// Write the proof that one receipt is in your anchored books, without a gate
///
/// The proof reveals that receipt, and no other receipt or total. The epoch must have been anchored
/// together with its receipts. With a gate, use `witness gate prove`.
#[derive(clap::Args)]
#[command(after_help = "Example:
  witness prove $NONCE books.cbor --anchors proofs --out receipt.proof")]
pub(crate) struct Args {
    /// The receipt's nonce, or its hash
    nonce: String,
    /// Files or directories with the epoch's receipts and its checkpoint
    #[arg(required = true)]
    books: Vec<PathBuf>,
    /// The directory in which `anchor` or `fetch` saved the checkpoint's proof
    #[arg(long, value_name = "DIR", default_value = ".")]
    anchors: PathBuf,
    /// Where to write the proof. An existing file is never overwritten
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let mut objects = Vec::new();
        for path in &self.books {
            for file in cedulon_books::list_files(path)? {
                // The directory may contain the anchors too.
                if file
                    .extension()
                    .is_some_and(|extension| extension == "scitt")
                {
                    continue;
                }
                for entry in Reader::open(&file)? {
                    let entry = entry?;
                    let decoded = entry.decode().with_context(|| entry.location.to_string())?;
                    objects.push(decoded.object);
                }
            }
        }
        let proof =
            ReceiptProof::from_books(&self.nonce, &objects, |hash| self.read_saved_anchors(*hash))?;
        save_proof(&proof, &self.out, self.format)
    }

    fn read_saved_anchors(&self, hash: Hash) -> impl Iterator<Item = Vec<u8>> {
        let numbered_names = (2..).map(move |number| format!("{hash}.{number}.scitt"));
        let names = std::iter::once(format!("{hash}.scitt")).chain(numbered_names);
        names.map_while(|name| disk::read(&self.anchors.join(name), MAX_PROOF_BYTES).ok())
    }
}

/// Writes `proof` with mode 0600, since it reveals a payment.
pub(super) fn save_proof(
    proof: &ReceiptProof,
    path: &Path,
    format: OutputFormat,
) -> anyhow::Result<ExitStatus> {
    disk::create(path, &proof.to_bytes(), Access::Private)?;
    format.print_outcome(true, &json!({"file": path}), |out| {
        let file = path.display();
        out.write_line(format_args!(
            "Wrote {file}. Whoever you give it to can check it offline:"
        ))?;
        out.write_line(format_args!(
            "  witness verify {file} --witness-key KEY --issuer-key KEY"
        ))
    })
}
