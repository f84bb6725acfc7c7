//! A real standby takes over from a primary that has crashed.

use std::{
    collections::BTreeSet,
    fs,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use cedulon_core::{
    format::Signer,
    scitt::{ReceiptVerifier, Statement},
};
use postgres::{Client, NoTls};

use super::{expect_start_failure, start_replica};
use crate::support::{
    derive_test_key,
    postgres::{Cluster, execute_sql},
    run_witness,
    tlog::{copy_witness_data, poll_until_some},
    witness::{sign_anchor_chain, sign_test_envelope},
};

fn count_rows(url: &str, query: &str) -> usize {
    let mut client = Client::connect(url, NoTls).unwrap();
    client.query(query, &[]).unwrap().len()
}

#[test]
fn a_failover_under_load_to_a_synchronous_standby_keeps_every_entry_in_one_tree() {
    let (primary, temporary) = (Cluster::start(), tempfile::tempdir().unwrap());
    let (standby, dir) = (primary.start_standby(), temporary.path());
    primary.set_parameter("synchronous_standby_names", "*");
    let url = primary.multi_host_url(&standby);
    let replicas = [(); 2].map(|()| start_replica(dir, &url));

    let (acknowledged, is_finished) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    // Each statement is retried until it gets a receipt, so a lost epoch appears as a gap.
    let register = |statement: Statement, attempt: usize| {
        let response = (attempt..).map(|index| replicas[index % 2].post(statement.bytes()));
        let response = response
            .take(500)
            .find(|response| response.status() != 503)
            .unwrap();
        assert_eq!(response.status(), 201);
        let mut verifier = ReceiptVerifier::new(replicas[0].key);
        let inclusion = verifier
            .verify_inclusion(response.body(), &statement.id())
            .unwrap();
        acknowledged.lock().unwrap().push((statement, inclusion));
    };
    let wait_for_progress = || {
        let target_count = acknowledged.lock().unwrap().len() + 40;
        poll_until_some(|| (acknowledged.lock().unwrap().len() >= target_count).then_some(()));
    };
    thread::scope(|scope| {
        for issuer in 1..5 {
            let (register, is_finished) = (&register, &is_finished);
            scope.spawn(move || {
                let chain = sign_anchor_chain(&derive_test_key(issuer), 1, &[0; 1000]).into_iter();
                for (epoch, anchor) in chain.take_while(|_| !is_finished.load(Relaxed)).enumerate()
                {
                    register(anchor, epoch);
                }
            });
        }
        wait_for_progress();
        primary.crash();
        standby.promote();
        wait_for_progress();
        is_finished.store(true, Relaxed);
    });

    let client = replicas[0].client();
    let final_tree = client
        .register(&sign_test_envelope(&derive_test_key(9), 0))
        .unwrap()
        .inclusion
        .tree;
    let acknowledged = acknowledged.into_inner().unwrap();
    assert_eq!(final_tree.tree_size, acknowledged.len() as u64 + 2);
    let mut trees = BTreeSet::new();
    for (statement, inclusion) in acknowledged {
        let (_, current) = client.fetch_statement(&statement.id()).unwrap();
        assert_eq!(current.inclusion.index, inclusion.index);
        trees.insert((inclusion.tree.tree_size, inclusion.tree.root));
    }
    for (size, root) in trees {
        assert_eq!(
            client
                .verify_consistency(size, root, final_tree.tree_size)
                .unwrap()
                .root,
            final_tree.root
        );
    }
    run_witness(dir, ["fsck", "--database", &url]).assert_exit_status(0);
}

#[test]
fn after_a_failover_that_lost_entries_no_replica_signs_even_after_a_restart() {
    let (primary, temporary) = (Cluster::start(), tempfile::tempdir().unwrap());
    let (standby, dir) = (primary.start_standby(), temporary.path());
    let url = primary.multi_host_url(&standby);
    let busy = start_replica(dir, &url);
    let [second_machine, third_machine] = ["second", "third"].map(|name| dir.join(name));
    copy_witness_data(dir, &second_machine);
    copy_witness_data(dir, &third_machine);
    let idle = start_replica(&second_machine, &url);
    let has_table = "SELECT FROM pg_class WHERE relname = 'witness_head'";
    poll_until_some(|| (count_rows(&standby.url, has_table) == 1).then_some(()));
    poll_until_some(|| {
        (count_rows(&standby.url, "SELECT FROM witness_entries") == 1).then_some(())
    });

    standby.crash();
    assert_eq!(
        busy.post(sign_test_envelope(&derive_test_key(1), 0).bytes())
            .status(),
        201
    );
    primary.crash();
    standby.start_server("");
    standby.promote();

    // The idle replica never received the lost entry, and detects the loss through the database.
    let history = format!(
        "/issuers/{}/history?nonce=00",
        derive_test_key(1).public_key()
    );
    for service in [&busy, &idle] {
        poll_until_some(|| {
            assert_eq!(service.get(&history).status(), 503);
            service
                .service
                .log()
                .contains("signing has stopped")
                .then_some(())
        });
        assert_eq!(
            service
                .post(sign_test_envelope(&derive_test_key(1), 1).bytes())
                .status(),
            503
        );
    }
    drop((busy, idle));
    for machine in [dir, &second_machine, &third_machine] {
        expect_start_failure(machine, &url)
            .assert_output_contains("it shows 2 entries, and the log has 1");
    }
    run_witness(dir, ["migrate", "--database", &url, "--to", "folder"])
        .assert_exit_status(2)
        .assert_output_contains("would fork");
    assert!(!fs::exists(dir.join("witness-data/journal")).unwrap());

    // Replicas start again on the database that contains the entry.
    standby.crash();
    primary.start_server("");
    assert_eq!(
        start_replica(dir, &url)
            .post(sign_test_envelope(&derive_test_key(1), 1).bytes())
            .status(),
        201
    );
}

#[test]
fn a_cancelled_wait_for_a_synchronous_standby_gives_no_receipt() {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    // The cancellation must be detected even if the server suppresses warnings.
    cluster.set_parameter("client_min_messages", "error");
    let service = start_replica(dir.path(), &cluster.url);
    cluster.set_parameter("synchronous_standby_names", "absent");
    let statement = sign_test_envelope(&derive_test_key(1), 0);
    let (receipt, cancel) = (
        format!("/entries/{}", statement.id()),
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
    );
    thread::scope(|scope| {
        let requests = scope.spawn(|| {
            [service.post(statement.bytes()), service.get(&receipt)]
                .map(|response| response.status())
        });
        poll_until_some(|| {
            execute_sql(&cluster.url, cancel);
            requests.is_finished().then_some(())
        });
        assert_eq!(requests.join().unwrap(), [503, 503]);
    });
    // The primary has the entry but no standby does, so a receipt would have been unsafe.
    assert_eq!(count_rows(&cluster.url, "SELECT FROM witness_entries"), 2);
    cluster.set_parameter("synchronous_standby_names", "");
    assert_eq!(
        service
            .client()
            .register(&statement)
            .unwrap()
            .inclusion
            .index,
        1
    );
}
