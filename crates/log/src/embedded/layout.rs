//! The file names of a data directory, and the journal's record format.

use std::{fs, io::ErrorKind, path::Path};

use cedulon_core::format::merkle::Frontier;
use cedulon_storage::{disk, disk::Access, journal::JournalFormat};

use crate::{
    error::LogError,
    store::{Entry, status::StoreStatus},
};

pub(crate) const JOURNAL_FILE: &str = "journal";
pub(super) const INDEX_FILE: &str = "index";
pub(super) const KEYS_DIRECTORY: &str = "marks";
pub(super) const LOOKUP_DIRECTORY: &str = "lookup";
/// A file in [`LOOKUP_DIRECTORY`] that contains [`LAYOUT_VERSION`]. Layouts 1 and 2 had none.
pub(super) const LAYOUT_FILE: &str = "layout";
const LAYOUT_VERSION: &str = "3\n";
pub(super) const HEAD_FILE: &str = "head";
/// The files that startup can rebuild from the journal.
pub(crate) const DERIVED_FILES: [&str; 4] =
    [INDEX_FILE, LOOKUP_DIRECTORY, KEYS_DIRECTORY, HEAD_FILE];
/// Exists only in a directory whose status is not live.
const STATUS_FILE: &str = "standing";

/// A record is the time of registration, as 8 little-endian bytes, and then the statement.
pub(crate) const FORMAT: JournalFormat = JournalFormat {
    magic: *b"CEDWLOG\n",
    version: 1,
};

/// Decodes a journal record. A record that is too short yields an empty statement.
pub(super) fn decode_entry(record: &[u8]) -> Entry {
    let (time, statement) = record.split_first_chunk().unwrap_or((&[0; 8], &[]));
    Entry {
        statement: statement.to_vec(),
        registered_ms: u64::from_le_bytes(*time),
    }
}

/// Encodes a tree's size and root, as stored in a journal seal and in the head file.
pub(super) fn encode_tree_note(frontier: &Frontier) -> Vec<u8> {
    let (size, root) = (frontier.size().to_le_bytes(), frontier.to_tree().root());
    [&size[..], &root.0].concat()
}

/// Returns whether the indexes have this release's layout. Startup rebuilds any others.
pub(super) fn has_current_layout(dir: &Path) -> bool {
    disk::read_text(&dir.join(LOOKUP_DIRECTORY).join(LAYOUT_FILE), 1024)
        .is_ok_and(|version| version == LAYOUT_VERSION)
}

/// Replaces the indexes with empty ones of the current layout.
pub(super) fn reset_indexes(dir: &Path) -> Result<(), LogError> {
    remove_indexes(dir)?;
    let lookup_directory = dir.join(LOOKUP_DIRECTORY);
    disk::create_dir(&lookup_directory)?;
    let path = lookup_directory.join(LAYOUT_FILE);
    Ok(disk::replace(
        &path,
        LAYOUT_VERSION.as_bytes(),
        Access::Shared,
    )?)
}

/// Removes the derived files except the head file, so that the next startup rebuilds them.
pub(super) fn remove_indexes(dir: &Path) -> Result<(), LogError> {
    for (name, removed) in [
        (
            LOOKUP_DIRECTORY,
            fs::remove_dir_all(dir.join(LOOKUP_DIRECTORY)),
        ),
        (KEYS_DIRECTORY, fs::remove_dir_all(dir.join(KEYS_DIRECTORY))),
        (INDEX_FILE, fs::remove_file(dir.join(INDEX_FILE))),
    ] {
        match removed {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.map_err(disk::with_path_context(&dir.join(name)))?,
        }
    }
    Ok(())
}

pub(crate) fn read_status(dir: &Path) -> Result<StoreStatus, LogError> {
    match disk::read_text(&dir.join(STATUS_FILE), 1024) {
        Err(error) if error.cause.kind() == ErrorKind::NotFound => Ok(StoreStatus::Live),
        read => Ok(read?.parse()?),
    }
}

pub(crate) fn write_status(dir: &Path, status: StoreStatus) -> Result<(), LogError> {
    let path = dir.join(STATUS_FILE);
    if status == StoreStatus::Live {
        fs::remove_file(&path).map_err(disk::with_path_context(&path))?;
        return Ok(disk::sync_dir(dir)?);
    }
    Ok(disk::replace(
        &path,
        format!("{status}\n").as_bytes(),
        Access::Shared,
    )?)
}
