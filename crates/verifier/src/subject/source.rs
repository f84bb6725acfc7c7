//! A user's file, on disk or in memory.

use std::{borrow::Cow, path::Path};

use cedulon_books::{BooksError, Reader};
use cedulon_core::format::Hash;

use super::{Subject, SubjectError, read_subjects};

/// A file that can be read more than once.
pub(crate) trait Source {
    /// Returns the name that is used in locations and error messages.
    fn name(&self) -> &Path;
    /// Returns the length in bytes. Fails for a pipe or a directory.
    fn size(&self) -> Result<u64, SubjectError>;
    fn open_books(&self) -> Result<Reader<'_>, BooksError>;
    /// Returns the first `len` bytes.
    fn read_prefix(&self, len: u64) -> Result<Cow<'_, [u8]>, SubjectError>;
    /// Returns the complete contents. At most `limit` bytes are read into memory.
    fn read_contents(&self, limit: u64) -> Result<Cow<'_, [u8]>, SubjectError>;
    fn compute_digest(&self) -> Result<Hash, SubjectError>;
    fn list_subjects(&self) -> Result<Vec<Subject>, SubjectError>;
}

/// A file in memory.
pub(crate) struct InMemoryFile<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
}

impl Source for InMemoryFile<'_> {
    fn name(&self) -> &Path {
        self.name.as_ref()
    }

    fn size(&self) -> Result<u64, SubjectError> {
        Ok(self.bytes.len() as u64)
    }

    fn open_books(&self) -> Result<Reader<'_>, BooksError> {
        Reader::new(self.name, self.bytes)
    }

    fn read_prefix(&self, len: u64) -> Result<Cow<'_, [u8]>, SubjectError> {
        Ok(self.bytes[..self.size()?.min(len) as usize].into())
    }

    fn read_contents(&self, _: u64) -> Result<Cow<'_, [u8]>, SubjectError> {
        Ok(self.bytes.into())
    }

    fn compute_digest(&self) -> Result<Hash, SubjectError> {
        Ok(Hash::of(self.bytes))
    }

    fn list_subjects(&self) -> Result<Vec<Subject>, SubjectError> {
        read_subjects(self)
    }
}
