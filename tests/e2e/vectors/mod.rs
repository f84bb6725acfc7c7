//! Generates the files in `vectors/`, and checks our verifier against each expected verdict.

mod anchors;
mod commitments;
mod envelopes;
mod forks;
mod histories;
mod key_events;
mod log;
mod policies;
mod receipt_proofs;
mod receipts;
mod statements;
mod verdict;

use std::fs;

use serde_json::{Value, json};

use crate::support::{read_json, repository_path};

type CaseBuilder = fn() -> Vec<Case>;

const FILES: [(&str, CaseBuilder); 13] = [
    ("anchors", anchors::build_anchor_cases),
    ("hash-envelopes", envelopes::build_hash_envelope_cases),
    ("key-events", key_events::build_key_event_cases),
    ("commitments", commitments::build_commitment_cases),
    ("policies", policies::build_policy_cases),
    ("admission", policies::build_admission_cases),
    ("forks", forks::build_fork_cases),
    ("evidence", forks::build_evidence_cases),
    (
        "inclusion-receipts",
        receipts::build_inclusion_receipt_cases,
    ),
    (
        "consistency-receipts",
        receipts::build_consistency_receipt_cases,
    ),
    (
        "transparent-statements",
        receipts::build_transparent_statement_cases,
    ),
    ("receipt-proofs", receipt_proofs::build_receipt_proof_cases),
    ("histories", histories::build_history_cases),
];

const ISSUER: u8 = 1;
const OTHER: u8 = 2;
const WITNESS: u8 = 9;
const ORIGIN: &str = "witness.example";

struct Case {
    name: String,
    input: Value,
    /// The expected result, or a fragment of our verifier's error message that identifies the
    /// cause.
    verdict: Result<Value, &'static str>,
}

fn build_valid_case(name: impl Into<String>, input: Value, result: Value) -> Case {
    Case {
        name: name.into(),
        input,
        verdict: Ok(result),
    }
}

fn build_invalid_case(name: impl Into<String>, input: Value, cause: &'static str) -> Case {
    Case {
        name: name.into(),
        input,
        verdict: Err(cause),
    }
}

fn encode_hex(bytes: impl AsRef<[u8]>) -> String {
    const_hex::encode(bytes)
}

/// Returns the COSE `message` with one bit of its signature flipped.
fn corrupt_signature(message: &[u8]) -> Vec<u8> {
    let mut bytes = message.to_vec();
    bytes[message.len() - 20] ^= 1;
    bytes
}

fn render_vector_file(cases: Vec<Case>) -> String {
    let cases = cases.into_iter().map(
        |Case {
             name,
             input,
             verdict,
         }| match verdict {
            Ok(result) => {
                json!({"description": name, "input": input, "valid": true, "result": result})
            }
            Err(cause) => {
                json!({"description": name, "input": input, "valid": false, "refusal": cause})
            }
        },
    );
    let mut file = json!({"version": 1, "cases": Vec::from_iter(cases)});
    file.sort_all_objects();
    format!("{file:#}\n")
}

#[test]
fn the_vector_files_match_this_implementation() {
    let mut mismatches = Vec::new();
    for (name, cases) in FILES {
        let (path, text) = (
            repository_path(&format!("vectors/{name}.json")),
            render_vector_file(cases()),
        );
        if std::env::var_os("WITNESS_WRITE_VECTORS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        let stored = read_json(&path);
        assert!(
            format!("{stored:#}\n") == text,
            "{name}.json is out of date; vectors/README.md has the command"
        );
        let cases = stored["cases"].as_array().unwrap();
        assert!(
            [true, false]
                .iter()
                .all(|valid| cases.iter().any(|case| case["valid"] == *valid))
        );
        for case in cases {
            match verdict::evaluate_case(name, &case["input"]).map_err(|error| error.to_string()) {
                Ok(result) if case["valid"] == true && result == case["result"] => {}
                Err(error)
                    if case["refusal"]
                        .as_str()
                        .is_some_and(|cause| error.contains(cause)) => {}
                verdict => mismatches.push(format!("{name}: {}: {verdict:?}", case["description"])),
            }
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    let files = fs::read_dir(repository_path("vectors"))
        .unwrap()
        .map(|file| file.unwrap().path());
    assert_eq!(
        files
            .filter(|path| path
                .extension()
                .is_some_and(|extension| extension == "json"))
            .count(),
        FILES.len()
    );
}
