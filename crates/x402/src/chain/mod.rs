//! Reads an EVM chain: a token's logs, a node, and the rail extract of one wallet's payments.

#[cfg(feature = "http")]
mod extract;
mod logs;
mod read;
mod reference;
#[cfg(feature = "http")]
pub mod rpc;

use std::sync::LazyLock;

#[cfg(feature = "http")]
pub use extract::recent::RecentPayments;
#[cfg(feature = "http")]
pub use extract::recent::RecentPaymentsReader;
#[cfg(feature = "http")]
pub use extract::{ChainExtract, ChainExtractError, ExtractRequest, RowCounts};
pub use logs::Logs;
pub use reference::SettlementRef;
#[cfg(feature = "http")]
pub use rpc::{Node, RpcError};

use super::evm::{Address, U256, Word, keccak};

/// Topic 0 of `AuthorizationUsed`.
#[doc(hidden)]
pub static AUTHORIZATION_USED: LazyLock<Word> =
    LazyLock::new(|| keccak(b"AuthorizationUsed(address,bytes32)"));
/// Topic 0 of `AuthorizationCanceled`.
#[doc(hidden)]
pub static AUTHORIZATION_CANCELED: LazyLock<Word> =
    LazyLock::new(|| keccak(b"AuthorizationCanceled(address,bytes32)"));
/// Topic 0 of `Transfer`.
#[doc(hidden)]
pub static TRANSFER: LazyLock<Word> =
    LazyLock::new(|| keccak(b"Transfer(address,address,uint256)"));

/// A change to an account's token balance or nonces.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    /// The token's contract.
    pub asset: Address,
    /// The payer, who for an authorization is its signer and not the relayer. Zero for a mint.
    pub from: Address,
    /// The kind of event, with its data.
    pub action: Action,
    /// The transaction, which may contain several events.
    pub transaction: Word,
    /// The block's number.
    pub block: u64,
    /// The index in the block of the `Transfer` log, or else of the event's only log.
    pub log_index: u64,
    /// The block's time, if a log or a block header gave it.
    pub timestamp_ms: Option<u64>,
}

/// The kinds of [`Event`].
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// An `AuthorizationUsed` and the `Transfer` that follows it.
    Settled {
        /// The authorization's nonce.
        nonce: Word,
        /// The payee.
        to: Address,
        /// Atomic units, which may be zero.
        value: U256,
    },
    /// A `Transfer` that no authorization precedes.
    Transferred {
        /// The payee.
        to: Address,
        /// Atomic units.
        value: U256,
    },
    /// An `AuthorizationCanceled`: the nonce is spent, and nothing was paid.
    Cancelled {
        /// The authorization's nonce.
        nonce: Word,
    },
    /// An `AuthorizationUsed` whose `Transfer` is not the next log. A payment occurred, but the
    /// logs are filtered or truncated, or the token orders them differently.
    Unjoined {
        /// The authorization's nonce.
        nonce: Word,
    },
}

/// Logs that are unreadable or mutually inconsistent.
#[derive(Debug, thiserror::Error)]
pub enum LogsError {
    /// Invalid JSON, an invalid log, or a node's error response; with line and column.
    #[error(transparent)]
    Unreadable(#[from] serde_json::Error),
    /// JSON of some other kind.
    #[error("contains no eth_getLogs response")]
    NotLogs,
    /// The logs do not fit in memory.
    #[error("the logs do not fit in memory; give one period at a time")]
    OutOfMemory,
    /// `logIndex` must be unique within a block, since refs and receipts depend on it.
    #[error(
        "two transactions in block {0} have the same logIndex: this node numbers logs within each transaction, not within the block; use another node"
    )]
    IndexPerTransaction(u64),
    /// Two versions of one block.
    #[error("the logs disagree about block {0}: they mix two chains, or a reorganization")]
    Conflict(u64),
}
