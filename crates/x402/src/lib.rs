//! x402, the protocol by which an HTTP client pays for a request.
//!
//! | Job | Where | Needs |
//! |---|---|---|
//! | Check and sign offers and receipts | [`ArtifactVerifier`], [`offer_receipt`], [`delivery`] | No feature; `http` to read files and perform lookups |
//! | Read a chain | [`chain`] | No feature for saved logs; `http` to query a node |
//!
//! [`Message::from_bytes`] extracts the artifacts from a saved file, and an [`ArtifactVerifier`]
//! reports on each. `verify_files` and `count_files` do the same for files, as the commands do.
//!
//! ```
//! use cedulon_x402::{
//!     ArtifactVerifier, Message, VerifierConfig,
//!     evm::WalletKey,
//!     offer_receipt::{Receipt, SellerKey},
//! };
//!
//! let seller = SellerKey::Eip712(WalletKey::from_bytes(&[7; 32])?);
//! let receipt = Receipt {
//!     network: "eip155:8453".into(),
//!     resource_url: "https://api.example.com/report".into(),
//!     payer: "0x1111111111111111111111111111111111111111".into(),
//!     issued_at: 1_800_000_000,
//!     transaction: String::new(),
//!     commitment: None,
//! };
//! let saved = receipt.sign(&seller)?.to_string();
//!
//! let artifacts = Message::from_bytes(saved.as_bytes())?.artifacts;
//! let mut config = VerifierConfig::new(1_800_000_000_000);
//! config.signers.extend(seller.signer());
//! assert!(ArtifactVerifier::new(config).verify(&artifacts[0]).ok);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Imports point one way: `evm` and `fetch`, then `chain`, then `artifacts`.
pub mod artifacts;
pub mod chain;
pub mod evm;
#[cfg(feature = "http")]
pub mod fetch;

pub use artifacts::*;
