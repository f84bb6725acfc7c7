//! Response and denial counters since the service started.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use actix_web::http::StatusCode;
use cedulon_core::scitt::wire::Problem;
use cedulon_issuer::{Caller, Reason, Status};
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::{counter::Counter, family::Family};

/// Denial counts by reason, then by agent. An adapter's denials have the empty agent name.
pub(super) type Denials = BTreeMap<&'static str, BTreeMap<String, u64>>;

/// When a health check ended, and its result.
type HealthCheck = (Instant, Result<(), Problem>);

#[derive(Default)]
pub(super) struct Counters {
    pub responses: Family<[(&'static str, u16); 1], Counter>,
    denials: Mutex<Denials>,
    /// The cached status for unauthenticated metrics requests, and when it was read.
    pub status: tokio::sync::Mutex<Option<(Instant, Arc<Status>)>>,
    /// The last health check, locked while another one runs.
    pub health: Arc<tokio::sync::Mutex<Option<HealthCheck>>>,
}

impl Counters {
    pub(super) fn count_response(&self, status: StatusCode) {
        self.responses
            .get_or_create(&[("status", status.as_u16())])
            .inc();
    }

    /// Counts an error with this `title`, if it is a denial.
    pub(super) fn count_denial(&self, caller: &Caller, title: &str) {
        if let Some(reason) = Reason::ALL
            .iter()
            .map(|reason| reason.as_str())
            .find(|reason| *reason == title)
        {
            let agent = caller.agent().unwrap_or_default().into();
            *self
                .lock_denials()
                .entry(reason)
                .or_default()
                .entry(agent)
                .or_default() += 1;
        }
    }

    /// Locks and returns the denial counts.
    pub(super) fn lock_denials(&self) -> MutexGuard<'_, Denials> {
        self.denials.lock()
    }
}
