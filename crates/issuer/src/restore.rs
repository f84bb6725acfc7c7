//! Books that have run before, on a machine whose state directory has no record of them.
//!
//! They may be the latest, or an old snapshot that is missing revocations and payments. The *gap*
//! is the time between their last record and the restore.

use std::collections::BTreeSet;

use cedulon_core::clock::display_ms;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{books::record::JournalPosition, units::Units};

/// The maximum number of names in [`RestoreStatus::summary`].
const MAX_LISTED_AGENTS: usize = 50;

/// What the operator must check before a restored gate resumes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RestoreStatus {
    /// The time of the last attempt, receipt or checkpoint in the restored books.
    pub last_record_ms: u64,
    /// The agents that may spend once the gate resumes.
    pub active_agents: Vec<String>,
}

impl RestoreStatus {
    /// Returns a human-readable description of the last record's time and the active agents.
    pub fn summary(&self) -> String {
        let agents = &self.active_agents;
        let names = match agents.len() {
            0 => "none".into(),
            1..=MAX_LISTED_AGENTS => agents.join(", "),
            count => format!(
                "{} and {} more",
                agents[..MAX_LISTED_AGENTS].join(", "),
                count - MAX_LISTED_AGENTS
            ),
        };
        let time = display_ms(self.last_record_ms);
        format!("the last record is from {time}, and the active agents are {names}")
    }
}

/// The ledger's state of the latest restore.
#[derive(Encode, Decode)]
pub(crate) struct Restore {
    #[n(0)]
    pub last_record_ms: u64,
    /// The end of the books when they were restored.
    #[n(1)]
    pub position: JournalPosition,
    /// Whether the operator has yet to resume the gate.
    #[n(2)]
    pub is_paused: bool,
    /// Whether the wallet's payments have yet to be read up to the present.
    #[n(3)]
    pub is_gap_unread: bool,
    /// The refs of the [`GapPayment`]s, so that none counts twice.
    #[n(4)]
    pub counted_refs: BTreeSet<String>,
}

/// A payment that the wallet made in the gap. It counts against the gate's budget.
#[derive(Debug, Encode, Decode)]
pub(crate) struct GapPayment {
    #[n(0)]
    pub payment_ref: String,
    #[n(1)]
    pub amount: Units,
    #[n(2)]
    pub currency: String,
    #[n(3)]
    pub paid_ms: u64,
}
