//! Checks, before a payment, that a key with a message limit can sign what the payment will need.
//!
//! The specification fixes the signed bytes of receipts and checkpoints, so they cannot be prehashed.

use std::collections::BTreeMap;

use cedulon_core::{
    format::{Hash, Signer},
    objects::{Checkpoint, Claims, SpendReceipt},
};

use super::Machine;
use crate::{
    books::record::OpenedRecord,
    denial::{Denial, Reason},
    gate::{decision, decision::AttemptOutcome},
    units::Units,
};

/// The longest ref that a rail or an adapter can report.
const MAX_REF_BYTES: usize = 512;
/// The length that is assumed for a payee that a rail reports in place of the requested one.
const REPORTED_PAYEE_BYTES: usize = 128;
/// An upper bound for the protected header and the framing of a `Sig_structure`.
const COSE_OVERHEAD_BYTES: usize = 96;

impl Machine {
    /// Checks that `signer` can sign the largest receipt of `new_attempt` and of each open attempt,
    /// and the checkpoint that covers them.
    pub(super) fn check_signer_limit(
        &self,
        signer: &dyn Signer,
        new_attempt: Option<&OpenedRecord>,
    ) -> Result<(), Denial> {
        if !signer.has_message_limit() {
            return Ok(());
        }
        let ledger = &self.books.ledger;
        let open_attempts = || ledger.open_attempts.values().map(|open| &open.opened);
        // The current signer has already passed this check for the open attempts.
        let unchecked_attempts = match new_attempt {
            Some(opened) => vec![opened],
            None => open_attempts().collect(),
        };
        let receipt_bytes = (unchecked_attempts.into_iter())
            .map(|opened| count_claim_bytes(&self.build_largest_receipt(opened)));
        let checkpoint = self.build_largest_checkpoint(open_attempts().chain(new_attempt));
        let byte_count =
            COSE_OVERHEAD_BYTES + receipt_bytes.fold(count_claim_bytes(&checkpoint), usize::max);
        signer.check_message_length(byte_count).map_err(|error| {
            Reason::EngineFault.with_detail(format!(
                "a receipt or checkpoint may need a signature over {byte_count} bytes, and the key failed to sign a message of that length: {error}"
            ))
        })
    }

    fn build_largest_receipt(&self, opened: &OpenedRecord) -> SpendReceipt {
        let (books, ending) = (&self.books, AttemptOutcome::Aborted(String::new()));
        let receipt = decision::build_receipt_claims(
            &books.ledger,
            &books.policy,
            opened,
            &ending,
            self.clock.read(),
        );
        SpendReceipt {
            payee: "0".repeat(receipt.payee.len().max(REPORTED_PAYEE_BYTES)),
            amount: Units::MAX.to_string(),
            payment_ref: Some("0".repeat(MAX_REF_BYTES)),
            timestamp_ms: u64::MAX,
            prev_receipt_hash: Some(Hash::default().to_string()),
            ..receipt
        }
    }

    fn build_largest_checkpoint<'a>(
        &self,
        attempts: impl Iterator<Item = &'a OpenedRecord>,
    ) -> Checkpoint {
        let current_totals = self.books.ledger.chain.build_checkpoint(0).totals;
        let currencies = (current_totals.into_iter().flat_map(BTreeMap::into_keys))
            .chain(attempts.map(|opened| opened.request.currency.clone()));
        let totals = currencies.map(|currency| (currency, u128::MAX.to_string()));
        let hash = Some(Hash::default().to_string());
        Checkpoint {
            epoch: u64::MAX,
            start_ms: u64::MAX,
            end_ms: u64::MAX,
            receipt_count: u64::MAX,
            chain_head_hash: hash.clone(),
            totals: Some(totals.collect()),
            prev_checkpoint_hash: hash,
        }
    }
}

fn count_claim_bytes(claims: &impl Claims) -> usize {
    claims.to_cbor().encode().len()
}
