//! Paying through the real gate, with a seller and a chain that the tests control.

mod delivery;
mod nonces;
mod outcomes;
mod proxies;
mod rejections;
mod sellers;

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::Stdio,
    thread,
};

use cedulon_core::{clock::now_ms, format::Hash};
use cedulon_x402::{
    evm::Address,
    offer_receipt::{Offer, Receipt, SellerKey},
};
use serde_json::{Value, json};

use crate::support::{
    assert_no_file_contains,
    chain::{API_KEY, MockChain, USDC},
    http::{MockResponse, Request},
    paying::{
        MockSeller, PayingGate, ReceivedPayment, build_402_response, build_paid_response,
        default_payment_terms,
    },
    x402::{self, encode_header_value, payee_address},
};

/// Returns a paid-request handler that settles the payment on `chain` and delivers the content.
fn create_settling_handler(
    chain: &MockChain,
) -> impl Fn(&Request, &ReceivedPayment) -> Option<MockResponse> + use<> {
    let chain = chain.clone();
    move |_, payment| Some(build_paid_response(payment.settle(&chain), json!({})))
}

fn format_request_url(request: &Request) -> String {
    format!("http://{}{}", request.headers["host"], request.path)
}

#[test]
fn a_purchase_returns_content_with_a_receipt_without_recording_secrets() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let deliver = create_settling_handler(&chain);
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        assert_eq!(
            (&*request.method, &*request.body),
            ("POST", &b"private question"[..])
        );
        assert_eq!(request.headers["authorization"], "agent's password");
        deliver(request, payment)
    });
    let purchase = json!({"url": seller.url, "body": "private question", "headers": {"Authorization": "agent's password"}});
    let (status, result) = gate.pay(purchase);
    assert_eq!(
        (status, &result["delivered"], &result["content"]["text"]),
        (200, &json!(true), &json!("the goods"))
    );

    let schema = json!({"$ref": "#/components/schemas/Bought", "components": gate.get("/openapi.json")["components"]});
    jsonschema::validate(&schema, &result).unwrap();

    let payment = &seller.received_payments()[0];
    let reference = format!(
        "eip155:84532/{USDC:#x}/{:#x}/{}",
        gate.wallet,
        payment.parse_authorization_field::<String>("nonce")
    );
    let claims = [
        "payer",
        "payee",
        "amount",
        "currency",
        "x402PaymentRef",
        "outcome",
    ]
    .map(|name| &result["receipt"]["claims"][name]);
    assert_eq!(
        json!(claims),
        json!([
            gate.wallet.to_string(),
            payee_address().to_string(),
            "1000",
            "USDC",
            reference,
            "settled"
        ])
    );
    assert_eq!(
        result["evidence"]["delivery"],
        json!({"status": 200, "sha256": Hash::of(b"the goods"), "bytes": 9, "error": null})
    );
    assert_eq!(
        gate.wait_for_outcome(&result)["evidence"],
        result["evidence"]
    );

    let key = fs::read_to_string(gate.path().join("gate-data/wallet.key")).unwrap();
    let secrets = [
        &key[2..],
        payment.0["payload"]["signature"].as_str().unwrap(),
        API_KEY,
        "password",
        "private question",
    ];
    assert_no_file_contains(&gate.path().join("gate-data/books.journal"), &secrets);
    let output = format!("{result}{}", gate.served().service.log());
    assert!(
        !secrets.iter().any(|secret| output.contains(secret)),
        "{output}"
    );
}

#[test]
fn the_same_request_is_signed_once_however_it_is_repeated() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(create_settling_handler(&chain));
    let pay = || gate.pay(json!({"url": seller.url})).1;
    let results = thread::scope(|scope| {
        [(); 16]
            .map(|()| scope.spawn(pay))
            .map(|call| call.join().unwrap())
    });
    assert_eq!(
        results
            .iter()
            .filter(|result| result["repeated"] == false && result["delivered"] == true)
            .count(),
        1
    );
    assert!(
        results
            .iter()
            .all(|result| result["ref"] == results[0]["ref"])
    );
    gate.crash_and_restart();
    gate.run(&format!("gate pay {}#again", seller.url))
        .assert_exit_status(0)
        .assert_output_contains("the goods")
        .assert_output_contains("give a new --idempotency-key");
    assert_eq!(seller.received_payments().len(), 1);

    gate.run(&format!("gate pay {} --idempotency-key two", seller.url))
        .assert_exit_status(0)
        .assert_output_contains("SETTLED: 0.001 USDC")
        .assert_output_contains("the goods");
    let (status, other) =
        gate.pay(json!({"url": format!("{}?other", seller.url), "idempotencyKey": "two"}));
    assert_eq!(
        (status, &other["title"]),
        (409, &json!("idempotency-conflict"))
    );
    assert_eq!(seller.received_payments().len(), 2);
}

#[test]
fn the_pay_command_escapes_content_only_when_printing_it() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let deliver = create_settling_handler(&chain);
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        let body = if request.path.ends_with("binary") {
            b"\xff\x00\r\n"
        } else {
            b"\x1b[2J"
        };
        Some(MockResponse {
            body: body.to_vec(),
            ..deliver(request, payment)?
        })
    });
    gate.run(&format!(
        "gate pay {}?binary --out no/such/directory",
        seller.url
    ))
    .assert_exit_status(2);
    assert!(seller.received_payments().is_empty());
    gate.run(&format!("gate pay {}?binary --out saved", seller.url))
        .assert_exit_status(0);
    assert_eq!(
        fs::read(gate.path().join("saved")).unwrap(),
        b"\xff\x00\r\n"
    );
    gate.run(&format!("gate pay {}", seller.url))
        .assert_exit_status(0)
        .assert_output_contains(r"\u{1b}[2J");
}

#[test]
fn seller_artifact_checks_are_recorded_without_causing_a_second_payment() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let payees_key = || SellerKey::Eip712(x402::derive_test_wallet(2));
    let challenge = move |request: &Request| {
        let offer = Offer {
            network: "eip155:84532".into(),
            asset: USDC.to_string(),
            amount: "1000".into(),
            valid_until: now_ms() / 1000 + 60,
            ..x402::build_x402_offer(&format_request_url(request))
        };
        let extensions =
            json!({"offer-receipt": {"info": {"offers": [offer.sign(&payees_key()).unwrap()]}}});
        MockResponse::new(402, "").with_header(
            "payment-required",
            encode_header_value(
                &json!({"x402Version": 2, "accepts": [default_payment_terms()], "extensions": extensions}),
            ),
        )
    };
    let seller = MockSeller::start(challenge, move |request, payment| {
        let receipt = Receipt {
            network: "eip155:84532".into(),
            payer: payment.parse_authorization_field("from"),
            issued_at: now_ms() / 1000,
            ..x402::build_x402_receipt(&format_request_url(request))
        };
        let info = |key| json!({"offer-receipt": {"info": {"receipt": receipt.sign(&key).unwrap(), "authorizationSalt": "kept"}}});
        let extensions = match request.path.split_once('?')?.1 {
            "valid" => info(payees_key()),
            "unauthorized" => info(SellerKey::Eip712(x402::derive_test_wallet(77))),
            "malformed" => json!({"offer-receipt": {"info": {"receipt": {"format": "eip712"}}}}),
            _ => Value::Null,
        };
        Some(build_paid_response(payment.settle(&chain), extensions))
    });
    let cases = [
        ("valid", true),
        ("unauthorized", false),
        ("malformed", false),
        ("missing", false),
    ];
    for (previous_payment_count, (case, is_valid)) in cases.into_iter().enumerate() {
        let (status, result) = gate.pay(json!({"url": format!("{}?{case}", seller.url)}));
        let evidence = &result["evidence"];
        let verdicts = [0, 1].map(|index| &evidence["sellerChecks"][index]["ok"]);
        assert_eq!(
            json!([status, result["delivered"], verdicts]),
            json!([200, true, [true, is_valid]]),
            "{result:#}"
        );
        assert_eq!(seller.received_payments().len(), previous_payment_count + 1);
        if is_valid {
            assert_eq!(
                evidence["paymentResponse"]["extensions"]["offer-receipt"]["info"]["authorizationSalt"],
                "kept"
            );
            fs::write(gate.path().join("evidence.json"), evidence.to_string()).unwrap();
            gate.run("x402 verify evidence.json --terms evidence.json")
                .assert_exit_status(0)
                .assert_output_contains(&payee_address().to_string());
        }
    }
}

#[test]
fn the_first_supported_payment_option_is_signed_with_a_capped_validity() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let mut expected_option = default_payment_terms();
    expected_option["maxTimeoutSeconds"] = json!(86_400);
    let accepts = json!([{"scheme": "exact", "network": "solana:main"}, expected_option, default_payment_terms()]);
    let extensions = json!({"payment-identifier": {"info": {"required": true}}});
    let header = encode_header_value(
        &json!({"x402Version": 2, "accepts": accepts, "extensions": extensions}),
    );
    let seller = MockSeller::start(
        move |_| MockResponse::new(402, "").with_header("payment-required", &header),
        create_settling_handler(&chain),
    );
    let start_seconds = now_ms() / 1000;
    assert_eq!(gate.pay(json!({"url": seller.url})).0, 200);
    let payment = &seller.received_payments()[0];
    assert_eq!(payment.0["accepted"], expected_option);
    assert!(
        (start_seconds + 300..=now_ms() / 1000 + 300)
            .contains(&payment.parse_authorization_field("validBefore"))
    );
    assert_eq!(
        payment.0["extensions"]["payment-identifier"]["info"]["id"],
        payment.parse_authorization_field::<String>("nonce")
    );
}

#[test]
fn version_1_pays_in_a_token_that_only_the_policy_defines() {
    let token = Address::repeat_byte(0xcd);
    let domain = format!("[rails.x402.tokens.{token}]\nname = \"Tea\"\nversion = \"1\"");
    let (gate, chain) = PayingGate::start_on_chain(&[
        ("currencies.USDC", &format!("currencies.{token}")),
        ("# [rails.x402.tokens.ADDRESS]", &domain),
    ]);
    chain.ledger().token = token;
    let entry = json!({"scheme": "exact", "network": "base-sepolia", "maxAmountRequired": "7", "asset": token, "payTo": payee_address(), "maxTimeoutSeconds": 60});
    let deliver = create_settling_handler(&chain);
    let seller = MockSeller::start(
        move |_| MockResponse::new(402, json!({"x402Version": 1, "accepts": [entry]})),
        move |request, payment| {
            deliver(request, payment).filter(|_| request.headers.contains_key("x-payment"))
        },
    );
    gate.run(&format!("gate pay {}", seller.url))
        .assert_exit_status(0)
        .assert_output_contains(&format!("SETTLED: 7 minor units of {token}"));
    assert_eq!(seller.received_payments()[0].0["network"], "base-sepolia");

    let usdc_seller = MockSeller::start(
        |_| build_402_response(json!([default_payment_terms()])),
        create_settling_handler(&chain),
    );
    gate.run(&format!("gate pay {}", usdc_seller.url))
        .assert_exit_status(1)
        .assert_output_contains("is not among the policy's");
}

#[test]
fn an_mcp_host_pays_with_the_pay_tool() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(create_settling_handler(&chain));
    let mut server = gate
        .build_command("gate mcp")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut lines) = (
        server.stdin.take().unwrap(),
        BufReader::new(server.stdout.take().unwrap()).lines(),
    );
    let mut send_request = |method: &str, params: Value| {
        writeln!(
            input,
            "{}",
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        )
        .unwrap();
        serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap()["result"].take()
    };
    send_request(
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}),
    );
    let mut pay = |arguments: Value| {
        send_request("tools/call", json!({"name": "pay", "arguments": arguments}))
    };
    let denied = pay(json!({"url": seller.url, "maxAmount": 999}));
    assert_eq!(
        json!([denied["isError"], denied["structuredContent"]["code"]]),
        json!([true, "limit-amount"])
    );
    let result = &pay(json!({"url": seller.url}))["structuredContent"];
    assert_eq!(
        json!([result["state"], result["content"]["text"]]),
        json!(["settled", "the goods"])
    );
    drop(input);
    assert!(server.wait().unwrap().success());
}
