//! The journal position that a gate persists in the state directory.
//!
//! An old copy of the books would pay the same idempotency keys again and spend the budget twice,
//! and nothing inside the copy shows that it is old. The stored position detects that. The state
//! directory is locked while the gate runs, so two copies cannot run concurrently either.

use std::{
    fs::File,
    io::ErrorKind,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use cedulon_core::format::PublicKey;
use cedulon_storage::{
    disk,
    disk::{Access, DirectoryLock, DiskError},
    journal::Journal,
    state::{StateDirectory, StateError, StateRole},
};
use serde::{Deserialize, Serialize};

use super::boot::BootRecord;
use crate::books::{GateBooksError, record::JournalPosition};

const STATE_FILE: &str = "books.json";
const VERSION: u32 = 1;
/// The file is padded to this, so that each update overwrites part of one sector and no more.
const FILE_BYTES: usize = 512;
/// The file is written before each response, which suffices if the process crashes. A sync per
/// write would add 50% to the cost of a single spend, so a power failure can lose this interval of
/// updates. That is harmless unless the journal, which is synced, is lost in the same failure.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// An error from using a gate's state directory.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GateStateError {
    /// The state directory is unavailable or not writable.
    #[error(transparent)]
    State(#[from] StateError),
    /// Another gate with this key has locked the directory.
    #[error("another process is running a gate with this key, perhaps from a copy of its directory; it has locked {}", .0.display())]
    InUse(PathBuf),
    /// The state file is corrupt.
    #[error("{} is corrupt, so the gate cannot determine whether its books are the latest: {source}", path.display())]
    Corrupt {
        /// The file.
        path: PathBuf,
        /// The parse error.
        source: serde_json::Error,
    },
    /// A later release wrote the file.
    #[error("{}: the format is version {found}, and this release reads version {VERSION}; upgrade", path.display())]
    Version {
        /// The file.
        path: PathBuf,
        /// The file's format version.
        found: u32,
    },
}

impl From<DiskError> for GateStateError {
    fn from(error: DiskError) -> Self {
        StateError::from(error).into()
    }
}

#[derive(Serialize, Deserialize)]
struct GateStateJson<T> {
    version: u32,
    position: T,
    boot: Option<BootRecord>,
}

/// The stored state that a gate reads at startup.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct StoredGateState {
    /// Whether a journal position is stored, which proves that the books are not an old copy.
    pub has_position: bool,
    /// The known forward step of the clock since the gate last trusted it.
    pub clock_step_ms: u64,
}

pub(super) struct GateStateFile {
    path: PathBuf,
    position: Option<JournalPosition>,
    /// The boot record from when the gate last trusted the clock.
    boot: Option<BootRecord>,
    boot_read_at: Option<Instant>,
    /// `None` until the first update of this run.
    file: Option<File>,
    unsynced_since: Option<Instant>,
    /// The file and the position in each state directory that these books used before.
    previous_positions: Vec<(PathBuf, JournalPosition)>,
    _locks: Vec<DirectoryLock>,
}

impl GateStateFile {
    /// Locks the state directory of the gate of `issuer`, and reads its state file.
    pub(super) fn open(state: &StateDirectory, issuer: &PublicKey) -> Result<Self, GateStateError> {
        let dir = state.ensure_dir(StateRole::Gate, issuer)?;
        let lock = DirectoryLock::acquire(&dir).map_err(|error| match error.cause.kind() {
            ErrorKind::WouldBlock => GateStateError::InUse(dir.clone()),
            _ => error.into(),
        })?;
        let path = dir.join(STATE_FILE);
        // Detect a read-only directory now, not at the first spend.
        disk::create_temp_file(&path, Access::Private)?;
        let (position, boot) = read_record(&path)?;
        let (mut locks, mut previous_positions) = (vec![lock], Vec::new());
        for dir in state.list_previous_dirs(StateRole::Gate, issuer) {
            match DirectoryLock::acquire(&dir) {
                Err(error) if error.cause.kind() == ErrorKind::WouldBlock => {
                    return Err(GateStateError::InUse(dir));
                }
                // A previous directory may be read-only. Its record is still checked.
                lock => locks.extend(lock.ok()),
            }
            let path = dir.join(STATE_FILE);
            previous_positions.extend(read_record(&path)?.0.map(|position| (path, position)));
        }
        Ok(Self {
            path,
            position,
            boot,
            boot_read_at: None,
            file: None,
            unsynced_since: None,
            previous_positions,
            _locks: locks,
        })
    }

    pub(super) fn get_stored_state(&self) -> StoredGateState {
        let step_ms = (BootRecord::read_current().zip(self.boot.as_ref()))
            .and_then(|(current, previous)| current.clock_step_since(previous));
        StoredGateState {
            has_position: self.position.is_some(),
            clock_step_ms: step_ms.unwrap_or(0).max(0).cast_unsigned(),
        }
    }

    /// Rejects a `journal` that does not contain the stored positions.
    pub(super) fn check_journal(&self, journal: &Journal) -> Result<(), GateBooksError> {
        let current = self.position.map(|position| (self.path.clone(), position));
        for (path, position) in current.iter().chain(&self.previous_positions) {
            if !position.is_in(journal)? {
                return Err(GateBooksError::OldCopy {
                    proof: path.clone(),
                });
            }
        }
        Ok(())
    }

    /// Persists `position`, which must be durable in the journal.
    pub(super) fn update(
        &mut self,
        position: JournalPosition,
        is_clock_trusted: impl Fn() -> bool,
        now: Instant,
    ) -> Result<(), GateStateError> {
        let has_new_boot = self.refresh_boot_record(is_clock_trusted, now);
        if has_new_boot || self.position != Some(position) {
            let stored = GateStateJson {
                version: VERSION,
                position,
                boot: self.boot.clone(),
            };
            let mut bytes = serde_json::to_vec(&stored).unwrap_or_default();
            bytes.resize(FILE_BYTES, b' ');
            self.write(&bytes)?;
            self.position = Some(position);
            self.unsynced_since.get_or_insert(now);
        }
        if self
            .unsynced_since
            .is_some_and(|since| now >= since + SYNC_INTERVAL)
        {
            self.sync()?;
        }
        Ok(())
    }

    /// Updates the boot record after a reboot or a small trusted forward step, and returns whether
    /// it changed. A backward step is ignored, so that its correction does not look like a jump.
    fn refresh_boot_record(&mut self, is_clock_trusted: impl Fn() -> bool, now: Instant) -> bool {
        if self
            .boot_read_at
            .is_some_and(|read_time| now < read_time + SYNC_INTERVAL)
        {
            return false;
        }
        self.boot_read_at = Some(now);
        let is_new = |boot: &BootRecord| {
            (self
                .boot
                .as_ref()
                .and_then(|previous| boot.clock_step_since(previous)))
            .is_none_or(|ms| ms > 1000)
        };
        let boot = BootRecord::read_current().filter(|boot| is_new(boot) && is_clock_trusted());
        boot.map(|boot| self.boot = Some(boot)).is_some()
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), DiskError> {
        let Some(file) = &self.file else {
            disk::replace(&self.path, bytes, Access::Private)?;
            let file = File::options().write(true).open(&self.path);
            self.file = Some(file.map_err(disk::with_path_context(&self.path))?);
            return Ok(());
        };
        file.write_all_at(bytes, 0)
            .map_err(disk::with_path_context(&self.path))
    }

    fn sync(&mut self) -> Result<(), DiskError> {
        let file = self.unsynced_since.take().and(self.file.as_ref());
        file.map_or(Ok(()), File::sync_data)
            .map_err(disk::with_path_context(&self.path))
    }
}

impl Drop for GateStateFile {
    fn drop(&mut self) {
        let _ = self.sync();
    }
}

fn read_record(
    path: &Path,
) -> Result<(Option<JournalPosition>, Option<BootRecord>), GateStateError> {
    match disk::read(path, 1 << 16) {
        Err(error) if error.cause.kind() == ErrorKind::NotFound => Ok((None, None)),
        bytes => parse_state_file(&bytes?, path.into()),
    }
}

fn parse_state_file(
    bytes: &[u8],
    path: PathBuf,
) -> Result<(Option<JournalPosition>, Option<BootRecord>), GateStateError> {
    let corruption_error = |source| GateStateError::Corrupt {
        path: path.clone(),
        source,
    };
    let stored: GateStateJson<Option<serde_json::Value>> =
        serde_json::from_slice(bytes).map_err(corruption_error)?;
    match stored.version {
        VERSION => {
            let position = serde_json::from_value(stored.position.unwrap_or_default());
            Ok((Some(position.map_err(corruption_error)?), stored.boot))
        }
        found => Err(GateStateError::Version { path, found }),
    }
}
