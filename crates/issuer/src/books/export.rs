//! The closed epochs of a period, in the formats that `witness audit` reads.

use std::collections::HashSet;

use cedulon_core::{
    clock::display_ms,
    format::{Hash, PublicKey},
    objects::Object,
};
use cedulon_storage::journal::Journal;
use serde::{Deserialize, Serialize};

use super::{
    error::GateBooksError,
    ledger::Ledger,
    record::{self, Record, RecordId},
};

/// A half-open time interval. An omitted bound defaults to that of the books.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ExportPeriod {
    /// The inclusive start.
    pub from_ms: Option<u64>,
    /// The exclusive end.
    pub to_ms: Option<u64>,
}

/// The closed epochs that overlap a period. Can be read while the gate is running.
pub struct BooksExport {
    /// The exported range and its keys.
    pub summary: ExportSummary,
    journal: Journal,
    first_offset: u64,
    last_offset: u64,
}

/// The encoding of a [`BooksExport`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExportFormat {
    /// A CBOR sequence of COSE objects.
    #[default]
    Cose,
    /// The presented JSON, one object a line.
    Json,
}

impl ExportPeriod {
    /// Returns the start and end, taking any omitted bound from `export`.
    pub fn resolve_bounds(self, export: &ExportSummary) -> (u64, u64) {
        (
            self.from_ms.unwrap_or(export.start_ms),
            self.to_ms.unwrap_or(export.end_ms),
        )
    }
}

/// The range and keys of a [`BooksExport`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExportSummary {
    /// The current signing key.
    pub issuer: PublicKey,
    /// The previous signing keys, oldest first. An audit must pin these too.
    #[serde(default)]
    pub retired_issuers: Vec<PublicKey>,
    /// The keys of all the manifests that the gate has accepted, in these epochs or others.
    pub manifest_keys: Vec<PublicKey>,
    /// The first epoch number. Each key's epochs start at 1.
    pub first_epoch: u64,
    /// The last epoch number.
    pub last_epoch: u64,
    /// The start time of the first epoch.
    pub start_ms: u64,
    /// The end time of the last epoch.
    pub end_ms: u64,
    /// The checkpoint before the first, as COSE in hex, for `witness audit --after`.
    pub after: Option<String>,
    /// The number of attempts from before `end_ms` that are still open. If one has paid, the rail
    /// shows a payment for which these epochs have no receipt.
    pub open_attempts: usize,
    /// The number of exported epochs that are not known to be anchored.
    pub unanchored_epochs: u64,
}

/// The reason why a period cannot be exported.
#[derive(Debug, thiserror::Error)]
pub enum BooksExportError {
    /// The period extends into the open epoch.
    #[error("epochs are closed only up to {}; wait, or close the open one with `witness gate close`", display_ms(*.0))]
    NotClosed(u64),
    /// The period is empty, or ends before the books begin.
    #[error("no epoch overlaps the period")]
    Empty,
    /// The books are behind the witness, so their later epochs may be a fork.
    #[error("these books are behind the witness, and an epoch after {} may be a fork; end the period there", display_ms(*.0))]
    Behind(u64),
    /// The books cannot be read.
    #[error(transparent)]
    Books(#[from] GateBooksError),
}

impl BooksExport {
    /// If `now_ms` is given, includes the open epoch as one that ends then and has no checkpoint.
    pub(super) fn new(
        journal: &Journal,
        ledger: &Ledger,
        period: ExportPeriod,
        now_ms: Option<u64>,
    ) -> Result<Self, BooksExportError> {
        let (chain, RecordId { offset, hash }) = (&ledger.chain, ledger.position.last);
        let open = now_ms.map(|ms| chain.to_closed_epoch(chain.clamp_epoch_end(ms), hash, offset));
        let end_ms = open.map_or(chain.start_ms, |open| open.end_ms);
        let (from_ms, to_ms) = (period.from_ms.unwrap_or(0), period.to_ms.unwrap_or(end_ms));
        let mut epochs = (ledger.epochs().chain(open.map(|open| (open, false)))).peekable();
        if epochs.peek().is_none() || from_ms >= end_ms || to_ms > end_ms {
            return Err(BooksExportError::NotClosed(chain.start_ms));
        }
        let selected = epochs.filter(|(epoch, _)| {
            from_ms < epoch.end_ms && epoch.start_ms < to_ms && from_ms < to_ms
        });
        let (selected, anchored): (Vec<_>, Vec<_>) = selected.unzip();
        let (first, last) = selected
            .first()
            .zip(selected.last())
            .ok_or(BooksExportError::Empty)?;
        let unanchored_epochs = anchored.iter().filter(|is_anchored| !**is_anchored).count() as u64;
        if ledger.missing_epoch.is_some() && unanchored_epochs > 0 {
            let anchored = ledger
                .epochs()
                .take_while(|(_, is_anchored)| *is_anchored)
                .last();
            return Err(BooksExportError::Behind(
                anchored.map_or(0, |(epoch, _)| epoch.end_ms),
            ));
        }
        let first_offset = first.first_offset;
        let previous_payload = journal.read(first_offset).map_err(GateBooksError::from)?;
        let after = match record::decode(&previous_payload, first_offset)? {
            Record::Checkpoint(cose) if first.number > 1 => Some(const_hex::encode(cose)),
            _ => None,
        };
        let still_open = (ledger.open_attempts.values())
            .filter(|open| open.may_have_paid && open.opened.at_ms < last.end_ms);
        Ok(BooksExport {
            summary: ExportSummary {
                issuer: chain.issuer,
                retired_issuers: chain.retired.iter().map(|retired| retired.key).collect(),
                manifest_keys: ledger
                    .publishers
                    .iter()
                    .flat_map(|key| key.parse())
                    .collect(),
                first_epoch: first.number,
                last_epoch: last.number,
                start_ms: first.start_ms,
                end_ms: last.end_ms,
                after,
                open_attempts: still_open.count(),
                unanchored_epochs,
            },
            journal: journal.clone(),
            first_offset,
            last_offset: last.offset,
        })
    }

    /// Encodes the books for `witness audit`, one object per item.
    pub fn encode(
        &self,
        format: ExportFormat,
    ) -> impl Iterator<Item = Result<Vec<u8>, GateBooksError>> + Send + use<> {
        let ExportSummary {
            issuer,
            retired_issuers,
            manifest_keys,
            ..
        } = self.summary.clone();
        let keys = Vec::from_iter(
            retired_issuers
                .into_iter()
                .chain(manifest_keys)
                .map(|key| (key.kid(), key)),
        );
        let to_json_line = |presented: serde_json::Value| format!("{presented}\n").into_bytes();
        self.objects().map(move |object| {
            let key = |kid| {
                keys.iter()
                    .find(|(known, _)| *known == kid)
                    .map_or(&issuer, |(_, key)| key)
            };
            Ok(match (format, object?) {
                (ExportFormat::Json, Object::Receipt(signed)) => {
                    to_json_line(signed.present(key(signed.kid())))
                }
                (ExportFormat::Json, Object::Checkpoint(signed)) => {
                    to_json_line(signed.present(key(signed.kid())))
                }
                (ExportFormat::Json, Object::Manifest(signed)) => {
                    to_json_line(signed.present(key(signed.kid())))
                }
                (_, object) => object.bytes().to_vec(),
            })
        })
    }

    /// Returns each epoch's receipts in chain order, followed by its checkpoint. A manifest follows
    /// the first receipt that references it.
    pub fn objects(&self) -> impl Iterator<Item = Result<Object, GateBooksError>> + Send + use<> {
        let (first, journal, mut emitted_manifests) =
            (self.first_offset, self.journal.clone(), HashSet::new());
        let read = move |offset, payload: &[u8]| {
            let (cose, manifest_offset) = match record::decode(payload, offset)? {
                Record::Closed(closed) => (Some(closed.receipt), closed.manifest_offset),
                Record::Checkpoint(cose) if offset > first => (Some(cose), None),
                _ => (None, None),
            };
            let opened = manifest_offset
                .map(|record_offset| record::decode(&journal.read(record_offset)?, record_offset));
            let manifest = match opened.transpose()? {
                Some(Record::Opened(opened)) => opened
                    .manifest
                    .filter(|manifest| emitted_manifests.insert(Hash::of(manifest))),
                _ => None,
            };
            let decode = |cose: Vec<u8>| {
                Object::decode(&cose).map_err(|_| GateBooksError::Record { offset })
            };
            Ok([cose.map(decode), manifest.map(decode)])
        };
        record::scan(&self.journal, first..self.last_offset + 1, read)
            .flat_map(|result| result.unwrap_or_else(|error| [Some(Err(error)), None]))
            .flatten()
    }
}
