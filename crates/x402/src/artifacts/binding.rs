//! The proposed Settlement-Receipt Binding: a settlement record, joined to a `vaara.receipt/v1`.

use cedulon_core::format::Hash;
use serde::Deserialize;
use serde_json::Value;

use super::{
    SignerId,
    schema::{self, Malformed, require},
};

const SIGNED_MEMBERS: [&str; 5] = [
    "version",
    "alg",
    "backLink",
    "decisionDerived",
    "issuerAsserted",
];
const ACTION_MEMBERS: [&str; 6] = [
    "agentId",
    "actionType",
    "scope",
    "timestampMs",
    "seq",
    "terminal",
];

/// A well-formed `vaara.receipt/v1` whose signature has not been verified.
pub(super) struct BindingReceipt {
    pub signed: Value,
    signature: p256::ecdsa::Signature,
}

/// The settlement that a record describes.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RecordedSettlement {
    pub tx_digest: String,
    pub pay_to: String,
    pub asset: String,
    pub amount: String,
    pub network: String,
}

impl BindingReceipt {
    pub(super) fn from_json(json: &Value) -> Result<Self, Malformed> {
        let is_supported = json["version"] == 1 && json["alg"] == "ES256";
        require(is_supported, "only version 1 with ES256 is supported")?;
        let is_complete = SIGNED_MEMBERS[2..]
            .iter()
            .all(|&name| json[name].is_object());
        require(
            is_complete,
            "the receipt requires `backLink`, `decisionDerived` and `issuerAsserted`",
        )?;
        let bytes = json["signature"]
            .as_str()
            .and_then(|hex| const_hex::decode(hex).ok());
        let signature = bytes.and_then(|bytes| p256::ecdsa::Signature::from_slice(&bytes).ok());
        Ok(Self {
            signed: schema::select_members(json, &SIGNED_MEMBERS),
            signature: signature
                .ok_or_else(|| Malformed::new("`signature` is not 128 hex digits"))?,
        })
    }

    pub(super) fn is_signed_by(&self, key: &SignerId) -> bool {
        key.verifies(
            "ES256",
            &schema::to_canonical_bytes(&self.signed),
            &self.signature.to_bytes(),
        )
    }

    /// Returns the hash of the signed members and the low-s signature. Timestamp anchors are added
    /// after signing, so they are excluded.
    pub(super) fn digest(&self) -> Hash {
        let mut receipt = self.signed.clone();
        receipt["signature"] = const_hex::encode(self.signature.normalize_s().to_bytes()).into();
        Hash::of(&schema::to_canonical_bytes(&receipt))
    }

    /// Checks that the receipt references exactly `record`. The records of a fee split share their
    /// `actionRef`, so the digest is compared too.
    pub(super) fn check_binding(&self, record: &Value) -> Result<(), Malformed> {
        let evidence = &self.signed["decisionDerived"]["evidenceRef"];
        let method = evidence["canonicalization"].as_str();
        let is_supported = matches!(method, Some("JCS" | "jcs-rfc8785" | "jcs-json-v1"));
        require(is_supported, "the receipt's `canonicalization` is not JCS")?;
        let is_match = evidence["digest"] == compute_prefixed_hash(record);
        require(is_match, "the receipt names another record's digest")?;
        let action = record["actionRef"].as_str().unwrap_or_default();
        let is_match = evidence["ref"] == format!("x402:action_ref/{action}");
        require(is_match, "the receipt names another action")
    }
}

/// Checks that `record` is a settlement record whose `actionRef` is the hash of its action.
pub(super) fn check_action_ref(record: &Value) -> Result<(), Malformed> {
    let schema = record["schema"]
        .as_str()
        .and_then(|name| name.strip_prefix("x402.settlement"));
    let rail = schema.and_then(|rest| rest.strip_suffix("/v0"));
    let is_supported = rail.is_some_and(|rail| rail.is_empty() || rail.starts_with('.'));
    require(
        is_supported,
        "the record's `schema` is not x402.settlement/v0",
    )?;
    let is_complete = ACTION_MEMBERS.iter().all(|name| record.get(name).is_some());
    require(is_complete, "the record is missing a member of its action")?;
    let hash_matches = record["actionRef"]
        == compute_prefixed_hash(&schema::select_members(record, &ACTION_MEMBERS));
    require(hash_matches, "`actionRef` is not the hash of the action")
}

fn compute_prefixed_hash(json: &Value) -> String {
    format!("sha256:{}", Hash::of(&schema::to_canonical_bytes(json)))
}
