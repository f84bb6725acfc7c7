//! Paying x402 sellers through a gate: the `exact` scheme on EVM, with EIP-3009.
//!
//! Start a [`RunningGate`](crate::issuer::RunningGate), and call [`Purchases::buy`]. The seller's
//! response never determines an outcome. A payment is settled when the chain shows that its nonce is
//! used, and aborted when a final block shows that the nonce can no longer be used.
//!
//! ```no_run
//! use cedulon_witness::{
//!     issuer::{Folder, GateOptions, RunningGate},
//!     x402::pay::Purchase,
//! };
//!
//! let rpc_url = Some(std::env::var("WITNESS_RPC_URL")?);
//! let options = GateOptions { rpc_url, ..GateOptions::default() };
//! let running = RunningGate::start(&Folder::new("gate-data"), options)?;
//! let purchases = running.purchases.as_ref().ok_or("the policy has no [rails.x402]")?;
//!
//! let url = "https://api.example.com/report".into();
//! let result = purchases.buy(Purchase { url, ..Purchase::default() }, 1 << 20)?;
//! println!("{:?}", result.attempt.map(|attempt| attempt.state));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod authorization;
mod buyer;
mod challenge;
mod client;
mod config;
mod directory;
mod error;
mod evidence;
mod evidence_limits;
mod exchange;
mod handover;
mod in_flight;
mod job;
mod multipart;
mod nonce_lookup;
mod order;
mod outcome;
mod peek;
mod purchases;
mod rail;
mod redact;
mod request;
mod restore_delay;
mod result;
mod retry_period;
mod stored_content;
mod unsupported;
mod uploads;
pub mod via;
mod wallet;

use authorization::NonceSeed;
pub use buyer::Buyer;
pub use cedulon_x402::fetch::{FetchError, http};
pub use client::PurchaseClient;
pub(crate) use directory::check_startable;
pub use directory::{check_setup, init};
pub use error::{PayError, SetupError};
use exchange::ResponseSink;
pub use handover::{Handover, PendingFlush};
pub use order::{PurchaseOrder, RetryRule};
pub use purchases::{PaidResponse, PurchaseResponse, Purchases, check_content_obtainable};
pub use request::{Purchase, RequestBody, SellerRequest};
pub use result::{PurchaseResult, PurchasedContent};
pub use uploads::{MAX_UPLOAD_BYTES, UploadPermit};
pub use wallet::{Transaction, Withdrawal};
