//! Renders forks, as a list and as a field-by-field comparison.

use cedulon_core::scitt::{Fork, ForkKind};
use cedulon_log::overview::{ListPage, ListedFork};
use maud::{Html, html};

use super::{
    paging::Pager,
    parts::{self, ClaimField},
};

/// Accompanies every fork count, including zero.
pub(super) const COVERAGE_DISCLAIMER: &str = "This witness knows only what was sent to it. An audit may still prove a fork that is not shown here.";

/// Describes `fork` as the predicate of a sentence whose subject is the accused key.
pub(super) fn describe_fork(fork: &Fork) -> String {
    let (held, offered) = (fork.held().epoch, fork.offered().epoch);
    match fork.kind() {
        ForkKind::PrefixDeletion => format!(
            "signed epoch {offered} as the start of its books, though it also signed epoch {held}."
        ),
        ForkKind::Equivocation if fork.receipts_roots().is_some() => {
            format!("committed to two different sets of receipts for epoch {held}.")
        }
        ForkKind::Equivocation if held == offered => {
            format!("signed two different checkpoints for epoch {held}.")
        }
        ForkKind::Equivocation => format!(
            "signed checkpoints for epochs {held} and {offered} that cannot belong to one chain."
        ),
    }
}

pub(super) fn render_list(forks: &[ListedFork]) -> Html {
    html! { @for ListedFork { entry, fork } in forks { section.group.bad {
        h3 { (fork.kind().title()) " at epoch " (fork.held().epoch) }
        p { (parts::render_key_link(fork.accused())) " " (describe_fork(fork)) }
        p.small {
            "Proven in " (parts::render_entry_link(entry)) ", " (parts::render_time(entry.registered_ms)) " · "
            a href=(parts::timeline_url(fork.accused(), fork.held().epoch)) { "Show on the timeline" }
        }
    } } }
}

pub(super) fn render_paged_list(forks: &ListPage<ListedFork>) -> Html {
    let pager = Pager {
        path: "view/evidence",
        is_newest_first: true,
        ..Pager::default()
    };
    html! { (render_list(&forks.items)) (pager.render_links(forks)) }
}

/// Renders the two claims side by side, and highlights the conflicting fields.
pub(super) fn render_comparison(fork: &Fork) -> Html {
    let (held_fields, offered_fields, explanation) = find_conflicting_fields(fork);
    let root = |index: usize| fork.receipts_roots().map(|roots| roots[index]);
    html! {
        p.intro {
            "A " dfn { "checkpoint" } " closes one period of a key's books, an " dfn { "epoch" } ", and names the checkpoint before it. "
            "Honest books make one chain, and anything else is a " dfn { "fork" } ". "
            @match fork.kind() {
                ForkKind::Equivocation => { dfn { "Equivocation" } " is signing two versions of the same books. " },
                ForkKind::PrefixDeletion => { dfn { "Prefix deletion" } " is dropping the first epochs, and signing the rest as if the books began there. " },
            }
        }
        p { b { "The marked fields conflict. " } (explanation) }
        .cards {
            section.card.plain { h2 { "What the witness held" } dl { (parts::render_claim(fork.held(), root(0), &held_fields)) } }
            section.card.bad { h2 { "What it was sent later" } dl { (parts::render_claim(fork.offered(), root(1), &offered_fields)) } }
        }
        p.small { a href=(parts::timeline_url(fork.accused(), fork.held().epoch)) { "Show on the timeline" } }
    }
}

/// Returns the conflicting fields of the held and offered claims, and an explanation.
fn find_conflicting_fields(fork: &Fork) -> (Vec<ClaimField>, Vec<ClaimField>, &'static str) {
    use ClaimField::{Checkpoint, Epoch, Follows, ReceiptsRoot, Window};
    const FALSE_START: &str = "One claims to be the first, yet the other is an earlier epoch.";
    const BROKEN_LINK: &str = "The later epoch does not follow the earlier one's checkpoint.";
    let (held, offered) = (fork.held(), fork.offered());
    if held.epoch == offered.epoch {
        let differences = [
            (
                Window,
                (held.start_ms, held.end_ms) != (offered.start_ms, offered.end_ms),
            ),
            (Checkpoint, held.hash != offered.hash),
            (Follows, held.prev != offered.prev),
            (ReceiptsRoot, fork.receipts_roots().is_some()),
        ];
        let differing = differences.into_iter().filter(|(_, differs)| *differs);
        let fields = Vec::from_iter(differing.map(|(field, _)| field));
        return (
            fields.clone(),
            fields,
            "Both are the same epoch, so they must be alike.",
        );
    }
    let is_held_later = held.epoch > offered.epoch;
    let later = if is_held_later { held } else { offered };
    let (earlier_fields, later_fields, explanation) = match later.prev {
        None => (vec![Epoch], vec![Epoch, Follows], FALSE_START),
        Some(_) => (vec![Checkpoint], vec![Follows], BROKEN_LINK),
    };
    match is_held_later {
        true => (later_fields, earlier_fields, explanation),
        false => (earlier_fields, later_fields, explanation),
    }
}
