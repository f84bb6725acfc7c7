//! The metrics of `witness audit --follow`.

use std::{io, sync::Arc};

use actix_web::{HttpResponse, web};
use cedulon_witness::audit::Follower;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{Endpoint, RunningServer, failure::HttpError, openmetrics, server::Routes};

#[derive(Clone)]
struct Followers(Arc<[Follower]>);

/// Serves `GET /metrics` for `followers` on `endpoint`, and returns the running server.
///
/// # Errors
///
/// Returns an I/O error if the server cannot start.
pub fn serve(
    followers: Arc<[Follower]>,
    endpoint: impl Into<Endpoint>,
) -> io::Result<RunningServer> {
    RunningServer::start(endpoint, Followers(followers))
}

impl Routes for Followers {
    fn configure(&self, config: &mut web::ServiceConfig) {
        let followers = web::Data::new(self.clone());
        config
            .app_data(followers)
            .service(web::resource("/metrics").get(get_metrics));
    }
}

async fn get_metrics(followers: web::Data<Followers>) -> Result<HttpResponse, HttpError> {
    let mut registry = Registry::with_prefix("witness_audit");
    let mut gauge = |name, help| {
        let family = Family::<Vec<(&str, String)>, Gauge>::default();
        registry.register(name, help, family.clone());
        family
    };
    let open = gauge("open_alerts", "Alerts that are raised and not withdrawn");
    let by_code = gauge("open_alerts_by_code", "Open alerts, by code");
    let checked = gauge(
        "checked_timestamp_seconds",
        "Time up to which payments have been checked",
    );
    let pending = gauge(
        "pending_payments",
        "Rows and receipts without a final match",
    );
    let unposted = gauge("unposted_alerts", "Alerts queued for the webhook");
    for follower in followers.0.iter() {
        let (status, account) = (
            follower.get_status(),
            vec![("account", follower.name().to_owned())],
        );
        open.get_or_create(&account)
            .set(status.open.values().sum::<usize>() as i64);
        checked
            .get_or_create(&account)
            .set((status.checked_ms / 1000) as i64);
        pending
            .get_or_create(&account)
            .set(status.pending_count as i64);
        unposted
            .get_or_create(&account)
            .set(status.unposted_count as i64);
        for (code, count) in status.open {
            let labels = [account.clone(), vec![("code", code)]].concat();
            by_code.get_or_create(&labels).set(count as i64);
        }
    }
    openmetrics::encode_response(&registry)
}
