//! Parsing, verification and signing of SCITT Signed Statements.

mod anchor;
mod credential;
mod envelope;
mod error;
mod header;
mod issuer;
mod key_event;
mod key_facts;
mod kind;
mod message;
mod prehash;
mod signing;

use std::ops::Range;

pub use self::{
    anchor::{EpochClaim, ReceiptAnchor},
    envelope::HashEnvelope,
    error::StatementError,
    issuer::Issuer,
    key_event::KeyEvent,
    key_facts::KeyFact,
    kind::{Kind, StatementType, content_type},
    message::CoseMessage,
};
use self::{
    credential::Credential,
    header::{Header, KeyHeaders},
};
pub(super) use self::{error::require, prehash::encode_signed_message};
use crate::format::{
    Hash, KeyError, PublicKey, SignatureCheck, Verifier, cbor,
    cbor::{DecodeMode, Fields, Value},
    cose,
    cose::{Algorithm, Sign1, label},
};

/// The default maximum statement size. The witness's own entries may be larger.
pub const MAX_STATEMENT_BYTES: usize = 65_536;
/// The largest statement size that a policy can allow.
pub(super) const MAX_ALLOWED_BYTES: usize = 1 << 20;
/// The largest `x5chain` in an unprotected header.
const MAX_CHAIN_BYTES: usize = 60 << 10;
/// A sentinel small-order point: no signature verifies under it, and it cannot be pinned.
const NO_KEY: PublicKey = PublicKey::Ed25519([0; 32]);

/// A well-formed SCITT Signed Statement in its logged encoding, with an empty unprotected header.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statement {
    bytes: Vec<u8>,
    id: Hash,
    iss: Issuer,
    algorithm: Algorithm,
    is_prehashed: bool,
    key_headers: KeyHeaders,
    credential: Option<Box<Credential>>,
    subject: String,
    kind: Kind,
    free_text: bool,
    protected: Range<usize>,
    payload: Range<usize>,
    signature_len: usize,
}

const SIGNATURE_BYTES: usize = 64;

impl Statement {
    /// Parses a statement whose issuer is a `did:key`, and verifies its signature.
    ///
    /// # Errors
    ///
    /// Fails if [`Self::parse`] fails, the issuer is not a `did:key`, or the signature is invalid.
    pub fn verify(bytes: &[u8]) -> Result<Self, StatementError> {
        let statement = Self::parse_with_did_key(bytes)?;
        statement
            .signature_check()
            .is_valid()
            .then_some(statement)
            .ok_or(StatementError::InvalidSignature)
    }

    /// Runs [`Self::verify`] on each of `encoded`, using `verifier` for speed.
    pub(crate) fn verify_all(
        encoded: impl IntoIterator<Item = impl AsRef<[u8]>>,
        verifier: &Verifier,
    ) -> Vec<Result<Self, StatementError>> {
        let mut statements: Vec<_> = encoded
            .into_iter()
            .map(|bytes| Self::parse_with_did_key(bytes.as_ref()))
            .collect();
        Self::check_signatures(&mut statements, verifier);
        statements
    }

    fn parse_with_did_key(bytes: &[u8]) -> Result<Self, StatementError> {
        let statement = Self::parse(bytes)?;
        statement.iss.key().ok_or(KeyError::NotPublic)?;
        Ok(statement)
    }

    /// Replaces each `did:key` statement that has an invalid signature with an error. Statements of
    /// named issuers are skipped: no policy admits them before `authenticate`.
    pub fn check_signatures<E: From<StatementError>>(
        statements: &mut [Result<Self, E>],
        verifier: &Verifier,
    ) {
        let has_key = |statement: &Self| statement.iss.key().is_some();
        let checks: Vec<_> = statements
            .iter()
            .flatten()
            .filter(|statement| has_key(statement))
            .map(Self::signature_check)
            .collect();
        let parsed = statements
            .iter_mut()
            .filter(|statement| statement.as_ref().is_ok_and(has_key));
        for (statement, _) in parsed
            .zip(verifier.verify_all(&checks))
            .filter(|(_, is_valid)| !is_valid)
        {
            *statement = Err(StatementError::InvalidSignature.into());
        }
    }

    /// Parses a statement without verifying its signature, and discards the unprotected header.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` is not a tagged COSE_Sign1 with an attached payload, or violates a rule of
    /// its kind.
    pub fn parse(bytes: &[u8]) -> Result<Self, StatementError> {
        let message = Sign1::parse(bytes, DecodeMode::Lenient)?;
        require(
            message.tagged,
            "a statement is a COSE_Sign1 with tag 18; a Cedulon object needs an anchor",
        )?;
        let payload = message.payload.ok_or(StatementError::PayloadMissing)?;
        let (protected, deterministic) =
            match cbor::decode(message.protected, DecodeMode::Deterministic) {
                Ok(protected) => (protected, true),
                Err(_) => (cbor::decode(message.protected, DecodeMode::Lenient)?, false),
            };
        let header = Header::parse(
            Fields::from_value(&protected, "the protected header")?,
            deterministic,
        )?;
        let signature_len = message.signature.len();
        if header.iss.key().is_some() && signature_len != SIGNATURE_BYTES {
            return Err(StatementError::InvalidSignature);
        }
        let (kind, free_text) = header.parse_kind(payload)?;

        let mut credential = None;
        if header.iss.is_x509()
            && !header.key_headers.x5chain
            && let Some(chain) = message
                .unprotected()?
                .get(label::X5CHAIN)
                .map(Value::encode)
        {
            require(
                chain.len() <= MAX_CHAIN_BYTES,
                "an unprotected x5chain has at most 60 KiB",
            )?;
            credential
                .get_or_insert_with(Box::<Credential>::default)
                .unprotected_chain = Some(chain);
        }

        let bytes = message.encode_tagged(&Value::Map(Vec::new()));
        // Both ranges are computed backwards from the end of the encoding.
        let payload_end = bytes.len() - signature_len - cbor::head_len(signature_len as u64);
        let protected_end = payload_end - payload.len() - cbor::head_len(payload.len() as u64) - 1;
        Ok(Self {
            id: Hash::of(&bytes),
            subject: header.subject.to_owned(),
            algorithm: header.algorithm,
            is_prehashed: header.is_prehashed,
            key_headers: header.key_headers,
            iss: header.iss,
            credential,
            signature_len,
            kind,
            free_text,
            protected: protected_end - message.protected.len()..protected_end,
            payload: payload_end - payload.len()..payload_end,
            bytes,
        })
    }

    /// Returns a deferred check that the issuer's `did:key` signed the statement.
    pub fn signature_check(&self) -> SignatureCheck {
        let protected = &self.bytes[self.protected.clone()];
        let message = match self.is_prehashed {
            true => prehash::encode_prehash_message(protected, self.payload()),
            false => cose::encode_sig_structure(protected, self.payload()),
        };
        SignatureCheck {
            key: *self.issuer(),
            message,
            signature: self.bytes[self.bytes.len() - self.signature_len..].to_vec(),
        }
    }

    /// Returns whether the signature covers the statement's SHA-256, as for a witness's long
    /// statements when its key [has a message limit](crate::format::Signer::has_message_limit).
    pub fn is_prehashed(&self) -> bool {
        self.is_prehashed
    }

    /// Returns the id of the duplicate that anyone can derive from an ECDSA statement by negating
    /// `s`.
    pub fn malleated_id(&self) -> Option<Hash> {
        let (signed, signature) = self.bytes.split_at(self.bytes.len() - self.signature_len);
        Some(Hash::of_parts(&[
            signed,
            &self.algorithm.malleate_signature(signature)?,
        ]))
    }

    /// Returns the logged encoding.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the entry id: the SHA-256 of [`Self::bytes`].
    pub fn id(&self) -> Hash {
        self.id
    }

    /// Returns the `iss` claim.
    pub fn iss(&self) -> &Issuer {
        &self.iss
    }

    /// Returns the key in `iss`. Every checkpoint, key event and witness entry has one. For a
    /// [named](Issuer::Named) issuer, returns a sentinel that equals no valid key.
    pub fn issuer(&self) -> &PublicKey {
        self.iss.key().unwrap_or(&NO_KEY)
    }

    /// Returns the `sub` claim, which for an anchor is the object's hash.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// Returns the statement's kind.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// Returns the payload.
    pub fn payload(&self) -> &[u8] {
        &self.bytes[self.payload.clone()]
    }

    /// Returns the epoch claim of a checkpoint anchor or a whole checkpoint.
    pub fn epoch_claim(&self) -> Option<&EpochClaim> {
        match &self.kind {
            Kind::CheckpointAnchor(claim) | Kind::WholeCheckpoint(claim) => Some(claim),
            _ => None,
        }
    }

    /// Returns the receipts root of a checkpoint anchor, if it has one.
    pub fn receipts_root(&self) -> Option<Hash> {
        let is_anchor = matches!(self.kind, Kind::CheckpointAnchor(_));
        is_anchor.then(|| anchor::parse_receipts_root(self.payload()))?
    }

    /// Returns whether the statement can contain data other than hashes, times and a media type.
    pub(crate) fn has_free_text(&self) -> bool {
        self.free_text
    }
}
