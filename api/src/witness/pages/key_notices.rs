//! Warnings about a key: forks, revocation and key rotation.

use cedulon_core::format::PublicKey;
use cedulon_log::overview::{Lineage, ListedEntry};
use maud::{Html, html};

use super::parts;

/// Renders the notices about the key that signed `entry`.
pub(super) fn render_signer_notices(lineage: &Lineage, entry: &ListedEntry) -> Html {
    let own = &lineage.own;
    html! {
        @if own.fork_count > 0 { section.group.bad { p {
            b { "The key that signed this has forked its books. " }
            a href=(parts::issuer_url(&own.key)) { "See the evidence" }
        } } }
        @if let Some(revocation) = own.revocation().filter(|event| event.index != entry.index) { section.group.warn { p {
            b { "The key that signed this was revoked later" } ": " (render_event_reference(revocation))
            " A revocation does not say since when the key was unsafe."
        } } }
        (render_predecessor_notices(lineage))
    }
}

/// Renders the notices for the key's own page.
pub(super) fn render_issuer_notices(lineage: &Lineage) -> Html {
    html! {
        @for event in &lineage.own.events { (render_key_event(&lineage.own.key, event)) }
        (render_predecessor_notices(lineage))
    }
}

fn render_key_event(issuer: &PublicKey, event: &ListedEntry) -> Html {
    let successor = event.statement.successor();
    html! { section.group.warn[successor.is_none()].plain[successor.is_some()] { p {
        @match successor {
            None => b { "This key is revoked" },
            Some(successor) if successor == *issuer => { "It took over from " (parts::render_key_link(event.statement.issuer())) },
            Some(successor) => { "It handed over to " (parts::render_key_link(&successor)) },
        }
        ": " (render_event_reference(event))
    } } }
}

/// Renders notices about predecessor keys. Every normal rotation revokes the old key, so a
/// revocation alone is reported only for the immediate predecessor.
fn render_predecessor_notices(lineage: &Lineage) -> Html {
    html! {
        @for (distance, predecessor) in lineage.predecessors.iter().enumerate() {
            @let (has_forked, is_revoked) = (predecessor.fork_count > 0, predecessor.revocation().is_some());
            @if has_forked || is_revoked && distance == 0 { section.group.bad[has_forked].plain[!has_forked] { p {
                "An earlier key of this issuer, " (parts::render_key_link(&predecessor.key)) ", "
                @if has_forked { b { "forked its books" } @if is_revoked { " and " } }
                @if is_revoked { "was revoked" }
                "."
            } } }
        }
        @if let Some(key) = &lineage.truncated_at { section.group.warn { p {
            "This issuer has changed its key too often for one page. For forks of its older keys, see " (parts::render_key_link(key)) "."
        } } }
    }
}

fn render_event_reference(event: &ListedEntry) -> Html {
    html! { (parts::render_entry_link(event)) ", " (parts::render_time(event.registered_ms)) "." }
}
