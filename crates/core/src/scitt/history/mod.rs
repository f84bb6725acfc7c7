//! An issuer's history: the epochs, evidence and key events that a witness has logged for it.

mod page;
mod reader;
mod selection;

use std::collections::HashSet;

use serde::Serialize;

pub use self::{
    page::{HistoryPage, LoggedStatement},
    reader::HistoryReader,
    selection::EpochSelection,
};
use super::{EpochClaim, Fork, ForkError, Statement, StatementError, Stream};
use crate::format::{Hash, PublicKey};

/// An error from verifying a history. The error is attributable to the witness, never to the
/// issuer.
#[derive(Debug, thiserror::Error)]
#[error("page {page} of the history is invalid: {cause}")]
pub struct HistoryError {
    /// The 1-based page number.
    pub page: usize,
    /// The error in that page.
    #[source]
    pub cause: HistoryPageError,
    /// The raw pages up to the invalid one. If the witness signed them, they prove its error.
    pub pages: Vec<Vec<u8>>,
}

/// An error in one history page.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HistoryPageError {
    /// The page, or a statement in it, is malformed or forged.
    #[error(transparent)]
    Statement(#[from] StatementError),
    /// An evidence entry does not prove a fork.
    #[error(transparent)]
    Evidence(#[from] ForkError),
    /// The page is signed by this key instead of the pinned one.
    #[error("the page is signed by another key than the pinned witness key")]
    KeyMismatch(PublicKey),
    /// The page violates the rule that the message states.
    #[error("{0}")]
    Rule(&'static str),
    /// The witness returned no usable response.
    #[error(transparent)]
    RequestFailed(Box<dyn std::error::Error + Send + Sync>),
}

impl From<&'static str> for HistoryPageError {
    fn from(rule: &'static str) -> Self {
        Self::Rule(rule)
    }
}

/// An issuer's history at one witness, verified against the issuer's signatures.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// The witness that signed the pages.
    pub witness: PublicKey,
    /// The issuer's key.
    pub issuer: PublicKey,
    /// The size of the log at the last page.
    pub tree_size: u64,
    /// The root at that size.
    pub root: Hash,
    /// The witness's time at the last page.
    pub time_ms: u64,
    /// The range of logged epochs, if any.
    #[serde(skip)]
    pub stream: Option<Stream>,
    /// The requested epochs, in order.
    pub epochs: Vec<WitnessedEpoch>,
    /// The evidence against those epochs.
    pub evidence: Vec<WitnessedFork>,
    /// The key that this key succeeds. The predecessor's history applies to this key too.
    pub predecessor: Option<PublicKey>,
    /// The key that succeeds this key.
    pub successor: Option<PublicKey>,
    /// The registration time of this key's revocation, as the witness reports it.
    pub revoked_ms: Option<u64>,
    /// The log index of that revocation. Indexes order entries; registration times do not.
    pub revoked_index: Option<u64>,
    /// The signed pages, which [`Self::verify`] can check again offline.
    #[serde(skip)]
    pub pages: Vec<Vec<u8>>,
    /// The request time by the client's clock, if known.
    #[serde(skip)]
    pub asked_ms: Option<u64>,
    /// Whether the client had no storage in which to persist the witness's tree heads.
    #[serde(skip)]
    pub not_remembered: bool,
    /// Whether the history passed a freshness check before it was saved.
    #[serde(skip)]
    pub known_recent: bool,
}

/// A logged epoch.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WitnessedEpoch {
    /// The claim that the issuer signed.
    #[serde(flatten)]
    pub claim: EpochClaim,
    /// The entry's index.
    pub index: u64,
    /// The registration time, as the witness reports it.
    pub registered_ms: u64,
    /// The issuer's statement, for [`Fork::prove`].
    #[serde(skip)]
    pub statement: Vec<u8>,
}

/// One evidence entry.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WitnessedFork {
    /// The verified fork.
    #[serde(flatten)]
    pub fork: Fork,
    /// The entry's id.
    pub id: Hash,
    /// The entry's index.
    pub index: u64,
    /// The registration time, as the witness reports it.
    pub registered_ms: u64,
}

impl History {
    /// Verifies saved `pages` that start at the genesis, and returns the history. Their nonce does
    /// not prove freshness.
    ///
    /// # Errors
    ///
    /// Fails if a page is invalid or missing.
    pub fn verify(
        pages: Vec<Vec<u8>>,
        witness: PublicKey,
        issuer: PublicKey,
    ) -> Result<Self, HistoryError> {
        let first_page = pages.first().and_then(|page| parse_page(page));
        let mut reader = HistoryReader::new(
            witness,
            issuer,
            first_page.map(|page| page.nonce).unwrap_or_default(),
            0,
        );
        for page in pages {
            reader.skip_to(parse_page(&page).map_or(0, |page| page.from));
            reader.push(page)?;
        }
        reader.skip_to(u64::MAX);
        reader.finish()
    }

    /// Returns the size and root of each tree that the pages describe.
    pub fn trees(&self) -> Vec<(u64, Hash)> {
        let pages = self.pages.iter().filter_map(|page| parse_page(page));
        let mut trees: Vec<_> = pages.map(|page| (page.tree_size, page.root)).collect();
        trees.dedup();
        trees
    }

    /// Returns whether `self` contains everything in `older`, as a later response of an honest
    /// witness does.
    pub fn extends(&self, older: &Self) -> bool {
        fn is_preserved<T: PartialEq>(new: Option<T>, old: Option<T>) -> bool {
            old.is_none() || new == old
        }
        let evidence: HashSet<_> = self.evidence.iter().map(|evidence| evidence.id).collect();
        let is_epoch_unchanged = |old: &WitnessedEpoch| {
            let entry = |epoch: &WitnessedEpoch| (epoch.claim, epoch.index, epoch.registered_ms);
            self.find_epoch(old.claim.epoch)
                .is_none_or(|new| entry(new) == entry(old))
        };
        let is_stream_extended = |old: Stream| {
            self.stream
                .is_some_and(|new| new.first == old.first && new.last >= old.last)
        };
        // Two responses for the same tree must be identical.
        let summary = |history: &Self| {
            let revocation = (history.revoked_index, history.revoked_ms);
            let events = (history.predecessor, history.successor, revocation);
            (history.root, history.stream, history.evidence.len(), events)
        };
        (self.tree_size > older.tree_size || summary(self) == summary(older))
            && older.stream.is_none_or(is_stream_extended)
            && older.epochs.iter().all(is_epoch_unchanged)
            && older.evidence.iter().all(|old| evidence.contains(&old.id))
            && is_preserved(self.predecessor, older.predecessor)
            && is_preserved(self.successor, older.successor)
            && is_preserved(self.revoked_ms, older.revoked_ms)
            && is_preserved(self.revoked_index, older.revoked_index)
    }

    /// Returns the logged epoch numbered `epoch`.
    pub fn find_epoch(&self, epoch: u64) -> Option<&WitnessedEpoch> {
        let index = self
            .epochs
            .binary_search_by_key(&epoch, |logged| logged.claim.epoch);
        Some(&self.epochs[index.ok()?])
    }
}

fn parse_page(bytes: &[u8]) -> Option<HistoryPage> {
    HistoryPage::from_statement(&Statement::parse(bytes).ok()?).ok()
}
