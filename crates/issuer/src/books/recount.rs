//! Recomputes budget usage in the windows of a new policy, while the gate is running.

use std::sync::Arc;

use cedulon_storage::journal::Journal;

use super::{
    Books,
    error::GateBooksError,
    ledger::Ledger,
    record::{self, RecordId},
};
use crate::policy::Policy;

/// A second ledger, under a different policy, that replays the journal from its start.
pub(crate) struct Recount {
    journal: Journal,
    policy: Arc<Policy>,
    ledger: Ledger,
    /// The end offset of the journal's durable records.
    durable_end: u64,
}

impl Recount {
    /// Applies the records up to `durable_end`. Can take seconds.
    pub(crate) fn catch_up(&mut self) -> Result<(), GateBooksError> {
        let (journal, last, end) = (
            self.journal.clone(),
            self.ledger.position.last.offset,
            self.durable_end,
        );
        let apply = |offset, payload: &[u8]| match offset > last {
            true => self.apply(offset, payload),
            false => Ok(()),
        };
        record::scan(&journal, last..end, apply).collect()
    }

    fn apply(&mut self, offset: u64, payload: &[u8]) -> Result<(), GateBooksError> {
        let (record, id) = (
            record::decode(payload, offset)?,
            RecordId::new(offset, payload),
        );
        (self.ledger.apply(record, id, &self.policy, None)).ok_or(GateBooksError::Record { offset })
    }
}

impl Books {
    /// Activates `policy`. If its windows differ from the counted ones, returns a [`Recount`]
    /// instead, which must be [caught up](Recount::catch_up) and passed to a second call.
    pub(crate) fn set_policy(
        &mut self,
        policy: Arc<Policy>,
        recount: Option<Recount>,
    ) -> Result<Option<Recount>, GateBooksError> {
        let end = (self.uncommitted.first()).map_or(self.writer.end(), |(offset, _)| *offset);
        if let Some(mut recount) = recount {
            recount.durable_end = end;
            recount.catch_up()?;
            (self.uncommitted.iter())
                .try_for_each(|(offset, payload)| recount.apply(*offset, payload))?;
            self.ledger.usage = recount.ledger.usage;
        } else if !self.ledger.usage.matches_policy(&policy) {
            let (first_record, issuer, at_ms) = Self::read_first_record(&self.journal)?;
            return Ok(Some(Recount {
                journal: self.journal.clone(),
                ledger: Ledger::new(first_record, issuer, at_ms, &policy),
                policy,
                durable_end: end,
            }));
        }
        self.policy = policy;
        Ok(None)
    }
}
