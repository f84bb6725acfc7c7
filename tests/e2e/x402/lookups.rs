use cedulon_x402::offer_receipt::SellerKey;
use serde_json::json;

use super::loopback::{MockSite, format_response, start_dns_server};
use crate::support::x402::*;

const DID_DOCUMENT_PATH: &str = "/.well-known/did.json";

#[test]
fn did_web_signers_are_authorized_only_by_an_allowed_or_saved_lookup() {
    let (workdir, site) = (Workdir::new(), MockSite::start());
    let did = format!("did:web:{}", site.host.replace(':', "%3A"));
    let keys = build_seller_keys(&format!("{did}#key"));
    let methods = keys.each_ref().map(|key| {
        let signer = key.signer().unwrap().to_string();
        match signer.strip_prefix("did:key:") {
            Some(multibase) => json!({"publicKeyMultibase": multibase}),
            None => json!({"blockchainAccountId": format!("eip155:1:{signer}")}),
        }
    });
    site.serve(
        DID_DOCUMENT_PATH,
        json!({"id": did, "verificationMethod": methods}),
    );
    let sign_receipt = |key| build_x402_receipt(&site.url("/report")).sign(key).unwrap();
    workdir.write_file("receipts", json!(keys.each_ref().map(sign_receipt)));

    workdir
        .run("verify receipts")
        .assert_exit_status(1)
        .assert_output_contains("0 passed");
    workdir
        .run("verify receipts --lookup did-web")
        .assert_exit_status(1)
        .assert_output_contains("not public")
        .assert_output_contains("0 passed");
    assert!(site.requested_paths().is_empty());
    let lookup_args = "verify receipts --lookup did-web --allow-host 127.0.0.1";
    workdir
        .run(&format!("{lookup_args} --save-lookups stored.json"))
        .assert_exit_status(0)
        .assert_output_contains("4 passed");
    workdir
        .run("verify receipts --saved-lookups stored.json")
        .assert_exit_status(0)
        .assert_output_contains(&did);
    assert_eq!(site.requested_paths(), [DID_DOCUMENT_PATH]);

    let unlisted_key = SellerKey::Eip712(derive_test_wallet(9));
    workdir
        .write_file("unlisted", sign_receipt(&unlisted_key))
        .verify("unlisted --saved-lookups stored.json", 1);
    workdir
        .write_file(
            "other-host",
            build_x402_receipt(URL).sign(&keys[1]).unwrap(),
        )
        .verify("other-host --saved-lookups stored.json", 1);
    workdir
        .write_file("newer", json!({"version": 2}))
        .run("verify receipts --saved-lookups newer")
        .assert_exit_status(2)
        .assert_output_contains("version 2");

    site.serve(
        DID_DOCUMENT_PATH,
        json!({"id": "did:web:seller.example", "verificationMethod": methods}),
    );
    workdir
        .run(lookup_args)
        .assert_exit_status(1)
        .assert_output_contains("another DID")
        .assert_output_contains("0 passed");
    site.serve_raw(
        DID_DOCUMENT_PATH,
        format_response("301 Moved\r\nlocation: /moved", ""),
    );
    workdir
        .run(lookup_args)
        .assert_exit_status(1)
        .assert_output_contains("HTTP 301");
    workdir
        .run(&format!("{lookup_args} --save-lookups stored.json"))
        .assert_exit_status(2)
        .assert_output_contains("stored.json");
}

#[test]
fn dns_controllers_are_authorized_only_for_their_own_domain() {
    let (workdir, keys) = (
        Workdir::new(),
        build_seller_keys("did:web:seller.example#key"),
    );
    let pkh = |number| {
        format!(
            "controller=did:pkh:eip155:1:{}",
            derive_test_wallet(number).address()
        )
    };
    let records = vec![
        format!("v=1;{}; controller={}", pkh(1), keys[1].signer().unwrap()),
        format!("v=2;{}", pkh(9)),
    ];
    let dns = format!(
        "--lookup dns --dns-server {}",
        start_dns_server("_controllers.seller.example", records)
    );
    for (url, key, status) in [
        (URL, &keys[0], 0),
        (URL, &keys[1], 0),
        (URL, &SellerKey::Eip712(derive_test_wallet(9)), 1),
        ("https://api.seller.example/", &keys[0], 0),
        ("https://seller.example.test/", &keys[0], 1),
    ] {
        workdir.write_file("receipt", build_x402_receipt(url).sign(key).unwrap());
        let report = workdir.verify(&format!("receipt {dns}"), status);
        assert_eq!(
            report["authorization"]["outcome"],
            ["passed", "failed"][status as usize]
        );
    }
}

#[test]
fn the_registered_domains_record_applies_only_to_a_host_without_a_record() {
    let workdir = Workdir::new();
    let signed = build_x402_receipt("https://api.seller.example/")
        .sign(&SellerKey::Eip712(derive_test_wallet(1)));
    workdir.write_file("receipt", signed.unwrap());
    let record = |number| {
        format!(
            "v=1;controller=did:pkh:eip155:1:{}",
            derive_test_wallet(number).address()
        )
    };
    for (outcome, host_record, status) in [
        ("text", "v=spf1 -all", 0),
        ("text", &record(2), 1),
        ("text", "v=1", 1),
        ("error", "timed out", 1),
    ] {
        let controllers = json!({
            "_controllers.api.seller.example": {"fetchedAtMs": 0, outcome: host_record},
            "_controllers.seller.example": {"fetchedAtMs": 0, "text": record(1)},
        });
        workdir
            .write_file(
                "stored.json",
                json!({"version": 1, "controllers": controllers}),
            )
            .verify("receipt --saved-lookups stored.json", status);
    }
}
