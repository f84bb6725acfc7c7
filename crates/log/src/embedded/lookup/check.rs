use std::path::Path;

use cedulon_core::format::PublicKey;
use cedulon_storage::run::Record;
use siphasher::sip::SipHasher13;

use super::{
    record::build_records,
    segment::{SegmentContents, SegmentDirectory},
};
use crate::{
    error::{LogError, TreeId},
    store::batch::Batch,
};

/// Compares a log's segments with its entries, for `fsck`, by a sum of their records' hashes.
pub(in crate::embedded) struct LookupCheck {
    salt: [u8; 16],
    /// The number of entries that the segments cover.
    pub size: u64,
    /// The hash sum of the stored records, minus that of the entries processed so far.
    difference: u64,
    /// The tree that each segment describes.
    trees: Vec<TreeId>,
    has_tree_mismatch: bool,
    last_epochs: foldhash::HashMap<PublicKey, u64>,
}

impl LookupCheck {
    pub(crate) fn open(dir: &Path, salt: [u8; 16]) -> Result<Self, LogError> {
        let loaded = SegmentDirectory {
            dir: dir.into(),
            salt,
        }
        .load_all()?;
        loaded.load_error.map_or(Ok(()), Err)?;
        let (stored, mut difference) = (SegmentContents::from_segments(&loaded.segments), 0u64);
        for (records, column) in stored.columns.into_iter().zip(0..) {
            for record in records {
                difference = difference.wrapping_add(hash_record(column, &record?));
            }
        }
        for record in stored.epochs {
            difference = difference.wrapping_add(hash_record(0, &record?));
        }
        Ok(Self {
            salt,
            size: stored.entries.end,
            difference,
            trees: Vec::from_iter(loaded.segments.iter().map(|segment| segment.tree())),
            has_tree_mismatch: false,
            last_epochs: Default::default(),
        })
    }

    /// Subtracts the records of the log's next `batch` from the sum.
    pub(crate) fn subtract(&mut self, batch: &Batch) {
        self.has_tree_mismatch |= self.trees.iter().any(|tree| batch.contradicts(tree));
        for (statement, index) in batch.statements.iter().zip(batch.start..self.size) {
            let (tagged, epoch) = build_records(statement, index, &self.salt);
            for (record, column) in tagged.iter().zip(0..) {
                self.difference = self.difference.wrapping_sub(hash_record(column, record));
            }
            if let Some(record @ [.., epoch, _]) = epoch
                && self
                    .last_epochs
                    .get(statement.issuer())
                    .is_none_or(|last| *last < epoch)
            {
                self.last_epochs.insert(*statement.issuer(), epoch);
                self.difference = self.difference.wrapping_sub(hash_record(0, &record));
            }
        }
    }

    /// Returns whether the segments contain exactly the records of the batches.
    pub(crate) fn is_consistent(&self) -> bool {
        self.difference == 0 && !self.has_tree_mismatch
    }
}

fn hash_record<const N: usize>(column: u64, record: &Record<N>) -> u64 {
    SipHasher13::new_with_keys(column, 0).hash(record.map(u64::to_le_bytes).as_flattened())
}
