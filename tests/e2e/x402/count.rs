use cedulon_books::SignedExtract;
use cedulon_core::format::Signer;
use cedulon_x402::{
    chain::SettlementRef,
    evm::{Address, Word},
    offer_receipt::{Commitment, Receipt, SellerKey},
};
use serde_json::{Value, json};

use crate::support::{derive_test_key, x402::*};

/// The `(block, position)` of each settlement. Block 1 has two in one transaction, block 900 pays
/// another payee, and block 1500 transfers a value of 0.
const PAYMENTS: [(u64, u64); 6] = [(1, 0), (1, 1), (2, 0), (500, 0), (900, 0), (1500, 0)];

fn transfer_in_block(block: u64) -> (Address, Address, u64) {
    match block {
        900 => (PAYER, Address::repeat_byte(9), 1000),
        1500 => (PAYER, payee_address(), 0),
        _ => (PAYER, payee_address(), 1000),
    }
}

fn create_workdir() -> Workdir {
    let logs = PAYMENTS.iter().flat_map(|&(block, position)| {
        build_settlement_logs(block, position, transfer_in_block(block))
    });
    let rows = PAYMENTS.map(|(block, position)| {
        let (authorizer, to, value) = transfer_in_block(block);
        let reference = SettlementRef { chain_id: 84532, asset: ASSET, authorizer, nonce: derive_test_nonce(block, position) };
        json!({"ref": reference, "amount": value.to_string(), "currency": "USDC", "beneficiary": to, "timestampMs": (NOW + block) * 1000})
    });
    let workdir = Workdir::new();
    workdir
        .write_file("logs", json!({"result": logs.collect::<Value>()}))
        .write_file("extract", sign_extract(&rows))
        .write_file("402", build_402_json(URL));
    workdir
}

/// Returns an extract of `rows`, signed by test key 7.
fn sign_extract(rows: &[Value]) -> String {
    let body = json!({
        "accountId": PAYER, "railId": NETWORK, "settlements": rows,
        "windowStartMs": 0, "windowEndMs": NOW * 2000,
    });
    String::from_utf8(
        SignedExtract::sign(&body, &derive_test_key(7))
            .unwrap()
            .to_json(),
    )
    .unwrap()
}

fn sign_receipt(receipt: Receipt) -> Value {
    receipt
        .sign(&SellerKey::Eip712(derive_test_wallet(2)))
        .unwrap()
}

fn receipt_issued_at(second: u64) -> Value {
    sign_receipt(Receipt {
        issued_at: NOW + second,
        ..build_x402_receipt(URL)
    })
}

fn receipt_with_transaction(block: u64) -> Value {
    sign_receipt(Receipt {
        transaction: derive_transaction_hash(block).to_string(),
        ..build_x402_receipt(URL)
    })
}

fn receipt_with_commitment(block: u64, position: u64, salt: u8) -> Value {
    let salt = Word::new([salt; 32]);
    let commitment = Some(Commitment::eip3009(
        ASSET,
        PAYER,
        derive_test_nonce(block, position),
        salt,
    ));
    json!({"receipt": sign_receipt(Receipt { commitment, ..build_x402_receipt(URL) }), "authorizationSalt": salt})
}

#[test]
fn the_proven_to_possible_range_counts_each_settlement_once() {
    let workdir = create_workdir();
    let unsalted = receipt_with_commitment(1, 0, 1)["receipt"].clone();
    for (receipts, proven, possible, rejected) in [
        (vec![receipt_issued_at(1)], 1, 1, 0),
        (vec![receipt_issued_at(1), receipt_issued_at(1)], 1, 2, 0),
        (
            vec![
                receipt_issued_at(1),
                receipt_issued_at(2),
                receipt_issued_at(3),
                receipt_issued_at(4),
                receipt_issued_at(5),
            ],
            1,
            3,
            0,
        ),
        (
            vec![
                receipt_issued_at(1),
                receipt_issued_at(500),
                receipt_issued_at(500),
            ],
            2,
            2,
            0,
        ),
        (
            vec![
                receipt_issued_at(250),
                receipt_issued_at(900),
                receipt_issued_at(1500),
                receipt_with_transaction(3),
            ],
            0,
            0,
            4,
        ),
        (vec![receipt_with_transaction(1); 3], 1, 2, 0),
        (
            vec![
                receipt_with_transaction(1),
                receipt_with_transaction(2),
                receipt_issued_at(2),
            ],
            2,
            3,
            0,
        ),
        (
            vec![
                receipt_with_commitment(1, 0, 1),
                receipt_with_commitment(1, 0, 2),
            ],
            1,
            1,
            0,
        ),
        (
            vec![
                receipt_with_commitment(1, 0, 1),
                receipt_with_commitment(1, 1, 1),
                receipt_with_transaction(1),
            ],
            2,
            2,
            0,
        ),
        (
            vec![
                receipt_with_commitment(500, 0, 1),
                receipt_with_commitment(7, 0, 1),
            ],
            1,
            1,
            1,
        ),
        (vec![unsalted.clone(), unsalted.clone()], 0, 1, 0),
        (vec![unsalted, receipt_with_commitment(1, 0, 1)], 1, 1, 0),
    ] {
        workdir.write_file("receipts", json!(receipts));
        let run = workdir.run("count receipts --terms 402 --settlements logs --json");
        let count = run.assert_exit_status((rejected > 0).into()).parse_json();
        let actual = json!([
            count["proven"],
            count["possible"],
            count["rejected"].as_array().unwrap().len()
        ]);
        assert_eq!(
            actual,
            json!([proven, possible, rejected]),
            "{}",
            json!(receipts)
        );
    }
}

#[test]
fn an_extract_gives_the_same_counts_with_or_without_logs() {
    let workdir = create_workdir();
    workdir.write_file(
        "receipts",
        json!([
            receipt_with_commitment(1, 0, 1),
            receipt_with_commitment(1, 1, 1),
            receipt_issued_at(500),
            receipt_issued_at(500)
        ]),
    );
    for sources in [&["extract"][..], &["logs", "extract"]] {
        let args = format!(
            "count receipts --terms 402 --settlements {}",
            sources.join(" --settlements ")
        );
        workdir
            .run(&args)
            .assert_exit_status(0)
            .assert_output_contains("3 proven, 3 possible");
        let census = workdir
            .run(&format!("census {}", sources.join(" ")))
            .assert_exit_status(0);
        census
            .assert_output_contains("6 settlements")
            .assert_output_contains("4 (66.7%)")
            .assert_output_contains("2 (33.3%)");
    }
    workdir
        .run(&format!("census logs --from {}000", NOW + 2))
        .assert_exit_status(0)
        .assert_output_contains("4 settlements");
}

#[test]
fn only_authorized_signers_and_payees_prove_a_payment() {
    let workdir = create_workdir();
    workdir.write_file("receipts", receipt_with_transaction(2));
    workdir
        .run("count receipts --settlements logs")
        .assert_exit_status(1)
        .assert_output_contains("0 proven, 0 possible");
    let args = format!(
        "count receipts --settlements logs --signer {}",
        payee_address()
    );
    workdir.write_file("receipts", receipt_with_transaction(900));
    // The signer is the payee in other blocks, so a payment to another payee is not attributed to
    // it.
    workdir
        .run(&args)
        .assert_exit_status(1)
        .assert_output_contains("0 proven")
        .assert_output_contains("only payments to the signers");
    let other = Receipt {
        transaction: derive_transaction_hash(900).to_string(),
        ..build_x402_receipt(URL)
    };
    workdir.write_file(
        "unpaid",
        other
            .sign(&SellerKey::Eip712(derive_test_wallet(1)))
            .unwrap(),
    );
    workdir
        .run(&format!(
            "count unpaid --settlements logs --signer {}",
            derive_test_wallet(1).address()
        ))
        .assert_exit_status(0)
        .assert_output_contains("1 proven")
        .assert_output_contains("add --pay-to");
    workdir
        .run(&format!("{args} --pay-to {}", payee_address()))
        .assert_exit_status(1)
        .assert_output_contains("0 proven");
}

#[test]
fn logs_of_an_unknown_token_require_a_network() {
    let workdir = create_workdir();
    let logs = json!(build_settlement_logs(1, 0, transfer_in_block(1))).to_string();
    workdir.write_file(
        "other",
        logs.replace(&format!("{ASSET:#x}"), &format!("{PAYER:#x}")),
    );
    workdir
        .run("census other")
        .assert_exit_status(2)
        .assert_output_contains("--network");
    workdir
        .run("census other --network base")
        .assert_exit_status(0);
    workdir
        .run("census other --network eip155:1")
        .assert_exit_status(0)
        .assert_output_contains("1 settlement\n");
}

#[test]
fn census_rejects_malformed_settlement_files() {
    let workdir = create_workdir();
    workdir.write_file("receipts", receipt_with_transaction(900));
    workdir
        .run("census receipts")
        .assert_exit_status(2)
        .assert_output_contains("receipts: neither eth_getLogs");
    let row =
        json!({"network": NETWORK, "asset": ASSET, "payer": PAYER, "ref": "a", "timestampMs": NOW});
    workdir
        .write_file("rows", json!([row]))
        .run("census rows")
        .assert_exit_status(2)
        .assert_output_contains("row 1")
        .assert_output_contains("in seconds");
}

#[test]
fn unsupported_settlement_formats_are_rejected_by_name() {
    let mut logs = json!([
        build_settlement_logs(1, 0, transfer_in_block(1)),
        build_settlement_logs(1, 0, transfer_in_block(1))
    ]);
    (0..2).for_each(|index| logs[1][index]["transactionHash"] = json!(derive_transaction_hash(2)));
    let workdir = Workdir::new();
    workdir
        .write_file("logs", logs)
        .write_file("transfers.csv", "\"Transaction Hash\",\"Blockno\"\n");
    workdir
        .run("census logs")
        .assert_exit_status(2)
        .assert_output_contains("numbers logs within each transaction");
    workdir
        .run("census transfers.csv")
        .assert_exit_status(2)
        .assert_output_contains("CSV is not read");
}

#[test]
fn a_commitment_beyond_the_search_limit_remains_possible() {
    let workdir = create_workdir();
    let row = |number| {
        format!(
            r#"{{"network":"{NETWORK}","asset":"{ASSET:#x}","payer":"{PAYER:#x}","nonce":"{}"}}"#,
            word_from_u64(number)
        )
    };
    let rows: Vec<_> = (0..=65_536).map(row).collect();
    workdir
        .write_file("rows", format!("[{}]", rows.join(",")))
        .write_file("receipt", receipt_with_commitment(1, 0, 1));
    workdir
        .run("count receipt --terms 402 --settlements rows")
        .assert_exit_status(0)
        .assert_output_contains("0 proven, 1 possible")
        .assert_output_contains("65,536 nearest");
}

#[test]
fn a_modified_extract_is_rejected_with_or_without_the_rail_key() {
    let workdir = create_workdir();
    let row = json!({"ref": "a", "amount": "1000", "currency": "USDC", "timestampMs": NOW * 1000});
    let signed = sign_extract(&[row]);
    workdir
        .write_file("receipt", receipt_issued_at(1))
        .write_file("signed", &signed)
        .write_file("changed", signed.replace("\"1000\"", "\"1001\""))
        .write_file("list", "[]");
    for command in ["verify", "count"] {
        let args = format!("{command} receipt --terms 402 --settlements");
        workdir
            .run(&format!("{args} signed"))
            .assert_exit_status(0)
            .assert_output_contains("add --rail-key");
        workdir
            .run(&format!("{args} changed"))
            .assert_exit_status(1)
            .assert_output_contains("did not sign");
        let run_with_rail_key = |file, rail| {
            let rail = derive_test_key(rail).public_key();
            workdir.run(&format!("{args} {file} --rail-key {rail} --json"))
        };
        assert_eq!(
            run_with_rail_key("signed", 7)
                .assert_exit_status(0)
                .parse_json()["notes"],
            json!([])
        );
        run_with_rail_key("signed", 8)
            .assert_exit_status(1)
            .assert_output_contains("did not sign");
        run_with_rail_key("changed", 7)
            .assert_exit_status(1)
            .assert_output_contains("did not sign");
        run_with_rail_key("logs", 7)
            .assert_exit_status(2)
            .assert_output_contains("only extracts");
        run_with_rail_key("list", 7)
            .assert_exit_status(2)
            .assert_output_contains("only extracts");
    }
}

#[test]
fn sources_with_fewer_fields_neither_add_settlements_nor_match_a_false_transaction() {
    let workdir = create_workdir();
    let count = |receipt, row: Value| {
        let mut complete_row = json!({"network": NETWORK, "asset": ASSET, "payer": PAYER});
        (complete_row.as_object_mut().unwrap()).extend(row.as_object().unwrap().clone());
        workdir
            .write_file("receipts", receipt)
            .write_file("rows", json!([complete_row]));
        workdir.run("count receipts --terms 402 --settlements logs --settlements rows")
    };
    let at_second =
        |second: i64| json!({"ref": "r", "timestampMs": NOW.saturating_add_signed(second) * 1000});
    // The settlements near the receipt's time are all known to be in other transactions.
    count(receipt_with_transaction(3), at_second(-9000))
        .assert_exit_status(1)
        .assert_output_contains("0 proven, 0 possible");
    count(receipt_with_transaction(3), at_second(3))
        .assert_exit_status(0)
        .assert_output_contains("1 proven, 1 possible");

    let copies = json!([receipt_with_transaction(2), receipt_with_transaction(2)]);
    count(copies, json!({"transaction": derive_transaction_hash(2)}))
        .assert_exit_status(0)
        .assert_output_contains("1 proven, 1 possible");
    workdir
        .run("census rows logs")
        .assert_exit_status(0)
        .assert_output_contains("6 settlements");
    count(receipt_issued_at(1), json!({"ref": "r", "amount": "0.00"}))
        .assert_exit_status(2)
        .assert_output_contains("row 1: `amount`");
}

#[test]
fn duplicates_are_ambiguous_without_settlements_too() {
    let workdir = create_workdir();
    workdir.write_file(
        "receipts",
        json!([
            receipt_issued_at(1),
            receipt_issued_at(1),
            receipt_with_commitment(1, 0, 1)
        ]),
    );
    let count = workdir
        .run("count receipts --terms 402 --json")
        .assert_exit_status(0)
        .parse_json();
    assert_eq!([&count["proven"], &count["possible"]], [0, 3]);
    assert_eq!(count["ambiguous"].as_array().unwrap().len(), 2);
}

#[test]
fn chunked_reading_preserves_every_receipts_line_number() {
    let (workdir, args) = (
        create_workdir(),
        format!("count receipts --json --signer {}", payee_address()),
    );
    let line =
        json!({"receipt": sign_receipt(build_x402_receipt(URL)), "note": "x".repeat(1 << 20)});
    let lines = format!("{line}\r\n").repeat(6);
    workdir.write_file("receipts", &lines);
    let count = workdir.run(&args).assert_exit_status(0).parse_json();
    let entries = count["ambiguous"].as_array().unwrap().iter();
    assert_eq!(
        entries
            .map(|entry| entry["line"].clone())
            .collect::<Value>(),
        json!([1, 2, 3, 4, 5, 6])
    );
    workdir.write_file("receipts", lines + "{\"receipt\" 1}");
    workdir
        .run(&args)
        .assert_exit_status(2)
        .assert_output_contains("receipts: line 7: not JSON: expected `:`");
}
