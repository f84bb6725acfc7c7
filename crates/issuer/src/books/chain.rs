//! The receipt chain and its epochs.

use std::collections::BTreeMap;

use cedulon_core::{
    format::{Hash, PublicKey},
    objects::{Checkpoint, Signed},
};
use minicbor::{Decode, Encode};

use crate::units::Units;

/// The chain state that determines the next receipt and the next checkpoint.
#[derive(Encode, Decode)]
pub(crate) struct Chain {
    /// The hash of the last receipt.
    #[n(0)]
    pub head: Option<Hash>,
    #[n(1)]
    pub total_receipt_count: u64,
    /// The closed epochs. The first is epoch 1.
    #[n(2)]
    pub closed: Vec<ClosedEpoch>,
    /// The start time of the open epoch.
    #[n(3)]
    pub start_ms: u64,
    #[n(4)]
    last_receipt_ms: u64,
    /// The number of receipts in the open epoch.
    #[n(5)]
    epoch_receipt_count: u64,
    /// The open epoch's settled totals, by currency.
    #[n(6)]
    totals: BTreeMap<String, Units>,
    /// The current signing key. All fields above except `total_receipt_count` apply to this key.
    #[n(7)]
    pub issuer: PublicKey,
    /// The previous signing keys, oldest first.
    #[n(8)]
    pub retired: Vec<RetiredKey>,
    /// The journal offset at which the open epoch's records begin.
    #[n(9)]
    first_offset: u64,
}

#[derive(Encode, Decode)]
pub(crate) struct RetiredKey {
    #[n(0)]
    pub key: PublicKey,
    /// The key's epochs. Never empty.
    #[n(1)]
    pub closed: Vec<ClosedEpoch>,
    /// The number of those epochs that are known to be anchored.
    #[n(2)]
    pub anchored: u64,
    /// Whether every witness has registered the key's succession and revocation.
    #[n(3)]
    pub is_handover_complete: bool,
}

#[derive(Debug, Clone, Copy, Encode, Decode)]
pub(crate) struct ClosedEpoch {
    #[n(0)]
    pub start_ms: u64,
    #[n(1)]
    pub end_ms: u64,
    /// The checkpoint's hash.
    #[n(2)]
    pub hash: Hash,
    /// The checkpoint's journal offset.
    #[n(3)]
    pub offset: u64,
    /// The offset of the previous checkpoint, or of the first record. The epoch's receipts lie
    /// between `first_offset` and `offset`.
    #[n(4)]
    pub first_offset: u64,
    /// The epoch number, starting at 1 for each key.
    #[n(5)]
    pub number: u64,
}

impl Chain {
    pub(crate) fn new(issuer: PublicKey, start_ms: u64, first_offset: u64) -> Self {
        Self {
            head: None,
            total_receipt_count: 0,
            closed: Vec::new(),
            start_ms,
            last_receipt_ms: 0,
            epoch_receipt_count: 0,
            totals: BTreeMap::new(),
            issuer,
            retired: Vec::new(),
            first_offset,
        }
    }

    /// Returns every key that has signed these books, oldest first.
    pub(crate) fn keys(&self) -> impl Iterator<Item = PublicKey> {
        self.retired
            .iter()
            .map(|retired| retired.key)
            .chain([self.issuer])
    }

    /// Returns the key that signed the receipt at `offset`.
    pub(crate) fn key_at(&self, offset: u64) -> PublicKey {
        let ends_later = |retired: &&RetiredKey| {
            retired
                .closed
                .last()
                .is_some_and(|last| offset < last.offset)
        };
        self.retired
            .iter()
            .find(ends_later)
            .map_or(self.issuer, |retired| retired.key)
    }

    /// Returns the retired key whose retirement the witnesses have not all registered yet.
    pub(crate) fn pending_handover(&self) -> Option<&RetiredKey> {
        self.retired
            .last()
            .filter(|retired| !retired.is_handover_complete)
    }

    /// Starts the stream of `issuer` where the previous key's last epoch ends. Neither its first
    /// receipt nor its first checkpoint links to the previous key's; the witness stores that link.
    pub(crate) fn rotate(&mut self, issuer: PublicKey, anchored: u64) {
        self.retired.push(RetiredKey {
            key: std::mem::replace(&mut self.issuer, issuer),
            closed: std::mem::take(&mut self.closed),
            anchored,
            is_handover_complete: false,
        });
        self.head = None;
    }

    /// Returns the open epoch as if a checkpoint with `hash` at `offset` closed it at `end_ms`.
    pub(crate) fn to_closed_epoch(&self, end_ms: u64, hash: Hash, offset: u64) -> ClosedEpoch {
        ClosedEpoch {
            start_ms: self.start_ms,
            end_ms,
            hash,
            offset,
            first_offset: self.first_offset,
            number: self.open_epoch_number(),
        }
    }

    /// Returns the time nearest to `requested_ms` that is monotonic and not in a closed epoch.
    pub(crate) fn clamp_receipt_time(&self, requested_ms: u64) -> u64 {
        requested_ms.max(self.last_receipt_ms).max(self.start_ms)
    }

    /// Returns the end time nearest to `requested_ms` that leaves every receipt so far inside the
    /// open epoch.
    pub(crate) fn clamp_epoch_end(&self, requested_ms: u64) -> u64 {
        requested_ms.max(self.clamp_receipt_time(0) + 1)
    }

    pub(crate) fn open_epoch_number(&self) -> u64 {
        self.closed.len() as u64 + 1
    }

    pub(crate) fn epoch(&self, epoch: u64) -> Option<&ClosedEpoch> {
        self.closed
            .get(usize::try_from(epoch.checked_sub(1)?).ok()?)
    }

    pub(crate) fn build_checkpoint(&self, requested_end_ms: u64) -> Checkpoint {
        let totals = self
            .totals
            .iter()
            .map(|(currency, total)| (currency.clone(), total.to_string()));
        Checkpoint {
            epoch: self.open_epoch_number(),
            start_ms: self.start_ms,
            end_ms: self.clamp_epoch_end(requested_end_ms),
            receipt_count: self.epoch_receipt_count,
            chain_head_hash: self
                .head
                .filter(|_| self.epoch_receipt_count > 0)
                .map(|head| head.to_string()),
            totals: Some(totals.collect()),
            prev_checkpoint_hash: self.closed.last().map(|last| last.hash.to_string()),
        }
    }

    pub(crate) fn add_receipt(&mut self, cose: &[u8], at_ms: u64) {
        (self.head, self.last_receipt_ms) = (Some(Hash::of(cose)), at_ms);
        self.total_receipt_count += 1;
        self.epoch_receipt_count += 1;
    }

    /// Adds a settled amount to the open epoch's totals. `None` if the total overflows.
    pub(crate) fn add_to_total(&mut self, currency: String, amount: Units) -> Option<()> {
        let total = self.totals.entry(currency).or_default();
        total.0 = total.0.checked_add(amount.0)?;
        Some(())
    }

    pub(crate) fn add_checkpoint(&mut self, checkpoint: &Signed<Checkpoint>, offset: u64) {
        let end_ms = checkpoint.claims().end_ms;
        self.closed
            .push(self.to_closed_epoch(end_ms, checkpoint.hash(), offset));
        (self.start_ms, self.epoch_receipt_count, self.first_offset) = (end_ms, 0, offset);
        self.totals.clear();
    }
}
