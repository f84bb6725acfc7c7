//! Forward jumps of the system clock.

use std::{fs, thread::sleep, time::Duration};

use cedulon_core::format::Signer;
use cedulon_issuer::{Gate, Reason, State};
use cedulon_storage::state::StateRole;

use super::fixture::*;
use crate::support::{gate::wait_until, read_json, witness::Witness};

const CENTURY: i64 = 100 * 365 * 24 * HOUR as i64;

fn get_clock_jump_ms(gate: &Gate) -> u64 {
    gate.get_status().wait().unwrap().clock_jump_ms
}

#[test]
fn a_forward_clock_jump_affects_neither_budgets_nor_epochs() {
    let fixture = GateFixture::new(&[]);
    let gate = fixture.start_with(|settings| settings.steady_clock = fixture.true_clock());
    spend(&gate, build_order(1, 100)).unwrap();
    fixture.set_clock_error(CENTURY);
    // Let several timer ticks observe the wrong clock.
    sleep(Duration::from_millis(150));
    assert_eq!(
        (
            get_remaining_budget(&gate),
            get_open_epoch(&gate),
            get_clock_jump_ms(&gate)
        ),
        (900, 1, CENTURY as u64)
    );
    assert_eq!(
        denial_reason(spend(&gate, build_order(2, 1))),
        Some(Reason::ClockJumped)
    );
    assert_eq!(
        spend(&gate, build_order(1, 100)).unwrap().state,
        State::Settled
    );

    fixture.advance_time(HOUR);
    wait_until(|| get_open_epoch(&gate) == 2);
    assert_eq!(
        gate.get_status().wait().unwrap().epoch_due_ms,
        START_MS + 2 * HOUR
    );
    // A backward step, its reversal and a small forward step do not count as jumps.
    for (key, error_ms) in [(2, -CENTURY / 10), (3, 0), (4, MINUTE as i64)] {
        fixture.set_clock_error(error_ms);
        let receipt = spend(&gate, build_order(key, 1)).unwrap().receipt.unwrap();
        assert_eq!(receipt.claims().timestamp_ms, fixture.now_ms());
    }
    gate.close_epoch().wait().unwrap();
    fixture.audit(&gate);
}

#[test]
fn the_witness_distinguishes_a_suspend_from_a_wrong_clock() {
    let (dir, mut fixture) = (tempfile::tempdir().unwrap(), GateFixture::new(&[]));
    let witness = Witness::start(dir.path(), &[]);
    let (client, url) = (witness.client(), witness.url.clone());
    fixture.witness = Some(client);
    fixture.set_clock_error(CENTURY);
    let error = Gate::start(fixture.books.clone(), fixture.build_settings())
        .err()
        .unwrap();
    assert!(
        error.to_string().contains("ahead of the witness's"),
        "{error}"
    );

    fixture.set_clock_error(0);
    drop((fixture.start(), witness));
    let gate = fixture.start_with(|settings| settings.steady_clock = std::sync::Arc::new(|| 0));
    assert_eq!(
        get_open_epoch(&gate),
        1,
        "the rejected start must sign nothing"
    );
    fixture.advance_time(8 * HOUR);
    assert_eq!(get_clock_jump_ms(&gate), 8 * HOUR);
    let _witness = super::anchoring::restart_witness(dir.path(), &url);
    wait_until(|| get_clock_jump_ms(&gate) == 0);
    spend(&gate, build_order(1, 1)).unwrap();

    fixture.set_clock_error(CENTURY);
    assert_eq!(
        denial_reason(spend(&gate, build_order(2, 1))),
        Some(Reason::ClockJumped)
    );
}

#[test]
fn a_restart_within_one_boot_does_not_confirm_a_clock_that_was_set_ahead() {
    let fixture = GateFixture::new(&[]);
    spend(&fixture.start(), build_order(1, 100)).unwrap();
    // The system clock cannot be set here. An earlier boot time in the stored state is equivalent.
    let state = fixture.build_settings().state.unwrap();
    let record_path = state
        .ensure_dir(StateRole::Gate, &fixture.key.public_key())
        .unwrap()
        .join("books.json");
    let mut record = read_json(&record_path);
    let boot_ms = &mut record["boot"]["atMs"];
    *boot_ms = (boot_ms.as_u64().unwrap() - 48 * HOUR).into();
    fs::write(&record_path, record.to_string()).unwrap();
    fixture.set_clock_error(48 * HOUR as i64);

    let start = |trust_clock| {
        fixture.start_with(|settings| {
            (settings.steady_clock, settings.trust_clock) = (fixture.true_clock(), trust_clock)
        })
    };
    for _ in 0..2 {
        let gate = start(false);
        assert_eq!(
            denial_reason(spend(&gate, build_order(2, 1))),
            Some(Reason::ClockJumped)
        );
        assert_eq!(
            (get_remaining_budget(&gate), get_open_epoch(&gate)),
            (900, 1)
        );
    }
    for (key, trust_clock) in [(2, true), (3, false)] {
        assert_eq!(
            denial_reason(spend(&start(trust_clock), build_order(key, 1))),
            None
        );
    }
}
