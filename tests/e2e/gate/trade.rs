//! `sign`, `bundle` and `disclose`.

use std::{fs, path::Path};

use cedulon_core::format::{Hash, Signer};
use serde_json::json;

use super::commands::run_command_line;
use crate::support::{
    derive_test_key,
    gate::{ServedGate, edit_file, export_and_audit, init_gate},
    read_json,
    witness::Witness,
};

const PINNED_KEY_FLAGS: &str = "--issuer-key gate-data/issuer.pub --manifest-key shop.pub";

/// Starts a gate, and writes `manifest.json` for the file `promised` and the `receipt.json` of its
/// payment.
fn buy_with_manifest(dir: &Path) -> ServedGate {
    fs::write(dir.join("shop.key"), derive_test_key(2).to_pem()).unwrap();
    fs::write(
        dir.join("shop.pub"),
        derive_test_key(2).public_key().to_pem(),
    )
    .unwrap();
    fs::write(dir.join("promised"), "the report").unwrap();
    fs::write(dir.join("received"), "a blank page").unwrap();
    init_gate(
        dir,
        &[],
        &[(
            "publishers = []",
            &format!("publishers = ['{}']", derive_test_key(2).public_key()),
        )],
    );
    let gate = ServedGate::start(dir);
    let terms = "sign manifest --description report --amount 250 --currency USD --deliverable promised --key shop.key";
    let mandate = Hash::of(b"mandate");
    run_command_line(
        dir,
        &format!("{terms} --expires 2020-01-01 --out manifest.json"),
    )
    .assert_exit_status(2)
    .assert_output_contains("has passed");
    run_command_line(
        dir,
        &format!("{terms} --expires 2999-01-01 --ap2-mandate-hash {mandate} --out manifest.json"),
    )
    .assert_exit_status(0);
    run_command_line(
        dir,
        &format!("{terms} --expires 2998-01-01 --out other-manifest.json"),
    )
    .assert_exit_status(0);
    run_command_line(dir, "gate spend 250 USD example-shop --idempotency-key a --manifest manifest.json --out receipt.json").assert_exit_status(0);
    gate
}

#[test]
fn a_manifest_binds_every_term() {
    let dir = tempfile::tempdir().unwrap();
    buy_with_manifest(dir.path());
    let expected = json!({
        "description": "report", "amount": "250", "currency": "USD", "cancelCondition": "none",
        "acceptanceCriteriaHash": Hash::of(b"the report"), "expiresAtMs": 32_472_144_000_000u64,
        "ap2MandateHash": Hash::of(b"mandate"),
    });
    assert_eq!(
        read_json(&dir.path().join("manifest.json"))["body"],
        expected
    );
}

#[test]
fn each_export_contains_its_manifests_once_even_if_their_publisher_was_removed() {
    let temp_dir = tempfile::tempdir().unwrap();
    let dir = temp_dir.path();
    let gate = buy_with_manifest(dir);
    let first_end = run_command_line(dir, "gate close --json")
        .assert_exit_status(0)
        .parse_json()["claims"]["endMs"]
        .to_string();
    run_command_line(
        dir,
        "gate spend 250 USD example-shop --idempotency-key b --manifest manifest.json",
    )
    .assert_exit_status(0);
    assert_eq!(gate.close_and_audit()["counts"]["manifests"], 1);
    gate.service.stop();
    edit_file(
        &dir.join("gate-data/policy.toml"),
        &[("publishers = [", "publishers = [] #")],
    );
    let later = export_and_audit(dir, &["--from", &first_end, "--format", "json"]);
    assert_eq!(
        json!([later["counts"]["receipts"], later["counts"]["manifests"]]),
        json!([1, 1])
    );
}

#[test]
fn a_bundle_reports_a_delivery_mismatch_without_adjudicating() {
    let temp_dir = tempfile::tempdir().unwrap();
    let dir = temp_dir.path();
    let _gate = buy_with_manifest(dir);
    let make_bundle = |flags: &str| {
        run_command_line(
            dir,
            &format!("bundle make --receipt receipt.json {PINNED_KEY_FLAGS} {flags}"),
        )
    };
    let check_bundle =
        |file: &str| run_command_line(dir, &format!("bundle check {file} {PINNED_KEY_FLAGS}"));
    make_bundle("--manifest other-manifest.json --delivery received --out no.json")
        .assert_exit_status(1)
        .assert_output_contains("does not name this manifest");
    make_bundle("--manifest manifest.json --delivery promised --out fine.json")
        .assert_exit_status(0)
        .assert_output_contains("delivery matches");
    make_bundle("--manifest manifest.json --delivery received --out dispute.json")
        .assert_exit_status(0);
    let check_output = check_bundle("dispute.json --delivery received")
        .assert_exit_status(0)
        .assert_output_contains("DOES NOT MATCH")
        .assert_output_contains("only the word")
        .stdout;
    let all_text = check_output
        + &fs::read_to_string(dir.join("dispute.json")).unwrap()
        + &run_command_line(dir, "bundle --help").stdout;
    run_command_line(dir, "inspect dispute.json")
        .assert_exit_status(0)
        .assert_output_contains("Dispute Evidence Bundle");
    assert!(!all_text.contains("award") && !all_text.contains("escrow"));
    check_bundle("dispute.json --delivery promised").assert_exit_status(1);
    for pins in [
        PINNED_KEY_FLAGS.replace("shop.pub", "gate-data/rail.pub"),
        PINNED_KEY_FLAGS.replace("issuer.pub", "rail.pub"),
    ] {
        run_command_line(dir, &format!("bundle check dispute.json {pins}"))
            .assert_exit_status(1)
            .assert_output_contains("fails under the pinned key");
    }
    edit_file(
        &dir.join("fine.json"),
        &[(
            "\"matchesAcceptance\": true",
            "\"matchesAcceptance\": false",
        )],
    );
    check_bundle("fine.json")
        .assert_exit_status(1)
        .assert_output_contains("contradicts");

    let countersign = "sign countersignature receipt.json --delivery received --key shop.key --out counter.cbor --issuer-key";
    run_command_line(dir, &format!("{countersign} shop.pub"))
        .assert_exit_status(1)
        .assert_output_contains("not the issuer's");
    run_command_line(dir, &format!("{countersign} gate-data/issuer.pub")).assert_exit_status(0);
    make_bundle("--manifest manifest.json --delivery promised --countersignature counter.cbor --out no.json").assert_exit_status(1).assert_output_contains("another delivery");
    make_bundle("--manifest manifest.json --delivery received --countersignature counter.cbor --out signed.json").assert_exit_status(0);
    assert_eq!(
        check_bundle("signed.json --json")
            .assert_exit_status(0)
            .parse_json()["deliverySigned"],
        true
    );
    check_bundle("signed.json --payee-key gate-data/rail.pub")
        .assert_exit_status(1)
        .assert_output_contains("countersignature");
    assert!(!dir.join("no.json").exists());

    run_command_line(
        dir,
        "gate spend 1 USD example-shop --idempotency-key b --out second.json",
    )
    .assert_exit_status(0);
    run_command_line(
        dir,
        &format!("{countersign} gate-data/issuer.pub")
            .replace("receipt.json", "second.json")
            .replace("counter.cbor", "second.cbor"),
    )
    .assert_exit_status(0);
    make_bundle(
        "--manifest manifest.json --delivery received --countersignature second.cbor --out no.json",
    )
    .assert_exit_status(1)
    .assert_output_contains("another receipt");
}

#[test]
fn an_opening_verifiably_reveals_exactly_one_field() {
    let temp_dir = tempfile::tempdir().unwrap();
    let dir = temp_dir.path();
    let (_gate, witness) = (buy_with_manifest(dir), Witness::start(dir, &[]));
    let anchor = format!(
        "anchor receipt.json --commit --json --key gate-data/issuer.key --witness {}",
        witness.url
    );
    let hash = run_command_line(dir, &anchor)
        .assert_exit_status(0)
        .parse_json()["anchored"][0]["subject"]
        .as_str()
        .unwrap()
        .to_owned();
    let public =
        String::from_utf8_lossy(&fs::read(dir.join(format!("{hash}.scitt"))).unwrap()).into_owned();
    assert!(!public.contains("example-shop") && !public.contains("agent"));

    run_command_line(
        dir,
        &format!("disclose open {hash}.salts.json --field amount --out opening.json"),
    )
    .assert_exit_status(0);
    let opening = read_json(&dir.join("opening.json"));
    assert!(
        opening["openings"].as_array().unwrap().len() == 1
            && !opening.to_string().contains("example-shop")
    );
    let check = |issuer: &str| {
        run_command_line(
            dir,
            &format!(
                "disclose check opening.json --anchor {hash}.scitt --witness-key {} --issuer-key {issuer}",
                witness.key
            ),
        )
    };
    check("gate-data/issuer.pub")
        .assert_exit_status(0)
        .assert_output_contains("2.50 USD");
    check("shop.pub").assert_exit_status(1);
    edit_file(&dir.join("opening.json"), &[("\"250\"", "\"25\"")]);
    check("gate-data/issuer.pub")
        .assert_exit_status(1)
        .assert_output_contains("does not commit to this amount");
}
