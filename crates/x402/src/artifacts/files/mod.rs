//! `witness x402 verify`, `count` and `census` as library calls, on files of any size.

mod claim_chains;
mod count;
mod dns;
mod lookup_client;
mod scan;
mod settlements;
mod trust;
mod verify;

use std::{
    io,
    path::{Path, PathBuf},
};

use cedulon_storage::disk::DiskError;
pub use count::{CountSummary, ReceiptProblem, count_files};
pub use lookup_client::LookupOptions;
pub use scan::FilePosition;
pub use settlements::SettlementFiles;
pub use trust::TrustFiles;
pub use verify::{VerifyOptions, VerifySummary, verify_files};

use super::SettlementsError;

/// Why files could not be checked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// A file or directory is inaccessible, exceeds its size limit, or contains no files.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// A file has invalid content.
    #[error("{}: {source}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// The validation error.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// An extract's signature does not verify under the rail's key.
    #[error("{}: the rail's key did not sign this extract", .0.display())]
    UnsignedExtract(PathBuf),
    /// The files of settlements cannot be used together.
    #[error(transparent)]
    Settlements(#[from] SettlementsError),
    /// The system's DNS settings cannot be read.
    #[error("failed to find a DNS server: {0}")]
    Dns(#[source] io::Error),
    /// Lookups would query more hosts than this limit.
    #[error("the artifacts name more hosts than the limit of {0}")]
    TooManyHosts(usize),
    /// The number of receipts exceeds this limit.
    #[error("there are more receipts than the limit of {0}; count one period at a time")]
    TooManyReceipts(usize),
    /// The caller's result callback failed.
    #[error("failed to write the results: {0}")]
    Output(#[source] io::Error),
}

impl FileError {
    fn invalid(path: &Path, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let (path, source) = (path.into(), cause.into());
        Self::Invalid { path, source }
    }
}
