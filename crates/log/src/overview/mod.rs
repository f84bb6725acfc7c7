//! Views of the log for the web pages. Each reads a bounded number of entries, or uses binary
//! search.
//!
//! Nothing here is signed. For a verifiable result, request a receipt or a history.

mod entries;
mod epochs;
mod fork_index;
mod forks;
mod keys;
mod paging;
mod view;

pub use entries::{EntryView, LogSummary};
pub use epochs::{Timeline, TimelineEpoch};
pub use fork_index::ForkIndex;
pub use forks::{IssuerForks, ListedFork};
pub use keys::{KeyRecord, Lineage};
pub use paging::{ListPage, PageLinks, PagePosition};
pub use view::{ListedEntry, LogView};
