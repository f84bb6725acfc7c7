//! The issuer, through its library and through `witness gate`.

mod agents;
mod alerts;
mod anchoring;
mod approvals;
mod clock;
mod commands;
mod console;
mod content;
mod copies;
mod crashes;
mod csv;
mod defaults;
mod demo;
mod epochs;
mod http;
mod mcp;
mod policy;
mod proofs;
mod rails;
mod reload;
mod remote;
mod rig;
mod rotation;
mod trade;
mod via;
mod wallet;
