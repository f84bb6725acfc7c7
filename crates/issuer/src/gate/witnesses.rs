//! The gate's state for each witness. Decisions need a majority, so one of three may be
//! unreachable, lost or wrong.

use cedulon_core::format::PublicKey;

use super::status::WitnessStatus;

pub(super) struct WitnessSet(Vec<WitnessState>);

pub(super) struct WitnessState {
    key: PublicKey,
    /// The last epoch that is assumed to be anchored at this witness.
    pub anchored_epoch: u64,
    /// The latest time that the witness has signed.
    pub time_ms: u64,
    pub startup_check: StartupCheck,
    pub fork_evidence: bool,
    pub last_error: Option<String>,
    /// The number of the previous key's epochs at this witness, once it has retired that key.
    pub retired_key_epoch_count: Option<u64>,
}

/// The result of checking the books and the clock against a witness at startup.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StartupCheck {
    Pending,
    Failed,
    ClockMismatch,
    Confirmed,
}

impl WitnessSet {
    /// Assumes that each witness has the `anchored` epochs that the books record, until it
    /// responds.
    pub(super) fn new(keys: impl Iterator<Item = PublicKey>, anchored: u64) -> Self {
        let witness = |key| WitnessState {
            key,
            anchored_epoch: anchored,
            time_ms: 0,
            startup_check: StartupCheck::Pending,
            fork_evidence: false,
            last_error: None,
            retired_key_epoch_count: None,
        };
        Self(keys.map(witness).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the witness at `index` in the settings.
    pub(super) fn get_mut(&mut self, index: usize) -> &mut WitnessState {
        &mut self.0[index]
    }

    pub(super) fn anchored_epoch(&self, index: usize) -> u64 {
        self.0[index].anchored_epoch
    }

    /// Resets the state that applies to the key being retired.
    pub(super) fn start_handover(&mut self) {
        for witness in &mut self.0 {
            (
                witness.anchored_epoch,
                witness.fork_evidence,
                witness.retired_key_epoch_count,
            ) = (0, false, None);
        }
    }

    pub(super) fn has_handed_over(&self, index: usize) -> bool {
        self.0[index].retired_key_epoch_count.is_some()
    }

    /// Returns the largest `value` that a majority of the witnesses reach.
    pub(super) fn compute_majority_value(&self, value: impl Fn(&WitnessState) -> u64) -> u64 {
        let mut values = Vec::from_iter(self.0.iter().map(value));
        values.sort_unstable_by(|a, b| b.cmp(a));
        values
            .get(cedulon_core::majority::compute_majority(values.len()) - 1)
            .copied()
            .unwrap_or(0)
    }

    /// Returns whether the startup checks of a majority satisfy `predicate`.
    pub(super) fn has_majority(&self, predicate: impl Fn(StartupCheck) -> bool) -> bool {
        self.compute_majority_value(|witness| predicate(witness.startup_check).into()) == 1
    }

    pub(super) fn any(&self, predicate: impl Fn(&WitnessState) -> bool) -> bool {
        self.0.iter().any(predicate)
    }

    pub(super) fn last_error(&self) -> Option<String> {
        self.0.iter().find_map(|witness| witness.last_error.clone())
    }

    pub(super) fn status(&self) -> Vec<WitnessStatus> {
        let status = |witness: &WitnessState| WitnessStatus {
            key: witness.key,
            anchored_epoch: witness.anchored_epoch,
            last_error: witness.last_error.clone(),
        };
        self.0.iter().map(status).collect()
    }
}
