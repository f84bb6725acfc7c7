//! `--quorum`: every command rejects a split view that the cosigners did not sign.

use std::fs;

use cedulon_core::{
    format::{Hash, Signer},
    scitt::Statement,
    tlog::{ConsistencyProof, KeyRole, NoteKey, SignedHead, TrustPolicy},
};
use cedulon_verifier::audit::Evidence;

use super::{cosigning::CosignerFixture, dishonest, run_monitor, run_verify};
use crate::support::{
    books::{ANY_DELAY, ANY_DELAY_MS, AuditCase, assert_findings, issuer_secret_key},
    derive_test_key,
    tlog::copy_witness_data,
    witness::{Witness, sign_test_envelope},
};

#[test]
fn verify_and_monitor_reject_a_view_without_cosignatures() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, copy) = (dir.path(), dir.path().join("copy"));
    let fixture = CosignerFixture::new(dir);
    copy_witness_data(dir, &copy);
    let (log, split) = (fixture.start_log(dir), Witness::start(&copy, &[]));
    log.wait_for_tree_head(4);
    for (witness, name, number) in [(&log, "true.scitt", 50), (&split, "split.scitt", 60)] {
        let anchored = witness
            .client()
            .register(&sign_test_envelope(&derive_test_key(1), number))
            .unwrap();
        fs::write(dir.join(name), anchored.transparent_statement).unwrap();
        run_verify(dir, name, log.key, &[]).assert_exit_status(0);
    }
    let offline = |name| run_verify(dir, name, log.key, &["--quorum", "trust"]);
    let online =
        |name, url| run_verify(dir, name, log.key, &["--quorum", "trust", "--witness", url]);
    offline("true.scitt")
        .assert_exit_status(2)
        .assert_output_contains("add --witness URL");
    online("true.scitt", &log.url)
        .assert_exit_status(0)
        .assert_output_contains("by other at");
    online("split.scitt", &split.url)
        .assert_exit_status(1)
        .assert_output_contains("lacks a quorum");
    online("split.scitt", &log.url)
        .assert_exit_status(1)
        .assert_output_contains("does not contain the entry");
    assert!(!dir.join("split.tlog-proof").exists());

    let check = |url, flags: &[&str]| {
        run_monitor(dir, url, log.key, &[&["--quorum", "trust"], flags].concat())
    };
    check(&log.url, &["--max-age", "1h"])
        .assert_exit_status(0)
        .assert_output_contains("by other at");
    check(&log.url, &["--max-age", "0s"])
        .assert_exit_status(1)
        .assert_output_contains("too old");
    // A monitor that has seen only the split view cannot prove the fork, but still rejects the
    // view.
    run_monitor(&copy, &split.url, log.key, &["--quorum", "../trust"])
        .assert_exit_status(1)
        .assert_output_contains("lacks a quorum");

    fixture.cosigner.stop();
    offline("true.scitt").assert_exit_status(0);
    fs::copy(dir.join("true.tlog-proof"), dir.join("split.tlog-proof")).unwrap();
    offline("split.scitt")
        .assert_exit_status(1)
        .assert_output_contains("does not contain the entry");
    fs::write(dir.join("trust"), fixture.trust.split_once('\n').unwrap().1).unwrap();
    offline("true.scitt")
        .assert_exit_status(2)
        .assert_output_contains("add the line `log VKEY`");
}

fn format_log_line(origin: &str, signer: &dyn Signer) -> String {
    format!(
        "log {}\n",
        NoteKey::new(origin, KeyRole::Log, signer.public_key())
    )
}

#[test]
fn a_witness_cannot_use_the_origin_of_another_listed_log() {
    let dir = tempfile::tempdir().unwrap();
    let (server, own, other) = (
        dishonest::MockLogServer::start(),
        dishonest::create_secret_key(),
        derive_test_key(201),
    );
    let root = server.publish(&dishonest::build_log(&[]), &own);
    let sign = |signer: &dyn Signer| {
        SignedHead::sign(dishonest::ORIGIN, 1, root, signer)
            .unwrap()
            .to_string()
    };
    let both = sign(&own) + sign(&other).split_once("\n\n").unwrap().1;
    server.set_response("checkpoint", 200, both.as_bytes());
    let check = |logs: &[String]| {
        fs::write(dir.path().join("trust"), logs.concat() + "quorum none\n").unwrap();
        run_monitor(
            dir.path(),
            &server.url,
            dishonest::derive_public_key(),
            &["--quorum", "trust"],
        )
    };
    let (own_origin, other_origin) = (dishonest::ORIGIN, "elsewhere.example");
    check(&[
        format_log_line(own_origin, &own),
        format_log_line(other_origin, &other),
    ])
    .assert_exit_status(0);
    check(&[format_log_line(own_origin, &other)]).assert_exit_status(0);
    for listed in [&own, &derive_test_key(202)] {
        check(&[
            format_log_line(own_origin, &other),
            format_log_line(other_origin, listed),
        ])
        .assert_exit_status(1)
        .assert_output_contains("gives that origin");
    }
}

/// Starts a proxy that forwards history requests to `stale` and all others to `current`, and
/// returns its URL. If `first` is set, it is the first tree head served.
fn start_split_view_proxy(
    current: &Witness,
    stale: &Witness,
    mut first: Option<SignedHead>,
) -> String {
    use std::io::{BufRead, BufReader, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (current, stale) = (current.url.clone(), stale.url.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            if let Some(first) = first.take_if(|_| path == "/checkpoint") {
                let _ = stream.write_all(&dishonest::encode_response(
                    200,
                    first.to_string().as_bytes(),
                ));
                continue;
            }
            let base = if path.contains("history") {
                &stale
            } else {
                &current
            };
            let body = ureq::get(format!("{base}{path}"))
                .call()
                .unwrap()
                .body_mut()
                .read_to_vec();
            let _ = stream.write_all(&dishonest::encode_response(200, &body.unwrap()));
        }
    });
    url
}

#[test]
fn an_audit_rejects_an_uncosigned_or_stale_history() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, copy, case) = (dir.path(), dir.path().join("copy"), AuditCase::honest());
    let fixture = CosignerFixture::new(dir);
    copy_witness_data(dir, &copy);
    let (log, split) = (fixture.start_log(dir), Witness::start(&copy, &[]));
    let anchor =
        |checkpoint| Statement::sign_checkpoint_anchor(checkpoint, &issuer_secret_key()).unwrap();
    let anchors = Vec::from_iter(case.checkpoints.iter().map(anchor));
    log.wait_for_tree_head(4);
    log.register(&anchors);
    split.register(&anchors);
    log.register_envelopes(10..11);

    let arguments = format!(
        "{} {ANY_DELAY} --json --witness-key {}",
        case.write_files(dir),
        log.key
    );
    let audit = |extra_arguments: String| {
        // The quorum must protect an auditor that has no stored head for this witness.
        let _ = fs::remove_dir_all(crate::support::state_directory_in(dir).join("client"));
        crate::support::run_witness(dir, format!("{arguments} {extra_arguments}").split(' '))
    };
    let online = |url: &str| audit(format!("--quorum trust --witness {url}"));
    let report = audit(format!(
        "--quorum trust --witness {} --save proofs",
        log.url
    ))
    .assert_exit_status(0)
    .parse_json();
    assert_eq!(report["suppression"], "ruled-out");
    assert_eq!(
        report["issuers"][0]["witness"]["cosigned"][0]["name"],
        "other"
    );
    assert_eq!(
        audit("--quorum trust --history proofs".into())
            .assert_exit_status(0)
            .parse_json(),
        report
    );

    // The library also rejects cosignatures that were stale when the history was requested.
    let (client, mut case) = (log.client(), case.clone());
    case.terms.quorum =
        Some(TrustPolicy::parse(&fs::read_to_string(dir.join("trust")).unwrap()).unwrap());
    (case.terms.witness_key, case.terms.max_delay_ms) = (Some(log.key), Some(ANY_DELAY_MS));
    let (path, head) = (Vec::new(), client.fetch_tree_head().unwrap());
    let history = client
        .fetch_history(&issuer_secret_key().public_key(), 0)
        .unwrap();
    let cosigned = [
        ConsistencyProof {
            old_size: 0,
            path,
            head,
        },
        client.fetch_extension(history.tree_size).unwrap(),
    ];
    for (minutes_later, proofs, findings) in [
        (0, &cosigned[..], &[][..]),
        (11, &cosigned[..], &["witness-invalid witness: too old"][..]),
        (0, &cosigned[1..], &["witness-invalid witness: recent"][..]),
    ] {
        let mut history = history.clone();
        history.asked_ms = history.asked_ms.map(|ms| ms + minutes_later * 60_000);
        let (histories, cosigned) = (vec![Ok(history)], proofs.to_vec());
        assert_findings(
            &case.audit_with(Evidence {
                histories,
                cosigned,
                ..case.build_evidence()
            }),
            findings,
            &[],
        );
    }

    let assert_rejected = |run: crate::support::ProcessOutput, cause| {
        let report = run
            .assert_exit_status(1)
            .assert_output_contains(cause)
            .parse_json();
        assert_eq!(report["findings"][0]["code"], "witness-invalid");
        assert_eq!(report["suppression"], "unchecked");
    };
    assert_rejected(online(&split.url), "lacks a quorum");
    assert_rejected(
        online(&start_split_view_proxy(&log, &split, None)),
        "the log already had 8",
    );
    // A small, recent head of another listed log must not set the minimum tree size for this log's
    // histories.
    let small =
        SignedHead::sign("small.example", 1, Hash::default(), &derive_test_key(201)).unwrap();
    let logs = format!(
        "log {}\n{}",
        log.read_vkey("witness"),
        format_log_line("small.example", &derive_test_key(201))
    );
    fs::write(dir.join("two-logs"), logs + "quorum none\n").unwrap();
    let url = start_split_view_proxy(&split, &split, Some(small));
    assert_rejected(
        audit(format!("--quorum two-logs --witness {url}")),
        "gives that origin",
    );
    split.register_envelopes(20..21);
    assert_rejected(
        online(&start_split_view_proxy(&log, &split, None)),
        "no tree head is shown to extend",
    );
    audit(format!("--witness {} --save split", split.url)).assert_exit_status(0);
    assert_rejected(
        audit("--quorum trust --history split".into()),
        "is not cosigned",
    );

    let key = issuer_secret_key().public_key().to_string();
    let saved = fs::read_dir(dir.join("proofs"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let saved = saved.max().unwrap();
    let flags = ["--history", saved.to_str().unwrap(), "--issuer", &key];
    run_monitor(dir, &log.url, log.key, &flags)
        .assert_exit_status(0)
        .assert_output_contains("epoch 3");
}
