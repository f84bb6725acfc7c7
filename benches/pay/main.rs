//! The gate's overhead on an x402 payment, and the speed of converting saved logs to an extract.
//!
//! `cargo bench --bench pay [-- gate|via|extract]`
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../measure/mod.rs"]
mod measure;
#[path = "../../tests/support/mod.rs"]
mod support;

mod extract;
mod gate;
mod rounds;
mod via;

fn main() {
    let filters: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    println!("V = {:.1} µs", measure::measure_v_micros());
    for (name, run) in [
        ("gate", gate::run as fn()),
        ("via", via::run),
        ("extract", extract::run),
    ] {
        if filters.is_empty() || filters.iter().any(|filter| filter == name) {
            run();
        }
    }
}
