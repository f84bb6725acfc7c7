use std::path::PathBuf;

use cedulon_books::ExtractError;
use cedulon_core::clock::display_ms;
use cedulon_storage::disk::DiskError;

use crate::{
    chain::{LogsError, RpcError},
    evm::{Address, EvmError, Network, UnsupportedToken, Word},
};

/// A failure to build an extract. A possibly incomplete list of payments is an error.
#[derive(Debug, thiserror::Error)]
pub enum ChainExtractError {
    /// The window is empty.
    #[error("the window must end after it starts")]
    EmptyWindow,
    /// Blocks of the window can still be added or replaced.
    #[error("the chain is final only up to {} (block {}); end the window by then, or wait", display_ms(*time_ms), block)]
    NotFinal {
        /// The last final block.
        block: u64,
        /// That block's time.
        time_ms: u64,
    },
    /// The node failed.
    #[error(transparent)]
    Rpc(#[from] RpcError),
    /// The node cannot report the account's historical balance.
    #[error(
        "failed to check the logs against the account's balance, which needs a node with historical state: {0}"
    )]
    NoHistoricalState(#[source] RpcError),
    /// No contract is deployed at the address.
    #[error("this network has no token at {0}")]
    NoToken(Address),
    /// Saved logs are all of other contracts.
    #[error("none of the logs is of the token {0}")]
    TokenMismatch(Address),
    /// The node omitted logs, or the token changes balances without emitting logs.
    #[error(
        "the node's logs of {asset} are incomplete: by them the account ends with {by_logs}, but it held {held}; try another node"
    )]
    Unbalanced {
        /// The token.
        asset: Address,
        /// The opening balance plus received minus sent amounts, formatted for display.
        by_logs: String,
        /// The closing balance, formatted for display.
        held: String,
    },
    /// The logs contradict each other.
    #[error(transparent)]
    Logs(#[from] LogsError),
    /// A block has no timestamp.
    #[error(
        "the logs give no time for block {0}; add its header, as eth_getBlockByNumber returns it"
    )]
    MissingTimestamp(u64),
    /// A log's timestamp is inconsistent with its block.
    #[error("the node gives block {0} a time outside the window, and also inside it")]
    InconsistentTimestamp(u64),
    /// An authorization was used, and the amount is unknown.
    #[error(
        "transaction {0} uses an authorization whose Transfer is not the next log; the logs are filtered or truncated"
    )]
    Unjoined(Word),
    /// An asset is neither an address nor the name of a token that is known on this network.
    #[error("the asset {0:?} is not a token that is known on {1}, and {2}")]
    UnknownAsset(String, Network, #[source] EvmError),
    /// The token's logs cannot list every payment.
    #[error(transparent)]
    UnsupportedToken(#[from] UnsupportedToken),
    /// The network of the saved logs is unknown.
    #[error("saved logs do not name their chain")]
    NoNetwork,
    /// The saved logs are from a different network than the requested one.
    #[error("the logs are of {0}, not {1}")]
    NetworkMismatch(String, Network),
    /// A file of saved logs cannot be read.
    #[error("{}: {source}", path.display())]
    SavedLogs {
        /// The file.
        path: PathBuf,
        /// The read or parse error.
        source: LogsError,
    },
    /// The extract cannot be signed.
    #[error(transparent)]
    Sign(#[from] ExtractError),
    /// The file of an interrupted download cannot be used.
    #[error("{}: {source}; delete it to start again", path.display())]
    Resume {
        /// The file.
        path: PathBuf,
        /// The underlying error.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// A file cannot be opened.
    #[error(transparent)]
    Disk(#[from] DiskError),
}
