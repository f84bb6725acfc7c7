//! The [`Rail`] implementation of [`Buyer`]: signs and sends an allowed payment, and resolves its
//! outcome.

use std::{error::Error, thread, time::Duration};

use backon::{BlockingRetryable, ConstantBuilder};
use cedulon_core::clock::{display_ms, now_ms};
use cedulon_issuer::{Decision, Evidence, Payment, PaymentStatus, Policy, Prepared, Rail, Request};
use cedulon_x402::{
    chain::{Action, RpcError, SettlementRef},
    evm::{Word, parse_address},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Buyer, ResponseSink, SetupError,
    authorization::Authorization,
    buyer::{BuyerSetup, Quote, price_matches_request},
    challenge::parse_json_string,
    config::{RAIL, RailConfig},
    evidence::{self, Exchange},
    exchange::{Delivery, PaidRequest},
    outcome::AuthorizationState,
};

/// The retry schedule while the node does not show a payment that the seller reports as settled.
const NODE_LAG_BACKOFF: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(250))
    .with_max_times(12);
/// The evidence member with a withdrawal's expiry, in POSIX seconds.
pub(super) const VALID_BEFORE: &str = "validBefore";
/// The evidence member with [`NonceSeed::purchase_index`](super::NonceSeed::purchase_index).
pub(super) const PURCHASE_INDEX: &str = "purchaseIndex";
/// The evidence member with the time at which the gate learned the outcome. The receipt has the
/// block's time, which can be much earlier.
pub(super) const RESOLVED_MS: &str = "resolvedMs";
const NO_QUOTE: &str = "no seller has quoted these terms, so nothing was signed";

/// An attempt's [`Prepared::data`], which suffices to resolve its outcome after a crash.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AttemptData {
    version: u32,
    reference: SettlementRef,
    quoted_ms: u64,
    valid_before: u64,
    /// The key in [`Buyer::lock_pending_quotes`]. Invalid after a restart.
    #[serde(default)]
    quote_id: u64,
    /// Whether the operator, instead of a seller, submits the authorization to the chain.
    #[serde(default)]
    is_withdrawal: bool,
}

impl AttemptData {
    const VERSION: u32 = 1;

    /// Returns the `rail_terms` of a withdrawal.
    pub(super) fn encode_withdrawal(authorization: &Authorization, quoted_ms: u64) -> Vec<u8> {
        let data = Self {
            version: Self::VERSION,
            reference: authorization.reference,
            quoted_ms,
            valid_before: authorization.valid_before,
            quote_id: 0,
            is_withdrawal: true,
        };
        json!(data).to_string().into()
    }

    fn from_prepared(prepared: &Prepared) -> Option<Self> {
        let data = serde_json::from_slice(&prepared.data).ok();
        data.filter(|data: &Self| data.version == Self::VERSION)
    }
}

impl Rail for Buyer {
    fn id(&self) -> &str {
        RAIL
    }

    fn prepare(&self, request: &Request, terms: &[u8]) -> Result<Prepared, String> {
        if let Ok(AttemptData {
            reference,
            valid_before,
            is_withdrawal: true,
            ..
        }) = serde_json::from_slice(terms)
        {
            return Ok(Prepared {
                payment_ref: reference.to_string(),
                data: terms.into(),
                evidence: Evidence::from_iter([(VALID_BEFORE.into(), valid_before.into())]),
            });
        }
        let (quote_id, pending_quotes) = (
            u64::from_le_bytes(terms.try_into().or(Err(NO_QUOTE))?),
            self.lock_pending_quotes(),
        );
        let quote = pending_quotes
            .get(&quote_id)
            .filter(|(quote, _)| price_matches_request(&quote.exchange.price, request));
        let (
            Quote {
                exchange,
                is_spent,
                purchase_index,
                agent,
                may_name_any_payee,
            },
            _,
        ) = quote.ok_or(NO_QUOTE)?;
        // The receipt will name the current policy, which may have changed since the quote.
        let setup = self.setup();
        if !(setup
            .config
            .authorize_request(&setup.policy, agent, &exchange.request))
        .is_ok_and(|is_still_allowed| is_still_allowed || !may_name_any_payee)
        {
            return Err(
                "the policy has changed since the quote was requested; repeat the request".into(),
            );
        }
        let Authorization {
            reference,
            valid_before,
            ..
        } = exchange.authorization;
        let data = AttemptData {
            version: AttemptData::VERSION,
            reference,
            quoted_ms: exchange.quoted_ms,
            valid_before,
            quote_id,
            is_withdrawal: false,
        };
        let mut evidence = exchange.build_opening_evidence(!is_spent);
        evidence.insert(PURCHASE_INDEX.into(), json!(purchase_index));
        Ok(Prepared {
            payment_ref: reference.to_string(),
            data: json!(data).to_string().into(),
            evidence,
        })
    }

    fn pay(&self, decision: &Decision) -> Payment {
        let (prepared, request) = (decision.prepared(), decision.request());
        let data = AttemptData::from_prepared(prepared);
        if data.as_ref().is_some_and(|data| data.is_withdrawal) {
            return PaymentStatus::Unknown("its transaction has yet to be sent".into()).into();
        }
        match data.and_then(|data| self.lock_pending_quotes().remove(&data.quote_id)) {
            Some((Quote { is_spent: true, .. }, _)) => {
                self.resolve_on_chain(prepared, request, None)
            }
            Some((quote, mut sink)) => self.sign_and_send(&quote.exchange, &mut *sink, request),
            None => PaymentStatus::Aborted(NO_QUOTE.into()).into(),
        }
    }

    fn resolve(&self, attempt: &Prepared, request: &Request) -> Payment {
        self.resolve_on_chain(attempt, request, None)
    }

    fn resolve_with_hint(&self, attempt: &Prepared, request: &Request, hint: &str) -> Payment {
        self.resolve_on_chain(attempt, request, hint.parse().ok())
    }

    fn payee_name(&self, input: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
        Ok(parse_address(input)?.to_string())
    }

    fn check_policy(&self, policy: &Policy) -> Result<(), Box<dyn Error + Send + Sync>> {
        let setup = self.setup();
        let network = setup.config.network;
        let config = RailConfig::from_policy(policy)?.filter(|config| config.network == network);
        let config = config.ok_or(SetupError::OtherNetwork(network))?;
        // A gate that already has an unsupported token must be able to reload `withdraw_to`.
        let current_tokens = Vec::from_iter(setup.config.list_unsupported_tokens());
        let added_token =
            (config.list_unsupported_tokens()).find(|token| !current_tokens.contains(token));
        added_token.map_or(Ok(()), |token| Err(token.into()))
    }

    fn set_policy(&self, policy: &Policy) {
        if let Ok(Some(setup)) = BuyerSetup::from_policy(policy) {
            self.set_setup(setup);
        }
    }
}

impl Buyer {
    fn sign_and_send(
        &self,
        exchange: &Exchange,
        sink: &mut dyn ResponseSink,
        request: &Request,
    ) -> Payment {
        let Exchange {
            challenge,
            price,
            authorization,
            ..
        } = exchange;
        let (reference, expiry_ms) = (authorization.reference, authorization.expiry_ms());
        let header = challenge.sign_payment_header(price, authorization, &self.wallet);
        let setup = self.setup();
        let paid_request = PaidRequest {
            fetcher: &setup.fetcher,
            request: &exchange.request,
            job: None,
            header,
            expiry_ms,
        };
        match paid_request.deliver(sink) {
            Ok(delivery) => {
                let state = self.poll_authorization_state(&delivery, reference, expiry_ms);
                build_payment(
                    state,
                    request,
                    expiry_ms,
                    exchange.build_delivery_evidence(delivery, &setup.config.signers),
                )
            }
            Err(error) => {
                PaymentStatus::Aborted(format!("the signature was never sent: {error}")).into()
            }
        }
    }

    /// Returns the authorization's state after `delivery`. If the seller reports a settlement,
    /// retries for a few seconds until the node shows it.
    fn poll_authorization_state(
        &self,
        delivery: &Delivery,
        reference: SettlementRef,
        expiry_ms: u64,
    ) -> Result<AuthorizationState, RpcError> {
        let settle_response = delivery.parse_settle_response();
        let transaction = parse_json_string(&settle_response["transaction"]);
        let claims_payment = settle_response["success"] == true || transaction.is_some();
        let query_state =
            || match self
                .chain
                .fetch_authorization_state(reference, expiry_ms, transaction)
            {
                lagging @ Ok(AuthorizationState::Open | AuthorizationState::Spent)
                    if claims_payment =>
                {
                    Err(Box::new(lagging))
                }
                state => Ok(state),
            };
        query_state
            .retry(NODE_LAG_BACKOFF)
            .sleep(thread::sleep)
            .call()
            .unwrap_or_else(|lagging| *lagging)
    }

    fn resolve_on_chain(
        &self,
        prepared: &Prepared,
        request: &Request,
        hint: Option<Word>,
    ) -> Payment {
        let unknown = |reason: &str| PaymentStatus::Unknown(reason.into()).into();
        match AttemptData::from_prepared(prepared) {
            None => unknown("a newer version of the gate created the attempt"),
            Some(data) if data.reference.chain_id != self.setup().config.network.0 => {
                unknown("the attempt is on another network than the policy's")
            }
            Some(data) => {
                let expiry_ms = data.valid_before.saturating_mul(1000);
                build_payment(
                    self.chain
                        .fetch_authorization_state(data.reference, expiry_ms, hint),
                    request,
                    expiry_ms,
                    Evidence::new(),
                )
            }
        }
    }
}

/// Converts an authorization's `state` to the [`Payment`] that is reported to the gate.
fn build_payment(
    state: Result<AuthorizationState, RpcError>,
    request: &Request,
    expiry_ms: u64,
    mut evidence: Evidence,
) -> Payment {
    let unknown = |reason: &str| PaymentStatus::Unknown(reason.into());
    let status = match state {
        Ok(AuthorizationState::Paid { event, at_ms }) => {
            evidence.extend(evidence::build_chain_evidence(&event));
            let at_ms = Some(at_ms);
            // The nonce may have been used by a previous authorization, on other terms.
            match event.action {
                Action::Settled { to, value, .. } => {
                    match (value.to_string().parse(), to.to_string()) {
                        (Ok(amount), payee)
                            if (amount, &payee) == (request.amount, &request.payee) =>
                        {
                            PaymentStatus::Settled { at_ms }
                        }
                        (Ok(amount), payee) => PaymentStatus::SettledAs {
                            at_ms,
                            amount,
                            payee,
                        },
                        (Err(_), _) => unknown("the chain shows an amount too large for the books"),
                    }
                }
                _ => PaymentStatus::Settled { at_ms },
            }
        }
        Ok(AuthorizationState::Cancelled(event)) => {
            evidence.extend(evidence::build_chain_evidence(&event));
            PaymentStatus::Aborted("the authorization was cancelled".into())
        }
        Ok(AuthorizationState::Expired) => {
            PaymentStatus::Aborted("the authorization expired unused".into())
        }
        Ok(AuthorizationState::Open) => unknown(&format!(
            "the chain does not show it paid, but it can be used until {}",
            display_ms(expiry_ms)
        )),
        Ok(AuthorizationState::Cancelling) => {
            unknown("the authorization is cancelled in a block that is not final yet")
        }
        Ok(AuthorizationState::Spent) => {
            unknown("the nonce is spent, but the node does not show its log yet")
        }
        Err(error) => PaymentStatus::Unknown(error.to_string()),
    };
    if !matches!(status, PaymentStatus::Unknown(_)) {
        evidence.insert(RESOLVED_MS.into(), now_ms().into());
    }
    Payment {
        evidence,
        ..status.into()
    }
}
