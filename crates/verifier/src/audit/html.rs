//! The report as one page with no script and no link, to be filed or printed.

use cedulon_core::{
    clock::display_duration,
    html::{STYLE, escape_invisible, group_digits, render_time_range},
    objects::Amount,
};
use maud::{DOCTYPE, Html, html};

use super::{
    findings::Findings,
    period::Period,
    report::{
        AuditedEpoch, AuditedIssuer, CurrencyTotal, EpochState, Report, Suppression, Verdict,
    },
};

/// Limits each list, so that the page stays small enough to open. The JSON report is complete.
const MAX_LISTED_ITEMS: usize = 200;
/// Up to this many epochs are drawn singly; more are drawn as runs in the same state.
const MAX_SINGLE_EPOCHS: usize = 48;

impl Report {
    /// Returns the report as a self-contained HTML page.
    pub fn to_html(&self) -> String {
        render_page(
            &self.verdict().to_string(),
            html! { (self.render_header()) (render_glossary()) (self.render_details()) },
        )
    }

    /// Returns the report's header: the verdict, headline, account and period.
    pub fn render_header(&self) -> Html {
        let account = self.scope.account.as_deref().map(escape_invisible);
        html! { header class=(get_css_class(self.verdict())) {
            h1 { (self.verdict()) }
            p.headline { (escape_invisible(&self.headline())) }
            p { "Payment audit" @if let Some(account) = &account { " of account " (account) } }
            @if let Some(period) = self.scope.period { p { (render_period(period)) } }
        } }
    }

    /// Returns the report's content below the header.
    pub fn render_details(&self) -> Html {
        let [label, value, meaning] = self.assurance();
        let suppression_class = match self.suppression {
            Suppression::RuledOut => "good",
            Suppression::Unchecked => "plain",
            Suppression::Detected => "bad",
        };
        html! {
            .cards {
                (render_card(label, value, if self.ok { get_css_class(self.verdict()) } else { "plain" }, meaning))
                (render_card("Suppression of other books", self.suppression, suppression_class, self.suppression_meaning()))
            }
            (render_overview(self))
            (render_totals(&self.totals))
            (render_findings("Findings", "bad", &self.findings))
            (render_findings("Warnings", "warn", &self.warnings))
            (render_findings("Notes, which change no result", "plain", &self.notes))
            h2 { "Epochs" }
            @for issuer in &self.issuers { (render_timeline(issuer, self.issuers.len() > 1)) }
            (render_scope(self))
        }
    }
}

/// Returns a complete HTML document that contains `body`, with `verdict` in its title.
pub fn render_page(verdict: &str, body: Html) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Payment audit: " (verdict) }
                style { (Html::from_already_escaped_const(STYLE)) }
            }
            body { main {
                (body)
                footer {
                    "Made by witness " (env!("CARGO_PKG_VERSION")) " under the Cedulon protocol. "
                    "A key is a public key, which the auditor got from its owner and pinned for this audit. This page is not signed: to rely on it, repeat the audit with the same files and keys. "
                    "No audit can see a payment that the rail and the issuer both leave out."
                }
            } }
        }
    };
    page.into_string()
}

/// Returns the definitions of the terms that a report uses.
pub fn render_glossary() -> Html {
    html! {
        p.intro {
            "The " dfn { "issuer" } ", who runs the paying agent, signs a " dfn { "receipt" } " for each payment; together they are its "
            dfn { "books" } ". The " dfn { "rail" } " is the bank or chain that moved the money. Each payment in its records is a "
            dfn { "settlement" } ", and a signed list of them is an " dfn { "extract" } ". The books are closed in "
            dfn { "epochs" } ", each summed up in a signed " dfn { "checkpoint" } ". A " dfn { "witness" }
            " is a public log of checkpoints, so that no second set of books can be kept in secret, which is called "
            dfn { "suppression" } ". A " dfn { "finding" } " fails the audit; a " dfn { "warning" } " makes a pass conditional."
        }
    }
}

/// Returns the CSS class for `verdict`.
pub fn get_css_class(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Failed => "bad",
        Verdict::Conditional => "warn",
        Verdict::Passed => "good",
    }
}

fn render_card(title: &str, value: impl ToString, css_class: &str, meaning: &str) -> Html {
    html! { section class={ "card " (css_class) } {
        h2 { (title) } p.word { (value.to_string().replace('-', " ")) } p { (meaning) }
    } }
}

/// Renders one line for each finding and warning code, so that the first screen shows all of them.
fn render_overview(report: &Report) -> Html {
    let lists = [
        ("bad", "Finding", &report.findings),
        ("warn", "Warning", &report.warnings),
    ];
    html! { ul.overview {
        @for (css_class, label, list) in lists { @for code in list.codes() {
            li class=(css_class) { b { (label) } " " (code.title()) " (" (group_digits(list.with_code(code).len())) ")" }
        } }
    } }
}

/// Renders a table for each currency. In one wide table, a token's name and 18 decimals would not
/// fit a page.
fn render_totals(totals: &[CurrencyTotal]) -> Html {
    let render_row = |name: &str, total: &CurrencyTotal, amount: &Amount, is_discrepancy: bool| {
        let number = total.money(amount).to_decimal_string();
        let number = number.unwrap_or_else(|| format!("{} minor units", group_digits(amount)));
        html! { tr { td { (name) } td.number.bad[is_discrepancy && *amount != Amount::ZERO] { (number) } } }
    };
    html! {
        h2 { "Totals by currency" }
        @if totals.is_empty() { p { "No payment was reconciled." } }
        .totals { @for total in totals.iter().take(MAX_LISTED_ITEMS) { table {
            tr { th colspan="2" { (escape_invisible(&total.currency)) } }
            (render_row("In the receipts", total, &total.receipted, false))
            (render_row("Settled by the rail", total, &total.settled, false))
            @for (name, amount) in total.list_adjustments() { (render_row(name, total, amount, false)) }
            (render_row("Settled without a receipt", total, &total.unaccounted, true))
            (render_row("Receipted, not settled", total, &total.unsettled, true))
        } } }
        (render_omitted_count(totals.len()))
    }
}

fn render_timeline(issuer: &AuditedIssuer, has_multiple_issuers: bool) -> Html {
    let is_same_run = |a: &AuditedEpoch, b: &AuditedEpoch| {
        a.state == b.state && a.period.end_ms == b.period.start_ms
    };
    let runs: Vec<_> = issuer.epochs.chunk_by(is_same_run).collect();
    let drawn: Vec<_> = match issuer.epochs.len() <= MAX_SINGLE_EPOCHS {
        true => issuer.epochs.chunks(1).collect(),
        false => runs.clone(),
    };
    let format_epoch_range = |run: &[AuditedEpoch]| match run {
        [first, .., last] => format!("{}–{}", first.epoch, last.epoch),
        _ => run[0].epoch.to_string(),
    };
    let span = |run: &[AuditedEpoch]| {
        Period::new(run[0].period.start_ms, run[run.len() - 1].period.end_ms)
    };
    html! {
        @if has_multiple_issuers { h3 { code { (issuer.key) } ": suppression " (issuer.suppression) } }
        @if runs.is_empty() { p { "The books hold no checkpoint by this key." } } @else {
            ol.timeline { @for run in drawn.iter().take(MAX_LISTED_ITEMS) {
                li class=(run[0].state) style={ "flex-grow:" (run.len()) } title=(span(run)) {
                    (get_legend(run[0].state).0) " " (format_epoch_range(run))
                }
            } }
            .scroll { table {
                tr { th { "Epochs" } th { "Time" } th { "State" } }
                @for run in runs.iter().take(MAX_LISTED_ITEMS) { tr {
                    @let (sign, meaning) = get_legend(run[0].state);
                    td { (format_epoch_range(run)) } td { (render_period(span(run))) }
                    td { span class={ "chip " (run[0].state) } { (sign) } " " (meaning) }
                } }
            } }
            (render_omitted_count(runs.len()))
        }
    }
}

/// Returns a symbol that is legible in monochrome print, and its meaning.
fn get_legend(state: EpochState) -> (&'static str, &'static str) {
    match state {
        EpochState::Unchecked => ("○", "Unchecked: no witness answered"),
        EpochState::Witnessed => ("✓", "Witnessed"),
        EpochState::NotAnchored => ("?", "Not witnessed"),
        EpochState::Missing => ("!", "Missing: witnessed, but not in the books"),
        EpochState::Forked => ("×", "Forked: the issuer signed a contradiction"),
    }
}

fn render_findings(title: &str, css_class: &str, list: &Findings) -> Html {
    html! {
        @if !list.is_empty() { h2 { (title) } }
        @for code in list.codes() { section class={ "group " (css_class) } {
            h3 { (code.title()) " " code { (code) } }
            p {
                b { "What to do: " }
                @for (index, text) in list.advice(code).split('`').enumerate() {
                    @if index % 2 == 1 { code { (text) } } @else { (text) }
                }
            }
            ul { @for finding in list.with_code(code).take(MAX_LISTED_ITEMS) {
                li { code { (escape_invisible(&finding.id)) } p { (escape_invisible(&finding.detail)) } }
            } }
            (render_omitted_count(list.with_code(code).len()))
        } }
    }
}

fn render_scope(report: &Report) -> Html {
    let (scope, counts) = (&report.scope, &report.counts);
    let or_none = |text: Option<&str>| text.map_or("not known".into(), escape_invisible);
    html! {
        h2 { "What was audited" }
        dl {
            dt { "Account" } dd { (or_none(scope.account.as_deref())) }
            dt { "Rail" } dd { (or_none(scope.rail.as_deref())) }
            @if let Some(period) = scope.period {
                dt { "Period" }
                dd { (render_period(period)) @if scope.period_stated { ", stated by the auditor" } @else { ", taken from the evidence" } }
            }
            @if let Some(ms) = scope.booking_lag_ms { dt { "Booking lag" } dd { "a settlement and its receipt may lie " (display_duration(ms)) " apart" } }
            @for (name, text) in counts.summary() { dt { (name) } dd { (text) } }
            @for window in &scope.windows { dt { "Settlements" } dd { (escape_invisible(&window.to_string())) } }

            @for issuer in &report.issuers {
                dt { "Issuer's key" } dd { code { (issuer.key) } }
                @if let Some(last) = issuer.epochs.iter().rfind(|epoch| epoch.receipt_count.is_some()) {
                    dt { "Last checkpoint" } dd { "epoch " (last.epoch) ", " code { (last.hash) } }
                }
                @if let Some(witness) = &issuer.witness {
                    dt { "Witness" } dd { code { (witness.key) } br; (witness.summary()) }
                }
            }
        }
    }
}

fn render_omitted_count(count: usize) -> Html {
    html! { @if count > MAX_LISTED_ITEMS {
        p.small { "And " (group_digits(count - MAX_LISTED_ITEMS)) " more, which the JSON report lists." }
    } }
}

/// Returns `period` as an HTML time range.
pub fn render_period(period: Period) -> Html {
    render_time_range(period.start_ms, period.end_ms)
}
