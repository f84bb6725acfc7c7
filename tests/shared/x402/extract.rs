//! `witness extract evm` on the logs of Circle's own token contract.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{
    support,
    support::{read_json, shared_path},
};

#[test]
fn extract_of_the_captured_chain_lists_all_31_settlements() {
    let (path, dir) = (
        shared_path("vectors/x402/sdk-2.29.0/chain.json"),
        tempfile::tempdir().unwrap(),
    );
    let (chain, parties) = (
        read_json(&path),
        read_json(&shared_path("vectors/x402/parties.json")),
    );
    support::write_key(dir.path(), "key", 1);
    let mut rows = Vec::new();
    for payer in ["buyer", "otherBuyer"] {
        let account = parties[payer]["address"].as_str().unwrap();
        let arguments = format!(
            "extract evm --asset USDC --account {account} --from 2027-01-01 --to 2027-01-03 --key key --out {payer} --logs"
        );
        support::run_witness(dir.path(), arguments.split(' ').chain(path.to_str()))
            .assert_exit_status(0);
        rows.extend(
            read_json(&dir.path().join(payer))["body"]["settlements"]
                .as_array()
                .unwrap()
                .clone(),
        );
    }

    let (plain, settled): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| row["transaction"].is_null());
    assert_eq!(settled.len(), 31);
    let mut by_transaction = BTreeMap::new();
    for expected in super::expect_array(&chain["expectedSettlements"]) {
        let parts = [
            &chain["network"],
            &chain["asset"],
            &expected["from"],
            &expected["nonce"],
        ];
        let row = json!({
            "ref": parts.map(|part| part.as_str().unwrap()).join("/").to_lowercase(),
            "amount": expected["value"], "currency": "USDC", "beneficiary": expected["to"],
            "timestampMs": expected["timestampMs"], "transaction": expected["transaction"],
            "blockNumber": expected["blockNumber"], "logIndex": expected["transferLogIndex"],
        });
        assert!(settled.contains(&&row), "{row}");
        *by_transaction
            .entry(row["transaction"].to_string())
            .or_insert(0) += 1;
    }
    assert_eq!(by_transaction.values().max(), Some(&4));
    let direct = &chain["otherEvents"][0];
    let plain: Vec<_> = plain
        .iter()
        .map(|row| (&row["amount"], &row["beneficiary"]))
        .collect();
    assert_eq!(plain, [(&direct["value"], &direct["to"])]);
}
