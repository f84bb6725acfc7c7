//! The pause after a restore, and the wallet's payments in its gap.

use super::Machine;
use crate::{
    agents::OPERATOR,
    books::record::Record,
    denial::{Denial, Reason},
    restore::GapPayment,
};

impl Machine {
    /// Returns whether the state directory may record the books as the latest. If it recorded an
    /// old copy, it would reject the latest books when the operator restores them.
    pub(crate) fn may_record_position(&self) -> bool {
        self.is_confirmed() && !self.books.ledger.is_restore_unconfirmed()
    }

    /// Returns whether the budget includes the wallet's payments in a restore's gap, if there is one.
    pub(crate) fn has_read_gap(&self) -> bool {
        let restore = self.books.ledger.restore.as_ref();
        !(self.wallet.is_watched && restore.is_some_and(|restore| restore.is_gap_unread))
    }

    pub(super) fn check_restore(&self, agent: &str) -> Result<(), Denial> {
        if agent == OPERATOR {
            return Ok(());
        }
        Reason::RestoreUnconfirmed.deny_unless(
            !self.books.ledger.is_restore_unconfirmed(),
            || "the gate's books may be an old copy, so it is paused until the operator runs `witness gate resume`",
        )?;
        Reason::RestoreUnconfirmed.deny_unless(
            self.has_read_gap(),
            || "the gate has not yet read the wallet's payments since the last record of its restored books",
        )
    }

    /// Counts a payment with no attempt against the gate's budget, if it is in a restore's gap.
    pub(crate) fn count_gap_payment(&mut self, mut payment: GapPayment) {
        let is_uncounted = self.books.ledger.restore.as_ref().is_some_and(|restore| {
            (restore.is_paused || restore.is_gap_unread)
                && !restore.counted_refs.contains(&payment.payment_ref)
        });
        if is_uncounted {
            // The rail's time must not move the books ahead of the local clock.
            let clock = self.clock.read();
            payment.paid_ms = payment.paid_ms.min(clock.time_ms + clock.jump_ms);
            self.books.append(Record::GapPayment(payment));
        }
    }

    /// Records that the wallet's payments have been read up to the present.
    pub(crate) fn mark_gap_read(&mut self) {
        if !self.has_read_gap() {
            self.books.append(Record::GapRead);
        }
    }
}
