//! One block of the index file: the journal offsets of 64 entries, and the tree hashes above them.

use cedulon_core::format::{Hash, merkle, merkle::Node};

/// The height of a block's subtree. Nodes at or above this level are also cached in memory.
pub(super) const LEVELS: u32 = 6;
pub(super) const ENTRIES: u64 = 1 << LEVELS;

const SLOT_BYTES: usize = 40;
const NODES_OFFSET: usize = SLOT_BYTES * ENTRIES as usize;
const CHECKSUM_OFFSET: usize = NODES_OFFSET + 32 * (ENTRIES as usize - 1);
pub(super) const BYTES: usize = CHECKSUM_OFFSET + 4;
/// Part of each checksum, so that blocks of another layout are rebuilt and never misread.
const LAYOUT_VERSION: u8 = 2;

/// One entry's id and journal offset.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    pub id: Hash,
    pub offset: u64,
}

/// 64 slots, the 63 nodes above them in in-order, and a CRC-32.
#[derive(Clone)]
pub(super) struct Block(pub [u8; BYTES]);

impl Block {
    pub(super) const EMPTY: Self = Self([0; BYTES]);

    pub(super) fn slot(&self, index: u64) -> Slot {
        let offset = slot_offset(index);
        Slot {
            id: Hash(self.read_bytes(offset)),
            offset: u64::from_le_bytes(self.read_bytes(offset + 32)),
        }
    }

    pub(super) fn set_slot(&mut self, index: u64, slot: Slot) {
        let offset = slot_offset(index);
        self.write_bytes(offset, slot.id.0);
        self.write_bytes(offset + 32, slot.offset.to_le_bytes());
    }

    /// Returns the hash of `node`, whose level is at most [`LEVELS`].
    pub(super) fn node(&self, node: Node) -> Hash {
        match node.level {
            0 => merkle::leaf_hash(&self.slot(node.index).id.0),
            _ => Hash(self.read_bytes(node_offset(node))),
        }
    }

    /// Stores a node at a level from 1 to [`LEVELS`].
    pub(super) fn set_node(&mut self, node: Node, hash: Hash) {
        self.write_bytes(node_offset(node), hash.0);
    }

    pub(super) fn write_checksum(&mut self, salt: &[u8; 16], number: u64) {
        self.write_bytes(CHECKSUM_OFFSET, self.checksum(salt, number));
    }

    pub(super) fn has_valid_checksum(&self, salt: &[u8; 16], number: u64) -> bool {
        self.read_bytes(CHECKSUM_OFFSET) == self.checksum(salt, number)
    }

    fn checksum(&self, salt: &[u8; 16], number: u64) -> [u8; 4] {
        let mut crc = crc32fast::Hasher::new();
        for part in [
            &[LAYOUT_VERSION][..],
            salt,
            &number.to_le_bytes(),
            &self.0[..CHECKSUM_OFFSET],
        ] {
            crc.update(part);
        }
        crc.finalize().to_le_bytes()
    }

    fn read_bytes<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self.0[offset..offset + N]);
        bytes
    }

    fn write_bytes<const N: usize>(&mut self, offset: usize, bytes: [u8; N]) {
        self.0[offset..offset + N].copy_from_slice(&bytes);
    }
}

fn slot_offset(index: u64) -> usize {
    (index % ENTRIES) as usize * SLOT_BYTES
}

/// Returns the byte offset of `node`. Inner nodes are stored in in-order.
fn node_offset(node: Node) -> usize {
    let first_leaf = (node.index << node.level) % ENTRIES;
    NODES_OFFSET + 32 * (first_leaf + (1 << (node.level - 1)) - 1) as usize
}
