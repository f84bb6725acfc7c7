//! The log at one tree head, and the reads that all views share.

use std::{ops::RangeInclusive, sync::Arc};

use cedulon_core::scitt::{Statement, TreeHead};

use super::fork_index::ForkIndex;
use crate::{
    error::LogError,
    handle::Log,
    store::{Order, Store, key::LookupKey},
};

/// A statement with its index and registration time.
#[derive(Debug, Clone)]
pub struct ListedEntry {
    /// The entry's index.
    pub index: u64,
    /// The registration time, in POSIX milliseconds.
    pub registered_ms: u64,
    /// The statement.
    pub statement: Statement,
}

/// A snapshot of the log at one tree head, so that all parts of a page are consistent.
pub struct LogView<'a> {
    pub(super) store: &'a dyn Store,
    pub(super) forks: &'a ForkIndex,
    head: Arc<TreeHead>,
}

impl<'a> LogView<'a> {
    /// Returns a view of `log` at its latest tree head. Pass the same `forks` for every view of one
    /// log.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] while the witness may not sign, or if the store cannot be read.
    pub fn new(log: &'a Log, forks: &'a ForkIndex) -> Result<Self, LogError> {
        let (store, head) = (&*log.publisher.store, log.read_head()?);
        Ok(Self { store, forks, head })
    }

    /// Returns the tree head.
    pub fn head(&self) -> &TreeHead {
        &self.head
    }

    /// Returns the index of the latest entry. A log always contains at least its policy.
    pub fn last_index(&self) -> u64 {
        self.head.size().saturating_sub(1)
    }

    /// Returns the first `limit` keys in `range`, excluding those of entries beyond the tree head.
    pub(super) fn scan(
        &self,
        range: RangeInclusive<LookupKey>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<(LookupKey, u64)>, LogError> {
        let mut keys = self.store.scan(range, order, limit)?;
        keys.retain(|(_, index)| *index < self.head.size());
        Ok(keys)
    }

    /// Reads the entries of the first `limit` keys in `range`.
    pub(super) fn read_entries_by_key(
        &self,
        range: RangeInclusive<LookupKey>,
        limit: usize,
    ) -> Result<Vec<ListedEntry>, LogError> {
        let keys = self.scan(range, Order::Ascending, limit)?;
        self.read_entries(keys.into_iter().map(|(_, index)| index))
    }

    /// Reads the entries at `indexes`, in one store call.
    pub(super) fn read_entries(
        &self,
        indexes: impl IntoIterator<Item = u64>,
    ) -> Result<Vec<ListedEntry>, LogError> {
        let indexes = Vec::from_iter(indexes);
        let entries = self.store.read_entries_at(&indexes)?;
        let listed = indexes.into_iter().zip(entries).map(|(index, entry)| {
            Ok(ListedEntry {
                index,
                registered_ms: entry.registered_ms,
                statement: entry.parse(index)?,
            })
        });
        listed.collect()
    }

    pub(super) fn read_entry(&self, index: u64) -> Result<ListedEntry, LogError> {
        let entry = self.read_entries([index])?.pop();
        entry.ok_or(LogError::CorruptEntry(index))
    }
}
