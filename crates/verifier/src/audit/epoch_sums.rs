//! One checkpoint's head, count and totals, compared with the receipts in its window.

use std::{collections::BTreeMap, fmt::Display, io, ops::Range};

use cedulon_core::objects::{Amount, Checkpoint, parse_amount};

use super::{
    code::Code,
    findings::{Collector, format_epoch_id},
    records::{Description, Link, Receipt, Records},
};

pub(super) fn check_head(
    checkpoint: &Checkpoint,
    last: Option<usize>,
    records: &Records,
    out: &mut Collector,
) -> io::Result<()> {
    let last = last.map(|index| records.receipts.get(index)).transpose()?;
    let claimed = checkpoint.chain_head_hash.as_deref();
    if Link::from_claim(claimed) != last.as_ref().map_or(Link::Null, |last| Link::To(last.hash)) {
        let actual = last.map_or("it has no receipts".into(), |last| {
            format!(
                "its last receipt is {} ({})",
                last.hash,
                records.get_location(&last)
            )
        });
        let detail = format!(
            "its chainHeadHash is {}, and {actual}",
            claimed.unwrap_or("null")
        );
        (out.failures).add(
            Code::CheckpointHeadMismatch,
            format_epoch_id(checkpoint.epoch),
            detail,
        );
    }
    Ok(())
}

pub(super) fn check_totals(
    checkpoint: &Checkpoint,
    receipt_indexes: Range<usize>,
    records: &Records,
    out: &mut Collector,
) -> io::Result<()> {
    let id = format_epoch_id(checkpoint.epoch);
    let (claimed, actual) = (checkpoint.receipt_count, receipt_indexes.len());
    if claimed != actual as u64 {
        let detail = format!("it counts {claimed} receipts, and the books hold {actual}");
        out.failures.add(Code::CheckpointTotalMismatch, &id, detail);
    }
    let Some(totals) = &checkpoint.totals else {
        let detail = "its totals are a signed null";
        (out.warnings).add(Code::CheckpointTotalsRedacted, &id, detail);
        return Ok(());
    };
    let mut sums: BTreeMap<_, _> = totals.keys().map(|name| (&**name, Amount::ZERO)).collect();
    for entry in records.receipts.range(receipt_indexes) {
        let (
            _,
            Receipt {
                payment, settled, ..
            },
        ) = entry?;
        if settled {
            *sums.entry(records.names.get(payment.currency)).or_default() += payment.amount();
        }
    }
    for (currency, sum) in sums {
        let claimed = totals.get(currency).map_or("0", String::as_str);
        let money = |amount: &dyn Display| records.format_money(amount, currency);
        let comparison = format!(
            "it totals {}, and its receipts {}",
            money(&claimed),
            money(&sum)
        );
        let (difference, direction) = match parse_amount(claimed) {
            Some(claimed) if claimed == sum => continue,
            Some(claimed) if claimed > sum => (claimed - &sum, "less"),
            Some(claimed) => (&sum - claimed, "more"),
            None => {
                out.failures
                    .add(Code::CheckpointTotalMismatch, &id, comparison);
                continue;
            }
        };
        let detail = format!("{comparison}, which is {} {direction}", money(&difference));
        let finding = Description::new(&id, detail).with_money(difference, currency);
        out.failures.push(Code::CheckpointTotalMismatch, finding);
    }
    Ok(())
}
