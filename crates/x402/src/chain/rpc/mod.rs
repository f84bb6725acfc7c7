//! A client for an EVM node's JSON-RPC interface.

mod blocks;
mod error;
mod node;
mod pages;

pub use blocks::{Block, find_last_block_where};
pub use error::RpcError;
pub use node::{Node, encode_call_data};
pub use pages::{LogPage, LogPages, PageSize};
