//! Budget and status reports.

use std::collections::BTreeSet;

use super::Machine;
use crate::{
    activity::{Activity, DaySpend},
    agents::{AgentState, FIRST_AGENT},
    approvals::ApprovalState,
    attempt::Attempt,
    budget::Budget,
    gate::{
        error::GateError,
        status::{AnchoringStatus, OpenAttemptStatus, Overview, Status},
        view::GateView,
    },
};

impl Machine {
    pub(crate) fn build_view(&self) -> GateView {
        let (ledger, agents) = (&self.books.ledger, &self.books.ledger.agent_registry.agents);
        let unrevoked_agents = || {
            agents
                .iter()
                .filter(|(_, agent)| agent.state != AgentState::Revoked)
        };
        GateView {
            policy: self.books.policy.clone(),
            issuer: ledger.chain.issuer,
            is_handing_over: ledger.chain.pending_handover().is_some(),
            agents: unrevoked_agents()
                .filter_map(|(agent_id, agent)| Some((agent.token_hash?, agent_id.clone())))
                .collect(),
            accepts_initial_token: unrevoked_agents()
                .any(|(agent_id, agent)| agent_id == FIRST_AGENT && agent.token_hash.is_none()),
        }
    }

    pub(crate) fn get_budget(&self) -> Budget {
        self.books
            .ledger
            .usage
            .gate_budget(&self.books.policy, self.window_ms())
    }

    pub(crate) fn get_agent_budget(&self, name: &str) -> Budget {
        let (usage, policy) = (&self.books.ledger.usage, &self.books.policy);
        usage.agent_budget(
            policy,
            policy.agent_id(name),
            &self.get_budget(),
            self.window_ms(),
        )
    }

    pub(crate) fn build_overview(&self) -> Result<Overview, GateError> {
        let (ledger, policy) = (&self.books.ledger, &self.books.policy);
        let ended = ledger.activity.recent.iter().rev();
        let ended = ended
            .map(|(opened, closed)| Ok(self.books.read_ended_attempt(*opened, *closed)?.attempt));
        let first_day = (Activity::to_day_number(self.now_ms()) + 1).saturating_sub(DaySpend::DAYS);
        let days = ledger.activity.days.iter().map(|(currency, days)| {
            let days = (first_day..first_day + DaySpend::DAYS).map(|day| {
                let mut day = days.get(&day).cloned().unwrap_or_default();
                let first_agent_total = day.agents.remove(FIRST_AGENT);
                (day.agents).extend(
                    first_agent_total.map(|sum| (policy.agent_name(FIRST_AGENT).into(), sum)),
                );
                day
            });
            (currency.clone(), days.collect())
        });
        Ok(Overview {
            status: self.get_status(),
            now_ms: self.now_ms(),
            days: days.collect(),
            recent: ended.collect::<Result<_, GateError>>()?,
        })
    }

    fn window_ms(&self) -> u64 {
        self.clock
            .read()
            .get_confirmed_window_ms(self.books.ledger.latest_ms)
    }

    pub(crate) fn get_status(&self) -> Status {
        let (ledger, clock) = (&self.books.ledger, self.clock.read());
        let open_attempts = ledger.open_attempts.iter().map(|(number, open)| {
            let Attempt {
                request,
                agent,
                state,
                opened_ms,
                rail,
                ..
            } = self.books.build_open_attempt(open);
            let reason = self.payments.get_pending_reason(*number, open);
            OpenAttemptStatus {
                request,
                agent,
                state,
                opened_ms,
                rail,
                reason,
            }
        });
        let old = ledger
            .chain
            .pending_handover()
            .map(|old| old.closed.iter().skip(old.anchored as usize));
        let mut unanchored = (old.into_iter().flatten()).chain(
            ledger
                .chain
                .closed
                .iter()
                .skip(ledger.anchored_epoch as usize),
        );
        let (waiting_epochs, oldest_waiting) =
            (unanchored.clone().count() as u64, unanchored.next());
        let anchoring = (!self.witnesses.is_empty()).then(|| AnchoringStatus {
            anchored_epoch: ledger.anchored_epoch,
            waiting_epochs,
            lag_ms: oldest_waiting.map_or(0, |oldest| clock.time_ms.saturating_sub(oldest.end_ms)),
            last_error: self.witnesses.last_error(),
            fork_evidence: self.witnesses.any(|witness| witness.fork_evidence),
            witnesses: self.witnesses.status(),
            key_revoked: ledger.revoked,
            awaits_confirmation: !self.is_confirmed(),
        });
        let waiting = ledger
            .approvals
            .unexpired_requests(clock.time_ms)
            .map(|(_, request)| request.clone());
        let mut approvals =
            Vec::from_iter(waiting.filter(|request| request.state == ApprovalState::Waiting));
        approvals.sort_by_key(|request| request.asked_ms);
        let new_payees = approvals
            .iter()
            .filter(|request| {
                request.new_payee && !ledger.approvals.payees.contains(&request.payee)
            })
            .map(|request| request.payee.clone());
        Status {
            issuer: ledger.chain.issuer,
            retired_issuers: ledger
                .chain
                .retired
                .iter()
                .map(|retired| retired.key)
                .collect(),
            handing_over: ledger.chain.pending_handover().is_some(),
            payer: self.books.policy.agent_name(FIRST_AGENT).into(),
            paused: ledger.agent_registry.paused || ledger.is_restore_unconfirmed(),
            restore: self.books.get_restore_status(),
            agents: self.books.agents(self.window_ms()),
            wallet: self.wallet.status(),
            unused_tables: (self.books.policy.named_tables())
                .filter(|name| {
                    !ledger
                        .agent_registry
                        .agents
                        .contains_key(self.books.policy.agent_id(name))
                })
                .map(Into::into)
                .collect(),
            unreceipted: ledger.unreceipted.clone(),
            policy_hash: self.books.policy.hash(),
            policy_error: self.books.policy.file_error().map(Into::into),
            budget: self.get_budget(),
            receipts: ledger.chain.total_receipt_count,
            open_epoch: ledger.chain.open_epoch_number(),
            epoch_due_ms: self.epochs.due_ms(ledger),
            clock_behind_ms: (ledger.chain.clamp_receipt_time(ledger.latest_ms))
                .saturating_sub(clock.time_ms),
            clock_jump_ms: clock.jump_ms,
            open_attempts: open_attempts.collect(),
            awaiting_approval: BTreeSet::from_iter(new_payees).into_iter().collect(),
            approvals,
            anchoring,
        }
    }
}
