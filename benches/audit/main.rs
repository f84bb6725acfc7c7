//! Benchmarks complete audits with the release binary: CPU per receipt, core utilization and peak
//! memory.
//!
//! `cargo bench --bench audit -- 100000` runs one size, `-- 100000 plan` only the scenarios whose
//! name contains `plan`, and `-- long-life` a long history. The files remain in `target/tmp`; `--
//! 10000000` needs 25 GB of disk.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod generate;
mod long_life;
#[path = "../measure/mod.rs"]
mod measure;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{
    fs,
    path::Path,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use cedulon_core::format::Signer;
use measure::select_size;
use support::books::{HOUR, START, issuer_secret_key, rail_secret_key};

const SCENARIOS: [(&str, &str, &str, i32); 7] = [
    ("COSE", "books.cbor", "extract.json", 0),
    ("twelve extracts, by a plan", "audit.toml", "months", 0),
    ("JSON", "books.json", "extract.json", 0),
    ("COSE, shuffled", "shuffled.cbor", "extract.json", 0),
    ("COSE, a file each", "each", "extract.json", 0),
    ("every row a finding", "books.cbor", "wrong-amounts.json", 1),
    ("every row and receipt", "books.cbor", "wrong-refs.json", 1),
];

fn main() {
    let mut sizes: Vec<u64> = std::env::args()
        .filter_map(|arg| arg.parse().ok())
        .collect();
    let is_filter = |arg: &String| arg.starts_with(char::is_alphabetic);
    let filter = std::env::args().skip(1).find(is_filter).unwrap_or_default();
    if filter == "long-life" {
        let epoch_counts = select_size(vec![20_000, 200_000], vec![40]);
        println!("| Command | Epochs at the witness | Seconds | Peak MB |\n|---|--:|--:|--:|");
        return epoch_counts.into_iter().for_each(long_life::run);
    }
    if sizes.is_empty() {
        sizes = select_size(vec![100_000, 1_000_000], vec![120]);
    }
    println!("| Books | Receipts | Seconds | Cores busy | V, µs | CPU a receipt, V | Peak MB |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for receipts in sizes {
        let dir = generate::prepare_directory(receipts);
        for scenario @ (name, books, extract, _) in SCENARIOS {
            if name.contains(&filter) && dir.join(books).exists() && dir.join(extract).exists() {
                run_scenario(&dir, receipts, scenario);
            }
        }
    }
}

fn run_scenario(
    dir: &Path,
    receipts: u64,
    (name, books, extract, status): (&str, &str, &str, i32),
) {
    let evidence = match books {
        "audit.toml" => format!("--plan {books}"),
        _ => format!(
            "{books} --issuer-key {} --extract {extract} --rail-key {} --account acct --rail bank --no-witness",
            issuer_secret_key().public_key(),
            rail_secret_key().public_key(),
        ),
    };
    let end_ms = START + generate::count_hours(receipts) * HOUR;
    let command_line = format!("audit {evidence} --from {START} --to {end_ms} --json");
    let v = measure::measure_v_micros();
    let (cpu_before, start) = (measure::read_children_cpu_micros(), Instant::now());
    let mut command = support::build_witness_command(dir);
    let mut child = command
        .args(command_line.split(' '))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut peak_mb = 0.0;
    while let Some(high_water_mb) = measure::read_memory_mb(child.id(), "VmHWM") {
        peak_mb = high_water_mb;
        thread::sleep(Duration::from_millis(2));
    }
    assert_eq!(child.wait().unwrap().code(), Some(status), "{name}");
    let seconds = start.elapsed().as_secs_f64();
    let cpu = measure::read_children_cpu_micros() - cpu_before;
    _ = fs::remove_dir_all(dir.join("evidence"));
    let (cores, cost_per_receipt) = (cpu / 1e6 / seconds, cpu / receipts as f64 / v);
    println!(
        "| {name} | {receipts} | {seconds:.2} | {cores:.1} | {v:.1} | {cost_per_receipt:.2} | {peak_mb:.0} |"
    );
}
