use std::hash::Hash;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::{KnownSettlement, Settlements};

/// Statistics on how often payer, payee and amount fail to identify a unique settlement.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Census {
    /// The total number of settlements, including those of zero value.
    pub settlements: usize,
    /// Distinct payers.
    pub payers: usize,
    /// Distinct payees.
    pub payees: usize,
    /// Settlements whose payee or amount is unknown, which are excluded from the duplicate counts.
    pub incomplete: usize,
    /// Settlements with a duplicate ("twin") anywhere in the period: another settlement with the
    /// same network, asset, payer, payee and amount.
    pub twin_in_period: DuplicateCount,
    /// Settlements with a duplicate in the same block, or at the same time if the block is unknown.
    pub twin_in_block: DuplicateCount,
    /// The largest settlement count of any payer.
    pub busiest_payer: usize,
    /// The median settlement count per payer; the lower value if there are two.
    pub median_payer: usize,
    /// The earliest known timestamp.
    pub first_ms: Option<u64>,
    /// The latest known timestamp.
    pub last_ms: Option<u64>,
}

/// Statistics on the settlements that have a duplicate.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DuplicateCount {
    /// The number of such settlements.
    pub settlements: usize,
    /// Their fraction of all settlements, from 0 to 1.
    pub share: f64,
    /// The number of distinct payers.
    pub payers: usize,
    /// The number of groups of duplicates.
    pub groups: usize,
    /// The size of the largest group.
    pub largest_group: usize,
}

impl Settlements {
    /// Returns the census of these settlements.
    pub fn compute_census(&self) -> Census {
        let mut by_payer = HashMap::default();
        for settlement in &self.0 {
            *by_payer.entry(&settlement.payer).or_insert(0) += 1;
        }
        let mut payer_counts: Vec<usize> = by_payer.into_values().collect();
        payer_counts.sort_unstable();
        let payees: HashSet<_> = self
            .0
            .iter()
            .filter_map(|settlement| settlement.payee.as_ref())
            .collect();
        let times = self
            .0
            .iter()
            .filter_map(|settlement| settlement.timestamp_ms);
        Census {
            settlements: self.0.len(),
            payers: payer_counts.len(),
            payees: payees.len(),
            incomplete: self
                .0
                .iter()
                .filter(|settlement| !settlement.is_complete())
                .count(),
            twin_in_period: self.count_duplicates(|_| Some(())),
            twin_in_block: self.count_duplicates(|settlement| {
                settlement
                    .block_number
                    .map(Ok)
                    .or(settlement.timestamp_ms.map(Err))
            }),
            busiest_payer: payer_counts.last().copied().unwrap_or(0),
            median_payer: (payer_counts
                .get(payer_counts.len().saturating_sub(1) / 2)
                .copied())
            .unwrap_or(0),
            first_ms: times.clone().min(),
            last_ms: times.max(),
        }
    }

    fn count_duplicates<T: Hash + Eq>(
        &self,
        get_scope: impl Fn(&KnownSettlement) -> Option<T>,
    ) -> DuplicateCount {
        let mut groups: HashMap<_, usize> = HashMap::default();
        for settlement in self.0.iter().filter(|settlement| settlement.is_complete()) {
            if let Some(scope) = get_scope(settlement) {
                let group_key = (
                    &settlement.payer,
                    (
                        &settlement.network,
                        &settlement.asset,
                        &settlement.payee,
                        &settlement.amount,
                        scope,
                    ),
                );
                *groups.entry(group_key).or_insert(0) += 1;
            }
        }
        groups.retain(|_, size| *size > 1);
        let settlements = groups.values().sum();
        DuplicateCount {
            settlements,
            share: settlements as f64 / self.0.len().max(1) as f64,
            payers: groups
                .keys()
                .map(|(payer, _)| payer)
                .collect::<HashSet<_>>()
                .len(),
            groups: groups.len(),
            largest_group: groups.values().copied().max().unwrap_or(0),
        }
    }
}

impl KnownSettlement {
    fn is_complete(&self) -> bool {
        self.payee.is_some() && self.amount.is_some()
    }
}
