//! Builds proofs from a log's tiles. Each method documents whether its result is verified.

use std::collections::{HashMap, hash_map::Entry};

use cedulon_core::{
    format::{
        Hash, merkle,
        merkle::{Frontier, Node, Tree},
    },
    misbehaviour::IncludedEntry,
    scitt::replay::Base64,
    tlog::{Tile, TileKind},
};

use super::error::MonitorError;
use crate::{Client, ClientError};

/// Far more than one proof needs.
const MAX_CACHED_TILES: usize = 64;

/// Fetches and caches the tiles of one signed tree.
pub(super) struct TileReader<'a> {
    pub client: &'a Client,
    size: u64,
    root: Hash,
    cache: HashMap<Tile, Vec<Hash>>,
}

impl<'a> TileReader<'a> {
    pub(super) fn new(client: &'a Client, size: u64, root: Hash) -> Self {
        Self {
            client,
            size,
            root,
            cache: HashMap::new(),
        }
    }

    /// Returns the root of the first `size` entries, and the verified consistency path from it to
    /// this tree.
    pub(super) fn prove_prefix(&mut self, size: u64) -> Result<(Hash, Vec<Hash>), MonitorError> {
        if size == self.size {
            return Ok((self.root, Vec::new()));
        }
        let root = self.build_tree(size)?.root();
        let nodes = self.compute_node_hashes(merkle::consistency_nodes(size, self.size))?;
        let path = (self.build_tree(self.size)?).finish_path(size.saturating_sub(1), nodes);
        match merkle::compute_consistency_root(size, root, self.size, &path) == Some(self.root) {
            true => Ok((root, path)),
            false => Err(invalid_hash_tiles_error()),
        }
    }

    /// Returns the unverified inclusion path of entry `index` in the tree of `size` entries.
    pub(super) fn build_inclusion_path(
        &mut self,
        index: u64,
        size: u64,
    ) -> Result<Vec<Hash>, MonitorError> {
        let siblings = self.compute_node_hashes(Node { level: 0, index }.siblings(size))?;
        Ok(self.build_tree(size)?.finish_path(index, siblings))
    }

    /// Returns the statement at `index`, with its verified path in the tree of `size` entries.
    pub(super) fn fetch_included_entry(
        &mut self,
        index: u64,
        size: u64,
    ) -> Result<IncludedEntry, MonitorError> {
        let statement = (self.fetch_bundle(index)?.into_iter()).nth((index % Tile::WIDTH) as usize);
        self.prove_inclusion(index, statement.unwrap_or_default(), size)
    }

    /// Verifies that `statement` is entry `index` in the tree of `size` entries, and returns the
    /// proof.
    pub(super) fn prove_inclusion(
        &mut self,
        index: u64,
        statement: Vec<u8>,
        size: u64,
    ) -> Result<IncludedEntry, MonitorError> {
        let included = IncludedEntry {
            index,
            statement: Base64(statement),
            path: self.build_inclusion_path(index, size)?,
        };
        match included.is_in_tree(size, self.prove_prefix(size)?.0) {
            true => Ok(included),
            false => Err(MonitorError::BadTiles(format!(
                "statement {index}, with its tiles,"
            ))),
        }
    }

    /// Returns the unverified statements of the bundle that contains entry `index`.
    pub(super) fn fetch_bundle(&self, index: u64) -> Result<Vec<Vec<u8>>, MonitorError> {
        let tile = Tile::containing(TileKind::Statements, index, self.size)
            .ok_or_else(invalid_hash_tiles_error)?;
        let body = fetch_tile(self.client, &tile)?;
        let statements = tile
            .decode_statements(&body)
            .ok_or_else(|| invalid_tile_error(&tile))?;
        Ok(statements.into_iter().map(Vec::from).collect())
    }

    /// Returns the unverified hashes in `tile`.
    pub(super) fn fetch_hashes(&mut self, tile: Tile) -> Result<&[Hash], MonitorError> {
        if self.cache.len() >= MAX_CACHED_TILES {
            self.cache.clear();
        }
        Ok(match self.cache.entry(tile) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(vacant) => {
                let hashes = tile.decode_hashes(&fetch_tile(self.client, &tile)?);
                vacant.insert(hashes.ok_or_else(|| invalid_tile_error(&tile))?)
            }
        })
    }

    fn build_tree(&mut self, size: u64) -> Result<Tree, MonitorError> {
        let frontier = Frontier::new(size, self.compute_node_hashes(Node::peaks(size))?);
        Ok(frontier.ok_or_else(invalid_hash_tiles_error)?.to_tree())
    }

    fn compute_node_hashes(
        &mut self,
        nodes: impl IntoIterator<Item = Node>,
    ) -> Result<Vec<Hash>, MonitorError> {
        nodes
            .into_iter()
            .map(|node| self.compute_node_hash(node))
            .collect()
    }

    /// A node between two tile levels is computed from the lower level.
    fn compute_node_hash(&mut self, node: Node) -> Result<Hash, MonitorError> {
        let (level, height) = (node.level / Tile::HEIGHT, node.level % Tile::HEIGHT);
        let first_index = node.index << height;
        let tile = Tile::containing(TileKind::Hashes(level as u8), first_index, self.size);
        let lower_hashes = self
            .fetch_hashes(tile.ok_or_else(invalid_hash_tiles_error)?)?
            .iter();
        let mut subtree = Frontier::default();
        for hash in lower_hashes
            .skip((first_index % Tile::WIDTH) as usize)
            .take(1 << height)
        {
            subtree.push(*hash, |_, _| {});
        }
        Ok(subtree.to_tree().root())
    }
}

pub(super) fn fetch_tile(client: &Client, tile: &Tile) -> Result<Vec<u8>, MonitorError> {
    Ok(client.get(&tile.to_string())?)
}

/// Returns whether `error` means that the log has no such tiles, or has different ones.
pub(super) fn is_missing_or_invalid_tile(error: &MonitorError) -> bool {
    match error {
        MonitorError::Client(ClientError::Rejected(problem)) => problem.status == 404,
        other => matches!(other, MonitorError::BadTiles(_)),
    }
}

pub(super) fn invalid_tile_error(tile: &Tile) -> MonitorError {
    MonitorError::BadTiles(tile.to_string())
}

fn invalid_hash_tiles_error() -> MonitorError {
    MonitorError::BadTiles("each tile of hashes".into())
}
