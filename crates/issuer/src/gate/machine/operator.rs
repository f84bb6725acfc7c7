//! The inputs that change what may be spent: the policy, agents, approvals and wallet observations.

use std::sync::Arc;

use super::Machine;
use crate::{
    approvals::{ApprovalRequest, ApprovalState},
    books::{Books, Recount, record::Record},
    gate::error::{Conflict, GateError},
    policy::Policy,
    request::check_text,
};

/// One unreceipted payment is enough to stop spending. An audit lists them all.
const MAX_UNRECEIPTED: usize = 100;

impl Machine {
    /// Applies `change`, which callers must see as soon as it is committed.
    pub(crate) fn update_books<T, E: Into<GateError>>(
        &mut self,
        change: impl FnOnce(&mut Books) -> Result<T, E>,
    ) -> Result<T, GateError> {
        self.effects.view_changed = true;
        change(&mut self.books).map_err(Into::into)
    }

    /// See [`Books::set_policy`]. The rails switch to `policy` at the same time.
    pub(crate) fn set_policy(
        &mut self,
        policy: Arc<Policy>,
        recount: Option<Recount>,
    ) -> Result<Option<Recount>, GateError> {
        let recount = self.update_books(|books| books.set_policy(policy.clone(), recount))?;
        if recount.is_none() {
            self.payments.set_policy(&policy);
        }
        Ok(recount)
    }

    pub(crate) fn set_approval(&mut self, payee: String, approved: bool) -> Result<(), GateError> {
        check_text("payee", &payee)?;
        let approvals = &self.books.ledger.approvals;
        let was_approved = approvals.payees.contains(&payee);
        if !self.books.policy.ever_asks_about(&payee) && !was_approved {
            return Err(Conflict::NeedsNoApproval.into());
        }
        // A payee identifies a request only if no other request is pending for that payee.
        let requests = approvals
            .unexpired_requests(self.now_ms())
            .map(|(_, request)| request);
        let waiting =
            Vec::from_iter(requests.filter(|request| {
                request.payee == payee && request.state == ApprovalState::Waiting
            }));
        if let [request] = waiting[..]
            && approved
            && !was_approved
            && request.new_payee
            && !request.large_amount
        {
            let id = request.id.clone();
            return self.decide_approval(&id, true).map(drop);
        }
        self.books.append(Record::Approval { payee, approved });
        self.effects.view_changed = true;
        Ok(())
    }

    /// Returns request `id` and its agent id, unless it has expired or has been used.
    pub(crate) fn find_approval(&self, id: &str) -> Result<(String, ApprovalRequest), GateError> {
        let mut requests = self
            .books
            .ledger
            .approvals
            .unexpired_requests(self.now_ms());
        let (agent, request) = requests
            .find(|(_, request)| request.id == id)
            .ok_or(GateError::UnknownApproval)?;
        Ok((agent.into(), request.clone()))
    }

    /// Decides request `id`, or changes the decision. The agent then has a full approval lifetime
    /// to use it.
    pub(crate) fn decide_approval(
        &mut self,
        id: &str,
        approved: bool,
    ) -> Result<ApprovalRequest, GateError> {
        let (agent, mut request) = self.find_approval(id)?;
        let was_approved = request.state == ApprovalState::Approved;
        if request.new_payee && (approved || was_approved) {
            let payee = request.payee.clone();
            self.books.append(Record::Approval { payee, approved });
        }
        request.state = if approved {
            ApprovalState::Approved
        } else {
            ApprovalState::Refused
        };
        request.expires_ms = (self.clock.read().get_corrected_ms())
            .saturating_add(self.books.policy.approval_lifetime_ms(&agent));
        self.books
            .append(Record::ApprovalRequestUpdated(agent, request.clone()));
        self.effects.view_changed = true;
        Ok(request)
    }

    /// Records `payment`, which stops new spending until the operator resumes it.
    pub(crate) fn record_unreceipted_payment(&mut self, payment: crate::UnreceiptedPayment) {
        let known = &self.books.ledger.unreceipted;
        if known.len() < MAX_UNRECEIPTED && !known.contains(&payment) {
            self.books.append(Record::Unreceipted(payment));
        }
    }
}
