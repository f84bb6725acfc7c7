use std::path::PathBuf;

use cedulon_core::{
    format::{PublicKey, json::VersionedError},
    misbehaviour::MisbehaviourClaim,
    scitt::PolicyError,
    tlog::{NoteError, QuorumError, format_entry_count},
};
use cedulon_storage::disk::DiskError;

use crate::ClientError;

/// An error that prevents a check from reaching a verdict on the log.
#[derive(Debug, thiserror::Error)]
pub enum MonitorError {
    /// A request failed.
    #[error(transparent)]
    Client(#[from] ClientError),
    /// The tree head is malformed.
    #[error("the witness's tree head cannot be read: {0}")]
    Note(#[from] NoteError),
    /// The tree head is signed by a different key.
    #[error("the tree head is not signed by {0}, nor by a successor of that key")]
    Unsigned(PublicKey),
    /// The tree head has too few cosignatures.
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    /// The described tiles do not match the signed root.
    #[error("{0} must hash to the signed root, and does not")]
    BadTiles(String),
    /// The tree head remains smaller than another tree that the witness has signed.
    #[error("the tree head stays at {}, short of the {required} that are needed", format_entry_count(*served))]
    Lagging {
        /// The head's size.
        served: u64,
        /// The size of the other tree.
        required: u64,
    },
    /// A logged policy is unsupported, possibly because it comes from a newer release.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// A history is signed by a different witness.
    #[error("a history is signed by {0}, which is not the witness's key or a successor of it")]
    OtherHistory(PublicKey),
    /// The tree head's key or origin does not match the log's entries.
    #[error(
        "the tree head has signer {signer} and origin {origin}, which do not match the key and origin in the log's entries"
    )]
    OtherLog {
        /// The key that signed the tree head.
        signer: PublicKey,
        /// The origin in the tree head.
        origin: String,
    },
    /// The state that a previous run persisted cannot be parsed.
    #[error("{}: cannot be read as a monitor's state: {source}", path.display())]
    State {
        /// The path of the file.
        path: PathBuf,
        /// The parse error.
        source: VersionedError,
    },
    /// The witness misbehaved, and the proof could not be written.
    #[error("{charge} Its proof could not be saved: {source}")]
    UnsavedProof {
        /// The description of the misbehaviour.
        charge: String,
        /// The write error.
        source: DiskError,
    },
    /// A file cannot be read or written.
    #[error(transparent)]
    Disk(#[from] DiskError),
}

impl MonitorError {
    /// Returns whether the witness served a tree head that failed verification, as opposed to none.
    pub fn is_verification_failure(&self) -> bool {
        matches!(self, Self::Quorum(_) | Self::Unsigned(_))
    }
}

/// The reason why a check ends early.
pub(super) enum CheckFailure {
    Failed(MonitorError),
    Misbehaviour(Box<MisbehaviourClaim>),
}

impl<E: Into<MonitorError>> From<E> for CheckFailure {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
