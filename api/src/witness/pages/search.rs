//! Redirects a search query to the matching page.

use actix_web::{HttpRequest, HttpResponse, http::StatusCode};
use cedulon_core::{format::Hash, scitt::Issuer};
use cedulon_log::{
    LogError, Query,
    overview::{LogView, PagePosition},
};
use serde::Deserialize;

use super::{
    frame::{self, QueryResult, extract_query, with_view},
    parts, search_input,
};
use crate::{failure::HttpError, witness::context::State};

/// A checksum tool's output line has at most two digests: the file's, and one in the file name.
const MAX_DIGESTS: usize = 2;

#[derive(Deserialize)]
pub(super) struct SearchForm {
    #[serde(default)]
    q: String,
    /// If `q` is a key, the time to show on its timeline.
    at: Option<String>,
}

pub(super) async fn redirect_search(
    witness: State,
    request: HttpRequest,
    search: QueryResult<SearchForm>,
) -> HttpResponse {
    match resolve_search_url(&witness, search).await {
        Ok(url) => frame::redirect(&request, StatusCode::SEE_OTHER, &url),
        Err(error) => frame::render_error_response(&request, error),
    }
}

async fn resolve_search_url(
    witness: &State,
    search: QueryResult<SearchForm>,
) -> Result<String, HttpError> {
    let SearchForm { q, at } = extract_query(search)?;
    let text = q.trim_start_matches('\u{feff}').trim().to_owned();
    let Some(key) = search_input::parse_key(&text).map_err(HttpError::malformed)? else {
        return with_view(witness, move |_, view| {
            find_entry_or_subject_url(view, &text)
        })
        .await;
    };
    let query = at.and_then(|at| serde_urlencoded::to_string([("at", at)]).ok());
    let query = query.map_or_else(String::new, |query| format!("?{query}#timeline"));
    Ok(parts::issuer_url(&key) + &query)
}

/// Returns the URL of the best match for `text`. An entry index or id takes precedence over a
/// subject, because anyone can register a statement about any hash. A subject equal to `text` takes
/// precedence over a substring of it.
fn find_entry_or_subject_url(view: &LogView<'_>, text: &str) -> Result<String, LogError> {
    if let Some(index) = search_input::parse_index(text)
        && let Some(id) = view.read_entry_id(index)?
    {
        return Ok(parts::entry_url(id));
    }
    let digests = Vec::from_iter(search_input::find_digests(text).take(MAX_DIGESTS));
    for id in digests.iter().filter_map(|digest| Hash::from_slice(digest)) {
        if view.find_entry(&id)?.is_some() {
            return Ok(parts::entry_url(id));
        }
    }
    let by_issuer = Query {
        issuer: Issuer::from_claim(text).ok(),
        ..Query::default()
    };
    if by_issuer.issuer.is_some()
        && !view
            .list_entries(&by_issuer, PagePosition::From(0))?
            .items
            .is_empty()
    {
        return Ok(parts::list_url(&[("issuer", text)]));
    }
    let digests = Vec::from_iter(digests.iter().map(const_hex::encode));
    for subject in std::iter::once(text).chain(digests.iter().map(String::as_str)) {
        if is_mentioned(view, subject)? {
            return Ok(parts::list_url(&[("subject", subject)]));
        }
    }
    Ok(match digests.first().filter(|digest| *digest != text) {
        Some(digest) => parts::list_url(&[("subject", digest), ("q", text)]),
        None => parts::list_url(&[("subject", text)]),
    })
}

fn is_mentioned(view: &LogView<'_>, subject: &str) -> Result<bool, LogError> {
    let query = Query {
        subject: Some(subject.into()),
        ..Query::default()
    };
    Ok(!view
        .list_entries(&query, PagePosition::From(0))?
        .items
        .is_empty()
        || matches!(subject.parse(), Ok(hash) if !view.list_forks_rejecting(hash)?.is_empty()))
}
