//! The three report formats: terminal, HTML and JSON.

use cedulon_verifier::audit::{Evidence, Report, Terms};
use serde_json::json;

use super::command::CaseDirectory;
use crate::support::{books::*, read_json, repository_path};

#[test]
fn human_readable_reports_start_with_the_guarantee_and_warnings() {
    let fixture = CaseDirectory::from_case(&AuditCase::honest());
    let run = fixture
        .audit_replacing("--rail-key rail.pub", "--html page.html")
        .assert_exit_status(3);
    let head = run.stdout.lines().take(6).collect::<Vec<_>>().join("\n");
    for text in [
        "WITH CONDITIONS",
        "conditional",
        "unchecked",
        "1 unauthenticated-extract",
    ] {
        assert!(head.contains(text), "{head}");
    }
    let page = std::fs::read_to_string(fixture.path("page.html")).unwrap();
    let top = page.split_once("Totals by currency").unwrap().0;
    for text in [
        "<h1>Passed, with conditions",
        ">conditional<",
        "settlements come from the rail",
    ] {
        assert!(top.contains(text), "{top}");
    }
}

#[test]
fn a_failed_report_starts_with_the_amount_instead_of_a_guarantee() {
    let mut case = AuditCase::honest();
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(7400, START)));
    let fixture = CaseDirectory::from_case(&case);
    let terminal = fixture
        .audit("--html page.html")
        .assert_exit_status(1)
        .stdout;
    let headline = "75.00 USD left the account and is unaccounted for.";
    assert!(
        terminal.starts_with(&format!("FAILED\n  {headline}")),
        "{terminal}"
    );
    let page = std::fs::read_to_string(fixture.path("page.html")).unwrap();
    assert!(page.split_once("</header>").unwrap().0.contains(headline));
    for text in [terminal, page].map(|text| text.to_lowercase()) {
        assert!(
            !text.contains("unconditional") && !text.contains("guarantee"),
            "{text}"
        );
        // The pinned key may be the auditor's own.
        assert!(!text.contains("signed by the rail") && text.contains("signed by the pinned key"));
    }
}

#[test]
fn many_findings_are_truncated_in_every_format_except_json() {
    let mut case = AuditCase::honest();
    case.rows_mut().extend(
        (6..1006).filter_map(|number| build_settlement_row(&build_spend_receipt(number, START))),
    );
    let fixture = CaseDirectory::from_case(&case);
    let run = fixture
        .audit("")
        .assert_exit_status(1)
        .assert_output_contains("1000 settlement-without-receipt")
        .assert_output_contains("and 995 more");
    assert!(run.stdout.lines().count() < 45);
    assert_eq!(
        fixture.audit("--json").parse_json()["findings"]
            .as_array()
            .unwrap()
            .len(),
        1000
    );
    assert!(case.audit().to_html().contains("And 800 more"));
}

#[test]
fn untrusted_text_is_escaped_in_reports() {
    let hostile = "<script>\x1b[2J\nPASSED\u{202e}";
    let mut case = AuditCase::honest();
    let row = &mut case.rows_mut()[0];
    (row.reference, row.currency, row.amount) = (hostile.into(), hostile.into(), hostile.into());
    (case.extracts[0].scope.account_id, case.terms.account) = (hostile.into(), None);
    let terminal = CaseDirectory::from_case(&case)
        .audit_replacing("--account acct", "")
        .assert_exit_status(1)
        .stdout;
    let page = case.audit().to_html();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    for text in [terminal, page] {
        assert!(
            !text.contains(['\x1b', '\u{202e}']) && !text.contains("\nPASSED"),
            "{text}"
        );
    }
}

/// Asserts that `report` validates against the published JSON schema, and that the schema rejects
/// an unknown member.
#[track_caller]
pub(super) fn assert_matches_schema(report: &Report) {
    let schema = read_json(&repository_path("docs/audit-report.schema.json"));
    let mut report = json!(report);
    jsonschema::validate(&schema, &report).unwrap_or_else(|error| panic!("{error}: {report:#}"));
    report["counts"]["unlisted"] = 1.into();
    assert!(!jsonschema::is_valid(&schema, &report));
}

#[test]
fn json_reports_match_the_published_schema() {
    let mut case = AuditCase::honest();
    assert_matches_schema(&case.audit());
    case.terms = Terms {
        issuer_keys: case.terms.issuer_keys,
        ..Terms::default()
    };
    assert_matches_schema(&case.audit_with(Evidence {
        settlements: Some(Vec::new()),
        ..Evidence::default()
    }));
}
