//! The key files of a data directory, and checks on its other contents.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use cedulon_core::format::{SecretKey, Signer};
use cedulon_storage::{disk, disk::Access, pkcs11};
use zeroize::Zeroizing;

use super::{
    embedded::{DERIVED_FILES, JOURNAL_FILE, read_status},
    error::{LogDirectoryError, LogError},
    store::status::StoreStatus,
};

pub(super) const KEY_FILE: &str = "witness.key";
pub(super) const PUBLIC_KEY_FILE: &str = "witness.pub";
/// The key's file name until its log exists. Only a key with this name may start a log.
pub(super) const UNUSED_KEY_FILE: &str = "witness.key.unused";
/// A new key's file name until the succession to it is logged.
pub(super) const NEXT_KEY_FILE: &str = "witness.key.next";
const MAX_KEY_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct DataDirectory<'a>(pub &'a Path);

impl DataDirectory<'_> {
    pub(crate) fn path(self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(crate) fn contains(self, name: &str) -> Result<bool, LogError> {
        Ok(self
            .path(name)
            .try_exists()
            .map_err(disk::with_path_context(self.0))?)
    }

    pub(crate) fn error(self, source: LogDirectoryError) -> LogError {
        let path = self.0.into();
        LogError::Directory { path, source }
    }

    /// Fails if the directory contains a log or a backup, which it must not if the log is in a
    /// database.
    pub(crate) fn require_no_journal(self) -> Result<(), LogError> {
        let is_migration =
            |status| matches!(status, StoreStatus::Incoming(_) | StoreStatus::Moved(_));
        match self.contains(JOURNAL_FILE)? && !is_migration(read_status(self.0)?) {
            true => Err(self.error(LogDirectoryError::LogAndDatabase)),
            false => Ok(()),
        }
    }

    /// Fails if the directory, which has no log, contains a file that a new log would overwrite.
    pub(crate) fn require_no_foreign_files(self) -> Result<(), LogError> {
        for name in DERIVED_FILES {
            if self.contains(name)? {
                return Err(self.error(LogDirectoryError::ForeignFile(name)));
            }
        }
        Ok(())
    }

    pub(crate) fn read_key(self, name: &str) -> Result<Arc<dyn Signer>, LogError> {
        Ok(pkcs11::open_key_file(&self.path(name))?)
    }

    pub(crate) fn contains_token_uri(self, name: &str) -> Result<bool, LogError> {
        let text = Zeroizing::new(disk::read_text(&self.path(name), MAX_KEY_BYTES)?);
        Ok(pkcs11::is_uri(&text))
    }

    /// Reads the key in the file `name`, and generates it first if the file is missing.
    pub(crate) fn read_or_create_key(self, name: &str) -> Result<Arc<dyn Signer>, LogError> {
        if !self.contains(name)? {
            let pem = SecretKey::generate()?.to_pem();
            disk::create(&self.path(name), pem.as_bytes(), Access::Private)?;
        }
        self.read_key(name)
    }

    /// Renames the key file `name` to [`KEY_FILE`], replacing any existing key.
    pub(crate) fn promote_key(self, name: &str) -> Result<(), LogError> {
        fs::rename(self.path(name), self.path(KEY_FILE))
            .map_err(disk::with_path_context(self.0))?;
        Ok(disk::sync_dir(self.0)?)
    }

    /// Returns whether the file `name` contains exactly `text`.
    pub(crate) fn file_equals(self, name: &str, text: &str) -> bool {
        disk::read(&self.path(name), MAX_KEY_BYTES).is_ok_and(|bytes| bytes == text.as_bytes())
    }

    /// Writes a public key file. Skips the write if the file already contains `text`, so that a
    /// full disk does not prevent startup.
    pub(crate) fn write_public_key(self, name: &str, text: &str) -> Result<(), LogError> {
        if !self.file_equals(name, text) {
            disk::replace(&self.path(name), text.as_bytes(), Access::Shared)?;
        }
        Ok(())
    }
}
