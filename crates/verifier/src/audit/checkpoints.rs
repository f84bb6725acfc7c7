//! One key's chain of checkpoints, compared with its receipts.

use std::{io, ops::Range};

use cedulon_core::{
    clock::display_ms,
    format::{Hash, PublicKey},
    objects::{Checkpoint, Signed},
    scitt::{EpochClaim, EpochSelection, Fork, ForkKind, ReceiptTree},
};
use foldhash::HashMap;
use itertools::Itertools;

use super::{
    carried::{CarriedCheckpoint, CarriedInput},
    code::Code,
    epoch_sums::{check_head, check_totals},
    findings::{Collector, format_epoch_id},
    period::Period,
    receipts,
    records::{Link, Receipt, Records},
};

/// Bounds the cost of summing overlapping windows, which would be quadratic. Overlaps fail the
/// audit anyway.
const MAX_WINDOWS_PER_RECEIPT: usize = 16;

/// The checkpoints and receipts that verify under one issuer key.
pub(super) struct Chain<'a> {
    pub(super) key: PublicKey,
    /// Sorted by epoch, without duplicates.
    pub(super) checkpoints: Vec<&'a Signed<Checkpoint>>,
    /// The checkpoint after which the audit starts, even if the books do not link to it.
    pub(super) after: Option<&'a Signed<Checkpoint>>,
    /// The link to the key's last receipt up to `after`, if a previous audit carried it.
    pub(super) carried_link: Option<Link>,
    /// Its checkpoints at the end of the last audited period.
    pub(super) carried: Vec<&'a Signed<Checkpoint>>,
    /// The previous key whose last receipt this key's first one links to, and that link if the
    /// previous key's checkpoints show it.
    pub(super) continues: Option<(PublicKey, Option<Link>)>,
    /// Whether its first checkpoint follows another pinned key's last.
    pub(super) continues_checkpoints: bool,
    /// The indexes of its receipts in the records.
    pub(super) receipts: Range<usize>,
}

impl<'a> Chain<'a> {
    /// Returns the period that the checkpoints cover.
    pub(super) fn covered_period(&self) -> Option<Period> {
        Period::hull(self.checkpoints.iter().map(|signed| signed.claims().into()))
    }

    /// Returns the period that the checkpoints and the receipts cover.
    pub(super) fn extent(&self, records: &Records) -> Option<Period> {
        let times_ms = self.times_ms(records);
        let ends = times_ms.first().into_iter().chain(times_ms.last());
        let ends = ends.map(|ms| Period::instant(*ms));
        Period::hull(ends.chain(self.covered_period()))
    }

    /// Returns the receipts' timestamps, in order.
    fn times_ms<'r>(&self, records: &'r Records) -> &'r [u64] {
        &records.receipts.times_ms()[self.receipts.clone()]
    }

    pub(super) fn last_checkpoint(&self) -> Option<&'a Signed<Checkpoint>> {
        self.checkpoints.last().copied().or(self.after)
    }

    /// Returns the link to the last receipt according to the checkpoints, or `None` if it precedes
    /// the books and is unknown.
    pub(super) fn last_receipt(&self) -> Option<Link> {
        self.find_last_receipt(u64::MAX)
    }

    /// Returns the link to its last receipt before the books, if that is known.
    pub(super) fn find_link_before_books(&self) -> Option<Link> {
        match self
            .after
            .map(|after| after.claims().chain_head_hash.as_deref())
        {
            None => Some(Link::Null),
            // An empty epoch does not say which receipt came last.
            Some(None) => self.carried_link,
            Some(head) => Some(Link::from_claim(head)),
        }
    }

    /// Returns the link to its last receipt up to and including `epoch`, if that is known.
    fn find_last_receipt(&self, epoch: u64) -> Option<Link> {
        let latest_first = self.checkpoints.iter().rev().map(|signed| signed.claims());
        let head = (latest_first.filter(|checkpoint| checkpoint.epoch <= epoch))
            .find_map(|checkpoint| checkpoint.chain_head_hash.as_deref());
        head.map_or_else(
            || self.find_link_before_books(),
            |head| Some(Link::from_claim(Some(head))),
        )
    }

    /// Returns the indexes in `records` of the receipts in the window of `checkpoint`.
    pub(super) fn find_receipts_in_window(
        &self,
        checkpoint: &Checkpoint,
        records: &Records,
    ) -> Range<usize> {
        let times_ms = self.times_ms(records);
        let first_index_at =
            |ms| self.receipts.start + times_ms.partition_point(|time_ms| *time_ms < ms);
        first_index_at(checkpoint.start_ms)
            ..first_index_at(checkpoint.end_ms.max(checkpoint.start_ms))
    }

    /// Returns the Merkle root of the receipts of `signed`, if their links lead back from its head.
    pub(super) fn compute_receipts_root(
        &self,
        signed: &Signed<Checkpoint>,
        records: &Records,
    ) -> io::Result<Option<Hash>> {
        let receipts = records
            .receipts
            .range(self.find_receipts_in_window(signed.claims(), records));
        let links: HashMap<_, _> = receipts
            .map_ok(|(_, receipt)| (receipt.hash, receipt.prev))
            .try_collect()?;
        let (mut hashes, mut link) = (
            Vec::new(),
            Link::from_claim(signed.claims().chain_head_hash.as_deref()),
        );
        while let Link::To(hash) = link
            && let Some(prev) = links.get(&hash)
        {
            hashes.push(hash);
            link = *prev;
        }
        Ok(ReceiptTree::new(signed, hashes.into_iter().rev()).map(|tree| tree.root()))
    }

    /// Returns the checkpoints grouped by epoch. More than one in a group is an equivocation.
    pub(super) fn epochs(&self) -> impl Iterator<Item = &[&Signed<Checkpoint>]> {
        (self.checkpoints).chunk_by(|a, b| a.claims().epoch == b.claims().epoch)
    }

    /// Returns each pair of different checkpoints for one epoch, including `after`.
    pub(super) fn find_equivocations(&self) -> impl Iterator<Item = [&Signed<Checkpoint>; 2]> {
        self.epochs().flat_map(|versions| {
            let first = versions[0];
            let is_conflicting = |after: &&Signed<Checkpoint>| {
                after.claims().epoch == first.claims().epoch && !versions.contains(after)
            };
            let conflicting = versions[1..]
                .iter()
                .copied()
                .chain(self.after.filter(is_conflicting));
            conflicting.map(move |other| [first, other])
        })
    }

    /// Returns the forks between these books and those of the previous audit.
    pub(super) fn find_carried_forks(&self) -> impl Iterator<Item = Fork> {
        self.carried.iter().filter_map(|previous| {
            let previous_claim = EpochClaim::from_checkpoint(previous).ok()?;
            let contradicts = |signed: &&&Signed<Checkpoint>| {
                EpochClaim::from_checkpoint(signed)
                    .is_ok_and(|offered| ForkKind::detect(&previous_claim, &offered).is_some())
            };
            let conflicting = self
                .checkpoints
                .iter()
                .chain(&self.after)
                .find(contradicts)?;
            Fork::prove(self.key, previous.bytes(), conflicting.bytes()).ok()
        })
    }

    /// Returns the checkpoints from which an audit that starts at `end_ms` can continue: the last
    /// that ends by `end_ms`, and its successor.
    pub(super) fn select_boundary_checkpoints(
        &self,
        end_ms: u64,
    ) -> impl Iterator<Item = CarriedCheckpoint> {
        let checkpoints: Vec<_> = self
            .after
            .iter()
            .chain(&self.checkpoints)
            .copied()
            .collect();
        let ended_count = checkpoints
            .iter()
            .take_while(|signed| signed.claims().end_ms <= end_ms)
            .count();
        (checkpoints
            .into_iter()
            .skip(ended_count.saturating_sub(1))
            .take(2))
        .map(|signed| CarriedCheckpoint {
            signed: signed.clone(),
            last_receipt: self.find_last_receipt(signed.claims().epoch),
        })
    }

    /// Returns the epochs of a witness's history that this chain must be compared with.
    pub(super) fn select_history_epochs(&self, span: Period) -> EpochSelection {
        let epochs = || {
            self.checkpoints
                .iter()
                .chain(&self.after)
                .map(|signed| signed.claims().epoch)
        };
        EpochSelection {
            epochs: epochs()
                .min()
                .zip(epochs().max())
                .map(|(first, last)| first..=last),
            time_ms: Some(span.start_ms..span.end_ms),
        }
    }

    pub(super) fn receipts<'r>(
        &self,
        records: &'r Records,
    ) -> impl Iterator<Item = io::Result<(usize, Receipt)>> + use<'r> {
        records.receipts.range(self.receipts.clone())
    }

    /// Returns the indexes in `records` of the receipts that are in the window of none of
    /// `checkpoints`.
    pub(super) fn find_uncovered_receipts<'c>(
        &self,
        checkpoints: impl Iterator<Item = &'c Checkpoint>,
        records: &Records,
    ) -> Vec<usize> {
        let mut covered: Vec<_> = checkpoints
            .map(|claims| self.find_receipts_in_window(claims, records))
            .collect();
        covered.push(self.receipts.end..self.receipts.end);
        covered.sort_unstable_by_key(|range| range.start);
        let (mut uncovered, mut next_index) = (Vec::new(), self.receipts.start);
        for range in covered {
            uncovered.extend(next_index..range.start);
            next_index = next_index.max(range.end);
        }
        uncovered
    }

    pub(super) fn check(
        &self,
        records: &Records,
        carried: &CarriedInput,
        out: &mut Collector,
    ) -> io::Result<()> {
        let after = self.after.filter(|after| self.check_start_link(after, out));
        let start = match after.map_or(Some(Link::Null), |_| self.find_link_before_books()) {
            Some(Link::Null) => self.continues.map_or(Some(Link::Null), |(_, link)| link),
            link => link,
        };
        let ranks = receipts::walk_chain(records, self.receipts.clone(), start, out)?;
        receipts::check_nonces(records, self.key, self.receipts.clone(), carried, out)?;
        for [first, second] in self.find_equivocations() {
            let detail = format!("the key signed both {} and {}", first.hash(), second.hash());
            (out.failures).add(
                Code::Equivocation,
                format_epoch_id(first.claims().epoch),
                detail,
            );
            (out.forks).extend(Fork::prove(self.key, first.bytes(), second.bytes()));
        }
        for fork in self.find_carried_forks() {
            let (previous, epoch) = (fork.held(), fork.offered().epoch);
            let detail = format!(
                "it contradicts {}, which the last audit saw as epoch {}",
                previous.hash, previous.epoch
            );
            out.failures.add(
                Code::from_fork_kind(fork.kind()),
                format_epoch_id(epoch),
                detail,
            );
            out.forks.push(fork);
        }
        self.check_links(after.is_some() || self.continues_checkpoints, out);
        self.check_windows(records, &ranks, out)
    }

    fn check_start_link(&self, after: &Signed<Checkpoint>, out: &mut Collector) -> bool {
        let first = self.checkpoints.first();
        let errors =
            first.map_or_else(Vec::new, |first| find_link_errors(&[after], first.claims()));
        for (_, problem) in &errors {
            let detail = format!("the books do not follow it: their first checkpoint {problem}");
            out.failures.add(Code::WindowCoverage, "anchor", detail);
        }
        errors.is_empty()
    }

    fn check_links(&self, starts_after: bool, out: &mut Collector) {
        let mut previous = None;
        for versions in self.epochs() {
            let id = format_epoch_id(versions[0].claims().epoch);
            for checkpoint in versions.iter().map(|signed| signed.claims()) {
                if let Some(previous) = previous {
                    for (code, problem) in find_link_errors(previous, checkpoint) {
                        out.failures.add(code, &id, format!("it {problem}"));
                    }
                } else if !starts_after && checkpoint.prev_checkpoint_hash.is_some() {
                    let detail = "it is the first in the books, and is not a genesis; \
                                  to start part-way, give the checkpoint before it with --after";
                    out.failures.add(Code::CheckpointTotalMismatch, &id, detail);
                }
            }
            previous = Some(&versions[..versions.len().min(MAX_WINDOWS_PER_RECEIPT)]);
        }
    }

    fn check_windows(
        &self,
        records: &Records,
        ranks: &[u32],
        out: &mut Collector,
    ) -> io::Result<()> {
        let mut budget = MAX_WINDOWS_PER_RECEIPT * self.receipts.len();
        for checkpoint in self.checkpoints.iter().map(|signed| signed.claims()) {
            let id = format_epoch_id(checkpoint.epoch);
            if checkpoint.end_ms <= checkpoint.start_ms {
                let detail = format!("its window, {}, is empty", Period::from(checkpoint));
                out.failures.add(Code::WindowCoverage, &id, detail);
            }
            let indexes = self.find_receipts_in_window(checkpoint, records);
            let Some(remaining) = budget.checked_sub(indexes.len()) else {
                let detail = "too many windows overlap for its totals to be checked";
                out.failures.add(Code::WindowCoverage, &id, detail);
                continue;
            };
            budget = remaining;
            let last = indexes
                .clone()
                .max_by_key(|index| ranks[*index - self.receipts.start]);
            check_head(checkpoint, last, records, out)?;
            check_totals(checkpoint, indexes, records, out)?;
        }

        let claims = self.checkpoints.iter().map(|signed| signed.claims());
        for index in self.find_uncovered_receipts(claims, records) {
            (out.failures).add_lazy(Code::WindowCoverage, index, 0, |records, index, _| {
                records.describe_receipt(index, "falls in no checkpoint's window")
            });
        }
        Ok(())
    }
}

/// Returns the reasons why `next` follows none of `versions`, which share an epoch. Empty if it
/// follows one.
pub(super) fn find_link_errors(
    versions: &[&Signed<Checkpoint>],
    next: &Checkpoint,
) -> Vec<(Code, String)> {
    let Checkpoint { epoch, end_ms, .. } = *versions[0].claims();
    let link = Link::from_claim(next.prev_checkpoint_hash.as_deref());
    let mut errors = Vec::new();
    if epoch.checked_add(1) != Some(next.epoch) {
        let problem = format!("is epoch {}, and comes after epoch {epoch}", next.epoch);
        errors.push((Code::WindowCoverage, problem));
    }
    if versions
        .iter()
        .all(|previous| previous.claims().end_ms != next.start_ms)
    {
        let (start, end) = (display_ms(next.start_ms), display_ms(end_ms));
        let problem = format!("starts at {start}, and epoch {epoch} ends at {end}");
        errors.push((Code::WindowCoverage, problem));
    }
    if versions
        .iter()
        .all(|previous| link != Link::To(previous.hash()))
    {
        let problem = format!("has a prevCheckpointHash that is not the hash of epoch {epoch}");
        errors.push((Code::CheckpointTotalMismatch, problem));
    }
    errors
}
