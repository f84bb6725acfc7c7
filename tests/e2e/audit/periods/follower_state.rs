//! A follower's state is keyed by rail and account, not by table name.

use std::{fs, path::Path, sync::Mutex};

use cedulon_core::{clock::now_ms, format::Signer};
use cedulon_witness::audit::{Follower, Plan, PlanError};
use cedulon_x402::evm::Address;
use serde_json::{Value, json};

use crate::{
    audit::plan::start_funded_gate,
    support::{chain::MockChain, derive_test_key, gate::wait_until, witness::Witness},
};

const ADDRESS: &str = "0x6EbFD26290cA3c0DD9e21EA281a0bE3F2801E6fe";
const CHECKED_MS: u64 = 1_799_410_576_102;

fn start_follower(
    directory: &Path,
    table: &str,
    from_ms: Option<u64>,
) -> Result<Follower, PlanError> {
    let path = directory.join("audit.toml");
    fs::write(&path, table).unwrap();
    Ok(Follower::from_plan(&Plan::open(&path)?, from_ms, None)?.remove(0))
}

/// Starts the table `name` with a state file that release 0.1.0 wrote for the table `wallet`.
fn start_with_released_state(name: &str, last_signer: Value) -> Result<u64, PlanError> {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let state = json!({"version": 1, "record": {
        "nextBlock": 13,
        "books": {"closedMs": 1, "lastReceipt": null, "lastSigner": last_signer, "unpinned": null, "unanchored": []},
        "live": {"fromMs": 1, "rows": [], "receipts": []},
        "alerts": {"open": {}, "unprinted": [], "unposted": []},
        "checkedMs": CHECKED_MS,
    }});
    fs::create_dir_all(directory.join("evidence/follow")).unwrap();
    fs::write(
        directory.join("evidence/follow/wallet.json"),
        state.to_string(),
    )
    .unwrap();
    fs::write(directory.join("auditor.token"), "token").unwrap();
    // No request is sent, since no check runs.
    let table = format!(
        "[accounts.{name}]\naccount = \"{ADDRESS}\"\nissuer_keys = [\"{}\"]\n\
         gate = {{ url = \"http://127.0.0.1:21000\", token = \"auditor.token\" }}\n\
         node = {{ network = \"base-sepolia\", assets = [\"USDC\"], url = \"http://127.0.0.1:21001\" }}\n",
        derive_test_key(1).public_key()
    );
    drop(start_follower(directory, &table, None)?);
    let renamed = table.replace(&format!("accounts.{name}"), "accounts.third");
    Ok(start_follower(directory, &renamed, None)?
        .get_status()
        .checked_ms)
}

#[test]
fn renaming_a_table_hides_no_transfer_from_the_follower() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, chain) = (directory.path(), MockChain::start(now_ms() / 1000 - 3600));
    let log = Witness::start(directory, &[]);
    let (gate, table) = start_funded_gate("original", &chain, &log);
    let table = format!("{table}clock_skew = \"1s\"\n");
    drop(start_follower(directory, &table, Some(now_ms() - 600_000)).unwrap());

    (chain.ledger()).transfer(
        now_ms() / 1000 - 400,
        (gate.wallet, Address::default()),
        7000,
        None,
    );
    let renamed = table.replace("accounts.original", "accounts.renamed");
    let (follower, alerts) = (
        start_follower(directory, &renamed, None).unwrap(),
        Mutex::new(Vec::new()),
    );
    wait_until(|| {
        follower
            .check_payments(&|alert| alerts.lock().unwrap().push(alert.to_string()))
            .unwrap();
        !alerts.lock().unwrap().is_empty()
    });
    let alert = &alerts.lock().unwrap()[0];
    assert!(
        alert.starts_with("renamed: settlement-without-receipt"),
        "{alert}"
    );
}

#[test]
fn released_follower_state_migrates_by_its_signer_or_its_table() {
    for (name, signer) in [
        ("wallet", Value::Null),
        ("renamed", json!(derive_test_key(1).public_key())),
    ] {
        assert_eq!(start_with_released_state(name, signer).unwrap(), CHECKED_MS);
    }
}

#[test]
fn released_follower_state_of_an_unknown_account_stops_a_new_follower() {
    let error = start_with_released_state("renamed", Value::Null).unwrap_err();
    assert!(
        error.to_string().contains("rename it to renamed.json"),
        "{error}"
    );
}
