//! Checks against the vectors in the `shared` directory beside the repository.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod anchoring;
mod appendix_a;
mod audit_cases;
mod conformance;
mod did_x509;
mod merkle_probes;
mod scitt_vectors;
mod x402;
