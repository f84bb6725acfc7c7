//! Compact sets of the refs, nonces, rows and receipts of previous periods.

use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::format::Hash;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const DIGEST_BYTES: usize = 16;

/// The first half of a SHA-256 hash.
pub(super) type Digest = [u8; DIGEST_BYTES];

pub(super) fn truncate_hash(hash: Hash) -> Digest {
    std::array::from_fn(|index| hash.0[index])
}

/// A sorted multiset, which is serialized as the base64 of its concatenated digests.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct DigestMultiset(Vec<Digest>);

impl DigestMultiset {
    pub(super) fn count_occurrences(&self, digest: &Digest) -> usize {
        let start = self.0.partition_point(|other| other < digest);
        self.0[start..].partition_point(|other| other == digest)
    }

    pub(super) fn contains(&self, digest: &Digest) -> bool {
        self.0.binary_search(digest).is_ok()
    }
}

impl Extend<Digest> for DigestMultiset {
    fn extend<I: IntoIterator<Item = Digest>>(&mut self, digests: I) {
        self.0.extend(digests);
        self.0.sort();
    }
}

impl Serialize for DigestMultiset {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(self.0.as_flattened()))
    }
}

impl<'de> Deserialize<'de> for DigestMultiset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?);
        let bytes = bytes.map_err(de::Error::custom)?;
        let (digests, []) = bytes.as_chunks::<DIGEST_BYTES>() else {
            return Err(de::Error::invalid_length(
                bytes.len(),
                &"a multiple of 16 bytes",
            ));
        };
        let mut multiset = Self::default();
        multiset.extend(digests.iter().copied());
        Ok(multiset)
    }
}
