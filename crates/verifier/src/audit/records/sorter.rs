//! An external merge sort. Nearly sorted input produces one run, and needs no merge.

use std::{cmp::Ordering, io, mem};

use itertools::Itertools;

use super::{encoding::Record, table::Table};

/// The number of records that are sorted in memory.
const BUFFER_CAPACITY: usize = if cfg!(test) { 100 } else { 1 << 16 };
/// The number of greatest records that stay buffered, since lesser ones may still arrive.
const RETAINED_COUNT: usize = BUFFER_CAPACITY / 4;

/// An external sorter. Every call must pass the same `compare` function.
pub(in crate::audit) struct Sorter<T> {
    buffer: Vec<T>,
    /// Sorted runs, one after another.
    runs: Table<T>,
    run_starts: Vec<usize>,
}

impl<T: Record> Sorter<T> {
    pub(in crate::audit) fn new() -> Self {
        Self {
            buffer: Vec::new(),
            runs: Table::new_spilling(),
            run_starts: Vec::new(),
        }
    }

    pub(in crate::audit) fn push(
        &mut self,
        record: T,
        compare: impl Fn(&T, &T) -> Ordering,
    ) -> io::Result<()> {
        self.buffer.push(record);
        if self.buffer.len() == BUFFER_CAPACITY {
            self.flush_smallest(BUFFER_CAPACITY - RETAINED_COUNT, compare)?;
        }
        Ok(())
    }

    /// Returns all the records, sorted.
    pub(in crate::audit) fn finish(
        mut self,
        compare: impl Fn(&T, &T) -> Ordering,
    ) -> io::Result<Table<T>> {
        self.flush_smallest(self.buffer.len(), &compare)?;
        if self.run_starts.len() <= 1 {
            return Ok(self.runs);
        }
        self.run_starts.push(self.runs.len());
        let runs =
            (self.run_starts.array_windows()).map(|[start, end]| self.runs.range(*start..*end));
        let mut merged = Table::new_spilling();
        for entry in runs.kmerge_by(|a, b| match (a, b) {
            (Ok((_, a)), Ok((_, b))) => compare(a, b).is_lt(),
            _ => a.is_err(),
        }) {
            merged.push(entry?.1)?;
        }
        Ok(merged)
    }

    fn flush_smallest(
        &mut self,
        count: usize,
        compare: impl Fn(&T, &T) -> Ordering,
    ) -> io::Result<()> {
        // Records are large, so sorting moves only references to them.
        let mut sorted: Vec<_> = self.buffer.iter_mut().collect();
        sorted.sort_by(|a, b| compare(a, b));
        let last = self
            .runs
            .len()
            .checked_sub(1)
            .map(|index| self.runs.get(index))
            .transpose()?;
        if (sorted.first())
            .is_some_and(|first| last.is_none_or(|last| compare(&last, first).is_gt()))
        {
            self.run_starts.push(self.runs.len());
        }
        let mut sorted = sorted.into_iter().map(mem::take);
        (sorted.by_ref().take(count)).try_for_each(|record| self.runs.push(record))?;
        let rest: Vec<_> = sorted.collect();
        self.buffer.clear();
        self.buffer.extend(rest);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns `len` ascending numbers, each increased by less than `disorder`, and their sorter.
    fn fill_sorter(len: usize, disorder: u32) -> (Vec<u32>, Sorter<u32>) {
        let mut rng = fastrand::Rng::with_seed(2);
        let numbers: Vec<_> = (0..len as u32)
            .map(|index| index + rng.u32(..disorder))
            .collect();
        let mut sorter = Sorter::new();
        numbers
            .iter()
            .for_each(|number| sorter.push(*number, Ord::cmp).unwrap());
        (numbers, sorter)
    }

    const LENGTHS: [usize; 5] = [
        0,
        1,
        BUFFER_CAPACITY,
        BUFFER_CAPACITY + 1,
        25 * BUFFER_CAPACITY + 7,
    ];

    #[test]
    fn result_equals_an_in_memory_sort() {
        for len in LENGTHS {
            for disorder in [1, 10, 50, 5000] {
                let (mut expected, sorter) = fill_sorter(len, disorder);
                let sorted = sorter.finish(Ord::cmp).unwrap();
                expected.sort();
                assert_eq!(
                    Vec::from_iter(sorted.iter().map(|entry| entry.unwrap().1)),
                    expected
                );
            }
        }
    }

    #[test]
    fn nearly_sorted_input_produces_one_run() {
        for len in LENGTHS {
            for disorder in [1, 10] {
                let (_, sorter) = fill_sorter(len, disorder);
                assert!(sorter.run_starts.len() <= 1);
            }
        }
    }
}
