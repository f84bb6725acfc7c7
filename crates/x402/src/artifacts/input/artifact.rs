use std::sync::Arc;

use cedulon_core::format::Hash;
use serde_json::Value;

use crate::artifacts::{
    ArtifactKind,
    binding::BindingReceipt,
    claim::Claim,
    delivery::{BodyDigest, DeliveryReceipt, ReceiptReference},
    offer_receipt::{Offer, Receipt, Signed},
    schema::Malformed,
};

/// An unverified artifact, with the unsigned data that accompanied it.
#[derive(Debug, Clone, Default)]
pub struct Artifact {
    /// The artifact kind. `None` is the placeholder for a message that contains no artifact.
    pub kind: Option<ArtifactKind>,
    /// The `authorizationSalt` that opens a receipt's commitment.
    pub salt: Option<Arc<str>>,
    /// For a delivery receipt, the content that was received.
    pub body: Option<Arc<BodyDigest>>,
    /// The settlement record of a binding.
    pub record: Option<Value>,
    pub(crate) json: Value,
    /// The settle response that contained the artifact.
    pub(crate) settle: Option<Arc<Value>>,
    pub(crate) status: Option<u16>,
}

impl Artifact {
    /// Returns the digest of the canonical form, which is independent of the file format and the
    /// signature encoding. The digest covers the signature, so it cannot be guessed from a payer
    /// and a URL. For a reference, returns the digest of the referenced receipt.
    ///
    /// # Errors
    ///
    /// Returns [`Malformed`] if the artifact is malformed or a placeholder.
    pub fn digest(&self) -> Result<Hash, Malformed> {
        Ok(match self.kind {
            None => return Err(Malformed::new("there is no signed artifact")),
            Some(ArtifactKind::Offer) => Signed::<Offer>::from_envelope(&self.json)?.digest(),
            Some(ArtifactKind::Receipt) => Signed::<Receipt>::from_envelope(&self.json)?.digest(),
            Some(ArtifactKind::DeliveryReceipt) => match self.parse_reference() {
                Some(reference) => reference?.digest,
                None => DeliveryReceipt::from_json(&self.json)?.digest(),
            },
            Some(ArtifactKind::DeliveryClaim) => Claim::from_json(&self.json)?.digest(),
            Some(ArtifactKind::SettlementBinding) => {
                BindingReceipt::from_json(&self.json)?.digest()
            }
        })
    }

    pub(crate) fn parse_reference(&self) -> Option<Result<ReceiptReference, Malformed>> {
        self.json
            .get("receiptUrl")
            .map(|_| ReceiptReference::from_json(&self.json))
    }

    /// Returns a copy with the given `kind` and `json`, and the same unsigned data.
    pub(super) fn with_content(&self, kind: ArtifactKind, json: Value) -> Self {
        Self {
            kind: Some(kind),
            json,
            ..self.clone()
        }
    }
}
