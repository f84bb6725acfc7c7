//! Go's sumdb/note, torchwood's tile client and litewitness, against a real witness.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::TcpStream,
    path::Path,
    process::{Child, Command, Stdio},
};

use cedulon_core::tlog::{ConsistencyProof, TrustPolicy};

use crate::support::{
    ProcessOutput, derive_test_key,
    postgres::find_free_port,
    repository_path, run_witness,
    tlog::{copy_witness_data, poll_until_some},
    witness::{Witness, sign_test_envelope},
};

fn build_go_command(dir: &Path, program: &str) -> Command {
    let mut command = Command::new(repository_path("target/interop/go").join(program));
    command.current_dir(dir);
    command
}

pub(crate) struct ChildGuard(Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts litewitness for the log `origin`. Returns its processes, its address, and a trust policy
/// that requires its cosignature.
pub(crate) fn start_litewitness(
    dir: &Path,
    origin: &str,
    vkey: &str,
) -> ([ChildGuard; 2], String, String) {
    ProcessOutput::capture(
        build_go_command(dir, "witnessctl").args(["add-log", "-origin", origin]),
    )
    .assert_exit_status(0);
    ProcessOutput::capture(
        build_go_command(dir, "witnessctl").args(["add-key", "-origin", origin, "-key", vkey]),
    )
    .assert_exit_status(0);
    let agent = build_go_command(dir, "agent")
        .args(["litewitness.sock", "lite.example"])
        .stdout(Stdio::piped())
        .spawn();
    let mut agent = ChildGuard(agent.unwrap());
    let line = BufReader::new(agent.0.stdout.take().unwrap())
        .lines()
        .next();
    let line = line.unwrap().unwrap();
    let (fingerprint, cosigner_vkey) = line.split_once(' ').unwrap();
    // litewitness does not report its bound port, so pass it a port that was just free.
    let address = format!("127.0.0.1:{}", find_free_port());
    let flags = [
        "-name",
        "lite.example",
        "-key",
        fingerprint,
        "-listen",
        &address,
    ];
    let server = ChildGuard(
        build_go_command(dir, "litewitness")
            .args(flags)
            .spawn()
            .unwrap(),
    );
    poll_until_some(|| TcpStream::connect(&address).ok());
    let trust = format!("log {vkey}\nwitness lite {cosigner_vkey} http://{address}\nquorum lite\n");
    ([server, agent], address, trust)
}

#[test]
fn the_go_tile_client_verifies_a_growing_log() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, copy) = (dir.path(), dir.path().join("copy"));
    Witness::start(dir, &[]).stop();
    copy_witness_data(dir, &copy);
    let (log, fork) = (Witness::start(dir, &[]), Witness::start(&copy, &[]));
    let vkey = log.read_vkey("witness");
    let client = |old_head: &str, index: u64| {
        fs::write(dir.join("old"), old_head).unwrap();
        ProcessOutput::capture(build_go_command(dir, "tileclient").args([
            &log.url,
            &vkey,
            "old",
            "0",
            &index.to_string(),
        ]))
    };
    let mut size = 1;
    for next_size in [2, 255, 256, 257, 512, 700] {
        let old_head = log.get_text("/checkpoint");
        log.register_envelopes(size..next_size);
        client(&old_head, next_size - 1)
            .assert_exit_status(0)
            .assert_output_contains(&format!("{next_size} extends {size}"))
            .assert_output_contains(&format!(
                "{} is {}",
                next_size - 1,
                sign_test_envelope(&derive_test_key(1), next_size - 1).id()
            ));
        size = next_size;
    }

    let altered = log.get_text("/checkpoint").replace("\n700\n", "\n699\n");
    client(&altered, 1)
        .assert_exit_status(1)
        .assert_output_contains("invalid signature");
    fork.register_envelopes(1000..1010);
    client(&fork.get_text("/checkpoint"), 1)
        .assert_exit_status(1)
        .assert_output_contains("invalid transparency proof");
}

#[test]
fn litewitness_rejects_a_fork_of_a_log_that_it_cosigned() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, copy) = (dir.path(), dir.path().join("copy"));
    let log = Witness::start(dir, &["--origin", "log.example"]);
    log.register_envelopes(0..3);
    let vkey = log.read_vkey("witness");
    log.stop();
    copy_witness_data(dir, &copy);

    let (_running, address, trust) = start_litewitness(dir, "log.example", &vkey);
    fs::write(dir.join("trust"), &trust).unwrap();
    let log = Witness::start(dir, &["--cosigners", "trust"]);
    log.wait_for_tree_head(4);
    log.register_envelopes(3..300);
    let cosigned = TrustPolicy::parse(&trust)
        .unwrap()
        .check(&log.wait_for_tree_head(301), 0);
    assert_eq!(cosigned.unwrap()[0].name, "lite");
    let monitor = |url| {
        run_witness(
            dir,
            [
                "monitor",
                url,
                "--witness-key",
                "witness-data/witness.pub",
                "--quorum",
                "trust",
            ],
        )
    };
    monitor(&log.url)
        .assert_exit_status(0)
        .assert_output_contains("by lite at");

    let wait_for_rejection = |cause| {
        let restored = Witness::start(&copy, &["--cosigners", "../trust"]);
        poll_until_some(|| restored.get_text("/healthz").contains(cause).then_some(()));
    };
    wait_for_rejection("has cosigned 301 entries, and this log has only 4");
    let fork = Witness::start(&copy, &[]);
    fork.register_envelopes(1000..1400);
    let extension: ConsistencyProof = fork.client().fetch_extension(301).unwrap();
    let response =
        ureq::post(format!("http://{address}/add-checkpoint")).send(extension.to_string());
    assert!(
        matches!(response, Err(ureq::Error::StatusCode(422))),
        "{response:?}"
    );
    let url = fork.url.clone();
    monitor(&url)
        .assert_exit_status(1)
        .assert_output_contains("roots are inconsistent");
    fork.stop();
    wait_for_rejection("root at 301 entries differs");
}

#[test]
fn an_https_log_list_that_is_missing_at_startup_is_loaded_on_refresh() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    crate::support::tls::write_certificates(dir);
    let mut server = Command::new("openssl");
    server.args("s_server -WWW -accept 127.0.0.1:0 -cert tls.crt -key tls.key".split(' '));
    let mut server = ChildGuard(
        server
            .current_dir(dir)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let mut output_lines = BufReader::new(server.0.stdout.take().unwrap()).lines();
    let url = output_lines.find_map(|line| {
        Some(format!(
            "https://{}/list",
            line.ok()?.strip_prefix("ACCEPT ")?
        ))
    });

    let mut command = crate::support::build_witness_command(dir);
    command.env("SSL_CERT_FILE", dir.join("ca.pem"));
    let cosigner = Witness::start_with_command(
        command,
        dir,
        &["--cosign-logs", &url.unwrap(), "--list-refresh", "1s"],
    );
    cosigner.service.wait_for_log("are unchanged");
    for name in ["a", "b"] {
        fs::create_dir(dir.join(name)).unwrap();
        let log = Witness::start(&dir.join(name), &[]);
        fs::write(
            dir.join("list"),
            format!(
                "logs/v0\nvkey {}\nqpd 24\ncontact none\n",
                log.read_vkey("witness")
            ),
        )
        .unwrap();
        let body = format!("old 0\n\n{}", log.wait_for_tree_head(1));
        poll_until_some(|| {
            (cosigner
                .request("POST", "/add-checkpoint", &[], body.as_bytes())
                .status()
                == 200)
                .then_some(())
        });
    }
}
