//! The terminal report: the verdict and its conditions first, then the findings grouped by code.

use std::io;

use cedulon_core::clock::display_duration;
use cedulon_verifier::audit::{Findings, Report};

use crate::output::Terminal;

const MAX_FINDINGS_PER_CODE: usize = 5;
const MAX_CURRENCIES: usize = 20;

pub(super) fn write_report(report: &Report, out: &mut Terminal) -> io::Result<()> {
    out.write_line(report.verdict().to_string().to_uppercase())?;
    out.write_line(format_args!("  {}", report.headline()))?;
    let ([label, word, meaning], suppression) = (report.assurance(), report.suppression);
    out.write_field(label, format_args!("{word}. {meaning}"))?;
    out.write_field(
        "Suppression",
        format_args!("{suppression}. {}", report.suppression_meaning()),
    )?;
    out.write_field("Warnings", format_code_counts(&report.warnings))?;
    out.write_field("Findings", format_code_counts(&report.findings))?;
    write_findings_by_code("Finding", &report.findings, out)?;
    write_findings_by_code("Warning", &report.warnings, out)?;
    write_findings_by_code("Note", &report.notes, out)?;
    out.write_line("")?;
    write_scope(report, out)
}

fn format_code_counts(findings: &Findings) -> String {
    let format_count = |code| format!("{} {code}", findings.with_code(code).len());
    match findings.is_empty() {
        true => "none".into(),
        false => findings
            .codes()
            .map(format_count)
            .collect::<Vec<_>>()
            .join(", "),
    }
}

fn write_findings_by_code(
    severity: &str,
    findings: &Findings,
    out: &mut Terminal,
) -> io::Result<()> {
    for code in findings.codes() {
        out.write_line("")?;
        out.write_line(format_args!("{severity}: {} [{code}]", code.title()))?;
        for finding in findings.with_code(code).take(MAX_FINDINGS_PER_CODE) {
            out.write_line(format_args!("  {}: {}", finding.id, finding.detail))?;
        }
        if let omitted_count @ 1.. = findings
            .with_code(code)
            .len()
            .saturating_sub(MAX_FINDINGS_PER_CODE)
        {
            out.write_line(format_args!(
                "  and {omitted_count} more; --json lists them all"
            ))?;
        }
        out.write_line(format_args!("  Next: {}", findings.advice(code)))?;
    }
    Ok(())
}

fn write_scope(report: &Report, out: &mut Terminal) -> io::Result<()> {
    let scope = &report.scope;
    out.write_line("Audited")?;
    for (name, value) in [("Account", &scope.account), ("Rail", &scope.rail)] {
        value
            .iter()
            .try_for_each(|value| out.write_field(name, value))?;
    }
    if let Some(period) = scope.period {
        let source = if scope.period_stated {
            ""
        } else {
            ", taken from the evidence"
        };
        out.write_field("Period", format_args!("{period}{source}"))?;
    }
    if let Some(ms) = scope.booking_lag_ms {
        out.write_field("Booking lag", display_duration(ms))?;
    }
    for window in &scope.windows {
        out.write_field("Against", window)?;
    }
    for (name, counts) in report.counts.summary() {
        out.write_field(name, counts)?;
    }
    for total in report.totals.iter().take(MAX_CURRENCIES) {
        let [receipted, settled, unaccounted] =
            [&total.receipted, &total.settled, &total.unaccounted].map(|sum| total.money(sum));
        out.write_field(
            "Total",
            format_args!("receipted {receipted}, settled {settled}, unaccounted {unaccounted}"),
        )?;
        for (name, amount) in total.list_adjustments() {
            out.write_field("", format_args!("{name}: {}", total.money(amount)))?;
        }
    }
    if let omitted_count @ 1.. = report.totals.len().saturating_sub(MAX_CURRENCIES) {
        out.write_field("Total", format_args!("and {omitted_count} more currencies"))?;
    }
    for issuer in &report.issuers {
        out.write_field("Issuer", issuer.key)?;
        if let Some(witness) = &issuer.witness {
            let (key, suppression) = (witness.key, issuer.suppression);
            out.write_field("Witness", format_args!("{key}: suppression {suppression}"))?;
            out.write_field("", witness.summary())?;
        }
    }
    Ok(())
}
