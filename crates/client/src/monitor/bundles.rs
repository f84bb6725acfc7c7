//! Fetches bundles and verifies their signatures in parallel, and yields the entries in order.

use std::{ops::Range, sync::mpsc, thread};

use cedulon_core::{
    format::{Hash, Verifier, merkle},
    scitt::{
        Statement,
        replay::{EntryValidationError, parse_entry},
    },
    tlog::{Tile, TileKind},
};

use super::{
    error::{CheckFailure, MonitorError},
    tiles::{fetch_tile, invalid_tile_error},
};
use crate::Client;

/// More threads than cores, so that the cores stay busy while requests are in flight.
const THREADS_PER_CORE: usize = 4;
const MAX_THREADS: usize = 64;

/// An entry that has passed through the checks that need no other entry.
pub(super) struct CheckedEntry {
    pub index: u64,
    pub leaf: Hash,
    /// The statement, with its signature verified.
    pub statement: Result<Statement, EntryValidationError>,
}

/// Calls `consume` with each entry in `range`, whose end is the size of a signed tree. Each thread
/// buffers one bundle, so memory use does not grow with the log.
pub(super) fn for_each_entry(
    client: &Client,
    verifier: &Verifier,
    range: Range<u64>,
    mut consume: impl FnMut(CheckedEntry) -> Result<(), CheckFailure>,
) -> Result<(), CheckFailure> {
    if range.is_empty() {
        return Ok(());
    }
    let bundle_numbers = range.start / Tile::WIDTH..range.end.div_ceil(Tile::WIDTH);
    let core_count = thread::available_parallelism().map_or(1, usize::from);
    let thread_count = (core_count * THREADS_PER_CORE).min(MAX_THREADS);
    thread::scope(|scope| {
        let spawn_worker = |first_number| {
            let (sender, receiver) = mpsc::sync_channel(0);
            let (assigned_numbers, range) = (
                (first_number..bundle_numbers.end).step_by(thread_count),
                range.clone(),
            );
            scope.spawn(move || {
                let mut bundles =
                    assigned_numbers.map(|number| check_bundle(client, verifier, number, &range));
                let _ = bundles.try_for_each(|bundle| sender.send(bundle).map_err(drop));
            });
            receiver
        };
        let receivers: Vec<_> = bundle_numbers
            .clone()
            .take(thread_count)
            .map(spawn_worker)
            .collect();
        // Bundles are assigned round-robin, so the first closed channel follows the last bundle.
        for bundle in receivers
            .iter()
            .cycle()
            .map_while(|receiver| receiver.recv().ok())
        {
            bundle?.into_iter().try_for_each(&mut consume)?;
        }
        Ok(())
    })
}

/// Returns the entries of bundle `number` that are in `range`. Also verifies the entry tile and the
/// hash tile of the same entries, since other clients rely on those.
fn check_bundle(
    client: &Client,
    verifier: &Verifier,
    number: u64,
    range: &Range<u64>,
) -> Result<Vec<CheckedEntry>, MonitorError> {
    let tile = |kind| {
        let tile = Tile::containing(kind, number * Tile::WIDTH, range.end);
        tile.ok_or_else(|| MonitorError::BadTiles(format!("bundle {number}")))
    };
    let bundle = tile(TileKind::Statements)?;
    let body = fetch_tile(client, &bundle)?;
    let statements = bundle
        .decode_statements(&body)
        .ok_or_else(|| invalid_tile_error(&bundle))?;
    let skip_count = range.start.saturating_sub(bundle.range().start) as usize;
    let ids: Vec<_> = statements.iter().map(|bytes| Hash::of(bytes)).collect();
    let leaves: Vec<_> = ids.iter().map(|id| merkle::leaf_hash(&id.0)).collect();
    for (derived_tile, expected) in [
        (tile(TileKind::Entries)?, Tile::encode_entries(ids)),
        (
            tile(TileKind::Hashes(0))?,
            Tile::encode_hashes(leaves.iter().copied()),
        ),
    ] {
        if fetch_tile(client, &derived_tile)? != expected {
            return Err(MonitorError::BadTiles(format!(
                "{derived_tile}, like {bundle},"
            )));
        }
    }

    let mut parsed: Vec<_> = statements
        .into_iter()
        .skip(skip_count)
        .map(parse_entry)
        .collect();
    Statement::check_signatures(&mut parsed, verifier);
    let checked = |((index, leaf), statement)| CheckedEntry {
        index,
        leaf,
        statement,
    };
    Ok(bundle
        .range()
        .zip(leaves)
        .skip(skip_count)
        .zip(parsed)
        .map(checked)
        .collect())
}
