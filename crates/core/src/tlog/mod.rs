//! The C2SP formats for verifying a log: tree heads as signed notes, cosignatures, tiles, proofs,
//! trust policies and log lists.
//!
//! Everything here is a pure function of its inputs. C2SP calls a tree head a checkpoint.

mod head;
mod log_list;
mod ml_dsa;
mod note;
mod proof;
mod tile;
mod trust;

pub use head::{SignedHead, format_head_text, parse_head_text};
pub use log_list::{ListedLog, LogList, LogListError};
pub use ml_dsa::MlDsaCosigner;
pub use note::{KeyRole, NoteError, NoteKey};
pub use proof::{ConsistencyProof, EntryProof};
pub use tile::{Tile, TileKind};
pub use trust::{ListedCosigner, QuorumError, TrustPolicy, TrustPolicyError, VerifiedCosignature};

/// Formats `count` as `1 entry` or `N entries`.
#[doc(hidden)]
pub fn format_entry_count(count: u64) -> String {
    match count {
        1 => "1 entry".into(),
        _ => format!("{count} entries"),
    }
}
