//! The records of the gate's journal. All other gate state is rebuilt from them.

use std::ops::Range;

use cedulon_core::format::{Hash, PublicKey};
use cedulon_storage::journal::{Journal, JournalError, JournalFormat, ScanItem};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::error::GateBooksError;
use crate::{
    agents::{Agent, FIRST_AGENT},
    approvals::ApprovalRequest,
    rail::Evidence,
    request::Request,
    restore::GapPayment,
    units::Units,
    wallet::UnreceiptedPayment,
};

/// Version 2 adds the records from [`Record::Revoked`] on, and the members from
/// [`OpenedRecord::aborted_tries`] and [`ClosedRecord::paid`] on. Version 3 adds the records from
/// [`Record::CallState`] on, `confirmed_ms`, and [`ApprovalRequest::body`]. Every record of a version
/// is valid in the next.
pub(super) const FORMAT: JournalFormat = JournalFormat {
    magic: *b"cedugate",
    version: 3,
};

/// Attempts are numbered from 0, in the order of their [`Record::Opened`].
pub(crate) type AttemptNumber = u32;

#[derive(Debug, Encode, Decode)]
#[allow(
    clippy::large_enum_variant,
    reason = "records are applied one at a time, never retained"
)]
pub(crate) enum Record {
    /// The first record: the issuer of the books, and the start time of the first epoch.
    #[n(0)]
    Created {
        #[n(0)]
        issuer: String,
        #[n(1)]
        at_ms: u64,
    },
    #[n(1)]
    Opened(#[n(0)] OpenedRecord),
    /// An adapter has redeemed the attempt's token.
    #[n(2)]
    Redeemed(#[n(0)] AttemptNumber),
    /// The evidence of an attempt that is still open, as JSON.
    #[n(3)]
    EvidenceUpdated(#[n(0)] AttemptNumber, #[n(1)] String),
    #[n(4)]
    Closed(#[n(0)] ClosedRecord),
    #[n(5)]
    Checkpoint(#[cbor(n(0), with = "minicbor::bytes")] Vec<u8>),
    #[n(6)]
    Approval {
        #[n(0)]
        payee: String,
        #[n(1)]
        approved: bool,
    },
    /// Every epoch up to this one is anchored.
    #[n(7)]
    Anchored(#[n(0)] u64),
    /// The witness has this epoch, and the books do not.
    #[n(8)]
    Behind(#[n(0)] u64),
    /// The witness has shown that the issuer's key is revoked.
    #[n(9)]
    Revoked,
    /// The new token hash and state of the agent with this id.
    #[n(10)]
    Agent(#[n(0)] String, #[n(1)] Agent),
    /// Whether all spending is paused. Resuming also accepts the unreceipted payments so far, and
    /// confirms a restore.
    #[n(11)]
    Paused(#[n(0)] bool),
    /// A new or decided approval request of the agent with this id.
    #[n(12)]
    ApprovalRequestUpdated(#[n(0)] String, #[n(1)] ApprovalRequest),
    #[n(13)]
    Unreceipted(#[n(0)] UnreceiptedPayment),
    /// This key signs all later records. The preceding record is the old key's last checkpoint.
    #[n(14)]
    Rotated(#[n(0)] PublicKey),
    /// Every witness has the old key's succession and revocation, and this many of its epochs.
    #[n(15)]
    HandoverCompleted(#[n(0)] u64),
    /// A gate has run these books, so a copy of them may be old even if it has no attempt.
    #[n(16)]
    Started,
    /// The books were opened with a state directory that has no record of them.
    #[n(17)]
    Restored,
    #[n(18)]
    GapPayment(#[n(0)] GapPayment),
    /// The wallet's payments since the restored books' last record have all been read.
    #[n(19)]
    GapRead,
}

/// An allowed request. The record is synced before money can move.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct OpenedRecord {
    #[n(0)]
    pub at_ms: u64,
    #[n(1)]
    pub idempotency_key: String,
    #[n(2)]
    pub request: Request,
    #[n(3)]
    pub policy_hash: Hash,
    #[n(4)]
    pub expiry_ms: u64,
    /// `None` if an adapter pays.
    #[n(5)]
    pub route: Option<Route>,
    #[cbor(n(6), with = "minicbor::bytes")]
    pub manifest: Option<Vec<u8>>,
    /// The `did:key` that signed the manifest, which a later policy may no longer list.
    #[n(7)]
    pub publisher: Option<String>,
    /// The number of previous attempts under this idempotency key that were aborted, if any.
    #[n(8)]
    pub aborted_tries: Option<u32>,
    /// `None` for the first agent.
    #[n(9)]
    pub agent: Option<String>,
    /// The id of the approval that the attempt consumes.
    #[n(10)]
    pub approval: Option<String>,
    /// The latest time that a witness had confirmed, if that is before `at_ms`.
    #[n(11)]
    pub confirmed_ms: Option<u64>,
}

impl OpenedRecord {
    pub(crate) fn agent_id(&self) -> &str {
        self.agent.as_deref().unwrap_or(FIRST_AGENT)
    }
}

/// The payment plan of an in-process rail.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Route {
    #[n(0)]
    pub rail: String,
    #[n(1)]
    pub payment_ref: String,
    #[cbor(n(2), with = "minicbor::bytes")]
    pub data: Vec<u8>,
}

/// An attempt's outcome. Duplicates two claims of the receipt, so that a replay need not decode it.
#[derive(Debug, Encode, Decode)]
pub(crate) struct ClosedRecord {
    #[n(0)]
    pub attempt: AttemptNumber,
    #[n(1)]
    pub at_ms: u64,
    #[n(2)]
    pub receipt_ms: u64,
    #[n(3)]
    pub settled: bool,
    #[cbor(n(4), with = "minicbor::bytes")]
    pub receipt: Vec<u8>,
    #[n(5)]
    pub reason: Option<String>,
    /// The rail's evidence, as JSON.
    #[n(6)]
    pub evidence: Option<String>,
    /// The offset of the [`OpenedRecord`], if it has a manifest, which an export must then include.
    #[n(7)]
    pub manifest_offset: Option<u64>,
    /// The receipt's amount and payee, if they differ from the request's.
    #[n(8)]
    pub paid: Option<(Units, String)>,
    /// See [`OpenedRecord::confirmed_ms`].
    #[n(9)]
    pub confirmed_ms: Option<u64>,
}

/// A position in a journal. It is stored outside the journal, to detect later whether the journal
/// has been replaced by an older copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JournalPosition {
    /// The journal's last record.
    #[n(0)]
    pub last: RecordId,
    /// The last record that contains a nonce. Two diverged copies could end with the same record,
    /// such as an approval, but not with the same attempt.
    #[n(1)]
    pub last_attempt: RecordId,
}

/// A record's journal offset, and the hash of its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct RecordId {
    #[n(0)]
    pub offset: u64,
    #[n(1)]
    pub hash: Hash,
}

impl RecordId {
    pub fn new(offset: u64, payload: &[u8]) -> Self {
        Self {
            offset,
            hash: Hash::of(payload),
        }
    }
}

impl JournalPosition {
    /// Returns whether `journal` contains both records.
    pub fn is_in(&self, journal: &Journal) -> Result<bool, JournalError> {
        let contains_record = |id: RecordId| match journal.read(id.offset) {
            Ok(payload) => Ok(Hash::of(&payload) == id.hash),
            Err(JournalError::Corrupt { .. }) => Ok(false),
            Err(error) => Err(error),
        };
        Ok(contains_record(self.last)? && contains_record(self.last_attempt)?)
    }
}

pub(crate) fn encode(record: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    // Writing to a `Vec` cannot fail.
    let _ = minicbor::encode(record, &mut bytes);
    bytes
}

pub(crate) fn decode<'a, T: Decode<'a, ()>>(
    payload: &'a [u8],
    offset: u64,
) -> Result<T, GateBooksError> {
    minicbor::decode(payload).map_err(|_| GateBooksError::Record { offset })
}

/// Applies `map_record` to each record that starts within `offsets`, all of which must be durable.
/// The iterator ends after an error.
pub(super) fn scan<T, F: FnMut(u64, &[u8]) -> Result<T, GateBooksError>>(
    journal: &Journal,
    offsets: Range<u64>,
    mut map_record: F,
) -> impl Iterator<Item = Result<T, GateBooksError>> + use<T, F> {
    let (mut scan, mut failed) = (journal.scan(offsets.start), false);
    let mut next = move || {
        while scan.position() < offsets.end {
            let offset = scan.position();
            if let ScanItem::Record { offset, payload } =
                scan.next_item()?.ok_or(GateBooksError::Record { offset })?
            {
                return map_record(offset, payload).map(Some);
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || {
        let item = if failed { None } else { next().transpose() };
        failed = matches!(item, Some(Err(_)));
        item
    })
}

/// Returns the ended attempts among the records within `offsets`, each with its offset.
pub(super) fn scan_closed_records(
    journal: &Journal,
    offsets: Range<u64>,
) -> impl Iterator<Item = Result<(u64, ClosedRecord), GateBooksError>> + use<> {
    let select_closed = |offset, payload: &[u8]| match decode(payload, offset)? {
        Record::Closed(closed) => Ok(Some((offset, closed))),
        _ => Ok(None),
    };
    scan(journal, offsets, select_closed).filter_map(Result::transpose)
}

pub(crate) fn parse_evidence(json: Option<&str>) -> Evidence {
    json.and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
}
