//! Construction of a receipt proof from an issuer's books and saved anchors.

use std::collections::HashMap;

use super::ReceiptProof;
use crate::{
    format::Hash,
    objects::Object,
    scitt::{ReceiptTree, Statement, TransparentStatement, collect_receipt_chain},
};

/// An error from building a receipt proof.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProveError {
    /// The receipt is not in the books.
    #[error("the books have no receipt with this nonce or hash")]
    NoReceipt,
    /// The epoch's checkpoint, or another of its receipts, is missing from the books.
    #[error(
        "the books must contain the checkpoint of this receipt's epoch, and all of that epoch's receipts"
    )]
    IncompleteEpoch,
    /// The anchor was not found.
    #[error(
        "no saved proof of checkpoint {0} was found; `witness anchor` or `witness fetch` saves it"
    )]
    NoAnchor(Hash),
    /// The anchor does not commit to these receipts.
    #[error(
        "epoch {0} was anchored without the root of these receipts, so it has no receipt proofs"
    )]
    NoRoot(u64),
}

impl ReceiptProof {
    /// Returns the proof of the receipt in `books` that matches `nonce_or_hash`. `load_anchors`
    /// returns the saved Transparent Statements for a checkpoint hash.
    ///
    /// # Errors
    ///
    /// Fails if the receipt is missing, its epoch is incomplete, or no saved anchor has the epoch's
    /// receipts root.
    pub fn from_books<A: IntoIterator<Item = Vec<u8>>>(
        nonce_or_hash: &str,
        books: &[Object],
        load_anchors: impl FnOnce(&Hash) -> A,
    ) -> Result<Self, ProveError> {
        let (mut receipts, mut checkpoints, mut target_receipt) =
            (HashMap::new(), Vec::new(), None);
        let target_hash = nonce_or_hash.parse().ok();
        for object in books {
            match object {
                Object::Receipt(receipt) => {
                    receipts.insert(receipt.hash(), receipt.claims());
                    if receipt.claims().nonce == nonce_or_hash
                        || Some(receipt.hash()) == target_hash
                    {
                        target_receipt.get_or_insert(receipt);
                    }
                }
                Object::Checkpoint(checkpoint) => checkpoints.push(checkpoint),
                _ => {}
            }
        }
        let receipt = target_receipt.ok_or(ProveError::NoReceipt)?;
        let epoch_match = checkpoints.into_iter().find_map(|checkpoint| {
            let hashes =
                collect_receipt_chain(checkpoint.claims(), |hash| receipts.get(hash).copied())?;
            let position = hashes.iter().position(|hash| *hash == receipt.hash())? as u64;
            let tree = ReceiptTree::new(checkpoint, hashes.iter().copied())?;
            let block = tree.block_range_containing(position);
            let path = tree.path(position, &hashes[block.start as usize..block.end as usize])?;
            Some((checkpoint, tree.root(), path))
        });
        let (checkpoint, root, path) = epoch_match.ok_or(ProveError::IncompleteEpoch)?;

        let mut error = ProveError::NoAnchor(checkpoint.hash());
        for anchor in load_anchors(&checkpoint.hash()) {
            let has_receipt = TransparentStatement::parse(&anchor)
                .is_ok_and(|transparent| !transparent.receipts().is_empty());
            let statement = Statement::verify(&anchor).ok();
            match statement
                .filter(|statement| has_receipt && checkpoint.verify(statement.issuer()).is_ok())
            {
                Some(statement) if statement.receipts_root() == Some(root) => {
                    let receipt = receipt.bytes().to_vec();
                    return Ok(Self {
                        receipt,
                        path,
                        anchor,
                    });
                }
                Some(_) => error = ProveError::NoRoot(checkpoint.claims().epoch),
                None => {}
            }
        }
        Err(error)
    }
}
