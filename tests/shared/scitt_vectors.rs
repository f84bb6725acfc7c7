use std::fs;

use cedulon_core::{
    format::{AnyKey, Hash, Signer},
    scitt::{
        LogReceipt, ProofError, ReceiptError, ReceiptVerifier, StatementError, TransparentStatement,
    },
};

use crate::support::{read_json, run_witness, shared_path, witness::Witness};

#[test]
fn scitt_cose_vectors_give_their_verdicts() {
    let dir = tempfile::tempdir().unwrap();
    let cases: Vec<_> = fs::read_dir(shared_path("vectors/public/scitt-cose/v1"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert_eq!(cases.len(), 6);
    for case in cases {
        let expected = read_json(&case.join("expected.json"));
        let [statement, receipt] =
            ["statement.cose", "receipt.cose"].map(|name| fs::read(case.join(name)).unwrap());
        let tree_type = &expected["protected_header"]["receipt"]["vds"];
        if tree_type != 1 && tree_type != 2 {
            assert!(
                matches!(
                    LogReceipt::parse(&receipt),
                    Err(ReceiptError::Unsupported(_))
                ),
                "{case:?}"
            );
            continue;
        }
        let key = fs::read_to_string(case.join("log-key.pub")).unwrap();
        let mut verifier = ReceiptVerifier::new(key.parse::<AnyKey>().unwrap());
        let entry = Hash::of(&statement);
        let result = match tree_type == 1 {
            true => (verifier.verify_inclusion(&receipt, &entry))
                .map(|inclusion| (inclusion.tree.root, Some(inclusion.index))),
            false => (verifier.verify_ccf_inclusion(&receipt, &entry))
                .map(|inclusion| (inclusion.root, None)),
        };
        assert_eq!(result.is_ok(), expected["receipt_valid"], "{case:?}");
        if let Ok((root, index)) = result {
            assert_eq!(root.to_string(), expected["reconstructed_root"]);
            assert_eq!(index, expected["leaf_index"].as_u64());
        }

        let proof = dir.path().join("proof.scitt");
        fs::write(
            &proof,
            TransparentStatement::parse(&statement)
                .unwrap()
                .with_receipt(&receipt),
        )
        .unwrap();
        let flags = [
            "--witness-key",
            "log-key.pub",
            "--issuer-key",
            "issuer-key.pub",
            "--object",
            "payload.bin",
        ];
        run_witness(
            &case,
            ["verify", proof.to_str().unwrap()].into_iter().chain(flags),
        )
        .assert_exit_status(i32::from(expected["result"] != "VALID"));
    }
}

#[test]
fn a_ccf_proof_verifies_under_its_did_x509() {
    let (dir, case) = (
        tempfile::tempdir().unwrap(),
        shared_path("vectors/public/scitt-cose/v1/valid-ccf-vds2"),
    );
    let [statement, receipt, key] = ["statement.cose", "receipt.cose", "log-key.pub"]
        .map(|name| fs::read(case.join(name)).unwrap());
    let transparent = TransparentStatement::parse(&statement).unwrap();
    fs::write(dir.path().join("proof"), transparent.with_receipt(&receipt)).unwrap();
    fs::write(dir.path().join("key"), &key).unwrap();
    let did = transparent.message().unwrap().issuer().unwrap().to_owned();
    let verify = |flags: &[&str]| {
        run_witness(
            dir.path(),
            [&["verify", "proof", "--witness-key", "key"], flags].concat(),
        )
    };
    verify(&[])
        .assert_exit_status(0)
        .assert_output_contains("in the CCF ledger 127.0.0.1:8000")
        .assert_output_contains(&did)
        .assert_output_contains("2.18");
    verify(&["--issuer-key", &did]).assert_exit_status(0);
    verify(&["--issuer-key", &format!("{did}0")]).assert_exit_status(1);
    verify(&["--object", "key"]).assert_exit_status(1);
}

#[test]
fn a_ccf_receipt_is_rejected_if_it_or_its_entry_changes() {
    let case = shared_path("vectors/public/scitt-cose/v1/valid-ccf-vds2");
    let [statement, receipt, key] = ["statement.cose", "receipt.cose", "log-key.pub"]
        .map(|name| fs::read(case.join(name)).unwrap());
    let transparent = TransparentStatement::parse(&statement).unwrap();
    let mut verifier =
        ReceiptVerifier::new(String::from_utf8(key).unwrap().parse::<AnyKey>().unwrap());
    assert!(
        verifier
            .verify_ccf_inclusion(&receipt, &Hash::of(b"another entry"))
            .is_err()
    );
    for offset in (0..receipt.len()).step_by(3) {
        let mut changed = receipt.clone();
        changed[offset] ^= 1;
        assert!(
            verifier
                .verify_ccf_inclusion(&changed, &transparent.id())
                .is_err(),
            "{offset}"
        );
    }
}

/// The ledgers' keys are not published, so only the statements' own signatures can be checked.
#[test]
fn microsofts_statements_verify_under_their_did_x509() {
    let other_service = crate::support::derive_test_key(1).public_key();
    for name in [
        "cosesign1tool-scitt-a3be7e5",
        "cts-hashv-cwtclaims-b64url",
        "manifest.spdx.json.sha384.digest",
        "uvm_0.2.10",
    ] {
        let mut bytes = fs::read(shared_path(&format!(
            "vectors/public/scitt-ccf-ledger/{name}.cose"
        )))
        .unwrap();
        let verify = |bytes: &[u8]| {
            TransparentStatement::parse(bytes)
                .unwrap()
                .verify(&other_service, None)
                .unwrap_err()
        };
        let error = verify(&bytes);
        assert!(
            matches!(error, ProofError::NoReceipt | ProofError::Receipt(_)),
            "{name}: {error}"
        );
        *bytes.last_mut().unwrap() ^= 1;
        assert!(matches!(
            verify(&bytes),
            ProofError::Statement(StatementError::InvalidSignature)
        ));
    }
}

#[test]
fn only_receipts_in_the_rfc_format_parse() {
    let parses = |path: &str| {
        LogReceipt::parse(&fs::read(shared_path("vectors/public").join(path)).unwrap())
            .map(|receipt| receipt.is_inclusion())
    };
    assert_eq!(
        parses("cose-receipts-draft/inclusion-receipt.cbor"),
        Ok(true)
    );
    assert_eq!(
        parses("cose-receipts-draft/consistency-receipt.cbor"),
        Ok(false)
    );
    assert!(parses("datatrails/scitt-receipt.cbor").is_err());
}

#[test]
fn inspect_shows_any_services_statements_and_receipts() {
    let dir = tempfile::tempdir().unwrap();
    let inspect = |path: &str| {
        let run = run_witness(
            dir.path(),
            ["inspect", shared_path(path).to_str().unwrap(), "--json"],
        );
        run.assert_exit_status(0).parse_json()["items"][0].take()
    };
    let item = inspect("field/inspect-foreign-statement/file.cose");
    assert_eq!(
        [
            &item["issuer"],
            &item["subject"],
            &item["claims"]["contentType"]
        ],
        ["https://bakery.example", "batch-41", "application/json"]
    );
    let item = inspect("field/inspect-foreign-receipt/file.cose");
    assert_eq!(
        (&item["kind"], &item["treeType"]),
        (&"inclusion receipt".into(), &2.into())
    );

    let item = inspect("vectors/public/scitt-ccf-ledger/uvm_0.2.10.cose");
    assert_eq!(item["receipts"]["1"]["entry"], item["id"]);
    assert_eq!(item["claims"]["algorithm"], "PS384");
    assert!(
        item["claims"]["certificates"]["1"]["subject"]
            .to_string()
            .contains("CN=ContainerPlat")
    );
    let item = inspect("vectors/public/scitt-ccf-ledger/css-attested-cosesign1-20260302.cose");
    assert_eq!(item["subject"], "my-subject");
    let item = inspect("vectors/public/scitt-cose/v1/fail-unsupported-vds/receipt.cose");
    assert!(item["unread"].to_string().contains("header 396"));
}

#[test]
fn each_kind_of_other_log_is_cosigned() {
    for case in [
        "log-list",
        "origin-not-key-name",
        "ecdsa-log",
        "sigsum-policy",
    ] {
        let (dir, case) = (
            tempfile::tempdir().unwrap(),
            shared_path(&format!("field/cosign-{case}")),
        );
        let cosigner = Witness::start(
            dir.path(),
            &["--cosign-logs", case.join("logs.txt").to_str().unwrap()],
        );
        let request = fs::read_to_string(case.join("request.txt")).unwrap();
        let post = |body: &str| {
            cosigner
                .request("POST", "/add-checkpoint", &[], body.as_bytes())
                .status()
        };
        let size = request.lines().nth(3).unwrap();
        assert_eq!(
            post(&request.replace(&format!("\n{size}\n"), "\n999\n")),
            403,
            "{case:?}"
        );
        assert_eq!(post(&request), 200, "{case:?}");
    }
}

#[test]
fn microsofts_statements_register_or_are_rejected_with_the_cause() {
    let dir = tempfile::tempdir().unwrap();
    let cases = [
        ("cts-hashv-cwtclaims-b64url", None),
        ("manifest.spdx.json.sha384.digest", None),
        (
            "cosesign1tool-scitt-a3be7e5",
            Some("CN=7931e33a-6d97-46e6-a796-ae51ab91f79f expired at 2025-12-01"),
        ),
        ("uvm_0.2.10", Some("C=US expired at 2026-05-15")),
        (
            "css-attested-cosesign1-20260302",
            Some("crit names a header"),
        ),
    ];
    let read = |name| {
        fs::read(shared_path(&format!(
            "vectors/public/scitt-ccf-ledger/{name}.cose"
        )))
        .unwrap()
    };
    let table = |(name, _): &(&'static str, _)| {
        let bytes = read(*name);
        let message = TransparentStatement::parse(&bytes)
            .unwrap()
            .message()
            .unwrap();
        format!("[enrolled.\"{}\"]\n", message.issuer().unwrap())
    };
    let policy: String = cases[1..4].iter().map(table).collect();
    fs::write(dir.path().join("policy"), policy).unwrap();
    let log = Witness::start(dir.path(), &["--policy", "policy"]);
    for (name, expected_error) in cases {
        let response = log.post(&read(name));
        let body = String::from_utf8_lossy(response.body());
        match expected_error {
            None => assert_eq!(response.status(), 201, "{name}: {body}"),
            Some(cause) => assert!(
                response.status() == 400 && body.contains(cause),
                "{name}: {body}"
            ),
        }
    }
    run_witness(
        dir.path(),
        ["monitor", &log.url, "--witness-key", &log.key.to_string()],
    )
    .assert_exit_status(0);
}
