//! The inputs of an audit.

use std::collections::BTreeMap;

use cedulon_books::{MAX_CLOCK_SKEW_MS, Settlement, SignedExtract};
use cedulon_core::{
    format::{KeyError, PublicKey},
    objects::{Checkpoint, Signed},
    scitt::{History, HistoryError},
    tlog::{ConsistencyProof, TrustPolicy},
};

use super::{carried::Carried, error::AuditError, period::Period, policy::PolicyDocument};

/// What the auditor knows from outside the audited files. Nothing inside them is trusted.
#[derive(Debug, Clone, Default)]
pub struct Terms {
    /// The keys under which receipts and checkpoints count. Each has its own chain.
    pub issuer_keys: Vec<Pin>,
    /// The key that must have signed each extract.
    pub rail_key: Option<Pin>,
    /// The rail's other keys, if it has had several. Any of them may have signed an extract.
    pub other_rail_keys: Vec<Pin>,
    /// Payees, each with a key that its countersignatures may have.
    pub payee_keys: Vec<(String, Pin)>,
    /// Payees, each with another name that the rail's rows may give it. Case does not matter.
    pub payee_aliases: Vec<(String, String)>,
    /// The keys that may sign manifests.
    pub manifest_keys: Vec<Pin>,
    /// The witness's key. If set, [`Evidence::histories`] must contain each issuer key's history.
    pub witness_key: Option<PublicKey>,
    /// The same witness's other keys, if it has had several.
    pub other_witness_keys: Vec<PublicKey>,
    /// Additional witnesses. Suppression is then ruled out only if more than half of all witnesses
    /// confirm the books.
    pub other_witnesses: Vec<PublicKey>,
    /// Accepts an audit with no pinned witness, which a second set of books would pass. Otherwise
    /// such an audit warns with `witness-not-pinned`. A witness that is pinned is always checked.
    pub no_witness: bool,
    /// The cosigners that must have signed the histories' trees, as proven by
    /// [`Evidence::cosigned`].
    pub quorum: Option<TrustPolicy>,
    /// The account under audit.
    pub account: Option<String>,
    /// The account's rail.
    pub rail: Option<String>,
    /// The first instant of the period under audit, in POSIX milliseconds.
    pub from_ms: Option<u64>,
    /// The exclusive end of the period under audit.
    pub to_ms: Option<u64>,
    /// The maximum skew between the rail's clock and the issuer's: at most 5 minutes. It overrides
    /// an extract's own value.
    pub clock_skew_ms: Option<u64>,
    /// How far apart a row and its receipt may lie, for a rail that books payments days later.
    pub booking_lag_ms: Option<u64>,
    /// How long an epoch may wait to be registered. `None` is 24 hours.
    pub max_delay_ms: Option<u64>,
    /// The decimals of currencies that ISO 4217 does not list, for amounts in major units.
    pub decimals: BTreeMap<String, u8>,
}

impl Terms {
    /// Checks that `clock_skew_ms` does not exceed `MAX_CLOCK_SKEW_MS`.
    ///
    /// # Errors
    ///
    /// Returns [`AuditError::ClockSkewTooLarge`] if it does.
    pub fn validate_clock_skew(&self) -> Result<(), AuditError> {
        (self.clock_skew_ms <= Some(MAX_CLOCK_SKEW_MS))
            .then_some(())
            .ok_or(AuditError::ClockSkewTooLarge)
    }

    pub(super) fn validate(&self) -> Result<(), AuditError> {
        self.validate_clock_skew()?;
        match self.from_ms.zip(self.to_ms) {
            _ if self.quorum.is_some() && !self.pins_witness() => Err(AuditError::NoWitness),
            None if self.booking_lag_ms.is_some() => Err(AuditError::LagWithoutPeriod),
            _ if self.issuer_keys.is_empty() => Err(AuditError::NoIssuerKey),
            Some((from, to)) if to <= from => Err(AuditError::EmptyPeriod),
            _ => Ok(()),
        }
    }

    /// Returns whether `key` is a pinned issuer key.
    pub fn pins_issuer(&self, key: PublicKey) -> bool {
        self.issuer_keys.contains(&Pin::Key(key))
    }

    pub(super) fn rail_keys(&self) -> impl Iterator<Item = &Pin> {
        self.rail_key.iter().chain(&self.other_rail_keys)
    }

    /// Returns the keys of each pinned witness. A key that is pinned twice gets one vote.
    pub fn list_witness_keys(&self) -> Vec<Vec<PublicKey>> {
        let first = self.witness_key.iter().chain(&self.other_witness_keys);
        let mut witnesses = vec![first.copied().collect::<Vec<_>>()];
        for key in &self.other_witnesses {
            if !witnesses.iter().any(|keys| keys.contains(key)) {
                witnesses.push(vec![*key]);
            }
        }
        witnesses.retain(|keys| !keys.is_empty());
        witnesses
    }

    /// Returns whether at least one witness key is pinned.
    pub fn pins_witness(&self) -> bool {
        !self.list_witness_keys().is_empty()
    }

    pub(super) fn states_period(&self) -> bool {
        self.from_ms.is_some() && self.to_ms.is_some()
    }

    /// Returns the stated period, with each unstated end taken from `default`.
    pub(super) fn resolve_period(&self, default: Option<Period>) -> Option<Period> {
        // A default must not invert the period, since no epoch would then overlap it.
        let latest_start = self.to_ms.map_or(u64::MAX, |to| to.saturating_sub(1));
        let start_ms = self
            .from_ms
            .or(default.map(|span| span.start_ms.min(latest_start)))?;
        let earliest_end = start_ms.saturating_add(1);
        let end_ms = self
            .to_ms
            .or(default.map(|span| span.end_ms.max(earliest_end)))?;
        Some(Period::new(start_ms, end_ms))
    }
}

/// A key that the auditor obtained out of band.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pin {
    /// The key.
    Key(PublicKey),
    /// The key cannot be decoded. The audit fails with an input error, which implicates neither the
    /// issuer nor the rail.
    Unreadable(KeyError),
}

impl Pin {
    /// Returns the key, if it is readable.
    pub fn key(self) -> Option<PublicKey> {
        match self {
            Self::Key(key) => Some(key),
            Self::Unreadable(_) => None,
        }
    }
}

impl From<PublicKey> for Pin {
    fn from(key: PublicKey) -> Self {
        Self::Key(key)
    }
}

/// The evidence that the books are compared with.
#[derive(Debug, Default)]
pub struct Evidence {
    /// Adjacent windows of one account and rail, each with the name of its file.
    pub extracts: Vec<(String, SignedExtract)>,
    /// Unsigned rows. With an extract they must agree with it; without one, they replace it.
    pub settlements: Option<Vec<Settlement>>,
    /// Refunds and deposits. The report lists them, and they match nothing.
    pub incoming: Vec<Settlement>,
    /// For each issuer key whose books do not start at its genesis, the checkpoint before them.
    pub after: Vec<Signed<Checkpoint>>,
    /// The gate's policy documents. With any, the receipts are checked against them.
    pub policies: Vec<PolicyDocument>,
    /// The state from the previous period's audit.
    pub carried: Option<Carried>,
    /// The witness's response for each issuer key.
    pub histories: Vec<Result<History, HistoryError>>,
    /// For a quorum: the tree head that the witness served just before those responses, as an
    /// extension of size 0; and for each of their [`History::trees`], the proof that a cosigned
    /// tree head extends it.
    pub cosigned: Vec<ConsistencyProof>,
}
