//! Receipt version 2, the buyer's claim and the settlement binding.

use cedulon_x402::offer_receipt::{Commitment, Receipt, SellerKey};
use serde_json::{Value, json};

use super::{expect_array, expect_str, format_settlements_argument, load_vectors};
use crate::support::x402::{URL, Workdir, build_x402_receipt, derive_test_wallet};

#[test]
fn each_commitment_opens_to_its_nonce() {
    let (workdir, cases) = (Workdir::new(), load_vectors("x402/drafts/receipt-v2"));
    let arguments = format!(
        "v2 --signer {} {}",
        expect_str(&cases[0]["signer"]),
        format_settlements_argument("sdk-2.29.0")
    );
    for case in expect_array(&cases) {
        let should_fail = case["opensToNonce"].is_null() && case["name"] != "unknown-method";
        let report = workdir
            .write_file("v2", case)
            .verify(&arguments, should_fail.into());
        assert_eq!(
            report["linkedTo"]["nonce"], case["opensToNonce"],
            "{report}"
        );
    }
}

#[test]
fn each_committed_settlement_counts_once() {
    let (workdir, cases) = (Workdir::new(), load_vectors("x402/drafts/receipt-v2"));
    let arguments = format!(
        "v2 --signer {} {}",
        expect_str(&cases[0]["signer"]),
        format_settlements_argument("sdk-2.29.0")
    );
    workdir.write_file("v2", json!(expect_array(&cases)[..3]));
    workdir
        .run(&format!("count {arguments}"))
        .assert_exit_status(0)
        .assert_output_contains("2 proven, 2 possible");
    workdir.write_file("v2", cases);
    workdir
        .run(&format!("count {arguments}"))
        .assert_exit_status(1)
        .assert_output_contains("2 proven, 3 possible")
        .assert_output_contains("rejected     4");
}

#[test]
fn commitments_match_the_published_hashes() {
    let published = load_vectors("public/x402/receipt-v2");
    for case in expect_array(&published["eip3009"]) {
        let address = |name| expect_str(&case[name]).parse().unwrap();
        let word = |name| expect_str(&case[name]).parse().unwrap();
        let commitment = Commitment::eip3009(
            address("asset"),
            address("authorizer"),
            word("nonce"),
            word("salt"),
        );
        assert_eq!(json!(commitment.hash()), case["commitment"]);
    }
}

#[test]
fn published_receipts_open_to_their_settlements() {
    let (workdir, published) = (Workdir::new(), load_vectors("public/x402/receipt-v2"));
    let txt = &published["controllersTxt"];
    // The record belongs to the registered domain, so give the host an empty result.
    let controllers = json!({
        "_controllers.api.tokenizen.nl": {"fetchedAtMs": 0, "text": ""},
        expect_str(&txt["name"]): {"fetchedAtMs": 0, "text": txt["value"]},
    });
    workdir.write_file("lookups", json!({"version": 1, "controllers": controllers}));
    for live in expect_array(&published["live"]) {
        let payload = &live["receipt"]["payload"];
        let rows = expect_array(&published["candidates"]).iter().map(|row| {
            json!({
                "network": payload["network"], "asset": live["asset"], "payer": payload["payer"],
                "nonce": row["nonce"], "transaction": row["tx"], "blockNumber": row["block"],
            })
        });
        workdir
            .write_file("live", live)
            .write_file("rows", rows.collect::<Value>());
        let report = workdir.verify("live --saved-lookups lookups --settlements rows", 0);
        assert_eq!(report["signer"], live["recoveredSigner"]);
        assert_eq!(report["linkedTo"]["transaction"], live["opensTo"]["tx"]);
    }
}

#[test]
fn the_published_memo_opens_unless_it_is_used_twice() {
    let (workdir, case) = (
        Workdir::new(),
        &load_vectors("public/x402/receipt-v2")["svmMemo"][0],
    );
    let account = |name| {
        bs58::decode(expect_str(&case[name]))
            .into_vec()
            .unwrap()
            .try_into()
            .unwrap()
    };
    let salt = expect_str(&case["salt"]).parse().unwrap();
    let commitment = Commitment::svm_memo(
        &account("mint"),
        &account("payer"),
        expect_str(&case["memo"]),
        salt,
    );
    assert_eq!(json!(commitment.hash()), case["commitment"]);

    let (network, payer, commitment) = (
        "solana:mainnet".into(),
        expect_str(&case["payer"]).into(),
        Some(commitment),
    );
    let signed = Receipt {
        network,
        payer,
        commitment,
        ..build_x402_receipt(URL)
    }
    .sign(&SellerKey::Eip712(derive_test_wallet(1)));
    let row = |transaction, memo: &Value| json!({"network": "solana:mainnet", "asset": case["mint"], "payer": case["payer"], "memo": memo, "transaction": transaction});
    let arguments = format!(
        "receipt --salt {salt} --settlements rows --signer {}",
        derive_test_wallet(1).address()
    );
    workdir.write_file("receipt", signed.unwrap());
    workdir.write_file(
        "rows",
        json!([row("a", &json!("other")), row("b", &case["memo"])]),
    );
    assert_eq!(
        workdir.verify(&arguments, 0)["linkedTo"]["transaction"],
        "b"
    );
    workdir.write_file(
        "rows",
        json!([row("a", &case["memo"]), row("b", &case["memo"])]),
    );
    assert_eq!(
        workdir.verify(&arguments, 0)["settlement"]["outcome"],
        "not-checked"
    );
}

#[test]
fn each_claim_has_the_expected_verdict() {
    let workdir = Workdir::new();
    for case in expect_array(&load_vectors("x402/drafts/delivery-claim")) {
        let valid = case["expect"] == "valid";
        workdir.write_file("claim", &case["claim"]);
        let report = workdir.verify(
            &format!("claim {}", format_settlements_argument("sdk-2.29.0")),
            (!valid).into(),
        );
        assert_eq!(report["settlement"]["outcome"] == "passed", valid);
    }
    for case in expect_array(&load_vectors("public/x402/delivery-claim")) {
        workdir.write_file("claim", &case["claim"]);
        assert_eq!(workdir.verify("claim", 0)["signer"], case["signer"]);
        workdir.verify(
            &format!("claim {}", format_settlements_argument("sdk-2.29.0")),
            1,
        );
    }
}

#[test]
fn each_binding_has_the_expected_check_results() {
    let (workdir, file) = (
        Workdir::new(),
        load_vectors("x402/drafts/settlement-binding"),
    );
    workdir.write_file("key", &file["publicJwk"]);
    for case in expect_array(&file["cases"]) {
        let valid = case["name"] == "good";
        workdir
            .write_file("receipt", &case["receipt"])
            .write_file("record", &case["settlement"])
            .write_file("both", case);
        for input in ["both", "receipt --record record"] {
            let report = workdir.verify(
                &format!(
                    "{input} --signer key {}",
                    format_settlements_argument("sdk-2.29.0")
                ),
                (!valid).into(),
            );
            let passed = |check: &Value| check["outcome"] == "passed";
            let results = json!({
                "action_ref_recomputes": passed(&report["checks"]["actionRef"]),
                "settlement_binding_resolves": passed(&report["checks"]["binding"]),
                "receipt_signature_ok": passed(&report["signature"]),
            });
            assert_eq!(results, case["expect"]);
            assert_eq!(
                passed(&report["settlement"]),
                passed(&report["checks"]["binding"])
            );
        }
    }
}
