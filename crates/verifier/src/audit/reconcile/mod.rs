//! Matches settled receipts with the rail's rows, one ref at a time.

mod messages;
mod timing;
mod totals;

use std::{cmp::Ordering, collections::BTreeMap, io};

use cedulon_books::Settlement;
use cedulon_core::{objects::Amount, parallel};
use cedulon_x402::{chain::SettlementRef, evm::Network};
use foldhash::HashSet;
use itertools::Itertools;
pub(super) use timing::{Lag, Timing};
use totals::Totals;

use super::{
    code::Code,
    findings::{Collector, DescribeFn},
    period::Period,
    records::{Attribution, Description, FirstByKey, Payment, Receipt, Records, is_same_party},
    report::{Counts, CurrencyTotal},
    terms::Terms,
    trade::SellerObjects,
};

pub(super) struct ReconciliationResult {
    pub(super) totals: Vec<CurrencyTotal>,
    /// For each receipt, its own time, or that of its row plus the booking lag if that is earlier.
    pub(super) paid_ms: Vec<u64>,
}

pub(super) fn reconcile_payments(
    terms: &Terms,
    timing: &Timing<'_>,
    trade: &SellerObjects,
    records: &Records,
    counts: &mut Counts,
    out: &mut Collector,
) -> io::Result<ReconciliationResult> {
    if !timing.has_rows() && !out.warnings.contains(Code::SettlementComparisonSkipped) {
        let detail =
            "the comparison requires settlements, and receipts under a readable issuer key";
        (out.warnings).add(Code::SettlementComparisonSkipped, "extract", detail);
    }
    let row_count = if timing.has_rows() {
        records.rows.len()
    } else {
        0
    };
    let sorted = group_by_ref(row_count, records)?;
    let aliases = terms.payee_aliases.iter();
    let mut reconciler = Reconciler {
        aliases: aliases
            .map(|(payee, alias)| (&**payee, normalize_name(alias)))
            .collect(),
        timing,
        totals: Totals::new(
            terms
                .resolve_period(Some(Period::ALL_TIME))
                .unwrap_or(Period::ALL_TIME),
        ),
        paid_ms: records.receipts.times_ms().to_vec(),
        unbound_count: 0,
        trade,
        records,
        counts,
        out,
    };
    let (mut rows, mut receipts) = (Vec::new(), Vec::new());
    let (unreadable_key_range, mut skipped_count) = (
        records
            .receipts
            .range_with_attribution(Attribution::UnreadableKey),
        0_usize,
    );
    for same_ref in sorted.chunk_by(|a, b| a.0 == b.0) {
        rows.clear();
        receipts.clear();
        for &(_, number) in same_ref {
            let number = number as usize;
            match number.checked_sub(row_count) {
                None => rows.push((number, records.rows.get(number)?)),
                Some(index) => receipts.push((index, records.receipts.get(index)?)),
            }
        }
        match receipts
            .iter()
            .any(|(index, _)| unreadable_key_range.contains(index))
        {
            true => skipped_count += rows.len(),
            false => reconciler.reconcile_ref(&mut rows, &mut receipts),
        }
    }
    if skipped_count > 0 {
        let detail =
            format!("an unreadable key may have signed receipts for {skipped_count} of the rows");
        (reconciler.out.warnings).add(Code::SettlementComparisonSkipped, "issuer-key", detail);
    }
    if reconciler.unbound_count > 0 {
        let (count, subject) = (
            reconciler.unbound_count,
            "no beneficiary and no manifest's payee",
        );
        let detail = format!("{subject} confirms the recipient of {count} of the matched payments");
        (reconciler.out.notes).add(Code::CounterpartyUnbound, "payees", detail);
    }
    Ok(ReconciliationResult {
        totals: reconciler.totals.finish(records),
        paid_ms: reconciler.paid_ms,
    })
}

/// Numbers the first `row_count` rows and then the receipts, and groups them by ref. Each pair is
/// the first number that has the ref, and the record's own number.
fn group_by_ref(row_count: usize, records: &Records) -> io::Result<Vec<(u32, u32)>> {
    let receipts = &records.receipts;
    let payment = |number: usize| match number.checked_sub(row_count) {
        None => records.rows.get(number),
        Some(index) => receipts.get(index).map(|receipt| receipt.payment),
    };
    let others = [Attribution::UnreadableKey, Attribution::Carried];
    let others = others
        .into_iter()
        .flat_map(|attribution| receipts.range(receipts.range_with_attribution(attribution)));
    let settled = (receipts.attested().chain(others))
        .filter_ok(|(_, receipt)| receipt.settled && receipt.has_ref)
        .map_ok(|(index, receipt)| (row_count + index, receipt.payment));
    // Where rows and receipts agree, there are only as many refs as rows.
    let mut by_ref = FirstByKey::new(row_count.max(receipts.len()));
    let mut sorted = Vec::with_capacity(row_count + receipts.len());
    for entry in records.rows.range(0..row_count).chain(settled) {
        let (number, record) = entry?;
        let reference = record.reference();
        // A row with no ref is a group of its own, so it matches no receipt and no other row.
        let first = match number < row_count && Settlement::is_missing_ref(reference) {
            true => number,
            false => by_ref.add(number, reference, |other| {
                Ok(payment(other)?.reference() == reference)
            })?,
        };
        sorted.push((first as u32, number as u32));
    }
    parallel::sort_by(&mut sorted, Ord::cmp);
    Ok(sorted)
}

/// Returns `name` without the differences of case and spacing that banks introduce.
fn normalize_name(name: &str) -> String {
    name.split_whitespace().collect::<String>().to_lowercase()
}

/// A row or a receipt, with its index in the records.
type Indexed<T> = (usize, T);

struct Reconciler<'a> {
    /// Payees, each with a normalized alias.
    aliases: HashSet<(&'a str, String)>,
    timing: &'a Timing<'a>,
    totals: Totals,
    paid_ms: Vec<u64>,
    /// The number of matched payments whose recipient only the issuer asserts.
    unbound_count: usize,
    trade: &'a SellerObjects,
    records: &'a Records,
    counts: &'a mut Counts,
    out: &'a mut Collector,
}

impl Reconciler<'_> {
    fn reconcile_ref(
        &mut self,
        rows: &mut Vec<Indexed<Payment>>,
        receipts: &mut Vec<Indexed<Receipt>>,
    ) {
        self.check_duplicate_receipts(receipts);
        let any_row = rows.first().map(|(index, _)| *index);
        let any_receipt = receipts.first().map(|(index, _)| *index);
        self.retain_evaluated(rows, receipts);
        self.check_duplicate_rows(rows);
        self.counts.settlements += rows.len();
        for (_, row) in rows.iter() {
            self.totals.add_row(row);
        }
        for (_, Receipt { payment, .. }) in receipts.iter() {
            let row = rows.first().map(|(_, row)| row);
            let named_by = row
                .filter(|row| self.has_same_currency(row, payment))
                .unwrap_or(payment);
            self.totals.add_receipt(payment, named_by.currency);
        }
        match (&rows[..], &receipts[..]) {
            ([], []) => {}
            ([row], [receipt]) => self.reconcile_pair(row, receipt),
            ([row], []) => self.report_unmatched_row(row, any_receipt),
            ([], [receipt]) => self.report_unmatched_receipt(receipt, any_row),
            (rows, receipts) => self.reconcile_duplicates(rows, receipts),
        }
    }

    /// `receipts` share one ref.
    fn check_duplicate_receipts(&mut self, receipts: &[Indexed<Receipt>]) {
        let (previous, failures) = (self.timing.previous, &mut self.out.failures);
        match receipts {
            [(first, _), _, ..] => {
                failures.add_lazy(
                    Code::DuplicateRef,
                    *first,
                    receipts.len(),
                    messages::describe_duplicate_receipt,
                );
            }
            [(index, Receipt { payment, .. })]
                if previous.is_new_receipt(*index, payment.time_ms)
                    && previous.has_receipt_with_ref(payment) =>
            {
                failures.add_lazy(
                    Code::DuplicateRef,
                    *index,
                    0,
                    messages::describe_reused_receipt_ref,
                );
            }
            _ => {}
        }
    }

    /// `rows` share one ref.
    fn check_duplicate_rows(&mut self, rows: &[Indexed<Payment>]) {
        let (previous, failures) = (self.timing.previous, &mut self.out.failures);
        match rows {
            [(first, _), _, ..] => {
                failures.add_lazy(
                    Code::DuplicateRef,
                    *first,
                    rows.len(),
                    messages::describe_duplicate_row,
                );
            }
            [(index, row)]
                if previous.is_new_row(*index, row) && previous.has_row_with_ref(row) =>
            {
                failures.add_lazy(
                    Code::DuplicateRef,
                    *index,
                    0,
                    messages::describe_reused_row_ref,
                );
            }
            _ => {}
        }
    }

    /// Retains the rows and receipts that this audit evaluates, and those that can match one of
    /// them.
    fn retain_evaluated(
        &mut self,
        rows: &mut Vec<Indexed<Payment>>,
        receipts: &mut Vec<Indexed<Receipt>>,
    ) {
        let (timing, previous) = (self.timing, self.timing.previous);
        let is_evaluated_row =
            |(index, row): &Indexed<Payment>| timing.is_row_evaluated(*index, row);
        let is_evaluated_receipt = |(index, receipt): &Indexed<Receipt>| {
            timing.is_receipt_evaluated(*index, &receipt.payment)
        };
        let is_new_row = |(index, row): &Indexed<Payment>| previous.is_new_row(*index, row);
        let is_new_receipt = |(index, receipt): &Indexed<Receipt>| {
            previous.is_new_receipt(*index, receipt.payment.time_ms)
        };
        let is_presented =
            |(_, receipt): &&Indexed<Receipt>| receipt.attribution != Attribution::Carried;
        self.counts.unreconciled += receipts.iter().filter(is_presented).count();

        // If a previous period had both halves of a payment and only one is presented again, that
        // half is already matched.
        let is_row_omitted = rows.iter().all(is_new_row)
            && rows
                .first()
                .is_some_and(|(_, row)| previous.has_row_with_ref(row));
        let is_receipt_omitted = receipts.iter().all(is_new_receipt)
            && receipts
                .first()
                .is_some_and(|(_, receipt)| previous.has_receipt_with_ref(&receipt.payment));
        if is_row_omitted {
            receipts.retain(|receipt| is_new_receipt(receipt) || is_evaluated_receipt(receipt));
        }
        if is_receipt_omitted {
            rows.retain(|row| is_new_row(row) || is_evaluated_row(row));
        }

        let evaluated_row = rows.iter().find(|row| is_evaluated_row(row));
        if receipts.iter().any(is_evaluated_receipt) {
            receipts.retain(is_evaluated_receipt);
        } else {
            receipts.retain(|(_, Receipt { payment, .. })| {
                evaluated_row.is_some_and(|(_, row)| timing.may_cover(payment.time_ms, row.time_ms))
            });
        }
        self.counts.unreconciled -= receipts.iter().filter(is_presented).count();
        let retained_ms = receipts.first().map(|(_, receipt)| receipt.payment.time_ms);
        rows.retain(|row| {
            is_evaluated_row(row)
                || retained_ms.is_some_and(|ms| timing.may_cover(ms, row.1.time_ms))
        });
    }

    fn reconcile_pair(
        &mut self,
        indexed_row: &Indexed<Payment>,
        indexed_receipt: &Indexed<Receipt>,
    ) {
        let (row_index, row) = (indexed_row.0, &indexed_row.1);
        let (receipt_index, receipt) = (indexed_receipt.0, &indexed_receipt.1.payment);
        if !self.timing.may_cover(receipt.time_ms, row.time_ms) {
            self.report_unmatched_row(indexed_row, Some(receipt_index));
            return self.report_unmatched_receipt(indexed_receipt, Some(row_index));
        }
        let booked_ms = row.time_ms.saturating_add(self.timing.lag_ms());
        self.paid_ms[receipt_index] = receipt.time_ms.min(booked_ms);
        if self.timing.is_outside_evidence(receipt.time_ms) {
            let code = Code::BoundaryDeferred;
            (self.out.warnings).add_lazy(
                code,
                receipt_index,
                0,
                messages::describe_receipt_outside_evidence,
            );
        }
        if row.amount_text() == receipt.amount_text() && self.has_same_currency(row, receipt) {
            self.counts.matched += 1;
            let manifest = indexed_receipt.1.manifest.as_ref();
            let manifest = manifest.and_then(|hash| self.trade.find_manifest(hash));
            let is_bound = row.party.is_some() || manifest.is_some_and(|terms| terms.names_payee());
            self.unbound_count += usize::from(!is_bound);
        } else {
            self.totals.add_mismatch(row, receipt);
            let code = Code::SettlementMismatch;
            (self.out.failures).add_lazy(
                code,
                row_index,
                receipt_index,
                messages::describe_mismatch,
            );
        }
        self.check_beneficiary(indexed_row, indexed_receipt);
    }

    /// Whether `row` and `receipt` have the same currency. The address and the name of the token in
    /// the ref are equivalent.
    fn has_same_currency(&self, row: &Payment, receipt: &Payment) -> bool {
        row.currency == receipt.currency
            || row.reference().parse().is_ok_and(
                |SettlementRef {
                     chain_id, asset, ..
                 }| {
                    let names = [asset.to_string(), Network(chain_id).currency(asset)];
                    [row, receipt].iter().all(|payment| {
                        names
                            .iter()
                            .any(|name| name == self.records.names.get(payment.currency))
                    })
                },
            )
    }

    fn check_beneficiary(
        &mut self,
        (row_index, row): &Indexed<Payment>,
        (receipt_index, receipt): &Indexed<Receipt>,
    ) {
        let receipt = &receipt.payment;
        if row.party.is_none() || row.party == receipt.party {
            return;
        }
        let names = &self.records.names;
        let (beneficiary, payee) = (names.get_party(row), names.get_party(receipt));
        if !is_same_party(beneficiary, payee)
            && !self.aliases.contains(&(payee, normalize_name(beneficiary)))
        {
            let code = Code::BeneficiaryMismatch;
            (self.out.failures).add_lazy(
                code,
                *row_index,
                *receipt_index,
                messages::describe_beneficiary_mismatch,
            );
        }
    }

    /// Reports a row without a receipt. `distant_index` is a receipt with the row's ref that is too
    /// far away in time to cover it.
    fn report_unmatched_row(&mut self, row: &Indexed<Payment>, distant_index: Option<usize>) {
        let (index, row) = (row.0, &row.1);
        let has_ref = !Settlement::is_missing_ref(row.reference());
        if has_ref && let Some(code) = self.timing.find_row_deferral(row.time_ms) {
            self.counts.deferred += 1;
            self.totals.get_mut(row.currency).settled_in_transit += row.amount();
            return (self.out.warnings).add_lazy(code, index, 0, messages::describe_undecided_row);
        }
        self.totals.get_mut(row.currency).unaccounted += row.amount();
        let (receipt, describe): (_, DescribeFn) = match distant_index {
            None => (0, messages::describe_row_without_receipt),
            Some(receipt) => (receipt, messages::describe_row_with_distant_receipt),
        };
        (self.out.failures).add_lazy(Code::SettlementWithoutReceipt, index, receipt, describe);
    }

    /// Reports a receipt without a row. `distant_index` is a row with the receipt's ref that is too
    /// far away in time to be covered.
    fn report_unmatched_receipt(
        &mut self,
        receipt: &Indexed<Receipt>,
        distant_index: Option<usize>,
    ) {
        let (index, receipt) = (receipt.0, &receipt.1.payment);
        if let Some(code) = self.timing.find_receipt_deferral(receipt.time_ms) {
            self.counts.deferred += 1;
            self.totals.get_mut(receipt.currency).receipted_in_transit += receipt.amount();
            return (self.out.warnings).add_lazy(
                code,
                index,
                0,
                messages::describe_undecided_receipt,
            );
        }
        self.totals.get_mut(receipt.currency).unsettled += receipt.amount();
        let (row, describe): (_, DescribeFn) = match distant_index {
            None => (0, messages::describe_unsettled_receipt),
            Some(row) => (row, messages::describe_receipt_with_distant_row),
        };
        (self.out.failures).add_lazy(Code::ReceiptWithoutSettlement, index, row, describe);
    }

    /// Reconciles a duplicated ref by its sum in each currency.
    fn reconcile_duplicates(&mut self, rows: &[Indexed<Payment>], receipts: &[Indexed<Receipt>]) {
        let records = self.records;
        let mut sums = BTreeMap::<_, [Amount; 2]>::new();
        let mut reference = "";
        let settled = rows.iter().map(|(_, row)| (0, row));
        for (side, payment) in
            settled.chain(receipts.iter().map(|(_, receipt)| (1, &receipt.payment)))
        {
            let currency = (records.names.get(payment.currency), payment.currency);
            sums.entry(currency).or_default()[side] += payment.amount();
            reference = payment.reference();
        }
        for ((currency, name), [settled, receipted]) in sums {
            let (difference, description) =
                messages::describe_difference(records, &settled, &receipted, currency);
            let [paid, booked] =
                [&settled, &receipted].map(|sum| records.format_money(sum, currency));
            let code = match self.totals.add_difference(name, settled, receipted) {
                Ordering::Equal => continue,
                Ordering::Greater => Code::SettlementWithoutReceipt,
                Ordering::Less => Code::SettlementMismatch,
            };
            let detail = format!("this ref settled {paid} and receipted {booked}: {description}");
            let finding = Description::new(reference, detail).with_money(difference, currency);
            self.out.failures.push(code, finding);
        }
        let Some(first) = receipts.first() else {
            return;
        };
        let payees: HashSet<_> = receipts
            .iter()
            .map(|(_, receipt)| receipt.payment.party)
            .collect();
        for row in rows.iter().filter(|(_, row)| !payees.contains(&row.party)) {
            self.check_beneficiary(row, first);
        }
        if rows.is_empty() {
            let code = Code::ReceiptWithoutSettlement;
            (self.out.failures).add_lazy(code, first.0, 0, messages::describe_unsettled_duplicates);
        }
    }
}
