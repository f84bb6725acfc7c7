//! Receipt proofs, made from the books and the saved anchors on a worker thread.

use std::{io::ErrorKind, path::Path};

use cedulon_core::{
    clock::display_ms,
    scitt::{MAX_PROOF_BYTES, ReceiptProof, Statement},
};
use cedulon_storage::disk;
use serde::{Deserialize, Serialize};

use super::error::{Conflict, GateError};
use crate::books::{EpochReceipts, GateBooksError};

/// The proof that an attempt's receipt is in the anchored books, or when there will be one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProofState {
    /// The epoch is anchored.
    Ready(ReceiptProof),
    /// The epoch is not anchored yet.
    Due(ProofDue),
}

/// The time at which to request a receipt proof again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProofDue {
    /// The epoch's closing time. A reachable witness anchors it within seconds.
    pub due_ms: u64,
    /// A human-readable description of what the proof is waiting for.
    pub detail: String,
}

/// The location of an attempt's receipt in the books.
pub(super) enum ReceiptLocation {
    /// In the epoch that is open until this time, or in a later one if the attempt is still open.
    OpenEpoch(u64),
    ClosedEpoch {
        receipt: Vec<u8>,
        offset: u64,
        epoch: Box<EpochReceipts>,
        is_anchored: bool,
    },
}

impl ReceiptLocation {
    /// Returns the proof under the epoch's anchor in `anchors_directory`.
    pub(super) fn build_proof(self, anchors_directory: &Path) -> Result<ProofState, GateError> {
        let due = |due_ms, detail| Ok(ProofState::Due(ProofDue { due_ms, detail }));
        let (receipt, offset, epoch, is_anchored) = match self {
            Self::ClosedEpoch {
                receipt,
                offset,
                epoch,
                is_anchored,
            } => (receipt, offset, epoch, is_anchored),
            Self::OpenEpoch(due_ms) => {
                let time = display_ms(due_ms);
                return due(
                    due_ms,
                    format!(
                        "the proof comes once the attempt has ended and its epoch is anchored; the open epoch closes at {time}"
                    ),
                );
            }
        };
        let path = super::proof_files::get_proof_path(anchors_directory, epoch.checkpoint.hash());
        let anchor = match disk::read(&path, MAX_PROOF_BYTES) {
            Err(error) if error.cause.kind() == ErrorKind::NotFound && is_anchored => {
                return Err(Conflict::AnchorLost(epoch.checkpoint.hash()).into());
            }
            Err(error) if error.cause.kind() == ErrorKind::NotFound => {
                let claims = epoch.checkpoint.claims();
                let number = claims.epoch;
                return due(
                    claims.end_ms,
                    format!(
                        "epoch {number} is closed, and the proof comes as soon as a witness has anchored it"
                    ),
                );
            }
            result => result.map_err(GateBooksError::from)?,
        };
        let root = Statement::parse(&anchor)
            .ok()
            .and_then(|anchor| anchor.receipts_root());
        let path = epoch.compute_path(
            offset,
            root.ok_or(Conflict::NoReceiptsRoot)?,
            anchors_directory,
        )?;
        Ok(ProofState::Ready(ReceiptProof {
            receipt,
            path,
            anchor,
        }))
    }
}
