//! Verifies an Ed25519 signature over a streamed message.

use std::io::{self, Write};

use cedulon_core::format::PublicKey;
use ed25519_dalek::{Signature, StreamVerifier, VerifyingKey};

/// Receives the message through [`Write`], and gives the same result as [`PublicKey::verifies`].
pub(super) struct SignatureStream(StreamVerifier);

impl SignatureStream {
    /// Returns `None` if no message can verify, or `key` is not Ed25519.
    pub(super) fn new(key: &PublicKey, signature: &[u8]) -> Option<Self> {
        let PublicKey::Ed25519(point) = key else {
            return None;
        };
        let signature = Signature::from_slice(signature).ok()?;
        // `verify_strict` adds this to the equation: neither the key nor R has small order.
        let decode_strong_point = |point| {
            VerifyingKey::from_bytes(point)
                .ok()
                .filter(|decoded| !decoded.is_weak())
        };
        decode_strong_point(signature.r_bytes())?;
        decode_strong_point(point)?
            .verify_stream(&signature)
            .ok()
            .map(Self)
    }

    pub(super) fn verify(self) -> bool {
        self.0.finalize_and_verify().is_ok()
    }
}

impl Write for SignatureStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::{EdwardsPoint, Scalar, constants::EIGHT_TORSION};
    use sha2::{Digest, Sha512};

    use super::*;

    #[test]
    fn result_matches_verify_strict_for_all_torsion_components() {
        let point = |scalar: Scalar, torsion: EdwardsPoint| {
            (EdwardsPoint::mul_base(&scalar) + torsion).compress().0
        };
        // A scalar of zero gives a point of small order.
        let parts =
            [0_u8, 7].map(|scalar| EIGHT_TORSION.map(|torsion| (Scalar::from(scalar), torsion)));
        let mut accepted_count = 0;
        for &(secret, key_torsion) in parts.as_flattened() {
            for &(nonce, r_torsion) in parts.as_flattened() {
                let (key, r) = (point(secret, key_torsion), point(nonce, r_torsion));
                let digest = Sha512::digest([&r[..], &key, b"message"].concat());
                let s = nonce + Scalar::from_bytes_mod_order_wide(&digest.into()) * secret;
                let (key, signature) = (PublicKey::Ed25519(key), [r, s.to_bytes()].concat());
                let is_valid = SignatureStream::new(&key, &signature).is_some_and(|mut stream| {
                    write!(stream, "mes").and(write!(stream, "sage")).unwrap();
                    stream.verify()
                });
                assert_eq!(is_valid, key.is_valid_signature(b"message", &signature));
                accepted_count += usize::from(is_valid);
            }
        }
        assert!(accepted_count > 0);
    }
}
