//! A key's epochs, with its forks and the times that no epoch covers.

use cedulon_core::{
    clock::display_duration,
    format::PublicKey,
    html::{format_date, group_digits},
};
use cedulon_log::overview::{PagePosition, Timeline, TimelineEpoch};
use maud::{Html, html};

use super::{paging::Pager, parts};

/// A gap of at least this length is styled as a warning.
const LONG_GAP_MS: u64 = 60_000;

pub(super) fn render_timeline(
    issuer: &PublicKey,
    timeline: &Timeline,
    position: PagePosition,
) -> Html {
    let (stream, epochs) = (timeline.stream, &timeline.epochs.items);
    let (Some(TimelineEpoch { claim: first, .. }), Some(TimelineEpoch { claim: last, .. })) =
        (epochs.first(), epochs.last())
    else {
        return html! {};
    };
    let requested_ms = match position {
        PagePosition::At(ms) => Some(ms),
        PagePosition::From(_) | PagePosition::Until(_) => None,
    };
    let is_requested = |epoch: &TimelineEpoch| {
        requested_ms.is_some_and(|ms| (epoch.claim.start_ms..epoch.claim.end_ms).contains(&ms))
    };
    let has_gap = timeline.gap_after_ms > 0 || epochs.iter().any(|epoch| epoch.gap_before_ms > 0);
    let pager = Pager {
        path: &parts::issuer_url(issuer),
        fragment: "#timeline",
        ..Pager::default()
    };
    html! {
        h2 #timeline { "Timeline" }
        p {
            "The witness holds epochs " (stream.first) " to " (stream.last) "."
            @if (first.epoch, last.epoch) != (stream.first, stream.last) { " These are " (first.epoch) " to " (last.epoch) "." }
        }
        @if let Some(ms) = requested_ms { p #asked { b {
            @match epochs.iter().find(|epoch| is_requested(epoch)) {
                Some(epoch) => { "Epoch " (epoch.claim.epoch) " is anchored, and covers " },
                None if ms >= last.end_ms => "No epoch that is anchored so far reaches ",
                None => "No anchored epoch covers ",
            }
            (format_date(ms)) " UTC."
        } @if epochs.iter().any(|epoch| is_requested(epoch) && epoch.entry.statement.receipts_root().is_none()) {
            " It was anchored without a root of its receipts, so only an audit of the books can show that a receipt is in it."
        } } }
        ol.chain {
            @for epoch in epochs {
                @let number = epoch.claim.epoch;
                (render_gap(epoch.gap_before_ms))
                li {
                    a.witnessed href=(parts::entry_url(epoch.entry.statement.id())) aria-label={ "Epoch " (number) }
                        aria-current=[is_requested(epoch).then_some("time")] { (number) }
                    @for evidence in &epoch.forks {
                        a.forked href=(parts::entry_url(*evidence)) aria-label={ "Fork at epoch " (number) } { "× fork" }
                    }
                }
            }
            (render_gap(timeline.gap_after_ms))
        }
        p.small {
            "From " (parts::render_time(first.start_ms)) " to " (parts::render_time(last.end_ms)) ". "
            @if has_gap { "A gap is a time that no epoch covers, so no checkpoint accounts for a payment made in it." }
        }
        (pager.render_links(&timeline.epochs))
    }
}

fn render_gap(ms: u64) -> Html {
    html! { @if ms > 0 {
        li.gap.warn[ms >= LONG_GAP_MS].plain[ms < LONG_GAP_MS] { "Gap of " (display_duration(ms)) }
    } }
}

pub(super) fn render_epoch_table(timeline: &Timeline) -> Html {
    html! { table.rows {
        thead { tr { th { "Epoch" } th { "Entry" } th { "Window" } th { "Registered" } } }
        tbody { @for TimelineEpoch { entry, claim, gap_before_ms, .. } in timeline.epochs.items.iter().rev() { tr {
            td data-label="Epoch" { (claim.epoch) }
            td { a href=(parts::entry_url(entry.statement.id())) { "#" (group_digits(entry.index)) } }
            td {
                (parts::render_window(claim))
                @if *gap_before_ms > 0 { ", " mark.warn { "after a gap of " (display_duration(*gap_before_ms)) } }
            }
            td data-label="registered" { (parts::render_time(entry.registered_ms)) }
        } } }
    } }
}
