//! The tokens of the x402 SDK that the gate cannot pay with, or whose logs omit payments.

use alloy_primitives::address;

use super::{Address, Network};

/// A token that is rejected by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{name} ({network}) is not supported: {cause}")]
pub struct UnsupportedToken {
    network: Network,
    name: &'static str,
    cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error(
        "it is the network's native currency, so native transfers and gas fees spend it without a log of the token contract, and a theft would not be detected"
    )]
    NativeCurrency,
    #[error(
        "it is also a Cosmos bank denomination, so a Cosmos transaction can spend it without a log of the token contract, and a theft would not be detected"
    )]
    CosmosDenomination,
    #[error("it does not implement EIP-3009, and the gate does not pay through Permit2")]
    NoEip3009,
}

/// The chain id, contract, name and cause. Addresses and EIP-3009 support are from `@x402/evm` 2.35.0.
#[rustfmt::skip]
const UNSUPPORTED_TOKENS: [(u64, Address, &str, Cause); 14] = [
    (5042, address!("3600000000000000000000000000000000000000"), "USDC on Arc", Cause::NativeCurrency),
    (5042002, address!("3600000000000000000000000000000000000000"), "USDC on Arc Testnet", Cause::NativeCurrency),
    (988, address!("779Ded0c9e1022225f8E0630b35a9b54bE713736"), "USDT0 on Stable", Cause::NativeCurrency),
    (2201, address!("78Cf24370174180738C5B8E352B6D14c83a6c9A9"), "USDT0 on Stable Testnet", Cause::NativeCurrency),
    (1776, address!("a00C59fF5a080D2b954d0c75e46E22a0c371235a"), "USDC on Injective", Cause::CosmosDenomination),
    (1439, address!("0C382e685bbeeFE5d3d9C29e29E341fEE8E84C5d"), "USDC on Injective Testnet", Cause::CosmosDenomination),
    (38833, address!("A5b8BF902b2844dA17d4506cc827F7F1681735E7"), "USDC on Igra", Cause::NoEip3009),
    (4326, address!("FAfDdbb3FC7688494971a79cc65DCa3EF82079E7"), "MegaUSD on MegaETH", Cause::NoEip3009),
    (42161, address!("D74f5255D557944cf7Dd0E45FF521520002D5748"), "USDs on Arbitrum One", Cause::NoEip3009),
    (31612, address!("dD468A1DDc392dcdbEf6db6e34E89AA338F9F186"), "mUSD on Mezo", Cause::NoEip3009),
    (31611, address!("118917a40FAF1CD7a13dB0Ef56C86De7973Ac503"), "mUSD on Mezo Testnet", Cause::NoEip3009),
    (723487, address!("33ad9e4BD16B69B5BFdED37D8B5D9fF9aba014Fb"), "SBC on Radius", Cause::NoEip3009),
    (72344, address!("33ad9e4BD16B69B5BFdED37D8B5D9fF9aba014Fb"), "SBC on Radius Testnet", Cause::NoEip3009),
    (743111, address!("D47971C7F5B1067d25cd45d30b2c9eb60de96443"), "USDC.e on Hemi Testnet", Cause::NoEip3009),
];

impl UnsupportedToken {
    pub(super) fn find(network: Network, asset: Address) -> Option<Self> {
        let mut tokens = UNSUPPORTED_TOKENS.into_iter();
        let (.., name, cause) =
            tokens.find(|&(chain_id, address, ..)| (chain_id, address) == (network.0, asset))?;
        Some(Self {
            network,
            name,
            cause,
        })
    }

    pub(super) fn lacks_eip3009(&self) -> bool {
        self.cause == Cause::NoEip3009
    }

    pub(super) fn has_unlogged_transfers(&self) -> bool {
        self.cause != Cause::NoEip3009
    }
}
