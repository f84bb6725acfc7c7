//! EIP-3009 payment authorizations and the derivation of their nonces.

use cedulon_core::format::Hash;
use cedulon_issuer::Units;
use cedulon_x402::{
    chain::{SettlementRef, rpc::encode_call_data},
    evm::{Address, Domain, Field, U256, WalletKey, Word},
};
use serde_json::{Value, json};

use super::config::TokenDomain;

/// What a purchase's nonce is derived from, with the wallet's secret.
///
/// A token accepts each nonce once. So a gate that has lost its books derives the same nonce for
/// the same key, and cannot pay it again, whatever the seller's terms have become.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct NonceSeed<'a> {
    /// The agent's id in the books.
    pub agent: &'a str,
    /// The purchase's idempotency key.
    pub idempotency_key: &'a str,
    /// How many purchases under that key have settled. All tries of a purchase have the same index.
    pub purchase_index: u32,
    /// Whether the key is the request's hash, under which there can be any number of purchases.
    pub is_keyless: bool,
    /// The purchase's aborted tries, if an earlier release may have signed it with a nonce per try.
    pub legacy_try_count: Option<u32>,
}

impl NonceSeed<'_> {
    /// Returns the purchase's nonce. `generation` is 0 unless previous ones were cancelled on chain.
    /// Books depend on these bytes.
    pub(super) fn derive_nonce(&self, wallet: &WalletKey, generation: u32) -> Word {
        let secret = wallet.to_bytes();
        let [agent, key] =
            [self.agent, self.idempotency_key].map(|text| Hash::of(text.as_bytes()).0);
        let index_bytes = self.purchase_index.to_be_bytes();
        // The first purchase has the nonce that earlier releases gave its first try.
        let (label, index): (&[u8], &[u8]) = match self.purchase_index {
            0 => (b"cedulon-witness x402 nonce 1", &[]),
            _ => (b"cedulon-witness x402 nonce 2", &index_bytes),
        };
        // Under each label every part has a fixed length, so no input extends another.
        Word::new(
            Hash::of_parts(&[
                label,
                &*secret,
                &agent,
                &key,
                &generation.to_be_bytes(),
                index,
            ])
            .0,
        )
    }
}

/// An EIP-3009 `TransferWithAuthorization`, valid from the start of time.
pub(super) struct Authorization {
    pub reference: SettlementRef,
    pub to: Address,
    pub value: Units,
    /// In POSIX seconds.
    pub valid_before: u64,
}

impl Authorization {
    pub(super) fn expiry_ms(&self) -> u64 {
        self.valid_before.saturating_mul(1000)
    }

    pub(super) fn compute_digest(&self, TokenDomain { name, version }: &TokenDomain) -> Word {
        let SettlementRef {
            chain_id,
            asset,
            authorizer,
            nonce,
        } = self.reference;
        let value = U256::from(u128::from(self.value));
        Domain::new(name, version, chain_id, Some(asset)).digest(
            "TransferWithAuthorization",
            &[
                ("from", Field::Address(authorizer)),
                ("to", Field::Address(self.to)),
                ("value", Field::Uint(value)),
                ("validAfter", Field::Uint(U256::ZERO)),
                ("validBefore", Field::Uint(U256::from(self.valid_before))),
                ("nonce", Field::Bytes32(nonce)),
            ],
        )
    }

    /// Signs the authorization, and returns the call data that executes it on the token contract.
    pub(super) fn build_call_data(&self, domain: &TokenDomain, wallet: &WalletKey) -> String {
        let to_word = |value: u128| Word::from(U256::from(value));
        let ([r, s], v) = wallet.sign(&self.compute_digest(domain)).parts();
        encode_call_data(
            "transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,uint8,bytes32,bytes32)",
            &[
                self.reference.authorizer.into_word(),
                self.to.into_word(),
                to_word(self.value.into()),
                to_word(0),
                to_word(self.valid_before.into()),
                self.reference.nonce,
                to_word(v.into()),
                r,
                s,
            ],
        )
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "from": self.reference.authorizer.to_string(),
            "to": self.to.to_string(),
            "value": self.value,
            "validAfter": "0",
            "validBefore": self.valid_before.to_string(),
            "nonce": self.reference.nonce,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nonce_never_changes_between_releases() {
        let wallet = WalletKey::from_bytes(&[1; 32]).unwrap();
        let derive_nonce = |purchase_index, generation| {
            let seed = NonceSeed {
                agent: "agent",
                idempotency_key: "order-1",
                purchase_index,
                is_keyless: false,
                legacy_try_count: None,
            };
            seed.derive_nonce(&wallet, generation).to_string()
        };
        assert_eq!(
            derive_nonce(0, 2),
            "0x15449dc27aaa9ad8b0ec4b1378326cf1218fd1ddc8c72de7bdae0923e4177e91"
        );
        assert_eq!(
            derive_nonce(3, 0),
            "0x2b5750125ac337c7ac63ab2236dc98c8b212f8f554712e47bda869ba37098693"
        );
    }
}
