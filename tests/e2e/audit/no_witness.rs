//! An audit with no pinned witness cannot detect a second set of books.

use cedulon_verifier::audit::{Guarantee, Verdict};

use super::{
    command::CaseDirectory,
    log::{WitnessFixture, create_forked_case},
    reports::assert_matches_schema,
};
use crate::support::books::*;

#[test]
fn a_second_set_of_books_without_a_witness_exits_3() {
    let fixture = CaseDirectory::from_case(&create_forked_case());
    let run = fixture
        .audit_replacing("--no-witness", "")
        .assert_exit_status(3);
    run.assert_output_contains("witness-not-pinned")
        .assert_output_contains("--no-witness");
    fixture.audit("").assert_exit_status(0);
}

#[test]
fn a_missing_witness_changes_the_verdict_but_not_the_guarantee() {
    let mut case = create_forked_case();
    case.terms.no_witness = false;
    let report = case.audit();
    assert_findings(&report, &[], &["witness-not-pinned witness"]);
    assert_eq!(report.verdict(), Verdict::Conditional);
    assert_eq!(report.guarantee, Guarantee::Unconditional);
    assert_matches_schema(&report);
}

#[test]
fn no_witness_does_not_disable_a_pinned_witness() {
    let log = WitnessFixture::with_checkpoints(&AuditCase::honest().checkpoints);
    let mut case = create_forked_case();
    case.terms.no_witness = true;
    let report = log.audit_with_edited_histories(&mut case, |_| {});
    assert_eq!(report.verdict(), Verdict::Failed);
}

#[test]
fn a_plan_without_a_witness_exits_3_unless_it_sets_no_witness() {
    let account = "[accounts.one]\naccount = 'acct'\nrail = 'bank'\nissuer_keys = ['issuer.pub']\n\
        books = ['books.cbor']\nextracts = ['extract.json']\nrail_keys = ['rail.pub']\n";
    for (plan, status) in [
        (account.to_owned(), 3),
        (format!("no_witness = true\n{account}"), 0),
        (format!("{account}no_witness = true\n"), 0),
    ] {
        let fixture = CaseDirectory::from_case(&AuditCase::honest());
        fixture.write_file("audit.toml", plan);
        let period = format!("--from {START} --to {}", START + 3 * HOUR);
        let run = fixture.run(&format!("audit --plan audit.toml --json {period}"));
        let report = run.assert_exit_status(status).parse_json();
        let evidence = report["evidence"].as_str().unwrap();
        let repeated = fixture.run(&format!("audit --plan {evidence}/audit.toml"));
        repeated.assert_exit_status(status);
    }
}
