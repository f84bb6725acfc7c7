//! Crash injection at every write and sync of a typical workload.

use std::{collections::HashMap, sync::Arc, thread};

use cedulon_client::Client;
use cedulon_issuer::{Gate, GateError, PaymentReport, State};
use cedulon_storage::journal::SimulatedDisk;
use cedulon_verifier::audit::Suppression;

use super::fixture::*;
use crate::support::{gate::wait_until, witness::Witness};

const PURCHASE_COUNT: usize = 4;

/// The state that the agent and the adapter retain across the gate's crash.
#[derive(Default)]
struct Callers {
    /// The receipts that the callers received, by idempotency key.
    receipts: HashMap<&'static str, Vec<u8>>,
    /// Whether the adapter pays. If the rail's disk fails, the adapter cannot determine the
    /// outcome, so it aborts instead.
    has_adapter: bool,
    external_payment: Option<PaymentReport>,
}

impl Callers {
    /// Runs spends, a manual and a timed close, and a clock step in each direction. After the crash
    /// the workload is repeated with the same idempotency keys.
    fn run_workload(
        &mut self,
        fixture: &GateFixture,
        gate: &Gate,
        step_ms: i64,
    ) -> Result<(), GateError> {
        self.buy(gate, "a")?;
        fixture.set_clock_error(step_ms);
        self.pay_through_adapter(fixture, gate)?;
        gate.close_epoch().wait()?;
        fixture.set_clock_error(-step_ms);
        self.buy(gate, "b")?;
        fixture.set_clock_error(0);
        fixture.advance_time(3 * HOUR);
        // Either the timer closes the epoch, or it waits for a payment that the rail has lost.
        wait_until(|| {
            gate.get_status().wait().map_or(true, |status| {
                status.epoch_due_ms > fixture.now_ms() || !status.open_attempts.is_empty()
            })
        });
        self.buy(gate, "c")
    }

    fn buy(&mut self, gate: &Gate, key: &'static str) -> Result<(), GateError> {
        if let Some(receipt) = gate
            .spend("simulated", build_order(key, 10))
            .wait()?
            .receipt
        {
            let first = self.receipts.entry(key).or_insert(receipt.bytes().into());
            assert_eq!(first, receipt.bytes(), "a receipt changed");
        }
        Ok(())
    }

    fn pay_through_adapter(&mut self, fixture: &GateFixture, gate: &Gate) -> Result<(), GateError> {
        let (attempt, token) = gate.decide(build_order("outside", 20)).wait()?;
        let may_pay = match gate.redeem(token.bytes(), attempt.request.clone()).wait() {
            Err(GateError::Denied(_)) => false,
            redeemed => redeemed?.state == State::Pending,
        };
        if may_pay && self.has_adapter {
            assert!(
                self.external_payment.is_none(),
                "a token was redeemed twice"
            );
            let payment_ref = fixture
                .rail
                .pay_without_gate("shop", 20.into(), "USD")
                .unwrap();
            self.external_payment = Some(PaymentReport::Settled {
                payment_ref,
                at_ms: Some(fixture.now_ms()),
            });
        }
        let report = self
            .external_payment
            .clone()
            .unwrap_or(PaymentReport::Aborted { reason: None });
        gate.report_outcome(&attempt.request.nonce, report)
            .wait()
            .map(drop)
    }
}

/// Runs the workload with a disk failure after `step` operations, recovers and audits. Returns
/// whether the workload finished before the failure.
fn run_with_crash(
    witness: &Client,
    disk: fn(&GateFixture) -> &SimulatedDisk,
    step: u64,
    step_ms: i64,
    copy: &dyn Fn(&SimulatedDisk) -> Arc<SimulatedDisk>,
) -> bool {
    let (mut fixture, mut callers) = (GateFixture::new(&[]), Callers::default());
    fixture.witness = Some(witness.clone());
    callers.has_adapter = std::ptr::eq(disk(&fixture), &*fixture.books);
    let gate = fixture.start();
    disk(&fixture).fail_after(step);
    let result = callers.run_workload(&fixture, &gate, step_ms);
    assert!(
        matches!(result, Ok(()) | Err(GateError::Stopped(_))),
        "{result:?}"
    );
    drop(gate);
    let has_finished = !disk(&fixture).has_failed();

    let fixture = fixture.with_disks(copy);
    let gate = fixture.start();
    callers.run_workload(&fixture, &gate, step_ms).unwrap();
    wait_until(|| gate.get_status().wait().unwrap().open_attempts.is_empty());
    fixture.advance_time(1);
    gate.close_epoch().wait().unwrap();
    wait_until(|| {
        gate.get_status()
            .wait()
            .unwrap()
            .anchoring
            .unwrap()
            .waiting_epochs
            == 0
    });

    let report = fixture.audit(&gate);
    assert_eq!(
        (report.suppression, report.counts.receipts),
        (Suppression::RuledOut, PURCHASE_COUNT)
    );
    assert_eq!(report.counts.matched, fixture.count_payments());
    assert!(
        witness
            .fetch_history(&gate.issuer(), 0)
            .unwrap()
            .evidence
            .is_empty()
    );
    has_finished
}

fn crash_at_every_step(disk: fn(&GateFixture) -> &SimulatedDisk, min_step_count: u64) {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    let client = &witness.client();
    thread::scope(|scope| {
        for (step_ms, kind) in [-1, 1]
            .into_iter()
            .flat_map(|sign| (0..3).map(move |kind| (sign * 2 * HOUR as i64, kind)))
        {
            scope.spawn(move || {
                let step_count = (0..).find(|&step| {
                    run_with_crash(client, disk, step, step_ms, &|disk| match kind {
                        0 => disk.after_restart(),
                        1 => disk.after_power_cut(0),
                        _ => disk.after_power_cut(1 + step % 8),
                    })
                });
                assert!(step_count >= Some(min_step_count), "{step_count:?}");
            });
        }
    });
}

#[test]
fn books_pass_the_audit_after_a_crash_at_every_step_of_the_gate() {
    crash_at_every_step(|fixture| &fixture.books, 27);
}

#[test]
fn books_pass_the_audit_after_a_crash_at_every_step_of_the_rail() {
    crash_at_every_step(|fixture| &fixture.ledger, 9);
}
