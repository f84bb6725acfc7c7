//! Orders statements and commits them, on one thread.

use std::sync::{Arc, atomic::Ordering::SeqCst, mpsc::Receiver};

use cedulon_core::{
    format::Hash,
    scitt::{Policy, Statement, wire::RegisteredEntry},
};
use parking_lot::Mutex;

use super::{
    error::LogError,
    local_policy::{LocalPolicy, find_policy_entry},
    options::Options,
    pending::{PendingBatch, StreamCache},
    publisher::Publisher,
    queue::Reservation,
    rate::RateLimiter,
    rejection::{Registration, RegistrationError},
};

/// One caller's validated statements, and the callback for their results.
pub(super) struct SequencerJob {
    pub statements: Vec<Result<Arc<Statement>, RegistrationError>>,
    pub reservation: Reservation,
    pub on_complete: Box<dyn FnOnce(Vec<Registration>) + Send>,
}

/// The only writer of a log in this process.
pub(super) struct Sequencer {
    publisher: Arc<Publisher>,
    /// Locked for each write, because a policy change comes from another thread.
    state: Mutex<SequencerState>,
}

struct SequencerState {
    local_policy: LocalPolicy,
    limiter: RateLimiter,
    streams: StreamCache,
    /// A policy that waits for the cosigners to confirm the log.
    deferred_policy: Option<Policy>,
}

impl Sequencer {
    pub(crate) fn new(publisher: Arc<Publisher>, options: &Options) -> Self {
        let state = Mutex::new(SequencerState {
            local_policy: LocalPolicy::new(&publisher.published().policy.logged, options),
            limiter: RateLimiter::default(),
            streams: StreamCache::default(),
            deferred_policy: None,
        });
        Self { publisher, state }
    }

    /// Commits batches from `job_receiver` until all senders are dropped. Each batch contains the
    /// jobs that arrived during the previous one, so there is no timer.
    pub(crate) fn run(&self, job_receiver: &Receiver<SequencerJob>) {
        let _halt_on_panic = HaltOnPanic(&self.publisher);
        while let Ok(first) = job_receiver.recv() {
            let mut jobs = vec![first];
            let results = self
                .register(&mut jobs, job_receiver)
                .unwrap_or_else(|error| {
                    jobs.extend(job_receiver.try_iter());
                    vec![Err(error.into()); jobs.iter().map(|job| job.statements.len()).sum()]
                });
            let mut results = results.into_iter();
            for job in jobs {
                drop(job.reservation);
                (job.on_complete)(results.by_ref().take(job.statements.len()).collect());
            }
        }
    }

    /// Registers the statements of `jobs`, and of the jobs queued in `job_receiver`, as one batch.
    fn register(
        &self,
        jobs: &mut Vec<SequencerJob>,
        job_receiver: &Receiver<SequencerJob>,
    ) -> Result<Vec<Registration>, LogError> {
        let (publisher, state) = (&*self.publisher, &mut *self.state.lock());
        publisher.require_running()?;
        publisher.require_confirmed()?;

        // 1. Decide on each statement in order of arrival, commit, and sign the tree head.
        let mut decisions: Vec<Result<(Hash, u64), RegistrationError>> = Vec::new();
        let mut streams = StreamCache::default();
        let (batch, head) = publisher.append(|log, policy, batch| {
            // Jobs that arrived while another replica was writing still join this batch.
            jobs.extend(job_receiver.try_iter());
            let offered = jobs.iter().flat_map(|job| &job.statements);
            // The cache is restored only after a commit, so it never contains an uncommitted epoch.
            let (signer, cache) = (&*publisher.signer, std::mem::take(&mut state.streams));
            let mut pending = PendingBatch::new(log, signer, policy, cache, batch);
            pending.prefetch(offered.clone().flatten())?;
            decisions = Vec::from_iter(offered.map(|statement| {
                let statement = statement.as_ref().map_err(RegistrationError::clone)?;
                let index =
                    pending.add(statement, &mut state.limiter, &state.local_policy.rates)?;
                Ok((statement.id(), index))
            }));
            let batch;
            (batch, streams) = pending.finish();
            Ok(batch)
        })?;
        state.streams = streams;

        // 2. Build the results only now, since even a rejection can depend on an entry of this
        // batch. The paths of new entries are in the batch, and those of resubmissions are read in
        // one call.
        let resubmitted = decisions.iter().flatten();
        let resubmitted =
            resubmitted.filter_map(|(id, index)| (*index < batch.start).then_some(*id));
        let mut old_paths = (publisher
            .store
            .locate(&Vec::from_iter(resubmitted), head.size()))
        .map(Vec::into_iter)
        .map_err(RegistrationError::from);
        let mut build_receipt = |(id, index)| {
            let siblings = if index < batch.start {
                let located = old_paths.as_mut().map_err(|error| error.clone())?.next();
                located.flatten().ok_or(LogError::CorruptEntry(index))?.1
            } else {
                batch.siblings(index)?
            };
            let receipt = head.inclusion_receipt(index, siblings);
            Ok(RegisteredEntry { id, receipt })
        };
        Ok(Vec::from_iter(
            decisions
                .into_iter()
                .map(|decision| decision.and_then(&mut build_receipt)),
        ))
    }

    /// Logs `policy` unless it is already in force, and returns whether it was logged. Until the
    /// cosigners confirm the log, the policy is deferred, because one more entry would fork a stale
    /// copy.
    pub(crate) fn set_policy(&self, policy: &Policy) -> Result<bool, LogError> {
        let mut state = self.state.lock();
        if self.publisher.require_confirmed().is_err() || self.publisher.require_complete().is_err()
        {
            state.deferred_policy = Some(policy.clone());
            return Ok(false);
        }
        self.log_policy(&mut state.local_policy, policy)
    }

    /// Opens the log to clients, once the cosigners have confirmed it. A restored log stays
    /// read-only unless `is_cosigned` is set, because `quorum none` confirms nothing.
    pub(crate) fn confirm(&self, is_cosigned: bool) -> Result<(), LogError> {
        let state = &mut *self.state.lock();
        if is_cosigned {
            self.publisher.confirm_restore()?;
        }
        if let Some(policy) = &state.deferred_policy
            && self.publisher.require_complete().is_ok()
        {
            self.log_policy(&mut state.local_policy, policy)?;
        }
        self.publisher.is_confirmed.store(true, SeqCst);
        Ok(())
    }

    fn log_policy(&self, local: &mut LocalPolicy, configured: &Policy) -> Result<bool, LogError> {
        let Publisher { origin, signer, .. } = &*self.publisher;
        let (policy, mut superseded_index) = (configured.without_rates(), None);
        let (batch, _) = self.publisher.append(|log, in_force, mut batch| {
            superseded_index = match local.may_revert(&policy, &in_force.logged) {
                true => None,
                false => find_policy_entry(log, batch.start, &policy)?,
            };
            if superseded_index.is_none() && *in_force.logged != policy {
                let version = Policy::parse_version(
                    &log.read_statement(log.find_policy_index(batch.start)?)?,
                )?;
                for entry in policy.to_entries(version, batch.start, origin, &**signer)? {
                    batch.push(entry)?;
                }
            }
            Ok(batch)
        })?;
        local.rates = configured.clone();
        if let Some(entry) = superseded_index {
            tracing::warn!(
                entry,
                "a later policy has replaced this replica's, so only its rates apply; update the file, or start one replica with --revert-policy"
            );
            return Ok(false);
        }
        if !batch.is_empty() {
            tracing::info!(
                entry = batch.start,
                open = policy.open.admit,
                enrolled = policy.enrolled.len(),
                "a new policy is in force"
            );
        }
        local.mark_applied(policy);
        Ok(!batch.is_empty())
    }
}

/// Halts writing if the sequencer panics, so that the health check reports it.
struct HaltOnPanic<'a>(&'a Publisher);

impl Drop for HaltOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.halt_writing(LogError::Panicked);
        }
    }
}
