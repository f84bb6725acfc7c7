//! Tiles and bundles (c2sp.org/tlog-tiles): paths, index ranges and body encodings.

use std::{fmt, ops::Range};

use crate::format::Hash;

/// The content type of a tile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TileKind {
    /// The hashes at this tile level, which is at eight times that height in the tree.
    Hashes(u8),
    /// The entries, each prefixed with a big-endian 16-bit length.
    Entries,
    /// The statements that hash to the entries, each prefixed with a big-endian 32-bit length.
    Statements,
}

/// One tile or bundle. `Display` writes its path relative to the log's URL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tile {
    kind: TileKind,
    start: u64,
    width: u64,
}

impl TileKind {
    /// Returns the tree level of the tile's items.
    pub fn level(self) -> u32 {
        match self {
            Self::Hashes(level) => u32::from(level) * Tile::HEIGHT,
            _ => 0,
        }
    }
}

impl Tile {
    /// The number of tree levels that a tile spans.
    pub const HEIGHT: u32 = 8;
    /// The number of items in a full tile.
    pub const WIDTH: u64 = 1 << Self::HEIGHT;

    /// Returns the tile that contains item `index` of its level, with its width in a tree of `size`
    /// entries. Returns `None` if `index` is out of range.
    pub fn containing(kind: TileKind, index: u64, size: u64) -> Option<Self> {
        let item_count = size.checked_shr(kind.level())?;
        let start = index - index % Self::WIDTH;
        (index < item_count).then(|| Self {
            kind,
            start,
            width: Self::WIDTH.min(item_count - start),
        })
    }

    /// Parses a tile `path`, such as `tile/0/x001/234.p/5`. Only the canonical path is accepted.
    pub fn from_path(path: &str) -> Option<Self> {
        let (kind, rest) = path.strip_prefix("tile/")?.split_once('/')?;
        let kind = match kind {
            "entries" => TileKind::Entries,
            "statements" => TileKind::Statements,
            level => TileKind::Hashes(level.parse().ok()?),
        };
        let (number, width) = match rest.split_once(".p/") {
            Some((number, width)) => (number, u64::from(width.parse::<u8>().ok()?)),
            None => (rest, Self::WIDTH),
        };
        let number: u64 = number.replace(['x', '/'], "").parse().ok()?;
        let start = number.checked_mul(Self::WIDTH)?;
        start.checked_add(width)?;
        Some(Self { kind, start, width }).filter(|tile| width > 0 && tile.to_string() == path)
    }

    /// Returns the tile's kind.
    pub fn kind(&self) -> TileKind {
        self.kind
    }

    /// Returns the indexes of the tile's items within their level.
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.width
    }

    /// Returns whether a tree of `size` entries contains all of the tile's items.
    pub fn is_within(&self, size: u64) -> bool {
        Self::containing(self.kind, self.range().end - 1, size).is_some()
    }

    /// Encodes the body of a hash tile.
    pub fn encode_hashes(hashes: impl IntoIterator<Item = Hash>) -> Vec<u8> {
        hashes.into_iter().flat_map(|hash| hash.0).collect()
    }

    /// Encodes the body of an entry bundle.
    pub fn encode_entries(ids: impl IntoIterator<Item = Hash>) -> Vec<u8> {
        let mut body = Vec::new();
        for id in ids {
            body.extend(32u16.to_be_bytes());
            body.extend(id.0);
        }
        body
    }

    /// Encodes the body of a statement bundle.
    pub fn encode_statements<'a>(statements: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut body = Vec::new();
        for statement in statements {
            body.extend((statement.len() as u32).to_be_bytes());
            body.extend(statement);
        }
        body
    }

    /// Decodes the hashes in `body`. Returns `None` unless their count equals the tile's width.
    pub fn decode_hashes(&self, body: &[u8]) -> Option<Vec<Hash>> {
        let hashes = body.as_chunks().0.iter().copied().map(Hash);
        (body.len() as u64 == 32 * self.width).then(|| hashes.collect())
    }

    /// Decodes the statements in `body`. Returns `None` unless their count equals the bundle's
    /// width.
    pub fn decode_statements<'a>(&self, mut body: &'a [u8]) -> Option<Vec<&'a [u8]>> {
        let mut read_statement = |_| {
            let (len, rest) = body.split_first_chunk()?;
            let statement;
            (statement, body) = rest.split_at_checked(u32::from_be_bytes(*len) as usize)?;
            Some(statement)
        };
        let statements: Option<_> = self.range().map(&mut read_statement).collect();
        statements.filter(|_| body.is_empty())
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            TileKind::Hashes(level) => write!(f, "tile/{level}/")?,
            TileKind::Entries => f.write_str("tile/entries/")?,
            TileKind::Statements => f.write_str("tile/statements/")?,
        }
        let number = self.start / Self::WIDTH;
        for group in (1..=number.checked_ilog(1000).unwrap_or(0)).rev() {
            write!(f, "x{:03}/", number / 1000u64.pow(group) % 1000)?;
        }
        write!(f, "{:03}", number % 1000)?;
        match self.width {
            Self::WIDTH => Ok(()),
            width => write!(f, ".p/{width}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tile_width_follows_the_tree_size() {
        for (level, index, size, path) in [
            (0, 69_887, 70_000, Some("tile/0/272")),
            (0, 69_888, 70_000, Some("tile/0/273.p/112")),
            (1, 256, 70_000, Some("tile/1/001.p/17")),
            (2, 0, 70_000, Some("tile/2/000.p/1")),
            (0, 256_000, u64::MAX, Some("tile/0/x001/000")),
            (0, 1_234_067 * 256, u64::MAX, Some("tile/0/x001/x234/067")),
            (0, 256, 256, None),
            (1, 0, 255, None),
            (8, 0, u64::MAX, None),
        ] {
            let tile = Tile::containing(TileKind::Hashes(level), index, size);
            assert_eq!(tile.map(|tile| tile.to_string()).as_deref(), path);
            assert_eq!(tile, path.and_then(Tile::from_path));
        }
    }

    #[test]
    fn non_canonical_tile_paths_are_rejected() {
        for path in [
            "0/0",
            "00/000",
            "+0/000",
            "0/x000/001",
            "0/001/000",
            "0/1000",
            "0/000.p/0",
            "0/000.p/01",
            "0/000.p/256",
            "0/000/",
            "data/000",
            "0/x072/x057/x594/x037/x927/935",
        ] {
            assert_eq!(Tile::from_path(&format!("tile/{path}")), None, "{path}");
        }
    }
}
