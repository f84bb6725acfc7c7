//! The Merkle tree over one epoch's receipts, whose root a checkpoint anchor may contain.

use std::ops::Range;

use crate::{
    format::{Hash, merkle, merkle::InMemoryTree},
    objects::{Checkpoint, Signed, SpendReceipt},
};

/// The number of entries per block.
const BLOCK_SIZE: u64 = 1024;

/// The RFC 9162 tree whose entries are the SHA-256 of a checkpoint's signature, and then the hash of
/// each of its receipts in link order. The first entry hides which epochs are empty.
///
/// Only the root of each block of 1,024 entries is stored, 32 kB for a million receipts. A path is
/// computed from those roots and the receipts of one block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReceiptTree {
    first_entry: Hash,
    receipt_count: u64,
    blocks: Vec<Hash>,
}

/// A receipt's inclusion path in a [`ReceiptTree`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReceiptPath {
    /// The entry's index. The epoch's first receipt has index 1.
    pub index: u64,
    /// The number of entries, which is the receipt count plus one.
    pub size: u64,
    /// The RFC 9162 inclusion path.
    pub hashes: Vec<Hash>,
}

impl ReceiptTree {
    /// Builds the tree of `checkpoint` from its receipt hashes in chain order. Returns `None`
    /// unless they match the checkpoint's receipt count and chain head.
    pub fn new(
        checkpoint: &Signed<Checkpoint>,
        receipts: impl IntoIterator<Item = Hash>,
    ) -> Option<Self> {
        let first_entry = Hash::of(checkpoint.signature());
        let (mut block, mut blocks) = (vec![first_entry], Vec::new());
        let (mut count, mut last) = (0, None);
        for hash in receipts {
            if block.len() as u64 == BLOCK_SIZE {
                blocks.push(build_tree(block.drain(..)).root());
            }
            block.push(hash);
            (count, last) = (count + 1, Some(hash));
        }
        blocks.push(build_tree(block).root());
        let claims = checkpoint.claims();
        let head = last.map(|hash| hash.to_string());
        (count == claims.receipt_count && head == claims.chain_head_hash).then_some(Self {
            first_entry,
            receipt_count: count,
            blocks,
        })
    }

    /// Restores a tree from its [`blocks`](Self::blocks), without verifying them.
    pub fn from_blocks(checkpoint: &Signed<Checkpoint>, blocks: Vec<Hash>) -> Self {
        Self {
            first_entry: Hash::of(checkpoint.signature()),
            receipt_count: checkpoint.claims().receipt_count,
            blocks,
        }
    }

    pub(super) fn matches_checkpoint(&self, checkpoint: &Signed<Checkpoint>) -> bool {
        self.first_entry == Hash::of(checkpoint.signature())
    }

    /// Returns the block roots. Store them to compute paths without rereading the complete epoch.
    pub fn blocks(&self) -> &[Hash] {
        &self.blocks
    }

    /// Returns the receipts root.
    pub fn root(&self) -> Hash {
        InMemoryTree::from_hashes(self.blocks.iter().copied()).root()
    }

    /// Returns the 0-based positions of the receipts in the block that contains `position`.
    /// [`Self::path`] needs their hashes.
    pub fn block_range_containing(&self, position: u64) -> Range<u64> {
        self.block_range(position.saturating_add(1) / BLOCK_SIZE)
    }

    /// Returns the positions of the receipts in block `block_index`.
    pub fn block_range(&self, block_index: u64) -> Range<u64> {
        let first_index = block_index.saturating_mul(BLOCK_SIZE);
        first_index.saturating_sub(1)
            ..first_index
                .saturating_add(BLOCK_SIZE - 1)
                .min(self.receipt_count)
    }

    /// Returns whether the receipt at `position` is the first of its block.
    pub fn starts_block(position: u64) -> bool {
        position == 0 || position % BLOCK_SIZE == BLOCK_SIZE - 1
    }

    /// Returns the path of the receipt at `position`, given the hashes of [its
    /// block](Self::block_range_containing). Returns `None` if `block` does not match the tree.
    pub fn path(&self, position: u64, block: &[Hash]) -> Option<ReceiptPath> {
        let index = position
            .checked_add(1)
            .filter(|_| position < self.receipt_count)?;
        let block_index = usize::try_from(index / BLOCK_SIZE).ok()?;
        let first_entry = (block_index == 0).then_some(self.first_entry);
        let block_tree = build_tree(first_entry.into_iter().chain(block.iter().copied()));
        let expected_range = self.block_range_containing(position);
        if block.len() != expected_range.count()
            || *self.blocks.get(block_index)? != block_tree.root()
        {
            return None;
        }
        let mut hashes = block_tree.inclusion_path((index % BLOCK_SIZE) as usize);
        hashes.extend(
            InMemoryTree::from_hashes(self.blocks.iter().copied()).inclusion_path(block_index),
        );
        let size = self.receipt_count + 1;
        Some(ReceiptPath {
            index,
            size,
            hashes,
        })
    }
}

impl ReceiptPath {
    /// Computes the root from the hash `receipt`. Returns `None` if the path is invalid or its
    /// index is 0.
    pub fn compute_root(&self, receipt: &Hash) -> Option<Hash> {
        let leaf = merkle::leaf_hash(&receipt.0);
        merkle::compute_inclusion_root(leaf, self.index, self.size, &self.hashes)
            .filter(|_| self.index > 0)
    }
}

/// Returns the hashes of `checkpoint`'s receipts in chain order, by following the links back from
/// the chain head. Returns `None` if a receipt is missing or dated outside the epoch.
pub fn collect_receipt_chain<'a>(
    checkpoint: &Checkpoint,
    find_receipt: impl Fn(&Hash) -> Option<&'a SpendReceipt>,
) -> Option<Vec<Hash>> {
    let (mut hashes, mut link) = (Vec::new(), checkpoint.chain_head_hash.as_deref());
    for _ in 0..checkpoint.receipt_count {
        let hash = link?.parse().ok()?;
        let window = checkpoint.start_ms..checkpoint.end_ms;
        let receipt =
            find_receipt(&hash).filter(|receipt| window.contains(&receipt.timestamp_ms))?;
        hashes.push(hash);
        link = receipt.prev_receipt_hash.as_deref();
    }
    hashes.reverse();
    Some(hashes)
}

fn build_tree(entries: impl IntoIterator<Item = Hash>) -> InMemoryTree {
    InMemoryTree::from_hashes(entries.into_iter().map(|entry| merkle::leaf_hash(&entry.0)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{SecretKey, merkle::Frontier};

    fn create_epoch(count: u64) -> (Signed<Checkpoint>, Vec<Hash>) {
        let hashes = Vec::from_iter((0..count).map(|number| Hash::of(&number.to_le_bytes())));
        let claims = Checkpoint {
            epoch: 1,
            start_ms: 0,
            end_ms: 1,
            receipt_count: count,
            chain_head_hash: hashes.last().map(Hash::to_string),
            totals: None,
            prev_checkpoint_hash: None,
        };
        (
            Signed::sign(claims, &SecretKey::from_seed([1; 32])).unwrap(),
            hashes,
        )
    }

    #[test]
    fn tree_matches_rfc_9162_at_block_boundaries() {
        let mut random = fastrand::Rng::with_seed(19);
        for count in [0, 1, 2, 5, 1022, 1023, 1024, 1025, 2047, 2048, 3100, 5119] {
            let (checkpoint, hashes) = create_epoch(count);
            let mut reference = Frontier::default();
            for entry in [Hash::of(checkpoint.signature())].iter().chain(&hashes) {
                reference.push(merkle::leaf_hash(&entry.0), |_, _| {});
            }
            let tree = ReceiptTree::new(&checkpoint, hashes.clone()).unwrap();
            assert_eq!(tree.root(), reference.to_tree().root(), "{count}");
            assert_eq!(
                ReceiptTree::from_blocks(&checkpoint, tree.blocks().into()),
                tree
            );

            let positions = [0, 1022, 1023, count.wrapping_sub(1), random.u64(..=count)];
            for position in positions.into_iter().filter(|position| *position < count) {
                let block = tree.block_range_containing(position);
                let block = &hashes[block.start as usize..block.end as usize];
                let path = tree.path(position, block).unwrap();
                assert_eq!(
                    path.compute_root(&hashes[position as usize]),
                    Some(tree.root())
                );
                assert_eq!(tree.path(position, &block[1..]), None);
            }
            assert_eq!(tree.path(count, &hashes), None);
        }
    }

    #[test]
    fn receipts_that_mismatch_the_checkpoint_are_rejected() {
        let (checkpoint, hashes) = create_epoch(3);
        assert_eq!(ReceiptTree::new(&checkpoint, hashes[1..].to_vec()), None);
        assert_eq!(
            ReceiptTree::new(&checkpoint, hashes.into_iter().rev()),
            None
        );
    }
}
