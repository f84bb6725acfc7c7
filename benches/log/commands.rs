//! Times complete runs of the commands that use the log, and single requests to each endpoint.

use std::{fs, path::Path, time::Instant};

use cedulon_core::{
    format::{Hash, Signer},
    objects::Signed,
};
use rayon::prelude::*;

use crate::{
    bench::Bench,
    measure::{self, select_size},
    support::{books::build_spend_receipt, run_witness, witness::Witness, write_key},
    workload::{build_epoch_claim, derive_issuer_key},
};

pub(crate) fn time_all(dir: &Path) {
    let mut bench = Bench::start(&dir.join("endpoints"), &[]);
    // `time_endpoints` needs 6 epochs of issuer 0, and one full tile of 256 entries.
    let statements = bench
        .workload
        .generate_round_robin_checkpoints(select_size(100, 10), select_size(1000, 30));
    bench.post_batches(&statements, 1);
    time_endpoints(&bench, statements[statements.len() / 2].id());
    time_commands(dir);
}

/// Prints the median latency of sequential requests to each read endpoint.
pub(crate) fn time_endpoints(bench: &Bench, id: Hash) {
    let (size, issuer, subject) = (
        bench.fetch_tree_size(),
        derive_issuer_key(0).public_key(),
        build_epoch_claim(0, 5).hash,
    );
    let (tile_index, request_count) = select_size(("100", 100), ("000", 2));
    println!("a single GET at {size} entries, median ms:");
    for (name, path) in [
        ("receipt", format!("/entries/{id}")),
        ("statement", format!("/entries/{id}/statement")),
        ("search", format!("/entries?subject={subject}")),
        (
            "history of 512 epochs",
            format!("/issuers/{issuer}/history?nonce=00"),
        ),
        (
            "consistency",
            format!("/consistency?from={}&to={}", size / 3, size / 2),
        ),
        ("checkpoint", "/checkpoint".into()),
        ("tile", format!("/tile/0/{tile_index}")),
        ("statement bundle", format!("/tile/statements/{tile_index}")),
        ("front page", "/".into()),
        ("entry's page", format!("/view/entries/{id}")),
        ("issuer's page", format!("/view/issuers/{issuer}")),
    ] {
        let target = bench.target();
        println!(
            "  {name:<24}{:>8.2}",
            target
                .run(vec![target.get(&path); request_count], 1)
                .median_ms
        );
    }
}

fn time_commands(dir: &Path) {
    let (service, key) = (Witness::start(dir, &[]), write_key(dir, "issuer", 1));
    let time_command = |name: &str, args: Vec<String>| {
        let start = Instant::now();
        run_witness(dir, args).assert_exit_status(0);
        println!(
            "  {name:<24}{:>10.0} ms",
            start.elapsed().as_secs_f64() * 1e3
        );
    };
    let receipt = |number: u64| Signed::sign(build_spend_receipt(number, number), &key).unwrap();
    println!("commands:");
    let (medium_count, large_count) = select_size((10_000u64, 100_000u64), (10, 20));
    for (first, count) in [(0, 1), (1, medium_count), (1 + medium_count, large_count)] {
        let books: Vec<u8> = (first..first + count)
            .into_par_iter()
            .flat_map_iter(|number| receipt(number).bytes().to_vec())
            .collect();
        fs::write(dir.join(format!("{count}.cbor")), books).unwrap();
        time_command(
            &format!("anchor, {count}"),
            service.append_witness_flags(&[
                "anchor",
                &format!("{count}.cbor"),
                "--each-receipt",
                "--key",
                "issuer",
                "--out",
                "proofs",
            ]),
        );
    }
    for count in [1, large_count] {
        let file = format!("{count}.cbor");
        let args = [
            "anchor", &file, "--commit", "--key", "issuer", "--out", "salted",
        ];
        time_command(
            &format!("anchor --commit, {count}"),
            service.append_witness_flags(&args),
        );
    }
    for count in [1, medium_count] {
        time_command(
            &format!("fetch, {count}"),
            service.append_witness_flags(&[
                "fetch",
                &format!("{count}.cbor"),
                "--each-receipt",
                "--out",
                "fetched",
            ]),
        );
    }
    time_command(
        "history",
        service.append_witness_flags(&["history", "issuer.pub"]),
    );
    let proof = format!("proofs/{}.scitt", receipt(0).hash());
    for args in [
        &[
            "verify",
            &proof,
            "--witness-key",
            "witness-data/witness.pub",
            "--object",
            "1.cbor",
        ][..],
        &["inspect", &proof],
        &["keygen", "--out", "new.key"],
        &["backup", "--out", "backup"],
    ] {
        time_command(args[0], args.iter().map(|arg| arg.to_string()).collect());
    }
}

/// Prints the CPU time of the monitor and of `fsck` on the log of `service`, which runs in `dir`.
pub(crate) fn time_replays(service: Witness, dir: &Path) {
    let time_command = |args: &[&str]| {
        let (v, before, start) = (
            measure::measure_v_micros(),
            measure::read_children_cpu_micros(),
            Instant::now(),
        );
        let entries = run_witness(dir, args).assert_exit_status(0).parse_json()["treeSize"]
            .as_f64()
            .unwrap();
        let (seconds, cpu) = (
            start.elapsed().as_secs_f64(),
            measure::read_children_cpu_micros() - before,
        );
        let cost = cpu / entries / v.min(measure::measure_v_micros());
        println!(
            "  {} of {entries} entries: {seconds:.1} s, {cost:.2} V an entry",
            args[0]
        );
    };
    time_command(&[
        "monitor",
        &service.url,
        "--witness-key",
        &service.key.to_string(),
        "--json",
    ]);
    service.stop();
    time_command(&["fsck", "--json"]);
}
