use std::{fmt, str::FromStr};

use alloy_primitives::FixedBytes;
#[cfg(feature = "os")]
use cedulon_core::format::SignError;
#[cfg(feature = "os")]
use cedulon_core::format::random_bytes;
use k256::ecdsa::{self, RecoveryId, SigningKey, VerifyingKey};
use zeroize::Zeroizing;

use super::{Address, EvmError, Word, derive_address, parse_prefixed, serde_as_text};

/// A recoverable secp256k1 signature in canonical form: low s, and v of 27 or 28.
///
/// Parsing also accepts a high s and a v of 0 or 1, which anyone can derive from that form.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signature {
    scalars: ecdsa::Signature,
    odd_y: bool,
}

impl Signature {
    /// Returns `[r, s]` and `v`, as a contract takes them.
    pub fn parts(&self) -> ([Word; 2], u8) {
        let (r, s) = self.scalars.split_bytes();
        (
            [r, s].map(|scalar| Word::from_slice(&scalar)),
            27 + u8::from(self.odd_y),
        )
    }

    /// Recovers the account that signed `digest`. Recovery succeeds for almost any signature, so
    /// the caller must compare the result with an expected account.
    pub fn recover(&self, digest: &Word) -> Option<Address> {
        let id = RecoveryId::new(self.odd_y, false);
        let key = VerifyingKey::recover_from_prehash(&digest.0, &self.scalars, id).ok()?;
        Some(derive_address(&key))
    }
}

impl FromStr for Signature {
    type Err = EvmError;

    fn from_str(text: &str) -> Result<Self, EvmError> {
        let [scalars @ .., v @ (0 | 1 | 27 | 28)] = parse_prefixed::<FixedBytes<65>>(text)
            .ok_or(EvmError::Signature)?
            .0
        else {
            return Err(EvmError::Signature);
        };
        let parsed = ecdsa::Signature::from_slice(&scalars).map_err(|_| EvmError::Signature)?;
        let scalars = parsed.normalize_s();
        let odd_y = matches!(v, 1 | 28) != (scalars != parsed);
        Ok(Self { scalars, odd_y })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scalars = const_hex::encode(self.scalars.to_bytes());
        write!(f, "0x{scalars}{:02x}", 27 + u8::from(self.odd_y))
    }
}

serde_as_text!(Signature);

/// An account's private key, which is zeroized on drop and never printed.
#[derive(Clone)]
pub struct WalletKey(pub(crate) SigningKey);

impl WalletKey {
    /// Returns a new key from the operating system's random number generator.
    ///
    /// # Errors
    ///
    /// Returns an error if the generator fails.
    #[cfg(feature = "os")]
    pub fn generate() -> Result<Self, SignError> {
        Self::from_bytes(&Zeroizing::new(random_bytes()?)).map_err(SignError::new)
    }

    /// Returns the key with the big-endian `scalar`.
    ///
    /// # Errors
    ///
    /// Returns [`EvmError::WalletKey`] if `scalar` is zero or not below the curve order.
    pub fn from_bytes(scalar: &[u8; 32]) -> Result<Self, EvmError> {
        SigningKey::from_slice(scalar)
            .map(Self)
            .map_err(|_| EvmError::WalletKey)
    }

    /// Parses 64 hex digits, as wallets export them, with optional `0x` and surrounding whitespace.
    ///
    /// # Errors
    ///
    /// Returns [`EvmError::WalletKey`] if `text` is not a valid private key.
    pub fn from_hex(text: &str) -> Result<Self, EvmError> {
        let scalar = const_hex::decode_to_array(text.trim()).map_err(|_| EvmError::WalletKey)?;
        Self::from_bytes(&Zeroizing::new(scalar))
    }

    /// Returns the big-endian scalar that [`from_bytes`](Self::from_bytes) accepts.
    pub fn to_bytes(&self) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(self.0.to_bytes().into())
    }

    /// Returns the encoding that [`from_hex`](Self::from_hex) parses.
    pub fn to_hex(&self) -> Zeroizing<String> {
        Zeroizing::new(const_hex::encode_prefixed(self.0.to_bytes()))
    }

    /// Returns the key's account address.
    pub fn address(&self) -> Address {
        derive_address(self.0.verifying_key())
    }

    /// Signs `digest` deterministically (RFC 6979).
    pub fn sign(&self, digest: &Word) -> Signature {
        let (scalars, id) = self.0.sign_prehash_recoverable(&digest.0);
        let odd_y = id.is_y_odd();
        Signature { scalars, odd_y }
    }
}

impl fmt::Debug for WalletKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WalletKey for {}", self.address())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evm::keccak;

    #[test]
    fn every_signature_encoding_parses_to_the_canonical_signature() {
        for seed in 1..=20 {
            let key = WalletKey::from_bytes(&[seed; 32]).unwrap();
            let digest = keccak([seed]);
            let signature = key.sign(&digest);
            assert_eq!(signature.recover(&digest), Some(key.address()));
            assert_ne!(signature.recover(&keccak(b"")), Some(key.address()));

            let (r, s) = signature.scalars.split_scalars();
            let high = ecdsa::Signature::from_scalars(r, -s).unwrap();
            let v = u8::from(signature.odd_y);
            for (scalars, v) in [(signature.scalars, v), (high, 28 - v), (high, 1 - v)] {
                let text = format!("0x{}{v:02x}", const_hex::encode_upper(scalars.to_bytes()));
                assert_eq!(text.parse(), Ok(signature));
            }
        }
    }

    #[test]
    fn private_key_one_derives_its_known_address() {
        let key = WalletKey::from_hex(&format!("{}\r\n", Word::with_last_byte(1))).unwrap();
        assert_eq!(
            format!("{key:?}"),
            "WalletKey for 0x7E5F4552091A69125d5DfCb7b8C2659029395Bdf"
        );
    }

    #[test]
    fn zero_private_key_is_rejected() {
        assert!(WalletKey::from_bytes(&[0; 32]).is_err());
    }
}
