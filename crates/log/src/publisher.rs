//! Signs and publishes the latest tree head, for the sequencer and for readers. Every signature of
//! the witness depends on a head from here, so this module also halts the log.

use std::sync::{
    Arc, OnceLock,
    atomic::{
        AtomicBool, AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

use cedulon_core::{
    clock::Clock,
    format::{
        PublicKey, Signer, merkle,
        merkle::{Frontier, Node, Tree},
    },
    scitt::TreeHead,
    tlog::SignedHead,
};
use parking_lot::{Mutex, RwLock};

use super::{
    error::{HeadSource, LogError, StaleLog, StoreStatusError, TreeId},
    options::Options,
    policy_in_force::PolicyInForce,
    store::{Store, StoreReader, Tip, batch::Batch, status::StoreStatus},
    stored_heads::TreeHeadRecorder,
};

pub(super) struct Publisher {
    pub store: Box<dyn Store>,
    pub signer: Box<dyn Signer>,
    /// Every key that the witness has used, ending with the signer's.
    pub keys: Vec<PublicKey>,
    pub origin: String,
    pub clock: Clock,
    /// The number of commits since startup.
    pub commits: AtomicU64,
    /// Whether the cosigners, if any, have confirmed the log since startup.
    pub is_confirmed: AtomicBool,
    /// Whether the log is a restored backup that is not confirmed to be complete.
    is_read_only: AtomicBool,
    published: RwLock<PublishedState>,
    /// Locked while the tree head advances, so that each head is checked against the previous one.
    head_recorder: Mutex<TreeHeadRecorder>,
    /// After a failed write the last tree head is still valid, so reads continue.
    writing_halted: OnceLock<Arc<LogError>>,
    signing_halted: OnceLock<Arc<LogError>>,
}

/// The latest signed tree head, and the policy in force after it. Readers ignore any entries in the
/// store beyond that head.
#[derive(Clone)]
pub(super) struct PublishedState {
    pub head: Arc<TreeHead>,
    pub policy: Arc<PolicyInForce>,
}

impl Publisher {
    /// Signs this process's first tree head, at `tip`, which `recorder` has already persisted.
    pub(crate) fn new(
        store: Box<dyn Store>,
        tip: &Tip,
        signer: Box<dyn Signer>,
        mut recorder: TreeHeadRecorder,
        options: &Options,
    ) -> Result<Self, LogError> {
        store.require_key(signer.public_key())?;
        let (origin, (current, mut keys)) = (store.read_origin()?, store.read_witness_keys()?);
        keys.push(current);
        recorder.advance(TreeId::from(&tip.frontier.to_tree()), &*store)?;
        let head = TreeHead::sign(tip.frontier.to_tree(), tip.time_ms, &origin, &*signer)?;
        let published = PublishedState {
            policy: Arc::new(PolicyInForce::read(&*store, head.size(), None)?),
            head: Arc::new(head),
        };
        Ok(Self {
            store,
            signer,
            keys,
            origin,
            clock: options.clock.clone(),
            commits: 0.into(),
            is_confirmed: options.cosigners.is_none().into(),
            is_read_only: (tip.status == StoreStatus::Unconfirmed).into(),
            published: RwLock::new(published),
            head_recorder: Mutex::new(recorder),
            writing_halted: OnceLock::new(),
            signing_halted: OnceLock::new(),
        })
    }

    pub(crate) fn published(&self) -> PublishedState {
        self.published.read().clone()
    }

    /// Returns the tree head for a client's read. It is never older than a receipt from any
    /// replica.
    pub(crate) fn read_latest_head(&self) -> Result<Arc<TreeHead>, LogError> {
        let head = self.read_unconfirmed_head()?;
        self.require_confirmed()?;
        Ok(head)
    }

    /// Like [`Self::read_latest_head`], but also succeeds before the cosigners have confirmed the
    /// log.
    pub(crate) fn read_unconfirmed_head(&self) -> Result<Arc<TreeHead>, LogError> {
        require_not_halted(&self.signing_halted)?;
        // Read the published state first, so that the store's tip must include it.
        let known = self.published();
        let caught_up =
            (self.store.read_tip()).and_then(|tip| self.catch_up(&*self.store, known, &tip));
        Ok(caught_up.map_err(|error| self.halt_if_fatal(error))?.head)
    }

    pub(crate) fn require_confirmed(&self) -> Result<(), LogError> {
        match self.is_confirmed.load(SeqCst) {
            true => Ok(()),
            false => Err(LogError::AwaitingCosigners),
        }
    }

    /// Fails if the log is a restored backup that may be missing acknowledged entries.
    pub(crate) fn require_complete(&self) -> Result<(), LogError> {
        match self.is_read_only.load(SeqCst) {
            true => Err(LogError::Halted(Arc::new(
                StoreStatusError::Unconfirmed.into(),
            ))),
            false => Ok(()),
        }
    }

    /// Makes a restored log writable, once its cosigners have confirmed that it is complete.
    pub(crate) fn confirm_restore(&self) -> Result<(), LogError> {
        if self.is_read_only.load(SeqCst) {
            self.head_recorder.lock().start_recording()?;
            self.store
                .swap_status(StoreStatus::Unconfirmed, StoreStatus::Live)?;
            self.is_read_only.store(false, SeqCst);
        }
        Ok(())
    }

    /// Commits the batch that `fill` builds under the policy in force, and then signs its tree
    /// head. `fill` may be called more than once; see [`Store::append`].
    pub(crate) fn append(
        &self,
        mut fill: impl FnMut(&dyn StoreReader, &PolicyInForce, Batch) -> Result<Batch, LogError>,
    ) -> Result<(Batch, Arc<TreeHead>), LogError> {
        self.require_running()?;
        self.require_complete()?;
        let known = self.published();
        let (mut base, mut is_committing) = (known.clone(), false);
        let committed = self.store.append(&mut |log, tip| {
            is_committing = false;
            base = self.catch_up(log, known.clone(), &tip)?;
            let batch = fill(log, &base.policy, Batch::new(tip.frontier, (self.clock)()))?;
            is_committing = true;
            Ok(batch)
        });
        let published = committed.and_then(|batch| Ok((self.publish(&base, &batch)?, batch)));
        match published.map_err(|error| self.halt_if_fatal(error)) {
            Ok((head, batch)) => Ok((batch, head)),
            // The next transaction determines whether this one committed.
            Err(error @ (LogError::Database(_) | LogError::Halted(_))) => Err(error),
            // The batch is durable, and the next read or write signs its tree head.
            Err(error @ LogError::Sign(_)) => Err(error),
            // The state on disk is unknown until a restart reads it.
            Err(error) if is_committing => Err(self.halt_writing(error)),
            Err(error) => Err(error),
        }
    }

    /// Returns whether the log extends `head`, which the witness's current key signed. If not, the
    /// witness persists `head` and stops signing.
    pub(crate) fn check_presented_head(&self, head: TreeId) -> Result<bool, LogError> {
        match self.store.require_prefix(head, HeadSource::Presented) {
            Ok(()) => Ok(true),
            Err(stale @ LogError::Stale(_)) => {
                self.halt_if_fatal(stale);
                self.head_recorder.lock().persist_presented_head(head)?;
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Signs `tree` as a C2SP note.
    pub(crate) fn sign_note(&self, tree: &Tree) -> Result<SignedHead, LogError> {
        require_not_halted(&self.signing_halted)?;
        let (size, root) = (tree.size(), tree.root());
        Ok(SignedHead::sign(&self.origin, size, root, &*self.signer)?)
    }

    pub(crate) fn sign(&self, tree: Tree, time_ms: u64) -> Result<TreeHead, LogError> {
        require_not_halted(&self.signing_halted)?;
        Ok(TreeHead::sign(tree, time_ms, &self.origin, &*self.signer)?)
    }

    /// Fails if writing or signing has halted.
    pub(crate) fn require_running(&self) -> Result<(), LogError> {
        require_not_halted(&self.signing_halted).and(require_not_halted(&self.writing_halted))
    }

    pub(crate) fn halt_writing(&self, cause: LogError) -> LogError {
        halt(&self.writing_halted, "writing", cause)
    }

    pub(crate) fn halt_signing(&self, cause: LogError) -> LogError {
        halt(&self.signing_halted, "signing", cause)
    }

    /// Stops signing if `error` shows that another signature could fork the log.
    fn halt_if_fatal(&self, error: LogError) -> LogError {
        let missing_head = match &error {
            LogError::Stale(stale) => stale.head,
            LogError::KeyRotated | LogError::AlreadyRunning(_) => return self.halt_signing(error),
            _ => return error,
        };
        let halted = self.halt_signing(error);
        self.head_recorder.lock().sync();
        // The status stops the other replicas too. A database that contains another log is not
        // modified.
        let marked = self
            .store
            .require_key(self.signer.public_key())
            .and_then(|()| {
                (self.store).swap_status(StoreStatus::Live, StoreStatus::Behind(missing_head))
            });
        match marked {
            Ok(()) | Err(LogError::NotLive(_)) => {}
            Err(error) => tracing::error!(%error, "failed to mark the store as behind"),
        }
        halted
    }

    /// Catches up with other replicas' commits. `known` must have been published before `tip` was
    /// read.
    fn catch_up(
        &self,
        log: &dyn StoreReader,
        known: PublishedState,
        tip: &Tip,
    ) -> Result<PublishedState, LogError> {
        if tip.status != StoreStatus::Unconfirmed {
            tip.status.require_live(tip.frontier.size())?;
        }
        if tip.frontier == *known.head.tree().frontier() {
            Ok(known)
        } else if tip.frontier.size() <= known.head.size() {
            Err(rollback_error(&known, tip))
        } else {
            self.advance(log, tip, None)
        }
    }

    /// Signs and publishes the tree after `batch`, which is durable and was built on `base`.
    fn publish(&self, base: &PublishedState, batch: &Batch) -> Result<Arc<TreeHead>, LogError> {
        if batch.is_empty() {
            return Ok(base.head.clone());
        }
        self.commits.fetch_add(1, Relaxed);
        let tip = Tip {
            frontier: batch.frontier.clone(),
            time_ms: batch.time_ms,
            status: StoreStatus::Live,
            rule_changes_end: batch.frontier.size(),
        };
        let built_on = (!batch.changes_rules()).then_some(base);
        let head = self.advance(&*self.store, &tip, built_on)?.head;
        match *head.tree().frontier() == batch.frontier {
            true => Ok(head),
            // A reader has already published a later commit. These receipts need their own size.
            false => Ok(Arc::new(self.sign(tip.frontier.to_tree(), tip.time_ms)?)),
        }
    }

    /// Advances the published head to `tip`. Verifies that the two are consistent, unless this
    /// process built `tip` on the head that is still published.
    fn advance(
        &self,
        log: &dyn StoreReader,
        tip: &Tip,
        built_on: Option<&PublishedState>,
    ) -> Result<PublishedState, LogError> {
        loop {
            // Read the store outside the lock, so that a slow read cannot block the sequencer.
            let known = self.published();
            let (tree, mut policy) = (tip.frontier.to_tree(), known.policy.clone());
            if !built_on.is_some_and(|base| Arc::ptr_eq(&base.head, &known.head)) {
                if !are_consistent(log, known.head.tree(), &tree)? {
                    return Err(rollback_error(&known, tip));
                } else if tree.size() <= known.head.size() {
                    return Ok(known);
                } else if tip.rule_changes_end > known.head.size() {
                    if log.read_witness_keys()?.0 != self.signer.public_key() {
                        return Err(LogError::KeyRotated);
                    }
                    policy = Arc::new(PolicyInForce::read(log, tree.size(), Some(&policy))?);
                }
            }
            let mut recorder = self.head_recorder.lock();
            if Arc::ptr_eq(&self.published().head, &known.head) {
                recorder.advance(TreeId::from(&tree), log)?;
                let head = Arc::new(self.sign(tree, tip.time_ms)?);
                let next = PublishedState { head, policy };
                *self.published.write() = next.clone();
                return Ok(next);
            }
        }
    }
}

fn halt(halt_cause: &OnceLock<Arc<LogError>>, activity: &str, cause: LogError) -> LogError {
    let first_cause = halt_cause.get_or_init(|| {
        tracing::error!(%cause, "{activity} has stopped until a restart");
        Arc::new(cause)
    });
    LogError::Halted(first_cause.clone())
}

fn require_not_halted(halt_cause: &OnceLock<Arc<LogError>>) -> Result<(), LogError> {
    (halt_cause.get()).map_or(Ok(()), |cause| Err(LogError::Halted(cause.clone())))
}

fn rollback_error(known: &PublishedState, tip: &Tip) -> LogError {
    LogError::Stale(StaleLog {
        head: known.head.tree().into(),
        head_source: HeadSource::Process,
        log_size: tip.frontier.size(),
    })
}

/// Returns whether the stored hashes produce the larger of two trees, and prove that the smaller is
/// its prefix.
fn are_consistent(log: &dyn StoreReader, left: &Tree, right: &Tree) -> Result<bool, LogError> {
    let (older, newer) = match left.size().cmp(&right.size()) {
        std::cmp::Ordering::Equal => return Ok(left.root() == right.root()),
        std::cmp::Ordering::Less => (left, right),
        std::cmp::Ordering::Greater => (right, left),
    };
    let proof_nodes = merkle::consistency_nodes(older.size(), newer.size());
    let mut peaks = log.read_nodes(&Vec::from_iter(
        Node::peaks(newer.size()).chain(proof_nodes),
    ))?;
    let proof = peaks.split_off(newer.size().count_ones() as usize);
    let path = newer.finish_path(older.size().saturating_sub(1), proof);
    let proven = merkle::compute_consistency_root(older.size(), older.root(), newer.size(), &path);
    Ok(
        Frontier::new(newer.size(), peaks).as_ref() == Some(newer.frontier())
            && proven == Some(newer.root()),
    )
}
