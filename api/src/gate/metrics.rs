//! `/healthz` and `/metrics`. Neither requires a token, but per-agent metrics and amounts do.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix_web::{HttpRequest, HttpResponse, rt::time::timeout, web};
use cedulon_core::scitt::wire::Problem;
use cedulon_issuer::{Reason, Status, Units};
use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use serde_json::json;

use super::{
    counters::Denials,
    service::{HandlerResult, READER_ROLES, State, get_bearer_token},
};
use crate::{failure::HttpError, openmetrics};

/// Caching prevents unauthenticated clients from overloading the gate's sequencer.
const STATUS_CACHE_TTL: Duration = Duration::from_secs(1);
/// Longer than a PKCS#11 signature may take.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(4);

type Labels = Vec<(&'static str, String)>;

pub(super) async fn get_health(service: State) -> HandlerResult {
    let result = timeout(HEALTH_TIMEOUT, check_health(&service)).await;
    result.map_err(|_| {
        let detail = format!("the health check timed out after {HEALTH_TIMEOUT:?}");
        HttpError::new(503, "engine-unavailable", detail)
    })??;
    Ok(HttpResponse::Ok().json(json!({"status": "ok"})))
}

/// The blocking task owns the lock, so a signer or a disk that hangs occupies only one thread.
async fn check_health(service: &State) -> Result<(), HttpError> {
    let mut last_check = service.counters.health.clone().lock_owned().await;
    if let Some((end_time, result)) = &*last_check
        && end_time.elapsed() < STATUS_CACHE_TTL
    {
        return Ok(result.clone()?);
    }
    let gate = service.gate.clone();
    let task = web::block(move || {
        let result = gate.check_health().map_err(|error| Problem {
            status: 503,
            ..HttpError::from(error).0
        });
        *last_check = Some((Instant::now(), result.clone()));
        result
    });
    Ok(task.await.map_err(HttpError::internal)??)
}

pub(super) async fn get_metrics(service: State, request: HttpRequest) -> HandlerResult {
    let reader = get_bearer_token(&request)
        .map(|_| service.authorize(&request, READER_ROLES))
        .transpose()?;
    let status = match reader {
        Some(_) => service.gate.get_status().await?.into(),
        None => get_cached_status(&service).await?,
    };
    let (mut registry, denials) = (
        Registry::with_prefix("witness_gate"),
        service.counters.lock_denials().clone(),
    );
    registry.register(
        "http_responses",
        "HTTP responses, by status",
        service.counters.responses.clone(),
    );
    register_totals(&mut registry, &status, &denials);
    if reader.is_some() {
        register_by_agent(&mut registry, &status, &denials);
    }
    openmetrics::encode_response(&registry)
}

async fn get_cached_status(service: &State) -> Result<Arc<Status>, HttpError> {
    let mut cache = service.counters.status.lock().await;
    Ok(match &*cache {
        Some((read_time, status)) if read_time.elapsed() < STATUS_CACHE_TTL => status.clone(),
        _ => cache
            .insert((Instant::now(), service.gate.get_status().await?.into()))
            .1
            .clone(),
    })
}

fn register_totals(registry: &mut Registry, status: &Status, denials: &Denials) {
    registry.register(
        "receipts",
        "Spend Receipts signed",
        ConstCounter::new(status.receipts),
    );
    let anchoring = status.anchoring.as_ref();
    for (name, help, value) in [
        (
            "open_attempts",
            "Attempts that reserve budget",
            status.open_attempts.len() as u64,
        ),
        (
            "waiting_approvals",
            "Pending approval requests",
            status.approvals.len() as u64,
        ),
        (
            "paused",
            "1 while the operator has paused all spending",
            status.paused.into(),
        ),
        (
            "unreceipted_payments",
            "Payments that bypassed the gate, which stop spending",
            status.unreceipted.len() as u64,
        ),
        (
            "unanchored_epochs",
            "Closed epochs not yet anchored at a majority of witnesses",
            anchoring.map_or(0, |anchoring| anchoring.waiting_epochs),
        ),
        (
            "anchoring_lag_seconds",
            "Time since the oldest unanchored epoch ended",
            anchoring.map_or(0, |anchoring| anchoring.lag_ms / 1000),
        ),
        (
            "warnings",
            "Warnings in the gate's status",
            status.warnings().len() as u64,
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    let by_reason = Family::<Labels, Counter>::default();
    for reason in Reason::ALL.iter().map(|reason| reason.as_str()) {
        let count = denials
            .get(reason)
            .map_or(0, |by_agent| by_agent.values().sum());
        by_reason
            .get_or_create(&vec![("reason", reason.into())])
            .inc_by(count);
    }
    registry.register("denials", "Denials, by reason", by_reason);
}

fn register_by_agent(registry: &mut Registry, status: &Status, denials: &Denials) {
    let [attempts, denied] = [(); 2].map(|()| Family::<Labels, Counter>::default());
    let [remaining_budgets, balances] =
        [(); 2].map(|()| Family::<Labels, Gauge<f64, std::sync::atomic::AtomicU64>>::default());
    let labels = |agent: &str, name, value: &str| {
        vec![("agent", agent.to_owned()), (name, value.to_owned())]
    };
    let to_f64 = |units: Units| u128::from(units) as f64;
    for agent in &status.agents {
        for (outcome, count) in [("settled", agent.settled), ("aborted", agent.aborted)] {
            attempts
                .get_or_create(&labels(&agent.name, "outcome", outcome))
                .inc_by(count);
        }
        for (currency, budget) in &agent.budget.currencies {
            remaining_budgets
                .get_or_create(&labels(&agent.name, "currency", currency))
                .set(to_f64(budget.left));
        }
    }
    for (reason, by_agent) in denials {
        for (agent, count) in by_agent {
            denied
                .get_or_create(&labels(agent, "reason", reason))
                .inc_by(*count);
        }
    }
    for (currency, balance) in status.wallet.iter().flat_map(|wallet| &wallet.balances) {
        balances
            .get_or_create(&vec![("currency", currency.to_owned())])
            .set(to_f64(*balance));
    }
    registry.register(
        "agent_attempts",
        "Ended attempts, by agent and outcome",
        attempts,
    );
    registry.register("agent_denials", "Denials, by agent and reason", denied);
    registry.register(
        "agent_budget_left",
        "An agent's remaining budget, in minor units",
        remaining_budgets,
    );
    registry.register(
        "wallet_balance",
        "The wallet's balance, in minor units",
        balances,
    );
}
