//! The directory that stores Transparent Statements and salts. No file in it is overwritten.

use std::{
    collections::{HashMap, hash_map::Entry},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use cedulon_client::Client;
use cedulon_core::{
    format::Hash,
    objects::{Signed, SpendReceipt},
    scitt::{
        Commitments, MAX_PROOF_BYTES, ReceiptVerifier, Salts, SaltsError, Statement,
        TransparentStatement,
    },
};
use cedulon_storage::{
    disk,
    disk::{Access, DiskError},
};

use super::{AnchorError, SavedProof};

/// The number of files written between two syncs.
pub(super) const FILES_PER_SYNC: usize = 8192;

/// A directory of proofs from one witness. Each proof is synced to disk before it is reported.
pub struct ProofFolder {
    dir: PathBuf,
    pub(super) client: Client,
    pub(super) progress: Box<dyn Fn(u64, u64) + Send + Sync>,
}

impl ProofFolder {
    /// Returns a handle to `dir` for proofs from the witness of `client`. Creates `dir` if it is
    /// missing.
    ///
    /// # Errors
    ///
    /// Returns a [`DiskError`] if `dir` cannot be created.
    pub fn create(dir: impl Into<PathBuf>, client: Client) -> Result<Self, DiskError> {
        let dir = dir.into();
        disk::create_shared_dir(&dir)?;
        let progress = Box::new(|_, _| {});
        Ok(Self {
            dir,
            client,
            progress,
        })
    }

    /// Sets the callback that receives the completed count and the total count.
    pub fn on_progress(self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        let progress = Box::new(progress);
        Self { progress, ..self }
    }

    /// Registers a statement that is about no file, such as a key event, and returns its proof,
    /// which is saved under the entry id.
    ///
    /// # Errors
    ///
    /// Returns an [`AnchorError`] if registration fails or the proof cannot be written.
    pub fn register(&self, statement: &Statement) -> Result<SavedProof, AnchorError> {
        let (anchored, id) = (self.client.register(statement)?, statement.id());
        let mut saved = [SavedProof::new(
            id.to_string(),
            id,
            statement,
            &anchored.inclusion,
        )];
        self.save_proofs(&mut saved, vec![anchored.transparent_statement])?;
        let [saved] = saved;
        Ok(saved)
    }

    /// Saves each of `bytes` as `<subject>.scitt`, and sets `file` in `proofs`. An existing file
    /// that proves the same entry is reused. If the name is taken by another file, the proof is
    /// saved as `<subject>.2.scitt`, and so on.
    pub(super) fn save_proofs(
        &self,
        proofs: &mut [SavedProof],
        bytes: Vec<Vec<u8>>,
    ) -> Result<(), DiskError> {
        loop {
            let mut unsaved = Vec::new();
            for (proof, bytes) in proofs.iter_mut().zip(&bytes) {
                proof.file = self.dir.join(format!("{}.scitt", proof.subject));
                for number in 2.. {
                    if proof.file.symlink_metadata().is_err() {
                        unsaved.push((proof.file.clone(), bytes.clone()));
                    } else if !self.file_proves_entry(&proof.file, &proof.id) {
                        proof.file = self.dir.join(format!("{}.{number}.scitt", proof.subject));
                        continue;
                    }
                    break;
                }
            }
            match disk::create_all(&self.dir, &unsaved, Access::Shared) {
                // Another process concurrently saved a proof of the same subject, so retry.
                Err(error) if error.cause.kind() == ErrorKind::AlreadyExists => {}
                result => return result,
            }
        }
    }

    /// Returns the commitments of `receipts` by receipt hash, using saved salts or new ones. New
    /// salts are synced first, because a lost salt cannot be recovered.
    pub(super) fn load_or_create_commitments(
        &self,
        receipts: &[&Signed<SpendReceipt>],
    ) -> Result<HashMap<Hash, Commitments>, AnchorError> {
        let mut commitments = HashMap::new();
        for receipts in receipts.chunks(FILES_PER_SYNC) {
            let mut unsaved = Vec::new();
            for receipt in receipts {
                let Entry::Vacant(entry) = commitments.entry(receipt.hash()) else {
                    continue;
                };
                let path = self.dir.join(format!("{}.salts.json", entry.key()));
                let mut salts = Salts::generate(receipt)?;
                if path.exists() {
                    let saved = read_salts(&path)?;
                    if !saved.has_same_claims(&salts) {
                        let cause = SaltsError::ClaimsMismatch;
                        return Err(AnchorError::Salts { path, cause });
                    }
                    salts = saved;
                } else {
                    unsaved.push((path, salts.to_json().into_bytes()));
                }
                entry.insert(Commitments::from_openings(&salts.openings));
            }
            disk::create_all(&self.dir, &unsaved, Access::Private)?;
        }
        Ok(commitments)
    }

    fn file_proves_entry(&self, path: &Path, id: &Hash) -> bool {
        let bytes = disk::read(path, MAX_PROOF_BYTES).unwrap_or_default();
        let mut verifier = ReceiptVerifier::new(*self.client.key());
        TransparentStatement::parse(&bytes).is_ok_and(|saved| {
            let mut receipts = saved.receipts().into_iter();
            saved.id() == *id
                && receipts.any(|receipt| verifier.verify_inclusion(receipt, id).is_ok())
        })
    }
}

/// Returns the salts in the file at `path`: either those saved beside a proof, or one opening
/// extracted from them.
///
/// # Errors
///
/// Returns an [`AnchorError`] if the file cannot be read or parsed.
pub fn read_salts(path: &Path) -> Result<Salts, AnchorError> {
    Salts::from_json(&disk::read_text(path, MAX_PROOF_BYTES)?).map_err(|cause| {
        let path = path.into();
        AnchorError::Salts { path, cause }
    })
}
