//! Proofs that remain valid once Ed25519 is broken: they depend only on hashes and ML-DSA-44
//! cosignatures.

use cedulon_core::{
    format::AnyKey,
    scitt::{AttestedTree, Inclusion, ReceiptProof, TransparentStatement},
    tlog::{EntryProof, TrustPolicy},
};

use super::{Refutation, Verified, VerifyError, verify_signed_statement};

/// The trust anchors of a verifier once Ed25519 signatures can be forged.
#[derive(Debug, Clone, Copy)]
pub struct PostQuantumVerifier<'a> {
    /// The log's origin, which identifies the log now that its key cannot.
    pub origin: &'a str,
    /// The cosigners. Only their ML-DSA-44 keys count.
    pub policy: &'a TrustPolicy,
    /// The last time at which Ed25519 signatures are assumed unforgeable.
    pub ed25519_secure_until_ms: u64,
}

impl PostQuantumVerifier<'_> {
    /// Verifies with `cosigned` that the log contained the statement in `proof` while Ed25519 was
    /// secure, and returns what the proof establishes. The issuer's signature, under `issuer` if
    /// that is pinned, then predates any forgery. No receipt or signature of the witness is used.
    ///
    /// # Errors
    ///
    /// Returns [`VerifyError::Refuted`] if the proof is invalid or was cosigned too late, and
    /// another [`VerifyError`] if `issuer` is required.
    pub fn verify(
        &self,
        proof: &[u8],
        cosigned: &EntryProof,
        issuer: Option<&AnyKey>,
    ) -> Result<Verified, VerifyError> {
        if !ReceiptProof::has_format_prefix(proof) {
            return self.verify_statement(proof, cosigned, issuer);
        }
        let proof = ReceiptProof::parse(proof).map_err(Refutation::ReceiptProof)?;
        let issuer = issuer.ok_or(VerifyError::BooksKeyNeeded)?;
        (self.verify_statement(&proof.anchor, cosigned, Some(issuer))?).with_receipt(&proof)
    }

    fn verify_statement(
        &self,
        proof: &[u8],
        cosigned: &EntryProof,
        issuer: Option<&AnyKey>,
    ) -> Result<Verified, VerifyError> {
        let transparent = TransparentStatement::parse(proof).map_err(Refutation::NotAProof)?;
        let head = &cosigned.head;
        if head.origin() != self.origin {
            return Err(Refutation::OtherOrigin(head.origin().into()).into());
        }
        if !cosigned.includes(&transparent.id()) {
            return Err(Refutation::NotInCosignedTree.into());
        }
        let quorum = self.policy.check_ml_dsa(head).map_err(Refutation::Quorum)?;
        let time_ms = quorum.last().map_or(u64::MAX, |last| last.time_ms);
        if time_ms > self.ed25519_secure_until_ms {
            return Err(Refutation::CosignedTooLate(time_ms).into());
        }
        let tree = AttestedTree {
            origin: Some(self.origin.into()),
            tree_size: head.size(),
            root: head.root(),
            time_ms: Some(time_ms),
            is_witness: false,
        };
        Ok(Verified {
            inclusion: Some(Inclusion {
                index: cosigned.index,
                tree,
            }),
            cosigned: Some(quorum),
            post_quantum: true,
            ..verify_signed_statement(&transparent, issuer)?
        })
    }
}
