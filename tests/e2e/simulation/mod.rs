//! A generated simulation of a gate, its witness, its rail and their clocks, in one process.
//!
//! [`event`] generates scenarios, and [`runner`] applies each event to a real gate that
//! [`deployment`] starts. [`model`] checks every transfer in the [`rail`]'s own ledger, and
//! [`audit`] checks the final books. To add a fault, add an `Event`, its handler in [`runner`], and
//! the [`Coverage`] that shows it took effect.

mod audit;
mod deployment;
mod event;
mod model;
mod rail;
mod regressions;
mod runner;
mod witness;

use std::{collections::BTreeMap, sync::Mutex, thread};

use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::{
    event::{Coverage, generate_scenario},
    runner::Simulation,
    witness::SimulatedWitness,
};

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;

/// Scenarios mostly wait for the gate's timers, so several threads run them, each with its own seed.
const THREAD_COUNT: u64 = 4;
/// `SIMULATION_CASES` and `SIMULATION_SEED` override these, for a longer search.
const CASES_PER_THREAD: u32 = 12;
const FIRST_SEED: u64 = 1;

fn read_environment_variable<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str) -> Option<T> {
    Some(std::env::var(name).ok()?.parse().unwrap())
}

/// Runs the scenarios of `seed`, and counts in `counts` the scenarios that reach each outcome.
fn run_scenarios(seed: u64, counts: &Mutex<BTreeMap<Coverage, usize>>) {
    let config = Config {
        cases: read_environment_variable("SIMULATION_CASES").unwrap_or(CASES_PER_THREAD),
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 2000,
        max_shrink_time: 60_000,
        ..Config::default()
    };
    let witness = SimulatedWitness::start();
    let result = TestRunner::new(config).run(&generate_scenario(), |events| {
        for reached in Simulation::new(&witness).run(&events)? {
            *counts.lock().unwrap().entry(reached).or_default() += 1;
        }
        Ok(())
    });
    if let Err(error) = result {
        panic!("seed {seed}: {error}");
    }
}

#[test]
fn generated_faults_violate_no_ledger_or_audit_invariant() {
    let first_seed = read_environment_variable("SIMULATION_SEED").unwrap_or(FIRST_SEED);
    let counts = Mutex::default();
    thread::scope(|scope| {
        for seed in first_seed..first_seed + THREAD_COUNT {
            let counts = &counts;
            scope.spawn(move || run_scenarios(seed, counts));
        }
    });
    let counts = counts.into_inner().unwrap();
    println!("{counts:#?}");
    for expected in Coverage::ALL {
        assert!(
            counts.contains_key(expected),
            "no scenario reached {expected:?}"
        );
    }
}
