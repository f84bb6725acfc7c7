//! Cosigning (c2sp.org/tlog-witness), as both client and server.
//!
//! A cosigner signs a log's tree head only if it extends the last one that it signed. A log that
//! presents two views can therefore get a quorum for only one of them.

mod collector;
mod cosigner;
mod lists;
mod peer;

pub use collector::Collector;
pub use cosigner::{CosignError, Cosigner};
