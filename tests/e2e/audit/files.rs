//! Input files with the encodings and whitespace that text editors produce.

use std::fs;

use super::command::CaseDirectory;
use crate::support::books::*;

#[test]
fn input_files_parse_after_an_editor_reencodes_them() {
    let case = AuditCase::honest();
    let fixture = CaseDirectory::from_case(&case);
    let extract = format!(
        "{:#}",
        crate::support::read_json(&fixture.path("extract.json"))
    );
    let key = fs::read_to_string(fixture.path("rail.pub")).unwrap();
    let texts = [
        (
            "books.cbor",
            format!("{:#}", case.to_presented_json())
                .replace("\"receiptCount\": 2", "\"receiptCount\": 2.0"),
        ),
        ("extract.json", extract.replacen('{', "{\"note\": [1],", 1)),
        ("rail.pub", key),
    ];
    let encoders: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\n\n{text}\n \n").into(),
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
    ];
    for encode in encoders {
        texts
            .iter()
            .for_each(|(name, text)| _ = fixture.write_file(name, encode(text)));
        fixture.audit("").assert_exit_status(0);
    }
}

#[test]
fn json_that_is_both_an_object_and_a_bundle_is_malformed() {
    let case = AuditCase::honest();
    let (books, hex) = (
        case.to_presented_json(),
        const_hex::encode(case.receipts[0].bytes()),
    );
    for ambiguous in [
        format!(r#"{{"manifest": null, "coseHex": "{hex}"}}"#),
        format!(r#"{{"coseHex": "{hex}", "receipts": [{{"coseHex": "{hex}"}}]}}"#),
    ] {
        let report = case.audit_file(format!("{books}\n{ambiguous}"));
        assert_findings(&report, &["presented-object-malformed"], &[]);
    }
}
