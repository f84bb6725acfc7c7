//! The gate's books: a journal of records, the ledger derived from them, and an index of the
//! attempts. The journal is the source of truth; the rest can be rebuilt from it.

pub(super) mod chain;
mod controls;
mod csv;
mod epoch_receipts;
mod error;
mod export;
mod index;
pub(super) mod ledger;
mod nonce;
pub(super) mod record;
mod recount;
mod run;
mod snapshot;
mod tail;
#[cfg(test)]
mod tests;

use std::{path::Path, sync::Arc};

use cedulon_core::{
    format::PublicKey,
    objects::{Signed, SpendReceipt},
};
use cedulon_storage::journal::{
    Backend, Journal, JournalError, JournalFormat, JournalWriter, ScanItem,
};
pub use csv::CsvExport;
pub(crate) use epoch_receipts::EpochReceipts;
pub use error::GateBooksError;
pub use export::{BooksExport, BooksExportError, ExportFormat, ExportPeriod, ExportSummary};
pub(crate) use index::Namespace;
pub(crate) use recount::Recount;
pub(crate) use tail::Tail;

use self::{
    chain::ClosedEpoch,
    index::Index,
    ledger::{Ledger, OpenAttempt},
    record::{AttemptNumber, ClosedRecord, FORMAT, OpenedRecord, Record, RecordId},
    snapshot::Snapshots,
};
use super::{
    attempt::{Attempt, State},
    policy::Policy,
};

/// An issuer's books: every attempt, receipt and checkpoint. A [`Gate`](super::Gate) writes them.
pub struct Books {
    pub(super) policy: Arc<Policy>,
    pub(super) ledger: Ledger,
    journal: Journal,
    writer: JournalWriter,
    index: Index,
    snapshots: Option<Snapshots>,
    /// The records since the last commit, with their offsets.
    uncommitted: Vec<(u64, Vec<u8>)>,
    /// The first append error. Nothing is committed after one.
    failure: Option<GateBooksError>,
}

/// An attempt that was looked up, with the record that opened it.
pub(super) struct StoredAttempt {
    pub number: AttemptNumber,
    pub opened: OpenedRecord,
    pub attempt: Attempt,
    /// The offset of the record that contains the receipt, once there is one.
    pub closed_offset: Option<u64>,
}

impl Books {
    /// Creates the books of `issuer` on an empty `backend`. Call this once per key: a second set of
    /// books under the same key is a fork.
    ///
    /// # Errors
    ///
    /// Returns [`GateBooksError::Exists`] if `backend` has books, or an error if the write fails.
    pub fn create(
        backend: Arc<dyn Backend>,
        issuer: &PublicKey,
        now_ms: u64,
    ) -> Result<(), GateBooksError> {
        let mut scan = Journal::create(backend, FORMAT)?.scan(Journal::START);
        if scan.next_item()?.is_some() {
            return Err(GateBooksError::Exists);
        }
        let mut writer = scan.recover(b"")?;
        writer.push(&[&record::encode(&Record::Created {
            issuer: issuer.to_string(),
            at_ms: now_ms,
        })])?;
        Ok(writer.commit(b"")?)
    }

    /// Returns the books of `issuer`, recovering from a crash if necessary. Budgets are counted in
    /// the windows of `policy`. Nothing else may be writing to `backend`.
    ///
    /// # Errors
    ///
    /// Fails if the journal is unreadable or corrupt, or belongs to another key.
    pub fn open(
        backend: Arc<dyn Backend>,
        issuer: PublicKey,
        policy: Policy,
    ) -> Result<Self, GateBooksError> {
        Self::recover(Self::open_journal(backend)?, &[issuer], policy, None)
    }

    /// Returns the closed epochs that overlap `period`.
    ///
    /// # Errors
    ///
    /// Fails if `period` is empty, extends into the open epoch or may include a fork, or if the
    /// journal is unreadable.
    pub fn export(&self, period: ExportPeriod) -> Result<BooksExport, BooksExportError> {
        BooksExport::new(&self.journal, &self.ledger, period, None)
    }

    /// Like [`Self::export`], and the open epoch counts as one that ends at `now_ms`.
    pub(super) fn export_with_open_epoch(
        &self,
        period: ExportPeriod,
        now_ms: u64,
    ) -> Result<BooksExport, BooksExportError> {
        BooksExport::new(&self.journal, &self.ledger, period, Some(now_ms))
    }

    /// Opens a journal of the current or a previous version, without modifying it.
    pub(super) fn open_journal(backend: Arc<dyn Backend>) -> Result<Journal, JournalError> {
        match Journal::open(backend.clone(), FORMAT) {
            Err(JournalError::Version {
                found: version @ (1 | 2),
                ..
            }) => Journal::open(backend, JournalFormat { version, ..FORMAT }),
            opened => opened,
        }
    }

    /// Returns the initial key of the books in `journal`.
    pub(super) fn read_initial_key(journal: &Journal) -> Result<PublicKey, GateBooksError> {
        Ok(Self::read_first_record(journal)?.1)
    }

    /// Returns the id, issuer key and time of the first record.
    fn read_first_record(journal: &Journal) -> Result<(RecordId, PublicKey, u64), GateBooksError> {
        let (offset, first) = (Journal::START, journal.read(Journal::START)?);
        let Record::Created { issuer, at_ms } = record::decode(&first, offset)? else {
            return Err(GateBooksError::Record { offset });
        };
        let issuer = issuer
            .parse()
            .map_err(|_| GateBooksError::Record { offset })?;
        Ok((RecordId::new(offset, &first), issuer, at_ms))
    }

    /// Replays `journal`, from the snapshot in `index_dir` if there is one, and truncates a torn
    /// tail. One of `keys` must have signed in the journal.
    pub(super) fn recover(
        journal: Journal,
        keys: &[PublicKey],
        policy: Policy,
        index_dir: Option<&Path>,
    ) -> Result<Self, GateBooksError> {
        let (first_record, issuer, at_ms) = Self::read_first_record(&journal)?;
        let mut snapshots = index_dir.map(|dir| Snapshots::new(dir, &journal));
        let saved = (snapshots.as_mut()).map(|snapshots| {
            snapshots.load(&journal, |ledger| ledger.usage.matches_policy(&policy))
        });
        let (mut ledger, runs) = saved.transpose()?.flatten().unwrap_or_else(|| {
            (
                Ledger::new(first_record, issuer, at_ms, &policy),
                Vec::new(),
            )
        });
        let mut index = Index::new(&journal.salt(), runs);

        let mut scan = journal.scan(ledger.position.last.offset);
        // The ledger already includes the record at its position.
        scan.next_item()?;
        while let Some(item) = scan.next_item()? {
            match (item, &mut snapshots) {
                (ScanItem::Record { offset, payload }, _) => ledger
                    .apply(
                        record::decode(payload, offset)?,
                        RecordId::new(offset, payload),
                        &policy,
                        Some(&mut index),
                    )
                    .ok_or(GateBooksError::Record { offset })?,
                // Intermediate snapshots bound the memory of a long replay.
                (ScanItem::Seal { .. }, Some(snapshots)) if snapshots.is_due(&ledger) => {
                    snapshots.wait_for_save(&mut index);
                    snapshots.save_if_due(&ledger, &mut index);
                }
                (ScanItem::Seal { .. }, _) => {}
            }
        }
        if !ledger.chain.keys().any(|key| keys.contains(&key)) {
            return Err(GateBooksError::OtherKey(ledger.chain.issuer.to_string()));
        }
        Ok(Self {
            writer: scan.recover(b"")?,
            policy: Arc::new(policy),
            uncommitted: Vec::new(),
            failure: None,
            ledger,
            journal,
            index,
            snapshots,
        })
    }

    /// Upgrades the journal header to the current version. Call this before appending.
    pub(super) fn upgrade(&self) -> Result<(), GateBooksError> {
        Ok(self.journal.upgrade(FORMAT)?)
    }

    /// Adds `record`. It takes effect at once, and is durable after the next [`Self::commit`],
    /// which also reports any failure.
    pub(super) fn append(&mut self, record: Record) {
        let payload = record::encode(&record);
        let offset = self.writer.push(&[&payload]).map_err(GateBooksError::from);
        let applied = offset.and_then(|offset| {
            let id = RecordId::new(offset, &payload);
            self.uncommitted.push((offset, payload));
            (self
                .ledger
                .apply(record, id, &self.policy, Some(&mut self.index)))
            .ok_or(GateBooksError::Record { offset })
        });
        self.failure = self.failure.take().or(applied.err());
    }

    /// Syncs the records that were added. After an error the books must be dropped.
    pub(super) fn commit(&mut self) -> Result<(), GateBooksError> {
        // A record that did not apply must not be synced, or no restart could read the books.
        self.failure.take().map_or(Ok(()), Err)?;
        if !self.uncommitted.is_empty() {
            self.writer.commit(b"")?;
            self.uncommitted.clear();
        }
        if let Some(snapshots) = &mut self.snapshots {
            snapshots.save_if_due(&self.ledger, &mut self.index);
        }
        Ok(())
    }

    /// Returns the latest attempt whose nonce or idempotency key is `key`.
    pub(super) fn find_attempt(
        &self,
        namespace: Namespace<'_>,
        key: &str,
    ) -> Result<Option<StoredAttempt>, GateBooksError> {
        let location = self.index.get(namespace, key).inspect_err(|error| {
            (self.snapshots.iter()).for_each(|snapshots| snapshots.discard_corrupt_run(error));
        });
        let Some(location) = location? else {
            return Ok(None);
        };
        let Some(offset) = location.closed else {
            let offset = location.opened;
            let open_entry = self
                .ledger
                .open_attempts
                .iter()
                .find(|(_, open)| open.offset == offset);
            let (&number, open) = open_entry.ok_or(GateBooksError::Record { offset })?;
            let (opened, attempt) = (open.opened.clone(), self.build_open_attempt(open));
            return Ok(Some(StoredAttempt {
                number,
                opened,
                attempt,
                closed_offset: None,
            }));
        };
        self.read_ended_attempt(location.opened, offset).map(Some)
    }

    /// Reads the attempt whose first record is at `opened_offset` and whose last is at `offset`.
    pub(super) fn read_ended_attempt(
        &self,
        opened_offset: u64,
        offset: u64,
    ) -> Result<StoredAttempt, GateBooksError> {
        let (Record::Opened(opened), Record::Closed(closed)) =
            (self.read_record(opened_offset)?, self.read_record(offset)?)
        else {
            return Err(GateBooksError::Record { offset });
        };
        let receipt =
            Signed::decode(&closed.receipt).map_err(|_| GateBooksError::Record { offset })?;
        Ok(StoredAttempt {
            number: closed.attempt,
            attempt: self.build_closed_attempt(
                &opened,
                &closed,
                receipt,
                self.ledger.chain.key_at(offset),
            ),
            opened,
            closed_offset: Some(offset),
        })
    }

    /// Returns the receipts of `epoch`, which may be read after the next commit.
    pub(super) fn epoch_receipts(
        &self,
        epoch: &ClosedEpoch,
    ) -> Result<EpochReceipts, GateBooksError> {
        let offset = epoch.offset;
        let checkpoint = match self.read_record(offset)? {
            Record::Checkpoint(cose) => Signed::decode(&cose).ok(),
            _ => None,
        };
        Ok(EpochReceipts {
            checkpoint: checkpoint.ok_or(GateBooksError::Record { offset })?,
            journal: self.journal.clone(),
            offsets: epoch.first_offset..offset,
        })
    }

    pub(super) fn build_open_attempt(&self, open: &OpenAttempt) -> Attempt {
        let state = if open.may_have_paid {
            State::Pending
        } else {
            State::Allowed
        };
        self.build_attempt(&open.opened, state, open.evidence.as_deref())
    }

    pub(super) fn build_closed_attempt(
        &self,
        opened: &OpenedRecord,
        closed: &ClosedRecord,
        receipt: Signed<SpendReceipt>,
        issuer: PublicKey,
    ) -> Attempt {
        let state = if closed.settled {
            State::Settled
        } else {
            State::Aborted
        };
        Attempt {
            payment_ref: receipt.claims().payment_ref.clone(),
            reason: closed.reason.clone(),
            receipt: Some(receipt),
            issuer: Some(issuer),
            ..self.build_attempt(opened, state, closed.evidence.as_deref())
        }
    }

    fn build_attempt(
        &self,
        opened: &OpenedRecord,
        state: State,
        evidence: Option<&str>,
    ) -> Attempt {
        let route = opened.route.as_ref();
        Attempt {
            request: opened.request.clone(),
            agent: self.policy.agent_name(opened.agent_id()).into(),
            state,
            opened_ms: opened.at_ms,
            rail: route.map(|route| route.rail.clone()),
            payment_ref: route.map(|route| route.payment_ref.clone()),
            reason: None,
            receipt: None,
            manifest: opened.manifest.clone(),
            evidence: record::parse_evidence(evidence),
            delivery: None,
            aborted_tries: opened.aborted_tries.unwrap_or(0),
            issuer: None,
            decimals: self.policy.decimals(&opened.request.currency),
        }
    }

    fn read_record(&self, offset: u64) -> Result<Record, GateBooksError> {
        match self
            .uncommitted
            .binary_search_by_key(&offset, |(record_offset, _)| *record_offset)
        {
            Ok(index) => record::decode(&self.uncommitted[index].1, offset),
            Err(_) => record::decode(&self.journal.read(offset)?, offset),
        }
    }
}

impl Drop for Books {
    /// Waits for any snapshot in progress, so that the directory's next owner does not race with
    /// it.
    fn drop(&mut self) {
        if let Some(snapshots) = &mut self.snapshots {
            snapshots.wait_for_save(&mut self.index);
        }
    }
}
