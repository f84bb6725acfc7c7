//! Looks up an old epoch in the log. The monitor stores only the first and last epoch of each
//! stream, and an issuer may register an old epoch again with different bytes.

use cedulon_core::{
    format::Hash,
    scitt::{Statement, replay::LoggedEpoch},
    tlog::Tile,
};

use super::{error::MonitorError, tiles::TileReader};

/// Caches the last bundle read, since old epochs tend to be repeated in order.
#[derive(Default)]
pub(super) struct EpochFinder {
    start: u64,
    bundle: Vec<Option<Statement>>,
}

impl EpochFinder {
    /// Returns an entry in `index_range` that is `epoch` of the issuer of `candidate`. Any match is
    /// valid, because the replay has verified that all of them agree.
    pub(super) fn find_epoch(
        &mut self,
        tiles: &mut TileReader<'_>,
        candidate: &Statement,
        epoch: u64,
        index_range: std::ops::Range<u64>,
    ) -> Result<LoggedEpoch, MonitorError> {
        let (client, issuer) = (tiles.client, candidate.issuer());
        let subject = candidate
            .epoch_claim()
            .map_or(Hash::default(), |claim| claim.hash);
        // Search results are unsigned, and a mirror does not support search, so the result is only
        // a hint.
        let hint =
            std::iter::once_with(|| client.search(&subject, Some(candidate.iss())).next()?.ok());
        let hint = hint.flatten().map(|search_result| search_result.index);
        let bundle_numbers = index_range.start / Tile::WIDTH..index_range.end.div_ceil(Tile::WIDTH);
        let last_read =
            (self.start / Tile::WIDTH).clamp(bundle_numbers.start, bundle_numbers.end - 1);
        let all_bundles = (last_read..bundle_numbers.end).chain(bundle_numbers.start..last_read);
        let hint = hint.filter(|index| index_range.contains(index));
        let likely_bundles = [last_read]
            .into_iter()
            .chain(hint.map(|index| index / Tile::WIDTH));

        let mut without_root = None;
        for start in likely_bundles
            .chain(all_bundles)
            .map(|number| number * Tile::WIDTH)
        {
            if self.bundle.is_empty() || self.start != start {
                let parse = |bytes: &Vec<u8>| Statement::parse(bytes).ok();
                (self.start, self.bundle) = (
                    start,
                    tiles.fetch_bundle(start)?.iter().map(parse).collect(),
                );
            }
            for (statement, index) in self.bundle.iter().zip(start..index_range.end) {
                if let Some(statement) = statement
                    .as_ref()
                    .filter(|statement| statement.issuer() == issuer)
                    && let Some(logged_epoch) = LoggedEpoch::from_statement(statement, index)
                    && logged_epoch.claim.epoch == epoch
                {
                    tiles.prove_inclusion(index, statement.bytes().into(), index_range.end)?;
                    // A duplicate may omit the receipts root of the epoch's first statement.
                    if logged_epoch.receipts_root.is_some() || candidate.receipts_root().is_none() {
                        return Ok(logged_epoch);
                    }
                    without_root = Some(logged_epoch);
                }
            }
        }
        without_root.ok_or_else(|| MonitorError::BadTiles("each bundle that is read again".into()))
    }
}
