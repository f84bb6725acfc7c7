//! Tests the web pages in Chromium, and saves screenshots in `target/interop/screenshots`.

use std::{
    fs,
    net::TcpListener,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use cedulon_core::{
    format::Signer,
    scitt::{ReceiptAnchor, ReceiptProof, ReceiptTree, Statement},
    tlog::TrustPolicy,
};
use cedulon_log::{Log, Options};
use cedulon_storage::state::StateDirectory;

use crate::{
    support::{
        ProcessOutput,
        books::AuditCase,
        derive_test_key,
        postgres::Cluster,
        repository_path, run_witness, state_directory_in,
        tlog::poll_until_some,
        witness::{sign_anchor_chain, sign_checkpoint_chain, sign_test_envelope},
    },
    tlog::start_litewitness,
};

const ORIGIN: &str = "witness.example";

#[test]
fn browser_walkthrough_passes_on_the_directory_backend() {
    run_walkthrough("folder", None, false);
}

#[test]
fn browser_walkthrough_passes_on_postgresql_with_a_litewitness_cosigner() {
    let cluster = Cluster::start();
    run_walkthrough("postgresql", Some(&cluster.url), true);
}

fn run_walkthrough(name: &str, database: Option<&str>, is_cosigned: bool) {
    let dir = tempfile::tempdir().unwrap();
    let (dir, now_ms) = (dir.path(), Arc::new(AtomicU64::new(1_700_000_000_000)));
    let open = |cosigners| {
        let now_ms = now_ms.clone();
        let options = Options {
            origin: Some(ORIGIN.into()),
            database: database.map(String::from),
            cosigners,
            clock: Arc::new(move || now_ms.load(Relaxed)),
            state: Some(StateDirectory::new(state_directory_in(dir))),
            ..Options::default()
        };
        Log::open(&dir.join("log"), options).unwrap()
    };
    let mut log = open(None);
    populate_log(&log, &now_ms, dir);
    let cosigner = is_cosigned.then(|| start_litewitness(dir, ORIGIN, &log.note_key().to_string()));
    if let Some((_, _, trust)) = &cosigner {
        drop(log);
        log = open(Some(TrustPolicy::parse(trust).unwrap()));
        poll_until_some(|| log.read_head().ok());
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let log = Arc::new(log);
    let server = witness_api::witness::serve(log.clone(), listener).unwrap();

    let screenshots = repository_path("target/interop/screenshots").join(name);
    fs::create_dir_all(&screenshots).unwrap();
    let issuer = derive_test_key(3).public_key().to_string();
    let browser_run = ProcessOutput::capture(
        Command::new(repository_path("target/interop/python/bin/python"))
            .arg(repository_path("tests/interop/python/browse.py"))
            .args([&server.url(), &issuer])
            .arg(if is_cosigned {
                "1 of 1 cosigner signed"
            } else {
                "None. Only by comparing"
            })
            .arg(screenshots)
            .current_dir(dir),
    );
    drop(server);
    let command = browser_run.assert_exit_status(0).stdout;
    run_witness(dir, command.split_whitespace().skip(1))
        .assert_exit_status(0)
        .assert_output_contains(&issuer);
}

/// Registers the entries that browse.py expects, and writes the files that it drops on the page.
fn populate_log(log: &Log, now_ms: &AtomicU64, dir: &Path) {
    let register = |statements: Vec<Statement>| {
        let batch = Vec::from_iter(statements.iter().map(Statement::bytes));
        assert!(log.register_all(&batch).iter().all(Result::is_ok));
    };
    let (forking_issuer, mut totals) = (derive_test_key(3), [1; 70]);
    for (hour, anchor) in (1..).zip(sign_anchor_chain(&forking_issuer, 1, &totals)) {
        let mut claim = *anchor.epoch_claim().unwrap();
        claim.start_ms += if hour == 41 { 45 * 60_000 } else { 0 };
        now_ms.store(claim.end_ms + 2000, Relaxed);
        let others = (0..hour / 8)
            .map(|number| sign_test_envelope(&derive_test_key(2), 100 * hour + number));
        register(others.chain(claim.sign(&forking_issuer)).collect());
    }
    totals[59] = 2;
    let rejected = &sign_checkpoint_chain(&forking_issuer, 1, &totals)[59];
    let conflicting = Statement::sign_checkpoint_anchor(rejected, &forking_issuer).unwrap();
    log.register(conflicting.bytes()).unwrap_err();

    let (books, issuer) = (
        AuditCase::honest(),
        crate::support::books::issuer_secret_key(),
    );
    now_ms.fetch_max(books.checkpoints[2].claims().end_ms, Relaxed);
    let receipts = [books.receipts[0].hash(), books.receipts[1].hash()];
    let tree = ReceiptTree::new(&books.checkpoints[0], receipts).unwrap();
    let anchor = |checkpoint| Statement::sign_checkpoint_anchor(checkpoint, &issuer).unwrap();
    let claim = *anchor(&books.checkpoints[0]).epoch_claim().unwrap();
    let rooted = claim.sign_with_root(Some(tree.root()), &issuer).unwrap();
    register(vec![rooted.clone()]);
    register(books.checkpoints[1..].iter().map(anchor).collect());
    let receipt_proof = ReceiptProof {
        receipt: books.receipts[1].bytes().into(),
        path: tree.path(1, &receipts).unwrap(),
        anchor: log
            .read_transparent_statement(&rooted.id())
            .unwrap()
            .unwrap(),
    };
    let anchored = ReceiptAnchor::from_receipt(&books.receipts[0])
        .sign(&issuer)
        .unwrap();
    register(vec![
        anchored.clone(),
        sign_test_envelope(&derive_test_key(2), 7),
    ]);

    let presented = |index: usize| {
        format!(
            "{:#}\n",
            books.receipts[index].present(&issuer.public_key())
        )
    };
    let proof = log
        .read_transparent_statement(&anchored.id())
        .unwrap()
        .unwrap();
    for (file, bytes) in [
        ("anchored.json", presented(0).as_bytes()),
        ("private.json", presented(3).as_bytes()),
        ("books.cbor", &books.encode_objects().concat()),
        ("refused.cbor", rejected.bytes()),
        ("proof.scitt", &proof),
        ("receipt.proof", &receipt_proof.to_bytes()),
        ("plain.bin", &7_u64.to_le_bytes()),
    ] {
        fs::write(dir.join(file), bytes).unwrap();
    }
}
