//! Checks the rail's evidence: the extracts' signers and scope, and which rows are reconciled.

use std::{
    cmp::Ordering,
    collections::{BTreeSet, HashMap},
    io,
    ops::Range,
};

use cedulon_books::{MAX_CLOCK_SKEW_MS, Settlement, SignedExtract};
use cedulon_core::{clock::display_ms, html::format_count, objects::is_amount};
use itertools::Itertools;

use super::{
    code::Code,
    error::AuditError,
    extract::CheckedExtract,
    findings::Collector,
    period::Period,
    records::{Attribution, Payment, Records, Table, is_same_party},
    report::Window,
    terms::Terms,
};

#[derive(Default)]
pub(super) struct RailEvidence {
    /// The windows whose rows are reconciled, in order.
    pub(super) windows: Vec<Window>,
    /// The period that the extracts among `windows` cover.
    pub(super) extract_period: Option<Period>,
    pub(super) account: Option<String>,
    pub(super) rail: Option<String>,
}

/// Checks the extracts, and adds their rows to `records`. Without extracts, adds `unsigned_rows`.
pub(super) fn load_rail_evidence<E: From<AuditError>>(
    terms: &Terms,
    signed: impl Iterator<Item = Result<(String, SignedExtract), E>>,
    unsigned_rows: Option<Vec<Settlement>>,
    records: &mut Records,
    out: &mut Collector,
) -> Result<RailEvidence, E> {
    warn_of_unstated_scope(terms, out);
    let (mut extracts, mut rows) = (Vec::new(), Table::new_spilling());
    for extract in signed {
        let checked = CheckedExtract::new(terms, extract?, &mut rows, &mut records.names);
        extracts.push(checked.map_err(AuditError::from)?);
    }
    let unsigned_rows = unsigned_rows.map(|rows| {
        let payment = |row| Payment::new(&row, &mut records.names);
        rows.into_iter().map(payment).collect()
    });
    let rail = check_rail_evidence(terms, extracts, rows, unsigned_rows, records, out);
    Ok(rail.map_err(AuditError::from)?)
}

/// `rows` contains the rows of `extracts`.
fn check_rail_evidence(
    terms: &Terms,
    mut extracts: Vec<CheckedExtract>,
    rows: Table<Payment>,
    unsigned_rows: Option<Vec<Payment>>,
    records: &mut Records,
    out: &mut Collector,
) -> io::Result<RailEvidence> {
    let mut rail = RailEvidence::default();
    if extracts.is_empty() {
        rail.add_export(terms, unsigned_rows, records, out)?;
    } else {
        extracts.sort_by_key(|extract| (Period::from(&extract.scope), extract.file.clone()));
        check_scope(terms, &extracts, out);
        let count = extracts.len();
        let mut usable = Vec::new();
        for extract in extracts {
            usable.extend(rail.add_extract(terms, extract, &rows, records, out)?);
        }
        records.rows = rows.select(&usable)?;
        rail.extract_period = Period::hull(rail.windows.iter().filter_map(|window| window.period));
        if let Some(unsigned_rows) = unsigned_rows.filter(|_| rail.windows.len() == count) {
            compare_unsigned_rows(unsigned_rows, records, out)?;
        }
    }
    for entry in records.rows.iter() {
        let (index, row) = entry?;
        if !is_amount(row.amount_text()) {
            (out.failures).add_lazy(Code::MalformedAmount, index, 0, |records, index, _| {
                let problem = "has an amount that is not minor units in decimal digits";
                records.describe_row(&records.rows, index, problem)
            });
        }
    }
    Ok(rail)
}

impl RailEvidence {
    /// Adds the window of `extract`. Returns the indexes of its rows in `rows`, if they are to be
    /// reconciled.
    fn add_extract(
        &mut self,
        terms: &Terms,
        extract: CheckedExtract,
        rows: &Table<Payment>,
        records: &mut Records,
        out: &mut Collector,
    ) -> io::Result<Option<Range<usize>>> {
        let signer = extract.authenticate(terms, out);
        let (file, scope) = (extract.file, extract.scope);
        let period = Period::from(&scope);
        let authenticated = signer.is_some();
        let usable = authenticated || terms.rail_keys().next().is_none();
        for entry in rows.range(extract.rows.clone()) {
            let (_, row) = entry?;
            if !period.contains(row.time_ms) {
                let index = records.other_rows.len();
                records.other_rows.push(row)?;
                (out.failures).add_lazy(
                    Code::ExtractScopeMismatch,
                    index,
                    0,
                    |records, index, _| {
                        records.describe_row(
                            &records.other_rows,
                            index,
                            "is outside its extract's window",
                        )
                    },
                );
            }
        }
        if !usable {
            let detail =
                "the extract is not attributed to the rail, so its rows are not reconciled";
            (out.warnings).add(Code::SettlementComparisonSkipped, file, detail);
            return Ok(None);
        }
        self.account.get_or_insert_with(|| scope.account_id.clone());
        self.rail.get_or_insert_with(|| scope.rail_id.clone());
        for (currency, decimals) in extract.decimals.into_iter().filter(|_| authenticated) {
            records.decimals.entry(currency).or_insert(decimals);
        }
        let stated = scope.clock_skew_ms.filter(|_| authenticated);
        self.windows.push(Window {
            file: Some(file),
            period: Some(period),
            authenticated,
            signer,
            allowance_ms: terms
                .clock_skew_ms
                .or(stated)
                .unwrap_or(0)
                .min(MAX_CLOCK_SKEW_MS),
            rows: extract.rows.len(),
        });
        Ok(Some(extract.rows))
    }

    /// Adds an export's rows. An export declares no window, so it is assumed to cover the stated
    /// period and all its rows.
    fn add_export(
        &mut self,
        terms: &Terms,
        unsigned_rows: Option<Vec<Payment>>,
        records: &mut Records,
        out: &mut Collector,
    ) -> io::Result<()> {
        let Some(rows) = unsigned_rows else {
            (out.warnings).add(Code::UnauthenticatedExtract, "extract", "none was given");
            return Ok(());
        };
        let mut detail = "the settlements are a plain export, which nobody signed".to_owned();
        let outside_count = rows
            .iter()
            .filter(|row| !is_in_period(terms, row.time_ms))
            .count();
        if outside_count > 0 {
            detail += &format!(
                "; it has {} outside the period, left to other audits",
                format_count(outside_count, "payment")
            );
        }
        (out.warnings).add(Code::UnauthenticatedExtract, "settlements", detail);
        let instants = rows.iter().map(|row| Period::instant(row.time_ms));
        let period = terms
            .resolve_period(None)
            .and_then(|stated| Period::hull(instants.chain([stated])));
        self.windows.push(Window {
            file: None,
            period,
            authenticated: false,
            signer: None,
            allowance_ms: terms.clock_skew_ms.unwrap_or(0),
            rows: rows.len(),
        });
        rows.into_iter().try_for_each(|row| records.rows.push(row))
    }
}

/// Rewrites each export row's currency to the receipts' spelling, if only the case differs. A
/// signed extract's currency is compared exactly.
pub(super) fn match_currency_case(records: &mut Records) -> io::Result<()> {
    let receipted: BTreeSet<_> = records
        .receipts
        .attested()
        .chain(
            (records.receipts).range(
                records
                    .receipts
                    .range_with_attribution(Attribution::Carried),
            ),
        )
        .map_ok(|(_, receipt)| receipt.payment.currency)
        .try_collect()?;
    let mut spellings: Vec<_> = receipted
        .iter()
        .map(|name| (records.names.get(*name), *name))
        .collect();
    spellings.sort_unstable();
    let spellings: HashMap<_, _> = spellings
        .iter()
        .map(|(text, name)| (text.to_uppercase(), *name))
        .collect();
    let original_rows = std::mem::replace(&mut records.rows, Table::new_spilling());
    for entry in original_rows.iter() {
        let (_, mut row) = entry?;
        if !receipted.contains(&row.currency) {
            let spelled = spellings.get(&records.names.get(row.currency).to_uppercase());
            row.currency = spelled.copied().unwrap_or(row.currency);
        }
        records.rows.push(row)?;
    }
    Ok(())
}

fn is_in_period(terms: &Terms, ms: u64) -> bool {
    terms
        .resolve_period(None)
        .is_none_or(|period| period.contains(ms))
}

/// Lists the period's refunds and deposits, which are not reconciled.
pub(super) fn note_incoming(
    terms: &Terms,
    rows: &[Settlement],
    records: &mut Records,
    out: &mut Collector,
) -> io::Result<()> {
    for row in rows
        .iter()
        .filter(|row| is_in_period(terms, row.timestamp_ms))
    {
        (out.notes).add_lazy(
            Code::IncomingPayment,
            records.other_rows.len(),
            0,
            |records, index, _| {
                let row = &records.other_rows.get(index)?;
                Ok(records.describe_payment(
                    row,
                    format!(
                        "{} came in, and matches nothing",
                        records.format_payment(row)
                    ),
                ))
            },
        );
        (records.other_rows).push(Payment::new(row, &mut records.names))?;
    }
    Ok(())
}

fn warn_of_unstated_scope(terms: &Terms, out: &mut Collector) {
    if !terms.states_period() {
        let detail = "the period was taken from the evidence, which may leave out any other time";
        (out.warnings).add(Code::UnstatedAuditWindow, "period", detail);
    }
    for (name, stated) in [("account", &terms.account), ("rail", &terms.rail)] {
        if stated.is_none() {
            let detail = format!("settlements of any other {name} could balance as well");
            out.warnings.add(Code::UnstatedAuditScope, name, detail);
        }
    }
}

fn check_scope(terms: &Terms, extracts: &[CheckedExtract], out: &mut Collector) {
    let mut report_mismatch =
        |file, detail| out.failures.add(Code::ExtractScopeMismatch, file, detail);
    let first = &extracts[0].scope;
    let account = terms.account.as_ref().unwrap_or(&first.account_id);
    let rail = terms.rail.as_ref().unwrap_or(&first.rail_id);
    let mut covered_end_ms = first.window_start_ms;
    for CheckedExtract { file, scope, .. } in extracts {
        for (name, actual, expected) in [
            ("account", &scope.account_id, account),
            ("rail", &scope.rail_id, rail),
        ] {
            if !is_same_party(actual, expected) {
                report_mismatch(
                    file,
                    format!("it is for the {name} {actual:?}, not {expected:?}"),
                );
            }
        }
        if scope.window_start_ms != covered_end_ms {
            let (start, end) = (
                display_ms(scope.window_start_ms),
                display_ms(covered_end_ms),
            );
            report_mismatch(
                file,
                format!("it starts at {start}, and the extract before it ends at {end}"),
            );
        }
        covered_end_ms = covered_end_ms.max(scope.window_end_ms);
    }
    let covered = Period::new(first.window_start_ms, covered_end_ms);
    if let Some(period) = terms.resolve_period(Some(covered))
        && !covered.includes(period)
    {
        let detail = format!("the rail's evidence covers {covered}, and the period is {period}");
        report_mismatch(&extracts[0].file, detail);
    }
}

/// Reports each row that is only in `listed` or only in the extracts.
fn compare_unsigned_rows(
    mut listed: Vec<Payment>,
    records: &mut Records,
    out: &mut Collector,
) -> io::Result<()> {
    let names = &records.names;
    let compare = |a: &Payment, b: &Payment| {
        let text = || (a.reference(), a.amount_text()).cmp(&(b.reference(), b.amount_text()));
        let currency = |row: &Payment| names.get(row.currency).to_uppercase();
        let currency = || currency(a).cmp(&currency(b));
        a.time_ms
            .cmp(&b.time_ms)
            .then_with(text)
            .then_with(currency)
    };
    let mut signed: Vec<_> = records.rows.iter().try_collect()?;
    signed.sort_by(|(_, a), (_, b)| compare(a, b));
    listed.sort_by(compare);
    let (mut signed, mut listed) = (signed.into_iter().peekable(), listed.into_iter().peekable());
    let code = Code::ExtractSettlementMismatch;
    loop {
        let ordering = match (signed.peek(), listed.peek()) {
            (None, None) => return Ok(()),
            (Some((_, row)), Some(other)) => compare(row, other),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
        };
        match (
            signed.next_if(|_| ordering.is_le()),
            listed.next_if(|_| ordering.is_ge()),
        ) {
            (Some((index, _)), None) => {
                out.failures.add_lazy(code, index, 0, |records, index, _| {
                    records.describe_row(
                        &records.rows,
                        index,
                        "is on the extract, and not on the list",
                    )
                })
            }
            (None, Some(row)) => {
                (out.failures).add_lazy(code, records.other_rows.len(), 0, |records, index, _| {
                    let problem = "is on the list, and not on the extract";
                    records.describe_row(&records.other_rows, index, problem)
                });
                records.other_rows.push(row)?;
            }
            _ => {}
        }
    }
}
