//! The verifier: one verdict from an issuer's books, a rail's extract and a witness's history.
//!
//! [`audit`] is a function of its arguments alone. It opens no socket and reads no clock, and the
//! order of its inputs does not change its verdict. With the `os` feature, a large audit stores its
//! records in temporary files. `Job::run` reads the files, queries the witness and then runs the
//! same audit, as `witness audit` does.
//!
//! ```
//! use cedulon_books::{Reader, SignedExtract};
//! use cedulon_verifier::audit::{Code, Evidence, Terms, audit};
//! # use cedulon_core::{format::*, objects::*};
//! # let (issuer, rail) = (SecretKey::from_seed([1; 32]), SecretKey::from_seed([2; 32]));
//! # let (issuer_key, rail_key) = (issuer.public_key(), rail.public_key());
//! # let books_file = Signed::sign(Checkpoint {
//! #     epoch: 1, start_ms: 0, end_ms: 60_000, receipt_count: 0, chain_head_hash: None,
//! #     totals: Some([].into()), prev_checkpoint_hash: None }, &issuer)?.bytes().to_vec();
//! # let extract_file = SignedExtract::sign(&serde_json::json!({
//! #     "accountId": "acct-1", "railId": "bank", "windowStartMs": 0, "windowEndMs": 60_000,
//! #     "settlements": [{"ref": "tx-9", "amount": "700", "currency": "USD", "timestampMs": 5}],
//! # }), &rail)?.to_json();
//!
//! let terms = Terms {
//!     issuer_keys: vec![issuer_key.into()],
//!     rail_key: Some(rail_key.into()),
//!     account: Some("acct-1".into()),
//!     rail: Some("bank".into()),
//!     from_ms: Some(0),
//!     to_ms: Some(60_000),
//!     ..Terms::default()
//! };
//! let evidence = Evidence {
//!     extracts: vec![("extract.json".into(), SignedExtract::read(&extract_file[..])?)],
//!     ..Evidence::default()
//! };
//! let report = audit(&terms, Reader::new("books.cbor", &books_file[..])?, evidence)?;
//!
//! // The rail paid out 7.00 USD for which the books contain no receipt.
//! assert!(!report.ok);
//! let finding = report.findings.iter().next().unwrap();
//! assert_eq!((finding.code, &*finding.id), (Code::SettlementWithoutReceipt, "tx-9"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod carried;
mod chains;
mod checkpoints;
pub mod code;
mod comparison;
mod epoch_sums;
/// The errors that prevent an audit.
pub mod error;
mod extract;
pub mod findings;
pub mod histories;
pub mod html;
#[cfg(feature = "http")]
pub mod job;
pub mod key_events;
pub mod live;
mod load;
mod majority;
/// Half-open time intervals.
pub mod period;
mod pins;
mod policy;
pub mod prose;
mod quorum;
mod rail;
mod receipts;
mod reconcile;
pub mod records;
pub mod report;
#[cfg(feature = "http")]
pub mod saved;
mod steps;
pub mod terms;
mod trade;
pub mod witness;

pub use carried::Carried;
pub use code::Code;
pub use error::AuditError;
pub use findings::{Finding, Findings};
#[cfg(feature = "http")]
pub use job::{Job, JobError, WitnessSource};
pub use live::{LiveFindings, LiveReconciliation, RailProgress};
pub use period::Period;
pub use policy::{PolicyDocument, PolicyDocumentError};
pub use report::{
    AuditedEpoch, AuditedIssuer, Counts, CurrencyTotal, EpochState, Guarantee, Report, Scope,
    Suppression, Verdict, Window, WitnessSummary,
};
#[cfg(feature = "http")]
pub use saved::{SavedError, SavedFolder};
pub use steps::audit;
pub use terms::{Evidence, Pin, Terms};
