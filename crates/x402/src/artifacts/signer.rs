use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cedulon_core::format::{KeyError, PublicKey};
use k256::ecdsa::{VerifyingKey, signature::Verifier as _};
use serde_json::Value;

use super::schema::{self, Malformed, require};
use crate::evm::{Address, derive_address, parse_address, parse_prefixed, serde_as_text};

const SECP256K1_CODEC: [u8; 2] = [0xe7, 0x01];
const NOT_A_SIGNER: &str = "not an address, a did:key, did:jwk or did:pkh, a JWK or an SPKI, \
    for Ed25519, P-256 or secp256k1";

/// A signer's identity: an EVM account or a public key.
///
/// Parses from an address, a `did:pkh`, `did:key` or `did:jwk`, a JWK, or an SPKI, and displays as
/// an address or a `did:key`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SignerId {
    /// An account, whose public key is recovered from a signature.
    Account(Address),
    /// An Ed25519 or P-256 key.
    Key(PublicKey),
    /// A secp256k1 key, which is the same signer as its account.
    Secp256k1(VerifyingKey),
}

impl SignerId {
    /// Returns `true` if `self` and `other` correspond to the same private key.
    pub fn is_same_signer(&self, other: &Self) -> bool {
        self == other
            || self
                .account()
                .is_some_and(|account| other.account() == Some(account))
    }

    /// Returns the signer's EVM account, if it has one.
    pub fn account(&self) -> Option<Address> {
        match self {
            Self::Account(account) => Some(*account),
            Self::Secp256k1(key) => Some(derive_address(key)),
            Self::Key(_) => None,
        }
    }

    /// Returns `true` if `signature` verifies under this key with the JOSE algorithm `alg`.
    pub(super) fn verifies(&self, alg: &str, message: &[u8], signature: &[u8]) -> bool {
        match (self, alg) {
            (Self::Key(key @ PublicKey::Ed25519(_)), "EdDSA")
            | (Self::Key(key @ PublicKey::P256(_)), "ES256") => {
                key.is_valid_signature(message, signature)
            }
            // JOSE allows high and low s, and OpenSSL produces both; k256 accepts only low s.
            (Self::Secp256k1(key), "ES256K") => k256::ecdsa::Signature::from_slice(signature)
                .is_ok_and(|signature| key.verify(message, &signature.normalize_s()).is_ok()),
            _ => false,
        }
    }

    /// Parses a DID that embeds its key or account, with or without a fragment.
    pub(super) fn from_did(did: &str) -> Option<Self> {
        let did = did.split('#').next()?;
        match did.strip_prefix("did:")?.split_once(':')? {
            ("key", multibase) => Self::from_multibase(multibase),
            ("jwk", encoded) => {
                let jwk = schema::parse_json(&URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()?;
                Self::from_jwk(&jwk)
            }
            ("pkh", account) => Self::from_caip10(account),
            _ => None,
        }
    }

    pub(super) fn from_caip10(account: &str) -> Option<Self> {
        let (_chain, address) = account.strip_prefix("eip155:")?.split_once(':')?;
        parse_prefixed(address).map(Self::Account)
    }

    pub(super) fn from_multibase(multibase: &str) -> Option<Self> {
        if let Ok(key) = PublicKey::from_did(&format!("did:key:{multibase}")) {
            return Some(Self::Key(key));
        }
        let mut decoded = [0; 35];
        let digits = multibase.strip_prefix('z').filter(|z| z.len() <= 48)?;
        let length = bs58::decode(digits).onto(&mut decoded).ok()?;
        Self::from_sec1(decoded[..length].strip_prefix(&SECP256K1_CODEC)?)
    }

    /// Parses a public JWK. Rejects a JWK with a private key, since anyone who has seen it can
    /// sign.
    pub(super) fn from_jwk(jwk: &Value) -> Option<Self> {
        let coordinate = |name: &str| -> Option<[u8; 32]> {
            let bytes = URL_SAFE_NO_PAD.decode(jwk[name].as_str()?).ok()?;
            bytes.try_into().ok()
        };
        let point = || Some([&[4][..], &coordinate("x")?, &coordinate("y")?].concat());
        match (jwk["kty"].as_str()?, jwk["crv"].as_str()?, jwk.get("d")) {
            ("OKP", "Ed25519", None) => Some(Self::Key(PublicKey::Ed25519(coordinate("x")?))),
            ("EC", "secp256k1", None) => Self::from_sec1(&point()?),
            ("EC", "P-256", None) => {
                Self::from_p256(&p256::ecdsa::VerifyingKey::from_sec1_bytes(&point()?).ok()?)
            }
            _ => None,
        }
    }

    pub(super) fn from_p256(key: &p256::ecdsa::VerifyingKey) -> Option<Self> {
        let point = key.to_sec1_point(true).as_bytes().try_into().ok()?;
        Some(Self::Key(PublicKey::P256(point)))
    }

    fn from_sec1(point: &[u8]) -> Option<Self> {
        VerifyingKey::from_sec1_bytes(point)
            .ok()
            .map(Self::Secp256k1)
    }
}

impl FromStr for SignerId {
    type Err = Malformed;

    /// No error quotes the text, which may be a secret.
    fn from_str(text: &str) -> Result<Self, Malformed> {
        let text = text.trim();
        let signer = if text.starts_with("0x") {
            let account = parse_address(text)?;
            Some(Self::Account(account))
        } else if text.starts_with("did:") {
            Self::from_did(text)
        } else if text.starts_with('{') {
            let jwk = schema::parse_json(text.as_bytes())?;
            let is_public = jwk.get("d").is_none();
            require(is_public, "this JWK is a private key; remove its \"d\"")?;
            Self::from_jwk(&jwk)
        } else {
            match text.parse() {
                Err(error @ KeyError::Private) => return Err(error.into()),
                key => key.ok().map(Self::Key),
            }
        };
        signer.ok_or_else(|| Malformed::new(NOT_A_SIGNER))
    }
}

impl fmt::Display for SignerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(account) => account.fmt(f),
            Self::Key(key) => key.fmt(f),
            Self::Secp256k1(key) => {
                let bytes = [&SECP256K1_CODEC, key.to_sec1_point(true).as_bytes()].concat();
                write!(f, "did:key:z{}", bs58::encode(bytes).into_string())
            }
        }
    }
}

serde_as_text!(SignerId);
