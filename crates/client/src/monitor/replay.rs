//! Replays the entries in one pass: verifies the root, the admission rules and the histories, and
//! raises alerts.

use std::collections::HashMap;

use cedulon_core::{
    clock,
    format::{
        Hash, PublicKey,
        merkle::{Frontier, Node},
    },
    misbehaviour::{MisbehaviourClaim, SignedPage, referenced_keys},
    scitt::{
        Issuer, Statement,
        admission::MAX_CLOCK_LEAD_MS,
        replay::{Base64, InvalidEntry, ReplayState},
    },
    tlog::{SignedHead, Tile, TileKind},
};

use super::{
    bundles::CheckedEntry,
    epochs::EpochFinder,
    error::{CheckFailure, MonitorError},
    options::MonitorOptions,
    report::{IssuerAlert, MonitorReport},
    tiles::{TileReader, invalid_tile_error},
};

pub(super) struct Replay<'a> {
    pub frontier: Frontier,
    pub state: ReplayState,
    head: &'a SignedHead,
    tiles: TileReader<'a>,
    finder: EpochFinder,
    options: &'a MonitorOptions,
    pages: HashMap<PublicKey, Vec<&'a SignedPage>>,
    /// The registration time is not in the tree, so a checkpoint's end is compared with the current
    /// time. The local clock may lag by as much as an issuer's may lead.
    latest_ms: u64,
}

impl<'a> Replay<'a> {
    pub(super) fn new(
        tiles: TileReader<'a>,
        head: &'a SignedHead,
        options: &'a MonitorOptions,
        (frontier, rules): (Frontier, ReplayState),
    ) -> Self {
        let mut pages = HashMap::<_, Vec<_>>::new();
        for signed in &options.histories {
            pages.entry(signed.page.issuer).or_default().push(signed);
        }
        Self {
            frontier,
            state: rules,
            head,
            tiles,
            finder: EpochFinder::default(),
            options,
            pages,
            latest_ms: clock::now_ms() + MAX_CLOCK_LEAD_MS,
        }
    }

    /// Applies the next entry. Raises an alert only if `is_new` is set.
    pub(super) fn apply(
        &mut self,
        entry: CheckedEntry,
        is_new: bool,
        report: &mut MonitorReport,
    ) -> Result<(), CheckFailure> {
        self.append_leaf(entry.leaf)?;
        let index = entry.index;
        let statement = match entry.statement {
            Ok(statement) => statement,
            Err(error) => return self.report_invalid_entry(index, error.into()),
        };
        if is_new && let Some(issuer) = self.find_watched_issuer(&statement) {
            report
                .alerts
                .push(IssuerAlert::from_statement(&statement, index, issuer));
        }
        let find_epoch = |epoch, genesis| {
            (self.finder).find_epoch(&mut self.tiles, &statement, epoch, genesis..index)
        };
        match self
            .state
            .apply(&statement, index, self.latest_ms, find_epoch)?
        {
            Some(invalid_entry) => self.report_invalid_entry(index, invalid_entry),
            None => self.compare_histories(&statement, index, report),
        }
    }

    /// Verifies that the replayed entries are a prefix of the signed tree. Until then, an invalid
    /// entry proves nothing against the witness, since an intermediate cache could have modified
    /// it.
    pub(super) fn verify_prefix(&mut self) -> Result<(), MonitorError> {
        match self.tiles.prove_prefix(self.frontier.size())?.0 == self.frontier.to_tree().root() {
            true => Ok(()),
            false => Err(MonitorError::BadTiles("the sequence of statements".into())),
        }
    }

    fn find_watched_issuer(&self, statement: &Statement) -> Option<Issuer> {
        let find_watched = |issuer: &Issuer| self.options.issuers.get(issuer).cloned();
        match statement.iss() {
            Issuer::Key(_) => referenced_keys(statement).find_map(|key| find_watched(&key.into())),
            name => find_watched(name),
        }
    }

    /// Appends a leaf, and compares each node that it completes with the upper-level tiles.
    fn append_leaf(&mut self, leaf: Hash) -> Result<(), MonitorError> {
        let mut tile_nodes = Vec::new();
        self.frontier.push(leaf, |node, hash| {
            if node.level > 0 && node.level.is_multiple_of(Tile::HEIGHT) {
                tile_nodes.push((node, hash));
            }
        });
        for (Node { level, index }, hash) in tile_nodes {
            let kind = TileKind::Hashes((level / Tile::HEIGHT) as u8);
            if let Some(tile) = Tile::containing(kind, index, self.head.size())
                && self
                    .tiles
                    .fetch_hashes(tile)?
                    .get((index % Tile::WIDTH) as usize)
                    != Some(&hash)
            {
                return Err(invalid_tile_error(&tile));
            }
        }
        Ok(())
    }

    fn compare_histories(
        &mut self,
        statement: &Statement,
        index: u64,
        report: &mut MonitorReport,
    ) -> Result<(), CheckFailure> {
        let mut is_after_history = false;
        for signed in referenced_keys(statement)
            .flat_map(|key| self.pages.get(&key))
            .flatten()
        {
            let Some(omission) = signed.find_omission(statement) else {
                continue;
            };
            let size = signed.page.tree_size;
            if index < size {
                let page = Base64(signed.signed.bytes().into());
                let entry = self
                    .tiles
                    .prove_inclusion(index, statement.bytes().into(), size)?;
                return Err(CheckFailure::Misbehaviour(
                    MisbehaviourClaim::Omission {
                        page,
                        lacks: omission,
                        entry,
                    }
                    .into(),
                ));
            }
            is_after_history = true;
        }
        report.after_histories += u64::from(is_after_history);
        Ok(())
    }

    fn report_invalid_entry(
        &mut self,
        index: u64,
        invalid_entry: InvalidEntry,
    ) -> Result<(), CheckFailure> {
        self.verify_prefix()?;
        let mut prove_inclusion = |index| self.tiles.fetch_included_entry(index, self.head.size());
        let charge = MisbehaviourClaim::BadEntry {
            head: self.head.clone(),
            reason: invalid_entry.error.to_string(),
            entry: prove_inclusion(index)?,
            earlier: invalid_entry
                .conflicting_index
                .map(prove_inclusion)
                .transpose()?,
        };
        Err(CheckFailure::Misbehaviour(charge.into()))
    }
}
