//! Anchors: an object's hash with a non-sensitive subset of its claims, under the object's own
//! labels.

use serde::{Deserialize, Serialize};

use super::{StatementError, require};
use crate::{
    format::{
        Hash, cbor,
        cbor::{CborError, DecodeMode, Fields, Value},
    },
    objects::{Checkpoint, Signed, SpendReceipt},
    scitt::Commitments,
};

const RECEIPTS_ROOT: i64 = -71020;

/// The checkpoint claims that the admission rules evaluate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EpochClaim {
    /// The checkpoint's hash.
    pub hash: Hash,
    /// The epoch number.
    pub epoch: u64,
    /// The inclusive start of the time window.
    pub start_ms: u64,
    /// The exclusive end of the time window.
    pub end_ms: u64,
    /// The previous checkpoint's hash; `None` claims to be the genesis.
    pub prev: Option<Hash>,
}

impl EpochClaim {
    /// Returns the claim of `checkpoint`.
    ///
    /// # Errors
    ///
    /// Fails if `prevCheckpointHash` is not 64 lowercase hex digits.
    pub fn from_checkpoint(checkpoint: &Signed<Checkpoint>) -> Result<Self, StatementError> {
        let &Checkpoint {
            epoch,
            start_ms,
            end_ms,
            ref prev_checkpoint_hash,
            ..
        } = checkpoint.claims();
        let prev = prev_checkpoint_hash.as_deref().map(str::parse).transpose();
        let prev = prev.map_err(|_| {
            StatementError::Rule("prevCheckpointHash must be 64 lowercase hex digits")
        })?;
        Ok(Self {
            hash: checkpoint.hash(),
            epoch,
            start_ms,
            end_ms,
            prev,
        })
    }

    pub(super) fn encode_payload(&self, receipts_root: Option<Hash>) -> Vec<u8> {
        let claims = [
            (Checkpoint::EPOCH, self.epoch.into()),
            (Checkpoint::START_MS, self.start_ms.into()),
            (Checkpoint::END_MS, self.end_ms.into()),
            (
                Checkpoint::PREV_HASH,
                self.prev.map(|prev| prev.to_string()).into(),
            ),
        ];
        let root = (receipts_root.as_ref()).map(|root| (RECEIPTS_ROOT, root.into()));
        Value::from_labelled(claims.into_iter().chain(root)).encode()
    }

    pub(super) fn from_payload(hash: Hash, payload: &[u8]) -> Result<Self, StatementError> {
        let payload = cbor::decode(payload, DecodeMode::Deterministic)?;
        let claims = Fields::from_value(&payload, "the payload")?;
        let root = claims.get_optional(
            RECEIPTS_ROOT,
            "the receipts root",
            "32 bytes",
            Value::as_hash,
        )?;
        require(
            claims.members().len() == 4 + usize::from(root.is_some()),
            "a checkpoint anchor holds exactly epoch, startMs, endMs and prevCheckpointHash, and may hold a receipts root",
        )?;
        Ok(Self {
            hash,
            epoch: claims.get_uint(Checkpoint::EPOCH, "epoch")?,
            start_ms: claims.get_uint(Checkpoint::START_MS, "startMs")?,
            end_ms: claims.get_uint(Checkpoint::END_MS, "endMs")?,
            prev: claims.get_nullable(
                Checkpoint::PREV_HASH,
                "prevCheckpointHash",
                "null or 64 lowercase hex digits",
                |prev| prev.as_text()?.parse().ok(),
            )?,
        })
    }
}

/// Returns the receipts root in the `payload` of a checkpoint anchor.
pub(super) fn parse_receipts_root(payload: &[u8]) -> Option<Hash> {
    let payload = cbor::decode(payload, DecodeMode::Deterministic).ok()?;
    Fields::from_value(&payload, "")
        .ok()?
        .get(RECEIPTS_ROOT)?
        .as_hash()
}

/// The published claims of a Spend Receipt. Every claim is optional.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReceiptAnchor {
    /// The receipt's hash.
    pub hash: Hash,
    /// The receipt's `policyHash`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_hash: Option<String>,
    /// The receipt's `manifestHash`, which may itself be null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_hash: Option<Option<String>>,
    /// The receipt's `timestampMs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp_ms: Option<u64>,
    /// Salted commitments to the receipt's private claims.
    #[serde(flatten)]
    pub commitments: Commitments,
    /// The number of decimal digits in the amount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount_digits: Option<u64>,
}

const PAYER: i64 = -71001;
const PAYEE: i64 = -71002;
const AMOUNT: i64 = -71003;
const AMOUNT_DIGITS: i64 = -71004;

impl ReceiptAnchor {
    /// Returns an anchor that contains only the hash of `receipt`.
    pub fn from_receipt(receipt: &Signed<SpendReceipt>) -> Self {
        Self::from_hash(receipt.hash())
    }

    /// Returns an anchor with the claims that the specification recommends: policy hash, manifest
    /// hash and time. The time can be correlated with a public blockchain, and a public manifest's
    /// hash identifies the goods and the price.
    pub fn with_claims(receipt: &Signed<SpendReceipt>) -> Self {
        let claims = receipt.claims();
        Self {
            policy_hash: Some(claims.policy_hash.clone()),
            manifest_hash: Some(claims.manifest_hash.clone()),
            timestamp_ms: Some(claims.timestamp_ms),
            ..Self::from_hash(receipt.hash())
        }
    }

    /// Returns an anchor that contains only the receipt hash `hash`.
    pub fn from_hash(hash: Hash) -> Self {
        Self {
            hash,
            policy_hash: None,
            manifest_hash: None,
            timestamp_ms: None,
            commitments: Commitments::default(),
            amount_digits: None,
        }
    }

    /// Returns whether the hash and every plaintext claim match `receipt`.
    pub fn matches_receipt(&self, receipt: &Signed<SpendReceipt>) -> bool {
        let claims = receipt.claims();
        self.hash == receipt.hash()
            && self
                .policy_hash
                .as_ref()
                .is_none_or(|hash| *hash == claims.policy_hash)
            && self
                .manifest_hash
                .as_ref()
                .is_none_or(|hash| *hash == claims.manifest_hash)
            && self.timestamp_ms.is_none_or(|ms| ms == claims.timestamp_ms)
            && self
                .amount_digits
                .is_none_or(|digits| digits == claims.amount.len() as u64)
    }

    pub(super) fn encode_payload(&self) -> Vec<u8> {
        let claims = [
            (
                SpendReceipt::POLICY_HASH,
                self.policy_hash.as_ref().map(Value::from),
            ),
            (
                SpendReceipt::MANIFEST_HASH,
                self.manifest_hash.as_ref().map(|hash| hash.as_ref().into()),
            ),
            (
                SpendReceipt::TIMESTAMP_MS,
                self.timestamp_ms.map(Value::from),
            ),
            (PAYER, self.commitments.payer.as_ref().map(Value::from)),
            (PAYEE, self.commitments.payee.as_ref().map(Value::from)),
            (AMOUNT, self.commitments.amount.as_ref().map(Value::from)),
            (AMOUNT_DIGITS, self.amount_digits.map(Value::from)),
        ];
        let payload = Value::from_labelled(
            claims
                .into_iter()
                .filter_map(|(label, value)| Some((label, value?))),
        );
        payload.encode()
    }

    pub(super) fn from_payload(hash: Hash, payload: &[u8]) -> Result<Self, StatementError> {
        const HEX: &str = "from 1 to 64 lowercase hex digits";
        let payload = cbor::decode(payload, DecodeMode::Deterministic)?;
        let claims = Fields::from_value(&payload, "the payload")?;
        let allowed = [
            SpendReceipt::POLICY_HASH,
            SpendReceipt::MANIFEST_HASH,
            SpendReceipt::TIMESTAMP_MS,
            PAYER,
            PAYEE,
            AMOUNT,
            AMOUNT_DIGITS,
        ];
        require(
            claims.has_only_labels(&allowed),
            "a receipt anchor holds only policyHash, manifestHash, timestampMs, commitments and a count of digits",
        )?;
        let parse_hex = |value: &Value<'_>| {
            value
                .as_text()
                .filter(|text| Hash::is_short_hex(text))
                .map(str::to_owned)
        };
        let commitment = |label| -> Result<_, CborError> {
            claims.get_optional(label, "a commitment", "32 bytes", Value::as_hash)
        };
        let manifest_hash = claims.get(SpendReceipt::MANIFEST_HASH).map(|_| {
            claims.get_nullable(SpendReceipt::MANIFEST_HASH, "manifestHash", HEX, parse_hex)
        });
        Ok(Self {
            hash,
            policy_hash: claims.get_optional(
                SpendReceipt::POLICY_HASH,
                "policyHash",
                HEX,
                parse_hex,
            )?,
            manifest_hash: manifest_hash.transpose()?,
            timestamp_ms: claims.get_optional(
                SpendReceipt::TIMESTAMP_MS,
                "timestampMs",
                "an unsigned integer",
                Value::as_uint,
            )?,
            commitments: Commitments {
                payer: commitment(PAYER)?,
                payee: commitment(PAYEE)?,
                amount: commitment(AMOUNT)?,
            },
            amount_digits: claims.get_optional(
                AMOUNT_DIGITS,
                "the count of digits",
                "an unsigned integer",
                Value::as_uint,
            )?,
        })
    }
}
