//! The protocol's own conformance vectors, and its list of requirements.

use std::fs;

use cedulon_books::Extract;
use cedulon_core::{
    format::{Hash, Signer, json},
    objects::{Object, Signed, SpendReceipt},
};
use cedulon_verifier::audit::Report;
use serde_json::{Value, json};

use crate::support::{books::*, derive_test_key, read_json, repository_path, shared_path};

#[test]
fn the_conformance_table_names_every_requirement_of_the_specification() {
    let extract_ids = |text: String| -> std::collections::BTreeSet<_> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let is_id = |word: &&str| {
            let rest = word
                .strip_prefix("MUST-T")
                .or(word.strip_prefix("SHOULD-T"));
            rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        words.filter(is_id).map(String::from).collect()
    };
    let specified = extract_ids(fs::read_to_string(shared_path("spec/cedulon-01.txt")).unwrap());
    assert!(specified.len() > 60);
    assert_eq!(
        extract_ids(fs::read_to_string(repository_path("docs/conformance.md")).unwrap()),
        specified
    );
}

#[test]
fn the_conformance_vectors_pass() {
    let file = read_json(&shared_path(
        "vectors/public/cedulon/conformance-vectors.json",
    ));
    let vectors = file["vectors"].as_array().unwrap();
    assert_eq!(vectors.len(), 33);
    for vector in vectors {
        match vector["kind"].as_str().unwrap() {
            "sha256-of-hex" => assert_hash_covers_bytes(vector),
            "sign-refuse" => assert_signing_rejected(vector),
            "json-text-refuse" => assert!(json::parse(vector["text"].as_str().unwrap()).is_err()),
            // The policy decision point's vector. An audit never sees a request.
            "request-hash" => {}
            // An audit does not run without an issuer key.
            _ if vector["pinIssuer"] == false => {
                let mut case = build_case(vector);
                case.terms.issuer_keys.clear();
                assert!(
                    cedulon_verifier::audit::audit(
                        &case.terms,
                        [].into_iter(),
                        case.build_evidence()
                    )
                    .is_err()
                );
            }
            // Adjacent extracts count as one window, so the row matches the receipt in either
            // extract.
            "facing-band" if vector["rowTimestampMs"].is_u64() => {
                let expected_findings =
                    ["settlement-mismatch"].repeat(usize::from(vector["rowAmount"] != "1"));
                assert_findings(&build_case(vector).audit(), &expected_findings, &[]);
            }
            _ => assert_report_matches(vector, &build_case(vector).audit()),
        }
    }
}

fn assert_hash_covers_bytes(vector: &Value) {
    let bytes = const_hex::decode(vector["hex"].as_str().unwrap()).unwrap();
    let hash = match Object::decode(&bytes).unwrap() {
        Object::Receipt(signed) => signed.hash(),
        Object::Manifest(signed) => signed.hash(),
        other => panic!("{other:?}"),
    };
    assert_eq!(hash, Hash::of(&bytes));
}

fn assert_signing_rejected(vector: &Value) {
    let mut claims = json!(build_spend_receipt(0, START));
    claims
        .as_object_mut()
        .unwrap()
        .extend(vector["claims"].as_object().unwrap().clone());
    let claims: SpendReceipt = serde_json::from_value(claims).unwrap();
    // The specification's own receipt has the policy hash `aa`, so that value can be signed and
    // only causes an audit warning.
    let is_short_hash = claims.policy_hash == "aa";
    assert_eq!(
        Signed::sign(claims, &issuer_secret_key()).is_ok(),
        is_short_hash,
        "{vector}"
    );
}

fn assert_report_matches(vector: &Value, report: &Report) {
    let has_code = |list, code: &Value| {
        let id = vector["expectId"].as_str().unwrap_or_default();
        let name = format!("{} {id}", code.as_str().unwrap_or("nothing"));
        format_findings(list)
            .iter()
            .any(|finding| finding.starts_with(&name))
    };
    let context = format!("{}: {report:#?}", vector["id"]);
    for (member, list) in [
        ("expectFinding", &report.findings),
        ("expectWarning", &report.warnings),
    ] {
        assert_eq!(
            has_code(list, &vector[member]),
            vector[member].is_string(),
            "{context}"
        );
    }
    assert!(
        !has_code(&report.findings, &vector["expectNoFinding"]),
        "{context}"
    );
    let expects_no_finding = vector.get("expectFinding") == Some(&Value::Null);
    if expects_no_finding || vector["expectOk"] == true || vector["expectCarried"] == true {
        assert!(report.ok && report.warnings.is_empty(), "{context}");
    }
}

/// Builds the audit case for `vector`, whose window is the first hour.
fn build_case(vector: &Value) -> AuditCase {
    let time = |name: &str| vector[name].as_u64();
    let case_with_times = |times: &[Option<u64>]| {
        let spends = times.iter().flatten().map(|ms| SpendReceipt {
            amount: "1".into(),
            ..build_spend_receipt(0, *ms)
        });
        let mut case = AuditCase::from_spends(&issuer_secret_key(), spends.collect(), 1);
        case.terms.clock_skew_ms = time("clockSkewMs");
        case
    };
    let row = |ms| case_with_times(&[ms]).extracts.remove(0).settlements;
    let mut case = case_with_times(&[Some(START)]);
    match vector["kind"].as_str().unwrap() {
        "extract-scope" => *case.rows_mut() = row(time("timestampMs")),
        "boundary-deferred" if vector["side"] == "row" => {
            case = case_with_times(&[]);
            *case.rows_mut() = row(time("timestampMs"));
        }
        "boundary-deferred" => {
            case = case_with_times(&[time("timestampMs")]);
            case.rows_mut().clear();
        }
        "row-by-receipt" => {
            case = case_with_times(&[time("receiptTimestampMs")]);
            *case.rows_mut() = row(time("timestampMs"));
        }
        "facing-band" => {
            case = case_with_times(&[time("timestampMs")]);
            case.rows_mut().clear();
            let mut settlements = row(time("rowTimestampMs"));
            settlements
                .iter_mut()
                .for_each(|row| row.amount = vector["rowAmount"].as_str().unwrap().into());
            let start = if vector["adjacent"] == "next" {
                START + HOUR
            } else {
                START - HOUR
            };
            case.extracts.push(Extract {
                scope: build_extract_scope(start, start + HOUR),
                settlements,
            });
        }
        "scope-warning" => case.terms.account = None,
        "refused-extract" => case.terms.rail_key = Some(derive_test_key(9).public_key().into()),
        "terms-mismatch" | "cover-warning" => return build_manifest_case(vector),
        "anchor" => return build_anchor_case(vector["anchor"].as_str().unwrap()),
        other => panic!("unknown vector kind: {other}"),
    }
    case
}

fn build_manifest_case(vector: &Value) -> AuditCase {
    let amount = |name: &str| vector[name].as_str().unwrap_or("1").to_owned();
    let mut receipt = SpendReceipt {
        amount: amount("manifestAmount"),
        ..build_spend_receipt(0, START)
    };
    let manifest = Signed::sign(build_matching_manifest(&receipt), &derive_test_key(3)).unwrap();
    receipt.amount = amount("receiptAmount");
    if vector["bindReceipt"] != false {
        bind_manifest(&mut receipt, &manifest);
    }
    let signer = if vector["signWith"] == "attacker" {
        derive_test_key(9)
    } else {
        issuer_secret_key()
    };
    let mut case = AuditCase::from_spends(&signer, vec![receipt], 1);
    case.terms.issuer_keys = vec![issuer_secret_key().public_key().into()];
    case.extra_objects.push(manifest.bytes().to_vec());
    case
}

fn build_anchor_case(kind: &str) -> AuditCase {
    let mut case = AuditCase::honest();
    if kind == "epoch-off" {
        case.edit_checkpoint(1, |anchor| anchor.epoch -= 1);
    }
    let signer = if kind == "foreign-key" {
        derive_test_key(9)
    } else {
        issuer_secret_key()
    };
    let anchor = Signed::sign(case.checkpoints[1].claims().clone(), &signer).unwrap();
    case.later_checkpoints
        .extend((kind != "absent").then_some(anchor));
    case.retain_hours(2..3);
    case
}
