use cedulon_core::format::{Hash, json::encode_canonical};
use cedulon_x402::{
    evm::{Word, keccak},
    offer_receipt::{Offer, Receipt, SellerKey},
};
use serde_json::{Value, json};

use crate::support::x402::*;

fn wrap_in_settle_response(receipt: &Value) -> Value {
    build_settle_response(json!({"offer-receipt": {"info": {"receipt": receipt}}}))
}

#[test]
fn a_signed_artifact_verifies_only_under_its_own_key() {
    let (workdir, keys) = (
        Workdir::new(),
        build_seller_keys("did:web:seller.example#key"),
    );
    for (index, key) in keys.iter().enumerate() {
        let (own_signer, other_signer) = (
            key.signer().unwrap(),
            keys[(index + 1) % 4].signer().unwrap(),
        );
        workdir
            .write_file("offer", build_x402_offer(URL).sign(key).unwrap())
            .write_file("receipt", build_x402_receipt(URL).sign(key).unwrap());
        workdir
            .run(&format!(
                "verify offer receipt --signer {own_signer} --at {NOW}000"
            ))
            .assert_exit_status(0)
            .assert_output_contains("2 passed");
        workdir
            .run(&format!(
                "verify offer --signer {own_signer} --at {}000",
                NOW + 61
            ))
            .assert_exit_status(1)
            .assert_output_contains("expired");
        workdir
            .run(&format!(
                "verify offer --signer {own_signer} --kind receipt"
            ))
            .assert_exit_status(1)
            .assert_output_contains("this is an offer");
        workdir.verify(&format!("receipt --signer {other_signer}"), 1);
        workdir.verify("receipt", 1);
    }
}

#[test]
fn a_receipt_has_the_same_digest_in_every_saved_format() {
    let (workdir, key) = (Workdir::new(), SellerKey::Eip712(derive_test_wallet(1)));
    let signed = build_x402_receipt(URL).sign(&key).unwrap();
    let header = encode_header_value(&wrap_in_settle_response(&signed));
    let args = format!("saved --signer {}", derive_test_wallet(1).address());
    let digest = workdir.write_file("saved", &signed).verify(&args, 0)["digest"].clone();
    let paid = format_saved_response(
        &wrap_in_settle_response(&signed),
        "text/plain",
        "HTTP/2 200 is how it starts",
    );
    for saved in [
        format!("\u{feff}{signed:#}\n\n").replace('\n', "\r\n"),
        format!("{signed}\n\n{signed}\n"),
        json!([signed]).to_string(),
        json!({"receipt": signed, "note": "mine"}).to_string(),
        wrap_in_settle_response(&signed).to_string(),
        format!("{header}\n"),
        format!("\"{header}\""),
        format!("Date: today\r\nPAYMENT-RESPONSE: {header}\r\n"),
        format!(
            "* Connected\n> GET / HTTP/1.1\n>\n< HTTP/1.1 200 OK\n< x-payment-response: {header}"
        ),
        json!({"status": 200, "headers": {"Payment-Response": header}}).to_string(),
        paid.replace("HTTP/2 200 is", "That is"),
        format!(
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 402 Payment Required\n\n{{}}{}",
            paid.replace("HTTP/2 200 is", "")
        ),
        format!("HTTP/1.1 200 OK\npayment-response: {header}"),
        paid,
    ] {
        assert_eq!(
            workdir.write_file("saved", &saved).verify(&args, 0)["digest"],
            digest,
            "{saved}"
        );
    }
}

#[test]
fn a_concatenated_response_is_not_mistaken_for_the_previous_body() {
    let workdir = Workdir::new();
    let [authorized, unauthorized] = [1, 9].map(|number| {
        let signed = build_x402_receipt(URL).sign(&SellerKey::Eip712(derive_test_wallet(number)));
        format_saved_response(
            &wrap_in_settle_response(&signed.unwrap()),
            "text/plain",
            "body",
        )
    });
    let run = |first: &str| {
        workdir
            .write_file("saved", format!("{first}{unauthorized}"))
            .run(&format!(
                "verify saved --signer {}",
                derive_test_wallet(1).address()
            ))
    };
    let with_content_length =
        |length| authorized.replacen("\r\n", &format!("\r\ncontent-length: {length}\r\n"), 1);
    run(&authorized)
        .assert_exit_status(2)
        .assert_output_contains("a file of its own");
    run(&with_content_length(2))
        .assert_exit_status(2)
        .assert_output_contains("a file of its own");
    run(&with_content_length(4))
        .assert_exit_status(1)
        .assert_output_contains("1 passed, 1 failed");
    run(&with_content_length(4 + unauthorized.len())).assert_exit_status(0);
}

#[test]
fn a_jws_whose_kid_is_an_account_is_tried_under_the_keys_given() {
    let workdir = Workdir::new();
    let [.., key] = build_seller_keys(&format!(
        "did:pkh:eip155:1:{}",
        derive_test_wallet(3).address()
    ));
    workdir
        .write_file("receipt", build_x402_receipt(URL).sign(&key).unwrap())
        .verify(&format!("receipt --signer {}", key.signer().unwrap()), 0);
}

#[test]
fn the_payee_may_sign_only_under_terms_that_the_user_gave_for_that_resource() {
    let workdir = Workdir::new();
    let signed = build_x402_receipt(URL)
        .sign(&SellerKey::Eip712(derive_test_wallet(2)))
        .unwrap();
    workdir
        .write_file("receipt", &signed)
        .write_file("402", build_402_json(URL));
    workdir.verify("receipt --terms 402", 0);
    workdir.write_file(
        "bundle",
        json!({"paymentRequired": build_402_json(URL), "receipt": signed}),
    );
    workdir.verify("bundle", 1);
    workdir.write_file("402", build_402_json("https://seller.example/other"));
    assert_eq!(
        workdir.verify("receipt --terms 402", 1)["authorization"]["outcome"],
        "failed"
    );
    // Another site quotes the seller's URL, with its own payee.
    let request = json!({"url": "https://other.example/", "headers": {}});
    workdir.write_file(
        "402",
        json!({"request": request, "response": build_402_json(URL)}),
    );
    workdir.verify("receipt --terms 402", 1);
}

#[test]
fn an_input_error_names_its_location() {
    let workdir = Workdir::new();
    let signed = build_x402_receipt(URL)
        .sign(&SellerKey::Eip712(derive_test_wallet(1)))
        .unwrap();
    let repeated = signed.to_string().replacen('{', "{\"format\":1,", 1);
    for (second_line, cause) in [
        ("{\"format\":", "not JSON"),
        ("{}", "not an x402"),
        (&repeated, "format"),
    ] {
        workdir.write_file("many.jsonl", format!("{signed}\n{second_line}"));
        workdir
            .run("verify many.jsonl")
            .assert_exit_status(2)
            .assert_output_contains("many.jsonl: line 2")
            .assert_output_contains(cause);
    }
    workdir
        .write_file("empty", "")
        .run("verify empty")
        .assert_exit_status(2)
        .assert_output_contains("empty: line 1");
    workdir
        .write_file("bare", build_settle_response(json!({})))
        .run("verify bare")
        .assert_exit_status(1)
        .assert_output_contains("no signed artifact");

    workdir
        .write_file("cr", "HTTP/1.1 200 OK\rpayment-response: e30=\r\r")
        .run("verify cr")
        .assert_exit_status(2)
        .assert_output_contains("not in CR");
}

#[test]
fn a_secret_key_passed_as_a_signer_is_not_printed() {
    let workdir = Workdir::new();
    workdir.write_file("bare", build_settle_response(json!({})));
    let secret = derive_test_wallet(1).to_hex();
    workdir.write_file(
        "jwk",
        json!({"kty": "EC", "crv": "secp256k1", "d": *secret}),
    );
    for signer in [&secret, &secret[2..], "jwk"] {
        let run = workdir
            .run(&format!("verify bare --signer {signer}"))
            .assert_exit_status(2);
        assert!(!run.stderr.contains(&secret[2..]), "{}", run.stderr);
    }
}

#[test]
fn an_offer_alone_fails_when_settlements_are_checked() {
    let (workdir, key) = (Workdir::new(), SellerKey::Eip712(derive_test_wallet(2)));
    workdir
        .write_file("offer", build_x402_offer(URL).sign(&key).unwrap())
        .write_file(
            "logs",
            json!(build_settlement_logs(1, 0, (PAYER, payee_address(), 1000))),
        );
    let args = format!("verify offer --signer {} --at {NOW}000", payee_address());
    workdir
        .run(&args)
        .assert_exit_status(0)
        .assert_output_contains("(no payment is proven)");
    workdir
        .run(&format!("{args} --settlements logs"))
        .assert_exit_status(1)
        .assert_output_contains("only offers");
}

#[test]
fn amounts_are_decimal_in_text_but_atomic_in_json() {
    let (workdir, key) = (Workdir::new(), SellerKey::Eip712(derive_test_wallet(2)));
    let paid = Receipt {
        transaction: derive_transaction_hash(1).to_string(),
        ..build_x402_receipt(URL)
    };
    let other_token = Offer {
        asset: payee_address().to_string(),
        ..build_x402_offer(URL)
    };
    workdir
        .write_file("offer", build_x402_offer(URL).sign(&key).unwrap())
        .write_file("other", other_token.sign(&key).unwrap())
        .write_file("receipt", paid.sign(&key).unwrap())
        .write_file(
            "logs",
            json!(build_settlement_logs(
                1,
                0,
                (PAYER, payee_address(), 2_500_000)
            )),
        );
    let args = |files| format!("{files} --signer {} --at {NOW}000", payee_address());
    for (files, amount) in [
        ("offer", " 0.001 USDC"),
        ("other", " 1000 minor units of 0x"),
        ("receipt --settlements logs", " 2.50 USDC"),
    ] {
        workdir
            .run(&format!("verify {}", args(files)))
            .assert_exit_status(0)
            .assert_output_contains(amount);
    }
    assert_eq!(
        workdir.verify(&args("offer"), 0)["statement"]["amount"],
        "1000"
    );
}

#[test]
fn version_1_has_its_terms_in_the_body() {
    let workdir = Workdir::new();
    let accept = json!({
        "scheme": "exact", "network": "base-sepolia", "asset": ASSET, "payTo": payee_address(),
        "maxAmountRequired": "1000", "resource": URL,
    });
    let signed = build_x402_offer(URL)
        .sign(&SellerKey::Eip712(derive_test_wallet(2)))
        .unwrap();
    let body = json!({"x402Version": 1, "accepts": [accept], "extensions": {"offer-receipt": {"info": {"offers": [signed]}}}});
    workdir.write_file(
        "402",
        format!("HTTP/1.1 402 Payment Required\r\n\r\n{body}"),
    );
    let report = workdir.verify(&format!("402 --terms 402 --at {NOW}000"), 0);
    assert_eq!(report["checks"]["terms"]["outcome"], "passed");
}

#[test]
fn a_gap_or_a_fork_among_claims_is_only_a_note() {
    let claim = |evidence: &str, prior: &Value| {
        let mut claim = json!({
            "sellerAddress": format!("{:#x}", payee_address()), "buyerAddress": format!("{:#x}", derive_test_wallet(5).address()),
            "assetType": "storage", "promisedSpec": "1 GB", "delivered": "no", "evidenceHash": evidence,
            "settlementRef": derive_transaction_hash(1), "timestamp": "2023-11-14T22:13:20.000Z", "priorClaimId": prior,
        });
        let id = Word::new(Hash::of(&encode_canonical(&claim)).0);
        claim["signature"] = json!(
            derive_test_wallet(5).sign(&keccak(format!("\x19Ethereum Signed Message:\n66{id}")))
        );
        claim["claimId"] = json!(id);
        claim
    };
    let (workdir, first) = (Workdir::new(), claim("a", &Value::Null));
    let [second, conflicting] = ["b", "c"].map(|evidence| claim(evidence, &first["claimId"]));
    let notes = |claims| {
        workdir
            .write_file("claims", claims)
            .run("verify claims --json")
            .assert_exit_status(0)
            .parse_json()["notes"]
            .to_string()
    };
    assert_eq!(notes(json!([first, second, second])), "[]");
    assert!(notes(json!([second])).contains("incomplete"));
    assert!(notes(json!([first, second, conflicting])).contains("forks"));
    workdir.verify(&format!("claims --signer {}", payee_address()), 1);

    // Anyone can sign a delivery claim, so a claim must not pass where a seller's signature is
    // expected.
    workdir
        .write_file("402", build_402_json(URL))
        .write_file("saved", json!({"version": 1}));
    for seller in ["--terms 402", "--saved-lookups saved", "--lookup did-web"] {
        workdir.verify(&format!("claims {seller}"), 1);
        workdir.verify(&format!("claims {seller} --kind delivery-claim"), 0);
    }
}
