//! Tests that drive the machine one input at a time, with no thread, socket or waiting.

mod confirmed_time;

use std::sync::{
    Mutex,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use cedulon_client::Client;
use cedulon_core::format::{SecretKey, Verifier};
use cedulon_storage::journal::SimulatedDisk;

use super::*;
use crate::{
    Anchoring, Order, Prepared, Rail,
    attempt::{Attempt, PaymentReport, State},
    books::Namespace,
    denial::Reason,
    gate::{decision::CheckedOrder, error::Conflict},
    rail::{Decision, Payment, PaymentStatus},
    request::Request,
};

const HOUR_MS: u64 = 3_600_000;
const DAY_MS: u64 = 24 * HOUR_MS;
const START_MS: u64 = 472_222 * HOUR_MS;
const POLICY: &str = r#"
salt = "00000000000000000000000000000000"
payees = ["shop"]
velocity = { payments = 100, window = "1m" }
currencies.USD = { per_payment = 100, per_window = 1000, window = "1d" }
"#;

/// A mock rail that returns the configured response, and records its calls.
struct TestRail {
    response: Mutex<PaymentStatus>,
    calls: Mutex<Vec<String>>,
}

impl TestRail {
    fn record_call(&self, call: &str) -> Payment {
        self.calls.lock().unwrap().push(call.into());
        self.response.lock().unwrap().clone().into()
    }
}

impl Rail for TestRail {
    fn id(&self) -> &str {
        "test"
    }

    fn prepare(&self, request: &Request, _: &[u8]) -> Result<Prepared, String> {
        Ok(Prepared {
            payment_ref: request.nonce.clone(),
            ..Prepared::default()
        })
    }

    fn pay(&self, _: &Decision) -> Payment {
        self.record_call("pay")
    }

    fn resolve(&self, _: &Prepared, _: &Request) -> Payment {
        self.record_call("resolve")
    }

    fn resolve_with_hint(&self, _: &Prepared, _: &Request, hint: &str) -> Payment {
        self.record_call(hint)
    }
}

struct Fixture {
    disk: Arc<SimulatedDisk>,
    key: SecretKey,
    rail: Arc<TestRail>,
    clock: Arc<AtomicU64>,
    now: Instant,
    has_witness: bool,
    further_witnesses: usize,
    stored_state: StoredGateState,
    steady_clock: Arc<AtomicU64>,
    trust_clock: bool,
}

impl Fixture {
    fn new() -> Self {
        let (disk, key) = (
            Arc::<SimulatedDisk>::default(),
            SecretKey::from_seed([1; 32]),
        );
        Books::create(disk.clone(), &key.public_key(), START_MS).unwrap();
        let response = PaymentStatus::Settled { at_ms: None }.into();
        Self {
            rail: Arc::new(TestRail {
                response,
                calls: Mutex::default(),
            }),
            clock: Arc::new(START_MS.into()),
            now: Instant::now(),
            has_witness: false,
            further_witnesses: 0,
            stored_state: StoredGateState {
                has_position: true,
                clock_step_ms: 0,
            },
            steady_clock: Arc::default(),
            trust_clock: false,
            disk,
            key,
        }
    }

    /// Starts a machine on the books that survive a power failure, and runs its first ticks.
    fn start(&mut self) -> Machine {
        self.disk = self.disk.after_power_cut(0);
        let steady_clock = self.steady_clock.clone();
        let (issuer, clock) = (self.key.public_key(), self.clock.clone());
        let mut settings =
            Settings::new("agent", POLICY.parse().unwrap(), Arc::new(self.key.clone()));
        settings.clock = Arc::new(move || clock.load(SeqCst));
        (settings.steady_clock, settings.trust_clock) = (
            Arc::new(move || steady_clock.load(SeqCst)),
            self.trust_clock,
        );
        settings.rails.push(self.rail.clone());
        // The machine never calls this client.
        let client = Client::new("http://witness.invalid", issuer).unwrap();
        settings.further_witnesses = vec![client.clone(); self.further_witnesses];
        settings.anchoring = self.has_witness.then_some(Anchoring {
            client,
            proofs: None,
        });
        let books = Books::open(
            self.disk.clone(),
            issuer,
            settings.policy.clone().with_first_agent("agent"),
        )
        .unwrap();
        let mut machine = Machine::new(books, settings, self.stored_state, self.now).unwrap();
        self.advance_time(&mut machine, Duration::ZERO);
        machine
    }

    fn advance_time(&mut self, machine: &mut Machine, duration: Duration) {
        self.now += duration;
        for _ in 0..2 {
            machine.tick(self.now);
            self.run_rails(machine);
        }
    }

    fn run_rails(&self, machine: &mut Machine) {
        for task in machine.commit().unwrap().rail_tasks {
            self.run_rail_task(task, machine);
        }
    }

    fn run_rail_task(&self, task: RailTask, machine: &mut Machine) {
        task.run(|payments| {
            for (number, payment) in payments {
                machine.record_payment(number, payment, self.now).unwrap();
            }
            machine.commit().is_ok()
        });
    }

    fn spend(&self, machine: &mut Machine, order: Order) -> Result<Attempt, GateError> {
        let key = order.idempotency_key.clone();
        machine.spend("test", check_order(machine, order))?;
        self.run_rails(machine);
        machine.get_attempt(Namespace::AgentKey(""), &key)
    }

    fn set_rail_response(&self, status: PaymentStatus) {
        *self.rail.response.lock().unwrap() = status;
    }

    fn take_rail_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.rail.calls.lock().unwrap())
    }
}

fn build_order(key: &str) -> Order {
    Order {
        idempotency_key: key.into(),
        amount: 100.into(),
        currency: "USD".into(),
        payee: "shop".into(),
        ..Order::default()
    }
}

fn check_order(machine: &Machine, order: Order) -> CheckedOrder {
    CheckedOrder::new(order, &machine.books.policy, &Verifier::default()).unwrap()
}

fn build_witness_view(time_ms: u64) -> WitnessView {
    WitnessView {
        last_epoch: None,
        has_successor: false,
        fork_evidence: false,
        revoked: false,
        time_ms,
    }
}

fn get_remaining_budget(machine: &Machine) -> u128 {
    machine.get_budget().currencies["USD"].left.into()
}

fn get_denial_reason<T>(result: Result<T, GateError>) -> Option<Reason> {
    match result.err()? {
        GateError::Denied(denial) => Some(denial.code),
        error => panic!("{error}"),
    }
}

#[test]
fn a_payment_begins_only_with_the_commit_of_its_attempt() {
    let mut fixture = Fixture::new();
    let mut machine = fixture.start();
    for _ in 0..2 {
        let spent = machine.spend("test", check_order(&machine, build_order("a")));
        assert!(matches!(spent, Ok(SpendProgress::Paying(0))));
    }
    assert_eq!(machine.commit().unwrap().rail_tasks.len(), 1);

    machine
        .spend("test", check_order(&machine, build_order("b")))
        .unwrap();
    fixture.disk.fail_after(1);
    assert!(matches!(machine.commit(), Err(StopReason::Books(_))));
    assert_eq!(fixture.start().get_status().receipts, 1);
    assert_eq!(fixture.take_rail_calls(), ["resolve"]);
}

#[test]
fn an_unknown_outcome_is_polled_with_backoff_capped_at_30_seconds() {
    let mut fixture = Fixture::new();
    let mut machine = fixture.start();
    fixture.set_rail_response(PaymentStatus::Unknown("lost".into()));
    fixture.spend(&mut machine, build_order("a")).unwrap();
    assert_eq!(fixture.take_rail_calls(), ["pay"]);
    let mut count_calls_in = |seconds| {
        (0..seconds * 20)
            .for_each(|_| fixture.advance_time(&mut machine, Duration::from_millis(50)));
        fixture.take_rail_calls().len()
    };
    assert_eq!(
        [count_calls_in(1), count_calls_in(59), count_calls_in(300)],
        [3, 6, 10]
    );
}

#[test]
fn a_gate_without_stored_state_signs_nothing_until_its_witness_confirms() {
    let mut fixture = Fixture::new();
    let mut machine = fixture.start();
    fixture.set_rail_response(PaymentStatus::Unknown("lost".into()));
    fixture.spend(&mut machine, build_order("open")).unwrap();
    fixture.set_rail_response(PaymentStatus::Settled { at_ms: None });
    fixture.take_rail_calls();

    (fixture.has_witness, fixture.stored_state.has_position) = (true, false);
    fixture.clock.store(START_MS + 2 * HOUR_MS, SeqCst);
    let mut machine = fixture.start();
    machine.handle_anchoring_result(0, Some("unreachable".into()), fixture.now);
    fixture.advance_time(&mut machine, Duration::from_secs(3600));
    assert!(matches!(
        fixture.spend(&mut machine, build_order("a")),
        Err(GateError::Unconfirmed)
    ));
    assert!(matches!(machine.close_epoch(), Err(GateError::Unconfirmed)));
    let status = machine.get_status();
    assert_eq!(
        (
            status.receipts,
            status.open_epoch,
            fixture.take_rail_calls().len()
        ),
        (0, 1, 0)
    );

    machine.handle_witness_response(0, build_witness_view(START_MS + 2 * HOUR_MS), fixture.now);
    fixture.advance_time(&mut machine, Duration::ZERO);
    machine.books.set_paused(None, false, None).unwrap();
    assert_eq!(
        fixture.spend(&mut machine, build_order("a")).unwrap().state,
        State::Settled
    );
    assert_eq!(fixture.take_rail_calls(), ["resolve", "pay"]);
}

#[test]
fn a_majority_of_witnesses_outvotes_one_with_a_wrong_clock() {
    let mut fixture = Fixture {
        has_witness: true,
        further_witnesses: 2,
        stored_state: StoredGateState::default(),
        ..Fixture::new()
    };
    let mut machine = fixture.start();
    machine.handle_witness_response(0, build_witness_view(START_MS - DAY_MS), fixture.now);
    machine.handle_witness_response(1, build_witness_view(START_MS), fixture.now);
    fixture.advance_time(&mut machine, STARTUP_TIMEOUT);
    assert!(!machine.is_confirmed());
    machine.handle_witness_response(2, build_witness_view(START_MS), fixture.now);
    fixture.advance_time(&mut machine, Duration::ZERO);
    machine.close_epoch().unwrap();
    for (witness_index, anchored) in [(2, 0), (0, 1)] {
        machine.set_anchored(witness_index, 1);
        assert_eq!(machine.books.ledger.anchored_epoch, anchored);
    }
    assert_eq!(machine.list_unanchored_epochs(1, 9).unwrap().len(), 1);

    let mut machine = fixture.start();
    machine.handle_witness_response(0, build_witness_view(START_MS), fixture.now);
    machine.handle_witness_response(1, build_witness_view(START_MS), fixture.now);
    assert!(
        !machine.is_confirmed(),
        "the third witness may have a later epoch"
    );
    machine.handle_anchoring_result(2, Some("unreachable".into()), fixture.now);
    assert!(machine.is_confirmed());
}

#[test]
fn a_gate_with_stored_state_starts_when_its_witness_hangs() {
    let mut fixture = Fixture {
        has_witness: true,
        ..Fixture::new()
    };
    let mut machine = fixture.start();
    assert!(!machine.is_ready());
    fixture.advance_time(&mut machine, STARTUP_TIMEOUT);
    assert_eq!(
        fixture.spend(&mut machine, build_order("a")).unwrap().state,
        State::Settled
    );
}

#[test]
fn a_revoked_key_can_only_end_open_attempts() {
    let mut fixture = Fixture {
        has_witness: true,
        ..Fixture::new()
    };
    let mut machine = fixture.start();
    machine.handle_witness_response(0, build_witness_view(START_MS), fixture.now);
    let paid = fixture.spend(&mut machine, build_order("paid")).unwrap();
    let [unused, redeemed] = ["unused", "redeemed"].map(|key| {
        machine
            .decide(check_order(&machine, build_order(key)))
            .unwrap()
            .0
            .request
    });
    machine.redeem(&redeemed).unwrap();
    machine.handle_witness_response(
        0,
        WitnessView {
            revoked: true,
            ..build_witness_view(START_MS)
        },
        fixture.now,
    );
    machine.commit().unwrap();

    fixture.has_witness = false;
    let mut machine = fixture.start();
    assert_eq!(
        get_denial_reason(fixture.spend(&mut machine, build_order("new"))),
        Some(Reason::KeyRevoked)
    );
    assert_eq!(
        get_denial_reason(machine.decide(check_order(&machine, build_order("new")))),
        Some(Reason::KeyRevoked)
    );
    assert_eq!(
        get_denial_reason(machine.redeem(&unused)),
        Some(Reason::KeyRevoked)
    );
    assert_eq!(
        fixture.spend(&mut machine, build_order("paid")).unwrap(),
        paid
    );
    let aborted = machine.report(&redeemed.nonce, PaymentReport::Aborted { reason: None });
    assert_eq!(aborted.unwrap().state, State::Aborted);
}

#[test]
fn a_clock_a_year_ahead_at_startup_has_no_lasting_effect() {
    for has_witness in [false, true] {
        let mut fixture = Fixture::new();
        let mut machine = fixture.start();
        fixture.spend(&mut machine, build_order("a")).unwrap();
        fixture.has_witness = has_witness;
        fixture.clock.store(START_MS + 365 * DAY_MS, SeqCst);
        for _ in 0..2 {
            machine = fixture.start();
            fixture.advance_time(&mut machine, STARTUP_TIMEOUT);
            assert_eq!(
                get_denial_reason(fixture.spend(&mut machine, build_order("b"))),
                Some(Reason::ClockJumped)
            );
            assert_eq!(
                (
                    get_remaining_budget(&machine),
                    machine.get_status().open_epoch
                ),
                (900, 1)
            );
        }
        fixture.clock.store(START_MS + HOUR_MS / 2, SeqCst);
        let receipt = fixture
            .spend(&mut machine, build_order("b"))
            .unwrap()
            .receipt;
        assert_eq!(
            receipt.unwrap().claims().timestamp_ms,
            START_MS + HOUR_MS / 2
        );
        assert_eq!(get_remaining_budget(&machine), 800);
    }
}

#[test]
fn long_downtime_is_accepted_once_the_witness_or_the_operator_confirms_it() {
    let can_spend_after = |days, has_witness, confirm: fn(&mut Fixture) -> Option<WitnessView>| {
        let mut fixture = Fixture {
            has_witness,
            ..Fixture::new()
        };
        fixture.clock.store(START_MS + days * DAY_MS, SeqCst);
        let view = confirm(&mut fixture);
        let mut machine = fixture.start();
        fixture.advance_time(&mut machine, STARTUP_TIMEOUT);
        view.into_iter()
            .for_each(|view| machine.handle_witness_response(0, view, fixture.now));
        get_denial_reason(fixture.spend(&mut machine, build_order("a"))).is_none()
    };
    assert!(can_spend_after(3, true, |_| None) && !can_spend_after(4, true, |_| None));
    assert!(can_spend_after(90, false, |_| None) && !can_spend_after(91, false, |_| None));
    assert!(can_spend_after(365, true, |_| Some(build_witness_view(
        START_MS + 365 * DAY_MS
    ))));
    assert!(!can_spend_after(365, true, |_| Some(build_witness_view(
        START_MS + DAY_MS
    ))));
    assert!(can_spend_after(365, false, |fixture| {
        fixture.trust_clock = true;
        None
    }));
}

#[test]
fn an_idempotency_key_pays_again_only_by_superseding_its_latest_ended_attempt() {
    let mut fixture = Fixture::new();
    let mut machine = fixture.start();
    let build_superseding_order = |previous: &Attempt| Order {
        supersedes: Some(previous.request.nonce.clone()),
        ..build_order("a")
    };
    fixture.set_rail_response(PaymentStatus::Unknown("lost".into()));
    let first = fixture.spend(&mut machine, build_order("a")).unwrap();
    assert_eq!(
        fixture
            .spend(&mut machine, build_superseding_order(&first))
            .unwrap(),
        first
    );
    fixture.set_rail_response(PaymentStatus::Aborted("expired".into()));
    fixture.advance_time(&mut machine, Duration::from_secs(1));
    fixture.set_rail_response(PaymentStatus::Settled { at_ms: None });
    assert_eq!(
        fixture.spend(&mut machine, build_order("a")).unwrap().state,
        State::Aborted
    );

    let second = fixture
        .spend(&mut machine, build_superseding_order(&first))
        .unwrap();
    assert_eq!((second.state, second.aborted_tries), (State::Settled, 1));
    let mut machine = fixture.start();
    for repeat in [build_order("a"), build_superseding_order(&first)] {
        assert_eq!(fixture.spend(&mut machine, repeat).unwrap(), second);
    }
    assert_eq!(fixture.take_rail_calls(), ["pay", "resolve", "pay"]);
}

#[test]
fn the_books_record_the_payment_as_the_rail_reports_it() {
    let mut fixture = Fixture::new();
    let mut machine = fixture.start();
    fixture.set_rail_response(PaymentStatus::SettledAs {
        at_ms: None,
        amount: 250.into(),
        payee: "other".into(),
    });
    let attempt = fixture.spend(&mut machine, build_order("a")).unwrap();
    assert_eq!(attempt.summary(), "SETTLED: 2.50 USD to other");
    let mut machine = fixture.start();
    assert_eq!(get_remaining_budget(&machine), 750);
    let totals = machine.close_epoch().unwrap().into_claims().totals;
    assert_eq!(totals.unwrap()["USD"], "250");
}

#[test]
fn the_operator_ends_a_stuck_attempt_only_as_its_rail_allows() {
    let mut fixture = Fixture::new();
    let mut machine = fixture.start();
    fixture.set_rail_response(PaymentStatus::Unknown("no log".into()));
    let nonce = fixture
        .spend(&mut machine, build_order("a"))
        .unwrap()
        .request
        .nonce;
    let abort =
        |machine: &mut Machine| machine.report(&nonce, PaymentReport::Aborted { reason: None });
    assert!(
        matches!(abort(&mut machine), Err(GateError::Conflict(Conflict::AwaitsRail(reason))) if reason == "no log")
    );

    fixture.set_rail_response(PaymentStatus::Settled { at_ms: None });
    let task = machine
        .create_resolve_task(&nonce, Some("0xabc".into()))
        .unwrap();
    fixture.run_rail_task(task.unwrap(), &mut machine);
    assert_eq!(fixture.take_rail_calls(), ["pay", "0xabc"]);
    assert!(matches!(
        abort(&mut machine),
        Err(GateError::Conflict(Conflict::OtherOutcome))
    ));
}

#[test]
fn draining_completes_only_the_payments_in_progress() {
    let mut fixture = Fixture::new();
    let mut machine = fixture.start();
    machine
        .spend("test", check_order(&machine, build_order("a")))
        .unwrap();
    machine.drain();
    assert!(!machine.is_idle());
    assert!(matches!(
        fixture.spend(&mut machine, build_order("b")),
        Err(GateError::Stopping)
    ));
    fixture.run_rails(&mut machine);
    assert!(machine.is_idle());
    assert_eq!(machine.get_status().receipts, 1);
}

#[test]
fn a_clock_set_ahead_between_two_runs_of_one_boot_frees_no_budget() {
    let mut fixture = Fixture::new();
    let mut machine = fixture.start();
    fixture.spend(&mut machine, build_order("a")).unwrap();
    fixture
        .clock
        .store(START_MS + HOUR_MS / 2 + 2 * DAY_MS, SeqCst);
    fixture.stored_state.clock_step_ms = 2 * DAY_MS;
    let mut machine = fixture.start();
    assert_eq!(
        get_denial_reason(fixture.spend(&mut machine, build_order("b"))),
        Some(Reason::ClockJumped)
    );
    assert_eq!(
        (
            get_remaining_budget(&machine),
            machine.get_status().open_epoch
        ),
        (900, 1)
    );
    fixture.clock.store(START_MS + HOUR_MS / 2, SeqCst);
    assert_eq!(
        get_denial_reason(fixture.spend(&mut machine, build_order("b"))),
        None
    );
}

#[test]
fn retry_after_is_accurate_after_a_trusted_wrong_clock_is_corrected() {
    let mut fixture = Fixture::new();
    fixture.clock.store(START_MS + 80 * DAY_MS, SeqCst);
    let mut machine = fixture.start();
    for key in 0..10 {
        fixture
            .spend(&mut machine, build_order(&key.to_string()))
            .unwrap();
    }
    fixture.clock.store(START_MS, SeqCst);
    let mut machine = fixture.start();
    let Err(GateError::Denied(denied)) = fixture.spend(&mut machine, build_order("next")) else {
        panic!("expected a denial");
    };
    assert_eq!(denied.retry_after_ms, Some(DAY_MS));
    for (elapsed_ms, denied) in [(DAY_MS - 1, Some(Reason::LimitCumulative)), (1, None)] {
        for clock in [&fixture.clock, &fixture.steady_clock] {
            clock.fetch_add(elapsed_ms, SeqCst);
        }
        assert_eq!(
            get_denial_reason(fixture.spend(&mut machine, build_order("next"))),
            denied
        );
    }
}
