use super::{Claims, ObjectError, Signed, SpendReceipt};
use crate::format::{
    Hash, PublicKey,
    cbor::{CborError, Fields, Value},
};

/// A payee's signature over the exact bytes of a Spend Receipt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Countersignature {
    /// The receipt's COSE bytes.
    pub receipt_cose: Vec<u8>,
    /// The SHA-256 of what the payee delivered, if stated.
    pub delivered_hash: Option<Hash>,
}

impl Countersignature {
    /// Returns the claims that a payee signs for `receipt`.
    ///
    /// # Errors
    ///
    /// Fails if `receipt` does not verify under `issuer`.
    pub fn from_receipt(
        receipt: &Signed<SpendReceipt>,
        issuer: &PublicKey,
        delivered_hash: Option<Hash>,
    ) -> Result<Self, ObjectError> {
        receipt.verify(issuer)?;
        Ok(Self {
            receipt_cose: receipt.bytes().to_vec(),
            delivered_hash,
        })
    }
}

impl Claims for Countersignature {
    const CONTENT_TYPE: &'static str = "application/cedulon-countersign+cbor";

    fn to_cbor(&self) -> Value<'_> {
        let delivered = self
            .delivered_hash
            .as_ref()
            .map(|hash| (-70402, hash.into()));
        Value::from_labelled(
            [(-70401, self.receipt_cose.as_slice().into())]
                .into_iter()
                .chain(delivered),
        )
    }

    fn from_cbor(claims: Fields<'_, '_>) -> Result<Self, CborError> {
        Ok(Self {
            receipt_cose: claims.get_bytes(-70401, "receiptCose")?.to_vec(),
            // The drafts read a delivery hash of any other length as absent.
            delivered_hash: claims.get(-70402).and_then(Value::as_hash),
        })
    }

    fn validate(&self) -> Result<(), ObjectError> {
        Signed::<SpendReceipt>::decode(&self.receipt_cose).map(drop)
    }
}
