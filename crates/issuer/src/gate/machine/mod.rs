//! The gate as a state machine.
//!
//! Each method takes one input: a caller's request, a rail's response, the witness's history or a
//! timer tick. It changes the books immediately, and returns its response. [`Machine::commit`] then
//! makes the changes durable, and returns the work that may now begin. No response may be sent
//! before that commit, since even a denial can depend on a record of the same batch.
//!
//! The machine spawns no thread, opens no socket and never waits, so tests drive it directly.

mod attempts;
mod epochs;
mod operator;
mod reports;
mod restore;
mod rotation;
mod signer_limit;
#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use cedulon_core::{
    format::{Hash, Signer},
    scitt::EpochClaim,
};

use super::{
    decision,
    epochs::EpochTimer,
    error::{GateError, StopReason},
    payments::{Payments, RailTask},
    settings::Settings,
    stored_position::StoredGateState,
    time::GateClock,
    witnesses::WitnessSet,
};
use crate::{
    attempt::Attempt,
    books::{
        Books,
        record::{AttemptNumber, Record},
    },
    wallet::Wallet,
};

/// How long startup waits for the witnesses, and then for the rails, before it continues.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Machine {
    pub books: Books,
    pub signer: Arc<dyn Signer>,
    /// The previous key, until every witness has retired it.
    old_signer: Option<Arc<dyn Signer>>,
    pub wallet: Wallet,
    phase: Phase,
    clock: GateClock,
    /// Whether the clock had jumped at the last tick.
    had_clock_jump: bool,
    epochs: EpochTimer,
    payments: Payments,
    witnesses: WitnessSet,
    /// The effects that the next commit returns, besides payments.
    effects: Effects,
    stop_reason: Option<StopReason>,
}

/// The lifecycle phases, in order. `Unconfirmed` may be skipped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Nothing is signed yet, so that old books and a wrong clock are detected first.
    QueryingWitnesses {
        until: Instant,
        has_stored_position: bool,
    },
    /// Too few witnesses have responded, and only they can confirm that the books are the latest.
    Unconfirmed,
    /// Old attempts get their receipts before new ones advance the chain's time.
    QueryingRails {
        until: Instant,
    },
    Running,
    /// Payments in progress may finish, and no new one begins.
    Draining,
}

/// The work that may begin after a commit.
#[derive(Default)]
pub(super) struct Effects {
    pub rail_tasks: Vec<RailTask>,
    /// Whether to read the witness's history again, and anchor the missing epochs.
    pub contact_witness: bool,
    /// Whether the policy, the key, an agent or an approval has changed.
    pub view_changed: bool,
}

/// The result of a spend so far.
#[allow(
    clippy::large_enum_variant,
    reason = "values are returned, never stored"
)]
pub(super) enum SpendProgress {
    /// The rail is paying. [`Machine::record_payment`] will return the attempt.
    Paying(AttemptNumber),
    /// The idempotency key belongs to this previous attempt.
    Repeated(Attempt),
}

/// The summary of the gate key's history at a witness.
pub(super) struct WitnessView {
    /// The last epoch that the witness has. Its hash link covers the previous ones.
    pub last_epoch: Option<EpochClaim>,
    pub has_successor: bool,
    pub fork_evidence: bool,
    pub revoked: bool,
    pub time_ms: u64,
}

/// Startup, time and shutdown.
impl Machine {
    pub(super) fn new(
        mut books: Books,
        settings: Settings,
        stored_state: StoredGateState,
        now: Instant,
    ) -> Result<Self, StopReason> {
        if let Some(epoch) = books.ledger.missing_epoch {
            return Err(StopReason::BehindWitness(epoch));
        }
        if !stored_state.has_position && books.ledger.has_run() {
            tracing::warn!(
                "these books may be an old copy, so spending is paused until `witness gate resume`"
            );
            books.append(Record::Restored);
        }
        let (ledger, until) = (&books.ledger, now + STARTUP_TIMEOUT);
        let (has_stored_position, last_ms) = (
            stored_state.has_position,
            ledger.latest_ms.max(ledger.chain.start_ms),
        );
        Ok(Self {
            phase: match settings.anchoring {
                Some(_) => Phase::QueryingWitnesses {
                    until,
                    has_stored_position,
                },
                None => Phase::QueryingRails { until },
            },
            clock: GateClock::new(
                &settings,
                last_ms,
                ledger.confirmed_ms,
                stored_state.clock_step_ms,
            ),
            had_clock_jump: false,
            epochs: EpochTimer::new(&settings),
            witnesses: WitnessSet::new(
                settings.witnesses().map(|client| *client.key()),
                ledger.anchored_epoch,
            ),
            payments: Payments::new(settings.rails, ledger, now),
            wallet: Wallet::default(),
            effects: Effects::default(),
            stop_reason: None,
            old_signer: settings.other_signers.into_iter().next(),
            signer: settings.signer,
            books,
        })
    }

    /// Returns whether the books are accepted as the latest, so that the gate may sign.
    pub(super) fn is_confirmed(&self) -> bool {
        !matches!(
            self.phase,
            Phase::QueryingWitnesses { .. } | Phase::Unconfirmed
        )
    }

    /// Returns whether startup has finished, with the gate running or waiting for the witness.
    pub(super) fn has_started(&self) -> bool {
        self.is_ready() || self.phase == Phase::Unconfirmed
    }

    /// Returns whether a request that needs a signature can be handled without waiting.
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Draining)
    }

    /// Runs periodic work: advances startup, expires tokens, closes the epoch and queries rails
    /// again.
    pub(super) fn tick(&mut self, now: Instant) {
        self.confirm_if_due(now);
        if !self.is_confirmed() || self.stop_reason.is_some() {
            return;
        }
        if !self.books.ledger.has_started {
            self.books.append(Record::Started);
        }
        if matches!(self.phase, Phase::QueryingRails { until } if now >= until || self.payments.has_all_responses())
        {
            self.phase = Phase::Running;
        }
        let clock = self.clock.read();
        if clock.jump_ms > 0 && !self.had_clock_jump {
            tracing::warn!(
                clock.jump_ms,
                "the clock jumped ahead; spending waits until that is confirmed or undone"
            );
            // The host may only have been suspended, which the witness's time would show.
            self.effects.contact_witness = true;
        }
        self.had_clock_jump = clock.jump_ms > 0;
        self.expire_tokens(clock.time_ms);
        self.finish_handover_if_due();
        let is_unknown = |number| self.payments.is_unknown(number);
        // An old copy's checkpoint would conflict with the open epoch of the latest books.
        if self.is_ready()
            && !self.books.ledger.is_restore_unconfirmed()
            && let Some(end_ms) =
                self.epochs
                    .poll(&self.books.ledger, is_unknown, clock.time_ms, now)
            && let Err(error) = self.close_epoch_at(end_ms)
        {
            tracing::error!(%error, "cannot close the epoch");
            self.epochs.schedule_signer_retry(now);
        }
        let due = self.payments.take_due(&self.books.ledger, now);
        self.effects.rail_tasks.extend(due);
    }

    /// Makes all changes durable. After an error, the machine and all responses since the last
    /// commit must be dropped.
    pub(super) fn commit(&mut self) -> Result<Effects, StopReason> {
        self.books.commit()?;
        self.stop_reason.take().map_or(Ok(()), Err)?;
        self.effects.rail_tasks.extend(self.payments.take_queued());
        Ok(std::mem::take(&mut self.effects))
    }

    /// Stops starting new payments.
    pub(super) fn drain(&mut self) {
        if self.is_confirmed() {
            self.phase = Phase::Draining;
        }
    }

    /// Returns whether no payment is in progress.
    pub(super) fn is_idle(&self) -> bool {
        !(self.books.ledger.open_attempts.iter())
            .any(|(number, open)| self.payments.is_paying(*number, open))
    }

    /// Makes the next commit the last.
    pub(super) fn stop(&mut self, reason: StopReason) {
        self.stop_reason.get_or_insert(reason);
    }

    pub(super) fn is_clock_trusted(&self) -> bool {
        self.clock.read().jump_ms == 0
    }

    /// Returns the clock's time, excluding any unconfirmed jump.
    pub(super) fn now_ms(&self) -> u64 {
        self.clock.read().time_ms
    }

    /// Fails if `token_hash` is that of a token that `agent` no longer has.
    pub(super) fn check_token(
        &self,
        agent: &str,
        token_hash: Option<Hash>,
    ) -> Result<(), GateError> {
        Ok(self
            .books
            .ledger
            .agent_registry
            .check_token(agent, token_hash)?)
    }

    /// Fails if `agent` may not pay now, regardless of the policy.
    pub(super) fn check_may_pay(&self, agent: &str, already_paid: bool) -> Result<(), GateError> {
        self.check_confirmed()?;
        if self.phase == Phase::Draining {
            return Err(GateError::Stopping);
        }
        decision::check_key(&self.books.ledger)?;
        self.check_restore(agent)?;
        Ok(decision::check_may_spend(
            &self.books.ledger,
            agent,
            already_paid,
        )?)
    }

    fn check_confirmed(&self) -> Result<(), GateError> {
        // Books that the witness has just shown to be old must sign nothing more in this batch.
        let may_sign = self.is_confirmed() && self.books.ledger.missing_epoch.is_none();
        may_sign.then_some(()).ok_or(GateError::Unconfirmed)
    }
}
