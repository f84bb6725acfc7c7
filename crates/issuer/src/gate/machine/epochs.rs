//! Closing epochs, and tracking which are anchored at each witness.

use std::time::Instant;

use cedulon_core::objects::{Checkpoint, Signed};

use super::{Machine, Phase, STARTUP_TIMEOUT, WitnessView};
use crate::{
    books::{EpochReceipts, Namespace, record::Record},
    gate::{
        error::{GateError, StopReason},
        proofs::ReceiptLocation,
        time::MAX_STEP_MS,
        witnesses::StartupCheck,
    },
};

impl Machine {
    pub(crate) fn close_epoch(&mut self) -> Result<Signed<Checkpoint>, GateError> {
        self.close_epoch_at(self.now_ms())
    }

    /// Compares the books with the witness's history. The epoch and the revocation in `view` are
    /// signed by the gate's own key, so a dishonest witness cannot stop a running gate.
    pub(crate) fn handle_witness_response(
        &mut self,
        witness_index: usize,
        view: WitnessView,
        now: Instant,
    ) {
        let witness = self.witnesses.get_mut(witness_index);
        witness.fork_evidence |= view.fork_evidence;
        witness.time_ms = view.time_ms;
        if view.revoked && !self.books.ledger.revoked {
            tracing::error!("the gate's key is revoked at the witness, so spending has stopped");
            self.books.append(Record::Revoked);
        }
        let local_hash = |epoch| self.books.ledger.chain.epoch(epoch).map(|epoch| epoch.hash);
        if let Some(last) = view
            .last_epoch
            .filter(|last| local_hash(last.epoch) != Some(last.hash))
        {
            self.books.append(Record::Behind(last.epoch));
            return self.stop(StopReason::BehindWitness(last.epoch));
        }
        // A replacement witness may have fewer epochs than its predecessor.
        let last_witness_epoch = view.last_epoch.map_or(0, |last| last.epoch);
        let anchored = last_witness_epoch.min(self.anchored_epoch(witness_index));
        self.set_anchored(witness_index, anchored);
        if !self.is_confirmed() {
            let clock = self.clock.read();
            let ahead_ms = (clock.time_ms + clock.jump_ms).saturating_sub(view.time_ms);
            self.witnesses.get_mut(witness_index).startup_check = match ahead_ms > MAX_STEP_MS {
                true => StartupCheck::ClockMismatch,
                false => StartupCheck::Confirmed,
            };
            if !self
                .witnesses
                .has_majority(|response| response != StartupCheck::ClockMismatch)
            {
                return self.stop(StopReason::ClockAhead(ahead_ms));
            }
            self.confirm_if_due(now);
        }
        self.clock.confirm(
            self.witnesses
                .compute_majority_value(|witness| witness.time_ms),
        );
    }

    /// Returns the last epoch that is assumed to be anchored at `witness_index`.
    pub(crate) fn anchored_epoch(&self, witness_index: usize) -> u64 {
        self.witnesses.anchored_epoch(witness_index)
    }

    /// Returns the first `limit` epochs that the witness has not confirmed; none if the key is
    /// revoked.
    pub(crate) fn list_unanchored_epochs(
        &self,
        witness_index: usize,
        limit: usize,
    ) -> Result<Vec<EpochReceipts>, GateError> {
        let ledger = &self.books.ledger;
        let waiting = ledger
            .chain
            .closed
            .iter()
            .skip(self.anchored_epoch(witness_index) as usize);
        let waiting = waiting.take(if ledger.revoked { 0 } else { limit });
        waiting
            .map(|epoch| Ok(self.books.epoch_receipts(epoch)?))
            .collect()
    }

    /// Returns the location of the receipt of the attempt with `nonce`.
    pub(crate) fn locate_receipt(&self, nonce: &str) -> Result<ReceiptLocation, GateError> {
        let (stored, ledger) = (
            self.find_stored_attempt(Namespace::Nonce, nonce)?,
            &self.books.ledger,
        );
        let ended = stored.closed_offset.zip(stored.attempt.receipt);
        let epoch = (ended.as_ref()).and_then(|(offset, _)| {
            ledger
                .epochs()
                .find(|(closed_epoch, _)| *offset < closed_epoch.offset)
        });
        Ok(match ended.zip(epoch) {
            Some(((offset, receipt), (epoch, is_anchored))) => ReceiptLocation::ClosedEpoch {
                receipt: receipt.bytes().into(),
                offset,
                epoch: self.books.epoch_receipts(&epoch)?.into(),
                is_anchored,
            },
            None => ReceiptLocation::OpenEpoch(self.epochs.due_ms(ledger)),
        })
    }

    /// Records that the witness has every epoch up to `epoch`. The books record the majority's
    /// value.
    pub(crate) fn set_anchored(&mut self, witness_index: usize, epoch: u64) {
        self.witnesses.get_mut(witness_index).anchored_epoch = epoch;
        let anchored = self
            .witnesses
            .compute_majority_value(|witness| witness.anchored_epoch);
        if self.books.ledger.anchored_epoch != anchored {
            self.books.append(Record::Anchored(anchored));
        }
    }

    /// Records the result of an anchoring round at `witness_index`.
    pub(crate) fn handle_anchoring_result(
        &mut self,
        witness_index: usize,
        error: Option<String>,
        now: Instant,
    ) {
        let witness = self.witnesses.get_mut(witness_index);
        match &error {
            Some(cause) if witness.last_error != error => {
                tracing::warn!(cause, "anchoring is delayed")
            }
            None if witness.last_error.is_some() => tracing::info!("anchoring has caught up"),
            _ => {}
        }
        witness.last_error = error;
        if witness.startup_check == StartupCheck::Pending {
            witness.startup_check = StartupCheck::Failed;
        }
        self.confirm_if_due(now);
    }

    /// Confirms the books if possible. Startup waits for all witnesses or the timeout, not only for
    /// a majority, since the last to respond may have a later epoch.
    pub(super) fn confirm_if_due(&mut self, now: Instant) {
        let is_response_pending = || {
            self.witnesses
                .any(|witness| witness.startup_check == StartupCheck::Pending)
        };
        let has_stored_position = match self.phase {
            Phase::QueryingWitnesses {
                until,
                has_stored_position,
            } if now >= until || !is_response_pending() => has_stored_position,
            Phase::Unconfirmed => false,
            _ => return,
        };
        self.phase = match has_stored_position
            || self
                .witnesses
                .has_majority(|response| response == StartupCheck::Confirmed)
        {
            true => Phase::QueryingRails {
                until: now + STARTUP_TIMEOUT,
            },
            false => Phase::Unconfirmed,
        };
    }

    pub(super) fn close_epoch_at(
        &mut self,
        requested_end_ms: u64,
    ) -> Result<Signed<Checkpoint>, GateError> {
        self.check_confirmed()?;
        let claims = self.books.ledger.chain.build_checkpoint(requested_end_ms);
        let checkpoint = Signed::sign(claims, &*self.signer)?;
        self.books
            .append(Record::Checkpoint(checkpoint.bytes().to_vec()));
        self.effects.contact_witness = true;
        Ok(checkpoint)
    }
}
