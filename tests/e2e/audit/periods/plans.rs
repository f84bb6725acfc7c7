//! Consecutive runs of `witness audit --plan` over files.

use std::{fs, ops::Range, path::PathBuf};

use cedulon_core::format::Signer;
use cedulon_verifier::audit::Period;
use serde_json::json;

use super::MINUTE;
use crate::{
    audit::{command::CaseDirectory, log::WitnessFixture, plan::format_witness_table},
    support::{ProcessOutput, books::*, derive_test_key, read_json},
};

pub(super) const TABLE: &str = r#"
[accounts.bank]
account = "acct"
rail = "bank"
issuer_keys = ["issuer.pub"]
books = ["books/{period}"]
extracts = ["bank/{period}.json"]
rail_keys = ["rail.pub"]
booking_lag = "20m"
"#;

fn get_period(hours: &Range<u64>) -> Period {
    Period {
        start_ms: START + hours.start * HOUR,
        end_ms: START + hours.end * HOUR,
    }
}

/// Writes the books and the extract of `hours`, and audits them under `plan`.
pub(super) fn audit_hours(
    directory: &CaseDirectory,
    case: &AuditCase,
    plan: &str,
    hours: Range<u64>,
) -> ProcessOutput {
    let (period, mut case) = (get_period(&hours), case.clone());
    case.retain_hours(hours);
    directory
        .write_file("audit.toml", plan)
        .write_file(
            &format!("books/{}/books.cbor", period.label()),
            case.encode_objects().concat(),
        )
        .write_file(
            &format!("bank/{}.json", period.label()),
            case.build_evidence().extracts[0].1.to_json(),
        )
        .run(&format!(
            "audit --plan audit.toml --json --from {} --to {}",
            period.start_ms, period.end_ms
        ))
}

fn get_carried_path(directory: &CaseDirectory, hours: Range<u64>) -> PathBuf {
    directory.path(&format!(
        "evidence/{}/bank/carried-out.json",
        get_period(&hours).label()
    ))
}

/// Rewrites a carried state with only the members that format version 1 has.
fn convert_to_version_1(path: PathBuf) {
    let mut record = read_json(&path)["record"].take();
    let members = ["endMs", "open", "rows", "receipts", "checkpoints"];
    record
        .as_object_mut()
        .unwrap()
        .retain(|name, _| members.contains(&name.as_str()));
    fs::write(path, json!({"version": 1, "record": record}).to_string()).unwrap();
}

#[test]
fn witnessed_books_of_one_period_each_pass_with_a_booking_lag() {
    let case = AuditCase::honest();
    let (log, directory) = (
        WitnessFixture::with_checkpoints(&case.checkpoints),
        CaseDirectory::from_case(&case),
    );
    let witnesses = format_witness_table(&log.witness);
    let plan = format!("max_delay = \"36500d\"\n{witnesses}{TABLE}");
    for hour in 0..3 {
        let report = audit_hours(&directory, &case, &plan, hour..hour + 1)
            .assert_exit_status(0)
            .parse_json();
        assert_eq!(report["accounts"][0]["report"]["suppression"], "ruled-out");
    }

    // A first period that starts after the genesis, with an `after` that stays in the plan.
    let directory = CaseDirectory::from_case(&case);
    directory.write_file("before.cbor", case.checkpoints[0].bytes());
    let plan = format!("{plan}after = [\"before.cbor\"]");
    for hour in 1..3 {
        audit_hours(&directory, &case, &plan, hour..hour + 1).assert_exit_status(0);
    }
}

#[test]
fn a_removed_account_with_undecided_payments_warns_until_it_is_closed() {
    let mut case = AuditCase::honest();
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(
            9,
            START + HOUR - MINUTE,
        )));
    let directory = CaseDirectory::from_case(&case);
    audit_hours(
        &directory,
        &case,
        &format!("no_witness = true{TABLE}"),
        0..1,
    )
    .assert_exit_status(3)
    .assert_output_contains("in-transit");

    // Another account reuses the table's name.
    let mut other = AuditCase::from_spends(&derive_test_key(7), Vec::new(), 3);
    other.retain_hours(0..3);
    other.extracts[0].scope.account_id = "other".into();
    directory
        .write_file("other.pub", derive_test_key(7).public_key().to_pem())
        .write_file("other.cbor", other.encode_objects().concat())
        .write_file("other.json", other.build_evidence().extracts[0].1.to_json());
    let plan = format!("no_witness = true{TABLE}")
        .replace("acct", "other")
        .replace("issuer.pub", "other.pub")
        .replace("books/{period}", "other.cbor")
        .replace("bank/{period}.json", "other.json");
    for hour in [1, 2] {
        let report = audit_hours(&directory, &case, &plan, hour..hour + 1)
            .assert_exit_status(3)
            .parse_json();
        let removed = json!([{"name": "bank", "rail": "bank", "account": "acct", "undecided": 1}]);
        assert_eq!(report["removedAccounts"], removed);
        let repeat = format!(
            "audit --plan {}/audit.toml",
            report["evidence"].as_str().unwrap()
        );
        directory
            .run(&repeat)
            .assert_exit_status(3)
            .assert_output_contains("closed_accounts");
    }
    let plan = format!("closed_accounts = [{{ rail = \"bank\", account = \"acct\" }}]\n{plan}");
    audit_hours(&directory, &case, &plan, 2..3).assert_exit_status(0);
}

#[test]
fn two_tables_for_one_account_are_rejected() {
    let case = AuditCase::honest();
    let directory = CaseDirectory::from_case(&case);
    let second = TABLE
        .replace("accounts.bank", "accounts.second")
        .replace("issuer.pub", "rail.pub");
    audit_hours(&directory, &case, &format!("{TABLE}{second}"), 0..1)
        .assert_exit_status(2)
        .assert_output_contains("[accounts.second] has the same `rail` and `account`");
}

#[test]
fn version_1_state_gains_the_nonces_of_all_previous_runs() {
    let case = AuditCase::with_receipts(|receipts| receipts[5].nonce = receipts[0].nonce.clone());
    let (directory, plan) = (
        CaseDirectory::from_case(&case),
        format!("no_witness = true{TABLE}"),
    );
    for hour in 0..2 {
        audit_hours(&directory, &case, &plan, hour..hour + 1).assert_exit_status(0);
    }
    (0..2).for_each(|hour| convert_to_version_1(get_carried_path(&directory, hour..hour + 1)));
    let report = audit_hours(&directory, &case, &plan, 2..3)
        .assert_exit_status(1)
        .parse_json();
    let findings = report["accounts"][0]["report"]["findings"]
        .as_array()
        .unwrap();
    assert_eq!(
        (findings.len(), &findings[0]["code"]),
        (1, &json!("duplicate-nonce"))
    );
}

#[test]
fn version_1_state_whose_books_are_deleted_warns() {
    let case = AuditCase::honest();
    let (directory, plan) = (
        CaseDirectory::from_case(&case),
        format!("no_witness = true{TABLE}"),
    );
    audit_hours(&directory, &case, &plan, 0..1).assert_exit_status(0);
    let carried_path = get_carried_path(&directory, 0..1);
    fs::remove_dir_all(carried_path.with_file_name("books")).unwrap();
    convert_to_version_1(carried_path);
    audit_hours(&directory, &case, &plan, 1..2)
        .assert_exit_status(3)
        .assert_output_contains("its evidence cannot be read");
    audit_hours(&directory, &case, &plan, 2..3).assert_exit_status(0);
}

#[test]
fn carried_state_of_a_newer_version_is_rejected() {
    let case = AuditCase::honest();
    let (directory, plan) = (
        CaseDirectory::from_case(&case),
        format!("no_witness = true{TABLE}"),
    );
    audit_hours(&directory, &case, &plan, 0..1).assert_exit_status(0);
    fs::write(get_carried_path(&directory, 0..1), r#"{"version": 3}"#).unwrap();
    audit_hours(&directory, &case, &plan, 1..2)
        .assert_exit_status(2)
        .assert_output_contains("version 3, which needs a newer release");
}
