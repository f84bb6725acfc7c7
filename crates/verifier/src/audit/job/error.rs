use std::path::PathBuf;

use cedulon_books::{
    BooksError, EntryError, ExtractError, ObjectLocation, export::SettlementExportError,
};
use cedulon_client::{ClientError, monitor::MonitorError};
use cedulon_storage::disk::DiskError;

use crate::audit::{
    error::AuditError, policy::PolicyDocumentError, report::Report, saved::SavedError,
};

/// An error in running a [`Job`](super::Job) or saving its result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// The terms or the books do not allow an audit.
    #[error(transparent)]
    Audit(#[from] AuditError),
    /// A file of books cannot be read.
    #[error(transparent)]
    Books(#[from] BooksError),
    /// A file or directory cannot be read or written.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// An extract cannot be read.
    #[error("{}: {}", .0.display(), .1)]
    Extract(PathBuf, #[source] ExtractError),
    /// The export cannot be read.
    #[error("{}: {}", .0.display(), .1)]
    Export(PathBuf, #[source] SettlementExportError),
    /// A policy document cannot be read.
    #[error("{}: {}", .0.display(), .1)]
    Policy(PathBuf, #[source] PolicyDocumentError),
    /// The policy directory is empty, which would disable the policy check.
    #[error("--policy contains no policy document")]
    NoPolicy,
    /// The `--after` checkpoint is malformed.
    #[error("{0}: {1}")]
    After(ObjectLocation, #[source] EntryError),
    /// The `--after` file does not contain exactly one checkpoint.
    #[error("{}: --after takes a file with one checkpoint and nothing else", .0.display())]
    NotOneCheckpoint(PathBuf),
    /// The HTML report would overwrite an input file.
    #[error("--html names a file that the audit reads")]
    WouldOverwrite,
    /// There is a source without a pinned key, or a key without a source.
    #[error("each witness takes its own key, --witness-key, and either --witness or --history")]
    WitnessSourceMismatch,
    /// The witness did not respond. A response that fails verification is a finding instead.
    #[error("the issuer's history could not be fetched: {0}")]
    Witness(#[from] ClientError),
    /// The witness returned no cosigned tree head.
    #[error(transparent)]
    TreeHead(#[from] MonitorError),
    /// The directory of saved responses cannot be read or written.
    #[error(transparent)]
    Saved(#[from] SavedError),
    /// The audit completed, but its HTML report or a proof could not be written.
    #[error("{cause}")]
    SaveFailed {
        /// The audit's result.
        report: Box<Report>,
        /// The write error.
        #[source]
        cause: Box<JobError>,
    },
}
