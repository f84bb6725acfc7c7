//! Exports of settlements, as rails and spreadsheets write them.

use cedulon_books::{
    Settlement,
    export::{Field, Layout, SettlementExport},
};

use super::command::CaseDirectory;
use crate::support::books::*;

fn parse_export(text: &str) -> Result<Vec<Settlement>, String> {
    let export = SettlementExport::read(text.as_bytes(), &Layout::default());
    export
        .map(|export| export.outgoing)
        .map_err(|error| error.to_string())
}

#[test]
fn every_export_format_parses_to_the_same_row() {
    let row = build_settlement_row(&build_spend_receipt(0, START)).unwrap();
    for text in [
        "ref,amount,currency,timestampMs\ntx-0,100,USD,1700000000000",
        "\u{feff}sep=;\r\nMay\r\n\r\nCurrency;REF;Memo;Amount;Timestamp\r\nUSD; tx-0 ;\"a;b\";0100;2023-11-14T23:13:20+01:00\r\n;;;;\r\n",
        "ref\tamount\tcurrency\ttimestamp_ms\tbeneficiary\ntx-0\t100\tUSD\t1700000000000\t\n",
        r#"[{"ref": "tx-0", "amount": 100, "currency": "USD", "timestampMs": 1.7e12, "beneficiary": null}]"#,
        r#"{"ref": "tx-0", "amount": "100", "currency": "USD", "timestampMs": "1700000000000", "x": 1}"#,
    ] {
        assert_eq!(parse_export(text), Ok(vec![row.clone()]), "{text}");
    }
}

#[test]
fn an_ambiguous_export_is_rejected_with_its_line_and_cause() {
    for (row, cause) in [
        ("tx,12.50,USD,1", "--amounts decimal"),
        ("tx,100.00,USD,1", "--amounts decimal"),
        ("tx,\"1,250\",USD,1", "--decimal-mark"),
        ("tx,12,50,USD,1", "more cells"),
        ("tx,-5,USD,1", "--outgoing"),
        ("tx,5,USD,1.7E+12", "not a date"),
        ("tx,5,USD,2023-11-14 22:13", "--time-zone"),
        ("tx,5,USD,1700000000", "looks like seconds"),
        ("Total,5,,", "no currency"),
    ] {
        let error = parse_export(&format!(
            "ref,amount,currency,timestampMs\nok,1,USD,{START}\n{row}\n"
        ))
        .unwrap_err();
        assert!(
            error.starts_with("line 3: ") && error.contains(cause),
            "{error}"
        );
    }
    assert!(
        parse_export("tx,5,USD,1\n")
            .unwrap_err()
            .contains("header row")
    );
    assert!(
        parse_export("tx,5,USD,1700000000000\nref,amount,currency,timestampMs\n")
            .unwrap_err()
            .contains("above the header")
    );
    let json_row = |amount| {
        format!(
            r#"[{{"ref": "tx", "amount": {amount}, "currency": "USD", "timestampMs": {START}}}]"#
        )
    };
    assert!(
        parse_export(&json_row("12.5"))
            .unwrap_err()
            .contains("--amounts decimal")
    );
    assert_eq!(
        parse_export(&json_row("\"12.5\"")).unwrap()[0].amount,
        "12.5"
    );
    let renamed = r#"[{"reference": "tx", "amount": "1", "currency": "USD", "timestampMs": 1}]"#;
    assert!(
        parse_export(renamed)
            .unwrap_err()
            .contains("renamed-settlement-ref")
    );
}

#[test]
fn a_misaligned_csv_row_is_rejected() {
    let parse_rows = |rows| parse_export(&format!("ref,currency,timestampMs,amount,memo\n{rows}"));
    for (rows, cause) in [
        ("a,USD,1700000000000,12,50,\n", "line 2: more cells"),
        (
            "a,USD,1700000000000,5,\"5 inch\nb,USD,1700000000000,9,\n",
            "line 2: a cell runs on",
        ),
    ] {
        assert!(parse_rows(rows).unwrap_err().starts_with(cause), "{rows}");
    }
    let aligned = parse_rows(
        "a,USD,1700000000000,5,\"two\nlines, here\"\nb,USD,1700000000000,9,x,\nc,USD,1700000000000,9,50\n",
    );
    assert_eq!(aligned.unwrap().len(), 3);
}

#[test]
fn a_csv_export_gives_a_conditional_result() {
    let mut case = AuditCase::honest();
    let line = |row: &Settlement| {
        format!(
            "{},{},USD,{}\n",
            row.reference, row.amount, row.timestamp_ms
        )
    };
    let rows: String = case.rows_mut().iter().map(line).collect();
    let fixture = CaseDirectory::from_case(&case);
    let audit = || fixture.audit_replacing("--extract extract.json", "--settlements rows.csv");
    fixture.write_file(
        "rows.csv",
        format!("ref,amount,currency,timestampMs\n{rows}"),
    );
    audit()
        .assert_exit_status(3)
        .assert_output_contains("unauthenticated-extract")
        .assert_output_contains("matched 6");
    fixture.write_file(
        "rows.csv",
        format!(
            "ref,amount,currency,timestampMs\n{}",
            rows.replace(",101,", ",1.01,")
        ),
    );
    audit()
        .assert_exit_status(2)
        .assert_output_contains("rows.csv: line 3: the amount \"1.01\"");
}

#[test]
fn error_line_numbers_are_correct_for_any_line_ending() {
    for ending in ["\n", "\r\n", "\r"] {
        let lines = [
            "ref,amount,currency,timestampMs,memo",
            "a,1,USD,1700000000000,\"two",
            "lines\"",
            "",
            "b,x,USD,1700000000000,",
        ];
        for text in [lines.join(ending), lines.join(ending) + ending] {
            assert!(
                parse_export(&text).unwrap_err().starts_with("line 5: "),
                "{text:?}"
            );
        }
    }
}

/// Parses one row with `amount` and `time`, using custom column names and a layout edited by
/// `change`.
fn parse_custom_row(
    amount: &str,
    time: &str,
    change: fn(&mut Layout),
) -> Result<Settlement, String> {
    let mut layout = Layout {
        columns: [(Field::Amount, "Sum".into()), (Field::Time, "Date".into())].into(),
        currency: Some("usd".into()),
        ..Layout::default()
    };
    change(&mut layout);
    let text = format!("ref;Sum;Date\ntx;{amount};{time}");
    let export =
        SettlementExport::read(text.as_bytes(), &layout).map_err(|error| error.to_string())?;
    Ok(export.outgoing[0].clone())
}

type Change = fn(&mut Layout);

#[test]
fn an_amount_is_parsed_or_rejected_with_the_disambiguating_flag() {
    let (no_change, decimal): (Change, Change) =
        (|_| {}, |layout| layout.amounts = "decimal".parse().ok());
    let negative: Change = |layout| layout.outgoing = "negative".parse().ok();
    let comma: Change = |layout| layout.decimal_mark = "comma".parse().ok();
    for (cell, change, expected) in [
        ("12.50", no_change, Ok("1250")),
        ("12,5", no_change, Ok("1250")),
        ("1.234,56", no_change, Ok("123456")),
        ("$1,234.56", no_change, Ok("123456")),
        ("1'234.56 USD", no_change, Ok("123456")),
        ("1\u{a0}234,56", no_change, Ok("123456")),
        ("1,234,567", decimal, Ok("123456700")),
        ("0.500", no_change, Ok("50")),
        ("100", decimal, Ok("10000")),
        (
            "100",
            |layout| layout.amounts = "minor".parse().ok(),
            Ok("100"),
        ),
        ("1,230", comma, Ok("123")),
        ("-12.50", negative, Ok("1250")),
        ("12,50-", negative, Ok("1250")),
        ("($12.50)", negative, Ok("1250")),
        ("100", no_change, Err("--amounts")),
        ("1.234", decimal, Err("--decimal-mark")),
        ("-12.50", no_change, Err("--outgoing")),
        ("12.50", comma, Err("not a number")),
        ("12.5051", no_change, Err("not a whole number")),
        ("€12.50", no_change, Err("not a number")),
        ("1.2E+3", decimal, Err("not a number")),
        (
            "1.5",
            |layout| layout.currency = Some("DAI".into()),
            Err("--decimals"),
        ),
    ] {
        match (
            parse_custom_row(cell, "2023-11-14T22:13:20Z", change),
            expected,
        ) {
            (Ok(row), Ok(amount)) => {
                assert_eq!((&*row.amount, &*row.currency), (amount, "USD"), "{cell}")
            }
            (Err(error), Err(cause)) => assert!(error.contains(cause), "{cell}: {error}"),
            (result, _) => panic!("{cell}: {result:?}"),
        }
    }
}

#[test]
fn a_time_is_parsed_or_rejected_with_the_disambiguating_flag() {
    let (no_change, utc): (Change, Change) = (
        |_| {},
        |layout| layout.time_zone = Some(jiff::tz::TimeZone::UTC),
    );
    let month_first: Change = |layout| layout.date_order = "mdy".parse().ok();
    let midnight = START - 80_000_000;
    for (cell, change, expected) in [
        ("2023-11-14 22:13:20 UTC", no_change, Ok(START)),
        ("14.11.2023 23:13:20 +0100", no_change, Ok(START)),
        ("1700000000", no_change, Ok(START)),
        ("2023-11-14 22:13:20", utc, Ok(START)),
        ("11/14/2023 10:13:20 PM", utc, Ok(START)),
        ("Nov 14, 2023 22:13", utc, Ok(START - 20_000)),
        ("14.11.2023", utc, Ok(midnight)),
        ("14-Nov-2023", utc, Ok(midnight)),
        ("20231114", utc, Ok(midnight)),
        ("11/04/2023 00:00 UTC", month_first, Ok(midnight - 10 * DAY)),
        ("03/04/2027", utc, Err("--date-order")),
        ("14/11/2023 00:00 UTC", month_first, Err("not a date")),
        ("2023-11-14", no_change, Err("--time-zone")),
        ("2023-11-14 22:13 CET", utc, Err("not a date")),
        ("45244", utc, Err("not a date")),
    ] {
        match (parse_custom_row("1.00", cell, change), expected) {
            (Ok(row), Ok(ms)) => assert_eq!(row.timestamp_ms, ms, "{cell}"),
            (Err(error), Err(cause)) => assert!(error.contains(cause), "{cell}: {error}"),
            (result, _) => panic!("{cell}: {result:?}"),
        }
    }
}

/// A processor's balance report, a block explorer's token export and a bank's statement. Each has
/// the payments `tx-0` and `tx-1` and one deposit.
const STATEMENTS: [(&str, &str, &str); 3] = [
    (
        "USD",
        "balance_transaction_id,created_utc,available_on_utc,currency,gross,fee,net,reporting_category,description
tx-0,2023-11-14 22:28:20,2023-11-16 00:00:00,usd,-1234.50,0.00,-1234.50,transfer,\"Order 7, weather\"
re-1,2023-11-14 22:40:00,2023-11-16 00:00:00,usd,5.00,0.00,5.00,transfer_reversal,
tx-1,2023-11-14 22:58:20,2023-11-16 00:00:00,usd,-2.00,0.00,-2.00,transfer,
",
        "--column ref=balance_transaction_id --column time=created_utc --column amount=gross --amounts decimal --outgoing negative",
    ),
    (
        "USDC",
        r#""Transaction Hash","Blockno","UnixTimestamp","DateTime (UTC)","From","To","TokenValue","USDValueDayOfTx","TokenName","TokenSymbol"
"tx-0","1","1700000900","2023-11-14 22:28:20","0xaa","seller","0.12345","$0.12","USD Coin","USDC"
"re-1","2","1700001000","2023-11-14 22:30:00","0xbb","0xaa","1,500","$1,500.00","USD Coin","USDC"
"tx-1","3","1700002700","2023-11-14 22:58:20","0xaa","seller","0.0002","$0.00","USD Coin","USDC"
"#,
        "--column ref=TransactionHash --column time=DateTime(UTC) --column amount=TokenValue --column currency=TokenSymbol \
         --column beneficiary=To --outgoing-if From=0xAA --amounts decimal --decimal-mark point",
    ),
    (
        "EUR",
        "Umsätze Girokonto;;;;;
Konto;DE00 0000 0000;Zeitraum;14.11.2023 - 16.11.2023;Seite;1

Buchungstag;Wert;Empfänger;Kundenreferenz;Soll;Haben
15.11.2023;15.11.2023;SELLER GMBH;tx-0;-1.234,50;
15.11.2023;15.11.2023;Kunde;re-1;;5,00
16.11.2023;16.11.2023;Seller GmbH;tx-1;-2,00;
Kontostand;16.11.2023;;;;8.000,00
",
        "--column ref=Kundenreferenz --column time=Buchungstag --column debit=Soll --column credit=Haben \
         --column beneficiary=Empfänger --payee-alias seller=SellerGmbH --currency EUR --amounts decimal \
         --outgoing negative --time-zone Europe/Berlin --booking-lag 2d",
    ),
];

#[test]
fn statements_parse_in_original_and_spreadsheet_formats() {
    for (currency, statement, flags) in STATEMENTS {
        let fixture = CaseDirectory::from_case(&AuditCase::with_receipts(|spends| {
            spends.truncate(2);
            for (spend, amount) in spends.iter_mut().zip(["123450", "200"]) {
                (spend.amount, spend.currency) = (amount.into(), currency.into());
            }
        }));
        let resaved = (statement
            .replace(".00,", ",")
            .replace(",00;", ";")
            .replace(".50,", ".5,"))
        .replace("2023-11-14 22:28:20", "11/14/2023 22:28")
        .replace('\n', "\r\n");
        let windows = resaved.chars().map(|letter| letter as u8).collect();
        for (file, extra_arguments) in [
            (statement.into(), ""),
            (format!("\u{feff}{resaved}").into_bytes(), ""),
            (windows, "--encoding windows-1252"),
        ] {
            fixture.write_file("statement.csv", file);
            let arguments = format!("--settlements statement.csv --json {flags} {extra_arguments}");
            let report = fixture
                .audit_replacing("--extract extract.json", &arguments)
                .assert_exit_status(3)
                .parse_json();
            assert_eq!(report["counts"]["matched"], 2, "{report:#}");
            assert_eq!(
                report["warnings"].as_array().unwrap().len(),
                1,
                "{report:#}"
            );
            let mut notes = report["notes"].as_array().unwrap().iter();
            assert!(notes.any(|note| note["code"] == "incoming-payment" && note["id"] == "re-1"));
        }
    }
}

#[test]
fn a_bank_fee_without_a_ref_is_an_outgoing_payment() {
    let rows = parse_export("ref,amount,currency,timestampMs\n,250,USD,1700000000000\n").unwrap();
    assert_eq!((&*rows[0].reference, &*rows[0].amount), ("", "250"));
}

#[test]
fn an_exports_currency_matches_case_insensitively() {
    for (receipted, listed) in [("USD", "usd"), ("usd", "usd"), ("Points", "POINTS")] {
        let mut case = AuditCase::with_receipts(|spends| {
            spends
                .iter_mut()
                .for_each(|spend| spend.currency = receipted.into())
        });
        case.rows_mut()[0].currency = listed.into();
        // One file contains both the books and the settlements.
        let mut both = case.to_presented_json();
        both["settlements"] = serde_json::json!(case.rows_mut());
        let fixture = CaseDirectory::from_case(&case);
        fixture.write_file("both.json", both.to_string());
        let run = fixture.run("audit both.json --issuer-key issuer.pub --settlements both.json");
        run.assert_exit_status(3)
            .assert_output_contains("matched 6");
    }
}

#[test]
fn an_export_is_evaluated_only_within_the_period() {
    let mut case = AuditCase::honest();
    let mut rows = case.rows_mut().clone();
    case.later_checkpoints = vec![case.checkpoints[0].clone()];
    case.retain_hours(1..2);
    let audit = |rows: &[Settlement]| {
        case.audit_with(cedulon_verifier::audit::Evidence {
            extracts: Vec::new(),
            settlements: Some(rows.to_vec()),
            ..case.build_evidence()
        })
    };
    let warning = "unauthenticated-extract settlements: 4 payments outside the period";
    assert_findings(&audit(&rows), &[], &[warning]);
    rows.extend(build_settlement_row(&build_spend_receipt(
        9,
        START + HOUR + 1,
    )));
    assert_findings(
        &audit(&rows),
        &["settlement-without-receipt tx-9"],
        &[warning],
    );
}
