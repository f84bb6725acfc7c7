//! The Policy Decision Point: whether an order is allowed, and the claims of its receipt. These are
//! pure functions of the books and the time.

use cedulon_core::{
    clock::display_duration,
    format::{Hash, PublicKey, Verifier},
    objects::{Manifest, Outcome, SpendReceipt},
};

use super::time::ClockReading;
use crate::{
    agents::{FIRST_AGENT, OPERATOR},
    approvals::{ApprovalRequest, ApprovalState},
    attempt::Attempt,
    books::{ledger::Ledger, record::OpenedRecord},
    denial::{Denial, Reason},
    policy::Policy,
    request::{Order, PurchaseDetails, Request, check_nonce, check_text},
    units::Units,
    wallet::Wallet,
};

/// Bounds the threads of slow rails, and the work of each tick.
const MAX_OPEN_ATTEMPTS: usize = 2048;
/// The maximum length of a description in an approval request.
const MAX_DESCRIPTION_CHARS: usize = 500;
/// How far ahead of the gate's clock a rail may date a receipt. A witness accepts a checkpoint that
/// ends up to five minutes ahead.
const MAX_RAIL_LEAD_MS: u64 = 60_000;

/// An [`Order`] whose fields are well formed.
pub(super) struct CheckedOrder {
    /// The id of the agent that spends.
    pub agent: String,
    pub token_hash: Option<Hash>,
    pub idempotency_key: String,
    pub request: Request,
    /// Whether the caller chose the nonce. If not, it is empty until the machine derives it.
    pub has_explicit_nonce: bool,
    pub rail_terms: Vec<u8>,
    supersedes: Option<String>,
    aborted_tries: u32,
    payee_vouched: bool,
    goods: Option<PurchaseDetails>,
    pub already_paid: bool,
    manifest: Option<Vec<u8>>,
    /// The manifest's terms and publisher. An invalid manifest is denied only after the idempotency
    /// key is looked up, so that a change of publishers cannot hide the first result.
    manifest_terms: Result<Option<(Manifest, PublicKey)>, Denial>,
}

/// The final outcome of an attempt.
pub(super) enum AttemptOutcome {
    Settled {
        /// The ref that an adapter reports. An in-process rail chooses its ref before paying.
        payment_ref: Option<String>,
        at_ms: Option<u64>,
        /// The amount and the payee, if they are not the request's.
        paid: Option<(Units, String)>,
    },
    Aborted(String),
}

impl CheckedOrder {
    /// Runs the checks that need no books, so that they can run on the caller's thread.
    pub(super) fn new(order: Order, policy: &Policy, verifier: &Verifier) -> Result<Self, Denial> {
        check_text("idempotencyKey", &order.idempotency_key)?;
        check_text("currency", &order.currency)?;
        check_text("payee", &order.payee)?;
        (order.tool.iter()).try_for_each(|tool| check_text("tool", tool))?;
        (order.agent.iter()).try_for_each(|agent| check_text("agent", agent))?;
        let agent = (order.agent.as_deref()).map_or(FIRST_AGENT, |name| policy.agent_id(name));
        Reason::AgentRevoked.deny_unless(agent != OPERATOR, || "the gate has no such agent")?;
        let has_explicit_nonce = order.nonce.is_some();
        let nonce = match order.nonce {
            Some(nonce) => check_nonce(&nonce).map(|()| nonce)?,
            None => String::new(),
        };
        let manifest = order.manifest.map(|hex| const_hex::decode(hex.trim()));
        let manifest = manifest.transpose().map_err(|_| {
            Reason::ManifestMalformed.with_detail("expected the manifest's COSE bytes in hex")
        })?;
        let terms = (manifest.as_deref()).map(|cose| policy.authenticate(cose, verifier));
        Ok(Self {
            agent: agent.into(),
            token_hash: order.token_hash,
            goods: order.goods,
            already_paid: order.already_paid,
            idempotency_key: order.idempotency_key,
            request: Request {
                amount: order.amount,
                currency: order.currency,
                manifest_hash: manifest.as_deref().map(Hash::of),
                nonce,
                payee: order.payee,
                tool: order.tool,
            },
            has_explicit_nonce,
            rail_terms: order.rail_terms,
            supersedes: order.supersedes,
            aborted_tries: 0,
            payee_vouched: order.payee_vouched,
            manifest_terms: terms.transpose(),
            manifest,
        })
    }

    /// Returns whether the order supersedes `latest`, the latest attempt under its idempotency key.
    /// If so, updates `aborted_tries`.
    pub(super) fn supersede(&mut self, latest: &Attempt) -> bool {
        let is_new =
            latest.receipt.is_some() && self.supersedes.as_ref() == Some(&latest.request.nonce);
        if is_new {
            self.aborted_tries = latest.aborted_tries_after();
        }
        is_new
    }

    /// Denies the order as a conflict unless it has the same request and `rail` as `first`.
    pub(super) fn check_matches_original(
        &self,
        first: &Attempt,
        rail: Option<&str>,
    ) -> Result<(), Denial> {
        let mut request = self.request.clone();
        if !self.has_explicit_nonce {
            request.nonce.clone_from(&first.request.nonce);
        }
        Reason::IdempotencyConflict.deny_unless(
            request == first.request && first.rail.as_deref() == rail,
            || "this idempotency key was used for another request",
        )
    }

    /// Denies the order unless the policy, the budgets and the wallet allow it. Approval is checked
    /// separately.
    pub(super) fn admit(
        &self,
        ledger: &Ledger,
        policy: &Policy,
        wallet: &Wallet,
        clock: ClockReading,
    ) -> Result<(), Denial> {
        Reason::ClockJumped.deny_unless(clock.jump_ms == 0, || {
            format!(
                "the gate's clock jumped {} ahead, and no witness has confirmed it; its operator \
                 must set it back or, if it is right, restart the gate with --trust-clock",
                display_duration(clock.jump_ms)
            )
        })?;
        let (agent, request) = (self.agent.as_str(), &self.request);
        if agent == OPERATOR {
            policy.admit_withdrawal(request)?;
        } else {
            let terms = self
                .manifest_terms
                .as_ref()
                .map_err(Denial::clone)?
                .as_ref();
            // An audit compares a manifest's expiry with the receipt's time, not with the clock's.
            let receipt_ms = ledger.chain.clamp_receipt_time(clock.time_ms);
            policy.admit(agent, request, terms, self.payee_vouched, receipt_ms)?;
            // A denial cannot undo a payment, and would leave it without a receipt.
            if !self.already_paid {
                let window_ms = clock.get_confirmed_window_ms(ledger.latest_ms);
                ledger.usage.admit(policy, agent, request, window_ms)?;
            }
        }
        // An agent may use no more slots than it leaves free, so another agent always has one.
        let (agent_open_count, free_slot_count) = (
            ledger.usage.open_attempt_count(agent),
            MAX_OPEN_ATTEMPTS.saturating_sub(ledger.open_attempts.len()),
        );
        Reason::TooManyOpen.deny_unless(
            agent_open_count < free_slot_count && ledger.next_attempt < u32::MAX,
            || format!("{agent_open_count} of this agent's attempts await their outcome"),
        )?;
        match wallet.balance(&request.currency) {
            Some(balance) if !self.already_paid => check_funds(request, balance, ledger, policy),
            _ => Ok(()),
        }
    }

    /// Returns the approval request for paying the order over `rail`, or `None` if neither the
    /// policy nor a previous request can block it. `new_payee` is set for any payee for which the
    /// policy requires approval, approved or not.
    pub(super) fn build_approval_request(
        &self,
        rail: Option<&str>,
        ledger: &Ledger,
        policy: &Policy,
        clock: ClockReading,
    ) -> Option<ApprovalRequest> {
        let now_ms = clock.time_ms;
        let (agent, request) = (self.agent.as_str(), &self.request);
        let Request {
            amount,
            currency,
            manifest_hash,
            payee,
            tool,
            ..
        } = request;
        let new_payee = !self.payee_vouched && policy.asks_about(agent, payee);
        let large_amount = policy.asks_above(agent, request);
        let needs_approval = large_amount || new_payee && !ledger.approvals.payees.contains(payee);
        if agent == OPERATOR || !(needs_approval || ledger.approvals.has_requests(agent)) {
            return None;
        }
        // A seller that the policy trusts may specify a different payee on each retry.
        let (goods, fixed_payee) = (self.goods.as_ref(), (!self.payee_vouched).then_some(payee));
        let payment = (
            &self.idempotency_key,
            rail,
            amount,
            currency,
            manifest_hash,
            tool,
            goods.map(|item| item.request_hash),
        );
        let compute_id = |payee: Option<&String>| {
            let subject = serde_json::json!([agent, payee, payment]);
            const_hex::encode(&Hash::of(subject.to_string().as_bytes()).0[..16])
        };
        // A reload may change `payee_vouched`, and so the id. A rejection under either id applies.
        let mut rejections = ledger
            .approvals
            .list_rejections(agent, now_ms, clock.confirmed_ms);
        let rejection = rejections.find(|rejected| {
            rejected.id == compute_id(None)
                || rejected.id == compute_id(fixed_payee.or(Some(&rejected.payee)))
        });
        let manifest = self
            .manifest_terms
            .iter()
            .flatten()
            .map(|(terms, _)| &terms.description)
            .next();
        let truncate = |text: &String| text.chars().take(MAX_DESCRIPTION_CHARS).collect();
        Some(ApprovalRequest {
            id: rejection.map_or_else(|| compute_id(fixed_payee), |rejected| rejected.id.clone()),
            state: ApprovalState::Waiting,
            agent: policy.agent_name(agent).into(),
            payee: payee.clone(),
            amount: *amount,
            currency: currency.clone(),
            decimals: policy.decimals(currency),
            method: goods.map(|item| truncate(&item.method)),
            url: goods.map(|goods| goods.url.clone()),
            body: goods.and_then(|goods| goods.body.clone()),
            description: goods
                .and_then(|item| item.description.as_ref())
                .or(manifest)
                .map(truncate),
            tool: tool.clone(),
            new_payee,
            large_amount,
            asked_ms: now_ms,
            expires_ms: now_ms.saturating_add(policy.approval_lifetime_ms(agent)),
        })
    }

    /// Returns the record that opens the attempt, once it is admitted and has any required
    /// `approval`.
    pub(super) fn into_opened_record(
        self,
        approval: Option<String>,
        ledger: &Ledger,
        policy: &Policy,
        clock: ClockReading,
    ) -> OpenedRecord {
        let (terms, publisher) = self.manifest_terms.ok().flatten().unzip();
        // A verifier of the token has only the clock, so the lifetime counts from that. A token
        // that outlived its manifest would pay on expired terms.
        let expiry_ms = (clock
            .time_ms
            .saturating_add(policy.token_lifetime_ms(&self.agent)))
        .min(terms.map_or(u64::MAX, |terms| terms.expires_at_ms));
        OpenedRecord {
            at_ms: clock.window_ms(ledger.compute_time_floor_ms()),
            idempotency_key: self.idempotency_key,
            request: self.request,
            policy_hash: policy.hash(),
            expiry_ms,
            route: None,
            manifest: self.manifest,
            publisher: publisher.map(|key| key.to_string()),
            aborted_tries: Some(self.aborted_tries).filter(|tries| *tries > 0),
            agent: Some(self.agent).filter(|agent| agent != FIRST_AGENT),
            approval,
            confirmed_ms: clock.get_lagging_confirmed_ms(ledger.compute_time_floor_ms()),
        }
    }
}

/// Denies `request` unless `balance` covers it and all open attempts. The denial does not reveal
/// the balance.
fn check_funds(
    request: &Request,
    balance: Units,
    ledger: &Ledger,
    policy: &Policy,
) -> Result<(), Denial> {
    let open = ledger
        .open_attempts
        .values()
        .map(|open| &open.opened.request);
    let reserved: u128 = open
        .filter(|open_request| open_request.currency == request.currency)
        .map(|open_request| open_request.amount.0)
        .sum();
    Reason::InsufficientFunds.deny_unless(reserved + request.amount.0 <= balance.0, || {
        let amount = policy.money(request.amount, &request.currency);
        format!("the wallet's balance, less what open attempts may take, does not cover {amount}")
    })
}

/// Denies a new payment of an agent that may not spend now. The operator can always withdraw, since
/// that is how money is taken out of a wallet whose key may be stolen.
pub(super) fn check_may_spend(
    ledger: &Ledger,
    agent: &str,
    already_paid: bool,
) -> Result<(), Denial> {
    if agent == OPERATOR {
        return Ok(());
    }
    ledger.agent_registry.check_may_spend(agent)?;
    Reason::UnreceiptedPayment.deny_unless(ledger.unreceipted.is_empty() || already_paid, || {
        "money left the wallet without the gate, so nothing is spent until the operator runs `witness gate resume`"
    })
}

/// Denies any new payment once the issuer's key is known to be revoked.
pub(super) fn check_key(ledger: &Ledger) -> Result<(), Denial> {
    Reason::KeyRevoked.deny_unless(
        !ledger.revoked,
        || "the gate's key is revoked at the witness; its operator must start a new gate with a new key",
    )
}

/// Returns the claims of the next receipt, which ends the attempt that `opened` began.
pub(super) fn build_receipt_claims(
    ledger: &Ledger,
    policy: &Policy,
    opened: &OpenedRecord,
    attempt_outcome: &AttemptOutcome,
    clock: ClockReading,
) -> SpendReceipt {
    let (request, clock_ms) = (&opened.request, clock.time_ms);
    let (outcome, requested_ms, reported_ref, paid) = match attempt_outcome {
        AttemptOutcome::Settled {
            payment_ref,
            at_ms,
            paid,
        } => {
            // A clock that is behind the books would give payments of several windows one date.
            let latest_ms = clock
                .window_ms(ledger.latest_ms)
                .max(clock_ms.saturating_add(MAX_RAIL_LEAD_MS));
            let at_ms = at_ms.unwrap_or(clock_ms).min(latest_ms);
            (Outcome::Settled, at_ms, payment_ref.clone(), paid.clone())
        }
        AttemptOutcome::Aborted(_) => (Outcome::Aborted, opened.at_ms.min(clock_ms), None, None),
    };
    let (amount, payee) = paid.unwrap_or_else(|| (request.amount, request.payee.clone()));
    let rail_ref = opened.route.as_ref().map(|route| route.payment_ref.clone());
    SpendReceipt {
        payer: policy.agent_name(opened.agent_id()).into(),
        payee,
        amount: amount.to_string(),
        currency: request.currency.clone(),
        policy_hash: opened.policy_hash.to_string(),
        manifest_hash: request.manifest_hash.map(|hash| hash.to_string()),
        no_manifest: request.manifest_hash.is_none(),
        payment_ref: rail_ref.or(reported_ref),
        timestamp_ms: ledger.chain.clamp_receipt_time(requested_ms),
        nonce: request.nonce.clone(),
        prev_receipt_hash: ledger.chain.head.map(|head| head.to_string()),
        outcome,
    }
}
