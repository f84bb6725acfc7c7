use std::time::Duration;

use crate::evm::Network;

/// A failed JSON-RPC request. Causes are stored as redacted text, since the original errors may
/// quote the API key in the node's URL.
#[derive(Debug, thiserror::Error)]
pub enum RpcError {
    /// The URL is invalid.
    #[error("the node's address must be an http or https URL")]
    BadUrl,
    /// No response arrived, or the provider failed.
    #[error("the node is unavailable: {0}")]
    Unavailable(String),
    /// The provider's rate limit was exceeded.
    #[error("the node limits the rate of requests: {message}")]
    RateLimited {
        /// The node's message.
        message: String,
        /// The requested retry delay.
        retry_after: Option<Duration>,
    },
    /// The node returned an error.
    #[error("the node rejected {method}: {message}")]
    Rejected {
        /// The JSON-RPC method.
        method: &'static str,
        /// The node's message.
        message: String,
        /// Whether the error is known to recur, so that the request is not retried.
        is_permanent: bool,
    },
    /// The response is invalid for the request.
    #[error("the node's response to {method} cannot be used: {cause}")]
    Malformed {
        /// The JSON-RPC method.
        method: &'static str,
        /// The validation error.
        cause: String,
    },
    /// The node serves a different network.
    #[error("the node serves {actual}, not {expected}")]
    OtherNetwork {
        /// The node's network.
        actual: Network,
        /// The requested network.
        expected: Network,
    },
    /// The node does not have the requested block.
    #[error("the node has no block {0}")]
    NoBlock(String),
}

impl RpcError {
    /// Returns whether a retry of the same request is known to fail too.
    pub(super) fn is_permanent(&self) -> bool {
        match self {
            Self::BadUrl | Self::OtherNetwork { .. } => true,
            Self::Rejected { is_permanent, .. } => *is_permanent,
            Self::Unavailable(_)
            | Self::RateLimited { .. }
            | Self::Malformed { .. }
            | Self::NoBlock(_) => false,
        }
    }
}
