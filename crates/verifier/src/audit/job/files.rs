//! Reads files of books.

use std::{
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
};

use cedulon_books::{BooksEntry, BooksError, Reader, bounded};
use cedulon_core::objects::{Checkpoint, Object, Signed};

use super::error::JobError;

/// Returns the entries in `files`, which are paths with their sizes.
pub(super) fn read_entries(
    progress: Option<&(dyn Fn(u64, u64) + Send + Sync)>,
    files: Vec<(PathBuf, u64)>,
) -> impl Iterator<Item = Result<BooksEntry, BooksError>> + Send {
    let (total_bytes, mut previous_bytes) = (files.iter().map(|(_, size)| size).sum(), 0);
    files.into_iter().flat_map(move |(path, size)| {
        let mut bytes_read = previous_bytes;
        previous_bytes += size;
        let on_read = move |len| {
            bytes_read += len as u64;
            progress
                .iter()
                .for_each(|progress| progress(bytes_read, total_bytes));
        };
        let name = path.to_string_lossy();
        let bytes =
            open_buffered(&path, size).map_err(|error| BooksError::Io(name.as_ref().into(), error));
        let (reader, error) =
            match bytes.and_then(|bytes| Reader::new(&name, ProgressReader(bytes, on_read))) {
                Ok(reader) => (Some(reader), None),
                Err(error) => (None, Some(Err(error))),
            };
        reader.into_iter().flatten().chain(error)
    })
}

/// Opens a file of books. There may be a million small files, so one that still has its listed
/// `size` is read in one call.
fn open_buffered(path: &Path, size: u64) -> io::Result<impl Read + Send + use<>> {
    bounded::check_size(size, cedulon_books::MAX_FILE_BYTES)?;
    let mut file = std::fs::File::open(path)?;
    let mut head = vec![0; size.min(1 << 16) as usize + 1];
    let len = file.read(&mut head)?;
    let is_complete = len < head.len() && len as u64 == size;
    head.truncate(len);
    Ok(Cursor::new(head).chain(file.take(if is_complete { 0 } else { u64::MAX })))
}

/// A reader that reports the length of each read.
struct ProgressReader<R, F>(R, F);

impl<R: Read, F: FnMut(usize)> Read for ProgressReader<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|len| (self.1)(*len))
    }
}

pub(super) fn read_single_checkpoint(path: &Path) -> Result<Signed<Checkpoint>, JobError> {
    let entries: Vec<_> = Reader::open(path)?.take(2).collect::<Result<_, _>>()?;
    if let [entry] = &entries[..] {
        let presented = entry
            .decode()
            .map_err(|cause| JobError::After(entry.location.clone(), cause))?;
        if let Object::Checkpoint(signed) = presented.object {
            return Ok(signed);
        }
    }
    Err(JobError::NotOneCheckpoint(path.into()))
}
