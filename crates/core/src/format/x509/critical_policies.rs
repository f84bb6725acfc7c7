//! Path validation for certificates whose `certificatePolicies` extension is critical.
//!
//! did:x509 accepts any policy, but webpki rejects the extension if it is critical. So webpki gets a
//! copy with that flag cleared, and each signature is still verified over the original bytes.

use memchr::memmem;
use rustls_pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};
use x509_cert::{
    Certificate,
    der::{Encode, asn1::ObjectIdentifier},
};

const CERTIFICATE_POLICIES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.32");
/// The DER of that OID and of `critical: TRUE`, whose last byte is the flag.
const CRITICAL_HEADER: &[u8] = b"\x06\x03\x55\x1d\x20\x01\x01\xff";

/// Returns `encoded` with the flag cleared. The length and all other bytes are unchanged.
pub(super) fn clear_critical_flag<'a>(
    encoded: &CertificateDer<'a>,
    parsed: &Certificate,
) -> CertificateDer<'a> {
    let Some(offset) = find_flag_offset(encoded, parsed) else {
        return encoded.clone();
    };
    let mut copy = encoded.to_vec();
    copy[offset] = 0;
    copy.into()
}

fn find_flag_offset(encoded: &[u8], parsed: &Certificate) -> Option<usize> {
    let mut extensions = parsed.tbs_certificate().extensions()?.iter();
    let extension = extensions.find(|extension| extension.extn_id == CERTIFICATE_POLICIES)?;
    let is_canonical = parsed.to_der().is_ok_and(|der| der == encoded);
    // The extension's own header is one occurrence, so a sole occurrence is in no name or key.
    let mut offsets = memmem::find_iter(encoded, CRITICAL_HEADER);
    match (offsets.next(), offsets.next()) {
        (Some(offset), None) if extension.critical && is_canonical => {
            Some(offset + CRITICAL_HEADER.len() - 1)
        }
        _ => None,
    }
}

/// Verifies a signature over part of one of `copies` against the same part of its original.
#[derive(Debug)]
pub(super) struct OriginalBytesVerifier<'a> {
    pub(super) algorithm: &'static dyn SignatureVerificationAlgorithm,
    pub(super) copies: &'a [CertificateDer<'a>],
    pub(super) originals: &'a [CertificateDer<'a>],
}

impl SignatureVerificationAlgorithm for OriginalBytesVerifier<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let mut pairs = self.copies.iter().zip(self.originals);
        let original_message = pairs.find_map(|(copy, original)| {
            let offset = memmem::find(copy, message)?;
            original.get(offset..offset + message.len())
        });
        let message = original_message.ok_or(InvalidSignature)?;
        (self.algorithm).verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
