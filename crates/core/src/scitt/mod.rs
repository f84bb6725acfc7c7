//! A witness's inputs and outputs: statements, receipts, histories and evidence.
//!
//! Everything here is a pure function of its inputs, and verifies offline.

pub mod admission;
mod claims;
mod commitment;
mod fork;
mod history;
pub mod inheritance;
mod policy;
mod proof;
mod receipt;
mod receipt_proof;
mod receipt_tree;
pub mod replay;
mod signed_tree;
mod statement;
mod tree_head;
pub mod wire;

pub use admission::{Stream, Violation};
pub use commitment::{Commitments, CommittedField, Opening, Salts, SaltsError};
pub use fork::{Fork, ForkError, ForkKind};
pub use history::{
    EpochSelection, History, HistoryError, HistoryPage, HistoryPageError, HistoryReader,
    LoggedStatement, WitnessedEpoch, WitnessedFork,
};
pub use policy::{Enrolment, OpenRegistrationPolicy, Policy, PolicyError};
pub use proof::{MAX_PROOF_BYTES, ProofError, ProvenStatement, TransparentStatement};
pub use receipt::{AttestedTree, Inclusion, LogReceipt, ReceiptError, ReceiptVerifier};
pub use receipt_proof::{ProveError, ReceiptProof, ReceiptProofError};
pub use receipt_tree::{ReceiptPath, ReceiptTree, collect_receipt_chain};
pub use signed_tree::SignedTree;
#[doc(hidden)]
pub use statement::KeyFact;
pub use statement::{
    CoseMessage, EpochClaim, HashEnvelope, Issuer, KeyEvent, Kind, MAX_STATEMENT_BYTES,
    ReceiptAnchor, Statement, StatementError, StatementType, content_type,
};
pub use tree_head::TreeHead;
