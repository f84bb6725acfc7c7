//! Selects the keys that get a precomputed table.
//!
//! Building a table is charged to a budget. Each verification credits the budget with half of what
//! its table saved, or 1% of its cost if it had no table. So for any keys that an unauthenticated
//! client chooses, the overhead is at most 1%, after the initial budget of about half a second.

use std::{
    hash::BuildHasher,
    sync::{Arc, OnceLock},
};

use curve25519_dalek::EdwardsPoint;
use foldhash::HashMap;

use super::comb::{Comb, Shape};

type Key = [u8; 32];

/// The configuration of one table size. Costs are in point additions; a verification without a
/// table costs about 200.
#[derive(Clone, Copy)]
pub(super) struct TierConfig {
    pub shape: Shape,
    pub capacity: usize,
    /// The number of valid signatures after which a key gets a table of this size.
    pub signatures_needed: u64,
    credit_per_use: u64,
}

/// Small tables of 10 kB for thousands of keys, and large ones of 1.3 MB for the most used keys.
pub(super) const TIERS: [TierConfig; 2] = [
    TierConfig {
        shape: Shape {
            teeth: 6,
            blocks: 2,
            columns: 21,
        },
        capacity: 8192,
        signatures_needed: 2,
        credit_per_use: 50,
    },
    TierConfig {
        shape: Shape {
            teeth: 11,
            blocks: 8,
            columns: 3,
        },
        capacity: 16,
        signatures_needed: 256,
        credit_per_use: 70,
    },
];
const CREDIT_WITHOUT_TABLE: u64 = 2;
/// The cost of building every table once.
const MAX_BUDGET: u64 = TIERS[0].build_cost() * TIERS[0].capacity as u64
    + TIERS[1].build_cost() * TIERS[1].capacity as u64;
/// The number of verifications before any table is built. Building the base point's table costs
/// this many.
pub(super) const CHECKS_BEFORE_TABLES: u64 = 256;
/// The maximum number of keys for which a tier counts signatures. Exceeding it resets all counts.
const MAX_CANDIDATES: usize = 50_000;
/// A table is evicted only if its idle time exceeds this multiple of the new key's signature
/// interval. This prevents thrashing when more keys than tables are used round-robin.
const EVICTION_RATIO: u64 = 32;

impl TierConfig {
    const fn build_cost(&self) -> u64 {
        self.shape.point_count() as u64 + 256
    }
}

/// A key's precomputed table, built lazily outside the cache's lock.
pub(super) struct Table {
    pub shape: Shape,
    comb: OnceLock<Option<Comb>>,
}

impl Table {
    pub(super) fn get_or_build_comb(
        &self,
        point: impl FnOnce() -> Option<EdwardsPoint>,
    ) -> Option<&Comb> {
        self.comb
            .get_or_init(|| Some(Comb::new(point()?, self.shape)))
            .as_ref()
    }
}

#[derive(Default)]
pub(super) struct Cache {
    tiers: [Tier; 2],
    /// A logical clock: the number of verifications so far.
    now: u64,
    /// How far the budget is below [`MAX_BUDGET`].
    spent: u64,
}

#[derive(Default)]
struct Tier {
    slots: Vec<Slot>,
    slot_index_by_key: HashMap<Key, usize>,
    /// The slot to consider for eviction next.
    eviction_cursor: usize,
    /// Maps a key's hash to the time of its first counted signature and its signature count.
    candidates: HashMap<u64, (u64, u64)>,
}

struct Slot {
    key: Key,
    table: Arc<Table>,
    last_used: u64,
}

impl Cache {
    /// Records a verification under `key`, and returns the key's largest table.
    pub(super) fn lookup_table(&mut self, key: &Key) -> Option<Arc<Table>> {
        self.now += 1;
        let mut tiers = self.tiers.iter_mut().zip(TIERS).rev();
        let cache_hit = tiers.find_map(|(tier, config)| {
            let slot = &mut tier.slots[*tier.slot_index_by_key.get(key)?];
            slot.last_used = self.now;
            Some((slot.table.clone(), config.credit_per_use))
        });
        let (table, credit) = cache_hit.unzip();
        self.spent = self
            .spent
            .saturating_sub(credit.unwrap_or(CREDIT_WITHOUT_TABLE));
        table
    }

    /// Counts a valid signature, verified `age` verifications ago, towards the key's next larger
    /// table.
    pub(super) fn record_valid_signature(&mut self, key: &Key, age: u64) {
        let contains_key = |tier: &Tier| tier.slot_index_by_key.contains_key(key);
        let next_tier_index = self
            .tiers
            .iter()
            .rposition(contains_key)
            .map_or(0, |tier| tier + 1);
        let (Some(tier), Some(config)) = (
            self.tiers.get_mut(next_tier_index),
            TIERS.get(next_tier_index),
        ) else {
            return;
        };
        let Some(interval) =
            tier.count_signature(key, self.now.saturating_sub(age), config.signatures_needed)
        else {
            return;
        };
        if self.now >= CHECKS_BEFORE_TABLES
            && self.spent + config.build_cost() <= MAX_BUDGET
            && tier.insert(key, config, self.now, interval)
        {
            self.spent += config.build_cost();
        }
    }
}

impl Tier {
    /// Counts a signature by `key`. When the count reaches `threshold`, resets it and returns the
    /// mean interval between signatures.
    fn count_signature(&mut self, key: &Key, time: u64, threshold: u64) -> Option<u64> {
        if self.candidates.len() >= MAX_CANDIDATES {
            self.candidates.clear();
        }
        let hash = self.slot_index_by_key.hasher().hash_one(key);
        let (first_time, count) = self.candidates.entry(hash).or_insert((time, 0));
        *count += 1;
        let interval =
            (*count >= threshold).then(|| time.saturating_sub(*first_time) / (threshold - 1))?;
        (*first_time, *count) = (time, 1);
        Some(interval.max(1))
    }

    /// Assigns `key` a free slot, or the slot at the eviction cursor if that is idle. Returns
    /// whether it did.
    fn insert(&mut self, key: &Key, config: &TierConfig, now: u64, interval: u64) -> bool {
        let slot = || Slot {
            key: *key,
            table: Arc::new(Table {
                shape: config.shape,
                comb: OnceLock::new(),
            }),
            last_used: now,
        };
        if self.slots.len() < config.capacity {
            self.slot_index_by_key.insert(*key, self.slots.len());
            self.slots.push(slot());
            return true;
        }
        self.eviction_cursor = (self.eviction_cursor + 1) % config.capacity;
        let victim = &mut self.slots[self.eviction_cursor];
        let is_idle = now - victim.last_used > EVICTION_RATIO * interval;
        if is_idle {
            self.slot_index_by_key.remove(&victim.key);
            self.slot_index_by_key.insert(*key, self.eviction_cursor);
            *victim = slot();
        }
        is_idle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the mean cost in point additions of one verification for each of `keys`, without
    /// building tables.
    fn simulate_mean_cost(cache: &mut Cache, keys: impl Iterator<Item = u64>) -> f64 {
        let (mut cost, mut check_count) = (0, 0);
        for number in keys {
            let key = std::array::from_fn(|index| number.to_le_bytes()[index % 8]);
            let table = cache.lookup_table(&key);
            let config = table
                .as_ref()
                .and_then(|table| TIERS.iter().find(|tier| tier.shape == table.shape));
            cost += 200 - config.map_or(0, |config| 2 * config.credit_per_use);
            if let Some((table, config)) = table.zip(config) {
                cost += table.comb.set(None).map_or(0, |()| config.build_cost());
            }
            cache.record_valid_signature(&key, 0);
            check_count += 1;
        }
        for (tier, config) in cache.tiers.iter().zip(TIERS) {
            assert!(
                tier.slots.len() <= config.capacity
                    && tier.slot_index_by_key.len() == tier.slots.len()
            );
            assert!(tier.candidates.len() <= MAX_CANDIDATES);
        }
        cost as f64 / f64::from(check_count)
    }

    #[test]
    fn thousands_of_round_robin_keys_get_tables() {
        for (key_count, max_cost) in [(8, 61.0), (5000, 130.0)] {
            let keys = (0..200_000).map(|index| index % key_count);
            let cost = simulate_mean_cost(&mut Cache::default(), keys);
            assert!(cost < max_cost, "{key_count}: {cost}");
        }
    }

    #[test]
    fn cache_does_not_thrash_with_more_keys_than_tables() {
        let keys = (0..200_000).map(|index| index % 20_000);
        let cost = simulate_mean_cost(&mut Cache::default(), keys);
        assert!(cost < 190.0, "{cost}");
    }

    #[test]
    fn adversarial_keys_add_at_most_one_percent_overhead() {
        // Each key signs just often enough to get a table, and is never used again.
        for uses in [3, 259] {
            let cache = &mut Cache::default();
            simulate_mean_cost(cache, (0..300_000).map(|index| index / uses));
            let cost = simulate_mean_cost(cache, (300_000..400_000).map(|index| index / uses));
            assert!(cost < 202.1, "{uses}: {cost}");
        }
    }

    #[test]
    fn frequently_used_key_gets_a_table_in_a_full_cache() {
        let cache = &mut Cache::default();
        simulate_mean_cost(cache, (0..40_000).map(|index| index % 9000));
        assert!(simulate_mean_cost(cache, std::iter::repeat_n(u64::MAX, 5000)) < 70.0);
    }

    #[test]
    fn tables_fit_in_the_documented_memory_limit() {
        let points = TIERS
            .iter()
            .map(|tier| tier.capacity * (tier.shape.point_count() + 3));
        let points = points.sum::<usize>() + super::super::BASE_SHAPE.point_count();
        assert!(points * size_of::<EdwardsPoint>() < 117_000_000);
    }
}
