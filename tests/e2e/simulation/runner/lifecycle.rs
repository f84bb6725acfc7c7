//! Starts, crashes and restores, as the operator handles them.

use std::{
    thread,
    time::{Duration, Instant},
};

use cedulon_issuer::{GateBooksError, GateError, State, Status, StopReason};
use proptest::test_runner::TestCaseResult;

use super::{
    super::{
        HOUR, MINUTE,
        deployment::create_state_directory,
        event::{Coverage, RestoreHost},
        model::{AGENTS, CLOCK_TOLERANCE_MS, Decisions},
    },
    Simulation,
};

const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

impl Simulation<'_> {
    /// Cuts the power. `torn_write_seed` selects the unsynced bytes that reach the disk.
    pub(super) fn stop_gate(&mut self, torn_write_seed: u64) {
        self.gate = None;
        self.deployment.disk = self.deployment.disk.after_power_cut(torn_write_seed);
        self.rail.set_interruption(None);
    }

    pub(super) fn start_gate(&mut self) -> TestCaseResult {
        Ok(self.try_start_gate()?)
    }

    /// Starts the gate. If it reports that its clock is ahead, corrects the clock and starts again.
    fn try_start_gate(&mut self) -> Result<(), GateError> {
        match self.start_and_recover() {
            Err(GateError::Stopped(reason)) if matches!(*reason, StopReason::ClockAhead(_)) => {
                self.stop_gate(0);
                self.deployment.set_clock_offset(0);
                self.start_and_recover()
            }
            result => result,
        }
    }

    fn start_and_recover(&mut self) -> Result<(), GateError> {
        self.gate = Some(self.deployment.start_gate(self.witness, &self.rail)?);
        self.is_boot_time_confirmed = self.witness.is_reachable()
            && self.deployment.clock_offset_ms().unsigned_abs() <= CLOCK_TOLERANCE_MS;
        let is_ahead = self.deployment.clock_offset_ms() >= HOUR.cast_signed();
        self.mark_coverage(
            Coverage::RestartWithClockAheadDuringOutage,
            is_ahead && !self.witness.is_reachable(),
        );
        for attempt in self.gate().get_status().wait()?.open_attempts {
            if attempt.rail.is_none() && attempt.state == State::Pending {
                self.report_outcome(&attempt.request.nonce)?;
            }
        }
        self.wait_until_idle()
    }

    /// Waits for the gate's threads, so that a scenario gives the same result in each run.
    pub(super) fn wait_until_idle(&self) -> Result<(), GateError> {
        let deadline = Instant::now() + IDLE_TIMEOUT;
        loop {
            let status = self.gate().get_status().wait()?;
            if self.is_idle(&status) {
                return Ok(());
            }
            assert!(
                Instant::now() < deadline,
                "timed out after {IDLE_TIMEOUT:?} waiting for the gate to be idle: {status:?}"
            );
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn is_idle(&self, status: &Status) -> bool {
        let (anchoring, true_ms) = (status.anchoring.as_ref().unwrap(), self.witness.now_ms());
        if anchoring.awaits_confirmation {
            return !self.witness.is_reachable();
        }
        let gate_ms =
            true_ms.saturating_add_signed(self.deployment.clock_offset_ms()) - status.clock_jump_ms;
        let is_resolving = status
            .open_attempts
            .iter()
            .any(|attempt| attempt.state == State::Pending);
        // The witness rejects an epoch that ends over five minutes after its own time.
        let is_ahead = gate_ms + status.clock_behind_ms > true_ms + 5 * MINUTE;
        let is_anchored = anchoring.waiting_epochs == 0 && !status.handing_over;
        let is_anchoring_blocked =
            !self.witness.is_reachable() || (is_ahead && anchoring.last_error.is_some());
        // A restored gate closes no epoch until the operator resumes it.
        let is_epoch_due = gate_ms >= status.epoch_due_ms && status.restore.is_none();
        !is_resolving && !is_epoch_due && (is_anchored || is_anchoring_blocked)
    }

    /// Starts the gate from a snapshot. If the gate rejects the snapshot, restores the latest
    /// books.
    pub(super) fn restore_snapshot(&mut self, age: usize, host: RestoreHost) -> TestCaseResult {
        let index = self.snapshots.len().saturating_sub(age + 1);
        let (disk, recorded) = self.snapshots[index].clone();
        self.stop_gate(0);
        let latest = self.deployment.clone();
        self.deployment.disk = disk.after_power_cut(0);
        let RestoreHost::New {
            restarts_before_resume,
        } = host
        else {
            // A snapshot that starts on this host counts as the latest books, so the model
            // tolerates no loss.
            return match self.try_start_gate() {
                Err(GateError::Books(GateBooksError::OldCopy { .. })) => {
                    self.coverage.insert(Coverage::RestoreRejectedOnSameHost);
                    self.deployment = latest;
                    self.start_gate()
                }
                result => Ok(result?),
            };
        };
        self.deployment.state_directory = create_state_directory();
        // On a new machine, the gate signs nothing until its witness responds.
        self.witness.set_reachable(true);
        match self.try_start_gate() {
            Err(GateError::Stopped(reason)) if matches!(*reason, StopReason::BehindWitness(_)) => {
                self.coverage.insert(Coverage::RestoreRejectedOnNewHost);
                self.stop_gate(0);
                self.deployment = latest;
                return self.start_gate();
            }
            result => result?,
        }
        if restarts_before_resume {
            self.stop_gate(0);
            self.start_gate()?;
        }
        // Until the operator resumes, the model still has every decision and transfer.
        self.retry_all()?;
        self.confirm_restore(recorded)
    }

    /// Repeats the revocations missing from the snapshot, accepts its other losses, and resumes.
    fn confirm_restore(&mut self, recorded: Decisions) -> TestCaseResult {
        let latest = std::mem::replace(&mut self.model.decisions, recorded);
        for agent in AGENTS {
            if self.model.decisions.tokens.get(agent) != latest.tokens.get(agent) {
                self.mark_coverage(
                    Coverage::RestoreLostRevocation,
                    self.model.decisions.tokens.contains_key(agent),
                );
                self.revoke_agent(agent)?;
            }
        }
        for transfer in self.rail.list_transfers() {
            if !self
                .model
                .decisions
                .transfer_nonces
                .contains(&transfer.nonce)
            {
                self.coverage.insert(Coverage::RestoreLostTransfer);
                self.model.lost_nonces.insert(transfer.nonce);
            }
        }
        self.gate().set_paused(None, false, None).wait()?;
        self.has_restored = true;
        Ok(())
    }
}
