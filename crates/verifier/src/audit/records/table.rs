//! Lists of records that may be larger than memory.

use std::{
    io::{self, Write},
    marker::PhantomData,
    ops::Range,
};

use cedulon_books::spool::Spool;
use parking_lot::Mutex;

use super::encoding::Record;

/// Records are read back in blocks of about this size.
const BLOCK_BYTES: u64 = 4096;

/// An append-only list. Reading is fastest in order, or near the record that was read last.
#[derive(Default)]
pub(in crate::audit) struct Table<T> {
    /// The length-prefixed records.
    spool: Spool,
    /// For each block, the index of its first record and its offset.
    blocks: Vec<(usize, u64)>,
    len: usize,
    encoded: Vec<u8>,
    last_read: Mutex<Block>,

    record: PhantomData<T>,
}

#[derive(Default)]
struct Block {
    first_index: usize,
    bytes: Vec<u8>,
    /// The offset of each record in `bytes`.
    offsets: Vec<usize>,
}

impl<T: Record> Table<T> {
    /// Returns a table that spills to a temporary file as it grows. The default table stays in
    /// memory.
    pub(in crate::audit) fn new_spilling() -> Self {
        Self {
            spool: Spool::new_spilling(),
            ..Self::default()
        }
    }

    pub(in crate::audit) fn len(&self) -> usize {
        self.len
    }

    pub(in crate::audit) fn push(&mut self, record: T) -> io::Result<()> {
        let offset = self.spool.len();
        if (self.blocks.last()).is_none_or(|(_, start)| offset - start >= BLOCK_BYTES) {
            self.blocks.push((self.len, offset));
        }
        self.len += 1;
        self.encoded.clear();
        self.encoded.extend([0; 4]);
        record.write(&mut self.encoded);
        let (len, bytes) = self.encoded.split_at_mut(4);
        len.copy_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.spool.write_all(&self.encoded)
    }

    pub(in crate::audit) fn get(&self, index: usize) -> io::Result<T> {
        self.read_record(index, &mut self.last_read.lock())
    }

    /// Returns the records in `range`, with their indexes.
    pub(in crate::audit) fn range(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = io::Result<(usize, T)>> {
        let mut block = Block::default();
        range.map(move |index| Ok((index, self.read_record(index, &mut block)?)))
    }

    pub(in crate::audit) fn iter(&self) -> impl Iterator<Item = io::Result<(usize, T)>> {
        self.range(0..self.len)
    }

    /// Returns a table with only the records in `ranges`, in that order.
    pub(in crate::audit) fn select(self, ranges: &[Range<usize>]) -> io::Result<Self> {
        if ranges.iter().cloned().flatten().eq(0..self.len) {
            return Ok(self);
        }
        let mut selected = Self::new_spilling();
        for entry in ranges.iter().flat_map(|range| self.range(range.clone())) {
            selected.push(entry?.1)?;
        }
        Ok(selected)
    }

    fn read_record(&self, index: usize, block: &mut Block) -> io::Result<T> {
        if !(block.first_index..block.first_index + block.offsets.len()).contains(&index) {
            self.load_block(index, block)?;
        }
        let start = block.offsets.get(index - block.first_index);
        let bytes = start.and_then(|start| block.bytes.get(*start..));
        T::read(&mut bytes.unwrap_or_default()).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// Reads into `block` the block that contains the record at `index`.
    fn load_block(&self, index: usize, block: &mut Block) -> io::Result<()> {
        let next = self.blocks.partition_point(|(first, _)| *first <= index);
        let (first, start) = self.blocks[..next].last().copied().unwrap_or_default();
        let end = self
            .blocks
            .get(next)
            .map_or(self.spool.len(), |next_block| next_block.1);
        block.first_index = first;
        block.offsets.clear();
        block.bytes.resize((end - start) as usize, 0);
        self.spool.read_at(start, &mut block.bytes)?;
        let mut offset = 0;
        while let Some(len) = block.bytes.get(offset..).and_then(<[u8]>::first_chunk) {
            block.offsets.push(offset + len.len());
            offset += len.len() + u32::from_le_bytes(*len) as usize;
        }
        Ok(())
    }
}

#[cfg(all(test, feature = "os"))]
mod tests {
    use super::*;

    /// Returns 3,000 strings, which together are large enough for a table to spill.
    fn generate_texts(rng: &mut fastrand::Rng) -> Vec<Box<str>> {
        (0..3000)
            .map(|index| format!("{index}{}", "x".repeat(rng.usize(..3) * rng.usize(..5000))))
            .map(Box::<str>::from)
            .collect()
    }

    #[test]
    fn records_can_be_read_in_any_order() {
        let mut rng = fastrand::Rng::with_seed(3);
        let texts = generate_texts(&mut rng);
        let mut table = Table::new_spilling();
        for (index, text) in texts.iter().enumerate() {
            table.push(text.clone()).unwrap();
            let recent_index = rng.usize(index.saturating_sub(2)..=index);
            assert!(table.get(recent_index).unwrap() == texts[recent_index]);
        }
        assert!(table.iter().map(|entry| entry.unwrap().1).eq(texts.clone()));
        assert!(
            (0..3000)
                .rev()
                .all(|index| table.get(index).unwrap() == texts[index])
        );
    }

    #[test]
    fn reading_from_a_lost_file_returns_an_error() {
        let mut table = Table::new_spilling();
        for text in generate_texts(&mut fastrand::Rng::with_seed(3)) {
            table.push(text).unwrap();
        }
        table.spool.truncate_file().unwrap();
        assert!(table.get(100).is_err());
        assert!(table.iter().any(|entry| entry.is_err()));
    }
}
