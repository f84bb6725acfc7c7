use serde::{Deserialize, Serialize};

use super::{Claims, ObjectError, require_amount, require_hash, require_short_hash};
use crate::format::cbor::{CborError, Fields, Value};

/// A Trade Manifest: the terms that a seller signs before payment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// The goods or service.
    pub description: String,
    /// The price in minor units, in decimal.
    pub amount: String,
    /// An ISO 4217 code or a token identifier.
    pub currency: String,
    /// The SHA-256 of the bytes to be delivered.
    pub acceptance_criteria_hash: String,
    /// Whatever the parties agreed about cancelling.
    pub cancel_condition: String,
    /// The last instant at which the terms are valid, in POSIX milliseconds.
    pub expires_at_ms: u64,
    /// The hash of the AP2 mandate, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ap2_mandate_hash: Option<String>,
    /// The required payee, if the terms name one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payee: Option<String>,
}

impl Manifest {
    /// Returns `self` if it has not expired at `now_ms`.
    ///
    /// # Errors
    ///
    /// Returns [`ObjectError::Claim`] if `expires_at_ms` is before `now_ms`.
    pub fn require_unexpired(self, now_ms: u64) -> Result<Self, ObjectError> {
        let (claim, rule) = ("expiresAtMs", "a time to come, and this one has passed");
        (self.expires_at_ms >= now_ms)
            .then_some(self)
            .ok_or(ObjectError::Claim { claim, rule })
    }
}

impl Claims for Manifest {
    const CONTENT_TYPE: &'static str = "application/cedulon-manifest+cbor";

    fn to_cbor(&self) -> Value<'_> {
        let required_claims = [
            (-70201, (&self.description).into()),
            (-70202, (&self.amount).into()),
            (-70203, (&self.currency).into()),
            (-70204, (&self.acceptance_criteria_hash).into()),
            (-70205, (&self.cancel_condition).into()),
            (-70206, self.expires_at_ms.into()),
            (-70207, self.ap2_mandate_hash.as_ref().into()),
        ];
        Value::from_labelled(
            required_claims
                .into_iter()
                .chain(self.payee.as_ref().map(|payee| (-70208, payee.into()))),
        )
    }

    fn from_cbor(claims: Fields<'_, '_>) -> Result<Self, CborError> {
        Ok(Self {
            description: claims.get_text(-70201, "description")?.into(),
            amount: claims.get_text(-70202, "amount")?.into(),
            currency: claims.get_text(-70203, "currency")?.into(),
            acceptance_criteria_hash: claims.get_text(-70204, "acceptanceCriteriaHash")?.into(),
            cancel_condition: claims.get_text(-70205, "cancelCondition")?.into(),
            expires_at_ms: claims.get_uint(-70206, "expiresAtMs")?,
            ap2_mandate_hash: claims.get_nullable_text(-70207, "ap2MandateHash")?,
            payee: claims
                .get_optional(-70208, "payee", "text", Value::as_text)?
                .map(Into::into),
        })
    }

    fn validate(&self) -> Result<(), ObjectError> {
        require_amount(&self.amount, "amount")?;
        require_short_hash(&self.acceptance_criteria_hash, "acceptanceCriteriaHash")?;
        require_hash(self.ap2_mandate_hash.as_deref(), "ap2MandateHash")
    }
}
