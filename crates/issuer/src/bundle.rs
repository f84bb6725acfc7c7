use cedulon_core::{
    format::{Hash, PublicKey, json},
    objects::{Countersignature, Manifest, Object, ObjectError, Presented, Signed, SpendReceipt},
};
use serde::Deserialize;
use serde_json::{Value, json};

const KIND: &str = "dispute-evidence";

/// A Dispute Evidence Bundle: the manifest, the receipt, and the hash of the delivery.
///
/// A bundle is evidence for a later human or legal process, and decides nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bundle {
    /// The seller's terms.
    pub manifest: Signed<Manifest>,
    /// The payment.
    pub receipt: Signed<SpendReceipt>,
    /// The payee's signature over that receipt, if any.
    pub countersignature: Option<Signed<Countersignature>>,
    /// The SHA-256 of the delivery. This is only a claim of the bundle's author, unless [the payee
    /// signed it](Self::delivery_is_signed).
    pub delivery_hash: Hash,
}

/// The keys under which a [`Bundle`] is checked. They never come from the bundle.
#[derive(Debug, Clone, Copy)]
pub struct BundleKeys {
    /// The receipt's issuer.
    pub issuer: PublicKey,
    /// The manifest's publisher.
    pub publisher: PublicKey,
    /// The payee, who signs a countersignature.
    pub payee: PublicKey,
}

/// The reason why a bundle is invalid.
#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    /// The file is not a bundle.
    #[error("not a Dispute Evidence Bundle: {0}")]
    Malformed(String),
    /// An object in the bundle fails verification.
    #[error("the {object} fails under the pinned key: {cause}")]
    Signature {
        /// The object's kind.
        object: &'static str,
        /// The verification error.
        cause: ObjectError,
    },
    /// The bundle's parts are inconsistent.
    #[error("{0}")]
    Mismatch(&'static str),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BundleJson {
    kind: String,
    manifest_canonical: String,
    receipt_canonical: String,
    delivery_hash: Hash,
    acceptance_criteria_hash: String,
    matches_acceptance: bool,
}

impl Bundle {
    /// Returns whether the delivery hash equals the manifest's acceptance criteria hash.
    pub fn matches_acceptance(&self) -> bool {
        self.delivery_hash.to_string() == self.manifest.claims().acceptance_criteria_hash
    }

    /// Returns whether the countersignature also covers the delivery hash.
    pub fn delivery_is_signed(&self) -> bool {
        self.countersignature
            .as_ref()
            .is_some_and(|signed| signed.claims().delivered_hash == Some(self.delivery_hash))
    }

    /// Checks that `digest`, the hash of a file, is the bundle's delivery hash.
    ///
    /// # Errors
    ///
    /// Returns [`BundleError::Mismatch`] if the hashes differ.
    pub fn verify_delivery(&self, digest: Hash) -> Result<(), BundleError> {
        (digest == self.delivery_hash)
            .then_some(())
            .ok_or(BundleError::Mismatch(
                "the bundle's delivery hash is not that of the file given",
            ))
    }

    /// Verifies every signature, and that the parts reference one another.
    ///
    /// # Errors
    ///
    /// Returns [`BundleError::Signature`] or [`BundleError::Mismatch`] for the first failed check.
    pub fn verify(&self, keys: &BundleKeys) -> Result<(), BundleError> {
        let signature_error = |object| move |cause| BundleError::Signature { object, cause };
        self.manifest
            .verify(&keys.publisher)
            .map_err(signature_error("manifest"))?;
        self.receipt
            .verify(&keys.issuer)
            .map_err(signature_error("receipt"))?;
        let references_manifest =
            self.receipt.claims().manifest_hash == Some(self.manifest.hash().to_string());
        ensure_match(
            references_manifest,
            "the receipt does not name this manifest",
        )?;
        let Some(countersignature) = &self.countersignature else {
            return Ok(());
        };
        countersignature
            .verify(&keys.payee)
            .map_err(signature_error("countersignature"))?;
        let Countersignature {
            receipt_cose,
            delivered_hash,
        } = countersignature.claims();
        ensure_match(
            receipt_cose == self.receipt.bytes(),
            "the countersignature covers another receipt",
        )?;
        ensure_match(
            delivered_hash.is_none_or(|hash| hash == self.delivery_hash),
            "the payee signed the hash of another delivery",
        )
    }

    /// Returns the JSON representation, which includes `keys` for information.
    pub fn to_json(&self, keys: &BundleKeys) -> Value {
        let receipt = match &self.countersignature {
            Some(signed) => self
                .receipt
                .present_countersigned(&keys.issuer, signed, &keys.payee),
            None => self.receipt.present(&keys.issuer),
        };
        let canonical =
            |value: &Value| String::from_utf8_lossy(&json::encode_canonical(value)).into_owned();
        json!({
            "kind": KIND,
            "manifestCanonical": canonical(&self.manifest.present(&keys.publisher)),
            "receiptCanonical": canonical(&receipt),
            "deliveryHash": self.delivery_hash,
            "acceptanceCriteriaHash": self.manifest.claims().acceptance_criteria_hash,
            "matchesAcceptance": self.matches_acceptance(),
        })
    }

    /// Parses a bundle from its JSON representation.
    ///
    /// # Errors
    ///
    /// Fails if `text` is malformed, or its unsigned summary contradicts its signed objects.
    pub fn from_json(text: &str) -> Result<Self, BundleError> {
        let bundle_json = BundleJson::deserialize(json::parse(text).map_err(malformed_error)?)
            .map_err(malformed_error)?;
        let presented = |text: &str| {
            Presented::from_json(&json::parse(text).map_err(malformed_error)?)
                .map_err(malformed_error)
        };
        let (manifest, receipt) = (
            presented(&bundle_json.manifest_canonical)?,
            presented(&bundle_json.receipt_canonical)?,
        );
        let countersignature = receipt
            .countersignature
            .map(|signed| *signed)
            .transpose()
            .map_err(malformed_error)?;
        let (KIND, Object::Manifest(manifest), Object::Receipt(receipt)) =
            (bundle_json.kind.as_str(), manifest.object, receipt.object)
        else {
            return Err(malformed_error(
                "expected the kind dispute-evidence, with a manifest and a receipt",
            ));
        };
        let bundle = Self {
            manifest,
            receipt,
            countersignature,
            delivery_hash: bundle_json.delivery_hash,
        };
        ensure_match(
            bundle_json.acceptance_criteria_hash
                == bundle.manifest.claims().acceptance_criteria_hash
                && bundle_json.matches_acceptance == bundle.matches_acceptance(),
            "the bundle's acceptanceCriteriaHash or matchesAcceptance contradicts its manifest",
        )?;
        Ok(bundle)
    }
}

fn ensure_match(condition: bool, message: &'static str) -> Result<(), BundleError> {
    condition
        .then_some(())
        .ok_or(BundleError::Mismatch(message))
}

fn malformed_error(cause: impl ToString) -> BundleError {
    BundleError::Malformed(cause.to_string())
}
