use minicbor::data::Tag;

use crate::format::{
    Hash, SignError, Signer, cbor,
    cbor::Value,
    cose,
    cose::{Algorithm, label},
    merkle::Tree,
};

/// The `sub` of every receipt, which also declares that the log enforces the checkpoint stream
/// rules.
pub(super) const RECEIPT_SUBJECT: &str = "cedulon-witness/tree-head/v1";
/// RFC 9942 leaves the tree size unsigned, so it is repeated under this protected label.
pub(super) const TREE_SIZE: i64 = -71010;
pub(super) const RFC9162_SHA256: u64 = 1;
pub(super) const INCLUSION: i64 = -1;
pub(super) const CONSISTENCY: i64 = -2;

/// A signed tree. All receipts at this tree size share its signature.
#[derive(Debug, Clone)]
pub struct TreeHead {
    tree: Tree,
    time_ms: u64,
    protected: Vec<u8>,
    signature: [u8; 64],
}

impl TreeHead {
    /// Returns `tree`, signed as the state of the log `origin`.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn sign(
        tree: Tree,
        time_ms: u64,
        origin: &str,
        signer: &dyn Signer,
    ) -> Result<Self, SignError> {
        let thumbprint = signer.public_key().thumbprint();
        let claims = [
            (label::ISS, origin.into()),
            (label::SUB, RECEIPT_SUBJECT.into()),
            (label::IAT, (time_ms / 1000).into()),
        ];
        let protected = Value::from_labelled([
            // No third-party receipt verifier accepts -19 yet.
            (label::ALG, Algorithm::EdDsa.into()),
            (label::KID, (&thumbprint).into()),
            (label::CWT_CLAIMS, Value::from_labelled(claims)),
            (label::VDS, RFC9162_SHA256.into()),
            (TREE_SIZE, tree.size().into()),
        ])
        .encode();
        let signature =
            signer.sign_verified(&cose::encode_sig_structure(&protected, &tree.root().0))?;
        Ok(Self {
            tree,
            time_ms,
            protected,
            signature,
        })
    }

    /// Returns the tree.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Returns the number of entries.
    pub fn size(&self) -> u64 {
        self.tree.size()
    }

    /// Returns the registration time of the last entry.
    pub fn time_ms(&self) -> u64 {
        self.time_ms
    }

    /// Returns the inclusion receipt for entry `index`, given the hashes of its leaf's siblings.
    pub fn inclusion_receipt(&self, index: u64, siblings: Vec<Hash>) -> Vec<u8> {
        self.encode_receipt(
            INCLUSION,
            [self.size(), index],
            &self.tree.finish_path(index, siblings),
        )
    }

    /// Returns the consistency receipt from `old_size` to this tree, given the hashes of
    /// [`consistency_nodes`](crate::format::merkle::consistency_nodes).
    pub fn consistency_receipt(&self, old_size: u64, nodes: Vec<Hash>) -> Vec<u8> {
        self.encode_receipt(
            CONSISTENCY,
            [old_size, self.size()],
            &self.tree.finish_path(old_size.saturating_sub(1), nodes),
        )
    }

    fn encode_receipt(&self, proof_type: i64, [first, second]: [u64; 2], path: &[Hash]) -> Vec<u8> {
        let proof = cbor::encode_with(24 + 34 * path.len(), |encoder| {
            encoder
                .array(3)?
                .u64(first)?
                .u64(second)?
                .array(path.len() as u64)?;
            path.iter()
                .try_for_each(|hash| encoder.bytes(&hash.0).map(drop))
        });
        cbor::encode_with(96 + self.protected.len() + proof.len(), |encoder| {
            encoder
                .tag(Tag::new(cose::TAG))?
                .array(4)?
                .bytes(&self.protected)?;
            encoder
                .map(1)?
                .i64(label::PROOFS)?
                .map(1)?
                .i64(proof_type)?
                .array(1)?
                .bytes(&proof)?;
            encoder.null()?.bytes(&self.signature).map(drop)
        })
    }
}
