//! A transparency witness for agent payments, with the issuer and verifier of the Cedulon protocol.
//!
//! An *issuer* signs a receipt for each payment and a checkpoint for each epoch. A *witness* logs
//! the checkpoints, so that the issuer cannot keep two sets of books or drop its early ones. A
//! *verifier* holds the books against the rail's extract and the witness's history.
//!
//! | Feature | Adds | For |
//! |---|---|---|
//! | None | [`verify`], [`audit`], [`books`], [`objects`], [`scitt`], [`x402`] | Verification in memory. It uses no file, thread, socket, clock or random source, and builds for WebAssembly |
//! | `os` | [`state`], and reading files | The same on all cores |
//! | `client` | More of [`client`] and [`anchoring`], and [`monitor`] | Sending requests to a witness, and storing its proofs |
//! | `issuer` | [`issuer`] | Gating an agent's spending, and keeping its books |
//! | `log` | [`log`] | Running a witness in your own process |
//! | `pkcs11` | [`pkcs11`] | Signing with a key in hardware |
//! | `x402` | More of [`x402`] | Reading x402 artifacts from files, looking up sellers' keys and querying a node. With `issuer`, also paying, plans and `--follow` |
//!
//! All are on by default. This crate is the supported API. The `cedulon-*` crates behind it also
//! serve the `witness` command, and their other items may change in any release.
//!
//! The examples expect a witness at the address of `witness serve`.
//! Each has the safety of the command that does the same. Take every key from its owner, never from
//! the files that you check.
//!
//! # Spend through a gate
//!
//! ```no_run
//! use cedulon_witness::issuer::{GateClient, Order};
//!
//! let gate = GateClient::with_token_file("http://127.0.0.1:8931", "agent.token".as_ref())?;
//! let attempt = gate.spend(&Order {
//!     idempotency_key: "order-1".into(), // The same key never pays twice.
//!     amount: 250.into(),
//!     currency: "USD".into(),
//!     payee: "example-shop".into(),
//!     ..Order::default()
//! })?;
//! println!("{}", attempt.summary());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Anchor a receipt
//!
//! The log gets the receipt's hash alone. The proof is checked and synced before this returns.
//!
//! ```no_run
//! use std::fs::read_to_string;
//!
//! use cedulon_witness::anchoring::{ProofFolder, Publish};
//! use cedulon_witness::{client::Client, format::SecretKey, subject};
//!
//! let witness = Client::new("http://127.0.0.1:8930", read_to_string("witness.pub")?.parse()?)?;
//! let own_key = SecretKey::from_pem(&read_to_string("shop.key")?)?;
//! let receipts = subject::read_all(&["receipt.json"])?;
//! let report = ProofFolder::create("proofs", witness)?.anchor(receipts, &own_key, Publish::default())?;
//! println!("saved {:?}; refused {:?}", report.anchored, report.refused);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Verify a proof
//!
//! This works offline, for every kind of proof.
//!
//! ```no_run
//! use std::fs::{read, read_to_string};
//!
//! use cedulon_witness::verify::verify;
//!
//! let witness = read_to_string("witness.pub")?.parse()?;
//! let issuer = read_to_string("issuer.pub")?.parse()?;
//! let verified = verify(&read("receipt.proof")?, Some(&witness), Some(&issuer))?;
//! let receipt = verified.receipt.ok_or("not a receipt proof")?.claims;
//! println!("{:?}: {} to {}", receipt.outcome, receipt.amount, receipt.payee);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Audit against a witness
//!
//! ```no_run
//! use cedulon_witness::audit::{Job, Terms, Verdict, WitnessSource};
//! use cedulon_witness::format::PublicKey;
//!
//! let key = |file| std::fs::read_to_string(file).map(|text| text.parse::<PublicKey>());
//! let terms = Terms {
//!     issuer_keys: vec![key("issuer.pub")??.into()],
//!     rail_key: Some(key("rail.pub")??.into()),
//!     witness_key: Some(key("witness.pub")??),
//!     account: Some("acct-1".into()),
//!     rail: Some("bank".into()),
//!     from_ms: Some(1_798_761_600_000),
//!     to_ms: Some(1_801_440_000_000),
//!     ..Terms::default()
//! };
//! let job = Job {
//!     books: vec!["books.cbor".into()],
//!     extracts: vec!["extract.json".into()],
//!     witness: Some(WitnessSource::Url("http://127.0.0.1:8930".into())),
//!     ..Job::default()
//! };
//! assert_eq!(job.run(&terms)?.verdict(), Verdict::Passed);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Run a gate in your own process
//!
//! One call starts what `witness gate serve` runs, without the HTTP server: the gate, the rails that
//! its directory configures, the wallet watch and the alerts. It needs `issuer` and `x402`.
//!
//! ```no_run
//! use cedulon_witness::issuer::{Folder, GateOptions, RunningGate};
//!
//! let rpc_url = std::env::var("WITNESS_RPC_URL").ok();
//! let options = GateOptions { rpc_url, ..GateOptions::default() };
//! let running = RunningGate::start(&Folder::new("gate-data"), options)?;
//! let status = running.gate.get_status().wait()?; // In async code, use `.await`.
//! println!("{:?}", status.warnings());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! You can also assemble a gate yourself, which then has no wallet watch and no alerts. This example
//! pays within the policy of a directory that `witness gate init --simulated-rail` made, and closes
//! the epoch. The gate anchors each checkpoint in the background, at the witness that the directory
//! names. Implement [`issuer::Rail`] to move real money.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use cedulon_witness::issuer::{Folder, Order, SimulatedRail};
//!
//! let folder = Folder::new("gate-data");
//! let (config, lock) = (folder.config()?, folder.lock()?);
//! let rail = folder.simulated_rail(&config, &lock)?.ok_or("the simulated rail is off")?;
//! let mut settings = folder.settings(&config)?;
//! settings.rails.push(Arc::new(rail));
//! let gate = folder.start(settings, &lock)?;
//!
//! let order = Order {
//!     idempotency_key: "order-1".into(), // The same key never pays twice.
//!     amount: 250.into(),
//!     currency: "USD".into(),
//!     payee: "example-shop".into(),
//!     ..Order::default()
//! };
//! let attempt = gate.spend(SimulatedRail::ID, order).wait()?;
//! let checkpoint = gate.close_epoch().wait()?;
//! println!("{:?} in epoch {}", attempt.state, checkpoint.claims().epoch);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod audit;
#[cfg(all(feature = "issuer", feature = "x402"))]
mod running_gate;
#[cfg(all(feature = "issuer", feature = "x402"))]
mod watch;
pub mod x402;

/// Registers files with a witness, and stores their proofs.
pub mod anchoring {
    pub use cedulon_verifier::anchoring::{AnchorError, Publish, SavedProof};
    #[cfg(feature = "client")]
    pub use cedulon_verifier::anchoring::{AnchorReport, FetchReport, ProofFolder};
}

/// Reads an issuer's books as a stream.
pub mod books {
    #[cfg(feature = "os")]
    pub use cedulon_books::list_files;
    pub use cedulon_books::{BooksEntry, BooksError, Reader};
}

/// The client of a witness.
pub mod client {
    pub use cedulon_client::{Anchored, Client, ClientError};
}

/// Hashes and keys.
pub mod format {
    #[cfg(feature = "os")]
    pub use cedulon_core::format::random_bytes;
    pub use cedulon_core::format::{
        AnyKey, Hash, KeyError, PublicKey, SecretKey, SignError, Signer,
    };
}

/// The spending gate, its client and its rails.
#[cfg(feature = "issuer")]
pub mod issuer {
    pub use cedulon_issuer::{
        Attempt, Config, Decision, Denial, Evidence, Folder, Gate, GateClient, GateClientError,
        GateDirectoryError, GateError, Order, Payment, PaymentStatus, Policy, Prepared, Rail,
        Reason, Reply, Request, Settings, SimulatedRail, State, Status, Units,
    };

    #[cfg(feature = "x402")]
    pub use crate::{
        running_gate::{GateOptions, RunningGate, StartError},
        watch::WatchError,
    };
}

/// The witness, for a program that runs one in its own process.
#[cfg(feature = "log")]
pub mod log {
    pub use cedulon_log::{
        Log, LogError, Options, Registration, RegistrationError, backup, fsck, restore, rotate_key,
    };
}

/// Replays a witness's log, and checks every entry.
#[cfg(feature = "client")]
pub mod monitor {
    pub use cedulon_client::monitor::{MonitorError, MonitorOptions, MonitorReport, monitor};
}

/// The objects that the Cedulon protocol signs.
pub mod objects {
    pub use cedulon_books::{Settlement, SignedExtract};
    pub use cedulon_core::objects::{
        Checkpoint, Countersignature, DecisionToken, Manifest, Object, ObjectError, Outcome,
        Signed, SpendReceipt,
    };
}

#[cfg(feature = "pkcs11")]
pub use cedulon_storage::pkcs11;

/// SCITT statements, their inclusion receipts, and proofs.
pub mod scitt {
    pub use cedulon_core::scitt::{
        Fork, History, ReceiptAnchor, ReceiptProof, ReceiptVerifier, Statement, StatementError,
        StatementType, TransparentStatement,
    };
}

/// The directory in which a machine records the latest state that it has seen.
#[cfg(feature = "os")]
pub mod state {
    pub use cedulon_storage::state::StateDirectory;
}

/// The objects in a file that can be anchored.
pub mod subject {
    #[cfg(feature = "os")]
    pub use cedulon_verifier::subject::read_all;
    pub use cedulon_verifier::subject::{Subject, SubjectError};
}

/// Verifies any proof offline.
pub mod verify {
    pub use cedulon_verifier::verify::{ProofKind, ProvenReceipt, Verified, VerifyError, verify};
}
