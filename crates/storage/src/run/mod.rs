//! Runs: immutable sequences of sorted, fixed-width records.
//!
//! A file contains one or more runs. A run is a sequence of pages, each of up to 96 records and a
//! CRC-32. Each page's first record is in memory, so a point lookup reads one page.

mod filter;

use std::{
    fs::File,
    io::{BufWriter, Write},
    ops::RangeInclusive,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;

use self::filter::BloomFilter;
use crate::disk::{self, DiskError};

/// `N` words, sorted lexicographically. The first 32 bits are the record's tag.
pub type Record<const N: usize> = [u64; N];

/// A fallible iterator over sorted records.
pub type Records<'a, const N: usize> = Box<dyn Iterator<Item = Result<Record<N>, RunError>> + 'a>;

const PAGE_RECORDS: u64 = 96;
const CHECKSUM_BYTES: u64 = 4;
/// The number of pages per read in a full scan.
const READ_AHEAD_PAGES: u64 = 64;

/// An error in reading or writing a run.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The file cannot be read or written.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The file at this path has a wrong checksum or length.
    #[error("{} is corrupt", .0.display())]
    Corrupt(PathBuf),
}

/// The size of a run.
#[derive(Clone, Copy, Default)]
pub struct RunSize {
    /// The number of records.
    pub records: u64,
    /// The number of distinct tags, which determines the size of the Bloom filter.
    pub distinct_tags: u64,
}

/// Appends runs to a new file.
pub struct RunWriter<'a> {
    output: BufWriter<&'a File>,
    path: &'a Path,
    seed: u32,
    offset: u64,
}

/// A file of runs, open for reading.
pub struct RunFile {
    file: File,
    path: PathBuf,
    seed: u32,
    byte_size: u64,
}

/// A run in a [`RunFile`].
pub struct Run<const N: usize> {
    file: Arc<RunFile>,
    offset: u64,
    record_count: u64,
    first_records: Vec<Record<N>>,
    filter: Option<BloomFilter>,
}

/// Returns the first 32 bits of `record`.
pub fn get_tag<const N: usize>(record: &Record<N>) -> u32 {
    (record[0] >> 32) as u32
}

/// Returns the records of all `runs`, in order, including duplicates.
pub fn merge_runs<'a, const N: usize>(runs: impl Iterator<Item = &'a Run<N>>) -> Records<'a, N> {
    // An error sorts first.
    Box::new((runs.map(Run::scan)).kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok()))
}

impl<'a> RunWriter<'a> {
    /// Returns a writer to the empty `file`, whose errors name `path`. `context` seeds each
    /// checksum, so that the pages fail validation under any other context.
    pub fn new(file: &'a File, path: &'a Path, context: &[u8]) -> Self {
        Self {
            output: BufWriter::with_capacity(256 << 10, file),
            path,
            seed: crc32fast::hash(context),
            offset: 0,
        }
    }

    /// Appends sorted `records` as a run, and returns its size. Does not sync the file.
    ///
    /// # Errors
    ///
    /// Returns the first error in `records`, or [`RunError::Disk`] if a write fails.
    pub fn write_run<const N: usize>(
        &mut self,
        records: impl IntoIterator<Item = Result<Record<N>, RunError>>,
    ) -> Result<RunSize, RunError> {
        let (mut size, mut page, mut last_tag) = (RunSize::default(), Vec::new(), None);
        for record in records {
            let record = record?;
            let tag = get_tag(&record);
            size.records += 1;
            size.distinct_tags += u64::from(last_tag.replace(tag) != Some(tag));
            page.extend(record.map(u64::to_le_bytes));
            if size.records.is_multiple_of(PAGE_RECORDS) {
                self.write_page(page.as_flattened())?;
                page.clear();
            }
        }
        if !page.is_empty() {
            self.write_page(page.as_flattened())?;
        }
        (self.output.flush()).map_err(disk::with_path_context(self.path))?;
        Ok(size)
    }

    fn write_page(&mut self, body: &[u8]) -> Result<(), DiskError> {
        let checksum = compute_checksum(self.seed, self.offset, body);
        self.offset += body.len() as u64 + CHECKSUM_BYTES;
        (self.output.write_all(body))
            .and_then(|()| self.output.write_all(&checksum))
            .map_err(disk::with_path_context(self.path))
    }
}

impl RunFile {
    /// Opens the file at `path`, which a [`RunWriter`] wrote with the same `context`.
    ///
    /// # Errors
    ///
    /// Returns [`RunError::Disk`] if the file cannot be opened.
    pub fn open(path: &Path, context: &[u8]) -> Result<Arc<Self>, RunError> {
        let file = File::open(path).map_err(disk::with_path_context(path))?;
        let metadata = file.metadata().map_err(disk::with_path_context(path))?;
        Ok(Arc::new(Self {
            file,
            path: path.into(),
            seed: crc32fast::hash(context),
            byte_size: metadata.len(),
        }))
    }

    /// Returns the length of the file.
    pub fn byte_size(&self) -> u64 {
        self.byte_size
    }

    /// Returns the `record_count` records at `offset`, which must be whole pages of one run.
    ///
    /// # Errors
    ///
    /// Returns a [`RunError`] if the read fails or a page is corrupt.
    pub fn read_records<const N: usize>(
        &self,
        offset: u64,
        record_count: u64,
    ) -> Result<Vec<Record<N>>, RunError> {
        let mut bytes = vec![0; Run::<N>::byte_size(record_count) as usize];
        (self.file.read_exact_at(&mut bytes, offset))
            .map_err(disk::with_path_context(&self.path))?;
        let mut records = Vec::with_capacity(record_count as usize);
        let page_bytes = Run::<N>::PAGE_BYTES as usize;
        for (page, offset) in bytes.chunks(page_bytes).zip((offset..).step_by(page_bytes)) {
            let (body, _) = (page.split_last_chunk::<4>())
                .filter(|(body, checksum)| **checksum == compute_checksum(self.seed, offset, body))
                .ok_or_else(|| RunError::Corrupt(self.path.clone()))?;
            let (encoded, _) = body.as_chunks::<8>().0.as_chunks::<N>();
            records.extend(encoded.iter().map(|words| words.map(u64::from_le_bytes)));
        }
        Ok(records)
    }
}

impl<const N: usize> Run<N> {
    const PAGE_BYTES: u64 = Self::byte_size(PAGE_RECORDS);

    /// Returns the size in bytes of a run of `record_count` records.
    pub const fn byte_size(record_count: u64) -> u64 {
        record_count * 8 * N as u64 + record_count.div_ceil(PAGE_RECORDS) * CHECKSUM_BYTES
    }

    /// Returns the run at `offset`, after reading and validating every page. If `has_filter` is
    /// true, also builds a Bloom filter of the tags.
    ///
    /// # Errors
    ///
    /// Returns a [`RunError`] if a read fails or a page is corrupt.
    pub fn load(
        file: &Arc<RunFile>,
        offset: u64,
        size: RunSize,
        has_filter: bool,
    ) -> Result<Self, RunError> {
        let page_count = size.records.div_ceil(PAGE_RECORDS);
        let mut run = Self {
            file: file.clone(),
            offset,
            record_count: size.records,
            first_records: Vec::with_capacity(page_count as usize),
            filter: has_filter.then(|| BloomFilter::with_capacity(size.distinct_tags)),
        };
        for page in (0..page_count).step_by(READ_AHEAD_PAGES as usize) {
            let records = run.read_pages(page, READ_AHEAD_PAGES)?;
            (run.first_records).extend(records.iter().step_by(PAGE_RECORDS as usize));
            if let Some(filter) = &mut run.filter {
                for record in &records {
                    filter.insert(get_tag(record));
                }
            }
        }
        Ok(run)
    }

    /// Returns the only run in `file`, from its saved [`Self::record_count`] and
    /// [`Self::first_records`]. Reads no page.
    ///
    /// # Errors
    ///
    /// Returns [`RunError::Corrupt`] if the length of `file` or of `first_records` does not match
    /// `record_count`.
    pub fn from_parts(
        file: Arc<RunFile>,
        record_count: u64,
        first_records: Vec<Record<N>>,
    ) -> Result<Self, RunError> {
        if first_records.len() as u64 != record_count.div_ceil(PAGE_RECORDS)
            || file.byte_size != Self::byte_size(record_count)
        {
            return Err(RunError::Corrupt(file.path.clone()));
        }
        Ok(Self {
            file,
            offset: 0,
            record_count,
            first_records,
            filter: None,
        })
    }

    /// Returns the number of records.
    pub fn record_count(&self) -> u64 {
        self.record_count
    }

    /// Returns the first record of each page.
    pub fn first_records(&self) -> &[Record<N>] {
        &self.first_records
    }

    /// Returns all records, in order. A failed read or a corrupt page yields an error.
    pub fn scan(&self) -> impl Iterator<Item = Result<Record<N>, RunError>> {
        (0..self.first_records.len() as u64)
            .step_by(READ_AHEAD_PAGES as usize)
            .map(|page| self.read_pages(page, READ_AHEAD_PAGES))
            .flatten_ok()
    }

    /// Returns the records in `range`, whose bounds must have the same tag. The iterator reads one
    /// page at a time, on demand. A failed read or a corrupt page yields an error.
    pub fn find_records(
        &self,
        range: &RangeInclusive<Record<N>>,
    ) -> impl DoubleEndedIterator<Item = Result<Record<N>, RunError>> {
        let count_pages = |bound| self.first_records.partition_point(|first| first <= bound) as u64;
        let pages = match &self.filter {
            Some(filter) if !filter.may_contain(get_tag(range.start())) => 0..0,
            _ => count_pages(range.start()).saturating_sub(1)..count_pages(range.end()),
        };
        let read_matches = move |page| {
            let mut records = self.read_pages(page, 1)?;
            records.truncate(records.partition_point(|record| record <= range.end()));
            records.drain(..records.partition_point(|record| record < range.start()));
            Ok(records)
        };
        pages.map(read_matches).flatten_ok()
    }

    fn read_pages(&self, first_page: u64, page_count: u64) -> Result<Vec<Record<N>>, RunError> {
        let remaining_records = self.record_count - first_page * PAGE_RECORDS;
        self.file.read_records(
            self.offset + first_page * Self::PAGE_BYTES,
            remaining_records.min(page_count * PAGE_RECORDS),
        )
    }
}

fn compute_checksum(seed: u32, offset: u64, body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed ^ offset as u32);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}
