//! The routing table. `gate.openapi.json` describes the routes.

use std::time::Duration;

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{self, ServiceConfig},
};
use cedulon_issuer::GateRole;

use super::{
    approvals, console, export, metrics, operator, pay,
    service::{HandlerResult, SharedState, State},
    spending, via, wire,
};
use crate::server::Routes;

/// How long a shutdown waits for in-flight requests, and then again for payments.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(600);

impl Routes for SharedState {
    const ALWAYS_JSON: bool = true;
    const SHUTDOWN_TIMEOUT: Duration = DRAIN_TIMEOUT;

    fn configure(&self, config: &mut ServiceConfig) {
        config
            .app_data(State::new(self.clone()))
            .service(web::resource("/spend").post(spending::spend))
            .service(web::resource("/pay").post(pay::pay))
            .service(web::resource("/pay/cancel").post(pay::cancel_purchase))
            .service(web::resource("/content/{id}").get(pay::get_content))
            .service(web::resource("/via/{target:.*}").to(via::handle_via))
            .service(web::resource("/rails").get(spending::list_rails))
            .service(web::resource("/budget").get(spending::get_budget))
            .service(web::resource("/attempts/{nonce}").get(pay::get_attempt))
            .service(web::resource("/attempts/{nonce}/proof").get(spending::get_proof))
            .service(web::resource("/decisions").post(spending::decide_order))
            .service(web::resource("/decisions/redeem").post(spending::redeem_token))
            .service(web::resource("/attempts/{nonce}/outcome").post(spending::report_outcome))
            .service(web::resource("/status").get(operator::get_status))
            .service(web::resource("/approvals").post(approvals::approve_payee))
            .service(
                web::resource("/approvals/{id}")
                    .get(approvals::get_approval)
                    .post(approvals::decide_approval),
            )
            .service(web::resource("/agents").post(operator::add_agent))
            .service(web::resource("/agents/revoke").post(operator::revoke_agent))
            .service(web::resource("/pause").post(operator::set_paused))
            .service(web::resource("/reload").post(operator::reload_policy))
            .service(web::resource("/rotation").post(operator::rotate_key))
            .service(web::resource("/withdrawals").post(operator::withdraw))
            .service(web::resource("/checkpoints").post(operator::close_epoch))
            .service(web::resource("/export").get(export::get_export))
            .service(web::resource("/export/summary").get(export::get_summary))
            .service(web::resource("/simulated-rail/extract").get(export::get_extract))
            .service(web::resource("/policies").get(export::get_policies))
            .service(web::resource("/healthz").get(metrics::get_health))
            .service(web::resource("/metrics").get(metrics::get_metrics))
            .configure(console::configure)
            .service(web::resource("/openapi.json").get(get_openapi));
    }

    fn on_response(&self, status: StatusCode) {
        self.counters.count_response(status);
    }
}

async fn get_openapi(service: State, request: HttpRequest) -> HandlerResult {
    service.authorize(&request, &GateRole::ALL)?;
    Ok(HttpResponse::Ok()
        .content_type(wire::JSON)
        .body(include_str!("../../gate.openapi.json")))
}
