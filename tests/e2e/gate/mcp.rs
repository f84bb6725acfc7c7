//! Purchases through `witness gate mcp`, tested from a JSON-RPC host.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    path::Path,
    process::{Child, ChildStdout, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::scitt::ReceiptProof;
use serde_json::{Value, json};

use super::content::{Latch, start_settling_seller};
use crate::support::{
    build_witness_command,
    gate::{ServedGate, build_order_json, init_gate, wait_for_value, wait_until},
    http::MockResponse,
    paying::{MockSeller, PayingGate, build_402_response, default_payment_terms},
    witness::Witness,
};

struct McpHost {
    server: Child,
    responses: Lines<BufReader<ChildStdout>>,
    last_request_id: u64,
}

impl McpHost {
    fn start(dir: &Path, timeout: &str) -> Self {
        let mut mcp = build_witness_command(dir);
        mcp.args(["gate", "mcp", "--patience", timeout]);
        let mut server = mcp
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let responses = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut host = Self {
            server,
            responses,
            last_request_id: 0,
        };
        let client = json!({"name": "test", "version": "1"});
        host.send_request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        host.send(json!({"method": "notifications/initialized"}));
        host
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.last_request_id += 1;
        self.send(json!({"id": self.last_request_id, "method": method, "params": params}));
        let mut responses = self
            .responses
            .by_ref()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        responses
            .find(|response| response["id"] == self.last_request_id)
            .unwrap()["result"]
            .take()
    }

    fn list_tools(&mut self) -> Vec<Value> {
        serde_json::from_value(self.send_request("tools/list", json!({}))["tools"].take()).unwrap()
    }

    /// Calls the tool `name`, validates the result against the tool's output schema, and returns
    /// it.
    fn call_tool(&mut self, name: &str, arguments: Value) -> Value {
        let result = self.send_request("tools/call", json!({"name": name, "arguments": arguments}));
        if name != "content" {
            let tool = self
                .list_tools()
                .into_iter()
                .find(|tool| tool["name"] == name);
            jsonschema::validate(&tool.unwrap()["outputSchema"], &result["structuredContent"])
                .unwrap();
        }
        result
    }
}

impl Drop for McpHost {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

#[test]
fn null_and_empty_optional_arguments_are_absent() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        payment.settle(&chain);
        Some(MockResponse::new(200, &request.method))
    });
    let mut host = McpHost::start(gate.path(), "45s");
    for absent in [json!(null), json!("")] {
        let mut arguments = json!({"url": seller.url});
        for name in "method headers body idempotencyKey maxAmount tool manifest".split(' ') {
            arguments[name] = absent.clone();
        }
        let result = host.call_tool("pay", arguments);
        let content = &result["structuredContent"]["content"];
        assert_eq!(content["text"], "GET", "{result}");
        let page = host.call_tool("content", json!({"id": content["id"], "offset": absent}));
        assert_eq!(page["content"][0]["text"], "GET", "{page}");
    }
    assert_eq!(seller.received_payments().len(), 1);
}

#[test]
fn only_the_tools_that_the_gate_can_serve_are_listed() {
    let list_tool_names = |dir| {
        json!(
            McpHost::start(dir, "45s")
                .list_tools()
                .iter()
                .map(|tool| &tool["name"])
                .collect::<Vec<_>>()
        )
    };
    let (trial, (paying, _chain)) = (
        tempfile::tempdir().unwrap(),
        PayingGate::start_on_chain(&[]),
    );
    init_gate(trial.path(), &[], &[]);
    let _gate = ServedGate::start(trial.path());
    assert_eq!(
        list_tool_names(trial.path()),
        json!(["approval", "budget", "receipt", "spend"])
    );
    assert_eq!(
        list_tool_names(paying.path()),
        json!(["approval", "budget", "content", "pay", "receipt"])
    );
}

#[test]
fn a_purchase_that_exceeds_the_timeout_is_retrieved_in_pages_by_a_later_call() {
    let ((gate, chain), latch) = (PayingGate::start_on_chain(&[]), Latch::default());
    let (seller_latch, text) = (latch.clone(), format!("x{}", "€".repeat(30_000)));
    let body = text.clone().into_bytes();
    let seller = start_settling_seller(&chain, move |response| {
        (
            seller_latch.wait(),
            MockResponse {
                body: body.clone(),
                ..response
            },
        )
            .1
    });
    let (mut host, pay) = (
        McpHost::start(gate.path(), "100ms"),
        json!({"url": seller.url}),
    );
    let first = host.call_tool("pay", pay.clone());
    assert_eq!(
        json!([first["isError"], first["structuredContent"]["inProgress"]]),
        json!([false, true])
    );
    latch.open();
    let result = wait_for_value(|| {
        Some(host.call_tool("pay", pay.clone()))
            .filter(|result| result["structuredContent"]["delivered"] == true)
    });
    assert!(
        result.to_string().contains("SETTLED: 0.001 USDC") && !result.to_string().contains('€')
    );

    let (id, mut offset, mut received_text) = (
        &result["structuredContent"]["content"]["id"],
        Some(0),
        String::new(),
    );
    while let Some(page_offset) = offset {
        let page = host.call_tool("content", json!({"id": id, "offset": page_offset}));
        assert!(
            page.to_string().len() < 26 << 10,
            "the result must contain the page only once"
        );
        received_text += page["content"][0]["text"].as_str().unwrap();
        let next = page["content"][1]["text"].as_str().unwrap();
        offset = next
            .trim_end_matches('.')
            .rsplit(' ')
            .next()
            .unwrap()
            .parse::<u64>()
            .ok();
    }
    assert!(received_text == text);
    assert_eq!(seller.received_payments().len(), 1);
}

#[test]
fn a_purchase_that_is_not_delivered_is_an_error() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let mut host = McpHost::start(gate.path(), "45s");
    let failing = start_settling_seller(&chain, |response| MockResponse {
        status: 500,
        ..response
    });
    let free = MockSeller::start(|_| MockResponse::new(404, ""), |_, _| None);
    let working = start_settling_seller(&chain, |response| response);
    for (arguments, is_error) in [
        (json!({"url": failing.url}), true),
        (json!({"url": free.url}), true),
        (json!({"url": working.url, "maxAmount": "1"}), true),
        (json!({"url": working.url, "maxAmount": "0.5"}), true),
        (json!({"url": working.url}), false),
    ] {
        assert_eq!(
            host.call_tool("pay", arguments.clone())["isError"],
            is_error,
            "{arguments}"
        );
    }
}

#[test]
fn a_cancellation_before_signing_pays_nothing() {
    let ((gate, _chain), latch, quote_count) = (
        PayingGate::start_on_chain(&[]),
        Latch::default(),
        Arc::new(AtomicUsize::new(0)),
    );
    let (seller_latch, seller_quote_count) = (latch.clone(), quote_count.clone());
    let quote = move |_: &_| {
        (
            seller_quote_count.fetch_add(1, SeqCst),
            seller_latch.wait(),
            build_402_response(json!([default_payment_terms()])),
        )
            .2
    };
    let seller = MockSeller::start(quote, |_, _| None);
    let mut host = McpHost::start(gate.path(), "45s");
    let call = json!({"name": "pay", "arguments": {"url": seller.url}});
    host.send(json!({"id": "slow", "method": "tools/call", "params": call}));
    wait_until(|| quote_count.load(SeqCst) == 1);
    host.send(json!({"method": "notifications/cancelled", "params": {"requestId": "slow"}}));
    gate.served().service.wait_for_log("cancelled a purchase");
    latch.open();
    let cancel = || {
        gate.served()
            .call("agent", "/pay/cancel", &json!({"url": seller.url}))
    };
    wait_until(|| cancel().1["cancelled"].is_null());
    let status = gate.served().get_status();
    assert_eq!(
        json!([
            seller.received_payments().len(),
            status["receipts"],
            status["openAttempts"]
        ]),
        json!([0, 0, []])
    );
}

#[test]
fn the_receipt_tool_returns_the_due_time_until_the_proof_exists() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    init_gate(dir.path(), &witness.append_witness_flags(&[]), &[]);
    let (gate, mut host) = (
        ServedGate::start(dir.path()),
        McpHost::start(dir.path(), "45s"),
    );
    let spent = host.call_tool("spend", build_order_json("a", 1));
    let lookup = json!({"nonce": spent["structuredContent"]["request"]["nonce"]});
    let mut get_receipt = || host.call_tool("receipt", lookup.clone())["structuredContent"].take();
    assert!(get_receipt()["proofDue"]["dueMs"].is_u64());
    gate.call("operator", "/checkpoints", &json!({}));
    let proof = wait_for_value(|| STANDARD.decode(get_receipt()["proofBase64"].as_str()?).ok());
    let proven = ReceiptProof::parse(&proof).unwrap().receipt;
    assert_eq!(
        spent["structuredContent"]["receipt"]["coseHex"],
        const_hex::encode(proven)
    );
}
