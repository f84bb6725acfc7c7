//! A segment: the lookup records of consecutive entries, in an immutable file.
//!
//! The file is named `START-END`. It contains a run for each [`Column`], a run of epochs, and a
//! trailer page with the runs' sizes and the root of the log's first `END` entries.

use std::{
    fs, io,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use cedulon_core::format::Hash;
use cedulon_storage::{
    disk::{self, Access},
    run::{Records, Run, RunFile, RunSize, RunWriter, merge_runs},
};
use rayon::prelude::*;

use super::record::{Column, EpochRecord};
use crate::{
    embedded::layout::LAYOUT_FILE,
    error::{Corruption, LogError, TreeId},
};

const LAYOUT_VERSION: u8 = 2;
/// Two words for the size of each of the four runs, and four for the root.
const TRAILER_WORDS: u64 = 12;

pub(super) struct Segment {
    pub entries: Range<u64>,
    /// The root of the tree that ends with `entries`.
    pub root: Hash,
    pub path: PathBuf,
    /// Indexed by [`Column`].
    pub columns: [Run<1>; 3],
    pub epochs: Run<6>,
}

/// Sorted records, to be written as a segment.
pub(super) struct SegmentContents<'a> {
    pub entries: Range<u64>,
    /// The root of the tree that ends with `entries`.
    pub root: Hash,
    pub columns: [Records<'a, 1>; 3],
    pub epochs: Records<'a, 6>,
}

/// The directory of one log's segments.
#[derive(Clone)]
pub(super) struct SegmentDirectory {
    pub dir: PathBuf,
    pub salt: [u8; 16],
}

/// The result of [`SegmentDirectory::load_all`].
#[derive(Default)]
pub(super) struct LoadedSegments {
    /// The segments, which cover the log contiguously from entry 0.
    pub segments: Vec<Arc<Segment>>,
    /// All other files in the directory.
    pub unused: Vec<PathBuf>,
    /// The error in the first segment that failed to load, if any.
    pub load_error: Option<LogError>,
}

impl Segment {
    /// Returns the tree that ends with this segment's entries.
    pub(super) fn tree(&self) -> TreeId {
        let (size, root) = (self.entries.end, self.root);
        TreeId { size, root }
    }
}

impl<'a> SegmentContents<'a> {
    /// Merges the records of consecutive `segments`, and retains only the first entry of each
    /// epoch.
    pub(super) fn from_segments(segments: &'a [Arc<Segment>]) -> Self {
        let column =
            |index: usize| merge_runs(segments.iter().map(|segment| &segment.columns[index]));
        let epochs = merge_runs(segments.iter().map(|segment| &segment.epochs));
        let mut last = None;
        let is_first = move |record: &Result<EpochRecord, _>| match record {
            Ok([key @ .., _]) => last.replace(*key) != Some(*key),
            Err(_) => true,
        };
        let end = segments.last().map_or(0, |last| last.entries.end);
        Self {
            entries: segments.first().map_or(0, |first| first.entries.start)..end,
            root: segments.last().map_or_else(Hash::default, |last| last.root),
            columns: [0, 1, 2].map(column),
            epochs: Box::new(epochs.filter(is_first)),
        }
    }
}

impl SegmentDirectory {
    /// Writes a segment and returns it, or returns `None` if `is_cancelled` becomes true.
    pub(super) fn write(
        &self,
        contents: SegmentContents<'_>,
        sync: bool,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Option<Segment>, LogError> {
        let Range { start, end } = contents.entries;
        let path = self.dir.join(format!("{start}-{end}"));
        let (file, staged) = disk::create_temp_file(&path, Access::Shared)?.into_parts();
        let mut writer = RunWriter::new(&file, &path, &self.build_checksum_context(start..end));
        let mut sizes = Vec::new();
        for records in contents.columns {
            sizes.push(writer.write_run(records.take_while(|_| !is_cancelled()))?);
        }
        sizes.push(writer.write_run(contents.epochs.take_while(|_| !is_cancelled()))?);
        if is_cancelled() {
            return Ok(None);
        }
        let size_words = sizes
            .iter()
            .flat_map(|size| [size.records, size.distinct_tags]);
        let root_words = contents
            .root
            .0
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes);
        writer.write_run(size_words.chain(root_words).map(|word| Ok([word])))?;
        if sync {
            file.sync_data().map_err(disk::with_path_context(&path))?;
        }
        staged
            .persist(&path)
            .map_err(|error| disk::with_path_context(&path)(error.error))?;
        self.load(&path, start..end).map(Some)
    }

    /// Loads the fewest segments that cover the longest prefix of the log. Modifies no file.
    pub(super) fn load_all(&self) -> Result<LoadedSegments, LogError> {
        let listing =
            fs::read_dir(&self.dir).and_then(|files| files.map(|file| Ok(file?.path())).collect());
        let paths: Vec<PathBuf> =
            listing.map_err(|error: io::Error| disk::with_path_context(&self.dir)(error))?;
        let mut candidates = Vec::from_iter(
            paths
                .iter()
                .filter_map(|path| Some((parse_entry_range(path)?, path))),
        );
        // A crash after a merge leaves its inputs behind. They sort after the merged segment.
        candidates.sort_by_key(|(entries, _)| (entries.start, u64::MAX - entries.end));
        let mut covered = 0;
        candidates.retain(|(entries, _)| {
            let is_next = entries.start == covered;
            covered = if is_next { entries.end } else { covered };
            is_next
        });

        let mut loaded = LoadedSegments::default();
        let load = |(entries, path): (Range<u64>, &PathBuf)| self.load(path, entries);
        for segment in candidates.into_par_iter().map(load).collect::<Vec<_>>() {
            match segment {
                Ok(segment) if loaded.load_error.is_none() => {
                    loaded.segments.push(Arc::new(segment))
                }
                Ok(_) => {}
                Err(error) => _ = loaded.load_error.get_or_insert(error),
            }
        }
        let is_unused = |path: &PathBuf| {
            !path.ends_with(LAYOUT_FILE)
                && loaded.segments.iter().all(|segment| segment.path != *path)
        };
        loaded.unused = paths.into_iter().filter(is_unused).collect();
        Ok(loaded)
    }

    fn load(&self, path: &Path, entries: Range<u64>) -> Result<Segment, LogError> {
        let file = RunFile::open(path, &self.build_checksum_context(entries.clone()))?;
        let corruption_error = || Corruption::Checksum.with_path(path);
        let trailer_offset = (file.byte_size())
            .checked_sub(Run::<1>::byte_size(TRAILER_WORDS))
            .ok_or_else(corruption_error)?;
        let trailer = file.read_records::<1>(trailer_offset, TRAILER_WORDS)?;
        let (sizes, root_words) = trailer.as_flattened().split_at(8);
        let root_bytes = root_words.iter().flat_map(|word| word.to_le_bytes());
        let root = Hash::from_slice(&Vec::from_iter(root_bytes)).ok_or_else(corruption_error)?;
        let size = |run_index: usize| RunSize {
            records: sizes[2 * run_index],
            distinct_tags: sizes[2 * run_index + 1],
        };
        // Each entry has one record in each column.
        let column_bytes = Run::<1>::byte_size(entries.end - entries.start);
        // The subject column has no filter: only searches use it, and it would be as large as the
        // id filter.
        let column = |column: Column| {
            Run::load(
                &file,
                column as u64 * column_bytes,
                size(column as usize),
                column != Column::Subject,
            )
        };
        Ok(Segment {
            columns: [
                column(Column::Id)?,
                column(Column::Subject)?,
                column(Column::Issuer)?,
            ],
            epochs: Run::load(&file, 3 * column_bytes, size(3), true)?,
            path: path.into(),
            entries,
            root,
        })
    }

    /// Returns the context under which a page of another log, layout or segment fails validation.
    fn build_checksum_context(&self, entries: Range<u64>) -> Vec<u8> {
        let bounds = [entries.start, entries.end].map(u64::to_le_bytes);
        [&[LAYOUT_VERSION][..], &self.salt, bounds.as_flattened()].concat()
    }
}

fn parse_entry_range(path: &Path) -> Option<Range<u64>> {
    let (start, end) = path.file_name()?.to_str()?.split_once('-')?;
    let [start, end] = [start, end].map(|bound| bound.parse::<u32>().ok().map(u64::from));
    Some(start?..end?).filter(|entries| !entries.is_empty())
}
