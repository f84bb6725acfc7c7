//! The batch under construction. It applies the admission rules and rate limits to each statement,
//! against the state that the log will have if the batch commits.

use std::{borrow::Cow, sync::Arc};

use cedulon_core::{
    format::{Hash, PublicKey, Signer},
    scitt::{
        EpochClaim, Fork, ForkKind, Issuer, KeyEvent, KeyFact, Kind, Policy, Statement, Stream,
        admission::{AdmissionDecision, LogState, admit},
        inheritance::INHERITANCE_VERSION,
    },
};
use foldhash::{HashMap, HashSet};

use super::{
    error::LogError,
    policy_in_force::PolicyInForce,
    rate::RateLimiter,
    rejection::RegistrationError,
    store::{StoreReader, batch::Batch, key::LookupKey},
};

/// Fills a hash table of 2^17 slots, which takes 19 MB.
const MAX_CACHED_STREAMS: usize = 114_688;
const CATCH_UP_PER_CHECKPOINT: u64 = 6;

/// Caches the ends of recently used streams, so that a stream's next checkpoint needs no read.
#[derive(Default)]
pub(super) struct StreamCache {
    /// The log size for which the cache is valid.
    log_size: u64,
    ends: HashMap<PublicKey, StreamEnd>,
    /// A lower bound on the version of the log's policy. It never decreases.
    policy_version: u32,
}

#[derive(Clone, Copy)]
struct StreamEnd {
    first_epoch: u64,
    last: EpochClaim,
}

pub(super) struct PendingBatch<'a> {
    log: &'a dyn StoreReader,
    witness: &'a dyn Signer,
    witness_key: PublicKey,
    /// Cloned on write, when a succession in this batch transfers an enrolment.
    policy: Cow<'a, PolicyInForce>,
    batch: Batch,
    /// The index of each prefetched or added id that is in the log or the batch.
    indexes: HashMap<Hash, u64>,
    /// The prefetched or added key facts that are true.
    facts: HashSet<KeyFact>,
    /// Contains the stream of every prefetched checkpoint's issuer.
    streams: StreamCache,
}

impl<'a> PendingBatch<'a> {
    pub(crate) fn new(
        log: &'a dyn StoreReader,
        witness: &'a dyn Signer,
        policy: &'a PolicyInForce,
        streams: StreamCache,
        batch: Batch,
    ) -> Self {
        Self {
            log,
            witness,
            witness_key: witness.public_key(),
            policy: Cow::Borrowed(policy),
            batch,
            indexes: HashMap::default(),
            facts: HashSet::default(),
            streams,
        }
    }

    /// Reads, in a few store calls, the state that the rules need for `statements`. Call this
    /// before [`Self::add`].
    pub(crate) fn prefetch<'s>(
        &mut self,
        statements: impl Iterator<Item = &'s Arc<Statement>> + Clone,
    ) -> Result<(), LogError> {
        let ids = statements
            .clone()
            .flat_map(|statement| [Some(statement.id()), statement.malleated_id()]);
        let ids = Vec::from_iter(ids.flatten());
        self.indexes.reserve(ids.len());
        for (id, index) in ids.iter().zip(self.log.find_indexes(&ids)?) {
            self.indexes.extend(index.map(|index| (*id, index)));
        }

        let facts = statements
            .clone()
            .flat_map(|statement| statement.conflicting_facts());
        let facts = Vec::from_iter(HashSet::from_iter(facts.map(|(fact, _)| fact)));
        let keys = Vec::from_iter(facts.iter().copied().map(LookupKey::key_fact));
        for (fact, index) in facts.into_iter().zip(self.log.look_up_all(&keys)?) {
            self.facts.extend(index.map(|_| fact));
        }

        let checkpoints = statements.filter(|statement| statement.epoch_claim().is_some());
        let issuers = Vec::from_iter(checkpoints.map(|statement| *statement.issuer()));
        self.streams.load(self.log, self.batch.start, issuers)
    }

    /// Admits `statement`, whose signature is valid, and returns its existing or new index.
    /// `local_policy` supplies the rates for `limiter`.
    pub(crate) fn add(
        &mut self,
        statement: &Arc<Statement>,
        limiter: &mut RateLimiter,
        local_policy: &Policy,
    ) -> Result<u64, RegistrationError> {
        // A resubmission succeeds regardless of the current policy, and consumes none of its
        // issuer's rate.
        if let Some(index) = self.indexes.get(&statement.id()) {
            return Ok(*index);
        }
        let extension = match admit(statement, self.batch.time_ms, self)? {
            AdmissionDecision::Admitted => None,
            AdmissionDecision::Extends => statement.epoch_claim(),
            AdmissionDecision::Rejected(violation) => {
                return Err(RegistrationError::Rejected(violation));
            }
            AdmissionDecision::Forks {
                kind,
                logged_epoch: held_epoch,
            } => {
                return Err(RegistrationError::Fork {
                    kind,
                    held_epoch,
                    evidence: self.add_evidence(statement, kind, held_epoch)?,
                });
            }
        };
        statement.check_did_conformance()?;
        statement.check_certificates_at(self.batch.time_ms)?;
        let continues_stream = extension.is_some_and(|claim| claim.prev.is_some());
        if !self.is_rate_exempt(statement)
            && !limiter.try_acquire(
                local_policy,
                statement.iss(),
                self.policy.find_enrolled_name(statement.iss()),
                continues_stream,
                self.batch.time_ms,
            )
        {
            return Err(RegistrationError::RateLimited);
        }
        // Only an inherited enrolment can admit what the policy's own list does not.
        if self.policy.logged.check_statement(statement).is_err() {
            self.raise_policy_version(INHERITANCE_VERSION)?;
        }
        if let Some(certificates) = statement
            .sign_certificates_entry(self.witness)
            .map_err(LogError::from)?
        {
            self.push(Arc::new(certificates))?;
        }
        let index = self.push(statement.clone())?;
        if let Some(successor) = statement.successor()
            && self.policy.find_enrolled_name(statement.iss()).is_some()
        {
            (self.policy.to_mut()).add_succession(*statement.issuer(), successor);
        }
        if let Some(&last) = extension {
            let (end, first_epoch) = (self.streams.ends.entry(*statement.issuer()), last.epoch);
            end.or_insert(StreamEnd { first_epoch, last }).last = last;
        }
        Ok(index)
    }

    /// Returns the batch, and the cache as it will be once the batch commits.
    pub(crate) fn finish(mut self) -> (Batch, StreamCache) {
        self.streams.log_size = self.batch.frontier.size();
        (self.batch, self.streams)
    }

    /// Returns whether `statement` is exempt from rate limits.
    fn is_rate_exempt(&self, statement: &Statement) -> bool {
        // An attacker who exhausts a stolen enrolled key's rate must not be able to block its
        // revocation.
        let revokes_enrolled_key = statement.kind() == &Kind::KeyEvent(KeyEvent::Revocation)
            && self.policy.find_enrolled_name(statement.iss()).is_some();
        // Anyone can derive an ECDSA statement's malleated duplicate, so that counts as a
        // resubmission.
        let is_logged = |duplicate_id| self.indexes.contains_key(&duplicate_id);
        revokes_enrolled_key || statement.malleated_id().is_some_and(is_logged)
    }

    /// Returns the id of the evidence entry of `kind` against `held_epoch`, and adds it if missing.
    ///
    /// No rate limit applies, or the accused could block its own evidence. An epoch has at most two
    /// such entries.
    fn add_evidence(
        &mut self,
        offered: &Statement,
        kind: ForkKind,
        held_epoch: u64,
    ) -> Result<Hash, LogError> {
        let issuer = offered.issuer();
        if let Some(evidence) = self.look_up(LookupKey::evidence(issuer, held_epoch, kind))? {
            return Ok(evidence.id());
        }
        let held = self.read_checkpoint(issuer, held_epoch)?;
        let fork = Fork::prove(*issuer, held.bytes(), offered.bytes())
            .map_err(|_| LogError::CorruptEntry(self.batch.start))?;
        let evidence = fork.to_evidence(self.witness)?;
        let id = evidence.id();
        self.push(Arc::new(evidence))?;
        Ok(id)
    }

    fn push(&mut self, statement: Arc<Statement>) -> Result<u64, LogError> {
        self.raise_policy_version(statement.min_policy_version())?;
        let (id, facts) = (statement.id(), statement.key_facts());
        let index = self.batch.push(statement)?;
        self.indexes.insert(id, index);
        self.facts.extend(facts);
        Ok(index)
    }

    /// Logs the policy again under `required_version`, unless it already has that version.
    fn raise_policy_version(&mut self, required_version: u32) -> Result<(), LogError> {
        if required_version <= self.streams.policy_version.max(1) {
            return Ok(());
        }
        let logged = self
            .log
            .read_statement(self.log.find_policy_index(self.batch.start)?)?;
        let version = Policy::parse_version(&logged)?;
        if version < required_version {
            let (index, origin) = (self.batch.frontier.size(), logged.subject());
            let policy = self.policy.logged.without_rates();
            for entry in
                policy.sign_entries(version, required_version, index, origin, self.witness)?
            {
                // A prehashed policy raises the version further, and it must never decrease.
                self.streams.policy_version = Policy::parse_version(&entry)?;
                self.batch.push(entry)?;
            }
        }
        self.streams.policy_version = self.streams.policy_version.max(required_version);
        Ok(())
    }

    /// Returns the statement of `epoch`, which must be in `issuer`'s stream.
    fn read_checkpoint(&self, issuer: &PublicKey, epoch: u64) -> Result<Arc<Statement>, LogError> {
        let matches_epoch = |statement: &Arc<Statement>| {
            statement.issuer() == issuer
                && statement
                    .epoch_claim()
                    .is_some_and(|claim| claim.epoch == epoch)
        };
        let statement = self.look_up(LookupKey::epoch(issuer, epoch))?;
        (statement.filter(matches_epoch)).ok_or(LogError::CorruptEntry(self.batch.start))
    }

    fn look_up(&self, key: LookupKey) -> Result<Option<Arc<Statement>>, LogError> {
        if let Some(index) = self.batch.keys.get(&key) {
            return Ok(self.batch.statement(*index).cloned());
        }
        let read = |index| self.log.read_statement(index).map(Arc::new);
        self.log.look_up(key)?.map(read).transpose()
    }
}

impl LogState for PendingBatch<'_> {
    type Error = LogError;

    fn policy(&self) -> &Policy {
        &self.policy.logged
    }

    fn find_enrolled_name(&self, issuer: &Issuer) -> Option<&Issuer> {
        self.policy.find_enrolled_name(issuer)
    }

    fn witness_key(&self) -> PublicKey {
        self.witness_key
    }

    fn has_key_fact(&mut self, fact: KeyFact) -> Result<bool, LogError> {
        Ok(self.facts.contains(&fact))
    }

    fn get_stream(&mut self, issuer: &PublicKey) -> Result<Option<Stream>, LogError> {
        Ok(self.streams.ends.get(issuer).map(|end| Stream {
            first: end.first_epoch,
            last: end.last.epoch,
        }))
    }

    fn get_receipts_root(
        &mut self,
        issuer: &PublicKey,
        epoch: u64,
    ) -> Result<Option<Hash>, LogError> {
        Ok(self.read_checkpoint(issuer, epoch)?.receipts_root())
    }

    fn get_epoch_claim(&mut self, issuer: &PublicKey, epoch: u64) -> Result<EpochClaim, LogError> {
        match self.streams.ends.get(issuer) {
            Some(end) if end.last.epoch == epoch => Ok(end.last),
            _ => (self.read_checkpoint(issuer, epoch)?.epoch_claim().copied())
                .ok_or(LogError::CorruptEntry(self.batch.start)),
        }
    }
}

impl StreamCache {
    /// Applies the entries up to `log_size` to the cached streams.
    fn catch_up(&mut self, log: &dyn StoreReader, log_size: u64) -> Result<(), LogError> {
        for (entry, index) in log
            .read_entries(self.log_size..log_size)?
            .iter()
            .zip(self.log_size..)
        {
            let statement = entry.parse(index)?;
            if let Some(claim) = statement.epoch_claim()
                && let Some(end) = self.ends.get_mut(statement.issuer())
                && claim.epoch > end.last.epoch
            {
                end.last = *claim;
            }
        }
        Ok(())
    }

    /// Loads the streams of `issuers` from `log`, which has `log_size` entries, into the cache.
    fn load(
        &mut self,
        log: &dyn StoreReader,
        log_size: u64,
        mut issuers: Vec<PublicKey>,
    ) -> Result<(), LogError> {
        // Other replicas may have written since. Reading a few of their entries is cheaper than
        // looking up one stream.
        let can_catch_up = (log_size.checked_sub(self.log_size))
            .is_some_and(|missed| missed <= CATCH_UP_PER_CHECKPOINT * issuers.len() as u64);
        if !can_catch_up || self.ends.len() + issuers.len() > MAX_CACHED_STREAMS {
            self.ends.clear();
        } else if self.log_size < log_size && !self.ends.is_empty() {
            self.catch_up(log, log_size)?;
        }
        issuers.retain(|issuer| !self.ends.contains_key(issuer));
        issuers.sort_unstable();
        issuers.dedup();
        let bounds = issuers.iter().zip(log.read_stream_bounds(&issuers)?);
        let streams =
            Vec::from_iter(bounds.filter_map(|(issuer, bounds)| Some((*issuer, bounds?))));
        let indexes = Vec::from_iter(streams.iter().map(|(_, (_, last_index))| *last_index));
        for ((issuer, (first_epoch, index)), entry) in
            streams.into_iter().zip(log.read_entries_at(&indexes)?)
        {
            let statement = entry.parse(index)?;
            let last = statement
                .epoch_claim()
                .filter(|_| *statement.issuer() == issuer);
            let last = *last.ok_or(LogError::CorruptEntry(index))?;
            self.ends.insert(issuer, StreamEnd { first_epoch, last });
        }
        Ok(())
    }
}
