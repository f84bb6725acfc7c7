//! Compares one key's checkpoints with a witness's history. Issuer misbehaviour is reported only if
//! the issuer's own signatures prove it, never on the witness's assertion.

use std::{collections::BTreeMap, io};

use cedulon_core::{
    objects::{Checkpoint, Signed},
    scitt::{EpochClaim, Fork, ForkKind, History, Statement, WitnessedEpoch},
};

use super::{
    checkpoints::Chain,
    code::Code,
    findings::{Collector, format_epoch_id},
    histories::find_witnessed_epoch,
    period::Period,
    records::Records,
    report::{AuditedEpoch, EpochState},
};

fn summarize_epoch(versions: &[&Signed<Checkpoint>]) -> (u64, AuditedEpoch) {
    let checkpoint = versions[0].claims();
    let epoch = AuditedEpoch {
        epoch: checkpoint.epoch,
        period: checkpoint.into(),
        hash: versions[0].hash(),
        receipt_count: Some(checkpoint.receipt_count),
        state: match versions.len() {
            1 => EpochState::Unchecked,
            _ => EpochState::Forked,
        },
    };
    (checkpoint.epoch, epoch)
}

/// The state of one chain's epochs while they are compared with a history.
pub(super) struct Comparison<'a> {
    pub(super) chain: &'a Chain<'a>,
    span: Period,
    pub(super) epochs: BTreeMap<u64, AuditedEpoch>,
    /// Whether the key's signatures prove that other books exist.
    pub(super) misbehaviour_detected: bool,
    pub(super) out: &'a mut Collector,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(chain: &'a Chain<'a>, span: Period, out: &'a mut Collector) -> Self {
        Self {
            chain,
            span,
            epochs: chain.epochs().map(summarize_epoch).collect(),
            misbehaviour_detected: chain.find_equivocations().next().is_some()
                || chain.find_carried_forks().next().is_some(),
            out,
        }
    }

    fn report_misbehaviour(&mut self, code: Code, epoch: u64, detail: String) {
        self.misbehaviour_detected = true;
        self.out.failures.add(code, format_epoch_id(epoch), detail);
    }

    /// Sets the state of `epoch`, unless it is already `Forked`.
    fn set_state(&mut self, epoch: u64, state: EpochState) {
        let entry = self.epochs.get_mut(&epoch);
        if let Some(entry) = entry.filter(|entry| entry.state != EpochState::Forked) {
            entry.state = state;
        }
    }

    /// Warns of each checkpoint that is not in `history`. Returns `true` if all are anchored.
    pub(super) fn check_anchored(&mut self, history: &History) -> bool {
        let mut all_anchored = true;
        for signed in &self.chain.checkpoints {
            let epoch = signed.claims().epoch;
            if find_witnessed_epoch(history, signed).is_some() {
                self.set_state(epoch, EpochState::Witnessed);
                continue;
            }
            all_anchored = false;
            self.set_state(epoch, EpochState::NotAnchored);
            let detail = format!("the witness does not hold the checkpoint {}", signed.hash());
            (self.out.warnings).add(Code::CheckpointNotAnchored, format_epoch_id(epoch), detail);
        }
        all_anchored
    }

    /// Reports each anchor whose receipts root differs from the root of the books' receipts.
    /// Receipt proofs rely on this check, so receipts that yield no root fail too.
    pub(super) fn check_receipts_roots(
        &mut self,
        history: &History,
        records: &Records,
    ) -> io::Result<()> {
        let (chain, code) = (self.chain, Code::ReceiptsRootMismatch);
        for signed in &chain.checkpoints {
            let anchor = find_witnessed_epoch(history, signed)
                .and_then(|witnessed| Statement::parse(&witnessed.statement).ok());
            let Some(anchored) = anchor.and_then(|anchor| anchor.receipts_root()) else {
                continue;
            };
            let (epoch, prefix) = (signed.claims().epoch, "its anchor holds the receipts root");
            match chain.compute_receipts_root(signed, records)? {
                Some(computed) if computed == anchored => {}
                Some(computed) => {
                    let detail = format!("{prefix} {anchored}, and the books give {computed}");
                    self.report_misbehaviour(code, epoch, detail);
                }
                None => {
                    let detail = format!(
                        "{prefix} {anchored}, and the epoch's receipts in the books are not one linked run up to its head"
                    );
                    self.out.failures.add(code, format_epoch_id(epoch), detail);
                }
            }
        }
        Ok(())
    }

    /// Reports the forks between the books and the history, and those that the witness has logged.
    pub(super) fn find_forks(&mut self, history: &History) {
        let chain = self.chain;
        let presented = chain.checkpoints.iter().chain(&chain.after);
        for signed in presented.filter(|signed| find_witnessed_epoch(history, signed).is_none()) {
            let (Some(stream), Some(genesis)) = (history.stream, history.epochs.first()) else {
                break;
            };
            let epoch = signed.claims().epoch.clamp(stream.first, stream.last);
            if let Some(nearest) = history.find_epoch(epoch) {
                self.check_pair(nearest, signed, ForkKind::Equivocation);
            }
            self.check_pair(genesis, signed, ForkKind::PrefixDeletion);
        }

        for fork in history.evidence.iter().map(|evidence| &evidence.fork) {
            let epoch = fork.offered().epoch;
            let (code, detail) = describe_fork(fork, "its evidence shows that the key also signed");
            let sides = [fork.held(), fork.offered()];
            if sides.iter().any(|side| self.span.overlaps((*side).into())) {
                self.report_misbehaviour(code, epoch, detail);
            } else {
                let detail = format!("{detail}; both are outside the period");
                self.out.warnings.add(code, format_epoch_id(epoch), detail);
            }
            self.set_state(fork.held().epoch, EpochState::Forked);
            self.out.forks.push(fork.clone());
        }
    }

    /// Reports misbehaviour if `witnessed` and `signed` prove a fork of this `kind`.
    fn check_pair(
        &mut self,
        witnessed: &WitnessedEpoch,
        signed: &Signed<Checkpoint>,
        kind: ForkKind,
    ) {
        let Ok(offered) = EpochClaim::from_checkpoint(signed) else {
            return;
        };
        if ForkKind::detect(&witnessed.claim, &offered) != Some(kind) {
            return;
        }
        let Ok(fork) = Fork::prove(self.chain.key, &witnessed.statement, signed.bytes()) else {
            return;
        };
        let (code, detail) = describe_fork(&fork, "the books hold");
        self.report_misbehaviour(code, offered.epoch, detail);
        self.set_state(offered.epoch, EpochState::Forked);
        self.out.forks.push(fork);
    }

    /// Reports the witnessed epochs in `required_span` that are missing from the books.
    pub(super) fn check_missing_epochs(&mut self, history: &History, required_span: Period) {
        let first = self.epochs.keys().next().copied();
        for WitnessedEpoch { claim, .. } in &history.epochs {
            let (epoch, hash, period) = (claim.epoch, claim.hash, Period::from(claim));
            if self.epochs.contains_key(&epoch) || !required_span.overlaps(period) {
                continue;
            }
            let code = match first.is_some_and(|first| epoch < first) {
                true => Code::PrefixDeleted,
                false => Code::CheckpointWithheld,
            };
            let detail =
                format!("the issuer registered {hash} for {period}, and the books lack it");
            self.report_misbehaviour(code, epoch, detail);
            let state = EpochState::Missing;
            let missing = AuditedEpoch {
                epoch,
                period,
                hash,
                receipt_count: None,
                state,
            };
            self.epochs.insert(epoch, missing);
        }
    }
}

fn describe_fork(fork: &Fork, offered_label: &str) -> (Code, String) {
    let format_claim = |claim: &EpochClaim| {
        let genesis = claim.prev.map_or(", a genesis", |_| "");
        format!("{} as epoch {}{genesis}", claim.hash, claim.epoch)
    };
    let (held, offered) = (format_claim(fork.held()), format_claim(fork.offered()));
    let code = Code::from_fork_kind(fork.kind());
    (
        code,
        format!("the witness holds {held}, and {offered_label} {offered}"),
    )
}
