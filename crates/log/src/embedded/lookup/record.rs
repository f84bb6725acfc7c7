//! The index records of an entry.

use cedulon_core::scitt::Statement;
use cedulon_storage::run::Record;
use siphasher::sip::SipHasher13;

/// Records store entry indexes in 32 bits.
pub(in crate::embedded) const MAX_ENTRIES: u64 = u32::MAX as u64;

/// An issuer's key in four words, an epoch, and the index of an entry that has it.
pub(super) type EpochRecord = Record<6>;

/// A searchable attribute of an entry. Each record is a 32-bit tag and a 32-bit entry index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::embedded) enum Column {
    Id,
    Subject,
    Issuer,
}

/// Returns the records of the entry at `index`: one per [`Column`], and an epoch record for a
/// checkpoint.
pub(super) fn build_records(
    statement: &Statement,
    index: u64,
    salt: &[u8; 16],
) -> ([Record<1>; 3], Option<EpochRecord>) {
    let issuer = statement.iss().as_bytes();
    let tags = [
        compute_tag(&statement.id().0, salt),
        compute_tag(statement.subject().as_bytes(), salt),
        compute_tag(issuer, salt),
    ];
    let epoch = statement
        .epoch_claim()
        .map(|claim| epoch_record(issuer, claim.epoch, index));
    (tags.map(|tag| [tag | index]), epoch)
}

/// Returns the tag of `value` in the upper 32 bits. The hash is keyed with the journal's salt, so
/// that a client cannot craft a collision with another subject.
pub(super) fn compute_tag(value: &[u8], salt: &[u8; 16]) -> u64 {
    SipHasher13::new_with_key(salt).hash(value) & !MAX_ENTRIES
}

pub(super) fn epoch_record(issuer: &[u8], epoch: u64, index: u64) -> EpochRecord {
    let (words, _) = issuer.as_chunks();
    let word = |word_index: usize| words.get(word_index).copied().map_or(0, u64::from_be_bytes);
    [word(0), word(1), word(2), word(3), epoch, index]
}
