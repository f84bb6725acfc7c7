//! Proof that one key signed two checkpoints that cannot belong to the same chain.

use serde::Serialize;

use super::{EpochClaim, Kind, Statement, StatementError, content_type};
use crate::{
    format::{
        Hash, PublicKey, Signer, cbor,
        cbor::{CborError, DecodeMode, Fields, Value},
    },
    objects::{Checkpoint, Signed},
};

/// How two checkpoints contradict each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ForkKind {
    /// Two conflicting checkpoint chains.
    Equivocation,
    /// A new genesis with a higher epoch than one that the key already signed.
    PrefixDeletion,
}

impl ForkKind {
    /// Returns how `offered` contradicts `logged`, or `None` if they are compatible.
    pub fn detect(logged: &EpochClaim, offered: &EpochClaim) -> Option<Self> {
        if offered.prev.is_none() && offered.epoch > logged.epoch {
            return Some(Self::PrefixDeletion);
        }
        let contradicts = match offered.epoch.checked_sub(logged.epoch) {
            None => {
                logged.prev.is_none()
                    || logged.epoch - offered.epoch == 1 && logged.prev != Some(offered.hash)
            }
            Some(0) => offered != logged,
            Some(1) => offered.prev != Some(logged.hash),
            Some(_) => false,
        };
        contradicts.then_some(Self::Equivocation)
    }

    /// Returns the problem title of the witness's HTTP 409 response.
    pub fn title(self) -> &'static str {
        match self {
            Self::Equivocation => "Equivocation",
            Self::PrefixDeletion => "Prefix deletion",
        }
    }
}

/// An error from verifying a fork proof.
#[derive(Debug, thiserror::Error)]
pub enum ForkError {
    /// The encoding is not a fork proof.
    #[error("not a proof of a fork: {0}")]
    Malformed(#[from] CborError),
    /// A statement is not a checkpoint signed by the accused key.
    #[error("a statement in the proof is not a checkpoint signed by the accused key: {0}")]
    Unsigned(#[from] StatementError),
    /// The two statements can belong to the same chain.
    #[error("the two statements do not contradict each other")]
    NoContradiction,
}

/// A fork that is verified against the accused key's signatures.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Fork {
    accused: PublicKey,
    kind: ForkKind,
    held: EpochClaim,
    offered: EpochClaim,
    #[serde(rename = "receiptsRoots", skip_serializing_if = "Option::is_none")]
    receipts_roots: Option<[Hash; 2]>,
    #[serde(skip)]
    encoded: Vec<u8>,
}

const ACCUSED: i64 = 1;
const HELD: i64 = 2;
const OFFERED: i64 = 3;

impl Fork {
    /// Returns the fork between `held` and `offered`. Each is a checkpoint anchor, a whole
    /// checkpoint statement, or a bare Cedulon checkpoint.
    ///
    /// # Errors
    ///
    /// Fails unless `accused` signed both and they contradict each other.
    pub fn prove(accused: PublicKey, held: &[u8], offered: &[u8]) -> Result<Self, ForkError> {
        let encoded = Value::from_labelled([
            (ACCUSED, accused.to_string().into()),
            (HELD, held.into()),
            (OFFERED, offered.into()),
        ])
        .encode();
        let ((held, held_root), (offered, offered_root)) = (
            verify_epoch_claim(&accused, held)?,
            verify_epoch_claim(&accused, offered)?,
        );
        let receipts_roots = (held_root.zip(offered_root))
            .filter(|(first_root, second_root)| held == offered && first_root != second_root)
            .map(<[Hash; 2]>::from);
        let kind = ForkKind::detect(&held, &offered)
            .or(receipts_roots.map(|_| ForkKind::Equivocation))
            .ok_or(ForkError::NoContradiction)?;
        Ok(Self {
            accused,
            kind,
            held,
            offered,
            receipts_roots,
            encoded,
        })
    }

    /// Parses and verifies [`Self::bytes`], which is also the payload of an evidence entry.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` is malformed, or [`Self::prove`] fails.
    pub fn verify(bytes: &[u8]) -> Result<Self, ForkError> {
        let decoded = cbor::decode(bytes, DecodeMode::Deterministic)?;
        let fields = Fields::from_value(&decoded, "the proof")?;
        let accused = fields.get_required(ACCUSED, "the accused", "a did:key", |did| {
            PublicKey::from_did(did.as_text()?).ok()
        })?;
        Self::prove(
            accused,
            fields.get_bytes(HELD, "the held statement")?,
            fields.get_bytes(OFFERED, "the offered statement")?,
        )
    }

    /// Returns the verified fork in an evidence entry.
    ///
    /// # Errors
    ///
    /// Fails if [`Self::verify`] fails, or `evidence` is not an evidence entry whose `sub` is the
    /// accused key.
    pub fn from_evidence(evidence: &Statement) -> Result<Self, ForkError> {
        let fork = Self::verify(evidence.payload())?;
        match evidence.kind() == &Kind::Evidence && evidence.subject() == fork.accused.to_string() {
            true => Ok(fork),
            false => Err(CborError::Member {
                name: "the statement",
                expected: "evidence whose sub is the accused",
            }
            .into()),
        }
    }

    /// Returns the accused key and the offered checkpoint's hash without verifying signatures. A
    /// log uses this to index its own evidence entries.
    pub fn parse_index_key(evidence: &Statement) -> Option<(PublicKey, Hash)> {
        let decoded = cbor::decode(evidence.payload(), DecodeMode::Deterministic).ok()?;
        let offered = Fields::from_value(&decoded, "the proof")
            .ok()?
            .get(OFFERED)?
            .as_bytes()?;
        let hash = match Statement::parse(offered) {
            Ok(statement) => statement.epoch_claim()?.hash,
            Err(_) => Signed::<Checkpoint>::decode(offered).ok()?.hash(),
        };
        Some((PublicKey::from_did(evidence.subject()).ok()?, hash))
    }

    /// Returns the evidence entry for this fork, signed by `witness`.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn to_evidence(&self, witness: &dyn Signer) -> Result<Statement, StatementError> {
        Statement::sign(
            content_type::EVIDENCE,
            &self.accused.to_string(),
            self.encoded.clone(),
            witness,
        )
    }

    /// Returns the encoded proof, which is verifiable without trusting a witness.
    pub fn bytes(&self) -> &[u8] {
        &self.encoded
    }

    /// Returns the key that signed both checkpoints.
    pub fn accused(&self) -> &PublicKey {
        &self.accused
    }

    /// Returns the kind of contradiction.
    pub fn kind(&self) -> ForkKind {
        self.kind
    }

    /// Returns the claim that was logged first.
    pub fn held(&self) -> &EpochClaim {
        &self.held
    }

    /// Returns the claim that contradicts [`Self::held`].
    pub fn offered(&self) -> &EpochClaim {
        &self.offered
    }

    /// Returns the held and the offered receipts root, if the two anchors differ only in that root.
    pub fn receipts_roots(&self) -> Option<[Hash; 2]> {
        self.receipts_roots
    }
}

/// Verifies that `signer` signed `bytes`, and returns the epoch claim and receipts root.
fn verify_epoch_claim(
    signer: &PublicKey,
    bytes: &[u8],
) -> Result<(EpochClaim, Option<Hash>), StatementError> {
    if let Ok(checkpoint) = Signed::<Checkpoint>::decode(bytes) {
        checkpoint.verify(signer)?;
        return Ok((EpochClaim::from_checkpoint(&checkpoint)?, None));
    }
    let statement = Statement::verify(bytes)?;
    let claim = statement
        .epoch_claim()
        .filter(|_| statement.issuer() == signer);
    claim
        .map(|claim| (*claim, statement.receipts_root()))
        .ok_or(StatementError::Rule(
            "the statement has another issuer or kind",
        ))
}
