//! Signs and registers a statement for each subject, without file I/O.

use std::{collections::HashMap, ops::Range, path::PathBuf};

use cedulon_client::{Client, ClientError};
use cedulon_core::{
    format::{Hash, PublicKey, Signer},
    objects::{Signed, SpendReceipt},
    parallel,
    scitt::{
        Commitments, Inclusion, ReceiptAnchor, ReceiptTree, Statement, StatementError, Violation,
        collect_receipt_chain, wire::Problem,
    },
};

use super::{AnchorError, Publish, RejectedSubject, SavedProof, own_chain};
use crate::{
    subject,
    subject::{Subject, SubjectContent},
};

const SUBJECTS_PER_TASK: usize = 64;

/// An entry with its Transparent Statement, or the witness's rejection.
type RegistrationResult = Result<(SavedProof, Vec<u8>), Box<RejectedSubject>>;

/// Subjects with their signed statements, in the order in which they are sent.
pub struct Batch {
    issuer: PublicKey,
    subjects: Vec<Subject>,
    statements: Vec<Statement>,
    /// For each checkpoint anchor with a receipts root, the variant without the root, by index.
    rootless_anchors: HashMap<usize, Statement>,
    skipped: Vec<String>,
    companions_skipped: usize,
    receipts_skipped: usize,
}

/// The inputs that all statements of a batch share.
struct SigningContext<'a> {
    signer: &'a dyn Signer,
    with_claims: bool,
    commitments: &'a HashMap<Hash, Commitments>,
    receipt_trees: HashMap<Hash, ReceiptTree>,
}

impl Batch {
    /// Returns a batch with a signed statement for each of `subjects`, except other keys'
    /// checkpoints and the receipts of books. A checkpoint's anchor gets a receipts root if all its
    /// receipts are in `subjects`.
    ///
    /// `with_claims` publishes each receipt's time, policy hash and manifest hash, so it implies
    /// [`Self::sign_each_receipt`].
    ///
    /// # Errors
    ///
    /// Returns [`AnchorError::Statement`] if a statement cannot be built or signed.
    pub fn sign(
        subjects: Vec<Subject>,
        signer: &dyn Signer,
        with_claims: bool,
    ) -> Result<Self, AnchorError> {
        let publish = Publish {
            claims: with_claims,
            ..Publish::default()
        };
        Self::sign_with_commitments(subjects, signer, publish, &HashMap::new())
    }

    /// Returns a batch as [`Self::sign`] does, with a statement for each receipt of books too. This
    /// publishes the receipt count.
    ///
    /// # Errors
    ///
    /// Returns [`AnchorError::Statement`] if a statement cannot be built or signed.
    pub fn sign_each_receipt(
        subjects: Vec<Subject>,
        signer: &dyn Signer,
        with_claims: bool,
    ) -> Result<Self, AnchorError> {
        let publish = Publish {
            each_receipt: true,
            claims: with_claims,
            commitments: false,
        };
        Self::sign_with_commitments(subjects, signer, publish, &HashMap::new())
    }

    pub(super) fn sign_with_commitments(
        mut subjects: Vec<Subject>,
        signer: &dyn Signer,
        publish: Publish,
        commitments: &HashMap<Hash, Commitments>,
    ) -> Result<Self, AnchorError> {
        let issuer = signer.public_key();
        let companions_skipped = subject::drop_companions(&mut subjects);
        let receipt_trees = build_receipt_trees(&subjects, &issuer);
        let receipts_skipped = match publish.each_receipt || publish.claims || publish.commitments {
            true => 0,
            false => subject::drop_receipts_of_books(&mut subjects),
        };
        let epoch_and_kid = |subject: &Subject| match &subject.content {
            SubjectContent::Checkpoint(checkpoint) => {
                Some((checkpoint.claims().epoch, checkpoint.kid()))
            }
            _ => None,
        };
        let own_kid = issuer.kid();
        let (mut own_subjects, foreign_subjects): (Vec<_>, Vec<_>) = (subjects.into_iter())
            .partition(|subject| epoch_and_kid(subject).is_none_or(|(_, kid)| kid == own_kid));
        own_subjects
            .sort_by_key(|subject| epoch_and_kid(subject).map_or((1, 0), |(epoch, _)| (0, epoch)));

        let context = SigningContext {
            signer,
            with_claims: publish.claims,
            commitments,
            receipt_trees,
        };
        let sign = |subject: &Subject| {
            context.sign_statements(subject).map_err(|cause| {
                let place = subject.location.clone();
                AnchorError::Statement { place, cause }
            })
        };
        let signed = parallel::map_chunks(&own_subjects, SUBJECTS_PER_TASK, |subjects| {
            Vec::from_iter(subjects.iter().map(sign))
        });
        let (mut statements, mut rootless) =
            (Vec::with_capacity(own_subjects.len()), HashMap::new());
        for (index, signed) in signed.into_iter().flatten().enumerate() {
            let (statement, rootless_anchor) = signed?;
            statements.push(statement);
            rootless.extend(rootless_anchor.map(|statement| (index, *statement)));
        }
        Ok(Self {
            issuer,
            subjects: own_subjects,
            statements,
            rootless_anchors: rootless,
            skipped: foreign_subjects
                .into_iter()
                .map(|subject| subject.location)
                .collect(),
            companions_skipped,
            receipts_skipped,
        })
    }

    /// Returns the key that signed the statements.
    pub fn issuer(&self) -> PublicKey {
        self.issuer
    }

    /// Returns the number of statements.
    pub fn count(&self) -> usize {
        self.statements.len()
    }

    /// Returns the locations of checkpoints that another key signed.
    pub fn skipped(&self) -> &[String] {
        &self.skipped
    }

    /// Returns the number of skipped manifests, tokens and countersignatures.
    pub fn companions_skipped(&self) -> usize {
        self.companions_skipped
    }

    /// Returns the number of receipts that have no statement because they belong to books.
    pub fn receipts_skipped(&self) -> usize {
        self.receipts_skipped
    }

    /// Returns the first checkpoint that conflicts with another, or with the issuer's history at
    /// the witness. If there is one, do not register the batch: the log would retain the checkpoint
    /// as evidence against the key.
    ///
    /// # Errors
    ///
    /// Returns a [`ClientError`] if the history cannot be fetched or verified.
    pub fn find_conflict(&self, client: &Client) -> Result<Option<RejectedSubject>, ClientError> {
        own_chain::find_conflicting_checkpoint(client, &self.subjects, &self.statements)
    }

    /// Registers the statements in `range`, clamped to the batch, and returns a result for each.
    /// Call [`Self::find_conflict`] first. The proofs are not saved, so their `file` is empty.
    ///
    /// # Errors
    ///
    /// Returns a [`ClientError`] if a request fails or a receipt does not verify.
    pub fn register(
        &self,
        client: &Client,
        range: Range<usize>,
    ) -> Result<Vec<RegistrationResult>, ClientError> {
        let range = range.start.min(self.count())..range.end.min(self.count());
        let mut sent_statements = Vec::from_iter(&self.statements[range.clone()]);
        let mut results = client.register_all(&self.statements[range.clone()])?;

        // An epoch that was anchored without a receipts root cannot gain one, so retry with the
        // rootless anchor.
        let late_root_detail = Violation::LateReceiptsRoot.to_string();
        let is_late_root =
            |problem: &Problem| problem.status == 400 && problem.detail == late_root_detail;
        let retries = (results.iter().enumerate())
            .filter(|(_, result)| result.as_ref().is_err_and(is_late_root))
            .filter_map(|(index, _)| {
                Some((index, self.rootless_anchors.get(&(range.start + index))?))
            });
        let retries = Vec::from_iter(retries);
        if !retries.is_empty() {
            let statements =
                Vec::from_iter(retries.iter().map(|&(_, statement)| statement.clone()));
            for ((index, statement), result) in
                retries.into_iter().zip(client.register_all(&statements)?)
            {
                (sent_statements[index], results[index]) = (statement, result);
            }
        }

        let outcomes = self.subjects[range]
            .iter()
            .zip(sent_statements)
            .zip(results);
        let outcomes = outcomes.map(|((subject, statement), result)| {
            let (source, subject) = (subject.location.clone(), subject.hash());
            match result {
                Ok(anchored) => Ok((
                    SavedProof::new(source, subject, statement, &anchored.inclusion),
                    anchored.transparent_statement,
                )),
                Err(problem) => Err(Box::new(RejectedSubject {
                    source,
                    subject,
                    problem,
                })),
            }
        });
        Ok(outcomes.collect())
    }
}

impl SigningContext<'_> {
    /// Returns the statement about `subject` and, if it has a receipts root, the variant without
    /// one.
    fn sign_statements(
        &self,
        subject: &Subject,
    ) -> Result<(Statement, Option<Box<Statement>>), StatementError> {
        let statement = match &subject.content {
            SubjectContent::Checkpoint(checkpoint) => {
                let rootless = Statement::sign_checkpoint_anchor(checkpoint, self.signer)?;
                if let Some(tree) = self.receipt_trees.get(&checkpoint.hash()) {
                    let rooted = Statement::sign_checkpoint_anchor_with_receipts(
                        checkpoint,
                        tree,
                        self.signer,
                    )?;
                    return Ok((rooted, Some(rootless.into())));
                }
                rootless
            }
            SubjectContent::Receipt(receipt) => {
                let mut anchor = match self.with_claims {
                    true => ReceiptAnchor::with_claims(receipt),
                    false => ReceiptAnchor::from_receipt(receipt),
                };
                anchor.commitments =
                    (self.commitments.get(&anchor.hash).copied()).unwrap_or_default();
                anchor.sign(self.signer)?
            }
            _ => Statement::sign_hash_envelope(subject.hash(), None, self.signer)?,
        };
        Ok((statement, None))
    }
}

/// Returns, by checkpoint hash, the tree of each checkpoint of `issuer` whose receipts are all in
/// `subjects`.
fn build_receipt_trees(subjects: &[Subject], issuer: &PublicKey) -> HashMap<Hash, ReceiptTree> {
    let receipts: HashMap<_, _> = iter_receipts(subjects)
        .map(|receipt| (receipt.hash(), receipt.claims()))
        .collect();
    let issuer_kid = issuer.kid();
    let build_tree = |subject: &Subject| match &subject.content {
        SubjectContent::Checkpoint(checkpoint) if checkpoint.kid() == issuer_kid => {
            let hashes =
                collect_receipt_chain(checkpoint.claims(), |hash| receipts.get(hash).copied())?;
            Some((checkpoint.hash(), ReceiptTree::new(checkpoint, hashes)?))
        }
        _ => None,
    };
    let chunks = parallel::map_chunks(subjects, SUBJECTS_PER_TASK, |chunk| {
        Vec::from_iter(chunk.iter().filter_map(build_tree))
    });
    chunks.into_iter().flatten().collect()
}

pub(super) fn iter_receipts(subjects: &[Subject]) -> impl Iterator<Item = &Signed<SpendReceipt>> {
    subjects
        .iter()
        .filter_map(|subject| match &subject.content {
            SubjectContent::Receipt(receipt) => Some(&**receipt),
            _ => None,
        })
}

impl SavedProof {
    /// Creates a proof record with an empty `file`, which is set when the proof is saved.
    pub(super) fn new(
        source: String,
        subject: Hash,
        statement: &Statement,
        inclusion: &Inclusion,
    ) -> Self {
        Self {
            source,
            kind: statement.kind().to_type(),
            subject,
            issuer: statement.iss().clone(),
            id: statement.id(),
            index: inclusion.index,
            file: PathBuf::new(),
        }
    }
}
