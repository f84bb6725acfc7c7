//! Queries the chain for the state of an authorization.

use std::{collections::HashMap, sync::OnceLock};

use cedulon_x402::{
    chain::{
        AUTHORIZATION_CANCELED, AUTHORIZATION_USED, Action, ChainExtractError, Event,
        ExtractRequest, RecentPayments, RecentPaymentsReader, SettlementRef,
        rpc::{LogPages, Node, RpcError, encode_call_data, find_last_block_where},
    },
    evm::{Address, Network, U256, Word},
};
use parking_lot::Mutex;
use serde_json::{json, value::RawValue};

/// The number of log pages that a search reads before it queries the token's historical state.
const RECENT_PAGES: usize = 6;
/// The number of further pages if the node has no historical state. The next search continues from
/// there.
const OLDER_PAGES: usize = 100;

pub(super) enum AuthorizationState {
    /// Its nonce is used, in any block. The event has the transfer, if the logs show it.
    Paid { event: Event, at_ms: u64 },
    /// Its nonce is cancelled, in a final block.
    Cancelled(Event),
    /// A final block has reached its expiry, and its nonce is free.
    Expired,
    /// The authorization can still be used.
    Open,
    /// Its nonce is cancelled, in a block that can still be replaced.
    Cancelling,
    /// Its nonce is used or cancelled, and no log has been found that says which.
    Spent,
}

/// A node client with cached query state.
pub(super) struct ChainReader {
    node: Node,
    network: Network,
    is_network_checked: OnceLock<()>,
    /// For a spent nonce whose log has not been found: the lowest block searched so far.
    searched_down_to: Mutex<HashMap<Word, u64>>,
    recent_payments: RecentPaymentsReader,
}

impl ChainReader {
    pub(super) fn new(url: &str, network: Network) -> Result<Self, RpcError> {
        Ok(Self {
            node: Node::with_short_timeouts(url)?,
            network,
            is_network_checked: OnceLock::new(),
            searched_down_to: Mutex::default(),
            recent_payments: RecentPaymentsReader::default(),
        })
    }

    /// Checks that the node follows the configured network. A success is cached.
    pub(super) fn check_network(&self) -> Result<(), RpcError> {
        if self.is_network_checked.get().is_none() {
            self.node.fetch_network(Some(self.network))?;
            let _ = self.is_network_checked.set(());
        }
        Ok(())
    }

    /// Returns whether the nonce of `reference` is spent in the latest block.
    pub(super) fn is_spent_now(&self, reference: SettlementRef) -> Result<bool, RpcError> {
        is_spent(&self.node, reference, "latest")
    }

    /// Returns the balance of `account` in the token `asset` at the latest block.
    pub(super) fn fetch_balance(&self, asset: Address, account: Address) -> Result<U256, RpcError> {
        self.check_network()?;
        let call = encode_call_data("balanceOf(address)", &[account.into_word()]);
        Ok(U256::from_be_bytes(
            call_view_function(&self.node, asset, &call, "latest")?.0,
        ))
    }

    /// Returns the payments that match `request` from block `from`, or from the next block if
    /// `from` is `None`.
    pub(super) fn fetch_recent_payments(
        &self,
        request: &ExtractRequest,
        from: Option<u64>,
    ) -> Result<RecentPayments, ChainExtractError> {
        let next = || Ok::<_, RpcError>(self.node.fetch_block_by_tag("latest")?.number + 1);
        self.recent_payments
            .read(request, &self.node, Some(from.map_or_else(next, Ok)?))
    }

    /// Returns the number of the first block whose time is after `time_ms`. It may not exist yet.
    pub(super) fn find_first_block_after(&self, time_ms: u64) -> Result<u64, RpcError> {
        let latest = self.node.fetch_block_by_tag("latest")?;
        let previous = self
            .node
            .find_last_block_before(time_ms.saturating_add(1), latest)?;
        Ok(previous.map_or(0, |block| block.number + 1))
    }

    /// Returns the state of the authorization that expires at `expiry_ms`. The transaction `hint`
    /// is checked first, which usually takes one request.
    pub(super) fn fetch_authorization_state(
        &self,
        reference: SettlementRef,
        expiry_ms: u64,
        hint: Option<Word>,
    ) -> Result<AuthorizationState, RpcError> {
        self.check_network()?;
        match hint.map(|transaction| self.fetch_event(transaction, reference)) {
            Some(Ok(Some(event))) if !is_cancellation(&event) => {
                return self.build_paid_state(event);
            }
            Some(Err(error @ RpcError::Unavailable(_))) => return Err(error),
            _ => {}
        }
        let (finalized, latest) = (
            self.node.fetch_block_by_tag("finalized")?,
            self.node.fetch_block_by_tag("latest")?,
        );
        // The two blocks may come from different servers. A spent nonce stays spent, so the higher
        // block's state also covers the lower one, whose state the node may have pruned.
        let head = finalized.number.max(latest.number);
        // A lagging node gives an empty list of logs, so only the token's state at a stated block
        // can show that nothing was paid.
        if !is_spent(&self.node, reference, &format!("{head:#x}"))? {
            let is_expired = finalized.time_ms() >= expiry_ms;
            return Ok(if is_expired {
                AuthorizationState::Expired
            } else {
                AuthorizationState::Open
            });
        }
        let hinted = hint.and_then(|transaction| self.fetch_event(transaction, reference).ok()?);
        match hinted.map_or_else(|| self.find_log(reference, head), |event| Ok(Some(event)))? {
            None => Ok(AuthorizationState::Spent),
            Some(event) if !is_cancellation(&event) => {
                match self.fetch_event(event.transaction, reference)? {
                    Some(with_transfer) => self.build_paid_state(with_transfer),
                    None => Ok(AuthorizationState::Spent),
                }
            }
            Some(event) if event.block <= finalized.number => {
                Ok(AuthorizationState::Cancelled(event))
            }
            Some(_) => Ok(AuthorizationState::Cancelling),
        }
    }

    /// Returns the log that spent the nonce, searching backward from `head` with no age limit.
    fn find_log(&self, reference: SettlementRef, head: u64) -> Result<Option<Event>, RpcError> {
        let SettlementRef {
            asset,
            authorizer,
            nonce,
            ..
        } = reference;
        let topics = json!([
            [*AUTHORIZATION_USED, *AUTHORIZATION_CANCELED],
            authorizer.into_word(),
            nonce
        ]);
        let filter = json!({"address": asset, "topics": topics});
        let mut pages = LogPages::newest_first(&self.node, filter.clone(), 0..head + 1);
        let search = |pages: &mut LogPages<'_>, count: usize| {
            for _ in 0..count {
                let Some(page) = pages.next_page()? else {
                    break;
                };
                if let Some(event) = find_event(page.events, reference) {
                    return Ok(Some(event));
                }
            }
            Ok::<_, RpcError>(None)
        };
        for _ in 0..RECENT_PAGES {
            if let Some(event) = search(&mut pages, 1)? {
                return Ok(Some(event));
            }
            if pages.size.is_limited {
                break;
            }
        }

        let is_free = |block| Ok(!is_spent(&self.node, reference, &format!("{block:#x}"))?);
        if let Ok(last_free) = find_last_block_where(head, is_free) {
            let block = last_free.map_or(0, |block| block + 1);
            return search(
                &mut LogPages::newest_first(&self.node, filter, block..block + 1),
                1,
            );
        }

        let lock_progress = || self.searched_down_to.lock();
        pages.remaining_blocks.end = pages
            .remaining_blocks
            .end
            .min(lock_progress().remove(&nonce).unwrap_or(u64::MAX));
        let result = search(&mut pages, OLDER_PAGES);
        if !matches!(result, Ok(Some(_))) && !pages.remaining_blocks.is_empty() {
            lock_progress().insert(nonce, pages.remaining_blocks.end);
        }
        result
    }

    /// Returns the nonce's event in `transaction`, joined to its transfer.
    fn fetch_event(
        &self,
        transaction: Word,
        reference: SettlementRef,
    ) -> Result<Option<Event>, RpcError> {
        let receipt: Option<Box<RawValue>> = self
            .node
            .call("eth_getTransactionReceipt", json!([transaction]))?;
        let events = receipt
            .map(|receipt| self.node.parse_events(&receipt))
            .transpose()?;
        Ok(find_event(events.unwrap_or_default(), reference))
    }

    fn build_paid_state(&self, event: Event) -> Result<AuthorizationState, RpcError> {
        let at_ms = match event.timestamp_ms {
            Some(at_ms) => at_ms,
            None => self.node.fetch_block(event.block)?.time_ms(),
        };
        Ok(AuthorizationState::Paid { event, at_ms })
    }
}

/// Returns the token's `authorizationState` after `block`.
fn is_spent(node: &Node, reference: SettlementRef, block: &str) -> Result<bool, RpcError> {
    let call = encode_call_data(
        "authorizationState(address,bytes32)",
        &[reference.authorizer.into_word(), reference.nonce],
    );
    Ok(!call_view_function(node, reference.asset, &call, block)?.is_zero())
}

fn call_view_function(
    node: &Node,
    asset: Address,
    call: &str,
    block: &str,
) -> Result<Word, RpcError> {
    let word = node.call_view(asset, call, block)?;
    word.ok_or_else(|| node.malformed_error("eth_call", "no token is at the asset's address"))
}

fn find_event(events: Vec<Event>, reference: SettlementRef) -> Option<Event> {
    (events.into_iter()).find(|event| event.settlement_ref(reference.chain_id) == Some(reference))
}

fn is_cancellation(event: &Event) -> bool {
    matches!(event.action, Action::Cancelled { .. })
}
