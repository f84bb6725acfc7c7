//! The true time, and a real log behind a TCP relay that simulates outages.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
};

use cedulon_client::Client;
use cedulon_core::clock::Clock;
use cedulon_log::{Log, Options};
use cedulon_storage::state::StateDirectory;
use tempfile::TempDir;
use witness_api::RunningServer;

use super::HOUR;

const START_MS: u64 = 472_222 * HOUR;

/// A witness that successive scenarios share, each under its own issuer keys.
pub(super) struct SimulatedWitness {
    time_ms: Arc<AtomicU64>,
    is_reachable: Arc<AtomicBool>,
    relay_address: SocketAddr,
    _server: RunningServer,
    log: Arc<Log>,
    directory: TempDir,
}

impl SimulatedWitness {
    pub(super) fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let time_ms = Arc::new(AtomicU64::new(START_MS));
        let options = Options {
            state: Some(StateDirectory::new(directory.path().join("state"))),
            clock: create_clock(&time_ms),
            ..Options::default()
        };
        let log = Arc::new(Log::open(&directory.path().join("data"), options).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let is_reachable = Arc::new(AtomicBool::new(true));
        Self {
            relay_address: start_relay(listener.local_addr().unwrap(), is_reachable.clone()),
            _server: witness_api::witness::serve(log.clone(), listener).unwrap(),
            time_ms,
            is_reachable,
            log,
            directory,
        }
    }

    pub(super) fn create_client(&self) -> Client {
        let client = Client::new(&format!("http://{}", self.relay_address), self.log.key());
        let state = StateDirectory::new(self.directory.path().join("client-state"));
        client.unwrap().with_state(state)
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.is_reachable.load(SeqCst)
    }

    pub(super) fn set_reachable(&self, is_reachable: bool) {
        self.is_reachable.store(is_reachable, SeqCst);
    }

    pub(super) fn true_clock(&self) -> Clock {
        create_clock(&self.time_ms)
    }

    pub(super) fn now_ms(&self) -> u64 {
        self.time_ms.load(SeqCst)
    }

    pub(super) fn advance_time(&self, duration_ms: u64) {
        self.time_ms.fetch_add(duration_ms, SeqCst);
    }
}

fn create_clock(time_ms: &Arc<AtomicU64>) -> Clock {
    let time_ms = time_ms.clone();
    Arc::new(move || time_ms.load(SeqCst))
}

fn start_relay(server_address: SocketAddr, is_reachable: Arc<AtomicBool>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let relay_address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(server_address) else {
                continue;
            };
            let (client, server) = (Arc::new(client), Arc::new(server));
            for (source, destination) in [(client.clone(), server.clone()), (server, client)] {
                let is_reachable = is_reachable.clone();
                thread::spawn(move || forward_bytes(&source, &destination, &is_reachable));
            }
        }
    });
    relay_address
}

/// Closes both connections at the first bytes that arrive during an outage.
fn forward_bytes(mut source: &TcpStream, mut destination: &TcpStream, is_reachable: &AtomicBool) {
    let mut buffer = [0; 1 << 14];
    let _ = destination.set_nodelay(true);
    while let Ok(length @ 1..) = source.read(&mut buffer) {
        if !is_reachable.load(SeqCst) || destination.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    for stream in [source, destination] {
        let _ = stream.shutdown(Shutdown::Both);
    }
}
