//! The implementation shared by the Python and JavaScript packages.
//!
//! A call consists of a name, options as JSON, and the files that the options reference by index.
//! Its result is JSON or a [`Failure`]. This crate parses the options and the library implements
//! the rules, so each package contains only types and language-specific I/O.

mod anchor;
mod audit;
mod failure;
mod input;
mod objects;
mod parts;
mod proofs;
mod x402;

use cedulon_client::Client;
use cedulon_core::format::PublicKey;

pub use self::{
    failure::{Code, Failure},
    input::Input,
};

/// Runs an offline call and returns its result as JSON. Every browser downloads the code of these
/// calls, so it must stay small.
///
/// # Errors
///
/// Returns a [`Failure`] if `name` is unknown, `input` is invalid, or verification fails.
pub fn call(name: &str, input: &Input) -> Result<String, Failure> {
    match name {
        "verifyReceiptProof" => proofs::verify_receipt_proof(input),
        "verifyReceipt" => objects::verify_receipt(input),
        "verifyStatement" => parts::verify_statement(input),
        "verifyInclusion" => parts::verify_inclusion(input),
        "verifyConsistency" => parts::verify_consistency(input),
        "verifyHistory" => parts::verify_history(input),
        "newKey" => objects::new_key(input),
        "publicKey" => objects::derive_public_key(input),
        "signReceipt" => objects::sign_receipt(input),
        "signCheckpoint" => objects::sign_checkpoint(input),
        _ => Err(unknown_call_error(name)),
    }
}

/// Starts any call that [`call`] does not handle, and returns its result or the remaining task.
///
/// # Errors
///
/// Returns a [`Failure`] if `name` is unknown, `input` is invalid, or an offline check fails.
pub fn start(name: &str, input: Input) -> Result<CallState, Failure> {
    match name {
        "verify" => proofs::verify_any_proof(&input).map(CallState::Done),
        "verifyX402" => x402::verify(&input).map(CallState::Done),
        "anchor" => anchor::start(&input),
        "audit" => audit::start(input),
        #[cfg(feature = "files")]
        "auditFiles" => audit::files(&input).map(CallState::Done),
        _ => Err(unknown_call_error(name)),
    }
}

/// The state of a call after [`start`].
pub enum CallState {
    /// The JSON result of a call that needed no witness.
    Done(String),
    /// The remaining work needs a witness client.
    NeedsWitness {
        /// The witness's URL.
        url: String,
        /// The witness's pinned key.
        key: PublicKey,
        /// The remaining work.
        task: Box<dyn Task>,
    },
}

/// An operation against a witness, split into steps of a few requests each.
pub trait Task {
    /// Runs the next step. Returns the JSON result after the last step, and `None` before it.
    ///
    /// # Errors
    ///
    /// Returns a [`Failure`] if a request or a check fails. A step whose request failed has changed
    /// no state and may be retried.
    fn step(&mut self, client: &Client) -> Result<Option<String>, Failure>;
}

fn unknown_call_error(name: &str) -> Failure {
    Failure::new(Code::Internal, format_args!("unknown call {name}"))
}

fn to_json(result: &impl serde::Serialize) -> Result<String, Failure> {
    serde_json::to_string(result).map_err(|cause| Failure::new(Code::Internal, cause))
}
