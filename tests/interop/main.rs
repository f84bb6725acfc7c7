//! Tests against other projects' tools, which `.ci/run` installs.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod browser;
mod examples;
mod guides;
mod mcp;
mod microsoft;
mod packages;
mod pay;
mod pkcs11;
mod postgres;
mod released;
mod scitt;
mod syncs;
mod tlog;
mod x402_sdk;
