//! A write-once byte buffer that may be larger than memory.

use std::io::{self, Read, Write};

/// The number of bytes that a spilling spool buffers before it writes to its file.
#[cfg(feature = "os")]
const MEMORY_BYTES: usize = 4 << 20;

/// An append-only byte buffer. The default spool stays in memory.
#[derive(Debug, Default)]
pub struct Spool {
    #[cfg(feature = "os")]
    spills: bool,
    /// An unnamed temporary file, which no other process can open and which is deleted on exit.
    #[cfg(feature = "os")]
    file: Option<std::fs::File>,
    file_len: u64,
    /// The bytes after those in the file.
    memory: Vec<u8>,
}

impl Spool {
    /// Returns a spool that spills to a temporary file as it grows, with the `os` feature.
    pub fn new_spilling() -> Self {
        Self {
            #[cfg(feature = "os")]
            spills: true,
            ..Self::default()
        }
    }

    /// Replaces the contents with `bytes`, in memory.
    pub(crate) fn replace(&mut self, bytes: Vec<u8>) {
        *self = Self::default();
        self.memory = bytes;
    }

    /// Returns the total number of bytes, in the file and in memory.
    pub fn len(&self) -> u64 {
        self.file_len + self.memory.len() as u64
    }

    /// Returns whether the spool contains no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Fills `buffer` from `offset` on.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let from_file = self
            .file_len
            .saturating_sub(offset)
            .min(buffer.len() as u64);
        let (front, back) = buffer.split_at_mut(from_file as usize);
        self.read_file(offset, front)?;
        let start = offset.saturating_sub(self.file_len) as usize;
        self.memory.get(start..).unwrap_or(&[]).read_exact(back)
    }

    /// Returns a reader over all bytes, from the start.
    pub(crate) fn reader(&self) -> impl Read + Send {
        SpoolReader {
            spool: self,
            offset: 0,
        }
    }

    #[cfg(feature = "os")]
    fn read_file(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        use std::os::unix::fs::FileExt;
        (self.file.iter()).try_for_each(|file| file.read_exact_at(buffer, offset))
    }

    #[cfg(not(feature = "os"))]
    fn read_file(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        Ok(())
    }

    /// Moves the buffered bytes to the file. If the temporary directory is missing, read-only or
    /// full, falls back to memory.
    #[cfg(feature = "os")]
    fn spill(&mut self) {
        let mut write = || {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            file.write_all(&self.memory)
        };
        match write() {
            Ok(()) => {
                self.file_len += self.memory.len() as u64;
                self.memory.clear();
            }
            Err(error) => {
                self.spills = false;
                static WARNING: std::sync::Once = std::sync::Once::new();
                let message = "TMPDIR takes no temporary file, so memory is used instead";
                // The command shows the warnings of this target.
                WARNING.call_once(|| tracing::warn!("{message}: {error}"));
            }
        }
    }
}

/// A write fails only when memory runs out.
impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.memory.try_reserve(bytes.len())?;
        self.memory.extend_from_slice(bytes);
        #[cfg(feature = "os")]
        if self.spills && self.memory.len() >= MEMORY_BYTES {
            self.spill();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct SpoolReader<'a> {
    spool: &'a Spool,
    offset: u64,
}

impl Read for SpoolReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (self.spool.len() - self.offset).min(buffer.len() as u64) as usize;
        self.spool.read_at(self.offset, &mut buffer[..len])?;
        self.offset += len as u64;
        Ok(len)
    }
}

#[cfg(feature = "testing")]
impl Spool {
    /// Truncates the file to zero bytes, to simulate a disk failure.
    ///
    /// # Errors
    ///
    /// Returns the error of the truncation.
    pub fn truncate_file(&self) -> io::Result<()> {
        self.file.iter().try_for_each(|file| file.set_len(0))
    }
}

#[cfg(all(test, feature = "os"))]
mod tests {
    use super::*;

    #[test]
    fn reads_return_the_written_bytes_across_the_spill_boundary() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut bytes = vec![0; 5 * MEMORY_BYTES / 2];
        rng.fill(&mut bytes);
        let mut spool = Spool::new_spilling();
        for chunk in bytes.chunks(100_003) {
            spool.write_all(chunk).unwrap();
        }
        let boundary = spool.file_len as usize;
        assert!(boundary > 0 && spool.memory.len() < MEMORY_BYTES);
        for start in [0, boundary - 9, boundary - 4, boundary, bytes.len() - 9] {
            let mut buffer = [0; 9];
            spool.read_at(start as u64, &mut buffer).unwrap();
            assert_eq!(buffer, bytes[start..start + 9]);
        }
        assert!(spool.read_at(spool.len() - 1, &mut [0; 2]).is_err());
        let mut all_bytes = Vec::new();
        spool.reader().read_to_end(&mut all_bytes).unwrap();
        assert!(all_bytes == bytes);
    }
}
