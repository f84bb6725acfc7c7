//! Distinct statements, signed before timing starts.

use std::collections::HashMap;

use cedulon_core::{
    format::{Hash, SecretKey},
    scitt::{EpochClaim, ReceiptAnchor, Statement},
};
use rayon::prelude::*;

use crate::measure::select_size;

const BUSY_ISSUERS: u64 = 8;
pub(crate) const FIRST_EPOCH: u64 = 1000;

/// Returns the minimum number of requests between one issuer's checkpoints, since concurrent
/// requests can be reordered. A skewed workload needs more issuers than this.
fn get_min_distance() -> u64 {
    select_size(1024, 32)
}

#[derive(Default)]
pub(crate) struct Workload {
    statement_count: u64,
    /// The number of epochs generated for each checkpoint issuer.
    pub epochs: HashMap<u64, u64>,
    /// A sample of the generated statements' ids, for reads.
    pub ids: Vec<Hash>,
}

fn hash_pair(first: u64, second: u64) -> Hash {
    Hash::of_parts(&[&first.to_le_bytes(), &second.to_le_bytes()])
}

pub(crate) fn derive_issuer_key(number: u64) -> SecretKey {
    SecretKey::from_seed(hash_pair(u64::MAX, number).0)
}

/// Returns the claim for the zero-based epoch `count` of `issuer`.
pub(crate) fn build_epoch_claim(issuer: u64, count: u64) -> EpochClaim {
    let start_ms = 1_700_000_000_000 + count * 60_000;
    EpochClaim {
        hash: hash_pair(issuer, count),
        epoch: FIRST_EPOCH + count,
        start_ms,
        end_ms: start_ms + 60_000,
        prev: count.checked_sub(1).map(|before| hash_pair(issuer, before)),
    }
}

/// Signs a receipt anchor with the specification's three claims.
pub(crate) fn sign_receipt_anchor(number: u64, key: &SecretKey) -> Statement {
    let anchor = ReceiptAnchor {
        policy_hash: Some(hash_pair(0, 0).to_string()),
        manifest_hash: Some(None),
        timestamp_ms: Some(1_700_000_000_000 + number),
        ..ReceiptAnchor::from_hash(hash_pair(u64::MAX - 1, number))
    };
    anchor.sign(key).unwrap()
}

impl Workload {
    /// Generates `count` receipt anchors from 8 issuers.
    pub(crate) fn generate_anchors(&mut self, count: u64) -> Vec<Statement> {
        let keys =
            Vec::from_iter((0..BUSY_ISSUERS).map(|number| derive_issuer_key(u64::MAX - number)));
        let numbers = Vec::from_iter(self.statement_count..self.statement_count + count);
        self.sign_all(numbers, |number| {
            sign_receipt_anchor(number, &keys[(number % BUSY_ISSUERS) as usize])
        })
    }

    /// Generates `count` receipt anchors, each signed by a new key.
    pub(crate) fn generate_anchors_with_new_keys(&mut self, count: u64) -> Vec<Statement> {
        let numbers = Vec::from_iter(self.statement_count..self.statement_count + count);
        self.sign_all(numbers, |number| {
            sign_receipt_anchor(number, &derive_issuer_key(1 << 40 | number))
        })
    }

    /// Generates the next `epochs` checkpoints of each of the first `issuers` issuers, round-robin.
    pub(crate) fn generate_round_robin_checkpoints(
        &mut self,
        issuers: u64,
        epochs: u64,
    ) -> Vec<Statement> {
        self.generate_checkpoints((0..issuers * epochs).map(|number| number % issuers))
    }

    /// Generates `count` checkpoints whose issuers follow a Zipf distribution, subject to
    /// [`get_min_distance`].
    pub(crate) fn generate_skewed_checkpoints(
        &mut self,
        issuers: u64,
        count: u64,
    ) -> Vec<Statement> {
        let (mut rng, mut next_allowed_index) =
            (fastrand::Rng::with_seed(2), vec![0; issuers as usize]);
        self.generate_checkpoints((0..count).map(|number| {
            let mut samples =
                std::iter::repeat_with(|| (issuers as f64).powf(rng.f64()) as usize - 1);
            let issuer = samples
                .find(|issuer| next_allowed_index[*issuer] <= number)
                .unwrap();
            next_allowed_index[issuer] = number + get_min_distance();
            issuer as u64
        }))
    }

    fn generate_checkpoints(&mut self, issuers: impl Iterator<Item = u64>) -> Vec<Statement> {
        let next = |issuer| {
            let count = self.epochs.entry(issuer).or_default();
            *count += 1;
            (issuer, *count - 1)
        };
        let epochs = Vec::from_iter(issuers.map(next));
        self.sign_all(epochs, |(number, count)| {
            build_epoch_claim(number, count)
                .sign(&derive_issuer_key(number))
                .unwrap()
        })
    }

    fn sign_all<T: Send>(
        &mut self,
        items: Vec<T>,
        sign: impl Fn(T) -> Statement + Send + Sync,
    ) -> Vec<Statement> {
        let statements: Vec<_> = items.into_par_iter().map(sign).collect();
        self.statement_count += statements.len() as u64;
        self.ids
            .extend(statements.iter().step_by(7).map(Statement::id));
        statements
    }
}
