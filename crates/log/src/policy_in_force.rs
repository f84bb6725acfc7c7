//! The logged policy at one tree size, with the enrolments that successors have inherited.

use std::sync::Arc;

use cedulon_core::{
    format::PublicKey,
    scitt::{Issuer, KeyFact, Policy, inheritance::InheritedEnrolments},
};

use super::{
    error::LogError,
    store::{StoreReader, key::LookupKey},
};

#[derive(Clone)]
pub(super) struct PolicyInForce {
    pub logged: Arc<Policy>,
    /// The index of the policy's entry.
    index: u64,
    /// `inherited` reflects the successions in the first `log_size` entries.
    log_size: u64,
    inherited: InheritedEnrolments,
}

impl PolicyInForce {
    /// Reads the policy after `log_size` entries. `previous` is the result for a smaller size, and
    /// saves reading the same entries again.
    pub(crate) fn read(
        log: &dyn StoreReader,
        log_size: u64,
        previous: Option<&Self>,
    ) -> Result<Self, LogError> {
        let index = log.find_policy_index(log_size)?;
        let mut policy = match previous.filter(|previous| previous.index == index) {
            Some(previous) => previous.clone(),
            None => Self {
                logged: Arc::new(Policy::from_statement(&log.read_statement(index)?)?),
                index,
                log_size: 0,
                inherited: InheritedEnrolments::default(),
            },
        };
        let unread = std::mem::replace(&mut policy.log_size, log_size)..log_size;
        policy
            .inherited
            .follow_successions(&policy.logged, |keys| {
                let facts = keys.iter().map(|key| KeyFact::HasSuccessor(*key));
                let lookups = log.look_up_all(&Vec::from_iter(facts.map(LookupKey::key_fact)))?;
                let indexes = lookups.into_iter().flatten();
                let indexes = Vec::from_iter(indexes.filter(|index| unread.contains(index)));
                let entries = log.read_entries_at(&indexes)?.into_iter().zip(indexes);
                entries
                    .map(|(entry, index)| {
                        let statement = entry.parse(index)?;
                        let successor =
                            statement.successor().ok_or(LogError::CorruptEntry(index))?;
                        Ok((*statement.issuer(), successor))
                    })
                    .collect::<Result<_, LogError>>()
            })?;
        Ok(policy)
    }

    /// Returns the name under which `issuer` is enrolled: its own, or a predecessor's.
    pub(crate) fn find_enrolled_name(&self, issuer: &Issuer) -> Option<&Issuer> {
        self.inherited.find_enrolled_name(&self.logged, issuer)
    }

    /// Transfers the enrolment of `predecessor` to `successor`, for a succession that is not yet
    /// committed.
    pub(crate) fn add_succession(&mut self, predecessor: PublicKey, successor: PublicKey) {
        self.inherited
            .add_succession(&self.logged, predecessor, successor);
    }
}
