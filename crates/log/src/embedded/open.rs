//! Opens the store: replays the journal into the derived files, and rejects a journal that is
//! corrupt or behind them. Each derived file records the root that it describes, and is rebuilt if
//! the journal's root differs.

use std::{path::Path, sync::Arc};

use cedulon_core::{
    format::merkle::{Frontier, Node},
    scitt::Statement,
};
use cedulon_storage::{
    disk::DirectoryLock,
    journal::{Backend, Journal, JournalError, Scan, ScanItem},
};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{
    head_file::HeadFile,
    index::Index,
    key_db::KeyDb,
    layout::{
        FORMAT, INDEX_FILE, JOURNAL_FILE, KEYS_DIRECTORY, LOOKUP_DIRECTORY, decode_entry,
        encode_tree_note, has_current_layout, read_status, reset_indexes,
    },
    lookup::Lookup,
    store::EmbeddedStore,
};
use crate::{
    error::{Corruption, LogError, TreeId},
    options::Options,
    store::{Entry, Tip, batch::Batch},
};

const READ_AHEAD_ITEMS: usize = 2048;

impl EmbeddedStore {
    pub(super) fn open(
        dir: &Path,
        lock: Arc<DirectoryLock>,
        storage: Arc<dyn Backend>,
        may_create: bool,
        options: &Options,
    ) -> Result<Self, LogError> {
        let path = dir.join(JOURNAL_FILE);
        let journal_error = |source| LogError::Journal {
            path: path.clone(),
            source,
        };
        let journal = match may_create {
            true => Journal::create(storage, FORMAT).map_err(journal_error)?,
            false => Journal::open(storage, FORMAT).map_err(journal_error)?,
        };
        if !has_current_layout(dir) {
            tracing::info!("building the indexes from the journal");
            reset_indexes(dir)?;
        }
        let replay = |use_index| Self::replay(dir, &lock, &journal, use_index, options);
        let mut opened = replay(true);
        // The index of a diverged copy makes an intact journal look corrupt.
        if let Err(
            LogError::Corrupt { .. }
            | LogError::Journal {
                source: JournalError::Corrupt { .. },
                ..
            },
        ) = opened
        {
            opened = replay(false);
        }
        if let Err(
            error @ LogError::Corrupt {
                source: Corruption::TreeMismatch(_),
                ..
            },
        ) = &opened
        {
            tracing::warn!(%error, "rebuilding the indexes from the journal");
            reset_indexes(dir)?;
            opened = replay(false);
        }
        opened
    }

    /// Replays `journal` into the derived files: from the first entry or, with `use_index`, from
    /// near the end of the index file. Never appends to a file that describes another tree.
    fn replay(
        dir: &Path,
        lock: &Arc<DirectoryLock>,
        journal: &Journal,
        use_index: bool,
        options: &Options,
    ) -> Result<Self, LogError> {
        let path = dir.join(JOURNAL_FILE);
        let journal_error = |source| LogError::Journal {
            path: path.clone(),
            source,
        };
        let lookup = Lookup::open(
            &dir.join(LOOKUP_DIRECTORY),
            journal.salt(),
            options.segment_entries,
        )?;
        let (keys, keys_tree) = KeyDb::open(dir, journal.salt())?;
        let index = Index::open(dir, journal.salt())?;
        let limit = if use_index {
            keys_tree.size.min(lookup.size())
        } else {
            0
        };
        let loaded = index.load(limit, options.rechecked_entries)?;
        let segment_trees = lookup
            .list_trees()
            .into_iter()
            .map(|tree| (LOOKUP_DIRECTORY, tree));
        let derived_trees = Vec::from_iter(segment_trees.chain([(KEYS_DIRECTORY, keys_tree)]));
        let check_derived_trees = |batch: &Batch| match derived_trees
            .iter()
            .find(|(_, tree)| batch.contradicts(tree))
        {
            Some((name, tree)) => {
                Err(Corruption::TreeMismatch(tree.size).with_path(dir.join(name)))
            }
            None => Ok(()),
        };
        let apply = |batch: &Batch, offsets: &[u64]| {
            keys.append(batch)?;
            index.append(batch, offsets)?;
            lookup.append(batch)
        };
        let frontier_at = |size| {
            Frontier::new(size, index.cursor().nodes(Node::peaks(size))?)
                .ok_or(LogError::CorruptEntry(size))
        };
        for (name, tree) in &derived_trees {
            if tree.size <= index.size()
                && TreeId::from(&frontier_at(tree.size)?.to_tree()) != *tree
            {
                return Err(Corruption::TreeMismatch(tree.size).with_path(dir.join(name)));
            }
        }
        // The loaded blocks are known to match this journal only once a later seal has the same
        // root.
        let mut is_index_verified = loaded.resume_offset.is_none();

        // A batch reaches the derived files only once its seal shows that it is durable.
        let (mut batch, mut offsets) = (Batch::new(frontier_at(index.size())?, 0), Vec::new());
        let mut scan = journal.scan(loaded.resume_offset.unwrap_or(Journal::START));
        while let items @ [_, ..] = &read_ahead(&mut scan).map_err(journal_error)?[..] {
            for item in items {
                let index = batch.frontier.size();
                match *item {
                    ParsedItem::Record {
                        offset,
                        time_ms,
                        ref statement,
                    } => {
                        let malformed =
                            || Corruption::NotAStatement { index, offset }.with_path(&path);
                        batch.time_ms = time_ms;
                        batch.push(statement.clone().ok_or_else(malformed)?)?;
                        offsets.push(offset);
                    }
                    ParsedItem::Seal(ref note) if *note == encode_tree_note(&batch.frontier) => {
                        is_index_verified = true;
                        check_derived_trees(&batch)?;
                        apply(&batch, &std::mem::take(&mut offsets))?;
                        batch = Batch::new(batch.frontier, batch.time_ms);
                    }
                    ParsedItem::Seal(_) => {
                        return Err(Corruption::RootMismatch(index).with_path(path));
                    }
                }
            }
        }

        if !is_index_verified {
            return Err(Corruption::TreeMismatch(index.size()).with_path(dir.join(INDEX_FILE)));
        }
        check_derived_trees(&batch)?;

        let head = match HeadFile::read(dir) {
            Err(error @ LogError::Corrupt { .. }) => {
                tracing::warn!(%error, "rebuilding the head file from the journal");
                None
            }
            head => head?,
        };
        let readable = batch.frontier.size();
        let acknowledged = (head.as_ref().map_or(0, |(size, _)| *size))
            .max(keys_tree.size)
            .max(lookup.size())
            .max(loaded.min_size);
        if readable < acknowledged {
            return Err(Corruption::Truncated {
                readable,
                acknowledged,
            }
            .with_path(path));
        }
        let note = encode_tree_note(&batch.frontier);
        let writer = scan.recover(&note).map_err(journal_error)?;
        apply(&batch, &offsets)?;
        if let Some((size, note)) = head
            && note != encode_tree_note(&frontier_at(size)?)
        {
            return Err(Corruption::RootMismatch(size).with_path(path));
        }
        Ok(Self {
            dir: dir.into(),
            journal: journal.clone(),
            writer: Mutex::new(writer),
            head_file: HeadFile::create(dir, &note)?,
            tip: Mutex::new(Tip {
                frontier: batch.frontier,
                time_ms: batch.time_ms,
                status: read_status(dir)?,
                rule_changes_end: readable,
            }),
            index,
            lookup,
            keys,
            _lock: lock.clone(),
        })
    }
}

/// A parsed journal item.
enum ParsedItem {
    Record {
        offset: u64,
        time_ms: u64,
        statement: Option<Arc<Statement>>,
    },
    Seal(Vec<u8>),
}

/// Reads the next items of `scan` and parses them in parallel. Parsing dominates a rebuild.
fn read_ahead(scan: &mut Scan) -> Result<Vec<ParsedItem>, JournalError> {
    let mut items = Vec::new();
    while items.len() < READ_AHEAD_ITEMS
        && let Some(item) = scan.next_item()?
    {
        items.push(match item {
            ScanItem::Record { offset, payload } => Ok((offset, decode_entry(payload))),
            ScanItem::Seal { note } => Err(note.to_vec()),
        });
    }
    let record = |(offset, entry): (u64, Entry)| ParsedItem::Record {
        offset,
        time_ms: entry.registered_ms,
        statement: Statement::parse(&entry.statement).ok().map(Arc::new),
    };
    let items = items.into_par_iter().with_min_len(64);
    Ok(items
        .map(|item| item.map_or_else(ParsedItem::Seal, record))
        .collect())
}
