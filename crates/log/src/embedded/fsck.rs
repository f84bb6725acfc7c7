//! Checks a data directory without repairing it, which opening the log would do.

use std::{
    collections::VecDeque,
    fs,
    io::{
        ErrorKind::{PermissionDenied, ReadOnlyFilesystem, StorageFull},
        Read,
    },
    path::Path,
    sync::Arc,
};

use cedulon_core::format::merkle::Frontier;
use cedulon_storage::{
    disk,
    disk::DirectoryLock,
    journal,
    journal::{Backend, Journal, JournalError, ScanItem},
};

use super::{
    block::{self, Block},
    head_file::HeadFile,
    index,
    key_db::{KeyDb, iter_non_epoch_keys},
    layout::{
        FORMAT, INDEX_FILE, JOURNAL_FILE, LOOKUP_DIRECTORY, decode_entry, encode_tree_note,
        has_current_layout, remove_indexes,
    },
    lookup::LookupCheck,
    store::EmbeddedStore,
};
use crate::{
    error::{LogError, TreeId},
    options::Options,
    store::{
        Entry,
        batch::Batch,
        check::{CHUNK_ENTRIES, Checker, FsckError, FsckInconsistency, FsckReport},
    },
};

/// The check records the offset of one entry in this many, so that it can reread entries.
const OFFSET_SAMPLE_INTERVAL: u64 = 64;

pub(super) fn fsck(
    dir: &Path,
    rebuild: bool,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<FsckReport, FsckError> {
    let storage = journal::open_file(dir, JOURNAL_FILE, false).map_err(LogError::from)?;
    let lock = Arc::new(DirectoryLock::acquire(dir).map_err(LogError::from)?);
    let (report, derived_error) = check_journal(dir, storage.clone(), progress)?;
    if !rebuild {
        return derived_error.map_or(Ok(report), |error| Err(error.into()));
    }
    remove_indexes(dir)?;
    EmbeddedStore::open(dir, lock, storage, false, &Options::default())?;
    Ok(report)
}

/// Checks the entire journal. Returns the report, and the first error in the derived files.
fn check_journal(
    dir: &Path,
    storage: Arc<dyn Backend>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<(FsckReport, Option<FsckInconsistency>), FsckError> {
    let path = dir.join(JOURNAL_FILE);
    let to_fsck_error = |index, cause| match cause {
        JournalError::Corrupt { .. } | JournalError::InvalidMagic => FsckError::from(
            FsckInconsistency::permanent(Some(index), format!("{}: {cause}", path.display())),
        ),
        cause => LogError::Journal {
            path: path.clone(),
            source: cause,
        }
        .into(),
    };
    let journal_size = storage
        .size()
        .map_err(|error| to_fsck_error(0, error.into()))?;
    let journal = Journal::open(storage, FORMAT).map_err(|cause| to_fsck_error(0, cause))?;
    let mut derived = DerivedFileCheck::open(dir, journal.salt())?;
    let (mut scan, mut checker) = (journal.scan(Journal::START), Checker::default());
    // The size and seal note of each signed tree.
    let mut seals: VecDeque<(u64, Vec<u8>)> = VecDeque::new();
    let (mut sampled_offsets, mut is_at_end) = (Vec::new(), false);
    while !is_at_end {
        let (mut entries, mut offsets, mut corruption) = (Vec::new(), Vec::new(), None);
        while entries.len() < CHUNK_ENTRIES && !is_at_end {
            let index = checker.frontier.size() + entries.len() as u64;
            match scan.next_item() {
                Ok(Some(ScanItem::Record { offset, payload })) => {
                    entries.push(decode_entry(payload));
                    if index.is_multiple_of(OFFSET_SAMPLE_INTERVAL) {
                        sampled_offsets.push(offset);
                    }
                    offsets.push(offset);
                }
                Ok(Some(ScanItem::Seal { note })) => seals.push_back((index, note.to_vec())),
                Ok(None) => is_at_end = true,
                Err(cause) => (is_at_end, corruption) = (true, Some(to_fsck_error(index, cause))),
            }
        }
        let mut compare = |frontier: &Frontier| {
            let size = frontier.size();
            let sealed = std::iter::from_fn(|| seals.pop_front_if(|(sealed, _)| *sealed == size));
            match sealed
                .chain(
                    derived
                        .head
                        .clone()
                        .filter(|(acknowledged, _)| *acknowledged == size),
                )
                .all(|(_, note)| note == encode_tree_note(frontier))
            {
                true => Ok(()),
                false => Err(FsckInconsistency::permanent(
                    size.checked_sub(1),
                    "the entries up to this one do not produce the root that was signed",
                )),
            }
        };
        compare(&checker.frontier)?;
        let read_entry = |index| {
            reread_entry(&journal, &sampled_offsets, index).ok_or(LogError::CorruptEntry(index))
        };
        let batch = checker.check_entries(&entries, read_entry, compare)?;
        corruption.map_or(Ok(()), Err)?;
        derived.compare(&batch, &offsets);
        progress(scan.position(), journal_size);
    }
    let report = checker.report()?;
    let derived_error = derived.finish(report.entries)?;
    Ok((report, derived_error))
}

fn reread_entry(journal: &Journal, sampled_offsets: &[u64], index: u64) -> Option<Entry> {
    let mut scan = journal.scan(*sampled_offsets.get((index / OFFSET_SAMPLE_INTERVAL) as usize)?);
    let mut to_skip = index % OFFSET_SAMPLE_INTERVAL;
    loop {
        match scan.next_item().ok()?? {
            ScanItem::Record { payload, .. } if to_skip == 0 => return Some(decode_entry(payload)),
            ScanItem::Record { .. } => to_skip -= 1,
            ScanItem::Seal { .. } => {}
        }
    }
}

/// Checks the index, lookup segments, key database and head file. Each may be absent or lag the
/// journal.
struct DerivedFileCheck {
    salt: [u8; 16],
    index: Box<dyn Read>,
    last_block: Block,
    keys: Option<(KeyDb, TreeId)>,
    keys_confirmed: usize,
    lookup: Option<LookupCheck>,
    head: Option<(u64, Vec<u8>)>,
    first_error: Option<FsckInconsistency>,
}

impl DerivedFileCheck {
    fn open(dir: &Path, salt: [u8; 16]) -> Result<Self, LogError> {
        // Indexes of another layout are never read again, since the next start replaces them.
        let (index_path, is_current) = (dir.join(INDEX_FILE), has_current_layout(dir));
        let index: Box<dyn Read> = match is_current && index_path.exists() {
            true => {
                Box::new(fs::File::open(&index_path).map_err(disk::with_path_context(&index_path))?)
            }
            false => Box::new(std::io::empty()),
        };
        let keys = if is_current {
            KeyDb::open_existing(dir, salt)
        } else {
            Ok(None)
        };
        let keys = match keys {
            Err(error)
                if matches!(
                    error.cause.kind(),
                    StorageFull | PermissionDenied | ReadOnlyFilesystem
                ) =>
            {
                return Err(error.into());
            }
            keys => keys.map_err(LogError::from),
        };
        let head = match HeadFile::read(dir) {
            Err(error @ LogError::Disk(_)) => return Err(error),
            head => head,
        };
        let lookup = is_current
            .then(|| LookupCheck::open(&dir.join(LOOKUP_DIRECTORY), salt))
            .transpose();
        let first_error = keys
            .as_ref()
            .err()
            .or(head.as_ref().err())
            .or(lookup.as_ref().err())
            .map(|cause| FsckInconsistency::rebuildable(None, cause));
        Ok(Self {
            salt,
            index,
            last_block: Block::EMPTY,
            keys: keys.ok().flatten(),
            keys_confirmed: 0,
            lookup: lookup.ok().flatten(),
            head: head.ok().flatten(),
            first_error,
        })
    }

    fn compare(&mut self, batch: &Batch, offsets: &[u64]) {
        let expected = index::fill_blocks(&mut self.last_block, batch, offsets, &self.salt);
        let mut stored = Vec::with_capacity(expected.len());
        let read = self
            .index
            .by_ref()
            .take(expected.len() as u64)
            .read_to_end(&mut stored);
        if let Some(offset) = stored
            .iter()
            .zip(&expected)
            .position(|(stored, expected)| stored != expected)
            .or(read.err().map(|_| stored.len()))
        {
            let first =
                (batch.start / block::ENTRIES + (offset / block::BYTES) as u64) * block::ENTRIES;
            self.first_error
                .get_or_insert(FsckInconsistency::rebuildable(
                    Some(first),
                    "the index is corrupt in the block that starts here",
                ));
        }
        self.lookup
            .iter_mut()
            .for_each(|lookup| lookup.subtract(batch));
        let Some((keys, tree)) = &self.keys else {
            return;
        };
        if batch.contradicts(tree) {
            let cause = "the lookup keys were derived from a log with another root";
            self.first_error
                .get_or_insert(FsckInconsistency::rebuildable(None, cause));
        }
        for (key, &index) in iter_non_epoch_keys(batch) {
            match keys.get(key) {
                Ok(Some(first)) if first <= index => {
                    self.keys_confirmed += usize::from(first == index)
                }
                Ok(None) if index >= tree.size => {}
                _ => {
                    _ = self
                        .first_error
                        .get_or_insert(FsckInconsistency::rebuildable(
                            Some(index),
                            "its lookup key is missing or wrong",
                        ))
                }
            }
        }
    }

    fn finish(mut self, entries: u64) -> Result<Option<FsckInconsistency>, FsckInconsistency> {
        let mut next_block = Block::EMPTY;
        let has_extra_block = self.index.read_exact(&mut next_block.0).is_ok();
        let acknowledged = self
            .head
            .as_ref()
            .map(|(size, _)| *size)
            .max(self.keys.as_ref().map(|(_, tree)| tree.size))
            .max(self.lookup.as_ref().map(|lookup| lookup.size));
        if acknowledged > Some(entries)
            || has_extra_block
                && next_block.has_valid_checksum(&self.salt, entries / block::ENTRIES)
        {
            return Err(FsckInconsistency::permanent(
                Some(entries),
                "the entry was acknowledged, but the journal ends before it",
            ));
        }
        let has_extras = has_extra_block
            || self.lookup.is_some_and(|lookup| !lookup.is_consistent())
            || self
                .keys
                .is_some_and(|(keys, _)| keys.count() != Some(self.keys_confirmed));
        Ok(self.first_error.or(has_extras.then(|| {
            FsckInconsistency::rebuildable(
                None,
                "the index or the lookup keys contain data that is not in the journal",
            )
        })))
    }
}
