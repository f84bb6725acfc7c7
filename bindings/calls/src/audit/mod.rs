//! Audits, of bytes in memory or of files.

mod contents;
#[cfg(feature = "files")]
mod files;
mod options;

use cedulon_verifier::audit::{AuditError, Report, Verdict};

pub(crate) use self::contents::start;
#[cfg(feature = "files")]
pub(crate) use self::files::run as files;
use crate::{Code, Failure, to_json};

/// Converts `report` to the call's result. As in `witness audit`, a conditional pass is a failure
/// unless `allow_conditional` is set.
fn report_to_result(report: &Report, allow_conditional: bool) -> Result<String, Failure> {
    let (code, outcome, first_finding) = match report.verdict() {
        Verdict::Failed => (Code::AuditFailed, "failed", report.findings.iter().next()),
        Verdict::Conditional if !allow_conditional => {
            let first_finding = report.warnings.iter().next();
            (
                Code::AuditConditional,
                "passed only conditionally",
                first_finding,
            )
        }
        Verdict::Conditional | Verdict::Passed => return to_json(report),
    };
    let cause = match first_finding {
        Some(first_finding) => format!(
            "{} {}: {}",
            first_finding.code, first_finding.id, first_finding.detail
        ),
        None => format!("suppression is {}", report.suppression),
    };
    let failure = Failure::new(code, format_args!("the audit {outcome}: {cause}"));
    Err(failure.with_report(to_json(report)?))
}

impl From<AuditError> for Failure {
    fn from(error: AuditError) -> Self {
        let code = match error {
            AuditError::Books(_)
            | AuditError::UnsupportedFormat(..)
            | AuditError::TooManyMalformedObjects(_)
            | AuditError::NoBooks => Code::Unreadable,
            _ => Code::InvalidArgument,
        };
        Self::new(code, error)
    }
}
