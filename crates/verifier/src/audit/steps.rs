//! The steps of an audit, in order.

use std::{io, mem, sync::Arc};

use cedulon_books::{BooksEntry, BooksError, SignedExtract};
use cedulon_core::{format::PublicKey, scitt::EpochSelection};
use foldhash::HashSet;

use super::{
    carried::{CarriedInput, CarriedOutput},
    chains,
    checkpoints::Chain,
    code::Code,
    error::AuditError,
    findings::Collector,
    histories::{Histories, find_witnessed_epoch},
    load::Books,
    period::Period,
    pins::Pins,
    policy,
    rail::{self, RailEvidence},
    reconcile::{self, Lag, Timing},
    records::{Records, Table},
    report::{Guarantee, Report, Scope, Suppression},
    terms::{Evidence, Pin, Terms},
    trade,
    witness::WitnessCheck,
};

/// Runs every step of the verification algorithm over `books`, on every core, and returns the
/// report.
///
/// # Errors
///
/// Fails if `terms` is invalid, if the books are empty, unreadable or in an unsupported format, or
/// if a temporary file fails. A defect in the evidence is a finding, not an error.
pub fn audit(
    terms: &Terms,
    books: impl Iterator<Item = Result<BooksEntry, BooksError>> + Send,
    mut evidence: Evidence,
) -> Result<Report, AuditError> {
    let extracts = mem::take(&mut evidence.extracts).into_iter();
    let extracts = extracts.map(Ok::<_, AuditError>);
    LoadedEvidence::new(terms, books, extracts, &mut evidence)?.evaluate(&evidence)
}

/// The rail's rows and the books, read and with their signatures checked.
pub(super) struct LoadedEvidence<'a> {
    terms: &'a Terms,
    pins: Pins,
    rail: RailEvidence,
    books: Books,
    records: Records,
    carried: CarriedInput,
    /// Whether this is one of a series of audits, each of which continues from the previous one.
    is_in_series: bool,
    out: Collector,
}

impl<'a> LoadedEvidence<'a> {
    /// Takes the unsigned rows out of `evidence`. Each of `extracts` is freed before the next is read.
    pub(super) fn new<E: From<AuditError>>(
        terms: &'a Terms,
        books: impl Iterator<Item = Result<BooksEntry, BooksError>> + Send,
        extracts: impl Iterator<Item = Result<(String, SignedExtract), E>>,
        evidence: &mut Evidence,
    ) -> Result<Self, E> {
        terms.validate()?;
        let (mut records, mut out) = (Records::default(), Collector::default());
        records.other_rows = Table::new_spilling();
        records.decimals.clone_from(&terms.decimals);
        let pins = Pins::from_terms(terms, &mut out);
        let listed = evidence.settlements.take();
        let rail = rail::load_rail_evidence(terms, extracts, listed, &mut records, &mut out)?;
        rail::note_incoming(terms, &evidence.incoming, &mut records, &mut out)
            .map_err(AuditError::from)?;
        let books = Books::load(&pins, books, &mut records, &mut out)?;
        let is_in_series = evidence.carried.is_some();
        let carried = CarriedInput::new(evidence.carried.take(), terms, &mut records, &mut out)
            .map_err(AuditError::from)?;
        if rail.windows.iter().any(|window| window.file.is_none()) {
            rail::match_currency_case(&mut records).map_err(AuditError::from)?;
        }
        Ok(Self {
            carried,
            is_in_series,
            terms,
            pins,
            rail,
            books,
            records,
            out,
        })
    }

    /// Returns, for each issuer key, the part of its history that the audit needs.
    pub(super) fn compute_selections(
        &self,
        evidence: &Evidence,
    ) -> Result<Vec<(PublicKey, EpochSelection)>, AuditError> {
        let chains = self.build_chains(evidence, &mut Collector::default())?;
        let span = self.compute_span(self.compute_period(&chains).unwrap_or(Period::ALL_TIME));
        Ok(chains
            .iter()
            .map(|chain| (chain.key, chain.select_history_epochs(span)))
            .collect())
    }

    fn build_chains<'c>(
        &'c self,
        evidence: &'c Evidence,
        out: &mut Collector,
    ) -> io::Result<Vec<Chain<'c>>> {
        let (after, carried) = (&evidence.after, &self.carried.checkpoints);
        chains::build_chains(&self.pins, &self.books, after, carried, &self.records, out)
    }

    fn compute_period(&self, chains: &[Chain<'_>]) -> Option<Period> {
        let get_books_period = || {
            Period::hull(
                chains
                    .iter()
                    .filter_map(|chain| chain.extent(&self.records)),
            )
        };
        self.terms
            .resolve_period(self.rail.extract_period.or_else(get_books_period))
    }

    /// Returns `period` extended by the booking lag on each side, excluding time that the previous
    /// audit checked.
    fn compute_span(&self, period: Period) -> Period {
        let span = period.widened(self.terms.booking_lag_ms.unwrap_or(0));
        Period::new(
            self.carried
                .adjacent
                .as_ref()
                .map_or(span.start_ms, |carried| carried.end_ms),
            span.end_ms,
        )
    }

    pub(super) fn evaluate(mut self, evidence: &Evidence) -> Result<Report, AuditError> {
        let mut out = mem::take(&mut self.out);
        let (terms, records) = (self.terms, &self.records);
        let chains = self.build_chains(evidence, &mut out)?;
        let known_period = self.compute_period(&chains);
        let period = known_period.unwrap_or(Period::ALL_TIME);
        // Without a readable issuer key, every row would appear to have no receipt.
        let windows = if chains.is_empty() {
            &[]
        } else {
            &self.rail.windows[..]
        };
        for chain in &chains {
            chain.check(records, &self.carried, &mut out)?;
        }
        let withdrawals = if evidence.policies.is_empty() {
            HashSet::default()
        } else {
            let clock_tolerance_ms = windows
                .iter()
                .map(|window| window.allowance_ms)
                .max()
                .unwrap_or(0);
            let times = (period, clock_tolerance_ms);
            policy::check_policies(&evidence.policies, times, records, &self.carried, &mut out)?
        };
        trade::check_seller_objects(&self.pins, &self.books.trade, records, &mut out)?;

        let (witnesses, selections) = (
            terms.list_witness_keys(),
            self.compute_selections(evidence)?,
        );
        let histories: Vec<_> = (witnesses.iter())
            .map(|keys| Histories::new(keys, &evidence.histories, &selections))
            .collect();
        let lag = terms.booking_lag_ms.map(|ms| {
            let books = compute_complete_period(&chains, &histories).unwrap_or(period);
            Lag {
                ms,
                complete_period: books,
            }
        });
        // A signed extract is evaluated over its complete window. A plain export has no window.
        let is_export = windows.iter().any(|window| window.file.is_none());
        let evaluated_period =
            (lag.map(|_| period)).or(terms.resolve_period(None).filter(|_| is_export));
        let (timing, mut counts) = (
            Timing::new(windows, evaluated_period, lag, &self.carried),
            self.books.counts,
        );
        let reconciled = reconcile::reconcile_payments(
            terms,
            &timing,
            &self.books.trade,
            records,
            &mut counts,
            &mut out,
        )?;

        let span = self.compute_span(period);
        let extended_windows = (windows.iter().filter(|_| lag.is_none())).map(|window| {
            window
                .period
                .unwrap_or(Period::ALL_TIME)
                .widened(window.allowance_ms)
        });
        let check = WitnessCheck {
            terms,
            responses: &evidence.histories,
            cosigned: &evidence.cosigned,
            chains: &chains,
            records,
            paid_ms: &reconciled.paid_ms,
            period,
            span,
            // In a series, the adjacent periods' audits require the epochs of the booking lag.
            required_span: if self.is_in_series { period } else { span },
            reconciled_span: extended_windows.fold(span, Period::join),
        };
        let issuers = check.check_issuers(&histories, &mut out)?;
        if witnesses.is_empty() {
            warn_of_uncovered_period(&chains, period, &mut out);
        }
        let last_checkpoints = chains
            .iter()
            .flat_map(|chain| chain.select_boundary_checkpoints(period.end_ms));
        let last_checkpoints: Vec<_> = last_checkpoints.collect();
        let receipts_by_key = (chains.iter())
            .map(|chain| (chain.key, chain.receipts.clone()))
            .collect();
        let (tolerance_ms, evidence_start) =
            (timing.end_tolerance_ms(), timing.compute_evidence_start());
        let rail = self.rail;

        // No witness can be queried about a key that is unreadable.
        let unreadable = terms.issuer_keys.iter().filter(|pin| pin.key().is_none());
        let suppressions = issuers.iter().map(|issuer| issuer.suppression);
        let suppression = Suppression::select_worst(
            suppressions.chain(unreadable.map(|_| Suppression::Unchecked)),
        );
        let ok = out.failures.is_empty();
        let unwitnessed_pass = ok && terms.pins_witness() && suppression != Suppression::RuledOut;
        let is_conditional = out.has_conditions() || unwitnessed_pass;
        // Added after `is_conditional`: the specification's guarantee is only about the extract.
        if !terms.pins_witness() && !terms.no_witness {
            let detail = "no witness is pinned, so a second set of books would pass this audit too";
            out.warnings.add(Code::WitnessNotPinned, "witness", detail);
        }
        let records = Arc::new(self.records);
        let warnings = out.warnings.finish(&records);
        Ok(Report {
            version: Report::VERSION,
            ok,
            guarantee: match is_conditional {
                true => Guarantee::Conditional,
                false => Guarantee::Unconditional,
            },
            suppression,
            findings: out.failures.finish(&records),
            carried_output: Arc::new(CarriedOutput {
                input: self.carried,
                records: Arc::clone(&records),
                period,
                tolerance_ms,
                evidence_start,
                checkpoints: last_checkpoints,
                receipts_by_key,
                withdrawals,
            }),
            warnings,
            notes: out.notes.finish(&records),
            scope: Scope {
                account: terms.account.clone().or(rail.account),
                rail: terms.rail.clone().or(rail.rail),
                rail_key: terms.rail_key.and_then(Pin::key),
                period: known_period,
                period_stated: terms.states_period(),
                booking_lag_ms: terms.booking_lag_ms,
                windows: rail.windows,
            },
            counts,
            totals: reconciled.totals,
            issuers,
            forks: out.forks,
        })
    }
}

/// Returns the period for which the books contain every receipt. No receipt precedes a witnessed
/// genesis.
fn compute_complete_period(chains: &[Chain<'_>], witnesses: &[Histories<'_>]) -> Option<Period> {
    let covered = Period::hull(chains.iter().filter_map(Chain::covered_period))?;
    let starts_at_genesis = |chain: &Chain<'_>| {
        let mut histories = witnesses
            .iter()
            .filter_map(|witness| witness.newest(chain.key));
        let genesis = chain
            .checkpoints
            .first()
            .filter(|signed| signed.claims().prev_checkpoint_hash.is_none());
        genesis.is_some_and(|genesis| {
            histories.any(|history| find_witnessed_epoch(history, genesis).is_some())
        })
    };
    Some(match chains.iter().all(starts_at_genesis) {
        true => Period::new(0, covered.end_ms),
        false => covered,
    })
}

/// Without a witness, only the checkpoints' own windows show that part of the period is missing.
fn warn_of_uncovered_period(chains: &[Chain<'_>], period: Period, out: &mut Collector) {
    let Some(covered) = Period::hull(chains.iter().filter_map(Chain::covered_period)) else {
        return;
    };
    let starts_part_way = chains.iter().any(|chain| chain.after.is_some());
    let is_short =
        covered.end_ms < period.end_ms || starts_part_way && covered.start_ms > period.start_ms;
    if is_short && !out.failures.contains(Code::WindowCoverage) {
        let detail = format!("their checkpoints cover {covered}, and the period is {period}");
        out.warnings.add(Code::PeriodNotCovered, "books", detail);
    }
}
