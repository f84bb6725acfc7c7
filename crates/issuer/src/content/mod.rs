//! Purchased content, retained on disk so that a client that lost it can request it again.

mod disk_space;
mod file;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, VecDeque},
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use cedulon_core::clock::Clock;
use cedulon_storage::{disk, disk::DiskError};
use parking_lot::{Mutex, MutexGuard};

pub use self::file::{BodyProgress, Content, ContentHead};
use self::{disk_space::DiskSpace, file::Appender};
use super::{
    denial::{Denial, Reason},
    request::is_url_safe,
};

/// A response's size is unknown before payment. This much must be free for each purchase in
/// progress, or a quarter of the quota if that is less.
const RESERVE_BYTES: u64 = 16 << 20;
/// Precedes the agent id in a file name, for every agent but the first.
const OWNER_SEPARATOR: char = '~';
/// File sizes are rounded up to a multiple of this, as on most disks.
const BLOCK_BYTES: u64 = 4096;

/// A directory of sellers' responses, each retained for a fixed time, within a quota.
pub struct ContentStore {
    dir: PathBuf,
    retention_ms: u64,
    quota_bytes: u64,
    clock: Clock,
    disk_space: Arc<DiskSpace>,
    state: Mutex<StoreState>,
}

#[derive(Default)]
struct StoreState {
    /// The total size of the finished files.
    stored_bytes: u64,
    /// The stored and reserved bytes of each owner.
    bytes_by_owner: HashMap<String, u64>,
    /// The bytes reserved for the files that are being written.
    reserved_bytes: u64,
    /// The finish time, name and size of each finished file, oldest first.
    stored_files: VecDeque<(u64, String, u64)>,
    downloading: HashMap<String, Content>,
}

/// A space reservation and writer for one response. Dropping it ends the response as partial.
pub struct ContentWriter {
    store: Arc<ContentStore>,
    id: String,
    /// Whether other owners may also need space.
    is_shared: bool,
    reserved_bytes: u64,
    /// The part of `reserved_bytes` that is still reserved in the store's `disk_space`.
    unwritten_bytes: u64,
    appender: Option<Appender>,
    /// The temporary file's path, if a previous response has the same name.
    temporary_path: Option<PathBuf>,
}

impl ContentStore {
    /// Opens the store in `dir`, creating the directory with owner-only permissions if necessary.
    ///
    /// # Errors
    ///
    /// Fails if `dir` cannot be created or listed.
    pub fn open(
        dir: &Path,
        retention_ms: u64,
        quota_bytes: u64,
        clock: Clock,
    ) -> Result<Arc<Self>, DiskError> {
        let disk_space = DiskSpace::from_directory(dir).into();
        Self::open_on_disk(dir, retention_ms, quota_bytes, clock, disk_space)
    }

    /// Opens a store in the subdirectory `name`, which has its own quota and shares this store's
    /// reservations of disk space.
    ///
    /// # Errors
    ///
    /// Fails if the subdirectory cannot be created or listed.
    pub fn open_subdirectory(
        &self,
        name: &str,
        retention_ms: u64,
        quota_bytes: u64,
    ) -> Result<Arc<Self>, DiskError> {
        let (clock, disk_space) = (self.clock.clone(), self.disk_space.clone());
        Self::open_on_disk(
            &self.dir.join(name),
            retention_ms,
            quota_bytes,
            clock,
            disk_space,
        )
    }

    fn open_on_disk(
        dir: &Path,
        retention_ms: u64,
        quota_bytes: u64,
        clock: Clock,
        disk_space: Arc<DiskSpace>,
    ) -> Result<Arc<Self>, DiskError> {
        disk::create_dir(dir)?;
        let describe = |file: fs::DirEntry| {
            let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
            let written = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
            let size = metadata.len().next_multiple_of(BLOCK_BYTES);
            Some((
                written.as_millis() as u64,
                file.file_name().into_string().ok()?,
                size,
            ))
        };
        let files = fs::read_dir(dir)
            .map_err(disk::with_path_context(dir))?
            .flatten();
        let mut stored_files: Vec<_> = files.filter_map(describe).collect();
        stored_files.sort_unstable();
        let mut state = StoreState::default();
        stored_files
            .into_iter()
            .for_each(|file| state.add_file_entry(file));
        Ok(Arc::new(Self {
            dir: dir.into(),
            retention_ms,
            quota_bytes,
            clock,
            disk_space,
            state: state.into(),
        }))
    }

    /// Returns the file name for response `id` of `owner`, which no other owner can request.
    /// Returns `None` if `id` could address another owner's file.
    pub fn build_file_name(owner: &str, id: &str) -> Option<String> {
        is_url_safe(id).then(|| {
            if owner.is_empty() {
                id.into()
            } else {
                format!("{id}{OWNER_SEPARATOR}{owner}")
            }
        })
    }

    /// Reserves space for response `id`, and returns its writer. If `is_shared`, an owner may use
    /// no more than it leaves free.
    ///
    /// # Errors
    ///
    /// Returns a `no-room` denial if the quota or the disk is full.
    pub fn reserve(self: &Arc<Self>, id: &str, is_shared: bool) -> Result<ContentWriter, Denial> {
        let requested_bytes = RESERVE_BYTES.min(self.quota_bytes.div_ceil(4)).max(1);
        let reserved_bytes = self.reserve_bytes(id, is_shared, requested_bytes, requested_bytes).ok_or_else(|| {
            let oldest = self.lock_state().stored_files.front().map(|(finished_ms, ..)| *finished_ms);
            Denial {
                retry_after_ms: oldest.map(|ms| ms.saturating_add(self.retention_ms).saturating_sub((self.clock)())),
                ..Reason::NoRoom.with_detail("the gate has no space to store the content; its operator must raise content_quota_bytes, or free disk space")
            }
        })?;
        Ok(ContentWriter {
            store: self.clone(),
            id: id.into(),
            is_shared,
            reserved_bytes,
            unwritten_bytes: reserved_bytes,
            appender: None,
            temporary_path: None,
        })
    }

    /// Returns response `id`, if its download has started and it has not expired.
    ///
    /// # Errors
    ///
    /// Fails if the file is unreadable or corrupt.
    pub fn get(&self, id: &str) -> Result<Option<Content>, DiskError> {
        self.remove_expired();
        let downloading = self.lock_state().downloading.get(id).cloned();
        if downloading.is_some() || !id.split(OWNER_SEPARATOR).all(is_url_safe) {
            return Ok(downloading);
        }
        let path = self.dir.join(id);
        match Content::open(&path) {
            Ok(content) => Ok(Some(content)),
            // A crash can leave a file without its head.
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) =>
            {
                Ok(None)
            }
            Err(error) => Err(disk::with_path_context(&path)(error)),
        }
    }

    /// Deletes the responses whose retention period has elapsed.
    pub fn remove_expired(&self) {
        let (mut state, now_ms) = (self.lock_state(), (self.clock)());
        let is_expired = |(finished_ms, ..): &mut (u64, _, _)| {
            finished_ms.saturating_add(self.retention_ms) <= now_ms
        };
        while let Some((_, id, size)) = state.stored_files.pop_front_if(is_expired) {
            let _ = fs::remove_file(self.dir.join(&id));
            state.stored_bytes -= size;
            *state.owner_bytes_mut(&id) -= size;
        }
    }

    /// Reserves `requested_bytes`, or the available bytes if they are at least `min_bytes`.
    fn reserve_bytes(
        &self,
        id: &str,
        is_shared: bool,
        min_bytes: u64,
        requested_bytes: u64,
    ) -> Option<u64> {
        self.remove_expired();
        let mut state = self.lock_state();
        let free_quota_bytes = self
            .quota_bytes
            .saturating_sub(state.stored_bytes + state.reserved_bytes);
        let owner_bytes = state.owner_bytes_mut(id);
        let granted_bytes = self.disk_space.reserve(|available_bytes| {
            let free = free_quota_bytes.min(available_bytes);
            let share = if is_shared {
                free.saturating_sub(*owner_bytes) / 2
            } else {
                free
            };
            Some(requested_bytes.min(share)).filter(|granted_bytes| *granted_bytes >= min_bytes)
        })?;
        *owner_bytes += granted_bytes;
        state.reserved_bytes += granted_bytes;
        Some(granted_bytes)
    }

    fn lock_state(&self) -> MutexGuard<'_, StoreState> {
        self.state.lock()
    }
}

impl StoreState {
    /// Stops counting the file called `id`.
    fn remove_file_entry(&mut self, id: &str) {
        let index = self
            .stored_files
            .iter()
            .rposition(|(_, name, _)| name == id);
        let size = index
            .and_then(|index| self.stored_files.remove(index))
            .map_or(0, |(_, _, size)| size);
        self.stored_bytes -= size;
        *self.owner_bytes_mut(id) -= size;
    }

    fn add_file_entry(&mut self, file: (u64, String, u64)) {
        self.stored_bytes += file.2;
        *self.owner_bytes_mut(&file.1) += file.2;
        self.stored_files.push_back(file);
    }

    fn release(&mut self, id: &str, reserved_bytes: u64) {
        self.reserved_bytes -= reserved_bytes;
        *self.owner_bytes_mut(id) -= reserved_bytes;
    }

    /// Returns the byte count of the owner of file `id`.
    fn owner_bytes_mut(&mut self, id: &str) -> &mut u64 {
        let owner = id
            .split_once(OWNER_SEPARATOR)
            .map_or("", |(_, owner)| owner);
        self.bytes_by_owner.entry(owner.into()).or_default()
    }
}

/// Renames `new_path` over `previous_path` if `content` is more complete, and otherwise deletes
/// `new_path`. Returns whether it replaced the file.
fn replace_if_more_complete(
    content: &Content,
    new_path: &Path,
    previous_path: &Path,
    store: &ContentStore,
) -> bool {
    let rank = |content: &Content| {
        (
            content.is_delivered(),
            content.head().status < 300,
            content.progress().bytes(),
        )
    };
    let is_more_complete = content.is_delivered()
        || !Content::open(previous_path).is_ok_and(|previous| rank(&previous) >= rank(content));
    if is_more_complete && fs::rename(new_path, previous_path).is_ok() {
        store.lock_state().remove_file_entry(
            &previous_path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy(),
        );
        return true;
    }
    let _ = fs::remove_file(new_path);
    false
}

impl ContentWriter {
    /// Starts the response, and returns its reader. A previous response with the same name remains
    /// until this one proves more complete.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be created or written.
    pub fn start(&mut self, head: ContentHead) -> io::Result<Content> {
        // The lock prevents `get` from finding the file before it is listed as downloading.
        let mut state = self.store.lock_state();
        let mut path = self.store.dir.join(&self.id);
        if path.exists() {
            path.set_extension("new");
            state.remove_file_entry(&format!("{}.new", self.id));
            let _ = fs::remove_file(&path);
            self.temporary_path = Some(path.clone());
        }
        let appender = Appender::create(&path, head)?;
        let content = self.appender.insert(appender).content.clone();
        state.downloading.insert(self.id.clone(), content.clone());
        Ok(content)
    }

    /// Ends the response, and makes it durable.
    pub fn finish(&mut self, is_complete: bool) {
        let Some(appender) = self.appender.take() else {
            return;
        };
        let (store, size) = (
            &self.store,
            appender.file_bytes().next_multiple_of(BLOCK_BYTES),
        );
        let content = appender.content.clone();
        let synced = appender
            .finish(is_complete)
            .map_err(disk::with_path_context(&store.dir));
        let is_stored = (self.temporary_path.take()).is_none_or(|new_path| {
            replace_if_more_complete(&content, &new_path, &store.dir.join(&self.id), store)
        });
        if let Err(error) = synced.and_then(|()| disk::sync_dir(&store.dir)) {
            tracing::warn!(%error, "failed to sync purchased content; it may not survive a power failure");
        }
        let mut state = store.lock_state();
        state.downloading.remove(&self.id);
        if is_stored {
            state.add_file_entry(((store.clock)(), self.id.clone(), size));
        }
        state.release(&self.id, std::mem::take(&mut self.reserved_bytes));
        drop(state);
        self.release_disk_space_except(0);
    }

    fn release_disk_space_except(&mut self, unwritten_bytes: u64) {
        let previous_bytes = std::mem::replace(&mut self.unwritten_bytes, unwritten_bytes);
        (self.store.disk_space).release(previous_bytes - unwritten_bytes);
    }
}

impl io::Write for ContentWriter {
    /// Appends to the body. Fails once the quota or the disk is full.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let appender = self.appender.as_ref().ok_or(ErrorKind::InvalidInput)?;
        let missing_bytes =
            (appender.file_bytes() + bytes.len() as u64).saturating_sub(self.reserved_bytes);
        if missing_bytes > 0 {
            let granted_bytes = self.store.reserve_bytes(
                &self.id,
                self.is_shared,
                missing_bytes,
                missing_bytes.max(RESERVE_BYTES),
            );
            let storage_full_error = || {
                io::Error::new(
                    ErrorKind::StorageFull,
                    "the gate has no space to store the rest of the content",
                )
            };
            let added_bytes = granted_bytes.ok_or_else(storage_full_error)?;
            self.reserved_bytes += added_bytes;
            self.unwritten_bytes += added_bytes;
        }
        appender.append(bytes)?;
        let unwritten_bytes = self.reserved_bytes - appender.file_bytes();
        self.release_disk_space_except(unwritten_bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for ContentWriter {
    fn drop(&mut self) {
        self.finish(false);
        self.store
            .lock_state()
            .release(&self.id, self.reserved_bytes);
        self.release_disk_space_except(0);
    }
}
