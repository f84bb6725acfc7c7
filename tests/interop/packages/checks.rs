//! Signing, single receipts, x402, and realistic user input.

use std::fs;

use cedulon_core::{format::Signer, objects::Signed};
use serde_json::json;

use super::{PACKAGES, Package, bytes_argument, file_argument};
use crate::support::{
    ProcessOutput,
    books::{AuditCase, HOUR, START, build_spend_receipt, issuer_secret_key, rail_secret_key},
    witness::sign_checkpoint_chain,
    x402::{
        URL, build_seller_keys, build_settle_response, build_x402_receipt, derive_test_wallet,
        encode_header_value,
    },
};

#[test]
fn signing_produces_the_same_bytes_as_the_library() {
    let (dir, pem) = (
        tempfile::tempdir().unwrap(),
        issuer_secret_key().to_pem().to_string(),
    );
    let receipt = Signed::sign(build_spend_receipt(1, START), &issuer_secret_key()).unwrap();
    let checkpoint = sign_checkpoint_chain(&issuer_secret_key(), 1, &[5]).remove(0);
    for package in PACKAGES {
        for (function, claims, expected) in [
            ("signReceipt", json!(receipt.claims()), receipt.bytes()),
            (
                "signCheckpoint",
                json!(checkpoint.claims()),
                checkpoint.bytes(),
            ),
        ] {
            let signed = package.expect_result(dir.path(), json!([function, [claims, pem], {}]));
            assert_eq!(signed["bytes"], const_hex::encode(expected));
        }
    }
}

#[test]
fn signing_rejects_an_unknown_or_malformed_claim() {
    let (dir, pem) = (
        tempfile::tempdir().unwrap(),
        issuer_secret_key().to_pem().to_string(),
    );
    let receipt = Signed::sign(build_spend_receipt(1, START), &issuer_secret_key()).unwrap();
    for package in PACKAGES {
        for (claim, value) in [("prevRecieptHash", "ab"), ("amount", "2.50")] {
            let mut claims = json!(receipt.claims());
            claims[claim] = value.into();
            let call = json!(["signReceipt", [claims, pem], {}]);
            let error = package.expect_error(dir.path(), call, "invalid-argument");
            assert!(error["message"].to_string().contains(claim), "{error}");
        }
    }
}

#[test]
fn new_key_generates_distinct_valid_keys() {
    let dir = tempfile::tempdir().unwrap();
    for package in PACKAGES {
        let keys = package.call_all(dir.path(), &vec![json!(["newKey", [], {}]); 2]);
        assert_ne!(keys[0], keys[1]);
        package.expect_result(dir.path(), json!(["publicKey", [keys[0]["result"]], {}]));
    }
}

#[test]
fn errors_do_not_quote_a_private_key_passed_as_the_wrong_argument() {
    let (dir, pem) = (
        tempfile::tempdir().unwrap(),
        issuer_secret_key().to_pem().to_string(),
    );
    let calls = [
        json!(["signReceipt", [pem, build_spend_receipt(1, START)], {}]),
        json!(["verify", [pem], {}]),
        json!(["verify", [bytes_argument(b"x")], {"witnessKey": pem}]),
        json!(["verifyX402", ["{}"], {"kind": "receipt", "signers": [pem]}]),
        json!(["verifyX402", ["{}"], {"kind": "receipt", "signers": pem}]),
    ];
    for package in PACKAGES {
        for outcome in package.call_all(dir.path(), &calls) {
            assert_eq!(outcome["code"], "invalid-argument", "{outcome}");
            assert!(!outcome.to_string().contains(pem.lines().nth(1).unwrap()));
        }
    }
}

#[test]
fn misspelt_option_is_rejected() {
    let call =
        json!(["verify", [bytes_argument(b"x")], {"issuerkey": issuer_secret_key().public_key()}]);
    let dir = tempfile::tempdir().unwrap();
    Package::Node.expect_error(dir.path(), call, "invalid-argument");
}

#[test]
fn receipt_in_any_format_verifies_only_with_its_key_after_table_precomputation() {
    let (dir, key) = (
        tempfile::tempdir().unwrap(),
        issuer_secret_key().public_key(),
    );
    let receipt = Signed::sign(build_spend_receipt(1, START), &issuer_secret_key()).unwrap();
    let crlf_pem = format!("\u{feff}{}", key.to_pem().replace('\n', "\r\n"));
    let utf_16 = Vec::from_iter(crlf_pem.encode_utf16().flat_map(u16::to_le_bytes));
    fs::write(dir.path().join("issuer.pub"), utf_16).unwrap();
    let encodings = [
        bytes_argument(receipt.bytes()),
        json!(const_hex::encode(receipt.bytes())),
        json!(receipt.present(&key).to_string()),
    ];
    let mut forged = receipt.bytes().to_vec();
    *forged.iter_mut().nth_back(40).unwrap() ^= 1;
    let valid_calls = (encodings.iter().cycle().take(600)).map(
        |encoding| json!(["verifyReceipt", [encoding], {"issuerKey": file_argument("issuer.pub")}]),
    );
    let invalid_calls = [
        json!(["verifyReceipt", [encodings[0]], {"issuerKey": rail_secret_key().public_key()}]),
        json!(["verifyReceipt", [bytes_argument(&forged)], {"issuerKey": key}]),
    ];
    let calls = Vec::from_iter(valid_calls.chain(invalid_calls));
    let expected = json!({"result": {"hash": receipt.hash(), "claims": receipt.claims()}});
    for package in PACKAGES {
        let outcomes = package.call_all(dir.path(), &calls);
        outcomes[..600]
            .iter()
            .for_each(|outcome| assert_eq!(*outcome, expected));
        outcomes[600..]
            .iter()
            .for_each(|outcome| assert_eq!(outcome["code"], "not-proven"));
    }
}

#[test]
fn x402_receipt_passes_only_with_matching_signer_and_kind() {
    let dir = tempfile::tempdir().unwrap();
    for seller in build_seller_keys("did:web:api.example.com#key") {
        let signed = build_x402_receipt(URL).sign(&seller).unwrap();
        let settled =
            build_settle_response(json!({"offer-receipt": {"info": {"receipt": signed}}}));
        let (signer, header) = (
            seller.signer().unwrap().to_string(),
            encode_header_value(&settled),
        );
        let call =
            |kind, signers| json!(["verifyX402", [header], {"kind": kind, "signers": signers}]);
        let calls = [
            call("receipt", json!([signer])),
            call("receipt", json!([derive_test_wallet(9).address()])),
            call("receipt", json!([])),
            call("offer", json!([signer])),
        ];
        for package in PACKAGES {
            let outcomes = package.call_all(dir.path(), &calls);
            let statement = &outcomes[0]["result"][0]["statement"];
            assert_eq!(statement["resourceUrl"], URL, "{}", outcomes[0]);
            for outcome in &outcomes[1..] {
                assert_eq!(outcome["code"], "not-proven", "{outcome}");
                assert_eq!(outcome["report"][0]["ok"], false);
            }
        }
    }
}

#[test]
fn bank_statement_audit_passes_only_with_allow_conditional() {
    let (dir, case) = (tempfile::tempdir().unwrap(), AuditCase::honest());
    case.write_files(dir.path());
    let zone = jiff::tz::TimeZone::get("Europe/Berlin").unwrap();
    let rows = (0..6).map(|n| {
        let time = jiff::Timestamp::from_millisecond((START + 900_000 + n * 1_800_000) as i64);
        format!("tx-{n};-1,0{n};{}\r\n", zone.to_datetime(time.unwrap()))
    });
    let statement = format!("Referenz;Betrag;Datum\r\n{}", String::from_iter(rows));
    fs::write(dir.path().join("bank.csv"), statement).unwrap();
    let mut call = json!(["audit", [[file_argument("books.cbor")]], {
        "issuerKeys": [file_argument("issuer.pub")],
        "settlements": file_argument("bank.csv"),
        "layout": {
            "columns": {"ref": "Referenz", "amount": "Betrag", "time": "Datum"},
            "amounts": "decimal", "outgoing": "negative", "currency": "USD", "timeZone": "Europe/Berlin",
        },
    }]);
    for package in PACKAGES {
        call[2]["allowConditional"] = false.into();
        package.expect_error(dir.path(), call.clone(), "audit-conditional");
        call[2]["allowConditional"] = true.into();
        assert_eq!(
            package.expect_result(dir.path(), call.clone())["counts"]["matched"],
            6
        );
    }
}

#[test]
fn an_audit_without_a_witness_is_conditional_unless_no_witness_is_set() {
    let dir = tempfile::tempdir().unwrap();
    AuditCase::honest().write_files(dir.path());
    let mut call = json!(["audit", [[file_argument("books.cbor")]], {
        "issuerKeys": [file_argument("issuer.pub")], "railKeys": [file_argument("rail.pub")],
        "extracts": [file_argument("extract.json")], "account": "acct", "rail": "bank",
        "fromMs": START, "toMs": START + 3 * HOUR,
    }]);
    for package in PACKAGES {
        call[2]["noWitness"] = false.into();
        package.expect_error(dir.path(), call.clone(), "audit-conditional");
        call[2]["noWitness"] = true.into();
        assert_eq!(package.expect_result(dir.path(), call.clone())["ok"], true);
    }
}

#[test]
fn python_audit_releases_the_gil() {
    let dir = tempfile::tempdir().unwrap();
    AuditCase::honest().write_files(dir.path());
    let run =
        ProcessOutput::capture(&mut Package::Python.program_command(dir.path(), "audit_in_thread"));
    assert_eq!(run.assert_exit_status(0).parse_json(), 6);
}
