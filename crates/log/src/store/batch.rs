use std::{collections::BTreeMap, sync::Arc};

use cedulon_core::{
    format::{
        Hash, merkle,
        merkle::{Frontier, Node},
    },
    scitt::{Kind, Statement},
};

use super::key::LookupKey;
use crate::error::{LogError, TreeId};

/// Entries that are committed together, with what they add to the tree and to the lookup keys.
pub(crate) struct Batch {
    /// The index of the first statement.
    pub start: u64,
    /// The registration time of the next statement.
    pub time_ms: u64,
    pub statements: Vec<Arc<Statement>>,
    pub times_ms: Vec<u64>,
    /// Each key, with the first entry of this batch that has it.
    pub keys: BTreeMap<LookupKey, u64>,
    /// The tree after the last statement.
    pub frontier: Frontier,
    /// For each level, the index of its first known node and the hashes from there on: the old
    /// tree's peak, if it had one there, and then the new nodes. These are all the siblings that
    /// the new leaves have.
    levels: Vec<(u64, Vec<Hash>)>,
}

impl Batch {
    /// Returns an empty batch that extends the tree with this `frontier`.
    pub(crate) fn new(frontier: Frontier, time_ms: u64) -> Self {
        let mut levels = Vec::new();
        for (node, hash) in frontier.peaks() {
            add_node(&mut levels, node, hash);
        }
        Self {
            start: frontier.size(),
            time_ms,
            statements: Vec::new(),
            times_ms: Vec::new(),
            keys: BTreeMap::new(),
            frontier,
            levels,
        }
    }

    /// Appends `statement`, and returns its index.
    pub(crate) fn push(&mut self, statement: impl Into<Arc<Statement>>) -> Result<u64, LogError> {
        let (statement, index) = (statement.into(), self.frontier.size());
        for key in LookupKey::for_entry(&statement, index)? {
            self.keys.entry(key).or_insert(index);
        }
        let leaf = merkle::leaf_hash(&statement.id().0);
        (self.frontier).push(leaf, |node, hash| add_node(&mut self.levels, node, hash));
        self.statements.push(statement);
        self.times_ms.push(self.time_ms);
        Ok(index)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }

    /// Returns whether the batch contains a policy, or a succession, which may be the witness's
    /// own.
    pub(crate) fn changes_rules(&self) -> bool {
        self.statements
            .iter()
            .any(|statement| statement.kind() == &Kind::Policy || statement.successor().is_some())
    }

    /// Rehashes the statements just before they are stored. A bit flip in memory since parsing
    /// would add a leaf to the tree that matches no stored statement.
    pub(crate) fn recheck_ids(&self) -> Result<(), LogError> {
        let flipped = self
            .statements
            .iter()
            .position(|statement| Hash::of(statement.bytes()) != statement.id());
        flipped.map_or(Ok(()), |offset| {
            Err(LogError::CorruptEntry(self.start + offset as u64))
        })
    }

    /// Returns the statement at `index`, if it is in this batch.
    pub(crate) fn statement(&self, index: u64) -> Option<&Arc<Statement>> {
        self.statements.get(index.checked_sub(self.start)? as usize)
    }

    /// Returns the hash of a node that this batch completes, or of a peak of the tree before it.
    pub(crate) fn node(&self, node: Node) -> Option<Hash> {
        let (first, hashes) = self.levels.get(node.level as usize)?;
        let offset = node.index.checked_sub(*first)?;
        hashes.get(offset as usize).copied()
    }

    /// Returns the tree of the first `size` entries, if it ends within this batch or just before it.
    pub(crate) fn tree_at(&self, size: u64) -> Option<TreeId> {
        if !(self.start..=self.frontier.size()).contains(&size) {
            return None;
        }
        let peaks = Node::peaks(size).map(|node| self.node(node));
        let frontier = Frontier::new(size, peaks.collect::<Option<_>>()?)?;
        Some(TreeId::from(&frontier.to_tree()))
    }

    /// Returns whether this batch shows that the log has another root at the size of `tree`.
    pub(crate) fn contradicts(&self, tree: &TreeId) -> bool {
        self.tree_at(tree.size)
            .is_some_and(|actual| actual != *tree)
    }

    /// Returns the sibling hashes of entry `index`, which must be in this batch.
    pub(crate) fn siblings(&self, index: u64) -> Result<Vec<Hash>, LogError> {
        // A receipt adds the rest of the path to the same vector.
        let mut hashes = Vec::with_capacity(32);
        for node in (Node { level: 0, index }).siblings(self.frontier.size()) {
            hashes.push(self.node(node).ok_or(LogError::CorruptEntry(index))?);
        }
        Ok(hashes)
    }

    /// Returns the inner nodes that the leaf at `index` completed, from the bottom up.
    pub(crate) fn nodes_completed_by(&self, index: u64) -> impl Iterator<Item = (Node, Hash)> {
        let nodes = (1..=index.trailing_ones()).map(move |level| Node {
            level,
            index: index >> level,
        });
        nodes.filter_map(|node| Some((node, self.node(node)?)))
    }
}

fn add_node(levels: &mut Vec<(u64, Vec<Hash>)>, node: Node, hash: Hash) {
    let level = node.level as usize;
    if levels.len() <= level {
        levels.resize_with(level + 1, Default::default);
    }
    let (first, hashes) = &mut levels[level];
    if hashes.is_empty() {
        *first = node.index;
    }
    hashes.push(hash);
}
