use cedulon_core::format::Hash;
use cedulon_x402::{
    delivery::{
        ContentDigest, DeliveryAlgorithm, DeliveryKey, Directory, Epoch, KeyStatus, ListedKey,
        Payload,
    },
    offer_receipt::SellerKey,
};
use serde_json::json;

use super::loopback::MockSite;
use crate::support::x402::*;

const ISSUER: &str = "https://seller.example";

fn derive_keys(seed: u8) -> Vec<DeliveryKey> {
    let algorithms = [
        DeliveryAlgorithm::Ed25519,
        DeliveryAlgorithm::MlDsa65,
        DeliveryAlgorithm::MlDsa87,
    ];
    algorithms
        .map(|alg| DeliveryKey::from_seed(alg, &[seed + alg as u8; 32]).unwrap())
        .into()
}

fn build_first_epoch(issuer: &str) -> Epoch {
    Epoch {
        issuer: issuer.into(),
        epoch: 1,
        prev_root: Hash::default(),
        published_at: NOW - 1000,
        keys: derive_keys(10)
            .iter()
            .map(|key| ListedKey::active(key, NOW - 1000))
            .collect(),
    }
}

fn sign_next_epoch(previous: &Directory, change: impl FnOnce(&mut Epoch)) -> Directory {
    let mut epoch = previous.epoch().clone();
    (epoch.epoch, epoch.prev_root, epoch.published_at) =
        (epoch.epoch + 1, previous.root(), NOW + 1000);
    change(&mut epoch);
    epoch.sign(&derive_keys(20)).unwrap()
}

fn build_payload(directory: &Directory) -> Payload {
    let issuer = directory.epoch().issuer.clone();
    Payload {
        version: 1,
        resource_url: format!("{issuer}/report"),
        issuer,
        method: "GET".into(),
        scheme: "exact".into(),
        network: NETWORK.into(),
        asset: ASSET.to_string(),
        pay_to: payee_address().to_string(),
        amount: "1000".into(),
        payer: PAYER.to_string(),
        transaction: derive_transaction_hash(1).to_string(),
        log_index: Some(3),
        payment_id: None,
        response_status: Some(200),
        response_content_type: None,
        delivery: ContentDigest::Body {
            sha256: Hash::of(b"content"),
        },
        key_directory_epoch: directory.epoch().epoch,
        key_directory_digest: directory.root(),
        issued_at: NOW,
    }
}

#[test]
fn a_live_lookup_of_a_reference_detects_key_directory_changes() {
    let (workdir, site) = (Workdir::new(), MockSite::start());
    let first = build_first_epoch(&site.url(""))
        .sign(&derive_keys(20))
        .unwrap();
    let second = sign_next_epoch(&first, |_| {});
    let receipt = build_payload(&first).sign(&derive_keys(10)).unwrap();
    let path = format!("/receipts/{}", receipt.payload().id());
    site.serve(&path, String::from_utf8(receipt.to_document()).unwrap());
    let directory_path = "/.well-known/x402-receipt-keys";
    site.serve(directory_path, json!(second));
    site.serve(&format!("{directory_path}/epoch/1"), json!(first));
    let settle = build_settle_response(
        json!({"delivery-receipt": {"info": receipt.reference("/receipts")}}),
    );
    workdir
        .write_file(
            "200",
            format_saved_response(&settle, "text/plain", "content"),
        )
        .write_file("402", build_402_json(&site.url("/report")));

    let lookup_args = "verify 200 --lookup delivery --allow-host 127.0.0.1";
    workdir
        .run(lookup_args)
        .assert_exit_status(1)
        .assert_output_contains("this is a reference");
    assert!(site.requested_paths().is_empty());
    let lookup_args = format!("{lookup_args} --terms 402");
    workdir
        .run(&format!("{lookup_args} --save-lookups saved"))
        .assert_exit_status(0)
        .assert_output_contains("basis: tls")
        .assert_output_contains("up to epoch 2");
    workdir.verify("200 --terms 402 --saved-lookups saved", 0);

    let third = sign_next_epoch(&second, |epoch| epoch.keys[0].status = KeyStatus::Revoked);
    workdir
        .write_file("third", json!(third))
        .write_file("second", json!(second));
    workdir
        .run(&format!("{lookup_args} --pin third"))
        .assert_exit_status(1)
        .assert_output_contains("rolled back");
    site.serve(directory_path, json!(third));
    workdir
        .run(&lookup_args)
        .assert_exit_status(1)
        .assert_output_contains("HTTP 404");
    site.serve(&format!("{directory_path}/epoch/2"), json!(second));
    workdir
        .run(&lookup_args)
        .assert_exit_status(1)
        .assert_output_contains("is revoked in epoch 3");
    site.serve(&path, format!("{:#}", json!(receipt)));
    workdir
        .run(&lookup_args)
        .assert_exit_status(1)
        .assert_output_contains("does not have the reference's digest");
}

#[test]
fn a_directory_is_trusted_only_in_an_unbroken_chain_from_a_pin() {
    let (workdir, first) = (
        Workdir::new(),
        build_first_epoch(ISSUER).sign(&derive_keys(20)).unwrap(),
    );
    workdir.write_file("first", json!(first)).write_file(
        "receipt",
        json!(build_payload(&first).sign(&derive_keys(10)).unwrap()),
    );
    let run = |args: &str| workdir.run(&format!("verify receipt --third-party {args}"));
    run("--pin first")
        .assert_exit_status(0)
        .assert_output_contains("basis: pinned");
    workdir
        .run("verify receipt --pin first")
        .assert_exit_status(1)
        .assert_output_contains("DELIVERY_UNCONFIRMED");
    run("--directory first")
        .assert_exit_status(1)
        .assert_output_contains("neither pinned nor looked up");
    run(&format!("--pin first --at {}000", NOW - 301))
        .assert_exit_status(1)
        .assert_output_contains("in the future");
    workdir.write_file(
        "foreign",
        json!(
            build_first_epoch(ISSUER)
                .sign(&derive_keys(30))
                .unwrap()
                .governance_keys()
        ),
    );
    run("--directory first --pin foreign")
        .assert_exit_status(1)
        .assert_output_contains("not a pinned one");

    let retired = |not_after| {
        sign_next_epoch(&first, |epoch| {
            (epoch.keys[0].status, epoch.keys[0].not_after) = (KeyStatus::Retired, Some(not_after))
        })
    };
    workdir.write_file("later", json!(retired(NOW)));
    run("--pin first --directory later").assert_exit_status(0);
    let fork = Epoch {
        published_at: 0,
        ..build_first_epoch(ISSUER)
    }
    .sign(&derive_keys(20))
    .unwrap();
    for (later, cause) in [
        (retired(NOW - 1), "was not valid"),
        (
            sign_next_epoch(&first, |epoch| drop(epoch.keys.pop())),
            "drops, changes or revives",
        ),
        (
            sign_next_epoch(&first, |epoch| epoch.published_at = NOW - 301),
            "not in force",
        ),
        (
            sign_next_epoch(&retired(NOW), |_| {}),
            "epoch 2 of the key directory is missing",
        ),
        (sign_next_epoch(&fork, |_| {}), "`prevRoot` differs"),
        (fork, "two versions of epoch 1"),
    ] {
        workdir.write_file("later", json!(later));
        run("--pin first --directory later")
            .assert_exit_status(1)
            .assert_output_contains(cause);
    }

    let notarized = Payload {
        resource_url: "https://other.example/".into(),
        ..build_payload(&first)
    };
    workdir.write_file("receipt", json!(notarized.sign(&derive_keys(10)).unwrap()));
    run("--pin first")
        .assert_exit_status(1)
        .assert_output_contains("not the resource's origin");
    run(&format!("--pin first --issuer {ISSUER}")).assert_exit_status(0);
    assert!(build_payload(&first).sign(&derive_keys(10)[..1]).is_err());
}

#[test]
fn both_receipts_of_one_response_are_one_payment() {
    let (workdir, first) = (
        Workdir::new(),
        build_first_epoch(ISSUER).sign(&derive_keys(20)).unwrap(),
    );
    let settle = build_settle_response(json!({
        "delivery-receipt": {"info": {"receipt": build_payload(&first).sign(&derive_keys(10)).unwrap()}},
        "offer-receipt": {"info": {"receipt": build_x402_receipt(URL).sign(&SellerKey::Eip712(derive_test_wallet(2))).unwrap()}},
    }));
    let logs =
        [0, 1].map(|position| build_settlement_logs(1, position, (PAYER, payee_address(), 1000)));
    workdir
        .write_file("first", json!(first))
        .write_file("200", &settle)
        .write_file("402", build_402_json(URL))
        .write_file("logs", json!(logs));
    let args = "200 --pin first --terms 402";
    workdir
        .run(&format!("count {args}"))
        .assert_exit_status(0)
        .assert_output_contains("0 proven, 1 possible");
    workdir
        .run(&format!("count {args} --settlements logs"))
        .assert_exit_status(0)
        .assert_output_contains("1 proven, 1 possible");
    let report = workdir.verify(&format!("{args} --settlements logs --third-party"), 0);
    assert_eq!(report["linkedTo"]["nonce"], json!(derive_test_nonce(1, 1)));
}
