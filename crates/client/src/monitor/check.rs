//! One check of a log: its tree head, consistency with previous heads, the quorum, and a replay.

use cedulon_core::{
    clock,
    format::{Hash, PublicKey, Verifier},
    misbehaviour::{Misbehaviour, MisbehaviourClaim, SignedPage, TreeClaim, follow_key_rotations},
    scitt::replay::Base64,
    tlog::SignedHead,
};

use super::{
    bundles,
    error::{CheckFailure, MonitorError},
    files::LastHead,
    options::MonitorOptions,
    replay::Replay,
    report::MonitorReport,
    resume::ResumePoint,
    tiles::{TileReader, is_missing_or_invalid_tile},
};
use crate::{Client, MAX_ROTATIONS};

/// Checks one log incrementally, from the end of the previous check.
pub(super) struct Checker {
    client: Client,
    verifier: Verifier,
    resume: Option<ResumePoint>,
    /// The known successions of the witness's key, logged or not.
    rotations: Vec<Base64>,
}

const PROGRESS_STEP: u64 = 4096;

impl Checker {
    /// Creates a checker for the witness of `client`, which continues from `resume`.
    pub(super) fn new(client: Client, resume: Option<ResumePoint>) -> Self {
        let rotations = resume.as_ref().map(|resume| resume.rules.rotations.clone());
        Self {
            rotations: rotations.unwrap_or_default(),
            client,
            verifier: Verifier::default(),
            resume,
        }
    }

    /// Returns the state to persist for the next run, once a check has passed.
    pub(super) fn resume(&self) -> Option<&ResumePoint> {
        self.resume.as_ref()
    }

    /// Checks the new entries of the log, and that the log extends `last_head`, which any monitor
    /// on this machine may have stored.
    pub(super) fn check(
        &mut self,
        options: &MonitorOptions,
        last_head: Option<LastHead>,
    ) -> Result<(MonitorReport, Option<Misbehaviour>), MonitorError> {
        let mut previous_heads =
            Vec::from_iter(self.resume.as_ref().map(|resume| resume.head.clone()));
        if let Some(LastHead {
            head, rotations, ..
        }) = last_head
        {
            if rotations.len() > self.rotations.len() {
                self.rotations = rotations;
            }
            if previous_heads
                .iter()
                .all(|previous| previous.root() != head.root())
            {
                previous_heads.push(head);
            }
        }
        let sizes = options.histories.iter().map(|signed| signed.page.tree_size);
        let (head, signer) = self.fetch_signed_head(sizes.max().unwrap_or(0))?;
        let mut report = MonitorReport {
            origin: head.origin().into(),
            tree_size: head.size(),
            root: head.root(),
            rotated_to: Some(signer).filter(|key| key != self.client.key()),
            ..MonitorReport::default()
        };
        let charge = match self.check_head(&head, signer, &previous_heads, options, &mut report) {
            Ok(()) => return Ok((report, None)),
            Err(CheckFailure::Misbehaviour(charge)) => *charge,
            Err(CheckFailure::Failed(error @ MonitorError::BadTiles(_))) => {
                let reason = error.to_string();
                MisbehaviourClaim::BadTiles { head, reason }
            }
            Err(CheckFailure::Failed(error)) => return Err(error),
        };
        Ok((
            report,
            Some(Misbehaviour::new(charge, self.rotations.clone())),
        ))
    }

    /// Returns the tree head and its signing key. If the log has `min_size` entries, waits for a
    /// head of at least that size.
    fn fetch_signed_head(
        &mut self,
        min_size: u64,
    ) -> Result<(SignedHead, PublicKey), MonitorError> {
        let mut head = self.client.fetch_tree_head()?;
        if head.size() < min_size && self.client.has_entries(min_size)? {
            head = self.client.wait_for_tree_head(min_size)?;
        }
        let pinned = *self.client.key();
        let logged_keys = self.resume.as_ref().map(|resume| resume.rules.keys.clone());
        let mut keys = logged_keys.unwrap_or_else(|| vec![pinned]);
        loop {
            let latest_key = keys.last().copied().unwrap_or(pinned);
            if head.is_signed_by(&latest_key) && keys.contains(&pinned) {
                return Ok((head, latest_key));
            }
            let succession =
                (keys.len() <= MAX_ROTATIONS).then(|| self.client.fetch_succession(&latest_key));
            let succession = succession.flatten().ok_or(MonitorError::Unsigned(pinned))?;
            keys.extend(succession.successor());
            let rotation = Base64(succession.bytes().into());
            if !self.rotations.contains(&rotation) {
                self.rotations.push(rotation);
            }
        }
    }

    fn check_head(
        &mut self,
        head: &SignedHead,
        signer: PublicKey,
        previous_heads: &[SignedHead],
        options: &MonitorOptions,
        report: &mut MonitorReport,
    ) -> Result<(), CheckFailure> {
        // Check for forks before the quorum: a fork also fails the quorum, but yields a proof.
        for previous in previous_heads {
            let tree = TreeClaim::Head(previous.clone());
            self.check_consistency(tree, (previous.size(), previous.root()), head)?;
            report.stale |= head.size() < previous.size();
        }
        let keys = follow_key_rotations(*self.client.key(), &self.rotations);
        for SignedPage { signed, page, .. } in &options.histories {
            if !keys.contains(signed.issuer()) {
                return Err(MonitorError::OtherHistory(*signed.issuer()).into());
            }
            let tree = TreeClaim::History(Base64(signed.bytes().into()));
            self.check_consistency(tree, (page.tree_size, page.root), head)?;
            if page.tree_size > head.size() {
                let (served, required) = (head.size(), page.tree_size);
                return Err(MonitorError::Lagging { served, required }.into());
            }
        }
        if let Some(policy) = &options.quorum {
            let since_ms = clock::now_ms().saturating_sub(options.max_age.as_millis() as u64);
            report.cosigned = policy.check_for_witness(self.client.key(), head, since_ms)?;
        }
        self.replay_entries(head, signer, options, report)
    }

    /// Checks that `head` is consistent with the `previous` tree.
    fn check_consistency(
        &self,
        previous: TreeClaim,
        (size, root): (u64, Hash),
        head: &SignedHead,
    ) -> Result<(), CheckFailure> {
        let mut trees = [
            (previous.clone(), size, root),
            (TreeClaim::Head(head.clone()), head.size(), head.root()),
        ];
        trees.sort_by_key(|(_, size, _)| *size);
        let [
            (smaller, prefix_size, claimed_root),
            (larger, larger_size, larger_root),
        ] = trees;
        let charge = match TileReader::new(&self.client, larger_size, larger_root)
            .prove_prefix(prefix_size)
        {
            Ok((prefix_root, _)) if prefix_root == claimed_root => return Ok(()),
            Ok((prefix_root, path)) => MisbehaviourClaim::Fork {
                smaller,
                larger,
                prefix_root,
                path,
            },
            Err(error) if head.size() < size && is_missing_or_invalid_tile(&error) => {
                let served = head.clone();
                MisbehaviourClaim::Rollback {
                    seen: previous,
                    served,
                }
            }
            Err(error) => return Err(error.into()),
        };
        Err(CheckFailure::Misbehaviour(charge.into()))
    }

    fn replay_entries(
        &mut self,
        head: &SignedHead,
        signer: PublicKey,
        options: &MonitorOptions,
        report: &mut MonitorReport,
    ) -> Result<(), CheckFailure> {
        let known_size = self.resume.as_ref().map_or(0, |resume| resume.head.size());
        let resume_point = self
            .resume
            .as_ref()
            .filter(|_| options.histories.is_empty());
        if resume_point.is_some() && head.size() <= known_size {
            return Ok(());
        }
        // Clone the replay state, so that a failed replay changes nothing.
        let initial_state = resume_point.map(|resume| (resume.frontier(), resume.rules.clone()));
        let tiles = TileReader::new(&self.client, head.size(), head.root());
        let mut replay = Replay::new(tiles, head, options, initial_state.unwrap_or_default());
        let range = replay.frontier.size()..head.size();
        let total = range.end - range.start;
        bundles::for_each_entry(&self.client, &self.verifier, range, |entry| {
            let is_new = entry.index >= known_size;
            replay.apply(entry, is_new, report)?;
            report.replayed += 1;
            if report.replayed.is_multiple_of(PROGRESS_STEP) {
                (options.progress)(report.replayed, total);
            }
            Ok(())
        })?;
        replay.verify_prefix()?;
        let Replay {
            frontier,
            state: rules,
            ..
        } = replay;
        if frontier.size() != head.size()
            || rules.keys.last() != Some(&signer)
            || rules.origin != head.origin()
        {
            let origin = head.origin().into();
            return Err(MonitorError::OtherLog { signer, origin }.into());
        }
        if head.size() > known_size {
            self.rotations.clone_from(&rules.rotations);
            self.resume = Some(ResumePoint::new(head.clone(), &frontier, rules));
        }
        Ok(())
    }
}
