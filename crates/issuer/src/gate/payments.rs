//! The open attempts of in-process rails, and the tasks for those rails.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::{
    books::{
        ledger::{Ledger, OpenAttempt},
        record::{AttemptNumber, OpenedRecord, Route, parse_evidence},
    },
    denial::{Denial, Reason},
    policy::Policy,
    rail::{Decision, Payment, PaymentStatus, Prepared, Rail},
    request::{Request, check_text},
};

/// The size limit of a rail's data, and of an attempt's evidence.
pub(super) const MAX_STORED_BYTES: usize = 1 << 20;
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// Calls to one rail. They may block, so each task gets a thread of its own.
pub(super) struct RailTask {
    rail: Arc<dyn Rail>,
    attempts: Vec<AttemptNumber>,
    operation: RailOperation,
}

enum RailOperation {
    Pay(Vec<Decision>),
    Resolve {
        queries: Vec<(Prepared, Request)>,
        hint: Option<String>,
    },
}

pub(super) struct Payments {
    rails: Vec<Arc<dyn Rail>>,
    /// For each rail, the allowed payments that are not yet durable.
    queued: Vec<Vec<(AttemptNumber, Decision)>>,
    /// The attempts with unknown outcomes. Any other open attempt of a configured rail is being
    /// paid.
    unresolved: BTreeMap<AttemptNumber, UnresolvedPayment>,
}

/// A payment whose outcome its rail has not determined yet.
struct UnresolvedPayment {
    rail_index: usize,
    reason: String,
    backoff: ExponentialBackoff,
    /// `None` while a query is in progress.
    retry_at: Option<Instant>,
    /// Whether the rail has responded since startup.
    has_response: bool,
}

impl Payments {
    /// Marks every open attempt in `ledger` as unresolved, since a crash may have interrupted it.
    pub(super) fn new(rails: Vec<Arc<dyn Rail>>, ledger: &Ledger, now: Instant) -> Self {
        let queued = rails.iter().map(|_| Vec::new()).collect();
        let mut payments = Self {
            rails,
            queued,
            unresolved: BTreeMap::new(),
        };
        for (number, open) in &ledger.open_attempts {
            if let Some(rail) = payments.find_attempt_rail(open) {
                let reason = "the gate restarted before it knew the outcome".into();
                payments.unresolved.insert(
                    *number,
                    UnresolvedPayment {
                        reason,
                        ..UnresolvedPayment::new(rail, now)
                    },
                );
            }
        }
        payments
    }

    /// Returns the index of the rail with `id`.
    pub(super) fn find_rail_index(&self, id: &str) -> Option<usize> {
        self.rails.iter().position(|rail| rail.id() == id)
    }

    pub(super) fn set_policy(&self, policy: &Policy) {
        self.rails.iter().for_each(|rail| rail.set_policy(policy));
    }

    /// Calls [`Rail::prepare`], and stores the resulting route in `opened`.
    pub(super) fn prepare(
        &self,
        rail: usize,
        opened: &mut OpenedRecord,
        terms: &[u8],
    ) -> Result<Prepared, Denial> {
        let rail = &self.rails[rail];
        let prepared = catch_unwind(AssertUnwindSafe(|| rail.prepare(&opened.request, terms)))
            .map_err(|_| Reason::EngineFault.with_detail("the rail panicked"))?
            .map_err(|cause| Reason::RailRefused.with_detail(cause))?;
        check_text("the rail's ref", &prepared.payment_ref)?;
        Reason::RailRefused.deny_unless(
            prepared.data.len() <= MAX_STORED_BYTES,
            || "the rail's data exceeds 1 MiB",
        )?;
        opened.route = Some(Route {
            rail: rail.id().to_owned(),
            payment_ref: prepared.payment_ref.clone(),
            data: prepared.data.clone(),
        });
        Ok(prepared)
    }

    pub(super) fn queue(&mut self, rail: usize, number: AttemptNumber, decision: Decision) {
        self.queued[rail].push((number, decision));
    }

    /// Returns tasks for the queued payments. Call this only once their attempts are durable.
    pub(super) fn take_queued(&mut self) -> Vec<RailTask> {
        let mut tasks = Vec::new();
        for (rail, queued) in self.rails.iter().zip(&mut self.queued) {
            let mut queued = queued.drain(..);
            while queued.len() > 0 {
                let (attempts, decisions) = queued.by_ref().take(rail.batch_limit().max(1)).unzip();
                tasks.push(RailTask {
                    rail: rail.clone(),
                    attempts,
                    operation: RailOperation::Pay(decisions),
                });
            }
        }
        tasks
    }

    /// Returns a task for the due unresolved payments of each rail that has no query in progress.
    pub(super) fn take_due(&mut self, ledger: &Ledger, now: Instant) -> Vec<RailTask> {
        let mut tasks = Vec::new();
        for rail in 0..self.rails.len() {
            let mut rail_payments: Vec<_> = (self.unresolved.iter_mut())
                .filter(|(_, payment)| payment.rail_index == rail)
                .collect();
            if rail_payments
                .iter()
                .any(|(_, payment)| payment.retry_at.is_none())
            {
                continue;
            }
            rail_payments.retain_mut(|(_, payment)| {
                payment
                    .retry_at
                    .take_if(|retry_time| *retry_time <= now)
                    .is_some()
            });
            let due = rail_payments
                .into_iter()
                .map(|(number, _)| *number)
                .collect();
            tasks.extend(self.build_resolve_task(rail, due, ledger, None));
        }
        tasks
    }

    /// Returns a task that queries one unresolved payment, regardless of its schedule.
    pub(super) fn create_immediate_query(
        &self,
        number: AttemptNumber,
        ledger: &Ledger,
        hint: Option<String>,
    ) -> Option<RailTask> {
        self.build_resolve_task(
            self.unresolved.get(&number)?.rail_index,
            vec![number],
            ledger,
            hint,
        )
    }

    /// Records why an outcome is still unknown, and doubles the delay before the next query.
    pub(super) fn retry_later(
        &mut self,
        number: AttemptNumber,
        open: &OpenAttempt,
        reason: String,
        now: Instant,
    ) {
        if let Some(rail) = self.find_attempt_rail(open) {
            let payment = self
                .unresolved
                .entry(number)
                .or_insert_with(|| UnresolvedPayment::new(rail, now));
            payment.retry_at = Some(now + payment.backoff.next().unwrap_or(MAX_RETRY_DELAY));
            (payment.reason, payment.has_response) = (reason, true);
        }
    }

    pub(super) fn finish(&mut self, number: AttemptNumber) {
        self.unresolved.remove(&number);
    }

    pub(super) fn is_unknown(&self, number: AttemptNumber) -> bool {
        self.unresolved.contains_key(&number)
    }

    /// Returns whether a rail is currently paying this open attempt.
    pub(super) fn is_paying(&self, number: AttemptNumber, open: &OpenAttempt) -> bool {
        self.find_attempt_rail(open).is_some() && !self.is_unknown(number)
    }

    /// Returns whether the rails have responded for every attempt that was open at startup.
    pub(super) fn has_all_responses(&self) -> bool {
        self.unresolved.values().all(|payment| payment.has_response)
    }

    /// Returns the reason why an attempt is still open, if known.
    pub(super) fn get_pending_reason(
        &self,
        number: AttemptNumber,
        open: &OpenAttempt,
    ) -> Option<String> {
        let rail = &open.opened.route.as_ref()?.rail;
        match self.find_rail_index(rail) {
            Some(_) => Some(self.unresolved.get(&number)?.reason.clone()),
            None => Some(format!("its rail {rail:?} is no longer configured")),
        }
    }

    fn find_attempt_rail(&self, open: &OpenAttempt) -> Option<usize> {
        self.find_rail_index(&open.opened.route.as_ref()?.rail)
    }

    fn build_resolve_task(
        &self,
        rail: usize,
        attempts: Vec<AttemptNumber>,
        ledger: &Ledger,
        hint: Option<String>,
    ) -> Option<RailTask> {
        let query = |number| {
            let open = ledger.open_attempts.get(number)?;
            let Route {
                payment_ref, data, ..
            } = open.opened.route.clone()?;
            let evidence = parse_evidence(open.evidence.as_deref());
            Some((
                Prepared {
                    payment_ref,
                    data,
                    evidence,
                },
                open.opened.request.clone(),
            ))
        };
        let queries = attempts.iter().map(query).collect::<Option<Vec<_>>>()?;
        let (rail, work) = (
            self.rails[rail].clone(),
            RailOperation::Resolve { queries, hint },
        );
        (!attempts.is_empty()).then_some(RailTask {
            rail,
            attempts,
            operation: work,
        })
    }
}

impl UnresolvedPayment {
    fn new(rail: usize, now: Instant) -> Self {
        Self {
            rail_index: rail,
            reason: String::new(),
            backoff: create_backoff(INITIAL_RETRY_DELAY),
            retry_at: Some(now),
            has_response: false,
        }
    }
}

/// Returns an unbounded sequence of delays that double from `initial_delay` up to 30 seconds.
pub(super) fn create_backoff(initial_delay: Duration) -> ExponentialBackoff {
    let builder = ExponentialBuilder::new().with_min_delay(initial_delay);
    builder
        .with_max_delay(MAX_RETRY_DELAY)
        .without_max_times()
        .build()
}

impl RailTask {
    /// Calls the rail, and passes each batch of responses to `deliver` until it returns false. A
    /// panic in the rail is an unknown outcome.
    pub(super) fn run(self, mut deliver: impl FnMut(Vec<(AttemptNumber, Payment)>) -> bool) {
        let Self {
            rail,
            attempts,
            operation: work,
        } = self;
        let unknown_outcome = || {
            Payment::from(PaymentStatus::Unknown(
                "the rail failed without a response".into(),
            ))
        };
        match work {
            RailOperation::Pay(decisions) => {
                let payments = catch_unwind(AssertUnwindSafe(|| rail.pay_batch(&decisions))).ok();
                let payments = payments.filter(|payments| payments.len() == attempts.len());
                let payments = payments.unwrap_or_else(|| vec![unknown_outcome(); attempts.len()]);
                deliver(attempts.into_iter().zip(payments).collect());
            }
            RailOperation::Resolve { queries, hint } => {
                for (number, (prepared, request)) in attempts.into_iter().zip(queries) {
                    let payment = catch_unwind(AssertUnwindSafe(|| match &hint {
                        Some(hint) => rail.resolve_with_hint(&prepared, &request, hint),
                        None => rail.resolve(&prepared, &request),
                    }));
                    if !deliver(vec![(
                        number,
                        payment.unwrap_or_else(|_| unknown_outcome()),
                    )]) {
                        return;
                    }
                }
            }
        }
    }
}
