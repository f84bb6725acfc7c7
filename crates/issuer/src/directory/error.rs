use std::{error::Error, path::PathBuf};

use cedulon_storage::disk::DiskError;

use crate::gate::GateError;

/// An error from using a gate's [`Folder`](super::Folder).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GateDirectoryError {
    /// A file cannot be read or written.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The directory contains no gate.
    #[error("{}: no gate is here; create one with `witness gate init`, or pass --data", .0.display())]
    NoGate(PathBuf),
    /// The directory for a new gate is not empty.
    #[error("{}: the directory is not empty, and a gate is never overwritten", .0.display())]
    NotEmpty(PathBuf),
    /// No gate is serving from the directory.
    #[error("no gate is running in {}; start one with `witness gate serve`, or pass --data or --url", .0.display())]
    NotRunning(PathBuf),
    /// A key or token file is accessible to every user.
    #[error("{}: any user may read or change this secret; run `chmod 600` on it", .0.display())]
    InsecurePermissions(PathBuf),
    /// A token in the directory is too short, or two are equal.
    #[error("{}: the tokens must differ, and each have at least 32 characters", .0.join("*.token").display())]
    WeakTokens(PathBuf),
    /// A file has invalid contents.
    #[error("{}: {source}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// The parse or validation error.
        source: Box<dyn Error + Send + Sync>,
    },
    /// The running gate rejects the operation.
    #[error(transparent)]
    Gate(#[from] GateError),
    /// The gate failed to start.
    #[error("{}: {source}", path.display())]
    Start {
        /// The path of the gate's books.
        path: PathBuf,
        /// The cause.
        source: GateError,
    },
}

impl GateDirectoryError {
    /// Creates a [`Self::Invalid`], for a file that a rail stores in the directory.
    pub fn invalid(path: PathBuf, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Invalid {
            path,
            source: cause.into(),
        }
    }
}
