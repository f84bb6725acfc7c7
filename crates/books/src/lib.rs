//! This crate streams Cedulon books (COSE, hex or presented JSON), extracts and bank exports.
//!
//! ```no_run
//! use cedulon_books::{self as books, Reader};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! for path in books::list_files("books".as_ref())? {
//!     for entry in Reader::open(&path)? {
//!         let entry = entry?;
//!         match entry.decode() {
//!             Ok(presented) => println!("{}: {:?}", entry.location, presented.object),
//!             Err(error) => println!("{}: {error}", entry.location),
//!         }
//!     }
//! }
//! # Ok(())
//! # }
//! ```

pub mod bounded;
pub mod export;
mod extract;
mod settlement;
pub mod spool;
pub use extract::{Extract, ExtractError, ExtractScope, MAX_CLOCK_SKEW_MS, SignedExtract};
pub use settlement::{Settlement, ShapeError};
mod entry;
#[cfg(feature = "os")]
mod files;
mod json;
mod presented;
mod sequence;
#[cfg(feature = "os")]
mod single;
#[cfg(test)]
mod tests;

use std::{
    io::{self, Read},
    sync::Arc,
};

use cedulon_core::format::Lookahead;
pub use entry::{BooksEntry, EntryError, FilePosition, ObjectLocation};
#[cfg(feature = "os")]
pub use files::list_files;
#[cfg(feature = "os")]
pub use files::list_input_files;
use json::JsonBooks;
use sequence::{Sequence, SequenceEncoding};
#[cfg(feature = "os")]
pub use single::{SingleObjectError, read_countersignature, read_manifest, read_receipt};

use crate::bounded::BoundedReader;

/// The maximum size of a file of books. Files are streamed, so memory use depends only on their
/// objects.
pub const MAX_FILE_BYTES: u64 = 64 << 30;
/// The number of leading bytes that are inspected to detect a file's format.
const HEAD_BYTES: usize = 1 << 20;

/// An error that prevents reading an entire file as books.
#[derive(Debug, thiserror::Error)]
pub enum BooksError {
    /// The file cannot be read, or is too large.
    #[error("{0}: {1}")]
    Io(Arc<str>, #[source] io::Error),
    /// The file is in none of the formats of books.
    #[error(
        "{0}: not Cedulon books: no receipt, checkpoint or manifest as COSE, as hex, or as presented JSON with nothing before it"
    )]
    NotBooks(Arc<str>),
}

/// An iterator over the entries of one file, in order. An empty file has none.
pub struct Reader<'a> {
    file: Arc<str>,
    format: FormatReader<'a>,
}

enum FormatReader<'a> {
    Sequence(Sequence<'a>),
    Json(JsonBooks<'a>),
    Ended,
}

impl<'a> Reader<'a> {
    /// Returns a reader for the file at `path`.
    ///
    /// # Errors
    ///
    /// Returns [`BooksError::Io`] if the file cannot be read, and [`BooksError::NotBooks`] if its
    /// format is not recognized.
    #[cfg(feature = "os")]
    pub fn open(path: &std::path::Path) -> Result<Self, BooksError> {
        let name = path.to_string_lossy();
        let file = crate::bounded::open(path, MAX_FILE_BYTES);
        Self::new(
            &name,
            file.map_err(|error| BooksError::Io(name.as_ref().into(), error))?,
        )
    }

    /// Returns a reader for `bytes`. Locations and errors refer to the input as `name`.
    ///
    /// # Errors
    ///
    /// Returns [`BooksError::Io`] if `bytes` cannot be read, and [`BooksError::NotBooks`] if their
    /// format is not recognized.
    pub fn new(name: &str, bytes: impl Read + Send + 'a) -> Result<Self, BooksError> {
        let mut input = Lookahead::with_bom_detection(BoundedReader::new(bytes, MAX_FILE_BYTES));
        let head = input
            .peek(HEAD_BYTES)
            .map_err(|error| BooksError::Io(name.into(), error))?;
        let format = if head.len() < HEAD_BYTES && head.trim_ascii().is_empty() {
            FormatReader::Ended
        } else if let Some(encoding) = SequenceEncoding::detect(head) {
            FormatReader::Sequence(Sequence::new(input, encoding))
        } else if JsonBooks::recognizes(head) {
            FormatReader::Json(JsonBooks::new(input))
        } else {
            return Err(BooksError::NotBooks(name.into()));
        };
        let file = name.into();
        Ok(Self { file, format })
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<BooksEntry, BooksError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = match &mut self.format {
            FormatReader::Sequence(sequence) => sequence.next_entry(),
            FormatReader::Json(books) => books.next_entry(),
            FormatReader::Ended => Ok(None),
        };
        let to_entry = |(position, content)| {
            let file = Arc::clone(&self.file);
            let location = ObjectLocation { file, position };
            BooksEntry { location, content }
        };
        if !matches!(next, Ok(Some(_))) {
            self.format = FormatReader::Ended;
        }
        let to_error = |error| BooksError::Io(Arc::clone(&self.file), error);
        Some(next.transpose()?.map(to_entry).map_err(to_error))
    }
}
