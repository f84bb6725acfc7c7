use std::{error::Error, io, path::PathBuf};

use cedulon_core::{
    format::{PublicKey, SignError},
    misbehaviour::Misbehaviour,
    scitt::{HistoryError, ProofError, ReceiptError, wire::Problem},
    tlog::format_entry_count,
};

/// The reason why a request produced no valid response.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The witness's address is not an HTTP URL.
    #[error("the witness's address must be a URL such as http://127.0.0.1:8930")]
    InvalidUrl,
    /// No response was received.
    #[error("cannot reach the witness at {address}: {cause}")]
    Unreachable {
        /// The scheme, host and port.
        address: String,
        /// The transport error.
        #[source]
        cause: Box<dyn Error + Send + Sync>,
    },
    /// The witness returned an error response.
    #[error("the witness returned {0}")]
    Rejected(#[from] Problem),
    /// The response violates the protocol.
    #[error("the witness's response is malformed: {0}")]
    Malformed(&'static str),
    /// A search exceeds the limit on result pages or candidates.
    #[error("too many statements are about this hash; specify the issuer")]
    TooManyMatches,
    /// A receipt does not verify under the pinned key.
    #[error(transparent)]
    Receipt(#[from] ReceiptError),
    /// A Transparent Statement does not verify.
    #[error(transparent)]
    Proof(#[from] ProofError),
    /// A history does not verify.
    #[error(transparent)]
    History(#[from] HistoryError),
    /// The witness's statement of its current tree does not verify.
    #[error("the witness's tree head is invalid: {}", .0.cause)]
    TreeHead(#[source] HistoryError),
    /// The witness signs with a successor of the pinned key. This is not misbehaviour.
    #[error(
        "the witness has a new key: the pinned {pinned} was rotated to {successor}. Confirm that with its operator, since an attacker with the old key could sign a succession too, and then pin the new key. Earlier proofs still verify under the old one"
    )]
    Rotated {
        /// The key that was pinned.
        pinned: PublicKey,
        /// The key that signed the response.
        successor: PublicKey,
    },
    /// No key is pinned, and the witness presents a different key than in a previous request.
    #[error(
        "the witness's key has changed from {known} to {presented}, with no succession. It may have lost its data, or be another server. Confirm the new key with its operator, and then pin it with --witness-key, or delete {}",
        Vec::from_iter(records.iter().map(|path| path.display().to_string())).join(" and ")
    )]
    KeyChanged {
        /// The key that was recorded for the witness's address or origin.
        known: PublicKey,
        /// The key that the witness presents now.
        presented: PublicKey,
        /// The files in the state directory that record the previous key.
        records: Vec<PathBuf>,
    },
    /// The witness's log is smaller than a tree head that it previously signed.
    #[error(
        "the witness's log has {}, but it signed a tree head of {remembered} earlier. It may be running on an old copy of its data; its operator must restore the complete log",
        format_entry_count(*served)
    )]
    Behind {
        /// The size of the stored tree head.
        remembered: u64,
        /// The witness's current tree size.
        served: u64,
    },
    /// The witness did not prove that its response is consistent with the stored tree head.
    #[error(
        "the witness responded from a tree of {}, and did not prove that consistent with the tree of {remembered} that it signed earlier: {cause}",
        format_entry_count(*answered)
    )]
    Inconsistent {
        /// The size of the stored tree head.
        remembered: u64,
        /// The size of the tree in the response.
        answered: u64,
        /// The error in fetching or verifying the consistency proof.
        #[source]
        cause: Box<ClientError>,
    },
    /// The witness signed two different trees of one size.
    #[error("the witness has forked its log: it signed two different trees of {}{}", format_entry_count(*size), format_proof_hint(.saved))]
    Fork {
        /// The size of both trees.
        size: u64,
        /// The two signatures, which anyone can check.
        proof: Box<Misbehaviour>,
        /// The path of the saved proof, if the state directory is writable.
        saved: Option<PathBuf>,
    },
    /// The stored tree head cannot be read.
    #[error("failed to read the witness's stored tree head: {0}")]
    HeadStore(#[from] HeadStoreError),
    /// A nonce could not be generated.
    #[error(transparent)]
    Random(#[from] SignError),
}

/// The reason why a stored tree head cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum HeadStoreError {
    /// Reading the file failed with an I/O error.
    #[error("{}: {}", .0.display(), .1)]
    Unreadable(PathBuf, #[source] io::Error),
    /// A newer release wrote the file.
    #[error("{}: its format is version {version}, which needs a newer release", path.display())]
    Newer {
        /// The path of the file.
        path: PathBuf,
        /// The file's format version.
        version: u32,
    },
    /// The file contains no valid tree head of this witness.
    #[error("{}: the file is corrupt; replace it with a copy from another client of this witness", .0.display())]
    Corrupt(PathBuf, #[source] Box<dyn std::error::Error + Send + Sync>),
}

impl ClientError {
    /// Returns whether a response failed verification, as opposed to being missing or unusable.
    pub fn is_verification_failure(&self) -> bool {
        matches!(
            self,
            Self::Receipt(_)
                | Self::Proof(_)
                | Self::History(_)
                | Self::TreeHead(_)
                | Self::Fork { .. }
        )
    }
}

fn format_proof_hint(saved: &Option<PathBuf>) -> String {
    (saved.as_ref()).map_or_else(String::new, |path| {
        format!(". `witness verify` checks the proof in {}", path.display())
    })
}
