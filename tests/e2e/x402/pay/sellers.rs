//! Compatibility with the behaviour of real sellers.

use std::{
    process::Stdio,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use cedulon_core::clock::now_ms;
use cedulon_x402::{
    evm::{Address, Network},
    offer_receipt::Offer,
};
use serde_json::{Value, json};

use super::{create_settling_handler, format_request_url};
use crate::support::{
    assert_no_file_contains,
    chain::MockChain,
    gate::wait_until,
    http::MockResponse,
    paying::{
        MockSeller, PayingGate, build_402_response, build_paid_response, default_payment_terms,
    },
    read_json,
    x402::{self, encode_header_value, payee_address},
};

/// Returns the default payment terms with the members of `changes` overridden.
fn terms_with(changes: Value) -> Value {
    let mut entry = default_payment_terms();
    (entry.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
    entry
}

/// Buys from a seller whose 402 response is `challenge`, and returns the amount paid.
#[track_caller]
fn pay_and_get_amount(gate: &PayingGate, chain: &MockChain, challenge: MockResponse) -> u64 {
    let seller = MockSeller::start(move |_| challenge.clone(), create_settling_handler(chain));
    let (status, result) = gate.pay(json!({"url": seller.url}));
    assert_eq!(
        json!([status, result["delivered"]]),
        json!([200, true]),
        "{result}"
    );
    seller.received_payments()[0].parse_authorization_field("value")
}

#[test]
fn an_allowed_option_that_settles_after_delivery_is_preferred() {
    let listed = format!("payees = [\"{}\"]", payee_address());
    let (gate, chain) = PayingGate::start_on_chain(&[
        ("payees = []", &listed),
        ("new_payees = \"allow\"", "new_payees = \"deny\""),
    ]);
    let flow = |amount, flow| terms_with(json!({"amount": amount, "extra": {"paymentFlow": flow}}));
    let (over_limit, unlisted_payee) = (
        terms_with(json!({"amount": "3000000"})),
        terms_with(json!({"payTo": Address::repeat_byte(7)})),
    );
    for (accepts, amount) in [
        (
            json!([over_limit, unlisted_payee, flow("1500", "authorization")]),
            1500,
        ),
        (
            json!([
                flow("1", "upfront"),
                flow("2", "later"),
                flow("3", "authorization")
            ]),
            3,
        ),
        (json!([over_limit, flow("4", "upfront")]), 4),
    ] {
        assert_eq!(
            pay_and_get_amount(&gate, &chain, build_402_response(accepts)),
            amount
        );
    }
}

#[test]
fn a_402_is_parsed_in_the_encodings_and_number_formats_of_other_sdks() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let challenge = |entry| json!({"x402Version": 2, "resource": {"description": "Café ???>>>"}, "accepts": [entry]});
    let plain = challenge(default_payment_terms()).to_string();
    let latin1: Vec<u8> = plain.chars().map(|character| character as u8).collect();
    let url_safe = URL_SAFE_NO_PAD.encode(&plain);
    assert!(url_safe.contains(['-', '_']));
    for header in [
        STANDARD.encode(latin1),
        url_safe,
        plain,
        encode_header_value(&challenge(terms_with(json!({"maxTimeoutSeconds": 90.0})))),
        encode_header_value(&challenge(terms_with(
            json!({"maxTimeoutSeconds": "90", "amount": 1000}),
        ))),
        encode_header_value(&challenge(terms_with(
            json!({"maxTimeoutSeconds": null, "extra": {"version": 2}}),
        ))),
    ] {
        assert_eq!(
            pay_and_get_amount(
                &gate,
                &chain,
                MockResponse::new(402, "").with_header("payment-required", header)
            ),
            1000
        );
    }
}

#[test]
fn usdc_on_another_network_is_paid_and_audited_by_name_or_by_address() {
    let usdc = Network(137).usdc().unwrap().address;
    for currency in ["USDC".into(), usdc.to_string()] {
        let (mut gate, chain) = (
            PayingGate::init(&[]),
            MockChain::start(now_ms() / 1000 - 3600),
        );
        gate.edit_policy("eip155:84532", "polygon");
        gate.edit_policy("currencies.USDC", &format!("currencies.{currency}"));
        chain.ledger().token = usdc;
        chain
            .ledger()
            .transfer(0, (Address::ZERO, gate.wallet), 5000, None);
        chain.ledger().provider_hook = Box::new(|method, _| {
            (method == "eth_chainId").then(|| MockResponse::new(200, r#"{"result": "0x89"}"#))
        });
        gate.start(&chain.url);
        // Block times are whole seconds, and the payment must fall inside the epoch.
        let paid_second = now_ms() / 1000 + 1;
        chain.ledger().mine_block(paid_second);
        let entry = json!({"scheme": "exact", "network": "polygon", "maxAmountRequired": "2000", "asset": usdc, "payTo": payee_address(), "extra": {"name": "USD Coin"}});
        let seller = MockSeller::start(
            move |_| MockResponse::new(402, json!({"x402Version": 1, "accepts": [entry]})),
            create_settling_handler(&chain),
        );
        let result = gate.pay(json!({"url": seller.url})).1;
        assert_eq!(
            result["receipt"]["claims"]["currency"], currency,
            "{result}"
        );

        wait_until(|| now_ms() > paid_second * 1000 + 1000);
        gate.run("gate close").assert_exit_status(0);
        let period = gate
            .run("gate export --out books --json")
            .assert_exit_status(0)
            .parse_json();
        chain.ledger().mine_block(now_ms() / 1000 + 1);
        let scope = format!(
            "--account {} --from {} --to {}",
            gate.wallet, period["startMs"], period["endMs"]
        );
        for asset in ["USDC".into(), usdc.to_string()] {
            gate.run(&format!(
                "extract evm --asset {asset} {scope} --key auditor --out {asset}"
            ))
            .assert_exit_status(0);
            let row = &read_json(&gate.path().join(&asset))["body"]["settlements"][0];
            assert_eq!(
                json!([row["currency"], row["ref"]]),
                json!([asset, result["ref"]])
            );
            let keys = "--issuer-key gate-data/issuer.pub --rail-key auditor.pub --rail eip155:137";
            gate.run(&format!(
                "audit books --extract {asset} {keys} {scope} --allow-conditional"
            ))
            .assert_exit_status(0);
        }
    }
}

#[test]
fn json_requests_that_differ_in_accept_are_separate_purchases() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        let header = |name| request.headers.get(name).cloned().unwrap_or_default();
        let body = format!("{} as {}", header("content-type"), header("accept")).into();
        Some(MockResponse {
            body,
            ..build_paid_response(payment.settle(&chain), json!({}))
        })
    });
    let buy = |headers| {
        gate.pay(json!({"url": seller.url, "body": r#"{"q": 1}"#, "headers": headers}))
            .1
    };
    assert_eq!(
        buy(json!({"Accept": "text/csv"}))["content"]["text"],
        "application/json as text/csv"
    );
    assert_eq!(
        buy(json!({"Accept": "text/html"}))["content"]["text"],
        "application/json as text/html"
    );
    assert_eq!(
        buy(json!({"accept": "text/csv", "X-Request-Id": "2"}))["repeated"],
        true
    );
    assert_eq!(seller.received_payments().len(), 2);
}

#[test]
fn a_job_is_polled_on_the_same_host_with_the_same_authorization() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let (other_seller, poll_count) = (
        MockSeller::start_with_default_terms(create_settling_handler(&chain)),
        AtomicU32::new(0),
    );
    let other_host = other_seller.url.clone();
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        match (&*request.method, &*request.path) {
            ("POST", "/goods") => Some(MockResponse::new(202, json!({"poll_url": "/jobs/7"}))),
            ("POST", _) => Some(MockResponse::new(202, "").with_header("location", &other_host)),
            _ => match poll_count.fetch_add(1, Relaxed) {
                0 => Some(MockResponse::new(202, json!({"status": "running"}))),
                1 => Some(MockResponse::new(503, "")),
                _ => (request.path == "/jobs/7")
                    .then_some(build_paid_response(payment.settle(&chain), json!({}))),
            },
        }
    });
    let result = gate.pay(json!({"url": seller.url, "body": "a video"})).1;
    assert_eq!(
        json!([result["state"], result["content"]["text"]]),
        json!(["settled", "the goods"])
    );
    assert_eq!(
        seller.received_payments(),
        vec![seller.received_payments()[0].clone(); 4]
    );

    let result = gate
        .pay(json!({"url": format!("{}?away", seller.url), "body": "a video"}))
        .1;
    assert_eq!(result["delivered"], false);
    assert!(
        result["evidence"]["delivery"]["error"]
            .to_string()
            .contains("another host"),
        "{result}"
    );
    assert!(other_seller.received_payments().is_empty());
}

#[test]
fn a_dropped_connection_is_retried_with_the_same_authorization() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let (deliver, request_count) = (create_settling_handler(&chain), AtomicU32::new(0));
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        (request_count.fetch_add(1, Relaxed) == 2).then(|| deliver(request, payment))?
    });
    let result = gate.pay(json!({"url": seller.url})).1;
    assert_eq!(
        json!([result["state"], result["delivered"]]),
        json!(["settled", true])
    );
    assert_eq!(
        seller.received_payments(),
        vec![seller.received_payments()[0].clone(); 3]
    );
}

#[test]
fn a_host_with_a_new_payee_for_each_payment_can_be_allowed() {
    let (mut gate, chain) =
        PayingGate::start_on_chain(&[("new_payees = \"allow\"", "new_payees = \"deny\"")]);
    let next_payee_byte = AtomicU32::new(1);
    let seller = MockSeller::start(
        move |_| {
            build_402_response(json!([terms_with(
                json!({"payTo": Address::repeat_byte(next_payee_byte.fetch_add(1, Relaxed) as u8)})
            )]))
        },
        create_settling_handler(&chain),
    );
    let other = MockSeller::start_with_default_terms(create_settling_handler(&chain));
    assert_eq!(gate.pay(json!({"url": seller.url})).0, 403);
    let host = seller.url.split('/').nth(2).unwrap();
    gate.edit_policy("payee_hosts = []", &format!("payee_hosts = [\"{host}\"]"));
    gate.crash_and_restart();
    for key in ["one", "two"] {
        assert_eq!(
            gate.pay(json!({"url": seller.url, "idempotencyKey": key}))
                .0,
            200
        );
    }
    assert_eq!(gate.pay(json!({"url": other.url})).0, 403);
}

#[test]
fn an_api_key_in_the_query_is_not_written_to_the_books() {
    const SECRET: &str = "sk-live-0123456789";
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let signed_offers = Arc::new(Mutex::new(Vec::new()));
    let seller_offers = signed_offers.clone();
    let seller = MockSeller::start(
        move |request| {
            let offer = Offer {
                valid_until: 0,
                ..x402::build_x402_offer(&format_request_url(request))
            };
            let offers =
                x402::build_seller_keys("did:web:seller#key").map(|key| offer.sign(&key).unwrap());
            seller_offers
                .lock()
                .unwrap()
                .push(offers[1]["signature"].as_str().unwrap().to_owned());
            let extensions = json!({"offer-receipt": {"info": {"offers": offers}}});
            let challenge = json!({"x402Version": 2, "resource": {"url": format_request_url(request)}, "accepts": [default_payment_terms()], "extensions": extensions});
            MockResponse::new(402, "")
                .with_header("payment-required", encode_header_value(&challenge))
        },
        move |request, payment| {
            let receipt = x402::build_x402_receipt(&format_request_url(request))
                .sign(&x402::build_seller_keys("")[0])
                .unwrap();
            let extensions = json!({"offer-receipt": {"info": {"receipt": receipt}}});
            request
                .path
                .contains(SECRET)
                .then_some(build_paid_response(payment.settle(&chain), extensions))
        },
    );
    let result = gate
        .pay(json!({"url": format!("{}?city=Porto&appid={SECRET}", seller.url)}))
        .1;
    assert_eq!(result["delivered"], true);
    assert_eq!(
        result["evidence"]["request"]["url"],
        format!("{}?city=Porto&appid=REDACTED", seller.url)
    );
    let jws = signed_offers.lock().unwrap()[0].clone();
    assert_no_file_contains(
        &gate.path().join("gate-data/books.journal"),
        &[SECRET, &jws],
    );
    assert!(!format!("{result}{}", gate.served().service.log()).contains(SECRET));
}

#[test]
fn a_job_is_collected_after_a_kill_even_with_the_network_in_the_query() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    let is_done = Arc::new(AtomicBool::new(false));
    let (seller_is_done, sale_count) = (is_done.clone(), AtomicU32::new(0));
    let seller =
        MockSeller::start_with_default_terms(move |request, payment| match &*request.path {
            "/jobs/7" if seller_is_done.load(Relaxed) => Some(MockResponse::new(200, "the video")),
            "/jobs/7" => Some(MockResponse::new(202, "{}")),
            _ if sale_count.fetch_add(1, Relaxed) > 0 => {
                Some(MockResponse::new(402, "the nonce is used"))
            }
            _ => {
                payment.settle(&chain);
                Some(MockResponse::new(202, json!({"poll_url": "/jobs/7"})))
            }
        });
    let url = format!("{}?network=eip155:84532", seller.url);
    let mut agent = gate
        .build_command(&format!("gate pay {url}"))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(|| seller.received_payments().len() >= 2);
    gate.crash_and_restart();
    agent.wait().unwrap();
    is_done.store(true, Relaxed);
    let result = gate.pay(json!({"url": url})).1;
    assert_eq!(result["content"]["text"], "the video", "{result}");
}

#[test]
fn a_seller_that_stores_the_payment_delivers_on_a_repeat() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let was_paid = Arc::new(AtomicBool::new(false));
    let seller_was_paid = was_paid.clone();
    let seller = MockSeller::start(
        move |_| match seller_was_paid.load(Relaxed) {
            true => MockResponse::new(200, "the goods"),
            false => build_402_response(json!([default_payment_terms()])),
        },
        move |_, payment| {
            was_paid.store(true, Relaxed);
            Some(build_paid_response(payment.settle(&chain), json!({})).with_stream(|_| false))
        },
    );
    assert_eq!(gate.pay(json!({"url": seller.url})).1["delivered"], false);
    let again = gate.pay(json!({"url": seller.url})).1;
    assert_eq!(
        json!([again["delivered"], again["content"]["text"]]),
        json!([true, "the goods"])
    );
    assert_eq!(seller.received_payments().len(), 1);
}
