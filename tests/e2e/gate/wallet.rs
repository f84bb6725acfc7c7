//! The gate's wallet: its balance, unreceipted transfers, and withdrawals.

use cedulon_core::clock::now_ms;
use cedulon_x402::evm::{Address, Word};
use serde_json::{Value, json};

use crate::support::{
    chain::MockChain,
    gate::{wait_for_value, wait_until},
    paying::{MockSeller, PayingGate, build_paid_response},
};

const OWN_ADDRESS: &str = "0x1111111111111111111111111111111111111111";

fn start_honest_seller(chain: &MockChain) -> MockSeller {
    let chain = chain.clone();
    MockSeller::start_with_default_terms(move |_, payment| {
        Some(build_paid_response(payment.settle(&chain), json!({})))
    })
}

fn buy(gate: &PayingGate, seller: &MockSeller, key: &str) -> String {
    gate.served().call_for_outcome(
        "agent",
        "/pay",
        &json!({"url": seller.url, "idempotencyKey": key}),
    )
}

#[test]
fn nothing_is_signed_that_the_balance_cannot_cover() {
    let (mut gate, chain) = (
        PayingGate::init(&[]),
        MockChain::start(now_ms() / 1000 - 3600),
    );
    let wallet = gate.wallet;
    let deposit = |amount| {
        chain
            .ledger()
            .transfer(0, (Address::default(), wallet), amount, None)
    };
    deposit(2500);
    gate.start(&chain.url);
    let (seller, unresponsive_seller) = (
        start_honest_seller(&chain),
        MockSeller::start_with_default_terms(|_, _| None),
    );
    assert_eq!(
        [
            buy(&gate, &seller, "a"),
            buy(&gate, &unresponsive_seller, "b")
        ],
        ["settled", "pending"]
    );
    assert_eq!(buy(&gate, &seller, "c"), "insufficient-funds");
    assert_eq!(seller.received_payments().len(), 1);
    gate.run("gate status")
        .assert_exit_status(0)
        .assert_output_contains("balance is down to 0.0015 USDC");
    deposit(500);
    assert_eq!(buy(&gate, &seller, "c"), "settled");
}

#[test]
fn an_unreceipted_transfer_during_downtime_blocks_spending_until_resume() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    wait_until(|| gate.path().join("gate-data/wallet-watch.json").exists());
    // The gate's own payment does not count as unreceipted, even if it is on the chain but not yet
    // in the books.
    let (seller, seller_chain) = (start_honest_seller(&chain), chain.clone());
    let unbooked = MockSeller::start_with_default_terms(move |_, payment| {
        (payment.settle(&seller_chain), None).1
    });
    chain.ledger().provider_hook = Box::new(|method, _| {
        (method == "eth_getTransactionReceipt")
            .then(|| crate::support::http::MockResponse::new(200, "{}"))
    });
    assert_eq!(buy(&gate, &unbooked, "a"), "pending");
    gate.crash();
    let recipient = OWN_ADDRESS.parse().unwrap();
    chain
        .ledger()
        .transfer(now_ms() / 1000, (gate.wallet, recipient), 7000, None);
    gate.crash_and_restart();
    let unreceipted = wait_for_value(|| {
        gate.served().get_status()["unreceipted"]
            .as_array()
            .filter(|payments| !payments.is_empty())
            .cloned()
    });
    assert!(
        unreceipted.len() == 1
            && unreceipted[0]["ref"]
                .as_str()
                .unwrap()
                .contains("/transfer/"),
        "{unreceipted:?}"
    );
    chain.ledger().provider_hook = Box::new(|_, _| None);

    gate.crash_and_restart();
    assert_eq!(buy(&gate, &seller, "b"), "unreceipted-payment");
    gate.run("gate status")
        .assert_exit_status(0)
        .assert_output_contains("0.007 USDC")
        .assert_output_contains(OWN_ADDRESS);
    gate.run("gate resume")
        .assert_exit_status(0)
        .assert_output_contains("0.007 USDC");
    assert_eq!(buy(&gate, &seller, "b"), "settled");

    // The next poll reports only new transfers.
    chain
        .ledger()
        .transfer(now_ms() / 1000, (gate.wallet, recipient), 8000, None);
    gate.crash_and_restart();
    let unreceipted = wait_for_value(|| {
        gate.served().get_status()["unreceipted"]
            .as_array()
            .filter(|payments| !payments.is_empty())
            .cloned()
    });
    assert!(
        unreceipted.len() == 1
            && unreceipted[0]["detail"]
                .as_str()
                .unwrap()
                .contains("0.008 USDC"),
        "{unreceipted:?}"
    );

    // `resume` accepts unreceipted payments only if `--accept` gives their count.
    gate.run("gate pause").assert_exit_status(0);
    for command in ["gate resume", "gate resume --accept 0"] {
        gate.run(command)
            .assert_exit_status(2)
            .assert_output_contains("--accept 1");
    }
    gate.run("gate resume --accept 1")
        .assert_exit_status(0)
        .assert_output_contains("0.008 USDC");
}

#[test]
fn a_withdrawal_to_a_listed_address_gets_a_receipt() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let withdraw = || gate.run(&format!("gate withdraw 5000000 USDC {OWN_ADDRESS} --json"));
    withdraw()
        .assert_exit_status(1)
        .assert_output_contains("withdraw_to");
    gate.edit_policy(
        "withdraw_to = []",
        &format!("withdraw_to = ['{OWN_ADDRESS}']"),
    );
    gate.run("gate reload").assert_exit_status(0);
    gate.run("gate pause").assert_exit_status(0);
    let signed = withdraw().assert_exit_status(0).parse_json();
    assert_eq!(
        withdraw().assert_exit_status(0).parse_json()["transaction"],
        signed["transaction"]
    );

    let data = signed["transaction"]["data"].as_str().unwrap();
    let parse_argument = |index: usize| {
        format!("0x{}", &data[10 + 64 * index..][..64])
            .parse::<Word>()
            .unwrap()
    };
    let parties = (
        Address::from_word(parse_argument(0)),
        Address::from_word(parse_argument(1)),
    );
    assert_eq!(
        (&data[..10], parties),
        ("0xe3ee160e", (gate.wallet, OWN_ADDRESS.parse().unwrap()))
    );
    chain
        .ledger()
        .transfer(now_ms() / 1000, parties, 5_000_000, Some(parse_argument(5)));
    let path = format!("/attempts/{}", signed["request"]["nonce"].as_str().unwrap());
    assert_eq!(gate.get(&path)["title"], "unknown-attempt");
    let receipt = wait_for_value(|| {
        gate.served().call("operator", &path, &Value::Null).1["receipt"]
            .get("claims")
            .cloned()
    });
    assert_eq!(
        [&receipt["payer"], &receipt["outcome"], &receipt["amount"]],
        ["(operator)", "settled", "5000000"]
    );
    assert_eq!(
        gate.served().get_status()["budget"]["currencies"]["USDC"]["left"],
        "1000000"
    );
}
