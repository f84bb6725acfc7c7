//! Each entry's id and journal offset, and the tree's hashes. Full blocks are in the `index` file.
//! The last block and the tree above the blocks are in memory, at 1 byte per entry.

use std::{
    fs::File,
    io::{BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use cedulon_core::format::{
    Hash,
    merkle::{Frontier, Node},
};
use cedulon_storage::disk;
use parking_lot::RwLock;

use super::{
    block::{self, Block, Slot},
    layout::INDEX_FILE,
};
use crate::{
    error::{Corruption, LogError},
    store::batch::Batch,
};

pub(super) struct Index {
    file: File,
    path: PathBuf,
    /// The journal's salt, so that another log's blocks fail their checksums.
    salt: [u8; 16],
    state: RwLock<State>,
}

struct State {
    size: u64,
    last_block: Block,
    /// `upper[0]` is the level of the blocks' roots.
    upper: Vec<Vec<Hash>>,
}

/// The result of [`Index::load`].
pub(super) struct IndexLoadResult {
    /// The journal offset from which to replay, or `None` if no entry was loaded.
    pub resume_offset: Option<u64>,
    /// A lower bound on the log's size, from the valid blocks in the file.
    pub min_size: u64,
}

/// Reads an [`Index`], and caches the last block read.
pub(super) struct Cursor<'a> {
    index: &'a Index,
    block: Block,
    /// The range of entries in `block`.
    cached_range: Range<u64>,
}

impl Index {
    pub(super) fn open(dir: &Path, salt: [u8; 16]) -> Result<Self, LogError> {
        let path = dir.join(INDEX_FILE);
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .map_err(disk::with_path_context(&path))?;
        let state = State {
            size: 0,
            last_block: Block::EMPTY,
            upper: vec![Vec::new(); (u32::BITS - block::LEVELS) as usize],
        };
        Ok(Self {
            file,
            path,
            salt,
            state: RwLock::new(state),
        })
    }

    /// Loads valid blocks from the file, excluding entries from index `limit` on and the last
    /// `excluded_tail` entries. The caller replays the rest from the journal.
    pub(super) fn load(&self, limit: u64, excluded_tail: u64) -> Result<IndexLoadResult, LogError> {
        let stored_blocks = self
            .file
            .metadata()
            .map_err(disk::with_path_context(&self.path))?
            .len()
            / block::BYTES as u64;
        let blocks_to_load = (limit / block::ENTRIES)
            .min(stored_blocks.saturating_sub(excluded_tail / block::ENTRIES));
        let mut reader = BufReader::with_capacity(1 << 20, &self.file);
        let (mut state, mut roots) = (self.state.write(), Frontier::default());
        let mut loaded = IndexLoadResult {
            resume_offset: None,
            min_size: 0,
        };
        // A block is loaded only after the next one is validated, because the next one has the
        // offset at which the replay starts.
        let (mut previous_root, mut block) = (Hash::default(), Block::EMPTY);
        for number in 0..stored_blocks {
            reader
                .read_exact(&mut block.0)
                .map_err(disk::with_path_context(&self.path))?;
            if !block.has_valid_checksum(&self.salt, number) {
                tracing::warn!(file = %self.path.display(), block = number, "the index is corrupt or incomplete; rebuilding it from the journal");
                break;
            }
            loaded.min_size = (number + 1) * block::ENTRIES;
            if (1..=blocks_to_load).contains(&number) {
                roots.push(previous_root, |node, hash| {
                    state.push_upper(node.level, hash)
                });
                state.size += block::ENTRIES;
                loaded.resume_offset = Some(block.slot(0).offset);
            }
            previous_root = block.node(Node {
                level: block::LEVELS,
                index: number,
            });
        }
        Ok(loaded)
    }

    pub(super) fn size(&self) -> u64 {
        self.state.read().size
    }

    /// Adds a durable batch, whose records are at `offsets`.
    pub(super) fn append(&self, batch: &Batch, offsets: &[u64]) -> Result<(), LogError> {
        let mut block = self.state.read().last_block.clone();
        let full_blocks = fill_blocks(&mut block, batch, offsets, &self.salt);
        self.file
            .write_all_at(
                &full_blocks,
                batch.start / block::ENTRIES * block::BYTES as u64,
            )
            .map_err(disk::with_path_context(&self.path))?;

        let mut state = self.state.write();
        state.last_block = block;
        state.size = batch.frontier.size();
        for index in batch.start..state.size {
            for (node, hash) in batch
                .nodes_completed_by(index)
                .filter(|(node, _)| node.level >= block::LEVELS)
            {
                state.push_upper(node.level - block::LEVELS, hash);
            }
        }
        Ok(())
    }

    pub(super) fn cursor(&self) -> Cursor<'_> {
        Cursor {
            index: self,
            block: Block::EMPTY,
            cached_range: 0..0,
        }
    }
}

impl Cursor<'_> {
    pub(super) fn slot(&mut self, index: u64) -> Result<Slot, LogError> {
        Ok(self.load_block(index)?.slot(index))
    }

    pub(super) fn nodes(
        &mut self,
        nodes: impl Iterator<Item = Node>,
    ) -> Result<Vec<Hash>, LogError> {
        // A receipt adds the rest of its path to the same vector.
        let (mut hashes, mut nodes) = (Vec::with_capacity(32), nodes.peekable());
        while nodes.peek().is_some() {
            while let Some(node) = nodes.next_if(|node| node.level < block::LEVELS) {
                hashes.push(self.load_block(node.last_leaf())?.node(node));
            }
            let state = self.index.state.read();
            while let Some(node) = nodes.next_if(|node| node.level >= block::LEVELS) {
                let level = state.upper.get((node.level - block::LEVELS) as usize);
                let hash = level.and_then(|level| level.get(node.index as usize));
                hashes.push(*hash.ok_or(LogError::CorruptEntry(node.index << node.level))?);
            }
        }
        Ok(hashes)
    }

    fn load_block(&mut self, index: u64) -> Result<&Block, LogError> {
        if self.cached_range.contains(&index) {
            return Ok(&self.block);
        }
        let (
            Index {
                file, path, salt, ..
            },
            state,
        ) = (self.index, self.index.state.read());
        let (number, size) = (index / block::ENTRIES, state.size);
        self.cached_range = 0..0;
        if index >= size {
            return Err(LogError::CorruptEntry(index));
        } else if number == size / block::ENTRIES {
            self.block.0.copy_from_slice(&state.last_block.0);
        } else {
            drop(state);
            (file.read_exact_at(&mut self.block.0, number * block::BYTES as u64))
                .map_err(disk::with_path_context(path))?;
            if !self.block.has_valid_checksum(salt, number) {
                return Err(Corruption::Checksum.with_path(path));
            }
        }
        self.cached_range = number * block::ENTRIES..size.min((number + 1) * block::ENTRIES);
        Ok(&self.block)
    }
}

impl State {
    fn push_upper(&mut self, level_above_blocks: u32, hash: Hash) {
        if let Some(level) = self.upper.get_mut(level_above_blocks as usize) {
            level.push(hash);
        }
    }
}

/// Appends `batch` to `block`, and returns the bytes of each block that was completed.
pub(super) fn fill_blocks(
    block: &mut Block,
    batch: &Batch,
    offsets: &[u64],
    salt: &[u8; 16],
) -> Vec<u8> {
    let mut full_blocks = Vec::new();
    for ((statement, &offset), index) in batch.statements.iter().zip(offsets).zip(batch.start..) {
        let id = statement.id();
        block.set_slot(index, Slot { id, offset });
        for (node, hash) in batch.nodes_completed_by(index).take(block::LEVELS as usize) {
            block.set_node(node, hash);
        }
        if (index + 1).is_multiple_of(block::ENTRIES) {
            block.write_checksum(salt, index / block::ENTRIES);
            full_blocks.extend_from_slice(&block.0);
        }
    }
    full_blocks
}
