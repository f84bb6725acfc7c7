//! The gate's service. `gate.openapi.json` in this crate describes it.

mod approvals;
mod console;
mod content;
mod counters;
mod export;
mod metrics;
mod operator;
mod pay;
mod routes;
mod run;
mod service;
mod session;
mod spending;
mod via;
mod wire;

pub use run::{Options, ServeError, run, serve};
pub use service::Service;
