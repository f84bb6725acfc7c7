//! The state that all handlers share.

use std::sync::Arc;

use actix_web::{FromRequest, Handler, Resource, Responder, web};
use cedulon_log::{Log, overview::ForkIndex};

use super::metrics::Metrics;
use crate::flood::FloodGuard;

#[derive(Clone)]
pub(super) struct ServiceState {
    pub log: Arc<Log>,
    pub metrics: Arc<Metrics>,
    pub flood: Arc<FloodGuard>,
    pub forks: Arc<ForkIndex>,
    pub is_https: bool,
}

pub(super) type State = web::Data<ServiceState>;

/// Returns a resource that routes `GET` and `HEAD` on `path` to `handler`.
pub(super) fn get_resource<Args: FromRequest + 'static>(
    path: &str,
    handler: impl Handler<Args, Output: Responder + 'static>,
) -> Resource {
    web::resource(path).get(handler.clone()).head(handler)
}
