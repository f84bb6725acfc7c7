//! Selects a witness's response for each issuer key, independently of input order.

use std::cmp::Reverse;

use cedulon_core::{
    format::PublicKey,
    objects::{Checkpoint, Signed},
    scitt::{EpochClaim, EpochSelection, History, HistoryError, WitnessedEpoch},
};
use foldhash::HashMap;

/// The valid responses of one witness, by issuer key and newest first.
#[derive(Default)]
pub(super) struct Histories<'a>(HashMap<PublicKey, Vec<&'a History>>);

impl<'a> Histories<'a> {
    /// Indexes the `responses` that one of the witness's `keys` signed, and that cover the
    /// `requested` selection for their issuer key.
    pub(super) fn new(
        keys: &[PublicKey],
        responses: &'a [Result<History, HistoryError>],
        requested: &[(PublicKey, EpochSelection)],
    ) -> Self {
        let selections: HashMap<_, _> = requested
            .iter()
            .map(|(key, selection)| (*key, selection))
            .collect();
        let is_usable = |history: &&History| {
            keys.contains(&history.witness)
                && (selections.get(&history.issuer))
                    .is_some_and(|selection| selection.is_covered_by(history))
        };
        let mut valid: Vec<_> = responses.iter().flatten().filter(is_usable).collect();
        valid.sort_by_key(|history| Reverse((history.tree_size, history.time_ms, &history.pages)));
        let mut by_issuer = HashMap::<_, Vec<_>>::default();
        for history in valid {
            by_issuer.entry(history.issuer).or_default().push(history);
        }
        Self(by_issuer)
    }

    pub(super) fn newest(&self, issuer: PublicKey) -> Option<&'a History> {
        self.iter_for_issuer(issuer).next()
    }

    /// Returns the older responses about `issuer` that the newest does not extend. A log is
    /// append-only, so each proves misbehaviour by the witness.
    pub(super) fn find_contradicting(&self, issuer: PublicKey) -> Vec<&'a History> {
        let mut histories = self.iter_for_issuer(issuer);
        let newest = histories.next();
        let contradicts = |older: &&History| newest.is_some_and(|newest| !newest.extends(older));
        histories.filter(contradicts).collect()
    }

    fn iter_for_issuer(&self, issuer: PublicKey) -> impl Iterator<Item = &'a History> {
        self.0.get(&issuer).into_iter().flatten().copied()
    }
}

/// Returns the witnessed epoch that matches `signed` in hash, window and link.
pub fn find_witnessed_epoch<'a>(
    history: &'a History,
    signed: &Signed<Checkpoint>,
) -> Option<&'a WitnessedEpoch> {
    let claim = EpochClaim::from_checkpoint(signed).ok()?;
    (history.find_epoch(claim.epoch)).filter(|witnessed| witnessed.claim == claim)
}
