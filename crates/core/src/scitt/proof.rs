//! Transparent Statements: statements with their receipts.

use super::{
    AttestedTree, Inclusion, Kind, ReceiptError, ReceiptVerifier, Statement, StatementError,
    statement::CoseMessage,
};
use crate::{
    format::{
        AnyKey, DidX509, Hash, PublicKey,
        cbor::{CborError, DecodeMode, Value},
        cose::{Sign1, label},
    },
    objects::{Checkpoint, Signed, SpendReceipt},
};

/// An error from verifying a Transparent Statement.
#[derive(Debug, thiserror::Error)]
pub enum ProofError {
    /// The statement is malformed or has an invalid signature.
    #[error("the statement is rejected: {0}")]
    Statement(#[from] StatementError),
    /// The statement has no receipt.
    #[error("the statement carries no receipt")]
    NoReceipt,
    /// The statement has no receipt from the log with this origin.
    #[error("the statement carries no receipt of the log {0}")]
    NoReceiptFromLog(String),
    /// No receipt verifies.
    #[error(transparent)]
    Receipt(#[from] ReceiptError),
    /// The issuer is not the pinned key.
    #[error("the statement's issuer is {0}, not the pinned issuer key")]
    IssuerMismatch(AnyKey),
    /// `iss` identifies no key, and no key is pinned.
    #[error("the statement's iss is not a did:key or did:x509, so its issuer's key must be given")]
    IssuerKeyNeeded,
    /// The statement does not refer to the given object.
    #[error("{0}")]
    ObjectMismatch(&'static str),
}

impl From<CborError> for ProofError {
    fn from(error: CborError) -> Self {
        Self::Statement(error.into())
    }
}

/// A Signed Statement with the receipts in its unprotected header.
#[derive(Debug, Clone)]
pub struct TransparentStatement<'a>(Sign1<'a>);

/// The result of verifying a Transparent Statement.
#[derive(Debug, Clone)]
pub struct ProvenStatement {
    /// The entry id.
    pub id: Hash,
    /// The key that signed the statement.
    pub issuer: AnyKey,
    /// The statement, or `None` for a third-party statement whose `iss` is not a `did:key`.
    pub statement: Option<Statement>,
    /// The entry's location in the log.
    pub inclusion: Inclusion,
}

/// A statement with a valid signature.
pub struct AuthenticatedStatement {
    /// The signing key.
    pub key: AnyKey,
    /// The statement, if its `iss` is a `did:key`.
    pub statement: Option<Statement>,
}

/// The maximum size of a Transparent Statement. A policy may allow statements of 1 MiB.
pub const MAX_PROOF_BYTES: u64 = 2 << 20;
const MAX_RECEIPTS: usize = 16;

impl<'a> TransparentStatement<'a> {
    /// Parses any tagged COSE_Sign1.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` is not a COSE_Sign1 with tag 18.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, CborError> {
        let message = Sign1::parse(bytes, DecodeMode::Lenient)?;
        message
            .tagged
            .then_some(Self(message))
            .ok_or(CborError::Member {
                name: "a statement",
                expected: "tagged 18",
            })
    }

    /// Returns the encoded statement with `receipt` as its only receipt.
    pub fn with_receipt(&self, receipt: &[u8]) -> Vec<u8> {
        // Without its certificates, a statement that protects only an x5t cannot be verified.
        let chain = self
            .0
            .unprotected()
            .ok()
            .and_then(|header| header.get(label::X5CHAIN));
        let chain = chain.map(|chain| (label::X5CHAIN, chain.clone()));
        let receipts = (label::RECEIPTS, Value::array([receipt]));
        self.0
            .encode_tagged(&Value::from_labelled(chain.into_iter().chain([receipts])))
    }

    /// Returns the statement as it is logged, with an empty unprotected header.
    pub fn logged_bytes(&self) -> Vec<u8> {
        self.0.encode_tagged(&Value::Map(Vec::new()))
    }

    /// Returns the payload, or `None` if it is detached.
    pub fn payload(&self) -> Option<&[u8]> {
        self.0.payload
    }

    /// Returns the unverified receipts.
    pub fn receipts(&self) -> Vec<&[u8]> {
        let receipts = self
            .0
            .unprotected()
            .and_then(|header| header.get_array(label::RECEIPTS, ""))
            .unwrap_or_default();
        receipts
            .iter()
            .filter_map(Value::as_bytes)
            .take(MAX_RECEIPTS)
            .collect()
    }

    /// Verifies the statement's signature, under `issuer` if given, and returns its inclusion in
    /// `witness`'s log.
    ///
    /// # Errors
    ///
    /// Fails if the signature is invalid, the issuer differs, or no receipt verifies under
    /// `witness`.
    pub fn verify(
        &self,
        witness: &PublicKey,
        issuer: Option<&PublicKey>,
    ) -> Result<ProvenStatement, ProofError> {
        let issuer = issuer.copied().map(AnyKey::from);
        let AuthenticatedStatement { key, statement } = self.authenticate(issuer.as_ref())?;
        let mut verifier = ReceiptVerifier::new(*witness);
        let id = (statement.as_ref()).map_or_else(|| self.id(), Statement::id);
        Ok(ProvenStatement {
            id,
            issuer: key,
            statement,
            inclusion: self
                .find_valid_receipt(|receipt| verifier.verify_inclusion(receipt, &id))?,
        })
    }

    /// Returns the entry id.
    pub fn id(&self) -> Hash {
        Hash::of(&self.logged_bytes())
    }

    /// Returns the message with its protected header decoded.
    ///
    /// # Errors
    ///
    /// Fails if the protected header is not a CBOR map.
    pub fn message(&self) -> Result<CoseMessage<'a>, CborError> {
        CoseMessage::from_sign1(self.0.clone())
    }

    /// Verifies the signature. A `did:key` or a `did:x509` identifies its own key; any other
    /// issuer's key must be `pinned`.
    pub fn authenticate(
        &self,
        pinned: Option<&AnyKey>,
    ) -> Result<AuthenticatedStatement, ProofError> {
        let message = self.message()?;
        let name = message.issuer().unwrap_or_default();
        if let Ok(key) = PublicKey::from_did(name) {
            let statement = Some(Statement::verify(&self.logged_bytes())?);
            return match pinned {
                Some(pinned) if *pinned != key => Err(ProofError::IssuerMismatch(key.into())),
                _ => Ok(AuthenticatedStatement {
                    key: key.into(),
                    statement,
                }),
            };
        }
        let key = match pinned {
            Some(key) => key.clone(),
            None if name.starts_with(DidX509::PREFIX) => message.resolve_certified_key()?.key,
            None => return Err(ProofError::IssuerKeyNeeded),
        };
        message.check_signature(&key)?;
        Ok(AuthenticatedStatement {
            key,
            statement: None,
        })
    }

    /// Returns the result of `check` for the first receipt that it accepts.
    pub fn find_valid_receipt<T>(
        &self,
        mut check: impl FnMut(&[u8]) -> Result<T, ReceiptError>,
    ) -> Result<T, ProofError> {
        let mut error = ProofError::NoReceipt;
        for receipt in self.receipts() {
            match check(receipt) {
                Ok(value) => return Ok(value),
                Err(receipt_error) => error = receipt_error.into(),
            }
        }
        Err(error)
    }
}

impl ProvenStatement {
    /// Returns whether the log contains no other checkpoint for this key and epoch, and this one
    /// extends the key's chain from its genesis. Only a witness's receipt for a checkpoint anchor
    /// guarantees this.
    pub fn is_unique(&self) -> bool {
        let statement = self.statement.as_ref();
        statement.is_some_and(|statement| statement.is_unique_in(&self.inclusion.tree))
    }
}

impl Statement {
    /// Returns [`ProvenStatement::is_unique`] for a statement that is included in `tree`.
    pub fn is_unique_in(&self, tree: &AttestedTree) -> bool {
        tree.is_witness && matches!(self.kind(), Kind::CheckpointAnchor(_))
    }

    /// Checks that this statement refers to `object`. Returns whether the issuer also signed
    /// `object`, as a Cedulon receipt or checkpoint.
    ///
    /// # Errors
    ///
    /// Returns [`ProofError::ObjectMismatch`] if the hash or the claims differ.
    pub fn check_object(&self, object: &[u8]) -> Result<bool, ProofError> {
        let (receipt, checkpoint) = (
            Signed::<SpendReceipt>::decode(object).ok(),
            Signed::<Checkpoint>::decode(object).ok(),
        );
        let (same_hash, same_claims) = match self.kind() {
            Kind::CheckpointAnchor(claim) | Kind::WholeCheckpoint(claim) => (
                claim.hash == Hash::of(object),
                checkpoint.as_ref().is_some_and(|checkpoint| {
                    super::EpochClaim::from_checkpoint(checkpoint)
                        .is_ok_and(|object_claim| object_claim == *claim)
                }),
            ),
            Kind::ReceiptAnchor(anchor) => (
                anchor.hash == Hash::of(object),
                receipt
                    .as_ref()
                    .is_some_and(|receipt| anchor.matches_receipt(receipt)),
            ),
            Kind::HashEnvelope(envelope) => (envelope.matches_content(object), true),
            _ => (self.payload() == object, true),
        };
        match (same_hash, same_claims) {
            (false, _) => Err(ProofError::ObjectMismatch(
                "the statement is about other bytes than this object's",
            )),
            (_, false) => Err(ProofError::ObjectMismatch(
                "the anchor has this object's hash, but its claims are not the object's",
            )),
            _ => Ok(
                receipt.is_some_and(|receipt| receipt.verify(self.issuer()).is_ok())
                    || checkpoint
                        .is_some_and(|checkpoint| checkpoint.verify(self.issuer()).is_ok()),
            ),
        }
    }
}
