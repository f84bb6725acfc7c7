//! Views of one entry, a page of entries, and a summary of the log.

use cedulon_core::format::{Hash, merkle};

use super::{
    paging::{ListPage, PageLinks, PagePosition, binary_search_first},
    view::{ListedEntry, LogView},
};
use crate::{error::LogError, store::Query};

const PAGE_ENTRIES: usize = 25;
const RECENT_ENTRIES: usize = 10;
const GROWTH_STEPS: u64 = 32;

/// A summary of the log.
#[derive(Debug, Clone)]
pub struct LogSummary {
    /// The entry of the policy in force.
    pub policy: ListedEntry,
    /// Pairs of a time and the log's size at that time, at evenly spaced sizes from 1 to the
    /// latest.
    pub growth: Vec<(u64, u64)>,
    /// The latest entries, newest first.
    pub recent: Vec<ListedEntry>,
}

/// One entry with its inclusion path.
#[derive(Debug, Clone)]
pub struct EntryView {
    /// The entry.
    pub entry: ListedEntry,
    /// The size of the tree to whose root the path leads.
    pub tree_size: u64,
    /// The path, from the leaf's sibling up.
    pub path: Vec<Hash>,
}

impl LogView<'_> {
    /// Returns a summary of the log.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read.
    pub fn read_summary(&self) -> Result<LogSummary, LogError> {
        let last = self.last_index();
        let steps = last.min(GROWTH_STEPS);
        let samples = Vec::from_iter((0..=steps).map(|step| last * step / steps.max(1)));
        let growth = self
            .store
            .read_entries_at(&samples)?
            .into_iter()
            .zip(samples);
        Ok(LogSummary {
            policy: self.read_entry(self.store.find_policy_index(self.head().size())?)?,
            growth: Vec::from_iter(growth.map(|(entry, index)| (entry.registered_ms, index + 1))),
            recent: self.read_entries((0..=last).rev().take(RECENT_ENTRIES))?,
        })
    }

    /// Returns the page at `position` of the entries that match `query`, oldest first.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read.
    pub fn list_entries(
        &self,
        query: &Query,
        position: PagePosition,
    ) -> Result<ListPage<ListedEntry>, LogError> {
        let size = self.head().size();
        let candidates = |from, end: u64, limit| -> Result<Vec<u64>, LogError> {
            let mut indexes = self.store.find_candidates(query, from, limit)?;
            indexes.retain(|index| *index < end);
            Ok(indexes)
        };
        // A store lists candidates only in ascending order, so binary search finds the last page's
        // start.
        let last_page_before = |end| {
            binary_search_first(0..end, |from| {
                Ok(candidates(from, end, PAGE_ENTRIES + 1)?.len() <= PAGE_ENTRIES)
            })
        };
        let (mut from, end) = match position {
            PagePosition::From(index) => (index, size),
            PagePosition::Until(index) => {
                let end = index.saturating_add(1).min(size);
                (last_page_before(end)?, end)
            }
            PagePosition::At(ms) => {
                let is_reached = |index| Ok(self.store.read_entry(index)?.registered_ms >= ms);
                (binary_search_first(0..size, is_reached)?, size)
            }
        };
        let oldest = candidates(0, size, 1)?.pop();
        let mut indexes = candidates(from, size, PAGE_ENTRIES + 1)?;
        if indexes.is_empty() && oldest.is_some() {
            from = last_page_before(size)?;
            indexes = candidates(from, size, PAGE_ENTRIES + 1)?;
        }
        let visible = indexes.partition_point(|index| *index < end);
        let (visible, rest) = indexes.split_at(visible.min(PAGE_ENTRIES));
        let mut items = self.read_entries(visible.iter().copied())?;
        items.retain(|listed| query.matches(&listed.statement));
        Ok(ListPage {
            items,
            older: oldest.filter(|oldest| *oldest < from).map(|_| PageLinks {
                nearest: PagePosition::Until(from - 1),
                furthest: PagePosition::From(0),
            }),
            newer: rest.first().map(|next| PageLinks {
                nearest: PagePosition::From(*next),
                furthest: PagePosition::Until(self.last_index()),
            }),
        })
    }

    /// Returns the id of the entry at `index`, or `None` if `index` is beyond the tree head.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read.
    pub fn read_entry_id(&self, index: u64) -> Result<Option<Hash>, LogError> {
        let id = || Ok(Hash::of(&self.store.read_entry(index)?.statement));
        (index < self.head().size()).then(id).transpose()
    }

    /// Returns entry `id` with its verified inclusion path, or `None` if it is not in the log.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read, or the path does not match the tree head.
    pub fn find_entry(&self, id: &Hash) -> Result<Option<EntryView>, LogError> {
        let (tree, tree_size) = (self.head().tree(), self.head().size());
        let Some((index, siblings)) = self.store.locate(&[*id], tree_size)?.pop().flatten() else {
            return Ok(None);
        };
        let path = tree.finish_path(index, siblings);
        let root =
            merkle::compute_inclusion_root(merkle::leaf_hash(&id.0), index, tree_size, &path);
        if root != Some(tree.root()) {
            return Err(LogError::CorruptEntry(index));
        }
        Ok(Some(EntryView {
            entry: self.read_entry(index)?,
            tree_size,
            path,
        }))
    }
}
