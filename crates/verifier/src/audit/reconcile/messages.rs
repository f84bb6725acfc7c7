//! The text of the reconciliation's findings, from indexes into the records.

use std::io;

use cedulon_core::objects::{Amount, is_amount};

use crate::audit::records::{Description, Records};

const TIME_MISMATCH_DETAIL: &str = "too far apart to be one payment; if the two clocks differ, give --clock-skew, \
                       and if the rail books late, --booking-lag";

pub(super) fn describe_row_without_receipt(
    records: &Records,
    row: usize,
    _: usize,
) -> io::Result<Description> {
    records.describe_row(&records.rows, row, "has no receipt")
}

pub(super) fn describe_row_with_distant_receipt(
    records: &Records,
    row: usize,
    receipt: usize,
) -> io::Result<Description> {
    let receipt = records.format_payment(&records.receipts.get(receipt)?.payment);
    let problem = format!("and the receipt for {receipt} are {TIME_MISMATCH_DETAIL}");
    records.describe_row(&records.rows, row, &problem)
}

pub(super) fn describe_undecided_row(
    records: &Records,
    row: usize,
    _: usize,
) -> io::Result<Description> {
    let problem = "has no receipt here, and may have one in the neighbouring period";
    records.describe_row(&records.rows, row, problem)
}

pub(super) fn describe_duplicate_row(
    records: &Records,
    row: usize,
    count: usize,
) -> io::Result<Description> {
    let problem = format!("is one of {count} settlements with this ref");
    records.describe_row(&records.rows, row, &problem)
}

pub(super) fn describe_reused_row_ref(
    records: &Records,
    row: usize,
    _: usize,
) -> io::Result<Description> {
    let problem = "has the same ref as a settlement in a previous period";
    records.describe_row(&records.rows, row, problem)
}

pub(super) fn describe_reused_receipt_ref(
    records: &Records,
    receipt: usize,
    _: usize,
) -> io::Result<Description> {
    records.describe_receipt(
        receipt,
        "has the same ref as a receipt in a previous period",
    )
}

pub(super) fn describe_unsettled_receipt(
    records: &Records,
    receipt: usize,
    _: usize,
) -> io::Result<Description> {
    records.describe_receipt(receipt, "has no settlement")
}

pub(super) fn describe_unsettled_duplicates(
    records: &Records,
    receipt: usize,
    _: usize,
) -> io::Result<Description> {
    records.describe_receipt(
        receipt,
        "has no settlement, nor have the others with its ref",
    )
}

pub(super) fn describe_receipt_with_distant_row(
    records: &Records,
    receipt: usize,
    row: usize,
) -> io::Result<Description> {
    let row = records.format_payment(&records.rows.get(row)?);
    records.describe_receipt(
        receipt,
        &format!("and the settlement of {row} are {TIME_MISMATCH_DETAIL}"),
    )
}

pub(super) fn describe_undecided_receipt(
    records: &Records,
    receipt: usize,
    _: usize,
) -> io::Result<Description> {
    let problem = "has no settlement here, and may have one in the neighbouring period";
    records.describe_receipt(receipt, problem)
}

pub(super) fn describe_receipt_outside_evidence(
    records: &Records,
    receipt: usize,
    _: usize,
) -> io::Result<Description> {
    let problem = "covers a settlement here, but lies outside the rail's evidence, and may cover another there";
    records.describe_receipt(receipt, problem)
}

pub(super) fn describe_duplicate_receipt(
    records: &Records,
    receipt: usize,
    count: usize,
) -> io::Result<Description> {
    records.describe_receipt(receipt, &format!("is one of {count} with this ref"))
}

pub(super) fn describe_mismatch(
    records: &Records,
    row: usize,
    receipt_index: usize,
) -> io::Result<Description> {
    let (row, receipt) = (
        &records.rows.get(row)?,
        &records.receipts.get(receipt_index)?.payment,
    );
    let currency = records.names.get(row.currency);
    let settled = records.format_money(row.amount_text(), currency);
    if !is_amount(row.amount_text()) || !is_amount(receipt.amount_text()) {
        let problem = format!("was settled as {settled}: the two cannot be compared");
        return records.describe_receipt(receipt_index, &problem);
    }
    let receipted = match row.currency == receipt.currency {
        true => receipt.amount(),
        false => Amount::ZERO,
    };
    let (excess, description) = describe_difference(records, &row.amount(), &receipted, currency);
    let problem = format!("was settled as {settled}: {description}");
    Ok(records
        .describe_receipt(receipt_index, &problem)?
        .with_money(excess, currency))
}

/// Returns the absolute difference between `settled` and `receipted`, and its description.
pub(super) fn describe_difference(
    records: &Records,
    settled: &Amount,
    receipted: &Amount,
    currency: &str,
) -> (Amount, String) {
    let (excess, problem) = match settled < receipted {
        true => (receipted - settled, "was never settled"),
        false => (settled - receipted, "is unaccounted for"),
    };
    let description = format!("{} {problem}", records.format_money(&excess, currency));
    (excess, description)
}

pub(super) fn describe_beneficiary_mismatch(
    records: &Records,
    row: usize,
    receipt: usize,
) -> io::Result<Description> {
    let beneficiary = records.names.get_party(&records.rows.get(row)?);
    let problem = format!("has a settlement that went to {beneficiary:?}");
    records.describe_receipt(receipt, &problem)
}
