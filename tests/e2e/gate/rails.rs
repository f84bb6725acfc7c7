//! Rails and signers that are slow, fail, or report an unknown outcome.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use cedulon_core::format::{PublicKey, SecretKey, SignError, Signer};
use cedulon_issuer::{
    Decision, Evidence, Gate, GateError, Order, Payment, PaymentReport, PaymentStatus, Prepared,
    Rail, Reason, Request, State, check_token,
};
use serde_json::json;

use super::fixture::*;
use crate::support::gate::wait_until;

/// A rail whose `pay` runs a closure, and whose `resolve` returns `resolve_status`.
pub(super) struct ScriptedRail {
    pay: Box<dyn Fn(&Decision) -> Payment + Send + Sync>,
    pub resolve_status: Mutex<PaymentStatus>,
    pay_count: AtomicUsize,
    pub resolve_count: AtomicUsize,
}

impl ScriptedRail {
    pub(super) fn new(pay: impl Fn(&Decision) -> Payment + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            pay: Box::new(pay),
            resolve_status: PaymentStatus::Unknown("not final".into()).into(),
            pay_count: 0.into(),
            resolve_count: 0.into(),
        })
    }

    pub(super) fn start_gate(self: &Arc<Self>, fixture: &GateFixture) -> Gate {
        fixture.start_with(|settings| settings.rails.push(self.clone()))
    }
}

fn build_evidence(name: &str) -> Evidence {
    Evidence::from_iter([(name.into(), json!(true))])
}

impl Rail for ScriptedRail {
    fn id(&self) -> &str {
        "scripted"
    }

    fn prepare(&self, request: &Request, terms: &[u8]) -> Result<Prepared, String> {
        assert_ne!(terms, b"panic");
        Ok(Prepared {
            payment_ref: format!("tx-{}", request.nonce),
            data: b"credential".into(),
            evidence: build_evidence("offer"),
        })
    }

    fn pay(&self, decision: &Decision) -> Payment {
        self.pay_count.fetch_add(1, SeqCst);
        (self.pay)(decision)
    }

    fn resolve(&self, attempt: &Prepared, _: &Request) -> Payment {
        assert_eq!(attempt.data, b"credential");
        self.resolve_count.fetch_add(1, SeqCst);
        Payment {
            evidence: build_evidence("log"),
            ..self.resolve_status.lock().unwrap().clone().into()
        }
    }
}

#[test]
fn a_rail_receives_only_durable_allowed_decisions() {
    let fixture = GateFixture::new(&[]);
    let rail_fixture = fixture.clone();
    let rail = ScriptedRail::new(move |decision| {
        check_token(
            decision.token().bytes(),
            decision.request(),
            &rail_fixture.key.public_key(),
            START_MS,
        )
        .unwrap();
        let recovered_gate = rail_fixture
            .with_disks(|disk| disk.after_power_cut(0))
            .with_new_state_directory()
            .start();
        let recovered_attempt = recovered_gate
            .get_attempt(&decision.request().nonce)
            .wait()
            .unwrap();
        assert_eq!(
            (&recovered_attempt.request, recovered_attempt.state),
            (decision.request(), State::Pending)
        );
        assert_eq!(
            recovered_attempt.payment_ref.as_ref(),
            Some(&decision.prepared().payment_ref)
        );
        PaymentStatus::Settled { at_ms: None }.into()
    });
    let gate = rail.start_gate(&fixture);
    assert_eq!(
        denial_reason(gate.spend("scripted", build_order(1, 101)).wait()),
        Some(Reason::LimitAmount)
    );
    let attempt = gate.spend("scripted", build_order(2, 100)).wait().unwrap();
    assert_eq!(
        (attempt.state, rail.pay_count.load(SeqCst)),
        (State::Settled, 1)
    );
    assert!(
        !format!("{attempt:?}").contains(format!("{:?}", b"credential").trim_matches(['[', ']']))
    );
}

#[test]
fn a_slow_rail_blocks_only_repeats_of_the_same_order() {
    let (fixture, done) = (GateFixture::new(&[]), Arc::new(AtomicBool::new(false)));
    let is_done = done.clone();
    let rail = ScriptedRail::new(move |decision| {
        wait_until(|| is_done.load(SeqCst) || decision.request().amount == 2.into());
        Payment {
            delivery: Some(b"goods".into()),
            ..PaymentStatus::Settled { at_ms: None }.into()
        }
    });
    let gate = rail.start_gate(&fixture);
    let (slow, repeat) = (
        gate.spend("scripted", build_order("slow", 1)),
        gate.spend("scripted", build_order("slow", 1)),
    );
    assert_eq!(
        denial_reason(gate.spend("scripted", build_order("slow", 3)).wait()),
        Some(Reason::IdempotencyConflict)
    );
    assert_eq!(
        gate.spend("scripted", build_order("quick", 2))
            .wait()
            .unwrap()
            .state,
        State::Settled
    );
    done.store(true, SeqCst);
    let (slow, repeat) = (slow.wait().unwrap(), repeat.wait().unwrap());
    assert_eq!(
        (slow.delivery, slow.receipt),
        (Some(b"goods".into()), repeat.receipt)
    );
    assert_eq!(rail.pay_count.load(SeqCst), 2);
}

#[test]
fn an_unknown_outcome_retains_its_budget_and_evidence_until_it_is_resolved() {
    for (final_status, state, budget) in [
        (
            PaymentStatus::Settled {
                at_ms: Some(START_MS + 5),
            },
            State::Settled,
            900,
        ),
        (
            PaymentStatus::Aborted("it expired".into()),
            State::Aborted,
            1000,
        ),
    ] {
        let fixture = GateFixture::new(&[]);
        let rail = ScriptedRail::new(|_| Payment {
            evidence: build_evidence("response"),
            ..PaymentStatus::Unknown("lost".into()).into()
        });
        let gate = rail.start_gate(&fixture);
        let first = gate.spend("scripted", build_order(1, 100)).wait().unwrap();
        assert_eq!(
            (first.state, first.reason.as_deref()),
            (State::Pending, Some("lost"))
        );
        let manual_report = gate
            .report_outcome(
                &first.request.nonce,
                PaymentReport::Aborted { reason: None },
            )
            .wait();
        assert!(matches!(manual_report, Err(GateError::Conflict(_))));

        drop(gate);
        fixture.advance_time(5 * HOUR);
        let gate = rail.start_gate(&fixture.with_disks(|disk| disk.after_power_cut(0)));
        let repeat = || gate.spend("scripted", build_order(1, 100)).wait().unwrap();
        assert_eq!(
            (repeat().state, get_remaining_budget(&gate)),
            (State::Pending, 900)
        );
        *rail.resolve_status.lock().unwrap() = final_status;
        wait_until(|| repeat().state == state);
        assert_eq!(
            (get_remaining_budget(&gate), rail.pay_count.load(SeqCst)),
            (budget, 1)
        );
        assert_eq!(
            json!(repeat().evidence),
            json!({"offer": true, "response": true, "log": true})
        );
        assert!(
            repeat().receipt.unwrap().claims().timestamp_ms <= START_MS + 5,
            "the receipt must have the rail's timestamp, not the current time"
        );
    }
}

#[test]
fn a_rail_panic_is_a_denial_in_prepare_but_an_unknown_outcome_in_pay() {
    let rail = ScriptedRail::new(|_| panic!("injected rail panic"));
    let gate = rail.start_gate(&GateFixture::new(&[]));
    let unprepared = Order {
        rail_terms: b"panic".into(),
        ..build_order(1, 100)
    };
    assert_eq!(
        denial_reason(gate.spend("scripted", unprepared).wait()),
        Some(Reason::EngineFault)
    );
    assert_eq!(
        gate.spend("scripted", build_order(1, 100))
            .wait()
            .unwrap()
            .state,
        State::Pending
    );
    assert_eq!(get_remaining_budget(&gate), 900);
}

/// A mock HSM that fails while its flag is set.
struct MockHsm(SecretKey, Arc<AtomicBool>);

impl Signer for MockHsm {
    fn public_key(&self) -> PublicKey {
        self.0.public_key()
    }

    fn sign(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        match self.1.load(SeqCst) {
            true => Err(SignError::new("unplugged")),
            false => self.0.sign(message),
        }
    }
}

#[test]
fn a_payment_during_a_signer_outage_gets_its_receipt_after_recovery() {
    let (fixture, unplugged) = (GateFixture::new(&[]), Arc::new(AtomicBool::new(false)));
    let unplug = unplugged.clone();
    let rail = ScriptedRail::new(move |_| {
        unplug.store(true, SeqCst);
        PaymentStatus::Settled { at_ms: None }.into()
    });
    *rail.resolve_status.lock().unwrap() = PaymentStatus::Settled { at_ms: None };
    let gate = fixture.start_with(|settings| {
        settings.signer = Arc::new(MockHsm(fixture.key.clone(), unplugged.clone()));
        settings.rails.push(rail.clone());
    });
    let paid = gate.spend("scripted", build_order(1, 100)).wait().unwrap();
    assert_eq!(paid.state, State::Pending);
    assert_eq!(
        denial_reason(spend(&gate, build_order(2, 100))),
        Some(Reason::EngineFault)
    );
    assert!(matches!(gate.close_epoch().wait(), Err(GateError::Sign(_))));
    unplugged.store(false, SeqCst);
    wait_until(|| gate.get_attempt(&paid.request.nonce).wait().unwrap().state == State::Settled);
    assert_eq!(
        (get_remaining_budget(&gate), fixture.count_payments()),
        (900, 0)
    );
}

#[test]
fn a_gate_that_cannot_write_pays_nothing() {
    let fixture = GateFixture::new(&[]);
    let gate = fixture.start();
    fixture.books.fail_after(1);
    for key in 0..2 {
        assert!(matches!(
            spend(&gate, build_order(key, 1)),
            Err(GateError::Stopped(_))
        ));
    }
    assert!(
        gate.stop_signal()
            .wait()
            .to_string()
            .contains("cannot be written")
    );
    assert_eq!(fixture.count_payments(), 0);
}
