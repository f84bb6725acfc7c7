//! The errors of opening, reading and writing a log.

use std::{error::Error, fmt, io, path::PathBuf, sync::Arc};

use cedulon_core::{
    format::{Hash, PublicKey, SignError, merkle::Tree},
    scitt::{PolicyError, StatementError, wire::Problem},
    tlog::{LogListError, TrustPolicyError, format_entry_count},
};
use cedulon_storage::{
    disk::DiskError, journal::JournalError, pkcs11::KeyFileError, run::RunError, state::StateError,
};

use super::postgres::ConninfoError;

/// An error in opening, reading or writing a log.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LogError {
    /// A file cannot be read or written.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The journal is corrupt, or its I/O failed.
    #[error("{}: {source}", path.display())]
    Journal {
        /// The journal's file.
        path: PathBuf,
        /// The cause.
        source: JournalError,
    },
    /// A key file cannot be loaded.
    #[error(transparent)]
    Key(#[from] KeyFileError),
    /// A list of logs to cosign cannot be used.
    #[error("{name}: {source}")]
    List {
        /// The list's path or URL.
        name: String,
        /// The cause.
        source: ListError,
    },
    /// A directory's contents do not permit the operation.
    #[error("{}: {source}", path.display())]
    Directory {
        /// The directory.
        path: PathBuf,
        /// The cause.
        source: LogDirectoryError,
    },
    /// A file is corrupt, or inconsistent with the others.
    #[error("{}: {source}", path.display())]
    Corrupt {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: Corruption,
    },
    /// The entry at this index is missing, or does not match the indexes.
    #[error("entry {0} is not what was registered")]
    CorruptEntry(u64),
    /// The stored tree head does not match the entries.
    #[error("the stored tree head does not match the entries; run `witness fsck`")]
    CorruptTreeHead,
    /// There is no location outside the data directory in which to persist the tree head.
    #[error("{0}. Or pass --tree-head FILE, outside the data directory")]
    State(#[from] StateError),
    /// The log is missing entries that its key has signed.
    #[error(transparent)]
    Stale(#[from] StaleLog),
    /// A cosigner has seen entries that the log is missing.
    #[error(
        "the cosigner {name} contradicts this log: {source}. Continuing would fork the log: restore the complete journal, or start a new log in an empty directory"
    )]
    Contradicted {
        /// The cosigner's name in the trust policy.
        name: String,
        /// The cosigner's claim.
        source: Box<dyn Error + Send + Sync>,
    },
    /// The cosigners have not confirmed the log since startup.
    #[error(
        "the witness signs nothing until a quorum of its cosigners has confirmed that it is not behind them"
    )]
    AwaitingCosigners,
    /// The named cosigner has no usable URL.
    #[error("the cosigner {0} needs an http or https URL after its key")]
    CosignerUrl(String),
    /// Another process serves a copy of this log.
    #[error("another copy of this log is running, and two would fork it; that process holds {}", .0.display())]
    AlreadyRunning(PathBuf),
    /// A new log would reuse the origin of a log that is recorded in the state directory.
    #[error(
        "the data directory has no log, but {} shows that a log with the origin {origin} has run here. Mount or restore its data directory, or pass --new-log to start another log, with a new key, under that origin",
        record.display()
    )]
    OriginInUse {
        /// The origin.
        origin: String,
        /// The file with the other log's tree head.
        record: PathBuf,
    },
    /// The key is not the log's.
    #[error("this log belongs to the key {current}, not to {given}")]
    WrongKey {
        /// The log's current key.
        current: PublicKey,
        /// The key that was given.
        given: PublicKey,
    },
    /// A rotation specifies a key that the witness has used before.
    #[error("witness.key.next contains {0}, which this witness has used before; supply a new key")]
    KeyReused(PublicKey),
    /// Another replica has rotated the key.
    #[error("the witness's key was rotated; restart with the new key")]
    KeyRotated,
    /// The origin cannot be a C2SP key name.
    #[error("an origin must be 1 to 255 printable ASCII characters, without a space or a plus")]
    InvalidOrigin,
    /// The log's origin, which is the value, differs from the requested one.
    #[error("this log's origin is {0}, and an origin never changes")]
    OriginMismatch(String),
    /// The store's status forbids serving or migrating it.
    #[error(transparent)]
    NotLive(#[from] StoreStatusError),
    /// The data directory has reached its maximum number of entries.
    #[error("a data directory can store at most {} entries", u32::MAX)]
    Full,
    /// The logged policy cannot be read.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The witness's own statement cannot be built.
    #[error(transparent)]
    Statement(#[from] StatementError),
    /// The signer failed.
    #[error(transparent)]
    Sign(#[from] SignError),
    /// The database is unavailable, or rejected a query.
    #[error("database error: {0}")]
    Database(#[from] DatabaseError),
    /// A thread cannot be started.
    #[error("cannot start a thread: {0}")]
    Thread(#[source] io::Error),
    /// The sequencer's thread has ended.
    #[error("the sequencer has panicked")]
    Panicked,
    /// A previous error has halted the log.
    #[error("stopped until a restart: {0}")]
    Halted(#[source] Arc<LogError>),
}

impl From<RunError> for LogError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Disk(error) => Self::Disk(error),
            RunError::Corrupt(path) => Corruption::Checksum.with_path(path),
        }
    }
}

/// An error in loading a list of logs to cosign.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the error messages document the variants")]
pub enum ListError {
    #[error(transparent)]
    Read(io::Error),
    #[error("a list must be a file path or an https URL")]
    NotHttps,
    #[error(transparent)]
    List(#[from] LogListError),
    #[error(transparent)]
    Policy(#[from] TrustPolicyError),
    #[error("failed to persist the discovered logs: {0}")]
    Record(#[from] DiskError),
}

impl ListError {
    pub(super) fn with_list_name(self, name: impl fmt::Display) -> LogError {
        let (name, source) = (name.to_string(), self);
        LogError::List { name, source }
    }
}

/// A data directory's contents do not permit an operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the error messages document the variants")]
pub enum LogDirectoryError {
    #[error(
        "the key is on a token, and a new one would be a file; put the new key, or its PKCS#11 URI, in witness.key.next"
    )]
    NextKeyNeeded,
    #[error(
        "witness.key is missing; restore it, copy it from another replica, or start a new log elsewhere"
    )]
    KeyMissing,
    #[error(
        "the directory has a witness's key but no log. A new log under the same key would be a fork: restore the log, move it with `witness migrate`, or use an empty directory"
    )]
    LogMissing,
    #[error(
        "the directory contains a log, and a database is also set by --database or WITNESS_DATABASE; use only one, or run `witness migrate`"
    )]
    LogAndDatabase,
    #[error(
        "the directory contains no log, but has an entry named {0}, which a log would overwrite; use an empty directory"
    )]
    ForeignFile(&'static str),
    #[error("the directory contains another key; restore into an empty directory")]
    KeyMismatch,
    #[error("the directory contains a log that is not a backup; use an empty directory")]
    NotABackup,
}

/// The way in which a file is corrupt.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the error messages document the variants")]
pub enum Corruption {
    #[error("entry {index}, at byte {offset}, is not a statement")]
    NotAStatement { index: u64, offset: u64 },
    #[error("its root at {} is not the one that was signed", format_entry_count(*.0))]
    RootMismatch(u64),
    #[error(
        "only {readable} of the {acknowledged} entries that were acknowledged can be read. Continuing would fork the log: restore the complete journal, or start a new log in an empty directory"
    )]
    Truncated { readable: u64, acknowledged: u64 },
    #[error("it was derived from a log with another root at {}", format_entry_count(*.0))]
    TreeMismatch(u64),
    #[error("the file is corrupt; a restart rebuilds it")]
    Checksum,
    #[error(
        "not a tree head: expected three lines with the origin, the size and the root in base64"
    )]
    NotATreeHead,
    #[error("its format is version {0}, which needs a newer release")]
    Version(u32),
    #[error(
        "not its log's tree head as this cosigner signed it. Continuing could cosign a fork: remove the entire `cosigner` subdirectory of the data directory, which generates a new key"
    )]
    NotCosigned,
    #[error("not an ML-DSA-44 seed in PKCS#8 PEM")]
    NotMlDsaKey,
}

/// The reason why a store may not be served or migrated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the error messages document the variants")]
pub enum StoreStatusError {
    #[error("this is a backup, which may be behind its log; `witness restore` checks it")]
    Backup,
    #[error(
        "the log is read-only, since nothing confirms that the restored backup is complete. Serve it with --cosigners, or with the file that `serve --tree-head` maintained, or run `witness restore` again with --assume-complete"
    )]
    Unconfirmed,
    #[error("a migration into this store is unfinished; run `witness migrate` again")]
    Incoming,
    #[error("the log has moved to another store, and serving this copy would fork it")]
    Moved,
    #[error("another process changed the store's status first")]
    ConcurrentChange,
    #[error("there is no log to move")]
    Empty,
    #[error("the destination already contains a log")]
    Occupied,
    #[error("the store's status is corrupt, or is from a newer release")]
    Unknown,
}

/// A database error. No message contains credentials.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the error messages document the variants")]
pub enum DatabaseError {
    #[error(transparent)]
    Url(#[from] ConninfoError),
    #[error("no address is given; pass --database URL")]
    NoUrl,
    #[error("{}: the expected PEM block is missing or malformed", .0.display())]
    NotPem(PathBuf),
    #[error("{0}")]
    Tls(#[from] rustls::Error),
    #[error("{}", describe_driver_error(.0))]
    Driver(#[from] postgres::Error),
    #[error("{0}")]
    Pool(#[from] r2d2::Error),
    #[error("{0}, so a commit would not be durable")]
    NotDurable(String),
    #[error("a commit is not known to have reached the synchronous standbys: {0}")]
    Unconfirmed(String),
    #[error("another writer advanced the tree head")]
    Conflict,
    #[error("the schema is version {found}, and this release reads version {known}; upgrade")]
    Version { found: usize, known: usize },
}

fn describe_driver_error(error: &postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(server_error), _) => server_error.message().to_owned(),
        (_, Some(cause)) => format!("{error}: {cause}"),
        _ => error.to_string(),
    }
}

/// A tree's size and root.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TreeId {
    /// The number of entries.
    pub size: u64,
    /// The Merkle root of those entries.
    pub root: Hash,
}

impl From<&Tree> for TreeId {
    fn from(tree: &Tree) -> Self {
        let (size, root) = (tree.size(), tree.root());
        Self { size, root }
    }
}

/// The log does not extend a tree head that its key signed.
#[derive(Debug, Clone, thiserror::Error)]
pub struct StaleLog {
    /// The tree head that the log does not extend.
    pub head: TreeId,
    /// The tree head's source.
    pub head_source: HeadSource,
    /// The number of entries that the log has.
    pub log_size: u64,
}

/// The source of a tree head.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HeadSource {
    /// The witness persisted the head in this file.
    File(PathBuf),
    /// This process signed it.
    Process,
    /// A client, a cosigner or another replica presented the head. It may be signed with a stolen
    /// key.
    Presented,
}

impl fmt::Display for StaleLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (TreeId { size, root }, log_size) = (self.head, self.log_size);
        match &self.head_source {
            HeadSource::File(path) => write!(f, "{} contains a tree head", path.display())?,
            HeadSource::Process => {
                f.write_str("the database was rolled back from this replica's tree head")?
            }
            HeadSource::Presented => {
                f.write_str("the witness was shown a tree head of its own key")?
            }
        }
        match log_size < size {
            true => write!(
                f,
                ": it shows {}, and the log has {log_size}",
                format_entry_count(size)
            )?,
            false => write!(
                f,
                ": the log has another root at {}",
                format_entry_count(size)
            )?,
        }
        f.write_str(". Continuing would fork the log: restore the latest journal or database, or start a new log in an empty directory")?;
        if self.head_source == HeadSource::Presented {
            write!(
                f,
                ". If it was signed with a stolen key, run `witness key rotate --disown {root}`"
            )?;
        }
        Ok(())
    }
}

impl LogError {
    /// Returns whether the error reports a state, such as a halt, that was logged when it began.
    pub fn is_already_logged(&self) -> bool {
        matches!(self, Self::Halted(_) | Self::AwaitingCosigners)
    }

    /// Returns the problem details for an HTTP response. They contain no file paths.
    pub fn to_problem(&self) -> Problem {
        let unavailable = |seconds, detail: &dyn fmt::Display| Problem {
            retry_after: Some(seconds),
            ..Problem::new(503, "Service Unavailable", detail)
        };
        match self {
            Self::Halted(cause) => {
                let detail = match &**cause {
                    Self::Stale(_) | Self::AlreadyRunning(_) => "the log is missing entries that its key has signed, so the witness signs nothing".into(),
                    Self::Contradicted { .. } | Self::KeyRotated | Self::Panicked | Self::NotLive(StoreStatusError::Unconfirmed) => cause.to_string(),
                    _ => "a write failed; reads continue, and writing resumes after a restart".into(),
                };
                Problem::new(503, "Halted", detail)
            }
            Self::AwaitingCosigners => unavailable(1, self),
            Self::Sign(_) | Self::Statement(StatementError::Sign(_)) => unavailable(
                5,
                &"the witness's key failed to sign; it is safe to retry the request later",
            ),
            Self::Database(_) | Self::NotLive(_) => unavailable(
                5,
                &"the witness's storage is unavailable; it is safe to retry the request later",
            ),
            _ => Problem::new(
                500,
                "Internal Server Error",
                "stored data could not be read; the operator's log has the cause",
            ),
        }
    }
}

impl From<postgres::Error> for LogError {
    fn from(error: postgres::Error) -> Self {
        Self::Database(error.into())
    }
}

impl Corruption {
    pub(super) fn with_path(self, path: impl Into<PathBuf>) -> LogError {
        let (path, source) = (path.into(), self);
        LogError::Corrupt { path, source }
    }
}
