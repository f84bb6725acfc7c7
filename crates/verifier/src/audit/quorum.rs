//! Checks that a history is recent, and describes the log that the cosigners signed.

use cedulon_core::{
    scitt::History,
    tlog::{ConsistencyProof, QuorumError, TrustPolicy, VerifiedCosignature},
};

/// A witness renews its cosignatures each minute; the remainder is tolerance for clock skew.
const MAX_AGE_MS: u64 = 10 * 60 * 1000;

#[derive(Debug, thiserror::Error)]
pub(super) enum CosignatureError {
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    #[error("no tree head from when it was fetched shows that it is recent")]
    NoRecentHead,
    #[error("it describes {size} entries, and the log already had {cosigned}")]
    Stale { size: u64, cosigned: u64 },
    #[error("no tree head is shown to extend the {0} entries that it describes")]
    NotExtended(u64),
}

/// Returns the cosignatures over the last page's tree, if `history` is recent and every page's tree
/// has a quorum.
pub(super) fn verify_quorum(
    history: &History,
    policy: &TrustPolicy,
    proofs: &[ConsistencyProof],
) -> Result<Vec<VerifiedCosignature>, CosignatureError> {
    let trees = history.trees();
    let mut proofs: Vec<_> = proofs.iter().collect();
    proofs.sort_by_cached_key(|proof| (proof.head.size(), proof.to_string()));

    // A history of an old tree is valid for that tree, but hides all later entries. So its tree
    // must be at least as large as a head that the cosigners signed shortly before the request.
    if !history.known_recent {
        let request_time_ms = history.asked_ms.unwrap_or(history.time_ms);
        let since_ms = request_time_ms.saturating_sub(MAX_AGE_MS);
        let size = trees.first().map_or(0, |(size, _)| *size);
        let heads = proofs.iter().filter(|proof| proof.old_size == 0);
        let checks = heads.map(|ConsistencyProof { head, .. }| {
            policy.check_for_witness(&history.witness, head, since_ms)?;
            let cosigned = head.size();
            (cosigned <= size)
                .then_some(())
                .ok_or(CosignatureError::Stale { size, cosigned })
        });
        checks
            .reduce(Result::or)
            .ok_or(CosignatureError::NoRecentHead)??;
    }

    let mut cosigned = Vec::new();
    for (size, root) in trees {
        let extends =
            |proof: &&&ConsistencyProof| size > 0 && proof.old_size == size && proof.extends(root);
        let checks = (proofs.iter().filter(extends))
            .map(|proof| policy.check_for_witness(&history.witness, &proof.head, 0));
        cosigned = checks
            .reduce(Result::or)
            .ok_or(CosignatureError::NotExtended(size))??;
    }
    Ok(cosigned)
}
