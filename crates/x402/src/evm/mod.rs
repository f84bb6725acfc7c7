//! The parts of Ethereum that x402 needs: addresses, networks, EIP-712 and signatures.

mod eip712;
mod network;
mod signature;
mod unsupported;
mod word;

#[doc(hidden)]
pub use eip712::{Domain, Field};
pub use network::{KNOWN_TOKENS, KnownToken, Network};
pub use signature::{Signature, WalletKey};
pub use unsupported::UnsupportedToken;
#[cfg(feature = "http")]
pub(super) use word::serialize_checksummed;
pub use word::{Address, U256, Word, keccak, parse_address};
pub(super) use word::{derive_address, parse_prefixed};

/// A parse error. No variant quotes the input, since it may be a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum EvmError {
    /// Not an address.
    #[error("an address is 0x and 40 hex digits")]
    Address,
    /// Mixed case that is not the EIP-55 checksum.
    #[error("the address's letter case is not its checksum, so it is probably mistyped")]
    Checksum,
    /// Not a network.
    #[error("a network is eip155: and a chain id, or a name such as base or base-sepolia")]
    Network,
    /// Not a settlement's ref.
    #[error("a settlement's ref is eip155:CHAIN/ASSET/AUTHORIZER/NONCE")]
    SettlementRef,
    /// Not a recoverable signature.
    #[error("a signature is 0x and 130 hex digits: r, s, and a v of 27 or 28")]
    Signature,
    /// Not a private key.
    #[error("a wallet key is a secp256k1 private key as 64 hex digits")]
    WalletKey,
}

/// Serializes a type as its `Display` text, and deserializes it with `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(super) use serde_as_text;
