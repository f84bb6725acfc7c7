//! Validates real traffic against the OpenAPI document and the CDDL, and checks that every
//! documented operation is exercised.

use std::{collections::BTreeSet, fs};

use cedulon_core::{
    format::{Hash, Signer, cbor},
    scitt::{Commitments, ReceiptAnchor, Statement, wire},
    tlog::{KeyRole, NoteKey, SignedHead},
};
use serde_json::{Value, json};

use crate::support::{
    derive_test_key, read_json, repository_path,
    witness::{BufferedResponse, Witness, sign_anchor_chain, sign_test_envelope},
};

struct ContractChecker {
    witness: Witness,
    openapi: Value,
    cddl: String,
    covered_operations: BTreeSet<(String, String)>,
}

impl ContractChecker {
    fn validate_cddl(&self, rule: &str, mut sequence: &[u8]) -> Result<(), String> {
        while !sequence.is_empty() {
            let item = sequence
                .split_off(..cbor::item_len(sequence).unwrap())
                .unwrap();
            let untagged = item.strip_prefix(&[0xd2]).unwrap_or(item);
            cddl_cat::validate_cbor_bytes(rule, &self.cddl, untagged)
                .map_err(|error| format!("{rule}: {error}"))?;
        }
        Ok(())
    }

    /// Sends a request, and asserts that the response matches what the path `template` documents
    /// for `status`.
    #[track_caller]
    fn check_request(
        &mut self,
        template: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
        status: u16,
    ) -> BufferedResponse {
        let method = if body.is_empty() { "get" } else { "post" };
        let response = self
            .witness
            .request(&method.to_uppercase(), path, headers, body);
        assert_eq!(response.status(), status, "{path}");
        self.covered_operations
            .insert((template.into(), method.into()));
        let documented = &self.openapi["paths"][template][method]["responses"][status.to_string()];
        if status == 204 {
            assert!(documented.is_object() && response.body().is_empty());
            return response;
        }
        let media_type = response.headers()["content-type"]
            .to_str()
            .unwrap()
            .split(';')
            .next()
            .unwrap();
        let content = &documented["content"][media_type];
        assert!(
            content.is_object(),
            "{path}: {status} {media_type} is not documented"
        );
        for (name, _) in documented["headers"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, header)| header["required"] == true)
        {
            assert!(response.headers().contains_key(name), "{path}: no {name}");
        }
        if let Some(rule) = content["x-cddl"].as_str() {
            self.validate_cddl(rule, response.body()).unwrap();
        }
        if let Some(schema) = content.get("schema") {
            let schema = json!({"allOf": [schema], "components": self.openapi["components"]});
            jsonschema::validate(&schema, &serde_json::from_slice(response.body()).unwrap())
                .unwrap();
        }
        response
    }

    #[track_caller]
    fn get(&mut self, template: &str, path: &str, status: u16) -> BufferedResponse {
        self.check_request(
            template,
            path,
            &[("accept", "application/json")],
            b"",
            status,
        );
        self.check_request(template, path, &[], b"", status)
    }

    #[track_caller]
    fn post(&mut self, statement: &[u8], status: u16) -> BufferedResponse {
        self.check_request(
            "/entries",
            "/entries",
            &[
                ("content-type", wire::COSE),
                ("accept", "application/problem+json"),
            ],
            statement,
            status,
        );
        self.check_request(
            "/entries",
            "/entries",
            &[("content-type", wire::COSE)],
            statement,
            status,
        )
    }
}

#[test]
fn traffic_matches_the_openapi_document_and_the_cddl() {
    let dir = tempfile::tempdir().unwrap();
    let (issuer, rate_limited_key) = (derive_test_key(1), derive_test_key(2));
    fs::write(
        dir.path().join("policy.toml"),
        format!("[enrolled.\"{}\"]\nrate = 1", rate_limited_key.public_key()),
    )
    .unwrap();
    let other_log = NoteKey::new(
        "other.example",
        KeyRole::Log,
        derive_test_key(3).public_key(),
    );
    fs::write(
        dir.path().join("logs"),
        format!("log {other_log}\nquorum none"),
    )
    .unwrap();
    let mut api = ContractChecker {
        witness: Witness::start(
            dir.path(),
            &["--policy", "policy.toml", "--cosign-logs", "logs"],
        ),
        openapi: read_json(&repository_path("api/openapi.json")),
        cddl: fs::read_to_string(repository_path("api/witness.cddl")).unwrap(),
        covered_operations: BTreeSet::new(),
    };

    let full_anchor = ReceiptAnchor {
        policy_hash: Some("aa".into()),
        manifest_hash: Some(None),
        timestamp_ms: Some(1),
        commitments: Commitments {
            payer: Some(Hash::default()),
            payee: Some(Hash::default()),
            amount: Some(Hash::default()),
        },
        amount_digits: Some(3),
        hash: Hash::default(),
    };
    let statements = [
        sign_anchor_chain(&issuer, 1, &[1, 2]),
        vec![
            full_anchor.sign(&issuer).unwrap(),
            sign_test_envelope(&issuer, 0),
            Statement::sign_succession(&derive_test_key(5), &issuer).unwrap(),
            Statement::sign_revocation(&derive_test_key(5)).unwrap(),
        ],
    ]
    .concat();
    let mut locations: Vec<_> = statements
        .iter()
        .map(|statement| api.post(statement.bytes(), 201).headers()["location"].clone())
        .collect();
    let fork = sign_anchor_chain(&issuer, 1, &[9]).remove(0);
    locations.push(api.post(fork.bytes(), 409).headers()["location"].clone());
    for location in locations.iter().map(|location| location.to_str().unwrap()) {
        let receipt = api.get("/entries/{id}", location, 200);
        assert!(
            api.validate_cddl("consistency-receipt", receipt.body())
                .is_err(),
            "an inclusion receipt must not match the consistency-receipt rule"
        );
        api.get(
            "/entries/{id}/statement",
            &format!("{location}/statement"),
            200,
        );
    }
    assert!(api.validate_cddl("receipt-anchor", fork.bytes()).is_err());
    api.post(b"junk", 400);
    api.post(&vec![0; 65_537], 413);
    api.check_request(
        "/entries",
        "/entries",
        &[("content-type", "text/plain")],
        b"junk",
        415,
    );

    let batch = [
        &statements[0],
        &fork,
        &sign_test_envelope(&rate_limited_key, 1),
        &sign_test_envelope(&rate_limited_key, 2),
    ]
    .map(Statement::bytes)
    .concat();
    let sequence = [("content-type", wire::CBOR_SEQUENCE)];
    let results = api.check_request(
        "/entries/batch",
        "/entries/batch",
        &sequence,
        &[&batch[..], &[0]].concat(),
        200,
    );
    let statuses: Vec<_> = wire::decode_results(results.body())
        .unwrap()
        .iter()
        .map(|result| {
            result
                .as_ref()
                .map_or_else(|problem| problem.status, |_| 201)
        })
        .collect();
    assert_eq!(statuses, [201, 409, 201, 429, 400]);
    api.check_request(
        "/entries/batch",
        "/entries/batch",
        &sequence,
        &batch[..100],
        400,
    );
    api.check_request(
        "/entries/batch",
        "/entries/batch",
        &sequence,
        &[0; 1025],
        413,
    );

    for (old_size, origin, root, signer, status) in [
        (0, "other.example", b"a", 3, 200),
        (2, "other.example", b"a", 3, 400),
        (1, "other.example", b"a", 4, 403),
        (0, "third.example", b"a", 3, 404),
        (0, "other.example", b"a", 3, 409),
        (1, "other.example", b"b", 3, 422),
    ] {
        let head = SignedHead::sign(origin, 1, Hash::of(root), &derive_test_key(signer)).unwrap();
        let (path, body) = ("/add-checkpoint", format!("old {old_size}\n\n{head}"));
        api.check_request(path, path, &[], body.as_bytes(), status);
    }
    for (origin, status) in [("other.example", 200), ("third.example", 404)] {
        let path = format!("/{}/checkpoint", Hash::of(origin.as_bytes()));
        api.get("/{originHash}/checkpoint", &path, status);
    }

    let history = format!("/issuers/{}/history", issuer.public_key());
    let keys = api.get("/.well-known/scitt-keys", "/.well-known/scitt-keys", 200);
    assert_eq!(
        *keys.body(),
        cbor::Value::array([api.witness.key.to_cose_key()]).encode()
    );
    let kid = base64::Engine::encode(
        &base64::engine::general_purpose::URL_SAFE_NO_PAD,
        api.witness.key.thumbprint().0,
    );
    for (template, path, status) in [
        (
            "/entries",
            format!("/entries?subject=&issuer={}", issuer.public_key()),
            200,
        ),
        ("/entries", "/entries?issuer=bob".into(), 400),
        ("/entries", "/entries?from=-1".into(), 400),
        ("/entries/{id}", format!("/entries/{}", fork.id()), 404),
        (
            "/entries/{id}/statement",
            "/entries/x/statement".into(),
            404,
        ),
        (
            "/issuers/{did}/history",
            format!("{history}?nonce=00ff"),
            200,
        ),
        ("/issuers/{did}/history", history, 400),
        ("/consistency", "/consistency?from=2&to=5".into(), 200),
        ("/consistency", "/consistency?from=0&to=5".into(), 400),
        ("/consistency", "/consistency?from=2&to=500".into(), 400),
        ("/checkpoint", "/checkpoint".into(), 200),
        ("/tile/{path}", "/tile/0/000.p/5".into(), 200),
        ("/tile/{path}", "/tile/0/000".into(), 404),
        ("/policy", "/policy".into(), 200),
        (
            "/.well-known/scitt-keys/{kid}",
            format!("/.well-known/scitt-keys/{kid}"),
            200,
        ),
        (
            "/.well-known/scitt-keys/{kid}",
            "/.well-known/scitt-keys/AAAA".into(),
            404,
        ),
        ("/", "/".into(), 200),
        ("/view/search", "/view/search?q=1".into(), 303),
        ("/view/entries", "/view/entries?subject=x".into(), 200),
        ("/view/entries", "/view/entries?from=x".into(), 400),
        (
            "/view/entries/{id}",
            format!("/view/entries/{}", statements[0].id()),
            200,
        ),
        (
            "/view/entries/{id}",
            format!("/view/entries/{}", fork.id()),
            404,
        ),
        (
            "/view/issuers/{did}",
            format!("/view/issuers/{}", issuer.public_key()),
            200,
        ),
        ("/view/issuers/{did}", "/view/issuers/bob".into(), 400),
        ("/view/evidence", "/view/evidence".into(), 200),
        ("/healthz", "/healthz".into(), 200),
        ("/metrics", "/metrics".into(), 200),
    ] {
        api.get(template, &path, status);
    }
    assert_eq!(
        serde_json::from_slice::<Value>(api.get("/openapi.json", "/openapi.json", 200).body())
            .unwrap(),
        api.openapi
    );

    let page = api.witness.get(&format!(
        "/issuers/{}/history?nonce=00",
        rate_limited_key.public_key()
    ));
    for (body, status) in [(&page.body()[..], 204), (fork.bytes(), 400)] {
        api.check_request(
            "/tree-head",
            "/tree-head",
            &[("content-type", wire::COSE)],
            body,
            status,
        );
    }

    let paths = api.openapi["paths"].as_object().unwrap().iter();
    let documented = paths.flat_map(|(path, methods)| {
        methods
            .as_object()
            .unwrap()
            .keys()
            .map(|method| (path.clone(), method.clone()))
    });
    assert_eq!(api.covered_operations, documented.collect());
}
