//! Selects a purchase's authorization nonce, and checks on chain whether it has already been paid.

use std::thread;

use cedulon_x402::{
    chain::{RpcError, SettlementRef},
    evm::{Address, Word},
};

use super::{Buyer, NonceSeed, config::RailConfig, outcome::AuthorizationState};

/// Previous releases signed try `n` of a purchase with the nonce of generation `n`. Some of those
/// tries may be missing from a backup, so this many generations past the recorded count are checked
/// too.
const LEGACY_LOOKAHEAD: u32 = 2;

/// The authorization nonce of a purchase.
pub(super) struct PurchaseNonce {
    pub purchase_index: u32,
    pub nonce: Word,
    /// The token on which the nonce has been used, if any.
    pub spent_asset: Option<Address>,
}

impl Buyer {
    /// Returns the nonce for `seed`. Every query must succeed, since any of them may show a payment.
    pub(super) fn look_up_nonce(
        &self,
        config: &RailConfig,
        seed: NonceSeed<'_>,
    ) -> Result<PurchaseNonce, RpcError> {
        let purchase = self.look_up_purchase(config, seed)?;
        if purchase.spent_asset.is_none() || !seed.is_keyless {
            return Ok(purchase);
        }
        // The books are behind the chain. A retry can only be for the last purchase on chain.
        let seed_with_index = |purchase_index| NonceSeed {
            purchase_index,
            legacy_try_count: None,
            ..seed
        };
        let (mut last_index, mut stride) = (seed.purchase_index, 1_u32);
        while stride > 0 && last_index < u32::MAX {
            let index = last_index.saturating_add(stride);
            let nonce = seed_with_index(index).derive_nonce(&self.wallet, 0);
            if self.find_spent_references(config, &[nonce])?.is_empty() {
                stride /= 2;
            } else {
                (last_index, stride) = (index, stride.saturating_mul(2));
            }
        }
        if last_index == seed.purchase_index {
            return Ok(purchase);
        }
        self.look_up_purchase(config, seed_with_index(last_index))
    }

    /// Returns the nonce that paid the purchase, or else its first nonce that is not cancelled.
    fn look_up_purchase(
        &self,
        config: &RailConfig,
        seed: NonceSeed<'_>,
    ) -> Result<PurchaseNonce, RpcError> {
        let derive_nonce = |generation| seed.derive_nonce(&self.wallet, generation);
        let mut legacy_nonces: Vec<_> = (seed.legacy_try_count.into_iter())
            .flat_map(|count| count.max(1)..=count.saturating_add(LEGACY_LOOKAHEAD))
            .map(derive_nonce)
            .collect();
        let is_cancelled = |reference: SettlementRef| {
            let state = self
                .chain
                .fetch_authorization_state(reference, u64::MAX, None);
            matches!(state, Ok(AuthorizationState::Cancelled(_)))
        };
        let mut generation = 0;
        loop {
            let nonce = derive_nonce(generation);
            let nonces = [vec![nonce], std::mem::take(&mut legacy_nonces)].concat();
            let spent = self.find_spent_references(config, &nonces)?;
            let paid = spent.iter().rfind(|reference| !is_cancelled(**reference));
            if paid.is_some() || spent.iter().all(|reference| reference.nonce != nonce) {
                return Ok(PurchaseNonce {
                    purchase_index: seed.purchase_index,
                    nonce: paid.map_or(nonce, |reference| reference.nonce),
                    spent_asset: paid.map(|reference| reference.asset),
                });
            }
            generation += 1;
        }
    }

    /// Queries `nonces` concurrently on each of the policy's tokens, since each token contract has
    /// its own set of used nonces.
    fn find_spent_references(
        &self,
        config: &RailConfig,
        nonces: &[Word],
    ) -> Result<Vec<SettlementRef>, RpcError> {
        let references = nonces.iter().flat_map(|&nonce| {
            config
                .list_eip3009_assets()
                .map(move |asset| SettlementRef {
                    chain_id: config.network.0,
                    asset,
                    authorizer: self.address(),
                    nonce,
                })
        });
        thread::scope(|scope| {
            let spawn_query = |reference: SettlementRef| {
                let query = move || self.chain.is_spent_now(reference);
                (reference, thread::Builder::new().spawn_scoped(scope, query))
            };
            let queries: Vec<_> = references.map(spawn_query).collect();
            let mut spent = Vec::new();
            for (reference, query) in queries {
                let result = query.ok().and_then(|query| query.join().ok());
                if result.unwrap_or_else(|| self.chain.is_spent_now(reference))? {
                    spent.push(reference);
                }
            }
            Ok(spent)
        })
    }
}
