use serde::{Deserialize, Serialize};

use super::{DeliveryAlgorithm, DeliveryKey, key::base64_text};

const RECEIPT_USE: &str = "x402-delivery-receipt";

/// A key in a directory. Times are POSIX seconds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListedKey {
    /// The key identifier that receipts reference.
    pub kid: String,
    /// The signature algorithm.
    pub alg: DeliveryAlgorithm,
    /// The raw key.
    #[serde(with = "base64_text")]
    pub public_key: Vec<u8>,
    /// The kind of object that the key may sign.
    pub r#use: String,
    /// The lifecycle status.
    pub status: KeyStatus,
    /// The start of the validity period, inclusive.
    #[serde(deserialize_with = "Option::deserialize")]
    pub not_before: Option<u64>,
    /// The end of the validity period, inclusive.
    #[serde(deserialize_with = "Option::deserialize")]
    pub not_after: Option<u64>,
    /// The revocation time.
    #[serde(deserialize_with = "Option::deserialize")]
    pub revoked_at: Option<u64>,
}

/// A key's status. Between epochs it can only change to a later variant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyStatus {
    /// Authorizes nothing yet.
    Reserved,
    /// In use.
    Active,
    /// In use until `not_after`.
    Retiring,
    /// Valid for receipts issued within its validity period.
    Retired,
    /// Authorizes no receipt, even an older one: an attacker with the key can choose `issuedAt`.
    Revoked,
}

impl ListedKey {
    /// Returns an entry for `key` that is active from `not_before`.
    pub fn active(key: &DeliveryKey, not_before: u64) -> Self {
        Self {
            kid: key.kid(),
            alg: key.algorithm(),
            public_key: key.public_key(),
            r#use: RECEIPT_USE.into(),
            status: KeyStatus::Active,
            not_before: Some(not_before),
            not_after: None,
            revoked_at: None,
        }
    }

    /// Returns the reason why the key may not sign a receipt at `time`, or `None` if it may.
    pub(super) fn rejection_reason(&self, time: u64) -> Option<&'static str> {
        let bounds = match (self.status, self.not_before, self.not_after) {
            _ if self.r#use != RECEIPT_USE => return Some("is not for receipts"),
            (KeyStatus::Revoked, ..) => return Some("is revoked"),
            (KeyStatus::Reserved, ..) => return Some("is only reserved"),
            (KeyStatus::Active, Some(first), None) => first..=u64::MAX,
            (_, Some(first), Some(last)) => first..=last,
            _ => return Some("has an incomplete validity period"),
        };
        (!bounds.contains(&time)).then_some("was not valid at `issuedAt`")
    }
}
