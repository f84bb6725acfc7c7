//! The majority quorum of an issuer's witnesses.

/// Returns the size of a majority of `witness_count` witnesses. Any two majorities intersect, so
/// two conflicting sets of books cannot both have one.
pub fn compute_majority(witness_count: usize) -> usize {
    witness_count / 2 + 1
}
