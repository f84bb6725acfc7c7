//! A witness under load, and its measurements.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use cedulon_core::scitt::{Statement, wire};

use crate::{
    load::{Outcome, Target},
    measure::{self, select_size},
    support::witness::Witness,
    workload::Workload,
};

pub(crate) fn get_connection_count() -> usize {
    select_size(256, 4)
}

pub(crate) fn get_batch_size() -> usize {
    select_size(1000, 50)
}

pub(crate) fn get_round_size() -> u64 {
    select_size(100_000, 100)
}

/// Returns the number of issuers in the workload of a public witness, in round-robin order.
pub(crate) fn get_issuer_count() -> u64 {
    select_size(5000, 50)
}

/// Returns the number of epochs of each issuer in the workload of a public witness.
pub(crate) fn get_epoch_count() -> u64 {
    select_size(30, 3)
}

pub(crate) struct Bench {
    pub witness: Witness,
    /// Additional replicas, which share the connections with `witness`.
    pub replicas: Vec<Witness>,
    pub workload: Workload,
    /// The total size of all statements in the log.
    pub statement_bytes: u64,
}

/// Runs `work`, whose requests contain `items` items each, between two measurements of V, and
/// prints a row.
pub(crate) fn measure_and_print(
    name: &str,
    items: usize,
    work: impl FnOnce() -> Outcome,
) -> Outcome {
    let before = measure::measure_v_micros();
    let outcome = work();
    let v = before.min(measure::measure_v_micros());
    let Outcome {
        median_ms, p99_ms, ..
    } = outcome;
    let (rate, cpu) = (
        outcome.per_second * items as f64,
        outcome.cpu_micros / items as f64,
    );
    println!(
        "{name:<52}{rate:>10.0}{cpu:>9.1}{v:>8.1}{:>7.2}{median_ms:>9.2}{p99_ms:>9.2}",
        cpu / v
    );
    outcome
}

impl Bench {
    /// Starts a witness in `dir`, creating the directory if it is missing.
    pub(crate) fn start(dir: &Path, flags: &[&str]) -> Self {
        fs::create_dir_all(dir).unwrap();
        Self {
            witness: Witness::start(dir, flags),
            replicas: Vec::new(),
            workload: Workload::default(),
            statement_bytes: 0,
        }
    }

    pub(crate) fn target(&self) -> Target {
        let target = |witness: &Witness, others| Target {
            url: witness.url.parse().unwrap(),
            pid: Some(witness.service.pid()),
            others,
        };
        let others = self
            .replicas
            .iter()
            .map(|replica| target(replica, Vec::new()));
        target(&self.witness, others.collect())
    }

    pub(crate) fn fetch_tree_size(&self) -> u64 {
        self.witness.wait_for_tree_head(0).size()
    }

    /// Measures the workload of a public witness, and returns the posted statements.
    pub(crate) fn post_checkpoints(&mut self) -> Vec<Statement> {
        let statements = self
            .workload
            .generate_round_robin_checkpoints(get_issuer_count(), get_epoch_count());
        self.post_each(
            "checkpoints of 5,000 issuers in turn",
            &statements,
            get_connection_count(),
        );
        self.report_footprint();
        statements
    }

    /// Measures posting `statements`, one per request.
    pub(crate) fn post_each(
        &mut self,
        name: &str,
        statements: &[Statement],
        connections: usize,
    ) -> Outcome {
        let target = self.target();
        let requests = statements
            .iter()
            .map(|statement| target.post("/entries", wire::COSE, statement.bytes()));
        let requests = requests.collect();
        self.expect_logged(statements, || {
            measure_and_print(name, 1, || target.run(requests, connections))
        })
    }

    pub(crate) fn post_batches(&mut self, statements: &[Statement], connections: usize) -> Outcome {
        let target = self.target();
        let request = |batch: &[Statement]| {
            let body = Vec::from_iter(batch.iter().map(Statement::bytes)).concat();
            target.post("/entries/batch", wire::CBOR_SEQUENCE, &body)
        };
        let requests = statements.chunks(get_batch_size()).map(request).collect();
        self.expect_logged(statements, || target.run(requests, connections))
    }

    /// Measures fetching the receipts of `count` random entries. The same `seed` selects the same
    /// entries.
    pub(crate) fn get_random(&self, name: &str, count: u64, seed: u64) -> Outcome {
        let (target, mut rng) = (self.target(), fastrand::Rng::with_seed(seed));
        let mut request = || {
            target.get(&format!(
                "/entries/{}",
                rng.choice(&self.workload.ids).unwrap()
            ))
        };
        let requests = (0..count).map(|_| request()).collect();
        measure_and_print(name, 1, || target.run(requests, get_connection_count()))
    }

    pub(crate) fn report_footprint(&self) {
        let memory = measure::read_memory_mb(self.witness.service.pid(), "RssAnon").unwrap();
        let overhead = (measure_disk_usage(&self.witness.data_directory) - self.statement_bytes)
            / self.fetch_tree_size();
        println!(
            "  anonymous memory: {memory:.0} MB; disk beyond the statement: {overhead} bytes an entry"
        );
    }

    fn expect_logged(
        &mut self,
        statements: &[Statement],
        post: impl FnOnce() -> Outcome,
    ) -> Outcome {
        let (before, outcome) = (self.fetch_tree_size(), post());
        assert_eq!(self.fetch_tree_size() - before, statements.len() as u64);
        self.statement_bytes += statements
            .iter()
            .map(|statement| statement.bytes().len() as u64)
            .sum::<u64>();
        outcome
    }
}

fn measure_disk_usage(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| measure_disk_usage(&entry.path()))
            .sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.blocks() * 512),
    }
}
