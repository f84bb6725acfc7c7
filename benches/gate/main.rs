//! The gate under load: `cargo bench --bench gate [-- RECEIPTS [WITNESS]]`. `WITNESS` is the path
//! of another build of the binary, to compare a spend with.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[allow(dead_code, reason = "the log's benchmark uses the rest")]
#[path = "../log/load.rs"]
mod load;
#[path = "../measure/mod.rs"]
mod measure;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{collections::VecDeque, path::Path, process::Command, sync::Arc, time::Instant};

use cedulon_core::format::{PublicKey, SignError, Signer};
use cedulon_issuer::{Folder, GateClient, Order, ProofState, SimulatedRail, State};
use cedulon_storage::state::StateDirectory;
use cedulon_verifier::verify::verify;
use load::{Outcome, Target};
use measure::select_size;
use support::{
    ProcessOutput,
    gate::{ServedGate, build_order_json, edit_file, wait_until},
    witness::Witness,
};
use tempfile::TempDir;

const WITNESS: &str = env!("CARGO_BIN_EXE_witness");

/// A gate whose policy windows include every payment of the run.
struct Bench {
    gate: ServedGate,
    dir: TempDir,
    spends: usize,
    /// The tokens of the agents, used round-robin.
    tokens: Vec<String>,
}

fn get_agent_count() -> usize {
    select_size(1000, 3)
}

fn main() {
    let (caller_count, round_size) = select_size((64, 20_000), (4, 20));
    let agent_count = get_agent_count();
    let receipts = std::env::args()
        .find_map(|arg| arg.parse().ok())
        .unwrap_or_else(|| select_size(1_000_000, 50));
    let baseline_binary = std::env::args().skip(1).find(|arg| arg.contains('/'));
    let mut large = Bench::with_receipts(receipts);
    let v = measure::measure_v_micros();
    println!("V = {v:.1} µs");
    let print = |name: &str, outcome: Outcome| {
        let Outcome {
            per_second,
            cpu_micros,
            median_ms,
            p99_ms,
        } = outcome;
        println!(
            "{name:<34} {:.2} V, {per_second:.0}/s, median {median_ms:.2} ms, p99 {p99_ms:.2} ms",
            cpu_micros / v
        );
    };
    // Interleave the rounds, so that a change in machine speed affects both builds equally.
    for _ in 0..select_size(3, 1) {
        for (name, program) in [
            ("this", Some(WITNESS)),
            ("the other", baseline_binary.as_deref()),
        ] {
            if let Some(mut bench) = program.map(Bench::new) {
                bench.spend(select_size(1000, 4), caller_count);
                print(
                    &format!("{caller_count} callers, {name} build"),
                    bench.spend(round_size, caller_count),
                );
                print(
                    &format!("1 caller, {name} build"),
                    bench.spend(select_size(2000, 5), 1),
                );
            }
        }
        let mut team = Bench::new(WITNESS);
        team.add_agents();
        team.spend(2 * agent_count, caller_count);
        print(
            &format!("{caller_count} callers, {agent_count} agents"),
            team.spend(round_size, caller_count),
        );
        print(
            &format!("{caller_count} callers, after {receipts} receipts"),
            large.spend(round_size, caller_count),
        );
    }

    large.add_agents();
    large.spend(round_size, caller_count);
    let Bench {
        gate, dir, spends, ..
    } = large;
    let peak_memory_mb =
        |gate: &ServedGate| measure::read_memory_mb(gate.service.pid(), "VmHWM").unwrap();
    println!("peak memory under load: {:.0} MB", peak_memory_mb(&gate));
    drop(gate);
    let witness = Witness::start(dir.path(), &[]);
    let table = format!(
        "[[witness]]\nurl = '{}'\nkey = '{}'",
        witness.url, witness.key
    );
    edit_file(
        &dir.path().join("gate-data/gate.toml"),
        &[("# [[witness]]", &table)],
    );
    let gate = print_duration("restart after kill -9", || ServedGate::start(dir.path()));
    assert_eq!(gate.get_status()["receipts"], spends);
    let bytes = dir
        .path()
        .join("gate-data/books.journal")
        .metadata()
        .unwrap()
        .len();
    println!(
        "{spends} receipts: {} bytes each on disk, {:.0} MB of memory at the peak",
        bytes / spends as u64,
        peak_memory_mb(&gate)
    );
    time_console(&gate);
    time_command(dir.path(), "gate status");
    time_command(
        dir.path(),
        "gate spend 1 USD example-shop --idempotency-key last",
    );
    time_command(dir.path(), "gate close");
    print_duration("anchoring that epoch", || {
        wait_until(|| gate.get_status()["anchoring"]["waitingEpochs"] == 0)
    });
    time_proof(&gate, &witness, spends - round_size - 1);
    time_command(dir.path(), "gate export --out books");

    drop(gate);
    // Small books have no index yet.
    let index_directory = dir.path().join("gate-data/index");
    if index_directory.exists() {
        std::fs::remove_dir_all(index_directory).unwrap();
    }
    let gate = print_duration("start with no index", || ServedGate::start(dir.path()));
    println!("peak memory of that start: {:.0} MB", peak_memory_mb(&gate));
    let (_, first) = gate.call(
        "agent",
        "/spend",
        &build_order_json(make_idempotency_key(0), compute_amount(0)),
    );
    assert_eq!(
        (&first["state"], &gate.get_status()["receipts"]),
        (&"settled".into(), &(spends + 1).into())
    );
}

impl Bench {
    fn new(program: &str) -> Self {
        let dir = init_gate_directory(program);
        let gate =
            ServedGate::start_with_command(build_command(program, dir.path()), dir.path(), &[]);
        Self::from_gate(gate, dir, 0)
    }

    fn from_gate(gate: ServedGate, dir: TempDir, spends: usize) -> Self {
        let tokens = vec![gate.read_token("agent")];
        Self {
            gate,
            dir,
            spends,
            tokens,
        }
    }

    fn add_agents(&mut self) {
        let add = |n| {
            let out = format!("{n}.token");
            support::run_witness(
                self.dir.path(),
                ["gate", "agent", "add", &format!("agent-{n}"), "--out", &out],
            )
            .assert_exit_status(0);
            self.gate.read_token(&format!("{n}"))
        };
        self.tokens = (0..get_agent_count()).map(add).collect();
    }

    /// Creates a gate with `spends` receipts, written through the library with zeroed signatures to
    /// save time.
    fn with_receipts(spends: usize) -> Self {
        let dir = init_gate_directory(WITNESS);
        let directory = Folder::new(dir.path().join("gate-data"));
        let (config, lock) = (directory.config().unwrap(), directory.lock().unwrap());
        let mut settings = directory.settings(&config).unwrap();
        settings.rails.push(Arc::new(
            directory.simulated_rail(&config, &lock).unwrap().unwrap(),
        ));
        settings.signer = Arc::new(BlankSigner(settings.signer.public_key()));
        settings.state = Some(StateDirectory::new(support::state_directory_in(dir.path())));
        let (gate, mut replies) = (directory.start(settings, &lock).unwrap(), VecDeque::new());
        for n in 0..spends {
            let order = Order {
                idempotency_key: make_idempotency_key(n),
                amount: compute_amount(n).into(),
                currency: "USD".into(),
                payee: "example-shop".into(),
                ..Order::default()
            };
            replies.push_back(gate.spend(SimulatedRail::ID, order));
            while replies.len() >= 1000 || n + 1 == spends && !replies.is_empty() {
                assert_eq!(
                    replies.pop_front().unwrap().wait().unwrap().state,
                    State::Settled
                );
            }
        }
        drop((gate, lock));
        Self::from_gate(ServedGate::start(dir.path()), dir, spends)
    }

    fn spend(&mut self, count: usize, callers: usize) -> Outcome {
        let requests = (self.spends..self.spends + count).map(|n| {
            let token = &self.tokens[n % self.tokens.len()];
            let body = build_order_json(make_idempotency_key(n), compute_amount(n)).to_string();
            let headers = format!(
                "host: gate\r\nauthorization: Bearer {token}\r\ncontent-type: application/json"
            );
            format!(
                "POST /spend HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .into_bytes()
        });
        self.spends += count;
        let service = &self.gate.service;
        Target {
            url: service.url.parse().unwrap(),
            pid: Some(service.pid()),
            others: Vec::new(),
        }
        .run(requests.collect(), callers)
    }
}

/// Times the first console page load after startup, and a second load.
fn time_console(gate: &ServedGate) {
    let browser = ureq::Agent::from(ureq::Agent::config_builder().max_redirects(0).build());
    let url = format!("{}/console/session/", gate.service.url);
    let login = browser
        .post(format!("{url}login"))
        .header("sec-fetch-site", "same-origin");
    let login = login
        .send_form([("token", gate.read_token("operator"))])
        .unwrap();
    let (cookie, _) = login.headers()["set-cookie"]
        .to_str()
        .unwrap()
        .split_once(';')
        .unwrap();
    for name in ["opening the console", "opening it again"] {
        let page = print_duration(name, || {
            let mut page = browser.get(&url).header("cookie", cookie).call().unwrap();
            page.body_mut().read_to_string().unwrap()
        });
        assert!(page.contains("Spending is on"));
    }
}

/// Times the proof of spend `n`, which must have real signatures.
fn time_proof(gate: &ServedGate, witness: &Witness, n: usize) {
    let client = GateClient::new(&gate.service.url, &gate.read_token("agent"));
    let (_, attempt) = gate.call(
        "agent",
        "/spend",
        &build_order_json(make_idempotency_key(n), compute_amount(n)),
    );
    let nonce = attempt["request"]["nonce"].as_str().unwrap();
    let ProofState::Ready(proof) = print_duration("making a receipt proof", || {
        client.get_proof(nonce).unwrap()
    }) else {
        panic!("the epoch is not anchored");
    };
    let issuer: PublicKey = gate.get_status()["issuer"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let (proof, keys) = (proof.to_bytes(), (witness.key.into(), issuer.into()));
    print_duration("checking it", || {
        verify(&proof, Some(&keys.0), Some(&keys.1)).unwrap()
    });
    println!("it has {} bytes", proof.len());
}

struct BlankSigner(PublicKey);

impl Signer for BlankSigner {
    fn public_key(&self) -> PublicKey {
        self.0
    }

    fn sign(&self, _: &[u8]) -> Result<[u8; 64], SignError> {
        Ok([0; 64])
    }

    fn sign_verified(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        self.sign(message)
    }
}

fn build_command(program: &str, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(dir)
        .env("WITNESS_STATE", support::state_directory_in(dir));
    command
}

fn init_gate_directory(program: &str) -> TempDir {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    ProcessOutput::capture(build_command(program, dir.path()).args([
        "gate",
        "init",
        "--simulated-rail",
    ]))
    .assert_exit_status(0);
    let edits = [
        ("30\nwindow = \"1m\"", "1000000000\nwindow = \"24h\""),
        ("= 2000", "= 1000000000000"),
    ];
    edit_file(&dir.path().join("gate-data/policy.toml"), &edits);
    edit_file(
        &dir.path().join("gate-data/gate.toml"),
        &[("\"1h\"", "\"3650d\"")],
    );
    dir
}

fn make_idempotency_key(n: usize) -> String {
    format!("{n:036}")
}

fn compute_amount(n: usize) -> u64 {
    1 + n as u64 % 500
}

fn time_command(dir: &Path, line: &str) {
    print_duration(line, || {
        support::run_witness(dir, line.split(' ')).assert_exit_status(0)
    });
}

fn print_duration<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let (start, result) = (Instant::now(), work());
    println!("{name}: {:.4} s", start.elapsed().as_secs_f64());
    result
}
