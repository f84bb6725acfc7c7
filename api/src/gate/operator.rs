//! Handlers that require the operator's token.

use actix_web::{
    HttpRequest, HttpResponse,
    http::header,
    web::{self, Payload},
};
use cedulon_issuer::{Folder, GateRole, Units};
use cedulon_x402::evm::parse_address;
use serde::Deserialize;
use serde_json::json;

use super::{
    service::{HandlerResult, State},
    wire,
};
use crate::failure::HttpError;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentNameBody {
    name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PauseBody {
    agent: Option<String>,
    paused: bool,
    accept: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithdrawalBody {
    amount: Units,
    currency: String,
    to: String,
}

pub(super) async fn get_status(service: State, request: HttpRequest) -> HandlerResult {
    service.authorize(&request, &[GateRole::Operator])?;
    Ok(HttpResponse::Ok().json(service.gate.get_status().await?))
}

pub(super) async fn close_epoch(service: State, request: HttpRequest) -> HandlerResult {
    service.authorize(&request, &[GateRole::Operator])?;
    let checkpoint = service.gate.close_epoch().await?;
    Ok(HttpResponse::Ok().json(checkpoint.present(&service.gate.issuer())))
}

pub(super) async fn add_agent(
    service: State,
    request: HttpRequest,
    payload: Payload,
) -> HandlerResult {
    let (_, AgentNameBody { name }) = service
        .read_authorized_body(GateRole::Operator, &request, payload)
        .await?;
    let token = service.gate.add_agent(&name).await?;
    tracing::info!(agent = name, "added an agent");
    Ok(HttpResponse::Created()
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .json(json!({"name": name, "token": token})))
}

pub(super) async fn revoke_agent(
    service: State,
    request: HttpRequest,
    payload: Payload,
) -> HandlerResult {
    let (_, AgentNameBody { name }) = service
        .read_authorized_body(GateRole::Operator, &request, payload)
        .await?;
    service.gate.revoke_agent(&name).await?;
    tracing::info!(agent = name, "revoked an agent");
    Ok(HttpResponse::Ok().json(json!({"name": name})))
}

pub(super) async fn set_paused(
    service: State,
    request: HttpRequest,
    payload: Payload,
) -> HandlerResult {
    let (
        _,
        PauseBody {
            agent,
            paused,
            accept,
        },
    ) = service
        .read_authorized_body(GateRole::Operator, &request, payload)
        .await?;
    let accepted = service
        .gate
        .set_paused(agent.as_deref(), paused, accept)
        .await?;
    tracing::info!(agent, paused, "paused or resumed spending");
    Ok(HttpResponse::Ok().json(json!({"agent": agent, "paused": paused, "accepted": accepted})))
}

pub(super) async fn reload_policy(service: State, request: HttpRequest) -> HandlerResult {
    service.authorize(&request, &[GateRole::Operator])?;
    let policy_hash = service.run_with_directory(Folder::reload).await?;
    tracing::info!(%policy_hash, "reloaded the policy");
    Ok(HttpResponse::Ok().json(json!({"policyHash": policy_hash})))
}

pub(super) async fn rotate_key(service: State, request: HttpRequest) -> HandlerResult {
    service.authorize(&request, &[GateRole::Operator])?;
    let issuer = service.run_with_directory(Folder::rotate).await?;
    tracing::info!(%issuer, "rotated the issuer's key");
    Ok(HttpResponse::Ok().json(json!({"issuer": issuer})))
}

pub(super) async fn withdraw(
    service: State,
    request: HttpRequest,
    payload: Payload,
) -> HandlerResult {
    let (
        _,
        WithdrawalBody {
            amount,
            currency,
            to,
        },
    ) = service
        .read_authorized_body(GateRole::Operator, &request, payload)
        .await?;
    let (purchases, to) = (
        service.require_purchases()?,
        parse_address(&to).map_err(wire::malformed_request)?,
    );
    let withdrawal = web::block(move || {
        purchases
            .buyer()
            .withdraw(&service.gate, amount, &currency, to)
    });
    Ok(HttpResponse::Ok().json(withdrawal.await.map_err(HttpError::internal)??))
}
