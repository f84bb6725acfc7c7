//! Fetches tree heads, and inclusion and consistency proofs against them.

use std::time::{Duration, Instant};

use cedulon_core::tlog::{ConsistencyProof, EntryProof, SignedHead, Tile, TileKind};

use super::{
    error::MonitorError,
    tiles::{TileReader, fetch_tile, is_missing_or_invalid_tile},
};
use crate::Client;

/// A witness publishes a head once its cosigners have responded or timed out.
const TREE_HEAD_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Client {
    /// Returns the log's tree head, without verifying its signatures.
    ///
    /// # Errors
    ///
    /// Returns a [`MonitorError`] if the request fails or the head is malformed.
    pub fn fetch_tree_head(&self) -> Result<SignedHead, MonitorError> {
        Ok(String::from_utf8_lossy(&self.get("checkpoint")?).parse()?)
    }

    /// Returns the inclusion proof of entry `index`, which the caller must verify. Waits up to 15 s
    /// for a tree head that covers the entry.
    ///
    /// # Errors
    ///
    /// Returns [`MonitorError::Lagging`] after the timeout, and another [`MonitorError`] if a
    /// request fails or a tile is invalid.
    pub fn fetch_entry_proof(&self, index: u64) -> Result<EntryProof, MonitorError> {
        let head = self.wait_for_tree_head(index.saturating_add(1))?;
        let path = TileReader::new(self, head.size(), head.root())
            .build_inclusion_path(index, head.size())?;
        Ok(EntryProof { index, path, head })
    }

    /// Returns the proof that a tree head extends the log's first `old_size` entries, which the
    /// caller must verify. Waits up to 15 s for a head of that size.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Self::fetch_entry_proof`].
    pub fn fetch_extension(&self, old_size: u64) -> Result<ConsistencyProof, MonitorError> {
        let head = self.wait_for_tree_head(old_size)?;
        let (_, path) = TileReader::new(self, head.size(), head.root()).prove_prefix(old_size)?;
        Ok(ConsistencyProof {
            old_size,
            path,
            head,
        })
    }

    pub(super) fn wait_for_tree_head(&self, required: u64) -> Result<SignedHead, MonitorError> {
        let start = Instant::now();
        loop {
            let head = self.fetch_tree_head()?;
            match head.size() {
                served if served >= required => return Ok(head),
                served if start.elapsed() > TREE_HEAD_TIMEOUT => {
                    return Err(MonitorError::Lagging { served, required });
                }
                _ => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }

    /// Returns whether the log serves the last tile of a tree of `size` entries.
    pub(super) fn has_entries(&self, size: u64) -> Result<bool, MonitorError> {
        let last_tile = Tile::containing(TileKind::Hashes(0), size.saturating_sub(1), size);
        match last_tile.map(|tile| fetch_tile(self, &tile)).transpose() {
            Err(error) if is_missing_or_invalid_tile(&error) => Ok(false),
            result => result.map(|_| true),
        }
    }
}
