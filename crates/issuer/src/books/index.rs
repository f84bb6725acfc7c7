//! The index from nonces and idempotency keys to journal offsets.
//!
//! The latest entries are in memory. Each snapshot moves them into a [run](super::run) on disk,
//! merged with the newer runs, so that a lookup reads one page from each of a few files.

use std::{hash::Hasher, sync::Arc};

use siphasher::sip128::{Hasher128, SipHasher13};

use super::{
    error::GateBooksError,
    run::{Field, Run},
};

/// The key space of a lookup. Each agent id has its own idempotency keys, and so does an adapter
/// that spends in its name, so that none can claim another's key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Namespace<'a> {
    Nonce,
    AgentKey(&'a str),
    AdapterKey(&'a str),
}

/// The offsets of an attempt's first record and, once it has ended, of its last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Location {
    pub opened: u64,
    pub closed: Option<u64>,
}

pub(super) type Table = foldhash::HashMap<Field, Field>;

/// Every nonce and idempotency key ever accepted.
///
/// The index stores 96 bits of a secret-keyed hash, so callers cannot construct a collision, and
/// the probability of an accidental one is below 10⁻¹¹ in a billion entries.
pub(super) struct Index {
    hasher: SipHasher13,
    recent: Table,
    /// The entries that a snapshot is writing to disk.
    saving: Arc<Table>,
    /// Newest first.
    runs: Vec<Arc<Run>>,
}

impl Index {
    pub(super) fn new(secret: &[u8; 16], runs: Vec<Arc<Run>>) -> Self {
        Self {
            hasher: SipHasher13::new_with_key(secret),
            recent: Table::default(),
            saving: Arc::default(),
            runs,
        }
    }

    /// Returns the location that was last inserted for `key`.
    pub(super) fn get(
        &self,
        namespace: Namespace<'_>,
        key: &str,
    ) -> Result<Option<Location>, GateBooksError> {
        let digest = self.compute_digest(namespace, key);
        let in_memory = self
            .recent
            .get(&digest)
            .or_else(|| self.saving.get(&digest));
        let on_disk = || {
            self.runs
                .iter()
                .find_map(|run| run.get(&digest).transpose())
        };
        let packed_location = in_memory.copied().map(Ok).or_else(on_disk).transpose()?;
        Ok(packed_location.map(Location::unpack))
    }

    pub(super) fn insert(&mut self, namespace: Namespace<'_>, key: &str, location: Location) {
        self.recent
            .insert(self.compute_digest(namespace, key), location.pack());
    }

    /// Returns the in-memory entries and the runs, for a snapshot. Includes the entries of a failed
    /// snapshot.
    pub(super) fn start_saving(&mut self) -> (Arc<Table>, Vec<Arc<Run>>) {
        for (digest, location) in self.saving.iter() {
            self.recent.entry(*digest).or_insert(*location);
        }
        self.saving = Arc::new(std::mem::take(&mut self.recent));
        (self.saving.clone(), self.runs.clone())
    }

    /// Installs the `runs` of a completed snapshot.
    pub(super) fn finish_saving(&mut self, runs: Vec<Arc<Run>>) {
        (self.saving, self.runs) = (Arc::default(), runs);
    }

    fn compute_digest(&self, namespace: Namespace<'_>, key: &str) -> Field {
        let mut hasher = self.hasher;
        let (kind, agent) = match namespace {
            Namespace::Nonce => (0, ""),
            Namespace::AgentKey(agent) => (1, agent),
            Namespace::AdapterKey(agent) => (2, agent),
        };
        // 0xff never occurs in UTF-8, so it delimits the agent id.
        hasher.write(agent.as_bytes());
        hasher.write(&[0xff, kind]);
        hasher.write(key.as_bytes());
        low_96_bits(hasher.finish128().as_u128())
    }
}

/// Each offset has 48 bits, enough for a journal of 256 TB. No record is at offset 0.
impl Location {
    fn pack(self) -> Field {
        low_96_bits(u128::from(self.opened) | u128::from(self.closed.unwrap_or(0)) << 48)
    }

    fn unpack(field: Field) -> Self {
        let offset = |bytes: &[u8]| {
            bytes
                .iter()
                .rfold(0, |sum, byte| sum << 8 | u64::from(*byte))
        };
        Self {
            opened: offset(&field[..6]),
            closed: Some(offset(&field[6..])).filter(|offset| *offset > 0),
        }
    }
}

fn low_96_bits(number: u128) -> Field {
    let [low @ .., _, _, _, _] = number.to_le_bytes();
    low
}
