//! An index of fork counts and rejected checkpoints, which the stores do not index.

use std::collections::{BTreeSet, HashMap};

use cedulon_core::{
    format::{Hash, PublicKey},
    scitt::Fork,
};
use parking_lot::{Mutex, MutexGuard};

use crate::{
    error::LogError,
    store::{Order, Store, key::LookupKey},
};

const FORKS_PER_READ: usize = 1024;

/// An in-memory index of one log's evidence. Each use first indexes any new evidence.
#[derive(Default)]
pub struct ForkIndex(Mutex<IndexedForks>);

#[derive(Default)]
pub(super) struct IndexedForks {
    /// All evidence in the first `log_size` entries is indexed.
    log_size: u64,
    by_accused: HashMap<PublicKey, u64>,
    /// The hash of each rejected checkpoint, with the index of its evidence entry.
    by_rejected_checkpoint: BTreeSet<([u8; 32], u64)>,
}

impl ForkIndex {
    /// Indexes at least the first `size` entries of `store`, and returns the locked index.
    pub(super) fn update_to(
        &self,
        store: &dyn Store,
        size: u64,
    ) -> Result<MutexGuard<'_, IndexedForks>, LogError> {
        let mut forks = self.0.lock();
        while forks.log_size < size {
            let range = LookupKey::evidence_at(forks.log_size)..=LookupKey::evidence_at(size - 1);
            let keys = store.scan(range, Order::Ascending, FORKS_PER_READ)?;
            let indexes = Vec::from_iter(keys.into_iter().map(|(_, index)| index));
            for (&index, entry) in indexes.iter().zip(store.read_entries_at(&indexes)?) {
                let peeked = Fork::parse_index_key(&entry.parse(index)?);
                let (accused, rejected) = peeked.ok_or(LogError::CorruptEntry(index))?;
                *forks.by_accused.entry(accused).or_default() += 1;
                forks.by_rejected_checkpoint.insert((rejected.0, index));
                forks.log_size = index + 1;
            }
            if indexes.len() < FORKS_PER_READ {
                forks.log_size = size;
            }
        }
        Ok(forks)
    }
}

impl IndexedForks {
    pub(super) fn count(&self) -> u64 {
        self.by_rejected_checkpoint.len() as u64
    }

    pub(super) fn count_against(&self, key: &PublicKey) -> u64 {
        self.by_accused.get(key).copied().unwrap_or(0)
    }

    /// Returns the indexes of the evidence entries that rejected `checkpoint`, oldest first.
    pub(super) fn find_by_rejected_checkpoint(
        &self,
        checkpoint: Hash,
    ) -> impl Iterator<Item = u64> {
        let range = (checkpoint.0, 0)..=(checkpoint.0, u64::MAX);
        self.by_rejected_checkpoint
            .range(range)
            .map(|(_, index)| *index)
    }
}
