//! The proposed Buyer Delivery Claim, draft 0.1: a buyer's signed statement of what it received.

use cedulon_core::format::Hash;
use serde::Deserialize;
use serde_json::{Value, json};

use super::schema::{self, Malformed, require};
use crate::evm::{Address, Signature, Word};

const ASSET_TYPES: [&str; 4] = ["gpu-hours", "storage", "api-credits", "bandwidth"];

/// A well-formed claim whose `claimId` matches its content.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Claim {
    pub seller_address: Address,
    pub buyer_address: Address,
    asset_type: String,
    promised_spec: Value,
    pub delivered: String,
    evidence_hash: String,
    pub settlement_ref: String,
    timestamp: String,
    pub claim_id: Word,
    pub signature: Signature,
    /// Every member that the id covers, unknown ones included.
    #[serde(skip)]
    pub content: Value,
}

impl Claim {
    pub(super) fn from_json(json: &Value) -> Result<Self, Malformed> {
        let mut claim: Self = schema::deserialize_object(json)?;
        require(
            ASSET_TYPES.contains(&&*claim.asset_type),
            &format!("unknown `assetType` {:?}", claim.asset_type),
        )?;
        let is_prefixed =
            |name: &&str| json[name].as_str().is_some_and(|hex| hex.starts_with("0x"));
        let hex_members = ["sellerAddress", "buyerAddress", "claimId"];
        require(
            hex_members.iter().all(is_prefixed),
            "an address or the id does not start with 0x",
        )?;
        let is_valid_outcome = matches!(&*claim.delivered, "yes" | "no" | "partial");
        require(is_valid_outcome, "`delivered` is not yes, no or partial")?;
        let is_valid_spec = claim.promised_spec.is_string() || claim.promised_spec.is_object();
        require(
            is_valid_spec,
            "`promisedSpec` is neither a string nor an object",
        )?;
        require(!claim.evidence_hash.is_empty(), "`evidenceHash` is empty")?;
        let time = claim.timestamp.parse::<jiff::Timestamp>();
        let is_canonical_time = time.is_ok_and(|time| format!("{time:.3}") == claim.timestamp);
        require(
            is_canonical_time,
            "`timestamp` is not YYYY-MM-DDTHH:mm:ss.sssZ",
        )?;

        let mut content = json.as_object().cloned().unwrap_or_default();
        content.retain(|name, _| name != "claimId" && name != "signature");
        claim.content = content.into();
        claim.content["sellerAddress"] = format!("{:#x}", claim.seller_address).into();
        claim.content["buyerAddress"] = format!("{:#x}", claim.buyer_address).into();
        let id_matches =
            Hash::of(&schema::to_canonical_bytes(&claim.content)).0 == claim.claim_id.0;
        require(id_matches, "`claimId` is not the hash of its members").map(|()| claim)
    }

    /// Returns the hash of the claim with its addresses, id and signature in canonical encoding.
    pub(super) fn digest(&self) -> Hash {
        let mut claim = self.content.clone();
        claim["claimId"] = json!(self.claim_id);
        claim["signature"] = json!(self.signature);
        Hash::of(&schema::to_canonical_bytes(&claim))
    }
}
