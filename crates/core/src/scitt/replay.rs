//! Replays the admission rules over a log's entries in order, for the monitor and `fsck`. Memory
//! grows with the number of issuers, not of entries.

use std::{borrow::Cow, convert::Infallible};

use base64::{Engine, engine::general_purpose::STANDARD};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub use super::policy::POLICY_VERSION;
use super::{
    EpochClaim, Fork, ForkError, ForkKind, Issuer, KeyFact, Kind, Policy, PolicyError, Statement,
    StatementError,
    admission::{
        AdmissionDecision, LogState, Stream, Violation, admit, evaluate_checkpoint,
        evaluate_receipts_root,
    },
    content_type,
    inheritance::{INHERITANCE_VERSION, InheritedEnrolments},
    statement::MAX_ALLOWED_BYTES,
};
use crate::format::{Hash, PublicKey};

/// The state against which the next entry is validated. A monitor persists it in its state file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayState {
    /// The origin that identifies the log.
    pub origin: String,
    /// The witness's keys, from the first to the current one.
    pub keys: Vec<PublicKey>,
    /// The successions between them.
    pub rotations: Vec<Base64>,
    policy: Policy,
    policy_index: u64,
    /// The version of the registration policy in force.
    #[serde(default = "first_version")]
    pub policy_version: u32,
    /// The certificates in the last entry, if that was a certificates entry of the witness.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    certificates: Option<Base64>,
    /// Whether registration times are available. The Merkle tree does not contain them.
    #[serde(skip)]
    pub has_times: bool,
    streams: HashMap<PublicKey, StreamEnds>,
    /// Each key's facts, with the index of the entry that established each.
    facts: HashMap<PublicKey, Vec<(KeyFact, u64)>>,
    /// Derived from `policy` and `facts` when it is first needed, from version 3 on.
    #[serde(skip)]
    inherited: Option<InheritedEnrolments>,
}

fn first_version() -> u32 {
    1
}

/// A checkpoint in the log.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct LoggedEpoch {
    /// The checkpoint's epoch claim.
    pub claim: EpochClaim,
    /// The Merkle root of the epoch's receipts, if the anchor has one.
    #[serde(
        default,
        rename = "receiptsRoot",
        skip_serializing_if = "Option::is_none"
    )]
    pub receipts_root: Option<Hash>,
    /// The entry's index in the log.
    pub index: u64,
}

impl LoggedEpoch {
    /// Returns the epoch at entry `index`, or `None` if `statement` is not a checkpoint.
    pub fn from_statement(statement: &Statement, index: u64) -> Option<Self> {
        let (claim, receipts_root) = (*statement.epoch_claim()?, statement.receipts_root());
        Some(Self {
            claim,
            receipts_root,
            index,
        })
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct StreamEnds {
    first: LoggedEpoch,
    last: LoggedEpoch,
}

/// The reason that a log entry is invalid.
#[derive(Debug, thiserror::Error)]
pub enum EntryValidationError {
    /// The entry is not a valid statement.
    #[error(transparent)]
    Invalid(#[from] StatementError),
    /// The entry's encoding is not canonical.
    #[error("the entry is not in the canonical encoding of logged statements")]
    NotCanonical,
    /// The entry exceeds the maximum statement size.
    #[error("the entry exceeds {MAX_ALLOWED_BYTES} bytes")]
    TooLarge,
    /// The entry is a history page.
    #[error("a page of history is never logged")]
    HistoryPage,
    /// The entry is fork evidence that does not verify.
    #[error("the entry is false evidence: {0}")]
    FalseEvidence(#[source] ForkError),
    /// The entry's format requires this policy version, which is not in force.
    #[error("the entry's format needs version {0} of the policy, which is not in force")]
    PolicyVersionTooLow(u32),
    /// The log's first entry is not a policy.
    #[error("a log starts with its policy")]
    NoFirstPolicy,
    /// The entry violates an admission rule.
    #[error(transparent)]
    Rejected(Violation),
    /// The entry contradicts a logged checkpoint of the same key.
    #[error("{}: it contradicts epoch {held_epoch} of the same key", kind.title().to_lowercase())]
    Fork {
        /// The kind of contradiction.
        kind: ForkKind,
        /// The epoch of the logged checkpoint.
        held_epoch: u64,
    },
}

/// An entry that the witness should have rejected.
pub struct InvalidEntry {
    /// The reason that the entry is invalid.
    pub error: EntryValidationError,
    /// The index of the previous entry that makes this one invalid, if any.
    pub conflicting_index: Option<u64>,
}

impl ReplayState {
    /// Applies entry `index`, whose signature is valid, and returns `None`. If the admission rules
    /// reject the entry, returns the reason instead.
    ///
    /// Only the first and last epoch of each stream are stored. For any other epoch, `find_epoch`
    /// is called with that epoch and the index of the stream's genesis.
    ///
    /// # Errors
    ///
    /// Fails if `find_epoch` fails, or if the entry is a policy that cannot be parsed.
    pub fn apply<E: From<PolicyError>>(
        &mut self,
        statement: &Statement,
        index: u64,
        now_ms: u64,
        find_epoch: impl FnMut(u64, u64) -> Result<LoggedEpoch, E>,
    ) -> Result<Option<InvalidEntry>, E> {
        let issuer = *statement.issuer();
        if index == 0 {
            if statement.kind() != &Kind::Policy {
                return Ok(Some(EntryValidationError::NoFirstPolicy.into()));
            }
            (self.origin, self.keys) = (statement.subject().into(), vec![issuer]);
        }
        if index > 0 && statement.min_policy_version() > self.policy_version {
            let error = EntryValidationError::PolicyVersionTooLow(statement.min_policy_version());
            let conflicting_index = Some(self.policy_index);
            return Ok(Some(InvalidEntry {
                error,
                conflicting_index,
            }));
        }
        let witness = self.keys.last().copied().unwrap_or(issuer);
        let certificates = self.certificates.take();
        match (statement.kind(), statement.successor()) {
            (Kind::Other(content_type), _)
                if issuer == witness && content_type == content_type::CERTIFICATES =>
            {
                self.certificates = Some(Base64(statement.payload().into()));
            }
            (Kind::Policy, _) if issuer == witness => {
                (self.policy, self.policy_index) = (Policy::from_statement(statement)?, index);
                self.policy_version = Policy::parse_version(statement)?;
                self.inherited = None;
            }
            (Kind::Evidence, _) if issuer == witness => {}
            (_, Some(successor)) if issuer == witness => {
                self.keys.push(successor);
                self.rotations.push(Base64(statement.bytes().into()));
            }
            _ => {
                let statement = &*match self.authenticate(statement, certificates, now_ms) {
                    Ok(statement) => statement,
                    Err(error) => return Ok(Some(EntryValidationError::Invalid(error).into())),
                };
                if self.policy_version >= INHERITANCE_VERSION && self.inherited.is_none() {
                    self.inherited = Some(self.compute_inherited_enrolments());
                }
                let mut log = ReplayLogState {
                    state: self,
                    witness,
                    find_epoch,
                    last_queried_index: None,
                };
                let decision = admit(statement, now_ms, &mut log)?;
                if let Some(error) = decision_to_error(decision) {
                    let conflicting_index = match decision {
                        AdmissionDecision::Rejected(Violation::Policy(_)) => {
                            Some(log.state.policy_index)
                        }
                        _ => log.last_queried_index,
                    };
                    return Ok(Some(InvalidEntry {
                        error,
                        conflicting_index,
                    }));
                }
                if let (AdmissionDecision::Extends, Some(last)) =
                    (decision, LoggedEpoch::from_statement(statement, index))
                {
                    let ends = self.streams.entry(issuer);
                    ends.or_insert(StreamEnds { first: last, last }).last = last;
                }
            }
        }
        for fact in statement.key_facts() {
            (self.facts.entry(fact.key()).or_default()).push((fact, index));
        }
        if let (Some(inherited), Some(successor)) = (&mut self.inherited, statement.successor()) {
            inherited.add_succession(&self.policy, issuer, successor);
        }
        Ok(None)
    }

    /// Follows the successions in `facts`. The two facts of one succession have the same index.
    fn compute_inherited_enrolments(&self) -> InheritedEnrolments {
        let facts = self.facts.values().flatten();
        let successors: HashMap<u64, PublicKey> = facts
            .filter(|(fact, _)| matches!(fact, KeyFact::HasPredecessor(_)))
            .map(|(fact, index)| (*index, fact.key()))
            .collect();
        let find_succession = |key: &PublicKey| {
            let mut facts = self.facts.get(key)?.iter();
            let (_, index) = facts.find(|(fact, _)| *fact == KeyFact::HasSuccessor(*key))?;
            Some((*key, *successors.get(index)?))
        };
        let mut inherited = InheritedEnrolments::default();
        let Ok(()) = inherited.follow_successions(&self.policy, |keys| {
            Ok::<_, Infallible>(keys.iter().filter_map(find_succession).collect())
        });
        inherited
    }

    /// Authenticates a named issuer's statement, which requires the active policy and
    /// `certificates`.
    fn authenticate<'s>(
        &self,
        statement: &'s Statement,
        certificates: Option<Base64>,
        now_ms: u64,
    ) -> Result<Cow<'s, Statement>, StatementError> {
        let mut named_statement =
            match certificates.filter(|_| statement.has_detached_certificates()) {
                _ if statement.iss().key().is_some() => return Ok(Cow::Borrowed(statement)),
                Some(chain) => Statement::parse(&statement.with_certificates(&chain.0)?)?,
                None => statement.clone(),
            };
        self.policy.authenticate(&mut named_statement)?;
        if self.has_times {
            named_statement.check_certificates_at(now_ms)?;
        }
        Ok(Cow::Owned(named_statement))
    }
}

/// Implements [`LogState`] for a replay, and records the index of the last entry that a query used.
struct ReplayLogState<'a, F> {
    state: &'a ReplayState,
    witness: PublicKey,
    find_epoch: F,
    last_queried_index: Option<u64>,
}

impl<E, F: FnMut(u64, u64) -> Result<LoggedEpoch, E>> LogState for ReplayLogState<'_, F> {
    type Error = E;

    fn policy(&self) -> &Policy {
        &self.state.policy
    }

    fn find_enrolled_name(&self, issuer: &Issuer) -> Option<&Issuer> {
        let policy = &self.state.policy;
        match &self.state.inherited {
            Some(inherited) => inherited.find_enrolled_name(policy, issuer),
            None => Some(policy.enrolled.get_key_value(issuer)?.0),
        }
    }

    fn checks_key_headers(&self) -> bool {
        self.state.policy_version > 1
    }

    fn witness_key(&self) -> PublicKey {
        self.witness
    }

    fn has_key_fact(&mut self, fact: KeyFact) -> Result<bool, E> {
        let mut facts = self.state.facts.get(&fact.key()).into_iter().flatten();
        self.last_queried_index =
            facts.find_map(|(logged, index)| (*logged == fact).then_some(*index));
        Ok(self.last_queried_index.is_some())
    }

    fn get_stream(&mut self, issuer: &PublicKey) -> Result<Option<Stream>, E> {
        Ok(self.state.streams.get(issuer).map(|ends| Stream {
            first: ends.first.claim.epoch,
            last: ends.last.claim.epoch,
        }))
    }

    fn get_epoch_claim(&mut self, issuer: &PublicKey, epoch: u64) -> Result<EpochClaim, E> {
        Ok(self.lookup_epoch(issuer, epoch)?.claim)
    }

    fn get_receipts_root(&mut self, issuer: &PublicKey, epoch: u64) -> Result<Option<Hash>, E> {
        Ok(self.lookup_epoch(issuer, epoch)?.receipts_root)
    }
}

impl<E, F: FnMut(u64, u64) -> Result<LoggedEpoch, E>> ReplayLogState<'_, F> {
    fn lookup_epoch(&mut self, issuer: &PublicKey, epoch: u64) -> Result<LoggedEpoch, E> {
        let logged = match self.state.streams.get(issuer) {
            Some(ends) if ends.last.claim.epoch == epoch => ends.last,
            Some(ends) if ends.first.claim.epoch == epoch => ends.first,
            ends => (self.find_epoch)(epoch, ends.map_or(0, |ends| ends.first.index))?,
        };
        self.last_queried_index = Some(logged.index);
        Ok(logged)
    }
}

/// Parses a log entry and applies the checks that need no log state. The signature is not verified.
pub fn parse_entry(bytes: &[u8]) -> Result<Statement, EntryValidationError> {
    let statement = Statement::parse(bytes)?;
    match statement.kind() {
        _ if statement.bytes() != bytes => Err(EntryValidationError::NotCanonical),
        Kind::History => Err(EntryValidationError::HistoryPage),
        Kind::Policy => Ok(statement),
        Kind::Evidence => match Fork::from_evidence(&statement) {
            Ok(_) => Ok(statement),
            Err(cause) => Err(EntryValidationError::FalseEvidence(cause)),
        },
        _ if bytes.len() > MAX_ALLOWED_BYTES => Err(EntryValidationError::TooLarge),
        _ => Ok(statement),
    }
}

/// Returns an error that makes `entry` invalid in any log, by itself or after `previous`.
pub(crate) fn find_provable_error(
    previous: Option<&[u8]>,
    entry: &[u8],
) -> Option<EntryValidationError> {
    // A named issuer's key depends on the policy, or on the preceding entry.
    if parse_entry(entry).is_ok_and(|entry| entry.iss().key().is_none()) {
        return None;
    }
    let entry = match parse_entry(entry).and_then(|_| Ok(Statement::verify(entry)?)) {
        Ok(entry) => entry,
        Err(error) => return Some(error),
    };
    let previous = previous.and_then(|bytes| Statement::verify(bytes).ok());
    let facts = previous.as_ref().map(Statement::key_facts);
    let facts = facts.unwrap_or_default();
    if let Some((fact, reason)) = entry
        .conflicting_facts()
        .find(|(fact, _)| facts.contains(fact))
    {
        return Some(EntryValidationError::Rejected(Violation::KeyEvent(
            fact, reason,
        )));
    }
    let offered = entry.epoch_claim()?;
    let previous = previous.filter(|previous| previous.issuer() == entry.issuer());
    let roots = entry
        .receipts_root()
        .zip(previous.as_ref().and_then(Statement::receipts_root));
    let logged_claim = previous.and_then(|previous| previous.epoch_claim().copied());
    let stream = logged_claim.map(|logged_claim| Stream {
        first: logged_claim.epoch,
        last: logged_claim.epoch,
    });
    let Ok(decision) = evaluate_checkpoint(offered, u64::MAX, stream, |_| {
        Ok::<_, Infallible>(logged_claim.unwrap_or(*offered))
    });
    match decision {
        AdmissionDecision::Rejected(Violation::EmptyWindow) | AdmissionDecision::Forks { .. } => {
            decision_to_error(decision)
        }
        // A previous anchor without a root proves nothing, since it need not be the epoch's first.
        AdmissionDecision::Admitted => decision_to_error(evaluate_receipts_root(
            roots?.0,
            offered.epoch,
            Some(roots?.1),
        )),
        // Any epoch before the logged one would falsely appear to overlap it.
        AdmissionDecision::Rejected(Violation::Overlap) if logged_claim?.epoch < offered.epoch => {
            decision_to_error(decision)
        }
        _ => None,
    }
}

fn decision_to_error(decision: AdmissionDecision) -> Option<EntryValidationError> {
    match decision {
        AdmissionDecision::Admitted | AdmissionDecision::Extends => None,
        AdmissionDecision::Forks {
            kind,
            logged_epoch: held_epoch,
        } => Some(EntryValidationError::Fork { kind, held_epoch }),
        AdmissionDecision::Rejected(violation) => Some(EntryValidationError::Rejected(violation)),
    }
}

impl From<EntryValidationError> for InvalidEntry {
    fn from(error: EntryValidationError) -> Self {
        let conflicting_index = None;
        Self {
            error,
            conflicting_index,
        }
    }
}

/// Bytes that are base64 in JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Base64(pub Vec<u8>);

impl From<Base64> for String {
    fn from(bytes: Base64) -> Self {
        STANDARD.encode(bytes.0)
    }
}

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        STANDARD.decode(text).map(Self)
    }
}
