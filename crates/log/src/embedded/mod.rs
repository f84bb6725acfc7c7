//! The embedded store, in a data directory.
//!
//! `journal` is the source of truth, and the only file that a commit syncs. The other files are
//! written after it, may lag behind it, and can be rebuilt from it.

mod backend;
mod block;
mod fsck;
mod head_file;
mod index;
mod key_db;
mod layout;
mod lookup;
mod open;
mod store;

pub(super) use self::{
    backend::EmbeddedBackend,
    layout::{DERIVED_FILES, FORMAT, JOURNAL_FILE, read_status, write_status},
};
