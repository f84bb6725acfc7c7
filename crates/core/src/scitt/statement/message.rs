//! The headers and signature of any COSE_Sign1, including those that a witness would reject.

use std::borrow::Cow;

use serde_json::json;

use super::{HashEnvelope, StatementError, require};
use crate::format::{
    AnyKey, CertificateError, DidX509, Sha2, cbor,
    cbor::{CborError, DecodeMode, Fields, Value},
    cose,
    cose::{Algorithm, Sign1, label},
    x509::Chain,
};

/// The headers that `crit` may name.
pub(super) const SUPPORTED_CRITICAL_HEADERS: [i64; 9] = [
    label::ALG,
    label::CONTENT_TYPE,
    label::KID,
    label::CWT_CLAIMS,
    label::X5CHAIN,
    label::X5T,
    label::PAYLOAD_HASH_ALG,
    label::PREIMAGE_CONTENT_TYPE,
    label::PAYLOAD_LOCATION,
];

/// The key of a `did:x509` issuer, with its certificates.
pub(crate) struct CertifiedKey<'a> {
    pub key: AnyKey,
    pub chain: Chain<'a>,
    /// The error that prevents a new registration. An already logged statement stays valid.
    pub conformance_error: Option<CertificateError>,
}

/// An unverified COSE_Sign1 with its protected header decoded.
#[derive(Debug, Clone)]
pub struct CoseMessage<'a> {
    message: Sign1<'a>,
    protected: Value<'a>,
}

impl<'a> CoseMessage<'a> {
    /// Parses `bytes` as one message, with or without tag 18.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` is not a COSE_Sign1, or its protected header is not a map.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, CborError> {
        Self::from_sign1(Sign1::parse(bytes, DecodeMode::Lenient)?)
    }

    pub(crate) fn from_sign1(message: Sign1<'a>) -> Result<Self, CborError> {
        let protected = match message.protected {
            [] => Value::Map(Vec::new()),
            encoded => cbor::decode(encoded, DecodeMode::Lenient)?,
        };
        Fields::from_value(&protected, "the protected header")?;
        Ok(Self { message, protected })
    }

    /// Returns the `iss` claim.
    pub fn issuer(&self) -> Option<&str> {
        self.claim(label::ISS)?.as_text()
    }

    /// Returns the `sub` claim.
    pub fn subject(&self) -> Option<&str> {
        self.claim(label::SUB)?.as_text()
    }

    /// Returns the tree type (header 395) of a receipt.
    pub fn tree_type(&self) -> Option<i64> {
        self.header(label::VDS)?.as_int()
    }

    /// Returns the headers as JSON, for reports. Absent values are omitted.
    pub fn claims(&self) -> serde_json::Value {
        let code = self.header(label::ALG).and_then(Value::as_int);
        let algorithm = code.map(|code| {
            Algorithm::from_code(code)
                .map_or_else(|| code.to_string(), |algorithm| algorithm.name().into())
        });
        let (envelope, chain) = (self.envelope(), self.certificates().ok().flatten());
        let chain = chain.and_then(|chain| Chain::parse(&chain).ok());
        let mut claims = json!({
            "algorithm": algorithm,
            "contentType": self.header(label::CONTENT_TYPE).and_then(cose::parse_media_type),
            "kid": self.header(label::KID).and_then(Value::as_bytes).map(const_hex::encode),
            "digest": envelope.as_ref().map(|envelope| const_hex::encode(&envelope.digest)),
            "mediaType": envelope.and_then(|envelope| envelope.media_type),
            "payloadBytes": self.message.payload.map(<[u8]>::len),
            "certificates": chain.map(|chain| {
                let numbered = (1..).zip(chain.validities());
                serde_json::Map::from_iter(numbered.map(|(number, validity): (u8, _)| (number.to_string(), json!(validity))))
            }),
        });
        if let Some(members) = claims.as_object_mut() {
            members.retain(|_, value| !value.is_null());
        }
        claims
    }

    /// Returns the hash envelope, if the message is a well-formed one.
    pub fn envelope(&self) -> Option<HashEnvelope> {
        let header = Fields::from_value(&self.protected, "").ok()?;
        HashEnvelope::parse(header, self.message.payload?).ok()
    }

    /// Resolves the did:x509 issuer's key from the certificates, without checking the current time.
    pub(crate) fn resolve_certified_key(&self) -> Result<CertifiedKey<'_>, StatementError> {
        let did = self.issuer().unwrap_or_default();
        did.parse::<DidX509>()?;
        let certificates = self.certificates()?.ok_or(StatementError::Rule(
            "a did:x509 needs its certificates: a protected x5chain, or a protected x5t with an x5chain",
        ))?;
        let chain = Chain::parse(&certificates)?;
        let (key, conformance_error) = match DidX509::resolve_chain(did, &chain) {
            Ok(key) => (key, None),
            Err(error) => match DidX509::resolve_leniently(did, &chain) {
                Ok(key) => (key, Some(error)),
                Err(_) => return Err(error.into()),
            },
        };
        chain.check_signer_usage()?;
        Ok(CertifiedKey {
            key,
            chain,
            conformance_error,
        })
    }

    /// Checks that `key` signed the message.
    pub(crate) fn check_signature(&self, key: &AnyKey) -> Result<(), StatementError> {
        let header = Fields::from_value(&self.protected, "the protected header")?;
        require(
            cose::supports_critical_headers(header, &[&SUPPORTED_CRITICAL_HEADERS]),
            "crit names a header that is not understood",
        )?;
        let algorithm = Algorithm::from_header(header).ok_or(StatementError::Algorithm)?;
        let payload = self.message.payload.ok_or(StatementError::PayloadMissing)?;
        let signed_bytes = cose::encode_sig_structure(self.message.protected, payload);
        let is_valid = key.verify_cose_signature(algorithm, &signed_bytes, self.message.signature);
        is_valid
            .then_some(())
            .ok_or(StatementError::InvalidSignature)
    }

    /// Returns the chain that the signature binds (RFC 9360): a protected `x5chain`, or an
    /// unprotected one whose first certificate matches a protected `x5t`.
    pub(crate) fn certificates(&self) -> Result<Option<Vec<&[u8]>>, StatementError> {
        let thumbprint = self.header(label::X5T);
        let unprotected = self.message.unprotected()?.get(label::X5CHAIN);
        let Some(chain) =
            (self.header(label::X5CHAIN)).or(unprotected.filter(|_| thumbprint.is_some()))
        else {
            return Ok(None);
        };
        let chain = parse_x5chain(chain)?;
        let matches_first_certificate = |thumbprint: &Value<'_>| match thumbprint.as_array() {
            Some([hash, digest]) => (hash.as_int().and_then(Sha2::from_code))
                .is_some_and(|hash| digest.as_bytes() == Some(&hash.digest(chain[0]))),
            _ => false,
        };
        require(
            thumbprint.is_none_or(matches_first_certificate),
            "x5t must be the SHA-256, SHA-384 or SHA-512 of the first certificate in x5chain",
        )?;
        Ok(Some(chain))
    }

    fn header(&self, label: i64) -> Option<&Value<'a>> {
        Fields::from_value(&self.protected, "").ok()?.get(label)
    }

    fn claim(&self, label: i64) -> Option<&Value<'a>> {
        Fields::from_value(self.header(label::CWT_CLAIMS)?, "")
            .ok()?
            .get(label)
    }
}

/// Parses an `x5chain` into at least one certificate.
fn parse_x5chain<'v>(chain: &'v Value<'_>) -> Result<Vec<&'v [u8]>, StatementError> {
    let certificates = match chain {
        Value::Bytes(Cow::Borrowed(certificate)) => Some(vec![*certificate]),
        Value::Array(items) if items.is_empty() => return Err(CertificateError::Length.into()),
        Value::Array(items) => items.iter().map(Value::as_bytes).collect(),
        _ => None,
    };
    certificates.ok_or(StatementError::Rule(
        "x5chain must be a certificate, or an array of them",
    ))
}
