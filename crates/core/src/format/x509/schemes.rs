//! Certificate signature algorithms. webpki's implementations need C code, which the pure Rust core
//! excludes.

use std::sync::LazyLock;

use rustls_pki_types::{
    AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id,
};
use x509_cert::der::{
    self, Encode, Tag,
    asn1::{AnyRef, BitStringRef},
};

use crate::format::{
    AnyKey,
    any_key::{Scheme, Sha2},
};

#[derive(Debug)]
struct CertificateScheme {
    key: AlgorithmIdentifier,
    signature: AlgorithmIdentifier,
    scheme: Scheme,
}

static SCHEMES: LazyLock<Vec<CertificateScheme>> = LazyLock::new(|| {
    use alg_id::*;
    let mut schemes = vec![(ED25519, ED25519, Scheme::Ed25519)];
    for (hash, ecdsa, pkcs1, pss) in [
        (Sha2::Sha256, ECDSA_SHA256, RSA_PKCS1_SHA256, RSA_PSS_SHA256),
        (Sha2::Sha384, ECDSA_SHA384, RSA_PKCS1_SHA384, RSA_PSS_SHA384),
        (Sha2::Sha512, ECDSA_SHA512, RSA_PKCS1_SHA512, RSA_PSS_SHA512),
    ] {
        let curves = [ECDSA_P256, ECDSA_P384, ECDSA_P521];
        schemes.extend(curves.map(|curve| (curve, ecdsa, Scheme::EcdsaDer(hash))));
        schemes.push((RSA_ENCRYPTION, pkcs1, Scheme::RsaPkcs1(hash)));
        schemes.push((RSA_ENCRYPTION, pss, Scheme::RsaPss(hash)));
    }
    let to_scheme = |(key, signature, scheme)| CertificateScheme {
        key,
        signature,
        scheme,
    };
    schemes.into_iter().map(to_scheme).collect()
});

pub(super) fn supported_algorithms() -> Vec<&'static dyn SignatureVerificationAlgorithm> {
    SCHEMES.iter().map(|scheme| scheme as _).collect()
}

impl CertificateScheme {
    /// Builds a SubjectPublicKeyInfo from `bits`, because webpki passes only the key's bit string.
    fn encode_spki(&self, bits: &[u8]) -> der::Result<Vec<u8>> {
        let algorithm = AnyRef::new(Tag::Sequence, &self.key)?.to_der()?;
        let fields = [algorithm, BitStringRef::from_bytes(bits)?.to_der()?].concat();
        AnyRef::new(Tag::Sequence, &fields)?.to_der()
    }
}

impl SignatureVerificationAlgorithm for CertificateScheme {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let spki = self.encode_spki(public_key).map_err(|_| InvalidSignature)?;
        let key = AnyKey::from_spki(&spki).map_err(|_| InvalidSignature)?;
        let is_valid = key.verify_with_scheme(self.scheme, message, signature);
        is_valid.then_some(()).ok_or(InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.key
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.signature
    }
}
