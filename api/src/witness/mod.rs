//! The witness's service. `openapi.json` and `witness.cddl` in this crate describe it.

mod about;
mod context;
mod cosigning;
mod grouping;
mod metrics;
mod pages;
mod read;
mod register;
mod run;
mod storage;
mod tiles;

use std::{io, sync::Arc};

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{self, ServiceConfig},
};
use cedulon_core::scitt::wire::Problem;
use cedulon_log::Log;

pub use self::run::{RunError, run};
use self::{
    context::{ServiceState, State, get_resource},
    grouping::{ReceiptBatcher, SubmissionBatcher},
    metrics::Metrics,
};
use crate::{Endpoint, RunningServer, server::Routes};

/// Serves `log` on `endpoint` with one worker per core, and returns the running server.
///
/// # Errors
///
/// Returns an I/O error if the server cannot start.
pub fn serve(log: Arc<Log>, endpoint: impl Into<Endpoint>) -> io::Result<RunningServer> {
    let endpoint = endpoint.into();
    let witness = ServiceState {
        log,
        metrics: Arc::new(Metrics::new()),
        flood: Arc::default(),
        forks: Arc::default(),
        is_https: endpoint.certificate.is_some(),
    };
    RunningServer::start(endpoint, witness)
}

impl Routes for ServiceState {
    fn configure(&self, config: &mut ServiceConfig) {
        config
            .app_data(State::new(self.clone()))
            .app_data(SubmissionBatcher::new(self.log.clone()))
            .app_data(ReceiptBatcher::new(self.log.clone()))
            .service(
                get_resource("/entries", read::search_entries).post(register::register_statement),
            )
            .service(web::resource("/entries/batch").post(register::register_batch))
            .service(get_resource("/entries/{id}", read::get_receipt))
            .service(get_resource("/entries/{id}/statement", read::get_statement))
            .service(get_resource("/issuers/{did}/history", read::get_history))
            .service(get_resource("/consistency", read::get_consistency_proof))
            .service(web::resource("/tree-head").post(register::check_tree_head))
            .configure(pages::configure)
            .service(get_resource("/checkpoint", tiles::get_checkpoint))
            .service(get_resource("/tile/{path:.*}", tiles::get_tile))
            .service(web::resource("/add-checkpoint").post(cosigning::add_checkpoint))
            .service(get_resource(
                "/{origin_hash}/checkpoint",
                cosigning::get_cosigned_head,
            ))
            .service(get_resource("/policy", about::get_policy))
            .service(get_resource("/.well-known/scitt-keys", about::get_keys))
            .service(get_resource(
                "/.well-known/scitt-keys/{kid}",
                about::get_key,
            ))
            .service(get_resource("/healthz", about::get_health))
            .service(get_resource("/metrics", about::get_metrics))
            .service(get_resource("/openapi.json", about::get_openapi));
    }

    fn error_page(request: &HttpRequest, problem: &Problem) -> Option<HttpResponse> {
        pages::error_page(request, problem)
    }

    fn on_response(&self, status: StatusCode) {
        self.metrics.count_response(status);
    }
}
