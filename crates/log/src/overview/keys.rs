//! The forks and key events of a key and its predecessors.

use cedulon_core::format::PublicKey;

use super::view::{ListedEntry, LogView};
use crate::{error::LogError, store::key::LookupKey};

/// The maximum number of key rotations that are traced back.
const MAX_PREDECESSORS: usize = 16;

/// The forks and the key events of one key.
#[derive(Debug, Clone)]
pub struct KeyRecord {
    /// The key.
    pub key: PublicKey,
    /// The number of forks that are proven against the key.
    pub fork_count: u64,
    /// The successions and the revocation that involve the key.
    pub events: Vec<ListedEntry>,
}

impl KeyRecord {
    /// Returns the entry that revoked the key, if any.
    pub fn revocation(&self) -> Option<&ListedEntry> {
        (self.events.iter()).find(|event| event.statement.successor().is_none())
    }

    fn predecessor(&self) -> Option<PublicKey> {
        let mut statements = self.events.iter().map(|event| &event.statement);
        let succession = statements.find(|statement| statement.successor() == Some(self.key))?;
        Some(*succession.issuer())
    }
}

/// A key and its predecessors, so that a key rotation cannot hide a fork.
#[derive(Debug, Clone)]
pub struct Lineage {
    /// The key itself.
    pub own: KeyRecord,
    /// The predecessors, most recent first.
    pub predecessors: Vec<KeyRecord>,
    /// The next older key, if the chain exceeds the limit on predecessors.
    pub truncated_at: Option<PublicKey>,
}

impl LogView<'_> {
    /// Returns the records of `key` and its predecessors.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read.
    pub fn read_lineage(&self, key: PublicKey) -> Result<Lineage, LogError> {
        let own = self.read_key_record(key)?;
        let (mut unread, mut predecessors) = (own.predecessor(), Vec::new());
        while let Some(key) = unread.filter(|_| predecessors.len() < MAX_PREDECESSORS) {
            let record = self.read_key_record(key)?;
            unread = record.predecessor();
            predecessors.push(record);
        }
        Ok(Lineage {
            own,
            predecessors,
            truncated_at: unread,
        })
    }

    fn read_key_record(&self, key: PublicKey) -> Result<KeyRecord, LogError> {
        let events = self.read_entries_by_key(LookupKey::key_facts(key), 3)?;
        let index = self.forks.update_to(self.store, self.head().size())?;
        let forks = index.count_against(&key);
        Ok(KeyRecord {
            key,
            fork_count: forks,
            events,
        })
    }
}
