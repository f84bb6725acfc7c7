//! Draws an inclusion path as an SVG tree, with the root at the top.

use std::ops::Range;

use cedulon_core::{
    format::{Hash, merkle},
    html::group_digits,
};
use cedulon_log::overview::EntryView;
use maud::{Html, html};

use super::parts::abbreviate;

const BOX_WIDTH: usize = 172;
const BOX_HEIGHT: usize = 36;
const ROW_HEIGHT: usize = 56;
/// The x coordinates of the centres of the left column, the right column and the drawing.
const LEFT: usize = 88;
const RIGHT: usize = 272;
const MIDDLE: usize = 180;

/// The two children of one node: the entry's ancestor, and its sibling from the proof.
struct Level {
    ancestor: Hash,
    sibling: Hash,
    sibling_entries: Range<u64>,
    sibling_is_left: bool,
}

/// Returns the levels from the root down, and the root hash that they produce.
fn compute_levels(leaf: Hash, index: u64, size: u64, path: &[Hash]) -> (Vec<Level>, Hash) {
    let (mut span, mut siblings) = (0..size, Vec::new());
    while span.end - span.start > 1 {
        let split = span.start + (1 << (span.end - span.start - 1).ilog2());
        let (left, right) = (span.start..split, split..span.end);
        let (own, other) = if index < split {
            (left, right)
        } else {
            (right, left)
        };
        siblings.push(other);
        span = own;
    }
    let (mut own, mut levels) = (leaf, Vec::new());
    for (&sibling, sibling_entries) in path.iter().zip(siblings.into_iter().rev()) {
        let sibling_is_left = sibling_entries.start < index;
        levels.push(Level {
            ancestor: own,
            sibling,
            sibling_entries,
            sibling_is_left,
        });
        own = match sibling_is_left {
            true => merkle::node_hash(&sibling, &own),
            false => merkle::node_hash(&own, &sibling),
        };
    }
    levels.reverse();
    (levels, own)
}

pub(super) fn render_merkle_path(view: &EntryView) -> Html {
    let (index, size) = (view.entry.index, view.tree_size);
    let leaf = merkle::leaf_hash(&view.entry.statement.id().0);
    let (levels, root) = compute_levels(leaf, index, size, &view.path);
    let own_column = |level: &Level| if level.sibling_is_left { RIGHT } else { LEFT };
    html! {
        @if levels.is_empty() { p { "This is the only entry, so its leaf is the root." } } @else { p {
            "Start with this entry's leaf, at the bottom, and hash it together with the grey box beside it. "
            "Repeating that on each row gives the root that the witness signed."
        } }
        svg.path viewBox={ "0 0 360 " (levels.len() * ROW_HEIGHT + BOX_HEIGHT + 2) } role="img" aria-label="The path from this entry to the root" {
            (render_node("good", MIDDLE, 1, root, &format!("root of {}", format_entry_range(&(0..size)))))
            @for (row, level) in levels.iter().enumerate() {
                @let (top, own) = ((row + 1) * ROW_HEIGHT + 1, own_column(level));
                @let (parent, other) = (row.checked_sub(1).map_or(MIDDLE, |above| own_column(&levels[above])), LEFT + RIGHT - own);
                @let edge = |to: usize| format!("M{parent} {}v10H{to}V{top}", top + BOX_HEIGHT - ROW_HEIGHT);
                path.plain d=(edge(other)) {}
                path.good d=(edge(own)) {}
                (render_node("plain", other, top, level.sibling, &format_entry_range(&level.sibling_entries)))
                (render_node("good", own, top, level.ancestor, if row + 1 == levels.len() { "this entry's leaf" } else { "hash of the two below" }))
            }
        }
        details {
            summary { "The hashes in full" }
            dl {
                dt { "Leaf" } dd { code { (leaf) } }
                @for level in levels.iter().rev() {
                    dt { @if level.sibling_is_left { "On the left" } @else { "On the right" } } dd { code { (level.sibling) } }
                }
                dt { "Root" } dd { code #root { (root) } }
            }
        }
    }
}

fn format_entry_range(range: &Range<u64>) -> String {
    match range.end - range.start {
        1 => format!("entry {}", group_digits(range.start)),
        _ => format!(
            "entries {}–{}",
            group_digits(range.start),
            group_digits(range.end - 1)
        ),
    }
}

fn render_node(tone: &str, middle: usize, top: usize, hash: Hash, caption: &str) -> Html {
    html! { g class=(tone) {
        rect x=(middle - BOX_WIDTH / 2) y=(top) width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="4" {}
        text.hash x=(middle) y=(top + 15) { (abbreviate(hash)) }
        text x=(middle) y=(top + 29) { (caption) }
    } }
}
