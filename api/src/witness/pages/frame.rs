//! The shared page layout: HTML document, style, script, response headers and error pages.

use std::sync::LazyLock;

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    http::{StatusCode, header},
    web::Query,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::{
    format::Hash,
    html::{STYLE as SHARED_STYLE, escape_invisible},
};
use cedulon_log::{Log, LogError, overview::LogView};
use maud::{DOCTYPE, Html, html};

use crate::{
    failure::HttpError,
    witness::{context::State, storage::read_blocking},
};

static STYLE: LazyLock<String> =
    LazyLock::new(|| concat_inline_source([SHARED_STYLE, include_str!("pages.css")]));

/// Both script modules, concatenated so that no import is needed.
static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let page =
        include_str!("script/page.js").replace(r#"import { readFile } from "./read.js";"#, "");
    concat_inline_source([include_str!("script/read.js"), &page])
});

static SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] =
        [&STYLE, &SCRIPT].map(|text| STANDARD.encode(Hash::of(text.as_bytes()).0));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         form-action 'self'; base-uri 'self'; frame-ancestors 'none'"
    )
});

/// Concatenates `parts` and strips CR, because a browser hashes the text with LF line endings.
fn concat_inline_source(parts: [&str; 2]) -> String {
    parts.concat().replace('\r', "")
}

pub(super) struct Page {
    pub title: String,
    pub body: Html,
}

/// A query extractor that passes its error to the handler, to be rendered as a page.
pub(super) type QueryResult<T> = Result<Query<T>, actix_web::Error>;

pub(super) fn extract_query<T>(query: QueryResult<T>) -> Result<T, HttpError> {
    query.map(Query::into_inner).map_err(HttpError::malformed)
}

/// Runs `read` on a blocking thread, with a view of the log at its latest tree head.
pub(super) async fn with_view<T: Send + 'static>(
    witness: &State,
    read: impl FnOnce(&Log, &LogView<'_>) -> Result<T, LogError> + Send + 'static,
) -> Result<T, HttpError> {
    let forks = witness.forks.clone();
    read_blocking(&witness.log, move |log| {
        read(log, &LogView::new(log, &forks)?)
    })
    .await
}

/// Returns the response for `page`, or an error page if it fails.
pub(super) async fn respond_with_page(
    request: &HttpRequest,
    page: impl Future<Output = Result<Page, HttpError>>,
) -> HttpResponse {
    match page.await {
        Ok(page) => render_document(request, StatusCode::OK, page),
        Err(error) => render_error_response(request, error),
    }
}

/// Redirects to `url`, which is relative to the front page.
pub(super) fn redirect(request: &HttpRequest, status: StatusCode, url: &str) -> HttpResponse {
    let location = match header::HeaderValue::try_from(relative_root_path(request) + url) {
        Ok(location) => location,
        Err(error) => return render_error_response(request, HttpError::malformed(error)),
    };
    let page = Page {
        title: "Redirect".into(),
        body: html! { a href={ "./" (url) } { "Continue" } },
    };
    let mut response = render_document(request, status, page);
    response.headers_mut().insert(header::LOCATION, location);
    response
}

/// Renders the witness's URL from the request, quoted for a shell. The script adds any proxy path
/// prefix, which only the browser knows.
pub(super) fn render_site_url(witness: &State, request: &HttpRequest) -> Html {
    let connection = request.connection_info();
    let is_https = witness.is_https || connection.scheme() == "https";
    let is_shell_safe = |c: &char| c.is_ascii_alphanumeric() || "._-:[]".contains(*c);
    let host = String::from_iter(connection.host().chars().filter(is_shell_safe));
    html! { "'" span #site { "http" @if is_https { "s" } "://" (host) } "'" }
}

pub(super) fn render_error_response(request: &HttpRequest, error: HttpError) -> HttpResponse {
    let (status, HttpError(problem)) = (error.status_code(), error);
    let body = html! {
        h1 { (problem.title) }
        p.sentence { (escape_invisible(&problem.detail)) "." }
        p { a href="." { "Go to the front page" } }
    };
    let mut response = render_document(
        request,
        status,
        Page {
            title: problem.title,
            body,
        },
    );
    if let Some(seconds) = problem.retry_after {
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, seconds.into());
    }
    response
}

/// Returns the relative path from the requested page to the front page. All links use it rather
/// than `/`, because a proxy may serve the witness under a path prefix.
fn relative_root_path(request: &HttpRequest) -> String {
    match request.path().matches('/').count() {
        ..=1 => "./".into(),
        slashes => "../".repeat(slashes - 1),
    }
}

/// Returns the search text with which to prefill the search box, unless it is a private key.
fn extract_search_text(request: &HttpRequest) -> Option<String> {
    let query: Vec<(String, String)> = serde_urlencoded::from_str(request.query_string()).ok()?;
    let find_parameter = |parameter| query.iter().find(|(name, _)| name == parameter);
    let (_, text) = find_parameter("q").or(find_parameter("subject"))?;
    (!text.contains("PRIVATE KEY")).then(|| escape_invisible(text))
}

fn render_document(request: &HttpRequest, status: StatusCode, page: Page) -> HttpResponse {
    let origin = request
        .app_data::<State>()
        .map(|witness| witness.log.origin());
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title) @if let Some(origin) = origin { " · " (origin) } }
                base href=(relative_root_path(request));
                style { (Html::from_already_escaped_const(STYLE.as_str())) }
            }
            body {
                nav.top {
                    a href="." { "Cedulon witness" }
                    form action="view/search" role="search" {
                        input type="search" name="q" value=[extract_search_text(request)] required spellcheck="false" autocapitalize="off"
                            aria-label="Hash, entry or issuer" placeholder="Hash, entry or key";
                        button { "Search" }
                    }
                    p #picker .small hidden {
                        "Have a receipt? Drop its file on this page, or "
                        label { "choose it" input type="file"; }
                        ". It is read in your browser, and only its hash is sent."
                    }
                }
                main {
                    section #lookup aria-live="polite" aria-label="Your file" {}
                    (page.body)
                    footer {
                        "These pages are not signed. Each entry's page says how to check it offline. "
                        a href="openapi.json" { "API" }
                    }
                }
                script type="module" { (Html::from_already_escaped_const(SCRIPT.as_str())) }
            }
        }
    };
    HttpResponse::build(status)
        .content_type(header::ContentType::html())
        .insert_header((header::CONTENT_SECURITY_POLICY, SECURITY_POLICY.as_str()))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(markup.into_string())
}
