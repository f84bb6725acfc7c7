//! COSE_Sign1 (RFC 9052): coset builds messages, and [`Sign1`] parses them without copying.

use std::borrow::Cow;

use coset::{
    CborSerializable, CoseSign1, CoseSign1Builder, ProtectedHeader, TaggedCborSerializable, iana,
};
use minicbor::data::Tag;

use super::{
    PublicKey, SignError, SignatureCheck, Signer,
    cbor::{self, CborError, DecodeMode, Fields, Value},
};

/// Header and CWT claim labels.
#[allow(missing_docs, reason = "named as in the IANA registries")]
pub mod label {
    use coset::iana::{CwtClaimName, HeaderParameter};

    pub const ALG: i64 = HeaderParameter::Alg as i64;
    pub const CRIT: i64 = HeaderParameter::Crit as i64;
    pub const CONTENT_TYPE: i64 = HeaderParameter::ContentType as i64;
    pub const KID: i64 = HeaderParameter::Kid as i64;
    pub const CWT_CLAIMS: i64 = 15;
    pub const X5CHAIN: i64 = 33;
    pub const X5T: i64 = 34;
    pub const PAYLOAD_HASH_ALG: i64 = 258;
    pub const PREIMAGE_CONTENT_TYPE: i64 = 259;
    pub const PAYLOAD_LOCATION: i64 = 260;
    pub const RECEIPTS: i64 = 394;
    pub const VDS: i64 = 395;
    pub const PROOFS: i64 = 396;
    pub const ISS: i64 = CwtClaimName::Iss as i64;
    pub const SUB: i64 = CwtClaimName::Sub as i64;
    pub const IAT: i64 = CwtClaimName::Iat as i64;
}

/// The tag of a COSE_Sign1.
pub(crate) const TAG: u64 = iana::CborTag::CoseSign1 as u64;

/// The signature algorithms supported for verification.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    /// ECDSA with SHA-256, on P-256.
    Es256 = -7,
    /// EdDSA, on Ed25519.
    EdDsa = -8,
    /// The fully specified name of [`Self::Es256`].
    Esp256 = -9,
    /// The fully specified name of [`Self::EdDsa`].
    Ed25519 = -19,
    /// ECDSA with SHA-384, on P-384.
    Es384 = -35,
    /// ECDSA with SHA-512, on P-521.
    Es512 = -36,
    /// RSASSA-PSS with SHA-256.
    Ps256 = -37,
    /// RSASSA-PSS with SHA-384.
    Ps384 = -38,
    /// RSASSA-PSS with SHA-512.
    Ps512 = -39,
    /// The fully specified name of [`Self::Es384`].
    Esp384 = -51,
    /// The fully specified name of [`Self::Es512`].
    Esp512 = -52,
}

impl Algorithm {
    const NAMES: [(Self, &str); 11] = [
        (Self::Ed25519, "Ed25519"),
        (Self::EdDsa, "EdDSA"),
        (Self::Es256, "ES256"),
        (Self::Esp256, "ESP256"),
        (Self::Es384, "ES384"),
        (Self::Esp384, "ESP384"),
        (Self::Es512, "ES512"),
        (Self::Esp512, "ESP512"),
        (Self::Ps256, "PS256"),
        (Self::Ps384, "PS384"),
        (Self::Ps512, "PS512"),
    ];

    /// Returns the algorithm with the COSE identifier `code`.
    pub(crate) fn from_code(code: i64) -> Option<Self> {
        let mut algorithms = Self::NAMES.into_iter().map(|(algorithm, _)| algorithm);
        algorithms.find(|algorithm| *algorithm as i64 == code)
    }

    /// Returns the algorithm in the `alg` parameter of the protected `header`.
    pub(crate) fn from_header(header: Fields<'_, '_>) -> Option<Self> {
        Self::from_code(header.get(label::ALG)?.as_int()?)
    }

    /// Returns the algorithm's name in the IANA registry.
    pub(crate) fn name(self) -> &'static str {
        let entry = Self::NAMES
            .into_iter()
            .find(|(algorithm, _)| *algorithm == self);
        entry.map_or("", |(_, name)| name)
    }

    /// Returns the ECDSA `signature` with `s` negated. The result is also valid, and computing it
    /// needs no key.
    pub(crate) fn malleate_signature(self, signature: &[u8]) -> Option<Vec<u8>> {
        macro_rules! negated {
            ($curve:ident) => {{
                let (r, s) = $curve::ecdsa::Signature::from_slice(signature)
                    .ok()?
                    .split_scalars();
                Some(
                    $curve::ecdsa::Signature::from_scalars(r, -s)
                        .ok()?
                        .to_bytes()
                        .to_vec(),
                )
            }};
        }
        match self {
            Self::Es256 | Self::Esp256 => negated!(p256),
            Self::Es384 | Self::Esp384 => negated!(p384),
            Self::Es512 | Self::Esp512 => negated!(p521),
            _ => None,
        }
    }

    /// Returns whether `key` is on this algorithm's curve.
    pub fn matches_key(self, key: &PublicKey) -> bool {
        match key {
            PublicKey::Ed25519(_) => matches!(self, Self::EdDsa | Self::Ed25519),
            PublicKey::P256(_) => matches!(self, Self::Es256 | Self::Esp256),
        }
    }
}

impl From<Algorithm> for Value<'_> {
    fn from(algorithm: Algorithm) -> Self {
        (algorithm as i64).into()
    }
}

/// A COSE_Sign1 that is parsed but not yet verified.
#[derive(Debug, Clone)]
pub struct Sign1<'a> {
    /// Whether the message has tag 18.
    pub tagged: bool,
    /// The protected header, exactly as it was signed.
    pub protected: &'a [u8],
    /// The unprotected header, a map.
    pub unprotected: Value<'a>,
    /// The payload, unless it is detached.
    pub payload: Option<&'a [u8]>,
    /// The signature.
    pub signature: &'a [u8],
}

impl<'a> Sign1<'a> {
    /// Parses `bytes` as one message. Only [`DecodeMode::Lenient`] accepts the tag.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` is invalid CBOR under `mode`, or is not a COSE_Sign1 array.
    pub fn parse(bytes: &'a [u8], mode: DecodeMode) -> Result<Self, CborError> {
        let (tagged, array) = match cbor::decode(bytes, mode)? {
            Value::Tagged(TAG, inner) => (true, *inner),
            untagged => (false, untagged),
        };
        let structure_error = CborError::Member {
            name: "a COSE_Sign1",
            expected: "an array of protected bytes, an unprotected map, a payload and a signature",
        };
        let Value::Array(items) = array else {
            return Err(structure_error);
        };
        let Ok(
            [
                Value::Bytes(Cow::Borrowed(protected)),
                unprotected @ Value::Map(_),
                payload,
                Value::Bytes(Cow::Borrowed(signature)),
            ],
        ) = <[Value; 4]>::try_from(items)
        else {
            return Err(structure_error);
        };
        let payload = match payload {
            Value::Bytes(Cow::Borrowed(payload)) => Some(payload),
            Value::Null => None,
            _ => return Err(structure_error),
        };
        Ok(Self {
            tagged,
            protected,
            unprotected,
            payload,
            signature,
        })
    }

    /// Returns the members of the unprotected header.
    ///
    /// # Errors
    ///
    /// Fails if the header is not a map.
    pub fn unprotected(&self) -> Result<Fields<'_, 'a>, CborError> {
        Fields::from_value(&self.unprotected, "the unprotected header")
    }

    /// Returns a deferred check that `key` signed this message over `payload`.
    pub fn signature_check(&self, key: PublicKey, payload: &[u8]) -> SignatureCheck {
        SignatureCheck {
            key,
            message: encode_sig_structure(self.protected, payload),
            signature: self.signature.to_vec(),
        }
    }

    /// Returns the tagged encoding, with minimal lengths and the protected bytes unchanged.
    pub fn encode_tagged(&self, unprotected: &Value<'_>) -> Vec<u8> {
        let len = self.protected.len() + self.payload.map_or(0, <[u8]>::len) + self.signature.len();
        cbor::encode_with(len + 16, |encoder| {
            unprotected.write(
                encoder
                    .tag(Tag::new(TAG))?
                    .array(4)?
                    .bytes(self.protected)?,
            )?;
            Value::from(self.payload).write(encoder)?;
            encoder.bytes(self.signature).map(drop)
        })
    }
}

/// Returns whether `crit` is absent, or is a non-empty array of labels that are all in `known`.
pub(crate) fn supports_critical_headers(header: Fields<'_, '_>, known: &[&[i64]]) -> bool {
    let is_known = |label: &Value<'_>| {
        label
            .as_int()
            .is_some_and(|label| known.iter().any(|list| list.contains(&label)))
    };
    header.get(label::CRIT).is_none_or(|crit| {
        crit.as_array()
            .is_some_and(|labels| !labels.is_empty() && labels.iter().all(is_known))
    })
}

/// Returns a content type as text. COSE also allows a CoAP content format number.
pub fn parse_media_type<'v>(value: &'v Value<'_>) -> Option<Cow<'v, str>> {
    value
        .as_text()
        .map(Cow::Borrowed)
        .or_else(|| Some(value.as_uint()?.to_string().into()))
}

/// Returns an untagged COSE_Sign1 of `payload` with the `protected` header, as Cedulon objects use.
///
/// # Errors
///
/// Fails if `signer` fails or returns an invalid signature.
pub fn sign(
    protected: &Value<'_>,
    payload: Vec<u8>,
    signer: &dyn Signer,
) -> Result<Vec<u8>, SignError> {
    build_sign1(protected, payload, signer)?
        .to_vec()
        .map_err(SignError::new)
}

/// Returns a COSE_Sign1 with tag 18 of `payload` with the `protected` header, as SCITT statements
/// use.
///
/// # Errors
///
/// Fails if `signer` fails or returns an invalid signature.
pub fn sign_tagged(
    protected: &Value<'_>,
    payload: Vec<u8>,
    signer: &dyn Signer,
) -> Result<Vec<u8>, SignError> {
    build_sign1(protected, payload, signer)?
        .to_tagged_vec()
        .map_err(SignError::new)
}

/// Returns the `Sig_structure` that a COSE_Sign1 signature covers. coset's equivalent copies each
/// part twice.
pub fn encode_sig_structure(protected: &[u8], payload: &[u8]) -> Vec<u8> {
    cbor::encode_with(protected.len() + payload.len() + 24, |encoder| {
        encoder.array(4)?.str("Signature1")?.bytes(protected)?;
        encoder.bytes(&[])?.bytes(payload).map(drop)
    })
}

fn build_sign1(
    protected: &Value<'_>,
    payload: Vec<u8>,
    signer: &dyn Signer,
) -> Result<CoseSign1, SignError> {
    let protected = protected.encode();
    let signature = signer.sign_verified(&encode_sig_structure(&protected, &payload))?;
    let mut message = CoseSign1Builder::new()
        .payload(payload)
        .signature(signature.to_vec())
        .build();
    message.protected = wrap_encoded_header(protected);
    Ok(message)
}

/// Wraps an encoded header, so that coset does not reorder its keys.
fn wrap_encoded_header(encoded: Vec<u8>) -> ProtectedHeader {
    ProtectedHeader {
        original_data: Some(encoded),
        ..ProtectedHeader::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sig_structure_matches_coset() {
        for len in [0, 23, 24, 255, 256, 65_536] {
            let (protected, payload) = (vec![1; len / 2], vec![2; len]);
            let context = coset::SignatureContext::CoseSign1;
            let expected = coset::sig_structure_data(
                context,
                wrap_encoded_header(protected.clone()),
                None,
                &[],
                &payload,
            );
            assert_eq!(encode_sig_structure(&protected, &payload), expected);
        }
    }
}
