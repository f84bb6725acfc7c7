//! The proof that one Spend Receipt is in its issuer's anchored books.

mod from_books;

pub use self::from_books::ProveError;
use super::{ReceiptPath, Statement};
use crate::{
    format::{
        cbor,
        cbor::{CborError, DecodeMode, Fields, Value},
    },
    objects::{ObjectError, Signed, SpendReceipt},
};

/// A receipt, its path to the receipts root of its epoch, and the Transparent Statement of the
/// anchor that contains that root. The proof discloses no other receipt and no total.
///
/// `cedulon_verifier::verify::verify` verifies the encoded proof.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReceiptProof {
    /// The receipt's COSE bytes.
    pub receipt: Vec<u8>,
    /// The receipt's inclusion path in the epoch's receipt tree.
    pub path: ReceiptPath,
    /// The checkpoint's anchor, with the witness's receipt.
    pub anchor: Vec<u8>,
}

/// An error from verifying a [`ReceiptProof`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReceiptProofError {
    /// The encoding is not a receipt proof.
    #[error("not a receipt proof: {0}")]
    Malformed(#[from] CborError),
    /// A newer release wrote the proof.
    #[error("its format is version {0}, which needs a newer release")]
    UnsupportedVersion(u64),
    /// The anchor commits to no receipts.
    #[error("the proof's anchor is not a witnessed checkpoint anchor with a receipts root")]
    NoRoot,
    /// The receipt is malformed or signed by another key.
    #[error("its Spend Receipt: {0}")]
    Receipt(#[from] ObjectError),
    /// The receipt cannot belong to the epoch.
    #[error("the Spend Receipt is dated outside the anchored epoch")]
    OutsideEpoch,
    /// The anchor commits to other receipts.
    #[error("the path does not lead from the Spend Receipt to the anchor's receipts root")]
    InvalidPath,
}

/// The first item of the file, which identifies the proof type.
const NAME: &str = "cedulon-receipt-proof";
const VERSION: u64 = 1;
const RECEIPT: i64 = 1;
const INDEX: i64 = 2;
const SIZE: i64 = 3;
const PATH: i64 = 4;
const ANCHOR: i64 = 5;

impl ReceiptProof {
    /// Returns whether `bytes` starts with the receipt proof identifier, even if truncated or of a
    /// newer version.
    pub fn has_format_prefix(bytes: &[u8]) -> bool {
        let name = Value::from(NAME).encode();
        bytes.get(1..).is_some_and(|rest| rest.starts_with(&name))
    }

    /// Returns the contents of the proof file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let members = Value::from_labelled([
            (RECEIPT, self.receipt.as_slice().into()),
            (INDEX, self.path.index.into()),
            (SIZE, self.path.size.into()),
            (PATH, Value::array(&self.path.hashes)),
            (ANCHOR, self.anchor.as_slice().into()),
        ]);
        Value::Array(vec![NAME.into(), VERSION.into(), members]).encode()
    }

    /// Parses the output of [`Self::to_bytes`] without verifying it.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` is malformed or has a newer format version.
    pub fn parse(bytes: &[u8]) -> Result<Self, ReceiptProofError> {
        let file = cbor::decode(bytes, DecodeMode::Deterministic)?;
        let members = match file.as_array().filter(|_| Self::has_format_prefix(bytes)) {
            Some([_, Value::Uint(VERSION), members]) => members,
            Some([_, Value::Uint(version @ 2..), ..]) => {
                return Err(ReceiptProofError::UnsupportedVersion(*version));
            }
            _ => &Value::Null,
        };
        let members = Fields::from_value(members, "its third item")?;
        let hashes = |path: &Value<'_>| path.as_array()?.iter().map(Value::as_hash).collect();
        Ok(Self {
            receipt: members.get_bytes(RECEIPT, "the receipt")?.into(),
            path: ReceiptPath {
                index: members.get_uint(INDEX, "the index")?,
                size: members.get_uint(SIZE, "the size")?,
                hashes: members.get_required(PATH, "the path", "an array of hashes", hashes)?,
            },
            anchor: members.get_bytes(ANCHOR, "the anchor")?.into(),
        })
    }

    /// Returns the receipt, if `anchor` commits to it. The caller must verify that `anchor` is in a
    /// log.
    pub fn verify_receipt(
        &self,
        anchor: &Statement,
    ) -> Result<Signed<SpendReceipt>, ReceiptProofError> {
        let claim_and_root = anchor.epoch_claim().zip(anchor.receipts_root());
        let (epoch, root) = claim_and_root.ok_or(ReceiptProofError::NoRoot)?;
        let receipt = Signed::<SpendReceipt>::decode(&self.receipt)?;
        receipt.verify(anchor.issuer())?;
        if !(epoch.start_ms..epoch.end_ms).contains(&receipt.claims().timestamp_ms) {
            return Err(ReceiptProofError::OutsideEpoch);
        }
        match self.path.compute_root(&receipt.hash()) == Some(root) {
            true => Ok(receipt),
            false => Err(ReceiptProofError::InvalidPath),
        }
    }
}
