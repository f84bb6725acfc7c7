//! Evidence of witness misbehaviour that a monitor or client detected, in an offline-verifiable
//! file format.

mod signed_page;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::signed_page::{SignedPage, referenced_keys};
use crate::{
    format::{
        Hash, PublicKey,
        json::{VersionedError, parse_versioned},
        merkle,
    },
    scitt::{
        SignedTree, Statement,
        replay::{Base64, find_provable_error},
    },
    tlog::{SignedHead, format_entry_count},
};

const VERSION: u32 = 1;

/// A claim of witness misbehaviour, with the signatures that support it. `Display` describes the
/// claim, which is untrusted until [`Self::verify`] succeeds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Misbehaviour {
    version: u32,
    #[serde(flatten)]
    charge: MisbehaviourClaim,
    /// The succession statements of the witness's key.
    rotations: Vec<Base64>,
}

/// An error from verifying a [`Misbehaviour`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum MisbehaviourProofError {
    /// The signatures are not by the witness key or a successor.
    #[error("the evidence is not signed by this witness key or a successor")]
    KeyMismatch,
    /// The evidence does not support the claim.
    #[error("the evidence does not support the claim")]
    InsufficientEvidence,
    /// The claim cannot be verified offline.
    #[error(
        "this claim depends on {0}, which cannot be verified offline; run `witness monitor` to check it"
    )]
    RequiresLogAccess(&'static str),
}

/// A kind of witness misbehaviour, with its evidence.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(
    tag = "misbehaviour",
    rename_all = "kebab-case",
    rename_all_fields = "camelCase"
)]
pub enum MisbehaviourClaim {
    /// `path` proves that the prefix of `larger` with `smaller`'s size has the root `prefix_root`.
    Fork {
        /// The tree whose size is not greater than that of `larger`.
        smaller: TreeClaim,
        /// The tree that does not extend `smaller`.
        larger: TreeClaim,
        /// The root of `larger` at the size of `smaller`.
        prefix_root: Hash,
        /// The consistency proof from `prefix_root` to the root of `larger`.
        path: Vec<Hash>,
    },
    /// The witness served a tree that is smaller than one that it signed earlier.
    Rollback {
        /// The larger, earlier tree.
        seen: TreeClaim,
        /// The smaller tree head that was served.
        served: SignedHead,
    },
    /// The log contains an entry that the admission rules reject.
    BadEntry {
        /// The head of a tree that contains `entry`.
        head: SignedHead,
        /// A description of the violated rule.
        reason: String,
        /// The invalid entry.
        entry: IncludedEntry,
        /// The earlier entry that makes `entry` invalid, if any.
        earlier: Option<IncludedEntry>,
    },
    /// `entry` is in the tree that `page` describes, but `page` omits it.
    Omission {
        /// The signed history page.
        page: Base64,
        /// A description of what `page` omits.
        lacks: String,
        /// The omitted entry.
        entry: IncludedEntry,
    },
    /// The served tiles do not match a signed tree head.
    BadTiles {
        /// The tree head that the tiles were checked against.
        head: SignedHead,
        /// A description of the mismatch.
        reason: String,
    },
}

/// A witness-signed commitment to a tree size and root.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TreeClaim {
    /// A C2SP signed tree head.
    Head(SignedHead),
    /// The bytes of a signed history page.
    History(Base64),
    /// The bytes of a [`SignedTree`].
    Cose(Base64),
}

/// A log entry with its inclusion proof.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IncludedEntry {
    /// The entry's index in the log.
    pub index: u64,
    /// The bytes of the logged statement.
    pub statement: Base64,
    /// The Merkle inclusion path.
    pub path: Vec<Hash>,
}

impl Misbehaviour {
    /// Creates the claim that a witness signed two different trees of the same size. `rotations`
    /// are the successions from the key of `first` to the key of `second`.
    pub fn from_fork(first: &SignedTree, second: &SignedTree, rotations: Vec<Vec<u8>>) -> Self {
        let charge = MisbehaviourClaim::Fork {
            smaller: TreeClaim::Cose(Base64(first.bytes().into())),
            larger: TreeClaim::Cose(Base64(second.bytes().into())),
            prefix_root: second.root(),
            path: Vec::new(),
        };
        Self::new(charge, rotations.into_iter().map(Base64).collect())
    }

    /// Parses the output of [`Self::to_json`] without verifying it.
    ///
    /// # Errors
    ///
    /// Fails if `text` is malformed or has a newer format version.
    pub fn from_json(text: &str) -> Result<Self, VersionedError> {
        parse_versioned(text, VERSION)
    }

    /// Returns the contents of the proof file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// Returns `fork`, `rollback`, `bad-entry`, `omission` or `bad-tiles`.
    pub fn kind(&self) -> &'static str {
        match self.charge {
            MisbehaviourClaim::Fork { .. } => "fork",
            MisbehaviourClaim::Rollback { .. } => "rollback",
            MisbehaviourClaim::BadEntry { .. } => "bad-entry",
            MisbehaviourClaim::Omission { .. } => "omission",
            MisbehaviourClaim::BadTiles { .. } => "bad-tiles",
        }
    }

    /// Verifies the claim offline against the signatures of `witness` and its successors. Returns a
    /// description derived only from verified data.
    ///
    /// # Errors
    ///
    /// Fails if another key signed the evidence, the evidence does not support the claim, or the
    /// claim requires access to the log.
    pub fn verify(&self, witness: &PublicKey) -> Result<String, MisbehaviourProofError> {
        let keys = follow_key_rotations(*witness, &self.rotations);
        let require = |condition: bool| {
            condition
                .then_some(())
                .ok_or(MisbehaviourProofError::InsufficientEvidence)
        };
        let mut verified_claim = self.charge.clone();
        match &mut verified_claim {
            MisbehaviourClaim::Fork {
                smaller,
                larger,
                prefix_root,
                path,
            } => {
                let ((size, root), larger) = (smaller.verify(&keys)?, larger.verify(&keys)?);
                let computed_root =
                    merkle::compute_consistency_root(size, *prefix_root, larger.0, path);
                require(computed_root == Some(larger.1) && *prefix_root != root)?;
            }
            MisbehaviourClaim::BadEntry {
                head,
                reason,
                entry,
                earlier,
            } => {
                let (size, root) = TreeClaim::Head(head.clone()).verify(&keys)?;
                let is_previous = |other: &IncludedEntry| {
                    other.index < entry.index && other.is_in_tree(size, root)
                };
                require(entry.is_in_tree(size, root) && earlier.as_ref().is_none_or(is_previous))?;
                let earlier = earlier.as_ref().map(|earlier| &earlier.statement.0[..]);
                *reason = find_provable_error(earlier, &entry.statement.0)
                    .map(|error| error.to_string())
                    .ok_or(MisbehaviourProofError::RequiresLogAccess(
                        "the absence of a log entry, or on a clock",
                    ))?;
            }
            MisbehaviourClaim::Omission { page, lacks, entry } => {
                let (size, root) = TreeClaim::History(page.clone()).verify(&keys)?;
                require(entry.is_in_tree(size, root))?;
                let parsed = SignedPage::verify(&page.0)
                    .ok()
                    .zip(Statement::verify(&entry.statement.0).ok());
                *lacks = parsed
                    .and_then(|(page, entry)| page.find_omission(&entry))
                    .ok_or(MisbehaviourProofError::InsufficientEvidence)?;
            }
            MisbehaviourClaim::Rollback { .. } => {
                return Err(MisbehaviourProofError::RequiresLogAccess(
                    "the order in which two tree heads were served",
                ));
            }
            MisbehaviourClaim::BadTiles { .. } => {
                return Err(MisbehaviourProofError::RequiresLogAccess(
                    "tiles, which are not signed",
                ));
            }
        }
        Ok(verified_claim.to_string())
    }

    /// Creates a proof of `charge`. `rotations` are the witness's key successions, in order.
    pub fn new(charge: MisbehaviourClaim, rotations: Vec<Base64>) -> Self {
        Self {
            version: VERSION,
            charge,
            rotations,
        }
    }
}

impl fmt::Display for Misbehaviour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.charge.fmt(f)
    }
}

impl fmt::Display for MisbehaviourClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fork {
                smaller, larger, ..
            } => {
                write!(
                    f,
                    "The witness signed {smaller} and {larger}, whose roots are inconsistent."
                )
            }
            Self::Rollback { seen, served } => write!(
                f,
                "The witness signed {seen}, and now serves only {}.",
                served.size()
            ),
            Self::BadEntry { entry, reason, .. } => {
                write!(
                    f,
                    "Entry {} should have been rejected: {reason}.",
                    entry.index
                )
            }
            Self::Omission { page, lacks, entry } => {
                let issuer =
                    SignedPage::verify(&page.0).map(|signed| signed.page.issuer.to_string());
                let (issuer, index) = (issuer.unwrap_or_default(), entry.index);
                write!(
                    f,
                    "The witness signed a history of {issuer} that leaves out {lacks}, which is entry {index} of the tree that it describes."
                )
            }
            Self::BadTiles { reason, .. } => write!(
                f,
                "The witness does not serve the log that it signed: {reason}."
            ),
        }
    }
}

impl TreeClaim {
    /// Returns the tree size and root, if one of `keys` signed them.
    fn verify(&self, keys: &[PublicKey]) -> Result<(u64, Hash), MisbehaviourProofError> {
        match self {
            Self::Head(head) => {
                (keys.iter().any(|key| head.is_signed_by(key))).then(|| (head.size(), head.root()))
            }
            Self::History(bytes) => (SignedPage::verify(&bytes.0).ok())
                .filter(|signed_page| keys.contains(signed_page.signed.issuer()))
                .map(|signed_page| (signed_page.page.tree_size, signed_page.page.root)),
            Self::Cose(bytes) => (keys.iter())
                .find_map(|key| SignedTree::verify(&bytes.0, key).ok())
                .map(|tree| (tree.size(), tree.root())),
        }
        .ok_or(MisbehaviourProofError::KeyMismatch)
    }
}

impl fmt::Display for TreeClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head(head) => write!(f, "a tree head of {}", format_entry_count(head.size())),
            Self::History(bytes) => {
                let size = SignedPage::verify(&bytes.0)
                    .map_or(0, |signed_page| signed_page.page.tree_size);
                write!(f, "a history at {}", format_entry_count(size))
            }
            Self::Cose(bytes) => {
                let (size, _) = SignedTree::parse_unverified(&bytes.0).unwrap_or_default();
                write!(f, "a tree head of {}", format_entry_count(size))
            }
        }
    }
}

impl IncludedEntry {
    /// Returns whether `path` proves this entry's inclusion in the tree of `size` and `root`.
    pub fn is_in_tree(&self, size: u64, root: Hash) -> bool {
        let leaf = merkle::leaf_hash(&Hash::of(&self.statement.0).0);
        merkle::compute_inclusion_root(leaf, self.index, size, &self.path) == Some(root)
    }
}

/// Returns `first_key`, followed by each successor key that `rotations` establish in order.
pub fn follow_key_rotations(first_key: PublicKey, rotations: &[Base64]) -> Vec<PublicKey> {
    let mut keys = vec![first_key];
    for rotation in rotations
        .iter()
        .flat_map(|bytes| Statement::verify(&bytes.0))
    {
        let is_next = keys.last() == Some(rotation.issuer());
        keys.extend(rotation.successor().filter(|_| is_next));
    }
    keys
}
