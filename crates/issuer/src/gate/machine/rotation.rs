//! Rotation of the issuer's key.
//!
//! One commit closes the old key's last epoch and makes the new key the signer, so spending never
//! stops, and a crash leaves exactly one active key. Each witness is then sent the old key's
//! remaining epochs, its succession and its revocation, before any epoch of the new key.

use std::sync::Arc;

use cedulon_core::{
    format::{PublicKey, Signer},
    scitt::{EpochClaim, Statement},
};

use super::Machine;
use crate::{
    books::{EpochReceipts, record::Record},
    denial::Reason,
    gate::{
        decision,
        error::{Conflict, GateError},
    },
};

impl Machine {
    pub(crate) fn rotate(&mut self, new_signer: Arc<dyn Signer>) -> Result<(), GateError> {
        let (chain, key) = (&self.books.ledger.chain, new_signer.public_key());
        decision::check_key(&self.books.ledger)?;
        if chain.pending_handover().is_some() {
            return Err(Conflict::RotationInProgress.into());
        }
        if chain.keys().any(|used| used == key) {
            return Err(Conflict::KeyUsed.into());
        }
        // Detect a key that cannot sign now, while the rotation can still be aborted.
        Statement::sign_succession(&*self.signer, &*new_signer)
            .map_err(|error| Reason::EngineFault.with_detail(error))?;
        self.check_signer_limit(&*new_signer, None)?;
        self.close_epoch()?;
        self.books.append(Record::Rotated(key));
        self.old_signer = Some(std::mem::replace(&mut self.signer, new_signer));
        self.witnesses.start_handover();
        self.effects.view_changed = true;
        self.finish_handover_if_due();
        // A key without a witnessed checkpoint could still sign books for any period.
        if let Err(error) = self.close_epoch() {
            tracing::warn!("the new key's first epoch stays open: {error}");
        }
        Ok(())
    }

    /// Returns the old signer and its anchored epoch count by majority, if the witness at
    /// `witness_index` has not yet retired it.
    pub(crate) fn get_pending_handover(
        &self,
        witness_index: usize,
    ) -> Option<(Arc<dyn Signer>, u64)> {
        let old = self
            .books
            .ledger
            .chain
            .pending_handover()
            .filter(|_| !self.witnesses.has_handed_over(witness_index))?;
        Some((self.old_signer.clone()?, old.anchored))
    }

    /// Returns up to `limit` of the old key's epochs after `last_anchored`. Returns none if
    /// `last_anchored` is not in these books, since sending them would sign a fork.
    pub(crate) fn list_old_epochs_after(
        &self,
        last_anchored: Option<EpochClaim>,
        limit: usize,
    ) -> Result<Vec<EpochReceipts>, GateError> {
        let mut epochs = self
            .books
            .ledger
            .chain
            .pending_handover()
            .into_iter()
            .flat_map(|old| &old.closed);
        if let Some(last_anchored) = last_anchored {
            epochs.find(|epoch| epoch.hash == last_anchored.hash);
        }
        epochs
            .take(limit)
            .map(|epoch| Ok(self.books.epoch_receipts(epoch)?))
            .collect()
    }

    /// Records that the witness at `witness_index` has retired `old_key`, and has `epoch_count` of
    /// its epochs.
    pub(crate) fn record_handover(
        &mut self,
        witness_index: usize,
        old_key: PublicKey,
        epoch_count: u64,
    ) {
        if self
            .books
            .ledger
            .chain
            .pending_handover()
            .is_some_and(|retired| retired.key == old_key)
        {
            self.witnesses
                .get_mut(witness_index)
                .retired_key_epoch_count = Some(epoch_count);
            self.finish_handover_if_due();
        }
    }

    pub(super) fn finish_handover_if_due(&mut self) {
        if self.books.ledger.chain.pending_handover().is_some()
            && !self
                .witnesses
                .any(|witness| witness.retired_key_epoch_count.is_none())
        {
            let anchored = self
                .witnesses
                .compute_majority_value(|witness| witness.retired_key_epoch_count.unwrap_or(0));
            self.books.append(Record::HandoverCompleted(anchored));
            (self.old_signer, self.effects.view_changed) = (None, true);
        }
    }
}
