use cedulon_core::{
    format::{CborError, PublicKey, json::VersionedError},
    misbehaviour::MisbehaviourProofError,
    scitt::{ForkError, ProofError, ReceiptProofError},
    tlog::QuorumError,
};

/// The reason why a proof was not accepted. Only [`Self::Refuted`] means that the proof is invalid.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// The proof was checked and is invalid.
    #[error(transparent)]
    Refuted(#[from] Box<Refutation>),
    /// The proof depends on the witness's signature, and no witness key was given.
    #[error("the witness's key is needed to check this proof")]
    WitnessKeyNeeded,
    /// The statement comes from another service and does not identify its key.
    #[error("the statement's iss is not a did:key or did:x509, so its issuer's key is needed")]
    IssuerKeyNeeded,
    /// Only another service can have a key of this type.
    #[error("a witness has no {0} key")]
    NoWitnessKey(&'static str),
    /// Anyone can sign books with their own key, so a receipt proof requires the issuer's key.
    #[error("a receipt proof is valid only for the issuer's key, which is needed")]
    BooksKeyNeeded,
    /// The requested check does not apply to this kind of proof.
    #[error("{0} does not apply to a proof of {1}")]
    NotApplicable(&'static str, super::ProofKind),
    /// The object cannot be read.
    #[error(transparent)]
    Object(#[from] crate::subject::SubjectError),
    /// A file cannot be read or written.
    #[cfg(feature = "os")]
    #[error(transparent)]
    Disk(#[from] cedulon_storage::disk::DiskError),
    /// The proof file has the name that is reserved for its cosignatures.
    #[cfg(feature = "os")]
    #[error("{}: rename it, since the cosignatures are stored under this name", .0.display())]
    NameTaken(std::path::PathBuf),
    /// No cosignatures have been saved beside the proof.
    #[cfg(feature = "os")]
    #[error("{}: no such file", .0.display())]
    NoCosignatures(std::path::PathBuf),
    /// A cosignature file is corrupt.
    #[cfg(feature = "os")]
    #[error("{}: {}", .0.display(), .1)]
    NotCosignatures(std::path::PathBuf, #[source] cedulon_core::tlog::NoteError),
    /// The witness returned no cosigned tree head.
    #[cfg(feature = "http")]
    #[error(transparent)]
    Witness(#[from] Box<cedulon_client::monitor::MonitorError>),
}

/// The reason why a proof is invalid.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refutation {
    /// The input is not the COSE or CBOR of any proof.
    #[error("not a Transparent Statement or the proof of a fork: {0}")]
    NotAProof(#[source] CborError),
    /// The input is JSON, but not a proof of misbehaviour.
    #[error("not a Transparent Statement or a monitor's proof: {0}")]
    NotAMonitorsProof(#[source] VersionedError),
    /// The statement or its receipt does not verify.
    #[error(transparent)]
    Proof(ProofError),
    /// The Spend Receipt is not shown to be in the anchored epoch.
    #[error(transparent)]
    ReceiptProof(ReceiptProofError),
    /// The two checkpoints do not form a fork.
    #[error(transparent)]
    Fork(ForkError),
    /// The witness's signatures do not show the misbehaviour.
    #[error(transparent)]
    Unproven(MisbehaviourProofError),
    /// The fork accuses a different key.
    #[error("the accused is {0}, not the pinned issuer key")]
    OtherAccused(PublicKey),
    /// The statement's issuer is not the pinned name.
    #[error("the statement's issuer is {0}, not the pinned one")]
    OtherIssuer(String),
    /// The fork is between two other checkpoints.
    #[error("the object is neither side of this fork")]
    NeitherSide,
    /// The statement is not about the object at this location.
    #[error("{0}: {1}")]
    OtherObject(String, #[source] ProofError),
    /// The cosigned tree does not match the receipt.
    #[error("the cosigned tree does not contain the entry at the index in its receipt")]
    NotInCosignedTree,
    /// The cosigned tree belongs to a different log.
    #[error("the cosigned tree head is of {0}, not of the pinned origin")]
    OtherOrigin(String),
    /// The quorum cosigned at this time, when Ed25519 may have been broken.
    #[error("its quorum cosigned only at {}, after the time until which Ed25519 was sound", cedulon_core::clock::display_ms(*.0))]
    CosignedTooLate(u64),
    /// Too few cosigners signed.
    #[error(transparent)]
    Quorum(QuorumError),
    /// The witness's current tree head does not have the ML-DSA-44 cosignatures that a renewal
    /// requires.
    #[error(
        "{0}. The witness collects only those whose keys its operator lists in `serve --cosigners`; if they are listed, their cosigners are not responding"
    )]
    NotCollected(#[source] QuorumError),
    /// Only a receipt's anchor has commitments.
    #[error("the anchor is not that of a Spend Receipt")]
    NotAReceiptAnchor,
    /// There is no opening to check.
    #[error("the file opens nothing")]
    NoOpening,
    /// The opening has a different receipt hash than the anchor.
    #[error("the opening is about another receipt than the anchor")]
    OpensAnotherReceipt,
    /// The anchor's commitment to this field is different or absent.
    #[error("the anchor does not commit to this {0}")]
    NotCommitted(&'static str),
}

impl From<Refutation> for VerifyError {
    fn from(refutation: Refutation) -> Self {
        Self::Refuted(Box::new(refutation))
    }
}
