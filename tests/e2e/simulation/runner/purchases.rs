//! Purchases, as an agent and an adapter make them.

use cedulon_issuer::{Attempt, GateError, Order, PaymentReport, PaymentStatus, Reason, State};
use proptest::test_runner::TestCaseResult;

use super::{
    super::{
        event::{Coverage, Interruption, Purchase, Route},
        model::{Approval, PurchaseRecord},
        rail::RAIL_ID,
    },
    Simulation,
};

impl Simulation<'_> {
    pub(super) fn begin_purchase(
        &mut self,
        purchase: Purchase,
        interruption: Option<Interruption>,
    ) -> TestCaseResult {
        let token_hash = self.model.decisions.tokens.get(purchase.agent).copied();
        self.model.purchases.push(PurchaseRecord {
            purchase,
            token_hash,
        });
        self.send_purchase(self.model.purchases.len() - 1, interruption)
    }

    pub(super) fn retry_all(&mut self) -> TestCaseResult {
        (0..self.model.purchases.len()).try_for_each(|index| self.send_purchase(index, None))
    }

    /// Sends the purchase at `index`, and checks any transfer that results.
    pub(super) fn send_purchase(
        &mut self,
        index: usize,
        interruption: Option<Interruption>,
    ) -> TestCaseResult {
        let PurchaseRecord {
            purchase,
            token_hash,
        } = self.model.purchases[index];
        if purchase.route == Route::InternalRail && token_hash.is_none() {
            // The agent had no token, so the request would not pass authentication.
            return Ok(());
        }
        let previous = (self.rail.list_transfers().into_iter())
            .find(|transfer| transfer.purchase_index == index);
        let order = Order {
            idempotency_key: format!("key-{index}"),
            amount: purchase.amount.into(),
            currency: "USD".into(),
            payee: purchase.payee.into(),
            tool: Some(index.to_string()),
            agent: Some(purchase.agent.into()),
            ..Order::default()
        };
        self.rail.set_interruption(interruption);
        if let Some(Interruption::CrashAtDiskOperation(count)) = interruption {
            self.deployment.disk.fail_after(count);
        }
        let result = match purchase.route {
            Route::InternalRail => self
                .gate()
                .spend(
                    RAIL_ID,
                    Order {
                        token_hash,
                        ..order
                    },
                )
                .wait(),
            Route::Adapter => self.pay_through_adapter(index, order, interruption),
        };
        let is_pending = result
            .as_ref()
            .is_ok_and(|attempt| attempt.state == State::Pending);
        match result {
            Ok(attempt) => {
                if let Some(previous) = previous.filter(|_| attempt.state == State::Settled) {
                    self.coverage
                        .insert(match self.model.lost_nonces.contains(&previous.nonce) {
                            true => Coverage::RetryOfLostTransfer,
                            false => Coverage::RetryOfSettledKey,
                        });
                }
            }
            Err(GateError::Denied(denial)) => {
                self.record_denial(index, denial.code, denial.approval)
            }
            Err(GateError::Stopped(_)) if self.deployment.disk.has_failed() => {
                self.coverage.insert(Coverage::DiskFailure);
            }
            Err(error) => return Err(error.into()),
        }
        self.check_ledger()?;
        let torn_write_seed = match interruption {
            None | Some(Interruption::DelayRedemption) => return Ok(()),
            Some(Interruption::CrashAtDiskOperation(count)) => count + index as u64,
            Some(Interruption::CrashBeforeTransfer) => {
                self.mark_coverage(Coverage::CrashBeforeTransfer, is_pending);
                0
            }
            Some(Interruption::CrashAfterTransfer) => {
                self.mark_coverage(Coverage::CrashAfterTransfer, is_pending);
                0
            }
        };
        self.stop_gate(torn_write_seed);
        self.start_gate()
    }

    fn pay_through_adapter(
        &mut self,
        index: usize,
        order: Order,
        interruption: Option<Interruption>,
    ) -> Result<Attempt, GateError> {
        let (attempt, token) = self.gate().decide(order).wait()?;
        if attempt.state != State::Allowed {
            return Ok(attempt);
        }
        let decisions = &mut self.model.decisions;
        let is_delayed = decisions.adapter_tokens.contains_key(&index);
        let agent_token = decisions
            .tokens
            .get(self.model.purchases[index].purchase.agent);
        decisions
            .adapter_tokens
            .entry(index)
            .or_insert(agent_token.copied());
        if interruption == Some(Interruption::DelayRedemption) {
            return Ok(attempt);
        }
        let attempt = self.gate().redeem(token.bytes(), attempt.request).wait()?;
        self.mark_coverage(Coverage::DelayedRedemption, is_delayed);
        self.rail.submit_transfer(&attempt.request);
        Ok(self
            .report_outcome(&attempt.request.nonce)?
            .unwrap_or(attempt))
    }

    /// Reports an adapter's payment as the rail shows it. Returns `None` if the rail is unreachable.
    pub(super) fn report_outcome(&self, nonce: &str) -> Result<Option<Attempt>, GateError> {
        let report = match self.rail.get_payment_status(nonce) {
            PaymentStatus::Settled { at_ms } => PaymentReport::Settled {
                payment_ref: nonce.into(),
                at_ms,
            },
            PaymentStatus::Aborted(reason) => PaymentReport::Aborted {
                reason: Some(reason),
            },
            _ => return Ok(None),
        };
        self.gate().report_outcome(nonce, report).wait().map(Some)
    }

    fn record_denial(&mut self, index: usize, reason: Reason, approval_id: Option<String>) {
        if let Some(id) = approval_id.filter(|_| reason == Reason::ApprovalRequired) {
            self.approval_ids.entry(id).or_insert(index);
            let approvals = &mut self.model.decisions.approvals;
            if approvals
                .get(&index)
                .is_none_or(|approval| *approval == Approval::Approved)
            {
                approvals.insert(
                    index,
                    Approval::Waiting {
                        since_ms: self.witness.now_ms(),
                    },
                );
            }
        }
        self.coverage.extend(match reason.as_str() {
            "limit-cumulative" => Some(Coverage::DeniedOverBudget),
            "agent-revoked" => Some(Coverage::DeniedAsRevoked),
            "approval-refused" => Some(Coverage::DeniedAsRejected),
            "clock-jumped" => Some(Coverage::DeniedAfterClockJump),
            "restore-unconfirmed" => Some(Coverage::DeniedAfterRestore),
            _ => None,
        });
    }

    fn check_ledger(&mut self) -> TestCaseResult {
        let ledger = self.rail.list_transfers();
        for transfer in self
            .model
            .check_new_transfers(&ledger, self.get_undetectable_lag_ms())?
        {
            let purchase = self.model.purchases[transfer.purchase_index].purchase;
            self.coverage.insert(match purchase.route {
                Route::InternalRail => Coverage::InternalTransfer,
                Route::Adapter => Coverage::AdapterTransfer,
            });
            self.mark_coverage(Coverage::ApprovedTransfer, purchase.requires_approval());
            self.mark_coverage(Coverage::TransferDuringOutage, !self.witness.is_reachable());
            self.mark_coverage(
                Coverage::TransferAfterRotation,
                self.deployment.keys.len() > 1,
            );
            self.mark_coverage(Coverage::TransferAfterRestore, self.has_restored);
        }
        Ok(())
    }
}
