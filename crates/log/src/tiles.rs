//! The log in C2SP formats: a tree head in a signed note, and tiles.

use cedulon_core::{
    format::{merkle, merkle::Node},
    tlog::{KeyRole, NoteKey, SignedHead, Tile, TileKind},
};

use super::{error::LogError, handle::Log};

impl Log {
    /// Returns the witness's key in the format that cosigners and trust policies use.
    pub fn note_key(&self) -> NoteKey {
        NoteKey::new(self.origin(), KeyRole::Log, self.key())
    }

    /// Returns a tree head as a signed note: the last cosigning round's head with its cosignatures
    /// or, without cosigners, the latest head.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the witness cannot sign, or the store cannot be read.
    pub fn read_signed_head(&self) -> Result<SignedHead, LogError> {
        let head = self.read_head()?;
        let cosigned = self.collector().and_then(|collector| collector.head());
        cosigned.map_or_else(|| self.publisher.sign_note(head.tree()), Ok)
    }

    /// Returns the body of `tile`, or `None` until the tile is complete, so that a body never
    /// changes.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the store cannot be read, or if the log is halted and `tile` is
    /// beyond its last head.
    pub fn read_tile(&self, tile: &Tile) -> Result<Option<Vec<u8>>, LogError> {
        // Tiles are not signed, so they are served before the cosigners have confirmed the log.
        if !tile.is_within(self.size())
            && !tile.is_within(self.publisher.read_unconfirmed_head()?.size())
        {
            return Ok(None);
        }
        let (store, range) = (&self.publisher.store, tile.range());
        Ok(Some(match tile.kind() {
            TileKind::Hashes(0) => Tile::encode_hashes(
                store
                    .read_ids(range)?
                    .iter()
                    .map(|id| merkle::leaf_hash(&id.0)),
            ),
            TileKind::Hashes(_) => {
                let level = tile.kind().level();
                let nodes: Vec<_> = range.map(|index| Node { level, index }).collect();
                Tile::encode_hashes(store.read_nodes(&nodes)?)
            }
            TileKind::Entries => Tile::encode_entries(store.read_ids(range)?),
            TileKind::Statements => {
                let entries = store.read_entries(range)?;
                Tile::encode_statements(entries.iter().map(|entry| &entry.statement[..]))
            }
        }))
    }
}
