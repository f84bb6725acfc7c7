//! Handlers for approval requests: the operator's decisions, and long polling for them.

use std::time::{Duration, Instant};

use actix_server::GracefulShutdownSignal;
use actix_web::{
    HttpRequest, HttpResponse,
    rt::time::sleep,
    web::{Path, Payload},
};
use cedulon_issuer::{ApprovalRequest, ApprovalState, Caller, GateError, GateRole, Reason};
use serde::{Deserialize, Serialize};

use super::{
    service::{HandlerResult, SPENDING_ROLES, State},
    wire,
};
use crate::{connection::Connection, failure::HttpError};

const MAX_WAIT_SECONDS: u64 = 3600;
const DISCONNECT_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct PayeeApproval {
    payee: String,
    approved: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    approved: bool,
}

pub(super) async fn approve_payee(
    service: State,
    request: HttpRequest,
    payload: Payload,
) -> HandlerResult {
    let (_, mut approval): (_, PayeeApproval) = service
        .read_authorized_body(GateRole::Operator, &request, payload)
        .await?;
    approval.payee = service.gate.normalize_payee(&approval.payee)?;
    service
        .gate
        .set_approval(&approval.payee, approval.approved)
        .await?;
    Ok(HttpResponse::Ok().json(approval))
}

pub(super) async fn decide_approval(
    service: State,
    request: HttpRequest,
    id: Path<String>,
    payload: Payload,
) -> HandlerResult {
    let (_, Decision { approved }) = service
        .read_authorized_body(GateRole::Operator, &request, payload)
        .await?;
    Ok(HttpResponse::Ok().json(service.gate.decide_approval(&id, approved).await?))
}

pub(super) async fn get_approval(
    service: State,
    request: HttpRequest,
    id: Path<String>,
) -> HandlerResult {
    let caller = service.authorize(&request, SPENDING_ROLES)?;
    Ok(HttpResponse::Ok().json(
        wait_for_decision(
            &service,
            &request,
            &caller,
            &id,
            parse_wait_timeout(&request)?,
        )
        .await?,
    ))
}

/// Runs `pay`. If it is denied with `approval-required` before the `Gate-Wait` timeout, waits for
/// the operator's decision and retries.
pub(super) async fn with_approval<T>(
    service: &State,
    request: &HttpRequest,
    caller: &Caller,
    pay: impl AsyncFn() -> Result<T, HttpError>,
) -> Result<T, HttpError> {
    let (timeout, start) = (parse_wait_timeout(request)?, Instant::now());
    loop {
        let failure = match pay().await {
            Ok(paid) => return Ok(paid),
            Err(failure) => failure,
        };
        let remaining_time = timeout.saturating_sub(start.elapsed());
        let should_wait =
            failure.0.title == Reason::ApprovalRequired.as_str() && !remaining_time.is_zero();
        let is_decided = match failure.0.approval.as_ref().filter(|_| should_wait) {
            Some(id) => match wait_for_decision(service, request, caller, id, remaining_time).await
            {
                Ok(approval) => approval.state != ApprovalState::Waiting,
                Err(error) => matches!(error, GateError::UnknownApproval),
            },
            None => false,
        };
        // Do not pay for a client that has disconnected.
        if !is_decided || is_disconnected(request) {
            service.counters.count_denial(caller, &failure.0.title);
            return Err(failure);
        }
    }
}

/// Returns the approval request `id` once it is decided, `timeout` elapses, the client disconnects
/// or the server stops.
async fn wait_for_decision(
    service: &State,
    request: &HttpRequest,
    caller: &Caller,
    id: &str,
    timeout: Duration,
) -> Result<ApprovalRequest, GateError> {
    let disconnected = async {
        while !is_disconnected(request) {
            sleep(DISCONNECT_POLL_INTERVAL).await;
        }
    };
    let stopping = async {
        request
            .app_data::<GracefulShutdownSignal>()?
            .notified()
            .await;
        Some(())
    };
    tokio::select! {
        approval = service.gate.wait_for_approval(caller, id, timeout) => return approval,
        () = disconnected => {}
        Some(()) = stopping => {}
    }
    service
        .gate
        .wait_for_approval(caller, id, Duration::ZERO)
        .await
}

fn is_disconnected(request: &HttpRequest) -> bool {
    Connection::from_request(request).is_some_and(|connection| connection.is_peer_closed())
}

fn parse_wait_timeout(request: &HttpRequest) -> Result<Duration, HttpError> {
    let Some(value) = request.headers().get("gate-wait") else {
        return Ok(Duration::ZERO);
    };
    let seconds: Option<u64> = value.to_str().ok().and_then(|text| text.parse().ok());
    let seconds = seconds
        .ok_or_else(|| wire::malformed_request("Gate-Wait must be an integer number of seconds"))?;
    Ok(Duration::from_secs(seconds.min(MAX_WAIT_SECONDS)))
}
