//! The wallet's balance, its outgoing payments, and the operator's withdrawals.

use std::time::{Duration, Instant};

use cedulon_core::{clock::now_ms, format::random_bytes};
use cedulon_issuer::{Attempt, Gate, GateError, Order, Reason, State, Units, agents::OPERATOR};
use cedulon_x402::{
    chain::{ChainExtractError, ExtractRequest, RecentPayments, SettlementRef},
    evm::{Address, Word},
};
use serde::{Deserialize, Serialize};

use super::{
    Buyer, PayError,
    authorization::Authorization,
    config::RAIL,
    rail::{AttemptData, VALID_BEFORE},
};

/// The gate deducts its own payments, so a cached balance misses only external transfers.
const BALANCE_CACHE_TTL: Duration = Duration::from_secs(1);
/// The time that the operator has to submit the transaction. Closing an epoch waits longer than
/// this for a withdrawal.
const WITHDRAWAL_VALIDITY_SECONDS: u64 = 20 * 60;

/// A withdrawal by the operator. The wallet has no ether, so another account submits the
/// transaction.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Withdrawal {
    /// The attempt, which gets a receipt once the chain shows the payment.
    #[serde(flatten)]
    pub attempt: Attempt,
    /// The transaction to submit; `None` once the attempt has ended.
    pub transaction: Option<Transaction>,
}

/// A call of the token's `transferWithAuthorization`, which pays only its payee regardless of the
/// sender.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    /// The token's contract.
    pub to: String,
    /// The call's data, in hex.
    pub data: String,
    /// The authorization's expiry, in POSIX milliseconds.
    pub expires_ms: u64,
}

impl Buyer {
    /// Signs a payment to `to`, which must be in the policy's `withdraw_to`, exempt from the
    /// policy's limits. Returns the attempt and its transaction. An identical call returns the same
    /// transaction while it is pending. Blocks.
    ///
    /// # Errors
    ///
    /// Fails if `currency` is unknown or unsupported, the balance cannot be read, or the gate
    /// denies the withdrawal.
    pub fn withdraw(
        &self,
        gate: &Gate,
        amount: Units,
        currency: &str,
        to: Address,
    ) -> Result<Withdrawal, PayError> {
        let setup = self.setup();
        let token = setup
            .config
            .tokens
            .iter()
            .find(|(_, token)| token.currency == currency);
        let (&asset, token) = token.ok_or_else(|| {
            Reason::ScopeCurrency
                .with_detail(format!("the policy has no token called {currency:?}"))
        })?;
        (setup.config.network.check_eip3009(asset))
            .map_err(|cause| Reason::RailRefused.with_detail(cause))?;
        self.invalidate_balance(asset);
        self.refresh_balance(gate, asset, currency)?;
        let (nonce, now_ms) = (
            random_bytes().map_err(|error| Reason::EngineFault.with_detail(error))?,
            now_ms(),
        );
        let mut authorization = Authorization {
            reference: SettlementRef {
                chain_id: setup.config.network.0,
                asset,
                authorizer: self.address(),
                nonce: Word::new(nonce),
            },
            to,
            value: amount,
            valid_before: now_ms / 1000 + WITHDRAWAL_VALIDITY_SECONDS,
        };
        let key = format!("{amount} {currency} to {to}");
        let latest = match gate.get_agent_attempt(OPERATOR, &key).wait() {
            Err(GateError::UnknownAttempt) => None,
            result => Some(result?.request.nonce),
        };
        let order = Order {
            idempotency_key: key,
            amount,
            currency: currency.into(),
            payee: to.to_string(),
            supersedes: latest,
            rail_terms: AttemptData::encode_withdrawal(&authorization, now_ms),
            ..Order::default()
        };
        let attempt = gate.withdraw(RAIL, order).wait()?;
        // Only the authorization recorded in the books is signed. It may come from a previous call.
        let reference = attempt
            .payment_ref
            .as_ref()
            .and_then(|payment_ref| payment_ref.parse().ok());
        let valid_before = attempt
            .evidence
            .get(VALID_BEFORE)
            .and_then(|value| value.as_u64());
        let recorded_terms = reference
            .zip(valid_before)
            .filter(|_| attempt.state == State::Pending);
        let transaction = recorded_terms.map(|recorded_terms| {
            (authorization.reference, authorization.valid_before) = recorded_terms;
            Transaction {
                to: asset.to_string(),
                data: authorization.build_call_data(&token.domain, &self.wallet),
                expires_ms: authorization.expiry_ms(),
            }
        });
        Ok(Withdrawal {
            attempt,
            transaction,
        })
    }

    /// Updates `gate` with the balance of each of the policy's tokens.
    pub(crate) fn refresh_balances(&self, gate: &Gate) -> Result<(), PayError> {
        (self.setup().config.tokens.iter())
            .try_for_each(|(asset, token)| self.refresh_balance(gate, *asset, &token.currency))
    }

    /// Returns whether the logs of any of the policy's tokens list every payment.
    pub(crate) fn has_auditable_token(&self) -> bool {
        self.setup().config.list_auditable_currencies().count() > 0
    }

    /// Returns the number of the first block whose time is after `time_ms`.
    pub(crate) fn find_first_block_after(&self, time_ms: u64) -> Result<u64, ChainExtractError> {
        Ok(self.chain.find_first_block_after(time_ms)?)
    }

    /// Returns the wallet's outgoing payments starting at `from_block`, or at the next block if
    /// `None`.
    pub(crate) fn fetch_recent_payments(
        &self,
        from_block: Option<u64>,
    ) -> Result<RecentPayments, ChainExtractError> {
        let setup = self.setup();
        let request = ExtractRequest {
            network: Some(setup.config.network),
            assets: setup.config.list_auditable_currencies().collect(),
            account: self.address(),
            window_ms: 0..u64::MAX,
        };
        self.chain.fetch_recent_payments(&request, from_block)
    }

    pub(super) fn refresh_balance(
        &self,
        gate: &Gate,
        asset: Address,
        currency: &str,
    ) -> Result<(), PayError> {
        if self
            .balance_read_at
            .lock()
            .get(&asset)
            .is_some_and(|read_at| read_at.elapsed() < BALANCE_CACHE_TTL)
        {
            return Ok(());
        }
        let requested_at = Instant::now();
        let settled_before = gate.get_settled_total(currency).wait()?;
        let balance = self.chain.fetch_balance(asset, self.address())?;
        let balance = balance.to_string().parse().unwrap_or(Units::MAX);
        gate.set_balance(currency, balance, settled_before);
        self.balance_read_at.lock().insert(asset, requested_at);
        Ok(())
    }

    /// Invalidates the cached balance of `asset`, so that the next payment queries the node and
    /// sees any deposit.
    pub(super) fn invalidate_balance(&self, asset: Address) {
        self.balance_read_at.lock().remove(&asset);
    }
}
