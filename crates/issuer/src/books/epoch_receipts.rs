//! The receipts of one closed epoch as a Merkle tree, read from the journal while the gate is
//! running.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use cedulon_core::{
    format::Hash,
    objects::{Checkpoint, Signed},
    scitt::{ReceiptPath, ReceiptTree},
};
use cedulon_storage::{disk, disk::Access, journal::Journal};
use minicbor::{Decode, Encode};

use super::{error::GateBooksError, record};

/// Enough for four billion receipts.
const MAX_BLOCKS_BYTES: u64 = 256 << 20;

pub(crate) struct EpochReceipts {
    pub checkpoint: Signed<Checkpoint>,
    pub(super) journal: Journal,
    /// From the previous checkpoint's record to this one's.
    pub(super) offsets: Range<u64>,
}

/// Block roots that speed up path computation in a large epoch. The file is only a cache: if it is
/// missing, corrupt or in another format, it yields no path to the anchored root and is rebuilt.
#[derive(Encode, Decode)]
struct BlockCache {
    #[n(0)]
    roots: Vec<Hash>,
    /// The journal offset of each block's first receipt.
    #[n(1)]
    offsets: Vec<u64>,
}

impl EpochReceipts {
    /// Builds the tree from all receipts of the epoch. A large epoch's blocks are stored in
    /// `cache_directory`, for [`Self::compute_path`].
    pub(crate) fn build_tree(
        &self,
        cache_directory: Option<&Path>,
    ) -> Result<ReceiptTree, GateBooksError> {
        Ok(self.build_tree_and_blocks(cache_directory)?.0)
    }

    /// Returns the inclusion path from the receipt at `offset` to `root`.
    pub(crate) fn compute_path(
        &self,
        offset: u64,
        root: Hash,
        cache_directory: &Path,
    ) -> Result<ReceiptPath, GateBooksError> {
        let cached = disk::read(&self.cache_path(cache_directory), MAX_BLOCKS_BYTES).ok();
        let cached = cached.and_then(|bytes| minicbor::decode(&bytes).ok());
        match cached.and_then(|blocks| self.compute_path_from_blocks(blocks, offset, root)) {
            Some(path) => Ok(path),
            None => (self.compute_path_from_blocks(
                self.build_tree_and_blocks(Some(cache_directory))?.1,
                offset,
                root,
            ))
            .ok_or(GateBooksError::Record { offset }),
        }
    }

    fn build_tree_and_blocks(
        &self,
        cache_directory: Option<&Path>,
    ) -> Result<(ReceiptTree, BlockCache), GateBooksError> {
        let (mut offsets, mut failure) = (Vec::new(), None);
        let receipts = self.read_receipt_hashes(self.offsets.start);
        let receipts =
            receipts.map_while(|result| result.map_err(|error| failure = Some(error)).ok());
        let hashes = receipts.zip(0..).map(|((offset, hash), position)| {
            offsets.extend(ReceiptTree::starts_block(position).then_some(offset));
            hash
        });
        let tree = ReceiptTree::new(&self.checkpoint, hashes);
        let offset = self.offsets.end;
        let tree = tree.ok_or_else(|| failure.unwrap_or(GateBooksError::Record { offset }))?;
        let roots = tree.blocks().to_vec();
        let blocks = BlockCache { roots, offsets };
        if let Some(dir) = cache_directory.filter(|_| blocks.roots.len() > 1) {
            let bytes = minicbor::to_vec(&blocks).unwrap_or_default();
            // A failed cache write makes proofs slower, but does not affect correctness.
            let _ = disk::create_dir(dir)
                .and_then(|()| disk::replace(&self.cache_path(dir), &bytes, Access::Private));
        }
        Ok((tree, blocks))
    }

    fn compute_path_from_blocks(
        &self,
        blocks: BlockCache,
        offset: u64,
        root: Hash,
    ) -> Option<ReceiptPath> {
        let block_index =
            (blocks.offsets.partition_point(|first| *first <= offset)).checked_sub(1)?;
        let tree = ReceiptTree::from_blocks(&self.checkpoint, blocks.roots);
        let positions = tree.block_range(block_index as u64);
        let receipts = self.read_receipt_hashes(blocks.offsets[block_index]);
        let receipts = receipts
            .take(positions.clone().count())
            .map_while(Result::ok);
        let (offsets, hashes): (Vec<_>, Vec<_>) = receipts.unzip();
        let index = offsets.binary_search(&offset).ok()?;
        let path = tree.path(positions.start + index as u64, &hashes)?;
        (path.compute_root(&hashes[index]) == Some(root)).then_some(path)
    }

    /// Returns the offset and hash of each of the epoch's receipts, starting at `offset`.
    fn read_receipt_hashes(
        &self,
        offset: u64,
    ) -> impl Iterator<Item = Result<(u64, Hash), GateBooksError>> {
        let closed = record::scan_closed_records(&self.journal, offset..self.offsets.end);
        closed.map(|result| result.map(|(offset, closed)| (offset, Hash::of(&closed.receipt))))
    }

    fn cache_path(&self, cache_directory: &Path) -> PathBuf {
        cache_directory.join(format!("{}.blocks", self.checkpoint.hash()))
    }
}
