use std::fs;

use cedulon_x402::{
    evm::Word,
    offer_receipt::{Commitment, Receipt, SellerKey},
};
use serde_json::json;

use crate::support::{self, ProcessOutput, witness::Witness, x402::*};

#[test]
fn an_artifact_is_anchored_only_by_its_canonical_digest() {
    let workdir = Workdir::new();
    let dir = workdir.0.path();
    let witness = Witness::start(dir, &[]);
    let run = |args: &[&str]| -> ProcessOutput {
        support::run_witness(dir, witness.append_witness_flags(args))
    };
    let anchor = |file| run(&["anchor", file, "--key", "key", "--out", "proofs", "--json"]);

    let salt = Word::new([0x5a; 32]);
    let commitment = Some(Commitment::eip3009(
        ASSET,
        PAYER,
        derive_test_nonce(1, 0),
        salt,
    ));
    let signed = Receipt {
        commitment,
        ..build_x402_receipt(URL)
    }
    .sign(&SellerKey::Eip712(derive_test_wallet(1)))
    .unwrap();
    let settle = build_settle_response(
        json!({"offer-receipt": {"info": {"receipt": signed, "authorizationSalt": salt}}}),
    );
    let mut reformatted = signed.clone();
    reformatted["payload"]["issuedAt"] = NOW.to_string().into();
    workdir
        .write_file("key", &*support::derive_test_key(1).to_pem())
        .write_file(
            "response",
            format_saved_response(&settle, "text/plain", "content"),
        )
        .write_file("json", format!("{reformatted:#}"))
        .write_file("wrapped", json!({"receipts": [signed]}));

    let digest = workdir.verify("json", 1)["digest"].clone();
    let first = anchor("response").assert_exit_status(0).parse_json()["anchored"][0].clone();
    assert_eq!(first["subject"], digest);
    let proof = first["file"].as_str().unwrap();
    let verify = |object| {
        support::run_witness(
            dir,
            [
                "verify",
                proof,
                "--witness-key",
                &witness.key.to_string(),
                "--object",
                object,
            ],
        )
    };
    for file in ["json", "wrapped"] {
        assert_eq!(
            anchor(file).assert_exit_status(0).parse_json()["anchored"][0]["index"],
            first["index"]
        );
        verify(file).assert_exit_status(0);
        run(&["fetch", file, "--out", "fetched"]).assert_exit_status(0);
    }
    workdir.write_file("changed", signed.to_string().replace("/report", "/other"));
    verify("changed").assert_exit_status(1);

    let logged = fs::read(dir.join(proof)).unwrap();
    for secret in [
        &salt.0[..],
        &PAYER[..],
        b"5a5a5a5a",
        b"aaaaaaaa",
        b"seller.example",
    ] {
        assert!(
            !logged
                .to_ascii_lowercase()
                .windows(secret.len())
                .any(|part| part == secret.to_ascii_lowercase())
        );
    }

    let (complete, header) = (signed.to_string(), encode_header_value(&settle));
    let renamed = complete.replace("\"payer\"", "\"buyer\"");
    for (corrupt, line) in [
        (format!("{complete}\n{renamed}"), 2),
        (format!("{complete}\n{}", &complete[..40]), 2),
        (format!("{{}}\n{complete}"), 1),
        (complete[..complete.len() - 9].into(), 1),
        (complete.replacen('{', "{\"format\":1,", 1), 1),
        (renamed, 1),
        (format!("PAYMENT-RESPONSE: {}", &header[..201]), 1),
        (
            format!("HTTP/2 200 \r\npayment-response: {}", &header[..200]),
            1,
        ),
    ] {
        workdir.write_file("corrupt", corrupt);
        anchor("corrupt")
            .assert_exit_status(2)
            .assert_output_contains(&format!("corrupt: line {line}"));
    }
    workdir.write_file("large", format!("{complete}\n"));
    let large = fs::File::options().write(true).open(dir.join("large"));
    large.unwrap().set_len(257 << 20).unwrap();
    anchor("large")
        .assert_exit_status(2)
        .assert_output_contains("larger than the limit");

    for other in [
        json!({"format": "pdf", "signature": "none"}).to_string(),
        json!({"extension": "offer-receipt"}).to_string(),
        "{\"cut\": ".into(),
        format!("Look at this header\npayment-response: {header}"),
    ] {
        workdir.write_file("other", &other);
        assert_eq!(
            anchor("other").assert_exit_status(0).parse_json()["anchored"][0]["subject"],
            json!(cedulon_core::format::Hash::of(other.as_bytes()))
        );
    }
}
