use std::{borrow::Cow, fmt, sync::Arc};

use cedulon_core::money::Money;

use crate::evm::{Address, Network, Word, parse_prefixed};

/// An account, asset or transaction on any network. Hex identifiers compare case-insensitively;
/// others, such as Solana's base58, compare exactly.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Identifier {
    Address(Address),
    Word(Word),
    Text(Arc<str>),
}

impl Identifier {
    pub(super) fn new(text: &str) -> Self {
        (parse_prefixed(text).map(Self::Address))
            .or_else(|| parse_prefixed(text).map(Self::Word))
            .unwrap_or_else(|| Self::Text(text.into()))
    }

    /// Returns an EVM account's 20 bytes, or a Solana account's 32.
    pub(super) fn to_bytes(&self) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Address(address) => Some(Cow::Borrowed(address.as_slice())),
            Self::Text(text) if text.len() <= 44 => {
                let bytes = bs58::decode(text.as_bytes()).into_vec().ok()?;
                (bytes.len() == 32).then_some(Cow::Owned(bytes))
            }
            _ => None,
        }
    }
}

pub(super) fn is_same_id(left: &str, right: &str) -> bool {
    Identifier::new(left) == Identifier::new(right)
}

/// Formats `atomic_units`, as a decimal amount if `network` and `asset` identify a known token.
pub(super) fn format_amount(atomic_units: impl fmt::Display, network: &str, asset: &str) -> String {
    match (network.parse::<Network>(), asset.parse()) {
        (Ok(network), Ok(asset)) => network.format_amount(atomic_units, asset),
        _ => Money::new(atomic_units, asset).to_string(),
    }
}

impl fmt::Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Word(word) => word.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl serde::Serialize for Identifier {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
