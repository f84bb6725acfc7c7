//! Ordered keys for the entries that are looked up by content: epochs, evidence, policies and key
//! events.

use std::ops::RangeInclusive;

use cedulon_core::{
    format::PublicKey,
    scitt::{Fork, ForkKind, KeyFact, Kind, Statement},
};

use crate::error::LogError;

/// A type byte, an issuer's key, a big-endian number and a subtype. Keys sort by their bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LookupKey(pub [u8; 42]);

const POLICY: u8 = b'p';
const EPOCH: u8 = b'e';
const EVIDENCE: u8 = b'f';
const EVIDENCE_BY_INDEX: u8 = b'g';
const KEY_FACT: u8 = b'k';

impl LookupKey {
    /// Returns the keys of `statement`, the entry at `index`.
    pub(crate) fn for_entry(statement: &Statement, index: u64) -> Result<Vec<Self>, LogError> {
        Ok(match statement.kind() {
            Kind::Policy => vec![Self::policy(index)],
            Kind::Evidence => {
                let fork =
                    Fork::from_evidence(statement).map_err(|_| LogError::CorruptEntry(index))?;
                vec![
                    Self::evidence(fork.accused(), fork.held().epoch, fork.kind()),
                    Self::evidence_at(index),
                ]
            }
            Kind::CheckpointAnchor(claim) | Kind::WholeCheckpoint(claim) => {
                vec![Self::epoch(statement.issuer(), claim.epoch)]
            }
            _ => statement
                .key_facts()
                .into_iter()
                .map(Self::key_fact)
                .collect(),
        })
    }

    pub(crate) fn key_fact(fact: KeyFact) -> Self {
        let (key, subtype) = match fact {
            KeyFact::HasPredecessor(key) => (key, 0),
            KeyFact::HasSuccessor(key) => (key, 1),
            KeyFact::Revoked(key) => (key, 2),
        };
        Self::new(KEY_FACT, key.as_bytes(), 0, subtype)
    }

    pub(crate) fn key_facts(key: PublicKey) -> RangeInclusive<Self> {
        Self::key_fact(KeyFact::HasPredecessor(key))..=Self::key_fact(KeyFact::Revoked(key))
    }

    pub(crate) fn policy(index: u64) -> Self {
        Self::new(POLICY, &[], index, 0)
    }

    pub(crate) fn epoch(issuer: &PublicKey, epoch: u64) -> Self {
        Self::new(EPOCH, issuer.as_bytes(), epoch, 0)
    }

    pub(crate) fn evidence(issuer: &PublicKey, held_epoch: u64, kind: ForkKind) -> Self {
        let subtype = match kind {
            ForkKind::Equivocation => 0,
            ForkKind::PrefixDeletion => 1,
        };
        Self::new(EVIDENCE, issuer.as_bytes(), held_epoch, subtype)
    }

    pub(crate) fn evidence_against(
        issuer: &PublicKey,
        epochs: RangeInclusive<u64>,
    ) -> RangeInclusive<Self> {
        Self::evidence(issuer, *epochs.start(), ForkKind::Equivocation)
            ..=Self::evidence(issuer, *epochs.end(), ForkKind::PrefixDeletion)
    }

    pub(crate) fn evidence_at(index: u64) -> Self {
        Self::new(EVIDENCE_BY_INDEX, &[], index, 0)
    }

    pub(crate) fn epochs_from(issuer: &PublicKey, from: u64) -> RangeInclusive<Self> {
        Self::epoch(issuer, from)..=Self::epoch(issuer, u64::MAX)
    }

    /// Returns the issuer, if this is an epoch's key.
    pub(crate) fn issuer_of_epoch(&self) -> Option<PublicKey> {
        (self.0[0] == EPOCH)
            .then(|| PublicKey::Ed25519(std::array::from_fn(|offset| self.0[1 + offset])))
    }

    /// Returns the key's number: an entry index or an epoch.
    pub(crate) fn number(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|offset| self.0[33 + offset]))
    }

    /// Builds a key. Only Ed25519 issuers have streams and key events. A P-256 issuer maps to all
    /// zeros, a key under which no signature verifies, so a lookup for it finds nothing.
    fn new(tag: u8, key: &[u8], number: u64, subtype: u8) -> Self {
        let mut bytes = [0; 42];
        bytes[0] = tag;
        bytes[1..33].copy_from_slice(&<[u8; 32]>::try_from(key).unwrap_or_default());
        bytes[33..41].copy_from_slice(&number.to_be_bytes());
        bytes[41] = subtype;
        Self(bytes)
    }
}
