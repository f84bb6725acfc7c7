//! Epoch closing, including under clock changes.

use std::sync::atomic::Ordering::SeqCst;

use cedulon_core::objects::{Checkpoint, Object};
use cedulon_issuer::{
    BooksExportError, ExportPeriod, Gate, GateError, PaymentReport, PaymentStatus,
};

use super::{fixture::*, rails::ScriptedRail};
use crate::support::gate::wait_until;

fn export_checkpoints(gate: &Gate) -> Vec<Checkpoint> {
    let claims = |object| match object {
        Object::Checkpoint(checkpoint) => Some(checkpoint.into_claims()),
        _ => None,
    };
    export_objects(gate)
        .into_iter()
        .filter_map(claims)
        .collect()
}

#[test]
fn the_timer_closes_epochs_including_idle_ones() {
    let fixture = GateFixture::new(&[]);
    let gate = fixture.start();
    spend(&gate, build_order(1, 70)).unwrap();
    let (aborted, _) = gate.decide(build_order(2, 30)).wait().unwrap();
    gate.report_outcome(
        &aborted.request.nonce,
        PaymentReport::Aborted { reason: None },
    )
    .wait()
    .unwrap();
    for (epoch, hours) in [(2, 1), (3, 1), (4, 100)] {
        fixture.advance_time(hours * HOUR + 7);
        wait_until(|| get_open_epoch(&gate) == epoch);
    }
    let summarize = |checkpoint: &Checkpoint| {
        let total = checkpoint.totals.as_ref().unwrap().get("USD").cloned();
        (
            checkpoint.end_ms - START_MS,
            checkpoint.receipt_count,
            total,
        )
    };
    assert_eq!(
        export_checkpoints(&gate)
            .iter()
            .map(summarize)
            .collect::<Vec<_>>(),
        [
            (HOUR, 2, Some("70".into())),
            (2 * HOUR, 0, None),
            (102 * HOUR, 0, None)
        ]
    );
    fixture.audit(&gate);

    let export_epochs = |from, to| {
        let export = gate
            .export(ExportPeriod {
                from_ms: Some(START_MS + from),
                to_ms: Some(START_MS + to),
            })
            .wait()?;
        Ok((
            export.summary.first_epoch,
            export.summary.last_epoch,
            export.objects().count(),
        ))
    };
    assert_eq!(export_epochs(0, HOUR).unwrap(), (1, 1, 3));
    assert_eq!(export_epochs(HOUR, 2 * HOUR + 1).unwrap(), (2, 3, 2));
    assert!(matches!(
        export_epochs(5, 5),
        Err(GateError::Export(BooksExportError::Empty))
    ));
    assert!(matches!(
        export_epochs(0, 102 * HOUR + 1),
        Err(GateError::Export(BooksExportError::NotClosed(_)))
    ));
}

#[test]
fn a_close_waits_for_an_unknown_outcome_until_the_grace_period_ends() {
    let fixture = GateFixture::new(&[]);
    let rail = ScriptedRail::new(|_| PaymentStatus::Unknown("lost".into()).into());
    let gate = rail.start_gate(&fixture);
    gate.spend("scripted", build_order(1, 1)).wait().unwrap();
    fixture.advance_time(HOUR);
    // The tick that queries the rail again has also checked whether the epoch is due.
    let initial_resolve_count = rail.resolve_count.load(SeqCst);
    wait_until(|| rail.resolve_count.load(SeqCst) > initial_resolve_count + 1);
    assert_eq!(get_open_epoch(&gate), 1);
    *rail.resolve_status.lock().unwrap() = PaymentStatus::Settled {
        at_ms: Some(START_MS + 9),
    };
    wait_until(|| get_open_epoch(&gate) == 2);
    assert_eq!(export_checkpoints(&gate)[0].receipt_count, 1);

    drop(gate);
    let gate = fixture.start_with(|settings| settings.epoch_grace_ms = 100);
    let (attempt, token) = gate.decide(build_order(2, 1)).wait().unwrap();
    gate.redeem(token.bytes(), attempt.request).wait().unwrap();
    fixture.advance_time(HOUR);
    wait_until(|| get_open_epoch(&gate) == 3);
    assert_eq!(
        gate.export(ExportPeriod::default())
            .wait()
            .unwrap()
            .summary
            .open_attempts,
        1
    );
}

#[test]
fn receipt_timestamps_are_monotonic_under_random_clock_changes() {
    for seed in 0..8 {
        let (mut rng, fixture) = (
            fastrand::Rng::with_seed(seed),
            GateFixture::new(&[("1000,", "100000,")]),
        );
        let mut gate = fixture.start();
        for step in 0..60 {
            match rng.u8(..10) {
                0 | 1 => fixture.set_clock_error(rng.i64(-3..=3) * HOUR as i64),
                2 => fixture.advance_time(rng.u64(..HOUR)),
                3 => drop(gate.close_epoch().wait().unwrap()),
                4 => {
                    drop(gate);
                    gate = fixture.start();
                }
                _ => drop(spend(&gate, build_order(step, rng.u64(1..=100))).unwrap()),
            }
        }
        fixture.set_clock_error(0);
        fixture.advance_time(1);
        gate.close_epoch().wait().unwrap();
        assert!(fixture.count_payments() > 10, "seed {seed}");
        assert_eq!(
            fixture.audit(&gate).counts.matched,
            fixture.count_payments()
        );
        let mut lower_bound_ms = 0;
        for object in export_objects(&gate) {
            let (at_ms, next_lower_bound_ms) = match object {
                Object::Receipt(receipt) => {
                    (receipt.claims().timestamp_ms, receipt.claims().timestamp_ms)
                }
                Object::Checkpoint(checkpoint) => {
                    (checkpoint.claims().end_ms - 1, checkpoint.claims().end_ms)
                }
                other => panic!("{other:?}"),
            };
            assert!(at_ms >= lower_bound_ms, "seed {seed}");
            lower_bound_ms = next_lower_bound_ms;
        }
    }
}

#[test]
fn a_temporary_clock_error_frees_no_budget_permanently() {
    let fixture = GateFixture::new(&[]);
    let gate = fixture.start();
    fixture.advance_time(MINUTE);
    fixture.set_clock_error(-2 * HOUR as i64);
    spend(&gate, build_order(1, 100)).unwrap();
    assert_eq!(
        gate.get_status().wait().unwrap().clock_behind_ms,
        2 * HOUR - MINUTE
    );
    fixture.set_clock_error(2 * HOUR as i64);
    assert_eq!(get_remaining_budget(&gate), 1000);
    fixture.set_clock_error(0);
    assert_eq!(get_remaining_budget(&gate), 900);
}
