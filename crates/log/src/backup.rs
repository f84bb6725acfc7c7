//! Backup and restore of a data directory. A backup contains only the journal, which is public.
//! Without the key, it cannot become a second live log.

use std::{fs, path::Path, sync::Arc};

use cedulon_core::format::Signer;
use cedulon_storage::{
    disk,
    disk::{Access, DirectoryLock},
    journal,
    journal::{Journal, JournalError},
    pkcs11,
};
use zeroize::Zeroizing;

use super::{
    directory::{DataDirectory, KEY_FILE, PUBLIC_KEY_FILE},
    embedded::{EmbeddedBackend, FORMAT, JOURNAL_FILE, read_status, write_status},
    error::{LogDirectoryError, LogError},
    options::Options,
    store::{backend::StoreBackend, status::StoreStatus},
    stored_heads::{HeadEvidence, TreeHeadLocations},
};

/// Copies the acknowledged entries of `data`, which may be in use, to `out`, and returns the number
/// of bytes added. An existing backup in `out` is extended.
///
/// # Errors
///
/// Returns [`LogError`] if `out` is locked or is not a backup of this log, or if I/O fails.
pub fn backup(data: &Path, out: &Path) -> Result<u64, LogError> {
    copy_journal(data, out, &DirectoryLock::acquire(out)?)
}

/// The result of [`restore`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RestoredLog {
    /// The number of entries.
    pub entry_count: u64,
    /// Whether the log rejects entries and signs no history, because it may be incomplete.
    pub is_read_only: bool,
}

/// Restores the log in `backup` into `data`, and returns its size and status.
///
/// The backup must extend every tree head in the state directory and the tree head file of
/// `options`. The log is read-only unless the witness itself maintained one of those, or
/// `assume_complete` is set. A saved `/checkpoint` is only a lower bound. A later
/// [`Log::open`](super::Log::open) makes the log writable if it finds such a tree head, or a quorum
/// of cosigners confirms the log.
///
/// # Errors
///
/// Returns [`LogError`] if the backup is stale or corrupt, `key_file` is not the log's key, `data`
/// contains a live log, or I/O fails.
pub fn restore(
    backup: &Path,
    data: &Path,
    key_file: &Path,
    options: &Options,
    assume_complete: bool,
) -> Result<RestoredLog, LogError> {
    let key = pkcs11::open_key_file(key_file)?;
    let (directory, lock) = (DataDirectory(data), Arc::new(DirectoryLock::acquire(data)?));
    if directory.contains(KEY_FILE)?
        && directory.read_key(KEY_FILE)?.public_key() != key.public_key()
    {
        return Err(directory.error(LogDirectoryError::KeyMismatch));
    }
    if let Some(path) = &options.tree_head_file {
        fs::metadata(path).map_err(disk::with_path_context(path))?;
    }
    if read_status(data)? == StoreStatus::Unconfirmed {
        write_status(data, StoreStatus::Backup)?;
    }
    copy_journal(backup, data, &lock)?;
    let store = EmbeddedBackend { dir: data }.open(&lock, false, options)?;
    store.require_key(key.public_key())?;
    let evidence = TreeHeadLocations::resolve(data, options)?.check_store(&*store, &[])?;
    let is_read_only = evidence != HeadEvidence::Latest && !assume_complete;
    disk::replace(
        &directory.path(KEY_FILE),
        &Zeroizing::new(fs::read(key_file).map_err(disk::with_path_context(key_file))?),
        Access::Private,
    )?;
    directory.write_public_key(PUBLIC_KEY_FILE, &key.public_key().to_pem())?;
    let status = if is_read_only {
        StoreStatus::Unconfirmed
    } else {
        StoreStatus::Live
    };
    store.swap_status(StoreStatus::Backup, status)?;
    let entry_count = store.read_tip()?.frontier.size();
    Ok(RestoredLog {
        entry_count,
        is_read_only,
    })
}

fn copy_journal(from: &Path, to: &Path, _target_lock: &DirectoryLock) -> Result<u64, LogError> {
    let (path, target) = (from.join(JOURNAL_FILE), DataDirectory(to));
    let source = Arc::new(fs::File::open(&path).map_err(disk::with_path_context(&path))?);
    if let status @ (StoreStatus::Incoming(_) | StoreStatus::Moved(_)) = read_status(from)? {
        status.require_live(0)?;
    }
    if !target.contains(JOURNAL_FILE)? {
        target.require_no_foreign_files()?;
    } else if read_status(to)? != StoreStatus::Backup {
        return Err(target.error(LogDirectoryError::NotABackup));
    }
    write_status(to, StoreStatus::Backup)?;
    let copy = journal::open_file(to, JOURNAL_FILE, true)?;
    let copied = Journal::open(source, FORMAT).and_then(|journal| journal.copy_to(&*copy));
    copied.map_err(|source| {
        let path = match source {
            JournalError::NotAPrefix | JournalError::Io(_) => target.path(JOURNAL_FILE),
            _ => path,
        };
        LogError::Journal { path, source }
    })
}
