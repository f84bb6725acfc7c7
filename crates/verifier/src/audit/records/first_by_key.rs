//! An index over records whose keys stay in a table.

use std::{
    hash::{BuildHasher, Hash},
    io,
};

use foldhash::quality::RandomState;
use hashbrown::HashTable;

/// Maps a key to the first record that has it, in nine bytes per slot. A fingerprint match is only
/// a candidate, which is confirmed against the record's key.
pub(in crate::audit) struct FirstByKey {
    /// Each key's fingerprint, and the index of its first record.
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
}

impl FirstByKey {
    pub(in crate::audit) fn new(capacity: usize) -> Self {
        Self {
            table: HashTable::with_capacity(capacity),
            hasher: RandomState::default(),
        }
    }

    /// Adds the record at `index`, and returns the index of the first record with `key`. `has_key`
    /// returns whether the record at an index has that key.
    pub(in crate::audit) fn add(
        &mut self,
        index: usize,
        key: impl Hash,
        has_key: impl Fn(usize) -> io::Result<bool>,
    ) -> io::Result<usize> {
        let fingerprint = self.hasher.hash_one(key) as u32;
        let mut is_confirmed = Ok(false);
        // An error ends the search, as a match does.
        let is_match = |(other, index): &(u32, u32)| {
            *other == fingerprint && {
                is_confirmed = has_key(*index as usize);
                !matches!(is_confirmed, Ok(false))
            }
        };
        let rehash = |(other, _): &(u32, u32)| expand_fingerprint(*other);
        let entry = (self.table).entry(expand_fingerprint(fingerprint), is_match, rehash);
        is_confirmed?;
        Ok(entry.or_insert((fingerprint, index as u32)).get().1 as usize)
    }

    pub(in crate::audit) fn find(
        &self,
        key: impl Hash,
        has_key: impl Fn(usize) -> io::Result<bool>,
    ) -> io::Result<Option<usize>> {
        let fingerprint = self.hasher.hash_one(key) as u32;
        for &(other, index) in self.table.iter_hash(expand_fingerprint(fingerprint)) {
            if other == fingerprint && has_key(index as usize)? {
                return Ok(Some(index as usize));
            }
        }
        Ok(None)
    }
}

/// Repeats `fingerprint` in both halves, since the table takes the slot from a hash's low bits and
/// the tag from its high bits.
fn expand_fingerprint(fingerprint: u32) -> u64 {
    u64::from(fingerprint) << 32 | u64::from(fingerprint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_with_colliding_fingerprints_are_distinguished() {
        let (keys, mut index) = (["a", "b", "a", "c", "b"], FirstByKey::new(0));
        let first_indexes = [0, 1, 2, 3, 4].map(|position| {
            index
                .add(position, (), |other| Ok(keys[other] == keys[position]))
                .unwrap()
        });
        assert_eq!(first_indexes, [0, 1, 0, 3, 1]);
        assert_eq!(
            index
                .find((), |position| Ok(keys[position] == "c"))
                .unwrap(),
            Some(3)
        );
        assert_eq!(
            index
                .find((), |position| Ok(keys[position] == "d"))
                .unwrap(),
            None
        );
    }
}
