//! Requests a quote from a seller, and submits it to the gate.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use cedulon_core::clock::now_ms;
use cedulon_issuer::{Attempt, Gate, GateError, Order, Policy, Reason, Request, State, Units};
use cedulon_x402::{
    chain::{RpcError, SettlementRef},
    evm::{Address, WalletKey},
    fetch::{FetchError, FetchLimits, Fetcher, StreamedResponse, http::StatusCode},
};
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::{
    NonceSeed, PayError, ResponseSink, SellerRequest, SetupError,
    authorization::Authorization,
    challenge::{Challenge, Price},
    config::{RAIL, RailConfig},
    evidence::{self, Exchange},
    exchange::{PaidRequest, stream_response},
    outcome::ChainReader,
    restore_delay::RestoreDelay,
    unsupported::reject_mcp_payment_request,
};

/// A wallet that pays x402 sellers, as one of a gate's [rails](cedulon_issuer::Rail). The buyer
/// signs only payments that the gate has allowed and persisted.
pub struct Buyer {
    setup: RwLock<Arc<BuyerSetup>>,
    pub(super) wallet: WalletKey,
    address: Address,
    pub(super) chain: ChainReader,
    /// The time of the last balance update of each token.
    pub(super) balance_read_at: Mutex<HashMap<Address, Instant>>,
    /// The quotes submitted to the gate, by id. A quote may contain the agent's credentials, so it
    /// is not stored in the books.
    pending_quotes: Mutex<PendingQuotes>,
    next_quote_id: AtomicU64,
    /// Set if the gate has ever been restored.
    pub(super) restore_delay: OnceLock<RestoreDelay>,
}

/// The state that a policy reload replaces.
pub(super) struct BuyerSetup {
    pub policy: Policy,
    pub config: RailConfig,
    pub fetcher: Fetcher,
}

impl BuyerSetup {
    /// Returns the setup for `policy`, or `None` if it has no `[rails.x402]`.
    pub(super) fn from_policy(policy: &Policy) -> Result<Option<Self>, SetupError> {
        Ok(RailConfig::from_policy(policy)?.map(|config| Self {
            fetcher: Fetcher::new(FetchLimits {
                allowed_hosts: config.allowed_hosts.clone(),
                idle_timeout: Duration::from_millis(config.timeout_ms),
                total_timeout: None,
            }),
            policy: policy.clone(),
            config,
        }))
    }

    /// Sends `request` without payment, if `agent` may access its host. Returns the response, and
    /// whether that host may name any payee.
    fn send_unpaid(
        &self,
        agent: &str,
        request: &SellerRequest,
    ) -> Result<(StreamedResponse, bool), PayError> {
        let may_name_any_payee = self
            .config
            .authorize_request(&self.policy, agent, request)?;
        let result = (request.to_http(None).ok_or(FetchError::BadUrl))
            .and_then(|http_request| self.fetcher.send(http_request));
        result
            .map(|response| (response, may_name_any_payee))
            .map_err(|error| match error {
                FetchError::NoResponse(_) => PayError::Seller(error),
                _ => Reason::UrlRefused.with_detail(error).into(),
            })
    }
}

type PendingQuotes = HashMap<u64, (Quote, Box<dyn ResponseSink>)>;

/// A seller's response to an unpaid request.
pub(super) enum QuoteResponse {
    /// Any response other than a 402.
    Free(StreamedResponse),
    /// A 402 that the gate is able to pay.
    Payable(Quote),
}

/// A seller's price for a request, with the authorization that would pay it. Nothing is signed.
pub(super) struct Quote {
    pub(super) exchange: Box<Exchange>,
    /// Whether the chain shows that the purchase's nonce is spent.
    pub(super) is_spent: bool,
    /// See [`NonceSeed::purchase_index`].
    pub(super) purchase_index: u32,
    /// The name of the requesting agent.
    pub(super) agent: String,
    /// Whether the seller's host may name any payee.
    pub(super) may_name_any_payee: bool,
}

impl Buyer {
    /// The buyer's [`Rail::id`](cedulon_issuer::Rail::id), and the name of its table in a policy.
    pub const RAIL: &str = RAIL;

    /// Returns the buyer that `policy` describes, or `None` if it has no `[rails.x402]`.
    ///
    /// # Errors
    ///
    /// Fails if `[rails.x402]` or `rpc_url` is invalid.
    pub fn new(
        policy: &Policy,
        wallet: WalletKey,
        rpc_url: &str,
    ) -> Result<Option<Self>, SetupError> {
        let build_buyer = |setup| Self::with_setup(setup, wallet, rpc_url);
        BuyerSetup::from_policy(policy)?
            .map(build_buyer)
            .transpose()
    }

    pub(super) fn with_setup(
        setup: BuyerSetup,
        wallet: WalletKey,
        rpc_url: &str,
    ) -> Result<Self, SetupError> {
        if setup.fetcher.has_proxy() {
            tracing::info!(
                "sellers are reached through the proxy in the environment; the gate rejects hosts that have a \
                 private address when resolved locally, and the proxy must reject any others"
            );
        }
        for token in setup.config.list_unsupported_tokens() {
            tracing::warn!("{token}; each purchase in this token is denied");
        }
        Ok(Self {
            chain: ChainReader::new(rpc_url, setup.config.network)?,
            address: wallet.address(),
            pending_quotes: Mutex::default(),
            next_quote_id: AtomicU64::default(),
            restore_delay: OnceLock::new(),
            balance_read_at: Mutex::default(),
            setup: RwLock::new(setup.into()),
            wallet,
        })
    }

    /// Returns the wallet's address.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Returns the policy's `max_response_bytes`: the maximum size of inline content in a response.
    pub fn max_response_bytes(&self) -> u64 {
        self.setup().config.max_response_bytes
    }

    /// Checks that the node is on the policy's network. A success is cached.
    ///
    /// # Errors
    ///
    /// Fails if the RPC request fails or the node is on another network.
    pub fn check_node(&self) -> Result<(), RpcError> {
        self.chain.check_network()
    }

    /// Sends `request` without payment. For a 402, selects a payment option that the policy and
    /// `max_amount` allow `agent`. Blocks, and signs nothing.
    pub(super) fn request_quote(
        &self,
        agent: &str,
        request: SellerRequest,
        seed: NonceSeed<'_>,
        max_amount: Option<Units>,
    ) -> Result<QuoteResponse, PayError> {
        let setup = self.setup();
        let (BuyerSetup { policy, config, .. }, (response, may_name_any_payee)) =
            (&*setup, setup.send_unpaid(agent, &request)?);
        if response.status() != StatusCode::PAYMENT_REQUIRED {
            let response = reject_mcp_payment_request(&request, response)
                .map_err(|cause| Reason::TermsRefused.with_detail(cause))?;
            return Ok(QuoteResponse::Free(response));
        }
        let quoted_ms = now_ms();
        let reject_terms = |cause| Reason::TermsRefused.with_detail(cause);
        let challenge = Challenge::from_response(response).map_err(reject_terms)?;
        self.check_node()?;
        let is_within_max = |price: &Price| max_amount.is_none_or(|limit| price.amount <= limit);
        let is_allowed = |price: &Price| {
            let payee = (!may_name_any_payee).then(|| price.pay_to.to_string());
            is_within_max(price)
                && policy.may_pay(agent, price.amount, &price.token.currency, payee.as_deref())
        };
        let mut price = challenge
            .select_price(config, is_allowed)
            .map_err(reject_terms)?;
        let purchase = self.look_up_nonce(config, seed)?;
        if let Some(asset) = purchase.spent_asset.filter(|asset| *asset != price.asset) {
            price = (challenge.select_price(config, |price| price.asset == asset))
                .map_err(reject_terms)?;
            Reason::TermsRefused.deny_unless(price.asset == asset, || {
                format!("this purchase was already paid in the token {asset}, which the seller no longer accepts")
            })?;
        }
        Reason::LimitAmount.deny_unless(is_within_max(&price), || {
            format!(
                "the price, {}, is over the request's maxAmount",
                policy.money(price.amount, &price.token.currency)
            )
        })?;
        if let (None, Some(delay)) = (purchase.spent_asset, self.restore_delay.get()) {
            delay.check_expired(config, quoted_ms)?;
        }

        let authorization = Authorization {
            reference: SettlementRef {
                chain_id: config.network.0,
                asset: price.asset,
                authorizer: self.address,
                nonce: purchase.nonce,
            },
            to: price.pay_to,
            value: price.amount,
            valid_before: (quoted_ms / 1000).saturating_add(price.validity_seconds),
        };
        let exchange = Box::new(Exchange {
            request,
            challenge,
            price,
            authorization,
            quoted_ms,
        });
        Ok(QuoteResponse::Payable(Quote {
            exchange,
            is_spent: purchase.spent_asset.is_some(),
            purchase_index: purchase.purchase_index,
            agent: agent.into(),
            may_name_any_payee,
        }))
    }

    /// Submits `quote` to `gate` for payment, and writes the seller's response to `sink`. The
    /// amount, currency and payee of `order` come from `quote`. Blocks.
    pub(super) fn pay_quote(
        &self,
        gate: &Gate,
        quote: Quote,
        order: Order,
        sink: Box<dyn ResponseSink>,
    ) -> Result<Attempt, PayError> {
        let (price, id) = (
            &quote.exchange.price,
            self.next_quote_id.fetch_add(1, Relaxed),
        );
        let asset = price.asset;
        self.refresh_balance(gate, asset, &price.token.currency)?;
        let order = Order {
            amount: price.amount,
            currency: price.token.currency.clone(),
            payee: price.pay_to.to_string(),
            agent: Some(quote.agent.clone()),
            payee_vouched: quote.may_name_any_payee,
            goods: Some(quote.exchange.describe_goods()),
            already_paid: quote.is_spent,
            rail_terms: id.to_le_bytes().into(),
            ..order
        };
        self.lock_pending_quotes().insert(id, (quote, sink));
        let attempt = gate.spend(RAIL, order).wait();
        self.lock_pending_quotes().remove(&id);
        if matches!(&attempt, Err(GateError::Denied(denial)) if denial.code == Reason::InsufficientFunds)
        {
            self.invalidate_balance(asset);
        }
        Ok(attempt?)
    }

    /// Resends the authorization of `attempt` with `request`, and writes the response to `sink`.
    /// Use this when no complete response arrived. The signature is the same, so it cannot pay
    /// twice.
    ///
    /// If the seller had responded with a `job` URL, polls that URL instead, even after the expiry.
    ///
    /// Returns `false`, without writing to `sink`, if the authorization has expired or was not
    /// signed by this gate, or if the seller responds with neither a 402 nor the content. Blocks.
    pub(super) fn resend(
        &self,
        attempt: &Attempt,
        request: &SellerRequest,
        job: Option<&str>,
        sink: &mut dyn ResponseSink,
    ) -> Result<bool, PayError> {
        let job = job.and_then(|url| request.build_follow_up(url));
        let Some((price, authorization)) =
            self.recover_authorization(attempt)
                .filter(|(_, authorization)| {
                    request.matches_evidence(&attempt.evidence)
                        && (job.is_some() || now_ms() < authorization.expiry_ms())
                })
        else {
            return Ok(false);
        };
        // The payment echoes parts of the 402 that the books do not store.
        let setup = self.setup();
        let (response, _) = setup.send_unpaid(&attempt.agent, request)?;
        // A seller may have recorded the payment, and respond without a 402.
        if response.status().is_success() && response.status() != StatusCode::ACCEPTED {
            stream_response(response, None, sink);
            return Ok(true);
        }
        let challenge = (response.status() == StatusCode::PAYMENT_REQUIRED)
            .then(|| Challenge::from_response(response));
        let Some(Ok(challenge)) = challenge else {
            return Ok(false);
        };
        let paid_request = PaidRequest {
            fetcher: &setup.fetcher,
            request,
            job,
            header: challenge.sign_payment_header(&price, &authorization, &self.wallet),
            expiry_ms: authorization.expiry_ms(),
        };
        paid_request
            .deliver(sink)
            .map(|_| true)
            .map_err(PayError::Seller)
    }

    /// Returns the price and the authorization that were signed for `attempt`, unless it was
    /// aborted.
    fn recover_authorization(&self, attempt: &Attempt) -> Option<(Price, Authorization)> {
        let (accepted, valid_before) = evidence::extract_signed_terms(&attempt.evidence)?;
        let price = Price::from_entry(accepted, &self.setup().config).ok()?;
        let authorization = Authorization {
            reference: attempt.payment_ref.as_ref()?.parse().ok()?,
            to: price.pay_to,
            value: price.amount,
            valid_before,
        };
        let is_own_authorization = attempt.rail.as_deref() == Some(RAIL)
            && authorization.reference.authorizer == self.address;
        let is_live = attempt.state != State::Aborted;
        (is_own_authorization && is_live && price_matches_request(&price, &attempt.request))
            .then_some((price, authorization))
    }

    pub(super) fn setup(&self) -> Arc<BuyerSetup> {
        self.setup.read().clone()
    }

    pub(super) fn set_setup(&self, setup: BuyerSetup) {
        *self.setup.write() = setup.into();
    }

    pub(super) fn lock_pending_quotes(&self) -> MutexGuard<'_, PendingQuotes> {
        self.pending_quotes.lock()
    }
}

/// Returns whether `price` has the amount, currency and payee of `request`.
pub(super) fn price_matches_request(price: &Price, request: &Request) -> bool {
    (request.amount, &request.currency) == (price.amount, &price.token.currency)
        && request.payee == price.pay_to.to_string()
}
