use std::{error::Error, fmt, sync::Arc};

use ed25519_dalek::{
    Signer as _, SigningKey,
    pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes, spki::der::pem::LineEnding},
};
use zeroize::Zeroizing;

use super::{KeyError, PublicKey, key::decode_pem_or_base64};

/// An Ed25519 signer: a [`SecretKey`], a PKCS#11 token, or a custom wrapper of a key management
/// service.
pub trait Signer: Send + Sync {
    /// Returns the public key that verifies the signatures.
    fn public_key(&self) -> PublicKey;

    /// Returns the RFC 8032 signature of `message`, without prehashing.
    ///
    /// # Errors
    ///
    /// Fails if the signing backend fails.
    fn sign(&self, message: &[u8]) -> Result<[u8; 64], SignError>;

    /// Returns the signature from [`Self::sign`] after verifying it. The library signs only through
    /// this method, because an invalid signature in a log or a receipt chain is permanent.
    ///
    /// # Errors
    ///
    /// Fails if signing fails or the signature is invalid.
    fn sign_verified(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        let signature = self.sign(message)?;
        match self.public_key().is_valid_signature(message, &signature) {
            true => Ok(signature),
            false => Err(SignError::new(
                "the signer returned a signature that does not verify",
            )),
        }
    }

    /// Returns whether the key may reject a long message, as tokens and key services do. A witness
    /// then signs its long statements through their SHA-256.
    fn has_message_limit(&self) -> bool {
        false
    }

    /// Checks that the key can sign a message of `byte_count` bytes.
    ///
    /// # Errors
    ///
    /// Fails if the signer rejects a test message of that length.
    fn check_message_length(&self, byte_count: usize) -> Result<(), SignError> {
        match self.has_message_limit() {
            // No format accepts a signature over zeros.
            true => self.sign_verified(&vec![0; byte_count]).map(drop),
            false => Ok(()),
        }
    }
}

impl<S: Signer + ?Sized> Signer for Arc<S> {
    fn public_key(&self) -> PublicKey {
        (**self).public_key()
    }

    fn sign(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        (**self).sign(message)
    }

    fn sign_verified(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        (**self).sign_verified(message)
    }

    fn has_message_limit(&self) -> bool {
        (**self).has_message_limit()
    }

    fn check_message_length(&self, byte_count: usize) -> Result<(), SignError> {
        (**self).check_message_length(byte_count)
    }
}

/// A [`Signer`] or the source of randomness failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot sign: {0}")]
pub struct SignError(Box<dyn Error + Send + Sync>);

impl SignError {
    /// Wraps `cause`, which must not contain a secret.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}

/// An in-memory Ed25519 private key, zeroized on drop.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

impl SecretKey {
    /// Returns a new key from the operating system's random number generator.
    ///
    /// # Errors
    ///
    /// Fails if the generator is unavailable.
    #[cfg(feature = "os")]
    pub fn generate() -> Result<Self, SignError> {
        random_bytes().map(Self::from_seed)
    }

    /// Creates the key from the RFC 8032 secret `seed`.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&seed))
    }

    /// Parses a PKCS#8 PEM private key.
    ///
    /// # Errors
    ///
    /// Returns [`KeyError::NotPrivate`] unless `text` is an unencrypted Ed25519 key.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        let der =
            Zeroizing::new(decode_pem_or_base64(text, "PRIVATE KEY").ok_or(KeyError::NotPrivate)?);
        SigningKey::from_pkcs8_der(&der)
            .map(Self)
            .map_err(|_| KeyError::NotPrivate)
    }

    /// Returns PKCS#8 PEM in OpenSSL's format: version 1, without the public key.
    pub fn to_pem(&self) -> Zeroizing<String> {
        let pair = KeypairBytes {
            secret_key: self.0.to_bytes(),
            public_key: None,
        };
        pair.to_pkcs8_pem(LineEnding::LF).unwrap_or_default()
    }
}

impl Signer for SecretKey {
    fn public_key(&self) -> PublicKey {
        PublicKey::Ed25519(self.0.verifying_key().to_bytes())
    }

    fn sign(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        Ok(self.0.sign(message).to_bytes())
    }

    /// Skips verification, which costs more than signing and detects nothing for an in-process key.
    fn sign_verified(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        Signer::sign(self, message)
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey for {}", self.public_key())
    }
}

/// Returns `N` cryptographically secure random bytes, for keys, salts and nonces.
///
/// # Errors
///
/// Fails if the operating system's random number generator is unavailable.
#[cfg(feature = "os")]
pub fn random_bytes<const N: usize>() -> Result<[u8; N], SignError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(SignError::new)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{cbor::Value, cose};

    struct WrongMessageSigner(SecretKey);

    impl Signer for WrongMessageSigner {
        fn public_key(&self) -> PublicKey {
            self.0.public_key()
        }

        fn sign(&self, _: &[u8]) -> Result<[u8; 64], SignError> {
            self.0.sign(b"another message")
        }
    }

    #[test]
    fn invalid_signature_from_an_external_signer_is_rejected() {
        let signer: Arc<dyn Signer> = Arc::new(WrongMessageSigner(SecretKey::from_seed([1; 32])));
        let error = cose::sign(&Value::Null, Vec::new(), &signer).unwrap_err();
        assert!(error.to_string().contains("does not verify"));
    }
}
