//! The results of a check.

use std::path::PathBuf;

use cedulon_core::{
    format::{Hash, PublicKey},
    scitt::{EpochClaim, Issuer, Statement},
    tlog::VerifiedCosignature,
};
use serde::Serialize;

/// The outcome of a check.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MonitorReport {
    /// The log's name.
    pub origin: String,
    /// The size of the tree head that was served.
    pub tree_size: u64,
    /// The root hash of that tree head.
    pub root: Hash,
    /// The key that signed the tree head, if the pinned key has been rotated.
    pub rotated_to: Option<PublicKey>,
    /// The number of entries replayed.
    pub replayed: u64,
    /// Whether the tree head is an older head of the same log, as from a cache. The log still
    /// serves the tiles of the newer head.
    pub stale: bool,
    /// The cosignatures that counted towards the quorum.
    pub cosigned: Vec<VerifiedCosignature>,
    /// The new entries that concern a watched issuer.
    pub alerts: Vec<IssuerAlert>,
    /// The number of entries that a history omits because they were added after its tree.
    pub after_histories: u64,
    /// Whether the last tree head that passed is persisted. If not, the next run cannot detect a
    /// rollback or a fork of it.
    pub remembers: bool,
    /// The first misbehaviour. The persisted state never advances past a misbehaviour.
    pub misbehaviour: Option<DetectedMisbehaviour>,
}

/// A misbehaviour, whose proof has been saved.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DetectedMisbehaviour {
    /// `fork`, `rollback`, `bad-entry`, `omission` or `bad-tiles`.
    pub kind: &'static str,
    /// A human-readable description.
    pub detail: String,
    /// The path of the proof.
    pub proof: PathBuf,
    /// Whether the proof is verifiable offline. Otherwise others must run a monitor to confirm it.
    pub self_contained: bool,
}

/// An entry that a watched issuer signed, or evidence against it.
#[derive(Debug, Clone, Serialize)]
pub struct IssuerAlert {
    /// The watched key, or enrolled name.
    pub key: Issuer,
    /// The entry's index.
    pub index: u64,
    /// The entry id.
    pub id: Hash,
    /// The kind of statement.
    pub kind: &'static str,
    /// The statement's `sub`.
    pub subject: String,
    /// The epoch claim, if the entry is a checkpoint.
    pub checkpoint: Option<EpochClaim>,
}

impl IssuerAlert {
    pub(super) fn from_statement(statement: &Statement, index: u64, key: Issuer) -> Self {
        Self {
            key,
            index,
            id: statement.id(),
            kind: statement.kind().name(),
            subject: statement.subject().into(),
            checkpoint: statement.epoch_claim().copied(),
        }
    }
}
