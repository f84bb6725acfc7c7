//! Anchors subjects and saves their proofs in a directory.

use cedulon_core::format::{PublicKey, Signer};
use serde::Serialize;

use super::{
    AnchorError, Batch, ProofFolder, Publish, RejectedSubject, SavedProof, batch::iter_receipts,
    proof_directory::FILES_PER_SYNC,
};
use crate::subject::Subject;

/// The result of anchoring a list of subjects.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AnchorReport {
    /// Whether at least one subject was anchored and none was rejected.
    pub ok: bool,
    /// The key that signed the statements.
    pub issuer: PublicKey,
    /// The key that signed the receipts.
    pub witness_key: PublicKey,
    /// Whether the witness's tree head could be persisted in the state directory.
    pub remembers: bool,
    /// The saved proofs.
    pub anchored: Vec<SavedProof>,
    /// The subjects that the witness rejected, or that were not sent because they conflict with the
    /// issuer's checkpoint chain.
    pub refused: Vec<RejectedSubject>,
    /// The locations of checkpoints that were skipped because another key signed them.
    pub skipped: Vec<String>,
    /// The number of manifests, tokens and countersignatures in the books, which were skipped.
    pub companions_skipped: usize,
    /// The number of receipts that got no entry, because they belong to books.
    pub receipts_skipped: usize,
}

impl ProofFolder {
    /// Registers `subjects` under the key of `signer`, saves the proofs, and returns a report. The
    /// call is idempotent.
    ///
    /// Only the signer's own checkpoints are registered. If one conflicts with another, or with the
    /// key's history at the witness, nothing is sent, because the log would retain it as evidence
    /// against the key.
    ///
    /// # Errors
    ///
    /// Returns an [`AnchorError`] if signing, a request or a file operation fails. Rejected
    /// subjects are listed in the report instead.
    pub fn anchor(
        &self,
        subjects: Vec<Subject>,
        signer: &dyn Signer,
        publish: Publish,
    ) -> Result<AnchorReport, AnchorError> {
        let batch = self.prepare_batch(subjects, signer, publish)?;
        match self.check_batch(&batch)? {
            report if report.refused.is_empty() => self.send_batch(&batch, report),
            report => Ok(report),
        }
    }

    pub(super) fn prepare_batch(
        &self,
        subjects: Vec<Subject>,
        signer: &dyn Signer,
        publish: Publish,
    ) -> Result<Batch, AnchorError> {
        let committed_receipts =
            Vec::from_iter(iter_receipts(&subjects).filter(|_| publish.commitments));
        if publish.commitments && committed_receipts.is_empty() {
            return Err(AnchorError::NothingToCommit);
        }
        let commitments = self.load_or_create_commitments(&committed_receipts)?;
        Batch::sign_with_commitments(subjects, signer, publish, &commitments)
    }

    /// Returns the initial report, which contains a rejection if `batch` would fork the issuer's
    /// chain.
    pub(super) fn check_batch(&self, batch: &Batch) -> Result<AnchorReport, AnchorError> {
        let conflict = batch.find_conflict(&self.client)?;
        Ok(AnchorReport {
            ok: false,
            issuer: batch.issuer(),
            witness_key: *self.client.key(),
            remembers: self.client.persists_heads(),
            anchored: Vec::new(),
            refused: Vec::from_iter(conflict),
            skipped: batch.skipped().into(),
            companions_skipped: batch.companions_skipped(),
            receipts_skipped: batch.receipts_skipped(),
        })
    }

    pub(super) fn send_batch(
        &self,
        batch: &Batch,
        mut report: AnchorReport,
    ) -> Result<AnchorReport, AnchorError> {
        for start in (0..batch.count()).step_by(FILES_PER_SYNC) {
            let (first_index, mut proof_bytes) = (report.anchored.len(), Vec::new());
            (self.progress)(start as u64, batch.count() as u64);
            for outcome in batch.register(&self.client, start..start + FILES_PER_SYNC)? {
                match outcome {
                    Ok((proof, transparent_statement)) => {
                        report.anchored.push(proof);
                        proof_bytes.push(transparent_statement);
                    }
                    Err(rejection) => report.refused.push(*rejection),
                }
            }
            self.save_proofs(&mut report.anchored[first_index..], proof_bytes)?;
        }
        if !report.anchored.is_empty() {
            self.client.record_pinned_key();
        }
        if !report.anchored.is_empty() {
            self.client.record_pinned_key();
        }
        report.ok = report.refused.is_empty() && !report.anchored.is_empty();
        Ok(report)
    }
}
