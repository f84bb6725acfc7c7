//! Migrates a log between a data directory and a database. The two are never live at the same time.

use std::{path::Path, sync::Arc};

use cedulon_core::format::{Hash, Signer, random_bytes};
use cedulon_storage::disk::DirectoryLock;
use rayon::prelude::*;

use super::{
    backends,
    directory::{DataDirectory, KEY_FILE},
    error::{DatabaseError, LogError, StoreStatusError, TreeId},
    options::Options,
    store::{Store, batch::Batch, status::StoreStatus},
    stored_heads::TreeHeadLocations,
};

/// The destination of a migration.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// From the data directory into the database.
    Database,
    /// From the database into the data directory.
    Directory,
}

const CHUNK_ENTRIES: u64 = 2048;

/// Migrates the log whose key is in `dir` to or from [`Options::database`], and returns its tree.
/// Calling it again resumes an interrupted migration. `progress` receives the migrated and total
/// entry counts.
///
/// # Errors
///
/// Returns [`LogError`] if the log is behind a stored tree head, the destination contains another
/// log, or either store fails.
pub fn migrate(
    dir: &Path,
    options: &Options,
    destination: Destination,
    mut progress: impl FnMut(u64, u64),
) -> Result<TreeId, LogError> {
    let key = DataDirectory(dir).read_key(KEY_FILE)?.public_key();
    let database = Some(options.database.as_deref().ok_or(DatabaseError::NoUrl)?);
    let [from, to] = match destination {
        Destination::Database => [None, database],
        Destination::Directory => [database, None],
    };
    let (from, to) = (
        backends::select_backend(dir, from),
        backends::select_backend(dir, to),
    );
    let lock = Arc::new(DirectoryLock::acquire(dir)?);
    let source = &*from.open(&lock, false, options)?;
    if source.read_tip()?.frontier.size() == 0 {
        return Err(StoreStatusError::Empty.into());
    }
    source.require_key(key)?;
    let locations = TreeHeadLocations::resolve(dir, options)?;
    // Replicas may still be running. They stop when they see that the log has moved.
    let _key_lock = locations.lock(&key, from.sharing())?;
    // A source that was migrated away is behind too, but `begin_migration` reports that case
    // better.
    if let StoreStatus::Live | StoreStatus::Behind(_) = source.read_tip()?.status {
        locations.check_store(source, &[])?;
    }
    let target = &*to.open(&lock, true, options)?;
    let token = begin_migration(source, target)?;

    // The source accepts no more entries from here on.
    let final_frontier = source.read_tip()?.frontier;
    while target.read_tip()?.frontier.size() < final_frontier.size() {
        let copied = target.append(&mut |_, tip| {
            let mut batch = Batch::new(tip.frontier, 0);
            let entries = source.read_entries(
                batch.start..final_frontier.size().min(batch.start + CHUNK_ENTRIES),
            )?;
            let parsed = entries.par_iter().enumerate();
            let parsed = parsed.map(|(offset, entry)| entry.parse(batch.start + offset as u64));
            for (entry, statement) in entries.iter().zip(parsed.collect::<Vec<_>>()) {
                batch.time_ms = entry.registered_ms;
                batch.push(statement?)?;
            }
            match source.read_frontier(batch.frontier.size())? == batch.frontier {
                true => Ok(batch),
                false => Err(LogError::CorruptEntry(batch.start)),
            }
        })?;
        progress(copied.frontier.size(), final_frontier.size());
    }
    if target.read_tip()?.frontier != final_frontier {
        return Err(LogError::CorruptEntry(final_frontier.size() - 1));
    }
    target.swap_status(StoreStatus::Incoming(token), StoreStatus::Live)?;
    Ok(TreeId::from(&final_frontier.to_tree()))
}

/// Marks both stores as part of one migration, unless they already are, and returns its token.
fn begin_migration(source: &dyn Store, target: &dyn Store) -> Result<Hash, LogError> {
    let (from, to) = (source.read_tip()?, target.read_tip()?);
    let target_size = to.frontier.size();
    let is_a_prefix =
        target_size <= from.frontier.size() && source.read_frontier(target_size)? == to.frontier;
    match (from.status, to.status) {
        (StoreStatus::Moved(sent), StoreStatus::Incoming(expected))
            if sent == expected && is_a_prefix =>
        {
            Ok(sent)
        }
        (StoreStatus::Live, status)
            if is_a_prefix && (target_size == 0 || status != StoreStatus::Live) =>
        {
            let token = Hash(random_bytes()?);
            target.swap_status(status, StoreStatus::Incoming(token))?;
            source.swap_status(StoreStatus::Live, StoreStatus::Moved(token))?;
            Ok(token)
        }
        (status, _) => {
            status.require_live(from.frontier.size())?;
            Err(StoreStatusError::Occupied.into())
        }
    }
}
