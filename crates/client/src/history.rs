//! Fetches an issuer's history: all of it, or the part that a [`EpochSelection`] needs.

use cedulon_core::{
    format::PublicKey,
    scitt::{EpochSelection, History, HistoryError, HistoryPage, HistoryPageError, HistoryReader},
};

use super::{Client, ClientError};

impl Client {
    /// Returns the history of `issuer` from epoch `from`, requested with a fresh nonce. Evidence is
    /// listed with the epoch that it contradicts, so only a history from 0 includes all evidence.
    ///
    /// # Errors
    ///
    /// Returns a [`ClientError`] if a request fails, or the history is invalid or inconsistent with
    /// the stored head.
    pub fn fetch_history(&self, issuer: &PublicKey, from: u64) -> Result<History, ClientError> {
        self.fetch_live_history(|| self.fetch_signed_history(issuer, from))
    }

    /// Returns a history like [`Self::fetch_history`] from 0, with all evidence and key events. Of
    /// a long history, little more than the epochs in `selection` is read, unless the witness is
    /// too old to support skipping.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Self::fetch_history`], and if the epochs are not in time order.
    pub fn fetch_selected_history(
        &self,
        issuer: &PublicKey,
        selection: &EpochSelection,
    ) -> Result<History, ClientError> {
        self.fetch_live_history(|| {
            let mut fetcher = PageFetcher::new(self, issuer, 0)?;
            fetcher.read_page(Some(HistoryPage::MAX_EPOCHS))?;
            let epoch_range = selection.clamp_epochs(fetcher.reader.partial_history());
            let mut first_epoch_in_window = None;
            while let Some(next) = fetcher.reader.next_from() {
                let last_end_ms = fetcher
                    .reader
                    .partial_history()
                    .epochs
                    .last()
                    .map_or(0, |last| last.claim.end_ms);
                let time = selection
                    .time_ms
                    .as_ref()
                    .filter(|time| last_end_ms < time.end);
                if let Some(time) = time.filter(|_| first_epoch_in_window.is_none()) {
                    first_epoch_in_window =
                        Some(fetcher.find_last_epoch_starting_by(time.start, next)?);
                }
                let by_time = time.map(|_| first_epoch_in_window.unwrap_or(next));
                let by_number = epoch_range
                    .as_ref()
                    .filter(|range| next <= *range.end())
                    .map(|range| *range.start());
                let next_needed_epoch = by_time
                    .into_iter()
                    .chain(by_number)
                    .min()
                    .unwrap_or(u64::MAX);
                // The reader stops before `next_needed_epoch` at an epoch with evidence. A page of
                // one epoch is enough there.
                if let Some(from) = fetcher.reader.skip_to(next_needed_epoch) {
                    fetcher.read_page(Some(if from < next_needed_epoch {
                        1
                    } else {
                        HistoryPage::MAX_EPOCHS
                    }))?;
                }
            }
            let history = fetcher.reader.finish()?;
            match selection.is_covered_by(&history) {
                true => Ok(history),
                false => Err(HistoryError {
                    page: history.pages.len(),
                    cause: HistoryPageError::Rule("its epochs are not in the order of time"),
                    pages: history.pages,
                }
                .into()),
            }
        })
    }

    /// Fetches and verifies a history, without checking it against the stored head.
    pub(super) fn fetch_signed_history(
        &self,
        issuer: &PublicKey,
        from: u64,
    ) -> Result<History, ClientError> {
        let mut fetcher = PageFetcher::new(self, issuer, from)?;
        while fetcher.reader.next_from().is_some() {
            fetcher.read_page(None)?;
        }
        Ok(fetcher.reader.finish()?)
    }

    /// Calls `fetch` and checks the result against the stored tree head.
    fn fetch_live_history(
        &self,
        fetch: impl FnOnce() -> Result<History, ClientError>,
    ) -> Result<History, ClientError> {
        let (stored_head, requested_ms) = (
            self.shared.head_tracker.load_head()?,
            self.http.host.now_ms(),
        );
        let mut history = fetch()?;
        let min_size = match stored_head {
            Some(stored_head) => stored_head.size(),
            None if self.can_bootstrap_from(&history) => 0,
            None => self.bootstrap_head()?,
        };
        self.accept_history(&history, min_size)?;
        (history.asked_ms, history.not_remembered) = (Some(requested_ms), !self.persists_heads());
        Ok(history)
    }
}

/// Fetches the pages of one history, all with the same nonce.
struct PageFetcher<'a> {
    client: &'a Client,
    issuer: &'a PublicKey,
    nonce: [u8; 16],
    reader: HistoryReader,
}

impl<'a> PageFetcher<'a> {
    fn new(client: &'a Client, issuer: &'a PublicKey, from: u64) -> Result<Self, ClientError> {
        let nonce = client.http.host.nonce()?;
        let reader = HistoryReader::new(*client.key(), *issuer, nonce.to_vec(), from);
        Ok(Self {
            client,
            issuer,
            nonce,
            reader,
        })
    }

    /// Reads the next page, of at most `limit` epochs.
    fn read_page(&mut self, limit: Option<usize>) -> Result<(), ClientError> {
        let (issuer, nonce) = (self.issuer, const_hex::encode(self.nonce));
        let from = self.reader.next_from().unwrap_or_default();
        let limit = limit
            .map(|limit| format!("&limit={limit}"))
            .unwrap_or_default();
        let version = HistoryPage::CLIENT_VERSION;
        let path =
            format!("issuers/{issuer}/history?nonce={nonce}&from={from}{limit}&version={version}");
        let pushed = self.reader.push(self.client.get(&path)?);
        pushed.map_err(|error| self.client.classify_page_error(error))
    }

    /// Returns the last epoch from `low` that starts at or before `time_ms`, or else `low`. If the
    /// witness lies during this binary search, the history omits a selected epoch and is rejected.
    fn find_last_epoch_starting_by(&self, time_ms: u64, mut low: u64) -> Result<u64, ClientError> {
        let mut high = self
            .reader
            .partial_history()
            .stream
            .map_or(low, |stream| stream.last);
        while low < high {
            let middle = high - (high - low) / 2;
            let mut probe = Self::new(self.client, self.issuer, middle)?;
            probe.read_page(Some(1))?;
            match probe.reader.partial_history().epochs.first() {
                Some(epoch) if epoch.claim.start_ms <= time_ms => low = middle,
                _ => high = middle - 1,
            }
        }
        Ok(low)
    }
}
