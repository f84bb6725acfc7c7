//! Consistency and inclusion proofs against a signed tree head. Neither verifies the head's
//! signatures.

use std::{fmt, str::FromStr};

use super::{
    NoteError, SignedHead,
    note::{decode_hash, encode_hash, parse_decimal},
};
use crate::format::{Hash, merkle};

/// A proof that a tree head extends a previous tree. The text format is the request body of
/// c2sp.org/tlog-witness's `add-checkpoint`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsistencyProof {
    /// The size of the previous tree.
    pub old_size: u64,
    /// The RFC 9162 consistency path.
    pub path: Vec<Hash>,
    /// The new tree head.
    pub head: SignedHead,
}

/// A proof that a tree includes an entry. The text format is c2sp.org/tlog-proof.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EntryProof {
    /// The entry's index.
    pub index: u64,
    /// The RFC 9162 inclusion path.
    pub path: Vec<Hash>,
    /// The tree head.
    pub head: SignedHead,
}

const ENTRY_PROOF_HEADER: &str = "c2sp.org/tlog-proof@v1\n";
const MAX_PATH_LEN: usize = 63;

impl ConsistencyProof {
    /// Returns whether the proof is valid for the previous root `old_root`.
    pub fn extends(&self, old_root: Hash) -> bool {
        let (size, root) = (self.head.size(), self.head.root());
        match self.old_size {
            0 => self.path.is_empty() && (size > 0 || root == Hash::of(b"")),
            old_size => {
                merkle::compute_consistency_root(old_size, old_root, size, &self.path) == Some(root)
            }
        }
    }
}

impl EntryProof {
    /// Returns whether the proof is valid for the entry `id`.
    pub fn includes(&self, id: &Hash) -> bool {
        let leaf = merkle::leaf_hash(&id.0);
        merkle::compute_inclusion_root(leaf, self.index, self.head.size(), &self.path)
            == Some(self.head.root())
    }
}

impl FromStr for ConsistencyProof {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let (old_size, path, head) = parse_proof(text, "old ")?;
        Ok(Self {
            old_size,
            path,
            head,
        })
    }
}

impl FromStr for EntryProof {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let text = text.strip_prefix(ENTRY_PROOF_HEADER).ok_or(NoteError(
            "a tlog-proof starts with the line c2sp.org/tlog-proof@v1, and its lines end in LF",
        ))?;
        let extra = text.split_once('\n').filter(|_| text.starts_with("extra "));
        let (index, path, head) = parse_proof(extra.map_or(text, |(_, rest)| rest), "index ")?;
        Ok(Self { index, path, head })
    }
}

impl fmt::Display for ConsistencyProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "old {}", self.old_size)?;
        write_path_and_head(f, &self.path, &self.head)
    }
}

impl fmt::Display for EntryProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{ENTRY_PROOF_HEADER}index {}", self.index)?;
        write_path_and_head(f, &self.path, &self.head)
    }
}

fn parse_proof(text: &str, label: &str) -> Result<(u64, Vec<Hash>, SignedHead), NoteError> {
    let malformed = NoteError(
        "a proof is a line with a number, up to 63 hashes in base64, an empty line and a tree head, with LF line ends",
    );
    let (proof, head) = text.split_once("\n\n").ok_or(malformed)?;
    let mut lines = proof.split('\n');
    let number = (lines.next()).and_then(|line| parse_decimal(line.strip_prefix(label)?));
    let path: Option<Vec<_>> = lines.take(MAX_PATH_LEN + 1).map(decode_hash).collect();
    Ok((
        number.ok_or(malformed)?,
        (path.filter(|path| path.len() <= MAX_PATH_LEN)).ok_or(malformed)?,
        head.parse()?,
    ))
}

fn write_path_and_head(
    f: &mut fmt::Formatter<'_>,
    path: &[Hash],
    head: &SignedHead,
) -> fmt::Result {
    for hash in path {
        writeln!(f, "{}", encode_hash(hash))?;
    }
    write!(f, "\n{head}")
}
