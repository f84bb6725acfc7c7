//! Iteration that is parallel with the `os` feature, and sequential without it.

use std::cmp::Ordering;

#[cfg(feature = "os")]
use rayon::prelude::*;

/// Returns the result of `operation` for each chunk of `chunk_len` items, in order.
pub fn map_chunks<T: Sync, R: Send>(
    items: &[T],
    chunk_len: usize,
    operation: impl Fn(&[T]) -> R + Send + Sync,
) -> Vec<R> {
    #[cfg(feature = "os")]
    let chunks = items.par_chunks(chunk_len);
    #[cfg(not(feature = "os"))]
    let chunks = items.chunks(chunk_len);
    chunks.map(operation).collect()
}

/// Calls `operation` on the items in unspecified order, and stops at the first error.
pub fn try_for_each<T: Send, E: Send>(
    items: impl Iterator<Item = T> + Send,
    operation: impl Fn(T) -> Result<(), E> + Send + Sync,
) -> Result<(), E> {
    #[cfg(feature = "os")]
    let items = items.par_bridge();
    #[cfg(not(feature = "os"))]
    let mut items = items;
    items.try_for_each(operation)
}

/// Sorts `items` with an unstable sort.
pub fn sort_by<T: Send>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering + Sync) {
    #[cfg(feature = "os")]
    items.par_sort_unstable_by(compare);
    #[cfg(not(feature = "os"))]
    items.sort_unstable_by(compare);
}
