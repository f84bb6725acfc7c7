//! Reads a running gate's books incrementally.

use std::{collections::VecDeque, io::Read};

use cedulon_books::{BooksError, Reader};
use cedulon_core::{
    format::{Hash, PublicKey},
    objects::{Checkpoint, Object, Signed, SpendReceipt},
};
use cedulon_verifier::audit::{
    code::Code, findings::format_epoch_id, live::LiveReconciliation, terms::Terms,
};
use serde::{Deserialize, Serialize};

use super::alerts::AccountProblem;

/// Bounds memory while no witness accepts checkpoints. A later checkpoint commits to the previous
/// ones.
const MAX_UNANCHORED: usize = 64;

/// The read position in the gate's books.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BooksCursor {
    /// The end of the last closed epoch that was read, and the start of the next export request.
    pub(super) closed_ms: u64,
    last_receipt: Option<Hash>,
    /// The key that signed `last_receipt`.
    pub(super) last_signer: Option<PublicKey>,
    /// The start of the latest receipts, while those verify under no pinned key.
    #[serde(default)]
    unpinned: Option<UnpinnedReceipts>,
    /// The checkpoints that are not yet known to be anchored, as COSE in hex.
    unanchored: VecDeque<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct UnpinnedReceipts {
    after: Option<Hash>,
}

/// The objects that a gate has appended to its books since the last poll.
#[derive(Default)]
pub(super) struct BooksUpdate {
    receipts: Vec<Signed<SpendReceipt>>,
    checkpoints: Vec<Signed<Checkpoint>>,
    decode_problem: Option<AccountProblem>,
}

impl BooksCursor {
    pub(super) fn new(closed_ms: u64) -> Self {
        Self {
            closed_ms,
            ..Self::default()
        }
    }

    /// Rewinds to before the latest receipts if their key was not pinned, since it may be pinned
    /// now.
    pub(super) fn rewind(&mut self) {
        if let Some(UnpinnedReceipts { after }) = self.unpinned.take() {
            self.last_receipt = after;
        }
    }

    /// Returns the objects of `export` that follow the cursor.
    pub(super) fn read_update(&self, export: impl Read + Send) -> Result<BooksUpdate, BooksError> {
        let mut update = BooksUpdate::default();
        for entry in Reader::new("the gate's books", export)? {
            match entry?.decode().map(|presented| presented.object) {
                // The export starts at an epoch boundary, so it repeats the open epoch's receipts
                // from the last poll.
                Ok(Object::Receipt(signed)) if Some(signed.hash()) == self.last_receipt => {
                    update.receipts.clear()
                }
                Ok(Object::Receipt(signed)) => update.receipts.push(signed),
                Ok(Object::Checkpoint(signed)) => update.checkpoints.push(signed),
                Ok(_) => {}
                Err(error) => {
                    update.decode_problem = Some(AccountProblem::new(
                        Code::PresentedObjectMalformed,
                        "gate",
                        error,
                    ))
                }
            }
        }
        Ok(update)
    }

    /// Applies `update`, and returns its problems. Removes from `open_problems` each key mismatch
    /// whose object now verifies.
    pub(super) fn apply_update(
        &mut self,
        update: BooksUpdate,
        terms: &Terms,
        live: &mut LiveReconciliation,
        open_problems: &mut Vec<AccountProblem>,
    ) -> Vec<AccountProblem> {
        let mut clear_key_mismatch = |id: &str| {
            open_problems.retain(|problem| {
                problem.id != id || problem.code != Code::IssuerKeyMismatch.name()
            })
        };
        let BooksUpdate {
            receipts,
            checkpoints,
            decode_problem,
        } = update;
        let mut problems = Vec::from_iter(decode_problem);
        for signed in receipts {
            problems.extend(self.apply_receipt(&signed, terms, live));
            if self.unpinned.is_none() {
                clear_key_mismatch(get_receipt_id(signed.claims()));
            }
        }
        for signed in checkpoints {
            let Checkpoint { epoch, end_ms, .. } = *signed.claims();
            if find_signer(&signed, terms).is_none() {
                problems.push(AccountProblem::new(
                    Code::IssuerKeyMismatch,
                    format_epoch_id(epoch),
                    UNPINNED_KEY_DETAIL,
                ));
            } else if end_ms > self.closed_ms {
                clear_key_mismatch(&format_epoch_id(epoch));
                self.closed_ms = end_ms;
                // Retain the oldest, which shows how long anchoring has been stalled.
                if self.unanchored.len() == MAX_UNANCHORED {
                    self.unanchored.pop_back();
                }
                self.unanchored.push_back(const_hex::encode(signed.bytes()));
            }
        }
        problems
    }

    fn apply_receipt(
        &mut self,
        signed: &Signed<SpendReceipt>,
        terms: &Terms,
        live: &mut LiveReconciliation,
    ) -> Option<AccountProblem> {
        let (claims, previous_hash) = (signed.claims(), self.last_receipt.replace(signed.hash()));
        let id = get_receipt_id(claims);
        let Some(key) = find_signer(signed, terms) else {
            self.unpinned.get_or_insert(UnpinnedReceipts {
                after: previous_hash,
            });
            return Some(AccountProblem::new(
                Code::IssuerKeyMismatch,
                id,
                UNPINNED_KEY_DETAIL,
            ));
        };
        self.unpinned = None;
        live.add_receipt(claims);
        // After a change of key, the new key starts a chain of its own.
        if self.last_signer.replace(key) != Some(key) && claims.prev_receipt_hash.is_none() {
            return None;
        }
        let previous_hash =
            previous_hash.filter(|hash| Some(hash.to_string()) != claims.prev_receipt_hash)?;
        let detail =
            format!("the receipt does not follow {previous_hash}, which the gate showed before it");
        Some(AccountProblem::new(Code::ReceiptChainBreak, id, detail))
    }

    /// Returns the checkpoints that are not yet anchored, each with its signing key.
    pub(super) fn decode_unanchored(&self, terms: &Terms) -> Vec<(PublicKey, Signed<Checkpoint>)> {
        let decode = |hex| Signed::decode(&const_hex::decode(hex).ok()?).ok();
        let checkpoints = self.unanchored.iter().filter_map(decode);
        checkpoints
            .filter_map(|signed| Some((find_signer(&signed, terms)?, signed)))
            .collect()
    }

    pub(super) fn set_anchored(&mut self, signed: &Signed<Checkpoint>) {
        let anchored = const_hex::encode(signed.bytes());
        self.unanchored.retain(|hex| *hex != anchored);
    }
}

const UNPINNED_KEY_DETAIL: &str = "it verifies under no pinned issuer key";

fn find_signer<T>(signed: &Signed<T>, terms: &Terms) -> Option<PublicKey> {
    let mut keys = terms.issuer_keys.iter().filter_map(|pin| pin.key());
    keys.find(|key| signed.verify(key).is_ok())
}

fn get_receipt_id(receipt: &SpendReceipt) -> &str {
    receipt.payment_ref.as_ref().unwrap_or(&receipt.nonce)
}
