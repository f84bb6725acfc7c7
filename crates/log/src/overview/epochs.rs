//! A paginated view of a key's epochs.

use cedulon_core::{
    format::{Hash, PublicKey},
    scitt::{EpochClaim, Stream},
};

use super::{
    paging::{ListPage, PageLinks, PagePosition, binary_search_first},
    view::{ListedEntry, LogView},
};
use crate::{
    error::LogError,
    store::{Order, key::LookupKey},
};

const PAGE_EPOCHS: u64 = 48;

/// One anchored epoch.
#[derive(Debug, Clone)]
pub struct TimelineEpoch {
    /// The epoch's entry.
    pub entry: ListedEntry,
    /// The entry's claim.
    pub claim: EpochClaim,
    /// The time from the previous epoch's end to this epoch's start.
    pub gap_before_ms: u64,
    /// The ids of the evidence entries that contradict this epoch.
    pub forks: Vec<Hash>,
}

/// One page of a key's stream.
#[derive(Debug, Clone)]
pub struct Timeline {
    /// The first and last epochs in the log.
    pub stream: Stream,
    /// The requested epochs, in order. There is at least one.
    pub epochs: ListPage<TimelineEpoch>,
    /// The time from the end of this page's last epoch to the start of the next epoch.
    pub gap_after_ms: u64,
}

impl LogView<'_> {
    /// Returns the page of `issuer`'s epochs at `position`, or `None` if it has no epochs.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read.
    pub fn read_timeline(
        &self,
        issuer: &PublicKey,
        position: PagePosition,
    ) -> Result<Option<Timeline>, LogError> {
        let Some(stream) = self.store.read_stream(issuer, self.head().size())? else {
            return Ok(None);
        };
        let Stream { first, last } = stream;
        let page_end = |epoch: u64| epoch.saturating_add(PAGE_EPOCHS - 1);
        let until = match position {
            PagePosition::From(epoch) => page_end(epoch.max(first)),
            PagePosition::Until(epoch) => epoch,
            PagePosition::At(ms) => page_end(binary_search_first(first..last, |epoch| {
                let epochs = self.read_epochs(issuer, epoch, epoch)?;
                Ok(epochs.iter().any(|epoch| epoch.claim.end_ms > ms))
            })?),
        };
        let until = until.max(first).min(last);
        let from = until.saturating_sub(PAGE_EPOCHS - 1).max(first);

        // Read one more epoch on each side, so that a gap at a page boundary appears on both pages.
        let next_epoch = until.saturating_add(1);
        let mut items = self.read_epochs(issuer, from.saturating_sub(1), next_epoch)?;
        let next = items.pop_if(|epoch| epoch.claim.epoch > until);
        items.retain(|epoch| epoch.claim.epoch >= from);

        let evidence_range = LookupKey::evidence_against(issuer, from..=until);
        let keys = self.scan(evidence_range, Order::Ascending, 2 * PAGE_EPOCHS as usize)?;
        let evidence = self.read_entries(keys.iter().map(|(_, index)| *index))?;
        for (epoch_number, entry) in keys.iter().map(|(key, _)| key.number()).zip(evidence) {
            if let Some(epoch) = items
                .iter_mut()
                .find(|epoch| epoch.claim.epoch == epoch_number)
            {
                epoch.forks.push(entry.statement.id());
            }
        }
        let epochs = ListPage {
            items,
            older: (from > first).then(|| PageLinks {
                nearest: PagePosition::Until(from - 1),
                furthest: PagePosition::From(first),
            }),
            newer: (until < last).then_some(PageLinks {
                nearest: PagePosition::From(next_epoch),
                furthest: PagePosition::Until(last),
            }),
        };
        Ok(Some(Timeline {
            stream,
            epochs,
            gap_after_ms: next.map_or(0, |epoch| epoch.gap_before_ms),
        }))
    }

    /// Reads the logged epochs in `from..=until`, without their forks.
    fn read_epochs(
        &self,
        issuer: &PublicKey,
        from: u64,
        until: u64,
    ) -> Result<Vec<TimelineEpoch>, LogError> {
        let range = LookupKey::epoch(issuer, from)..=LookupKey::epoch(issuer, until);
        let mut epochs: Vec<TimelineEpoch> = Vec::new();
        for entry in self.read_entries_by_key(range, (until - from + 1) as usize)? {
            let claim = entry.statement.epoch_claim();
            let claim = *claim.ok_or(LogError::CorruptEntry(entry.index))?;
            let previous_end_ms = epochs
                .last()
                .map_or(claim.start_ms, |previous| previous.claim.end_ms);
            epochs.push(TimelineEpoch {
                entry,
                claim,
                gap_before_ms: claim.start_ms.saturating_sub(previous_end_ms),
                forks: Vec::new(),
            });
        }
        Ok(epochs)
    }
}
