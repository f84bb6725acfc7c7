//! URL builders and HTML fragments that several pages share.

use cedulon_core::{
    format::{Hash, PublicKey},
    html::{escape_invisible, format_date, group_digits, render_time_range},
    scitt::{EpochClaim, Issuer},
};
use cedulon_log::overview::ListedEntry;
use maud::{Html, html};

pub(super) fn entry_url(id: Hash) -> String {
    format!("view/entries/{id}")
}

pub(super) fn issuer_url(key: &PublicKey) -> String {
    format!("view/issuers/{key}")
}

/// Returns the URL of `key`'s timeline, starting a few epochs before `epoch`.
pub(super) fn timeline_url(key: &PublicKey, epoch: u64) -> String {
    format!(
        "{}?from={}#timeline",
        issuer_url(key),
        epoch.saturating_sub(6)
    )
}

pub(super) fn list_url(query: &[(&str, &str)]) -> String {
    format!(
        "view/entries?{}",
        serde_urlencoded::to_string(query).unwrap_or_default()
    )
}

/// Abbreviates a long `name` to its prefix and suffix. Those can be forged, so accusations show the
/// full name.
pub(super) fn abbreviate(name: impl ToString) -> String {
    let name = name.to_string();
    let characters: Vec<_> = name
        .strip_prefix("did:key:")
        .unwrap_or(&name)
        .chars()
        .collect();
    escape_invisible(&match characters.len() {
        ..=20 => String::from_iter(characters),
        len => String::from_iter([&characters[..10], &['…'], &characters[len - 6..]].concat()),
    })
}

/// Renders the full `key` as a link to its page.
pub(super) fn render_key_link(key: &PublicKey) -> Html {
    html! { a href=(issuer_url(key)) { code { (key) } } }
}

/// Returns the URL of a key's page, or of the entry list of an issuer that is identified by URI.
pub(super) fn iss_url(issuer: &Issuer) -> String {
    (issuer.key()).map_or_else(|| list_url(&[("issuer", &issuer.to_string())]), issuer_url)
}

pub(super) fn render_issuer_link(issuer: &Issuer) -> Html {
    html! { a href=(iss_url(issuer)) { code { (escape_invisible(&issuer.to_string())) } } }
}

pub(super) fn render_entry_link(entry: &ListedEntry) -> Html {
    html! { a href=(entry_url(entry.statement.id())) { "entry " (group_digits(entry.index)) } }
}

/// Renders the timestamp `ms`, truncated to seconds.
pub(super) fn render_time(ms: u64) -> Html {
    html! { span.date { (format_date(ms - ms % 1000)) " UTC" } }
}

pub(super) fn render_window(claim: &EpochClaim) -> Html {
    render_time_range(claim.start_ms, claim.end_ms)
}

/// A row of [`render_claim`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ClaimField {
    Epoch,
    Window,
    Checkpoint,
    Follows,
    ReceiptsRoot,
}

/// Renders the fields of `claim`, and highlights those in `conflicting_fields`.
pub(super) fn render_claim(
    claim: &EpochClaim,
    receipts_root: Option<Hash>,
    conflicting_fields: &[ClaimField],
) -> Html {
    let follows = html! { @match claim.prev {
        Some(previous) => code { (previous) },
        None => "Nothing: it claims to be the first",
    } };
    let rows = [
        (ClaimField::Epoch, "Epoch", html! { (claim.epoch) }),
        (ClaimField::Window, "Window", render_window(claim)),
        (
            ClaimField::Checkpoint,
            "Checkpoint",
            html! { code { (claim.hash) } },
        ),
        (ClaimField::Follows, "Follows", follows),
    ];
    let root = receipts_root.map(|root| {
        (
            ClaimField::ReceiptsRoot,
            "Receipts root",
            html! { code { (root) } },
        )
    });
    html! { @for (field, name, value) in rows.into_iter().chain(root) {
        @if conflicting_fields.contains(&field) {
            dt.conflict { (name) " ≠" } dd { mark.bad { (value) } }
        } @else { dt { (name) } dd { (value) } }
    } }
}

pub(super) fn render_entry_table(entries: &[ListedEntry]) -> Html {
    html! { table.rows {
        thead { tr { th { "Entry" } th { "Kind" } th { "About" } th { "Signed by" } th { "Registered" } } }
        tbody { @for ListedEntry { index, registered_ms, statement } in entries { tr {
            td { a href=(entry_url(statement.id())) { "#" (group_digits(index)) } }
            td.sentence {
                (statement.kind().name())
                @if let Some(claim) = statement.epoch_claim() { ", epoch " (claim.epoch) }
            }
            td data-label="about" { code { (abbreviate(statement.subject())) } }
            td data-label="by" { a href=(iss_url(statement.iss())) { code { (abbreviate(statement.iss())) } } }
            td { (render_time(*registered_ms)) }
        } } }
    } }
}
