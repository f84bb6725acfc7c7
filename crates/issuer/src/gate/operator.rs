//! The operator's methods on a gate.

use std::{sync::Arc, time::Duration};

use cedulon_core::{
    format::Signer,
    objects::{Checkpoint, Signed},
};

use super::{
    Gate,
    error::GateError,
    machine::Machine,
    reply::Reply,
    sequencer::Precondition,
    status::{Overview, Status},
};
use crate::{
    Reason,
    agents::{AgentState, FIRST_AGENT},
    approvals::ApprovalRequest,
    books::{BooksExport, CsvExport, ExportPeriod},
    credentials::generate_token,
    policy::Policy,
    wallet::UnreceiptedPayment,
};

/// A resume waits for the wallet's payments in a restore's gap, so that it can accept them too.
const WAIT_FOR_GAP_READ: Precondition =
    Precondition(Machine::has_read_gap, Duration::from_secs(10));

impl Gate {
    /// Returns the budgets, open attempts and anchoring state.
    pub fn get_status(&self) -> Reply<Status> {
        self.handle
            .call(Precondition::NONE, |machine| Ok(machine.get_status()))
    }

    /// Grants or withdraws approval of `payee`, for a policy that requires it for new payees. If
    /// exactly one request is pending for `payee`, this decides it. Several each need a
    /// [decision](Self::decide_approval), and a rejected one stays rejected.
    pub fn set_approval(&self, payee: &str, approved: bool) -> Reply<()> {
        match self.normalize_payee(payee) {
            Ok(payee) => self.handle.call(Precondition::NONE, move |machine| {
                machine.set_approval(payee, approved)
            }),
            Err(error) => Reply::from_error(error),
        }
    }

    /// Returns `input` in the canonical spelling of the gate's rails. Payees compare exactly.
    ///
    /// # Errors
    ///
    /// Returns a `malformed-request` denial if a rail rejects `input`.
    pub fn normalize_payee(&self, input: &str) -> Result<String, GateError> {
        (self.rails.iter())
            .try_fold(input.to_owned(), |name, rail| rail.payee_name(&name))
            .map_err(|error| {
                Reason::MalformedRequest
                    .with_detail(error.to_string())
                    .into()
            })
    }

    /// Closes the open epoch now, without waiting for its time or for open attempts.
    pub fn close_epoch(&self) -> Reply<Signed<Checkpoint>> {
        self.handle.call(Precondition::READY, Machine::close_epoch)
    }

    /// Exports the closed epochs that overlap `period`.
    pub fn export(&self, period: ExportPeriod) -> Reply<BooksExport> {
        self.handle.call(Precondition::NONE, move |machine| {
            Ok(machine.books.export(period)?)
        })
    }

    /// Like [`Self::export`], but includes the open epoch's receipts, for a continuous audit. That
    /// epoch is the last, ends now, and has no checkpoint.
    pub fn export_with_open_epoch(&self, period: ExportPeriod) -> Reply<BooksExport> {
        self.handle.call(Precondition::NONE, move |machine| {
            Ok(machine
                .books
                .export_with_open_epoch(period, machine.now_ms())?)
        })
    }

    /// Exports the attempts of `period` as CSV.
    pub fn export_csv(&self, period: ExportPeriod) -> Reply<CsvExport> {
        self.handle.call(Precondition::NONE, move |machine| {
            Ok(machine.books.export_csv(period))
        })
    }

    /// Returns the status and the recent spending.
    pub fn get_overview(&self) -> Reply<Overview> {
        self.handle
            .call(Precondition::NONE, |machine| machine.build_overview())
    }

    /// Approves or rejects the [request](ApprovalRequest) with `id`.
    pub fn decide_approval(&self, id: &str, approved: bool) -> Reply<ApprovalRequest> {
        let id = id.to_owned();
        self.handle.call(Precondition::NONE, move |machine| {
            machine.decide_approval(&id, approved)
        })
    }

    /// Adds an agent, or reinstates a revoked one, and returns its new token. The gate stores only
    /// the token's hash.
    pub fn add_agent(&self, name: &str) -> Reply<String> {
        let name = name.to_owned();
        self.handle.call(Precondition::NONE, move |machine| {
            let (token, hash) = generate_token()?;
            machine.update_books(|books| books.add_agent(&name, hash).map(|()| token))
        })
    }

    /// Revokes an agent's token. A payment that is already allowed still gets its receipt.
    pub fn revoke_agent(&self, name: &str) -> Reply<()> {
        let name = name.to_owned();
        self.handle.call(Precondition::NONE, move |machine| {
            machine.update_books(|books| books.set_agent_state(&name, AgentState::Revoked))
        })
    }

    /// Pauses or resumes `agent`, or all spending if it is `None`. Resuming the gate also accepts
    /// and returns the unreceipted payments. If the gate is also paused, `acknowledged_count` must
    /// be their number. Resuming also ends the pause after a [restore](Status::restore).
    pub fn set_paused(
        &self,
        agent: Option<&str>,
        paused: bool,
        acknowledged_count: Option<usize>,
    ) -> Reply<Vec<UnreceiptedPayment>> {
        let wait = if agent.is_none() && !paused {
            WAIT_FOR_GAP_READ
        } else {
            Precondition::NONE
        };
        let agent = agent.map(str::to_owned);
        self.handle.call(wait, move |machine| {
            machine.update_books(|books| {
                books.set_paused(agent.as_deref(), paused, acknowledged_count)
            })
        })
    }

    /// Checks that [`Self::set_policy`] would accept `policy`.
    ///
    /// # Errors
    ///
    /// Returns [`GateError::Policy`] if `policy` adds or removes a rail, or a rail rejects it.
    pub fn check_policy(&self, policy: &Policy) -> Result<(), GateError> {
        if !policy.rails().eq(self.policy().rails()) {
            return Err(GateError::Policy(
                "adding or removing a rail takes a restart".into(),
            ));
        }
        (self.rails.iter())
            .try_for_each(|rail| rail.check_policy(policy).map_err(GateError::Policy))
    }

    /// Activates `policy` between two spends. Past spending counts in its windows. If those differ,
    /// this replays the books, without delaying spends.
    ///
    /// # Errors
    ///
    /// Fails if [`Self::check_policy`] does, or the books cannot be read.
    pub fn set_policy(&self, policy: Policy) -> Reply<()> {
        if let Err(error) = self.check_policy(&policy) {
            return Reply::from_error(error);
        }
        let policy = Arc::new(policy.with_first_agent(self.policy().agent_name(FIRST_AGENT)));
        let reload_lock = self.reload_lock.clone();
        self.run_on_worker(move |handle| {
            let _guard = reload_lock.lock();
            let try_activate = |recount| {
                let policy = policy.clone();
                handle.call(Precondition::NONE, move |machine| {
                    machine.set_policy(policy, recount)
                })
            };
            if let Some(mut recount) = try_activate(None).wait()? {
                recount.catch_up()?;
                try_activate(Some(recount)).wait()?;
            }
            Ok(())
        })
    }

    /// Closes the epoch, and signs with `new_signer` from then on. The succession is then
    /// registered at each witness, and the old key is revoked there. Store `new_signer` durably
    /// before the call, and retain the old key until [`Self::is_handing_over`] is false.
    /// [`Folder::rotate`] does both.
    ///
    /// [`Folder::rotate`]: crate::Folder::rotate
    pub fn rotate(&self, new_signer: Arc<dyn Signer>) -> Reply<()> {
        self.handle
            .call(Precondition::READY, |machine| machine.rotate(new_signer))
    }

    /// Returns whether any witness has not yet retired the previous key.
    pub fn is_handing_over(&self) -> bool {
        self.handle.view.borrow().is_handing_over
    }
}
