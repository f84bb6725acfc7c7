//! The errors that both packages raise.

use std::fmt;

use cedulon_client::ClientError;
use cedulon_verifier::verify::VerifyError;

/// An error category. Package users match on the [`Code::name`] strings, so those must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// An option is missing, unknown or malformed.
    InvalidArgument,
    /// A file cannot be parsed in the expected format.
    Unreadable,
    /// Verification ran and failed.
    NotProven,
    /// The audit has findings.
    AuditFailed,
    /// The audit passes only conditionally.
    AuditConditional,
    /// A statement was rejected, or there was nothing to anchor.
    NotAnchored,
    /// The witness returned no usable response.
    WitnessUnavailable,
    /// The witness's response does not verify.
    WitnessInvalid,
    /// The witness did not prove that its log extends the stored tree head.
    WitnessInconsistent,
    /// The witness signed two different trees of the same size.
    WitnessFork,
    /// The stored tree head cannot be read.
    StateUnreadable,
    /// An internal error in the package.
    Internal,
}

impl Code {
    /// Returns the error code string that both packages expose.
    pub fn name(self) -> &'static str {
        match self {
            Self::InvalidArgument => "invalid-argument",
            Self::Unreadable => "unreadable",
            Self::NotProven => "not-proven",
            Self::AuditFailed => "audit-failed",
            Self::AuditConditional => "audit-conditional",
            Self::NotAnchored => "not-anchored",
            Self::WitnessUnavailable => "witness-unavailable",
            Self::WitnessInvalid => "witness-invalid",
            Self::WitnessInconsistent => "witness-inconsistent",
            Self::WitnessFork => "witness-fork",
            Self::StateUnreadable => "state-unreadable",
            Self::Internal => "internal",
        }
    }
}

/// The error of a call. A call succeeds only where the equivalent command would exit with status 0.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The machine-readable category.
    pub code: Code,
    /// The human-readable description.
    pub message: String,
    /// The report of a completed check, or the proof of a witness fork, as JSON.
    pub report: Option<String>,
}

impl Failure {
    /// Creates a failure without a report.
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self {
            code,
            message: message.to_string(),
            report: None,
        }
    }

    pub(crate) fn with_report(self, report: String) -> Self {
        let report = Some(report);
        Self { report, ..self }
    }

    pub(crate) fn invalid(option: &str, cause: impl fmt::Display) -> Self {
        Self::new(Code::InvalidArgument, format_args!("{option}: {cause}"))
    }

    pub(crate) fn unreadable(cause: impl fmt::Display) -> Self {
        Self::new(Code::Unreadable, cause)
    }

    pub(crate) fn unreadable_in(file: &str, cause: impl fmt::Display) -> Self {
        Self::unreadable(format_args!("{file}: {cause}"))
    }

    pub(crate) fn not_proven(cause: impl fmt::Display) -> Self {
        Self::new(Code::NotProven, cause)
    }
}

impl From<VerifyError> for Failure {
    fn from(error: VerifyError) -> Self {
        let code = match error {
            VerifyError::Refuted(_) => Code::NotProven,
            VerifyError::Object(_) => Code::Unreadable,
            _ => Code::InvalidArgument,
        };
        Self::new(code, error)
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        let code = match &error {
            ClientError::Fork { proof, .. } => {
                return Self::new(Code::WitnessFork, &error).with_report(proof.to_json());
            }
            ClientError::InvalidUrl => Code::InvalidArgument,
            ClientError::Behind { .. } | ClientError::Inconsistent { .. } => {
                Code::WitnessInconsistent
            }
            ClientError::HeadStore(_) => Code::StateUnreadable,
            _ if error.is_verification_failure() => Code::WitnessInvalid,
            _ => Code::WitnessUnavailable,
        };
        Self::new(code, error)
    }
}
