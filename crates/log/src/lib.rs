//! This crate is the witness's append-only Merkle log. The HTTP service wraps [`Log`].
//!
//! Callers' threads parse statements and verify signatures. One sequencer thread then orders the
//! queued statements, commits them with one sync, signs one tree head and returns the results.
//!
//! ```
//! use cedulon_core::format::{Hash, SecretKey};
//! use cedulon_log::{Log, Options};
//! use cedulon_core::scitt::{ReceiptVerifier, Statement};
//!
//! let options = Options::default();
//! # let root = tempfile::tempdir()?;
//! # let directory = root.path().join("data");
//! # let state = Some(cedulon_storage::state::StateDirectory::new(root.path().join("state")));
//! # let options = Options { state, ..options };
//! let log = Log::open(&directory, options)?;
//! let statement = Statement::sign_hash_envelope(Hash::of(b"invoice"), None, &SecretKey::generate()?)?;
//! let registered = log.register(statement.bytes())?;
//! let inclusion = ReceiptVerifier::new(log.key()).verify_inclusion(&registered.receipt, &statement.id())?;
//! assert_eq!(inclusion.index, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backends;
mod backup;
#[doc(hidden)]
pub mod cosigning;
mod directory;
mod embedded;
mod error;
mod fsck;
mod handle;
mod history;
mod local_policy;
mod migrate;
mod open;
mod options;
#[doc(hidden)]
pub mod overview;
mod pending;
mod policy_in_force;
mod postgres;
mod publisher;
mod queue;
mod rate;
mod read;
mod rejection;
mod sequencer;
mod store;
mod stored_heads;
mod tiles;

pub use backup::{RestoredLog, backup, restore};
pub use error::{
    Corruption, DatabaseError, HeadSource, ListError, LogDirectoryError, LogError, StaleLog,
    StoreStatusError, TreeId,
};
pub use fsck::fsck;
pub use handle::{Log, LogStats, TreeHeadCheckError};
pub use history::HistoryRequestError;
pub use migrate::{Destination, migrate};
pub use open::rotate_key;
pub use options::Options;
pub use rejection::{Registration, RegistrationError};
pub use store::{
    Entry, Query,
    check::{FsckError, FsckInconsistency, FsckReport},
};

pub use self::postgres::ConninfoError;
