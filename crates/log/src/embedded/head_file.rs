use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use cedulon_storage::{disk, disk::DiskError};

use super::layout::HEAD_FILE;
use crate::error::{Corruption, LogError};

/// Stores the last acknowledged tree outside the journal, to detect a truncated journal. The file
/// is never synced, because a stale value is harmless.
pub(super) struct HeadFile {
    file: File,
    path: PathBuf,
}

const NOTE_BYTES: usize = 40;

/// A tree's size and its complete note.
pub(super) type AcknowledgedTree = (u64, Vec<u8>);

impl HeadFile {
    pub(super) fn create(dir: &Path, note: &[u8]) -> Result<Self, DiskError> {
        let path = dir.join(HEAD_FILE);
        disk::replace(&path, &with_checksum(note), disk::Access::Shared)?;
        let file = File::options()
            .write(true)
            .open(&path)
            .map_err(disk::with_path_context(&path))?;
        Ok(Self { file, path })
    }

    /// Returns the tree in `dir`'s head file, or `None` if the file is absent or empty.
    pub(super) fn read(dir: &Path) -> Result<Option<AcknowledgedTree>, LogError> {
        let path = dir.join(HEAD_FILE);
        let bytes = match disk::read(&path, 1 << 20) {
            Err(error) if error.cause.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        let note = bytes
            .get(..NOTE_BYTES)
            .filter(|note| bytes == with_checksum(note));
        match note.and_then(|note| Some((u64::from_le_bytes(*note.first_chunk()?), note.to_vec())))
        {
            None if !bytes.is_empty() => Err(Corruption::Checksum.with_path(path)),
            head => Ok(head),
        }
    }

    pub(super) fn write(&self, note: &[u8]) -> Result<(), DiskError> {
        self.file
            .write_all_at(&with_checksum(note), 0)
            .map_err(disk::with_path_context(&self.path))
    }
}

fn with_checksum(note: &[u8]) -> Vec<u8> {
    [note, &crc32fast::hash(note).to_le_bytes()].concat()
}
