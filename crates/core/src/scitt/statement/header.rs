//! The protected header, which determines a statement's kind and validation rules.

use super::{
    EpochClaim, HashEnvelope, Issuer, KeyEvent, Kind, ReceiptAnchor, StatementError, content_type,
    message::SUPPORTED_CRITICAL_HEADERS, prehash::is_prehash_header, require,
};
use crate::{
    format::{
        Hash, PublicKey,
        cbor::{Fields, Value},
        cose,
        cose::{Algorithm, label},
    },
    objects::{Checkpoint, Signed},
};

const MAX_PLAIN_KID_BYTES: usize = 64;
const CEDULON_HEADER: [i64; 4] = [
    label::ALG,
    label::CONTENT_TYPE,
    label::KID,
    label::CWT_CLAIMS,
];
const ENVELOPE_HEADER: [i64; 5] = [
    label::ALG,
    label::KID,
    label::CWT_CLAIMS,
    label::PAYLOAD_HASH_ALG,
    label::PREIMAGE_CONTENT_TYPE,
];

/// Which key-identifying headers are present in the protected header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct KeyHeaders {
    pub kid: bool,
    pub x5chain: bool,
    x5t: bool,
}

impl KeyHeaders {
    pub(super) fn has_certificates(self) -> bool {
        self.x5chain || self.x5t
    }
}

pub(super) struct Header<'v, 'a> {
    fields: Fields<'v, 'a>,
    deterministic: bool,
    pub algorithm: Algorithm,
    pub is_prehashed: bool,
    pub iss: Issuer,
    pub key_headers: KeyHeaders,
    pub subject: &'v str,
    kid: Option<&'v [u8]>,
    /// Whether the CWT claims are only `iss`, `sub` and a numeric `iat`.
    plain_claims: bool,
}

impl<'v, 'a> Header<'v, 'a> {
    pub(super) fn parse(
        fields: Fields<'v, 'a>,
        deterministic: bool,
    ) -> Result<Self, StatementError> {
        let is_prehashed = is_prehash_header(fields);
        let algorithm = match is_prehashed {
            true => Algorithm::Ed25519,
            false => Algorithm::from_header(fields).ok_or(StatementError::Algorithm)?,
        };
        let claims = fields.get_map(label::CWT_CLAIMS, "protected header 15, the CWT claims,")?;
        let iss = Issuer::from_claim(claims.get_text(label::ISS, "iss")?)?;
        if iss
            .key()
            .map_or(is_prehashed, |key| !algorithm.matches_key(key))
        {
            return Err(StatementError::Algorithm);
        }
        // An older monitor supports no certificate header, and a did:key needs none.
        let supported_labels: &[&[i64]] = match iss.key() {
            Some(_) => &[
                &CEDULON_HEADER,
                &ENVELOPE_HEADER,
                &[label::PAYLOAD_LOCATION],
            ],
            None => &[&SUPPORTED_CRITICAL_HEADERS],
        };
        require(
            cose::supports_critical_headers(fields, supported_labels),
            "crit names a header that is not understood",
        )?;
        Ok(Self {
            fields,
            deterministic,
            algorithm,
            is_prehashed,
            iss,
            key_headers: KeyHeaders {
                kid: fields.get(label::KID).is_some(),
                x5chain: fields.get(label::X5CHAIN).is_some(),
                x5t: fields.get(label::X5T).is_some(),
            },
            subject: claims.get_text(label::SUB, "sub")?,
            kid: fields.get_optional(label::KID, "kid", "a byte string", Value::as_bytes)?,
            plain_claims: claims.has_only_labels(&[label::ISS, label::SUB, label::IAT])
                && claims
                    .get(label::IAT)
                    .is_none_or(|iat| iat.as_uint().is_some()),
        })
    }

    /// Returns the statement's kind, and whether it has free text.
    pub(super) fn parse_kind(&self, payload: &[u8]) -> Result<(Kind, bool), StatementError> {
        if self.fields.get(label::PAYLOAD_HASH_ALG).is_some() {
            let envelope = HashEnvelope::parse(self.fields, payload)?;
            let is_plain = self.plain_claims
                && self.iss.key().is_some()
                && self.fields.has_only_labels(&ENVELOPE_HEADER)
                && self.kid.is_none_or(|kid| kid.len() <= MAX_PLAIN_KID_BYTES)
                && envelope.is_plain(self.subject);
            return Ok((Kind::HashEnvelope(envelope), !is_plain));
        }
        if self.iss.key().is_none() && self.fields.get(label::CONTENT_TYPE).is_none() {
            return Ok((Kind::Other(String::new()), true));
        }
        let content_type = self.fields.get_required(
            label::CONTENT_TYPE,
            "the content type",
            "text or a number",
            cose::parse_media_type,
        )?;
        Ok(match content_type.as_ref() {
            content_type::CHECKPOINT_ANCHOR => (
                Kind::CheckpointAnchor(EpochClaim::from_payload(
                    self.parse_cedulon_subject()?,
                    payload,
                )?),
                false,
            ),
            content_type::RECEIPT_ANCHOR => (
                Kind::ReceiptAnchor(Box::new(ReceiptAnchor::from_payload(
                    self.parse_cedulon_subject()?,
                    payload,
                )?)),
                false,
            ),
            content_type::WHOLE_CHECKPOINT => {
                let checkpoint = Signed::<Checkpoint>::decode(payload)?;
                require(
                    checkpoint.hash() == self.parse_cedulon_subject()?,
                    "sub must be the checkpoint's hash",
                )?;
                checkpoint.verify(self.require_key()?)?;
                (
                    Kind::WholeCheckpoint(EpochClaim::from_checkpoint(&checkpoint)?),
                    true,
                )
            }
            content_type::SUCCESSION => (
                self.parse_key_event(KeyEvent::parse_succession, payload)?,
                false,
            ),
            content_type::REVOCATION => (
                self.parse_key_event(KeyEvent::parse_revocation, payload)?,
                false,
            ),
            content_type::POLICY => self.require_key().map(|_| (Kind::Policy, true))?,
            content_type::EVIDENCE => self.require_key().map(|_| (Kind::Evidence, true))?,
            content_type::HISTORY => self.require_key().map(|_| (Kind::History, true))?,
            _ => (Kind::Other(content_type.into_owned()), true),
        })
    }

    fn parse_key_event(
        &self,
        parse_event: fn(&PublicKey, &str, &[u8]) -> Result<KeyEvent, StatementError>,
        payload: &[u8],
    ) -> Result<Kind, StatementError> {
        self.require_cedulon_header()?;
        parse_event(self.require_key()?, self.subject, payload).map(Kind::KeyEvent)
    }

    fn require_key(&self) -> Result<&PublicKey, StatementError> {
        (self.iss.key()).ok_or(StatementError::Rule(
            "this content type needs a did:key as iss",
        ))
    }

    fn require_cedulon_header(&self) -> Result<(), StatementError> {
        let key = self.require_key()?;
        require(
            self.algorithm == Algorithm::Ed25519,
            "this content type needs alg -19",
        )?;
        require(
            self.deterministic,
            "this content type needs a protected header in deterministic CBOR",
        )?;
        require(
            self.kid == Some(&key.kid()),
            "this content type needs the Cedulon kid of iss",
        )?;
        require(
            self.plain_claims && self.fields.has_only_labels(&CEDULON_HEADER),
            "this content type allows only headers 1, 3, 4 and 15, with iss, sub and iat",
        )?;
        Ok(())
    }

    /// Validates the header of a Cedulon kind, and returns `sub` as the object's hash.
    fn parse_cedulon_subject(&self) -> Result<Hash, StatementError> {
        self.require_cedulon_header()?;
        self.subject.parse().map_err(|_| {
            StatementError::Rule("sub must be the object's hash, as 64 lowercase hex digits")
        })
    }
}
