use std::io;

use super::{
    Journal, JournalError, JournalWriter,
    frame::{self, FRAME_HEADER_BYTES, FrameKind},
};

const READ_AHEAD_BYTES: usize = 256 << 10;
/// Bounds the work that a spurious kind byte can cause during the search for a seal.
const MAX_SEAL_BYTES: usize = 1 << 12;

/// A frame that a scan returns.
#[derive(Debug, Clone, Copy)]
pub enum ScanItem<'a> {
    /// A record, which is known to be durable once a seal follows or [`Scan::recover`] returns.
    Record {
        /// The record's offset in the journal.
        offset: u64,
        /// The record's contents.
        payload: &'a [u8],
    },
    /// The end of a commit.
    Seal {
        /// The note passed to the commit, of at most 4 KiB.
        note: &'a [u8],
    },
}

/// A sequential reader of a journal. Only [`Self::recover`] writes.
pub struct Scan {
    journal: Journal,
    /// The offset of `window[0]`.
    window_start: u64,
    window: Vec<u8>,
    position: u64,
    /// The end of the last seal.
    sealed_end: u64,
    /// The size of the backend at the first read. Later appends are ignored, since a partially
    /// written record would otherwise be reported as corruption.
    size: Option<u64>,
}

impl Scan {
    pub(super) fn new(journal: Journal, offset: u64) -> Self {
        Self {
            journal,
            window_start: offset,
            window: Vec::new(),
            position: offset,
            sealed_end: offset,
            size: None,
        }
    }

    /// Returns the next item, or `None` at the end or at a torn tail.
    ///
    /// # Errors
    ///
    /// Returns [`JournalError::Corrupt`] if an invalid frame precedes a seal, or
    /// [`JournalError::Io`].
    pub fn next_item(&mut self) -> Result<Option<ScanItem<'_>>, JournalError> {
        let offset = self.position;
        let Some((kind, len)) = self.read_frame_at(offset, |_, _| true)? else {
            return match self.has_seal_after(offset)? {
                true => Err(JournalError::Corrupt { offset }),
                false => Ok(None),
            };
        };
        self.position += (FRAME_HEADER_BYTES + len) as u64;
        if kind == FrameKind::Seal {
            self.sealed_end = self.position;
        }
        let payload = self.read_bytes_at(offset + FRAME_HEADER_BYTES as u64, len)?;
        Ok(Some(match kind {
            FrameKind::Record => ScanItem::Record { offset, payload },
            FrameKind::Seal => ScanItem::Seal { note: payload },
        }))
    }

    /// Returns the offset after the last item.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Reads to the end, truncates a torn tail, seals any unsealed records with `note`, and returns
    /// the writer.
    ///
    /// The unsealed records are rewritten first: after a failed sync, the page cache can contain
    /// pages that were never written to disk.
    ///
    /// # Errors
    ///
    /// Returns a [`JournalError`] on corruption or an I/O error.
    pub fn recover(mut self, note: &[u8]) -> Result<JournalWriter, JournalError> {
        while self.next_item()?.is_some() {}
        let backend = self.journal.backend.clone();
        let torn_bytes =
            backend
                .size()?
                .checked_sub(self.position)
                .ok_or(JournalError::Corrupt {
                    offset: self.position,
                })?;
        if torn_bytes > 0 {
            tracing::warn!(
                offset = self.position,
                bytes = torn_bytes,
                "truncating the journal's torn tail"
            );
            backend.truncate(self.position)?;
        }
        // The last seal was not synced either, so the rewrite starts before it.
        let rewrite_from = self
            .sealed_end
            .saturating_sub((FRAME_HEADER_BYTES + MAX_SEAL_BYTES) as u64)
            .max(Journal::START);
        let pending = self
            .read_bytes_at(rewrite_from, (self.position - rewrite_from) as usize)?
            .to_vec();
        let mut writer = JournalWriter {
            journal: self.journal,
            committed: rewrite_from,
            pending,
            halted: false,
        };
        if self.sealed_end < self.position {
            writer.commit(note)?;
        } else {
            writer.write_pending()?;
            backend.sync()?;
        }
        Ok(writer)
    }

    fn has_seal_after(&mut self, offset: u64) -> io::Result<bool> {
        for candidate in offset + 1..self.get_cached_size()? {
            if self
                .read_frame_at(candidate, |kind, len| {
                    kind == FrameKind::Seal && len <= MAX_SEAL_BYTES
                })?
                .is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_frame_at(
        &mut self,
        offset: u64,
        header_filter: fn(FrameKind, usize) -> bool,
    ) -> io::Result<Option<(FrameKind, usize)>> {
        let salt = self.journal.salt;
        match frame::parse_header(self.read_bytes_at(offset, FRAME_HEADER_BYTES)?) {
            Some((kind, len)) if header_filter(kind, len) => Ok(frame::verify_frame(
                self.read_bytes_at(offset, FRAME_HEADER_BYTES + len)?,
                &salt,
                offset,
            )),
            _ => Ok(None),
        }
    }

    fn get_cached_size(&mut self) -> io::Result<u64> {
        Ok(*self
            .size
            .insert(self.size.map_or_else(|| self.journal.backend.size(), Ok)?))
    }

    /// Returns `len` bytes from `offset`, or fewer at the end of the backend.
    fn read_bytes_at(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
        if offset < self.window_start
            || offset + len as u64 > self.window_start + self.window.len() as u64
        {
            let remaining = self.get_cached_size()?.saturating_sub(offset);
            self.window.resize(
                (len.max(READ_AHEAD_BYTES) as u64).min(remaining) as usize,
                0,
            );
            let bytes_read = self.journal.backend.read_at(&mut self.window, offset)?;
            self.window.truncate(bytes_read);
            self.window_start = offset;
        }
        let buffered = &self.window[(offset - self.window_start) as usize..];
        Ok(&buffered[..len.min(buffered.len())])
    }
}
