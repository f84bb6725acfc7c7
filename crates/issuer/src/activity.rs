//! Recent spending, aggregated as receipts are signed so that queries need no journal reads.

use std::collections::{BTreeMap, VecDeque};

use minicbor::{Decode, Encode};

use super::units::Units;

const DAY_MS: u64 = 86_400_000;
const RECENT_ATTEMPTS: usize = 50;
/// Some sellers have a new payee for each payment.
const MAX_PAYEES_PER_DAY: usize = 500;

/// The amounts settled in one currency on one UTC day.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct DaySpend {
    /// Totals by agent.
    #[n(0)]
    pub agents: BTreeMap<String, Units>,
    /// Totals by payee. Payees after the day's first 500 are summed under the empty name.
    #[n(1)]
    pub payees: BTreeMap<String, Units>,
}

impl DaySpend {
    /// The retention period, in days.
    pub const DAYS: u64 = 30;
}

#[derive(Default, Encode, Decode)]
pub(crate) struct Activity {
    /// Totals by currency, then by days since 1970. Agents are keyed by id.
    #[n(0)]
    pub days: BTreeMap<String, BTreeMap<u64, DaySpend>>,
    /// The settled and aborted attempt counts, by agent id.
    #[n(1)]
    pub outcomes: BTreeMap<String, [u64; 2]>,
    /// The journal offsets of the first and last record of each recently ended attempt, newest
    /// last.
    #[n(2)]
    pub recent: VecDeque<(u64, u64)>,
}

impl Activity {
    pub(crate) fn to_day_number(ms: u64) -> u64 {
        ms / DAY_MS
    }

    pub(crate) fn add_attempt(&mut self, agent: &str, settled: bool, offsets: (u64, u64)) {
        update_entry(&mut self.outcomes, agent, |counts| {
            counts[usize::from(!settled)] += 1
        });
        if self.recent.len() == RECENT_ATTEMPTS {
            self.recent.pop_front();
        }
        self.recent.push_back(offsets);
    }

    pub(crate) fn add_payment(
        &mut self,
        agent: &str,
        payee: &str,
        (amount, currency): (Units, &str),
        at_ms: u64,
    ) {
        let add = |sum: &mut Units| sum.0 = sum.0.saturating_add(amount.0);
        update_entry(&mut self.days, currency, |days| {
            let today = Self::to_day_number(at_ms);
            days.retain(|day, _| day + DaySpend::DAYS > today);
            let day = days.entry(today).or_default();
            let has_capacity =
                day.payees.len() < MAX_PAYEES_PER_DAY || day.payees.contains_key(payee);
            update_entry(&mut day.agents, agent, add);
            update_entry(&mut day.payees, if has_capacity { payee } else { "" }, add);
        });
    }
}

/// Applies `update` to `map.entry(key).or_default()`, without cloning an existing `key`.
fn update_entry<T: Default>(map: &mut BTreeMap<String, T>, key: &str, update: impl FnOnce(&mut T)) {
    match map.get_mut(key) {
        Some(value) => update(value),
        None => update(map.entry(key.into()).or_default()),
    }
}
