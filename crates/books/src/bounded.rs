//! A size limit for input that is read as a stream.

use std::io::{self, Read};

/// A reader that fails once `inner` has returned more than `limit` bytes.
pub struct BoundedReader<R> {
    inner: R,
    limit: u64,
    bytes_read: u64,
}

impl<R> BoundedReader<R> {
    /// Creates a reader that fails if `inner` yields more than `limit` bytes.
    pub fn new(inner: R, limit: u64) -> Self {
        Self {
            inner,
            limit,
            bytes_read: 0,
        }
    }

    /// Resets the byte count to zero.
    pub(crate) fn reset(&mut self) {
        self.bytes_read = 0;
    }
}

impl<R: Read> Read for BoundedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(buffer)?;
        self.bytes_read += len as u64;
        check_size(self.bytes_read, self.limit).map(|()| len)
    }
}

/// Opens the file at `path`, and fails immediately if it is larger than `limit` bytes.
#[cfg(feature = "os")]
pub fn open(path: &std::path::Path, limit: u64) -> io::Result<std::fs::File> {
    let file = std::fs::File::open(path)?;
    check_size(file.metadata()?.len(), limit).map(|()| file)
}

/// Fails if `len` exceeds `limit`.
pub fn check_size(len: u64, limit: u64) -> io::Result<()> {
    if len <= limit {
        return Ok(());
    }
    let cause = format!("larger than the limit of {limit} bytes");
    Err(io::Error::new(io::ErrorKind::FileTooLarge, cause))
}
