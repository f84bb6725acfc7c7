//! Paginated lists of entries and of evidence.

use actix_web::{HttpRequest, HttpResponse};
use cedulon_core::html::{escape_invisible, format_count, group_digits};
use cedulon_log::{Query, overview::PagePosition};
use maud::{Html, html};
use serde::Deserialize;

use super::{
    fork,
    frame::{Page, QueryResult, extract_query, respond_with_page, with_view},
    paging::{self, Pager, PagingQuery},
    parts,
};
use crate::witness::{context::State, read};

#[derive(Deserialize)]
pub(super) struct Filter {
    #[serde(default)]
    subject: String,
    #[serde(default)]
    issuer: String,
}

/// Renders the matching entries. `page.js` depends on the `#matches` and `#nothing-found` elements.
pub(super) async fn get_entries_page(
    witness: State,
    request: HttpRequest,
    filter: QueryResult<Filter>,
    paging: QueryResult<PagingQuery>,
) -> HttpResponse {
    respond_with_page(&request, async {
        let Filter { subject, issuer } = extract_query(filter)?;
        let position = paging::parse_position(paging)?.unwrap_or(PagePosition::From(0));
        let query = Query {
            subject: (!subject.is_empty()).then(|| subject.clone()),
            issuer: (!issuer.is_empty()).then(|| read::parse_issuer(&issuer)).transpose()?,
        };
        with_view(&witness, move |_, view| {
            let entries = view.list_entries(&query, position)?;
            let mut forks = subject.parse().map_or(Ok(Vec::new()), |hash| view.list_forks_rejecting(hash))?;
            forks.retain(|listed| query.issuer.as_ref().is_none_or(|issuer| *issuer == *listed.fork.accused()));
            let mut filter = vec![("subject", subject.as_str()), ("issuer", &issuer)];
            filter.retain(|(_, value)| !value.is_empty());
            let pager = Pager { path: "view/entries", filter: &filter, ..Pager::default() };
            let is_complete = entries.older.or(entries.newer).is_none();
            let body = html! {
                h1 { "Entries" }
                dl {
                    @if let Some(subject) = &query.subject { dt { "About" } dd { code { (escape_invisible(subject)) } } }
                    @if let Some(issuer) = &query.issuer { dt { "Signed by" } dd { (parts::render_issuer_link(issuer)) } }
                }
                @if entries.items.is_empty() && forks.is_empty() && is_complete { (render_no_results(view.last_index())) }
                #matches {
                    @if !forks.is_empty() {
                        p { "The witness refused a statement of this checkpoint, and logged the evidence in its place." }
                        (fork::render_list(&forks))
                    }
                    @if !entries.items.is_empty() { (parts::render_entry_table(&entries.items)) }
                }
                (pager.render_links(&entries))
            };
            Ok(Page { title: "Entries".into(), body })
        })
        .await
    })
    .await
}

fn render_no_results(last_index: u64) -> Html {
    html! {
        h2 #nothing-found { "Nothing found" }
        p {
            "Search by an entry's id, by its number from 0 to " (group_digits(last_index))
            ", by an issuer's key, or by the whole hash of a receipt, a checkpoint or a file."
        }
        h3 { "If you have a payment's receipt" }
        p {
            "Its hash is that of the signed bytes inside its file, not that of the file. Drop the file on this page, or run "
            code { "witness fetch FILE" } ". Most receipts have no entry of their own, since an issuer anchors one checkpoint "
            "for a whole epoch. Ask the issuer for a receipt proof, which " code { "witness gate prove NONCE" } " makes."
        }
    }
}

pub(super) async fn get_evidence_page(
    witness: State,
    request: HttpRequest,
    paging: QueryResult<PagingQuery>,
) -> HttpResponse {
    respond_with_page(&request, async {
        let until = match paging::parse_position(paging)? {
            Some(PagePosition::Until(index)) => index,
            _ => u64::MAX,
        };
        with_view(&witness, move |_, view| {
            let body = html! {
                h1 { "Evidence" }
                p {
                    "This log proves " (format_count(view.count_forks()? as usize, "fork")) ". A fork is two checkpoints of one key that cannot "
                    "belong to the same books. That key's own signatures prove it, with no trust in this witness."
                }
                p { (fork::COVERAGE_DISCLAIMER) }
                (fork::render_paged_list(&view.list_forks_until(until)?))
            };
            Ok(Page { title: "Evidence".into(), body })
        })
        .await
    })
    .await
}
