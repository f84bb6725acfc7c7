//! Compares the data directory with one and three replicas, with PostgreSQL on the same machine.

use std::path::Path;

use cedulon_core::scitt::Statement;

use crate::{
    bench::{Bench, get_connection_count, get_epoch_count, get_issuer_count, get_round_size},
    measure,
    support::{
        postgres::{Cluster, create_schema},
        witness::Witness,
    },
    workload::Workload,
};

pub(crate) fn compare_backends(dir: &Path) {
    let mut workload = Workload::default();
    let checkpoints =
        workload.generate_round_robin_checkpoints(get_issuer_count(), get_epoch_count());
    let anchors = workload.generate_anchors(get_round_size());
    let cluster = Cluster::start();
    // Measures the rates of checkpoints, anchors and reads on a new log.
    let measure_rates = |name: &str, replicas: usize| {
        let (dir, url) = (
            dir.join(name),
            create_schema(&cluster.url, &format!("of_{replicas}")),
        );
        let flags = if replicas == 0 {
            &[][..]
        } else {
            &["--database", &url]
        };
        let mut bench = Bench::start(&dir, flags);
        bench.replicas = (1..replicas).map(|_| Witness::start(&dir, flags)).collect();
        bench.workload.ids.clone_from(&workload.ids);
        let with_database = |count: usize, work: &mut dyn FnMut() -> f64| {
            let (before, rate) = (measure::read_process_tree_cpu_micros(cluster.pid()), work());
            if replicas > 0 {
                let cpu =
                    (measure::read_process_tree_cpu_micros(cluster.pid()) - before) / count as f64;
                println!("{:<62}{cpu:>9.1}", "  and the database");
            }
            rate
        };
        let mut post = |label: &str, statements: &[Statement]| {
            let name = format!("{name}: {label}");
            with_database(statements.len(), &mut || {
                bench
                    .post_each(&name, statements, get_connection_count())
                    .per_second
            })
        };
        let checkpoint_rate = post("checkpoints of 5,000 issuers", &checkpoints);
        if replicas == 1 {
            report_size(&url);
        }
        let anchor_rate = post("receipt anchors of 8 issuers", &anchors);
        let name = format!("{name}: GET /entries/{{id}}");
        let read_rate = with_database(get_round_size() as usize, &mut || {
            bench.get_random(&name, get_round_size(), 1).per_second
        });
        [checkpoint_rate, anchor_rate, read_rate]
    };
    let (directory, one, three) = (
        measure_rates("the directory", 0),
        measure_rates("one replica", 1),
        measure_rates("three replicas", 3),
    );
    for (name, measured, baseline) in [
        ("one replica against the directory", one, directory),
        ("three against one", three, one),
    ] {
        let [checkpoints, anchors, reads] =
            [0, 1, 2].map(|index| 100.0 * measured[index] / baseline[index]);
        println!("{name}: checkpoints {checkpoints:.0}%, anchors {anchors:.0}%, GET {reads:.0}%");
    }
}

fn report_size(url: &str) {
    let size_per_entry =
        |size: &str| format!("({size}('witness_entries') + {size}('witness_marks')) / count(*)");
    let sizes = format!(
        "SELECT {}, {}, avg(length(statement))::bigint FROM witness_entries",
        size_per_entry("pg_total_relation_size"),
        size_per_entry("pg_indexes_size")
    );
    let mut client = postgres::Client::connect(url, postgres::NoTls).unwrap();
    let row = client.query_one(&sizes, &[]).unwrap();
    let [total, indexes, statement]: [i64; 3] = [0, 1, 2].map(|column| row.get(column));
    println!(
        "  bytes per checkpoint: {total}, of which the statement {statement} and the indexes {indexes}"
    );
}
