//! Renews a saved proof: adds a tree head that a quorum has cosigned under ML-DSA-44.

use std::path::{Path, PathBuf};

use cedulon_client::Client;
use cedulon_core::{
    scitt::{LogReceipt, MAX_PROOF_BYTES, ProofError, ReceiptProof, TransparentStatement},
    tlog::{EntryProof, QuorumError, TrustPolicy},
};
use cedulon_storage::disk;
use serde::Serialize;

use super::{CosignedFiles, Refutation, VerifyError};

/// A proof that [`PostQuantumVerifier`](super::PostQuantumVerifier) can verify.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RenewedProof {
    /// The `.tlog-proof` file beside the proof.
    pub file: PathBuf,
    /// The log's origin, which the verifier will pin.
    pub origin: String,
    /// The time at which the quorum was complete.
    pub cosigned_ms: u64,
}

/// Renews the Transparent Statement or receipt proof at `path` from the witness of `client`, and
/// returns the cosignature file. If the proof was already renewed under `policy`, no request is
/// made.
///
/// # Errors
///
/// Returns a [`VerifyError`] if the proof is invalid, a request or file operation fails, or the
/// tree head has no ML-DSA-44 quorum.
pub fn renew_proof(
    path: &Path,
    client: &Client,
    policy: &TrustPolicy,
) -> Result<RenewedProof, VerifyError> {
    let mut bytes = disk::read(path, MAX_PROOF_BYTES)?;
    if ReceiptProof::has_format_prefix(&bytes) {
        bytes = ReceiptProof::parse(&bytes)
            .map_err(Refutation::ReceiptProof)?
            .anchor;
    }
    let transparent = TransparentStatement::parse(&bytes).map_err(Refutation::NotAProof)?;
    let (id, files) = (transparent.id(), CosignedFiles::for_proof(path)?);
    let check = |proof: &EntryProof| {
        if !proof.includes(&id) {
            return Err(Refutation::NotInCosignedTree);
        }
        let quorum = policy
            .check_ml_dsa(&proof.head)
            .map_err(Refutation::Quorum)?;
        (policy.check_for_witness(client.key(), &proof.head, 0)).map_err(Refutation::Quorum)?;
        let cosigned_ms = quorum.last().map_or(0, |last| last.time_ms);
        Ok((proof.head.origin().to_owned(), cosigned_ms))
    };
    let build_result = |file, (origin, cosigned_ms)| RenewedProof {
        file,
        origin,
        cosigned_ms,
    };
    if let Ok((file, checked)) = files.find_first_valid(|proof| Ok(check(proof)?)) {
        return Ok(build_result(file, checked));
    }
    // The receipt only supplies the index, so one signed with a previous witness key is sufficient.
    let head = client.fetch_tree_head().map_err(Box::new)?;
    let index = transparent.receipts().into_iter().find_map(|receipt| {
        let receipt = LogReceipt::parse(receipt).ok()?;
        let ([_, index], _) = receipt.claimed_proof();
        (receipt.claimed_origin() == Some(head.origin())).then_some(index)
    });
    let index = index.ok_or(Refutation::Proof(ProofError::NoReceiptFromLog(
        head.origin().into(),
    )))?;
    let proof = client.fetch_entry_proof(index).map_err(Box::new)?;
    let checked = check(&proof).map_err(|cause| match cause {
        Refutation::Quorum(cause @ QuorumError::NoMlDsaQuorum { .. }) => {
            Refutation::NotCollected(cause)
        }
        other => other,
    })?;
    Ok(build_result(files.add(&proof)?, checked))
}
