//! Monitor checks of a real witness's history, both authentic and falsified with the witness's key.

use std::{fs, path::Path};

use cedulon_core::{
    format::{Hash, SecretKey, Signer},
    scitt::{HistoryPage, Statement, Stream},
};

use super::{assert_misbehaviour, run_monitor};
use crate::support::{
    ProcessOutput, derive_test_key,
    witness::{Witness, sign_anchor_chain},
};

fn check_history(dir: &Path, witness: &Witness, pages: &[u8]) -> ProcessOutput {
    fs::write(dir.join("history"), pages).unwrap();
    let flags = ["--history", "history", "--state", "state", "--json"];
    run_monitor(dir, &witness.url, witness.key, &flags)
}

#[test]
fn an_omission_from_a_history_is_proven() {
    let (dir, issuer) = (tempfile::tempdir().unwrap(), derive_test_key(2));
    let (dir, chain) = (dir.path(), sign_anchor_chain(&issuer, 1, &[1, 2, 3, 4]));
    let witness = Witness::start(dir, &[]);
    witness.register(&chain[..3]);
    assert_eq!(
        witness
            .post(sign_anchor_chain(&issuer, 1, &[1, 9])[1].bytes())
            .status(),
        409
    );
    witness.register(&[Statement::sign_succession(&derive_test_key(3), &issuer).unwrap()]);
    let history = |from| {
        witness
            .client()
            .fetch_history(&issuer.public_key(), from)
            .unwrap()
            .pages
            .concat()
    };
    let (complete, later_part) = (history(0), history(3));
    witness.register(&chain[3..]);
    let report = check_history(dir, &witness, &[&complete[..], &later_part].concat())
        .assert_exit_status(0)
        .parse_json();
    assert_eq!(report["afterHistories"], 1);

    let secret = fs::read_to_string(witness.data_directory.join("witness.key")).unwrap();
    let secret = SecretKey::from_pem(&secret).unwrap();
    let page = HistoryPage::from_statement(&Statement::parse(&complete).unwrap()).unwrap();
    let check_falsified = |edit: fn(&mut HistoryPage)| {
        let mut page = page.clone();
        edit(&mut page);
        check_history(dir, &witness, page.sign(&secret).unwrap().bytes())
    };
    let truncated = |page: &mut HistoryPage| {
        page.epochs.pop();
        page.stream = Some(Stream { first: 1, last: 2 });
    };
    for (omitted, run) in [
        ("epoch 3", check_falsified(truncated)),
        (
            "epoch 1",
            check_falsified(|page| (page.stream, page.epochs) = (None, Vec::new())),
        ),
        ("epoch 2", check_falsified(|page| _ = page.epochs.remove(1))),
        (
            "the evidence against epoch 2",
            check_falsified(|page| page.evidence.clear()),
        ),
        (
            "a succession",
            check_falsified(|page| page.key_events.clear()),
        ),
    ] {
        let misbehaviour = assert_misbehaviour(dir, run, witness.key, "omission", true);
        let detail = misbehaviour["detail"].as_str().unwrap();
        assert!(
            detail.contains(&format!("leaves out {omitted},")),
            "{detail}"
        );
    }
    assert_misbehaviour(
        dir,
        check_falsified(|page| page.root = Hash::default()),
        witness.key,
        "fork",
        true,
    );
    assert_misbehaviour(
        dir,
        check_falsified(|page| page.tree_size = 99),
        witness.key,
        "rollback",
        false,
    );

    check_history(
        dir,
        &witness,
        page.sign(&derive_test_key(9)).unwrap().bytes(),
    )
    .assert_exit_status(2)
    .assert_output_contains("not the witness's key");
    for malformed in [&complete[..100], b"", chain[0].bytes()] {
        check_history(dir, &witness, malformed)
            .assert_exit_status(2)
            .assert_output_contains("history: not a signed history");
    }
}

#[test]
fn the_monitor_reads_histories_saved_by_the_history_command() {
    let (dir, issuer) = (tempfile::tempdir().unwrap(), derive_test_key(2));
    let (dir, chain) = (dir.path(), sign_anchor_chain(&issuer, 1, &[1, 2]));
    let witness = Witness::start(dir, &[]);
    let replay = || {
        run_monitor(
            dir,
            &witness.url,
            witness.key,
            &["--history", "kept", "--json"],
        )
    };
    fs::create_dir(dir.join("kept")).unwrap();
    replay()
        .assert_exit_status(2)
        .assert_output_contains("kept: no saved history");

    witness.register(&chain[..1]);
    witness.post(sign_anchor_chain(&issuer, 1, &[9])[0].bytes());
    let did = issuer.public_key().to_string();
    let arguments = witness.append_witness_flags(&["history", &did, "--save", "kept", "--json"]);
    let run = crate::support::run_witness(dir, arguments).assert_exit_status(1);
    assert_eq!(
        run.assert_output_contains("verify kept/fork-epoch-1")
            .parse_json()["ok"],
        false
    );
    witness.register(&chain[1..]);
    assert_eq!(
        replay().assert_exit_status(0).parse_json()["afterHistories"],
        1
    );

    let fetched = witness
        .client()
        .fetch_history(&issuer.public_key(), 0)
        .unwrap();
    let mut page =
        HistoryPage::from_statement(&Statement::parse(&fetched.pages[0]).unwrap()).unwrap();
    page.evidence.clear();
    let save_rejected_history = |name, bytes: &[u8]| {
        fs::write(dir.join(format!("kept/history-{name}-refused.cbor")), bytes).unwrap();
    };
    save_rejected_history("junk", b"<html>");
    save_rejected_history("stranger", page.sign(&derive_test_key(9)).unwrap().bytes());
    replay()
        .assert_exit_status(0)
        .assert_output_contains("junk-refused.cbor: passing over");
    let secret = fs::read_to_string(witness.data_directory.join("witness.key")).unwrap();
    let falsified = page.sign(&SecretKey::from_pem(&secret).unwrap()).unwrap();
    save_rejected_history("lie", &[falsified.bytes(), b"<html>"].concat());
    replay()
        .assert_exit_status(1)
        .assert_output_contains("leaves out the evidence");
}
