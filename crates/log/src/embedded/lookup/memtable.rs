//! The in-memory records of the entries after the last segment. They are sorted only when written,
//! which makes a registration cheap.

use std::ops::{Range, RangeInclusive};

use cedulon_core::{format::Hash, scitt::Statement};
use cedulon_storage::run::{Record, Records, get_tag};
use foldhash::HashMap;
use hashbrown::HashTable;

use super::{
    record::{Column, EpochRecord, build_records},
    segment::SegmentContents,
};

#[derive(Default)]
pub(super) struct Memtable {
    pub entries: Range<u64>,
    /// Indexed by [`Column`], in entry order. Only searches read these, by linear scan.
    columns: [Vec<Record<1>>; 3],
    /// A hash index of the id records, by tag.
    ids: HashTable<Record<1>>,
    /// Each issuer's epochs, in order.
    epochs: HashMap<[u64; 4], Vec<EpochRecord>>,
}

impl Memtable {
    pub(super) fn starting_at(size: u64) -> Self {
        Self {
            entries: size..size,
            ..Self::default()
        }
    }

    pub(super) fn push(&mut self, statement: &Statement, salt: &[u8; 16]) {
        let (tagged @ [id, ..], epoch) = build_records(statement, self.entries.end, salt);
        self.ids.insert_unique(hash_record(&id), id, hash_record);
        for (column, record) in self.columns.iter_mut().zip(tagged) {
            column.push(record);
        }
        if let Some(record @ [issuer @ .., epoch, _]) = epoch {
            let issuer_epochs = self
                .epochs
                .entry(issuer)
                .or_insert_with(|| Vec::with_capacity(1));
            // Epochs are logged in order, so an epoch that is not the highest already has an entry.
            if issuer_epochs
                .last()
                .is_none_or(|&[.., last, _]| last < epoch)
            {
                issuer_epochs.push(record);
            }
        }
        self.entries.end += 1;
    }

    /// Returns the first `limit` records of `column` in `range`. Both bounds must have the same
    /// tag.
    pub(super) fn find_tagged(
        &self,
        column: Column,
        range: &RangeInclusive<Record<1>>,
        limit: usize,
    ) -> Vec<Record<1>> {
        let is_within = |record: &&Record<1>| range.contains(record);
        if column != Column::Id {
            let records = self.columns[column as usize].iter();
            return records.filter(is_within).take(limit).copied().collect();
        }
        let mut matches = Vec::from_iter(
            self.ids
                .iter_hash(hash_record(range.start()))
                .filter(is_within)
                .copied(),
        );
        matches.sort_unstable();
        matches.truncate(limit);
        matches
    }

    /// Returns the records in `range`. Both bounds must have the same issuer.
    pub(super) fn find_epochs(&self, range: &RangeInclusive<EpochRecord>) -> &[EpochRecord] {
        let [issuer @ .., _, _] = range.start();
        let issuer_epochs = self.epochs.get(issuer).map_or(&[][..], Vec::as_slice);
        let from = &issuer_epochs[issuer_epochs.partition_point(|record| record < range.start())..];
        &from[..from.partition_point(|record| record <= range.end())]
    }

    /// Returns the records in order, for the segment of the tree with this `root`.
    pub(super) fn to_sorted_contents(&self, root: Hash) -> SegmentContents<'_> {
        let sorted = |column: &Vec<Record<1>>| -> Records<'_, 1> {
            let mut records = column.as_flattened().to_vec();
            records.sort_unstable();
            Box::new(records.into_iter().map(|record| Ok([record])))
        };
        let mut streams = Vec::from_iter(&self.epochs);
        streams.sort_unstable_by_key(|(issuer, _)| *issuer);
        SegmentContents {
            entries: self.entries.clone(),
            root,
            columns: self.columns.each_ref().map(sorted),
            epochs: Box::new(
                streams
                    .into_iter()
                    .flat_map(|(_, issuer_epochs)| issuer_epochs)
                    .copied()
                    .map(Ok),
            ),
        }
    }
}

/// Duplicates the tag, which is already random, into both halves: the table uses high and low bits.
fn hash_record(record: &Record<1>) -> u64 {
    u64::from(get_tag(record)) * 0x1_0000_0001
}
