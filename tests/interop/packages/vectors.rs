//! `vectors/` and the audit cases, through each package.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{PACKAGES, file_argument, hex_argument};
use crate::support::{read_json, repository_path, run_witness, shared_path};

fn build_vector_call(name: &str, input: &Value) -> Value {
    let (bytes, witness) = (|name: &str| hex_argument(&input[name]), &input["witness"]);
    match name {
        "anchors" | "hash-envelopes" | "key-events" | "policies" | "evidence" => {
            json!(["verifyStatement", [bytes("statement")], {}])
        }
        "commitments" => {
            json!(["verifyStatement", [bytes("anchor")], {"opening": input["opening"]}])
        }
        "admission" => {
            json!(["verifyStatement", [bytes("statement")], {"admittedBy": bytes("policy")}])
        }
        "forks" => json!(["verify", [bytes("fork")], {}]),
        "transparent-statements" => {
            json!(["verify", [bytes("statement")], {"witnessKey": witness}])
        }
        "receipt-proofs" => {
            json!(["verifyReceiptProof", [bytes("proof")], {"witnessKey": witness, "issuerKey": input["issuer"]}])
        }
        "inclusion-receipts" => {
            json!(["verifyInclusion", [bytes("receipt")], {"entryId": input["entryId"], "witnessKey": witness}])
        }
        "consistency-receipts" => {
            json!(["verifyConsistency", [bytes("receipt")], {"oldSize": input["oldSize"], "oldRoot": input["oldRoot"], "witnessKey": witness}])
        }
        "histories" => {
            let pages = Vec::from_iter(input["pages"].as_array().unwrap().iter().map(hex_argument));
            json!(["verifyHistory", [pages], {"nonce": bytes("nonce"), "issuerKey": input["issuer"], "witnessKey": witness}])
        }
        _ => panic!("no call for {name}"),
    }
}

/// Converts a package's `result` to the format of the vectors in `name`. Returns `None` if the
/// result is of another kind.
fn to_vector_result(name: &str, result: &Value) -> Option<Value> {
    let collect_members = |list: &str, member: &str| {
        let items = result[list].as_array().unwrap().iter();
        Value::from_iter(items.map(|item| item.pointer(member).cloned()))
    };
    Some(match name {
        "anchors" | "hash-envelopes" | "key-events" => {
            json!({"entryId": result["id"], "iss": result["issuer"], "sub": result["subject"], "kind": result["kind"]})
        }
        "policies" => result.get("policy")?.clone(),
        "forks" | "evidence" => {
            let fork = result["fork"].as_object()?;
            json!({"accused": fork["accused"], "kind": fork["kind"]})
        }
        "commitments" => json!({"commitment": result["commitment"]}),
        "admission" => json!({}),
        "transparent-statements" => {
            json!({"entryId": result["id"], "index": result["inclusion"]["index"], "unique": result["unique"]})
        }
        "receipt-proofs" => {
            json!({"receiptHash": result["receipt"]["hash"], "epoch": result["claims"]["epoch"]})
        }
        "inclusion-receipts" => {
            json!({"index": result["index"], "treeSize": result["treeSize"], "root": result["root"]})
        }
        "consistency-receipts" => json!({"treeSize": result["treeSize"], "root": result["root"]}),
        "histories" => {
            json!({"epochs": collect_members("epochs", "/epoch"), "forks": collect_members("evidence", "/kind"), "successor": result["successor"]})
        }
        _ => panic!("no result for {name}"),
    })
}

#[test]
fn every_vector_produces_its_expected_result() {
    let (mut cases, mut calls) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(repository_path("vectors")).unwrap() {
        let path = entry.unwrap().path();
        if let Some(name) = path
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .strip_suffix(".json")
        {
            for case in read_json(&path)["cases"].as_array().unwrap() {
                calls.push(build_vector_call(name, &case["input"]));
                cases.push((name.to_owned(), case.clone()));
            }
        }
    }
    assert!(cases.len() > 100);
    let (dir, mut mismatches) = (tempfile::tempdir().unwrap(), Vec::new());
    for package in PACKAGES {
        for ((name, case), outcome) in cases.iter().zip(package.call_all(dir.path(), &calls)) {
            let result = outcome
                .get("result")
                .and_then(|result| to_vector_result(name, result));
            if result.as_ref() != case.get("result") || outcome["code"] == "internal" {
                mismatches.push(format!(
                    "{package:?}, {name}, {}: {outcome}",
                    case["description"]
                ));
            }
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

/// Builds the package call equivalent to the command-line `args`.
fn build_audit_call(args: &[String]) -> Value {
    let mut options = json!({"noWitness": true});
    for pair in args[1..].chunks(2) {
        let value = &pair[1];
        let (name, value) = match &*pair[0] {
            "--issuer-key" => ("issuerKeys", json!([value])),
            "--rail-key" => ("railKeys", json!([value])),
            "--extract" => ("extracts", json!([file_argument(value)])),
            "--settlements" => ("settlements", file_argument(value)),
            "--account" => ("account", json!(value)),
            "--rail" => ("rail", json!(value)),
            "--from" => ("fromMs", value.parse().unwrap()),
            "--to" => ("toMs", value.parse().unwrap()),
            "--payee-key" => ("payeeKeys", Value::from_iter(value.split_once('='))),
            flag => panic!("no option for {flag}"),
        };
        options[name] = value;
    }
    json!(["audit", [[file_argument(&args[0])]], options])
}

/// The command's verdicts on these cases are checked in `tests/shared`.
#[test]
fn every_audit_case_produces_the_same_report_as_the_command() {
    let cases: Vec<_> = fs::read_dir(shared_path("vectors/books"))
        .unwrap()
        .collect();
    assert_eq!(cases.len(), 28);
    for case in cases {
        let dir: &Path = &case.unwrap().path();
        let args = read_json(&dir.join("case.json"))["args"].take();
        let args: Vec<String> = serde_json::from_value(args).unwrap();
        let run = run_witness(
            dir,
            ["audit", "--json", "--no-witness"]
                .into_iter()
                .chain(args.iter().map(String::as_str)),
        );
        let (code, report) = match run.status {
            Some(0) => (Value::Null, "result"),
            Some(3) => ("audit-conditional".into(), "report"),
            _ => ("audit-failed".into(), "report"),
        };
        for package in PACKAGES {
            let outcome = package.call(dir, build_audit_call(&args));
            let context = format!("{package:?}, {}", dir.display());
            assert_eq!(outcome["code"], code, "{context}: {outcome}");
            assert_eq!(outcome[report], run.parse_json(), "{context}");
        }
    }
}
