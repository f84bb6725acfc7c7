//! Offline verification of a proof file: a Transparent Statement, an issuer's fork, or a witness's
//! misbehaviour.

#[cfg(feature = "os")]
mod cosigned_files;
mod error;
mod object;
mod quorum;
mod reattestation;
#[cfg(feature = "http")]
mod renewal;

use std::fmt;

use cedulon_core::{
    format::{AnyKey, CcfInclusion, Hash, decode_text},
    misbehaviour::Misbehaviour,
    objects::SpendReceipt,
    scitt::{
        Fork, ForkError, HashEnvelope, Inclusion, Kind, LogReceipt, Opening, ProofError,
        ReceiptProof, ReceiptProofError, ReceiptVerifier, Statement, StatementType,
        TransparentStatement,
    },
    tlog::VerifiedCosignature,
};
use serde::{Serialize, Serializer};
use serde_json::Value;

#[cfg(feature = "os")]
pub use self::cosigned_files::CosignedFiles;
#[cfg(feature = "http")]
pub use self::renewal::{RenewedProof, renew_proof};
pub use self::{
    error::{Refutation, VerifyError},
    reattestation::PostQuantumVerifier,
};

/// The maximum size of a proof file. A monitor's proof may contain a policy or a history page.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// The facts that a verified proof establishes. Created by [`verify`]; each method performs an
/// additional check.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verified {
    /// The kind of proof.
    pub kind: ProofKind,
    /// The entry id.
    pub id: Option<Hash>,
    /// The key that signed the statement.
    pub issuer: Option<AnyKey>,
    /// The statement's `did:x509`, if its certificate chain binds that name to the key. Expiry and
    /// revocation are not checked.
    pub certified_as: Option<String>,
    /// The statement's `sub`.
    pub subject: Option<String>,
    /// The statement's claims.
    pub claims: Value,
    /// The entry's position in the log.
    pub inclusion: Option<Inclusion>,
    /// The entry's position in a CCF ledger.
    pub ledger: Option<CcfInclusion>,
    /// Whether the statement is the only checkpoint of its key and epoch in this log, on a chain
    /// from the key's genesis.
    pub unique: bool,
    /// The object that the statement was verified to be about.
    pub object: Option<ObjectMatch>,
    /// The verified cosigners of a tree that contains the entry.
    pub cosigned: Option<Vec<VerifiedCosignature>>,
    /// Whether the entry's inclusion depends only on hashes and ML-DSA-44 cosignatures.
    pub post_quantum: bool,
    /// The Spend Receipt that a receipt proof shows to be in the anchored epoch.
    pub receipt: Option<ProvenReceipt>,
    /// The proven fork of an issuer.
    pub fork: Option<Fork>,
    /// A description of the proven misbehaviour of the witness.
    pub misbehaviour: Option<String>,
    #[serde(skip)]
    statement: Option<Statement>,
    /// The content of a statement whose `iss` is not a `did:key`.
    #[serde(skip)]
    foreign_content: Option<ForeignContent>,
    #[serde(skip)]
    witness: Option<AnyKey>,
}

/// The kind of a proof. It is displayed and serialized as its name, such as `receipt proof`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProofKind {
    /// A statement is in the log.
    Statement(StatementType),
    /// A Spend Receipt is in an anchored epoch.
    ReceiptProof,
    /// An issuer signed contradictory checkpoints.
    Fork,
    /// A witness misbehaved.
    Misbehaviour,
}

impl fmt::Display for ProofKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Statement(statement_type) => statement_type.fmt(f),
            Self::ReceiptProof => f.pad("receipt proof"),
            Self::Fork => f.pad("fork"),
            Self::Misbehaviour => f.pad("misbehaviour"),
        }
    }
}

impl Serialize for ProofKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Debug, Clone)]
enum ForeignContent {
    Payload(Vec<u8>),
    Digest(HashEnvelope),
}

/// A Spend Receipt to which its issuer committed in its only chain in the log, so that an audit of
/// that epoch fails if the books omit it.
#[derive(Debug, Clone, Serialize)]
pub struct ProvenReceipt {
    /// The receipt's hash.
    pub hash: Hash,
    /// The receipt's claims. The outcome may be `aborted`.
    #[serde(flatten)]
    pub claims: SpendReceipt,
}

/// The object that a statement is about.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectMatch {
    /// The object's file and its location in that file.
    pub place: String,
    /// False if the proof covers only one object or artifact in the file.
    pub whole_file: bool,
    /// Whether the statement's key signed the object too.
    pub signed_by_issuer: bool,
}

/// Verifies `proof` and returns what it establishes. The `witness` key is required except for a
/// bare fork. If `issuer` is given, that key must have signed the statement or be the accused.
///
/// An accusation is re-evaluated from the accused's own signatures.
///
/// # Errors
///
/// Returns [`VerifyError::Refuted`] if the proof is invalid, and another [`VerifyError`] if a key
/// is missing or does not apply.
pub fn verify(
    proof: &[u8],
    witness: Option<&AnyKey>,
    issuer: Option<&AnyKey>,
) -> Result<Verified, VerifyError> {
    let text = decode_text(proof).ok();
    if let Some(json) = text.filter(|text| text.trim_start().starts_with('{')) {
        return verify_misbehaviour(&json, witness, issuer);
    }
    if ReceiptProof::has_format_prefix(proof) {
        return verify_receipt_proof(proof, witness, issuer);
    }
    match (TransparentStatement::parse(proof), Fork::verify(proof)) {
        (Ok(transparent), _) => {
            let witness = witness.ok_or(VerifyError::WitnessKeyNeeded)?;
            verify_entry(&transparent, witness, issuer)
        }
        (Err(error), Err(ForkError::Malformed(_))) => Err(Refutation::NotAProof(error).into()),
        (Err(_), fork) => Verified::from_kind(ProofKind::Fork).with_fork(fork, issuer),
    }
}

fn verify_receipt_proof(
    proof: &[u8],
    witness: Option<&AnyKey>,
    issuer: Option<&AnyKey>,
) -> Result<Verified, VerifyError> {
    let proof = ReceiptProof::parse(proof).map_err(Refutation::ReceiptProof)?;
    let witness = witness.ok_or(VerifyError::WitnessKeyNeeded)?;
    let issuer = issuer.ok_or(VerifyError::BooksKeyNeeded)?;
    let anchor = TransparentStatement::parse(&proof.anchor).map_err(Refutation::NotAProof)?;
    match verify_entry(&anchor, witness, Some(issuer))? {
        verified if verified.unique => verified.with_receipt(&proof),
        _ => Err(Refutation::ReceiptProof(ReceiptProofError::NoRoot).into()),
    }
}

fn verify_misbehaviour(
    json: &str,
    witness: Option<&AnyKey>,
    issuer: Option<&AnyKey>,
) -> Result<Verified, VerifyError> {
    let proof = Misbehaviour::from_json(json).map_err(Refutation::NotAMonitorsProof)?;
    if issuer.is_some() {
        return Err(VerifyError::NotApplicable(
            "an issuer key",
            ProofKind::Misbehaviour,
        ));
    }
    let witness = witness.ok_or(VerifyError::WitnessKeyNeeded)?;
    let witness = (witness.as_did_key()).ok_or(VerifyError::NoWitnessKey(witness.type_name()))?;
    Ok(Verified {
        misbehaviour: Some(proof.verify(witness).map_err(Refutation::Unproven)?),
        ..Verified::from_kind(ProofKind::Misbehaviour)
    })
}

fn verify_entry(
    transparent: &TransparentStatement<'_>,
    witness: &AnyKey,
    issuer: Option<&AnyKey>,
) -> Result<Verified, VerifyError> {
    let (verified, id) = (
        verify_signed_statement(transparent, issuer)?,
        transparent.id(),
    );
    let mut verifier = ReceiptVerifier::new(witness.clone());
    let inclusions =
        transparent.find_valid_receipt(|receipt| match LogReceipt::parse(receipt)?.is_ccf() {
            true => Ok((None, Some(verifier.verify_ccf_inclusion(receipt, &id)?))),
            false => Ok((Some(verifier.verify_inclusion(receipt, &id)?), None)),
        });
    let (inclusion, ledger) = inclusions.map_err(Refutation::Proof)?;
    let statement = verified.statement.as_ref();
    Ok(Verified {
        unique: (inclusion.as_ref().zip(statement))
            .is_some_and(|(inclusion, statement)| statement.is_unique_in(&inclusion.tree)),
        inclusion,
        ledger,
        witness: Some(witness.clone()),
        ..verified
    })
}

/// Verifies the statement's own signature, and returns what that establishes.
fn verify_signed_statement(
    transparent: &TransparentStatement<'_>,
    issuer: Option<&AnyKey>,
) -> Result<Verified, VerifyError> {
    // The witness signs evidence, so a pinned issuer there is the accused.
    let evidence = Statement::parse(&transparent.logged_bytes()).ok();
    let evidence = evidence.filter(|statement| statement.kind() == &Kind::Evidence);
    let authenticated = match transparent.authenticate(issuer.filter(|_| evidence.is_none())) {
        Err(ProofError::IssuerKeyNeeded) => return Err(VerifyError::IssuerKeyNeeded),
        authenticated => authenticated.map_err(Refutation::Proof)?,
    };
    let message = transparent.message().map_err(Refutation::NotAProof)?;
    let verified = match authenticated.statement {
        Some(statement) => Verified {
            claims: statement.claims(),
            statement: Some(statement.clone()),
            ..Verified::from_kind(ProofKind::Statement(statement.kind().to_type()))
        },
        None => Verified {
            claims: message.claims(),
            // Without a pinned key, the name can only come from the certificate chain.
            certified_as: message
                .issuer()
                .filter(|_| issuer.is_none())
                .map(Into::into),
            foreign_content: (message.envelope().map(ForeignContent::Digest))
                .or_else(|| Some(ForeignContent::Payload(transparent.payload()?.into()))),
            ..Verified::from_kind(ProofKind::Statement(StatementType::Other))
        },
    };
    let verified = Verified {
        id: Some(transparent.id()),
        issuer: Some(authenticated.key),
        subject: message.subject().map(Into::into),
        ..verified
    };
    match evidence {
        Some(evidence) => verified.with_fork(Fork::from_evidence(&evidence), issuer),
        None => Ok(verified),
    }
}

impl Verified {
    /// Returns `self` if the statement's certificate chain binds its signer to `did`, a `did:x509`.
    ///
    /// # Errors
    ///
    /// Returns [`VerifyError::Refuted`] for a different issuer, and [`VerifyError::NotApplicable`]
    /// if the proof has none.
    pub fn check_certified_name(self, did: &str) -> Result<Self, VerifyError> {
        match (&self.certified_as, &self.issuer) {
            (Some(name), _) if name == did => Ok(self),
            (Some(name), _) => Err(Refutation::OtherIssuer(name.clone()).into()),
            (None, Some(key)) => Err(Refutation::OtherIssuer(key.to_string()).into()),
            (None, None) => Err(VerifyError::NotApplicable("a did:x509", self.kind)),
        }
    }

    /// Returns `self` if the statement is a receipt anchor whose commitments match `openings`.
    ///
    /// # Errors
    ///
    /// Returns [`VerifyError::Refuted`] if it is another kind of statement, `openings` is empty, or
    /// an opening does not match.
    pub fn check_openings(self, openings: &[Opening]) -> Result<Self, VerifyError> {
        let Some(Kind::ReceiptAnchor(anchor)) = self.statement.as_ref().map(Statement::kind) else {
            return Err(Refutation::NotAReceiptAnchor.into());
        };
        if openings.is_empty() {
            return Err(Refutation::NoOpening.into());
        }
        for opening in openings {
            if opening.receipt_hash != anchor.hash {
                return Err(Refutation::OpensAnotherReceipt.into());
            }
            if !anchor.commitments.are_opened_by(opening) {
                return Err(Refutation::NotCommitted(opening.field.name()).into());
            }
        }
        Ok(self)
    }

    fn from_kind(kind: ProofKind) -> Self {
        Self {
            kind,
            id: None,
            issuer: None,
            subject: None,
            claims: Value::Null,
            certified_as: None,
            inclusion: None,
            ledger: None,
            unique: false,
            object: None,
            cosigned: None,
            post_quantum: false,
            receipt: None,
            fork: None,
            misbehaviour: None,
            statement: None,
            foreign_content: None,
            witness: None,
        }
    }

    /// Adds the Spend Receipt of `proof`. `self` must be the verified anchor of `proof`.
    fn with_receipt(self, proof: &ReceiptProof) -> Result<Self, VerifyError> {
        let anchor = self.statement.as_ref().ok_or(ReceiptProofError::NoRoot);
        let receipt = anchor.and_then(|anchor| proof.verify_receipt(anchor));
        let receipt = receipt.map_err(Refutation::ReceiptProof)?;
        Ok(Self {
            kind: ProofKind::ReceiptProof,
            receipt: Some(ProvenReceipt {
                hash: receipt.hash(),
                claims: receipt.into_claims(),
            }),
            ..self
        })
    }

    fn with_fork(
        self,
        fork: Result<Fork, ForkError>,
        accused: Option<&AnyKey>,
    ) -> Result<Self, VerifyError> {
        let fork = fork.map_err(Refutation::Fork)?;
        if accused.is_some_and(|key| key != fork.accused()) {
            return Err(Refutation::OtherAccused(*fork.accused()).into());
        }
        Ok(Self {
            claims: Value::Null,
            fork: Some(fork),
            ..self
        })
    }
}
