use cedulon_books::{BooksError, ObjectLocation};

/// An error that prevents an audit from running. A defect in the evidence itself is a finding, not
/// an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuditError {
    /// A file of books cannot be read at all.
    #[error(transparent)]
    Books(#[from] BooksError),
    /// An object is in a format that this release does not read, so there is no verdict.
    #[error("{0}: unsupported format: {1}")]
    UnsupportedFormat(ObjectLocation, String),
    /// The books contain too many malformed objects to list.
    #[error("{0}: the books have over a million malformed objects; request a fresh copy")]
    TooManyMalformedObjects(ObjectLocation),
    /// Records could not be stored in a temporary file or in memory, so there is no verdict.
    #[error("failed to store the audit's records in TMPDIR or in memory: {0}")]
    Records(#[from] std::io::Error),
    /// The books are empty.
    #[error("the books contain no receipt or checkpoint, so there is nothing to audit")]
    NoBooks,
    /// No issuer key is pinned.
    #[error("an audit needs the issuer's public key, from a source other than the books")]
    NoIssuerKey,
    /// The stated period is empty.
    #[error("the period must end after it starts; its end is the first instant after it")]
    EmptyPeriod,
    /// The clock skew tolerance exceeds the maximum.
    #[error("--clock-skew is at most 5m; for a rail that books payments later, use --booking-lag")]
    ClockSkewTooLarge,
    /// A quorum is required, but no witness was given.
    #[error("--quorum needs a witness: give --witness and --witness-key")]
    NoWitness,
    /// A booking lag was given without a period to extend.
    #[error("--booking-lag needs the period: give --from and --to")]
    LagWithoutPeriod,
}
