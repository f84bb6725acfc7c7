//! Purchase orders, and the rules that identify a retry of a previous purchase.

use cedulon_core::format::Hash;
use cedulon_issuer::{Attempt, Content, Denial, State, Units};
use serde_json::Value;

use super::{
    NonceSeed,
    rail::{PURCHASE_INDEX, RESOLVED_MS},
    request::{Purchase, SellerRequest},
};

/// The rule by which a request is a retry of a previous one.
#[derive(Clone)]
pub enum RetryRule {
    /// The request has the same idempotency key.
    ByKey(String),
    /// The request is identical, and the previous one is in flight or ended in the last ten minutes
    /// of uptime.
    ByRequest,
    /// Like [`Self::ByRequest`], but the ten minutes end once a complete 2xx response has been
    /// written to a client's socket. This suits clients that send no idempotency key.
    UntilHandedOver,
}

/// A request for [`Purchases::begin`](super::Purchases::begin).
#[derive(Clone)]
pub struct PurchaseOrder {
    /// What to send to the seller.
    pub request: SellerRequest,
    /// The rule that identifies a retry of a previous purchase.
    pub retry_rule: RetryRule,
    /// The most that the caller will pay.
    pub max_amount: Option<Units>,
    /// The name of the requesting tool.
    pub tool: Option<String>,
    /// The COSE bytes of a Trade Manifest, in hex.
    pub manifest: Option<String>,
    /// The agent that buys; by default, the gate's first.
    pub agent: Option<String>,
    /// See [`Order::token_hash`](cedulon_issuer::Order::token_hash).
    pub token_hash: Option<Hash>,
}

impl RetryRule {
    /// Returns whether a request is a retry of `previous`, the latest attempt under its key, whose
    /// stored response is `content`. A purchase that ended before `period_start_ms` is past its
    /// retry period.
    pub(super) fn is_retry_of(
        &self,
        previous: &Attempt,
        content: Option<&Content>,
        period_start_ms: u64,
    ) -> bool {
        let is_in_period = || {
            let download_ms = content.map_or(Ok(0), Content::get_modified_ms);
            get_end_ms(previous).max(download_ms.unwrap_or(u64::MAX)) >= period_start_ms
        };
        let is_retry = || match self {
            Self::ByKey(_) => true,
            Self::ByRequest => is_in_period(),
            Self::UntilHandedOver => is_in_period() && !content.is_some_and(Content::is_fully_sent),
        };
        match previous.state {
            State::Allowed | State::Pending => true,
            State::Settled => is_retry(),
            // A seller may deliver and never settle. A retry then gets the stored content.
            State::Aborted => content.is_some_and(Content::is_delivered) && is_retry(),
        }
    }
}

/// Returns when `attempt` ended. Attempts of earlier releases have only their receipt's time.
pub(super) fn get_end_ms(attempt: &Attempt) -> u64 {
    let receipt_ms = (attempt.receipt.as_ref()).map(|receipt| receipt.claims().timestamp_ms);
    let resolved_ms = attempt.evidence.get(RESOLVED_MS).and_then(Value::as_u64);
    resolved_ms.unwrap_or_else(|| attempt.opened_ms.max(receipt_ms.unwrap_or(0)))
}

impl PurchaseOrder {
    /// Returns the idempotency key in the books.
    pub(super) fn compute_key(&self) -> String {
        self.format_key(self.request.hash())
    }

    /// Returns the other keys under which earlier releases stored this request.
    pub(super) fn list_legacy_keys(&self) -> Vec<String> {
        let mut hashes = vec![self.request.compute_verbatim_hash()];
        if matches!(self.retry_rule, RetryRule::ByRequest) {
            hashes.push(self.request.compute_format_1_hash());
        }
        let current_key = self.compute_key();
        (hashes.into_iter().map(|hash| self.format_key(hash)))
            .filter(|key| *key != current_key)
            .collect()
    }

    /// Returns the nonce seed of the attempt that follows `latest` under `idempotency_key`.
    pub(super) fn build_nonce_seed<'a>(
        &self,
        agent: &'a str,
        idempotency_key: &'a str,
        latest: Option<&Attempt>,
    ) -> NonceSeed<'a> {
        // Earlier releases signed these with random nonces, so their attempts have no index.
        let had_random_nonces = matches!(self.retry_rule, RetryRule::UntilHandedOver);
        let purchase_index = latest.map_or(0, |latest| {
            let stored_index = (latest.evidence.get(PURCHASE_INDEX))
                .and_then(|index| u32::try_from(index.as_u64()?).ok());
            let index = stored_index.or((!had_random_nonces).then_some(0));
            let is_settled = latest.state == State::Settled;
            index.map_or(0, |index| index.saturating_add(is_settled.into()))
        });
        NonceSeed {
            agent,
            idempotency_key,
            purchase_index,
            is_keyless: !matches!(self.retry_rule, RetryRule::ByKey(_)),
            legacy_try_count: (purchase_index == 0 && !had_random_nonces)
                .then(|| latest.map_or(0, Attempt::aborted_tries_after)),
        }
    }

    fn format_key(&self, request_hash: Hash) -> String {
        match &self.retry_rule {
            RetryRule::ByKey(key) => key.clone(),
            RetryRule::ByRequest => format!("x402:{request_hash}"),
            RetryRule::UntilHandedOver => format!("via:{request_hash}"),
        }
    }
}

impl TryFrom<Purchase> for PurchaseOrder {
    type Error = Denial;

    fn try_from(purchase: Purchase) -> Result<Self, Denial> {
        Ok(Self {
            request: SellerRequest::from_purchase(&purchase)?,
            retry_rule: purchase
                .idempotency_key
                .map_or(RetryRule::ByRequest, RetryRule::ByKey),
            max_amount: purchase.max_amount,
            tool: purchase.tool,
            manifest: purchase.manifest,
            agent: purchase.agent,
            token_hash: purchase.token_hash,
        })
    }
}
