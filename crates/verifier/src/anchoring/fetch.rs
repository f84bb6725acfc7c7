//! Finds the statement about each subject, and saves its proof.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cedulon_client::{Client, ClientError};
use cedulon_core::{
    format::{Hash, PublicKey},
    scitt::{Inclusion, Issuer, Kind, ProofError, Statement},
};
use rayon::{ThreadPoolBuilder, prelude::*};
use serde::Serialize;

use super::{AnchorError, ProofFolder, SavedProof, proof_directory::FILES_PER_SYNC};
use crate::{
    subject,
    subject::{Subject, SubjectContent},
};

/// Bounds the work that others can cause by anchoring the same hash.
const MAX_CANDIDATES: usize = 1000;
/// Each proof takes two round trips, so latency limits the rate, not the core count.
const MAX_CONCURRENT_REQUESTS: usize = 16;

/// The result of fetching the proofs of a list of subjects.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FetchReport {
    /// Whether the log contains all the subjects.
    pub ok: bool,
    /// Whether the witness's tree head could be persisted in the state directory.
    pub remembers: bool,
    /// The saved proofs.
    pub fetched: Vec<SavedProof>,
    /// The subjects for which the witness returned no statement.
    pub missing: Vec<MissingSubject>,
    /// The number of receipts that were not requested, because they belong to books.
    pub receipts_skipped: usize,
}

/// A subject that is not in the log.
#[derive(Debug, Clone, Serialize)]
pub struct MissingSubject {
    /// The subject's file and its location in that file.
    pub source: String,
    /// The subject's hash.
    pub subject: Hash,
}

struct FetchedEntry {
    proof: Vec<u8>,
    statement: Statement,
    inclusion: Inclusion,
}

impl ProofFolder {
    /// Saves a proof for each of `subjects` that the log contains, and returns a report. For books,
    /// only the checkpoints are requested, as [`Self::anchor`] registers only those.
    ///
    /// Anyone may anchor a hash. Without `issuer`, this selects the first statement by the object's
    /// own signer, or else the first statement by any issuer.
    ///
    /// # Errors
    ///
    /// Returns an [`AnchorError`] if a request fails, a proof does not verify, or a file cannot be
    /// written.
    pub fn fetch(
        &self,
        mut subjects: Vec<Subject>,
        issuer: Option<&Issuer>,
    ) -> Result<FetchReport, AnchorError> {
        let receipts_skipped = subject::drop_receipts_of_books(&mut subjects);
        Ok(FetchReport {
            receipts_skipped,
            ..self.fetch_each_receipt(subjects, issuer)?
        })
    }

    /// Returns a report as [`Self::fetch`] does, but also requests each receipt of books.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Self::fetch`].
    pub fn fetch_each_receipt(
        &self,
        mut subjects: Vec<Subject>,
        issuer: Option<&Issuer>,
    ) -> Result<FetchReport, AnchorError> {
        subject::drop_companions(&mut subjects);
        let thread_count = MAX_CONCURRENT_REQUESTS.min(subjects.len());
        let pool = ThreadPoolBuilder::new().num_threads(thread_count).build()?;
        let completed_count = AtomicU64::new(0);
        let find_subject = |subject: &Subject| {
            (self.progress)(completed_count.fetch_add(1, Relaxed), subjects.len() as u64);
            find_entry(&self.client, subject, issuer)
        };
        let (mut fetched, mut missing) = (Vec::new(), Vec::new());
        for chunk in subjects.chunks(FILES_PER_SYNC) {
            let entries: Result<Vec<_>, _> =
                pool.install(|| chunk.par_iter().map(find_subject).collect());
            let (first_index, mut proof_bytes) = (fetched.len(), Vec::new());
            for (subject, entry) in chunk.iter().zip(entries?) {
                let (source, subject) = (subject.location.clone(), subject.hash());
                match entry {
                    Some(entry) => {
                        let (statement, inclusion) = (&entry.statement, &entry.inclusion);
                        fetched.push(SavedProof::new(source, subject, statement, inclusion));
                        proof_bytes.push(entry.proof);
                    }
                    None => missing.push(MissingSubject { source, subject }),
                }
            }
            self.save_proofs(&mut fetched[first_index..], proof_bytes)?;
        }
        Ok(FetchReport {
            ok: missing.is_empty(),
            remembers: self.client.persists_heads(),
            fetched,
            missing,
            receipts_skipped: 0,
        })
    }
}

fn find_entry(
    client: &Client,
    subject: &Subject,
    issuer: Option<&Issuer>,
) -> Result<Option<FetchedEntry>, ClientError> {
    let signer = match &subject.content {
        SubjectContent::HashOrEntryId(id) => match fetch_entry(client, id, issuer)? {
            Some(entry) => return Ok(Some(entry)),
            None => None,
        },
        SubjectContent::Receipt(receipt) => Some(receipt.kid()),
        SubjectContent::Checkpoint(checkpoint) => Some(checkpoint.kid()),
        SubjectContent::Companion(_) | SubjectContent::Digest(_) => None,
    };
    let hash = subject.hash();
    let candidates = client.search(&hash, issuer);
    let mut candidates = candidates.collect::<Result<Vec<_>, _>>()?;
    candidates.sort_by_cached_key(|candidate| signer != candidate.issuer.key().map(PublicKey::kid));
    for candidate in candidates.iter().take(MAX_CANDIDATES) {
        // Search results are unsigned, so verify that the statement is about `subject`.
        if issuer.is_none_or(|issuer| candidate.issuer == *issuer)
            && let Some(entry) = fetch_entry(client, &candidate.id, Some(&candidate.issuer))?
            && is_about(&entry.statement, subject)
        {
            return Ok(Some(entry));
        }
    }
    match candidates.len() > MAX_CANDIDATES {
        true => Err(ClientError::TooManyMatches),
        false => Ok(None),
    }
}

fn fetch_entry(
    client: &Client,
    id: &Hash,
    issuer: Option<&Issuer>,
) -> Result<Option<FetchedEntry>, ClientError> {
    let (proof, inclusion) = match client.fetch_logged_statement(id) {
        Err(ClientError::Rejected(problem)) if problem.status == 404 => return Ok(None),
        other => other?,
    };
    // `verify` checks a named issuer's signature, because only there is its key or name pinned.
    let statement = Statement::parse(&proof).map_err(ProofError::from)?;
    if statement.iss().key().is_some() {
        Statement::verify(&proof).map_err(ProofError::from)?;
    }
    let issuer_matches = issuer.is_none_or(|issuer| statement.iss() == issuer);
    Ok(issuer_matches.then_some(FetchedEntry {
        proof,
        statement,
        inclusion,
    }))
}

fn is_about(statement: &Statement, subject: &Subject) -> bool {
    match (subject.object_bytes(), statement.kind()) {
        (Some(object), _) => statement.check_object(object).is_ok(),
        (None, Kind::HashEnvelope(envelope)) => envelope.digest == subject.hash().0,
        (None, _) => statement.subject() == subject.hash().to_string(),
    }
}
