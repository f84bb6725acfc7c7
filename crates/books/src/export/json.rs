//! JSON rows: an array, JSON Lines, or an object that lists them under `settlements`.

use cedulon_core::format::{json, json::Stream};
use serde_json::{Map, Value};

use super::{
    error::{ExportRowError, SettlementExportError},
    layout::{Field, Layout, is_same_title},
    row::{Cells, Payment},
    status::StatusColumn,
    time::has_time_of_day,
};
use crate::settlement::{MAX_ROW_BYTES, Settlement};

const ROWS_MEMBER: &str = "settlements";
/// The maximum size of any other member, such as the receipts in a file that also contains books.
const MAX_OTHER_MEMBER_BYTES: usize = 1 << 27;

/// Calls `on_payment` with each payment, its line number, and the members that the rail added to
/// it.
pub(super) fn read_json(
    mut stream: Stream<'_>,
    layout: &Layout,
    mut on_payment: impl FnMut(u64, Payment, Map<String, Value>) -> Result<(), SettlementExportError>,
) -> Result<(), SettlementExportError> {
    let mut read_row = |stream: &mut Stream<'_>| {
        let fragment = stream.read_value(MAX_ROW_BYTES)?;
        let (line, members) = (fragment.line, fragment.parse()?);
        let (payment, extra_members) =
            parse_payment(members, layout).map_err(|error| error.with_line(line))?;
        on_payment(line, payment, extra_members)
    };
    if stream.peek()? == Some(b'[') {
        read_array(&mut stream, &mut read_row)?;
    } else if is_container(stream.peek_bytes(MAX_ROW_BYTES)?) {
        let mut has_rows = false;
        stream.for_each_member(|stream, name| {
            has_rows |= name == ROWS_MEMBER;
            match name {
                ROWS_MEMBER => read_array(stream, &mut read_row),
                _ => Ok(stream.read_value(MAX_OTHER_MEMBER_BYTES).map(drop)?),
            }
        })?;
        has_rows
            .then_some(())
            .ok_or(SettlementExportError::NoSettlements)?;
    } else {
        while stream.peek()?.is_some() {
            read_row(&mut stream)?;
        }
    }
    Ok(stream.expect_end()?)
}

fn read_array(
    stream: &mut Stream<'_>,
    read_row: &mut impl FnMut(&mut Stream<'_>) -> Result<(), SettlementExportError>,
) -> Result<(), SettlementExportError> {
    stream.expect(b'[')?;
    let mut first = true;
    while stream.has_next(b']', std::mem::take(&mut first))? {
        read_row(stream)?;
    }
    Ok(())
}

/// Whether the object at the start of `head` contains rows, or is too large to be a row.
fn is_container(head: &[u8]) -> bool {
    match serde_json::Deserializer::from_slice(head)
        .into_iter::<Value>()
        .next()
    {
        Some(Ok(first)) => first.get(ROWS_MEMBER).is_some() || first["body"].is_object(),
        _ => head.len() == MAX_ROW_BYTES,
    }
}

fn parse_payment(
    row: Value,
    layout: &Layout,
) -> Result<(Payment, Map<String, Value>), ExportRowError> {
    let mut members: Map<_, _> = serde_json::from_value(row)?;
    members.retain(|name, value| name != "beneficiary" || !value.is_null());
    let is_native_format = layout.columns.is_empty() && layout.currency.is_none();
    if is_native_format {
        Settlement::check_members(&members)?;
    }
    let text = |value: &Value| match (value, json::as_safe_integer(value)) {
        (Value::String(text), _) if is_native_format => text.clone(),
        (Value::String(text), _) => text.trim().into(),
        // Some tools write 7 as 7.0, which is the same JSON number.
        (_, Some(integer)) => integer.to_string(),
        (other, None) => other.to_string(),
    };
    let non_null_members = members.iter().filter(|(_, value)| !value.is_null());
    let texts = non_null_members.map(|(name, value)| (name, text(value)));
    // In another layout than the protocol's, a blank string is an empty cell, as in CSV.
    let texts: Vec<_> = texts
        .filter(|(_, text)| is_native_format || !text.is_empty())
        .collect();

    let has_no_amount_options =
        layout.amounts.is_none() && layout.outgoing.is_none() && layout.outgoing_if.is_none();
    let mut cells = Cells {
        amount_is_exact: is_native_format && has_no_amount_options && members["amount"].is_string(),
        ..Cells::default()
    };
    for (name, text) in &texts {
        for field in layout.find_fields(name) {
            // In the protocol's own format, a rail may add a member such as `timestamp`.
            let is_added = is_native_format && !Settlement::MEMBERS.contains(&name.as_str());
            if !is_added && cells.fields.insert(field, (text, name)).is_some() {
                return Err(ExportRowError::DuplicateColumn(field));
            }
        }
        if (layout.outgoing_if.as_ref()).is_some_and(|(title, _)| is_same_title(title, name)) {
            cells.direction = Some(text);
        }
        if has_time_of_day(text, name) && layout.find_fields(name).next().is_none() {
            cells.time_of_day_title = Some(name);
        }
        if let Some(column) = StatusColumn::from_title(name, layout) {
            column.check_value(name, text)?;
        }
    }
    let is_ref_title = |name: &String| layout.find_fields(name).any(|field| field == Field::Ref);
    if !members.keys().any(is_ref_title) {
        return Err(ExportRowError::Missing(Field::Ref));
    }
    let payment = cells.parse_payment(layout)?;
    members.retain(|name, _| !Settlement::MEMBERS.contains(&name.as_str()));
    Ok((payment, members))
}
