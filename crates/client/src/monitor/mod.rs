//! Verifies a witness's log from its tiles, and produces a proof of any misbehaviour.
//!
//! ```no_run
//! use cedulon_client::Client;
//! use cedulon_client::monitor::{MonitorError, MonitorOptions, monitor};
//!
//! let client = Client::new("https://witness.example", std::fs::read_to_string("witness.pub")?.parse()?)?;
//! let report = monitor(client, MonitorOptions::default(), |_| Ok::<_, MonitorError>(()))?;
//! if let Some(misbehaviour) = report.misbehaviour {
//!     println!("{} The proof is {}", misbehaviour.detail, misbehaviour.proof.display());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bundles;
mod check;
mod cosigned;
mod epochs;
mod error;
mod files;
mod options;
mod replay;
mod report;
mod resume;
mod run;
mod tiles;

pub use error::MonitorError;
pub use options::{FollowOptions, MonitorOptions};
pub use report::{DetectedMisbehaviour, IssuerAlert, MonitorReport};
pub use run::monitor;
