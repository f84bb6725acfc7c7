//! Benchmarks `witness x402` through the binary: `verify` against the published SDK, and how
//! `count` and `census` scale. Requires `.ci/steps/node.sh` to have run.
//!
//! `cargo bench --bench x402 -- [verify] [census] [count] [million]`; `million` takes minutes.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../measure/mod.rs"]
mod measure;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use cedulon_x402::{
    evm::{Address, keccak},
    offer_receipt::{Commitment, Receipt, SellerKey},
};
use measure::select_size;
use rayon::prelude::*;
use serde_json::{Value, json};
use support::x402::*;

/// The number of settlements in each one-second block.
const SETTLEMENTS_PER_BLOCK: u64 = 4;

fn main() {
    let parts: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| arg != "--bench")
        .collect();
    let is_named = |part: &str| parts.iter().any(|name| name == part);
    let is_selected = |part| parts.is_empty() || is_named(part);
    let workdir = Workdir::new();
    let dir = workdir.0.path();
    println!("V = {:.1} µs", measure::measure_v_micros());
    if is_selected("verify") {
        bench_verify(dir);
    }
    if is_selected("census") {
        for size in select_size(vec![10_000, 100_000, 500_000, 1_000_000], vec![120]) {
            write_logs(dir, size);
            let census = time_command(dir, "census logs --json", size).0;
            assert_eq!(census["settlements"], size);
        }
    }
    for (size, should_run) in [
        (select_size(10_000, 24), is_selected("count")),
        (select_size(100_000, 60), is_selected("count")),
        (select_size(1_000_000, 120), is_named("million")),
    ] {
        if should_run {
            write_logs(dir, size);
            write_lines(&dir.join("receipts"), size, |number| {
                sign_mixed_receipt(number).to_string()
            });
            let command_line = format!(
                "count receipts --settlements logs --json --signer {}",
                derive_test_wallet(1).address()
            );
            let count = time_command(dir, &command_line, size).0;
            assert_eq!(count["possible"], size);
        }
    }
}

fn bench_verify(dir: &Path) {
    let receipt_count = select_size(20_000, 40);
    let line = |number| sign_receipt(build_plain_receipt(number)).to_string();
    write_lines(&dir.join("sample"), select_size(2_000, 10), line);
    let sdk = verify_with_sdk("receipt", &dir.join("sample"))
        .assert_exit_status(0)
        .parse_json();
    assert_eq!(
        sdk["signers"],
        json!([derive_test_wallet(1).address().to_string()])
    );
    let sdk_micros = sdk["microsEach"].as_f64().unwrap();
    println!("@x402/extensions: {sdk_micros:.0} µs of CPU each");

    write_lines(&dir.join("lines"), receipt_count, line);
    fs::create_dir(dir.join("directory")).unwrap();
    for (number, line) in fs::read_to_string(dir.join("lines"))
        .unwrap()
        .lines()
        .enumerate()
    {
        fs::write(dir.join(format!("directory/{number}.json")), line).unwrap();
    }
    for input in ["lines", "directory"] {
        let command_line = format!(
            "verify {input} --json --signer {}",
            derive_test_wallet(1).address()
        );
        let (summary, micros) = time_command(dir, &command_line, receipt_count);
        assert_eq!(summary["passed"], receipt_count);
        // CPU time has a resolution of 10 ms, so `micros` can be 0 at a tiny size.
        if micros > 0.0 {
            println!(
                "  {:.1} times the SDK's speed per core",
                sdk_micros / micros
            );
        }
    }
}

/// Runs `witness x402` with `command_line`, and returns its report and its CPU microseconds per
/// item.
fn time_command(dir: &Path, command_line: &str, items: u64) -> (Value, f64) {
    let (start, cpu_before) = (Instant::now(), measure::read_children_cpu_micros());
    let mut command = support::build_witness_command(dir);
    let report = File::create(dir.join("report")).unwrap();
    let mut child = command
        .arg("x402")
        .args(command_line.split(' '))
        .stdout(report)
        .spawn()
        .unwrap();
    let mut peak_mb = 0.0;
    while child.try_wait().unwrap().is_none() {
        peak_mb = measure::read_memory_mb(child.id(), "VmHWM").unwrap_or(peak_mb);
        thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success());
    let (seconds, micros) = (
        start.elapsed().as_secs_f64(),
        (measure::read_children_cpu_micros() - cpu_before) / items as f64,
    );
    let name = command_line.split(" --").next().unwrap();
    println!("{name}, {items}: {seconds:.2} s, {micros:.1} µs of CPU each, {peak_mb:.0} MB");
    (support::read_json(&dir.join("report")), micros)
}

/// Returns the payer of payment `number`. One payer makes half of all payments, and 1,000 others
/// the rest.
fn derive_payer(number: u64) -> Address {
    let account = if number.is_multiple_of(2) {
        0
    } else {
        number % 2000
    };
    Address::new(keccak(account.to_be_bytes()).0[..20].try_into().unwrap())
}

fn build_plain_receipt(number: u64) -> Receipt {
    let (payer, issued_at) = (
        derive_payer(number).to_string(),
        NOW + number / SETTLEMENTS_PER_BLOCK,
    );
    Receipt {
        payer,
        issued_at,
        ..build_x402_receipt(&format!("{URL}?id={number}"))
    }
}

/// Signs a receipt with a transaction, a commitment or no settlement link, one third each.
fn sign_mixed_receipt(number: u64) -> Value {
    let (mut receipt, salt) = (build_plain_receipt(number), word_from_u64(number));
    let nonce = derive_test_nonce(
        number / SETTLEMENTS_PER_BLOCK,
        number % SETTLEMENTS_PER_BLOCK,
    );
    match number % 3 {
        0 => {
            receipt.transaction =
                derive_transaction_hash(number / SETTLEMENTS_PER_BLOCK).to_string()
        }
        1 => {
            receipt.commitment = Some(Commitment::eip3009(
                ASSET,
                derive_payer(number),
                nonce,
                salt,
            ))
        }
        _ => {}
    }
    json!({"receipt": sign_receipt(receipt), "authorizationSalt": salt})
}

fn sign_receipt(receipt: Receipt) -> Value {
    static KEY: std::sync::LazyLock<SellerKey> =
        std::sync::LazyLock::new(|| SellerKey::Eip712(derive_test_wallet(1)));
    receipt.sign(&KEY).unwrap()
}

fn write_logs(dir: &Path, settlements: u64) {
    write_lines(&dir.join("logs"), settlements, |number| {
        let transfer = (
            derive_payer(number),
            Address::new([1 + (number % 199) as u8; 20]),
            1000,
        );
        json!({"result": build_settlement_logs(number / SETTLEMENTS_PER_BLOCK, number % SETTLEMENTS_PER_BLOCK, transfer)}).to_string()
    });
}

fn write_lines(path: &Path, count: u64, line: impl Fn(u64) -> String + Sync) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    for start in (0..count).step_by(10_000) {
        let lines: Vec<_> = (start..count.min(start + 10_000))
            .into_par_iter()
            .map(&line)
            .collect();
        writeln!(file, "{}", lines.join("\n")).unwrap();
    }
    file.flush().unwrap();
}
