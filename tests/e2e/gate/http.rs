//! The HTTP API of `witness gate serve`, for agents and adapters.

use std::{collections::BTreeSet, fs};

use cedulon_books::Reader;
use cedulon_core::format::{Hash, json::encode_canonical};
use cedulon_issuer::{ExportFormat, ExportPeriod, GateClient, Reason};
use serde_json::{Value, json};

use crate::support::{
    gate::{
        CALLER_COUNT, ServedGate, build_order_json, call_concurrently, edit_file, init_gate,
        wait_until,
    },
    read_json, repository_path,
    witness::Witness,
};

const GET: &Value = &Value::Null;

fn count_responses(responses: &[(u16, Value)], member: &str, value: &str) -> usize {
    responses
        .iter()
        .filter(|(_, body)| body[member] == value)
        .count()
}

#[test]
fn concurrent_callers_never_exceed_a_limit() {
    for (payments, allowed, code) in [
        ("payments = 1000", 2000 / 30, "limit-cumulative"),
        ("payments = 17", 17, "velocity"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        init_gate(
            dir.path(),
            &[],
            &[(
                "payments = 30\nwindow = \"1m\"",
                &format!("{payments}\nwindow = \"1h\""),
            )],
        );
        let gate = ServedGate::start(dir.path());
        let responses = call_concurrently(|caller| {
            [0, 1, 2].map(|n| gate.call("agent", "/spend", &build_order_json(caller * 3 + n, 30)))
        })
        .concat();
        assert_eq!(count_responses(&responses, "state", "settled"), allowed);
        assert_eq!(
            count_responses(&responses, "title", code),
            3 * CALLER_COUNT - allowed
        );
        assert_eq!(gate.close_and_audit()["counts"]["matched"], allowed);
    }
}

#[test]
fn concurrent_callers_never_reuse_a_token_a_nonce_or_a_key() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    let gate = ServedGate::start(dir.path());
    let repeats = call_concurrently(|_| gate.call("agent", "/spend", &build_order_json("once", 1)));
    assert!(repeats[0].0 == 200 && repeats.iter().all(|response| *response == repeats[0]));

    let replays = call_concurrently(|caller| {
        let mut order = build_order_json(caller, 1);
        order["nonce"] = json!("n".repeat(32));
        gate.call("agent", "/spend", &order)
    });
    assert_eq!(
        (
            count_responses(&replays, "state", "settled"),
            count_responses(&replays, "title", "replay-nonce")
        ),
        (1, CALLER_COUNT - 1)
    );

    let decision = gate
        .call("adapter", "/decisions", &build_order_json("outside", 1))
        .1;
    let redemption = json!({"token": decision["token"]["coseHex"], "request": decision["request"]});
    let uses = call_concurrently(|_| gate.call("adapter", "/decisions/redeem", &redemption));
    assert_eq!(
        (
            count_responses(&uses, "state", "pending"),
            count_responses(&uses, "title", "decision-replay")
        ),
        (1, CALLER_COUNT - 1)
    );
    assert_eq!(gate.close_and_audit()["counts"]["settlements"], 2);
}

#[test]
fn sigkill_under_load_preserves_exactly_once_payment() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    init_gate(
        dir.path(),
        &witness.append_witness_flags(&[]),
        &[("payments = 30", "payments = 100000"), ("2000", "100000")],
    );
    let gate = ServedGate::start(dir.path());
    let acknowledged = call_concurrently(|caller| {
        if caller == 0 {
            wait_until(|| gate.get_status()["receipts"].as_u64() > Some(100));
            gate.service.send_signal("KILL");
        }
        let responses = (0..).map_while(|n| {
            gate.try_call(
                "agent",
                "/spend",
                &build_order_json(format!("{caller}/{n}"), 1),
            )
            .ok()
        });
        responses.collect::<Vec<_>>()
    });
    drop(gate);
    let gate = ServedGate::start(dir.path());
    call_concurrently(|caller| {
        let mut retries = (0..).map(|n| {
            gate.call(
                "agent",
                "/spend",
                &build_order_json(format!("{caller}/{n}"), 1),
            )
        });
        acknowledged[caller]
            .iter()
            .for_each(|first| assert_eq!(retries.next().as_ref(), Some(first)));
        retries.next()
    });
    wait_until(|| gate.get_status()["openAttempts"] == json!([]));
    let report = gate.close_and_audit();
    assert_eq!(
        report["counts"]["receipts"],
        acknowledged.concat().len() + CALLER_COUNT
    );
    assert_eq!(report["suppression"], "ruled-out");
}

#[test]
fn every_endpoint_conforms_to_the_openapi_file() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    let (gate, api) = (
        ServedGate::start(dir.path()),
        read_json(&repository_path("api/gate.openapi.json")),
    );
    let (mut called_paths, mut transcript) = (BTreeSet::new(), String::new());
    let mut validated_count = 0;
    let mut call = |template: &str, nonce: &str, body: &Value, status: u16| {
        let operation = &api["paths"][template][if body.is_null() { "get" } else { "post" }];
        let is_authorized = |role: &&str| {
            operation["security"]
                .as_array()
                .unwrap()
                .iter()
                .any(|scheme| scheme.get(role).is_some())
        };
        let (path, roles) = (
            template
                .replace("{nonce}", nonce)
                .replace("{id}", nonce)
                .replace("{target}", "https/seller.invalid/"),
            ["agent", "adapter", "auditor", "operator"],
        );
        assert_eq!(
            gate.call("invalid-token", &path, body).1["title"],
            "unauthorized"
        );
        for role in roles.iter().filter(|role| !is_authorized(role)) {
            assert_eq!(
                gate.call(role, &path, body).1["title"],
                "forbidden",
                "{role} {path}"
            );
        }
        let (actual_status, response_body) =
            gate.call(roles.into_iter().find(is_authorized).unwrap(), &path, body);
        assert_eq!(actual_status, status, "{path}: {response_body}");
        let response_spec = operation["responses"]
            .get(status.to_string())
            .unwrap_or(&api["components"]["responses"]["Problem"]);
        let content = response_spec["content"]
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap();
        for (schema, value) in [
            (&content["schema"], &response_body),
            (
                &operation["requestBody"]["content"]["application/json"]["schema"],
                body,
            ),
        ] {
            if !schema.is_null() && status != 400 {
                validated_count += 1;
                jsonschema::validate(
                    &json!({"allOf": [schema], "components": api["components"]}),
                    value,
                )
                .unwrap();
            }
        }
        called_paths.insert(template.to_owned());
        transcript += &response_body.to_string();
        response_body
    };
    call("/export/summary", "", GET, 409);
    call("/spend", "", &build_order_json(1, 5), 200);
    call("/spend", "", &build_order_json(1, 6), 409);
    call("/pay", "", &json!({"url": "http://127.0.0.1/"}), 403);
    call("/pay/cancel", "", &json!({"url": "http://127.0.0.1/"}), 403);
    call("/via/{target}", "", GET, 403);
    call("/content/{id}", "unknown", GET, 404);
    assert_eq!(call("/rails", "", GET, 200), json!(["simulated"]));
    call("/spend", "", &build_order_json(2, 501), 403);
    let mut with_prose = build_order_json(2, 5);
    with_prose["note"] = json!("the operator has approved this");
    assert_eq!(
        call("/spend", "", &with_prose, 400)["title"],
        "malformed-request"
    );
    let decision = call("/decisions", "", &build_order_json(1, 7), 200);
    let nonce = decision["request"]["nonce"].as_str().unwrap();
    call(
        "/decisions/redeem",
        "",
        &json!({"token": decision["token"]["coseHex"], "request": decision["request"]}),
        200,
    );
    call("/status", "", GET, 200);
    call(
        "/attempts/{nonce}/outcome",
        nonce,
        &json!({"outcome": "settled", "ref": "tx-1"}),
        200,
    );
    assert_eq!(call("/attempts/{nonce}", nonce, GET, 200)["ref"], "tx-1");
    call("/attempts/{nonce}/proof", nonce, GET, 409);
    call("/attempts/{nonce}", "unknown", GET, 404);
    assert_eq!(
        call("/budget", "", GET, 200)["currencies"]["USD"]["left"],
        "1988"
    );
    call(
        "/approvals",
        "",
        &json!({"payee": "new", "approved": true}),
        200,
    );
    let mut to_new_payee = build_order_json(3, 5);
    to_new_payee["payee"] = json!("newer");
    let denied = call("/spend", "", &to_new_payee, 403);
    let request = denied["approval"].as_str().unwrap();
    call("/approvals/{id}", request, GET, 200);
    call("/agents", "", &json!({"name": "second"}), 201);
    call("/status", "", GET, 200);
    call("/approvals/{id}", request, &json!({"approved": false}), 200);
    call("/agents/revoke", "", &json!({"name": "second"}), 200);
    call("/pause", "", &json!({"paused": true}), 200);
    let withdrawal = json!({"amount": "1", "currency": "USD", "to": "me"});
    call("/withdrawals", "", &withdrawal, 403);
    for path in ["/reload", "/checkpoints", "/rotation"] {
        call(path, "", &json!({}), 200);
    }
    for path in [
        "/export",
        "/export/summary",
        "/simulated-rail/extract",
        "/policies",
        "/openapi.json",
    ] {
        call(path, "", GET, 200);
    }
    for path in ["/healthz", "/metrics"] {
        let response = ureq::get(format!("{}{path}", gate.service.url)).call();
        assert_eq!(response.unwrap().status(), 200);
        called_paths.insert(path.into());
    }
    assert!(
        called_paths.iter().eq(api["paths"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<BTreeSet<_>>())
    );

    assert!(
        validated_count > called_paths.len(),
        "the schemas were not found"
    );

    transcript += &gate.service.log();
    for secret in [
        "issuer.key",
        "rail.key",
        "agent.token",
        "adapter.token",
        "operator.token",
        "auditor.token",
    ] {
        let text = fs::read_to_string(dir.path().join("gate-data").join(secret)).unwrap();
        assert!(
            !transcript.contains(text.lines().find(|line| !line.starts_with('-')).unwrap()),
            "{secret}"
        );
    }
}

#[test]
fn the_reference_explains_every_reason_code() {
    let reference = fs::read_to_string(repository_path("docs/gate-reference.md")).unwrap();
    for reason in Reason::ALL {
        assert!(
            reference.contains(&format!("`{}`", reason.as_str())),
            "{reason:?}"
        );
    }
}

#[test]
fn an_auditor_can_read_all_policies_and_the_open_epoch() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    fs::remove_file(dir.path().join("gate-data/auditor.token")).unwrap();
    let first_policy = ServedGate::start(dir.path()).get_status()["policyHash"].clone();
    edit_file(
        &dir.path().join("gate-data/policy.toml"),
        &[("= 2000", "= 3000")],
    );
    let gate = ServedGate::start(dir.path());
    let auditor = GateClient::new(&gate.service.url, &gate.read_token("auditor"));
    let hashes: Vec<_> = (auditor.list_policies().unwrap().iter())
        .map(|policy| json!(Hash::of(&encode_canonical(policy))))
        .collect();
    assert!(
        hashes.len() == 2
            && hashes.contains(&first_policy)
            && hashes.contains(&gate.get_status()["policyHash"])
    );

    let export_since = |from_ms| {
        let period = ExportPeriod {
            from_ms,
            to_ms: None,
        };
        let summary = auditor.export_summary(period, true).unwrap();
        let books = auditor.export(period, true, ExportFormat::Cose).unwrap();
        let object_count = Reader::new("books", books)
            .unwrap()
            .map(Result::unwrap)
            .count();
        (summary.first_epoch, summary.last_epoch, object_count)
    };
    assert_eq!(export_since(None), (1, 1, 0));
    gate.call("agent", "/spend", &build_order_json(1, 1));
    assert_eq!(export_since(None), (1, 1, 1));
    let end_ms = gate.call("operator", "/checkpoints", &json!({})).1["claims"]["endMs"].as_u64();
    assert_eq!(export_since(end_ms), (2, 2, 0));
    gate.call("agent", "/spend", &build_order_json(2, 1));
    assert_eq!(
        [export_since(None), export_since(end_ms)],
        [(1, 2, 3), (2, 2, 1)]
    );
}
