//! Checks whether the witnesses rule out other books for the period.

use std::io;

use cedulon_core::{
    clock::{display_duration, display_ms},
    format::PublicKey,
    scitt::{History, HistoryError},
    tlog::ConsistencyProof,
};

use super::{
    checkpoints::Chain,
    code::Code,
    comparison::Comparison,
    findings::{Collector, format_epoch_id},
    histories::{Histories, find_witnessed_epoch},
    key_events,
    majority::{self, Vote},
    period::Period,
    quorum,
    records::Records,
    report::{AuditedIssuer, Suppression, WitnessSummary},
    terms::Terms,
};

/// The number of milliseconds in a day.
pub const DAY_MS: u64 = 24 * 60 * 60 * 1000;
const CANNOT_ANCHOR_ADVICE: &str = "Deal with the findings first. A witness refuses a checkpoint that \
                             contradicts what it holds, or whose key is revoked.";

/// The inputs for comparing every key's chain with the witnesses.
pub(super) struct WitnessCheck<'a> {
    pub(super) terms: &'a Terms,
    pub(super) responses: &'a [Result<History, HistoryError>],
    pub(super) cosigned: &'a [ConsistencyProof],
    pub(super) chains: &'a [Chain<'a>],
    pub(super) records: &'a Records,
    /// For each receipt, the earliest time at which the evidence shows its payment.
    pub(super) paid_ms: &'a [u64],
    pub(super) period: Period,
    /// The period and the booking lag on each side.
    pub(super) span: Period,
    /// The part of `span` for which the books must contain every witnessed epoch.
    pub(super) required_span: Period,
    /// `span`, extended to all other times at which a receipt may cover a reconciled row.
    pub(super) reconciled_span: Period,
}

impl WitnessCheck<'_> {
    /// Returns the result for each issuer key, from the responses of each pinned witness.
    pub(super) fn check_issuers(
        &self,
        witnesses: &[Histories<'_>],
        out: &mut Collector,
    ) -> io::Result<Vec<AuditedIssuer>> {
        let errors = self
            .responses
            .iter()
            .filter_map(|response| response.as_ref().err());
        let mut errors: Vec<_> = errors.map(ToString::to_string).collect();
        errors.sort();
        // An invalid response does not identify its witness. With several witnesses, it only
        // explains a lost vote.
        let list = if witnesses.len() > 1 {
            &mut out.notes
        } else {
            &mut out.failures
        };
        errors
            .iter()
            .for_each(|error| list.add(Code::WitnessInvalid, "witness", error));
        let is_explained = witnesses.len() == 1 && !errors.is_empty();

        let check_chain = |chain: &Chain<'_>| {
            let compute_vote = |(histories, keys): (&Histories<'_>, Vec<PublicKey>)| {
                let (witness, mut findings) = (keys[0], Collector::default());
                let issuer = self.check_issuer(chain, histories, &mut findings)?;
                if issuer.witness.is_none() && !is_explained {
                    let detail = format!(
                        "there is no history of {} from {witness} that covers the audit",
                        chain.key
                    );
                    findings
                        .failures
                        .add(Code::WitnessInvalid, "witness", detail);
                }
                Ok(Vote {
                    witness,
                    issuer,
                    findings,
                })
            };
            let votes = witnesses
                .iter()
                .zip(self.terms.list_witness_keys())
                .map(compute_vote)
                .collect::<io::Result<_>>()?;
            majority::combine_votes(votes, out)
                .map_or_else(|| self.check_issuer(chain, &Histories::default(), out), Ok)
        };
        self.chains.iter().map(check_chain).collect()
    }

    fn check_issuer(
        &self,
        chain: &Chain<'_>,
        histories: &Histories<'_>,
        out: &mut Collector,
    ) -> io::Result<AuditedIssuer> {
        let mut comparison = Comparison::new(chain, self.span, out);
        let newest = histories.newest(chain.key);
        if newest.is_some_and(|history| history.not_remembered) {
            let detail = "no state directory can be written, so its tree head was not compared with \
                          earlier ones, and is not kept";
            (comparison.out.notes).add(Code::WitnessNotRemembered, "witness", detail);
        }
        let (witness, confirms_books) = newest
            .map(|history| self.compare_with_history(&mut comparison, history, histories))
            .transpose()?
            .unzip();
        Ok(AuditedIssuer {
            key: chain.key,
            suppression: match (comparison.misbehaviour_detected, confirms_books) {
                (true, _) => Suppression::Detected,
                (false, Some(true)) => Suppression::RuledOut,
                (false, _) => Suppression::Unchecked,
            },
            witness,
            epochs: comparison.epochs.into_values().collect(),
        })
    }

    /// Compares the chain with `history`. Returns a summary, and whether the history rules out
    /// other books unless a fork is found.
    fn compare_with_history(
        &self,
        comparison: &mut Comparison<'_>,
        history: &History,
        histories: &Histories<'_>,
    ) -> io::Result<(WitnessSummary, bool)> {
        let chain = comparison.chain;
        let mut confirms_books = comparison.check_anchored(history);
        comparison.check_missing_epochs(history, self.required_span);
        comparison.check_receipts_roots(history, self.records)?;
        comparison.find_forks(history);
        for older in histories.find_contradicting(chain.key) {
            comparison.find_forks(older);
            let (key, [new, old]) = (chain.key, [history, older].map(|history| history.tree_size));
            let detail = format!("its history of {key} at {new} entries contradicts that at {old}");
            (comparison.out.failures).add(Code::WitnessInvalid, "witness", detail);
            confirms_books = false;
        }

        let out = &mut *comparison.out;
        if comparison.misbehaviour_detected || history.revoked_ms.is_some() {
            (out.warnings.advice).insert(Code::CheckpointNotAnchored, CANNOT_ANCHOR_ADVICE);
        }
        key_events::check_key_events(chain, history, self.terms, self.records, out);
        confirms_books &=
            !key_events::starts_under_unpinned_predecessor(history, self.terms, self.period);
        confirms_books &= key_events::check_succession(chain, self.chains, histories, out);
        confirms_books &=
            comparison.misbehaviour_detected || self.check_period_closed(chain, history, out);
        let (longest_delay_ms, is_timely) = self.check_delays(chain, history, out);

        let quorum = self.terms.quorum.as_ref();
        let cosigned = quorum.map(|policy| quorum::verify_quorum(history, policy, self.cosigned));
        if let Some(Err(cause)) = &cosigned {
            let detail = format!("the history of {} is not cosigned: {cause}", chain.key);
            out.failures.add(Code::WitnessInvalid, "witness", detail);
            confirms_books = false;
        }
        let witnessed = WitnessSummary {
            key: history.witness,
            tree_size: history.tree_size,
            root: history.root,
            time_ms: history.time_ms,
            genesis: history.epochs.first().map(|genesis| genesis.claim),
            longest_delay_ms,
            cosigned: cosigned.and_then(Result::ok).unwrap_or_default(),
        };
        Ok((witnessed, confirms_books && is_timely))
    }

    /// Returns whether the key can sign no more books for the period, and warns if it can.
    fn check_period_closed(
        &self,
        chain: &Chain<'_>,
        history: &History,
        out: &mut Collector,
    ) -> bool {
        let end_ms = chain.last_checkpoint().map(|last| last.claims().end_ms);
        if end_ms >= Some(self.period.end_ms) || key_events::is_retired(history, self.terms) {
            return true;
        }
        let end = end_ms.map_or("it has no checkpoint".into(), |ms| {
            format!("its books end at {}", display_ms(ms))
        });
        let detail = match key_events::describe_unpinned_successor(history, self.terms) {
            Some(successor) => format!("{end}; {successor}"),
            None => format!("{end}, so it can still sign books for the period"),
        };
        out.warnings.add(Code::PeriodNotCovered, chain.key, detail);
        false
    }

    /// Returns the longest registration delay of an epoch, and whether every delay is within the
    /// limit.
    fn check_delays(
        &self,
        chain: &Chain<'_>,
        history: &History,
        out: &mut Collector,
    ) -> (Option<u64>, bool) {
        let allowed_ms = self.terms.max_delay_ms.unwrap_or(DAY_MS);
        let (mut longest_ms, mut next_index) = (None, 0);
        for signed in &chain.checkpoints {
            let checkpoint = signed.claims();
            let is_relied_on = self.reconciled_span.overlaps(checkpoint.into());
            let Some(witnessed) = find_witnessed_epoch(history, signed).filter(|_| is_relied_on)
            else {
                continue;
            };
            // Each receipt is visited once, even if windows overlap.
            let indexes = chain.find_receipts_in_window(checkpoint, self.records);
            let paid_ms = &self.paid_ms[indexes.start.max(next_index)..indexes.end.max(next_index)];
            next_index = next_index.max(indexes.end);

            // One long epoch must not extend the time in which a payment can be rewritten.
            let first_ms = paid_ms.iter().copied().min();
            let early_ms = first_ms.filter(|ms| ms.saturating_add(DAY_MS) < checkpoint.end_ms);
            let due_ms = early_ms.map_or(checkpoint.end_ms, |ms| ms + DAY_MS);
            let delay_ms = witnessed.registered_ms.saturating_sub(due_ms);
            longest_ms = longest_ms.max(Some(delay_ms));
            if delay_ms > allowed_ms {
                let since = match early_ms {
                    Some(ms) => format!("it holds a payment of {}", display_ms(ms)),
                    None => format!("it ended at {}", display_ms(due_ms)),
                };
                let (time, allowed) = (
                    display_ms(witnessed.registered_ms),
                    display_duration(allowed_ms),
                );
                let detail = format!(
                    "{since}, and was registered at {time}; the allowed delay is {allowed}"
                );
                (out.warnings).add(
                    Code::AnchoredLate,
                    format_epoch_id(checkpoint.epoch),
                    detail,
                );
            }
        }
        (longest_ms, longest_ms <= Some(allowed_ms))
    }
}
