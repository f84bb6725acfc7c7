//! The policy's rate limits: a token bucket for each enrolled key, and one that all others share.
//!
//! Overdrafts make the shared bucket fair. A key that has used its share of this second may only
//! take an available token. A key below its share may overdraw the bucket, and a stream's next
//! checkpoint may overdraw it further. Refills repay the overdraft first, so the total stays within
//! the rate, and the busiest keys get the remainder.

use cedulon_core::{
    format::PublicKey,
    scitt::{Issuer, Policy},
};
use foldhash::{HashMap, HashSet};

/// One token. Levels are in thousandths, so that a per-second rate refills an integer amount each
/// millisecond.
const TOKEN: i64 = 1000;
/// Each stream is guaranteed one checkpoint per period of this length, even if the shared bucket is
/// empty.
const STREAM_GUARANTEE_MS: u64 = 60_000;

#[derive(Default)]
pub(super) struct RateLimiter {
    /// The buckets, by enrolled issuer. `None` is the shared bucket.
    buckets: HashMap<Option<Issuer>, Bucket>,
    /// Usage of the shared bucket by all keys, and by streams' next checkpoints. Streams are
    /// counted separately, so that new keys cannot shrink their shares.
    keys: Usage,
    streams: Usage,
    /// The current period of the guarantee, and the streams that have used it.
    period: u64,
    guaranteed: HashSet<PublicKey>,
}

/// The number of entries that each key has added in the current second.
#[derive(Default)]
struct Usage {
    second: u64,
    entries: HashMap<PublicKey, i64>,
    keys_last_second: usize,
}

struct Bucket {
    level: i64,
    filled_ms: u64,
}

impl RateLimiter {
    /// Takes a token for one new entry of `issuer`, and returns whether that succeeded.
    /// `continues_stream` is set for the next checkpoint of a stream in the log.
    ///
    /// `enrolled_name` is the issuer's name in the logged policy, whose bucket its successors
    /// share. A name that is missing from `local_policy`, because another replica enrolled it, gets
    /// the open rate.
    pub(crate) fn try_acquire(
        &mut self,
        local_policy: &Policy,
        issuer: &Issuer,
        enrolled_name: Option<&Issuer>,
        continues_stream: bool,
        now_ms: u64,
    ) -> bool {
        let enrolment = enrolled_name.and_then(|name| local_policy.enrolled.get(name));
        let Some(rate) = enrolment.map_or(local_policy.open.rate, |enrolment| enrolment.rate)
        else {
            return true;
        };
        let rate = i64::from(rate.get());
        let (None, Some(issuer)) = (enrolled_name, issuer.key()) else {
            return self.take_token(enrolled_name.cloned(), rate, 0, now_ms);
        };

        if self.period != now_ms / STREAM_GUARANTEE_MS {
            (self.period, self.guaranteed) = (now_ms / STREAM_GUARANTEE_MS, HashSet::default());
        }
        let (share, used) = self.keys.get_share_and_usage(issuer, rate, now_ms);
        let overdraft = match self.streams.get_share_and_usage(issuer, rate, now_ms) {
            // Only a quarter of the share has priority, or a few busy streams would starve other
            // keys.
            (share, used) if continues_stream && used <= share / 4 => rate + 1,
            _ => (rate + 1) / 2 * (share - used).max(0) / share,
        };
        let is_admitted = self.take_token(None, rate, overdraft, now_ms)
            || continues_stream && self.guaranteed.insert(*issuer);
        if is_admitted {
            *self.keys.entries.entry(*issuer).or_default() += 1;
            if continues_stream {
                *self.streams.entries.entry(*issuer).or_default() += 1;
            }
        }
        is_admitted
    }

    /// Takes one token from `key`'s bucket, which may go `overdraft` tokens below zero. A bucket's
    /// capacity is one second's tokens.
    fn take_token(&mut self, key: Option<Issuer>, rate: i64, overdraft: i64, now_ms: u64) -> bool {
        let capacity = rate * TOKEN;
        let bucket = self.buckets.entry(key).or_insert(Bucket {
            level: capacity,
            filled_ms: now_ms,
        });
        let elapsed_ms = now_ms.saturating_sub(bucket.filled_ms).min(10_000) as i64;
        // The lower bound cancels the overdraft of a previous policy with a higher rate.
        bucket.level = (bucket.level + elapsed_ms * rate).clamp(-capacity - TOKEN, capacity);
        bucket.filled_ms = now_ms;
        let has_token = bucket.level + overdraft * TOKEN >= TOKEN;
        if has_token {
            bucket.level -= TOKEN;
        }
        has_token
    }
}

impl Usage {
    /// Returns `key`'s equal share of `rate`, and its usage in the current second.
    fn get_share_and_usage(&mut self, key: &PublicKey, rate: i64, now_ms: u64) -> (i64, i64) {
        let second = now_ms / 1000;
        if second != self.second {
            let keys = std::mem::take(&mut self.entries).len();
            self.keys_last_second = if second == self.second + 1 { keys } else { 0 };
            self.second = second;
        }
        let keys = self.entries.len().max(self.keys_last_second).max(2) as i64;
        (
            (rate / keys).max(1),
            self.entries.get(key).copied().unwrap_or(0),
        )
    }
}

#[cfg(test)]
mod tests {
    use cedulon_core::format::Hash;

    use super::*;

    fn make_issuer(number: u64) -> Issuer {
        PublicKey::Ed25519(Hash::of(&number.to_le_bytes()).0).into()
    }

    /// Simulates two minutes at `rate = 100`. Each millisecond the key that `flooder` returns sends
    /// first, and an honest key sends every `honest_ms`. Returns the admitted counts of the flood
    /// and the honest key.
    fn count_admitted(
        flooder: impl Fn(u64) -> u64,
        flood_continues: bool,
        honest_ms: u64,
        honest_continues: bool,
    ) -> (u64, u64) {
        let policy = Policy::from_toml("[open]\nrate = 100").unwrap();
        let (mut limiter, mut counts) = (RateLimiter::default(), (0, 0));
        for ms in 0..120_000 {
            counts.0 += u64::from(limiter.try_acquire(
                &policy,
                &make_issuer(flooder(ms)),
                None,
                flood_continues,
                ms,
            ));
            if ms % honest_ms == honest_ms - 1 {
                counts.1 += u64::from(limiter.try_acquire(
                    &policy,
                    &make_issuer(u64::MAX),
                    None,
                    honest_continues,
                    ms,
                ));
            }
        }
        counts
    }

    #[test]
    fn sustained_load_from_a_few_keys_does_not_starve_an_honest_key() {
        for (keys, continues) in [(1, false), (1, true), (8, false), (8, true)] {
            let (flood, honest) = count_admitted(|ms| ms % keys, continues, 200, false);
            assert_eq!(honest, 600, "{keys} keys");
            assert!((11_900..=12_250).contains(&(flood + honest)), "{flood}");
        }
    }

    #[test]
    fn two_greedy_keys_share_the_rate() {
        let (first, second) = count_admitted(|_| 0, false, 1, false);
        assert!(first.abs_diff(second) < 200, "{first} and {second}");
    }

    #[test]
    fn a_flood_of_new_keys_never_starves_a_streams_next_checkpoint() {
        let (flood, honest) = count_admitted(|ms| ms, false, 100, true);
        assert_eq!(honest, 1200);
        assert!(flood + honest <= 12_250);
    }

    #[test]
    fn each_stream_gets_one_checkpoint_per_minute_during_a_flood_of_streams() {
        assert_eq!(count_admitted(|ms| ms % 5000, true, 60_000, true).1, 2);
    }
}
