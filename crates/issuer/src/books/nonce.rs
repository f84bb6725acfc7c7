//! The nonce of an order that does not choose one.
//!
//! Adapters and rails use it as their idempotency key. It is derived, so that an old copy of the
//! books gives the same nonce for the same purchase, and the rail rejects the second payment.

use cedulon_core::format::Hash;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::{Books, Namespace};

const NONCE_BYTES: usize = 16;

impl Books {
    /// Returns the nonce of the attempt under `idempotency_key` that follows the one with
    /// `previous_nonce`. That chain counts the previous attempts, so no two of them share a nonce.
    ///
    /// The secret is the journal's salt, which is in every copy of the books and in no export, and
    /// does not change with the issuer's key.
    pub(crate) fn derive_nonce(
        &self,
        namespace: Namespace<'_>,
        idempotency_key: &str,
        previous_nonce: Option<&str>,
    ) -> String {
        compute_nonce(
            &self.journal.salt(),
            namespace,
            idempotency_key,
            previous_nonce,
        )
    }
}

fn compute_nonce(
    secret: &[u8; 16],
    namespace: Namespace<'_>,
    idempotency_key: &str,
    previous_nonce: Option<&str>,
) -> String {
    let (kind, agent) = match namespace {
        Namespace::Nonce => ("nonce", ""),
        Namespace::AgentKey(agent) => ("agent", agent),
        Namespace::AdapterKey(agent) => ("adapter", agent),
    };
    // HMAC pads a short key with zeros to the block size.
    let mut key = [0; 64];
    key[..secret.len()].copy_from_slice(secret);
    let mut mac = Hmac::<Sha256>::new(&key.into());
    mac.update(b"cedulon-witness attempt nonce 1");
    // Each part is hashed to a fixed length, so that no input extends another.
    for part in [
        kind,
        agent,
        idempotency_key,
        previous_nonce.unwrap_or_default(),
    ] {
        mac.update(&Hash::of(part.as_bytes()).0);
    }
    const_hex::encode(&mac.finalize().into_bytes()[..NONCE_BYTES])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected value was computed with Python's `hmac` module.
    #[test]
    fn the_nonce_is_stable_between_releases() {
        let nonce = compute_nonce(&[1; 16], Namespace::AdapterKey("a"), "wire-1", None);
        assert_eq!(nonce, "be33abbe36164995363dd547f2e562f4");
    }
}
