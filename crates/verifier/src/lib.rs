//! Verifies proofs, audits books and anchors files.
//!
//! With no features this crate builds for WebAssembly. `os` adds files, and `http` adds requests to
//! a witness.

pub mod anchoring;
pub mod audit;
pub mod subject;
pub mod verify;
