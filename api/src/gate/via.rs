//! `/via/SCHEME/HOST/PATH`: proxies a request to a seller, and pays if the seller requires it.
//!
//! The header rules are in the library's [`via`](cedulon_witness::x402::pay::via) module.

use std::io;

use actix_web::{
    HttpRequest, HttpResponse, HttpResponseBuilder,
    body::SizedStream,
    http::{
        Method, StatusCode,
        header::{self, HeaderName, HeaderValue},
    },
    web::{self, Bytes, Payload},
};
use cedulon_core::clock::display_ms;
use cedulon_issuer::{BodyProgress, Caller, ContentHead, GateError, GateRole};
use cedulon_witness::x402::pay::{
    Handover, MAX_UPLOAD_BYTES, PaidResponse, PurchaseOrder, PurchaseResponse, Purchases,
    check_content_obtainable, http,
    via::{filter_response_headers, parse_order},
};
use futures_util::Stream;

use super::{
    approvals::with_approval,
    content::{self, run_on_new_thread},
    service::{HandlerResult, State, get_bearer_token},
    wire,
};
use crate::{body, connection::Connection, failure::HttpError};

pub(super) async fn handle_via(
    service: State,
    request: HttpRequest,
    payload: Payload,
) -> HttpResponse {
    let result = proxy_request(service, &request, payload).await;
    result.unwrap_or_else(build_error_response)
}

async fn proxy_request(service: State, request: &HttpRequest, payload: Payload) -> HandlerResult {
    let caller = service.authorize(request, &[GateRole::Agent])?;
    let purchases = service.require_purchases()?;
    let order = read_order(&purchases, request, &caller, payload).await?;
    let begin = async || {
        let (purchases, order) = (purchases.clone(), order.clone());
        Ok(run_on_new_thread(move || purchases.begin(order)).await??)
    };
    let gate_origin = get_gate_origin(&service, request);
    let filter_headers =
        |head: &ContentHead| filter_response_headers(head, order.request.url(), &gate_origin);
    match with_approval(&service, request, &caller, begin).await? {
        PurchaseResponse::Free(head, body) => {
            let (headers, body) = (filter_headers(&head), content::stream_reader(body)?);
            Ok(build_response(&head, &headers, head.content_length(), body))
        }
        PurchaseResponse::Paid(paid) => {
            let mut response = match purchases.begin_handover(&paid) {
                Some(handover) => {
                    let headers = filter_headers(handover.content().head());
                    respond_paid(request, handover, &headers, paid.repeated)
                }
                None => build_error_response(describe_missing_content(&service, &paid).await),
            };
            set_header(&mut response, "gate-attempt", &paid.nonce);
            Ok(response)
        }
    }
}

async fn read_order(
    purchases: &Purchases,
    request: &HttpRequest,
    caller: &Caller,
    payload: Payload,
) -> Result<PurchaseOrder, HttpError> {
    let agent = caller.agent().unwrap_or_default();
    let permit = (purchases.reserve_upload(agent, get_max_body_size(request))).await?;
    let body = permit.attach(body::read_body(request, payload, &[], MAX_UPLOAD_BYTES).await?);
    let mut headers = http::HeaderMap::new();
    for (name, value) in request.headers() {
        let name = http::HeaderName::try_from(name.as_str()).map_err(wire::malformed_request)?;
        headers.append(
            name,
            value
                .as_bytes()
                .try_into()
                .map_err(wire::malformed_request)?,
        );
    }
    let method = request
        .method()
        .as_str()
        .parse()
        .map_err(wire::malformed_request)?;
    let path_and_query =
        (request.uri().path_and_query()).map_or(String::new(), ToString::to_string);
    let token = get_bearer_token(request).unwrap_or_default().to_vec();
    // Hashing a large body would block the worker.
    let order = web::block(move || parse_order(method, &path_and_query, &headers, body, &token));
    Ok(PurchaseOrder {
        agent: caller.agent().map(Into::into),
        token_hash: caller.token_hash(),
        ..(order.await.map_err(HttpError::internal)?).map_err(GateError::from)?
    })
}

/// Returns how many bytes of body [`body::read`] can return for `request`.
fn get_max_body_size(request: &HttpRequest) -> usize {
    if request.headers().contains_key(header::TRANSFER_ENCODING) {
        return MAX_UPLOAD_BYTES;
    }
    let content_length = (request.headers().get(header::CONTENT_LENGTH))
        .map(|value| value.to_str().ok()?.parse().ok());
    match content_length {
        // An oversized body is rejected unread.
        Some(Some(size)) if size > MAX_UPLOAD_BYTES => 0,
        Some(size) => size.unwrap_or(MAX_UPLOAD_BYTES),
        // A request with `Upgrade` can have a body without framing headers.
        None if request.headers().contains_key(header::UPGRADE) => MAX_UPLOAD_BYTES,
        None => 0,
    }
}

/// Returns the origin at which the client reached the gate.
fn get_gate_origin(service: &State, request: &HttpRequest) -> String {
    let connection_info = request.connection_info();
    let is_behind_proxy =
        Connection::from_request(request).is_some_and(|client| client.is_behind_proxy());
    // A proxy that does not report the scheme is assumed to terminate TLS.
    let reports_scheme = ["forwarded", "x-forwarded-proto"]
        .iter()
        .any(|name| request.headers().contains_key(*name));
    let scheme = match service.is_https || is_behind_proxy && !reports_scheme {
        true => "https",
        false => connection_info.scheme(),
    };
    format!("{scheme}://{}", connection_info.host())
}

async fn describe_missing_content(service: &State, paid: &PaidResponse) -> HttpError {
    let attempt = match service.gate.get_attempt(&paid.nonce).await {
        Ok(attempt) => attempt,
        Err(error) => return error.into(),
    };
    if let Err(error) = check_content_obtainable(&attempt, paid.repeated) {
        return error.into();
    }
    let detail = format!(
        "the gate has no response from the seller; the attempt is {}",
        attempt.state.as_str()
    );
    HttpError::new(502, "not-delivered", detail)
}

fn respond_paid(
    request: &HttpRequest,
    handover: Handover,
    headers: &[(String, String)],
    is_repeated: bool,
) -> HttpResponse {
    let content = handover.content().clone();
    let (head, extent) = (content.head(), content.progress());
    let length = match extent {
        BodyProgress::Complete(bytes) if bytes > 0 => Some(bytes),
        BodyProgress::Partial(_) => None,
        _ => head.content_length(),
    };
    let connection = Connection::from_request(request).cloned();
    if let Some(connection) = &connection {
        // Socket buffers can accept megabytes that the client never reads.
        let unread = content.clone();
        connection.on_reset(move || unread.reset_sent_bytes());
    }
    // The server never polls the body of these responses, so they are complete with their head.
    if length == Some(0) || head.status == 204 || request.method() == Method::HEAD {
        content::complete_on_flush(&handover, 0, connection.as_deref());
    }
    let body = content::stream_handover(handover, length, connection);
    let mut response = build_response(head, headers, length, body);
    if is_repeated {
        set_header(
            &mut response,
            "gate-repeated",
            &display_ms(head.received_ms),
        );
    }
    if matches!(extent, BodyProgress::Partial(_)) {
        set_header(&mut response, "gate-partial", "true");
    }
    response
}

/// Returns the seller's response `head`, with `headers` in place of its own.
fn build_response(
    head: &ContentHead,
    headers: &[(String, String)],
    length: Option<u64>,
    body: impl Stream<Item = io::Result<Bytes>> + 'static,
) -> HttpResponse {
    let status = StatusCode::from_u16(head.status).unwrap_or(StatusCode::BAD_GATEWAY);
    let mut response = if status.is_redirection() && status != StatusCode::NOT_MODIFIED {
        let detail = format!(
            "the seller responded with {status}, and the gate follows no redirect; Gate-Location has its target"
        );
        build_error_response(HttpError::new(424, "seller-redirect", detail))
    } else {
        let mut builder = HttpResponseBuilder::new(status);
        for (name, value) in headers {
            builder.append_header((name.as_str(), value.as_bytes()));
        }
        // An error without a content type would be treated as the gate's own and given problem
        // details.
        if head.status >= 400 && !headers.iter().any(|(name, _)| name == "content-type") {
            builder.content_type(content::BINARY);
        }
        builder.insert_header((
            header::CONTENT_SECURITY_POLICY,
            "sandbox; default-src 'none'",
        ));
        builder.insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
        match length {
            Some(length) => builder.body(SizedStream::new(length, body)),
            None => builder.body(actix_web::body::BodyStream::new(body)),
        }
    };
    if let Some(location) = head.header("location") {
        set_header(&mut response, "gate-location", location);
    }
    response
}

fn build_error_response(failure: HttpError) -> HttpResponse {
    let code = failure.0.title.to_lowercase().replace(' ', "-");
    let mut response = HttpResponse::from_error(failure);
    set_header(&mut response, "gate-error", &code);
    response
}

fn set_header(response: &mut HttpResponse, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_bytes(value.as_bytes()) {
        response
            .headers_mut()
            .insert(HeaderName::from_static(name), value);
    }
}
