//! `eth_getLogs` over any range, in pages that the provider accepts.

use std::ops::Range;

use serde_json::{Value, json, value::RawValue};

use super::{Node, RpcError};
use crate::chain::Event;

const METHOD: &str = "eth_getLogs";
const MAX_SPAN: u64 = 100_000;

/// The logs that match a filter in a range of blocks, a page at a time and without gaps.
///
/// Providers report their limits inconsistently, and some time out. So any failure other than a
/// rate limit halves the span, and each success increases it.
pub struct LogPages<'a> {
    node: &'a Node,
    filter: Value,
    /// The blocks that have not been read yet.
    pub remaining_blocks: Range<u64>,
    /// Whether a `null` result means that there are no logs. By default it is an error.
    pub null_is_empty: bool,
    /// The size of the next page. A later query to the same node can start from it.
    pub size: PageSize,
    is_newest_first: bool,
}

/// The number of blocks to request at once.
#[derive(Debug, Clone, Copy)]
pub struct PageSize {
    span: u64,
    /// Whether the provider has rejected a span, after which the span grows only slowly.
    pub is_limited: bool,
}

impl Default for PageSize {
    fn default() -> Self {
        Self {
            span: 2000,
            is_limited: false,
        }
    }
}

impl PageSize {
    fn grow(&mut self) {
        let growth = match self.is_limited {
            true => self.span / 8 + 1,
            false => self.span * 3,
        };
        self.span = MAX_SPAN.min(self.span + growth);
    }
}

/// One `eth_getLogs` response.
pub struct LogPage {
    /// The block numbers that the request covered.
    pub blocks: Range<u64>,
    /// The unparsed JSON result.
    pub json: Box<RawValue>,
    /// The events decoded from `json`.
    pub events: Vec<Event>,
}

impl<'a> LogPages<'a> {
    /// `filter` has an `address` and `topics`.
    pub fn oldest_first(node: &'a Node, filter: Value, blocks: Range<u64>) -> Self {
        Self {
            node,
            filter,
            remaining_blocks: blocks,
            null_is_empty: false,
            size: PageSize::default(),
            is_newest_first: false,
        }
    }

    /// Pages backwards to find a recent log. The first page is small enough for every known
    /// provider.
    pub fn newest_first(node: &'a Node, filter: Value, blocks: Range<u64>) -> Self {
        Self {
            null_is_empty: true,
            is_newest_first: true,
            size: PageSize {
                span: 5,
                is_limited: false,
            },
            ..Self::oldest_first(node, filter, blocks)
        }
    }

    /// Returns the next page, or `None` after the last block.
    ///
    /// # Errors
    ///
    /// Returns an [`RpcError`] if a request fails or its response is malformed.
    pub fn next_page(&mut self) -> Result<Option<LogPage>, RpcError> {
        while !self.remaining_blocks.is_empty() {
            let Range { start, end } = self.remaining_blocks;
            let span = self.size.span.min(end - start);
            let (blocks, rest) = match self.is_newest_first {
                true => (end - span..end, start..end - span),
                false => (start..start + span, start + span..end),
            };
            self.filter["fromBlock"] = format!("{:#x}", blocks.start).into();
            self.filter["toBlock"] = format!("{:#x}", blocks.end - 1).into();
            let should_shrink = |error: &RpcError| {
                span > 1 && matches!(error, RpcError::Rejected { .. } | RpcError::Unavailable(_))
            };
            let page = self.node.retry_unless(should_shrink, || {
                let json = self.node.call_once(METHOD, &json!([self.filter]))?;
                self.parse(json, blocks.clone())
            });
            match page {
                Ok(page) => {
                    // A shorter last page is no evidence that the provider accepts a longer span.
                    if span == self.size.span {
                        self.size.grow();
                    }
                    self.remaining_blocks = rest;
                    return Ok(Some(page));
                }
                Err(error) if !should_shrink(&error) => return Err(error),
                Err(error @ RpcError::Unavailable(_)) => (self.node.on_retry)(&error),
                Err(_) => {}
            }
            self.size = PageSize {
                span: span / 2,
                is_limited: true,
            };
        }
        Ok(None)
    }

    fn parse(&self, mut json: Box<RawValue>, blocks: Range<u64>) -> Result<LogPage, RpcError> {
        if self.null_is_empty && json.get() == "null" {
            json = RawValue::from_string("[]".into()).unwrap_or(json);
        }
        let events = self.node.parse_events(&json)?;
        if let Some(unexpected) = events.iter().find(|event| !blocks.contains(&event.block)) {
            let cause = format!(
                "it contains a log of block {}, which is outside the requested range {blocks:?}",
                unexpected.block
            );
            return Err(self.node.malformed_error(METHOD, cause));
        }
        Ok(LogPage {
            blocks,
            json,
            events,
        })
    }
}
