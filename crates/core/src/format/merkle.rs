//! The RFC 9162 Merkle tree: hashing, appending, and inclusion and consistency proofs.

use rs_merkle::{Hasher, MerkleProof, MerkleTree};

use super::Hash;

/// Returns the leaf hash of `entry`.
pub fn leaf_hash(entry: &[u8]) -> Hash {
    Hash::of_parts(&[&[0], entry])
}

/// Returns the hash of the parent of `left` and `right`.
pub fn node_hash(left: &Hash, right: &Hash) -> Hash {
    Hash::of_parts(&[&[1], &left.0, &right.0])
}

/// A perfect subtree: the `index`th run of `2^level` leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    /// The height of the subtree; leaves are at level 0.
    pub level: u32,
    /// The index within the level.
    pub index: u64,
}

impl Node {
    /// Returns the maximal perfect subtrees (peaks) of a tree of `size` leaves, from left to right.
    pub fn peaks(size: u64) -> impl Iterator<Item = Self> {
        let levels = (0..u64::BITS - size.leading_zeros())
            .rev()
            .filter(move |level| size >> level & 1 == 1);
        levels.map(move |level| Self {
            level,
            index: (size >> level) - 1,
        })
    }

    /// Returns the siblings on the path from this node to its peak in a tree of `size` leaves.
    pub fn siblings(self, size: u64) -> impl Iterator<Item = Self> {
        let Self {
            level: start_level,
            index,
        } = self;
        let peak_level = (index << start_level ^ size)
            .checked_ilog2()
            .unwrap_or_default();
        (start_level..peak_level).map(move |level| Self {
            level,
            index: index >> (level - start_level) ^ 1,
        })
    }

    /// Returns the index of the subtree's last leaf.
    pub fn last_leaf(self) -> u64 {
        ((self.index + 1) << self.level) - 1
    }

    /// Returns the last peak of a tree of `old_size` leaves, where a consistency proof starts.
    fn last_peak(old_size: u64) -> Option<Self> {
        Self::peaks(old_size).last()
    }
}

/// The peak hashes of a tree, which suffice to append leaves and compute the root.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frontier {
    size: u64,
    peaks: Vec<Hash>,
}

impl Frontier {
    /// Creates a frontier from the hashes of [`Node::peaks`]. Returns `None` if their count does
    /// not match `size`.
    pub fn new(size: u64, peaks: Vec<Hash>) -> Option<Self> {
        (peaks.len() == size.count_ones() as usize).then_some(Self { size, peaks })
    }

    /// Returns the number of leaves.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns each peak with its hash, from left to right.
    pub fn peaks(&self) -> impl Iterator<Item = (Node, Hash)> {
        Node::peaks(self.size).zip(self.peaks.iter().copied())
    }

    /// Appends `leaf`, and calls `on_complete` for the leaf and each subtree that it completes.
    pub fn push(&mut self, leaf: Hash, mut on_complete: impl FnMut(Node, Hash)) {
        let (mut node, mut hash) = (
            Node {
                level: 0,
                index: self.size,
            },
            leaf,
        );
        on_complete(node, hash);
        while let Some(left) = self.peaks.pop_if(|_| node.index & 1 == 1) {
            (node, hash) = (
                Node {
                    level: node.level + 1,
                    index: node.index >> 1,
                },
                node_hash(&left, &hash),
            );
            on_complete(node, hash);
        }
        self.peaks.push(hash);
        self.size += 1;
    }

    /// Returns a snapshot of the tree at its current size.
    pub fn to_tree(&self) -> Tree {
        let mut suffix_roots = self.peaks.clone();
        for index in (1..suffix_roots.len()).rev() {
            suffix_roots[index - 1] = node_hash(&suffix_roots[index - 1], &suffix_roots[index]);
        }
        Tree {
            frontier: self.clone(),
            suffix_roots,
        }
    }
}

/// A tree snapshot of a fixed size, which completes any proof without hashing.
#[derive(Debug, Clone)]
pub struct Tree {
    frontier: Frontier,
    /// For each peak, the root of that peak and all peaks to its right.
    suffix_roots: Vec<Hash>,
}

impl Tree {
    /// Returns the number of leaves.
    pub fn size(&self) -> u64 {
        self.frontier.size
    }

    /// Returns the root hash.
    pub fn root(&self) -> Hash {
        self.suffix_roots
            .first()
            .copied()
            .unwrap_or_else(|| Hash::of(&[]))
    }

    /// Returns the frontier.
    pub fn frontier(&self) -> &Frontier {
        &self.frontier
    }

    /// Extends `path`, the hashes of [`Node::siblings`] for an ancestor of leaf `index`, to the
    /// root.
    pub fn finish_path(&self, index: u64, mut path: Vec<Hash>) -> Vec<Hash> {
        let peak_level = (index ^ self.size()).checked_ilog2().unwrap_or_default();
        let left_peak_count = (self.size() >> peak_level >> 1).count_ones() as usize;
        path.extend(self.suffix_roots.get(left_peak_count + 1));
        path.extend(self.frontier.peaks.iter().take(left_peak_count).rev());
        path
    }
}

/// Returns the first subtrees of a consistency proof; [`Tree::finish_path`] appends the rest.
pub fn consistency_nodes(old_size: u64, new_size: u64) -> Vec<Node> {
    let Some(start) = Node::last_peak(old_size) else {
        return Vec::new();
    };
    // A verifier already has the old root, so the proof omits it if the old tree has a single peak.
    (!old_size.is_power_of_two())
        .then_some(start)
        .into_iter()
        .chain(start.siblings(new_size))
        .collect()
}

/// Computes the root from the inclusion `path` of `leaf` at `index` in a tree of `size` leaves.
/// Returns `None` if `index` or the path length is invalid.
pub fn compute_inclusion_root(leaf: Hash, index: u64, size: u64, path: &[Hash]) -> Option<Hash> {
    if index >= size {
        return None;
    }
    // rs_merkle ignores extra hashes, so the length is checked here.
    let inner_len = u64::BITS - (index ^ (size - 1)).leading_zeros();
    let border_len = index
        .checked_shr(inner_len)
        .unwrap_or_default()
        .count_ones();
    if path.len() != (inner_len + border_len) as usize {
        return None;
    }
    let proof = MerkleProof::<Rfc9162>::new(path.iter().map(|hash| hash.0).collect());
    proof
        .root(&[index.try_into().ok()?], &[leaf.0], size.try_into().ok()?)
        .ok()
        .map(Hash)
}

/// Computes the root at `new_size` from the consistency `path`. Returns `None` if `path` is
/// inconsistent with `old_root` at `old_size`.
pub fn compute_consistency_root(
    old_size: u64,
    old_root: Hash,
    new_size: u64,
    path: &[Hash],
) -> Option<Hash> {
    if old_size == 0 || old_size >= new_size {
        return (old_size > 0 && old_size == new_size && path.is_empty()).then_some(old_root);
    }
    let (start, path) = match old_size.is_power_of_two() {
        true => (&old_root, path),
        false => path.split_first()?,
    };
    // The rest is the inclusion path of the old tree's last peak, whose left siblings alone
    // make up the old tree.
    let Node { level, index } = Node::last_peak(old_size)?;
    let (mut node_index, mut last_index) = (index, (new_size - 1) >> level);
    let mut computed_old_root = *start;
    for sibling in path {
        while node_index == last_index && node_index & 1 == 0 && node_index != 0 {
            (node_index, last_index) = (node_index >> 1, last_index >> 1);
        }
        if node_index & 1 == 1 {
            computed_old_root = node_hash(sibling, &computed_old_root);
        }
        (node_index, last_index) = (node_index >> 1, last_index >> 1);
    }
    compute_inclusion_root(*start, index, ((new_size - 1) >> level) + 1, path)
        .filter(|_| computed_old_root == old_root)
}

/// A tree with all nodes in memory.
pub(crate) struct InMemoryTree(MerkleTree<Rfc9162>);

impl InMemoryTree {
    /// Builds a tree from leaf hashes, or from the roots of equal-sized subtrees of which the last
    /// may be smaller.
    pub(crate) fn from_hashes(hashes: impl IntoIterator<Item = Hash>) -> Self {
        let hashes: Vec<_> = hashes.into_iter().map(|hash| hash.0).collect();
        Self(MerkleTree::from_leaves(&hashes))
    }

    pub(crate) fn root(&self) -> Hash {
        self.0.root().map_or_else(|| Hash::of(b""), Hash)
    }

    /// Returns the inclusion path of the hash at `index`, which must be in range.
    pub(crate) fn inclusion_path(&self, index: usize) -> Vec<Hash> {
        let proof = self.0.proof(&[index]);
        proof.proof_hashes().iter().copied().map(Hash).collect()
    }
}

#[derive(Clone)]
struct Rfc9162;

impl Hasher for Rfc9162 {
    type Hash = [u8; 32];

    fn hash(entry: &[u8]) -> [u8; 32] {
        leaf_hash(entry).0
    }

    fn concat_and_hash(left: &[u8; 32], right: Option<&[u8; 32]>) -> [u8; 32] {
        right.map_or(*left, |right| node_hash(&Hash(*left), &Hash(*right)).0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_tree_root_is_the_hash_of_empty_input() {
        assert_eq!(Frontier::default().to_tree().root(), Hash::of(b""));
    }

    #[test]
    fn proofs_match_a_reference_tree_at_boundary_sizes() {
        let leaves: Vec<_> = (0..257u64).map(|n| leaf_hash(&n.to_be_bytes())).collect();
        let (mut frontier, mut levels, mut roots) =
            (Frontier::default(), vec![Vec::new(); 9], Vec::new());
        for leaf in &leaves {
            frontier.push(*leaf, |node, hash| levels[node.level as usize].push(hash));
            let (tree, size) = (frontier.to_tree(), frontier.size());
            roots.push(tree.root());
            if size > 18 && size < 255 {
                continue;
            }
            let reference_tree = MerkleTree::<Rfc9162>::from_leaves(
                &leaves[..size as usize]
                    .iter()
                    .map(|leaf| leaf.0)
                    .collect::<Vec<_>>(),
            );
            assert_eq!(reference_tree.root(), Some(tree.root().0));
            let stored_hash = |node: Node| levels[node.level as usize][node.index as usize];
            for index in 0..size {
                let mut path = tree.finish_path(
                    index,
                    Node { level: 0, index }
                        .siblings(size)
                        .map(stored_hash)
                        .collect(),
                );
                assert_eq!(
                    compute_inclusion_root(leaves[index as usize], index, size, &path),
                    Some(tree.root())
                );
                path.push(tree.root());
                assert_eq!(
                    compute_inclusion_root(leaves[index as usize], index, size, &path),
                    None
                );
            }
            for old_size in 1..size {
                let nodes = consistency_nodes(old_size, size).into_iter();
                let path = tree.finish_path(old_size - 1, nodes.map(stored_hash).collect());
                assert_eq!(
                    compute_consistency_root(old_size, roots[old_size as usize - 1], size, &path),
                    Some(tree.root())
                );
                assert_ne!(
                    compute_consistency_root(old_size, Hash::default(), size, &path),
                    Some(tree.root())
                );
            }
        }
    }

    #[test]
    fn huge_sizes_do_not_overflow() {
        for size in [u64::MAX, 1 << 63, (1 << 63) + 1] {
            for index in [0, 1, size - 1, size / 2] {
                let roots = (0..=65).filter_map(|len| {
                    compute_inclusion_root(
                        Hash::default(),
                        index,
                        size,
                        &vec![Hash::default(); len],
                    )
                });
                assert_eq!(roots.count(), 1);
            }
        }
    }
}
