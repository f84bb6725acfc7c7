//! Incremental reads of the receipts that were appended after a position.

use cedulon_core::objects::{Signed, SpendReceipt};
use cedulon_storage::journal::Journal;

use super::{
    Books,
    error::GateBooksError,
    record::{self, JournalPosition},
};

/// A point-in-time view of the end of the books. Can be read while the gate is running.
pub struct Tail {
    /// The position to pass to the next call of [`Self::receipts_after`].
    pub position: JournalPosition,
    /// The refs of the attempts that are open.
    pub open_refs: Vec<String>,
    journal: Journal,
}

impl Tail {
    /// Returns whether `position` is in these books.
    pub fn contains(&self, position: JournalPosition) -> Result<bool, GateBooksError> {
        Ok(position.is_in(&self.journal)?)
    }

    /// Returns the receipts after `previous`, or none if `previous` is not in these books.
    pub fn receipts_after(
        &self,
        previous: JournalPosition,
    ) -> Result<Vec<SpendReceipt>, GateBooksError> {
        let (start_offset, last_offset) = (previous.last.offset, self.position.last.offset);
        if start_offset >= last_offset || !previous.is_in(&self.journal)? {
            return Ok(Vec::new());
        }
        let mut receipts = Vec::new();
        for result in record::scan_closed_records(&self.journal, start_offset..last_offset + 1) {
            let (offset, closed) = result?;
            let receipt =
                Signed::decode(&closed.receipt).map_err(|_| GateBooksError::Record { offset })?;
            receipts.extend((offset > start_offset).then(|| receipt.into_claims()));
        }
        Ok(receipts)
    }
}

impl Books {
    pub(crate) fn tail(&self) -> Tail {
        let routes = self
            .ledger
            .open_attempts
            .values()
            .flat_map(|open| &open.opened.route);
        Tail {
            position: self.ledger.position,
            open_refs: routes.map(|route| route.payment_ref.clone()).collect(),
            journal: self.journal.clone(),
        }
    }
}
