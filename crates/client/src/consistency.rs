//! Checks every response against the stored tree head. Any client that has queried the witness
//! before thereby detects a rollback or a fork of its log.

use std::time::Duration;

use cedulon_core::{
    format::{Hash, PublicKey},
    misbehaviour::Misbehaviour,
    scitt::{
        AttestedTree, History, HistoryPage, MAX_STATEMENT_BYTES, ReceiptVerifier, SignedTree,
        Statement, wire,
    },
    tlog::{Tile, TileKind},
};

use super::{Client, ClientError, MAX_ROTATIONS};

/// How long a check of the witness's current tree remains valid for subsequent requests.
const TREE_CHECK_TTL: Duration = Duration::from_secs(1);

/// The statements of the witness's key events, oldest first.
type Rotations = Vec<Vec<u8>>;

impl Client {
    /// Checks that the witness's current tree extends the stored head. Runs before a registration,
    /// which a rolled-back witness would add to a second tree, and before a search, whose "not
    /// found" response is unsigned.
    pub(super) fn check_current_tree(&self) -> Result<(), ClientError> {
        let mut last_check = self.shared.last_tree_check.lock();
        if last_check
            .is_none_or(|checked_at| self.http.host.elapsed() > checked_at + TREE_CHECK_TTL)
        {
            match self.shared.head_tracker.load_head()? {
                Some(stored_head) => {
                    self.accept_history(&self.fetch_witness_history()?, stored_head.size())?
                }
                None => _ = self.bootstrap_head()?,
            }
            *last_check = Some(self.http.host.elapsed());
        }
        Ok(())
    }

    /// Returns whether `history` can supply the first stored head, which saves a request. Its page
    /// must be small enough to post to the witness, and no head may exist under a previous key.
    pub(super) fn can_bootstrap_from(&self, history: &History) -> bool {
        matches!(&history.pages[..], [page] if page.len() <= MAX_STATEMENT_BYTES)
            && !self.shared.head_tracker.may_contain_other_keys()
    }

    /// Stores the first head under this key. If the witness had a previous key, the head must
    /// extend the one stored under that key. Returns the size of that previous head, or 0.
    pub(super) fn bootstrap_head(&self) -> Result<u64, ClientError> {
        let witness_history = self.fetch_witness_history()?;
        let mut min_size = 0;
        if let Some((stored_head, rotations)) = self.find_head_before_rotation(&witness_history)? {
            for tree in self.verify_history_trees(&witness_history)? {
                self.check_consistency(&stored_head, &tree, &rotations)?;
            }
            min_size = stored_head.size();
        }
        self.accept_history(&witness_history, min_size)?;
        Ok(min_size)
    }

    /// Accepts a live history. Its trees must be consistent with the stored head and have at least
    /// `min_size` entries, which is the stored size at the time of the request.
    pub(super) fn accept_history(
        &self,
        history: &History,
        min_size: u64,
    ) -> Result<(), ClientError> {
        let trees = self.verify_history_trees(history)?;
        // Accept the largest tree first, so that the head is written once.
        let accepted = trees
            .iter()
            .rev()
            .try_for_each(|tree| self.accept_tree(tree));
        let served = trees.first().map_or(0, SignedTree::size);
        match accepted {
            Ok(()) | Err(ClientError::Inconsistent { .. }) if served < min_size => {
                let remembered = min_size;
                Err(ClientError::Behind { remembered, served })
            }
            result => result,
        }
    }

    /// Accepts the tree of a verified receipt.
    pub(super) fn accept_receipt(
        &self,
        receipt: &[u8],
        tree: &AttestedTree,
    ) -> Result<(), ClientError> {
        let last_tree = &self.shared.last_accepted_tree;
        if *last_tree.lock() != Some((tree.tree_size, tree.root)) {
            self.accept_tree(&SignedTree::from_receipt(receipt, tree, &self.key)?)?;
            *last_tree.lock() = Some((tree.tree_size, tree.root));
        }
        Ok(())
    }

    /// Fetches and verifies the consistency receipt from `old_size` to `new_size`. Returns the
    /// receipt and the new tree.
    pub(super) fn fetch_consistency_proof(
        &self,
        old_size: u64,
        old_root: Hash,
        new_size: u64,
    ) -> Result<(Vec<u8>, AttestedTree), ClientError> {
        let receipt = self.get(&format!("consistency?from={old_size}&to={new_size}"))?;
        let tree =
            ReceiptVerifier::new(self.key).verify_consistency(&receipt, old_size, old_root)?;
        match tree.tree_size == new_size {
            true => Ok((receipt, tree)),
            false => Err(ClientError::Malformed(
                "the consistency receipt is for a different tree size than requested",
            )),
        }
    }

    fn accept_tree(&self, tree: &SignedTree) -> Result<(), ClientError> {
        loop {
            let stored_head = self.shared.head_tracker.load_head()?;
            let larger = match &stored_head {
                Some(stored_head) => {
                    self.check_consistency(stored_head, tree, &[])
                        .inspect_err(|_| {
                            // A witness whose log does not contain this head stops signing on receiving it.
                            // The response is ignored, and an older witness does not support the request.
                            let _ =
                                self.http
                                    .post_once("tree-head", wire::COSE, stored_head.bytes());
                        })?
                }
                None => Some(tree.clone()),
            };
            match larger {
                Some(larger)
                    if !self
                        .shared
                        .head_tracker
                        .advance(stored_head.as_ref(), &larger)? => {}
                _ => return Ok(()),
            }
        }
    }

    /// Verifies that one of two trees extends the other. If `response_tree` is larger, returns that
    /// tree in its shortest signed encoding, because a history page can be large.
    fn check_consistency(
        &self,
        stored_head: &SignedTree,
        response_tree: &SignedTree,
        rotations: &[Vec<u8>],
    ) -> Result<Option<SignedTree>, ClientError> {
        let check_same_root =
            |left: &SignedTree, right: &SignedTree| match left.root() == right.root() {
                true => Ok(()),
                false => {
                    let proof = Box::new(Misbehaviour::from_fork(left, right, rotations.to_vec()));
                    let (size, saved) = (
                        left.size(),
                        self.shared.head_tracker.save_fork(left.size(), &proof),
                    );
                    Err(ClientError::Fork { size, proof, saved })
                }
            };
        if stored_head.size() == response_tree.size() {
            return check_same_root(stored_head, response_tree).map(|()| None);
        }
        let has_grown = response_tree.size() > stored_head.size();
        let (smaller, larger) = match has_grown {
            true => (stored_head, response_tree),
            false => (response_tree, stored_head),
        };
        match self.fetch_extended_tree(smaller.size(), smaller.root(), larger.size()) {
            Ok(extended) => {
                check_same_root(larger, &extended).map(|()| has_grown.then_some(extended))
            }
            Err(cause) => {
                if cause.is_verification_failure()
                    && let Some(conflicting_tree) = self.fetch_tree_of_size(smaller.size())
                {
                    check_same_root(smaller, &conflicting_tree)?;
                }
                Err(ClientError::Inconsistent {
                    remembered: stored_head.size(),
                    answered: response_tree.size(),
                    cause: Box::new(cause),
                })
            }
        }
    }

    fn fetch_extended_tree(
        &self,
        old_size: u64,
        old_root: Hash,
        new_size: u64,
    ) -> Result<SignedTree, ClientError> {
        let (receipt, tree) = self.fetch_consistency_proof(old_size, old_root, new_size)?;
        Ok(SignedTree::from_receipt(&receipt, &tree, &self.key)?)
    }

    /// Returns the tree that the witness now signs for its first `size` entries. The API serves a
    /// past tree only in a consistency proof, so this starts from size 1, whose root is the first
    /// leaf.
    fn fetch_tree_of_size(&self, size: u64) -> Option<SignedTree> {
        let tile = Tile::containing(TileKind::Hashes(0), 0, 1)?;
        let leaves = tile.decode_hashes(&self.get(&tile.to_string()).ok()?)?;
        self.fetch_extended_tree(1, *leaves.first()?, size).ok()
    }

    /// Fetches the history of the witness's own key, which has a fresh tree head and the
    /// predecessor key.
    pub(super) fn fetch_witness_history(&self) -> Result<History, ClientError> {
        self.fetch_key_events(&self.key)
    }

    fn fetch_key_events(&self, key: &PublicKey) -> Result<History, ClientError> {
        match self.fetch_signed_history(key, u64::MAX) {
            Err(ClientError::History(error)) => Err(ClientError::TreeHead(error)),
            other => other,
        }
    }

    /// Returns the head stored under the most recent previous key of the witness, with the key
    /// events since.
    fn find_head_before_rotation(
        &self,
        witness_history: &History,
    ) -> Result<Option<(SignedTree, Rotations)>, ClientError> {
        let (mut history, mut rotations) = (witness_history.clone(), Vec::new());
        for _ in 0..MAX_ROTATIONS {
            let Some(previous_key) = history.predecessor else {
                break;
            };
            let pages = (history.pages.iter())
                .filter_map(|page| HistoryPage::from_statement(&Statement::parse(page).ok()?).ok());
            let events = pages.flat_map(|page| page.key_events);
            rotations.splice(..0, events.map(|event| event.statement));
            if let Some(head) = self
                .shared
                .head_tracker
                .for_witness(previous_key)
                .load_head()?
            {
                return Ok(Some((head, rotations)));
            }
            history = self.fetch_key_events(&previous_key)?;
        }
        Ok(None)
    }

    /// Verifies and returns each tree that the pages of `history` describe, smallest first.
    fn verify_history_trees(&self, history: &History) -> Result<Vec<SignedTree>, ClientError> {
        let mut pages: Vec<_> = history.pages.iter().collect();
        pages.dedup_by_key(|page| SignedTree::parse_unverified(page));
        let trees = pages.iter().map(|page| SignedTree::verify(page, &self.key));
        Ok(trees.collect::<Result<_, _>>()?)
    }
}
