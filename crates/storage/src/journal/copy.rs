use super::{Backend, Journal, JournalError};

const CHUNK_BYTES: u64 = 4 << 20;

impl Journal {
    /// Extends `copy` to this journal's last complete record, verifying each record, and returns
    /// the number of bytes added. The journal may be appended to concurrently.
    ///
    /// # Errors
    ///
    /// Returns [`JournalError::NotAPrefix`] if `copy` is not a prefix of the journal, and another
    /// [`JournalError`] on corruption or an I/O error.
    pub fn copy_to(&self, copy: &dyn Backend) -> Result<u64, JournalError> {
        let copy_size = copy.size()?;
        let mut scan = self.scan(Self::START);
        while scan.next_item()?.is_some() {}
        // After a power failure, acknowledged records may have no seal, so unsealed records are
        // copied too. Sync first, so that a commit in progress cannot be durable only in the copy.
        self.backend.sync()?;
        let end = scan.position();
        if copy_size > end {
            return Err(JournalError::NotAPrefix);
        }
        let (mut source_chunk, mut copy_chunk) =
            (vec![0; CHUNK_BYTES as usize], vec![0; CHUNK_BYTES as usize]);
        for offset in (0..end).step_by(CHUNK_BYTES as usize) {
            let source_chunk = &mut source_chunk[..(end - offset).min(CHUNK_BYTES) as usize];
            self.backend.read_at(source_chunk, offset)?;
            let existing_len = copy.read_at(&mut copy_chunk[..source_chunk.len()], offset)?;
            // Never overwrite existing bytes of the copy: it may be the only intact one.
            if source_chunk[..existing_len] != copy_chunk[..existing_len] {
                return Err(JournalError::NotAPrefix);
            }
            copy.write_at(&source_chunk[existing_len..], offset + existing_len as u64)?;
        }
        copy.sync()?;
        Ok(end - copy_size)
    }
}
