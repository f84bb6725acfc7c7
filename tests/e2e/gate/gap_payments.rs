//! Repeats of purchases that were paid in a restore's gap.

use cedulon_core::clock::now_ms;
use serde_json::json;

use super::content::start_settling_seller;
use crate::support::{gate::wait_until, paying::PayingGate};

#[test]
fn a_repeated_gap_payment_is_booked_and_counted_once() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[
        ("per_payment = 100_000", "per_payment = 1000"),
        ("per_window = 1_000_000", "per_window = 2000"),
        ("window = \"1m\"", "window = \"1h\""),
    ]);
    wait_until(|| gate.path().join("gate-data/wallet-watch.json").exists());
    gate.crash();
    let mut restored = gate.copy_to_new_machine();
    gate.start(&chain.url);
    chain.ledger().mine_block(now_ms() / 1000 + 1);
    let seller = start_settling_seller(&chain, |reply| reply);
    let purchases = ["a", "b"].map(|key| json!({"url": seller.url, "idempotencyKey": key}));
    for purchase in &purchases {
        assert_eq!(gate.pay(purchase.clone()).1["state"], "settled");
    }
    gate.crash();

    restored.start(&chain.url);
    for purchase in purchases {
        let repeat = restored.pay(purchase).1;
        assert_eq!(repeat["state"], "settled", "{repeat}");
    }
    for _ in 0..2 {
        let budget = &restored.served().get_status()["budget"];
        assert_eq!(
            json!([
                budget["currencies"]["USDC"]["spent"],
                budget["paymentsLeft"]
            ]),
            json!(["2000", 58])
        );
        restored.crash_and_restart();
    }
    assert_eq!(seller.received_payments().len(), 2);
}
