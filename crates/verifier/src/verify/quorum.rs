//! Checks that an entry is in a tree that a quorum of cosigners has signed.

use cedulon_core::{
    format::{AnyKey, Hash, PublicKey},
    scitt::Inclusion,
    tlog::{EntryProof, TrustPolicy},
};

use super::{Refutation, Verified, VerifyError};

impl Verified {
    /// Checks that `proof` includes the entry in a tree head that the quorum of `policy` cosigned,
    /// and returns `self` with the cosigners.
    ///
    /// # Errors
    ///
    /// Returns [`VerifyError::Refuted`] if the inclusion or the quorum fails, and
    /// [`VerifyError::NotApplicable`] if the proof has no entry in a witness's log.
    pub fn check_quorum(
        self,
        proof: &EntryProof,
        policy: &TrustPolicy,
    ) -> Result<Self, VerifyError> {
        let (id, inclusion, witness) = self.require_entry()?;
        let is_same_position = proof.index == inclusion.index
            && inclusion.tree.origin.as_deref() == Some(proof.head.origin());
        if !is_same_position || !proof.includes(id) {
            return Err(Refutation::NotInCosignedTree.into());
        }
        // The log is append-only, so a cosignature of any age is sufficient.
        let cosigned = policy.check_for_witness(witness, &proof.head, 0);
        Ok(Self {
            cosigned: Some(cosigned.map_err(Refutation::Quorum)?),
            ..self
        })
    }

    /// Returns the proof for [`Self::check_quorum`] from the witness at `url`.
    ///
    /// # Errors
    ///
    /// Returns [`VerifyError::Witness`] if the request fails, and [`VerifyError::NotApplicable`] if
    /// the proof has no entry in a witness's log.
    #[cfg(feature = "http")]
    pub fn fetch_cosigned(&self, url: &str) -> Result<EntryProof, VerifyError> {
        let (_, inclusion, witness) = self.require_entry()?;
        let client = cedulon_client::Client::new(url, *witness).map_err(Into::into);
        let proof = client.and_then(|client| client.fetch_entry_proof(inclusion.index));
        Ok(proof.map_err(Box::new)?)
    }

    fn require_entry(&self) -> Result<(&Hash, &Inclusion, &PublicKey), VerifyError> {
        let witness = self.witness.as_ref().and_then(AnyKey::as_did_key);
        match (&self.id, &self.inclusion, witness) {
            (Some(id), Some(inclusion), Some(witness)) => Ok((id, inclusion, witness)),
            _ => Err(VerifyError::NotApplicable("a quorum", self.kind)),
        }
    }
}
