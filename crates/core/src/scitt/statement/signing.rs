//! Signing each kind of statement.

use coset::iana::Algorithm as Iana;

use super::{
    EpochClaim, ReceiptAnchor, Statement, StatementError, content_type,
    key_event::{ACCEPTANCE, encode_acceptance_message},
    prehash::{
        MAX_DIRECT_MESSAGE_BYTES, PREHASH_ALGORITHM, PREHASH_CONTENT_TYPES, encode_prehash_message,
    },
};
use crate::{
    format::{
        Hash, Signer,
        cbor::Value,
        cose,
        cose::{Algorithm, Sign1, label},
    },
    objects::{Checkpoint, Signed},
    scitt::ReceiptTree,
};

impl EpochClaim {
    /// Returns the claim as a signed checkpoint anchor. Prefer
    /// [`Statement::sign_checkpoint_anchor`], which validates the checkpoint.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn sign(&self, signer: &dyn Signer) -> Result<Statement, StatementError> {
        self.sign_with_root(None, signer)
    }

    /// Returns the anchor of [`Self::sign`] with `receipts_root`. Prefer
    /// [`Statement::sign_checkpoint_anchor_with_receipts`], which validates the root.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn sign_with_root(
        &self,
        receipts_root: Option<Hash>,
        signer: &dyn Signer,
    ) -> Result<Statement, StatementError> {
        let (subject, payload) = (self.hash.to_string(), self.encode_payload(receipts_root));
        Statement::sign(content_type::CHECKPOINT_ANCHOR, &subject, payload, signer)
    }
}

impl ReceiptAnchor {
    /// Returns the anchor as a signed statement. `signer` need not be the receipt's issuer.
    ///
    /// # Errors
    ///
    /// Fails if signing fails or a claim is malformed.
    pub fn sign(&self, signer: &dyn Signer) -> Result<Statement, StatementError> {
        let subject = self.hash.to_string();
        Statement::sign(
            content_type::RECEIPT_ANCHOR,
            &subject,
            self.encode_payload(),
            signer,
        )
    }
}

impl Statement {
    /// Returns the signed anchor of the signer's own `checkpoint`.
    ///
    /// # Errors
    ///
    /// Fails if signing fails, or `checkpoint` is malformed or signed by another key. Another key's
    /// checkpoint would enter the signer's stream as the signer's claim.
    pub fn sign_checkpoint_anchor(
        checkpoint: &Signed<Checkpoint>,
        signer: &dyn Signer,
    ) -> Result<Self, StatementError> {
        checkpoint.verify(&signer.public_key())?;
        EpochClaim::from_checkpoint(checkpoint)?.sign(signer)
    }

    /// Returns a checkpoint anchor with the root of `receipts`, which supports a
    /// [`ReceiptProof`](crate::scitt::ReceiptProof) for each receipt.
    ///
    /// # Errors
    ///
    /// Fails as [`Self::sign_checkpoint_anchor`] does, or if `receipts` belongs to another
    /// checkpoint.
    pub fn sign_checkpoint_anchor_with_receipts(
        checkpoint: &Signed<Checkpoint>,
        receipts: &ReceiptTree,
        signer: &dyn Signer,
    ) -> Result<Self, StatementError> {
        checkpoint.verify(&signer.public_key())?;
        if !receipts.matches_checkpoint(checkpoint) {
            return Err(StatementError::Rule(
                "the receipts are another checkpoint's",
            ));
        }
        EpochClaim::from_checkpoint(checkpoint)?.sign_with_root(Some(receipts.root()), signer)
    }

    /// Returns a signed hash envelope of the SHA-256 `digest`.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn sign_hash_envelope(
        digest: Hash,
        media_type: Option<&str>,
        signer: &dyn Signer,
    ) -> Result<Self, StatementError> {
        let algorithm = (label::PAYLOAD_HASH_ALG, Value::from(Iana::SHA_256 as i64));
        let media_type =
            media_type.map(|media_type| (label::PREIMAGE_CONTENT_TYPE, media_type.into()));
        Self::sign_with_headers(
            [algorithm].into_iter().chain(media_type),
            &digest.to_string(),
            digest.0.to_vec(),
            signer,
        )
    }

    /// Returns the succession from `old` to `new`, signed by both.
    ///
    /// # Errors
    ///
    /// Fails if signing fails, or both signers have the same key.
    pub fn sign_succession(old: &dyn Signer, new: &dyn Signer) -> Result<Self, StatementError> {
        let signature = new.sign_verified(&encode_acceptance_message(
            &old.public_key(),
            &new.public_key(),
        ))?;
        let payload = Value::from_labelled([(ACCEPTANCE, signature[..].into())]).encode();
        Self::sign(
            content_type::SUCCESSION,
            &new.public_key().to_string(),
            payload,
            old,
        )
    }

    /// Returns the revocation of `key`, which can be signed in advance and stored in case the key
    /// is lost.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn sign_revocation(key: &dyn Signer) -> Result<Self, StatementError> {
        Self::sign(
            content_type::REVOCATION,
            &key.public_key().to_string(),
            Vec::new(),
            key,
        )
    }

    /// Returns `payload` as a signed statement. A witness's own content types are
    /// [prehashed](Self::is_prehashed) if they are too long for `signer`.
    ///
    /// # Errors
    ///
    /// Fails if signing fails, or `subject` or `payload` is invalid for `content_type`.
    pub fn sign(
        content_type: &str,
        subject: &str,
        payload: Vec<u8>,
        signer: &dyn Signer,
    ) -> Result<Self, StatementError> {
        let headers = || [(label::CONTENT_TYPE, content_type.into())];
        if signer.has_message_limit() && PREHASH_CONTENT_TYPES.contains(&content_type) {
            let encode_header =
                |algorithm| build_header(algorithm, headers(), subject, signer).encode();
            let direct_header = encode_header(Algorithm::Ed25519 as i64);
            if cose::encode_sig_structure(&direct_header, &payload).len() > MAX_DIRECT_MESSAGE_BYTES
            {
                return Self::sign_prehashed(&encode_header(PREHASH_ALGORITHM), &payload, signer);
            }
        }
        Self::sign_with_headers(headers(), subject, payload, signer)
    }

    fn sign_prehashed(
        protected: &[u8],
        payload: &[u8],
        signer: &dyn Signer,
    ) -> Result<Self, StatementError> {
        let signature = signer.sign_verified(&encode_prehash_message(protected, payload))?;
        let message = Sign1 {
            tagged: true,
            protected,
            unprotected: Value::Map(Vec::new()),
            payload: Some(payload),
            signature: &signature,
        };
        Self::parse(&message.encode_tagged(&message.unprotected))
    }

    fn sign_with_headers<'a>(
        headers: impl IntoIterator<Item = (i64, Value<'a>)>,
        subject: &'a str,
        payload: Vec<u8>,
        signer: &dyn Signer,
    ) -> Result<Self, StatementError> {
        let header = build_header(Algorithm::Ed25519 as i64, headers, subject, signer);
        Self::parse(&cose::sign_tagged(&header, payload, signer)?)
    }
}

/// Builds the protected header. `iat` is omitted, so that signing the same content again yields the
/// same entry.
fn build_header<'a>(
    algorithm: i64,
    headers: impl IntoIterator<Item = (i64, Value<'a>)>,
    subject: &'a str,
    signer: &dyn Signer,
) -> Value<'a> {
    let key = signer.public_key();
    let claims = Value::from_labelled([
        (label::ISS, key.to_string().into()),
        (label::SUB, subject.into()),
    ]);
    let common = [
        (label::ALG, algorithm.into()),
        (label::KID, key.kid().to_vec().into()),
        (label::CWT_CLAIMS, claims),
    ];
    Value::from_labelled(common.into_iter().chain(headers))
}
