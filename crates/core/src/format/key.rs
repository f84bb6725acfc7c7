use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD};
use ed25519_dalek::pkcs8::{
    DecodePublicKey, Document, EncodePublicKey, PublicKeyBytes, spki::der::pem::LineEnding,
};
use p256::ecdsa::signature::Verifier as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Hash, cbor::Value};

/// A public key. The text format is a `did:key`; parsing also accepts an SPKI in PEM or base64.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PublicKey {
    /// A compressed Ed25519 point.
    Ed25519([u8; 32]),
    /// A compressed SEC 1 point on P-256.
    P256([u8; 33]),
}

/// A Cedulon key identifier. Identifiers can collide, so one only selects among pinned keys.
pub type Kid = [u8; 8];

/// An error from parsing a key. No variant includes the input, which may be a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// The input is in no format that [`PublicKey`] supports.
    #[error("not an Ed25519 or P-256 public key as a did:key, or as an SPKI in PEM or base64")]
    NotPublic,
    /// The input is in no format that [`AnyKey`](super::AnyKey) supports.
    #[error(
        "not an Ed25519, P-256, P-384, P-521 or RSA (2,048 to 8,192 bits) public key as a did:key, an SPKI in PEM or base64, or one certificate in PEM"
    )]
    Unsupported,
    /// The input is a private key, but a public key was expected.
    #[error("this is a private key; expected the public key, which `witness inspect` prints")]
    Private,
    /// The input is not a supported private key.
    #[error("not an unencrypted Ed25519 private key in PKCS#8 PEM")]
    NotPrivate,
    /// The curve point is invalid or weak, so no signature verifies under it.
    #[error("the key is not a usable point on its curve")]
    Unusable,
}

const DID_PREFIX: &str = "did:key:z";
const ED25519_CODEC: [u8; 2] = [0xed, 0x01];
const ED25519_SPKI_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const P256_CODEC: [u8; 2] = [0x80, 0x24];

impl PublicKey {
    /// Parses a `did:key`. The point is not decompressed, so an invalid point only fails
    /// verification.
    ///
    /// # Errors
    ///
    /// Returns [`KeyError::NotPublic`] unless `did` is exactly an Ed25519 or P-256 `did:key`.
    pub fn from_did(did: &str) -> Result<Self, KeyError> {
        // Base58 decoding is quadratic, so the length is checked first.
        let digits = did
            .strip_prefix(DID_PREFIX)
            .filter(|digits| digits.len() <= 48);
        let mut decoded = [0; 35];
        let len = digits.and_then(|digits| bs58::decode(digits).onto(&mut decoded).ok());
        match decoded[..len.ok_or(KeyError::NotPublic)?].split_first_chunk() {
            Some((&ED25519_CODEC, point)) => point.try_into().ok().map(Self::Ed25519),
            Some((&P256_CODEC, point @ [2 | 3, ..])) => point.try_into().ok().map(Self::P256),
            _ => None,
        }
        .ok_or(KeyError::NotPublic)
    }

    /// Parses a DER SubjectPublicKeyInfo.
    ///
    /// # Errors
    ///
    /// Returns [`KeyError::NotPublic`] unless `der` encodes an Ed25519 or P-256 key.
    pub fn from_spki(der: &[u8]) -> Result<Self, KeyError> {
        if let Ok(key) = PublicKeyBytes::from_public_key_der(der) {
            return Ok(Self::Ed25519(key.0));
        }
        let key =
            p256::ecdsa::VerifyingKey::from_public_key_der(der).map_err(|_| KeyError::NotPublic)?;
        key.to_sec1_point(true)
            .as_bytes()
            .try_into()
            .map(Self::P256)
            .map_err(|_| KeyError::NotPublic)
    }

    /// Returns the compressed point.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Ed25519(point) => point,
            Self::P256(point) => point,
        }
    }

    /// Returns the SubjectPublicKeyInfo as PEM.
    pub fn to_pem(&self) -> String {
        self.to_spki()
            .and_then(|der| der.to_pem("PUBLIC KEY", LineEnding::LF).ok())
            .unwrap_or_default()
    }

    /// Returns the first eight bytes of the SHA-256 of the SubjectPublicKeyInfo.
    pub fn kid(&self) -> Kid {
        let digest = match self {
            // This runs for every anchor, so it uses the constant SPKI prefix instead of DER
            // encoding.
            Self::Ed25519(point) => Hash::of_parts(&[ED25519_SPKI_PREFIX, point]),
            Self::P256(_) => self
                .to_spki()
                .map(|der| Hash::of(der.as_bytes()))
                .unwrap_or_default(),
        };
        std::array::from_fn(|index| digest.0[index])
    }

    /// Returns the RFC 9679 thumbprint.
    pub fn thumbprint(&self) -> Hash {
        Hash::of(&Value::from_labelled(self.cose_members()).encode())
    }

    /// Returns the COSE_Key, with the thumbprint as its `kid`.
    pub fn to_cose_key(&self) -> Value<'_> {
        Value::from_labelled(
            self.cose_members()
                .into_iter()
                .chain([(2, self.thumbprint().0.to_vec().into())]),
        )
    }

    /// Returns whether `signature` is valid for `message`, by `verify_strict` or by ECDSA with r ‖
    /// s.
    ///
    /// For many signatures, a [`Verifier`](super::Verifier) returns the same results faster.
    pub fn is_valid_signature(&self, message: &[u8], signature: &[u8]) -> bool {
        match self {
            Self::Ed25519(point) => ed25519_dalek::VerifyingKey::from_bytes(point)
                .and_then(|key| key.verify_strict(message, &signature.try_into()?))
                .is_ok(),
            Self::P256(point) => p256::ecdsa::VerifyingKey::from_sec1_bytes(point)
                .and_then(|key| {
                    key.verify(message, &p256::ecdsa::Signature::from_slice(signature)?)
                })
                .is_ok(),
        }
    }

    pub(super) fn validate_point(self) -> Result<Self, KeyError> {
        let is_valid = match &self {
            Self::Ed25519(point) => {
                ed25519_dalek::VerifyingKey::from_bytes(point).is_ok_and(|key| !key.is_weak())
            }
            Self::P256(point) => p256::PublicKey::from_sec1_bytes(point).is_ok(),
        };
        is_valid.then_some(self).ok_or(KeyError::Unusable)
    }

    fn to_spki(self) -> Option<Document> {
        match self {
            Self::Ed25519(point) => PublicKeyBytes(point).to_public_key_der().ok(),
            Self::P256(point) => p256::PublicKey::from_sec1_bytes(&point)
                .ok()?
                .to_public_key_der()
                .ok(),
        }
    }

    fn cose_members(&self) -> Vec<(i64, Value<'_>)> {
        match self {
            Self::Ed25519(x) => vec![(1, 1u64.into()), (-1, 6u64.into()), (-2, x[..].into())],
            Self::P256(point) => {
                let key = p256::ecdsa::VerifyingKey::from_sec1_bytes(point).ok();
                let y = key.and_then(|key| key.to_sec1_point(false).y().map(|y| y.to_vec()));
                vec![
                    (1, 2u64.into()),
                    (-1, 1u64.into()),
                    (-2, point[1..].into()),
                    (-3, y.into()),
                ]
            }
        }
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.starts_with("did:") {
            return Self::from_did(text)?.validate_point();
        }
        if text.contains("PRIVATE KEY") {
            return Err(KeyError::Private);
        }
        Self::from_spki(&decode_pem_or_base64(text, "PUBLIC KEY").ok_or(KeyError::NotPublic)?)?
            .validate_point()
    }
}

/// Returns the DER from a single PEM block tagged `label`, or from bare base64.
pub(super) fn decode_pem_or_base64(text: &str, label: &str) -> Option<Vec<u8>> {
    match pem::parse_many(text).ok()?.as_slice() {
        [] => STANDARD
            .decode(text.split_whitespace().collect::<String>())
            .ok(),
        [block] if block.tag() == label => Some(block.contents().to_vec()),
        _ => None,
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let codec = match self {
            Self::Ed25519(_) => ED25519_CODEC,
            Self::P256(_) => P256_CODEC,
        };
        write!(
            f,
            "{DID_PREFIX}{}",
            bs58::encode([&codec, self.as_bytes()].concat()).into_string()
        )
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for PublicKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for PublicKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{SecretKey, Signer};

    #[test]
    fn every_key_format_parses_to_the_same_key() {
        let p256 = p256::ecdsa::SigningKey::from_slice(&[7; 32]).unwrap();
        let p256 = PublicKey::P256(
            p256.verifying_key()
                .to_sec1_point(true)
                .as_bytes()
                .try_into()
                .unwrap(),
        );
        for key in [SecretKey::from_seed([1; 32]).public_key(), p256] {
            let pem = key.to_pem();
            for text in [
                key.to_string(),
                format!("\u{feff}{key}\r\n\r\n"),
                format!("\u{feff}{}\r\n", pem.replace('\n', "\r\n")),
                pem.lines().filter(|line| !line.starts_with('-')).collect(),
                pem,
            ] {
                assert_eq!(text.parse(), Ok(key), "{text}");
            }
        }
    }

    #[test]
    fn invalid_public_key_inputs_are_rejected() {
        let secret = SecretKey::from_seed([1; 32]);
        let two_keys =
            secret.public_key().to_pem() + &SecretKey::from_seed([2; 32]).public_key().to_pem();
        assert_eq!(two_keys.parse::<PublicKey>(), Err(KeyError::NotPublic));
        assert_eq!(secret.to_pem().parse::<PublicKey>(), Err(KeyError::Private));
        assert_eq!(
            PublicKey::Ed25519([0; 32]).to_string().parse::<PublicKey>(),
            Err(KeyError::Unusable)
        );
        assert_eq!("".parse::<PublicKey>(), Err(KeyError::NotPublic));
    }
}
