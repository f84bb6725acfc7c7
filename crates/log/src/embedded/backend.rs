use std::{path::Path, sync::Arc};

use cedulon_storage::{disk, disk::DirectoryLock, journal};

use super::{fsck::fsck, layout::JOURNAL_FILE, store::EmbeddedStore};
use crate::{
    error::{LogDirectoryError, LogError},
    options::Options,
    store::{
        Store,
        backend::{Sharing, StoreBackend},
        check::{FsckError, FsckReport},
    },
};

/// The backend that stores the log in the data directory `dir`.
pub(crate) struct EmbeddedBackend<'a> {
    pub dir: &'a Path,
}

impl StoreBackend for EmbeddedBackend<'_> {
    fn sharing(&self) -> Sharing {
        Sharing::Exclusive
    }

    fn require_no_other_log(&self) -> Result<(), LogError> {
        Ok(())
    }

    fn has_log(&self) -> Result<bool, LogError> {
        Ok(self
            .dir
            .join(JOURNAL_FILE)
            .try_exists()
            .map_err(disk::with_path_context(self.dir))?)
    }

    fn open(
        &self,
        lock: &Arc<DirectoryLock>,
        may_create: bool,
        options: &Options,
    ) -> Result<Box<dyn Store>, LogError> {
        let storage = match &options.journal_backend {
            Some(storage) => storage.clone(),
            None if may_create || self.has_log()? => {
                journal::open_file(self.dir, JOURNAL_FILE, may_create)?
            }
            None => {
                let (path, source) = (self.dir.into(), LogDirectoryError::LogMissing);
                return Err(LogError::Directory { path, source });
            }
        };
        let store = EmbeddedStore::open(self.dir, lock.clone(), storage, may_create, options)?;
        Ok(Box::new(store))
    }

    fn fsck(
        &self,
        rebuild: bool,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<FsckReport, FsckError> {
        fsck(self.dir, rebuild, progress)
    }
}
