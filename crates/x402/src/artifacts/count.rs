//! Counts the payments that a set of receipts proves.

use std::{collections::BTreeMap, ops::Range};

use cedulon_core::format::Hash;
use foldhash::HashMap;
use serde::Serialize;

use super::{ArtifactReport, settlements::LinkKind, verify::CountedReceipt};

/// Counts the receipts in reports from a single [`ArtifactVerifier`](super::ArtifactVerifier).
#[derive(Debug, Default)]
pub struct PaymentCounter {
    receipts: Vec<(Hash, CountedReceipt)>,
}

/// The lower and upper bounds on the number of payments for a set of receipts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct PaymentCount {
    /// The minimum number of settlements that account for all the receipts. Zero if no settlements
    /// were given.
    pub proven: usize,
    /// The maximum, with each receipt assigned a distinct payment where possible. Two payments can
    /// have identical receipts, so duplicates are counted.
    pub possible: usize,
}

impl PaymentCounter {
    /// Adds `report`. Returns `true` if it is counted: it describes a seller's receipt with a valid
    /// signature from an authorized key, and no settlement or settle response contradicts it.
    pub fn add(&mut self, report: &ArtifactReport) -> bool {
        let counted = report.digest.zip(report.counted.clone());
        let is_counted = counted.is_some();
        self.receipts.extend(counted);
        is_counted
    }

    /// Returns the bounds for the reports added so far.
    pub fn count(&self) -> PaymentCount {
        let links = self
            .receipts
            .iter()
            .filter_map(|(_, receipt)| receipt.link.as_ref());
        let proven_links = links.filter(|link| !matches!(link.kind, LinkKind::Unproven(_)));
        let proven =
            compute_minimum_hitting_set_size(proven_links.map(|link| link.span.clone()).collect());

        let mut companion_counts = HashMap::default();
        for companion in self
            .receipts
            .iter()
            .filter_map(|(_, receipt)| receipt.companion)
        {
            *companion_counts.entry(companion).or_insert(0) += 1;
        }
        let (mut distinct_spans, mut by_payment) = (Vec::new(), HashMap::default());
        for (digest, receipt) in &self.receipts {
            let span = receipt.link.as_ref().map(|link| link.span.clone());
            match (companion_counts.get_mut(digest), receipt.payment) {
                (Some(remaining @ 1..), _) => *remaining -= 1,
                (_, None) => distinct_spans.push(span),
                // Of two duplicates, the one supplied with its salt has the narrower span.
                (_, Some(payment)) => {
                    let width = |span: &Option<Range<usize>>| span.as_ref().map(Range::len);
                    let narrowest_span = by_payment.entry(payment).or_insert_with(|| span.clone());
                    if width(&span) < width(narrowest_span) {
                        *narrowest_span = span;
                    }
                }
            }
        }
        distinct_spans.extend(by_payment.into_values());
        let unlinked_count = distinct_spans.iter().filter(|span| span.is_none()).count();
        let possible = unlinked_count
            + compute_maximum_matching_size(distinct_spans.into_iter().flatten().collect());
        let possible = possible.max(proven);
        PaymentCount { proven, possible }
    }
}

/// Returns the size of the smallest set of indexes that intersects every span.
fn compute_minimum_hitting_set_size(mut spans: Vec<Range<usize>>) -> usize {
    spans.sort_unstable_by_key(|span| span.end);
    let (mut count, mut next_index) = (0, 0);
    for span in spans {
        if span.start >= next_index {
            (count, next_index) = (count + 1, span.end);
        }
    }
    count
}

/// Returns the size of a maximum matching between `spans` and the indexes that they contain.
fn compute_maximum_matching_size(mut spans: Vec<Range<usize>>) -> usize {
    spans.sort_unstable_by_key(|span| span.end);
    // Maps the end of each range of unassigned indexes to its start. In order of `end`, each span
    // is assigned its lowest unassigned index.
    let mut free_ranges = BTreeMap::from([(usize::MAX, 0)]);
    let mut count = 0;
    for span in spans {
        let Some((&end, &start)) = free_ranges.range(span.start + 1..).next() else {
            continue;
        };
        let index = start.max(span.start);
        if index < span.end {
            count += 1;
            free_ranges.remove(&end);
            let remainders = [(index, start), (end, index + 1)].into_iter();
            free_ranges.extend(remainders.filter(|(end, start)| start < end));
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns, as bit sets, every way to select one index from each span.
    fn enumerate_assignments(spans: &[Range<usize>]) -> Vec<u32> {
        spans.iter().fold(vec![0], |sets, span| {
            let extend_set = |set: u32| span.clone().map(move |index| set | 1 << index);
            sets.into_iter().flat_map(extend_set).collect()
        })
    }

    #[test]
    fn bounds_match_exhaustive_search() {
        let mut random = fastrand::Rng::with_seed(402);
        for _ in 0..500 {
            let spans: Vec<_> = (0..random.usize(0..7))
                .map(|_| {
                    let start = random.usize(0..7);
                    start..start + random.usize(1..4)
                })
                .collect();
            let sizes = enumerate_assignments(&spans)
                .into_iter()
                .map(|set| set.count_ones() as usize);
            assert_eq!(
                Some(compute_minimum_hitting_set_size(spans.clone())),
                sizes.clone().min(),
                "{spans:?}"
            );
            assert_eq!(
                Some(compute_maximum_matching_size(spans.clone())),
                sizes.max(),
                "{spans:?}"
            );
        }
    }
}
