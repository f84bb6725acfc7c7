//! The front page.

use actix_web::{HttpRequest, HttpResponse};
use cedulon_core::{
    html::{escape_invisible, format_count, group_digits},
    scitt::Policy,
};
use cedulon_log::{
    Log, LogError,
    cosigning::Collector,
    overview::{ListedEntry, LogView},
};
use maud::{Html, html};

use super::{
    fork,
    frame::{Page, respond_with_page, with_view},
    parts,
};
use crate::witness::context::State;

const SHOWN_ENROLMENTS: usize = 10;

pub(super) async fn get_front_page(witness: State, request: HttpRequest) -> HttpResponse {
    let page = with_view(&witness, |log, view| {
        Ok(Page {
            title: "Transparency log".into(),
            body: render_body(log, view)?,
        })
    });
    respond_with_page(&request, page).await
}

fn render_body(log: &Log, view: &LogView<'_>) -> Result<Html, LogError> {
    let (head, summary) = (view.head(), view.read_summary()?);
    let (evidence, fork_count) = (view.list_forks_until(u64::MAX)?, view.count_forks()?);
    Ok(html! {
        h1.name { (escape_invisible(log.origin())) }
        p {
            "An append-only, public log of agents' payment books. It holds one chain of checkpoints for each key, "
            "and publishes the proof if it is sent a second. That is called a fork."
        }
        @if log.halt_reason().is_some() {
            header.warn { p { b { "This witness takes no new statements at present." } " What it holds can still be read." } }
        }
        .cards {
            section.card.plain {
                h2 { "Entries" } p.word { (group_digits(head.size())) }
                p { "The latest at " (parts::render_time(head.time_ms())) }
            }
            @if let Some(latest) = evidence.items.first() {
                section.card.bad {
                    h2 { "Forks proven" }
                    p.word { (group_digits(fork_count)) }
                    p { a href="#evidence" { "The latest" } " at " (parts::render_time(latest.entry.registered_ms)) ". " (fork::COVERAGE_DISCLAIMER) }
                }
            } @else {
                section.card.plain { h2 { "Forks proven" } p.word { "None here" } p { (fork::COVERAGE_DISCLAIMER) } }
            }
        }
        h2 { "Growth" }
        (render_growth_chart(&summary.growth))
        @if !evidence.items.is_empty() { h2 #evidence { "Evidence" } (fork::render_paged_list(&evidence)) }
        h2 { "Recent entries" }
        (parts::render_entry_table(&summary.recent))
        p.small { a href="view/entries" { "All entries, from the first" } " · " a href={ "view/entries?until=" (view.last_index()) } { "from the latest" } }
        h2 { "Tree head" }
        dl {
            dt { "Origin" } dd { code { (escape_invisible(log.origin())) } }
            dt { "Size" } dd { (group_digits(head.size())) }
            dt { "Root" } dd { code { (head.tree().root()) } " · " a href="checkpoint" { "signed note" } }
            dt { "Key" } dd { code { (log.key()) } }
            dt { "Verifier key" } dd { code { (log.note_key()) } }
            @for previous_key in log.keys().iter().rev().skip(1) { dt { "Earlier key" } dd { (parts::render_key_link(previous_key)) } }
        }
        h2 { "Cosigners" }
        @match log.collector() {
            Some(collector) => (render_cosigners(collector)),
            None => p { "None. Only by comparing tree heads can users tell that they are all shown the same log." },
        }
        h2 { "Policy" }
        (render_policy(&summary.policy))
    })
}

/// Renders `samples`, which are pairs of time and tree size. The SVG is scaled non-uniformly, so
/// its labels are outside it.
fn render_growth_chart(samples: &[(u64, u64)]) -> Html {
    let &[(start_ms, _), .., (end_ms, size)] = samples else {
        return html! { p { "The log holds only its policy so far." } };
    };
    let scale = |part: u64, total: u64| 1000.0 * part as f64 / total.max(1) as f64;
    let point = |&(ms, entries): &(u64, u64)| {
        format!(
            "{:.0},{:.0} ",
            scale(ms.saturating_sub(start_ms), end_ms.saturating_sub(start_ms)),
            1000.0 - scale(entries, size)
        )
    };
    let line = samples.iter().map(point).collect::<String>() + "1000,0";
    html! { figure.growth {
        p.small { (group_digits(size)) @if size == 1 { " entry" } @else { " entries" } }
        svg viewBox="0 0 1000 1000" preserveAspectRatio="none" role="img" aria-label="The number of entries over time" {
            polygon points={ "0,1000 " (line) " 1000,1000" } {}
            polyline points=(line) {}
        }
        figcaption.ends.small { (parts::render_time(start_ms)) (parts::render_time(end_ms)) }
    } }
}

/// Renders the cosigners' status. Counts signatures directly, because `quorum none` is met without
/// any.
fn render_cosigners(collector: &Collector) -> Html {
    let (head, listed) = (collector.head(), collector.cosigners());
    let size = head.as_ref().map_or(0, |head| head.size());
    let seconds = listed
        .iter()
        .map(|cosigner| head.as_ref()?.verify_signature_time(&cosigner.key).ok()?);
    let seconds = Vec::from_iter(seconds);
    let (signed, quorum_size) = (seconds.iter().flatten().count(), collector.quorum_size());
    html! {
        p #cosigned {
            @if signed == 0 { "Nobody has cosigned" } @else { (signed) " of " (format_count(listed.len(), "cosigner")) " signed" }
            " the latest tree head that was sent out, of size " (group_digits(size)) "."
            @if (1..size).contains(&quorum_size) { " The last to have enough cosignatures had size " (group_digits(quorum_size)) "." }
        }
        dl { @for (cosigner, second) in listed.iter().zip(seconds) {
            dt { (escape_invisible(&cosigner.name)) }
            dd {
                @match second {
                    Some(second) => { "Cosigned size " (group_digits(size)) " at " (parts::render_time(second.saturating_mul(1000))) },
                    None => "Has not cosigned it",
                }
                br; code { (escape_invisible(&cosigner.key.to_string())) }
            }
        } }
    }
}

fn render_policy(entry: &ListedEntry) -> Html {
    html! {
        @if let Ok(Policy { open, enrolled, .. }) = Policy::from_statement(&entry.statement) {
            p {
                @match (open.admit, open.rate) {
                    (false, _) => "Only enrolled keys may register.",
                    (true, None) => "Any key may register anchors, hashes and key events, with no free text.",
                    (true, Some(rate)) => {
                        "Any key may register anchors, hashes and key events, with no free text. Keys that are not enrolled share a limit of "
                        (group_digits(rate)) " a second."
                    },
                }
                @if !enrolled.is_empty() { " It enrols " (format_count(enrolled.len(), "key")) ":" }
            }
            ul { @for (key, terms) in enrolled.iter().take(SHOWN_ENROLMENTS) { li {
                (parts::render_issuer_link(key))
                @if let Some(rate) = terms.rate { ", up to " (group_digits(rate)) " a second" }
                @if !terms.content_types.is_empty() { ", also for " code { (escape_invisible(&terms.content_types.join(", "))) } }
            } } @if enrolled.len() > SHOWN_ENROLMENTS { li { "and others" } } }
        }
        p.small { "In force since " (parts::render_entry_link(entry)) ", which holds all of it." }
    }
}
