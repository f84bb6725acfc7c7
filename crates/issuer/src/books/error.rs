use std::path::PathBuf;

use cedulon_storage::{disk::DiskError, journal::JournalError, run::RunError};

/// An error from reading or writing a gate's books.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GateBooksError {
    /// The journal failed.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// A record has a valid checksum, but cannot be decoded or contradicts previous records.
    #[error("the record at byte {offset} is invalid or inconsistent with the books")]
    Record {
        /// The record's journal offset.
        offset: u64,
    },
    /// The books belong to the key with this `did:key`.
    #[error("these are the books of {0}; a new key requires new books")]
    OtherKey(String),
    /// An unfinished key rotation involves this `did:key`, whose private key the gate does not
    /// have.
    #[error(
        "a key rotation is not finished, and the private key of {0} is missing; restore issuer.key.next or issuer.key.old"
    )]
    KeyMissing(String),
    /// The storage backend for new books already contains books.
    #[error("the journal already contains books")]
    Exists,
    /// A file outside the journal shows that the books once contained more records.
    #[error(
        "these books are an old or shortened copy: {} shows that the gate wrote later records. \
         Restore the latest books, or start a new gate with a new key",
        proof.display()
    )]
    OldCopy {
        /// The path of that file.
        proof: PathBuf,
    },
    /// A file of the index cannot be read or written.
    #[error(transparent)]
    Index(#[from] DiskError),
    /// A file of the index does not match its checksum.
    #[error("{} is corrupt; restart the gate, which then rebuilds it from the books", .0.display())]
    IndexCorrupt(PathBuf),
}

impl From<RunError> for GateBooksError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Disk(error) => Self::Index(error),
            RunError::Corrupt(path) => Self::IndexCorrupt(path),
        }
    }
}
