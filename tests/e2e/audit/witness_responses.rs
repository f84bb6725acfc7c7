//! Audits with multiple, saved or falsified history responses from a witness.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use cedulon_core::{
    format::Signer,
    scitt::{EpochClaim, HistoryPage, Statement},
};
use cedulon_verifier::audit::Evidence;

use super::log::{WitnessFixture, create_forked_case};
use crate::support::{ProcessOutput, books::*, derive_test_key, run_witness};

#[test]
fn the_order_of_several_histories_changes_no_verdict() {
    let mut case = AuditCase::honest();
    case.terms.max_delay_ms = Some(ANY_DELAY_MS);
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    let previous_history = log
        .witness
        .client()
        .fetch_history(&issuer_secret_key().public_key(), 0)
        .unwrap();
    assert_eq!(
        log.post_checkpoint(&create_forked_case().checkpoints[2]),
        409
    );
    for index in [0, 1] {
        let report = log.audit_with_edited_histories(&mut case, |histories| {
            histories.insert(index, previous_history.clone())
        });
        assert_findings(&report, &["equivocation epoch-3"], &[]);

        // A later response that omits the evidence still reports the fork, plus `witness-invalid`.
        let mut later_history = previous_history.clone();
        later_history.tree_size = 99;
        let report = log.audit_with_edited_histories(&mut case, |histories| {
            histories.insert(index, later_history)
        });
        assert_findings(&report, &["witness-invalid", "equivocation epoch-3"], &[]);
    }
}

#[test]
fn a_report_warns_if_the_client_cannot_persist_tree_heads() {
    let case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    let dir = log.dir.path();
    let arguments = format!("{} {ANY_DELAY}", case.write_files(dir));
    let audit = |state: &str| {
        let mut audit = crate::support::build_witness_command(dir);
        audit
            .env("WITNESS_STATE", dir.join(state))
            .env("WITNESS_URL", &log.witness.url);
        audit.env("WITNESS_KEY", log.witness.key.to_string());
        ProcessOutput::capture(audit.args(arguments.split(' ')))
            .assert_exit_status(0)
            .assert_output_contains("ruled-out")
            .stdout
    };
    assert!(audit("books.cbor/state").contains("remembers nothing"));
    assert!(!audit("state").contains("remembers nothing"));
}

#[test]
fn an_audit_accepts_multiple_witness_keys() {
    let case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    let (dir, url) = (log.dir.path(), &log.witness.url);
    let (current_key, previous_key) = (log.witness.key, derive_test_key(8).public_key());
    for [one, other] in [[current_key, previous_key], [previous_key, current_key]] {
        let arguments = format!(
            "{} {ANY_DELAY} --witness-key {one} --witness-key {other}",
            case.write_files(dir)
        );
        for source in [
            format!("--witness {url} --save kept"),
            "--history kept".into(),
        ] {
            run_witness(dir, format!("{arguments} {source}").split(' '))
                .assert_exit_status(0)
                .assert_output_contains("ruled-out");
        }
    }
}

#[test]
fn a_saved_audit_with_a_fork_is_reproducible_offline() {
    let WitnessFixture {
        witness: server,
        dir,
    } = WitnessFixture::with_checkpoints(&AuditCase::honest().checkpoints);
    let (dir, witness_key) = (dir.path(), server.key);
    let arguments = format!(
        "{} --json --witness-key {witness_key}",
        create_forked_case().write_files(dir)
    );
    let audit = |extra_arguments: &str| {
        run_witness(dir, format!("{arguments} {extra_arguments}").split(' '))
    };
    let online = format!("--witness {} --save proofs", server.url);
    let report = audit(&online)
        .assert_exit_status(1)
        .assert_output_contains("witness verify proofs/fork-epoch-3")
        .parse_json();
    server.stop();
    audit(&online)
        .assert_exit_status(2)
        .assert_output_contains("cannot reach");
    assert_eq!(
        audit("--history proofs").assert_exit_status(1).parse_json(),
        report
    );

    let mut saved: Vec<_> = fs::read_dir(dir.join("proofs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    saved.sort();
    run_witness(dir, ["verify".as_ref(), saved[0].as_os_str()])
        .assert_exit_status(0)
        .assert_output_contains(&issuer_secret_key().public_key().to_string());
    let history = fs::read(&saved[1]).unwrap();
    fs::write(&saved[1], &history[..history.len() - 1]).unwrap();
    assert_eq!(
        audit("--history proofs").assert_exit_status(1).parse_json()["findings"][0]["code"],
        "witness-invalid"
    );
}

/// Serves one history request with `page`, after setting the request's nonce and applying
/// `falsify`. Returns the server's URL.
fn start_dishonest_witness(mut page: HistoryPage, falsify: fn(&mut HistoryPage)) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        page.nonce = const_hex::decode(&request[0].split_once("nonce=").unwrap().1[..32]).unwrap();
        falsify(&mut page);
        let body = page.sign(&derive_test_key(8)).unwrap().bytes().to_vec();
        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
        stream
            .write_all(&[head.as_bytes(), &body].concat())
            .unwrap();
    });
    url
}

#[test]
fn a_falsified_history_is_reported_only_as_witness_invalid() {
    let case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    let history = log
        .witness
        .client()
        .fetch_history(&issuer_secret_key().public_key(), 0)
        .unwrap();
    let page = HistoryPage::from_statement(&Statement::parse(&history.pages[0]).unwrap()).unwrap();
    let arguments = format!(
        "{} {ANY_DELAY} --json --witness-key {}",
        case.write_files(log.dir.path()),
        derive_test_key(8).public_key()
    );
    let audit = |falsify| {
        let arguments = format!(
            "{arguments} --save kept --witness {}",
            start_dishonest_witness(page.clone(), falsify)
        );
        run_witness(log.dir.path(), arguments.split(' '))
    };
    assert_eq!(
        audit(|_| {}).assert_exit_status(0).parse_json()["suppression"],
        "ruled-out"
    );
    audit(|_| {}).assert_exit_status(0);
    let offline = format!("{arguments} --history kept --save kept");
    run_witness(log.dir.path(), offline.split(' ')).assert_exit_status(0);
    assert_eq!(
        fs::read_dir(log.dir.path().join("kept")).unwrap().count(),
        2,
        "each fetched response is saved once, even if two have the same timestamp"
    );

    let invented_epoch = |page: &mut HistoryPage| {
        let claim = EpochClaim::from_checkpoint(&create_forked_case().checkpoints[2]).unwrap();
        page.epochs[2].statement = claim.sign(&derive_test_key(8)).unwrap().bytes().to_vec();
    };
    type Falsification = fn(&mut HistoryPage);
    let falsifications: [(Falsification, _); 5] = [
        (invented_epoch, "not a checkpoint signed by the issuer"),
        (|page| page.nonce = vec![0; 16], "replay"),
        (
            |page| drop(page.epochs.pop()),
            "ends before the last logged epoch",
        ),
        (|page| drop(page.epochs.remove(1)), "left out"),
        (|page| page.root.0[0] ^= 1, "not proven"),
    ];
    for (falsify, cause) in falsifications {
        let report = audit(falsify)
            .assert_exit_status(1)
            .assert_output_contains(cause)
            .parse_json();
        let [finding] = &report["findings"].as_array().unwrap()[..] else {
            panic!("{report:#}")
        };
        assert_eq!(finding["code"], "witness-invalid");
        assert_eq!(report["suppression"], "unchecked");

        // The falsified response is saved as signed. The previous valid one does not mask it.
        let saved_files = cedulon_books::list_files(&log.dir.path().join("kept")).unwrap();
        let signed = Statement::verify(&fs::read(saved_files.last().unwrap()).unwrap()).unwrap();
        assert_eq!(*signed.issuer(), derive_test_key(8).public_key());
        let offline = run_witness(
            log.dir.path(),
            format!("{arguments} --history kept").split(' '),
        );
        offline
            .assert_exit_status(1)
            .assert_output_contains(if cause == "replay" {
                "was rejected"
            } else {
                cause
            });
    }
}

#[test]
fn a_pinned_witness_requires_a_history_from_the_genesis() {
    let mut case = AuditCase::honest();
    let log = WitnessFixture::with_checkpoints(&case.checkpoints);
    case.terms.witness_key = Some(log.witness.key);
    assert_findings(&case.audit(), &["witness-invalid"], &[]);
    let histories = vec![Ok(log
        .witness
        .client()
        .fetch_history(&issuer_secret_key().public_key(), 2)
        .unwrap())];
    assert_findings(
        &case.audit_with(Evidence {
            histories,
            ..case.build_evidence()
        }),
        &["witness-invalid"],
        &[],
    );
}
