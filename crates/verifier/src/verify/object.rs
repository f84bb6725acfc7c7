//! Matches a proof to an object in a user's file.

use cedulon_core::{
    format::Hash,
    scitt::{Kind, ProofError, Statement},
};

use super::{ForeignContent, ObjectMatch, Refutation, Verified, VerifyError};
use crate::subject::{InMemoryFile, Source, Subject};

/// Only SHA-256 is streamed; for any other check, the complete object is read into memory.
const MAX_BUFFERED_OBJECT_BYTES: u64 = 256 << 20;

impl Verified {
    /// Checks that the proof is about exactly `object`, a file or one object's COSE, and returns
    /// `self` with the match.
    ///
    /// # Errors
    ///
    /// Returns [`VerifyError::Refuted`] if it is not, or [`VerifyError::NotApplicable`] for a proof
    /// without an object.
    pub fn check_object(self, object: &[u8]) -> Result<Self, VerifyError> {
        self.check_entire_object("the object", object)
    }

    /// Checks that the proof is about the file at `path`, or an object or artifact in it, and
    /// returns `self` with the match.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Self::check_object`], and if the file cannot be read.
    #[cfg(feature = "os")]
    pub fn check_file(self, path: &std::path::Path) -> Result<Self, VerifyError> {
        self.check_source(&path)
    }

    /// Checks that the proof is about `bytes`, the contents of a file called `name`, or an object
    /// or artifact in them. Returns `self` with the match.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Self::check_object`], and if `bytes` contains a corrupt object.
    pub fn check_contents(self, name: &str, bytes: &[u8]) -> Result<Self, VerifyError> {
        self.check_source(&InMemoryFile { name, bytes })
    }

    fn check_source(self, file: &impl Source) -> Result<Self, VerifyError> {
        let name = file.name().display().to_string();
        if self.identifies_objects_by_hash() {
            return self.check_any_hash(&name, file.list_subjects()?.iter().map(Subject::hash));
        }
        let kind = self.statement.as_ref().map(Statement::kind);
        let hash = match kind {
            Some(Kind::CheckpointAnchor(claim) | Kind::WholeCheckpoint(claim)) => Some(claim.hash),
            Some(Kind::ReceiptAnchor(anchor)) => Some(anchor.hash),
            Some(Kind::HashEnvelope(envelope)) => Hash::from_slice(&envelope.digest),
            _ => None,
        };
        if let Some(ForeignContent::Digest(envelope)) = &self.foreign_content
            && let Some(hash) = Hash::from_slice(&envelope.digest)
        {
            let digest_match = (file.compute_digest()? == hash).then_some(false);
            return self.with_object(&name, true, digest_match.ok_or(OTHER_OBJECT));
        }
        let (Some(hash), Some(statement)) = (hash, &self.statement) else {
            return self
                .check_entire_object(&name, &file.read_contents(MAX_BUFFERED_OBJECT_BYTES)?);
        };
        let is_envelope = matches!(kind, Some(Kind::HashEnvelope(_)));
        let matches_entire_file = file.size().is_ok() && file.compute_digest()? == hash;
        if is_envelope && matches_entire_file {
            return self.with_object(&name, true, Ok(false));
        }
        let subjects = file.list_subjects()?;
        let matching_subject = subjects.iter().find(|subject| subject.hash() == hash);
        let signed_by_issuer = match matching_subject.map(Subject::object_bytes) {
            Some(Some(object)) => statement.check_object(object),
            Some(None) if is_envelope => Ok(false),
            _ => Err(OTHER_OBJECT),
        };
        let embedded_subject = matching_subject.filter(|_| !matches_entire_file);
        let location = embedded_subject.map_or(&name, |subject| &subject.location);
        self.with_object(location, matches_entire_file, signed_by_issuer)
    }

    fn check_entire_object(self, location: &str, object: &[u8]) -> Result<Self, VerifyError> {
        let signed_by_issuer = match (&self.statement, &self.foreign_content) {
            _ if self.identifies_objects_by_hash() => {
                return self.check_any_hash(location, [Hash::of(object)]);
            }
            (Some(statement), _) => statement.check_object(object),
            (.., Some(ForeignContent::Payload(payload))) if payload == object => Ok(false),
            (.., Some(ForeignContent::Digest(envelope))) if envelope.matches_content(object) => {
                Ok(false)
            }
            (.., Some(_)) => Err(OTHER_OBJECT),
            _ => return Err(VerifyError::NotApplicable("an object", self.kind)),
        };
        self.with_object(location, true, signed_by_issuer)
    }

    /// Returns whether the proof identifies its objects by hash and has already verified their
    /// signatures.
    fn identifies_objects_by_hash(&self) -> bool {
        self.fork.is_some() || self.receipt.is_some()
    }

    fn check_any_hash(
        self,
        location: &str,
        hashes: impl IntoIterator<Item = Hash>,
    ) -> Result<Self, VerifyError> {
        let mut hashes = hashes.into_iter();
        if let Some(receipt) = &self.receipt {
            let has_receipt = hashes.any(|hash| hash == receipt.hash);
            return self.with_object(
                location,
                false,
                has_receipt.then_some(true).ok_or(OTHER_OBJECT),
            );
        }
        let sides = (self.fork.as_ref()).map(|fork| [fork.held().hash, fork.offered().hash]);
        match hashes.any(|hash| sides.is_some_and(|sides| sides.contains(&hash))) {
            true => Ok(self),
            false => Err(Refutation::NeitherSide.into()),
        }
    }

    fn with_object(
        self,
        location: &str,
        whole_file: bool,
        signed_by_issuer: Result<bool, ProofError>,
    ) -> Result<Self, VerifyError> {
        let signed_by_issuer =
            signed_by_issuer.map_err(|cause| Refutation::OtherObject(location.into(), cause))?;
        Ok(Self {
            // Any issuer can register another issuer's checkpoint in its own stream.
            unique: self.unique && signed_by_issuer,
            object: Some(ObjectMatch {
                place: location.into(),
                whole_file,
                signed_by_issuer,
            }),
            ..self
        })
    }
}

const OTHER_OBJECT: ProofError =
    ProofError::ObjectMismatch("the statement is not about this file, nor about an object in it");
