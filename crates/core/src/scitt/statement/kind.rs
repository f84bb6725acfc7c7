use std::fmt;

use serde::{Serialize, Serializer};

use super::{EpochClaim, HashEnvelope, KeyEvent, ReceiptAnchor};

/// The content types that a witness interprets.
pub mod content_type {
    use crate::objects::{Checkpoint, Claims};

    /// The hash, epoch, window and link of a checkpoint.
    pub const CHECKPOINT_ANCHOR: &str = "application/cedulon-checkpoint-anchor+cbor";
    /// The hash and non-sensitive claims of a Spend Receipt.
    pub const RECEIPT_ANCHOR: &str = "application/cedulon-receipt-anchor+cbor";
    /// A checkpoint's complete COSE bytes, including its totals.
    pub const WHOLE_CHECKPOINT: &str = Checkpoint::CONTENT_TYPE;
    /// A succession from one key to another.
    pub const SUCCESSION: &str = "application/cedulon-key-succession+cbor";
    /// A key revokes itself.
    pub const REVOCATION: &str = "application/cedulon-key-revocation+cbor";
    /// The registration policy. Only the witness writes it.
    pub const POLICY: &str = "application/cedulon-witness-policy+json";
    /// Two statements that contradict each other. Only the witness writes it.
    pub const EVIDENCE: &str = "application/cedulon-witness-evidence+cbor";
    /// The certificates from the next entry's unprotected header. Effective only if the witness
    /// signed it.
    pub const CERTIFICATES: &str = "application/cedulon-witness-certificates+cbor";
    /// A page of an issuer's history, which is never logged.
    pub const HISTORY: &str = "application/cedulon-witness-history+cbor";
}

/// The type of a statement, with its parsed content.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    /// A checkpoint anchor.
    CheckpointAnchor(EpochClaim),
    /// A whole checkpoint, which verifies under the statement's issuer too.
    WholeCheckpoint(EpochClaim),
    /// A receipt anchor.
    ReceiptAnchor(Box<ReceiptAnchor>),
    /// The digest of arbitrary content.
    HashEnvelope(HashEnvelope),
    /// A succession or a revocation.
    KeyEvent(KeyEvent),
    /// A registration policy.
    Policy,
    /// Evidence of a fork.
    Evidence,
    /// A page of history.
    History,
    /// Content that the witness does not interpret, with its content type.
    Other(String),
}

impl Kind {
    /// Returns the human-readable name.
    pub fn name(&self) -> &'static str {
        self.to_type().name()
    }

    /// Returns the type without the content.
    pub fn to_type(&self) -> StatementType {
        match self {
            Self::CheckpointAnchor(_) => StatementType::CheckpointAnchor,
            Self::WholeCheckpoint(_) => StatementType::WholeCheckpoint,
            Self::ReceiptAnchor(_) => StatementType::ReceiptAnchor,
            Self::HashEnvelope(_) => StatementType::HashEnvelope,
            Self::KeyEvent(KeyEvent::Succession { .. }) => StatementType::Succession,
            Self::KeyEvent(KeyEvent::Revocation) => StatementType::Revocation,
            Self::Policy => StatementType::Policy,
            Self::Evidence => StatementType::Evidence,
            Self::History => StatementType::History,
            Self::Other(_) => StatementType::Other,
        }
    }
}

/// A [`Kind`] without its content. It is displayed and serialized as its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StatementType {
    /// A checkpoint anchor.
    CheckpointAnchor,
    /// A whole checkpoint.
    WholeCheckpoint,
    /// A receipt anchor.
    ReceiptAnchor,
    /// The digest of arbitrary content.
    HashEnvelope,
    /// A succession from one key to another.
    Succession,
    /// A revocation of a key.
    Revocation,
    /// A registration policy.
    Policy,
    /// Evidence of a fork.
    Evidence,
    /// A page of history.
    History,
    /// Content that the witness does not interpret.
    Other,
}

impl StatementType {
    fn name(self) -> &'static str {
        match self {
            Self::CheckpointAnchor => "checkpoint anchor",
            Self::WholeCheckpoint => "whole checkpoint",
            Self::ReceiptAnchor => "receipt anchor",
            Self::HashEnvelope => "hash envelope",
            Self::Succession => "succession",
            Self::Revocation => "revocation",
            Self::Policy => "policy",
            Self::Evidence => "evidence",
            Self::History => "history",
            Self::Other => "statement",
        }
    }
}

impl fmt::Display for StatementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for StatementType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
