//! An append-only file of checksummed records: the only store that must not lose data.
//!
//! A batch of records is written and synced, and only then followed by a *seal*. An invalid frame
//! before a seal is therefore corruption of acknowledged data, and is an error. An invalid frame
//! with no later seal is the torn tail of a crash, and is truncated.
//!
//! Start with [`Journal::open`], replay with [`Journal::scan`], and convert the finished scan into
//! the [`JournalWriter`] with [`Scan::recover`].

mod backend;
mod copy;
mod frame;
mod scan;
#[cfg(any(test, feature = "testing"))]
mod simulated;

use std::{io, sync::Arc};

pub use backend::{Backend, open_file};
use cedulon_core::format::random_bytes;
pub use frame::MAX_RECORD_BYTES;
use frame::{FRAME_HEADER_BYTES, FrameKind};
pub use scan::{Scan, ScanItem};
#[cfg(any(test, feature = "testing"))]
pub use simulated::SimulatedDisk;

/// The type and version of a journal's records, so that one type is never opened as another.
#[derive(Debug, Clone, Copy)]
pub struct JournalFormat {
    /// The file's first eight bytes.
    pub magic: [u8; 8],
    /// The version of the records that this build reads and writes.
    pub version: u32,
}

/// An error in reading or writing a journal.
#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    /// The backend returned an I/O error.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// The file is too short or has a different magic number.
    #[error("not a journal of this kind, or its header is corrupt")]
    InvalidMagic,
    /// The file has a format version that this release does not read.
    #[error("its format is version {found}, and this release reads version {known}; upgrade")]
    Version {
        /// The file's version.
        found: u32,
        /// The version that this release reads.
        known: u32,
    },
    /// Acknowledged data does not match its checksum.
    #[error("acknowledged data is corrupt at byte {offset}; restore those bytes from a backup")]
    Corrupt {
        /// The offset of the corrupt record.
        offset: u64,
    },
    /// A copy contains bytes that the journal does not.
    #[error(
        "the copy is not a prefix of the journal: it belongs to another journal, is corrupt, or is longer"
    )]
    NotAPrefix,
    /// A record exceeds [`MAX_RECORD_BYTES`].
    #[error("a record of {0} bytes is too large")]
    TooLarge(usize),
    /// A previous write failed, so the backend's contents are unknown.
    #[error("a previous write failed; restart to recover")]
    Halted,
}

/// A read handle to a journal. Clones share the backend.
#[derive(Clone)]
pub struct Journal {
    backend: Arc<dyn Backend>,
    salt: [u8; 16],
}

impl Journal {
    /// The offset of the first record: after the magic, version, salt and their checksum.
    pub const START: u64 = 32;

    /// Returns the journal on `backend`, which [`Self::create`] must have initialized.
    ///
    /// # Errors
    ///
    /// Returns a [`JournalError`] if the header cannot be read, is corrupt, or does not match
    /// `format`.
    pub fn open(backend: Arc<dyn Backend>, format: JournalFormat) -> Result<Self, JournalError> {
        let mut header = [0; Self::START as usize];
        if backend.read_at(&mut header, 0)? < header.len() || !header.starts_with(&format.magic) {
            return Err(JournalError::InvalidMagic);
        }
        let file_version = u32::from_le_bytes(std::array::from_fn(|index| header[8 + index]));
        let salt = std::array::from_fn(|index| header[12 + index]);
        if header[..]
            != encode_file_header(
                JournalFormat {
                    version: file_version,
                    ..format
                },
                &salt,
            )
        {
            return Err(JournalError::Corrupt { offset: 0 });
        }
        if file_version != format.version {
            return Err(JournalError::Version {
                found: file_version,
                known: format.version,
            });
        }
        Ok(Self { backend, salt })
    }

    /// Returns the journal as [`Self::open`] does, but first writes a new header if `backend`
    /// contains no records.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Self::open`], and if the header cannot be written.
    pub fn create(backend: Arc<dyn Backend>, format: JournalFormat) -> Result<Self, JournalError> {
        if backend.size()? <= Self::START {
            let salt = random_bytes().map_err(io::Error::other)?;
            backend.write_at(&encode_file_header(format, &salt), 0)?;
            backend.sync()?;
        }
        Self::open(backend, format)
    }

    /// Writes the newer `format` to the header. Call it before the first record that requires that
    /// format. The header lies within one sector, so the update is atomic.
    ///
    /// # Errors
    ///
    /// Returns [`JournalError::Io`] if the write or sync fails.
    pub fn upgrade(&self, format: JournalFormat) -> Result<(), JournalError> {
        self.backend
            .write_at(&encode_file_header(format, &self.salt), 0)?;
        Ok(self.backend.sync()?)
    }

    /// Returns the random bytes that identify this journal, for binding derived files to it.
    pub fn salt(&self) -> [u8; 16] {
        self.salt
    }

    /// Returns the committed record at `offset`.
    ///
    /// # Errors
    ///
    /// Returns [`JournalError::Corrupt`] if no valid record starts at `offset`, or
    /// [`JournalError::Io`].
    pub fn read(&self, offset: u64) -> Result<Vec<u8>, JournalError> {
        // Most records fit in one read of this size.
        let mut bytes = vec![0; 768];
        let bytes_read = self.backend.read_at(&mut bytes, offset)?;
        bytes.truncate(bytes_read);
        let (_, len) = frame::parse_header(&bytes).ok_or(JournalError::Corrupt { offset })?;
        bytes.resize(FRAME_HEADER_BYTES + len, 0);
        if let Some(remainder) = bytes
            .get_mut(bytes_read..)
            .filter(|remainder| !remainder.is_empty())
        {
            self.backend
                .read_at(remainder, offset + bytes_read as u64)?;
        }
        match frame::verify_frame(&bytes, &self.salt, offset) {
            Some((FrameKind::Record, _)) => Ok(bytes.split_off(FRAME_HEADER_BYTES)),
            _ => Err(JournalError::Corrupt { offset }),
        }
    }

    /// Returns a scan from `offset`, which must be [`Self::START`], a record's offset, or a
    /// [`JournalWriter::end`].
    pub fn scan(&self, offset: u64) -> Scan {
        Scan::new(self.clone(), offset)
    }
}

/// The single writer of a journal. After any failure it rejects every commit.
pub struct JournalWriter {
    journal: Journal,
    committed: u64,
    pending: Vec<u8>,
    halted: bool,
}

impl JournalWriter {
    /// Adds the concatenation of `parts` as a record to the next commit, and returns its offset.
    ///
    /// # Errors
    ///
    /// Returns [`JournalError::TooLarge`] if the record exceeds [`MAX_RECORD_BYTES`].
    pub fn push(&mut self, parts: &[&[u8]]) -> Result<u64, JournalError> {
        self.push_frame(FrameKind::Record, parts)
    }

    /// Makes the pushed records durable with one sync, then seals them with `note`.
    ///
    /// # Errors
    ///
    /// Returns [`JournalError::Io`] if a write or the sync fails, and [`JournalError::Halted`]
    /// afterwards. The records may or may not be present at the next start.
    pub fn commit(&mut self, note: &[u8]) -> Result<(), JournalError> {
        if std::mem::replace(&mut self.halted, true) {
            return Err(JournalError::Halted);
        }
        self.write_pending()?;
        self.journal.backend.sync()?;
        self.push_frame(FrameKind::Seal, &[note])?;
        self.write_pending()?;
        self.halted = false;
        Ok(())
    }

    /// Returns the offset after the last commit's seal. The seal is synced only with the next
    /// commit, so state that must survive a power failure should store a record's offset instead.
    pub fn end(&self) -> u64 {
        self.committed
    }

    fn push_frame(&mut self, kind: FrameKind, parts: &[&[u8]]) -> Result<u64, JournalError> {
        let offset = self.committed + self.pending.len() as u64;
        frame::append(&mut self.pending, kind, parts, &self.journal.salt, offset)?;
        Ok(offset)
    }

    fn write_pending(&mut self) -> io::Result<()> {
        self.journal
            .backend
            .write_at(&self.pending, self.committed)?;
        self.committed += self.pending.len() as u64;
        self.pending.clear();
        Ok(())
    }
}

fn encode_file_header(format: JournalFormat, salt: &[u8; 16]) -> Vec<u8> {
    let mut header = [&format.magic[..], &format.version.to_le_bytes(), salt].concat();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: JournalFormat = JournalFormat {
        magic: *b"testtest",
        version: 1,
    };

    fn replay_journal(
        disk: &Arc<SimulatedDisk>,
    ) -> Result<(Vec<Vec<u8>>, JournalWriter), JournalError> {
        let mut scan = Journal::create(disk.clone(), FORMAT)?.scan(Journal::START);
        let mut records = Vec::new();
        while let Some(item) = scan.next_item()? {
            if let ScanItem::Record { payload, .. } = item {
                records.push(payload.to_vec());
            }
        }
        Ok((records, scan.recover(b"recovered")?))
    }

    fn create_journal_with_batches(batch_count: u8) -> (Arc<SimulatedDisk>, Vec<Vec<u8>>) {
        let disk = Arc::new(SimulatedDisk::default());
        let (mut records, mut writer) = replay_journal(&disk).unwrap();
        for batch in 0..batch_count {
            for len in [0, 9, 900] {
                let record = vec![batch; len];
                let offset = writer.push(&[&record]).unwrap();
                assert!(offset >= writer.end());
                records.push(record);
            }
            writer.commit(b"").unwrap();
        }
        (disk, records)
    }

    #[test]
    fn a_flipped_bit_in_any_acknowledged_byte_is_an_error() {
        let (disk, records) = create_journal_with_batches(2);
        let last_seal = disk.size().unwrap() - FRAME_HEADER_BYTES as u64;
        for offset in 0..disk.size().unwrap() {
            let copy = disk.after_restart();
            copy.flip_bit(offset);
            match replay_journal(&copy) {
                Ok((replayed, _)) => {
                    assert!(offset >= last_seal && replayed == records, "byte {offset}")
                }
                Err(error) => assert!(matches!(
                    error,
                    JournalError::Corrupt { .. } | JournalError::InvalidMagic
                )),
            }
        }
    }

    #[test]
    fn committed_records_survive_a_failure_at_any_step() {
        for (step, seed) in (0..6).flat_map(|step| (0..20).map(move |seed| (step, seed))) {
            let (disk, mut committed) = create_journal_with_batches(1);
            let (_, mut writer) = replay_journal(&disk).unwrap();
            disk.fail_after(step);
            for record in [vec![7; 2000], vec![8; 700]] {
                writer.push(&[&record]).unwrap();
                if writer.commit(b"").is_ok() {
                    committed.push(record);
                }
            }
            assert!(matches!(writer.commit(b""), Err(JournalError::Halted)));
            assert!(
                replay_journal(&disk.after_power_cut(seed))
                    .unwrap()
                    .0
                    .starts_with(&committed)
            );

            // After a failed sync, the page cache contains pages that were never written to disk.
            let restarted = disk.after_restart();
            let (replayed, _) = replay_journal(&restarted).unwrap();
            assert_eq!(
                replay_journal(&restarted.after_power_cut(seed)).unwrap().0,
                replayed
            );
        }
    }

    const NEWER_FORMAT: JournalFormat = JournalFormat {
        version: 2,
        ..FORMAT
    };

    fn create_upgraded_journal() -> (Arc<SimulatedDisk>, Vec<Vec<u8>>) {
        let (disk, records) = create_journal_with_batches(1);
        let journal = Journal::open(disk.clone(), FORMAT).unwrap();
        journal.upgrade(NEWER_FORMAT).unwrap();
        (disk.after_power_cut(0), records)
    }

    #[test]
    fn an_upgrade_preserves_the_records() {
        let (disk, records) = create_upgraded_journal();
        let upgraded = Journal::open(disk, NEWER_FORMAT).unwrap();
        assert_eq!(upgraded.read(Journal::START).unwrap(), records[0]);
    }

    #[test]
    fn an_older_release_rejects_an_upgraded_journal() {
        let (disk, _) = create_upgraded_journal();
        assert!(matches!(
            replay_journal(&disk),
            Err(JournalError::Version { .. })
        ));
    }

    #[test]
    fn a_newer_format_is_rejected_with_both_version_numbers() {
        let disk = Arc::new(SimulatedDisk::default());
        Journal::create(
            disk.clone(),
            JournalFormat {
                version: 2,
                ..FORMAT
            },
        )
        .unwrap();
        assert!(matches!(
            Journal::open(disk, FORMAT),
            Err(JournalError::Version { found: 2, known: 1 })
        ));
    }
}
