//! Statements whose rows could be misparsed without an error.

use cedulon_books::{
    Settlement,
    export::{Field, Layout, SettlementExport},
};
use cedulon_verifier::audit::{Code, Evidence};
use jiff::tz::TimeZone;

use crate::support::books::*;

/// Parses one row as CSV and as JSON, and asserts that the results are equal. `columns[0]` is the
/// time column.
pub(super) fn read_row(
    columns: &[(&str, &str)],
    time_zone: Option<&str>,
) -> Result<Settlement, String> {
    let layout = Layout {
        columns: [(Field::Time, columns[0].0.into())].into(),
        currency: Some("USD".into()),
        time_zone: time_zone.map(|name| TimeZone::get(name).unwrap()),
        ..Layout::default()
    };
    let columns = [columns, &[("ref", "tx-0"), ("amount", "100")]].concat();
    let (titles, cells): (Vec<_>, Vec<_>) = columns.iter().copied().unzip();
    let csv = format!("{}\n{}\n", titles.join(","), cells.join(","));
    let json = format!("\n{}", serde_json::Value::from_iter(columns));
    let [from_csv, from_json] = [csv, json].map(|text| {
        let export =
            SettlementExport::read(text.as_bytes(), &layout).map_err(|error| error.to_string());
        export.map(|mut export| export.outgoing.remove(0))
    });
    assert_eq!(from_csv, from_json);
    from_csv
}

#[track_caller]
pub(super) fn assert_rejected(columns: &[(&str, &str)], time_zone: Option<&str>, cause: &str) {
    let error = read_row(columns, time_zone).unwrap_err();
    assert!(
        error.starts_with("line 2: ") && error.contains(cause),
        "{error}"
    );
}

#[test]
fn a_time_outside_the_years_2000_to_2100_is_rejected() {
    for title in ["TransTime", "timestampMs"] {
        for value in [
            "20261205143000",
            "202612051430",
            "261205143000",
            "1700000000000000",
            "2569-12-05",
            "1970-01-01",
        ] {
            assert_rejected(
                &[(title, value)],
                Some("UTC"),
                &format!("{title:?} is outside"),
            );
        }
    }
    assert_rejected(&[("timestampMs", "20261205")], None, "2000 to 2100");
}

#[test]
fn a_time_of_day_is_never_discarded() {
    for value in ["20261205T143000", "20261205 143000"] {
        assert_rejected(&[("Date", value)], Some("UTC"), "not a date");
    }
    let columns = [("Date", "2026-11-30"), ("Time", "20:10:00")];
    assert_rejected(&columns, Some("UTC"), "merge the two columns");
}

#[test]
fn a_two_digit_year_that_may_be_first_is_rejected() {
    assert_rejected(&[("Date", "26-12-05")], Some("UTC"), "year first or last");
}

#[test]
fn an_offset_in_a_title_is_applied() {
    for (title, value, time_zone) in [
        ("Date(UTC+1)", "2023-11-14 23:13:20", None),
        ("Date(UTC+1)", "2023-11-14 23:13:20", Some("Europe/Paris")),
        ("Time (GMT-08:00)", "2023-11-14 14:13:20", None),
        ("Date UTC \u{2212}3", "2023-11-14 19:13:20", None),
        ("date_utc+0530", "2023-11-15 03:43:20", None),
        ("Date (+5:30)", "2023-11-15 03:43:20", None),
        ("created_utc", "2023-11-14 22:13:20", None),
        ("Date(UTC+1)", "2023-11-14 22:13:20 UTC", None),
        ("Dutch date", "2023-11-14 23:13:20", Some("Europe/Paris")),
    ] {
        let row = read_row(&[(title, value)], time_zone);
        assert_eq!(row.map(|row| row.timestamp_ms), Ok(START), "{title}");
    }
}

#[test]
fn a_title_offset_that_is_invalid_or_contradicts_the_time_zone_is_rejected() {
    let summer = "2026-07-01 12:00";
    assert_rejected(
        &[("Date(UTC+1)", summer)],
        Some("Europe/Paris"),
        "contradicts",
    );
    for title in ["Date(UTC+5.5)", "Date(UTC+99)", "date_utc_8"] {
        assert_rejected(&[(title, summer)], None, "is invalid");
    }
}

#[test]
fn a_row_that_may_not_have_completed_is_rejected() {
    for status in [
        ("Status", "CANCELLED"),
        ("status", "Awaiting approval"),
        ("Transaction Status", "Pending"),
        ("State", "REVERTED"),
        ("Result", "failed"),
    ] {
        let cause = format!("{:?} has the value {:?}", status.0, status.1);
        assert_rejected(&[("Date", "1700000000"), status], None, &cause);
    }
}

#[test]
fn padded_and_blank_json_strings_are_read_as_csv_cells_are() {
    let columns = [
        ("Date", " 1700000000 "),
        ("currency", " EUR "),
        ("beneficiary", " "),
    ];
    let row = read_row(&columns, None).unwrap();
    assert_eq!((row.currency.as_str(), row.beneficiary), ("EUR", None));
}

#[test]
fn no_receipt_matches_a_row_that_has_no_ref() {
    for reference in ["line 2, with no ref", "(no ref)", "", " "] {
        let mut case = AuditCase::with_receipts(|spends| {
            spends.truncate(1);
            spends[0].payment_ref = Some(reference.into());
        });
        let row = case.rows_mut()[0].clone();
        let csv = format!(
            "ref,amount,currency,timestampMs\n,{},USD,{}\n",
            row.amount, row.timestamp_ms
        );
        let export = SettlementExport::read(csv.as_bytes(), &Layout::default()).unwrap();
        let report = case.audit_with(Evidence {
            settlements: Some(export.outgoing),
            ..Evidence::default()
        });
        let findings = [
            "settlement-without-receipt (no ref)",
            "receipt-without-settlement",
        ];
        assert_findings(&report, &findings, &["unauthenticated-extract"]);
    }
}

#[test]
fn no_receipt_matches_a_signed_row_with_an_empty_or_placeholder_ref() {
    for reference in ["line 2, with no ref", ""] {
        let case =
            AuditCase::with_receipts(|spends| spends[1].payment_ref = Some(reference.into()));
        let findings = ["settlement-without-receipt", "receipt-without-settlement"];
        assert_findings(&case.audit(), &findings, &[]);
    }
}

#[test]
fn rows_with_no_ref_are_neither_duplicates_nor_deferred() {
    let mut case = AuditCase::honest();
    let fee = Settlement {
        reference: String::new(),
        ..build_settlement_row(&build_spend_receipt(9, START)).unwrap()
    };
    case.rows_mut().extend([fee.clone(), fee]);
    case.terms.clock_skew_ms = Some(60_000);
    assert_findings(
        &case.audit(),
        &[Code::SettlementWithoutReceipt.name(); 2],
        &[],
    );
}

#[test]
fn a_completed_row_and_an_address_state_are_accepted() {
    for column in [("Status", "Successful"), ("Status", ""), ("State", "CA")] {
        let row = read_row(&[("Date", "1700000000"), column], None);
        assert_eq!(row.unwrap().reference, "tx-0");
    }
}
