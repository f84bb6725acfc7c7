//! Public keys of third-party transparency services and their issuers.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD};
use p256::{ecdsa::signature::hazmat::PrehashVerifier, pkcs8::DecodePublicKey};
use rsa::traits::PublicKeyParts;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::der::{Decode, Encode};

use super::{KeyError, PublicKey, cose::Algorithm, key::decode_pem_or_base64};

const MIN_RSA_BITS: u32 = 2048;

/// A public key of any supported type: Ed25519, P-256, P-384, P-521, or RSA of 2,048 to 8,192 bits.
///
/// The text format is a `did:key` for Ed25519 and P-256, and a base64 SPKI for other types. Parsing
/// also accepts a PEM SPKI or certificate.
#[derive(Clone, PartialEq, Eq)]
pub struct AnyKey(Key);

#[derive(Clone, PartialEq, Eq)]
enum Key {
    Did(PublicKey),
    P384(Box<p384::ecdsa::VerifyingKey>),
    P521(Box<p521::ecdsa::VerifyingKey>),
    Rsa(Box<rsa::PublicKey>),
}

/// A hash function of the SHA-2 family.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sha2 {
    Sha256,
    Sha384,
    Sha512,
}

/// A signature algorithm and its encoding.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Scheme {
    Ed25519,
    /// ECDSA with ASN.1 DER encoding, as in X.509 and signed notes.
    EcdsaDer(Sha2),
    /// RSASSA-PSS, with a salt as long as the digest.
    RsaPss(Sha2),
    RsaPkcs1(Sha2),
}

impl Sha2 {
    /// Returns the hash function with the COSE algorithm identifier `code`.
    pub(crate) fn from_code(code: i64) -> Option<Self> {
        match code {
            -16 => Some(Self::Sha256),
            -43 => Some(Self::Sha384),
            -44 => Some(Self::Sha512),
            _ => None,
        }
    }

    pub(crate) fn digest(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha256 => Sha256::digest(bytes).to_vec(),
            Self::Sha384 => Sha384::digest(bytes).to_vec(),
            Self::Sha512 => Sha512::digest(bytes).to_vec(),
        }
    }
}

impl AnyKey {
    /// Parses a DER SubjectPublicKeyInfo.
    ///
    /// # Errors
    ///
    /// Returns [`KeyError::Unsupported`] for an unsupported key type or size, and
    /// [`KeyError::Unusable`] for an invalid curve point.
    pub fn from_spki(der: &[u8]) -> Result<Self, KeyError> {
        let key = if let Ok(key) = PublicKey::from_spki(der) {
            Key::Did(key.validate_point()?)
        } else if let Ok(key) = p384::ecdsa::VerifyingKey::from_public_key_der(der) {
            Key::P384(key.into())
        } else if let Ok(key) = p521::ecdsa::VerifyingKey::from_public_key_der(der) {
            Key::P521(key.into())
        } else {
            let key = rsa::PublicKey::from_public_key_der(der).ok();
            let key = key.filter(|key| key.n().bit_width() >= MIN_RSA_BITS);
            Key::Rsa(key.ok_or(KeyError::Unsupported)?.into())
        };
        Ok(Self(key))
    }

    /// Returns the key if it is Ed25519 or P-256, the types that witnesses and Cedulon issuers use.
    pub fn as_did_key(&self) -> Option<&PublicKey> {
        match &self.0 {
            Key::Did(key) => Some(key),
            _ => None,
        }
    }

    /// Returns the name of the key type.
    pub fn type_name(&self) -> &'static str {
        match self.0 {
            Key::Did(PublicKey::Ed25519(_)) => "Ed25519",
            Key::Did(PublicKey::P256(_)) => "P-256",
            Key::P384(_) => "P-384",
            Key::P521(_) => "P-521",
            Key::Rsa(_) => "RSA",
        }
    }

    pub(crate) fn is_ecdsa(&self) -> bool {
        !matches!(self.0, Key::Did(PublicKey::Ed25519(_)) | Key::Rsa(_))
    }

    /// Returns whether `signature` is a valid COSE signature over `message` under `algorithm`.
    pub(crate) fn verify_cose_signature(
        &self,
        algorithm: Algorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        use Algorithm::{Es384, Es512, Esp384, Esp512, Ps256, Ps384, Ps512};
        let pss = |hash| self.verify_with_scheme(Scheme::RsaPss(hash), message, signature);
        match (&self.0, algorithm) {
            (Key::Did(key), _) => {
                algorithm.matches_key(key) && key.is_valid_signature(message, signature)
            }
            (Key::P384(key), Es384 | Esp384) => p384::ecdsa::Signature::from_slice(signature)
                .and_then(|signature| key.verify_prehash(&Sha384::digest(message), &signature))
                .is_ok(),
            (Key::P521(key), Es512 | Esp512) => p521::ecdsa::Signature::from_slice(signature)
                .and_then(|signature| key.verify_prehash(&Sha512::digest(message), &signature))
                .is_ok(),
            (_, Ps256) => pss(Sha2::Sha256),
            (_, Ps384) => pss(Sha2::Sha384),
            (_, Ps512) => pss(Sha2::Sha512),
            _ => false,
        }
    }

    /// Returns whether `signature` is a valid signature over `message` under `scheme`.
    pub(crate) fn verify_with_scheme(
        &self,
        scheme: Scheme,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        match (&self.0, scheme) {
            (Key::Did(key @ PublicKey::Ed25519(_)), Scheme::Ed25519) => {
                key.is_valid_signature(message, signature)
            }
            (_, Scheme::EcdsaDer(hash)) => self.verify_ecdsa(&hash.digest(message), signature),
            // A shorter encoding of the same number would be a second valid signature.
            (Key::Rsa(key), _) if signature.len() == key.size() => match scheme {
                Scheme::RsaPss(Sha2::Sha256) => key.pss_verify::<Sha256>(message, signature),
                Scheme::RsaPss(Sha2::Sha384) => key.pss_verify::<Sha384>(message, signature),
                Scheme::RsaPss(Sha2::Sha512) => key.pss_verify::<Sha512>(message, signature),
                Scheme::RsaPkcs1(Sha2::Sha256) => key.pkcs1v15_verify::<Sha256>(message, signature),
                Scheme::RsaPkcs1(Sha2::Sha384) => key.pkcs1v15_verify::<Sha384>(message, signature),
                Scheme::RsaPkcs1(Sha2::Sha512) => key.pkcs1v15_verify::<Sha512>(message, signature),
                Scheme::Ed25519 | Scheme::EcdsaDer(_) => return false,
            }
            .is_ok(),
            _ => false,
        }
    }

    fn verify_ecdsa(&self, digest: &[u8], der: &[u8]) -> bool {
        match &self.0 {
            Key::Did(PublicKey::P256(point)) => p256::ecdsa::VerifyingKey::from_sec1_bytes(point)
                .and_then(|key| {
                    key.verify_prehash(digest, &p256::ecdsa::Signature::from_der(der)?)
                }),
            Key::P384(key) => p384::ecdsa::Signature::from_der(der)
                .and_then(|signature| key.verify_prehash(digest, &signature)),
            Key::P521(key) => p521::ecdsa::Signature::from_der(der)
                .and_then(|signature| key.verify_prehash(digest, &signature)),
            _ => return false,
        }
        .is_ok()
    }

    /// Returns the subject public key of `certificate`.
    pub(super) fn from_certificate(certificate: &x509_cert::Certificate) -> Result<Self, KeyError> {
        let spki = certificate.tbs_certificate().subject_public_key_info();
        Self::from_spki(&spki.to_der().map_err(|_| KeyError::Unsupported)?)
    }
}

impl From<PublicKey> for AnyKey {
    fn from(key: PublicKey) -> Self {
        Self(Key::Did(key))
    }
}

impl PartialEq<PublicKey> for AnyKey {
    fn eq(&self, other: &PublicKey) -> bool {
        self.as_did_key() == Some(other)
    }
}

impl FromStr for AnyKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        match text.parse::<PublicKey>() {
            Err(KeyError::NotPublic) => {}
            result => return result.map(Self::from),
        }
        let text = text.trim_start_matches('\u{feff}');
        let certificate = decode_pem_or_base64(text, "CERTIFICATE")
            .and_then(|der| x509_cert::Certificate::from_der(&der).ok());
        match certificate {
            Some(certificate) => Self::from_certificate(&certificate),
            None => Self::from_spki(
                &decode_pem_or_base64(text, "PUBLIC KEY").ok_or(KeyError::Unsupported)?,
            ),
        }
    }
}

impl fmt::Display for AnyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use p256::pkcs8::EncodePublicKey;
        let spki = match &self.0 {
            Key::Did(key) => return key.fmt(f),
            Key::P384(key) => key.to_public_key_der(),
            Key::P521(key) => key.to_public_key_der(),
            Key::Rsa(key) => key.to_public_key_der(),
        };
        f.write_str(&spki.map(|der| STANDARD.encode(der)).unwrap_or_default())
    }
}

impl fmt::Debug for AnyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for AnyKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for AnyKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(de::Error::custom)
    }
}
