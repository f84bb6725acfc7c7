use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_x402::delivery::{DeliveryKey, DeliveryReceipt, StreamDigest};
use serde_json::{Value, json};

use super::{expect_array, expect_str, format_settlements_argument, load_vectors};
use crate::support::x402::{Workdir, format_saved_response};

const LEVELS: [&str; 5] = [
    "integrity",
    "authentic",
    "trusted",
    "settlement",
    "delivery",
];

/// Saves the 402, and the response with `info` in its header or with a stream as its body.
fn save_exchange(workdir: &Workdir, file: &Value, url: &Value, info: Value, content: &Value) {
    let mut settle = file["settle"].clone();
    let response = match content["eventStream"].as_str() {
        Some(stream) => format_saved_response(&settle, "text/event-stream", stream),
        None => {
            settle["extensions"] = json!({"delivery-receipt": {"info": info}});
            format_saved_response(&settle, "application/json", expect_str(&content["body"]))
        }
    };
    let terms = json!({"resource": {"url": url}, "accepts": [file["requirements"]]});
    workdir.write_file("402", terms).write_file("200", response);
}

#[test]
fn each_case_first_fails_at_its_level_on_both_paths() {
    let (workdir, file) = (Workdir::new(), load_vectors("x402/drafts/delivery-receipt"));
    workdir.write_file("pin", &file["pinnedGovernanceKeys"]);
    for (name, directory) in file["directories"].as_object().unwrap() {
        workdir.write_file(name, directory);
    }
    for case in expect_array(&file["cases"]) {
        save_exchange(
            &workdir,
            &file,
            &file["resourceUrl"],
            json!({"receipt": case["receipt"]}),
            case,
        );
        let directories = expect_array(&case["directories"])
            .iter()
            .map(|name| format!("--directory {} ", expect_str(name)));
        let arguments = format!(
            "200 --terms 402 --pin pin --at {}000 {}",
            file["now"],
            directories.collect::<String>()
        );
        for (path, flag) in [
            ("session", "--session"),
            ("archival", ""),
            ("archival", &format_settlements_argument("sdk-2.29.0")),
        ] {
            let expected = &case["firstFailure"][path];
            let report =
                workdir.verify(&format!("{arguments} {flag}"), (!expected.is_null()).into());
            let failed = LEVELS
                .iter()
                .find(|level| report["checks"][level]["outcome"] == "failed");
            assert_eq!(
                json!(failed),
                *expected,
                "{} on {path}: {report:#}",
                case["name"]
            );
        }
    }
}

#[test]
fn published_receipts_pass_in_every_transport() {
    let (workdir, file) = (Workdir::new(), load_vectors("public/x402/delivery-receipt"));
    let receipt = DeliveryReceipt::from_json(&file["receipt"]).unwrap();
    assert_eq!(
        json!(receipt.reference("/x402/receipts")),
        file["reference"]
    );
    assert_eq!(
        const_hex::encode(receipt.payload().signing_input()),
        file["messageHex"]
    );
    workdir.write_file("pin", &file["directory"]).write_file(
        "document",
        String::from_utf8(receipt.to_document()).unwrap(),
    );

    let url = |vector: &Value| vector["receipt"]["payload"]["resourceUrl"].clone();
    for (info, content) in [
        (json!({"receipt": file["receipt"]}), &file),
        (file["reference"].clone(), &file),
        (Value::Null, &file["stream"]),
    ] {
        save_exchange(&workdir, &file, &url(content), info, content);
        for path in ["", "--session"] {
            let arguments = format!(
                "200 --terms 402 --pin pin --document document --at {}000 {path}",
                file["now"]
            );
            let report = workdir.verify(&arguments, 0);
            assert!(
                LEVELS
                    .iter()
                    .all(|level| report["checks"][level]["outcome"] == "passed")
            );
        }
    }
}

#[test]
fn published_signatures_verify_under_keys_derived_from_their_seeds() {
    let file = load_vectors("public/x402/delivery-receipt");
    let message = const_hex::decode(expect_str(&file["messageHex"])).unwrap();
    for signature_vector in expect_array(&file["singleSignatures"]) {
        let seed = const_hex::decode_to_array(expect_str(&signature_vector["seed"])).unwrap();
        let key = DeliveryKey::from_seed(
            serde_json::from_value(signature_vector["alg"].clone()).unwrap(),
            &seed,
        )
        .unwrap();
        assert_eq!(
            STANDARD.encode(key.public_key()),
            signature_vector["publicKey"]
        );
        assert_eq!(key.kid(), signature_vector["kid"]);
        let signature = STANDARD
            .decode(expect_str(&signature_vector["signature"]))
            .unwrap();
        assert!(
            key.algorithm()
                .verifies(&key.public_key(), &message, &signature)
        );
        assert!(
            !key.algorithm()
                .verifies(&key.public_key(), &message[1..], &signature)
        );
    }
}

#[test]
fn stream_digest_matches_each_published_step() {
    let file = load_vectors("public/x402/delivery-receipt");
    let mut stream = StreamDigest::default();
    for (frame, step) in expect_array(&file["stream"]["frames"])
        .iter()
        .zip(&expect_array(&file["stream"]["steps"])[1..])
    {
        stream.add(expect_str(frame));
        assert_eq!(json!(stream.content())["digest"], *step);
    }
}
