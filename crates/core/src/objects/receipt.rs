use serde::{Deserialize, Serialize};

use super::{Claims, ObjectError, require, require_amount, require_hash, require_short_hash};
use crate::format::cbor::{CborError, Fields, Value};

/// The record of one gated payment attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpendReceipt {
    /// The paying agent.
    pub payer: String,
    /// Who was paid.
    pub payee: String,
    /// Minor units, in decimal.
    pub amount: String,
    /// An ISO 4217 code or a token identifier.
    pub currency: String,
    /// The hash of the policy that allowed the spend.
    pub policy_hash: String,
    /// The hash of the Trade Manifest, if the spend had one.
    pub manifest_hash: Option<String>,
    /// True exactly when there is no manifest.
    pub no_manifest: bool,
    /// The rail's reference. A settled receipt must have one.
    #[serde(rename = "x402PaymentRef")]
    pub payment_ref: Option<String>,
    /// The issuer's time, in POSIX milliseconds.
    pub timestamp_ms: u64,
    /// At least 128 random bits, as text.
    pub nonce: String,
    /// The hash of the issuer's previous receipt; `None` for its first.
    pub prev_receipt_hash: Option<String>,
    /// Whether money moved.
    pub outcome: Outcome,
}

/// How a payment attempt ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Money moved.
    Settled,
    /// No money moved.
    Aborted,
}

impl Outcome {
    /// Returns the claim's text.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Settled => "settled",
            Self::Aborted => "aborted",
        }
    }
}

impl SpendReceipt {
    pub(crate) const POLICY_HASH: i64 = -70005;
    pub(crate) const MANIFEST_HASH: i64 = -70006;
    pub(crate) const TIMESTAMP_MS: i64 = -70009;
}

impl Claims for SpendReceipt {
    const CONTENT_TYPE: &'static str = "application/cedulon-receipt+cbor";

    fn to_cbor(&self) -> Value<'_> {
        Value::from_labelled([
            (-70001, (&self.payer).into()),
            (-70002, (&self.payee).into()),
            (-70003, (&self.amount).into()),
            (-70004, (&self.currency).into()),
            (Self::POLICY_HASH, (&self.policy_hash).into()),
            (Self::MANIFEST_HASH, self.manifest_hash.as_ref().into()),
            (-70007, self.no_manifest.into()),
            (-70008, self.payment_ref.as_ref().into()),
            (Self::TIMESTAMP_MS, self.timestamp_ms.into()),
            (-70010, (&self.nonce).into()),
            (-70011, self.prev_receipt_hash.as_ref().into()),
            (-70012, self.outcome.as_str().into()),
        ])
    }

    fn from_cbor(claims: Fields<'_, '_>) -> Result<Self, CborError> {
        Ok(Self {
            payer: claims.get_text(-70001, "payer")?.into(),
            payee: claims.get_text(-70002, "payee")?.into(),
            amount: claims.get_text(-70003, "amount")?.into(),
            currency: claims.get_text(-70004, "currency")?.into(),
            policy_hash: claims.get_text(Self::POLICY_HASH, "policyHash")?.into(),
            manifest_hash: claims.get_nullable_text(Self::MANIFEST_HASH, "manifestHash")?,
            no_manifest: claims.get_required(-70007, "noManifest", "true or false", |value| {
                match value {
                    Value::Bool(flag) => Some(*flag),
                    _ => None,
                }
            })?,
            payment_ref: claims.get_nullable_text(-70008, "x402PaymentRef")?,
            timestamp_ms: claims.get_uint(Self::TIMESTAMP_MS, "timestampMs")?,
            nonce: claims.get_text(-70010, "nonce")?.into(),
            prev_receipt_hash: claims.get_nullable_text(-70011, "prevReceiptHash")?,
            outcome: claims.get_required(-70012, "outcome", "settled or aborted", |value| {
                [Outcome::Settled, Outcome::Aborted]
                    .into_iter()
                    .find(|outcome| value.as_text() == Some(outcome.as_str()))
            })?,
        })
    }

    fn validate(&self) -> Result<(), ObjectError> {
        require_amount(&self.amount, "amount")?;
        require_short_hash(&self.policy_hash, "policyHash")?;
        require_hash(self.manifest_hash.as_deref(), "manifestHash")?;
        require_hash(self.prev_receipt_hash.as_deref(), "prevReceiptHash")?;
        require(
            self.no_manifest == self.manifest_hash.is_none(),
            "noManifest",
            "true exactly when manifestHash is null",
        )?;
        require(
            self.outcome == Outcome::Aborted || self.payment_ref.is_some(),
            "x402PaymentRef",
            "given in a settled receipt",
        )?;
        require(self.nonce.len() >= 16, "nonce", "at least 16 bytes long")
    }
}
