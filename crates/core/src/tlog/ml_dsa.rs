//! ML-DSA-44 cosigning (c2sp.org/tlog-cosignature).

use ml_dsa::{
    MlDsa44, SigningKey,
    pkcs8::{DecodePrivateKey, EncodePrivateKey},
};
use zeroize::Zeroizing;

use super::{
    NoteError, NoteKey, SignedHead,
    note::{KeyMaterial, SignatureLine},
};

const PEM_LABEL: &str = "PRIVATE KEY";

/// A cosigner's ML-DSA-44 private key, with its name.
pub struct MlDsaCosigner {
    secret: Box<SigningKey<MlDsa44>>,
    key: NoteKey,
}

impl MlDsaCosigner {
    /// Creates the cosigner `name` from the FIPS 204 `seed`.
    pub fn from_seed(name: &str, seed: [u8; 32]) -> Self {
        Self::from_signing_key(name, SigningKey::from_seed(&seed.into()))
    }

    /// Returns the cosigner `name` with the key in `text`.
    ///
    /// # Errors
    ///
    /// Fails unless `text` is an ML-DSA-44 seed in PKCS#8 PEM.
    pub fn from_pem(name: &str, text: &str) -> Result<Self, NoteError> {
        let block = pem::parse(text)
            .ok()
            .filter(|block| block.tag() == PEM_LABEL);
        let der = Zeroizing::new(block.map(pem::Pem::into_contents).unwrap_or_default());
        let secret = SigningKey::from_pkcs8_der(&der);
        let secret = secret.map_err(|_| NoteError("not an ML-DSA-44 seed in PKCS#8 PEM"))?;
        Ok(Self::from_signing_key(name, secret))
    }

    /// Returns the private key as PKCS#8 PEM.
    pub fn to_pem(&self) -> Zeroizing<String> {
        let der = self.secret.to_pkcs8_der().ok();
        let pem = der.and_then(|der| der.to_pem(PEM_LABEL, Default::default()).ok());
        pem.unwrap_or_default()
    }

    /// Returns the verifier key.
    pub fn key(&self) -> &NoteKey {
        &self.key
    }

    /// Returns the signature line for `head` at the POSIX `time` in seconds, or `None` if the name
    /// or origin exceeds the format's limit of 255 bytes.
    pub fn cosign(&self, head: &SignedHead, time: u64) -> Option<String> {
        let message = head.subtree_message(self.key.name(), time)?;
        let signature = self.secret.expanded_key().sign_deterministic(&message, &[]);
        let timestamped = [&time.to_be_bytes()[..], &signature.ok()?.encode()].concat();
        Some(SignatureLine::new(&self.key, timestamped).to_string())
    }

    fn from_signing_key(name: &str, secret: SigningKey<MlDsa44>) -> Self {
        let public = secret.expanded_key().verifying_key().encode();
        Self {
            secret: secret.into(),
            key: NoteKey::from_material(name, KeyMaterial::MlDsa44(public.to_vec())),
        }
    }
}
