//! The issuer page: the issuer's key events, epochs and forks.

use actix_web::{HttpRequest, HttpResponse, web};
use cedulon_core::html::format_count;
use cedulon_log::overview::{Lineage, PagePosition};
use maud::{Html, html};

use super::{
    fork,
    frame::{Page, QueryResult, render_site_url, respond_with_page, with_view},
    key_notices,
    paging::{self, PagingQuery},
    parts, timeline,
};
use crate::witness::{context::State, read};

pub(super) async fn get_issuer_page(
    witness: State,
    request: HttpRequest,
    did: web::Path<String>,
    query: QueryResult<PagingQuery>,
) -> HttpResponse {
    respond_with_page(&request, async {
        let (issuer, site) = (read::parse_issuer_key(&did)?, render_site_url(&witness, &request));
        let position = paging::parse_position(query)?.unwrap_or(PagePosition::Until(u64::MAX));
        with_view(&witness, move |log, view| {
            let (lineage, epochs) = (view.read_lineage(issuer)?, view.read_timeline(&issuer, position)?);
            let forks = view.list_forks_against(&issuer)?;
            let body = html! {
                (render_verdict(&lineage, epochs.is_some()))
                (key_notices::render_issuer_notices(&lineage))
                @if let Some(epochs) = &epochs { (timeline::render_timeline(&issuer, epochs, position)) }
                @if !forks.first.is_empty() {
                    h2 { (format_count(lineage.own.fork_count as usize, "fork")) }
                    (fork::render_list(&forks.first))
                    @if let Some(epoch) = forks.next_epoch {
                        p.small { "The rest are from " a href=(parts::timeline_url(&issuer, epoch)) { "epoch " (epoch) } " on. The timeline marks each." }
                    }
                }
                @if let Some(epochs) = &epochs { h2 { "Epochs" } (timeline::render_epoch_table(epochs)) }
                h2 { "Check it yourself" }
                p { "This command fetches the key's signed history, and checks every signature in it." }
                pre { code #command { "witness history " (issuer) " --witness " (site) " --witness-key " (log.key()) } }
                p.small { a href=(parts::list_url(&[("issuer", &issuer.to_string())])) { "All entries that this key signed" } }
            };
            let title = format!("Issuer {}", parts::abbreviate(issuer));
            Ok(Page { title, body })
        })
        .await
    })
    .await
}

/// Renders the verdict. No verdict is green, because absence of evidence at one witness does not
/// prove the books valid.
fn render_verdict(lineage: &Lineage, has_epochs: bool) -> Html {
    let own = &lineage.own;
    let (tone, verdict, meaning) = if own.fork_count > 0 {
        (
            "bad",
            "Forked",
            "This key has signed books that contradict each other. Its own signatures prove it.",
        )
    } else if lineage
        .predecessors
        .iter()
        .any(|predecessor| predecessor.fork_count > 0)
    {
        (
            "bad",
            "An earlier key forked",
            "This log holds no evidence against this key, but it does against one that it took over from.",
        )
    } else if own.revocation().is_some() {
        (
            "warn",
            "Revoked",
            "The witness takes nothing new from this key, not even a fork. It held no evidence against it before.",
        )
    } else if has_epochs {
        (
            "plain",
            "One chain here",
            "This log holds no evidence against this key. Only an audit can say whether its books are complete.",
        )
    } else {
        (
            "plain",
            "No checkpoints",
            "This key has anchored no epoch at this witness.",
        )
    };
    html! { header class=(tone) {
        p { "Issuer " code { (own.key) } }
        h1 { (verdict) }
        p { (meaning) @if own.fork_count == 0 { " " (fork::COVERAGE_DISCLAIMER) } }
    } }
}
