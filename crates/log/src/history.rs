//! Builds and signs pages of one issuer's history.

use cedulon_core::{
    format::{PublicKey, merkle::Node},
    scitt::{HistoryPage, LoggedStatement, Statement, TreeHead},
};

use super::{
    error::LogError,
    handle::Log,
    store::{Order, key::LookupKey},
};

/// A page ends after the first epoch that makes its statements exceed this size.
const PAGE_BYTES: usize = 1 << 20;
/// The version of a client that specifies none. Later clients always specify theirs.
const DEFAULT_CLIENT_VERSION: u32 = 2;

/// An error from [`Log::read_history_for_client`].
#[derive(Debug, thiserror::Error)]
pub enum HistoryRequestError {
    /// The client is too old to verify the page, and would report it as invalid.
    #[error(
        "this history needs client version {required_version}, and the request has version {client_version}; upgrade the client"
    )]
    UpgradeRequired {
        /// The lowest client version that can verify the page.
        required_version: u32,
        /// The version in the request.
        client_version: u32,
    },
    /// The page cannot be read or signed.
    #[error(transparent)]
    Log(#[from] LogError),
}

impl Log {
    /// Returns the signed page of `issuer`'s history that starts at epoch `from`, bound to `nonce`.
    ///
    /// With a `limit`, the page has at most that many epochs, and states the epoch of the next
    /// evidence.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the witness may not sign, or the store or the signer fails.
    pub fn read_history(
        &self,
        issuer: &PublicKey,
        nonce: &[u8],
        from: u64,
        limit: Option<usize>,
    ) -> Result<Vec<u8>, LogError> {
        let page = self.read_history_page(issuer, nonce, from, limit)?;
        Ok(page.sign(&*self.publisher.signer)?.bytes().to_vec())
    }

    /// Like [`Self::read_history`], for a client that supports policy versions up to
    /// `client_version`.
    ///
    /// # Errors
    ///
    /// Also returns [`HistoryRequestError::UpgradeRequired`] if the page needs a later version.
    pub fn read_history_for_client(
        &self,
        issuer: &PublicKey,
        nonce: &[u8],
        from: u64,
        limit: Option<usize>,
        client_version: Option<u32>,
    ) -> Result<Vec<u8>, HistoryRequestError> {
        let page = self.read_history_page(issuer, nonce, from, limit)?;
        let signed_page = page.sign(&*self.publisher.signer).map_err(LogError::from)?;
        // Evidence may have been signed under a previous key, which was on a token.
        let evidence_versions = (page.evidence.iter()).filter_map(|logged| {
            Some(
                Statement::parse(&logged.statement)
                    .ok()?
                    .min_policy_version(),
            )
        });
        let page_version = match signed_page.is_prehashed() {
            true => signed_page.min_policy_version(),
            false => DEFAULT_CLIENT_VERSION,
        };
        let required_version = evidence_versions.fold(page_version, u32::max);
        let client_version = client_version.unwrap_or(DEFAULT_CLIENT_VERSION);
        if client_version < required_version {
            return Err(HistoryRequestError::UpgradeRequired {
                required_version,
                client_version,
            });
        }
        Ok(signed_page.bytes().to_vec())
    }

    fn read_history_page(
        &self,
        issuer: &PublicKey,
        nonce: &[u8],
        from: u64,
        limit: Option<usize>,
    ) -> Result<HistoryPage, LogError> {
        let (store, head) = (&self.publisher.store, self.read_head()?);
        // A history asserts that the log has nothing else, which an incomplete backup cannot know.
        self.publisher.require_complete()?;
        let max_epochs = limit.map_or(HistoryPage::MAX_EPOCHS, |limit| {
            limit.clamp(1, HistoryPage::MAX_EPOCHS)
        });
        let is_published = |(_, index): &(LookupKey, u64)| *index < head.size();
        let mut page = HistoryPage {
            issuer: *issuer,
            nonce: nonce.to_vec(),
            from,
            tree_size: head.size(),
            root: head.tree().root(),
            time_ms: (self.publisher.clock)(),
            stream: store.read_stream(issuer, head.size())?,
            epochs: Vec::new(),
            evidence: Vec::new(),
            key_events: Vec::new(),
            next: None,
            next_evidence: None,
        };
        let evidence_range = LookupKey::evidence_against(issuer, from..=u64::MAX);
        let mut evidence = store
            .scan(evidence_range, Order::Ascending, 2 * max_epochs)?
            .into_iter()
            .filter(is_published)
            .peekable();
        let mut byte_count = 0;
        for (key, index) in store
            .scan(
                LookupKey::epochs_from(issuer, from),
                Order::Ascending,
                max_epochs + 1,
            )?
            .into_iter()
            .filter(is_published)
        {
            if page.epochs.len() == max_epochs || byte_count > PAGE_BYTES {
                page.next = Some(key.number());
                break;
            }
            let logged = self.read_logged_entry(index)?;
            byte_count += logged.statement.len();
            page.epochs.push(logged);
            while let Some((_, index)) =
                evidence.next_if(|(evidence_key, _)| evidence_key.number() == key.number())
            {
                let mut logged = self.read_logged_entry(index)?;
                self.attach_inclusion_path(&mut logged, &head)?;
                byte_count += logged.statement.len();
                page.evidence.push(logged);
            }
        }
        if let Some((next, _)) = page.next.zip(limit) {
            // Unpublished evidence counts too, so that a reader can only skip less than it should,
            // never more.
            let later_range = LookupKey::evidence_against(issuer, next..=u64::MAX);
            let first = store.scan(later_range, Order::Ascending, 1)?.pop();
            page.next_evidence = Some(first.map_or(u64::MAX, |(key, _)| key.number()));
        }
        for (_, index) in store
            .scan(LookupKey::key_facts(*issuer), Order::Ascending, 3)?
            .into_iter()
            .filter(is_published)
        {
            let mut logged = self.read_logged_entry(index)?;
            self.attach_inclusion_path(&mut logged, &head)?;
            page.key_events.push(logged);
        }
        page.epochs
            .last_mut()
            .map(|last| self.attach_inclusion_path(last, &head))
            .transpose()?;
        Ok(page)
    }

    fn read_logged_entry(&self, index: u64) -> Result<LoggedStatement, LogError> {
        let entry = self.publisher.store.read_entry(index)?;
        Ok(LoggedStatement {
            statement: entry.statement,
            index,
            registered_ms: entry.registered_ms,
            path: None,
        })
    }

    fn attach_inclusion_path(
        &self,
        logged: &mut LoggedStatement,
        head: &TreeHead,
    ) -> Result<(), LogError> {
        let siblings: Vec<_> = Node {
            level: 0,
            index: logged.index,
        }
        .siblings(head.size())
        .collect();
        logged.path = Some(
            head.tree()
                .finish_path(logged.index, self.publisher.store.read_nodes(&siblings)?),
        );
        Ok(())
    }
}
