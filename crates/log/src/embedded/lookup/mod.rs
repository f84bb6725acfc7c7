//! Finds entries by id, subject and issuer, and checkpoints by issuer and epoch.
//!
//! The index is an insert-only log-structured merge tree. The latest entries' records are in
//! memory. At a threshold they are written as a sorted segment, and a background thread merges
//! every four segments of equal size. A registration therefore causes no random writes, and memory
//! use is under 2 bytes per entry.

mod check;
mod memtable;
mod record;
mod segment;
#[cfg(test)]
mod tests;

use std::{
    fs,
    ops::RangeInclusive,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use cedulon_core::format::Hash;
use cedulon_storage::disk;
use itertools::Itertools;
use parking_lot::{Mutex, RwLock};

pub(super) use self::{
    check::LookupCheck,
    record::{Column, MAX_ENTRIES},
};
use self::{
    memtable::Memtable,
    record::{compute_tag, epoch_record},
    segment::{Segment, SegmentContents, SegmentDirectory},
};
use crate::{
    error::{LogError, TreeId},
    store::{Order, batch::Batch},
};

const SEGMENTS_PER_MERGE: usize = 4;

pub(super) struct Lookup {
    shared: Arc<Shared>,
    segment_entries: u64,
    merger: Mutex<Option<JoinHandle<()>>>,
}

/// The state that is shared with the merge thread.
struct Shared {
    directory: SegmentDirectory,
    state: RwLock<State>,
    is_closing: AtomicBool,
}

struct State {
    /// Oldest first. A reader clones the `Arc`, and so reads files without the lock.
    segments: Arc<[Arc<Segment>]>,
    recent: Memtable,
}

impl Lookup {
    /// Opens the segments in `dir`, and removes corrupt ones. The caller appends the entries from
    /// [`Self::size`] on. Each new segment covers `segment_entries` entries.
    pub(super) fn open(dir: &Path, salt: [u8; 16], segment_entries: u64) -> Result<Self, LogError> {
        disk::create_dir(dir)?;
        let directory = SegmentDirectory {
            dir: dir.into(),
            salt,
        };
        let loaded = directory.load_all()?;
        if let Some(error) = loaded.load_error {
            tracing::warn!(%error, "rebuilding lookup segments from the journal");
        }
        for path in loaded.unused {
            fs::remove_file(&path).map_err(disk::with_path_context(&path))?;
        }
        let state = State {
            recent: Memtable::starting_at(
                loaded.segments.last().map_or(0, |last| last.entries.end),
            ),
            segments: loaded.segments.into(),
        };
        let (state, is_closing) = (RwLock::new(state), AtomicBool::new(false));
        Ok(Self {
            shared: Arc::new(Shared {
                directory,
                state,
                is_closing,
            }),
            segment_entries,
            merger: Mutex::default(),
        })
    }

    /// Returns the number of entries indexed.
    pub(super) fn size(&self) -> u64 {
        self.shared.state.read().recent.entries.end
    }

    /// Returns the tree that each segment describes.
    pub(super) fn list_trees(&self) -> Vec<TreeId> {
        Vec::from_iter(
            self.shared
                .state
                .read()
                .segments
                .iter()
                .map(|segment| segment.tree()),
        )
    }

    /// Adds the entries of a durable `batch` that are not yet indexed. Only one thread may call
    /// this.
    pub(super) fn append(&self, batch: &Batch) -> Result<(), LogError> {
        let mut state = self.shared.state.write();
        while let Some(statement) = batch.statement(state.recent.entries.end) {
            state.recent.push(statement, &self.shared.directory.salt);
            if state.recent.entries.end - state.recent.entries.start >= self.segment_entries {
                let size = state.recent.entries.end;
                drop(state);
                self.write_segment(
                    batch
                        .tree_at(size)
                        .ok_or(LogError::CorruptEntry(size))?
                        .root,
                )?;
                state = self.shared.state.write();
            }
        }
        Ok(())
    }

    /// Returns the first `limit` indexes, starting at `from`, whose entries may have `value` in
    /// `column`. Tags can collide, so the caller must check each entry.
    pub(super) fn find_candidates(
        &self,
        column: Column,
        value: &[u8],
        from: u64,
        limit: usize,
    ) -> Result<Vec<u64>, LogError> {
        let tag = compute_tag(value, &self.shared.directory.salt);
        let range = [tag | from.min(MAX_ENTRIES)]..=[tag | MAX_ENTRIES];
        let (segments, recent) = self.snapshot(|recent| recent.find_tagged(column, &range, limit));
        let mut matches = Vec::new();
        for segment in segments.iter().filter(|segment| segment.entries.end > from) {
            (segment.columns[column as usize].find_records(&range))
                .take(limit - matches.len())
                .process_results(|records| matches.extend(records))?;
        }
        let records = matches.into_iter().chain(recent).take(limit);
        Ok(records.map(|[record]| record & MAX_ENTRIES).collect())
    }

    /// Returns up to `limit` of `issuer`'s epochs in `epochs`, each with the index of its first
    /// entry.
    pub(super) fn find_epochs(
        &self,
        issuer: &[u8],
        epochs: RangeInclusive<u64>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<(u64, u64)>, LogError> {
        let mut range = epoch_record(issuer, *epochs.start(), 0)
            ..=epoch_record(issuer, *epochs.end(), MAX_ENTRIES);
        let (segments, recent) = self.snapshot(|recent| {
            let records = recent.find_epochs(&range).iter().copied();
            match order {
                Order::Ascending => Vec::from_iter(records.take(limit)),
                Order::Descending => Vec::from_iter(records.rev().take(limit)),
            }
        });
        let mut matches = Vec::new();
        for segment in segments.iter() {
            if order == Order::Descending {
                (segment.epochs.find_records(&range).rev().take(limit))
                    .process_results(|records| matches.extend(records))?;
                continue;
            }
            // Epochs are logged in order, so a later segment only adds epochs after these.
            (segment.epochs.find_records(&range))
                .take(limit - matches.len())
                .process_results(|records| matches.extend(records))?;
            if let Some(&[.., last, _]) = matches.last() {
                range = epoch_record(issuer, last, u64::MAX)..=*range.end();
            }
        }
        // A later segment may repeat an epoch, from a statement with different bytes.
        let mut matches = Vec::from_iter(
            matches
                .iter()
                .chain(&recent)
                .map(|&[.., epoch, index]| (epoch, index)),
        );
        matches.sort_unstable();
        matches.dedup_by_key(|(epoch, _)| *epoch);
        if order == Order::Descending {
            matches.reverse();
        }
        matches.truncate(limit);
        Ok(matches)
    }

    fn snapshot<T>(&self, read_recent: impl FnOnce(&Memtable) -> T) -> (Arc<[Arc<Segment>]>, T) {
        let state = self.shared.state.read();
        (state.segments.clone(), read_recent(&state.recent))
    }

    /// Moves the recent records into a segment. It is not synced: the journal can rebuild it.
    fn write_segment(&self, root: Hash) -> Result<(), LogError> {
        let written = (self.shared.directory).write(
            self.shared.state.read().recent.to_sorted_contents(root),
            false,
            || false,
        )?;
        let mut state = self.shared.state.write();
        state.segments = state
            .segments
            .iter()
            .cloned()
            .chain(written.map(Arc::new))
            .collect();
        let next = Memtable::starting_at(state.recent.entries.end);
        let _dropped_after_unlock = std::mem::replace(&mut state.recent, next);
        drop(state);

        let mut merger = self.merger.lock();
        if merger.as_ref().is_none_or(JoinHandle::is_finished) {
            let (shared, thread) = (
                self.shared.clone(),
                thread::Builder::new().name("merger".into()),
            );
            let merge = move || {
                if let Err(error) = shared.merge_while_due() {
                    tracing::warn!(%error, "failed to merge lookup segments; retrying later");
                }
            };
            *merger = Some(thread.spawn(merge).map_err(LogError::Thread)?);
        }
        Ok(())
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Relaxed);
        let merger = self.merger.get_mut();
        let _ = merger.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn merge_while_due(&self) -> Result<(), LogError> {
        loop {
            let segments = self.state.read().segments.clone();
            let len = |segment: &Arc<Segment>| segment.entries.end - segment.entries.start;
            let is_due =
                |parts: &[Arc<Segment>]| parts.iter().all(|segment| len(segment) == len(&parts[0]));
            let Some(start) = segments.windows(SEGMENTS_PER_MERGE).position(is_due) else {
                return Ok(());
            };
            // The merged segment is synced, since losing it would mean a long rebuild.
            let (parts, is_closing) = (start..start + SEGMENTS_PER_MERGE, || {
                self.is_closing.load(Relaxed)
            });
            let contents = SegmentContents::from_segments(&segments[parts.clone()]);
            let Some(merged) = self.directory.write(contents, true, is_closing)? else {
                return Ok(());
            };
            let mut state = self.state.write();
            let mut replaced = state.segments.to_vec();
            replaced.splice(parts.clone(), [Arc::new(merged)]);
            state.segments = replaced.into();
            drop(state);
            for part in &segments[parts] {
                fs::remove_file(&part.path).map_err(disk::with_path_context(&part.path))?;
            }
        }
    }
}
