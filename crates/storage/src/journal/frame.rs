//! A frame is a 24-bit length, a kind byte, a CRC-32 and the payload. Integers are little-endian.

use super::JournalError;

/// The maximum size of a record.
pub const MAX_RECORD_BYTES: usize = (1 << 24) - 1;

pub(super) const FRAME_HEADER_BYTES: usize = 8;

/// Neither value is 0x00 or 0xff, which holes and erased flash read as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FrameKind {
    Record = 0x5a,
    Seal = 0xa5,
}

pub(super) fn append(
    buffer: &mut Vec<u8>,
    kind: FrameKind,
    parts: &[&[u8]],
    salt: &[u8; 16],
    offset: u64,
) -> Result<(), JournalError> {
    let len: usize = parts.iter().map(|part| part.len()).sum();
    if len > MAX_RECORD_BYTES {
        return Err(JournalError::TooLarge(len));
    }
    let start = buffer.len();
    buffer.extend((len as u32 | (kind as u32) << 24).to_le_bytes());
    buffer.extend([0; 4]);
    parts.iter().for_each(|part| buffer.extend_from_slice(part));
    let checksum = compute_checksum(&buffer[start..], salt, offset);
    buffer[start + 4..start + FRAME_HEADER_BYTES].copy_from_slice(&checksum);
    Ok(())
}

/// Returns the kind and payload length in the header at the start of `bytes`, unverified.
pub(super) fn parse_header(bytes: &[u8]) -> Option<(FrameKind, usize)> {
    let &[low, middle, high, kind, ..] = bytes.first_chunk::<FRAME_HEADER_BYTES>()?;
    let kind = [FrameKind::Record, FrameKind::Seal]
        .into_iter()
        .find(|candidate| *candidate as u8 == kind)?;
    Some((kind, u32::from_le_bytes([low, middle, high, 0]) as usize))
}

/// Like [`parse_header`], but only if `bytes` start with a complete frame with a valid checksum.
pub(super) fn verify_frame(
    bytes: &[u8],
    salt: &[u8; 16],
    offset: u64,
) -> Option<(FrameKind, usize)> {
    let (kind, len) = parse_header(bytes)?;
    let frame = bytes.get(..FRAME_HEADER_BYTES + len)?;
    (frame[4..FRAME_HEADER_BYTES] == compute_checksum(frame, salt, offset)).then_some((kind, len))
}

/// Includes `salt` and `offset`, so that neither a payload nor a relocated frame verifies as a
/// frame.
fn compute_checksum(frame: &[u8], salt: &[u8; 16], offset: u64) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    for part in [
        salt,
        &offset.to_le_bytes()[..],
        &frame[..4],
        &frame[FRAME_HEADER_BYTES..],
    ] {
        crc.update(part);
    }
    crc.finalize().to_le_bytes()
}
