use crate::{
    format::{CborError, CertificateError, KeyError, SignError},
    objects::ObjectError,
};

/// An error from parsing, verifying or signing a statement.
#[derive(Debug, thiserror::Error)]
pub enum StatementError {
    /// The encoding or a member's type is wrong.
    #[error(transparent)]
    Cbor(#[from] CborError),
    /// The statement violates a rule of its kind.
    #[error("{0}")]
    Rule(&'static str),
    /// `iss` is not a valid `did:key`.
    #[error(
        "iss must be the signer's did:key, for Ed25519 or P-256, or a name that the witness has enrolled"
    )]
    Issuer(#[from] KeyError),
    /// The algorithm is unknown or does not match the key.
    #[error(
        "alg must be Ed25519, EdDSA, ES256, ES384, ES512, PS256, PS384 or PS512, and match the issuer's key"
    )]
    Algorithm,
    /// The certificates do not authenticate the issuer.
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    /// The payload is detached.
    #[error("the payload must be attached; to keep it out of the log, sign a hash envelope of it")]
    PayloadMissing,
    /// The embedded or anchored Cedulon object is invalid.
    #[error("the Cedulon object is rejected: {0}")]
    Object(#[from] ObjectError),
    /// The signature does not verify.
    #[error("the signature does not verify under the issuer's key")]
    InvalidSignature,
    /// The signer failed.
    #[error(transparent)]
    Sign(#[from] SignError),
}

pub(in crate::scitt) fn require(condition: bool, rule: &'static str) -> Result<(), StatementError> {
    condition.then_some(()).ok_or(StatementError::Rule(rule))
}
