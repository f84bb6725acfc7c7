//! Finds blocks by tag, number and time.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Node, RpcError};
use crate::{chain::read::Quantity, evm::Word};

/// An upper bound on block numbers, which prevents overflow in block counts.
const MAX_HEIGHT: u64 = 1 << 53;

/// A block's header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// The block number.
    #[serde(deserialize_with = "deserialize_quantity")]
    pub number: u64,
    /// The block hash.
    pub hash: Word,
    /// The time in POSIX seconds. Adjacent blocks may have the same timestamp.
    #[serde(deserialize_with = "deserialize_quantity")]
    pub timestamp: u64,
}

fn deserialize_quantity<'de, D: serde::Deserializer<'de>>(json: D) -> Result<u64, D::Error> {
    Ok(Quantity::deserialize(json)?.0)
}

impl Block {
    /// Returns the time in POSIX milliseconds.
    pub fn time_ms(&self) -> u64 {
        self.timestamp.saturating_mul(1000)
    }
}

impl Node {
    /// Fetches the block with `tag`, such as `latest` or `finalized`.
    pub fn fetch_block_by_tag(&self, tag: &str) -> Result<Block, RpcError> {
        // A server behind a load balancer may not have the block yet.
        let block: Block = self.retry(|| {
            let block: Option<_> =
                self.call_and_parse("eth_getBlockByNumber", &json!([tag, false]))?;
            block.ok_or_else(|| RpcError::NoBlock(tag.into()))
        })?;
        if block.number > MAX_HEIGHT {
            return Err(
                self.malformed_error("eth_getBlockByNumber", "the block's number is over 2^53")
            );
        }
        Ok(block)
    }

    /// Returns block `number`.
    ///
    /// # Errors
    ///
    /// Returns an [`RpcError`] if the request fails or the node does not return that block.
    pub fn fetch_block(&self, number: u64) -> Result<Block, RpcError> {
        let block = self.fetch_block_by_tag(&format!("{number:#x}"))?;
        (block.number == number)
            .then_some(block)
            .ok_or_else(|| RpcError::NoBlock(number.to_string()))
    }

    /// Returns the last block up to `top` whose time is before `at_ms`, if any.
    pub fn find_last_block_before(
        &self,
        at_ms: u64,
        top: Block,
    ) -> Result<Option<Block>, RpcError> {
        let is_early = |number| Ok(self.fetch_block(number)?.time_ms() < at_ms);
        match top.time_ms() < at_ms {
            true => Ok(Some(top)),
            false => find_last_block_where(top.number, is_early)?
                .map(|number| self.fetch_block(number))
                .transpose(),
        }
    }
}

/// Returns the last block number below `top` for which `predicate` is true. `predicate` must be
/// true up to some block and false after it. Searches downward, since a node may have pruned old
/// blocks.
pub fn find_last_block_where(
    top: u64,
    predicate: impl Fn(u64) -> Result<bool, RpcError>,
) -> Result<Option<u64>, RpcError> {
    let (mut upper_bound, mut stride) = (top, 16);
    let mut lower_bound = loop {
        if upper_bound == 0 {
            return Ok(None);
        }
        let probe = upper_bound.saturating_sub(stride);
        if predicate(probe)? {
            break probe;
        }
        (upper_bound, stride) = (probe, stride * 2);
    };
    while upper_bound - lower_bound > 1 {
        let middle = lower_bound.midpoint(upper_bound);
        match predicate(middle)? {
            true => lower_bound = middle,
            false => upper_bound = middle,
        }
    }
    Ok(Some(lower_bound))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_every_boundary() {
        for top in 0..120 {
            for first_false in 0..=top {
                let result = find_last_block_where(top, |number| Ok(number < first_false));
                assert_eq!(result.unwrap(), first_false.checked_sub(1));
            }
        }
    }
}
