//! The part of `fsck` that all stores share. It replays the entries and derives the data that each
//! store then compares with its own files or rows.

use cedulon_core::{
    format::{Hash, PublicKey, Verifier, merkle::Frontier},
    scitt::{
        Statement,
        replay::{LoggedEpoch, ReplayState, parse_entry},
    },
};
use foldhash::HashMap;
use rayon::prelude::*;
use serde::Serialize;

use super::{batch::Batch, entry::Entry};
use crate::error::LogError;

/// The result of a successful check.
#[derive(Debug, Clone, Serialize)]
pub struct FsckReport {
    /// The number of entries.
    pub entries: u64,
    /// The Merkle root of the entries.
    pub root: Hash,
    /// The log's current key.
    pub key: PublicKey,
}

/// The first inconsistency that a check found.
#[derive(Debug, Clone, Serialize, thiserror::Error)]
#[error("{}{cause}", entry.map(|index| format!("entry {index}: ")).unwrap_or_default())]
pub struct FsckInconsistency {
    /// The index of the first affected entry, if any.
    pub entry: Option<u64>,
    /// A description of the inconsistency and its location.
    pub cause: String,
    /// Whether only derived data is affected, which a rebuild repairs.
    pub rebuildable: bool,
}

/// The reason why a check failed.
#[derive(Debug, thiserror::Error)]
pub enum FsckError {
    /// The stored data is inconsistent.
    #[error(transparent)]
    Inconsistent(#[from] FsckInconsistency),
    /// The check could not run.
    #[error(transparent)]
    Log(#[from] LogError),
}

impl FsckInconsistency {
    pub(crate) fn permanent(entry: Option<u64>, cause: impl ToString) -> Self {
        Self {
            entry,
            cause: cause.to_string(),
            rebuildable: false,
        }
    }

    pub(crate) fn rebuildable(entry: Option<u64>, cause: impl ToString) -> Self {
        Self {
            rebuildable: true,
            ..Self::permanent(entry, cause)
        }
    }
}

/// The number of entries that are checked at a time.
pub(crate) const CHUNK_ENTRIES: usize = 4096;

/// Checks each entry's signature and admission, and rebuilds the tree.
#[derive(Default)]
pub(crate) struct Checker {
    pub frontier: Frontier,
    rules: ReplayState,
    /// For each stream, its first epoch and the index of each epoch.
    epochs: HashMap<PublicKey, (u64, Vec<u64>)>,
    verifier: Verifier,
}

impl Checker {
    /// Checks the next `entries`, and returns them as a batch. `read_entry` rereads a previous
    /// entry, and `on_append` receives the tree after each new one.
    pub(crate) fn check_entries(
        &mut self,
        entries: &[Entry],
        read_entry: impl Fn(u64) -> Result<Entry, LogError>,
        mut on_append: impl FnMut(&Frontier) -> Result<(), FsckInconsistency>,
    ) -> Result<Batch, FsckError> {
        let verify = |chunk: &[Entry]| {
            let mut parsed =
                Vec::from_iter(chunk.iter().map(|entry| parse_entry(&entry.statement)));
            Statement::check_signatures(&mut parsed, &self.verifier);
            parsed
        };
        let statements: Vec<_> = entries.par_chunks(128).flat_map_iter(verify).collect();

        self.rules.has_times = true;
        let mut batch = Batch::new(self.frontier.clone(), 0);
        for ((entry, statement), index) in entries.iter().zip(statements).zip(batch.start..) {
            let to_inconsistency = |cause| FsckInconsistency::permanent(Some(index), cause);
            let statement = statement.map_err(to_inconsistency)?;
            let find_epoch = |epoch: u64, _| {
                let stream = self.epochs.get(statement.issuer());
                let epoch_index =
                    stream.and_then(|(first, indexes)| indexes.get((epoch - first) as usize));
                let &index = epoch_index.ok_or(LogError::CorruptEntry(index))?;
                let logged_epoch =
                    LoggedEpoch::from_statement(&read_entry(index)?.parse(index)?, index);
                logged_epoch.ok_or(LogError::CorruptEntry(index))
            };
            if let Some(invalid_entry) =
                (self.rules).apply(&statement, index, entry.registered_ms, find_epoch)?
            {
                return Err(to_inconsistency(invalid_entry.error).into());
            }
            if let Some(claim) = statement.epoch_claim() {
                let stream = self.epochs.entry(*statement.issuer());
                let (first, indexes) = stream.or_insert((claim.epoch, Vec::new()));
                if claim.epoch - *first == indexes.len() as u64 {
                    indexes.push(index);
                }
            }
            batch.time_ms = entry.registered_ms;
            batch.push(statement)?;
            on_append(&batch.frontier)?;
        }
        self.frontier = batch.frontier.clone();
        Ok(batch)
    }

    pub(crate) fn report(&self) -> Result<FsckReport, FsckInconsistency> {
        let empty = || FsckInconsistency::permanent(Some(0), "the log is empty");
        Ok(FsckReport {
            entries: self.frontier.size(),
            root: self.frontier.to_tree().root(),
            key: *self.rules.keys.last().ok_or_else(empty)?,
        })
    }
}
