//! Prevents an honest issuer from forking its chain by accident, as after a restore from backup.

use std::collections::BTreeMap;

use cedulon_client::{Client, ClientError};
use cedulon_core::scitt::{
    EpochClaim, EpochSelection, ForkKind, History, Statement, Stream,
    admission::{AdmissionDecision, evaluate_checkpoint, evaluate_receipts_root},
    wire::Problem,
};

use super::RejectedSubject;
use crate::subject::Subject;

/// Returns the first checkpoint that would become evidence against its own signer. `statements`
/// must start with the checkpoint anchors, in epoch order.
pub(super) fn find_conflicting_checkpoint(
    client: &Client,
    subjects: &[Subject],
    statements: &[Statement],
) -> Result<Option<RejectedSubject>, ClientError> {
    let claims = statements.iter().map_while(Statement::epoch_claim);
    let claims: Vec<_> = claims.copied().collect();
    let Some(first_statement) = statements.first().filter(|_| !claims.is_empty()) else {
        return Ok(None);
    };
    // Each claim is compared with the genesis, or with the nearest registered epoch.
    let epochs = Some(claims[0].epoch..=claims[claims.len() - 1].epoch);
    let selection = EpochSelection {
        epochs,
        time_ms: None,
    };
    let history = client.fetch_selected_history(first_statement.issuer(), &selection)?;
    let conflict =
        find_claim_conflict(&history, &claims).or_else(|| find_root_conflict(&history, statements));
    Ok(conflict.map(|(index, kind, held_epoch)| {
        let detail = format!(
            "this checkpoint of epoch {} contradicts the same key's epoch {held_epoch}, at the witness or in these files. Nothing was sent, since it would become evidence against this key. Restore the books that were anchored, or continue under a new key",
            claims[index].epoch
        );
        RejectedSubject {
            source: subjects[index].location.clone(),
            subject: claims[index].hash,
            problem: Problem::new(409, kind.title(), detail),
        }
    }))
}

/// Finds the first of `claims`, which are in epoch order, that conflicts with `history` or a
/// previous claim. Returns its index, the kind of fork, and the conflicting epoch.
fn find_claim_conflict(history: &History, claims: &[EpochClaim]) -> Option<(usize, ForkKind, u64)> {
    let mut known_claims: BTreeMap<_, _> = history
        .epochs
        .iter()
        .map(|epoch| (epoch.claim.epoch, epoch.claim))
        .collect();
    for (index, claim) in claims.iter().enumerate() {
        let stream = known_claims
            .keys()
            .next()
            .zip(known_claims.keys().next_back())
            .map(|(&first, &last)| Stream { first, last });
        // The witness's time is unknown, so pass `u64::MAX`: no checkpoint counts as too early.
        match evaluate_checkpoint(claim, u64::MAX, stream, |epoch| {
            known_claims.get(&epoch).copied().ok_or(())
        }) {
            Ok(AdmissionDecision::Forks {
                kind,
                logged_epoch: held_epoch,
            }) => return Some((index, kind, held_epoch)),
            Ok(AdmissionDecision::Extends) => _ = known_claims.insert(claim.epoch, *claim),
            _ => {}
        }
    }
    None
}

/// Finds the first of `anchors` whose epoch is registered with a different receipts root. Returns
/// the same tuple as `find_claim_conflict`.
fn find_root_conflict(history: &History, anchors: &[Statement]) -> Option<(usize, ForkKind, u64)> {
    anchors.iter().enumerate().find_map(|(index, anchor)| {
        let (root, epoch) = (anchor.receipts_root()?, anchor.epoch_claim()?.epoch);
        let registered = Statement::parse(&history.find_epoch(epoch)?.statement).ok()?;
        match evaluate_receipts_root(root, epoch, registered.receipts_root()) {
            AdmissionDecision::Forks {
                kind,
                logged_epoch: held_epoch,
            } => Some((index, kind, held_epoch)),
            _ => None,
        }
    })
}
