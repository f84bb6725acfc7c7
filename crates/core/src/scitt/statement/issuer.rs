//! A statement's issuer identifier.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::format::{KeyError, PublicKey};

/// The maximum length in RFC 9943.
const MAX_NAME_CHARACTERS: usize = 8192;
const DID_KEY: &str = "did:key:";

/// A statement's `iss`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Issuer {
    /// A `did:key`, which encodes its key. Only this issuer type has checkpoints and key events.
    Key(PublicKey),
    /// A `did:x509`, a `did:web`, an https URL or any other name. A witness must have enrolled it.
    Named(Arc<str>),
}

impl Issuer {
    /// Parses the value of an `iss` claim.
    ///
    /// # Errors
    ///
    /// Fails if `iss` is an invalid `did:key`, is empty, or exceeds 8,192 characters.
    pub fn from_claim(iss: &str) -> Result<Self, KeyError> {
        if iss.starts_with(DID_KEY) || !(1..=MAX_NAME_CHARACTERS).contains(&iss.chars().count()) {
            return PublicKey::from_did(iss).map(Self::Key);
        }
        Ok(Self::Named(iss.into()))
    }

    /// Returns the key of a `did:key` issuer.
    pub fn key(&self) -> Option<&PublicKey> {
        match self {
            Self::Key(key) => Some(key),
            Self::Named(_) => None,
        }
    }

    /// Returns whether this is a `did:x509`, whose key is in each statement's certificates.
    pub fn is_x509(&self) -> bool {
        matches!(self, Self::Named(name) if name.starts_with(crate::format::DidX509::PREFIX))
    }

    /// Returns the bytes by which a store indexes this issuer's statements.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Key(key) => key.as_bytes(),
            Self::Named(name) => name.as_bytes(),
        }
    }
}

impl From<PublicKey> for Issuer {
    fn from(key: PublicKey) -> Self {
        Self::Key(key)
    }
}

impl PartialEq<PublicKey> for Issuer {
    fn eq(&self, other: &PublicKey) -> bool {
        self.key() == Some(other)
    }
}

impl FromStr for Issuer {
    type Err = KeyError;

    /// Parses a key in any supported format, or a name.
    fn from_str(text: &str) -> Result<Self, KeyError> {
        match text.parse() {
            Err(KeyError::NotPublic) => Self::from_claim(text),
            key => key.map(Self::Key),
        }
    }
}

impl fmt::Display for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => key.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

impl Serialize for Issuer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Issuer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(de::Error::custom)
    }
}
