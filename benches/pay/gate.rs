//! The same two requests to one seller, sent alternately directly and through `POST /pay`.

use cedulon_core::clock::now_ms;
use cedulon_x402::offer_receipt::{Offer, Receipt, SellerKey};
use serde_json::{Value, json};

use crate::{
    measure::{read_cpu_micros, select_size},
    rounds::{Summary, create_settler, create_sync_probe, measure_millis},
    support::{
        chain::{MockChain, USDC},
        http::{MockResponse, Request},
        paying::{MockSeller, PayingGate, build_paid_response, default_payment_terms},
        x402::{self, encode_header_value},
    },
};

pub(crate) fn run() {
    let (gate, chain) = PayingGate::start_on_chain(&[
        ("payments = 60", "payments = 100_000"),
        ("per_window = 1_000_000", "per_window = 1_000_000_000"),
    ]);
    println!(
        "content     direct    through the gate (p99)   its syncs   added besides   gate's CPU"
    );
    for (bytes, payments) in [
        (1000, select_size(2000, 3)),
        (1_000_000, select_size(200, 2)),
    ] {
        let seller = start_seller(&chain, bytes);
        let pay = |key: usize| {
            let (status, purchase) =
                gate.pay(json!({"url": seller.url, "idempotencyKey": format!("{bytes}-{key}")}));
            let checks = &purchase["evidence"]["sellerChecks"];
            assert!(status == 200 && checks[0]["ok"] == true && checks[1]["ok"] == true);
        };
        pay(payments);
        let (agent, header) = (
            ureq::agent(),
            encode_header_value(&seller.received_payments()[0].0),
        );
        let buy_directly = || {
            let challenge = agent
                .get(&seller.url)
                .config()
                .http_status_as_error(false)
                .build()
                .call();
            challenge.unwrap().body_mut().read_to_vec().unwrap();
            let paid = agent
                .get(&seller.url)
                .header("payment-signature", &header)
                .call();
            assert_eq!(paid.unwrap().body_mut().read_to_vec().unwrap().len(), bytes);
        };
        let pid = gate.served().service.pid();
        let (cpu_before, mut sync) = (read_cpu_micros(pid), create_sync_probe(gate.path()));
        let rounds: Vec<_> = (0..payments)
            .map(|key| {
                [
                    measure_millis(buy_directly),
                    measure_millis(|| pay(key)),
                    measure_millis(&mut sync),
                ]
            })
            .collect();
        let cpu = (read_cpu_micros(pid) - cpu_before) / 1e3 / payments as f64;
        let Summary {
            direct,
            through,
            through_p99,
            syncs,
        } = Summary::from_rounds(&rounds);
        println!(
            "{bytes:>7} B  {direct:>5.2} ms  {through:>8.2} ms ({through_p99:>5.2} ms)  {syncs:>8.2} ms  {:>11.2} ms  {cpu:>8.2} ms",
            through - direct - syncs,
        );
    }
}

/// Starts a seller that signs an EIP-712 offer and receipt for each sale, which the gate verifies.
fn start_seller(chain: &MockChain, bytes: usize) -> MockSeller {
    let url = |request: &Request| format!("http://{}{}", request.headers["host"], request.path);
    let signed = |info: Value| json!({"offer-receipt": {"info": info}});
    let [offer_key, receipt_key] = [(); 2].map(|()| SellerKey::Eip712(x402::derive_test_wallet(2)));
    let (settle, network) = (create_settler(chain), || "eip155:84532".to_owned());
    MockSeller::start(
        move |request| {
            let offer = Offer {
                network: network(),
                asset: USDC.to_string(),
                valid_until: now_ms() / 1000 + 60,
                ..x402::build_x402_offer(&url(request))
            };
            let extensions = signed(json!({"offers": [offer.sign(&offer_key).unwrap()]}));
            let challenge = json!({"x402Version": 2, "resource": {"url": url(request)}, "accepts": [default_payment_terms()], "extensions": extensions});
            MockResponse::new(402, "{}")
                .with_header("payment-required", encode_header_value(&challenge))
        },
        move |request, payment| {
            let receipt = Receipt {
                network: network(),
                payer: payment.parse_authorization_field("from"),
                issued_at: now_ms() / 1000,
                ..x402::build_x402_receipt(&url(request))
            };
            let reply = build_paid_response(
                settle(payment),
                signed(json!({"receipt": receipt.sign(&receipt_key).unwrap()})),
            );
            Some(MockResponse {
                body: vec![b'x'; bytes],
                ..reply
            })
        },
    )
}
