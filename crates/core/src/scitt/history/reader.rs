//! Verification of an issuer's history. A dishonest witness can cause an error, but cannot falsely
//! accuse the issuer.

use super::{
    History, HistoryError, HistoryPage, HistoryPageError, LoggedStatement, WitnessedEpoch,
    WitnessedFork,
};
use crate::{
    format::{Hash, PublicKey, Verifier, merkle},
    parallel,
    scitt::{EpochClaim, Fork, KeyEvent, Kind, Statement, Stream},
};

/// Verifies a history incrementally, one page at a time.
pub struct HistoryReader {
    history: History,
    nonce: Vec<u8>,
    next: Option<u64>,
    /// The last page's [`HistoryPage::next_evidence`].
    next_evidence: Option<u64>,
    verifier: Verifier,
}

impl HistoryReader {
    /// Creates a reader that expects pages with `nonce`, starting at epoch `from`.
    pub fn new(witness: PublicKey, issuer: PublicKey, nonce: Vec<u8>, from: u64) -> Self {
        let history = History {
            witness,
            issuer,
            tree_size: 0,
            root: Hash::default(),
            time_ms: 0,
            stream: None,
            epochs: Vec::new(),
            evidence: Vec::new(),
            predecessor: None,
            successor: None,
            revoked_ms: None,
            revoked_index: None,
            pages: Vec::new(),
            asked_ms: None,
            not_remembered: false,
            known_recent: false,
        };
        Self {
            history,
            nonce,
            next: Some(from),
            next_evidence: None,
            verifier: Verifier::default(),
        }
    }

    /// Returns the start epoch of the next page to request, or `None` after the last page.
    pub fn next_from(&self) -> Option<u64> {
        self.next
    }

    /// Returns the history from the pages read so far.
    pub fn partial_history(&self) -> &History {
        &self.history
    }

    /// Skips towards `epoch` without skipping any evidence, and returns [`Self::next_from`].
    pub fn skip_to(&mut self, epoch: u64) -> Option<u64> {
        // Without `next_evidence`, no epoch may be skipped. The member is absent from responses to
        // requests without a `limit`, and from the pages that release 0.1.0 saved.
        let target_epoch = epoch.min(self.next_evidence.unwrap_or(0));
        self.next =
            (self.next.map(|next| next.max(target_epoch))).filter(|_| target_epoch < u64::MAX);
        self.next
    }

    /// Verifies `page` and appends it to the history.
    ///
    /// # Errors
    ///
    /// Fails if `page` is invalid, or is inconsistent with the request or the previous pages.
    pub fn push(&mut self, page: Vec<u8>) -> Result<(), HistoryError> {
        if let Err(cause) = self.apply_page(&page) {
            let mut error = self.build_error(cause);
            error.pages.push(page);
            return Err(error);
        }
        self.history.pages.push(page);
        Ok(())
    }

    /// Returns the complete history.
    ///
    /// # Errors
    ///
    /// Fails if a page is missing.
    pub fn finish(self) -> Result<History, HistoryError> {
        match self.next {
            None => Ok(self.history),
            Some(_) => Err(self.build_error("the page is missing".into())),
        }
    }

    fn build_error(&self, cause: HistoryPageError) -> HistoryError {
        HistoryError {
            page: self.history.pages.len() + 1,
            cause,
            pages: self.history.pages.clone(),
        }
    }

    fn apply_page(&mut self, bytes: &[u8]) -> Result<(), HistoryPageError> {
        let signed = Statement::verify(bytes)?;
        if *signed.issuer() != self.history.witness {
            return Err(HistoryPageError::KeyMismatch(*signed.issuer()));
        }
        let page = HistoryPage::from_statement(&signed)?;
        require(
            page.issuer == self.history.issuer,
            "the page is about another issuer",
        )?;
        require(
            page.nonce == self.nonce,
            "the page has another nonce, so it may be a replay",
        )?;
        require(
            Some(page.from) == self.next,
            "the page does not start where the previous page ends",
        )?;
        let History {
            tree_size,
            root,
            stream,
            ..
        } = self.history;
        require(
            page.tree_size > tree_size || (page.tree_size, page.root) == (tree_size, root),
            "the log shrank or changed between pages",
        )?;
        let is_stream_extended = |old: Stream| {
            page.stream
                .is_some_and(|new| new.first == old.first && new.last >= old.last)
        };
        require(
            stream.is_none_or(is_stream_extended),
            "the range of logged epochs changed between pages",
        )?;

        self.apply_epochs(&page)?;
        self.apply_evidence(&page)?;
        self.apply_key_events(&page)?;
        (self.next, self.next_evidence) = (page.next, page.next_evidence);
        let history = &mut self.history;
        (
            history.tree_size,
            history.root,
            history.time_ms,
            history.stream,
        ) = (page.tree_size, page.root, page.time_ms, page.stream);
        Ok(())
    }

    fn apply_epochs(&mut self, page: &HistoryPage) -> Result<(), HistoryPageError> {
        let Some(stream) = page.stream.filter(|stream| page.from <= stream.last) else {
            return require(
                page.epochs.is_empty() && page.next.is_none(),
                "the page lists epochs outside the logged range",
            );
        };
        let claims =
            parallel::map_chunks(&page.epochs, 64, |chunk| self.verify_epoch_claims(chunk))
                .into_iter()
                .collect::<Result<Vec<_>, _>>()?;
        let mut expected = Some(page.from.max(stream.first));
        for (logged, claim) in page.epochs.iter().zip(claims.into_iter().flatten()) {
            require(
                Some(claim.epoch) == expected && claim.epoch <= stream.last,
                "an epoch is left out or out of order",
            )?;
            require(
                claim.prev.is_none() == (claim.epoch == stream.first),
                "the first epoch is not the genesis",
            )?;
            let is_successor = |previous: &WitnessedEpoch| {
                let after_skip = claim.epoch - previous.claim.epoch > 1;
                (after_skip || claim.prev == Some(previous.claim.hash))
                    && logged.index > previous.index
            };
            require(
                self.history.epochs.last().is_none_or(is_successor),
                "the epochs do not form one chain",
            )?;
            expected = claim
                .epoch
                .checked_add(1)
                .filter(|next| *next <= stream.last);
            let (index, registered_ms) = (logged.index, logged.registered_ms);
            self.history.epochs.push(WitnessedEpoch {
                claim,
                index,
                registered_ms,
                statement: logged.statement.clone(),
            });
        }
        require(
            page.next == expected,
            "the page ends before the last logged epoch",
        )?;
        require(
            page.epochs
                .last()
                .is_some_and(|last| is_included(last, page)),
            "the last statement is not proven to be in the log",
        )
    }

    fn verify_epoch_claims(
        &self,
        chunk: &[LoggedStatement],
    ) -> Result<Vec<EpochClaim>, HistoryPageError> {
        let statements =
            Statement::verify_all(chunk.iter().map(|logged| &logged.statement), &self.verifier);
        let claims = statements.iter().map(|statement| {
            statement
                .as_ref()
                .ok()
                .filter(|statement| *statement.issuer() == self.history.issuer)?
                .epoch_claim()
                .copied()
        });
        Ok(claims
            .collect::<Option<_>>()
            .ok_or("the page lists a statement that is not a checkpoint signed by the issuer")?)
    }

    fn apply_key_events(&mut self, page: &HistoryPage) -> Result<(), HistoryPageError> {
        require(
            page.key_events.len() <= 3,
            "the page lists more key events than a key can have",
        )?;
        let history = &mut self.history;
        for logged in &page.key_events {
            let statement = Statement::verify(&logged.statement)?;
            require(
                is_included(logged, page),
                "a key event is not proven to be in the log",
            )?;
            let is_by_issuer = *statement.issuer() == history.issuer;
            match *statement.kind() {
                Kind::KeyEvent(KeyEvent::Revocation) if is_by_issuer => {
                    history.revoked_ms = Some(logged.registered_ms);
                    history.revoked_index = Some(logged.index);
                }
                Kind::KeyEvent(KeyEvent::Succession { successor }) if is_by_issuer => {
                    history.successor = Some(successor)
                }
                _ if statement.successor() == Some(history.issuer) => {
                    history.predecessor = Some(*statement.issuer())
                }
                _ => return Err("the page lists a key event that is not this key's".into()),
            }
        }
        Ok(())
    }

    fn apply_evidence(&mut self, page: &HistoryPage) -> Result<(), HistoryPageError> {
        for logged in &page.evidence {
            let statement = Statement::verify(&logged.statement)?;
            let fork = Fork::from_evidence(&statement)?;
            require(
                *fork.accused() == self.history.issuer,
                "the page lists evidence against another key",
            )?;
            require(
                is_included(logged, page),
                "the evidence is not proven to be in the log",
            )?;
            let (index, registered_ms) = (logged.index, logged.registered_ms);
            self.history.evidence.push(WitnessedFork {
                fork,
                id: statement.id(),
                index,
                registered_ms,
            });
        }
        Ok(())
    }
}

fn is_included(logged: &LoggedStatement, page: &HistoryPage) -> bool {
    let leaf = merkle::leaf_hash(&Hash::of(&logged.statement).0);
    logged
        .path
        .as_ref()
        .and_then(|path| merkle::compute_inclusion_root(leaf, logged.index, page.tree_size, path))
        == Some(page.root)
}

fn require(condition: bool, message: &'static str) -> Result<(), HistoryPageError> {
    condition.then_some(()).ok_or_else(|| message.into())
}
