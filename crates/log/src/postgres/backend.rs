use std::{path::Path, sync::Arc};

use cedulon_storage::disk::DirectoryLock;

use super::{fsck::fsck, store::PostgresStore};
use crate::{
    directory::DataDirectory,
    error::LogError,
    options::Options,
    store::{
        Store, StoreReader,
        backend::{Sharing, StoreBackend},
        check::{FsckError, FsckReport},
    },
};

/// The backend that stores the log in the database at `url`, and only its key in `dir`.
pub(crate) struct PostgresBackend<'a> {
    pub dir: &'a Path,
    pub url: &'a str,
}

impl StoreBackend for PostgresBackend<'_> {
    fn sharing(&self) -> Sharing {
        Sharing::Replicas
    }

    fn require_no_other_log(&self) -> Result<(), LogError> {
        DataDirectory(self.dir).require_no_journal()
    }

    fn has_log(&self) -> Result<bool, LogError> {
        Ok(PostgresStore::connect(self.url)?
            .read_tip()?
            .frontier
            .size()
            > 0)
    }

    fn open(
        &self,
        _: &Arc<DirectoryLock>,
        _: bool,
        _: &Options,
    ) -> Result<Box<dyn Store>, LogError> {
        Ok(Box::new(PostgresStore::connect(self.url)?))
    }

    fn fsck(
        &self,
        rebuild: bool,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<FsckReport, FsckError> {
        fsck(self.url, rebuild, progress)
    }
}
