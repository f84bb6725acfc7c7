//! Books and extracts that are large enough to spill to temporary files.

use std::fs;

use super::command::CaseDirectory;
use crate::support::{ProcessOutput, books::*, build_witness_command};

#[test]
fn findings_are_identical_with_or_without_temporary_files() {
    let long_ref = |number: u64| format!("tx-{number}-{}", "x".repeat(30_000));
    let spends = (0..200).map(|number| {
        let mut receipt = build_spend_receipt(number, START + number * 1000);
        receipt.payment_ref = Some(long_ref(number));
        receipt
    });
    let mut case = AuditCase::from_spends(&issuer_secret_key(), spends.collect(), 1);
    case.rows_mut()[3].amount = "1".into();
    case.rows_mut()[190].reference = long_ref(999);
    case.receipts.reverse();
    let fixture = CaseDirectory::from_case(&case);
    fs::create_dir(fixture.path("tmp")).unwrap();
    let audit = |temporary| {
        let mut audit = build_witness_command(&fixture.path(""));
        audit
            .args(fixture.arguments.split_whitespace())
            .arg("--json");
        ProcessOutput::capture(audit.env("TMPDIR", fixture.path(temporary))).assert_exit_status(1)
    };

    let (spilled, in_memory) = (
        audit("tmp"),
        audit("missing").assert_output_contains("TMPDIR"),
    );
    assert!(spilled.stderr.is_empty() && spilled.stdout == in_memory.stdout);
    assert_eq!(fs::read_dir(fixture.path("tmp")).unwrap().count(), 0);
    let report = spilled.parse_json();
    let findings = report["findings"].as_array().unwrap().iter();
    let mut actual: Vec<_> = findings
        .map(|finding| format!("{} {:.7}", finding["code"], finding["id"].as_str().unwrap()))
        .collect();
    actual.sort();
    let expected = [
        "\"receipt-without-settlement\" tx-190-",
        "\"settlement-mismatch\" tx-3-xx",
        "\"settlement-without-receipt\" tx-999-",
    ];
    assert_eq!(actual, expected);
    assert_eq!(report["counts"]["matched"], 198);
}
