//! Tokens that are supported, and tokens that are rejected by name.

use cedulon_x402::evm::{Address, Network};

use crate::support::{self, ProcessOutput, paying::PayingGate};

const REJECTED_NETWORKS: [(u64, &str); 5] = [
    (5042, "USDC on Arc (eip155:5042) is not supported"),
    (5042002, "USDC on Arc Testnet"),
    (1776, "USDC on Injective"),
    (1439, "USDC on Injective Testnet"),
    (
        38833,
        "USDC on Igra (eip155:38833) is not supported: it does not implement EIP-3009",
    ),
];

fn run_in_empty_directory(arguments: &str) -> (ProcessOutput, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    support::write_key(dir.path(), "key", 1);
    std::fs::write(dir.path().join("logs.json"), "[]").unwrap();
    (support::run_witness(dir.path(), arguments.split(' ')), dir)
}

#[test]
fn gate_init_rejects_arc_injective_and_igra_by_name() {
    for (chain_id, expected) in REJECTED_NETWORKS {
        let (run, dir) = run_in_empty_directory(&format!("gate init --x402 eip155:{chain_id}"));
        run.assert_exit_status(2).assert_output_contains(expected);
        assert!(!dir.path().join("gate-data").exists());
    }
}

#[test]
fn a_policy_with_an_unsupported_token_is_rejected_by_name() {
    for (chain_id, expected) in REJECTED_NETWORKS {
        let gate = PayingGate::init(&[]);
        gate.edit_policy("eip155:84532", &format!("eip155:{chain_id}"));
        assert_ne!(
            gate.run("gate check")
                .assert_output_contains(expected)
                .status,
            Some(0)
        );
    }
}

#[test]
fn no_extract_is_signed_for_a_token_that_moves_without_a_log() {
    let stable_usdt0 = "0x779Ded0c9e1022225f8E0630b35a9b54bE713736";
    for (chain_id, asset, expected) in [
        (5042, "USDC", "USDC on Arc"),
        (
            5042,
            "0x3600000000000000000000000000000000000000",
            "USDC on Arc",
        ),
        (1776, "USDC", "USDC on Injective"),
        (988, stable_usdt0, "USDT0 on Stable"),
    ] {
        let (run, _dir) = run_in_empty_directory(&format!(
            "extract evm --logs logs.json --network eip155:{chain_id} --asset {asset} --account {} \
             --from 2026-12-01 --to 2026-12-02 --key key --out extract.json",
            Address::repeat_byte(1)
        ));
        run.assert_exit_status(2).assert_output_contains(expected);
    }
}

#[test]
fn the_networks_that_sdk_2_35_added_are_payable() {
    for name in [
        "sepolia",
        "avalanche-fuji",
        "polygon-amoy",
        "eip155:10",
        "eip155:480",
        "eip155:59144",
    ] {
        let (run, dir) = run_in_empty_directory(&format!("gate init --x402 {name}"));
        run.assert_exit_status(0);
        support::run_witness(dir.path(), ["gate", "check"]).assert_exit_status(0);
    }
    assert_eq!("hemi".parse(), Ok(Network(43111)));
}
