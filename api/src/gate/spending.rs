//! Handlers for agents and adapters.

use actix_web::{
    HttpRequest, HttpResponse,
    http::{StatusCode, header},
    web::{Path, Payload},
};
use cedulon_core::clock::now_ms;
use cedulon_issuer::{
    Attempt, Conflict, GateError, GateRole, Order, PaymentReport, ProofState, Reason, Request,
    SimulatedRail,
};
use cedulon_witness::x402::pay::Buyer;
use serde::Deserialize;

use super::{
    approvals::with_approval,
    service::{HandlerResult, SPENDING_ROLES, State},
};
use crate::failure::HttpError;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Redemption {
    token: String,
    request: Request,
}

pub(super) async fn spend(service: State, request: HttpRequest, payload: Payload) -> HandlerResult {
    let (caller, order): (_, Order) = service
        .read_authorized_body(GateRole::Agent, &request, payload)
        .await?;
    let order = (caller.authorize_order(order))
        .ok_or_else(|| HttpError::new(403, "forbidden", "an agent spends only in its own name"))?;
    let spend = async || Ok(service.gate.spend(SimulatedRail::ID, order.clone()).await?);
    let attempt = with_approval(&service, &request, &caller, spend).await?;
    Ok(HttpResponse::build(get_http_status(&attempt)).json(attempt))
}

/// Returns the HTTP status for `attempt`. An abort is not 2xx, so a client that checks only the
/// status cannot mistake it for a payment.
pub(super) fn get_http_status(attempt: &Attempt) -> StatusCode {
    match attempt.state {
        cedulon_issuer::State::Settled => StatusCode::OK,
        cedulon_issuer::State::Allowed | cedulon_issuer::State::Pending => StatusCode::ACCEPTED,
        cedulon_issuer::State::Aborted => StatusCode::UNPROCESSABLE_ENTITY,
    }
}

pub(super) async fn get_budget(service: State, request: HttpRequest) -> HandlerResult {
    let caller = service.authorize(&request, SPENDING_ROLES)?;
    Ok(HttpResponse::Ok().json(service.gate.get_visible_budget(&caller).await?))
}

pub(super) async fn list_rails(service: State, request: HttpRequest) -> HandlerResult {
    service.authorize(&request, SPENDING_ROLES)?;
    let simulated = service.simulated_rail.as_ref().map(|_| SimulatedRail::ID);
    let x402 = service.purchases.as_ref().map(|_| Buyer::RAIL);
    Ok(HttpResponse::Ok().json(simulated.into_iter().chain(x402).collect::<Vec<_>>()))
}

pub(super) async fn get_proof(
    service: State,
    request: HttpRequest,
    nonce: Path<String>,
) -> HandlerResult {
    let caller = service.authorize(&request, SPENDING_ROLES)?;
    service.gate.get_visible_attempt(&caller, &nonce).await?;
    Ok(match service.gate.get_proof(&nonce).await? {
        ProofState::Ready(proof) => HttpResponse::Ok()
            .content_type("application/cbor")
            .body(proof.to_bytes()),
        ProofState::Due(due) => {
            let seconds = due.due_ms.saturating_sub(now_ms()) / 1000 + 1;
            HttpResponse::Accepted()
                .insert_header((header::RETRY_AFTER, seconds))
                .json(due)
        }
    })
}

pub(super) async fn decide_order(
    service: State,
    request: HttpRequest,
    payload: Payload,
) -> HandlerResult {
    let (caller, order): (_, Order) = service
        .read_authorized_body(GateRole::Adapter, &request, payload)
        .await?;
    let decide = async || Ok(service.gate.decide(order.clone()).await?);
    let (attempt, token) = with_approval(&service, &request, &caller, decide).await?;
    let mut body = serde_json::json!(attempt);
    body["token"] = token.present(&service.gate.issuer());
    Ok(HttpResponse::Ok().json(body))
}

pub(super) async fn redeem_token(
    service: State,
    request: HttpRequest,
    payload: Payload,
) -> HandlerResult {
    let (_, Redemption { token, request }) = service
        .read_authorized_body(GateRole::Adapter, &request, payload)
        .await?;
    let token = const_hex::decode(token).map_err(|_| {
        HttpError::new(
            403,
            Reason::DecisionBadSig.as_str(),
            "give the Decision Token's coseHex as `token`",
        )
    })?;
    Ok(HttpResponse::Ok().json(service.gate.redeem(&token, request).await?))
}

pub(super) async fn report_outcome(
    service: State,
    request: HttpRequest,
    nonce: Path<String>,
    payload: Payload,
) -> HandlerResult {
    let (_, report): (_, PaymentReport) = service
        .read_authorized_body(GateRole::Adapter, &request, payload)
        .await?;
    let attempt = match service.gate.report_outcome(&nonce, report.clone()).await {
        Err(GateError::Conflict(Conflict::AwaitsRail(_))) => {
            service.gate.resolve(&nonce, report).await
        }
        reported => reported,
    };
    Ok(HttpResponse::Ok().json(attempt?))
}
