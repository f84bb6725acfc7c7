//! The witness under load: the release binary with its defaults, on a fresh data directory.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod bench;
mod commands;
mod large;
mod load;
#[path = "../measure/mod.rs"]
mod measure;
mod replicas;
#[path = "../../tests/support/mod.rs"]
mod support;
mod workload;

use std::{fs, io::Write, path::Path, time::Instant};

use bench::{Bench, get_batch_size, get_connection_count, get_round_size, measure_and_print};
use cedulon_core::scitt::{Statement, wire};
use clap::Parser;
use load::Target;
use measure::select_size;

#[derive(Parser)]
struct Args {
    /// What to measure
    #[arg(default_values = ["checkpoints", "issuers", "anchors", "commands"])]
    parts: Vec<Part>,
    /// The size of the large log
    #[arg(long, default_value_t = select_size(30_000_000, 1000))]
    entries: u64,
    /// Also post the checkpoints and the anchors to this URL
    #[arg(long)]
    peer: Option<ureq::http::Uri>,
    /// The peer's process, for its CPU time
    #[arg(long)]
    peer_pid: Option<u32>,
    /// Connection counts to use for the peer, one run each
    #[arg(long, default_values_t = [get_connection_count()])]
    peer_connections: Vec<usize>,
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// Checkpoints of 5,000 issuers in turn, and the monitor and fsck on their log
    Checkpoints,
    /// Checkpoints of 100,000 issuers: new, in turn, and skewed
    Issuers,
    /// Receipt anchors of 8 issuers, and their receipts
    Anchors,
    /// Each other endpoint and command
    Commands,
    /// Replicas on a dedicated PostgreSQL cluster, compared with the data directory
    Postgres,
    /// A log of --entries, half of them checkpoints. It needs 20 GB of disk
    Large,
}

fn main() {
    let args = Args::parse();
    println!(
        "{:<52}{:>10}{:>9}{:>8}{:>7}{:>9}{:>9}",
        "", "a second", "CPU µs", "V µs", "V", "p50 ms", "p99 ms"
    );
    for part in &args.parts {
        let temporary = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let dir = temporary.path();
        match part {
            Part::Checkpoints => bench_checkpoints(dir, &args),
            Part::Issuers => bench_many_issuers(dir),
            Part::Anchors => bench_anchors(dir, &args),
            Part::Commands => commands::time_all(dir),
            Part::Postgres => replicas::compare_backends(dir),
            Part::Large => large::run(dir, args.entries),
        }
    }
}

fn bench_checkpoints(dir: &Path, args: &Args) {
    let mut bench = Bench::start(dir, &[]);
    let statements = bench.post_checkpoints();
    post_to_peer(&statements, args);
    commands::time_replays(bench.witness, dir);
}

fn bench_many_issuers(dir: &Path) {
    let mut bench = Bench::start(dir, &[]);
    let statements = bench
        .workload
        .generate_round_robin_checkpoints(get_round_size(), 1);
    bench.post_each(
        "checkpoints, each from a new key",
        &statements,
        get_connection_count(),
    );
    let statements = bench
        .workload
        .generate_round_robin_checkpoints(get_round_size(), 2);
    bench.post_each(
        "checkpoints of 100,000 issuers in turn",
        &statements,
        get_connection_count(),
    );
    let statements = bench
        .workload
        .generate_skewed_checkpoints(get_round_size(), 2 * get_round_size());
    bench.post_each(
        "checkpoints of 100,000 issuers, skewed",
        &statements,
        get_connection_count(),
    );
    bench.report_footprint();
}

fn bench_anchors(dir: &Path, args: &Args) {
    let mut bench = Bench::start(dir, &[]);
    let statements = bench.workload.generate_anchors(get_round_size());
    bench.post_batches(&statements, select_size(4, 2));
    let statements = bench.workload.generate_anchors(2 * get_round_size());
    bench.post_each(
        "receipt anchors of 8 issuers",
        &statements,
        get_connection_count(),
    );
    post_to_peer(&statements, args);
    let statements = bench.workload.generate_anchors(2 * get_round_size());
    measure_and_print("the same in batches of 1,000", get_batch_size(), || {
        bench.post_batches(&statements, select_size(4, 2))
    });
    bench.get_random("GET /entries/{id}", 2 * get_round_size(), 1);
    let statements = bench
        .workload
        .generate_anchors_with_new_keys(get_round_size());
    bench.post_each(
        "receipt anchors, each from a new key",
        &statements,
        get_connection_count(),
    );
    let statements = bench.workload.generate_anchors(select_size(3000, 10));
    bench.post_each("receipt anchors from a single client", &statements, 1);
    println!(
        "  one append and sync on this disk: {:.3} ms at the median",
        measure_sync_ms(dir)
    );
}

fn post_to_peer(statements: &[Statement], args: &Args) {
    let Some(url) = args.peer.clone() else { return };
    let (pid, others) = (args.peer_pid, Vec::new());
    let peer = Target { url, pid, others };
    let shares = statements.chunks(statements.len() / args.peer_connections.len());
    for (connections, statements) in args.peer_connections.iter().zip(shares) {
        let requests = statements
            .iter()
            .map(|statement| peer.post("", wire::COSE, statement.bytes()));
        let requests = requests.collect();
        measure_and_print(&format!("  the peer, {connections} connections"), 1, || {
            peer.run(requests, *connections)
        });
    }
}

fn measure_sync_ms(dir: &Path) -> f64 {
    let mut file = fs::File::create(dir.join("sync")).unwrap();
    let timed = |_| {
        let start = Instant::now();
        file.write_all(&[0; 450])
            .and_then(|()| file.sync_data())
            .unwrap();
        start.elapsed().as_secs_f64() * 1e3
    };
    measure::percentile(
        &mut (0..select_size(1000, 5)).map(timed).collect::<Vec<_>>(),
        0.5,
    )
}
