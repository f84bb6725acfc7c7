//! Status values, compact times, two-digit years and time columns that an export must not misread.

use cedulon_books::export::{Layout, SettlementExport};

use super::misreads::{assert_rejected, read_row};
use crate::support::books::START;

const DATE: (&str, &str) = ("Date", "1700000000");

#[test]
fn a_row_that_did_not_complete_is_rejected_under_any_status_title() {
    for (title, value) in [
        ("Withdrawal Status", "Cancelled by user"),
        ("Trade Status", "Failed - insufficient funds"),
        ("Settlement Status", "Unsuccessful"),
        ("Txn Status", "Returned"),
        ("Zahlungsstatus", "Storniert"),
        ("Statut du paiement", "En attente"),
        ("State", "Cancelled by user"),
        ("Result", "Payment failed: insufficient funds"),
        ("Outcome", "Unsuccessful"),
    ] {
        let cause = format!("{title:?} has the value {value:?}");
        assert_rejected(&[DATE, (title, value)], None, &cause);
    }
}

#[test]
fn a_completed_status_and_a_title_that_only_resembles_a_status_are_accepted() {
    for columns in [
        [DATE, ("Withdrawal Status", "Completed")],
        [DATE, ("Statutory fee", "0.10")],
        [DATE, ("Statement text", "Processing fee")],
        [("Status date", DATE.1), ("Note", "")],
    ] {
        assert_eq!(read_row(&columns, None).unwrap().timestamp_ms, START);
    }
}

#[test]
fn a_ten_digit_compact_time_is_not_read_as_posix_seconds() {
    for value in ["2026091514", "2609151430", "3112261430"] {
        assert_rejected(&[("Date", value)], Some("UTC"), "compact date");
    }
}

#[test]
fn posix_seconds_before_2034_or_under_a_unix_title_are_accepted() {
    for (title, seconds) in [
        ("Date", 1_801_011_200_u64),
        ("Date", 2_019_123_123),
        ("Date", 2_099_999_999),
        ("UnixTimestamp", 2_026_091_514),
    ] {
        let row = read_row(&[(title, &seconds.to_string())], None).unwrap();
        assert_eq!(row.timestamp_ms, seconds * 1000);
    }
}

#[test]
fn a_two_digit_year_with_dots_or_a_month_name_needs_a_date_order() {
    let layout = Layout {
        date_order: "dmy".parse().ok(),
        ..Layout::default()
    };
    for date in ["14.11.23", "14-Nov-23", "14 November 23"] {
        assert_rejected(&[("Date", date)], Some("UTC"), "year first or last");
        let csv = format!("ref,amount,currency,timestamp\ntx-0,100,USD,{date} 22:13:20 UTC\n");
        let export = SettlementExport::read(csv.as_bytes(), &layout).unwrap();
        assert_eq!(export.outgoing[0].timestamp_ms, START);
    }
}

#[test]
fn a_bare_date_beside_a_time_of_day_is_rejected_under_any_title() {
    for column in [
        ("Time (UTC)", "20:10:00"),
        ("Transaction Time", "8:10 PM"),
        ("Uhrzeit", "20:10 Uhr"),
    ] {
        let cause = format!("{:?} would be ignored", column.0);
        assert_rejected(&[("Date", "2026-11-30"), column], Some("UTC"), &cause);
    }
}

#[test]
fn a_bare_date_beside_other_text_with_a_colon_is_accepted() {
    for column in [
        ("Rate", "1:100"),
        ("Note", "Order: 12"),
        ("beneficiary", "10:30 Ltd"),
    ] {
        let row = read_row(&[("Date", "2023-11-14"), column], Some("UTC")).unwrap();
        assert_eq!(row.timestamp_ms, START - 80_000_000);
    }
}
