//! The storage interface. Registration and reads are independent of the backend.

pub(super) mod backend;
pub(super) mod batch;
pub(super) mod check;
pub(super) mod entry;
pub(super) mod key;
pub(super) mod status;

use std::ops::{Range, RangeInclusive};

use cedulon_core::{
    format::{
        Hash, PublicKey,
        merkle::{Frontier, Node},
    },
    scitt::{KeyFact, Kind, Statement, Stream},
};

pub use self::entry::{Entry, Query};
use self::{batch::Batch, key::LookupKey, status::StoreStatus};
use super::error::{HeadSource, LogError, StaleLog, TreeId};

/// The end of a store's log. It is durable, including on the synchronous standbys.
#[derive(Clone)]
pub(super) struct Tip {
    pub frontier: Frontier,
    /// The registration time of the last entry.
    pub time_ms: u64,
    pub status: StoreStatus,
    /// No entry at or after this index is a policy or a succession.
    pub rule_changes_end: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Ascending,
    Descending,
}

/// An entry's index, with the hashes of its leaf's siblings.
pub(super) type EntryLocation = (u64, Vec<Hash>);

/// Builds a batch, given the log and its tip.
pub(super) type BuildBatch<'a> = dyn FnMut(&dyn StoreReader, Tip) -> Result<Batch, LogError> + 'a;

/// Storage for one log.
pub(super) trait Store: StoreReader + Send + Sync {
    /// Calls `build` under the write lock, and returns its batch once that is durable.
    ///
    /// A store may retry and call `build` again. If the first commit did succeed, `build` then
    /// finds those entries in the log. After an error, the batch may or may not be stored. The log
    /// then stops writing until a restart, unless the error is [`LogError::Database`], from which
    /// the store recovers by itself.
    fn append(&self, build: &mut BuildBatch<'_>) -> Result<Batch, LogError>;

    /// Atomically changes the status from `old` to `new`. Fails if it is no longer `old`.
    fn swap_status(&self, old: StoreStatus, new: StoreStatus) -> Result<(), LogError>;
}

/// Reads a log. A read may see entries that are committed but have no signed tree head yet.
///
/// A call may be a network round trip, so most methods take a batch of keys.
pub(super) trait StoreReader {
    fn read_tip(&self) -> Result<Tip, LogError>;

    /// Returns the index of each of `ids`, or `None` for one that is not in the log.
    fn find_indexes(&self, ids: &[Hash]) -> Result<Vec<Option<u64>>, LogError>;

    /// Returns the index and siblings of each of `ids` that is in the tree of the first `size`
    /// entries.
    fn locate(&self, ids: &[Hash], size: u64) -> Result<Vec<Option<EntryLocation>>, LogError>;

    /// Returns the ids of the entries in `range`.
    fn read_ids(&self, range: Range<u64>) -> Result<Vec<Hash>, LogError>;

    /// Returns the entries in `range`, each verified against its id.
    fn read_entries(&self, range: Range<u64>) -> Result<Vec<Entry>, LogError>;

    /// Returns the entries at `indexes`, each verified against its id.
    fn read_entries_at(&self, indexes: &[u64]) -> Result<Vec<Entry>, LogError>;

    /// Returns the hashes of `nodes`, which must be complete subtrees.
    fn read_nodes(&self, nodes: &[Node]) -> Result<Vec<Hash>, LogError>;

    /// Returns, for each of `keys`, the index of the first entry that has it.
    fn look_up_all(&self, keys: &[LookupKey]) -> Result<Vec<Option<u64>>, LogError>;

    /// Returns up to `limit` keys in `range`, each with the index of the first entry that has it.
    fn scan(
        &self,
        range: RangeInclusive<LookupKey>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<(LookupKey, u64)>, LogError>;

    /// Returns, for each of `issuers` that has a stream, its first epoch and its last epoch's entry
    /// index.
    fn read_stream_bounds(
        &self,
        issuers: &[PublicKey],
    ) -> Result<Vec<Option<(u64, u64)>>, LogError>;

    /// Returns the first `limit` indexes, starting at `from`, that may match `query`. False
    /// positives are possible.
    fn find_candidates(&self, query: &Query, from: u64, limit: usize)
    -> Result<Vec<u64>, LogError>;

    fn read_entry(&self, index: u64) -> Result<Entry, LogError> {
        let entry = self.read_entries_at(&[index])?.pop();
        entry.ok_or(LogError::CorruptEntry(index))
    }

    fn read_statement(&self, index: u64) -> Result<Statement, LogError> {
        self.read_entry(index)?.parse(index)
    }

    fn look_up(&self, key: LookupKey) -> Result<Option<u64>, LogError> {
        Ok(self.look_up_all(&[key])?.pop().flatten())
    }

    /// Returns the frontier, or right edge, of the tree of the first `size` entries.
    fn read_frontier(&self, size: u64) -> Result<Frontier, LogError> {
        Frontier::new(size, self.read_nodes(&Vec::from_iter(Node::peaks(size)))?)
            .ok_or(LogError::CorruptEntry(size))
    }

    /// Returns the tip, verified against the stored tree hashes.
    fn read_verified_tip(&self) -> Result<Tip, LogError> {
        let tip = self.read_tip()?;
        match self.read_frontier(tip.frontier.size())? == tip.frontier {
            true => Ok(tip),
            false => Err(LogError::CorruptTreeHead),
        }
    }

    /// Fails with [`LogError::Stale`] unless the log starts with the tree `head`.
    fn require_prefix(&self, head: TreeId, head_source: HeadSource) -> Result<(), LogError> {
        let log_size = self.read_tip()?.frontier.size();
        if head.size <= log_size && self.read_frontier(head.size)?.to_tree().root() == head.root {
            return Ok(());
        }
        Err(LogError::Stale(StaleLog {
            head,
            head_source,
            log_size,
        }))
    }

    /// Returns the log's origin, which its first entry defines.
    fn read_origin(&self) -> Result<String, LogError> {
        let first = self.read_statement(0)?;
        (first.kind() == &Kind::Policy)
            .then(|| first.subject().to_owned())
            .ok_or(LogError::CorruptEntry(0))
    }

    /// Returns the witness's current key, and its retired keys, oldest first.
    fn read_witness_keys(&self) -> Result<(PublicKey, Vec<PublicKey>), LogError> {
        let (mut current, mut retired) = (*self.read_statement(0)?.issuer(), Vec::new());
        while let Some(index) = self.look_up(LookupKey::key_fact(KeyFact::HasSuccessor(current)))? {
            retired.push(current);
            let successor = self.read_statement(index)?.successor();
            let successor = successor.filter(|key| !retired.contains(key));
            current = successor.ok_or(LogError::CorruptEntry(index))?;
        }
        Ok((current, retired))
    }

    /// Fails unless `given` is the witness's current key.
    fn require_key(&self, given: PublicKey) -> Result<(), LogError> {
        match self.read_witness_keys()? {
            (current, _) if current == given => Ok(()),
            (current, _) => Err(LogError::WrongKey { current, given }),
        }
    }

    /// Returns the index of the policy in force in a log of `size` entries.
    fn find_policy_index(&self, size: u64) -> Result<u64, LogError> {
        let policies = LookupKey::policy(0)..=LookupKey::policy(size.saturating_sub(1));
        let latest = self.scan(policies, Order::Descending, 1)?.pop();
        latest
            .map(|(_, index)| index)
            .ok_or(LogError::CorruptEntry(0))
    }

    /// Returns the range of `issuer`'s epochs in the first `size` entries.
    fn read_stream(&self, issuer: &PublicKey, size: u64) -> Result<Option<Stream>, LogError> {
        let all_epochs = LookupKey::epochs_from(issuer, 0);
        let first = match self.scan(all_epochs, Order::Ascending, 1)?.pop() {
            Some((key, index)) if index < size => key.number(),
            _ => return Ok(None),
        };
        // Epochs are logged in order, so only the last few can be newer than `size`.
        let (mut upper, mut limit) = (u64::MAX, 1);
        loop {
            let epochs = LookupKey::epoch(issuer, first)..=LookupKey::epoch(issuer, upper);
            let latest = self.scan(epochs, Order::Descending, limit)?;
            if let Some((key, _)) = latest.iter().find(|(_, index)| *index < size) {
                let last = key.number();
                return Ok(Some(Stream { first, last }));
            }
            upper = latest
                .last()
                .ok_or(LogError::CorruptEntry(size))?
                .0
                .number();
            limit *= 16;
        }
    }
}
