//! Reads subjects from files and directories on disk.

use std::{
    borrow::Cow,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use cedulon_books::{BooksError, Reader};
use cedulon_core::format::Hash;
use cedulon_storage::{disk, disk::DiskError};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::{Source, Subject, SubjectError, merge_unique, read_subjects};

/// Returns the subjects in `paths`, which are files or directories, in order and without
/// duplicates.
///
/// # Errors
///
/// Returns a [`SubjectError`] if a file is unreadable or empty, or contains a corrupt object.
pub fn read_all(paths: &[impl AsRef<Path>]) -> Result<Vec<Subject>, SubjectError> {
    let files = cedulon_books::list_input_files(paths)?;
    let by_file: Vec<_> = files
        .par_iter()
        .map(|file| read_subjects(&file.as_path()))
        .collect();
    Ok(merge_unique(by_file.into_iter().collect::<Result<_, _>>()?))
}

/// Returns the SHA-256 of the file at `path`, which is streamed and may have any size.
///
/// # Errors
///
/// Returns a [`DiskError`] if the file cannot be read.
pub fn hash_file(path: &Path) -> Result<Hash, DiskError> {
    let mut reader = BufReader::with_capacity(
        256 << 10,
        File::open(path).map_err(disk::with_path_context(path))?,
    );
    let mut hasher = Sha256::new();
    while let chunk @ [_, ..] = reader.fill_buf().map_err(disk::with_path_context(path))? {
        hasher.update(chunk);
        let chunk_len = chunk.len();
        reader.consume(chunk_len);
    }
    Ok(Hash(hasher.finalize().into()))
}

impl Source for &Path {
    fn name(&self) -> &Path {
        self
    }

    fn size(&self) -> Result<u64, SubjectError> {
        match self.metadata().map_err(disk::with_path_context(self))? {
            metadata if metadata.is_file() => Ok(metadata.len()),
            _ => Err(SubjectError::NotAFile(self.into())),
        }
    }

    fn open_books(&self) -> Result<Reader<'_>, BooksError> {
        Reader::open(self)
    }

    fn read_prefix(&self, len: u64) -> Result<Cow<'_, [u8]>, SubjectError> {
        let (file, mut prefix) = (
            File::open(self).map_err(disk::with_path_context(self))?,
            Vec::new(),
        );
        (file.take(len).read_to_end(&mut prefix)).map_err(disk::with_path_context(self))?;
        Ok(prefix.into())
    }

    fn read_contents(&self, limit: u64) -> Result<Cow<'_, [u8]>, SubjectError> {
        Ok(disk::read(self, limit)?.into())
    }

    fn compute_digest(&self) -> Result<Hash, SubjectError> {
        Ok(hash_file(self)?)
    }

    fn list_subjects(&self) -> Result<Vec<Subject>, SubjectError> {
        read_all(&[self])
    }
}
