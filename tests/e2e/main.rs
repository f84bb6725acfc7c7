//! End-to-end tests, through the real binary and the public API. They need only Rust.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod anchoring;
mod audit;
mod completions;
mod connections;
mod conventions;
mod gate;
mod inspect;
mod keys;
mod log;
mod message_limits;
mod outside_systems;
mod receipt_proofs;
mod simulation;
mod tlog;
mod vectors;
mod x402;
