//! The signed artifacts of x402: reading them, checking them and counting the payments they prove.

mod binding;
mod claim;
mod count;
pub mod delivery;
#[cfg(feature = "http")]
mod files;
mod id;
mod input;
mod kind;
mod lookup;
pub mod offer_receipt;
mod origin;
mod schema;
mod settlements;
mod signer;
mod verify;

pub use count::{PaymentCount, PaymentCounter};
#[cfg(feature = "http")]
pub use files::{
    CountSummary, FileError, FilePosition, LookupOptions, ReceiptProblem, SettlementFiles,
    TrustFiles, VerifyOptions, VerifySummary, count_files, verify_files,
};
#[doc(hidden)]
pub use input::AnchorInput;
pub use input::decode_header;
pub use input::parse_sellers_json;
pub use input::parse_unsigned_json;
pub use input::{Artifact, InputError, Message, PaymentTerms};
pub use kind::ArtifactKind;
pub use lookup::Lookups;
pub use schema::Malformed;
pub use settlements::{Census, DuplicateCount, Settlements, SettlementsError};
pub use signer::SignerId;
#[cfg(feature = "http")]
pub use verify::check_paid_response;
pub use verify::{ArtifactReport, ArtifactVerifier, Check, CheckOutcome, VerifierConfig};
