//! `witness monitor` on logs of three kinds, and registration while monitors read.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[allow(dead_code, reason = "it only posts")]
#[path = "../log/load.rs"]
mod load;
#[path = "../measure/mod.rs"]
mod measure;
#[path = "../../tests/support/mod.rs"]
mod support;
#[allow(dead_code, reason = "the log's benchmark uses the rest")]
#[path = "../log/workload.rs"]
mod workload;

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use cedulon_core::scitt::{Statement, wire};
use load::Target;
use measure::select_size;
use support::witness::Witness;
use workload::Workload;

fn get_round_size() -> u64 {
    select_size(100_000, 50)
}

fn main() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut workload = Workload::default();
    let start = |name: &str| {
        fs::create_dir(dir.path().join(name)).unwrap();
        Witness::start(&dir.path().join(name), &[])
    };

    let witness = start("anchors");
    register_statements(&witness, &workload.generate_anchors(get_round_size()));
    time_replay("100,000 receipt anchors, 8 issuers", &witness);
    for _ in 1..select_size(10, 2) {
        register_statements(&witness, &workload.generate_anchors(get_round_size()));
    }
    time_replay("1,000,000 receipt anchors, 8 issuers", &witness);
    for (name, statements) in [
        (
            "150,000 checkpoints, 5,000 issuers",
            workload.generate_round_robin_checkpoints(select_size(5000, 20), select_size(30, 3)),
        ),
        (
            "100,000 receipt anchors, each from a new key",
            workload.generate_anchors_with_new_keys(get_round_size()),
        ),
    ] {
        let other = start(name);
        register_statements(&other, &statements);
        time_replay(name, &other);
    }

    let mut register = |name: &str, witness: &Witness, niceness: Option<&str>| {
        let statements = workload.generate_anchors(2 * get_round_size());
        post_each(name, witness, &statements, niceness);
    };
    register("alone", &witness, None);
    register("beside a replay", &witness, Some("0"));
    register("beside a replay at nice 19", &witness, Some("19"));
    let (witness, _cosigner) = restart_with_cosigner(witness, &dir.path().join("cosigner"));
    register("with a cosigner", &witness, None);
}

fn build_target(witness: &Witness) -> Target {
    Target {
        url: witness.url.parse().unwrap(),
        pid: Some(witness.service.pid()),
        others: Vec::new(),
    }
}

fn register_statements(witness: &Witness, statements: &[Statement]) {
    let (target, size) = (build_target(witness), witness.wait_for_tree_head(0).size());
    let request = |batch: &[Statement]| {
        let body = Vec::from_iter(batch.iter().map(Statement::bytes)).concat();
        target.post("/entries/batch", wire::CBOR_SEQUENCE, &body)
    };
    target.run(
        statements
            .chunks(select_size(1000, 25))
            .map(request)
            .collect(),
        1,
    );
    assert_eq!(
        witness.wait_for_tree_head(0).size(),
        size + statements.len() as u64
    );
}

fn build_monitor_command(witness: &Witness, niceness: &str) -> Command {
    let mut command = Command::new("nice");
    command.args([
        "-n",
        niceness,
        env!("CARGO_BIN_EXE_witness"),
        "monitor",
        &witness.url,
    ]);
    command.args(["--witness-key", &witness.key.to_string()]);
    command.env(
        "WITNESS_STATE",
        witness.data_directory.with_file_name("monitor-state"),
    );
    command.stdout(Stdio::null());
    command
}

fn time_replay(name: &str, witness: &Witness) {
    let cpu = || {
        [
            measure::read_children_cpu_micros(),
            measure::read_cpu_micros(witness.service.pid()),
        ]
    };
    let (v, entries) = (
        measure::measure_v_micros(),
        witness.wait_for_tree_head(0).size() as f64,
    );
    let (before, start, mut peak_mb) = (cpu(), Instant::now(), 0.0);
    let mut child = build_monitor_command(witness, "0").spawn().unwrap();
    while let Some(mb) = measure::read_memory_mb(child.id(), "VmHWM") {
        peak_mb = mb;
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(child.wait().unwrap().success());
    let (seconds, after, v) = (
        start.elapsed().as_secs_f64(),
        cpu(),
        v.min(measure::measure_v_micros()),
    );
    let [monitor_cpu, server_cpu] = [0, 1].map(|index| (after[index] - before[index]) / entries);
    println!(
        "{name}: {seconds:.2} s on {:.2} cores, {monitor_cpu:.1} µs an entry ({:.2} V; V {v:.1} µs), {peak_mb:.0} MB; the server {server_cpu:.1} µs",
        monitor_cpu * entries / seconds / 1e6,
        monitor_cpu / v
    );
}

/// Measures posting `statements`. If `niceness` is set, a monitor repeatedly replays the log for
/// the duration of the load.
fn post_each(name: &str, witness: &Witness, statements: &[Statement], niceness: Option<&str>) {
    let (target, v, is_finished) = (
        build_target(witness),
        measure::measure_v_micros(),
        AtomicBool::new(false),
    );
    let requests = statements
        .iter()
        .map(|statement| target.post("/entries", wire::COSE, statement.bytes()));
    let requests = requests.collect();
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(niceness) = niceness.filter(|_| !is_finished.load(Relaxed)) {
                let mut child = build_monitor_command(witness, niceness).spawn().unwrap();
                while child.try_wait().unwrap().is_none() && !is_finished.load(Relaxed) {
                    std::thread::sleep(Duration::from_millis(20));
                }
                child.kill().unwrap();
                assert!(child.wait().unwrap().code().is_none_or(|code| code == 0));
            }
        });
        let outcome = target.run(requests, select_size(256, 4));
        is_finished.store(true, Relaxed);
        outcome
    });
    println!(
        "POST /entries {name}: {:.0} a second, {:.2} V, p50 {:.1} ms, p99 {:.1} ms",
        outcome.per_second,
        outcome.cpu_micros / v.min(measure::measure_v_micros()),
        outcome.median_ms,
        outcome.p99_ms
    );
}

/// Restarts `witness` with a new cosigner in `dir`.
fn restart_with_cosigner(witness: Witness, dir: &Path) -> (Witness, Witness) {
    fs::create_dir(dir).unwrap();
    fs::write(
        dir.join("logs"),
        format!("log {}\nquorum none", witness.read_vkey("witness")),
    )
    .unwrap();
    let cosigner = Witness::start(dir, &["--cosign-logs", "logs"]);
    let witness_directory = witness.data_directory.parent().unwrap().to_owned();
    let trust = format!(
        "witness other {} {}\nquorum other",
        cosigner.read_vkey("cosigner"),
        cosigner.url
    );
    fs::write(witness_directory.join("trust"), trust).unwrap();
    witness.stop();
    let witness = Witness::start(&witness_directory, &["--cosigners", "trust"]);
    witness.wait_for_tree_head(0);
    (witness, cosigner)
}
