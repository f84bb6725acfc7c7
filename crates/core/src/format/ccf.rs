//! Inclusion proofs of the Confidential Consortium Framework (tree type 2), which Microsoft's SCITT
//! ledger issues.

use serde::Serialize;

use super::{
    Hash,
    cbor::{self, DecodeMode, Fields, Value},
};

/// The value of header 395.
pub(crate) const CCF_LEDGER_SHA256: u64 = 2;
const LEAF: i64 = 1;
const PATH: i64 = 2;
const MAX_EVIDENCE_BYTES: usize = 1024;
const MAX_PATH_LEN: usize = 64;

/// The location of an entry in a CCF ledger. A CCF receipt contains no leaf index or tree size.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CcfInclusion {
    /// The ledger's name, if the receipt contains it.
    pub origin: Option<String>,
    /// The transaction that registered the entry, as `VIEW.SEQNO`, if the leaf contains it.
    pub transaction: Option<String>,
    /// The signed root.
    pub root: Hash,
    /// The signing time of the root, with second precision, if the receipt contains it.
    pub time_ms: Option<u64>,
}

#[derive(Debug, Clone)]
pub(crate) struct CcfProof {
    transaction_hash: Hash,
    evidence: String,
    /// The SHA-256 of the statement.
    pub entry: Hash,
    /// Each sibling from the leaf up, and whether it is on the left.
    pub path: Vec<(bool, Hash)>,
}

impl CcfProof {
    pub(crate) fn from_value(wrapped: &Value<'_>) -> Option<Self> {
        let proof = cbor::decode(wrapped.as_bytes()?, DecodeMode::Lenient).ok()?;
        let proof = Fields::from_value(&proof, "").ok()?;
        let [transaction_hash, evidence, entry] = proof.get(LEAF)?.as_array()? else {
            return None;
        };
        let parse_sibling = |step: &Value<'_>| match step.as_array()? {
            [Value::Bool(is_left), hash] => Some((*is_left, hash.as_hash()?)),
            _ => None,
        };
        let (evidence, path) = (evidence.as_text()?, proof.get(PATH)?.as_array()?);
        if !(1..=MAX_EVIDENCE_BYTES).contains(&evidence.len()) || path.len() > MAX_PATH_LEN {
            return None;
        }
        Some(Self {
            transaction_hash: transaction_hash.as_hash()?,
            evidence: evidence.into(),
            entry: entry.as_hash()?,
            path: path.iter().map(parse_sibling).collect::<Option<_>>()?,
        })
    }

    /// Computes the root. A leaf hashes 96 bytes and a node 64, so CCF needs no domain separation
    /// prefix.
    pub(crate) fn compute_root(&self) -> Hash {
        let evidence = Hash::of(self.evidence.as_bytes());
        let leaf = Hash::of_parts(&[&self.transaction_hash.0, &evidence.0, &self.entry.0]);
        (self.path.iter()).fold(leaf, |node, (is_left, sibling)| match is_left {
            true => Hash::of_parts(&[&sibling.0, &node.0]),
            false => Hash::of_parts(&[&node.0, &sibling.0]),
        })
    }

    /// Returns `VIEW.SEQNO` from the commit evidence, whose format is `ce:VIEW.SEQNO:DIGEST`.
    pub(crate) fn transaction(&self) -> Option<&str> {
        Some(self.evidence.strip_prefix("ce:")?.split_once(':')?.0)
    }
}
