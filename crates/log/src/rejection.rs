//! The result of submitting a statement.

use std::sync::Arc;

use cedulon_core::{
    format::Hash,
    scitt::{
        ForkKind, MAX_STATEMENT_BYTES, StatementError, Violation,
        wire::{Problem, RegisteredEntry},
    },
};

use super::error::LogError;

/// A statement's receipt, or the reason why it has none.
pub type Registration = Result<RegisteredEntry, RegistrationError>;

/// The reason why a statement was not registered.
#[derive(Debug, Clone, thiserror::Error)]
pub enum RegistrationError {
    /// The statement is malformed, or its signature is invalid.
    #[error(transparent)]
    Invalid(Arc<StatementError>),
    /// The statement exceeds the policy's size limit.
    #[error(
        "a statement must be at most {MAX_STATEMENT_BYTES} bytes, or the policy's max_statement_bytes if that is set"
    )]
    TooLarge,
    /// The statement violates an admission rule.
    #[error(transparent)]
    Rejected(Violation),
    /// The statement contradicts a checkpoint in the log.
    #[error(
        "this checkpoint contradicts epoch {held_epoch}, which the same key registered; entry {evidence} is the evidence"
    )]
    Fork {
        /// The kind of fork.
        kind: ForkKind,
        /// The logged epoch that the statement contradicts.
        held_epoch: u64,
        /// The id of the evidence entry, which is durable.
        evidence: Hash,
    },
    /// The policy's rate limit is exceeded.
    #[error("the policy's rate limit for new entries is exceeded; retry with the same bytes later")]
    RateLimited,
    /// The queue is full.
    #[error("the queue is full; retry with the same bytes later")]
    Busy,
    /// The log failed. The statement may or may not be registered, and it is safe to retry.
    #[error(transparent)]
    Failed(Arc<LogError>),
}

impl RegistrationError {
    /// Returns the problem details for an HTTP response. They contain no file paths.
    pub fn to_problem(&self) -> Problem {
        let problem = |status, title| Problem::new(status, title, self);
        match self {
            Self::Invalid(error) => problem(
                400,
                match **error {
                    StatementError::Algorithm => "Bad Signature Algorithm",
                    StatementError::PayloadMissing => "Payload Missing",
                    StatementError::InvalidSignature => "Bad Signature",
                    StatementError::Certificate(_) => "Rejected",
                    _ => "Malformed request",
                },
            ),
            Self::TooLarge => problem(413, "Payload Too Large"),
            Self::Rejected(Violation::Gap(_)) => problem(409, "Epoch gap"),
            Self::Rejected(_) => problem(400, "Rejected"),
            Self::Fork { kind, evidence, .. } => Problem {
                evidence: Some(*evidence),
                ..problem(409, kind.title())
            },
            Self::RateLimited | Self::Busy => Problem {
                retry_after: Some(1),
                ..problem(429, "Too Many Requests")
            },
            Self::Failed(error) => error.to_problem(),
        }
    }
}

impl From<StatementError> for RegistrationError {
    fn from(error: StatementError) -> Self {
        Self::Invalid(Arc::new(error))
    }
}

impl From<LogError> for RegistrationError {
    fn from(error: LogError) -> Self {
        Self::Failed(Arc::new(error))
    }
}
