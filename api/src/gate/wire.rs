//! Maps the gate's errors to HTTP problem details.

use cedulon_core::scitt::wire::Problem;
use cedulon_issuer::{AgentError, BooksExportError, GateDirectoryError, GateError, Reason};

use crate::failure::HttpError;

pub(super) const JSON: &str = "application/json";

pub(super) fn malformed_request(detail: impl ToString) -> HttpError {
    HttpError::new(400, Reason::MalformedRequest.as_str(), detail)
}

/// The title is the stable code. A denial is never 429, which clients retry automatically.
impl From<GateError> for HttpError {
    fn from(error: GateError) -> Self {
        let (status, title, retry_after) = match &error {
            GateError::Denied(denial) => {
                let status = match denial.code {
                    Reason::MalformedRequest => 400,
                    Reason::IdempotencyConflict => 409,
                    Reason::EngineFault => 503,
                    _ => 403,
                };
                return Self(Problem {
                    retry_after: denial.retry_after_ms.map(|ms| ms.div_ceil(1000)),
                    approval: denial.approval.clone(),
                    ..Problem::new(status, denial.code.as_str(), &denial.detail)
                });
            }
            GateError::UnknownAttempt => (404, "unknown-attempt", None),
            GateError::UnknownApproval => (404, "unknown-approval", None),
            GateError::Agent(AgentError::Unknown(_)) => (404, "unknown-agent", None),
            GateError::Agent(AgentError::InvalidName) => {
                (400, Reason::MalformedRequest.as_str(), None)
            }
            GateError::Policy(_) => (409, "bad-file", None),
            GateError::Conflict(_) | GateError::Agent(_) => (409, "conflict", None),
            GateError::Export(
                BooksExportError::NotClosed(_)
                | BooksExportError::Empty
                | BooksExportError::Behind(_),
            ) => (409, "no-closed-epochs", None),
            GateError::Busy => (429, "busy", Some(1)),
            GateError::Unconfirmed => (503, "books-unconfirmed", Some(5)),
            GateError::Stopping | GateError::Stopped(_) | GateError::Sign(_) => {
                (503, "engine-unavailable", None)
            }
            _ => return Self::internal(error),
        };
        Self(Problem {
            retry_after,
            ..Problem::new(status, title, error)
        })
    }
}

/// Only the operator and the auditor make requests that read the data directory, so errors may
/// include its paths.
impl From<GateDirectoryError> for HttpError {
    fn from(error: GateDirectoryError) -> Self {
        match error {
            GateDirectoryError::Gate(error) => error.into(),
            error => Self::new(409, "bad-file", error),
        }
    }
}
