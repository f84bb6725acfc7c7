//! Handles unknown paths and errors for browsers, which need HTML rather than CBOR.

use actix_web::{
    HttpRequest, HttpResponse,
    http::{
        Method, StatusCode,
        header::{Accept, Header},
    },
};
use cedulon_core::scitt::wire::Problem;

use super::frame;

/// Redirects a non-canonical path to its canonical form, or responds with 404.
pub(super) async fn handle_unknown_path(request: HttpRequest) -> HttpResponse {
    let path = request.path().trim_start_matches('/');
    let canonical = path.strip_suffix("index.html").unwrap_or(path);
    let canonical = match canonical.trim_end_matches('/') {
        "view" => "",
        canonical => canonical,
    };
    if canonical == path || !is_get_or_head(&request) {
        return HttpResponse::NotFound().finish();
    }
    let url = match request.query_string() {
        "" => canonical.into(),
        query => format!("{canonical}?{query}"),
    };
    frame::redirect(&request, StatusCode::PERMANENT_REDIRECT, &url)
}

/// Renders `problem` as a page if `request` is from a browser. Other clients get problem details.
pub(in crate::witness) fn error_page(
    request: &HttpRequest,
    problem: &Problem,
) -> Option<HttpResponse> {
    let prefers_html =
        Accept::parse(request).is_ok_and(|accept| accept.preference().subtype() == "html");
    let is_browser = prefers_html || request.path().starts_with("/view/");
    (is_get_or_head(request) && is_browser)
        .then(|| frame::render_error_response(request, problem.clone().into()))
}

fn is_get_or_head(request: &HttpRequest) -> bool {
    [Method::GET, Method::HEAD].contains(request.method())
}
