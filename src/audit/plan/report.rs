//! The result of a plan: one verdict, and a line for each account.

use std::{fmt, path::PathBuf};

use cedulon_core::html::{escape_invisible, format_count};
use cedulon_verifier::audit::{
    html::{get_css_class, render_glossary, render_page, render_period},
    period::Period,
    prose::format_nonzero_sums,
    report::{Report, Verdict},
};
use maud::html;
use serde::{Deserialize, Serialize, Serializer};

use super::error::PlanError;

/// The result of auditing a plan.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PlanReport {
    /// Whether every account was audited, with no finding.
    pub ok: bool,
    /// The worst of the accounts' verdicts. `None` if none failed, but one could not be audited.
    pub verdict: Option<Verdict>,
    /// The period.
    pub period: Period,
    /// The evidence directory, whose `audit.toml` repeats the audit offline.
    pub evidence: PathBuf,
    /// Each account, by name.
    pub accounts: Vec<AccountResult>,
    /// The accounts that left the plan with undecided payments. Each makes a pass conditional.
    #[serde(rename = "removedAccounts")]
    pub removed_accounts: Vec<RemovedAccount>,
}

/// An account that is no longer in the plan, and whose last audit left payments undecided.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RemovedAccount {
    /// The name of the account's table in its last audit.
    pub name: String,
    /// The rail.
    pub rail: String,
    /// The account on that rail.
    pub account: String,
    /// The number of undecided payments.
    pub undecided: usize,
}

impl fmt::Display for RemovedAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rail, account) = (&self.rail, &self.account);
        write!(
            f,
            "The account was removed from the plan with {} undecided. Restore its table, or add {{ rail = {rail:?}, account = {account:?} }} to `closed_accounts`.",
            format_count(self.undecided, "payment")
        )
    }
}

/// The audit of one account of a plan.
#[derive(Debug, Serialize)]
pub struct AccountResult {
    /// The account's name in the plan.
    pub name: String,
    /// The report, or the error that prevented the audit. In JSON, `report` or `error`.
    #[serde(flatten, serialize_with = "report_or_error")]
    pub report: Result<Report, PlanError>,
}

fn report_or_error<S: Serializer>(
    result: &Result<Report, PlanError>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match result {
        Ok(report) => serializer.collect_map([("report", report)]),
        Err(error) => serializer.collect_map([("error", error.to_string())]),
    }
}

impl AccountResult {
    /// Returns the verdict and a one-sentence summary.
    pub fn summary(&self) -> (String, String) {
        match &self.report {
            Ok(report) => (report.verdict().to_string(), report.headline()),
            Err(error) => ("Not audited".into(), error.to_string()),
        }
    }
}

impl PlanReport {
    pub(super) fn new(
        period: Period,
        evidence: PathBuf,
        accounts: Vec<AccountResult>,
        removed_accounts: Vec<RemovedAccount>,
    ) -> Self {
        let verdicts: Vec<_> = (accounts
            .iter()
            .map(|account| account.report.as_ref().ok().map(Report::verdict)))
        .chain(removed_accounts.iter().map(|_| Some(Verdict::Conditional)))
        .collect();
        let worst_first = [Some(Verdict::Failed), None, Some(Verdict::Conditional)];
        let verdict = worst_first
            .into_iter()
            .find(|verdict| verdicts.contains(verdict))
            .unwrap_or(Some(Verdict::Passed));
        let ok = matches!(verdict, Some(Verdict::Passed | Verdict::Conditional));
        Self {
            ok,
            verdict,
            period,
            evidence,
            accounts,
            removed_accounts,
        }
    }

    /// Returns the verdict, and a sentence with the money that is unaccounted for.
    pub fn summary(&self) -> (String, String) {
        let reports = || {
            self.accounts
                .iter()
                .filter_map(|account| account.report.as_ref().ok())
        };
        let passed_count = reports()
            .filter(|report| report.verdict() == Verdict::Passed)
            .count();
        let mut counts_text = format!(
            "{passed_count} of {} passed without conditions.",
            format_count(self.accounts.len(), "account")
        );
        if !self.removed_accounts.is_empty() {
            let count = format_count(self.removed_accounts.len(), "account");
            counts_text += &format!(" {count} left the plan with undecided payments.");
        }
        let unaccounted =
            format_nonzero_sums(reports().flat_map(|report| &report.totals), |total| {
                &total.unaccounted
            });
        let money = unaccounted.map(|sums| format!("{sums} is unaccounted for. "));
        let verdict = self
            .verdict
            .map_or("Incomplete".into(), |verdict| verdict.to_string());
        (verdict, money.unwrap_or_default() + &counts_text)
    }

    /// Returns the report as a self-contained HTML page.
    pub fn to_html(&self) -> String {
        let (verdict, headline) = self.summary();
        let get_verdict_class = |verdict: Option<Verdict>| verdict.map_or("bad", get_css_class);
        let audited = (self.accounts.iter())
            .filter_map(|account| Some((&account.name, account.report.as_ref().ok()?)));
        let mut worst_first = Vec::from_iter(audited);
        worst_first.sort_by_key(|(_, report)| (report.ok, report.verdict() == Verdict::Passed));
        render_page(
            &verdict,
            html! {
                header class=(get_verdict_class(self.verdict)) {
                    h1 { (verdict) }
                    p.headline { (escape_invisible(&headline)) }
                    p { "Payment audit of " (render_period(self.period)) }
                }
                table.accounts { @for account in &self.accounts {
                    @let (verdict, headline) = account.summary();
                    tr class=(get_verdict_class(account.report.as_ref().ok().map(Report::verdict))) {
                        th { (escape_invisible(&account.name)) } td { b { (verdict) } } td { (escape_invisible(&headline)) }
                    }
                } @for account in &self.removed_accounts {
                    tr class=(get_css_class(Verdict::Conditional)) {
                        th { (escape_invisible(&account.name)) } td { b { "Removed" } } td { (escape_invisible(&account.to_string())) }
                    }
                } }
                (render_glossary())
                @for (name, report) in worst_first {
                    article { h2 { "Account " (escape_invisible(name)) } (report.render_header()) (report.render_details()) }
                }
            },
        )
    }
}
