//! A witness-signed tree size and root, which a client persists and can present as evidence.

use super::{
    AttestedTree, HistoryPage, LogReceipt, ReceiptError, Statement,
    statement::encode_signed_message,
    tree_head::{RECEIPT_SUBJECT, TREE_SIZE},
};
use crate::format::{
    Hash, PublicKey, cbor,
    cbor::{DecodeMode, Fields, Value},
    cose::{Sign1, label},
};

/// A tree size and root that a witness signed. The encoding is a history page, or a receipt with
/// the root attached and the proofs removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SignedTree {
    size: u64,
    root: Hash,
    bytes: Vec<u8>,
}

impl SignedTree {
    /// Returns the tree in `bytes`, after verifying that `witness` signed it.
    ///
    /// # Errors
    ///
    /// Fails if the signature is invalid, or `bytes` is not a tree head or history page.
    pub fn verify(bytes: &[u8], witness: &PublicKey) -> Result<Self, ReceiptError> {
        let message = Sign1::parse(bytes, DecodeMode::Lenient)?;
        let payload = message.payload.unwrap_or_default();
        let signed_message = encode_signed_message(message.protected, payload);
        if !witness.is_valid_signature(&signed_message, message.signature) {
            return Err(ReceiptError::InvalidSignature);
        }
        let (size, root) = Self::parse_unverified(bytes).ok_or(ReceiptError::Unsupported(
            "the message is not a witness's tree head",
        ))?;
        Ok(Self {
            size,
            root,
            // The unprotected header is unauthenticated, so it is discarded.
            bytes: message.encode_tagged(&Value::Map(Vec::new())),
        })
    }

    /// Returns the signed tree of `receipt`, given its verification result `attested`.
    ///
    /// # Errors
    ///
    /// Fails if `receipt` is malformed or is not `witness`'s tree head for that root.
    pub fn from_receipt(
        receipt: &[u8],
        attested: &AttestedTree,
        witness: &PublicKey,
    ) -> Result<Self, ReceiptError> {
        let message = Sign1 {
            payload: Some(&attested.root.0),
            ..LogReceipt::parse(receipt)?.into_message()
        };
        Self::verify(&message.encode_tagged(&Value::Map(Vec::new())), witness)
    }

    /// Returns the size and root in `bytes`, without verifying the signature.
    pub fn parse_unverified(bytes: &[u8]) -> Option<(u64, Hash)> {
        let message = Sign1::parse(bytes, DecodeMode::Lenient).ok()?;
        let protected = cbor::decode(message.protected, DecodeMode::Lenient).ok()?;
        let header = Fields::from_value(&protected, "").ok()?;
        let subject = header
            .get_map(label::CWT_CLAIMS, "")
            .ok()?
            .get(label::SUB)?;
        if subject.as_text() == Some(RECEIPT_SUBJECT) {
            let size = header.get(TREE_SIZE)?.as_uint()?;
            return Some((size, Hash::from_slice(message.payload?)?));
        }
        let page = HistoryPage::from_statement(&Statement::parse(bytes).ok()?).ok()?;
        Some((page.tree_size, page.root))
    }

    /// Returns the number of entries.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns the root hash.
    pub fn root(&self) -> Hash {
        self.root
    }

    /// Returns the encoded COSE_Sign1.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
