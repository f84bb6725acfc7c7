//! The witness network: other projects' logs and lists, and cosigners with a quota.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use cedulon_core::{
    format::{Hash, Signer},
    tlog::{ConsistencyProof, KeyRole, NoteKey, SignedHead},
};

use super::cosigning::CosignerFixture;
use crate::support::{
    derive_test_key,
    http::{self, MockResponse},
    run_witness,
    tlog::poll_until_some,
    witness::Witness,
};

fn create_log_key(origin: &str, number: u8) -> NoteKey {
    NoteKey::new(origin, KeyRole::Log, derive_test_key(number).public_key())
}

fn format_log_list(logs: impl IntoIterator<Item = NoteKey>) -> String {
    let logs = logs
        .into_iter()
        .map(|log| format!("vkey {log}\nqpd 24\ncontact none\n"));
    format!("logs/v0\n{}", logs.collect::<String>())
}

/// Posts a first head of `size` entries signed by key `number`, and returns the response status.
fn post_first_head(cosigner: &Witness, origin: &str, number: u8, size: u64) -> u16 {
    let head = SignedHead::sign(origin, size, Hash([1; 32]), &derive_test_key(number)).unwrap();
    let body = format!("old 0\n\n{head}");
    cosigner
        .request("POST", "/add-checkpoint", &[], body.as_bytes())
        .status()
        .as_u16()
}

fn replace_file(dir: &Path, name: &str, text: String) {
    fs::write(dir.join("next"), text).unwrap();
    fs::rename(dir.join("next"), dir.join(name)).unwrap();
}

#[test]
fn only_the_operators_file_can_remove_a_log_or_change_its_key() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let public = derive_test_key(1).public_key();
    let many =
        (0..20_000).map(|index| NoteKey::new(&format!("log{index}.example"), KeyRole::Log, public));
    replace_file(
        dir,
        "list",
        format_log_list(many.chain([create_log_key("a.example", 1)])),
    );
    replace_file(dir, "own", "quorum none".into());
    let flags = ["--cosign-logs", "list", "--cosign-logs", "own"];
    let cosigner = Witness::start(dir, &flags);
    assert_eq!(
        [
            post_first_head(&cosigner, "a.example", 1, 5),
            post_first_head(&cosigner, "b.example", 2, 5)
        ],
        [200, 404]
    );

    replace_file(dir, "list", "logs/v0\nvkey cut".into());
    cosigner.service.wait_for_log("are unchanged");
    replace_file(
        dir,
        "list",
        format_log_list([
            create_log_key("a.example", 9),
            create_log_key("b.example", 2),
        ]),
    );
    poll_until_some(|| (post_first_head(&cosigner, "b.example", 2, 5) == 200).then_some(()));
    drop(cosigner);
    let cosigner = Witness::start(dir, &flags);
    assert_eq!(
        [
            post_first_head(&cosigner, "a.example", 9, 6),
            post_first_head(&cosigner, "a.example", 1, 6)
        ],
        [403, 409]
    );
    assert_eq!(post_first_head(&cosigner, "log19999.example", 1, 1), 200);

    // The operator's own file may change a key or remove a log. The log's last head is retained.
    let operator_policy = format!(
        "log {}\nlog {}\nquorum none",
        create_log_key("a.example", 9),
        create_log_key("c.example", 3)
    );
    replace_file(dir, "own", operator_policy.clone());
    poll_until_some(|| (post_first_head(&cosigner, "c.example", 3, 5) == 200).then_some(()));
    assert_eq!(
        [
            post_first_head(&cosigner, "a.example", 9, 6),
            post_first_head(&cosigner, "a.example", 1, 6)
        ],
        [409, 403]
    );
    replace_file(dir, "own", "quorum none".into());
    poll_until_some(|| (post_first_head(&cosigner, "c.example", 3, 6) == 404).then_some(()));
    drop(cosigner);
    let cosigner = Witness::start(dir, &flags);
    replace_file(dir, "own", operator_policy);
    assert_eq!(
        poll_until_some(
            || Some(post_first_head(&cosigner, "c.example", 3, 6)).filter(|status| *status != 404)
        ),
        409
    );

    drop(cosigner);
    let serve = [
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--cosign-logs",
        "http://127.0.0.1:26999/list",
    ];
    run_witness(dir, serve)
        .assert_exit_status(2)
        .assert_output_contains("a file path or an https URL");
}

#[test]
fn a_proof_is_renewed_with_a_dual_key_cosigner() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, fixture) = (dir.path(), CosignerFixture::new(dir.path()));
    let (vkey, url) = (
        fixture.cosigner.read_vkey("cosigner-ml-dsa"),
        &fixture.cosigner.url,
    );
    let rules = format!("witness pq {vkey} {url}\ngroup either any other pq\nquorum either");
    fs::write(
        dir.join("trust"),
        fixture.trust.replace("quorum other", &rules),
    )
    .unwrap();
    let log = fixture.start_log(dir);
    assert_eq!(
        log.wait_for_tree_head(4)
            .to_string()
            .matches("/cosigner ")
            .count(),
        2
    );
    let anchored = log
        .client()
        .register(&crate::support::witness::sign_test_envelope(
            &derive_test_key(1),
            50,
        ));
    fs::write(dir.join("p.scitt"), anchored.unwrap().transparent_statement).unwrap();
    run_witness(
        dir,
        log.append_witness_flags(&["fetch", "--renew", "trust", "p.scitt"]),
    )
    .assert_exit_status(0);
}

/// Starts a log whose only cosigner responds with `rejections` and then cosigns. Returns the log
/// and the time of each request to the cosigner.
fn start_with_mock_cosigner(
    dir: &Path,
    rejections: Vec<MockResponse>,
    flags: &[&str],
) -> (Witness, Arc<Mutex<Vec<Instant>>>) {
    let request_times = Arc::<Mutex<Vec<Instant>>>::default();
    let times = request_times.clone();
    let host = http::serve(move |request| {
        let mut times = times.lock().unwrap();
        times.push(Instant::now());
        let offered: ConsistencyProof = str::from_utf8(&request.body).ok()?.parse().ok()?;
        let line = offered
            .head
            .cosign("public.example", 1, &derive_test_key(8))
            .ok()?;
        Some(
            rejections
                .get(times.len() - 1)
                .cloned()
                .unwrap_or(MockResponse::new(200, line)),
        )
    });
    let cosigner_key = NoteKey::new(
        "public.example",
        KeyRole::Cosigner,
        derive_test_key(8).public_key(),
    );
    fs::write(
        dir.join("trust"),
        format!("witness w {cosigner_key} http://{host}\nquorum w"),
    )
    .unwrap();
    (
        Witness::start(dir, &[&["--cosigners", "trust"], flags].concat()),
        request_times,
    )
}

#[test]
fn the_collector_backs_off_for_at_least_retry_after() {
    let dir = tempfile::tempdir().unwrap();
    let rejections = vec![
        MockResponse::new(500, ""),
        MockResponse::new(500, ""),
        MockResponse::new(429, "").with_header("retry-after", 5),
    ];
    let (log, request_times) = start_with_mock_cosigner(dir.path(), rejections, &[]);
    poll_until_some(|| (log.get("/healthz").status() == 200).then_some(()));
    let request_times = request_times.lock().unwrap();
    for (pair, seconds) in request_times.windows(2).zip([1, 2, 5]) {
        assert!(
            pair[1] - pair[0] >= Duration::from_secs(seconds),
            "{request_times:?}"
        );
    }
}

#[test]
fn a_long_cosign_interval_limits_requests_without_blocking_the_log() {
    let dir = tempfile::tempdir().unwrap();
    let (log, request_times) = start_with_mock_cosigner(
        dir.path(),
        vec![MockResponse::new(500, "")],
        &["--cosign-interval", "1h"],
    );
    poll_until_some(|| (log.get("/healthz").status() == 200).then_some(()));
    let initial_request_count = request_times.lock().unwrap().len();
    for number in 0..5 {
        log.register_envelopes(number..number + 1);
        std::thread::sleep(Duration::from_millis(500));
    }
    assert_eq!(
        (
            request_times.lock().unwrap().len(),
            log.wait_for_tree_head(1).size()
        ),
        (initial_request_count, 1)
    );
}
