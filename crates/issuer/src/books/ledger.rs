//! The state that is derived from the journal's records.
//!
//! Both a running gate and a replay change it only through [`Ledger::apply`], so they cannot
//! diverge.

use std::collections::{BTreeMap, BTreeSet};

use cedulon_core::{format::PublicKey, objects::Signed};
use minicbor::{Decode, Encode};

use super::{
    chain::{Chain, ClosedEpoch},
    index::{Index, Location, Namespace},
    record::{AttemptNumber, ClosedRecord, JournalPosition, OpenedRecord, Record, RecordId},
};
use crate::{
    activity::Activity,
    agents::{AgentRegistry, AgentState},
    approvals::Approvals,
    budget::{EntryTime, Usage},
    policy::Policy,
    restore::{GapPayment, Restore},
    wallet::UnreceiptedPayment,
};

/// A gate's in-memory state. Its size does not depend on the number of receipts.
#[derive(Encode, Decode)]
pub(crate) struct Ledger {
    /// The last record that was applied.
    #[n(0)]
    pub position: JournalPosition,
    #[n(1)]
    pub chain: Chain,
    #[n(2)]
    pub usage: Usage,
    /// The number that the next attempt will get.
    #[n(3)]
    pub next_attempt: AttemptNumber,
    #[n(4)]
    pub open_attempts: BTreeMap<AttemptNumber, OpenAttempt>,
    #[n(5)]
    pub approvals: Approvals,
    /// Each `did:key` whose manifest was ever accepted.
    #[n(6)]
    pub publishers: BTreeSet<String>,
    /// The last epoch that is known to be anchored; 0 if none.
    #[n(7)]
    pub anchored_epoch: u64,
    /// An epoch that the witness has and these books do not.
    #[n(8)]
    pub missing_epoch: Option<u64>,
    /// Whether the witness has shown that the issuer's key is revoked.
    #[n(9)]
    pub revoked: bool,
    /// The latest time at which an attempt opened or ended. The gate's time never falls below it.
    #[n(10)]
    pub latest_ms: u64,
    #[n(11)]
    pub agent_registry: AgentRegistry,
    #[n(12)]
    pub activity: Activity,
    /// The first of the payments that left the wallet without the gate, since spending was last resumed.
    #[n(13)]
    pub unreceipted: Vec<UnreceiptedPayment>,
    /// The time up to which the budget windows have advanced. At most `latest_ms`.
    #[n(14)]
    pub confirmed_ms: u64,
    /// Whether the books have a [`Record::CallState`].
    #[n(15)]
    pub has_started: bool,
    #[n(16)]
    pub restore: Option<Restore>,
}

/// An attempt that has no receipt yet.
#[derive(Encode, Decode)]
pub(crate) struct OpenAttempt {
    #[n(0)]
    pub opened: OpenedRecord,
    /// The journal offset of `opened`.
    #[n(1)]
    pub offset: u64,
    /// Whether the attempt was dispatched to a rail, or an adapter has redeemed its token.
    #[n(2)]
    pub may_have_paid: bool,
    /// The rail's evidence, as JSON.
    #[n(3)]
    pub evidence: Option<String>,
}

impl OpenAttempt {
    const CANCELLED_EXPIRY_MS: u64 = 0;

    /// Returns whether its agent was revoked before its token was redeemed.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.opened.expiry_ms == Self::CANCELLED_EXPIRY_MS
    }
}

impl Ledger {
    /// Creates the ledger of books that contain only `first_record`, which was written at `at_ms`.
    pub(crate) fn new(
        first_record: RecordId,
        issuer: PublicKey,
        at_ms: u64,
        policy: &Policy,
    ) -> Self {
        Self {
            position: JournalPosition {
                last: first_record,
                last_attempt: first_record,
            },
            chain: Chain::new(issuer, at_ms, first_record.offset),
            usage: Usage::new(policy),
            next_attempt: 0,
            open_attempts: BTreeMap::new(),
            approvals: Approvals::default(),
            publishers: BTreeSet::new(),
            anchored_epoch: 0,
            missing_epoch: None,
            revoked: false,
            latest_ms: at_ms,
            agent_registry: AgentRegistry::default(),
            activity: Activity::default(),
            unreceipted: Vec::new(),
            confirmed_ms: at_ms,
            has_started: false,
            restore: None,
        }
    }

    /// Returns whether a gate has run these books. Those before version 3 show it only by their use.
    pub(crate) fn has_run(&self) -> bool {
        self.has_started || self.next_attempt > 0 || self.epochs().next().is_some()
    }

    /// Returns whether the gate is paused as `restore-unconfirmed`.
    pub(crate) fn is_restore_unconfirmed(&self) -> bool {
        self.restore
            .as_ref()
            .is_some_and(|restore| restore.is_paused)
    }

    /// Returns the closed epochs of all keys, oldest first, each with whether it is anchored.
    pub(crate) fn epochs(&self) -> impl Iterator<Item = (ClosedEpoch, bool)> {
        let retired = self
            .chain
            .retired
            .iter()
            .map(|retired| (&retired.closed, retired.anchored));
        (retired.chain([(&self.chain.closed, self.anchored_epoch)])).flat_map(
            |(closed, anchored)| {
                closed
                    .iter()
                    .map(move |epoch| (*epoch, epoch.number <= anchored))
            },
        )
    }

    /// Applies `record`, counts it in the windows of `policy`, and adds its attempt's location to
    /// `index`. Returns `None` if the record contradicts previous records.
    pub(super) fn apply(
        &mut self,
        record: Record,
        id: RecordId,
        policy: &Policy,
        index: Option<&mut Index>,
    ) -> Option<()> {
        let previous_position = self.position;
        self.position.last = id;
        match record {
            Record::Created { .. } => return None,
            Record::Opened(opened) => self.open_attempt(opened, id, policy, index)?,
            Record::Redeemed(number) => self.open_attempts.get_mut(&number)?.may_have_paid = true,
            Record::EvidenceUpdated(number, evidence) => {
                self.open_attempts.get_mut(&number)?.evidence = Some(evidence)
            }
            Record::Closed(closed) => self.close_attempt(closed, id, policy, index)?,
            Record::Checkpoint(cose) => self
                .chain
                .add_checkpoint(&Signed::decode(&cose).ok()?, id.offset),
            Record::Approval { payee, approved } => self.approvals.set_payee(payee, approved),
            Record::Anchored(epoch) => self.anchored_epoch = epoch,
            Record::Behind(epoch) => self.missing_epoch = Some(epoch),
            Record::Revoked => self.revoked = true,
            Record::Agent(agent_id, agent) => {
                if agent.state == AgentState::Revoked {
                    self.approvals.remove_unless_rejected(&agent_id);
                    self.cancel_tokens(&agent_id);
                }
                self.agent_registry.agents.insert(agent_id, agent);
            }
            Record::Paused(paused) => {
                self.agent_registry.paused = paused;
                self.unreceipted.retain(|_| paused);
                if let Some(restore) = &mut self.restore {
                    restore.is_paused &= paused;
                }
            }
            Record::ApprovalRequestUpdated(agent, request) => {
                self.approvals
                    .store_request(agent, request, self.confirmed_ms)
            }
            Record::Unreceipted(payment) => self.unreceipted.push(payment),
            Record::Rotated(issuer) => self
                .chain
                .rotate(issuer, std::mem::take(&mut self.anchored_epoch)),
            Record::HandoverCompleted(anchored) => {
                let old = self.chain.retired.last_mut()?;
                (old.anchored, old.is_handover_complete) = (anchored, true);
            }
            Record::Started => self.has_started = true,
            Record::Restored => self.begin_restore(previous_position),
            Record::GapPayment(payment) => self.count_gap_payment(payment)?,
            Record::GapRead => self.restore.as_mut()?.is_gap_unread = false,
        }
        Some(())
    }

    /// Expires the unredeemed Decision Tokens of `agent`, so that adding it again revives none.
    fn cancel_tokens(&mut self, agent: &str) {
        for open in self.open_attempts.values_mut() {
            if !open.may_have_paid && open.opened.agent_id() == agent {
                open.opened.expiry_ms = OpenAttempt::CANCELLED_EXPIRY_MS;
            }
        }
    }

    /// A restart during the pause continues the same restore.
    fn begin_restore(&mut self, position: JournalPosition) {
        let mut previous = self.restore.take();
        let current = previous.take_if(|restore| restore.is_paused);
        let restore = current.unwrap_or_else(|| Restore {
            last_record_ms: self.chain.clamp_receipt_time(self.latest_ms),
            position,
            is_paused: true,
            is_gap_unread: true,
            // The windows may still count the payments of an earlier gap.
            counted_refs: previous
                .map(|restore| restore.counted_refs)
                .unwrap_or_default(),
        });
        self.restore = Some(Restore {
            is_gap_unread: true,
            ..restore
        });
    }

    /// Returns whether `opened` books a payment that a [`Record::GapPayment`] has counted.
    fn is_gap_payment(&self, opened: &OpenedRecord) -> bool {
        (self.restore.as_ref().zip(opened.route.as_ref()))
            .is_some_and(|(restore, route)| restore.counted_refs.contains(&route.payment_ref))
    }

    fn count_gap_payment(&mut self, payment: GapPayment) -> Option<()> {
        self.latest_ms = self.latest_ms.max(payment.paid_ms);
        let time = EntryTime {
            at_ms: self.latest_ms,
            confirmed_ms: self.confirmed_ms,
        };
        self.usage.add_gap_payment(&payment, time);
        self.restore
            .as_mut()?
            .counted_refs
            .insert(payment.payment_ref);
        Some(())
    }

    /// Returns the earliest time from which a new payment may count against the budgets.
    ///
    /// An epoch that a wrong clock closed in the future dates later receipts there too. A payment
    /// counts from no earlier than its receipt's date, since an audit applies the windows to that.
    pub(crate) fn compute_time_floor_ms(&self) -> u64 {
        self.chain.clamp_receipt_time(self.latest_ms)
    }

    /// Updates the ledger's times from an attempt's record, and returns them for the budgets.
    fn advance_time(&mut self, at_ms: u64, confirmed_ms: Option<u64>) -> EntryTime {
        (self.latest_ms, self.confirmed_ms) = (at_ms, confirmed_ms.unwrap_or(at_ms));
        EntryTime {
            at_ms,
            confirmed_ms: self.confirmed_ms,
        }
    }

    fn open_attempt(
        &mut self,
        opened: OpenedRecord,
        id: RecordId,
        policy: &Policy,
        index: Option<&mut Index>,
    ) -> Option<()> {
        let (agent, offset) = (opened.agent_id(), id.offset);
        add_to_index(index, &opened, offset, None);
        let time = self.advance_time(opened.at_ms, opened.confirmed_ms);
        let is_gap_payment = self.is_gap_payment(&opened);
        self.usage
            .reserve(policy, agent, &opened.request, is_gap_payment, time);
        if let Some(approval) = &opened.approval {
            self.approvals.remove(agent, approval);
        }
        self.publishers.extend(opened.publisher.clone());
        self.position.last_attempt = id;
        let attempt = OpenAttempt {
            may_have_paid: opened.route.is_some(),
            opened,
            offset,
            evidence: None,
        };
        self.open_attempts.insert(self.next_attempt, attempt);
        self.next_attempt = self.next_attempt.checked_add(1)?;
        Some(())
    }

    fn close_attempt(
        &mut self,
        closed: ClosedRecord,
        id: RecordId,
        policy: &Policy,
        index: Option<&mut Index>,
    ) -> Option<()> {
        let OpenAttempt { opened, offset, .. } = self.open_attempts.remove(&closed.attempt)?;
        add_to_index(index, &opened, offset, Some(id.offset));
        let (agent, request) = (opened.agent_id(), &opened.request);
        let (amount, payee) = (closed.paid.as_ref())
            .map_or((request.amount, &request.payee), |paid| (paid.0, &paid.1));
        let time = self.advance_time(closed.at_ms, closed.confirmed_ms);
        let is_gap_payment = self.is_gap_payment(&opened);
        self.usage.release(
            policy,
            agent,
            request,
            closed.settled.then_some(amount),
            is_gap_payment,
            time,
        );
        self.chain.add_receipt(&closed.receipt, closed.receipt_ms);
        self.activity
            .add_attempt(agent, closed.settled, (offset, id.offset));
        if closed.settled {
            self.activity
                .add_payment(agent, payee, (amount, &request.currency), closed.receipt_ms);
            self.chain.add_to_total(opened.request.currency, amount)?;
        }
        self.position.last_attempt = id;
        Some(())
    }
}

fn add_to_index(
    index: Option<&mut Index>,
    attempt: &OpenedRecord,
    opened: u64,
    closed: Option<u64>,
) {
    let Some(index) = index else { return };
    let namespace = match attempt.route {
        Some(_) => Namespace::AgentKey(attempt.agent_id()),
        None => Namespace::AdapterKey(attempt.agent_id()),
    };
    let location = Location { opened, closed };
    index.insert(Namespace::Nonce, &attempt.request.nonce, location);
    index.insert(namespace, &attempt.idempotency_key, location);
}
