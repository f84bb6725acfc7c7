//! The interface by which a kind of store is opened and checked.

use std::sync::Arc;

use cedulon_storage::disk::DirectoryLock;

use super::{
    Store,
    check::{FsckError, FsckReport},
};
use crate::{error::LogError, options::Options};

/// Which other processes may use the same key concurrently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// No other process, since it would have a separate copy of the log.
    Exclusive,
    /// Other replicas on the same store.
    Replicas,
}

/// The storage backend of one data directory's log.
pub(crate) trait StoreBackend {
    fn sharing(&self) -> Sharing;

    /// Fails if the data directory contains a live log that is not this store's.
    fn require_no_other_log(&self) -> Result<(), LogError>;

    /// Returns whether the backend contains a log.
    fn has_log(&self) -> Result<bool, LogError>;

    /// Opens the store. A store that writes to the data directory retains `lock`.
    fn open(
        &self,
        lock: &Arc<DirectoryLock>,
        may_create: bool,
        options: &Options,
    ) -> Result<Box<dyn Store>, LogError>;

    /// Checks the entire store and, with `rebuild`, regenerates the data that derives from the
    /// entries.
    fn fsck(
        &self,
        rebuild: bool,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<FsckReport, FsckError>;
}
