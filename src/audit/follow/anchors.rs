//! Monitors the witnesses for forks, revocations and stalled anchoring.

use cedulon_client::{Client, ClientError};
use cedulon_core::{
    clock::display_ms,
    format::PublicKey,
    objects::{Checkpoint, Signed},
    scitt::{EpochClaim, EpochSelection, Fork, ForkKind, History},
};
use cedulon_verifier::audit::{
    code::Code,
    findings::format_epoch_id,
    histories::find_witnessed_epoch,
    key_events::{describe_unpinned_successor, is_retired},
    saved::SavedFolder,
    terms::Terms,
    witness::DAY_MS,
};

use super::{alerts::AccountProblem, books::BooksCursor};

/// How long a gate may take to anchor an epoch that it has closed.
const ANCHORING_TIMEOUT_MS: u64 = 30_000;

/// Fetches each issuer key's history from one witness, limited to the epochs of the `unanchored`
/// checkpoints.
pub(super) fn fetch_histories(
    client: &Client,
    terms: &Terms,
    unanchored: &[(PublicKey, Signed<Checkpoint>)],
) -> Result<Vec<History>, ClientError> {
    let fetch_history = |key: PublicKey| {
        let key_epochs = || {
            unanchored
                .iter()
                .filter(|(signer, _)| *signer == key)
                .map(|(_, signed)| signed.claims().epoch)
        };
        let epochs = key_epochs()
            .min()
            .zip(key_epochs().max())
            .map(|(first, last)| first..=last);
        client.fetch_selected_history(
            &key,
            &EpochSelection {
                epochs,
                time_ms: None,
            },
        )
    };
    terms
        .issuer_keys
        .iter()
        .filter_map(|pin| pin.key())
        .map(fetch_history)
        .collect()
}

/// Returns the problems that `histories`, from all witnesses that responded, show. Saves each
/// fork's proof in `saved`.
pub(super) fn find_problems(
    histories: &[History],
    unanchored: &[(PublicKey, Signed<Checkpoint>)],
    (terms, now_ms): (&Terms, u64),
    cursor: &mut BooksCursor,
    saved: &SavedFolder,
) -> Vec<AccountProblem> {
    let evidence = histories.iter().flat_map(|history| &history.evidence);
    let (mut forks, mut problems): (Vec<_>, _) = (
        evidence.map(|evidence| evidence.fork.clone()).collect(),
        Vec::new(),
    );
    let mut oldest_unanchored = None;
    for (key, signed) in unanchored {
        let key_histories = || histories.iter().filter(|history| history.issuer == *key);
        let new_forks: Vec<_> = key_histories()
            .filter_map(|history| find_fork(history, signed))
            .collect();
        let vote_count = key_histories()
            .filter(|history| find_witnessed_epoch(history, signed).is_some())
            .count();
        if new_forks.is_empty()
            && vote_count
                >= cedulon_core::majority::compute_majority(terms.list_witness_keys().len())
        {
            cursor.set_anchored(signed);
        } else if new_forks.is_empty() {
            oldest_unanchored.get_or_insert(signed);
        }
        forks.extend(new_forks);
    }

    for fork in forks {
        let path = saved.fork_path(&fork);
        let proof = match path
            .exists()
            .then_some(())
            .map_or_else(|| saved.save_fork(&fork), Ok)
        {
            Ok(()) => format!("`witness verify {}` checks the proof", path.display()),
            Err(error) => format!("failed to save the proof: {error}"),
        };
        let detail = format!(
            "the key signed both {} and {}; {proof}",
            fork.held().hash,
            fork.offered().hash
        );
        problems.push(AccountProblem::new(
            Code::from_fork_kind(fork.kind()),
            format_epoch_id(fork.offered().epoch),
            detail,
        ));
    }
    for history in histories
        .iter()
        .filter(|history| !is_retired(history, terms))
    {
        let successor = describe_unpinned_successor(history, terms)
            .map(|description| format!(", and {description}"));
        let detail = |ms| {
            format!(
                "it was revoked at {}{}",
                display_ms(ms),
                successor.unwrap_or_default()
            )
        };
        problems.extend(
            history
                .revoked_ms
                .map(|ms| AccountProblem::new(Code::KeyRevoked, history.issuer, detail(ms))),
        );
    }
    if let Some(checkpoint) = oldest_unanchored.map(Signed::claims)
        && now_ms
            > checkpoint.end_ms.saturating_add(
                terms
                    .max_delay_ms
                    .unwrap_or(DAY_MS)
                    .min(ANCHORING_TIMEOUT_MS),
            )
    {
        let detail = format!(
            "it ended at {}, and is not witnessed",
            display_ms(checkpoint.end_ms)
        );
        problems.push(AccountProblem::new(
            Code::CheckpointNotAnchored,
            format_epoch_id(checkpoint.epoch),
            detail,
        ));
    }
    // After a day, the allowed delay of an epoch that is still open starts to run.
    if now_ms
        > cursor
            .closed_ms
            .saturating_add(DAY_MS + ANCHORING_TIMEOUT_MS)
    {
        let detail = format!(
            "the gate has shown no closed epoch since {}",
            display_ms(cursor.closed_ms)
        );
        problems.push(AccountProblem::new(Code::PeriodNotCovered, "books", detail));
    }
    problems
}

/// Returns a fork proof if `signed` contradicts `history`.
fn find_fork(history: &History, signed: &Signed<Checkpoint>) -> Option<Fork> {
    let (offered, stream) = (EpochClaim::from_checkpoint(signed).ok()?, history.stream?);
    let nearest = history.find_epoch(offered.epoch.clamp(stream.first, stream.last));
    let mut candidates = history.epochs.first().into_iter().chain(nearest);
    let conflicting =
        candidates.find(|witnessed| ForkKind::detect(&witnessed.claim, &offered).is_some())?;
    Fork::prove(history.issuer, &conflicting.statement, signed.bytes()).ok()
}
