//! Detection of entries that a signed history page omits from the tree that it describes.

use std::collections::{HashMap, HashSet};

use crate::{
    format::{Hash, PublicKey, cbor},
    scitt::{EpochClaim, Fork, HistoryPage, Kind, Statement, StatementError},
};

/// A history page with a valid signature.
#[derive(Debug, Clone)]
pub struct SignedPage {
    /// The statement that the witness signed.
    pub signed: Statement,
    /// The decoded payload of `signed`, whose `epochs` were moved into an index.
    pub page: HistoryPage,
    epochs: HashMap<u64, EpochClaim>,
    other_entries: HashSet<Hash>,
}

impl SignedPage {
    /// Parses and verifies one page, as a witness sends it, or a CBOR sequence of pages, as an
    /// audit saves it.
    ///
    /// # Errors
    ///
    /// Fails if a page is malformed, has an invalid signature or describes an empty log.
    pub fn verify_all(bytes: &[u8]) -> Result<Vec<Self>, StatementError> {
        match bytes {
            [] => Ok(vec![Self::verify(bytes)?]),
            _ => cbor::split_sequence(bytes)
                .map(|page| Self::verify(page?))
                .collect(),
        }
    }

    /// Parses one page and verifies its signature.
    ///
    /// # Errors
    ///
    /// Returns a [`StatementError`] if `bytes` is not a validly signed page of a non-empty log.
    pub fn verify(bytes: &[u8]) -> Result<Self, StatementError> {
        let signed = Statement::verify(bytes)?;
        let mut page = HistoryPage::from_statement(&signed)?;
        if page.tree_size == 0 {
            return Err(StatementError::Rule("the page describes an empty log"));
        }
        let epochs = std::mem::take(&mut page.epochs)
            .into_iter()
            .filter_map(|logged| {
                let claim = *Statement::parse(&logged.statement).ok()?.epoch_claim()?;
                Some((claim.epoch, claim))
            });
        let others = page.evidence.iter().chain(&page.key_events);
        Ok(Self {
            signed,
            epochs: epochs.collect(),
            other_entries: others.map(|logged| Hash::of(&logged.statement)).collect(),
            page,
        })
    }

    /// Returns a description of `statement` if the page must list it but does not.
    pub fn find_omission(&self, statement: &Statement) -> Option<String> {
        let page = &self.page;
        let covers = |epoch| page.from <= epoch && page.next.is_none_or(|next| epoch < next);
        if let Some(claim) = statement.epoch_claim() {
            let epoch = claim.epoch;
            let is_listed = (page.stream)
                .is_some_and(|stream| (stream.first..=stream.last).contains(&epoch))
                && (!covers(epoch) || self.epochs.get(&epoch) == Some(claim));
            return (*statement.issuer() == page.issuer && !is_listed)
                .then(|| format!("epoch {epoch}"));
        }
        if self.other_entries.contains(&statement.id()) {
            return None;
        }
        if statement.kind() == &Kind::Evidence {
            let fork = Fork::from_evidence(statement).ok()?;
            let epoch = fork.held().epoch;
            let is_skipped = page.from <= epoch && Some(epoch) < page.next_evidence;
            return (*fork.accused() == page.issuer && (covers(epoch) || is_skipped))
                .then(|| format!("the evidence against epoch {epoch}"));
        }
        (statement.is_key_event_of(&page.issuer)).then(|| format!("a {}", statement.kind().name()))
    }
}

/// Returns the keys whose history `statement` may belong to: its issuer, and the accused or
/// successor key.
pub fn referenced_keys(statement: &Statement) -> impl Iterator<Item = PublicKey> {
    let other_key = match statement.kind() {
        Kind::Evidence => PublicKey::from_did(statement.subject()).ok(),
        _ => statement.successor(),
    };
    std::iter::once(*statement.issuer()).chain(other_key)
}
