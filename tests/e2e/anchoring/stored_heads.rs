//! A client that has stored a witness's tree head detects a rollback to a stale copy of the log.

use std::{
    fs,
    net::TcpListener,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use cedulon_client::ClientError;
use cedulon_core::{format::Signer, scitt::Statement};
use cedulon_storage::state::StateDirectory;
use tempfile::TempDir;

use crate::support::{
    ProcessOutput, build_witness_command, derive_test_key,
    http::{self, MockResponse},
    run_witness, state_directory_in,
    witness::{Witness, sign_checkpoint_chain, sign_test_envelope},
    write_key,
};

/// A witness with its own state directory, so that only a client can detect that it is a copy.
struct IsolatedWitness {
    witness: Witness,
    dir: TempDir,
}

impl IsolatedWitness {
    fn start(dir: TempDir) -> Self {
        let witness =
            Witness::start_with_command(build_witness_command(dir.path()), dir.path(), &[]);
        Self { witness, dir }
    }

    fn with_entries(count: u64) -> Self {
        let server = Self::start(tempfile::tempdir().unwrap());
        server.register_envelopes(0..count);
        server
    }

    fn register_envelopes(&self, numbers: std::ops::Range<u64>) {
        for number in numbers {
            let response = self
                .witness
                .post(sign_test_envelope(&derive_test_key(9), number).bytes());
            assert_eq!(response.status(), 201);
        }
    }

    /// Restarts this witness, and starts a second one from a copy of its data directory.
    fn restart_with_copy(self) -> (Self, Self) {
        let (data, other) = (
            self.witness.data_directory.clone(),
            tempfile::tempdir().unwrap(),
        );
        self.witness.stop();
        ProcessOutput::capture(Command::new("cp").arg("-R").arg(data).arg(other.path()))
            .assert_exit_status(0);
        crate::support::tlog::remove_state_directory_list(&other.path().join("witness-data"));
        (Self::start(self.dir), Self::start(other))
    }

    fn run_client(&self, client_directory: &Path, args: &[&str]) -> ProcessOutput {
        run_witness(client_directory, self.witness.append_witness_flags(args))
    }

    fn fetch_tree_size(&self) -> usize {
        let head = String::from_utf8(self.witness.get("/checkpoint").into_body()).unwrap();
        head.lines().nth(1).unwrap().parse().unwrap()
    }
}

fn create_client_directory() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    write_key(dir.path(), "issuer", 1);
    fs::write(dir.path().join("invoice"), "17").unwrap();
    dir
}

const HISTORY_ARGUMENTS: [&str; 2] = ["history", "issuer.pub"];
const ANCHOR_ARGUMENTS: [&str; 4] = ["anchor", "invoice", "--key", "issuer"];

#[test]
fn a_client_with_a_later_stored_head_rejects_a_stale_copy() {
    let (live, stale) = IsolatedWitness::with_entries(3).restart_with_copy();
    let user = create_client_directory();
    live.register_envelopes(3..6);
    live.run_client(user.path(), &HISTORY_ARGUMENTS)
        .assert_exit_status(0);

    stale
        .run_client(user.path(), &ANCHOR_ARGUMENTS)
        .assert_exit_status(2)
        .assert_output_contains("has 4 entries, but it signed a tree head of 7");
    stale
        .run_client(user.path(), &HISTORY_ARGUMENTS)
        .assert_exit_status(2);
    stale
        .run_client(user.path(), &["fetch", "invoice"])
        .assert_exit_status(2);
    // The client still accepts the original log.
    live.run_client(user.path(), &ANCHOR_ARGUMENTS)
        .assert_exit_status(0);
    assert_eq!(live.fetch_tree_size(), 8);
}

#[test]
fn a_second_tree_yields_a_fork_proof_at_any_size() {
    // Covers a stored size that is or is not a power of two, and a fork of equal or larger size.
    for (stored_size, fork_size) in [(7, 7), (7, 12), (8, 13)] {
        let (live, copy) = IsolatedWitness::with_entries(3).restart_with_copy();
        let user = create_client_directory();
        live.register_envelopes(4..stored_size);
        copy.register_envelopes(104..100 + fork_size);
        live.run_client(user.path(), &HISTORY_ARGUMENTS)
            .assert_exit_status(0);

        let run = copy
            .run_client(user.path(), &HISTORY_ARGUMENTS)
            .assert_exit_status(1);
        let run =
            run.assert_output_contains(&format!("two different trees of {stored_size} entries"));
        let proof = run.stderr.split_whitespace().last().unwrap();
        let key = live.witness.key.to_string();
        run_witness(user.path(), ["verify", proof, "--witness-key", &key])
            .assert_exit_status(0)
            .assert_output_contains("PROVEN, from the witness's own signatures");
        run_witness(
            user.path(),
            ["verify", proof, "--witness-key", "issuer.pub"],
        )
        .assert_exit_status(1);
    }
}

#[test]
fn a_shorter_second_tree_is_rejected_without_a_fork_proof() {
    let (live, copy) = IsolatedWitness::with_entries(3).restart_with_copy();
    let state = tempfile::tempdir().unwrap();
    let client = |server: &IsolatedWitness| {
        server
            .witness
            .client()
            .with_state(StateDirectory::new(state.path()))
    };
    live.register_envelopes(3..9);
    copy.register_envelopes(100..102);
    client(&live)
        .register(&sign_test_envelope(&derive_test_key(1), 0))
        .unwrap();
    let result = client(&copy).register(&sign_test_envelope(&derive_test_key(1), 1));
    assert!(matches!(
        result,
        Err(ClientError::Behind {
            remembered: 11,
            served: 6
        })
    ));
}

#[test]
fn the_stored_head_survives_two_rotations() {
    let (live, stale) = IsolatedWitness::with_entries(3).restart_with_copy();
    let (user, other_user) = (create_client_directory(), create_client_directory());
    live.register_envelopes(3..9);
    live.run_client(user.path(), &HISTORY_ARGUMENTS)
        .assert_exit_status(0);
    live.run_client(other_user.path(), &HISTORY_ARGUMENTS)
        .assert_exit_status(0);

    let [live, stale] = [live, stale].map(|server| {
        server.witness.stop();
        for _ in 0..2 {
            run_witness(server.dir.path(), ["key", "rotate"]).assert_exit_status(0);
        }
        IsolatedWitness::start(server.dir)
    });
    live.run_client(user.path(), &HISTORY_ARGUMENTS)
        .assert_exit_status(0);
    stale
        .run_client(other_user.path(), &HISTORY_ARGUMENTS)
        .assert_exit_status(2)
        .assert_output_contains("signed earlier");
}

#[test]
fn a_valid_rotation_is_reported_as_a_key_change_not_a_verification_failure() {
    let (server, user) = (IsolatedWitness::with_entries(1), create_client_directory());
    let (user, old_key) = (user.path(), server.witness.key.to_string());
    server
        .run_client(user, &ANCHOR_ARGUMENTS)
        .assert_exit_status(0);
    server.witness.stop();
    for _ in 0..2 {
        run_witness(server.dir.path(), ["key", "rotate"]).assert_exit_status(0);
    }
    let server = IsolatedWitness::start(server.dir);
    let (url, new_key) = (&server.witness.url, server.witness.key);
    fs::write(
        user.join("books"),
        sign_checkpoint_chain(&derive_test_key(1), 1, &[1])[0].bytes(),
    )
    .unwrap();
    for arguments in [
        "history issuer.pub --save saved",
        "anchor invoice --key issuer",
        "anchor books --key issuer",
        "fetch invoice",
        "key revoke --key issuer",
        "audit books --issuer-key issuer.pub",
    ] {
        let run_with_key = |key| {
            run_witness(
                user,
                arguments
                    .split(' ')
                    .chain(["--witness", url, "--witness-key", key]),
            )
        };
        let run = run_with_key(old_key.as_str())
            .assert_exit_status(2)
            .assert_output_contains(&format!("was rotated to {new_key}"));
        assert!(!run.stderr.contains("invalid"), "{arguments}");
    }
    assert!(!user.join("saved").exists());

    // A succession that does not lead to the witness's key is not reported as a rotation.
    server.witness.register(&[Statement::sign_succession(
        &derive_test_key(1),
        &derive_test_key(2),
    )
    .unwrap()]);
    let wrong_key_flags = ["--witness", url, "--witness-key", "issuer.pub"];
    run_witness(user, HISTORY_ARGUMENTS.into_iter().chain(wrong_key_flags))
        .assert_exit_status(1)
        .assert_output_contains("signed by another key");
    server
        .run_client(user, &["fetch", "invoice"])
        .assert_exit_status(0);
}

#[test]
fn a_rotation_during_a_command_is_not_a_verification_failure() {
    let (before, after) = IsolatedWitness::with_entries(0).restart_with_copy();
    after.witness.stop();
    run_witness(after.dir.path(), ["key", "rotate"]).assert_exit_status(0);
    let (after, user) = (IsolatedWitness::start(after.dir), create_client_directory());
    let (old_key, new_key) = (before.witness.key.to_string(), after.witness.key);
    // The relay outlives the test, so it must not own the witnesses.
    let servers = Arc::new([before, after]);
    let (relayed, current) = (Arc::downgrade(&servers), AtomicUsize::new(0));
    let relay = http::serve(move |request| {
        current.fetch_max(usize::from(request.method == "POST"), SeqCst);
        let servers = relayed.upgrade()?;
        let server = &servers[current.load(SeqCst)];
        let headers = Vec::from_iter(
            request
                .headers
                .get("content-type")
                .map(|value| ("content-type", value.as_str())),
        );
        let response =
            server
                .witness
                .request(&request.method, &request.path, &headers, &request.body);
        let mut reply = MockResponse::new(response.status().as_u16(), "");
        reply.body = response.into_body();
        Some(reply)
    });
    let flags = [
        "--witness",
        &format!("http://{relay}"),
        "--witness-key",
        &old_key,
    ];
    run_witness(user.path(), ANCHOR_ARGUMENTS.into_iter().chain(flags))
        .assert_exit_status(2)
        .assert_output_contains(&format!("was rotated to {new_key}"));
}

#[test]
fn concurrent_clients_can_share_a_state_directory() {
    let (server, state) = (
        IsolatedWitness::with_entries(0),
        tempfile::tempdir().unwrap(),
    );
    let client = || {
        server
            .witness
            .client()
            .with_state(StateDirectory::new(state.path()))
    };
    std::thread::scope(|scope| {
        for number in 0..4 {
            let client = client();
            scope.spawn(move || {
                for count in 0..10 {
                    client
                        .register(&sign_test_envelope(&derive_test_key(number), count))
                        .unwrap();
                    client
                        .fetch_history(&derive_test_key(number).public_key(), 0)
                        .unwrap();
                }
            });
        }
    });
    assert_eq!(server.fetch_tree_size(), 41);
}

#[test]
fn a_client_with_an_unwritable_state_directory_continues_with_a_warning() {
    let (server, user) = (IsolatedWitness::with_entries(0), create_client_directory());
    let run = |args: &[&str]| {
        let mut command = build_witness_command(user.path());
        command.env("WITNESS_STATE", "invoice/state");
        ProcessOutput::capture(command.args(server.witness.append_witness_flags(args)))
            .assert_exit_status(0)
    };
    run(&ANCHOR_ARGUMENTS).assert_output_contains("remembers nothing");
    run(&HISTORY_ARGUMENTS).assert_output_contains("remembers nothing");
    assert_eq!(
        run(&["fetch", "invoice", "--json"]).parse_json()["remembers"],
        false
    );
    let stateful_run = server.run_client(user.path(), &["fetch", "invoice", "--json"]);
    assert_eq!(stateful_run.parse_json()["remembers"], true);
}

#[test]
fn an_unreadable_stored_head_fails_history_but_not_verify() {
    let (server, user) = (IsolatedWitness::with_entries(0), create_client_directory());
    let report = server.run_client(user.path(), &[&ANCHOR_ARGUMENTS[..], &["--json"]].concat());
    let report = report.assert_exit_status(0).parse_json();
    let witness_key = server.witness.key.to_string();
    let client_state_directory = state_directory_in(user.path()).join("client");
    let file = client_state_directory
        .join(&witness_key["did:key:".len()..])
        .join("head.json");
    for (text, cause) in [(r#"{"version":2}"#, "newer release"), ("{", "corrupt")] {
        fs::write(&file, text).unwrap();
        server
            .run_client(user.path(), &HISTORY_ARGUMENTS)
            .assert_exit_status(2)
            .assert_output_contains(cause);
        let proof = report["anchored"][0]["file"].as_str().unwrap();
        run_witness(
            user.path(),
            ["verify", proof, "--witness-key", &witness_key],
        )
        .assert_exit_status(0);
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
}

#[test]
fn a_client_retries_an_unresponsive_witness_once() {
    let (listener, user) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        create_client_directory(),
    );
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut history = build_witness_command(user.path());
    history
        .args(HISTORY_ARGUMENTS)
        .env("WITNESS_URL", url)
        .env("WITNESS_KEY", "issuer.pub");
    ProcessOutput::capture(&mut history)
        .assert_exit_status(2)
        .assert_output_contains("; trying again\nerror: cannot reach the witness");
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.incoming().map_while(Result::ok).count(), 2);
}
