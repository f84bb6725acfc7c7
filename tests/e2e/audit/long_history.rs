//! An issuer with a long history: an audit fetches only its period, with the same verdict as for
//! the complete history.

use std::fs;

use cedulon_core::{
    format::{SecretKey, Signer},
    objects::{Checkpoint, Signed},
    scitt::{EpochSelection, History, HistoryPage, Statement},
};
use cedulon_verifier::audit::{Evidence, Suppression};

use super::log::WitnessFixture;
use crate::support::{books::*, run_witness};

const EPOCH_COUNT: u64 = 3000;

/// Returns the books of hour 2000, a witness with evidence against epochs 900 and 2900, and all
/// checkpoints.
fn create_long_history() -> (AuditCase, WitnessFixture, Vec<Signed<Checkpoint>>) {
    let mut case = AuditCase::from_spends(
        &issuer_secret_key(),
        vec![build_spend_receipt(0, START + 2000 * HOUR)],
        EPOCH_COUNT,
    );
    let (checkpoints, log) = (
        case.checkpoints.clone(),
        WitnessFixture::with_checkpoints(&[]),
    );
    let anchor =
        |checkpoint| Statement::sign_checkpoint_anchor(checkpoint, &issuer_secret_key()).unwrap();
    let anchors: Vec<_> = checkpoints.iter().map(anchor).collect();
    let results = log.witness.client().register_all(&anchors).unwrap();
    assert!(results.iter().all(Result::is_ok));
    for epoch in [900, 2900] {
        assert_eq!(
            log.post_checkpoint(&sign_conflicting_checkpoint(&checkpoints[epoch - 1])),
            409
        );
    }
    case.retain_hours(2000..2001);
    case.later_checkpoints = vec![checkpoints[1999].clone()];
    (case, log, checkpoints)
}

fn sign_conflicting_checkpoint(checkpoint: &Signed<Checkpoint>) -> Signed<Checkpoint> {
    let claims = Checkpoint {
        totals: None,
        ..checkpoint.claims().clone()
    };
    Signed::sign(claims, &issuer_secret_key()).unwrap()
}

#[test]
fn a_partial_history_gives_the_same_findings_as_the_complete_history() {
    let (mut case, log, checkpoints) = create_long_history();
    let dir = log.dir.path();
    log.witness.post(
        Statement::sign_revocation(&issuer_secret_key())
            .unwrap()
            .bytes(),
    );
    fs::write(dir.join("after.cbor"), checkpoints[1999].bytes()).unwrap();
    let witness_flags = format!(
        "--after after.cbor --json {ANY_DELAY} --witness-key {}",
        log.witness.key
    );

    let compare = |case: &mut AuditCase, suppression, findings: &[&str], warnings: &[&str]| {
        let complete = log.audit(case, suppression);
        assert_findings(&complete, findings, warnings);
        for source in [
            format!("--witness {} --save kept", log.witness.url),
            "--history kept".into(),
        ] {
            let arguments = format!("{} {witness_flags} {source}", case.write_files(dir));
            let (partial, complete) = (
                run_witness(dir, arguments.split(' ')).parse_json(),
                serde_json::json!(complete),
            );
            for member in ["suppression", "guarantee", "warnings"] {
                assert_eq!(partial[member], complete[member]);
            }
            assert_eq!(
                partial["findings"].as_array().unwrap().len(),
                findings.len()
            );
            assert_eq!(
                partial["issuers"][0]["epochs"],
                complete["issuers"][0]["epochs"]
            );
        }
    };
    let evidence = [
        "equivocation epoch-900: outside",
        "equivocation epoch-2900: outside",
    ];
    compare(&mut case, Suppression::RuledOut, &[], &evidence);

    // The period starts two epochs before the books do.
    case.terms.from_ms = Some(START + 1998 * HOUR);
    case.extracts[0].scope.window_start_ms = START + 1998 * HOUR;
    compare(
        &mut case,
        Suppression::Detected,
        &["prefix-deleted epoch-1999", "prefix-deleted epoch-2000"],
        &evidence,
    );

    let selection = EpochSelection {
        epochs: Some(2000..=2001),
        time_ms: Some(START + 1998 * HOUR..START + 2001 * HOUR),
    };
    let partial = log
        .witness
        .client()
        .fetch_selected_history(&issuer_secret_key().public_key(), &selection)
        .unwrap();
    assert_eq!(
        (partial.epochs.len(), partial.evidence.len()),
        (2 * HistoryPage::MAX_EPOCHS + 2, 2)
    );
    assert!(partial.revoked_ms.is_some());

    // A partial history fetched for one period is invalid for another period.
    case.terms.from_ms = Some(START + 1000 * HOUR);
    let histories = vec![Ok(partial)];
    let report = case.audit_with(Evidence {
        histories,
        ..case.build_evidence()
    });
    assert!(format_findings(&report.findings).contains(&"witness-invalid witness".into()));

    let arguments = format!(
        "monitor {} --witness-key {} --history kept",
        log.witness.url, log.witness.key
    );
    run_witness(dir, arguments.split(' ')).assert_exit_status(0);
}

#[test]
fn a_history_page_that_skips_evidence_is_detected() {
    let (_, log, checkpoints) = create_long_history();
    let (dir, key) = (log.dir.path(), issuer_secret_key().public_key());
    let mut pages = log
        .witness
        .client()
        .fetch_selected_history(&key, &EpochSelection::default())
        .unwrap()
        .pages;
    assert_eq!(pages.len(), 3);
    let verify = |pages: &[Vec<u8>]| History::verify(pages.to_vec(), log.witness.key, key);
    assert!(verify(&pages).is_ok() && verify(&pages[..2]).is_err());
    pages.remove(1);
    assert!(verify(&pages).is_err());

    let mut first = HistoryPage::from_statement(&Statement::parse(&pages[0]).unwrap()).unwrap();
    first.next_evidence = Some(2900);
    let secret = fs::read_to_string(log.witness.data_directory.join("witness.key")).unwrap();
    fs::write(
        dir.join("forged-page"),
        first
            .sign(&SecretKey::from_pem(&secret).unwrap())
            .unwrap()
            .bytes(),
    )
    .unwrap();
    let pinned = format!("--witness-key {}", log.witness.key);
    let arguments = format!("monitor {} {pinned} --history forged-page", log.witness.url);
    run_witness(dir, arguments.split(' '))
        .assert_exit_status(1)
        .assert_output_contains("the evidence against epoch 900");

    // `anchor` still detects that the checkpoint would fork an old epoch.
    fs::write(
        dir.join("conflicting.cbor"),
        sign_conflicting_checkpoint(&checkpoints[1500]).bytes(),
    )
    .unwrap();
    fs::write(dir.join("issuer.key"), issuer_secret_key().to_pem()).unwrap();
    let arguments = format!(
        "anchor conflicting.cbor --key issuer.key --witness {} {pinned}",
        log.witness.url
    );
    run_witness(dir, arguments.split(' '))
        .assert_exit_status(1)
        .assert_output_contains("Nothing was sent");
}
