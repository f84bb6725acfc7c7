//! The state that one period's audit passes to the next, so that splitting a span into periods
//! hides no finding and counts no payment twice.

mod audited;
mod digests;
mod input;
mod output;

use std::collections::BTreeSet;

pub use audited::AuditedPayments;
use cedulon_books::Settlement;
use cedulon_core::{
    clock::display_ms,
    format::Hash,
    html::format_count,
    objects::{Checkpoint, Signed},
};
pub(super) use input::CarriedInput;
pub(super) use output::CarriedOutput;
use serde::{Deserialize, Serialize};

use super::{code::Code, findings::Collector, records::Link};

/// The end of an audited period: [`Report::to_carried`](super::Report::to_carried) of one audit,
/// and [`Evidence::carried`](super::Evidence::carried) of the next. It is the auditor's own record.
///
/// The default value marks an audit as the first of a series.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Carried {
    /// The first instant after that period.
    pub end_ms: u64,
    /// The refs that were left undecided, and that the next audit must decide.
    pub open: BTreeSet<String>,
    /// The refs that were reported as unmatched, which a late row or receipt may still match.
    #[serde(default)]
    unmatched: BTreeSet<String>,
    /// The rows and the settled receipts that are open, unmatched, or near enough to `end_ms` to
    /// match across it; and the rows that are dated after it.
    rows: Vec<Settlement>,
    receipts: Vec<(Hash, Settlement)>,
    /// Each key's checkpoints at the end, as COSE in hex.
    checkpoints: Vec<String>,
    /// For each of `checkpoints` for which it is known: its hash, and the hash of its key's last
    /// receipt up to that epoch, or `None` if the key has no receipt yet.
    #[serde(default)]
    last_receipts: Vec<(Hash, Option<Hash>)>,
    #[serde(default)]
    pub(super) evidence_start: EvidenceStart,
    /// `None` in format version 1.
    #[serde(default)]
    pub audited: Option<AuditedPayments>,
    /// Why `audited` could not be rebuilt from the evidence of a version 1 audit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub migration_error: Option<String>,
    /// The first gap before that period.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<Skipped>,
}

/// The times from which a series of audits has seen every row and every receipt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EvidenceStart {
    pub(super) rows_ms: u64,
    pub(super) receipts_ms: u64,
}

/// A gap between two audits. Every later audit warns of it, until the audits are repeated without
/// the gap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Skipped {
    from_ms: u64,
    /// The number of payments that were undecided at `from_ms`.
    undecided: usize,
}

/// A key's checkpoint at the end of a period.
#[derive(Clone)]
pub(super) struct CarriedCheckpoint {
    pub(super) signed: Signed<Checkpoint>,
    /// The link to the key's last receipt up to this epoch, if it is known.
    pub(super) last_receipt: Option<Link>,
}

impl Carried {
    /// Whether no audit precedes the one that receives this value.
    pub(super) fn is_initial(&self) -> bool {
        self.end_ms == 0
    }

    /// Whether an audit that starts at `from_ms` is adjacent to this state's period.
    fn ends_at(&self, from_ms: Option<u64>) -> bool {
        from_ms == Some(self.end_ms)
    }

    /// Warns of the first gap before `from_ms`, and returns that gap.
    fn check_gaps(&self, from_ms: Option<u64>, out: &mut Collector) -> Option<Skipped> {
        if let Some(cause) = &self.migration_error {
            let detail = format!(
                "the refs, nonces and spending of a previous period are not checked, since its evidence cannot be read: {cause}"
            );
            out.warnings.add(Code::PeriodSkipped, "evidence", detail);
        }
        let new_gap = (!self.ends_at(from_ms)).then_some(Skipped {
            from_ms: self.end_ms,
            undecided: self.open.len(),
        });
        let skipped = self.skipped.or(new_gap)?;
        let mut detail = format!(
            "an audit ended at {}, and the next that leads to this one does not start there",
            display_ms(skipped.from_ms)
        );
        if skipped.undecided > 0 {
            detail += &format!(
                ", which leaves {} undecided",
                format_count(skipped.undecided, "payment")
            );
        }
        out.warnings.add(Code::PeriodSkipped, "period", detail);
        Some(skipped)
    }

    fn decode_checkpoints(&self) -> Vec<CarriedCheckpoint> {
        let last_receipts: foldhash::HashMap<_, _> = self.last_receipts.iter().copied().collect();
        let decode = |hex| {
            let signed = Signed::decode(&const_hex::decode(hex).ok()?).ok()?;
            let last_receipt = last_receipts.get(&signed.hash());
            Some(CarriedCheckpoint {
                last_receipt: last_receipt.map(|hash| hash.map_or(Link::Null, Link::To)),
                signed,
            })
        };
        self.checkpoints.iter().filter_map(decode).collect()
    }
}
