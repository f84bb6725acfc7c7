//! Reservations of free space on the file system that the content stores share.

use std::path::Path;

use parking_lot::Mutex;

/// Never reserved, so that content cannot prevent a write to the books.
pub(super) const DISK_MARGIN_BYTES: u64 = 64 << 20;

pub(super) struct DiskSpace {
    read_free_bytes: Box<dyn Fn() -> u64 + Send + Sync>,
    /// Reserved and not yet written, so the file system still reports these bytes as free.
    unwritten_bytes: Mutex<u64>,
}

impl DiskSpace {
    pub(super) fn new(read_free_bytes: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        Self {
            read_free_bytes: Box::new(read_free_bytes),
            unwritten_bytes: Mutex::default(),
        }
    }

    pub(super) fn from_directory(directory: &Path) -> Self {
        let directory = directory.to_owned();
        Self::new(move || read_free_bytes(&directory))
    }

    /// Reserves the size that `choose_size` returns for the number of available bytes.
    pub(super) fn reserve(&self, choose_size: impl FnOnce(u64) -> Option<u64>) -> Option<u64> {
        // Free space is read under the lock, or bytes written and released meanwhile would count as free.
        let mut unwritten_bytes = self.unwritten_bytes.lock();
        let available_bytes =
            (self.read_free_bytes)().saturating_sub(DISK_MARGIN_BYTES + *unwritten_bytes);
        let size = choose_size(available_bytes)?;
        *unwritten_bytes += size;
        Some(size)
    }

    /// Ends the reservation of `size` bytes that have been written or are no longer needed.
    pub(super) fn release(&self, size: u64) {
        *self.unwritten_bytes.lock() -= size;
    }
}

#[cfg(target_os = "linux")]
fn read_free_bytes(directory: &Path) -> u64 {
    rustix::fs::statvfs(directory).map_or(u64::MAX, |statistics| {
        statistics.f_bavail.saturating_mul(statistics.f_frsize)
    })
}

#[cfg(not(target_os = "linux"))]
fn read_free_bytes(_: &Path) -> u64 {
    u64::MAX
}
