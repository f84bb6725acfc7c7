//! Prometheus metrics.

use std::time::Duration;

use actix_web::http::StatusCode;
use cedulon_log::{Log, Registration, RegistrationError};
use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

/// Initialised to 0, because a series that first appears with an event shows no increase.
const OUTCOMES: [&str; 6] = [
    "registered",
    "invalid",
    "rejected",
    "fork",
    "deferred",
    "failed",
];
const ALERTING_STATUSES: [u16; 3] = [429, 500, 503];

pub(super) struct Metrics {
    responses: Family<[(&'static str, u16); 1], Counter>,
    statements: Family<[(&'static str, &'static str); 1], Counter>,
    registration_seconds: Histogram,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let metrics = Self {
            responses: Family::default(),
            statements: Family::default(),
            registration_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 14)),
        };
        for outcome in OUTCOMES {
            drop(metrics.statements.get_or_create(&[("outcome", outcome)]));
        }
        for status in ALERTING_STATUSES {
            drop(metrics.responses.get_or_create(&[("status", status)]));
        }
        metrics
    }

    pub(super) fn count_response(&self, status: StatusCode) {
        self.responses
            .get_or_create(&[("status", status.as_u16())])
            .inc();
    }

    pub(super) fn count_outcome(&self, outcome: &Registration) {
        let label = match outcome {
            Ok(_) => "registered",
            Err(RegistrationError::Invalid(_) | RegistrationError::TooLarge) => "invalid",
            Err(RegistrationError::Rejected(_)) => "rejected",
            Err(RegistrationError::Fork { .. }) => "fork",
            Err(RegistrationError::RateLimited | RegistrationError::Busy) => "deferred",
            Err(RegistrationError::Failed(_)) => "failed",
        };
        self.statements.get_or_create(&[("outcome", label)]).inc();
    }

    pub(super) fn record_registration_time(&self, elapsed: Duration) {
        self.registration_seconds.observe(elapsed.as_secs_f64());
    }

    /// Returns a registry with these metrics and those of `log`.
    pub(super) fn build_registry(&self, log: &Log) -> Registry {
        let stats = log.stats();
        let mut registry = Registry::with_prefix("witness");
        registry.register(
            "http_responses",
            "HTTP responses, by status",
            self.responses.clone(),
        );
        registry.register(
            "statements",
            "Statements submitted, by outcome",
            self.statements.clone(),
        );
        registry.register(
            "registration_seconds",
            "Time from a statement's arrival to its response",
            self.registration_seconds.clone(),
        );
        registry.register(
            "commits",
            "Commits, each with one sync",
            ConstCounter::new(stats.commits),
        );
        registry.register(
            "tree_size",
            "Entries in the latest tree head",
            ConstGauge::new(log.size()),
        );
        registry.register(
            "queued",
            "Statements queued for the sequencer",
            ConstGauge::new(stats.queued as u64),
        );
        registry.register(
            "halted",
            "1 once the log has stopped writing or signing",
            ConstGauge::new(u64::from(log.halt_reason().is_some())),
        );
        if let Some(collector) = log.collector() {
            registry.register(
                "cosigned_size",
                "Entries in the latest tree head that a quorum cosigned",
                ConstGauge::new(collector.quorum_size()),
            );
        }
        registry
    }
}
