use cedulon_core::format::TomlError;
use cedulon_issuer::{Attempt, Denial, GateDirectoryError, GateError};
use cedulon_x402::{
    chain::RpcError,
    evm::{Address, EvmError, Network, UnsupportedToken},
    fetch::FetchError,
};

/// An error from a purchase. Unless the gate has [stopped](GateError::Stopped), the call signed no
/// new authorization.
#[derive(Debug, thiserror::Error)]
pub enum PayError {
    /// The request, the URL or the seller's terms were denied, or the gate is unavailable.
    #[error(transparent)]
    Gate(#[from] GateError),
    /// The seller did not respond to the unpaid request.
    #[error("nothing was paid, since the seller cannot be reached: {0}")]
    Seller(#[source] FetchError),
    /// The node query failed, so it is unknown whether the purchase was already paid.
    #[error("nothing was paid, since {0}")]
    Node(#[from] RpcError),
    /// The request repeats this settled attempt, whose content has expired or was lost.
    #[error(
        "this purchase was already paid, by attempt {}, and its content has expired or was lost; \
         nothing more was paid, and a new idempotency key would buy it again",
        .0.request.nonce
    )]
    ContentUnavailable(Box<Attempt>),
}

impl PayError {
    /// The `title` of [`Self::ContentUnavailable`] in an HTTP response.
    pub const CONTENT_UNAVAILABLE: &str = "content-unavailable";
}

/// An error in configuring a [`Buyer`](super::Buyer).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The policy's `[rails.x402]` cannot be read.
    #[error(transparent)]
    Config(#[from] TomlError),
    /// A payee or a currency in the policy is not an address.
    #[error("{0}: {1}")]
    NotAnAddress(String, #[source] EvmError),
    /// The policy writes an address without its checksum, so it would match nothing.
    #[error("write {0} with its checksum, as {1}")]
    NoChecksum(String, Address),
    /// The policy allows no token that the gate could pay with.
    #[error("none of its currencies is a known token on {0}, or one in [rails.x402.tokens]")]
    NoToken(Network),
    /// The policy allows a token that the gate cannot pay with or monitor.
    #[error(transparent)]
    UnsupportedToken(#[from] UnsupportedToken),
    /// An entry in a list of hosts is a URL or a pattern.
    #[error("{0:?} is not one host, such as \"localhost:4021\"")]
    NotAHost(String),
    /// A setting exceeds its limit.
    #[error("{0} is at most {1}")]
    OverLimit(&'static str, &'static str),
    /// A reload would change the network, or drop the rail.
    #[error("the gate pays on {0}; another network needs a new gate")]
    OtherNetwork(Network),
    /// No node URL is configured.
    #[error("the policy has [rails.x402], so the gate needs a node: give --rpc or WITNESS_RPC_URL")]
    NoNode,
    /// The node's URL is invalid.
    #[error(transparent)]
    Node(#[from] RpcError),
    /// A file in the data directory cannot be read or written.
    #[error(transparent)]
    Folder(#[from] GateDirectoryError),
}

impl From<Denial> for PayError {
    fn from(denial: Denial) -> Self {
        Self::Gate(denial.into())
    }
}
