//! Renders the console's dashboard. All text from agents and sellers is escaped by
//! [`escape_invisible`].

use std::{cmp::Reverse, collections::HashMap};

use cedulon_core::{
    clock::display_duration,
    html::{escape_invisible, format_count, format_date, group_digits},
};
use cedulon_issuer::{
    AgentState, AgentStatus, ApprovalRequest, Attempt, Budget, Overview, State, Status,
};
use maud::{Html, html};

use super::spend;
use crate::gate::counters::Denials;

/// The maximum number of rows in a list of agents, approval requests or warnings.
const MAX_ROWS: usize = 50;
const MAX_PURCHASE_ROWS: usize = 20;

/// Renders the dashboard for the agents whose names contain `search`.
pub(super) fn render(overview: &Overview, denials: &Denials, search: &str) -> Html {
    let status = &overview.status;
    let matches_filter = |agent: &str| agent.to_lowercase().contains(&search.to_lowercase());
    html! {
        nav.top {
            b { "Gate console" }
            span.small { (format_time(overview.now_ms)) " UTC" }
            a href="./" { "Refresh" }
            (render_button("logout", None, "Log out", ""))
        }
        (render_headline(status))
        (render_cards(status))
        @if status.agents.len() > 10 || !search.is_empty() {
            form.search role="search" {
                input type="search" name="agent" value=(search) placeholder="Agent's name" aria-label="Agent's name";
                button { "Show only these" }
            }
        }
        (render_approvals(status, &matches_filter))
        (render_agents(status, &matches_filter))
        (spend::render(overview, &matches_filter))
        (render_purchases(overview, &matches_filter))
        (render_denials(denials, &matches_filter))
        footer {
            p { "Issuer key " code { (status.issuer) } }
            p { "Policy " code { (status.policy_hash) } }
        }
    }
}

fn render_headline(status: &Status) -> Html {
    let (class, title, verb) = match (status.unreceipted.is_empty(), status.paused) {
        (false, _) => (
            "bad",
            "Spending has stopped",
            ("accept", "Accept these payments and resume"),
        ),
        (_, true) => ("warn", "Spending is paused", ("resume", "Resume all")),
        _ => ("good", "Spending is on", ("pause", "Pause all")),
    };
    let unreceipted_count = (verb.0 == "accept").then(|| status.unreceipted.len().to_string());
    let warnings = status.warnings();
    html! {
        header.(class) {
            h1 { (title) }
            (render_button(verb.0, unreceipted_count.as_deref(), verb.1, ""))
        }
        @for warning in warnings.iter().take(MAX_ROWS) { p.notice.warn { (escape_invisible(&warning.detail)) } }
        (render_omitted_count(warnings.len(), "warning"))
    }
}

fn render_cards(status: &Status) -> Html {
    let is_anchored = status
        .anchoring
        .as_ref()
        .is_some_and(|anchoring| anchoring.waiting_epochs == 0 && anchoring.last_error.is_none());
    html! {
        section.cards {
            .card.plain { h2 { "Left for all agents" } (render_budget(&status.budget, "word")) }
            @if let Some(wallet) = &status.wallet {
                .card.plain {
                    h2 { "Wallet's balance" }
                    @for (currency, balance) in &wallet.balances { p.word { (status.budget.money(*balance, currency)) } }
                    @if wallet.balances.is_empty() { p.word { "Unknown" } }
                    p.small { (format_count(status.open_attempts.len(), "open attempt")) }
                }
            }
            .card.good[is_anchored].warn[!is_anchored] {
                h2 { "Anchoring" }
                p.sentence { (status.anchoring.as_ref().map_or("no witness is configured".into(), |anchoring| escape_invisible(&anchoring.summary()))) }
                p.small { "Epoch " (status.open_epoch) " closes at " (format_time(status.epoch_due_ms)) ". " (format_count(status.receipts as usize, "Spend Receipt")) " in all." }
            }
        }
    }
}

fn render_budget(budget: &Budget, class: &str) -> Html {
    html! {
        @for (currency, limits) in &budget.currencies {
            p { span.(class) { (budget.money(limits.left, currency)) } " left of " (budget.money(limits.per_window, currency)) " in " (display_duration(limits.window_ms)) }
            meter max="100" high="79" optimum="0" value=(limits.used_percent()) aria-label="Used" { (limits.used_percent()) "%" }
        }
    }
}

/// Lists approval requests round-robin by agent, so that one agent's cannot displace another's.
fn render_approvals(status: &Status, matches_filter: &dyn Fn(&str) -> bool) -> Html {
    let mut ranks = HashMap::<&str, usize>::new();
    let matching = status
        .approvals
        .iter()
        .filter(|request| matches_filter(&request.agent));
    let mut waiting = Vec::from_iter(matching.map(|request| {
        (
            *ranks
                .entry(&request.agent)
                .and_modify(|n| *n += 1)
                .or_default(),
            request,
        )
    }));
    waiting.sort_by_key(|(rank, _)| *rank);
    html! {
        h2 { "Waiting for your approval" }
        @if waiting.is_empty() { p.small { "Nothing waits." } }
        ul.approvals { @for (_, request) in waiting.iter().take(MAX_ROWS) { (render_approval(request)) } }
        (render_omitted_count(waiting.len(), "request"))
    }
}

fn render_approval(request: &ApprovalRequest) -> Html {
    let rows = [
        ("Payee", Some(&request.payee)),
        ("Method", request.method.as_ref()),
        ("URL", request.url.as_ref()),
        ("Body", request.body.as_ref()),
        ("The seller says", request.description.as_ref()),
        ("Tool", request.tool.as_ref()),
    ];
    html! {
        li.card.warn {
            p.headline { (escape_invisible(&request.agent)) " asks to pay " (request.money()) }
            dl {
                @for (name, text) in rows { @if let Some(text) = text { dt { (name) } dd { bdi { (escape_invisible(text)) } } } }
                dt { "Expires" } dd { (format_time(request.expires_ms)) }
            }
            p.small { (request.scope()) }
            .actions {
                (render_button("approve", Some(&request.id), "Approve", "primary"))
                (render_button("refuse", Some(&request.id), "Refuse", ""))
            }
        }
    }
}

fn render_agents(status: &Status, matches_filter: &dyn Fn(&str) -> bool) -> Html {
    let mut agents = Vec::from_iter(
        status
            .agents
            .iter()
            .filter(|agent| matches_filter(&agent.name)),
    );
    let get_used_percent = |agent: &AgentStatus| {
        agent
            .budget
            .currencies
            .values()
            .map(|limits| limits.used_percent())
            .max()
    };
    if agents.len() > MAX_ROWS {
        agents.sort_by_key(|agent| {
            (
                agent.state == AgentState::Revoked,
                Reverse(get_used_percent(agent)),
            )
        });
    }
    html! {
        h2 { "Agents" }
        ul.rows.agents {
            @for agent in agents.iter().take(MAX_ROWS) {
                li {
                    div {
                        b { (escape_invisible(&agent.name)) }
                        @match agent.state {
                            AgentState::Active => {}
                            AgentState::Paused => { " " span.tag.warn { "paused" } }
                            AgentState::Revoked => { " " span.tag.bad { "revoked" } }
                        }
                        p.small { (format_count(agent.settled as usize, "payment")) }
                    }
                    div { @if agent.state != AgentState::Revoked { (render_budget(&agent.budget, "")) } }
                    .actions { (render_agent_actions(agent)) }
                }
            }
        }
        (render_omitted_count(agents.len(), "agent"))
    }
}

fn render_agent_actions(agent: &AgentStatus) -> Html {
    let (verb, label) = match agent.state {
        AgentState::Active => ("pause", "Pause"),
        AgentState::Paused => ("resume", "Resume"),
        AgentState::Revoked => return html! {},
    };
    html! {
        (render_button(verb, Some(&agent.name), label, ""))
        details {
            summary { "Revoke…" }
            (render_button("revoke", Some(&agent.name), "End its token", "danger"))
        }
    }
}

fn render_purchases(overview: &Overview, matches_filter: &dyn Fn(&str) -> bool) -> Html {
    let status = &overview.status;
    let open = status
        .open_attempts
        .iter()
        .rev()
        .filter(|attempt| matches_filter(&attempt.agent));
    let ended = overview
        .recent
        .iter()
        .filter(|attempt| matches_filter(&attempt.agent));
    html! {
        h2 { "Recent purchases" }
        @if status.receipts == 0 && status.open_attempts.is_empty() { p.small { "None yet." } }
        ul.rows.purchases {
            @for attempt in open.take(MAX_PURCHASE_ROWS) {
                li {
                    div { b { (escape_invisible(&attempt.agent)) } p.small { (format_time(attempt.opened_ms)) } }
                    div {
                        (status.budget.money(attempt.request.amount, &attempt.request.currency)) " to " bdi { (escape_invisible(&attempt.request.payee)) }
                        @if let Some(reason) = &attempt.reason { p.small { (escape_invisible(reason)) } }
                    }
                    div { span.tag.warn { (attempt.state.as_str()) } }
                }
            }
            @for attempt in ended.take(MAX_PURCHASE_ROWS) { (render_purchase(attempt)) }
        }
        p { a href="attempts.csv" download { "Download every attempt as CSV" } }
    }
}

fn render_purchase(attempt: &Attempt) -> Html {
    let (is_settled, (money, payee)) =
        (attempt.state == State::Settled, attempt.amount_and_payee());
    html! {
        li {
            div { b { (escape_invisible(&attempt.agent)) } p.small { (format_time(attempt.opened_ms)) } }
            div {
                (money) " to " bdi { (escape_invisible(payee)) }
                @for text in attempt.url().into_iter().chain(attempt.reason.as_deref()) { p.small { bdi { (escape_invisible(text)) } } }
            }
            div {
                span.tag.good[is_settled].plain[!is_settled] { (attempt.state.as_str()) } " "
                a href={ "receipt-" (attempt.request.nonce) ".json" } { "Receipt" }
            }
        }
    }
}

fn render_denials(denials: &Denials, matches_filter: &dyn Fn(&str) -> bool) -> Html {
    let rows = denials.iter().filter_map(|(reason, by_agent)| {
        let filter_agents = || by_agent.iter().filter(|(agent, _)| matches_filter(agent));
        let (top_agent, _) = filter_agents().max_by_key(|(_, count)| **count)?;
        Some((
            filter_agents().map(|(_, count)| count).sum::<u64>(),
            reason,
            top_agent,
        ))
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(count, ..)| Reverse(*count));
    html! {
        h2 { "Denials since the gate started" }
        @if rows.is_empty() { p.small { "None." } } @else {
            table.denials {
                tr { th { "Reason" } th.number { "Count" } th { "Most often" } }
                @for (count, reason, top_agent) in rows {
                    tr { td { (reason) } td.number { (group_digits(count)) } td { @if top_agent.is_empty() { "an adapter" } @else { (escape_invisible(top_agent)) } } }
                }
            }
        }
    }
}

fn render_button(verb: &str, subject: Option<&str>, label: &str, class: &str) -> Html {
    html! {
        form method="post" action="./" {
            @if let Some(subject) = subject { input type="hidden" name="subject" value=(subject); }
            button.(class) name="verb" value=(verb) { (label) }
        }
    }
}

fn render_omitted_count(count: usize, noun: &str) -> Html {
    html! { @if count > MAX_ROWS { p.small { (format_count(count - MAX_ROWS, &format!("more {noun}"))) " are not shown." } } }
}

fn format_time(ms: u64) -> String {
    format_date(ms - ms % 1000)
}
