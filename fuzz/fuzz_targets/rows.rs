//! A rail's rows. The first byte selects a signed extract, or an export and its layout.
#![no_main]

use cedulon_books::{
    SignedExtract,
    export::{Amounts, DateOrder, DecimalMark, Field, Layout, SettlementExport, Sign},
};
use cedulon_core::format::{SecretKey, Signer, json};
use jiff::tz::TimeZone;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match bytes {
    [0, file @ ..] => check_extract(file),
    [choice, file @ ..] => check_export(file, &select_layout(*choice)),
    [] => {}
});

/// Asserts that an extract round-trips with the same canonical body, rows and verification result.
fn check_extract(file: &[u8]) {
    let Ok(extract) = SignedExtract::read(file) else {
        return;
    };
    let (key, written) = (
        SecretKey::from_seed([2; 32]).public_key(),
        extract.to_json(),
    );
    let reparsed = SignedExtract::read(&written[..]).expect("a written extract is readable");
    assert_eq!(reparsed.to_json(), written);
    assert_eq!(reparsed.verifies(&key), extract.verifies(&key));
    let rows = |extract: &SignedExtract| extract.settlements().flatten().collect::<Vec<_>>();
    assert_eq!(rows(&extract).len(), extract.settlements().len());
    assert_eq!(rows(&reparsed), rows(&extract));
    if let Ok(document) = json::parse(file) {
        assert!(
            written[b"{\"body\":".len()..].starts_with(&json::encode_canonical(&document["body"]))
        );
    }
}

/// Asserts that reading an export for an audit and for signing yields the same payments.
fn check_export(file: &[u8], layout: &Layout) {
    let audited = SettlementExport::read(file, layout);
    if let Ok(signed) = SettlementExport::read_to_sign(file, layout) {
        let audited = audited.expect("a signable export is auditable");
        assert_eq!(audited.outgoing.len(), signed.outgoing.len());
        assert_eq!(audited.incoming, signed.incoming);
    }
}

fn select_layout(choice: u8) -> Layout {
    let layout_with = |amount_columns: &[(Field, &str)]| {
        let common_columns = [(Field::Ref, "Reference"), (Field::Time, "Date")];
        let columns = common_columns.iter().chain(amount_columns);
        Layout {
            columns: columns
                .map(|(field, title)| (*field, (*title).into()))
                .collect(),
            currency: Some("EUR".into()),
            amounts: Some(Amounts::Decimal),
            time_zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok(),
            ..Layout::default()
        }
    };
    let with_amount = layout_with(&[(Field::Amount, "Amount")]);
    match choice % 5 {
        1 => Layout::default(),
        2 => Layout {
            outgoing: Some(Sign::Negative),
            ..with_amount
        },
        3 => Layout {
            decimal_mark: Some(DecimalMark::Comma),
            date_order: Some(DateOrder::DayFirst),
            encoding: "windows-1252".parse().ok(),
            ..layout_with(&[(Field::Debit, "Debit"), (Field::Credit, "Credit")])
        },
        4 => Layout {
            outgoing_if: Some(("Direction".into(), "out".into())),
            currency: Some("DAI".into()),
            decimals: [("DAI".into(), 18)].into(),
            date_order: Some(DateOrder::MonthFirst),
            ..with_amount
        },
        _ => Layout {
            amounts: None,
            time_zone: None,
            ..with_amount
        },
    }
}
