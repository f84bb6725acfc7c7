use std::{
    ops::{Range, RangeInclusive},
    path::PathBuf,
    sync::Arc,
};

use cedulon_core::format::{Hash, PublicKey, merkle::Node};
use cedulon_storage::{
    disk::DirectoryLock,
    journal::{Journal, JournalError, JournalWriter, ScanItem},
};
use parking_lot::Mutex;

use super::{
    head_file::HeadFile,
    index::{Cursor, Index},
    key_db::KeyDb,
    layout::{JOURNAL_FILE, decode_entry, encode_tree_note, write_status},
    lookup::{self, Column, Lookup},
};
use crate::{
    error::{LogError, StoreStatusError},
    store::{
        BuildBatch, Entry, EntryLocation, Order, Query, Store, StoreReader, Tip, batch::Batch,
        key::LookupKey, status::StoreStatus,
    },
};

pub(super) struct EmbeddedStore {
    pub(super) dir: PathBuf,
    pub(super) journal: Journal,
    pub(super) writer: Mutex<JournalWriter>,
    pub(super) tip: Mutex<Tip>,
    pub(super) index: Index,
    pub(super) lookup: Lookup,
    pub(super) keys: KeyDb,
    pub(super) head_file: HeadFile,
    /// Declared last, so that it is released after every file is closed.
    pub(super) _lock: Arc<DirectoryLock>,
}

impl Store for EmbeddedStore {
    fn append(&self, build: &mut BuildBatch<'_>) -> Result<Batch, LogError> {
        let mut writer = self.writer.lock();
        let batch = build(self, self.read_tip()?)?;
        if batch.is_empty() {
            return Ok(batch);
        } else if batch.frontier.size() > lookup::MAX_ENTRIES {
            return Err(LogError::Full);
        }

        let mut offsets = Vec::with_capacity(batch.statements.len());
        for (statement, time_ms) in batch.statements.iter().zip(&batch.times_ms) {
            let pushed = writer.push(&[&time_ms.to_le_bytes(), statement.bytes()]);
            offsets.push(pushed.map_err(|source| self.journal_error(source))?);
        }
        batch.recheck_ids()?;
        let note = encode_tree_note(&batch.frontier);
        (writer.commit(&note)).map_err(|source| self.journal_error(source))?;

        self.head_file.write(&note)?;
        self.keys.append(&batch)?;
        self.index.append(&batch, &offsets)?;
        self.lookup.append(&batch)?;
        let mut tip = self.tip.lock();
        (tip.frontier, tip.time_ms) = (batch.frontier.clone(), batch.time_ms);
        if batch.changes_rules() {
            tip.rule_changes_end = batch.frontier.size();
        }
        Ok(batch)
    }

    fn swap_status(&self, old: StoreStatus, new: StoreStatus) -> Result<(), LogError> {
        let mut tip = self.tip.lock();
        if tip.status != old {
            return Err(StoreStatusError::ConcurrentChange.into());
        }
        write_status(&self.dir, new)?;
        tip.status = new;
        Ok(())
    }
}

impl StoreReader for EmbeddedStore {
    fn read_tip(&self) -> Result<Tip, LogError> {
        Ok(self.tip.lock().clone())
    }

    fn find_indexes(&self, ids: &[Hash]) -> Result<Vec<Option<u64>>, LogError> {
        let mut cursor = self.index.cursor();
        ids.iter()
            .map(|id| self.find_index(id, &mut cursor))
            .collect()
    }

    fn locate(&self, ids: &[Hash], size: u64) -> Result<Vec<Option<EntryLocation>>, LogError> {
        let mut cursor = self.index.cursor();
        let locate = |id| match self.find_index(id, &mut cursor)? {
            Some(index) if index < size => Ok(Some((
                index,
                cursor.nodes(Node { level: 0, index }.siblings(size))?,
            ))),
            _ => Ok(None),
        };
        ids.iter().map(locate).collect()
    }

    fn read_ids(&self, range: Range<u64>) -> Result<Vec<Hash>, LogError> {
        let mut cursor = self.index.cursor();
        range.map(|index| Ok(cursor.slot(index)?.id)).collect()
    }

    fn read_entries(&self, range: Range<u64>) -> Result<Vec<Entry>, LogError> {
        let (mut cursor, mut scan, mut entries) = (self.index.cursor(), None, Vec::new());
        for index in range {
            let slot = cursor.slot(index)?;
            let scan = scan.get_or_insert_with(|| self.journal.scan(slot.offset));
            entries.push(loop {
                match scan
                    .next_item()
                    .map_err(|source| self.journal_error(source))?
                {
                    Some(ScanItem::Record { payload, .. }) => {
                        break decode_verified_entry(payload, &slot.id, index)?;
                    }
                    Some(ScanItem::Seal { .. }) => {}
                    None => return Err(LogError::CorruptEntry(index)),
                }
            });
        }
        Ok(entries)
    }

    fn read_entries_at(&self, indexes: &[u64]) -> Result<Vec<Entry>, LogError> {
        let mut cursor = self.index.cursor();
        let read = |&index: &u64| {
            let slot = cursor.slot(index)?;
            let record = self.journal.read(slot.offset);
            decode_verified_entry(
                &record.map_err(|source| self.journal_error(source))?,
                &slot.id,
                index,
            )
        };
        indexes.iter().map(read).collect()
    }

    fn read_nodes(&self, nodes: &[Node]) -> Result<Vec<Hash>, LogError> {
        self.index.cursor().nodes(nodes.iter().copied())
    }

    fn look_up_all(&self, keys: &[LookupKey]) -> Result<Vec<Option<u64>>, LogError> {
        let first = |key: &LookupKey| match key.issuer_of_epoch() {
            Some(_) => Ok(self
                .scan(*key..=*key, Order::Ascending, 1)?
                .pop()
                .map(|(_, index)| index)),
            None => self.keys.get(key),
        };
        keys.iter().map(first).collect()
    }

    fn scan(
        &self,
        range: RangeInclusive<LookupKey>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<(LookupKey, u64)>, LogError> {
        let Some(issuer) = range
            .start()
            .issuer_of_epoch()
            .filter(|_| !range.is_empty())
        else {
            return self.keys.range(range, order, limit);
        };
        let epochs = range.start().number()..=range.end().number();
        let matches = self
            .lookup
            .find_epochs(issuer.as_bytes(), epochs, order, limit)?;
        let with_key = |(epoch, index)| (LookupKey::epoch(&issuer, epoch), index);
        Ok(matches.into_iter().map(with_key).collect())
    }

    fn read_stream_bounds(
        &self,
        issuers: &[PublicKey],
    ) -> Result<Vec<Option<(u64, u64)>>, LogError> {
        let bounds = |issuer| {
            let end = |order| self.scan(LookupKey::epochs_from(issuer, 0), order, 1);
            let Some((first, _)) = end(Order::Ascending)?.pop() else {
                return Ok(None);
            };
            Ok(end(Order::Descending)?
                .pop()
                .map(|(_, last)| (first.number(), last)))
        };
        issuers.iter().map(bounds).collect()
    }

    fn find_candidates(
        &self,
        query: &Query,
        from: u64,
        limit: usize,
    ) -> Result<Vec<u64>, LogError> {
        let (column, value) = match (&query.subject, &query.issuer) {
            (Some(subject), _) => (Column::Subject, subject.as_bytes()),
            (_, Some(issuer)) => (Column::Issuer, issuer.as_bytes()),
            _ => return Ok((from..self.index.size()).take(limit).collect()),
        };
        self.lookup.find_candidates(column, value, from, limit)
    }
}

impl EmbeddedStore {
    fn find_index(&self, id: &Hash, cursor: &mut Cursor<'_>) -> Result<Option<u64>, LogError> {
        for index in self
            .lookup
            .find_candidates(Column::Id, &id.0, 0, usize::MAX)?
        {
            if cursor.slot(index)?.id == *id {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn journal_error(&self, source: JournalError) -> LogError {
        let path = self.dir.join(JOURNAL_FILE);
        LogError::Journal { path, source }
    }
}

fn decode_verified_entry(record: &[u8], id: &Hash, index: u64) -> Result<Entry, LogError> {
    let entry = Some(decode_entry(record)).filter(|entry| Hash::of(&entry.statement) == *id);
    entry.ok_or(LogError::CorruptEntry(index))
}
