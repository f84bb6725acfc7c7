use std::{fmt, str::FromStr};

use super::{Action, Event};
use crate::evm::{Address, EvmError, Network, Word, parse_prefixed, serde_as_text};

/// A unique identifier of an EIP-3009 settlement that is known before paying. A transaction hash
/// has neither property.
///
/// The canonical format is `eip155:CHAIN/ASSET/AUTHORIZER/NONCE`, in lowercase.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SettlementRef {
    /// The network's chain id.
    pub chain_id: u64,
    /// The token's contract.
    pub asset: Address,
    /// The account that signed the authorization.
    pub authorizer: Address,
    /// The authorization's nonce.
    pub nonce: Word,
}

impl Event {
    /// Returns the ref of the used or cancelled authorization, or `None` for a plain transfer.
    pub fn settlement_ref(&self, chain_id: u64) -> Option<SettlementRef> {
        let (Action::Settled { nonce, .. }
        | Action::Cancelled { nonce }
        | Action::Unjoined { nonce }) = self.action
        else {
            return None;
        };
        Some(SettlementRef {
            chain_id,
            asset: self.asset,
            authorizer: self.from,
            nonce,
        })
    }

    /// Returns the `ref` of the event's extract row: its [`SettlementRef`], or for a plain transfer
    /// `eip155:CHAIN/transfer/TRANSACTION/LOG-INDEX`.
    pub fn row_ref(&self, chain_id: u64) -> String {
        match self.settlement_ref(chain_id) {
            Some(reference) => reference.to_string(),
            None => format!(
                "eip155:{chain_id}/transfer/{}/{}",
                self.transaction, self.log_index
            ),
        }
    }
}

impl fmt::Display for SettlementRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "eip155:{}/{:#x}/{:#x}/{}",
            self.chain_id, self.asset, self.authorizer, self.nonce
        )
    }
}

impl FromStr for SettlementRef {
    type Err = EvmError;

    fn from_str(text: &str) -> Result<Self, EvmError> {
        let mut parts = text.splitn(4, '/');
        let mut parse = || {
            Some(Self {
                chain_id: Network::from_caip2(parts.next()?)?.0,
                asset: parse_prefixed(parts.next()?)?,
                authorizer: parse_prefixed(parts.next()?)?,
                nonce: parse_prefixed(parts.next()?)?,
            })
        };
        parse().ok_or(EvmError::SettlementRef)
    }
}

serde_as_text!(SettlementRef);
