//! With a witness configured, windows slide only by the time that it has confirmed.

use super::*;

/// Returns a fixture with a witness, whose gate has made `payment_count` payments of 100.
fn create_fixture(payment_count: u32) -> Fixture {
    let mut fixture = Fixture {
        has_witness: true,
        ..Fixture::new()
    };
    let mut machine = fixture.start();
    machine.handle_witness_response(0, build_witness_view(START_MS), fixture.now);
    for key in 0..payment_count {
        fixture
            .spend(&mut machine, build_order(&key.to_string()))
            .unwrap();
    }
    fixture
}

fn reboot_without_witness(fixture: &mut Fixture, clock_ms: u64) -> Machine {
    fixture.clock.store(clock_ms, SeqCst);
    fixture.steady_clock.store(0, SeqCst);
    let mut machine = fixture.start();
    fixture.advance_time(&mut machine, STARTUP_TIMEOUT);
    machine
}

fn advance_clocks(fixture: &Fixture, duration_ms: u64) {
    fixture.clock.fetch_add(duration_ms, SeqCst);
    fixture.steady_clock.fetch_add(duration_ms, SeqCst);
}

#[test]
fn reboots_with_the_clock_ahead_and_the_witness_down_free_no_budget() {
    let mut fixture = create_fixture(8);
    // Each run closes an epoch and pays by the wrong clock, which must confirm nothing for the next.
    for (day_count, expected) in [(2, None), (4, None), (6, Some(Reason::LimitCumulative))] {
        let mut machine = reboot_without_witness(&mut fixture, START_MS + day_count * DAY_MS);
        let result = fixture.spend(&mut machine, build_order(&format!("day-{day_count}")));
        assert_eq!(get_denial_reason(result), expected);
    }
}

#[test]
fn small_steps_of_the_clock_free_no_budget_while_the_witness_is_down() {
    let mut fixture = create_fixture(10);
    let machine = reboot_without_witness(&mut fixture, START_MS);
    for _ in 0..2 * DAY_MS / 240_000 {
        fixture.clock.fetch_add(240_000, SeqCst);
        assert_eq!(get_remaining_budget(&machine), 0);
    }
}

#[test]
fn a_payment_during_unconfirmed_time_counts_for_a_full_window_after_the_confirmation() {
    let mut fixture = create_fixture(9);
    let mut machine = reboot_without_witness(&mut fixture, START_MS + 2 * DAY_MS);
    fixture.spend(&mut machine, build_order("late")).unwrap();
    machine.handle_witness_response(0, build_witness_view(START_MS + 2 * DAY_MS), fixture.now);
    for (duration_ms, expected) in [(0, 900), (DAY_MS - 1, 900), (1, 1000)] {
        advance_clocks(&fixture, duration_ms);
        assert_eq!(get_remaining_budget(&machine), expected);
    }
}

#[test]
fn windows_slide_by_the_steady_clock_while_the_witness_is_down() {
    let mut fixture = create_fixture(10);
    let machine = reboot_without_witness(&mut fixture, START_MS + 2 * DAY_MS);
    advance_clocks(&fixture, DAY_MS);
    assert_eq!(get_remaining_budget(&machine), 1000);
}

#[test]
fn trust_clock_confirms_the_downtime() {
    let mut fixture = create_fixture(10);
    fixture.trust_clock = true;
    assert_eq!(
        get_remaining_budget(&reboot_without_witness(&mut fixture, START_MS + 2 * DAY_MS)),
        1000
    );
}
