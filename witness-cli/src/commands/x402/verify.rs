use std::{io, path::PathBuf};

use cedulon_x402::{
    ArtifactKind, ArtifactReport, CheckOutcome, FilePosition, VerifyOptions, VerifySummary,
    evm::Word, verify_files,
};
use serde::Serialize;

use super::{add_error_context, spool::Spool, trust};
use crate::{
    ExitStatus,
    output::{self, OutputFormat, Terminal},
};

/// Above this number of artifacts, text output has only one line for each failure.
const MAX_DETAILED_REPORTS: usize = 8;
const SEPARATE_INPUTS_HEADING: &str = "Saved separately from the artifact";

/// Verify an offer, a receipt or a claim, and report what it does and does not prove
#[derive(clap::Args)]
#[command(after_help = "Examples:
  witness x402 verify receipt.json --signer 0x49D56DDb9c79430988786eC1f0E2A102e2111FE0
  witness x402 verify paid.http --terms 402.http --settlements logs.json
  witness x402 verify receipts/ --lookup did-web,dns --save-lookups keys.json")]
pub(super) struct Args {
    /// Artifacts, payment headers or responses saved with `curl -i`: files, JSON Lines or
    /// directories
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Check only this kind: offer, receipt, delivery-receipt, delivery-claim or settlement-binding
    #[arg(long)]
    kind: Option<ArtifactKind>,
    /// Pass a delivery receipt although its settlement or its content was not given
    #[arg(long)]
    third_party: bool,
    #[command(flatten)]
    format: OutputFormat,
    #[command(flatten)]
    trust: trust::Args,
    /// The authorizationSalt of a version 2 receipt
    #[arg(long, value_name = "HEX", help_heading = SEPARATE_INPUTS_HEADING)]
    salt: Option<Word>,
    /// The content that a delivery receipt should bind
    #[arg(long, value_name = "FILE", help_heading = SEPARATE_INPUTS_HEADING)]
    body: Option<PathBuf>,
    /// The settlement record of a binding
    #[arg(long, value_name = "FILE", help_heading = SEPARATE_INPUTS_HEADING)]
    record: Option<PathBuf>,
}

#[derive(Serialize)]
struct VerifyOutput {
    #[serde(flatten)]
    summary: VerifySummary,
    /// For text output, only the artifacts that failed.
    artifacts: Spool,
    #[serde(skip)]
    first: Vec<LocatedReport>,
}

#[derive(Serialize)]
struct LocatedReport {
    #[serde(flatten)]
    position: FilePosition,
    #[serde(flatten)]
    report: ArtifactReport,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let options = VerifyOptions {
            kind: self.kind,
            third_party: self.third_party,
            salt: self.salt,
            body: self.body,
            record: self.record,
        };
        let (mut artifacts, mut first) = (Spool::new(self.format), Vec::new());
        let on_report = |position: &FilePosition, report| {
            let located_report = LocatedReport {
                position: position.clone(),
                report,
            };
            if self.format.json || !located_report.report.ok {
                artifacts.push(&located_report, || located_report.format_failure_line())?;
            }
            first.extend((first.len() <= MAX_DETAILED_REPORTS).then_some(located_report));
            Ok(())
        };
        let (trust, progress) = (
            self.trust.into_files()?,
            output::create_percentage_callback("Reading"),
        );
        let summary = verify_files(&self.files, &trust, &options, progress, on_report)
            .map_err(add_error_context)?;
        let output = VerifyOutput {
            summary,
            artifacts,
            first,
        };
        self.format.print_report(&output, |out| output.print(out))?;
        Ok(ExitStatus::from_passed(output.summary.ok))
    }
}

impl VerifyOutput {
    fn print(&self, out: &mut Terminal) -> io::Result<()> {
        let VerifySummary {
            passed,
            failed,
            notes,
            ..
        } = &self.summary;
        match self.first.len() {
            ..=MAX_DETAILED_REPORTS => self
                .first
                .iter()
                .try_for_each(|located_report| located_report.print(out))?,
            _ => self.artifacts.print(out)?,
        }
        notes
            .iter()
            .try_for_each(|note| out.write_line(format_args!("note: {note}")))?;
        match passed + failed {
            1 => Ok(()),
            _ => out.write_line(format_args!("{passed} passed, {failed} failed")),
        }
    }
}

impl LocatedReport {
    fn format_failure_line(&self) -> String {
        let failure = self.report.first_failure();
        let cause = failure.map(|(name, check)| format!("{name}: {}", check.detail));
        format!("FAILED  {}  {}", self.position, cause.unwrap_or_default())
    }

    fn print(&self, out: &mut Terminal) -> io::Result<()> {
        let report = &self.report;
        let verdict = if report.ok { "PASSED" } else { "FAILED" };
        let kind = report
            .kind
            .map_or("message".into(), |kind| kind.to_string());
        let is_unpaid = report.ok && report.settlement.outcome != CheckOutcome::Passed;
        let scope = if is_unpaid {
            "  (no payment is proven)"
        } else {
            ""
        };
        out.write_line(format_args!("{verdict}  {kind}  {}{scope}", self.position))?;
        let mut print_row = |name: &str, text: &dyn std::fmt::Display| {
            out.write_line(format_args!("  {name:<14} {text}"))
        };
        let is_delivery = report.kind == Some(ArtifactKind::DeliveryReceipt);
        for (name, check) in report
            .all_checks()
            .take(if is_delivery { 4 } else { usize::MAX })
        {
            print_row(
                name,
                &format_args!("{:<12} {}", check.outcome, check.detail),
            )?;
        }
        if is_delivery {
            let levels = report
                .checks
                .iter()
                .map(|(name, level)| format!("{name} {}", level.outcome));
            print_row("levels", &levels.collect::<Vec<_>>().join(", "))?;
            // The other levels repeat a row above.
            if let Some((_, level)) = report
                .checks
                .get(3)
                .filter(|(_, level)| *level != report.settlement)
            {
                print_row("", &format_args!("settlement: {}", level.detail))?;
            }
        }
        if let Some(signer) = &report.signer {
            print_row("signer", signer)?;
        }
        for (heading, members) in [
            ("states", Some(&report.statement)),
            ("linked to", report.linked_to.as_ref()),
        ] {
            let formatted_amount = members.and_then(ArtifactReport::format_amount);
            let members = members
                .and_then(|json| json.as_object())
                .into_iter()
                .flatten();
            let present_members = members.filter(|(_, value)| !value.is_null() && *value != "");
            let width = present_members
                .clone()
                .map(|(name, _)| name.len().min(24))
                .max();
            let width = width.unwrap_or(0).max(12);
            for (index, (name, value)) in present_members.enumerate() {
                let text = (formatted_amount.as_deref().filter(|_| name == "amount"))
                    .or(value.as_str())
                    .map_or_else(|| value.to_string(), str::to_owned);
                print_row(
                    if index == 0 { heading } else { "" },
                    &format_args!("{name:<width$} {text}"),
                )?;
            }
        }
        if !report.not_bound.is_empty() {
            print_row("does not bind", &report.not_bound.join("; "))?;
        }
        if let Some(digest) = &report.digest {
            print_row("digest", digest)?;
        }
        out.write_line("")
    }
}
