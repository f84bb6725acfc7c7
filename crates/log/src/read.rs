//! Read operations. Each takes one tree head first, so that size, root and path are consistent.

use cedulon_core::{
    format::{Hash, merkle},
    scitt::{
        StatementError, TransparentStatement,
        wire::{SearchMatch, SearchPage},
    },
};

use super::{
    error::LogError,
    handle::Log,
    store::{Entry, Query},
};

/// The maximum number of entries that one page of a search examines.
const SEARCH_PAGE_SIZE: usize = 256;

impl Log {
    /// Returns a receipt for entry `id` at the latest tree head, or `None` if it is not in the log.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] while the witness may not sign, or if the store cannot be read.
    pub fn read_receipt(&self, id: &Hash) -> Result<Option<Vec<u8>>, LogError> {
        Ok(self.read_receipts(&[*id])?.pop().flatten())
    }

    /// Returns [`Self::read_receipt`] for each of `ids`, with the database round trips of a single
    /// call.
    ///
    /// # Errors
    ///
    /// Fails like [`Self::read_receipt`].
    pub fn read_receipts(&self, ids: &[Hash]) -> Result<Vec<Option<Vec<u8>>>, LogError> {
        let head = self.read_head()?;
        let located = self.publisher.store.locate(ids, head.size())?;
        let receipt = |(index, siblings)| head.inclusion_receipt(index, siblings);
        Ok(located
            .into_iter()
            .map(|location| location.map(receipt))
            .collect())
    }

    /// Returns the statement of entry `id` with a receipt at the latest tree head, or `None` if it
    /// is not in the log.
    ///
    /// # Errors
    ///
    /// Fails like [`Self::read_receipt`].
    pub fn read_transparent_statement(&self, id: &Hash) -> Result<Option<Vec<u8>>, LogError> {
        let head = self.read_head()?;
        let located = self.publisher.store.locate(&[*id], head.size())?;
        let Some((index, siblings)) = located.into_iter().flatten().next() else {
            return Ok(None);
        };
        let receipt = head.inclusion_receipt(index, siblings);
        let (store, statement) = (
            &self.publisher.store,
            self.publisher.store.read_statement(index)?,
        );
        let bytes = match statement.has_detached_certificates() {
            true => statement.with_certificates(store.read_statement(index - 1)?.payload())?,
            false => statement.bytes().into(),
        };
        Ok(Some(
            TransparentStatement::parse(&bytes)
                .map_err(StatementError::from)?
                .with_receipt(&receipt),
        ))
    }

    /// Returns the entry at `index`, or `None` if `index` is beyond the tree head.
    ///
    /// # Errors
    ///
    /// Fails like [`Self::read_receipt`].
    pub fn read_entry(&self, index: u64) -> Result<Option<Entry>, LogError> {
        (index < self.read_head()?.size())
            .then(|| self.publisher.store.read_entry(index))
            .transpose()
    }

    /// Returns the Transparent Statement of the policy in force.
    ///
    /// # Errors
    ///
    /// Fails like [`Self::read_receipt`].
    pub fn read_policy(&self) -> Result<Vec<u8>, LogError> {
        let index = self
            .publisher
            .store
            .find_policy_index(self.read_head()?.size())?;
        self.read_transparent_statement(&self.publisher.store.read_statement(index)?.id())?
            .ok_or(LogError::CorruptEntry(index))
    }

    /// Returns a receipt that the tree of size `to` extends that of size `from`, or `None` unless 0
    /// < `from` < `to` ≤ the log's size.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the witness cannot sign, or the stored hashes are unreadable or
    /// corrupt.
    pub fn prove_consistency(&self, from: u64, to: u64) -> Result<Option<Vec<u8>>, LogError> {
        let (log, latest) = (&self.publisher, self.read_head()?);
        if from == 0 || from >= to || to > latest.size() {
            return Ok(None);
        }
        let nodes = log.store.read_nodes(&merkle::consistency_nodes(from, to))?;
        if to == latest.size() {
            return Ok(Some(latest.consistency_receipt(from, nodes)));
        }
        // Corrupt hashes must not be signed, so first prove that the tree of size `to` is a prefix.
        let tree = log.store.read_frontier(to)?.to_tree();
        let path_to_latest = latest.tree().finish_path(
            to - 1,
            log.store
                .read_nodes(&merkle::consistency_nodes(to, latest.size()))?,
        );
        if merkle::compute_consistency_root(to, tree.root(), latest.size(), &path_to_latest)
            != Some(latest.tree().root())
        {
            return Err(LogError::CorruptEntry(to - 1));
        }
        let head = log.sign(tree, log.store.read_entry(to - 1)?.registered_ms)?;
        Ok(Some(head.consistency_receipt(from, nodes)))
    }

    /// Returns a page of the entries that match `query`, starting at index `from`.
    ///
    /// # Errors
    ///
    /// Fails like [`Self::read_receipt`].
    pub fn search(&self, query: &Query, from: u64) -> Result<SearchPage, LogError> {
        let size = self.read_head()?.size();
        let mut candidates =
            self.publisher
                .store
                .find_candidates(query, from, SEARCH_PAGE_SIZE + 1)?;
        candidates.retain(|index| *index < size);
        let mut page = SearchPage {
            entries: Vec::new(),
            next: candidates.get(SEARCH_PAGE_SIZE).copied(),
        };
        for index in candidates.into_iter().take(SEARCH_PAGE_SIZE) {
            let statement = self.publisher.store.read_statement(index)?;
            let issuer = statement.iss().clone();
            if query.matches(&statement) {
                page.entries.push(SearchMatch {
                    id: statement.id(),
                    index,
                    issuer,
                });
            }
        }
        Ok(page)
    }
}
