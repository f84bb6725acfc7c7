//! `--plan`: audits every account in the auditor's plan file.

use std::path::Path;

use cedulon_verifier::audit::{Period, Verdict};
use cedulon_witness::audit::Plan;

use super::summary;
use crate::output::OutputFormat;

/// Audits the plan's accounts and prints the report. Returns `None` if an account could not be
/// audited.
pub(super) fn audit_plan(
    path: &Path,
    period: Option<Period>,
    format: OutputFormat,
) -> anyhow::Result<Option<Verdict>> {
    let report = Plan::open(path)?.audit(period)?;
    format.print_report(&report, |out| {
        let (verdict, headline) = report.summary();
        out.write_line(verdict.to_uppercase())?;
        out.write_line(format_args!("  {headline}"))?;
        out.write_field("Period", report.period)?;
        out.write_field("Evidence", report.evidence.join("report.html").display())?;
        out.write_line("")?;
        for account in &report.accounts {
            let (verdict, headline) = account.summary();
            out.write_field(&account.name, format_args!("{verdict}. {headline}"))?;
        }
        for account in &report.removed_accounts {
            out.write_field(&account.name, account)?;
        }
        for account in &report.accounts {
            if let Some(account_report) = account
                .report
                .as_ref()
                .ok()
                .filter(|report| report.verdict() != Verdict::Passed)
            {
                out.write_line("")?;
                out.write_line(format_args!("== {}", account.name))?;
                summary::write_report(account_report, out)?;
            }
        }
        Ok(())
    })?;
    Ok(report.verdict)
}
