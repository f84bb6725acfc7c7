use serde::{Deserialize, Serialize};

use super::{Claims, ObjectError, require_hash, require_short_hash};
use crate::format::cbor::{CborError, Fields, Value};

/// A Decision Token: one policy decision that allows one request, once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DecisionToken {
    /// The hash of the six request fields.
    pub request_hash: String,
    /// The hash of the policy that decided.
    pub policy_hash: String,
    /// The last instant at which it may be used, in POSIX milliseconds.
    pub expiry_ms: u64,
    /// The request's nonce.
    pub nonce: String,
    /// What the first attempt to settle consumes.
    pub single_use_id: String,
}

impl Claims for DecisionToken {
    const CONTENT_TYPE: &'static str = "application/cedulon-decision+cbor";

    fn to_cbor(&self) -> Value<'_> {
        Value::from_labelled([
            (-70301, (&self.request_hash).into()),
            (-70302, (&self.policy_hash).into()),
            (-70303, self.expiry_ms.into()),
            (-70304, (&self.nonce).into()),
            (-70305, (&self.single_use_id).into()),
        ])
    }

    fn from_cbor(claims: Fields<'_, '_>) -> Result<Self, CborError> {
        Ok(Self {
            request_hash: claims.get_text(-70301, "requestHash")?.into(),
            policy_hash: claims.get_text(-70302, "policyHash")?.into(),
            expiry_ms: claims.get_uint(-70303, "expiryMs")?,
            nonce: claims.get_text(-70304, "nonce")?.into(),
            single_use_id: claims.get_text(-70305, "singleUseId")?.into(),
        })
    }

    fn validate(&self) -> Result<(), ObjectError> {
        require_hash(Some(&self.request_hash), "requestHash")?;
        require_short_hash(&self.policy_hash, "policyHash")
    }
}
