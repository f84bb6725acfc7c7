//! Tests the gate against failure responses captured from the published SDK.

use cedulon_core::clock::now_ms;
use serde_json::{Value, json};

use super::{expect_array, expect_str, load_vectors};
use crate::support::{
    http::MockResponse,
    paying::{MockSeller, PayingGate},
};

fn build_reply(response: &Value) -> Option<MockResponse> {
    let reply = MockResponse::new(
        response["status"].as_u64()? as u16,
        expect_str(&response["body"]),
    );
    let headers = response["headers"].as_object()?.iter();
    Some(headers.fold(reply, |reply, (name, value)| {
        reply.with_header(name, expect_str(value))
    }))
}

#[test]
fn each_captured_failure_resolves_from_the_chain_with_one_signature() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let failures = load_vectors("x402/sdk-2.29.0/failures");
    // One exchange begins with its payment.
    let challenge = build_reply(&failures[0]["http"][0]["response"]).unwrap();
    let purchases: Vec<_> = (expect_array(&failures).iter())
        .map(|case| {
            let (challenge, chain, settles) = (
                challenge.clone(),
                chain.clone(),
                !case["settledOnChain"].is_null(),
            );
            let response = build_reply(&expect_array(&case["http"]).last().unwrap()["response"]);
            let seller = MockSeller::start(
                move |_| challenge.clone(),
                move |_, payment| {
                    if settles {
                        payment.settle(&chain);
                    }
                    response.clone()
                },
            );
            let [first, retry] = [(); 2].map(|()| gate.pay(json!({"url": seller.url})).1);
            assert_eq!(
                first["state"],
                if settles { "settled" } else { "pending" },
                "{}",
                case["name"]
            );
            let mut payments = seller.received_payments();
            payments.dedup();
            assert_eq!((&retry["ref"], payments.len()), (&first["ref"], 1));
            (first, settles)
        })
        .collect();
    assert_eq!(purchases.len(), 10);
    chain.ledger().mine_block(now_ms() / 1000 + 60);
    for (purchase, settles) in purchases {
        assert_eq!(
            gate.wait_for_outcome(&purchase)["state"],
            if settles { "settled" } else { "aborted" }
        );
    }
}
