//! Handlers for x402 purchases: `POST /pay`, cancellation, polling and content download.

use actix_web::{
    HttpRequest, HttpResponse,
    body::SizedStream,
    http::{StatusCode, header},
    web::{self, Path, Payload, Query},
};
use cedulon_issuer::{BodyProgress, Caller, GateError, GateRole};
use cedulon_witness::x402::pay::{Buyer, PayError, Purchase};
use serde::Deserialize;
use serde_json::json;

use super::{
    approvals::with_approval,
    content::{self, run_on_new_thread},
    service::{HandlerResult, SPENDING_ROLES, State, get_bearer_token},
    spending::get_http_status,
    wire,
};
use crate::failure::HttpError;

/// The roles that may read purchased content. An adapter is not involved in purchases.
const CONTENT_READER_ROLES: &[GateRole] = &[GateRole::Agent, GateRole::Operator];

#[derive(Deserialize)]
struct InlineQuery {
    inline: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RangeQuery {
    #[serde(default)]
    offset: u64,
    limit: Option<u64>,
}

pub(super) async fn pay(service: State, request: HttpRequest, payload: Payload) -> HandlerResult {
    let (caller, purchase) = read_purchase(&service, &request, payload).await?;
    let token = String::from_utf8_lossy(get_bearer_token(&request).unwrap_or_default());
    let mut forwarded_values = purchase.headers.values().chain(&purchase.body);
    if purchase.url.contains(&*token) || forwarded_values.any(|text| text.contains(&*token)) {
        return Err(wire::malformed_request(
            "the purchase contains the gate's token, which must not reach a seller",
        ));
    }
    let (purchases, inline_bytes) = (service.require_purchases()?, parse_inline_limit(&request)?);
    let buy = async || {
        let (purchases, purchase) = (purchases.clone(), purchase.clone());
        match run_on_new_thread(move || purchases.buy(purchase, inline_bytes)).await? {
            Ok(result) => {
                let status = result
                    .attempt
                    .as_ref()
                    .map_or(StatusCode::OK, get_http_status);
                Ok(HttpResponse::build(status).json(result))
            }
            Err(error) => respond_to_error(error),
        }
    };
    with_approval(&service, &request, &caller, buy).await
}

/// The problem details of `content-unavailable` also have the members of the attempt that paid.
fn respond_to_error(error: PayError) -> HandlerResult {
    let PayError::ContentUnavailable(attempt) = &error else {
        return Err(error.into());
    };
    let mut problem = json!(attempt);
    let HttpError(details) = error.into();
    problem["status"] = details.status.into();
    problem["title"] = details.title.into();
    problem["detail"] = details.detail.into();
    Ok(HttpResponse::Gone()
        .content_type("application/problem+json")
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .json(problem))
}

pub(super) async fn cancel_purchase(
    service: State,
    request: HttpRequest,
    payload: Payload,
) -> HandlerResult {
    let (_, purchase) = read_purchase(&service, &request, payload).await?;
    let cancelled = service
        .require_purchases()?
        .cancel(purchase)
        .map_err(GateError::from)?;
    if cancelled == Some(true) {
        tracing::info!("cancelled a purchase before payment");
    }
    Ok(HttpResponse::Ok().json(json!({"cancelled": cancelled})))
}

/// Returns the attempt `nonce`, with its content if it is a purchase.
pub(super) async fn get_attempt(
    service: State,
    request: HttpRequest,
    nonce: Path<String>,
) -> HandlerResult {
    let caller = service.authorize(&request, SPENDING_ROLES)?;
    let (attempt, inline_bytes) = (
        service.gate.get_visible_attempt(&caller, &nonce).await?,
        parse_inline_limit(&request)?,
    );
    let has_content =
        attempt.rail.as_deref() == Some(Buyer::RAIL) && CONTENT_READER_ROLES.contains(&caller.role);
    let Some(purchases) = service.purchases.clone().filter(|_| has_content) else {
        return Ok(HttpResponse::Ok().json(attempt));
    };
    let result = web::block(move || purchases.poll(attempt, inline_bytes)).await;
    Ok(HttpResponse::Ok().json(result.map_err(HttpError::internal)?))
}

pub(super) async fn get_content(
    service: State,
    request: HttpRequest,
    id: Path<String>,
) -> HandlerResult {
    let caller = service.authorize(&request, CONTENT_READER_ROLES)?;
    let range =
        Query::<RangeQuery>::from_query(request.query_string()).map_err(wire::malformed_request)?;
    let content = match &service.purchases {
        Some(purchases) => purchases.find_visible_content(&caller, &id).await,
        None => None,
    };
    let content = content.ok_or_else(|| {
        HttpError::new(
            404,
            "unknown-content",
            "the gate stores no such content; it may have expired",
        )
    })?;
    let extent = content.progress();
    let length = (extent.bytes().saturating_sub(range.offset)).min(range.limit.unwrap_or(u64::MAX));
    let mut response = HttpResponse::Ok();
    response
        .content_type(content::BINARY)
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    if !matches!(extent, BodyProgress::Complete(_)) {
        response.insert_header(("gate-partial", "true"));
    }
    Ok(response.body(SizedStream::new(
        length,
        content::stream_range(content, range.offset, length),
    )))
}

async fn read_purchase(
    service: &State,
    request: &HttpRequest,
    payload: Payload,
) -> Result<(Caller, Purchase), HttpError> {
    let (caller, purchase) = service
        .read_authorized_body(GateRole::Agent, request, payload)
        .await?;
    let (agent, token_hash) = (caller.agent().map(Into::into), caller.token_hash());
    Ok((
        caller,
        Purchase {
            agent,
            token_hash,
            ..purchase
        },
    ))
}

fn parse_inline_limit(request: &HttpRequest) -> Result<u64, HttpError> {
    let query = Query::<InlineQuery>::from_query(request.query_string())
        .map_err(wire::malformed_request)?;
    Ok(query.inline.unwrap_or(u64::MAX))
}

/// These get a 4xx status, since the request paid nothing.
impl From<PayError> for HttpError {
    fn from(error: PayError) -> Self {
        match error {
            PayError::Gate(error) => error.into(),
            PayError::Seller(_) => Self::new(424, "seller-unavailable", error),
            PayError::ContentUnavailable(_) => Self::new(410, PayError::CONTENT_UNAVAILABLE, error),
            PayError::Node(_) => Self::new(424, "node-unavailable", error),
        }
    }
}
