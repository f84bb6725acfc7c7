use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::format::{Hash, PublicKey, SecretKey, SignError, Signer};
use ml_dsa::{
    MlDsa65, MlDsa87, MlDsaParams, SigningKey, VerifyingKey,
    signature::{Keypair, Signer as _},
};
use serde::{Deserialize, Serialize};

use crate::artifacts::schema::{Malformed, require};

/// The registered signature algorithms, sorted by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DeliveryAlgorithm {
    /// Required.
    #[serde(rename = "ed25519")]
    Ed25519,
    /// Required: FIPS 204, pure, with an empty context.
    #[serde(rename = "ml-dsa-65")]
    MlDsa65,
    /// Optional.
    #[serde(rename = "ml-dsa-87")]
    MlDsa87,
}

impl DeliveryAlgorithm {
    /// Returns `true` if `signature` is a valid signature of `message` under `public_key`.
    pub fn verifies(self, public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
        match self {
            Self::Ed25519 => (public_key.try_into().map(PublicKey::Ed25519))
                .is_ok_and(|key| key.is_valid_signature(message, signature)),
            Self::MlDsa65 => verify_ml_dsa::<MlDsa65>(public_key, message, signature),
            Self::MlDsa87 => verify_ml_dsa::<MlDsa87>(public_key, message, signature),
        }
    }

    pub(super) fn signature_len(self) -> usize {
        match self {
            Self::Ed25519 => 64,
            Self::MlDsa65 => 3309,
            Self::MlDsa87 => 4627,
        }
    }

    pub(super) fn is_valid_key(self, key: &[u8]) -> bool {
        match self {
            Self::Ed25519 => ed25519_dalek::VerifyingKey::try_from(key)
                .is_ok_and(|point| !point.is_weak() && point.to_edwards().compress().0 == key),
            Self::MlDsa65 => key.len() == 1952,
            Self::MlDsa87 => key.len() == 2592,
        }
    }

    /// Checks that `algorithms` has no duplicates and includes both required algorithms. The rule
    /// applies to signatures and to governance keys.
    pub(super) fn check_set(algorithms: impl Iterator<Item = Self>) -> Result<(), Malformed> {
        let mut algorithms: Vec<_> = algorithms.collect();
        algorithms.sort();
        let registered = [Self::Ed25519, Self::MlDsa65, Self::MlDsa87];
        let rule = "there must be one ed25519, one ml-dsa-65, and at most one ml-dsa-87";
        require(
            algorithms == registered[..2] || algorithms == registered,
            rule,
        )
    }
}

impl fmt::Display for DeliveryAlgorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A private key that signs delivery receipts or key directories.
pub struct DeliveryKey {
    alg: DeliveryAlgorithm,
    secret: Secret,
}

enum Secret {
    Ed25519(Box<SecretKey>),
    MlDsa65(Box<SigningKey<MlDsa65>>),
    MlDsa87(Box<SigningKey<MlDsa87>>),
}

impl DeliveryKey {
    /// Derives a key from a secret, random `seed`. Use each seed for one algorithm only.
    ///
    /// # Errors
    ///
    /// None of the registered algorithms returns an error.
    pub fn from_seed(alg: DeliveryAlgorithm, seed: &[u8; 32]) -> Result<Self, SignError> {
        let secret = match alg {
            DeliveryAlgorithm::Ed25519 => Secret::Ed25519(Box::new(SecretKey::from_seed(*seed))),
            DeliveryAlgorithm::MlDsa65 => {
                Secret::MlDsa65(SigningKey::from_seed(seed.into()).into())
            }
            DeliveryAlgorithm::MlDsa87 => {
                Secret::MlDsa87(SigningKey::from_seed(seed.into()).into())
            }
        };
        Ok(Self { alg, secret })
    }

    /// Returns the signature algorithm.
    pub fn algorithm(&self) -> DeliveryAlgorithm {
        self.alg
    }

    /// Returns the raw public key.
    pub fn public_key(&self) -> Vec<u8> {
        match &self.secret {
            Secret::Ed25519(key) => key.public_key().as_bytes().to_vec(),
            Secret::MlDsa65(key) => key.verifying_key().encode().to_vec(),
            Secret::MlDsa87(key) => key.verifying_key().encode().to_vec(),
        }
    }

    /// Returns the `kid` that the draft suggests.
    pub fn kid(&self) -> String {
        const_hex::encode(&Hash::of(STANDARD.encode(self.public_key()).as_bytes()).0[..8])
    }

    pub(super) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignError> {
        match &self.secret {
            Secret::Ed25519(key) => Ok(key.sign(message)?.into()),
            Secret::MlDsa65(key) => Ok(key
                .try_sign(message)
                .map_err(SignError::new)?
                .encode()
                .to_vec()),
            Secret::MlDsa87(key) => Ok(key
                .try_sign(message)
                .map_err(SignError::new)?
                .encode()
                .to_vec()),
        }
    }
}

fn verify_ml_dsa<P: MlDsaParams>(public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let (Ok(key), Ok(signature)) = (public_key.try_into(), signature.try_into()) else {
        return false;
    };
    VerifyingKey::<P>::decode(key).verify_with_context(message, b"", &signature)
}

/// Serializes bytes as canonical, padded base64.
pub(super) mod base64_text {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<u8>, D::Error> {
        STANDARD
            .decode(String::deserialize(deserializer)?)
            .map_err(de::Error::custom)
    }
}
