//! The payments that an account has made since some block, final or not.

use std::ops::Range;

use cedulon_books::Settlement;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ChainExtract, ChainExtractError, ExtractQuery, ExtractRequest, get_payee_and_amount};
use crate::chain::{
    AUTHORIZATION_USED, Action, TRANSFER,
    rpc::{Block, LogPages, Node, PageSize, RpcError},
};

/// The maximum number of final blocks per call, which bounds memory while catching up.
const MAX_BLOCKS: u64 = 20_000;
/// How many of the previous call's last blocks are read again. Behind a load balancer, the server
/// that returned their logs may not have had them yet, and omits them without an error.
const OVERLAP_BLOCKS: u64 = 5;

/// An account's new payments. Unlike an extract, they are not checked against balances.
#[derive(Debug)]
pub struct RecentPayments {
    /// The payments in final blocks.
    pub final_rows: Vec<Settlement>,
    /// The payments in blocks that are not yet final.
    pub provisional_rows: Vec<Settlement>,
    /// The first block that the next call must read.
    pub next_block: u64,
    /// The time of the last final block that was read.
    pub final_ms: u64,
    /// The time of the last block that was read.
    pub head_ms: u64,
    /// Whether the last block that was read is the chain's latest.
    pub is_caught_up: bool,
}

impl ChainExtract {
    /// The clock tolerance that a chain extract declares.
    pub const CLOCK_TOLERANCE_MS: u64 = super::CLOCK_TOLERANCE_MS;
}

/// Polls a node for [`RecentPayments`]. It reads a block when it is new, and again when it is final,
/// so that no final row depends on the cache.
#[derive(Debug, Default)]
pub struct RecentPaymentsReader(Mutex<ReaderState>);

#[derive(Debug, Default)]
struct ReaderState {
    page_size: PageSize,
    cache: ProvisionalCache,
}

/// The rows of the blocks that have been read and are not final.
#[derive(Debug, Clone, Default)]
struct ProvisionalCache {
    /// The log filter and the currencies that produced `rows`.
    query_key: Value,
    first_block: u64,
    /// The latest block of each previous call, in ascending order. If one is still canonical, so
    /// are `rows` up to its number, since its hash commits to its ancestors.
    heads: Vec<Block>,
    /// Each row, with its block's number.
    rows: Vec<(u64, Settlement)>,
}

impl RecentPaymentsReader {
    /// Reads from block `from`, or from the start of the request's window if `from` is `None`.
    pub fn read(
        &self,
        request: &ExtractRequest,
        node: &Node,
        from: Option<u64>,
    ) -> Result<RecentPayments, ChainExtractError> {
        let query = ExtractQuery::new(request, node.fetch_network(request.network)?)?;
        let finalized = node.fetch_block_by_tag("finalized")?;
        let from = match from {
            Some(number) => number,
            None => (node.find_last_block_before(query.window_ms.start, finalized)?)
                .map_or(0, |block| block.number + 1),
        };
        let is_caught_up = finalized.number < from + MAX_BLOCKS;
        let (last_final, top) = match is_caught_up {
            true => (finalized, node.fetch_block_by_tag("latest")?),
            false => node
                .fetch_block(from + MAX_BLOCKS)
                .map(|block| (block, block))?,
        };
        // Nodes behind a load balancer may report different heads.
        let next_block = from.max(last_final.number.min(top.number) + 1);

        let mut state = self.0.lock();
        let final_rows = read_rows(&query, node, from..next_block, &mut state.page_size)?;
        // The stored cache changes only if every request succeeds.
        let mut cache = state.cache.clone();
        cache.discard_final(&query, next_block);
        let first_unread = cache.discard_reorganized(node, top)?;
        let unread_blocks = first_unread..top.number + 1;
        let new_rows = read_rows(&query, node, unread_blocks, &mut state.page_size)?;
        cache.rows.extend(new_rows);
        if top.number >= next_block && cache.heads.last() != Some(&top) {
            cache.heads.push(top);
        }
        state.cache = cache;
        Ok(RecentPayments {
            final_rows: final_rows.into_iter().map(|(_, row)| row).collect(),
            provisional_rows: (state.cache.rows.iter().map(|(_, row)| row.clone())).collect(),
            next_block,
            final_ms: last_final.time_ms(),
            head_ms: top.time_ms(),
            is_caught_up,
        })
    }
}

impl ProvisionalCache {
    /// Discards the blocks before `first_block`, or all blocks if they do not cover `query` from there.
    fn discard_final(&mut self, query: &ExtractQuery, first_block: u64) {
        let query_key = json!([build_filter(query), Vec::from_iter(query.assets.values())]);
        if query_key != self.query_key || first_block < self.first_block {
            *self = Self::default();
        }
        (self.query_key, self.first_block) = (query_key, first_block);
        self.heads.retain(|head| head.number >= first_block);
        self.rows.retain(|(block, _)| *block >= first_block);
    }

    /// Discards the blocks that are not ancestors of `top`, and returns the first block to read.
    fn discard_reorganized(&mut self, node: &Node, top: Block) -> Result<u64, RpcError> {
        self.heads.retain(|head| head.number <= top.number);
        let mut discard_count = 1;
        while let Some(&head) = self.heads.last() {
            if head == top || (head.number < top.number && node.fetch_block(head.number)? == head) {
                break;
            }
            (self.heads).truncate(self.heads.len().saturating_sub(discard_count));
            discard_count *= 2;
        }
        let after_head = self.heads.last().map_or(0, |head| head.number + 1);
        let first_unread = (after_head.saturating_sub(OVERLAP_BLOCKS)).max(self.first_block);
        self.rows.retain(|(block, _)| *block < first_unread);
        Ok(first_unread)
    }
}

fn build_filter(query: &ExtractQuery) -> Value {
    let assets = Vec::from_iter(query.assets.keys().map(|asset| format!("{asset:#x}")));
    let topics = json!([[*AUTHORIZATION_USED, *TRANSFER], query.account.into_word()]);
    json!({"address": assets, "topics": topics})
}

/// Returns the account's payments in `blocks`, each with its block's number.
fn read_rows(
    query: &ExtractQuery,
    node: &Node,
    blocks: Range<u64>,
    page_size: &mut PageSize,
) -> Result<Vec<(u64, Settlement)>, ChainExtractError> {
    let mut pages = LogPages::oldest_first(node, build_filter(query), blocks);
    // Some nodes return `null` for no logs.
    (pages.null_is_empty, pages.size) = (true, *page_size);
    let mut rows = Vec::new();
    while let Some(page) = pages.next_page()? {
        *page_size = pages.size;
        for event in (page.events.iter()).filter(|event| query.is_from_account(event)) {
            if let Action::Unjoined { .. } = event.action {
                return Err(ChainExtractError::Unjoined(event.transaction));
            }
            let Some((to, value)) = get_payee_and_amount(event) else {
                continue;
            };
            let row = Settlement {
                reference: event.row_ref(query.network.0),
                amount: value.to_string(),
                currency: query.assets[&event.asset].clone(),
                timestamp_ms: match event.timestamp_ms {
                    Some(ms) => ms,
                    None => node.fetch_block(event.block)?.time_ms(),
                },
                beneficiary: Some(to.to_string()),
            };
            rows.push((event.block, row));
        }
    }
    Ok(rows)
}
