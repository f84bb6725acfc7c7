//! Reads any number of files and directories in bounded memory, parsing on all cores.

use std::{fmt, fs::File, path::PathBuf, sync::Arc};

use cedulon_core::parallel;
use cedulon_storage::disk;
use serde::Serialize;

use super::FileError;
use crate::artifacts::{
    Message,
    input::{Part, Parts},
};

/// Parts are parsed in batches, which end at either limit.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_PARTS: usize = 2048;

/// The location of an artifact in the input.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FilePosition {
    /// The file's path, as it was given.
    pub file: Arc<str>,
    /// The line on which its message starts.
    pub line: u64,
}

impl fmt::Display for FilePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Runs `map` on each message in parallel, and passes the results to `on_result` in input order.
/// Calls `progress` with the processed and total byte counts.
pub(super) fn scan_messages<T: Send>(
    files: &[PathBuf],
    mut progress: impl FnMut(u64, u64),
    map: impl Fn(Message) -> Vec<T> + Send + Sync,
    mut on_result: impl FnMut(&FilePosition, T) -> Result<(), FileError>,
) -> Result<(), FileError> {
    let total_bytes = files
        .iter()
        .filter_map(|file| file.metadata().ok())
        .map(|file| file.len())
        .sum();
    let mut process_batch = |batch: Vec<(Arc<str>, Part)>| {
        let results = parallel::map_chunks(&batch, 1, |chunk| chunk[0].1.parse().map(&map));
        for ((file, part), results) in batch.into_iter().zip(results) {
            let results = results.map_err(|cause| FileError::invalid((*file).as_ref(), cause))?;
            let position = FilePosition {
                file,
                line: part.fragment.line,
            };
            results
                .into_iter()
                .try_for_each(|result| on_result(&position, result))?;
        }
        Ok::<_, FileError>(())
    };
    let (mut batch, mut batch_bytes, mut processed_bytes) = (Vec::new(), 0, 0);
    for path in files {
        let name = Arc::<str>::from(path.display().to_string());
        let file = File::open(path).map_err(disk::with_path_context(path))?;
        for part in Parts::new(file).map_err(|cause| FileError::invalid(path, cause))? {
            let part = part.map_err(|cause| FileError::invalid(path, cause))?;
            batch_bytes += part.fragment.text.len();
            batch.push((name.clone(), part));
            if batch_bytes >= BATCH_BYTES || batch.len() >= BATCH_PARTS {
                process_batch(std::mem::take(&mut batch))?;
                processed_bytes += std::mem::take(&mut batch_bytes) as u64;
                progress(processed_bytes, total_bytes);
            }
        }
    }
    process_batch(batch)
}
