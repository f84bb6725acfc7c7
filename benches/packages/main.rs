//! The packages against their peers. It needs `.ci/steps/node.sh` to have run, and
//! `.ci/steps/packages.sh` with `WHEEL_PROFILE=release`.
//!
//! `cargo bench --bench packages -- [python] [node]`
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../audit/generate.rs"]
mod generate;
#[path = "../measure/mod.rs"]
mod measure;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use cedulon_core::{format::Signer, objects::Signed};
use cedulon_x402::offer_receipt::SellerKey;
use measure::select_size;
use serde_json::json;
use support::{
    ProcessOutput,
    books::{HOUR, START, build_spend_receipt, issuer_secret_key, rail_secret_key},
    repository_path,
    x402::{URL, build_seller_keys, build_x402_receipt, verify_with_sdk},
};

fn main() {
    let is_named = |part| std::env::args().any(|arg| arg == part);
    let is_selected = |part| is_named(part) || !(is_named("python") || is_named("node"));
    if is_selected("python") {
        select_size(vec![10_000, 100_000], vec![60])
            .into_iter()
            .for_each(bench_python_audit);
    }
    if is_selected("node") {
        let dir = tempfile::tempdir().unwrap();
        bench_x402_receipts(&dir.path().join("x402"));
        bench_cedulon_receipts(&dir.path().join("cedulon"));
        print_download_sizes();
    }
}

fn installed_path(path: &str) -> PathBuf {
    repository_path("target/interop/packages").join(path)
}

/// Returns the median of interleaved runs of each function in `runs`.
fn measure_medians(runs: [&dyn Fn() -> f64; 2]) -> [f64; 2] {
    let rounds = Vec::from_iter((0..select_size(5, 1)).map(|_| runs.map(|run| run())));
    [0, 1].map(|index: usize| {
        measure::percentile(
            &mut Vec::from_iter(rounds.iter().map(|round| round[index])),
            0.5,
        )
    })
}

/// Times complete processes, so the Python time includes interpreter startup.
fn bench_python_audit(receipts: u64) {
    let dir = generate::prepare_directory(receipts);
    let (issuer, rail) = (
        issuer_secret_key().public_key(),
        rail_secret_key().public_key(),
    );
    let end = START + generate::count_hours(receipts) * HOUR;
    let command_line = format!(
        "audit books.cbor --issuer-key {issuer} --extract extract.json --rail-key {rail} \
         --account acct --rail bank --from {START} --to {end} --no-witness --json"
    );
    let script = format!(
        "import cedulon_witness; cedulon_witness.audit(['books.cbor'], issuer_keys=['{issuer}'], \
         extracts=['extract.json'], rail_keys=['{rail}'], account='acct', rail='bank', \
         from_ms={START}, to_ms={end}, no_witness=True)"
    );
    let seconds = |program: &str, args: Vec<&str>| {
        let start = Instant::now();
        ProcessOutput::capture(
            Command::new(installed_path(program))
                .args(args)
                .current_dir(&dir),
        )
        .assert_exit_status(0);
        start.elapsed().as_secs_f64()
    };
    let [package_time, command] = measure_medians([
        &|| seconds("python/bin/python", vec!["-c", &script]),
        &|| seconds("python/bin/witness", command_line.split(' ').collect()),
    ]);
    let ratio = package_time / command;
    println!(
        "Python audit of {receipts}: {package_time:.3} s, {ratio:.2} times the command's (at most 1.2)"
    );
}

fn time_in_node(mode: &str, file: &Path, signer: &str) -> f64 {
    let mut node = Command::new("node");
    node.arg(installed_path("node/dist/bench.js"));
    let run = ProcessOutput::capture(node.arg(mode).arg(file).arg(signer)).assert_exit_status(0);
    run.parse_json().as_f64().unwrap()
}

fn bench_x402_receipts(file: &Path) {
    let [eip712, ed_dsa, ..] = build_seller_keys(&issuer_secret_key().public_key().to_string());
    for (name, seller) in [("EIP-712", eip712), ("EdDSA JWS", ed_dsa)] {
        let line = |number| format!("{}\n", json!(sign_receipt(&seller, number)));
        fs::write(
            file,
            String::from_iter((0..select_size(1500, 10)).map(line)),
        )
        .unwrap();
        let signer = seller.signer().unwrap().to_string();
        let sdk = || {
            verify_with_sdk("receipt", file)
                .assert_exit_status(0)
                .parse_json()["microsEach"]
                .as_f64()
        };
        let [package_time, sdk] =
            measure_medians([&|| time_in_node("x402", file, &signer), &|| sdk().unwrap()]);
        let ratio = sdk / package_time;
        println!(
            "{name} receipt: {package_time:.0} µs, {ratio:.1} times as fast as @x402/extensions (at least 3)"
        );
    }
}

fn sign_receipt(seller: &SellerKey, number: u64) -> serde_json::Value {
    build_x402_receipt(&format!("{URL}?id={number}"))
        .sign(seller)
        .unwrap()
}

fn bench_cedulon_receipts(file: &Path) {
    let (signer, key) = (
        issuer_secret_key(),
        issuer_secret_key().public_key().to_pem(),
    );
    let line = |number| {
        let receipt = Signed::sign(build_spend_receipt(number, START), &signer).unwrap();
        const_hex::encode(receipt.bytes()) + "\n"
    };
    fs::write(
        file,
        String::from_iter((0..select_size(10_000, 20)).map(line)),
    )
    .unwrap();
    let [package_time, node] = measure_medians([&|| time_in_node("cedulon", file, &key), &|| {
        time_in_node("node", file, &key)
    }]);
    let ratio = node / package_time;
    println!(
        "Spend Receipt: {package_time:.0} µs, {ratio:.2} times as fast as node:crypto and cbor-x (at least 1)"
    );
}

fn print_download_sizes() {
    const SIZES: &str =
        "const all = fs.readFileSync(0), gzip = zlib.gzipSync(all, { level: 9 }).length;
        const params = { [zlib.constants.BROTLI_PARAM_QUALITY]: Number(process.argv[1]) };
        const brotli = zlib.brotliCompressSync(all, { params }).length;
        console.log(JSON.stringify({ brotli, gzip }))";
    let brotli_quality = select_size(11, 1);
    let dist = installed_path("node/node_modules/cedulon-witness/dist");
    let sizes = |files: &str| {
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!("cat {files} | node -e '{SIZES}' {brotli_quality}"),
        ]);
        ProcessOutput::capture(shell.current_dir(&dist))
            .assert_exit_status(0)
            .parse_json()
    };
    let (eager, lazy) = (sizes("*.js *offline_bg.wasm"), sizes("*session_bg.wasm"));
    println!("A browser's download, in bytes (under 600,000): {eager}");
    println!("  and {lazy} more for other proofs, x402, an audit or anchoring");
}
