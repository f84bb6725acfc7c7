//! The gate methods for a rail that pays from a wallet.

use cedulon_books::Settlement;
use cedulon_core::format::Hash;

use super::{
    Gate, decision::CheckedOrder, machine::Machine, reply::Reply, sequencer::Precondition,
};
use crate::{
    agents::OPERATOR,
    attempt::Attempt,
    books::{Tail, record::JournalPosition},
    request::Order,
    restore::GapPayment,
    units::Units,
    wallet::UnreceiptedPayment,
};

impl Gate {
    /// Fails if `token_hash` is that of a token that `agent` no longer has. It authorizes reads;
    /// a payment is checked at its decision.
    pub fn check_read_access(&self, agent: &str, token_hash: Option<Hash>) -> Reply<()> {
        let agent = agent.to_owned();
        self.handle.call(Precondition::NONE, move |machine| {
            machine.check_token(&agent, token_hash)
        })
    }

    /// Fails if `agent` may not pay now with `token_hash`, regardless of the policy.
    pub fn check_may_pay(&self, agent: &str, token_hash: Option<Hash>) -> Reply<()> {
        let agent = agent.to_owned();
        self.handle.call(Precondition::READY, move |machine| {
            machine.check_token(&agent, token_hash)?;
            machine.check_may_pay(&agent, false)
        })
    }

    /// Returns whether more than one agent has a token.
    pub fn has_multiple_agents(&self) -> bool {
        let view = self.handle.view.borrow();
        view.agents.len() + usize::from(view.accepts_initial_token) > 1
    }

    /// Like [`Self::spend`], for the operator's own withdrawal.
    pub fn withdraw(&self, rail: &str, order: Order) -> Reply<Attempt> {
        match CheckedOrder::new(order, &self.policy(), &self.manifest_verifier) {
            Ok(mut order) => {
                order.agent = OPERATOR.into();
                self.handle.spend(rail.into(), order)
            }
            Err(denial) => Reply::from_error(denial.into()),
        }
    }

    /// Returns the amount of `currency` settled since startup, for [`Self::set_balance`].
    pub fn get_settled_total(&self, currency: &str) -> Reply<u128> {
        let currency = currency.to_owned();
        self.handle.call(Precondition::NONE, |machine| {
            Ok(machine.wallet.get_settled_total(currency))
        })
    }

    /// Sets the wallet's `balance`. Orders that it cannot cover are then denied. `settled_before`
    /// is the result of [`Self::get_settled_total`] from before `balance` was queried.
    pub fn set_balance(&self, currency: &str, balance: Units, settled_before: u128) {
        let currency = currency.to_owned();
        self.handle.notify(move |machine| {
            machine
                .wallet
                .set_balance(currency, balance, settled_before)
        });
    }

    /// Returns the current end of the books.
    pub fn get_tail(&self) -> Reply<Tail> {
        self.handle
            .call(Precondition::NONE, |machine| Ok(machine.books.tail()))
    }

    /// Records `payments`, which stops spending until the operator has acknowledged them.
    pub fn record_unreceipted_payments(&self, payments: Vec<UnreceiptedPayment>) -> Reply<()> {
        self.handle.call(Precondition::NONE, |machine| {
            payments
                .into_iter()
                .for_each(|payment| machine.record_unreceipted_payment(payment));
            Ok(())
        })
    }

    /// Registers the wallet's watch. After a restore, spending then waits for [`Self::mark_gap_read`].
    /// Returns the time and the position of the restored books' last record, if their gap is unread.
    pub fn register_wallet_watch(&self) -> Reply<Option<(u64, JournalPosition)>> {
        self.handle.call(Precondition::NONE, |machine| {
            machine.wallet.is_watched = true;
            let restore = machine.books.ledger.restore.as_ref();
            Ok(restore
                .filter(|restore| restore.is_gap_unread)
                .map(|restore| (restore.last_record_ms, restore.position)))
        })
    }

    /// Counts `rows`, which have no attempt, against the budget if they are in a restore's gap.
    pub fn count_gap_payments(&self, rows: Vec<Settlement>) -> Reply<()> {
        self.handle.call(Precondition::NONE, |machine| {
            for row in rows {
                machine.count_gap_payment(GapPayment {
                    payment_ref: row.reference,
                    amount: row.amount.parse().unwrap_or(Units::MAX),
                    currency: row.currency,
                    paid_ms: row.timestamp_ms,
                });
            }
            Ok(())
        })
    }

    /// Records that the wallet's payments have been read up to the present.
    pub fn mark_gap_read(&self) {
        self.handle.notify(Machine::mark_gap_read);
    }

    /// Sets why the wallet cannot be watched, for the status.
    pub fn set_wallet_error(&self, error: Option<String>) {
        self.handle
            .notify(|machine| machine.wallet.last_error = error);
    }
}
