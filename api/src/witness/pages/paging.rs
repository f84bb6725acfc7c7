//! Pagination query parameters and links.

use cedulon_core::clock::display_ms;
use cedulon_log::overview::{ListPage, PagePosition};
use maud::{Html, html};
use serde::Deserialize;

use super::frame::{QueryResult, extract_query};
use crate::failure::HttpError;

#[derive(Deserialize)]
pub(super) struct PagingQuery {
    from: Option<u64>,
    until: Option<u64>,
    at: Option<String>,
}

/// Returns the list position that `query` specifies, if any.
pub(super) fn parse_position(
    query: QueryResult<PagingQuery>,
) -> Result<Option<PagePosition>, HttpError> {
    let PagingQuery { from, until, at } = extract_query(query)?;
    let invalid_date =
        || HttpError::malformed("write a date as 2027-01-31, or a time as 2027-01-31T09:30Z");
    let at = at.map(|text| PagePosition::parse_time(text.trim()).ok_or_else(invalid_date));
    Ok((at.transpose()?)
        .or(from.map(PagePosition::From))
        .or(until.map(PagePosition::Until)))
}

/// The URL components of a list's pagination links.
#[derive(Default)]
pub(super) struct Pager<'a> {
    pub path: &'a str,
    /// The query parameters that filter the list.
    pub filter: &'a [(&'a str, &'a str)],
    pub fragment: &'a str,
    /// Whether the order is descending. Such lists are short, so they have no date form.
    pub is_newest_first: bool,
}

impl Pager<'_> {
    /// Renders links to the first, previous, next and last pages of `listing`, and the date form.
    pub(super) fn render_links<T>(&self, listing: &ListPage<T>) -> Html {
        let earlier = (listing.older, "Earlier", "First");
        let later = (listing.newer, "Later", "Latest");
        let (backward, forward) = match self.is_newest_first {
            true => (later, earlier),
            false => (earlier, later),
        };
        html! { @if backward.0.or(forward.0).is_some() { nav.pager aria-label="Parts of the list" {
            @if let (Some(positions), nearest, furthest) = backward {
                a rel="first" href=(self.build_url(positions.furthest)) { "« " (furthest) }
                a rel="prev" href=(self.build_url(positions.nearest)) { "‹ " (nearest) }
            }
            @if let (Some(positions), nearest, furthest) = forward {
                a rel="next" href=(self.build_url(positions.nearest)) { (nearest) " ›" }
                a rel="last" href=(self.build_url(positions.furthest)) { (furthest) " »" }
            }
            @if !self.is_newest_first { form action={ (self.path) (self.fragment) } {
                @for (name, value) in self.filter { input type="hidden" name=(name) value=(value); }
                label for="at" { "Date (UTC)" } input #at type="date" name="at" required; button { "Go" }
            } }
        } } }
    }

    fn build_url(&self, position: PagePosition) -> String {
        let (name, value) = match position {
            PagePosition::From(number) => ("from", number.to_string()),
            PagePosition::Until(number) => ("until", number.to_string()),
            PagePosition::At(ms) => ("at", display_ms(ms)),
        };
        let query = serde_urlencoded::to_string([self.filter, &[(name, &value)]].concat());
        format!(
            "{}?{}{}",
            self.path,
            query.unwrap_or_default(),
            self.fragment
        )
    }
}
