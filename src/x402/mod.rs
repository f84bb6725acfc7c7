//! x402, the protocol by which an HTTP client pays for a request: its artifacts, its chains, and a
//! rail for the gate.

#[cfg(all(feature = "issuer", feature = "x402"))]
pub mod pay;

pub use cedulon_x402::{
    Artifact, ArtifactReport, ArtifactVerifier, Message, VerifierConfig, chain, delivery, evm,
    offer_receipt,
};
#[cfg(feature = "x402")]
pub use cedulon_x402::{SettlementFiles, TrustFiles, VerifyOptions, count_files, verify_files};
