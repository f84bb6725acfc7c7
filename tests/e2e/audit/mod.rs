//! The verifier, through the library and through `witness audit`.

mod answers;
mod carried;
mod checkpoints;
mod command;
mod delays;
mod docs;
mod exports;
mod extracts;
mod files;
mod follow;
mod key_events;
mod large;
mod live;
mod log;
mod long_lives;
mod majority;
mod no_witness;
mod plan;
mod policy;
mod property;
mod receipts;
mod receipts_root;
mod reconciliation;
mod reports;
mod trade;
mod witnessed;
