//! This process's configured policy. Its rates are never logged. The rest is logged unless that
//! would undo another replica's change.

use cedulon_core::scitt::Policy;

use super::{error::LogError, options::Options, store::StoreReader};

pub(super) struct LocalPolicy {
    /// The source of the rates: the last configured policy, or else the one in force at startup, in
    /// which a previous release may have logged rates.
    pub rates: Policy,
    /// The policy that this process last logged or found in force, without its rates.
    last_applied: Option<Policy>,
    /// Whether a policy that the log has replaced may always be logged again.
    always_reverts: bool,
}

impl LocalPolicy {
    pub(crate) fn new(in_force: &Policy, options: &Options) -> Self {
        Self {
            rates: in_force.clone(),
            last_applied: None,
            always_reverts: options.database.is_none() || options.revert_policy,
        }
    }

    /// Records that `policy`, which has no rates, is in force at this process's request.
    pub(crate) fn mark_applied(&mut self, policy: Policy) {
        self.last_applied = Some(policy);
    }

    /// Returns whether `policy` may be logged even if the log has replaced it before. A replica
    /// that never applied `in_force` cannot intend to revert it: its policy file is stale.
    pub(crate) fn may_revert(&self, policy: &Policy, in_force: &Policy) -> bool {
        let in_force = in_force.without_rates();
        self.always_reverts || *policy == in_force || self.last_applied == Some(in_force)
    }
}

/// Returns the index of the latest entry before `log_size` that has `policy`, apart from rates.
pub(super) fn find_policy_entry(
    log: &dyn StoreReader,
    log_size: u64,
    policy: &Policy,
) -> Result<Option<u64>, LogError> {
    let mut end = log_size;
    while end > 0 {
        end = log.find_policy_index(end)?;
        if Policy::from_statement(&log.read_statement(end)?)?.without_rates() == *policy {
            return Ok(Some(end));
        }
    }
    Ok(None)
}
