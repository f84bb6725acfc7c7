use crate::format::{
    Hash, Kid, PublicKey, SignError, SignatureCheck, Signer, cbor,
    cbor::{CborError, DecodeMode, Fields, Value},
    cose,
    cose::{Algorithm, Sign1, label},
};

/// The largest object that is read.
pub const MAX_OBJECT_BYTES: usize = 65_536;

/// The claim set of one kind of Cedulon object.
pub trait Claims: Sized {
    /// The content type in its protected header.
    const CONTENT_TYPE: &'static str;

    /// Returns the claim map.
    fn to_cbor(&self) -> Value<'_>;

    /// Returns the claims in the claim map. Unknown labels are ignored.
    ///
    /// # Errors
    ///
    /// Fails if a claim is missing or has the wrong type.
    fn from_cbor(claims: Fields<'_, '_>) -> Result<Self, CborError>;

    /// Checks the grammar of each claim, and the rules between them.
    ///
    /// # Errors
    ///
    /// Returns an error for the first claim that violates a rule.
    fn validate(&self) -> Result<(), ObjectError>;
}

/// An error in decoding, signing or verifying an object.
#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    /// The object is larger than 64 KiB.
    #[error("cbor-too-large: {0} bytes, and an object has at most {MAX_OBJECT_BYTES}")]
    TooLarge(usize),
    /// The encoding or a claim's type is invalid.
    #[error(transparent)]
    Cbor(#[from] CborError),
    /// The headers do not match the Cedulon profile.
    #[error("{0}")]
    Header(&'static str),
    /// The object is of another kind.
    #[error("its content type is {found:?}, not {expected}")]
    ContentType {
        /// The expected content type.
        expected: &'static str,
        /// The content type in the header.
        found: String,
    },
    /// A claim violates a rule.
    #[error("{claim} must be {rule}")]
    Claim {
        /// The claim's name.
        claim: &'static str,
        /// The requirement that the claim violates.
        rule: &'static str,
    },
    /// The object's `kid` is not that of the key.
    #[error("its kid is that of another key")]
    OtherKey,
    /// The signature does not verify.
    #[error("its signature does not verify")]
    BadSignature,
    /// The signer failed.
    #[error(transparent)]
    Sign(#[from] SignError),
}

/// Claims together with the exact COSE bytes that carry them.
///
/// Decoding does not verify: call [`Self::verify`] with a key that you trust.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signed<T> {
    claims: T,
    bytes: Vec<u8>,
    hash: Hash,
    kid: Kid,
}

impl<T: Claims> Signed<T> {
    /// Validates `claims`, and returns the signed object.
    ///
    /// # Errors
    ///
    /// Fails if a claim is invalid, the object exceeds 64 KiB, or `signer` fails.
    pub fn sign(claims: T, signer: &dyn Signer) -> Result<Self, ObjectError> {
        claims.validate()?;
        Self::sign_unvalidated(claims, signer)
    }

    /// Returns the signed object without validating `claims`, for tests of a verifier.
    ///
    /// # Errors
    ///
    /// Fails if the object exceeds 64 KiB, or `signer` fails.
    pub fn sign_unvalidated(claims: T, signer: &dyn Signer) -> Result<Self, ObjectError> {
        let kid = signer.public_key().kid();
        let protected = Value::from_labelled([
            (label::ALG, Algorithm::Ed25519.into()),
            (label::CONTENT_TYPE, T::CONTENT_TYPE.into()),
            (label::KID, kid[..].into()),
        ]);
        let bytes = cose::sign(&protected, claims.to_cbor().encode(), signer)?;
        if bytes.len() > MAX_OBJECT_BYTES {
            return Err(ObjectError::TooLarge(bytes.len()));
        }
        Ok(Self {
            claims,
            hash: Hash::of(&bytes),
            bytes,
            kid,
        })
    }

    /// Returns the object in `bytes`, without verifying its signature.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` are too large, malformed, or another kind of object.
    pub fn decode(bytes: &[u8]) -> Result<Self, ObjectError> {
        let envelope = Envelope::parse(bytes)?;
        if envelope.content_type != T::CONTENT_TYPE {
            return Err(ObjectError::ContentType {
                expected: T::CONTENT_TYPE,
                found: envelope.content_type,
            });
        }
        envelope.decode_claims()
    }
}

impl<T> Signed<T> {
    /// Checks the `kid` and the signature against `key`.
    ///
    /// # Errors
    ///
    /// Returns [`ObjectError::OtherKey`] if the `kid` differs, and [`ObjectError::BadSignature`] if
    /// the signature is invalid.
    pub fn verify(&self, key: &PublicKey) -> Result<(), ObjectError> {
        if self.kid != key.kid() {
            return Err(ObjectError::OtherKey);
        }
        self.signature_check(*key)
            .is_valid()
            .then_some(())
            .ok_or(ObjectError::BadSignature)
    }

    /// Returns the signature check of [`Self::verify`], for a
    /// [`Verifier`](crate::format::Verifier).
    pub fn signature_check(&self, key: PublicKey) -> SignatureCheck {
        let message = Sign1::parse(&self.bytes, DecodeMode::Deterministic).ok();
        match message.filter(|_| Algorithm::Ed25519.matches_key(&key)) {
            Some(message) => message.signature_check(key, message.payload.unwrap_or_default()),
            None => SignatureCheck {
                key,
                message: Vec::new(),
                signature: Vec::new(),
            },
        }
    }

    /// Returns the last 64 bytes, which are the signature if the object verifies.
    pub fn signature(&self) -> &[u8] {
        &self.bytes[self.bytes.len().saturating_sub(64)..]
    }

    /// Returns the claims.
    pub fn claims(&self) -> &T {
        &self.claims
    }

    /// Returns the claims, and drops the bytes.
    pub fn into_claims(self) -> T {
        self.claims
    }

    /// Returns the COSE bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the SHA-256 of the COSE bytes, by which chains and anchors identify the object.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// Returns the `kid` in the header.
    pub fn kid(&self) -> Kid {
        self.kid
    }
}

/// An object whose headers are checked, and whose claims are not yet read.
pub(super) struct Envelope<'a> {
    bytes: &'a [u8],
    payload: &'a [u8],
    pub(super) content_type: String,
    kid: Kid,
}

impl<'a> Envelope<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, ObjectError> {
        if bytes.len() > MAX_OBJECT_BYTES {
            return Err(ObjectError::TooLarge(bytes.len()));
        }
        let message = Sign1::parse(bytes, DecodeMode::Deterministic)?;
        if !message.unprotected()?.members().is_empty() {
            return Err(ObjectError::Header(
                "cose-sign1-unprotected: the unprotected header must be empty",
            ));
        }
        let payload = message.payload.ok_or(ObjectError::Header(
            "cose-sign1-types: the payload is detached",
        ))?;
        let protected = cbor::decode(message.protected, DecodeMode::Deterministic)?;
        let header = Fields::from_value(&protected, "the protected header")?;
        if header.get(label::ALG) != Some(&Algorithm::Ed25519.into())
            || header.get(label::CRIT).is_some()
        {
            return Err(ObjectError::Header(
                "cose-protected-header: alg must be -19, and crit absent",
            ));
        }
        Ok(Self {
            bytes,
            payload,
            content_type: header
                .get_text(label::CONTENT_TYPE, "the content type")?
                .to_owned(),
            kid: header.get_required(label::KID, "kid", "8 bytes", |kid| {
                kid.as_bytes()?.try_into().ok()
            })?,
        })
    }

    pub(super) fn decode_claims<T: Claims>(self) -> Result<Signed<T>, ObjectError> {
        let payload = cbor::decode(self.payload, DecodeMode::Deterministic)?;
        let claims = T::from_cbor(Fields::from_value(&payload, "the payload")?)?;
        Ok(Signed {
            claims,
            bytes: self.bytes.to_vec(),
            hash: Hash::of(self.bytes),
            kid: self.kid,
        })
    }
}
