//! Versioned JSON files in which a program persists its own state.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use cedulon_core::format::json::{VersionedError, parse_versioned};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    disk,
    disk::{Access, DiskError},
};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 30;

/// An error in reading or writing a persisted record.
#[derive(Debug, thiserror::Error)]
pub enum StoredError {
    /// The file cannot be read or written.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The file is corrupt, or a newer release wrote it.
    #[error("{}: {source}", path.display())]
    Format {
        /// The path of the file.
        path: PathBuf,
        /// The parse or serialization error.
        source: VersionedError,
    },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

/// Returns the record at `path`, or `None` if the file is missing.
pub fn read_record<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, StoredError> {
    read_versioned(path, VERSION, MAX_BYTES)
}

/// Returns the record at `path`, if there is one. Rejects a version above `newest_version`.
pub fn read_versioned<T: DeserializeOwned>(
    path: &Path,
    newest_version: u32,
    max_bytes: u64,
) -> Result<Option<T>, StoredError> {
    let text = match disk::read_text(path, max_bytes) {
        Err(error) if error.cause.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    let stored: Versioned<T> =
        parse_versioned(&text, newest_version).map_err(to_format_error(path))?;
    Ok(Some(stored.record))
}

/// Writes `record` to `path` atomically.
pub fn write_record(path: &Path, record: &impl Serialize) -> Result<(), StoredError> {
    write_versioned(path, VERSION, record)
}

/// Atomically replaces the file at `path` with `record` as JSON, tagged with `version`.
///
/// # Errors
///
/// Returns a [`StoredError`] if serialization or the write fails.
pub fn write_versioned(
    path: &Path,
    version: u32,
    record: &impl Serialize,
) -> Result<(), StoredError> {
    let json = serde_json::to_vec(&Versioned { version, record })
        .map_err(|error| to_format_error(path)(error.into()))?;
    Ok(disk::replace(path, &json, Access::Private)?)
}

fn to_format_error(path: &Path) -> impl Fn(VersionedError) -> StoredError {
    |source| StoredError::Format {
        path: path.into(),
        source,
    }
}
