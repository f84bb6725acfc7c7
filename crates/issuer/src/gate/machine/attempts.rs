//! The inputs that open, settle and end an attempt.

use std::time::Instant;

use cedulon_core::objects::{DecisionToken, Signed};

use super::{Machine, SpendProgress};
use crate::{
    approvals::ApprovalDecision,
    attempt::{Attempt, PaymentReport, State},
    books::{
        Namespace, StoredAttempt,
        record::{AttemptNumber, ClosedRecord, OpenedRecord, Record, parse_evidence},
    },
    denial::{Denial, Reason},
    gate::{
        decision,
        decision::{AttemptOutcome, CheckedOrder},
        error::{Conflict, GateError},
        payments::{MAX_STORED_BYTES, RailTask},
    },
    rail::{Decision, Evidence, Payment, PaymentStatus},
    request::{Request, check_text},
    token::sign_token,
};

const MAX_REASON_BYTES: usize = 1024;

impl Machine {
    /// Opens an attempt that the rail called `rail_id` pays after the next commit.
    pub(crate) fn spend(
        &mut self,
        rail_id: &str,
        mut order: CheckedOrder,
    ) -> Result<SpendProgress, GateError> {
        self.check_token(&order.agent, order.token_hash)?;
        let latest = self
            .books
            .find_attempt(Namespace::AgentKey(&order.agent), &order.idempotency_key)?;
        let previous_nonce = latest
            .as_ref()
            .map(|stored| stored.attempt.request.nonce.clone());
        if let Some(stored) = latest.filter(|stored| !order.supersede(&stored.attempt)) {
            order.check_matches_original(&stored.attempt, Some(rail_id))?;
            return Ok(match self.books.ledger.open_attempts.get(&stored.number) {
                Some(open) if self.payments.is_paying(stored.number, open) => {
                    SpendProgress::Paying(stored.number)
                }
                _ => {
                    SpendProgress::Repeated(self.add_pending_reason(stored.number, stored.attempt))
                }
            });
        }
        let rail = self.payments.find_rail_index(rail_id).ok_or_else(|| {
            Reason::RailRefused.with_detail(format!(
                "the rail {rail_id:?} is not turned on in this gate's settings"
            ))
        })?;
        let terms = std::mem::take(&mut order.rail_terms);
        let mut opened = self.authorize(order, Some(rail_id), previous_nonce.as_deref())?;
        let token = self.issue_token(&opened)?;
        let prepared = self.payments.prepare(rail, &mut opened, &terms)?;
        let (number, request) = (self.books.ledger.next_attempt, opened.request.clone());
        self.books.append(Record::Opened(opened));
        self.add_evidence(number, prepared.evidence.clone());
        self.payments.queue(
            rail,
            number,
            Decision {
                request,
                token,
                prepared,
            },
        );
        Ok(SpendProgress::Paying(number))
    }

    /// Records a rail's response, from paying or from resolving, and returns the attempt.
    pub(crate) fn record_payment(
        &mut self,
        number: AttemptNumber,
        payment: Payment,
        now: Instant,
    ) -> Result<Attempt, GateError> {
        self.add_evidence(number, payment.evidence);
        let settled = |at_ms, paid| AttemptOutcome::Settled {
            payment_ref: None,
            at_ms,
            paid,
        };
        let outcome = match payment.status {
            PaymentStatus::Settled { at_ms } => settled(at_ms, None),
            PaymentStatus::SettledAs {
                at_ms,
                amount,
                payee,
            } => settled(at_ms, Some((amount, payee))),
            PaymentStatus::Aborted(reason) => AttemptOutcome::Aborted(reason),
            PaymentStatus::Unknown(reason) => return self.keep_open(number, reason, now),
        };
        (self.end_attempt(number, outcome))
            .or_else(|error| self.keep_open(number, error.to_string(), now))
    }

    /// Opens an attempt that an adapter pays, and returns its token.
    pub(crate) fn decide(
        &mut self,
        order: CheckedOrder,
    ) -> Result<(Attempt, Signed<DecisionToken>), GateError> {
        self.check_token(&order.agent, order.token_hash)?;
        if let Some(first) = self
            .books
            .find_attempt(Namespace::AdapterKey(&order.agent), &order.idempotency_key)?
        {
            order.check_matches_original(&first.attempt, None)?;
            return Ok((first.attempt, self.issue_token(&first.opened)?));
        }
        let opened = self.authorize(order, None, None)?;
        let (number, token) = (self.books.ledger.next_attempt, self.issue_token(&opened)?);
        self.books.append(Record::Opened(opened));
        Ok((self.get_open_attempt(number)?, token))
    }

    /// Redeems the token for `request`, whose signature and expiry have been checked.
    pub(crate) fn redeem(&mut self, request: &Request) -> Result<Attempt, GateError> {
        let stored = self.books.find_attempt(Namespace::Nonce, &request.nonce)?;
        let unused = stored.filter(|stored| {
            stored.attempt.state == State::Allowed && stored.attempt.request == *request
        });
        let StoredAttempt { number, opened, .. } = unused.ok_or_else(|| {
            Reason::DecisionReplay.with_detail("the token has been used, or its attempt aborted")
        })?;
        self.check_may_pay(opened.agent_id(), false)?;
        let open = self.books.ledger.open_attempts.get(&number);
        Reason::AgentRevoked.deny_unless(
            open.is_some_and(|open| !open.is_cancelled()),
            || "the operator revoked the agent after this token was issued",
        )?;
        self.books.append(Record::Redeemed(number));
        self.get_open_attempt(number)
    }

    /// Ends an adapter's attempt with `report`. If the attempt has ended, `report` must match its
    /// outcome.
    pub(crate) fn report(
        &mut self,
        nonce: &str,
        report: PaymentReport,
    ) -> Result<Attempt, GateError> {
        let StoredAttempt {
            number, attempt, ..
        } = self.find_stored_attempt(Namespace::Nonce, nonce)?;
        let outcome = match (attempt.state, report) {
            // A report on a rail's attempt may identify the payment differently, such as by its
            // transaction.
            (State::Settled, PaymentReport::Settled { payment_ref, .. })
                if attempt.rail.is_some() || attempt.payment_ref.as_ref() == Some(&payment_ref) =>
            {
                return Ok(attempt);
            }
            (State::Aborted, PaymentReport::Aborted { .. }) => return Ok(attempt),
            (State::Settled | State::Aborted, _) => return Err(Conflict::OtherOutcome.into()),
            _ if attempt.rail.is_some() => {
                let reason = self.add_pending_reason(number, attempt).reason;
                return Err(Conflict::AwaitsRail(
                    reason.unwrap_or("the payment is in progress".into()),
                )
                .into());
            }
            (State::Allowed, PaymentReport::Settled { .. }) => {
                return Err(Conflict::NotRedeemed.into());
            }
            (_, PaymentReport::Settled { payment_ref, at_ms }) => {
                check_text("ref", &payment_ref)?;
                AttemptOutcome::Settled {
                    payment_ref: Some(payment_ref),
                    at_ms,
                    paid: None,
                }
            }
            (_, PaymentReport::Aborted { reason }) => {
                AttemptOutcome::Aborted(reason.unwrap_or_else(|| "the adapter aborted it".into()))
            }
        };
        self.end_attempt(number, outcome)
    }

    /// Returns the task that queries the attempt's rail immediately, if its outcome is unknown.
    pub(crate) fn create_resolve_task(
        &self,
        nonce: &str,
        hint: Option<String>,
    ) -> Result<Option<RailTask>, GateError> {
        let number = self.find_stored_attempt(Namespace::Nonce, nonce)?.number;
        Ok(self
            .payments
            .create_immediate_query(number, &self.books.ledger, hint))
    }

    /// Returns the latest attempt whose nonce or idempotency key is `key`.
    pub(crate) fn get_attempt(
        &self,
        namespace: Namespace<'_>,
        key: &str,
    ) -> Result<Attempt, GateError> {
        let stored = self.find_stored_attempt(namespace, key)?;
        Ok(self.add_pending_reason(stored.number, stored.attempt))
    }

    /// Returns the record that opens the order's attempt, if it is allowed. `rail` is `None` for an
    /// adapter. `previous_nonce` is that of the attempt that the order supersedes.
    fn authorize(
        &mut self,
        mut order: CheckedOrder,
        rail: Option<&str>,
        previous_nonce: Option<&str>,
    ) -> Result<OpenedRecord, GateError> {
        self.check_may_pay(&order.agent, order.already_paid)?;
        if !order.has_explicit_nonce {
            let namespace = match rail {
                Some(_) => Namespace::AgentKey(&order.agent),
                None => Namespace::AdapterKey(&order.agent),
            };
            order.request.nonce =
                self.books
                    .derive_nonce(namespace, &order.idempotency_key, previous_nonce);
        }
        // A derived nonce is checked too, since another order may have chosen it.
        let is_replay = self
            .books
            .find_attempt(Namespace::Nonce, &order.request.nonce)?
            .is_some();
        Reason::ReplayNonce.deny_unless(!is_replay, || "the nonce has been accepted before")?;
        let (ledger, policy, clock) = (&self.books.ledger, &self.books.policy, self.clock.read());
        order.admit(ledger, policy, &self.wallet, clock)?;
        let Some(mut request) = order.build_approval_request(rail, ledger, policy, clock) else {
            return Ok(order.into_opened_record(None, ledger, policy, clock));
        };
        match ledger
            .approvals
            .check_approval(&order.agent, &mut request, clock.confirmed_ms)
        {
            ApprovalDecision::NotRequired => {
                Ok(order.into_opened_record(None, ledger, policy, clock))
            }
            ApprovalDecision::Granted => {
                Ok(order.into_opened_record(Some(request.id), ledger, policy, clock))
            }
            ApprovalDecision::Denied(denial) => Err(denial.into()),
            ApprovalDecision::RequestApproval(denial) => {
                self.books
                    .append(Record::ApprovalRequestUpdated(order.agent, request));
                Err(denial.into())
            }
        }
    }

    fn issue_token(&self, opened: &OpenedRecord) -> Result<Signed<DecisionToken>, Denial> {
        self.check_signer_limit(&*self.signer, Some(opened))?;
        sign_token(
            &opened.request,
            opened.policy_hash,
            opened.expiry_ms,
            &*self.signer,
        )
    }

    /// Signs the receipt of an open attempt. If the signer fails, the attempt stays open.
    fn end_attempt(
        &mut self,
        number: AttemptNumber,
        outcome: AttemptOutcome,
    ) -> Result<Attempt, GateError> {
        self.check_confirmed()?;
        let (ledger, clock) = (&self.books.ledger, self.clock.read());
        let open = ledger
            .open_attempts
            .get(&number)
            .ok_or(GateError::UnknownAttempt)?;
        let claims = decision::build_receipt_claims(
            ledger,
            &self.books.policy,
            &open.opened,
            &outcome,
            clock,
        );
        let receipt = Signed::sign(claims, &*self.signer)?;
        let (reason, paid) = match outcome {
            AttemptOutcome::Settled { paid, .. } => (None, paid),
            AttemptOutcome::Aborted(reason) => (Some(truncate_reason(reason)), None),
        };
        let closed = ClosedRecord {
            attempt: number,
            at_ms: clock.window_ms(ledger.compute_time_floor_ms()),
            receipt_ms: receipt.claims().timestamp_ms,
            settled: reason.is_none(),
            receipt: receipt.bytes().to_vec(),
            reason,
            evidence: open.evidence.clone(),
            manifest_offset: open.opened.manifest.as_ref().map(|_| open.offset),
            paid,
            confirmed_ms: clock.get_lagging_confirmed_ms(ledger.compute_time_floor_ms()),
        };
        let attempt =
            self.books
                .build_closed_attempt(&open.opened, &closed, receipt, ledger.chain.issuer);
        if closed.settled {
            let Request {
                amount, currency, ..
            } = &attempt.request;
            self.wallet.add_settled(
                currency,
                closed.paid.as_ref().map_or(*amount, |paid| paid.0),
            );
        }
        self.books.append(Record::Closed(closed));
        self.payments.finish(number);
        Ok(attempt)
    }

    fn keep_open(
        &mut self,
        number: AttemptNumber,
        reason: String,
        now: Instant,
    ) -> Result<Attempt, GateError> {
        if let Some(open) = self.books.ledger.open_attempts.get(&number) {
            self.payments
                .retry_later(number, open, truncate_reason(reason), now);
        }
        self.get_open_attempt(number)
    }

    /// Aborts the attempts whose tokens were never redeemed, and now cannot be.
    pub(super) fn expire_tokens(&mut self, clock_ms: u64) {
        let open = self.books.ledger.open_attempts.iter();
        let expired =
            open.filter(|(_, open)| !open.may_have_paid && clock_ms > open.opened.expiry_ms);
        for number in expired.map(|(number, _)| *number).collect::<Vec<_>>() {
            // After a signer failure, retry at the next tick.
            if self
                .end_attempt(
                    number,
                    AttemptOutcome::Aborted("its token expired unused".into()),
                )
                .is_err()
            {
                break;
            }
        }
    }

    fn add_evidence(&mut self, number: AttemptNumber, new_evidence: Evidence) {
        let Some(open) = self
            .books
            .ledger
            .open_attempts
            .get(&number)
            .filter(|_| !new_evidence.is_empty())
        else {
            return;
        };
        let mut evidence = parse_evidence(open.evidence.as_deref());
        evidence.extend(new_evidence);
        let json = serde_json::Value::Object(evidence).to_string();
        if json.len() > MAX_STORED_BYTES {
            let nonce = &open.opened.request.nonce;
            tracing::warn!(nonce, "a rail's evidence exceeds 1 MiB, and is not stored");
        } else if open.evidence.as_ref() != Some(&json) {
            self.books.append(Record::EvidenceUpdated(number, json));
        }
    }

    pub(super) fn find_stored_attempt(
        &self,
        namespace: Namespace<'_>,
        key: &str,
    ) -> Result<StoredAttempt, GateError> {
        self.books
            .find_attempt(namespace, key)?
            .ok_or(GateError::UnknownAttempt)
    }

    pub(super) fn get_open_attempt(&self, number: AttemptNumber) -> Result<Attempt, GateError> {
        let open = self
            .books
            .ledger
            .open_attempts
            .get(&number)
            .ok_or(GateError::UnknownAttempt)?;
        Ok(self.add_pending_reason(number, self.books.build_open_attempt(open)))
    }

    /// Sets the reason why `attempt` is still open, which the books do not store.
    fn add_pending_reason(&self, number: AttemptNumber, mut attempt: Attempt) -> Attempt {
        if let Some(open) = self.books.ledger.open_attempts.get(&number) {
            attempt.reason = self.payments.get_pending_reason(number, open);
        }
        attempt
    }
}

fn truncate_reason(mut reason: String) -> String {
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    reason
}
