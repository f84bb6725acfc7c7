//! Renewal of proofs with ML-DSA-44 cosignatures, so that they verify without Ed25519.

use std::{
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use cedulon_core::{
    format::Signer,
    scitt::TransparentStatement,
    tlog::{ConsistencyProof, KeyRole, MlDsaCosigner, NoteKey, SignedHead},
};

use crate::support::{
    ProcessOutput,
    books::{AuditCase, issuer_secret_key},
    build_witness_command, derive_test_key,
    http::{self, MockResponse},
    run_witness,
    witness::{Witness, sign_test_envelope},
};

/// 2027-01-15T08:00:00Z.
const INITIAL_TIME_SECONDS: u64 = 1_800_000_000;
const ORIGIN: &str = "pay.example/log";

/// Creates a stopped log in `dir`, the proof `old.scitt` of its entry 1, and the trust policies
/// `pq`, `ed` and `none`. Returns the clock of the ML-DSA-44 cosigner.
fn create_fixture(dir: &Path) -> Arc<AtomicU64> {
    let log = Witness::start(dir, &["--origin", ORIGIN]);
    let anchored = log
        .client()
        .register(&sign_test_envelope(&derive_test_key(1), 0))
        .unwrap();
    fs::write(dir.join("old.scitt"), anchored.transparent_statement).unwrap();
    let log_line = format!("log {}\n", log.read_vkey("witness"));
    log.stop();

    let write = |name: &str, vkey: &NoteKey, host: String| {
        let policy = format!("{log_line}witness {name} {vkey} http://{host}\nquorum {name}");
        fs::write(dir.join(name), policy).unwrap();
    };
    let (pq, time) = (
        MlDsaCosigner::from_seed("pq.example", [7; 32]),
        Arc::new(AtomicU64::new(INITIAL_TIME_SECONDS)),
    );
    let (vkey, now) = (pq.key().clone(), time.clone());
    write(
        "pq",
        &vkey,
        start_mock_cosigner(move |head| pq.cosign(head, now.load(SeqCst))),
    );
    let vkey = NoteKey::new(
        "ed.example",
        KeyRole::Cosigner,
        derive_test_key(8).public_key(),
    );
    write(
        "ed",
        &vkey,
        start_mock_cosigner(|head| {
            head.cosign("ed.example", INITIAL_TIME_SECONDS, &derive_test_key(8))
                .ok()
        }),
    );
    fs::write(dir.join("none"), format!("{log_line}quorum none")).unwrap();
    time
}

/// Starts a cosigner that responds with the result of `sign`, and returns its address.
fn start_mock_cosigner(
    sign: impl Fn(&SignedHead) -> Option<String> + Send + Sync + 'static,
) -> String {
    let host = http::serve(move |request| {
        let offered: ConsistencyProof = str::from_utf8(&request.body).ok()?.parse().ok()?;
        Some(MockResponse::new(200, sign(&offered.head)?))
    });
    host.to_string()
}

fn start_cosigned_log(dir: &Path, policy: &str) -> Witness {
    let log = Witness::start(dir, &["--cosigners", policy]);
    log.wait_for_tree_head(2);
    log
}

fn renew_proof(dir: &Path, log: &Witness, policy: &str, proof: &str) -> ProcessOutput {
    run_witness(
        dir,
        log.append_witness_flags(&["fetch", "--renew", policy, proof]),
    )
}

/// Runs `verify` with the `pq` quorum, `--ed25519-until` set to `until`, and `arguments`.
fn verify_post_quantum(dir: &Path, origin: &str, until: &str, arguments: &str) -> ProcessOutput {
    let arguments =
        format!("verify --quorum pq --origin {origin} --ed25519-until {until} {arguments}");
    run_witness(dir, arguments.split(' '))
}

#[test]
fn a_cosignature_does_not_overwrite_one_from_another_quorum() {
    for order in [["ed", "pq"], ["pq", "ed"]] {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        create_fixture(dir);
        for policy in order {
            let log = start_cosigned_log(dir, policy);
            for _ in 0..2 {
                let online = ["--quorum", "ed", "--witness", &log.url];
                match policy {
                    "ed" => {
                        super::run_verify(dir, "old.scitt", log.key, &online).assert_exit_status(0)
                    }
                    _ => renew_proof(dir, &log, "pq", "old.scitt").assert_exit_status(0),
                };
            }
            log.stop();
        }
        let offline = "verify old.scitt --witness-key witness-data/witness.pub --quorum ed";
        run_witness(dir, offline.split(' '))
            .assert_exit_status(0)
            .assert_output_contains("by ed at");
        verify_post_quantum(dir, ORIGIN, "2030-01-01", "old.scitt").assert_exit_status(0);
        verify_post_quantum(dir, ORIGIN, "2027-01-01", "old.scitt")
            .assert_exit_status(1)
            .assert_output_contains("cosigned only at");
        assert!(dir.join("old~2.tlog-proof").exists() && !dir.join("old~3.tlog-proof").exists());
    }
}

#[test]
fn a_renewal_without_ml_dsa_reports_which_policy_is_missing_the_key() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    create_fixture(dir);
    let log = start_cosigned_log(dir, "ed");
    renew_proof(dir, &log, "pq", "old.scitt")
        .assert_exit_status(1)
        .assert_output_contains("no ML-DSA-44 cosignature with a time from pq")
        .assert_output_contains("`serve --cosigners`");
    for policy in ["ed", "none"] {
        renew_proof(dir, &log, policy, "old.scitt")
            .assert_exit_status(1)
            .assert_output_contains("the trust policy has no quorum of ML-DSA-44 keys");
    }
    assert!(!dir.join("old.tlog-proof").exists());
}

#[test]
fn monitor_and_verify_read_the_witness_from_the_environment() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    create_fixture(dir);
    let log = start_cosigned_log(dir, "ed");
    let exported = [
        ("WITNESS_URL", log.url.clone()),
        ("WITNESS_KEY", log.key.to_string()),
    ];
    let run = |arguments: &str| {
        ProcessOutput::capture(
            build_witness_command(dir)
                .envs(exported.clone())
                .args(arguments.split(' ')),
        )
    };
    run("monitor").assert_exit_status(0);
    run("verify old.scitt --quorum ed").assert_exit_status(0);
    log.stop();
    run("verify old.scitt --quorum ed").assert_exit_status(0);
    run("verify old.scitt").assert_exit_status(0);
}

#[test]
fn a_renewed_receipt_proof_needs_only_the_issuers_key() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, case) = (dir.path(), AuditCase::honest());
    create_fixture(dir);
    let log = start_cosigned_log(dir, "pq");
    let receipts = case.receipts.iter().map(|object| object.bytes());
    let books = receipts.chain(case.checkpoints.iter().map(|object| object.bytes()));
    fs::write(dir.join("books"), Vec::from_iter(books).concat()).unwrap();
    fs::write(dir.join("key"), issuer_secret_key().to_pem()).unwrap();
    run_witness(
        dir,
        log.append_witness_flags(&["anchor", "books", "--key", "key"]),
    )
    .assert_exit_status(0);
    let nonce = &case.receipts[3].claims().nonce;
    run_witness(dir, ["prove", nonce, "books", "--out", "one.proof"]).assert_exit_status(0);
    renew_proof(dir, &log, "pq", "one.proof")
        .assert_exit_status(0)
        .assert_output_contains("one.proof.tlog-proof");
    log.stop();

    let verify_with_issuer = |key, until| {
        verify_post_quantum(dir, ORIGIN, until, &format!("one.proof --issuer-key {key}"))
    };
    verify_with_issuer(issuer_secret_key().public_key(), "2030-01-01")
        .assert_exit_status(0)
        .assert_output_contains("1.03 USD")
        .assert_output_contains("by pq at 2027-01-15T08");
    verify_with_issuer(issuer_secret_key().public_key(), "2027-01-01").assert_exit_status(1);
    verify_with_issuer(derive_test_key(99).public_key(), "2030-01-01").assert_exit_status(1);
    verify_post_quantum(dir, ORIGIN, "2030-01-01", "one.proof")
        .assert_exit_status(2)
        .assert_output_contains("--issuer-key");
}

#[test]
fn a_renewed_proof_verifies_by_its_earliest_ml_dsa_cosignature() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let (time, old) = (
        create_fixture(dir),
        sign_test_envelope(&derive_test_key(1), 0),
    );
    let log = start_cosigned_log(dir, "pq");
    let renew = |policy| renew_proof(dir, &log, policy, "old.scitt");
    let check = |origin, until| verify_post_quantum(dir, origin, until, "old.scitt");
    check(ORIGIN, "2030-01-01")
        .assert_exit_status(2)
        .assert_output_contains("fetch --renew");
    renew("pq")
        .assert_exit_status(0)
        .assert_output_contains("2027-01-15T08:00:00Z");

    time.store(INITIAL_TIME_SECONDS + 400 * 86_400, SeqCst);
    log.register_envelopes(1..3);
    log.wait_for_tree_head(4);
    renew("pq")
        .assert_exit_status(0)
        .assert_output_contains("2027-01-15T08:00:00Z");
    super::run_verify(
        dir,
        "old.scitt",
        log.key,
        &["--quorum", "pq", "--witness", &log.url],
    )
    .assert_exit_status(0);
    log.stop();

    // Verification does not use the receipt, so an invalid one is accepted.
    let with_invalid_receipt = TransparentStatement::parse(old.bytes())
        .unwrap()
        .with_receipt(b"x");
    fs::write(dir.join("old.scitt"), with_invalid_receipt).unwrap();
    check(ORIGIN, "2027-02-01")
        .assert_exit_status(0)
        .assert_output_contains("entry 1 of the log pay.example/log")
        .assert_output_contains("ML-DSA-44 alone");
    check(ORIGIN, "2027-01-15")
        .assert_exit_status(1)
        .assert_output_contains("cosigned only at 2027-01-15T08");
    check("other.example", "2027-02-01")
        .assert_exit_status(1)
        .assert_output_contains("not of the pinned origin");
    fs::write(
        dir.join("old.scitt"),
        sign_test_envelope(&derive_test_key(1), 9).bytes(),
    )
    .unwrap();
    check(ORIGIN, "2027-02-01")
        .assert_exit_status(1)
        .assert_output_contains("does not contain the entry");
}
