//! The tree heads that a witness persists outside its store, so that it never signs for a stale
//! copy of its log.
//!
//! The state directory has a subdirectory for the witness's key, which a running witness locks:
//!
//! | File | Contents |
//! |---|---|
//! | `head-N` | The latest tree head that a process signed. Each replica locks one of these |
//! | `shown-ROOT` | A tree head of this key that the log did not extend |
//!
//! Each file, like that of `--tree-head`, starts with the text of a C2SP checkpoint: origin, size
//! and root. A saved `/checkpoint` is therefore readable too, but it has no `version` line, and is
//! only a lower bound.

use std::{
    collections::HashMap,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use cedulon_core::{
    format::{Hash, PublicKey},
    tlog::{format_head_text, parse_head_text},
};
use cedulon_storage::{
    disk,
    disk::{Access, DirectoryLock, DiskError},
    state::{StateDirectory, StateError, StateRole},
};

use super::{
    error::{Corruption, HeadSource, LogError, TreeId},
    options::Options,
    store::{Store, StoreReader, backend::Sharing, status::StoreStatus},
};

const VERSION: u32 = 1;
const SIGNED_HEAD_PREFIX: &str = "head-";
const PRESENTED_HEAD_PREFIX: &str = "shown-";
/// Limits the files that an attacker with a stolen key can make the witness store.
const MAX_PRESENTED_HEADS: usize = 16;
/// Large enough for a saved checkpoint with all its cosignatures.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// What the stored tree heads show about a log that extends all of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum HeadEvidence {
    /// No tree head is stored.
    Absent,
    /// The witness may have signed later ones.
    LowerBound,
    /// One is in a file that the witness updates before each signature, so the log is complete.
    Latest,
}

/// The locations outside the store where a witness persists its tree head. There is at least one.
#[derive(Clone)]
pub(super) struct TreeHeadLocations {
    pub state: Option<StateDirectory>,
    /// The `--tree-head` file. It is outside the data directory unless there is a state directory.
    file: Option<PathBuf>,
    /// Whether `file` alone is sufficient if the state directory is not writable.
    file_suffices: bool,
}

impl TreeHeadLocations {
    pub(crate) fn resolve(data: &Path, options: &Options) -> Result<Self, LogError> {
        let is_inside_data = |file: &PathBuf| {
            let parent = std::path::absolute(file).ok();
            let parent = parent.and_then(|file| file.parent()?.canonicalize().ok());
            (parent.zip(data.canonicalize().ok()))
                .is_some_and(|(parent, data)| parent.starts_with(data))
        };
        let file = options.tree_head_file.clone();
        let mut locations = Self {
            state: None,
            file_suffices: file.as_ref().is_some_and(|file| !is_inside_data(file)),
            file,
        };
        locations.state = locations.tolerate_state_error(match options.state.clone() {
            Some(state) => state.attach_to(data),
            None => StateDirectory::for_data_directory(data),
        })?;
        Ok(locations)
    }

    /// Locks `key` against other copies of its log, until the result is dropped.
    pub(crate) fn lock(&self, key: &PublicKey, sharing: Sharing) -> Result<KeyLock, LogError> {
        let dir = self.tolerate_state_error(self.key_dir(key).transpose())?;
        self.check_previous_locks(key, sharing)?;
        let Some(dir) = dir.flatten() else {
            return Ok(KeyLock { dir: None, sharing });
        };
        let lock = lock_key_directory(&dir, sharing)?;
        Ok(KeyLock {
            dir: Some((dir, lock)),
            sharing,
        })
    }

    /// Fails unless the log in `store` extends every stored tree head, and returns what those heads
    /// prove. A presented head whose root is in `disowned` is ignored.
    pub(crate) fn check_store(
        &self,
        store: &dyn Store,
        disowned: &[Hash],
    ) -> Result<HeadEvidence, LogError> {
        let (current, retired) = store.read_witness_keys()?;
        let mut heads = Vec::new();
        let mut evidence = HeadEvidence::Absent;
        let current_files = self.list_key_files(&current, SIGNED_HEAD_PREFIX)?;
        let log_size = store.read_tip()?.frontier.size();
        for path in self
            .file
            .clone()
            .filter(|file| file.exists())
            .into_iter()
            .chain(current_files)
        {
            let (head, file_evidence) = read_head_with_evidence(&path)?;
            // A head that is smaller than the log shows that its file is stale: a lower bound.
            if head.size == log_size {
                evidence = evidence.max(file_evidence);
            }
            heads.push((head, HeadSource::File(path)));
        }
        // The files of a retired key are not updated after its rotation.
        for key in &retired {
            for path in self.list_key_files(key, SIGNED_HEAD_PREFIX)? {
                heads.push((read_head(&path)?, HeadSource::File(path)));
            }
        }
        // A previous state directory has not seen the latest heads, so it is only a lower bound.
        for key in retired.iter().chain([&current]) {
            for directory in self.list_previous_dirs(key) {
                for path in list_files_with_prefix(&directory, SIGNED_HEAD_PREFIX)? {
                    heads.push((read_head(&path)?, HeadSource::File(path)));
                }
                for path in list_files_with_prefix(&directory, PRESENTED_HEAD_PREFIX)?
                    .iter()
                    .filter(|_| *key == current)
                {
                    heads.push((read_head(path)?, HeadSource::Presented));
                }
            }
        }
        for path in self.list_key_files(&current, PRESENTED_HEAD_PREFIX)? {
            heads.push((read_head(&path)?, HeadSource::Presented));
        }
        let status = store.read_tip()?.status;
        if let StoreStatus::Behind(head) = status {
            heads.push((head, HeadSource::Presented));
        }

        for (head, source) in heads {
            evidence = evidence.max(HeadEvidence::LowerBound);
            if source != HeadSource::Presented || !disowned.contains(&head.root) {
                store.require_prefix(head, source)?;
            }
        }
        if let StoreStatus::Behind(_) = status {
            store.swap_status(status, StoreStatus::Live)?;
        }
        Ok(evidence)
    }

    /// Fails if the state directory has a tree head of a log named `origin`, unless the head
    /// belongs to `own_key`, whose first start was interrupted.
    pub(crate) fn require_unused_origin(
        &self,
        origin: &str,
        own_key: Option<PublicKey>,
    ) -> Result<(), LogError> {
        let Some(role_directory) = self
            .state
            .as_ref()
            .map(|state| state.path().join("witness"))
        else {
            return Ok(());
        };
        if !role_directory.is_dir() {
            return Ok(());
        }
        let own_directory = own_key.and_then(|key| self.key_dir(&key)?.ok());
        for directory in list_files_with_prefix(&role_directory, "")? {
            if !directory.is_dir() || own_directory.as_ref() == Some(&directory) {
                continue;
            }
            for record in list_files_with_prefix(&directory, SIGNED_HEAD_PREFIX)? {
                if disk::read_text(&record, MAX_FILE_BYTES)?.lines().next() == Some(origin) {
                    let origin = origin.into();
                    return Err(LogError::OriginInUse { origin, record });
                }
            }
        }
        Ok(())
    }

    /// Writes `head` durably to each location, and leaves the files open for later heads.
    pub(crate) fn open(
        &self,
        lock: KeyLock,
        origin: &str,
        head: TreeId,
    ) -> Result<TreeHeadRecorder, LogError> {
        let mut recorder = self.open_read_only(lock, origin, head);
        recorder.start_recording()?;
        Ok(recorder)
    }

    /// Like [`Self::open`], but writes no head until [`TreeHeadRecorder::start_recording`]. The head of
    /// an unconfirmed restore must not confirm that restore at the next start.
    pub(crate) fn open_read_only(
        &self,
        lock: KeyLock,
        origin: &str,
        head: TreeId,
    ) -> TreeHeadRecorder {
        TreeHeadRecorder {
            locations: self.clone(),
            origin: origin.into(),
            files: Vec::new(),
            lock,
            latest: head,
            verified_heads: HashMap::new(),
        }
    }

    /// Locks a file in each location, and writes `head` to it durably.
    fn lock_head_files(
        &self,
        lock: &KeyLock,
        origin: &str,
        head: TreeId,
    ) -> Result<Vec<LockedFile>, LogError> {
        let text = format_head(origin, head);
        let mut files = Vec::new();
        if let Some((dir, _)) = &lock.dir {
            let slots = (0..).map(|slot| {
                lock_and_write(&dir.join(format!("{SIGNED_HEAD_PREFIX}{slot}")), &text)
            });
            let free_slot = slots.filter_map(Result::transpose).next().transpose();
            files.extend(self.tolerate_state_error(free_slot)?.flatten());
        }
        if let Some(path) = &self.file {
            let message = "another process has locked this file; give each replica its own";
            let locked_error =
                || disk::with_path_context(path)(io::Error::new(ErrorKind::WouldBlock, message));
            files.push(lock_and_write(path, &text)?.ok_or_else(locked_error)?);
        }
        Ok(files)
    }

    fn list_previous_dirs(&self, key: &PublicKey) -> Vec<PathBuf> {
        let state = self.state.as_ref();
        state.map_or_else(Vec::new, |state| {
            state.list_previous_dirs(StateRole::Witness, key)
        })
    }

    /// Fails if another copy of the log is running with a state directory that this one used before.
    fn check_previous_locks(&self, key: &PublicKey, sharing: Sharing) -> Result<(), LogError> {
        for directory in self.list_previous_dirs(key) {
            lock_key_directory(&directory, sharing)?;
        }
        Ok(())
    }

    fn key_dir(&self, key: &PublicKey) -> Option<Result<PathBuf, StateError>> {
        Some(self.state.as_ref()?.ensure_dir(StateRole::Witness, key))
    }

    fn list_key_files(&self, key: &PublicKey, prefix: &str) -> Result<Vec<PathBuf>, LogError> {
        match self.key_dir(key) {
            Some(Ok(dir)) => Ok(list_files_with_prefix(&dir, prefix)?),
            // The directory is missing and cannot be created, so it contains no heads.
            _ => Ok(Vec::new()),
        }
    }

    /// Downgrades a state directory error in `result` to a warning if the tree head file is
    /// sufficient.
    fn tolerate_state_error<T>(
        &self,
        result: Result<T, impl Into<StateError>>,
    ) -> Result<Option<T>, LogError> {
        match result.map_err(Into::into) {
            Ok(value) => Ok(Some(value)),
            Err(error) if self.file_suffices => {
                tracing::warn!(%error, "the tree head is persisted only in the --tree-head file");
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// The lock on a key's subdirectory, if there is a state directory.
pub(super) struct KeyLock {
    dir: Option<(PathBuf, DirectoryLock)>,
    sharing: Sharing,
}

/// The open files in which a running witness persists its latest tree head.
pub(super) struct TreeHeadRecorder {
    locations: TreeHeadLocations,
    origin: String,
    files: Vec<LockedFile>,
    lock: KeyLock,
    /// The head in `files`.
    latest: TreeId,
    /// For each other replica's file, the last head in it that the log was verified to extend.
    verified_heads: HashMap<PathBuf, TreeId>,
}

impl TreeHeadRecorder {
    /// Writes the latest head durably, and leaves the files open for later heads.
    pub(crate) fn start_recording(&mut self) -> Result<(), LogError> {
        if self.files.is_empty() {
            self.files = self
                .locations
                .lock_head_files(&self.lock, &self.origin, self.latest)?;
        }
        Ok(())
    }

    /// Persists `head`, a tree of `log`. Call this before signing anything for that tree.
    ///
    /// Fails if another replica on this machine has a head that `log` does not extend, because that
    /// replica serves a copy of the database. The head is written before the others are read, so if
    /// two replicas fork concurrently, at least one detects it.
    pub(crate) fn advance(&mut self, head: TreeId, log: &dyn StoreReader) -> Result<(), LogError> {
        // Checking first as well stops a later copy from exposing its head to the replica that was
        // running first.
        self.check_other_replicas(head, log)?;
        self.write(head)?;
        if let Err(error) = self.check_other_replicas(head, log) {
            self.write(self.latest)?;
            return Err(error);
        }
        self.latest = head;
        Ok(())
    }

    /// Overwrites the files in place, since the text fits in one sector. It does not sync, which
    /// would double a commit's cost: after a power failure the journal is complete, and a stored
    /// head that lags it causes no rejection.
    fn write(&self, head: TreeId) -> Result<(), DiskError> {
        let text = format_head(&self.origin, head);
        for LockedFile { file, path } in &self.files {
            file.write_all_at(text.as_bytes(), 0)
                .map_err(disk::with_path_context(path))?;
            if head == self.latest {
                file.set_len(text.len() as u64)
                    .map_err(disk::with_path_context(path))?;
            }
        }
        Ok(())
    }

    fn check_other_replicas(
        &mut self,
        head: TreeId,
        log: &dyn StoreReader,
    ) -> Result<(), LogError> {
        let Some((dir, _)) = &self.lock.dir else {
            return Ok(());
        };
        if self.lock.sharing == Sharing::Exclusive {
            return Ok(());
        }
        for path in list_files_with_prefix(dir, SIGNED_HEAD_PREFIX)? {
            if self.files.iter().any(|own| own.path == path) {
                continue;
            }
            let other = read_head(&path)?;
            if ![head, self.latest].contains(&other)
                && self.verified_heads.get(&path) != Some(&other)
            {
                match log.require_prefix(other, HeadSource::Process) {
                    Err(LogError::Stale(_)) => return Err(LogError::AlreadyRunning(path)),
                    checked => checked?,
                }
            }
            self.verified_heads.insert(path, other);
        }
        Ok(())
    }

    /// Durably stores `head`, which the witness's key signed and the log does not extend.
    pub(crate) fn persist_presented_head(&self, head: TreeId) -> Result<(), DiskError> {
        let Some((dir, _)) = &self.lock.dir else {
            return Ok(());
        };
        let path = dir.join(format!("{PRESENTED_HEAD_PREFIX}{}", head.root));
        if path.exists()
            || list_files_with_prefix(dir, PRESENTED_HEAD_PREFIX)?.len() >= MAX_PRESENTED_HEADS
        {
            return Ok(());
        }
        disk::replace(
            &path,
            format_head(&self.origin, head).as_bytes(),
            Access::Shared,
        )
    }

    pub(crate) fn sync(&self) {
        for LockedFile { file, .. } in &self.files {
            let _ = file.sync_data();
        }
    }
}

impl Drop for TreeHeadRecorder {
    fn drop(&mut self) {
        self.sync();
    }
}

fn lock_key_directory(directory: &Path, sharing: Sharing) -> Result<DirectoryLock, LogError> {
    let lock = match sharing {
        Sharing::Exclusive => DirectoryLock::acquire(directory),
        Sharing::Replicas => DirectoryLock::acquire_shared(directory),
    };
    lock.map_err(|error| match error.cause.kind() {
        ErrorKind::WouldBlock => LogError::AlreadyRunning(directory.into()),
        _ => error.into(),
    })
}

/// A file that this process has locked.
struct LockedFile {
    file: File,
    path: PathBuf,
}

impl LockedFile {
    /// Locks `file`, or returns `None` if another process holds the lock.
    fn new(file: File, path: &Path) -> Result<Option<Self>, DiskError> {
        let path = path.to_owned();
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { file, path })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(disk::with_path_context(&path)(cause)),
        }
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child that is between fork and exec.
        let _ = self.file.unlock();
    }
}

/// Locks the file at `path` and writes `text` to it durably. Returns `None` if another process
/// holds the lock.
fn lock_and_write(path: &Path, text: &str) -> Result<Option<LockedFile>, DiskError> {
    if !path.exists() {
        match disk::create(path, text.as_bytes(), Access::Shared) {
            Err(_) if path.exists() => return Ok(None),
            created => created?,
        }
    }
    let file = File::options().write(true).open(path);
    let locked = LockedFile::new(file.map_err(disk::with_path_context(path))?, path)?;
    if let Some(LockedFile { file, .. }) = &locked {
        file.write_all_at(text.as_bytes(), 0)
            .and_then(|()| file.set_len(text.len() as u64))
            .and_then(|()| file.sync_data())
            .map_err(disk::with_path_context(path))?;
    }
    Ok(locked)
}

fn list_files_with_prefix(dir: &Path, prefix: &str) -> Result<Vec<PathBuf>, DiskError> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir).map_err(disk::with_path_context(dir))? {
        let entry = entry.map_err(disk::with_path_context(dir))?;
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn format_head(origin: &str, head: TreeId) -> String {
    let checkpoint = format_head_text(origin, head.size, head.root);
    format!("{checkpoint}version {VERSION}\n")
}

fn read_head(path: &Path) -> Result<TreeId, LogError> {
    Ok(read_head_with_evidence(path)?.0)
}

fn read_head_with_evidence(path: &Path) -> Result<(TreeId, HeadEvidence), LogError> {
    // Another replica may be writing the file, and a read can then see parts of two heads.
    let mut text = disk::read_text(path, MAX_FILE_BYTES)?;
    for _ in 0..100 {
        let reread = disk::read_text(path, MAX_FILE_BYTES)?;
        if std::mem::replace(&mut text, reread) == text {
            break;
        }
    }
    let lines = text.trim_start().lines().map(str::trim);
    let version = |line: &str| line.strip_prefix("version ")?.parse().ok();
    let evidence = match lines.clone().find_map(version) {
        Some(newer) if newer > VERSION => return Err(Corruption::Version(newer).with_path(path)),
        Some(_) => HeadEvidence::Latest,
        None => HeadEvidence::LowerBound,
    };
    let (size, root) =
        parse_head_text(lines).ok_or_else(|| Corruption::NotATreeHead.with_path(path))?;
    Ok((TreeId { size, root }, evidence))
}
