//! Networks, and the USDC deployments on them.

use std::{fmt, str::FromStr};

use alloy_primitives::address;
use cedulon_core::money::Money;

use super::{Address, EvmError, UnsupportedToken, serde_as_text};

/// An EVM chain, by its id. Displays as CAIP-2, and also parses from x402 version 1's network
/// names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network(pub u64);

/// A deployment of USDC.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KnownToken {
    /// The chain.
    pub network: Network,
    /// The contract.
    pub address: Address,
    /// The `name` of its EIP-712 domain.
    pub name: &'static str,
    /// The `version` of its EIP-712 domain.
    pub version: &'static str,
}

/// Version 1's names for networks, as in `@x402/evm` 2.35.0.
#[rustfmt::skip]
const V1_NETWORK_NAMES: [(&str, u64); 26] = [
    ("ethereum", 1), ("sepolia", 11155111), ("abstract", 2741),
    ("abstract-testnet", 11124), ("base", 8453), ("base-sepolia", 84532),
    ("avalanche", 43114), ("avalanche-fuji", 43113), ("iotex", 4689),
    ("sei", 1329), ("sei-testnet", 1328), ("polygon", 137),
    ("polygon-amoy", 80002), ("peaq", 3338), ("story", 1514),
    ("educhain", 41923), ("skale-base-sepolia", 324705682), ("megaeth", 4326),
    ("monad", 143), ("monad-testnet", 10143), ("stable", 988),
    ("stable-testnet", 2201), ("celo", 42220), ("flare", 14),
    ("hemi", 43111), ("hemi-testnet", 743111),
];

/// Every token that `@x402/evm` 2.35.0 lists as USDC. Bridged USDC.e is another currency.
/// [`Network::check_payable`] rejects a few of them.
#[rustfmt::skip]
pub const KNOWN_TOKENS: [KnownToken; 34] = [
    usdc(8453, address!("833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"), "USD Coin", "2"),
    usdc(84532, address!("036CbD53842c5426634e7929541eC2318f3dCF7e"), "USDC", "2"),
    usdc(1, address!("A0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"), "USD Coin", "2"),
    usdc(50, address!("fA2958CB79b0491CC627c1557F441eF849Ca8eb1"), "USDC", "2"),
    usdc(51, address!("b5AB69F7bBada22B28e79C8FFAECe55eF1c771D4"), "USDC", "2"),
    usdc(137, address!("3c499c542cEF5E3811e1192ce70d8cC03d5c3359"), "USD Coin", "2"),
    usdc(143, address!("754704Bc059F8C67012fEd69BC8A327a5aafb603"), "USDC", "2"),
    usdc(1328, address!("4fCF1784B31630811181f670Aea7A7bEF803eaED"), "USDC", "2"),
    usdc(1329, address!("e15fC38F6D8c56aF07bbCBe3BAf5708A2Bf42392"), "USDC", "2"),
    usdc(5042, address!("3600000000000000000000000000000000000000"), "USDC", "2"),
    usdc(10143, address!("534b2f3A21130d7a60830c2Df862319e593943A3"), "USDC", "2"),
    usdc(38833, address!("A5b8BF902b2844dA17d4506cc827F7F1681735E7"), "USDC", "1"),
    usdc(42161, address!("af88d065e77c8cC2239327C5EDb3A432268e5831"), "USD Coin", "2"),
    usdc(42220, address!("cebA9300f2b948710d2653dD7B07f33A8B32118C"), "USDC", "2"),
    usdc(43114, address!("B97EF9Ef8734C71904D8002F8b6Bc66Dd9c48a6E"), "USD Coin", "2"),
    usdc(421614, address!("75faf114eafb1BDbe2F0316DF893fd58CE46AA4d"), "USD Coin", "2"),
    usdc(5042002, address!("3600000000000000000000000000000000000000"), "USDC", "2"),
    usdc(11142220, address!("01C5C0122039549AD1493B8220cABEdD739BC44E"), "USDC", "2"),
    usdc(10, address!("0b2C639c533813f4Aa9D7837CAf62653d097Ff85"), "USD Coin", "2"),
    usdc(130, address!("078D782b760474a361dDA0AF3839290b0EF57AD6"), "USDC", "2"),
    usdc(146, address!("29219dd400f2Bf60E5a23d13Be72B486D4038894"), "USDC", "2"),
    usdc(480, address!("79A02482A880bCE3F13e09Da970dC34db4CD24d1"), "USDC", "2"),
    usdc(999, address!("b88339CB7199b77E23DB6E890353E22632Ba630f"), "USDC", "2"),
    usdc(1439, address!("0C382e685bbeeFE5d3d9C29e29E341fEE8E84C5d"), "USDC", "2"),
    usdc(1776, address!("a00C59fF5a080D2b954d0c75e46E22a0c371235a"), "USDC", "2"),
    usdc(4801, address!("66145f38cBAC35Ca6F1Dfb4914dF98F1614aeA88"), "USDC", "2"),
    usdc(43113, address!("5425890298aed601595a70AB815c96711a31Bc65"), "USD Coin", "2"),
    usdc(57073, address!("2D270e6886d130D724215A266106e6832161EAEd"), "USDC", "2"),
    usdc(59144, address!("176211869cA2b568f2A7D4EE941E073a821EE1ff"), "USDC", "2"),
    usdc(80002, address!("41E94Eb019C0762f9Bfcf9Fb1E58725BfB0e7582"), "USDC", "2"),
    usdc(81224, address!("d996633a415985DBd7D6D12f4A4343E31f5037cf"), "USDC", "2"),
    usdc(98866, address!("222365EF19F7947e5484218551B56bb3965Aa7aF"), "USDC", "2"),
    usdc(11155111, address!("1c7D4B196Cb0C7B01d743Fbc6116a902379C7238"), "USDC", "2"),
    usdc(11155420, address!("5fd84259d66Cd46123540766Be93DFE6D43130D7"), "USDC", "2"),
];

const fn usdc(id: u64, address: Address, name: &'static str, version: &'static str) -> KnownToken {
    KnownToken {
        network: Network(id),
        address,
        name,
        version,
    }
}

impl KnownToken {
    /// The currency of every known token.
    pub const SYMBOL: &str = "USDC";
}

impl Network {
    /// Returns the network's USDC deployment, if known.
    pub fn usdc(self) -> Option<KnownToken> {
        KNOWN_TOKENS.into_iter().find(|token| token.network == self)
    }

    /// Returns the currency name for `asset` in policies, receipts and extracts: `USDC`, or else
    /// its checksummed address.
    pub fn currency(self, asset: Address) -> String {
        match self.usdc() {
            Some(token) if token.address == asset => KnownToken::SYMBOL.into(),
            _ => asset.to_string(),
        }
    }

    /// Formats `atomic_units` of `asset`, as a decimal amount if the token is known.
    pub fn format_amount(self, atomic_units: impl fmt::Display, asset: Address) -> String {
        Money::new(atomic_units, &self.currency(asset)).to_string()
    }

    /// Checks that the gate can pay with the token at `asset`, and detect every payment of it.
    ///
    /// # Errors
    ///
    /// Fails if the token is known to have no EIP-3009, or to move without a `Transfer` log.
    pub fn check_payable(self, asset: Address) -> Result<(), UnsupportedToken> {
        UnsupportedToken::find(self, asset).map_or(Ok(()), Err)
    }

    /// Checks that the token at `asset` accepts the gate's authorizations.
    ///
    /// # Errors
    ///
    /// Fails if the token is known to have no EIP-3009.
    pub fn check_eip3009(self, asset: Address) -> Result<(), UnsupportedToken> {
        let token = UnsupportedToken::find(self, asset);
        (token.filter(UnsupportedToken::lacks_eip3009)).map_or(Ok(()), Err)
    }

    /// Checks that the logs of the token at `asset` list every payment.
    ///
    /// # Errors
    ///
    /// Fails if the token is known to move without a `Transfer` log.
    pub fn check_auditable(self, asset: Address) -> Result<(), UnsupportedToken> {
        let token = UnsupportedToken::find(self, asset);
        (token.filter(UnsupportedToken::has_unlogged_transfers)).map_or(Ok(()), Err)
    }

    /// Reads `eip155:` and a chain id in canonical decimal.
    pub(crate) fn from_caip2(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("eip155:")?;
        digits
            .parse()
            .ok()
            .filter(|id: &u64| id.to_string() == digits)
            .map(Self)
    }
}

impl FromStr for Network {
    type Err = EvmError;

    fn from_str(text: &str) -> Result<Self, EvmError> {
        let named = V1_NETWORK_NAMES.iter().find(|(name, _)| *name == text);
        named
            .map(|&(_, id)| Self(id))
            .or_else(|| Self::from_caip2(text))
            .ok_or(EvmError::Network)
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "eip155:{}", self.0)
    }
}

serde_as_text!(Network);
