//! Encodings, keys, Cedulon objects, SCITT and C2SP formats, admission rules and proofs.
//!
//! This crate opens no file or socket. The feature `os` adds the system clock, the random source and
//! threads.

pub mod clock;
pub mod format;
pub mod html;
pub mod majority;
pub mod misbehaviour;
pub mod money;
pub mod objects;
pub mod parallel;
pub mod scitt;
pub mod tlog;
