//! Errors as problem details: RFC 9290 in CBOR, or RFC 9457 if the client requests JSON.

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    body::BoxBody,
    dev::ServiceResponse,
    http::{
        StatusCode,
        header::{self, Accept, Header, HeaderValue},
    },
};
use cedulon_core::scitt::{wire, wire::Problem};

/// The error of every handler.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct HttpError(#[from] pub Problem);

impl HttpError {
    pub(crate) fn new(status: u16, title: &str, detail: impl ToString) -> Self {
        Self(Problem::new(status, title, detail))
    }

    pub(crate) fn malformed(detail: impl ToString) -> Self {
        Self::new(400, "Malformed request", detail)
    }

    pub(crate) fn with_retry_after(status: u16, title: &str, detail: &str, seconds: u64) -> Self {
        Self(Problem {
            retry_after: Some(seconds),
            ..Problem::new(status, title, detail)
        })
    }

    /// Logs `error`, which may contain file paths, and returns a generic 500 response.
    pub(crate) fn internal(error: impl std::fmt::Display) -> Self {
        tracing::error!(%error, "a request failed");
        Self::new(
            500,
            "Internal Server Error",
            "stored data could not be read; the operator's log has the cause",
        )
    }
}

impl ResponseError for HttpError {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

/// Returns whether the client's preferred media type is JSON.
pub(crate) fn prefers_json(request: &HttpRequest) -> bool {
    Accept::parse(request).is_ok_and(|accept| {
        let first = accept.preference();
        first.subtype() == "json" || first.suffix().is_some_and(|suffix| suffix == "json")
    })
}

/// Adds problem details to an error response from a handler or from the framework.
pub(crate) fn with_problem_details(
    response: ServiceResponse,
    always_json: bool,
    error_page: fn(&HttpRequest, &Problem) -> Option<HttpResponse>,
) -> ServiceResponse {
    let status = response.status();
    let error = response.response().error();
    // A handler may supply its own error body, as the HTML pages do.
    if status.as_u16() < 400
        || error.is_none() && response.headers().contains_key(header::CONTENT_TYPE)
    {
        return response;
    }
    let problem = error
        .and_then(|error| error.as_error::<HttpError>())
        .map(|http_error| http_error.0.clone());
    let problem = problem.unwrap_or_else(|| {
        let request = response.request();
        let detail = error.map_or_else(
            || {
                format!(
                    "this service has no {} {}",
                    request.method(),
                    request.path()
                )
            },
            ToString::to_string,
        );
        Problem::new(
            status.as_u16(),
            status.canonical_reason().unwrap_or("Error"),
            detail,
        )
    });
    if let Some(page) = error_page(response.request(), &problem) {
        return response.into_response(page);
    }
    let (content_type, body) = match always_json || prefers_json(response.request()) {
        true => (
            "application/problem+json",
            serde_json::to_vec(&problem).unwrap_or_default(),
        ),
        false => (wire::CONCISE_PROBLEM, problem.to_concise()),
    };
    response.map_body(|head, _| {
        head.headers
            .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        head.headers
            .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(Ok(location)) = problem
            .evidence
            .map(|id| format!("/entries/{id}").try_into())
        {
            head.headers.insert(header::LOCATION, location);
        }
        if status == StatusCode::UNAUTHORIZED {
            head.headers.insert(
                header::WWW_AUTHENTICATE,
                HeaderValue::from_static("Bearer realm=\"gate\""),
            );
        }
        if let Some(seconds) = problem.retry_after {
            head.headers.insert(header::RETRY_AFTER, seconds.into());
        }
        BoxBody::new(body)
    })
}
