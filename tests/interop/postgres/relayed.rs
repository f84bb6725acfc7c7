//! Network failures between a replica and the database.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use cedulon_core::scitt::ReceiptVerifier;

use super::start_replica;
use crate::support::{derive_test_key, postgres::Cluster, witness::sign_test_envelope};

#[derive(Clone, Copy, PartialEq)]
enum NetworkFailure {
    /// The connection closes after a commit succeeds, before its confirmation is delivered.
    LoseConfirmation,
    /// The end of a batch's write never arrives.
    StallWrite,
    /// No request is forwarded while `armed` is set.
    Hang,
}

fn contains_bytes(bytes: &[u8], text: &[u8]) -> bool {
    bytes.windows(text.len()).any(|window| window == text)
}

/// Starts a TCP proxy to `cluster` that injects `failure` once after `armed` is set, and returns
/// the database URL through it.
fn start_proxy(cluster: &Cluster, failure: NetworkFailure, armed: Arc<AtomicBool>) -> String {
    let server = cluster.url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = cluster
        .url
        .replace(&server, &listener.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(mut database) = TcpStream::connect(&server) else {
                return;
            };
            let (mut requests, mut upstream, armed) = (
                client.try_clone().unwrap(),
                database.try_clone().unwrap(),
                armed.clone(),
            );
            let request_armed = armed.clone();
            thread::spawn(move || {
                let mut buffer = [0; 8192];
                while let Ok(length @ 1..) = requests.read(&mut buffer) {
                    while failure == NetworkFailure::Hang && request_armed.load(Relaxed) {
                        thread::sleep(std::time::Duration::from_millis(20));
                    }
                    let stall = failure == NetworkFailure::StallWrite
                        && contains_bytes(&buffer[..length], b"WITH swapped")
                        && request_armed.swap(false, Relaxed);
                    let _ =
                        upstream.write_all(&buffer[..if stall { length - 100 } else { length }]);
                }
            });
            thread::spawn(move || {
                let mut buffer = [0; 8192];
                while let Ok(length @ 1..) = database.read(&mut buffer) {
                    let confirms_commit = failure == NetworkFailure::LoseConfirmation
                        && contains_bytes(&buffer[..length], b"COMMIT\0");
                    if confirms_commit && armed.swap(false, Relaxed)
                        || client.write_all(&buffer[..length]).is_err()
                    {
                        break;
                    }
                }
                client.shutdown(Shutdown::Both)
            });
        }
    });
    url
}

#[test]
fn a_commit_with_a_lost_confirmation_still_returns_its_receipt() {
    let (cluster, dir, armed) = (
        Cluster::start(),
        tempfile::tempdir().unwrap(),
        Arc::new(AtomicBool::new(false)),
    );
    let service = start_replica(
        dir.path(),
        &start_proxy(&cluster, NetworkFailure::LoseConfirmation, armed.clone()),
    );
    armed.store(true, Relaxed);
    let statement = sign_test_envelope(&derive_test_key(1), 0);
    let inclusion = ReceiptVerifier::new(service.key)
        .verify_inclusion(service.post(statement.bytes()).body(), &statement.id())
        .unwrap();
    assert!(!armed.load(Relaxed));
    assert_eq!((inclusion.index, inclusion.tree.tree_size), (1, 2));
}

#[test]
fn a_replica_that_stalls_in_mid_request_does_not_block_the_others() {
    let (cluster, dir, armed) = (
        Cluster::start(),
        tempfile::tempdir().unwrap(),
        Arc::new(AtomicBool::new(false)),
    );
    let stalling = start_replica(
        dir.path(),
        &start_proxy(&cluster, NetworkFailure::StallWrite, armed.clone()),
    );
    let other = start_replica(dir.path(), &cluster.url);
    armed.store(true, Relaxed);
    let stalled = thread::spawn(move || {
        stalling
            .post(sign_test_envelope(&derive_test_key(1), 0).bytes())
            .status()
    });
    while armed.load(Relaxed) {
        thread::sleep(std::time::Duration::from_millis(20));
    }
    thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(
        other
            .post(sign_test_envelope(&derive_test_key(1), 1).bytes())
            .status(),
        201
    );
    assert_eq!(stalled.join().unwrap(), 201);
    other.service.wait_for_log("had stalled");
}

#[test]
fn requests_get_503_until_a_hung_database_recovers() {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    let armed = Arc::new(AtomicBool::new(false));
    let service = start_replica(
        dir.path(),
        &start_proxy(&cluster, NetworkFailure::Hang, armed.clone()),
    );
    let statement = sign_test_envelope(&derive_test_key(1), 0);
    armed.store(true, Relaxed);
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(service.get("/checkpoint").status(), 503));
        assert_eq!(service.post(statement.bytes()).status(), 503);
    });
    armed.store(false, Relaxed);
    let inclusion = service.client().register(&statement).unwrap().inclusion;
    assert_eq!((inclusion.index, inclusion.tree.tree_size), (1, 2));
}
