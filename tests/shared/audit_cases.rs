//! The audit cases of a separate implementation, through the real binary.

use std::fs;

use serde_json::Value;

use crate::support::{read_json, run_witness, shared_path};

#[test]
fn every_case_gets_its_verdict() {
    let cases: Vec<_> = fs::read_dir(shared_path("vectors/books"))
        .unwrap()
        .collect();
    assert_eq!(cases.len(), 28);
    for dir in cases.into_iter().map(|entry| entry.unwrap().path()) {
        let case = read_json(&dir.join("case.json"));
        let parse_strings = |list: &Value| -> Vec<String> {
            serde_json::from_value(list.clone()).unwrap_or_default()
        };
        let (expect, args) = (&case["expect"], parse_strings(&case["args"]));
        let run_audit = |flags: &[&str]| {
            let case_args = args.iter().map(String::as_str);
            run_witness(&dir, flags.iter().copied().chain(case_args))
        };
        let status = match (expect["ok"] == true, expect["guarantee"] == "conditional") {
            (false, _) => 1,
            (true, true) => 3,
            (true, false) => 0,
        };
        let run = run_audit(&["audit", "--json", "--no-witness"]);
        let report = run.assert_exit_status(status).parse_json();
        // No case has a witness, so without `--no-witness` none exits with 0, and each guarantee is
        // unchanged.
        let by_default =
            run_audit(&["audit", "--json"]).assert_exit_status(if status == 1 { 1 } else { 3 });
        assert_eq!(by_default.parse_json()["guarantee"], report["guarantee"]);
        let context = format!("{}: {report:#}", dir.display());
        let has_code = |list: &str, codes: &str| {
            let mut findings = report[list].as_array().unwrap().iter();
            findings.any(|finding| codes.split('|').any(|code| finding["code"] == code))
        };
        for member in ["ok", "guarantee", "suppression"] {
            assert!(
                expect[member].is_null() || expect[member] == report[member],
                "{context}"
            );
        }
        for list in ["findings", "warnings"] {
            assert!(
                parse_strings(&expect[list])
                    .iter()
                    .all(|code| has_code(list, code)),
                "{context}"
            );
        }
        assert!(
            !parse_strings(&expect["absent"])
                .iter()
                .any(|code| has_code("findings", code)),
            "{context}"
        );
        let findings = report["findings"].to_string();
        assert!(
            parse_strings(&expect["names"])
                .iter()
                .all(|name| findings.contains(name)),
            "{context}"
        );
    }
}
