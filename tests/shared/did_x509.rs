//! The test vectors of the did:x509 specification.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cedulon_core::format::{AnyKey, CertificateError, DidX509};
use serde_json::Value;

use crate::support::{read_json, shared_path};

fn read_vectors() -> Vec<Value> {
    let path = shared_path("vectors/public/did-x509/test-vectors.json");
    serde_json::from_value(read_json(&path)).unwrap()
}

fn decode_chain(vector: &Value) -> Vec<Vec<u8>> {
    let certificates = vector["input"]["chain"].as_array().unwrap();
    let decode = |text: &Value| URL_SAFE_NO_PAD.decode(text.as_str().unwrap()).unwrap();
    certificates.iter().map(decode).collect()
}

fn resolve_did(vector: &Value, chain: &[Vec<u8>]) -> Result<AnyKey, CertificateError> {
    let certificates: Vec<_> = chain.iter().map(Vec::as_slice).collect();
    DidX509::resolve(vector["input"]["did"].as_str().unwrap(), &certificates)
}

#[test]
fn every_did_x509_vector_gets_its_expected_result() {
    let vectors = read_vectors();
    assert_eq!(vectors.len(), 227);
    let mut mismatches = Vec::new();
    for vector in &vectors {
        let result = resolve_did(vector, &decode_chain(vector));
        let expected_key = &vector["output"]["document"]["verificationMethod"][0]["publicKeyJwk"];
        let expected_type = expected_key["crv"]
            .as_str()
            .or(expected_key["kty"].as_str());
        if result.as_ref().ok().map(AnyKey::type_name) != expected_type {
            mismatches.push(format!("{}: {result:?}", vector["id"]));
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn a_certificate_with_critical_policies_is_rejected_if_any_byte_changes() {
    let vectors = read_vectors();
    let id = "critical-certificate-policies-extension-is-accepted";
    let vector = vectors.iter().find(|vector| vector["id"] == id).unwrap();
    let chain = decode_chain(vector);
    for index in 0..chain[0].len() {
        let mut changed = chain.clone();
        changed[0][index] ^= 0xff;
        assert!(resolve_did(vector, &changed).is_err(), "byte {index}");
    }
}
