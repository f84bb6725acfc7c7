use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
};

use crate::{disk, disk::DiskError};

/// The file operations that a journal requires.
pub trait Backend: Send + Sync {
    /// Returns the length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Fills `buffer` from `offset`, and returns the byte count, which is short only at end of
    /// file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Writes all of `bytes` at `offset`.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Truncates the file to `size` bytes.
    fn truncate(&self, size: u64) -> io::Result<()>;

    /// Blocks until all previous writes are durable.
    fn sync(&self) -> io::Result<()>;
}

/// Returns the file `name` in `dir` as a backend. If `create` is set and the file is missing,
/// creates it durably with mode 0600.
///
/// # Errors
///
/// Returns a [`DiskError`] if the file cannot be opened or `dir` cannot be synced.
pub fn open_file(dir: &Path, name: &str, create: bool) -> Result<Arc<dyn Backend>, DiskError> {
    let path = dir.join(name);
    let file = File::options()
        .read(true)
        .write(true)
        .create(create)
        .mode(0o600)
        .open(&path)
        .map_err(disk::with_path_context(&path))?;
    if create {
        disk::sync_dir(dir)?;
    }
    Ok(Arc::new(file))
}

impl Backend for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match FileExt::read_at(self, &mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(byte_count) => filled += byte_count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No crash test uses a real file. The kernel rejects a sync of `/dev/null`, which proves the
    /// system call.
    #[test]
    fn sync_reaches_the_kernel() {
        let error = Backend::sync(&File::open("/dev/null").unwrap()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
    }
}
