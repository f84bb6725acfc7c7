//! Anchoring files at a witness, and fetching their proofs again.

#[cfg(feature = "http")]
mod anchor;
mod batch;
#[cfg(feature = "http")]
mod fetch;
#[cfg(feature = "http")]
mod majority;
mod own_chain;
#[cfg(feature = "http")]
mod proof_directory;

use std::path::PathBuf;

use cedulon_client::ClientError;
use cedulon_core::{
    format::{Hash, SignError},
    scitt::{SaltsError, StatementError, StatementType, wire::Problem},
};
use serde::Serialize;

pub use self::batch::Batch;
#[cfg(feature = "http")]
pub use self::{
    anchor::AnchorReport,
    fetch::{FetchReport, MissingSubject},
    majority::{MajorityReport, WitnessOutcome, anchor_at_each},
    proof_directory::{ProofFolder, read_salts},
};

/// Selects which data of Spend Receipts is published in the log. By default, the receipts of books
/// appear only in their checkpoints' roots, and any other receipt is published as a hash.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Publish {
    /// Registers an entry for each receipt of books too, which publishes the number of payments.
    /// Either of the other options implies this one.
    pub each_receipt: bool,
    /// Publishes each receipt's time, policy hash and manifest hash. A time can be correlated with
    /// a public chain, and the hash of a public manifest identifies the goods and the price.
    pub claims: bool,
    /// Publishes salted commitments to each receipt's payer, payee and amount. The salts are saved
    /// beside the proof.
    pub commitments: bool,
}

/// An error that aborts anchoring or fetching. A rejection by the witness is in the report instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AnchorError {
    /// The witness returned no valid response.
    #[error(transparent)]
    Client(#[from] ClientError),
    /// A proof or a salt cannot be written or read.
    #[cfg(feature = "http")]
    #[error(transparent)]
    Disk(#[from] cedulon_storage::disk::DiskError),
    /// A salt could not be generated.
    #[error(transparent)]
    Random(#[from] SignError),
    /// The statement about an object cannot be built or signed.
    #[error("{place}: {cause}")]
    Statement {
        /// The object's location.
        place: String,
        /// The cause.
        #[source]
        cause: StatementError,
    },
    /// A salts file is invalid, or belongs to other claims.
    #[error("{}: {cause}", path.display())]
    Salts {
        /// The path of the file.
        path: PathBuf,
        /// The cause.
        #[source]
        cause: SaltsError,
    },
    /// Commitments were requested, but no subject is a Spend Receipt.
    #[error("the files contain no Spend Receipt, and only receipts can have commitments")]
    NothingToCommit,
    /// The list of witnesses is empty or contains a duplicate key.
    #[error("name each witness once, by its own key")]
    RepeatedWitness,
    /// The thread pool for fetching cannot be started.
    #[cfg(feature = "http")]
    #[error(transparent)]
    Threads(#[from] rayon::ThreadPoolBuildError),
}

/// A verified and saved proof.
#[derive(Debug, Clone, Serialize)]
pub struct SavedProof {
    /// The subject's file and its location in that file.
    pub source: String,
    /// The kind of statement.
    pub kind: StatementType,
    /// The subject's hash.
    pub subject: Hash,
    /// The statement's `iss`.
    pub issuer: cedulon_core::scitt::Issuer,
    /// The entry id.
    pub id: Hash,
    /// The entry's index.
    pub index: u64,
    /// The Transparent Statement's file.
    pub file: PathBuf,
}

/// A subject that was not registered, with the reason.
#[derive(Debug, Clone, Serialize)]
pub struct RejectedSubject {
    /// The subject's file and its location in that file.
    pub source: String,
    /// The subject's hash.
    pub subject: Hash,
    /// The reason for the rejection.
    #[serde(flatten)]
    pub problem: Problem,
}
