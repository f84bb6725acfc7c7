use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Mutex, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use cedulon_core::{
    format::{Hash, PublicKey, Signer},
    scitt::{EpochClaim, Inclusion, ReceiptVerifier, Statement},
};

use super::start_replica;
use crate::support::{
    derive_test_key, postgres::Cluster, run_witness, witness::sign_test_envelope,
};

struct ChaosFixture {
    urls: RwLock<Vec<String>>,
    witness_key: PublicKey,
    is_finished: AtomicBool,
    acknowledged: Mutex<Vec<(Statement, Inclusion)>>,
}

impl ChaosFixture {
    /// Sends `statement` to random replicas until one accepts or rejects it. Returns whether it got
    /// a receipt, or `None` if the test has finished.
    fn register(&self, statement: &Statement, rng: &mut fastrand::Rng) -> Option<bool> {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_millis(700)));
        let agent: ureq::Agent = config.build().into();
        while !self.is_finished.load(Relaxed) {
            let url = format!("{}/entries", self.urls.read().unwrap()[rng.usize(..3)]);
            let response = agent
                .post(url)
                .content_type("application/cose")
                .send(statement.bytes());
            match response.and_then(|mut response| {
                Ok((
                    response.status().as_u16(),
                    response.body_mut().read_to_vec()?,
                ))
            }) {
                Ok((201, receipt)) => {
                    let inclusion = ReceiptVerifier::new(self.witness_key)
                        .verify_inclusion(&receipt, &statement.id())
                        .unwrap();
                    self.acknowledged
                        .lock()
                        .unwrap()
                        .push((statement.clone(), inclusion));
                    return Some(true);
                }
                Ok((409, _)) => return Some(false),
                // A replica that resumes after SIGSTOP finds that its requests have timed out.
                Ok((status, _)) => assert!(matches!(status, 408 | 503), "{status}"),
                Err(_) => thread::sleep(Duration::from_millis(5)),
            }
        }
        None
    }

    /// Races three conflicting checkpoints for each epoch; the next epoch extends the accepted one.
    fn race_forks(&self, issuer: u8) {
        let mut prev = None;
        for epoch in 0u64.. {
            let candidates = [0u8, 1, 2].map(|candidate| EpochClaim {
                hash: Hash::of_parts(&[&[issuer, candidate], &epoch.to_be_bytes()]),
                epoch,
                start_ms: epoch,
                end_ms: epoch + 1,
                prev,
            });
            let results = thread::scope(|scope| {
                let race = |claim: EpochClaim| {
                    scope.spawn(move || {
                        self.register(
                            &claim.sign(&derive_test_key(issuer)).unwrap(),
                            &mut fastrand::Rng::with_seed(claim.hash.0[0].into()),
                        )
                    })
                };
                candidates.map(race).map(|handle| handle.join().unwrap())
            });
            if results.contains(&None) {
                return;
            }
            let winners: Vec<_> = candidates
                .iter()
                .zip(results)
                .filter(|(_, won)| *won == Some(true))
                .collect();
            assert_eq!(winners.len(), 1, "epoch {epoch}");
            prev = Some(winners[0].0.hash);
        }
    }

    fn wait_for_progress(&self) {
        let (target_count, start) = (
            self.acknowledged.lock().unwrap().len() + 30,
            std::time::Instant::now(),
        );
        while self.acknowledged.lock().unwrap().len() < target_count {
            assert!(
                start.elapsed().as_secs() < 60 || self.is_finished.swap(true, Relaxed),
                "timed out after 60 s waiting for 30 more receipts"
            );
            thread::sleep(Duration::from_millis(5));
        }
    }
}

#[test]
fn three_replicas_keep_one_log_through_kills_pauses_and_database_crashes() {
    let (cluster, temporary) = (Cluster::start(), tempfile::tempdir().unwrap());
    let dir = temporary.path();
    let mut replicas = [(); 3].map(|()| start_replica(dir, &cluster.url));
    let urls = RwLock::new(replicas.iter().map(|replica| replica.url.clone()).collect());
    let fixture = &ChaosFixture {
        urls,
        witness_key: replicas[0].key,
        is_finished: AtomicBool::new(false),
        acknowledged: Mutex::default(),
    };
    thread::scope(|scope| {
        for issuer in [1, 2] {
            scope.spawn(move || fixture.race_forks(issuer));
        }
        // These threads send the same statements, so duplicates race too.
        for seed in 0..3 {
            let mut rng = fastrand::Rng::with_seed(seed);
            scope.spawn(move || {
                (0..)
                    .map_while(|number| {
                        fixture.register(&sign_test_envelope(&derive_test_key(3), number), &mut rng)
                    })
                    .count()
            });
        }
        for round in 0..6 {
            fixture.wait_for_progress();
            replicas[round % 3] = start_replica(dir, &cluster.url);
            fixture.urls.write().unwrap()[round % 3] = replicas[round % 3].url.clone();
            fixture.wait_for_progress();
            replicas[(round + 1) % 3].service.send_signal("STOP");
            fixture.wait_for_progress();
            replicas[(round + 1) % 3].service.send_signal("CONT");
            if round % 3 == 1 {
                cluster.crash();
                cluster.start_server("");
            }
        }
        fixture.wait_for_progress();
        fixture.is_finished.store(true, Relaxed);
    });

    drop(replicas);
    let service = start_replica(dir, &cluster.url);
    let client = service.client();
    let final_tree = client
        .register(&sign_test_envelope(&derive_test_key(4), 0))
        .unwrap()
        .inclusion
        .tree;
    let acknowledged = fixture.acknowledged.lock().unwrap();
    let mut indexes = BTreeMap::new();
    for (statement, inclusion) in acknowledged.iter() {
        let index = indexes.entry(statement.id()).or_insert_with(|| {
            client
                .fetch_statement(&statement.id())
                .unwrap()
                .1
                .inclusion
                .index
        });
        assert_eq!(*index, inclusion.index);
    }
    for (size, root) in acknowledged
        .iter()
        .map(|(_, inclusion)| (inclusion.tree.tree_size, inclusion.tree.root))
        .collect::<BTreeSet<_>>()
    {
        assert_eq!(
            client
                .verify_consistency(size, root, final_tree.tree_size)
                .unwrap()
                .root,
            final_tree.root
        );
    }
    for issuer in [1, 2].map(|number| derive_test_key(number).public_key()) {
        let history = client.fetch_history(&issuer, 0).unwrap();
        let accepted_claims = acknowledged
            .iter()
            .filter(|(statement, _)| *statement.issuer() == issuer)
            .filter_map(|(statement, _)| statement.epoch_claim());
        assert!(
            accepted_claims
                .inspect(|claim| assert_eq!(
                    history.find_epoch(claim.epoch).unwrap().claim,
                    **claim
                ))
                .count()
                > 0
                && !history.evidence.is_empty()
        );
    }
    let pinned = service.key.to_string();
    run_witness(dir, ["monitor", &service.url, "--witness-key", &pinned]).assert_exit_status(0);
    run_witness(dir, ["fsck", "--database", &cluster.url]).assert_exit_status(0);
}
