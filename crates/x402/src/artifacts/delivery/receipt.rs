use cedulon_core::format::{Hash, SignError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{DeliveryAlgorithm, DeliveryKey, key::base64_text};
use crate::artifacts::{
    origin::{is_origin, is_secure, parse_origin},
    schema,
    schema::{Malformed, require},
};

/// The signed content of a delivery receipt. Times are POSIX seconds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Payload {
    /// Always 1.
    pub version: u64,
    /// The origin that owns the key directory.
    pub issuer: String,
    /// The resource as the client requested it.
    pub resource_url: String,
    /// The request's method.
    pub method: String,
    /// The payment scheme.
    pub scheme: String,
    /// The network, in CAIP-2.
    pub network: String,
    /// The token.
    pub asset: String,
    /// The payee.
    pub pay_to: String,
    /// The settled amount, in atomic units.
    pub amount: String,
    /// The payer's account.
    pub payer: String,
    /// The settling transaction.
    pub transaction: String,
    /// The `Transfer` log's index in its block, which distinguishes settlements in one transaction.
    #[serde(deserialize_with = "Option::deserialize")]
    pub log_index: Option<u64>,
    /// The client's `payment-identifier`.
    #[serde(deserialize_with = "Option::deserialize")]
    pub payment_id: Option<String>,
    /// The response's status.
    #[serde(deserialize_with = "Option::deserialize")]
    pub response_status: Option<u16>,
    /// The response's `Content-Type`.
    #[serde(deserialize_with = "Option::deserialize")]
    pub response_content_type: Option<String>,
    /// The digest of the delivered content.
    pub delivery: ContentDigest,
    /// The key directory epoch in effect at `issued_at`.
    pub key_directory_epoch: u64,
    /// That epoch's root.
    pub key_directory_digest: Hash,
    /// The signing time.
    pub issued_at: u64,
}

/// A commitment to the delivered content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "lowercase", deny_unknown_fields)]
pub enum ContentDigest {
    /// A complete body.
    Body {
        /// The hash of the body, without any content coding.
        sha256: Hash,
    },
    /// A stream; see [`StreamDigest`](super::StreamDigest).
    #[serde(rename_all = "camelCase")]
    Stream {
        /// How the stream is divided into frames.
        framing: Framing,
        /// The number of frames.
        frame_count: u64,
        /// The running digest of the frames.
        digest: Hash,
    },
}

/// The registered framings of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Framing {
    /// Server-sent events: a frame is one event's data.
    Sse,
}

/// A well-formed delivery receipt. It serializes as the wire object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct DeliveryReceipt(WireReceipt);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WireReceipt {
    payload: Payload,
    signatures: Vec<ReceiptSignature>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReceiptSignature {
    pub alg: DeliveryAlgorithm,
    pub kid: String,
    #[serde(with = "base64_text")]
    pub signature: Vec<u8>,
}

/// The URL of a receipt, and the digest that pins it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReceiptReference {
    /// The payload's [`id`](Payload::id).
    pub receipt_id: Hash,
    /// A URL on the issuer's origin that ends in `receipt_id`.
    pub receipt_url: String,
    /// The receipt's [`digest`](DeliveryReceipt::digest).
    pub digest: Hash,
}

impl Payload {
    /// Returns the `receiptId`, which does not cover the signatures.
    pub fn id(&self) -> Hash {
        Hash::of(&schema::to_canonical_bytes(self))
    }

    /// Returns the receipt signed with `keys`, which contains one key of each algorithm.
    ///
    /// # Errors
    ///
    /// Returns an error if signing fails or the result is not a well-formed receipt.
    pub fn sign(self, keys: &[DeliveryKey]) -> Result<DeliveryReceipt, SignError> {
        let message = self.signing_input();
        let signatures = keys.iter().map(|key| {
            Ok(ReceiptSignature {
                alg: key.algorithm(),
                kid: key.kid(),
                signature: key.sign(message.as_bytes())?,
            })
        });
        let signatures = signatures.collect::<Result<_, SignError>>()?;
        let wire = WireReceipt {
            payload: self,
            signatures,
        };
        DeliveryReceipt::from_json(&schema::to_json(&wire)).map_err(SignError::new)
    }

    /// Returns the 88 bytes that every key signs.
    pub fn signing_input(&self) -> String {
        format!("x402-delivery-receipt/1\n{}", self.id())
    }
}

impl DeliveryReceipt {
    /// Parses the wire object, which is the draft's `integrity` level.
    ///
    /// # Errors
    ///
    /// Returns [`Malformed`] if `json` violates the receipt schema.
    pub fn from_json(json: &Value) -> Result<Self, Malformed> {
        let WireReceipt {
            payload,
            signatures,
        } = schema::deserialize_exact(json)?;
        require(payload.version == 1, "only version 1 is supported")?;
        require(is_origin(&payload.issuer), "`issuer` is not an origin")?;
        require(!payload.transaction.is_empty(), "`transaction` is empty")?;
        require(
            payload.key_directory_epoch > 0,
            "`keyDirectoryEpoch` must be at least 1",
        )?;
        DeliveryAlgorithm::check_set(signatures.iter().map(|entry| entry.alg))
            .map_err(|rule| rule.with_context("`signatures`"))?;
        let has_valid_length =
            |entry: &ReceiptSignature| entry.signature.len() == entry.alg.signature_len();
        let rule = "a signature's length is invalid for its algorithm";
        require(signatures.iter().all(has_valid_length), rule)?;
        Ok(Self(WireReceipt {
            payload,
            signatures,
        }))
    }

    /// Returns the signed payload.
    pub fn payload(&self) -> &Payload {
        &self.0.payload
    }

    /// Returns the exact bytes to serve at the receipt's URL.
    pub fn to_document(&self) -> Vec<u8> {
        schema::to_canonical_bytes(self)
    }

    /// Returns the hash of the complete receipt, by which it is archived and anchored.
    pub fn digest(&self) -> Hash {
        Hash::of(&self.to_document())
    }

    /// Returns a reference to the receipt as served under the issuer's URL `path`, such as
    /// `/x402/receipts`.
    pub fn reference(&self, path: &str) -> ReceiptReference {
        let receipt_id = self.payload().id();
        ReceiptReference {
            receipt_id,
            receipt_url: format!("{}{path}/{receipt_id}", self.payload().issuer),
            digest: self.digest(),
        }
    }

    pub(crate) fn signatures(&self) -> &[ReceiptSignature] {
        &self.0.signatures
    }
}

impl ReceiptReference {
    /// Parses a reference and checks that its URL is safe to fetch.
    pub(crate) fn from_json(json: &Value) -> Result<Self, Malformed> {
        let reference: Self = schema::deserialize_object(json)?;
        let url = &reference.receipt_url;
        let is_valid_url = is_secure(url)
            && !url.contains(['?', '#', '@'])
            && url.ends_with(&format!("/{}", reference.receipt_id));
        let rule = "`receiptUrl` must be https and end in the id, with no query or fragment";
        require(is_valid_url, rule).map(|()| reference)
    }

    /// Parses the receipt in `document`, but only after its hash matches `self.digest`.
    pub(crate) fn resolve(&self, document: &[u8]) -> Result<DeliveryReceipt, Malformed> {
        let digest_matches = Hash::of(document) == self.digest;
        require(
            digest_matches,
            "the document does not have the reference's digest",
        )?;
        let receipt = DeliveryReceipt::from_json(&schema::parse_json(document)?)?;
        let is_canonical = receipt.to_document() == document;
        require(is_canonical, "the document is not in canonical form")?;
        let id_matches = receipt.payload().id() == self.receipt_id;
        require(id_matches, "the document does not have the reference's id")?;
        let is_on_issuer_origin =
            parse_origin(&self.receipt_url).as_ref() == Some(&receipt.payload().issuer);
        require(
            is_on_issuer_origin,
            "`receiptUrl` is not on the issuer's origin",
        )
        .map(|()| receipt)
    }
}
