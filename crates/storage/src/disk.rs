//! Durable file operations. Every fsync outside a journal goes through this module.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use backon::{BlockingRetryable, ConstantBuilder};
use cedulon_core::format::decode_text;
use tempfile::{NamedTempFile, TempPath};
use zeroize::Zeroizing;

/// A file operation failed.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct DiskError {
    /// The path of the file or directory.
    pub path: PathBuf,
    /// The I/O error.
    pub cause: io::Error,
}

/// Returns a closure that adds `path` to an I/O error:
/// `fs::read(&path).map_err(with_path_context(&path))`.
pub fn with_path_context(path: &Path) -> impl Fn(io::Error) -> DiskError {
    |cause| DiskError {
        path: path.to_owned(),
        cause,
    }
}

/// The permissions of a new file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Owner only: for keys, tokens, salts and payment data.
    Private = 0o600,
    /// Limited only by the umask.
    Shared = 0o666,
}

/// Returns the contents of the file at `path`.
///
/// # Errors
///
/// Returns a [`DiskError`] if the file cannot be read or exceeds `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, DiskError> {
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(with_path_context(path))?;
    // A pipe has no length, and a file may grow, so the read is bounded as well.
    let len = file.metadata().map_err(with_path_context(path))?.len();
    if len <= limit {
        bytes
            .try_reserve_exact(len as usize)
            .map_err(|error| with_path_context(path)(error.into()))?;
        (file.take(limit.saturating_add(1)).read_to_end(&mut bytes))
            .map_err(with_path_context(path))?;
    }
    if len.max(bytes.len() as u64) > limit {
        let cause = format!("larger than the limit of {limit} bytes");
        return Err(with_path_context(path)(io::Error::new(
            io::ErrorKind::FileTooLarge,
            cause,
        )));
    }
    Ok(bytes)
}

/// Returns the decoded text of the file at `path`. The raw bytes are zeroized, as they may be
/// secret.
///
/// # Errors
///
/// Returns a [`DiskError`] if the file cannot be read, exceeds `limit` bytes, or is not text.
pub fn read_text(path: &Path, limit: u64) -> Result<String, DiskError> {
    let bytes = Zeroizing::new(read(path, limit)?);
    let text = decode_text(&bytes).map_err(|cause| {
        with_path_context(path)(io::Error::new(io::ErrorKind::InvalidData, cause))
    })?;
    Ok(text.into_owned())
}

/// Creates the file at `path` atomically: after a crash it is complete or absent.
///
/// # Errors
///
/// Returns a [`DiskError`] if the file exists or cannot be written.
pub fn create(path: &Path, contents: &[u8], access: Access) -> Result<(), DiskError> {
    persist_temp_file(write_temp_file(path, contents, access)?, path)
}

/// Syncs `file`, which comes from [`create_temp_file`], and renames it to `path` as [`create`]
/// does.
///
/// # Errors
///
/// Returns a [`DiskError`] if `path` exists, or the sync or rename fails.
pub fn persist_temp_file(file: NamedTempFile, path: &Path) -> Result<(), DiskError> {
    rename_noclobber(sync_temp_file(file, path)?, path)?;
    sync_dir(get_parent_dir(path))
}

/// Creates each of `files` in `dir` as [`create`] does.
///
/// # Errors
///
/// Returns a [`DiskError`] for the first file that exists or cannot be written.
pub fn create_all(
    dir: &Path,
    files: &[(PathBuf, Vec<u8>)],
    access: Access,
) -> Result<(), DiskError> {
    if files.is_empty() {
        return Ok(());
    }
    // One `syncfs` is cheaper than an fsync for each of many files.
    #[cfg(target_os = "linux")]
    if files.len() > 64 {
        // `syncfs` reports the write errors since this descriptor was opened.
        let dir_handle = File::open(dir).map_err(with_path_context(dir))?;
        let temp_paths = files
            .iter()
            .map(|(path, contents)| Ok(write_temp_file(path, contents, access)?.into_temp_path()));
        let temp_paths = temp_paths.collect::<Result<Vec<_>, _>>()?;
        rustix::fs::syncfs(&dir_handle).map_err(|error| with_path_context(dir)(error.into()))?;
        for (file, (path, _)) in temp_paths.into_iter().zip(files) {
            rename_noclobber(file, path)?;
        }
        return sync_dir(dir);
    }
    for (path, contents) in files {
        rename_noclobber(
            sync_temp_file(write_temp_file(path, contents, access)?, path)?,
            path,
        )?;
    }
    sync_dir(dir)
}

/// Replaces the file at `path` atomically: after a crash it has the complete old or new contents.
///
/// # Errors
///
/// Returns a [`DiskError`] if the write, sync or rename fails.
pub fn replace(path: &Path, contents: &[u8], access: Access) -> Result<(), DiskError> {
    sync_temp_file(write_temp_file(path, contents, access)?, path)?
        .persist(path)
        .map_err(|error| with_path_context(path)(error.error))?;
    sync_dir(get_parent_dir(path))
}

/// Durably creates `dir` and its missing parents with mode 0700. An existing directory is
/// unchanged.
///
/// # Errors
///
/// Returns a [`DiskError`] if a directory cannot be created or synced.
pub fn create_dir(dir: &Path) -> Result<(), DiskError> {
    create_dir_with_mode(dir, 0o700)
}

/// Creates `dir` as [`create_dir`] does, limited only by the umask, for public data such as proofs.
///
/// # Errors
///
/// Returns a [`DiskError`] if a directory cannot be created or synced.
pub fn create_shared_dir(dir: &Path) -> Result<(), DiskError> {
    create_dir_with_mode(dir, 0o777)
}

fn create_dir_with_mode(dir: &Path, mode: u32) -> Result<(), DiskError> {
    if dir.is_dir() {
        return Ok(());
    }
    if get_parent_dir(dir) != dir {
        create_dir_with_mode(get_parent_dir(dir), mode)?;
    }
    match fs::DirBuilder::new().mode(mode).create(dir) {
        // Another process may have created the directory concurrently without syncing it yet.
        Err(cause) if !dir.is_dir() => Err(with_path_context(dir)(cause)),
        _ => sync_dir(get_parent_dir(dir)),
    }
}

/// Makes the entries of `dir` durable.
///
/// # Errors
///
/// Returns a [`DiskError`] if `dir` cannot be opened or synced.
pub fn sync_dir(dir: &Path) -> Result<(), DiskError> {
    File::open(dir)
        .and_then(|dir| dir.sync_all())
        .map_err(with_path_context(dir))
}

/// The name of the empty file that a [`DirectoryLock`] creates in its directory.
pub const LOCK_FILE: &str = ".lock";

/// A lock on a data directory, released on drop or at process exit.
///
/// The regular file [`LOCK_FILE`] is locked because NFS sends no lock on a directory to its server.
/// The directory itself is locked too. That excludes a running previous release, which locks
/// nothing else, and excludes local processes even if the lock file is deleted.
#[derive(Debug)]
pub struct DirectoryLock(Vec<File>);

#[derive(Clone, Copy)]
enum LockMode {
    Exclusive,
    ExclusiveBlocking,
    Shared,
}

impl DirectoryLock {
    /// Creates `dir` with mode 0700 if it is missing, and returns an exclusive lock on it.
    ///
    /// # Errors
    ///
    /// Returns a [`DiskError`], of kind [`io::ErrorKind::WouldBlock`] if another process holds the
    /// lock.
    pub fn acquire(dir: &Path) -> Result<Self, DiskError> {
        Self::acquire_with_mode(dir, LockMode::Exclusive)
    }

    /// Returns a shared lock on `dir`, which excludes only exclusive locks.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Self::acquire`].
    pub fn acquire_shared(dir: &Path) -> Result<Self, DiskError> {
        Self::acquire_with_mode(dir, LockMode::Shared)
    }

    /// Returns an exclusive lock on `dir`, retrying for about 10 s while another process holds it.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Self::acquire`].
    pub fn acquire_with_retry(dir: &Path) -> Result<Self, DiskError> {
        let backoff = ConstantBuilder::new().with_delay(Duration::from_millis(20));
        (|| Self::acquire(dir))
            .retry(backoff.with_max_times(500))
            .sleep(std::thread::sleep)
            .when(|error| error.cause.kind() == io::ErrorKind::WouldBlock)
            .call()
    }

    /// Returns an exclusive lock on `dir`, blocking without a timeout. Use it only for locks that
    /// are held briefly.
    ///
    /// # Errors
    ///
    /// Returns a [`DiskError`] if `dir` cannot be created or locked.
    pub fn acquire_blocking(dir: &Path) -> Result<Self, DiskError> {
        Self::acquire_with_mode(dir, LockMode::ExclusiveBlocking)
    }

    fn acquire_with_mode(dir: &Path, mode: LockMode) -> Result<Self, DiskError> {
        create_dir(dir)?;
        let mut lock = Self(Vec::new());
        lock.lock_file(File::open(dir).map_err(with_path_context(dir))?, mode, dir)?;

        // NFS grants an exclusive lock only on a descriptor that is open for writing.
        let path = dir.join(LOCK_FILE);
        let mut options = File::options();
        let options = options.read(true).write(true).create(true).truncate(false);
        let (file, mode) = match options.open(&path) {
            // A process that cannot write to the file system only has to exclude writers.
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {
                (File::open(&path), LockMode::Shared)
            }
            // Another user, such as root during `fsck`, may have created the file.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                (File::open(&path), mode)
            }
            file => (Ok(file.map_err(with_path_context(&path))?), mode),
        };
        match file {
            // The directory is read-only, as a backup may be, and no process has locked the file.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            file => lock.lock_file(file.map_err(with_path_context(&path))?, mode, dir)?,
        }
        Ok(lock)
    }

    fn lock_file(&mut self, file: File, mode: LockMode, dir: &Path) -> Result<(), DiskError> {
        let result = match mode {
            LockMode::Exclusive => file.try_lock(),
            LockMode::ExclusiveBlocking => file.lock().map_err(TryLockError::Error),
            LockMode::Shared => file.try_lock_shared(),
        };
        result.map_err(|error| match error {
            TryLockError::WouldBlock => with_path_context(dir)(io::Error::new(
                io::ErrorKind::WouldBlock,
                "another process is using this data directory",
            )),
            TryLockError::Error(cause) => with_path_context(dir)(cause),
        })?;
        self.0.push(file);
        Ok(())
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child that is between fork and exec.
        for file in self.0.iter().rev() {
            let _ = file.unlock();
        }
    }
}

/// Returns an empty temporary file beside `path`, which is deleted on drop unless it is passed to
/// [`persist_temp_file`].
///
/// # Errors
///
/// Returns a [`DiskError`] if the parent directory is missing or not writable.
pub fn create_temp_file(path: &Path, access: Access) -> Result<NamedTempFile, DiskError> {
    tempfile::Builder::new()
        .permissions(Permissions::from_mode(access as u32))
        .tempfile_in(get_parent_dir(path))
        // The original error message would contain the temporary file's name.
        .map_err(|error| match error.kind() {
            kind @ io::ErrorKind::NotFound => {
                io::Error::new(kind, "the parent directory does not exist")
            }
            kind => kind.into(),
        })
        .map_err(with_path_context(path))
}

fn write_temp_file(
    path: &Path,
    contents: &[u8],
    access: Access,
) -> Result<NamedTempFile, DiskError> {
    let mut file = create_temp_file(path, access)?;
    file.write_all(contents).map_err(with_path_context(path))?;
    Ok(file)
}

fn sync_temp_file(file: NamedTempFile, path: &Path) -> Result<TempPath, DiskError> {
    file.as_file().sync_all().map_err(with_path_context(path))?;
    Ok(file.into_temp_path())
}

fn rename_noclobber(temp_path: TempPath, path: &Path) -> Result<(), DiskError> {
    let result = temp_path
        .persist_noclobber(path)
        .map_err(|error| match error.error.kind() {
            kind @ io::ErrorKind::AlreadyExists => {
                io::Error::new(kind, "the file exists, and is never overwritten")
            }
            _ => error.error,
        });
    result.map_err(with_path_context(path))
}

fn get_parent_dir(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_is_excluded(result: Result<DirectoryLock, DiskError>) {
        assert_eq!(result.unwrap_err().cause.kind(), io::ErrorKind::WouldBlock);
    }

    /// Locks only `path`, and asserts mutual exclusion with a [`DirectoryLock`] on `dir`.
    #[track_caller]
    fn assert_mutual_exclusion(dir: &Path, path: &Path) {
        let lock = DirectoryLock::acquire(dir).unwrap();
        let other_holder = File::open(path).unwrap();
        assert!(other_holder.try_lock().is_err());
        drop(lock);
        other_holder.try_lock().unwrap();
        assert_is_excluded(DirectoryLock::acquire(dir));
        assert_is_excluded(DirectoryLock::acquire_shared(dir));
        other_holder.unlock().unwrap();
        DirectoryLock::acquire(dir).unwrap();
    }

    #[test]
    fn a_lock_excludes_an_nfs_host_that_sees_only_locks_on_regular_files() {
        let dir = tempfile::tempdir().unwrap();
        assert_mutual_exclusion(dir.path(), &dir.path().join(LOCK_FILE));
    }

    #[test]
    fn a_lock_excludes_a_previous_release_that_locks_only_the_directory() {
        let dir = tempfile::tempdir().unwrap();
        assert_mutual_exclusion(dir.path(), dir.path());
    }

    #[test]
    fn shared_locks_exclude_only_an_exclusive_lock() {
        let dir = tempfile::tempdir().unwrap();
        let _locks = [(); 2].map(|()| DirectoryLock::acquire_shared(dir.path()).unwrap());
        assert_is_excluded(DirectoryLock::acquire(dir.path()));
    }

    /// File counts below and above the threshold at which `create_all` uses `syncfs`.
    const FILE_COUNTS: [u8; 2] = [3, 100];

    fn create_private_files(dir: &Path, file_count: u8) -> Vec<(PathBuf, Vec<u8>)> {
        let build_file = |number: u8| (dir.join(number.to_string()), vec![number]);
        let files: Vec<_> = (0..file_count).map(build_file).collect();
        create_all(dir, &files, Access::Private).unwrap();
        files
    }

    #[test]
    fn create_all_writes_private_files_with_mode_0600() {
        for file_count in FILE_COUNTS {
            let dir = tempfile::tempdir().unwrap();
            for (path, _) in create_private_files(dir.path(), file_count) {
                let mode = fs::metadata(path).unwrap().permissions().mode();
                assert_eq!(mode & 0o777, 0o600);
            }
        }
    }

    #[test]
    fn create_all_never_overwrites_a_file() {
        for file_count in FILE_COUNTS {
            let dir = tempfile::tempdir().unwrap();
            let files = create_private_files(dir.path(), file_count);
            let duplicates: Vec<_> = files
                .iter()
                .map(|(path, _)| (path.clone(), Vec::new()))
                .collect();
            let error = create_all(dir.path(), &duplicates, Access::Private).unwrap_err();
            assert!(error.to_string().contains("never overwritten"));
            assert_eq!(fs::read_dir(dir.path()).unwrap().count(), files.len());
            for (path, contents) in files {
                assert_eq!(fs::read(&path).unwrap(), contents);
            }
        }
    }
}
