//! One entry of a file of books, and its location.

use std::{fmt, sync::Arc};

use cedulon_core::{
    format::json::{Fragment, JsonError},
    objects::{Object, Presented, PresentedError},
};

use super::presented;

/// An error in decoding one entry of a file of books. The following entries are still read.
#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    /// The JSON syntax is invalid.
    #[error(transparent)]
    Json(#[from] JsonError),
    /// The object is malformed.
    #[error(transparent)]
    Object(#[from] PresentedError),
}

/// The location of an object.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectLocation {
    /// The file name.
    pub file: Arc<str>,
    /// The position in that file.
    pub position: FilePosition,
}

/// A position in a file, in the unit that suits the file's format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FilePosition {
    /// The object's byte offset in a COSE file.
    Byte(u64),
    /// The object's first line in a JSON file, and its number among the file's objects.
    Line(u32, u32),
    /// The object's number in a hex file.
    Object(u32),
    /// The object was not read from a file.
    #[default]
    Unknown,
}

impl fmt::Display for ObjectLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = &self.file;
        match self.position {
            FilePosition::Byte(offset) => write!(f, "{file}, byte {offset}"),
            FilePosition::Line(line, number) => write!(f, "{file}, line {line}, object {number}"),
            FilePosition::Unknown => f.write_str(file),
            FilePosition::Object(number) => write!(f, "{file}, object {number}"),
        }
    }
}

/// The undecoded bytes of one object in a file. Splitting a file into entries is cheap, and any
/// thread can decode them.
pub struct BooksEntry {
    /// The entry's location.
    pub location: ObjectLocation,
    pub(super) content: Content,
}

pub(super) enum Content {
    Cose(Vec<u8>),
    Hex(Vec<u8>),
    Json(Fragment),
    InvalidJson(JsonError),
    /// Valid JSON in a layout that is not read, with the cause.
    Unsupported(String),
}

impl BooksEntry {
    /// Returns the decoded object, whose signature is not yet verified.
    ///
    /// # Errors
    ///
    /// Fails if the entry is malformed or in an unsupported format.
    pub fn decode(&self) -> Result<Presented, EntryError> {
        let decode_cose = |bytes: &[u8]| Ok(Object::decode_supported(bytes)?.into());
        let decoded: Result<_, PresentedError> = match &self.content {
            Content::Cose(bytes) => decode_cose(bytes),
            Content::Hex(digits) => const_hex::decode(digits)
                .map_err(Into::into)
                .and_then(|bytes| decode_cose(&bytes)),
            Content::Json(fragment) => Presented::from_json(&presented::parse_object(fragment)?),
            Content::Unsupported(cause) => Err(PresentedError::Unsupported(cause.clone())),
            Content::InvalidJson(error) => return Err(error.clone().into()),
        };
        Ok(decoded?)
    }
}
