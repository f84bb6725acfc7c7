//! This crate is the Cedulon issuer: a gate that lets an agent spend within a policy, and
//! maintains the books.
//!
//! An agent spends through a running `witness gate serve` with a [`GateClient`]:
//!
//! ```no_run
//! use cedulon_issuer::{GateClient, Order};
//!
//! let gate = GateClient::with_token_file("http://127.0.0.1:8931", "agent.token".as_ref())?;
//! let attempt = gate.spend(&Order {
//!     idempotency_key: "order-1".into(), // The same key never pays twice.
//!     amount: 250.into(),
//!     currency: "USD".into(),
//!     payee: "example-shop".into(),
//!     ..Order::default()
//! })?;
//! println!("{}", attempt.summary()); // SETTLED: 2.50 USD to example-shop
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A program can also run a [`Gate`] of its own, with its own [`Rail`] and signer. [`Folder`] starts
//! one on the files of `witness gate init`; this one has none of them:
//!
//! ```
//! use std::sync::Arc;
//!
//! use cedulon_core::{clock, format::{SecretKey, Signer}};
//! use cedulon_issuer::*;
//! use cedulon_storage::journal;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! # let dir = directory.path();
//! let policy: Policy = r#"
//!     salt = "put 64 random hex digits here"
//!     payees = ["shop"]
//!     velocity = { payments = 10, window = "1m" }
//!     currencies.USD = { per_payment = 500, per_window = 2000, window = "1d" }
//! "#
//! # .replace("put 64 random hex digits here", &"0".repeat(64))
//! .parse()?;
//! let key = SecretKey::generate()?;
//! let books = journal::open_file(dir, "books.journal", true)?;
//! Books::create(books.clone(), &key.public_key(), clock::now_ms())?;
//!
//! let ledger = journal::open_file(dir, "rail.journal", true)?;
//! let rail = SimulatedRail::open(ledger, "agent-1", SecretKey::generate()?, clock::system_clock())?;
//! let mut settings = Settings::new("agent-1", policy, Arc::new(key));
//! settings.rails.push(Arc::new(rail));
//! # let state = tempfile::tempdir()?;
//! # settings.state = Some(cedulon_storage::state::StateDirectory::new(state.path()));
//! let gate = Gate::start(books, settings)?;
//!
//! let order = Order {
//!     idempotency_key: "first purchase".into(),
//!     amount: 250.into(),
//!     currency: "USD".into(),
//!     payee: "shop".into(),
//!     ..Order::default()
//! };
//! let attempt = gate.spend(SimulatedRail::ID, order).wait()?;
//! assert_eq!(attempt.state, State::Settled);
//! # Ok(())
//! # }
//! ```

mod activity;
mod agent_status;
pub mod agents;
mod approvals;
mod attempt;
mod books;
mod budget;
mod bundle;
pub mod client;
mod content;
mod controls;
mod credentials;
mod denial;
pub mod directory;
mod export_files;
mod gate;
mod policy;
mod rail;
mod request;
mod restore;
mod simulated_rail;
mod token;
pub mod toml_file;
mod units;
mod wallet;

pub use activity::DaySpend;
pub use agent_status::AgentStatus;
pub use agents::{AgentError, AgentState};
pub use approvals::{ApprovalRequest, ApprovalState};
pub use attempt::{Attempt, PaymentReport, State};
pub use books::{
    Books, BooksExport, BooksExportError, CsvExport, ExportFormat, ExportPeriod, ExportSummary,
    GateBooksError, record::JournalPosition,
};
pub use budget::{Budget, CurrencyBudget};
pub use bundle::{Bundle, BundleError, BundleKeys};
pub use client::{GateClient, GateClientError};
pub use content::{BodyProgress, Content, ContentHead, ContentStore, ContentWriter};
pub use controls::{Controls, ControlsError};
#[doc(hidden)]
pub use credentials::Credentials;
pub use credentials::GateRole;
pub use denial::{Denial, Reason};
#[doc(hidden)]
pub use directory::ServingGuard;
pub use directory::{Config, Folder, GateDirectoryError, WitnessConfig};
#[doc(hidden)]
pub use export_files::{ExportFiles, ExportFilesError};
pub use gate::{
    Anchoring, AnchoringStatus, Caller, Conflict, Gate, GateError, GateStateError,
    OpenAttemptStatus, Overview, ProofDue, ProofState, Reply, Settings, Status, StopReason,
    Warning, WitnessStatus,
};
pub use policy::Policy;
pub use rail::{Decision, Evidence, Payment, PaymentStatus, Prepared, Rail};
pub use request::{Order, PurchaseDetails, Request};
pub use restore::RestoreStatus;
pub use simulated_rail::{SimulatedRail, SimulatedRailError};
pub use token::check_token;
pub use units::{Units, UnitsError};
pub use wallet::{UnreceiptedPayment, WalletStatus};
