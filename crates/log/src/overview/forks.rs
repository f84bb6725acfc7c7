//! Lists and counts of the evidence.

use cedulon_core::{
    format::{Hash, PublicKey},
    scitt::Fork,
};

use super::{
    paging::{ListPage, PageLinks, PagePosition},
    view::{ListedEntry, LogView},
};
use crate::{
    error::LogError,
    store::{Order, key::LookupKey},
};

const PAGE_FORKS: usize = 5;

/// An evidence entry, with its re-verified fork.
#[derive(Debug, Clone)]
pub struct ListedFork {
    /// The entry.
    pub entry: ListedEntry,
    /// The fork that the entry proves.
    pub fork: Fork,
}

/// The first forks of one key.
#[derive(Debug, Clone)]
pub struct IssuerForks {
    /// The forks at the key's earliest epochs.
    pub first: Vec<ListedFork>,
    /// The epoch of the next fork, if there are more.
    pub next_epoch: Option<u64>,
}

impl LogView<'_> {
    /// Returns the number of forks of which the log has evidence.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read.
    pub fn count_forks(&self) -> Result<u64, LogError> {
        Ok(self
            .forks
            .update_to(self.store, self.head().size())?
            .count())
    }

    /// Returns a page of the evidence at or before index `until`, newest first.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read, or an evidence entry is invalid.
    pub fn list_forks_until(&self, until: u64) -> Result<ListPage<ListedFork>, LogError> {
        let (until, last) = (until.min(self.last_index()), self.last_index());
        let indexes = |from, to, order, limit| -> Result<Vec<u64>, LogError> {
            if from > to {
                return Ok(Vec::new());
            }
            let range = LookupKey::evidence_at(from)..=LookupKey::evidence_at(to);
            let keys = self.scan(range, order, limit)?;
            Ok(keys.into_iter().map(|(_, index)| index).collect())
        };
        let page_indexes = indexes(0, until, Order::Descending, PAGE_FORKS + 1)?;
        let oldest = indexes(0, until, Order::Ascending, PAGE_FORKS)?.pop();
        let newer = indexes(until + 1, last, Order::Ascending, PAGE_FORKS)?.pop();
        let neighbours = |(nearest, furthest)| PageLinks {
            nearest: PagePosition::Until(nearest),
            furthest: PagePosition::Until(furthest),
        };
        Ok(ListPage {
            older: page_indexes
                .get(PAGE_FORKS)
                .copied()
                .zip(oldest)
                .map(neighbours),
            newer: newer.zip(Some(last)).map(neighbours),
            items: self.read_forks(page_indexes)?,
        })
    }

    /// Returns the first page of the evidence against `key`, in epoch order.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read, or an evidence entry is invalid.
    pub fn list_forks_against(&self, key: &PublicKey) -> Result<IssuerForks, LogError> {
        let range = LookupKey::evidence_against(key, 0..=u64::MAX);
        let keys = self.scan(range, Order::Ascending, PAGE_FORKS + 1)?;
        Ok(IssuerForks {
            next_epoch: keys.get(PAGE_FORKS).map(|(key, _)| key.number()),
            first: self.read_forks(keys.into_iter().map(|(_, index)| index))?,
        })
    }

    /// Returns the first forks in which the witness rejected `checkpoint`, which therefore has no
    /// entry.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read, or an evidence entry is invalid.
    pub fn list_forks_rejecting(&self, checkpoint: Hash) -> Result<Vec<ListedFork>, LogError> {
        let size = self.head().size();
        let index = self.forks.update_to(self.store, size)?;
        let mut indexes = Vec::from_iter(
            index
                .find_by_rejected_checkpoint(checkpoint)
                .take(PAGE_FORKS),
        );
        drop(index);
        indexes.retain(|index| *index < size);
        self.read_forks(indexes)
    }

    /// Reads and verifies one page of the evidence at `indexes`.
    fn read_forks(
        &self,
        indexes: impl IntoIterator<Item = u64>,
    ) -> Result<Vec<ListedFork>, LogError> {
        let verify = |entry: ListedEntry| match Fork::from_evidence(&entry.statement) {
            Ok(fork) => Ok(ListedFork { entry, fork }),
            Err(_) => Err(LogError::CorruptEntry(entry.index)),
        };
        let entries = self.read_entries(indexes.into_iter().take(PAGE_FORKS))?;
        entries.into_iter().map(verify).collect()
    }
}
