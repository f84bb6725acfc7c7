//! Authentication of named issuers, whose key comes from certificates or the policy instead of a
//! `did:key`.

use super::{CoseMessage, Statement, StatementError, content_type};
use crate::format::{
    AnyKey, CertificateError, Signer,
    cbor::{DecodeMode, Value},
    cose::{Sign1, label},
    x509::{Chain, Validity},
};

/// The authentication state of a named issuer's statement, which is not part of its logged bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Credential {
    /// The encoded `x5chain` that a protected `x5t` names, if it came in the unprotected header.
    pub unprotected_chain: Option<Vec<u8>>,
    /// The key that verified the signature.
    signer: Option<AnyKey>,
    /// The certificates that bind that key to a `did:x509`.
    certificates: Vec<Validity>,
    conformance_error: Option<CertificateError>,
}

impl Statement {
    /// Verifies a named issuer's signature: under its certificates for a `did:x509`, and otherwise
    /// under one of `keys`.
    pub(crate) fn authenticate(&mut self, keys: &[AnyKey]) -> Result<(), StatementError> {
        let mut credential = self.credential.take().unwrap_or_default();
        let bytes = match &credential.unprotected_chain {
            Some(chain) => self.with_certificates(chain)?,
            None => self.bytes.clone(),
        };
        let message = CoseMessage::parse(&bytes)?;
        credential.signer = Some(if self.iss.is_x509() {
            let certified = message.resolve_certified_key()?;
            message.check_signature(&certified.key)?;
            credential.certificates = certified.chain.validities();
            credential.conformance_error = certified.conformance_error;
            certified.key
        } else {
            let signer = keys.iter().find(|key| message.check_signature(key).is_ok());
            signer.ok_or(StatementError::InvalidSignature)?.clone()
        });
        self.credential = Some(credential);
        Ok(())
    }

    /// Returns the key that verified a named issuer's signature.
    pub(crate) fn authenticated_key(&self) -> Option<&AnyKey> {
        self.credential.as_ref()?.signer.as_ref()
    }

    /// Checks every rule of did:x509, as a new registration requires and a replay does not.
    pub fn check_did_conformance(&self) -> Result<(), StatementError> {
        let credential = self.credential.as_ref();
        let error = credential.and_then(|credential| credential.conformance_error.clone());
        error.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Checks that the certificates that authenticated the statement are valid at `now_ms`.
    pub fn check_certificates_at(&self, now_ms: u64) -> Result<(), StatementError> {
        let mut certificates = self
            .credential
            .iter()
            .flat_map(|credential| &credential.certificates);
        Ok(certificates.try_for_each(|validity| validity.check(now_ms))?)
    }

    /// Checks RFC 9943's rules for the headers that identify the key. An authenticated `did:x509`
    /// satisfies them.
    pub(crate) fn check_key_headers(&self) -> Result<(), &'static str> {
        if !self.key_headers.has_certificates() {
            let message_text =
                "a statement needs a kid in its protected header, or else x5chain or x5t";
            return self.key_headers.kid.then_some(()).ok_or(message_text);
        }
        let parse_certified_key = || {
            let message = CoseMessage::parse(&self.bytes).ok()?;
            Chain::parse(&message.certificates().ok()??)
                .ok()?
                .signer_key()
                .ok()
        };
        let is_signing_key = |key: AnyKey| {
            self.authenticated_key() == Some(&key)
                || self.iss.key().is_some_and(|issuer_key| key == *issuer_key)
        };
        (self.iss.is_x509() || parse_certified_key().is_some_and(is_signing_key))
            .then_some(())
            .ok_or("x5chain must start with a certificate of the signing key, and only a did:x509 may protect an x5t alone")
    }

    /// Returns whether the certificates are in the preceding entry instead of the logged bytes.
    pub fn has_detached_certificates(&self) -> bool {
        self.iss.is_x509() && !self.key_headers.x5chain
    }

    /// Returns the entry, signed by `witness`, that preserves the certificates from the unprotected
    /// header.
    pub fn sign_certificates_entry(
        &self,
        witness: &dyn Signer,
    ) -> Result<Option<Self>, StatementError> {
        let chain = self
            .credential
            .as_ref()
            .and_then(|credential| credential.unprotected_chain.clone());
        let sign = |chain| {
            Self::sign(
                content_type::CERTIFICATES,
                &self.id.to_string(),
                chain,
                witness,
            )
        };
        chain.map(sign).transpose()
    }

    /// Returns the encoded statement with `chain`, the payload of a certificates entry, restored to
    /// the unprotected header.
    pub fn with_certificates(&self, chain: &[u8]) -> Result<Vec<u8>, StatementError> {
        let unprotected = Value::from_labelled([(label::X5CHAIN, Value::Opaque(chain))]);
        Ok(Sign1::parse(&self.bytes, DecodeMode::Lenient)?.encode_tagged(&unprotected))
    }
}
