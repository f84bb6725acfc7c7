//! Fixed scenarios, which run whatever the seed generates.

use super::{
    HOUR,
    event::{Coverage, Event, Interruption, Purchase, Route},
    model::{AGENTS, LISTED_PAYEE},
    runner::Simulation,
    witness::SimulatedWitness,
};

const PURCHASE: Purchase = Purchase {
    agent: AGENTS[0],
    payee: LISTED_PAYEE,
    amount: 80,
    route: Route::Adapter,
};

#[track_caller]
fn assert_scenario_reaches(events: &[Event], expected: Coverage) {
    let coverage = Simulation::new(&SimulatedWitness::start())
        .run(events)
        .unwrap();
    assert!(coverage.contains(&expected), "{coverage:?}");
}

#[test]
fn adding_a_revoked_agent_again_does_not_revive_its_decision_token() {
    let events = [
        Event::Purchase(PURCHASE, Some(Interruption::DelayRedemption)),
        Event::ReplaceToken(PURCHASE.agent),
        Event::RetryAll,
    ];
    assert_scenario_reaches(&events, Coverage::AuditPassed);
}

#[test]
fn correcting_a_clock_that_was_set_back_does_not_reset_the_budget() {
    let events = [
        Event::AdvanceTime(2 * HOUR),
        Event::SetClockOffset(-2 * HOUR.cast_signed()),
        Event::Purchase(PURCHASE, None),
        Event::Purchase(PURCHASE, None),
        Event::SetClockOffset(0),
        Event::Purchase(PURCHASE, None),
    ];
    assert_scenario_reaches(&events, Coverage::DeniedOverBudget);
}

#[test]
fn correcting_a_clock_that_was_set_back_does_not_expire_a_rejection() {
    let events = [
        Event::SetClockOffset(-2 * HOUR.cast_signed()),
        Event::Purchase(
            Purchase {
                amount: 100,
                ..PURCHASE
            },
            None,
        ),
        Event::Reject(0),
        Event::SetClockOffset(0),
        Event::AdvanceTime(2 * HOUR),
        Event::RetryAll,
    ];
    assert_scenario_reaches(&events, Coverage::DeniedAsRejected);
}

#[test]
fn honest_books_pass_after_a_restart_with_the_clock_behind_them() {
    let events = [
        Event::Purchase(PURCHASE, None),
        Event::Purchase(PURCHASE, None),
        Event::SetWitnessReachable(false),
        Event::Crash {
            downtime_ms: 1000,
            clock_offset_ms: -2 * HOUR.cast_signed(),
        },
        Event::AdvanceTime(2 * HOUR),
        Event::Purchase(PURCHASE, None),
    ];
    assert_scenario_reaches(&events, Coverage::AuditPassed);
}

#[test]
fn honest_books_pass_after_a_wrong_clock_closed_an_epoch_in_the_future() {
    let reboot = |clock_offset_ms| Event::Crash {
        downtime_ms: 1000,
        clock_offset_ms,
    };
    let events = [
        Event::SetWitnessReachable(false),
        reboot(48 * HOUR.cast_signed()),
        Event::CloseEpoch,
        reboot(0),
        Event::Purchase(PURCHASE, None),
        Event::Purchase(PURCHASE, None),
        Event::AdvanceTime(2 * HOUR),
        Event::Purchase(PURCHASE, None),
    ];
    assert_scenario_reaches(&events, Coverage::AuditPassed);
}
