//! Applies a scenario's events to a gate, as its agents, its adapter and its operator.

mod lifecycle;
mod purchases;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cedulon_core::format::Hash;
use cedulon_issuer::{Conflict, Gate, GateError, State};
use cedulon_storage::journal::SimulatedDisk;
use proptest::{
    prop_assert,
    test_runner::{TestCaseError, TestCaseResult},
};

use super::{
    HOUR,
    audit::audit_books,
    deployment::{Deployment, generate_key},
    event::{Coverage, Event, Purchase, Route},
    model::{AGENTS, Approval, CLOCK_TOLERANCE_MS, Decisions, LISTED_PAYEE, Model, WINDOW_MS},
    rail::ExternalRail,
    witness::SimulatedWitness,
};

pub(super) struct Simulation<'a> {
    witness: &'a SimulatedWitness,
    rail: Arc<ExternalRail>,
    deployment: Deployment,
    /// `None` only during a restart.
    gate: Option<Gate>,
    model: Model,
    /// Copies of the books, oldest first, with the decisions that each records.
    snapshots: Vec<(Arc<SimulatedDisk>, Decisions)>,
    /// The index of the purchase that each approval request shows, by the request's id.
    approval_ids: BTreeMap<String, usize>,
    has_restored: bool,
    /// Whether the gate last started with a correct clock and a reachable witness.
    is_boot_time_confirmed: bool,
    coverage: BTreeSet<Coverage>,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(witness: &'a SimulatedWitness) -> Self {
        witness.set_reachable(true);
        witness.advance_time(HOUR - witness.now_ms() % HOUR);
        Self {
            witness,
            rail: Arc::new(ExternalRail::new(witness.true_clock())),
            deployment: Deployment::new(witness.true_clock()),
            gate: None,
            model: Model::default(),
            snapshots: Vec::new(),
            approval_ids: BTreeMap::new(),
            has_restored: false,
            is_boot_time_confirmed: false,
            coverage: BTreeSet::new(),
        }
    }

    /// Applies `events`, audits the books, and returns the outcomes that occurred.
    pub(super) fn run(mut self, events: &[Event]) -> Result<BTreeSet<Coverage>, TestCaseError> {
        self.start_gate()?;
        for agent in AGENTS {
            self.replace_token(agent)?;
        }
        self.apply_event(&Event::TakeSnapshot)?;
        for event in events {
            self.apply_event(event)?;
            self.wait_until_idle()?;
        }
        self.check_recovery()?;
        self.check_audit()?;
        Ok(self.coverage)
    }

    fn gate(&self) -> &Gate {
        self.gate.as_ref().unwrap()
    }

    fn mark_coverage(&mut self, outcome: Coverage, has_occurred: bool) {
        self.coverage.extend(has_occurred.then_some(outcome));
    }

    fn set_clock_offset(&mut self, offset_ms: i64) {
        self.model.has_had_clock_fault |= offset_ms.unsigned_abs() > CLOCK_TOLERANCE_MS;
        self.deployment.set_clock_offset(offset_ms);
    }

    /// Returns how far the clock is behind, unless the gate has a confirmed time to compare it with.
    /// A witness never moves the gate's time beyond its clock, or it could free the budgets.
    fn get_undetectable_lag_ms(&self) -> u64 {
        match self.is_boot_time_confirmed {
            true => 0,
            false => self.deployment.clock_offset_ms().min(0).unsigned_abs(),
        }
    }

    fn apply_event(&mut self, event: &Event) -> TestCaseResult {
        match *event {
            Event::Purchase(purchase, interruption) => {
                self.begin_purchase(purchase, interruption)?
            }
            Event::Retry(_) if self.model.purchases.is_empty() => {}
            Event::Retry(index) => self.send_purchase(index % self.model.purchases.len(), None)?,
            Event::RetryAll => self.retry_all()?,
            Event::Approve(index) => self.decide_request(index, true)?,
            Event::Reject(index) => self.decide_request(index, false)?,
            Event::Revoke(agent) => self.revoke_agent(agent)?,
            Event::ReplaceToken(agent) => self.replace_token(agent)?,
            Event::AdvanceTime(duration_ms) => self.witness.advance_time(duration_ms),
            Event::SetClockOffset(offset_ms) => self.set_clock_offset(offset_ms),
            Event::Crash {
                downtime_ms,
                clock_offset_ms,
            } => {
                self.stop_gate(0);
                self.witness.advance_time(downtime_ms);
                self.set_clock_offset(clock_offset_ms);
                self.start_gate()?;
            }
            Event::SetWitnessReachable(is_reachable) => self.witness.set_reachable(is_reachable),
            Event::CloseEpoch => drop(self.gate().close_epoch().wait()?),
            Event::RotateKey => self.rotate_key()?,
            Event::TakeSnapshot => {
                let disk = self.deployment.disk.after_power_cut(0);
                self.snapshots.push((disk, self.model.decisions.clone()));
            }
            Event::Restore { age, host } => self.restore_snapshot(age, host)?,
        }
        Ok(())
    }

    fn decide_request(&mut self, index: usize, is_approved: bool) -> TestCaseResult {
        // Sort by purchase, since ids differ from run to run.
        let requests = self.gate().get_status().wait()?.approvals.into_iter();
        let requests = BTreeMap::from_iter(
            requests.map(|request| (self.approval_ids.get(&request.id).copied(), request.id)),
        );
        // A request whose denial was lost in a crash has no purchase index.
        let requests = Vec::from_iter(
            requests
                .into_iter()
                .filter_map(|(purchase_index, id)| Some((purchase_index?, id))),
        );
        if requests.is_empty() {
            return Ok(());
        }
        let (purchase_index, id) = &requests[index % requests.len()];
        self.gate().decide_approval(id, is_approved).wait()?;
        let since_ms = self.witness.now_ms() - self.get_undetectable_lag_ms();
        let decisions = &mut self.model.decisions;
        if is_approved {
            decisions
                .approved_payees
                .insert(self.model.purchases[*purchase_index].purchase.payee);
            decisions
                .approvals
                .insert(*purchase_index, Approval::Approved);
            self.retry_all()
        } else {
            decisions
                .approvals
                .insert(*purchase_index, Approval::Rejected { since_ms });
            Ok(())
        }
    }

    fn revoke_agent(&mut self, agent: &'static str) -> TestCaseResult {
        let Model {
            decisions,
            purchases,
            ..
        } = &mut self.model;
        if decisions.tokens.remove(agent).is_some() {
            // A revocation withdraws the agent's requests, but not their rejections.
            decisions.approvals.retain(|index, approval| {
                purchases[*index].purchase.agent != agent
                    || matches!(approval, Approval::Rejected { .. })
            });
            self.gate().revoke_agent(agent).wait()?;
        }
        Ok(())
    }

    fn replace_token(&mut self, agent: &'static str) -> TestCaseResult {
        self.revoke_agent(agent)?;
        let token = self.gate().add_agent(agent).wait()?;
        self.model
            .decisions
            .tokens
            .insert(agent, Hash::of(token.as_bytes()));
        Ok(())
    }

    fn rotate_key(&mut self) -> TestCaseResult {
        let key = generate_key();
        match self.gate().rotate(key.clone()).wait() {
            Err(GateError::Conflict(Conflict::RotationInProgress)) => return Ok(()),
            result => result?,
        }
        self.deployment.keys.push(key);
        self.mark_coverage(Coverage::RotationDuringOutage, !self.witness.is_reachable());
        Ok(())
    }

    /// Ends every fault, and checks that the gate pays again.
    fn check_recovery(&mut self) -> TestCaseResult {
        let latest_ms = self
            .gate()
            .get_status()
            .wait()?
            .epoch_due_ms
            .max(self.witness.now_ms());
        self.stop_gate(0);
        self.witness.set_reachable(true);
        self.witness
            .advance_time(latest_ms - self.witness.now_ms() + 3 * WINDOW_MS);
        self.deployment.set_clock_offset(0);
        self.start_gate()?;
        let previous_count = self.rail.list_transfers().len();
        let purchase = Purchase {
            agent: AGENTS[0],
            payee: LISTED_PAYEE,
            amount: 1,
            route: Route::InternalRail,
        };
        // This transfer is not generated, so it does not count as coverage.
        let coverage = self.coverage.clone();
        self.replace_token(purchase.agent)?;
        self.begin_purchase(purchase, None)?;
        self.coverage = coverage;
        prop_assert!(
            self.rail.list_transfers().len() > previous_count,
            "the gate does not pay after every fault has ended: {:?}",
            self.gate().get_status().wait()?
        );
        Ok(())
    }

    /// Checks that the audit passes, except for transfers whose receipts a restore lost.
    fn check_audit(&mut self) -> TestCaseResult {
        self.witness.advance_time(1000);
        self.gate().close_epoch().wait()?;
        self.wait_until_idle()?;
        let ledger = self.rail.list_transfers();
        let mut booked = ledger.clone();
        booked.retain(|transfer| {
            let attempt = self.gate().get_attempt(&transfer.nonce).wait();
            !self.model.lost_nonces.contains(&transfer.nonce)
                || attempt.is_ok_and(|attempt| attempt.state == State::Settled)
        });
        let report = audit_books(self.gate(), self.witness, &booked);
        prop_assert!(
            report.ok,
            "honest books failed the audit: {}",
            serde_json::json!(report)
        );
        self.coverage.insert(Coverage::AuditPassed);
        if booked.len() < ledger.len() {
            let report = audit_books(self.gate(), self.witness, &ledger);
            prop_assert!(!report.ok, "the audit passed a transfer without a receipt");
            self.coverage.insert(Coverage::AuditFoundLostTransfer);
        }
        Ok(())
    }
}
