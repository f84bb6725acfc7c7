//! Distinguishes a witness that has rotated its key from one that signs with an unrelated key.

use cedulon_core::{
    format::PublicKey,
    misbehaviour::SignedPage,
    scitt::{HistoryError, HistoryPage, HistoryPageError, ReceiptError, Statement},
};

use super::{Client, ClientError};

/// Bounds the requests that a witness can cause with a chain of successions.
pub(crate) const MAX_ROTATIONS: usize = 256;

impl Client {
    /// Returns the succession statement of `key`, if the witness serves one. Both keys sign a
    /// succession, so the signer of the page that contains it is irrelevant.
    pub(crate) fn fetch_succession(&self, key: &PublicKey) -> Option<Statement> {
        let version = HistoryPage::CLIENT_VERSION;
        let page = self
            .get(&format!("issuers/{key}/history?nonce=00&version={version}"))
            .ok()?;
        let events = SignedPage::verify(&page).ok()?.page.key_events.into_iter();
        let mut events = events.flat_map(|logged| Statement::verify(&logged.statement));
        events.find(|event| event.issuer() == key && event.successor().is_some())
    }

    /// Converts the error for an invalid page. Returns `Rotated` if a successor of the pinned key
    /// signed the page.
    pub(super) fn classify_page_error(&self, error: HistoryError) -> ClientError {
        let successor_of = |key: &PublicKey| self.fetch_succession(key)?.successor();
        if let HistoryPageError::KeyMismatch(signer) = error.cause
            && std::iter::successors(Some(self.key), successor_of)
                .take(MAX_ROTATIONS)
                .any(|key| key == signer)
        {
            let pinned = self.key;
            return ClientError::Rotated {
                pinned,
                successor: signer,
            };
        }
        error.into()
    }

    /// Converts the error for an invalid receipt. The key may have been rotated since the last tree
    /// check.
    pub(super) fn classify_receipt_error(&self, error: ReceiptError) -> ClientError {
        match self.fetch_witness_history() {
            Err(rotated @ ClientError::Rotated { .. }) => rotated,
            _ => error.into(),
        }
    }
}
