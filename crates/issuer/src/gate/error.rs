use std::{error::Error, io, sync::Arc};

use cedulon_core::{clock::display_duration, objects::ObjectError};

use super::stored_position::GateStateError;
use crate::{
    agents::AgentError,
    books::{BooksExportError, GateBooksError},
    denial::Denial,
};

/// An error from a gate operation.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GateError {
    /// The request is denied, and nothing has changed.
    #[error(transparent)]
    Denied(#[from] Denial),
    /// No attempt has that nonce or key.
    #[error("the gate has no such attempt")]
    UnknownAttempt,
    /// No approval request has that id.
    #[error("the gate has no such request for approval; it may have expired, or have been used")]
    UnknownApproval,
    /// A change to the agents is rejected.
    #[error(transparent)]
    Agent(#[from] AgentError),
    /// A rail rejects the new policy, so the previous one stays in force.
    #[error(transparent)]
    Policy(Box<dyn Error + Send + Sync>),
    /// The request conflicts with the state of the attempt or the payee.
    #[error(transparent)]
    Conflict(#[from] Conflict),
    /// The gate's queue, or this agent's share of it, is full, and nothing has changed.
    #[error("the gate is busy; try again")]
    Busy,
    /// The state directory has no record of these books, and the witness has not yet confirmed that
    /// they are the latest. Nothing has changed.
    #[error(
        "this machine has not run these books before, so the gate signs nothing until its witness \
         confirms that they are the latest; try again when the witness is up"
    )]
    Unconfirmed,
    /// The gate is draining its payments before shutdown, and nothing has changed.
    #[error("the gate is stopping; try again after it restarts")]
    Stopping,
    /// The gate has stopped. A spend may have been paid: retry with its idempotency key after a
    /// restart.
    #[error("the gate has stopped: {0}")]
    Stopped(#[source] Arc<StopReason>),
    /// The signer failed, and nothing has changed.
    #[error(transparent)]
    Sign(#[from] ObjectError),
    /// The period cannot be exported.
    #[error(transparent)]
    Export(#[from] BooksExportError),
    /// The books cannot be read.
    #[error(transparent)]
    Books(#[from] GateBooksError),
    /// The gate cannot use its state directory, so it does not start.
    #[error(transparent)]
    StateFile(#[from] GateStateError),
}

/// A conflict between a request and the gate's state.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Conflict {
    /// The attempt's outcome differs from the reported one.
    #[error("the attempt already has a receipt with a different outcome")]
    OtherOutcome,
    /// An adapter reports a payment for which it has no redeemed token.
    #[error("the attempt's token has not been redeemed")]
    NotRedeemed,
    /// An in-process rail owns the attempt. The text states what that rail is waiting for.
    #[error("only the attempt's rail can end it, and it cannot yet: {0}")]
    AwaitsRail(String),
    /// The epoch is anchored, and its anchor file is missing.
    #[error(
        "the gate has lost this epoch's anchor; `witness fetch {0} --issuer-key gate-data/issuer.pub --out gate-data/anchors` restores it"
    )]
    AnchorLost(cedulon_core::format::Hash),
    /// The payee needs no approval.
    #[error(
        "approval would change nothing: the policy lists this payee, or its new_payees is not \"ask\""
    )]
    NeedsNoApproval,
    /// The last key rotation has not reached every witness.
    #[error(
        "the last key rotation has not reached every witness yet; `witness gate status` shows the cause"
    )]
    RotationInProgress,
    /// The new key has signed these books before.
    #[error("the new key has signed these books before; use one that has never been used")]
    KeyUsed,
    /// A proof was requested from a gate that saves no anchors.
    #[error("the gate has no witness, or no directory for its anchors, so it has no proofs")]
    NoWitness,
    /// A proof was requested for an epoch whose anchor does not commit to its receipts.
    #[error("the receipt's epoch was anchored without a receipts root, so it has no proofs")]
    NoReceiptsRoot,
}

/// The reason why a gate has stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StopReason {
    /// The [`Gate`](super::Gate) was dropped.
    #[error("the gate was shut down")]
    ShutDown,
    /// The sequencer thread panicked.
    #[error("the sequencer panicked")]
    Panicked,
    /// A write or a sync of the books failed.
    #[error("the books cannot be written: {0}")]
    Books(#[from] GateBooksError),
    /// A write to the state directory failed.
    #[error(transparent)]
    StateFile(#[from] GateStateError),
    /// The operating system failed to spawn a thread.
    #[error("failed to spawn a thread: {0}")]
    Thread(#[from] io::Error),
    /// The witness has this epoch, signed by the gate's key, and the books do not.
    #[error(
        "the witness has an epoch {0} under this key that these books do not, so they are an old \
         copy or a second one; restore the latest books, or start a new gate with a new key"
    )]
    BehindWitness(u64),
    /// At startup, the clock was this many milliseconds ahead of the witness's.
    #[error(
        "the clock is {} ahead of the witness's; set whichever is wrong, and start again",
        display_duration(*.0)
    )]
    ClockAhead(u64),
}

impl From<StopReason> for GateError {
    fn from(reason: StopReason) -> Self {
        Self::Stopped(Arc::new(reason))
    }
}
